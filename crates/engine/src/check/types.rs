//! Which type fits which, and what lies at a path in a type.

use std::collections::BTreeMap;

use zeroshot_protocol::graph::{Field, Type};
use zeroshot_protocol::text::{Name, single_line};

use super::budget::Budget;
use super::report::Checked;
use crate::spelling;

static NO_FIELDS: BTreeMap<Name, Field> = BTreeMap::new();

/// What a type declares at a path.
#[derive(Clone, Copy)]
pub struct Declared<'a> {
    pub r#type: &'a Type,
    /// Whether every field on the way is required.
    pub required: bool,
}

/// A record's fields. Other types have none.
pub fn fields(of: &Type) -> &BTreeMap<Name, Field> {
    match of {
        Type::Record { fields } => fields,
        _ => &NO_FIELDS,
    }
}

pub fn find<'a>(root: &'a Type, path: &[Name]) -> Option<Declared<'a>> {
    path.iter().try_fold(
        Declared {
            r#type: root,
            required: true,
        },
        |outer, name| {
            let field = fields(outer.r#type).get(name)?;
            Some(Declared {
                r#type: &field.r#type,
                required: outer.required && field.required,
            })
        },
    )
}

/// Whether every value of `source` may be used as a `target`.
pub fn fits(source: &Type, target: &Type, budget: &Budget) -> Checked<bool> {
    budget.spend(1)?;
    Ok(match (source, target) {
        (Type::Integer {}, Type::Number {}) => true,
        (Type::Enum { values: some }, Type::Enum { values: all }) => {
            budget.spend(some.len())?;
            some.is_subset(all)
        }
        (Type::Array { items: source }, Type::Array { items: target }) => {
            fits(source, target, budget)?
        }
        (Type::Record { fields: given }, Type::Record { fields: wanted }) => {
            for (name, wanted) in wanted {
                if !field_fits(given.get(name), wanted, budget)? {
                    return Ok(false);
                }
            }
            true
        }
        _ => source == target,
    })
}

pub fn field_fits(given: Option<&Field>, wanted: &Field, budget: &Budget) -> Checked<bool> {
    budget.spend(4)?;
    let Some(given) = given else {
        return Ok(!wanted.required);
    };
    Ok((given.required || !wanted.required) && fits(&given.r#type, &wanted.r#type, budget)?)
}

/// Whether every value of `root` has something at `path` that fits `wanted`.
pub fn promises(root: &Type, path: &[Name], wanted: &Type, budget: &Budget) -> Checked<bool> {
    budget.spend(path.len())?;
    match find(root, path) {
        Some(Declared {
            r#type,
            required: true,
        }) => fits(r#type, wanted, budget),
        _ => Ok(false),
    }
}

/// Whether two paths are equal, or one leads into the other.
pub fn overlap(left: &[Name], right: &[Name]) -> bool {
    left.iter().zip(right).all(|(left, right)| left == right)
}

/// A type as a message shows it.
pub fn shown(r#type: &Type) -> String {
    format!("`{}`", single_line(&r#type.to_string(), 250))
}

/// Says that `root`, which the reader knows as `what`, has nothing at `path`.
pub fn missing(what: &str, root: &Type, path: &[Name]) -> String {
    let mut known = fields(root);
    let mut hint = String::new();
    for name in path {
        let Some(field) = known.get(name) else {
            hint = spelling::hint(name.as_str(), known.keys().map(Name::as_str));
            break;
        };
        known = fields(&field.r#type);
    }
    format!("{what} has no `{}`{hint}", path.join("."))
}

/// The number of types and labels that make up a type.
pub fn size(of: &Type) -> usize {
    1 + match of {
        Type::Enum { values } => values.len(),
        Type::Array { items } => size(items),
        _ => fields(of).values().map(|field| size(&field.r#type)).sum(),
    }
}
