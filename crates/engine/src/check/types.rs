//! Operations on graph types: assignability, and looking up a path in a type.

use std::collections::BTreeMap;

use zeroshot_protocol::graph::{Field, Type};
use zeroshot_protocol::text::{Name, single_line};

use super::error::CheckResult;
use super::work_budget::WorkBudget;
use crate::spelling;

const MAX_QUOTED_TYPE_BYTES: usize = 250;

static NO_FIELDS: BTreeMap<Name, Field> = BTreeMap::new();

/// What a type declares at a path.
#[derive(Clone, Copy)]
pub struct Declared<'a> {
    pub r#type: &'a Type,
    /// Whether every field on the path is required.
    pub required: bool,
}

pub fn array_of(items: Type) -> Type {
    Type::Array {
        items: Box::new(items),
    }
}

/// Returns the fields of a record. Other types have none.
pub fn fields(r#type: &Type) -> &BTreeMap<Name, Field> {
    match r#type {
        Type::Record { fields } => fields,
        _ => &NO_FIELDS,
    }
}

/// Returns what `root` declares at `path`.
pub fn find<'a>(root: &'a Type, path: &[Name]) -> Option<Declared<'a>> {
    let mut declared = Declared {
        r#type: root,
        required: true,
    };
    for name in path {
        let field = fields(declared.r#type).get(name)?;
        declared.r#type = &field.r#type;
        declared.required &= field.required;
    }
    Some(declared)
}

/// Returns whether every value of the type `source` may be used as a `target`.
pub fn is_assignable(source: &Type, target: &Type, budget: &WorkBudget) -> CheckResult<bool> {
    budget.spend(1)?;
    match (source, target) {
        (Type::Integer {}, Type::Number {}) => Ok(true),
        (Type::Enum { values: source }, Type::Enum { values: target }) => {
            budget.spend(source.len())?;
            Ok(source.is_subset(target))
        }
        (Type::Array { items: source }, Type::Array { items: target }) => {
            is_assignable(source, target, budget)
        }
        (Type::Record { fields: source }, Type::Record { fields: target }) => {
            for (name, target_field) in target {
                if !is_field_assignable(source.get(name), target_field, budget)? {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        _ => Ok(source == target),
    }
}

/// Works like [`is_assignable`] for a record's field, which the source may not declare.
pub fn is_field_assignable(
    source: Option<&Field>,
    target: &Field,
    budget: &WorkBudget,
) -> CheckResult<bool> {
    budget.spend(4)?;
    let Some(source) = source else {
        return Ok(!target.required);
    };
    if target.required && !source.required {
        return Ok(false);
    }
    is_assignable(&source.r#type, &target.r#type, budget)
}

/// Returns whether every value of the type `root` has a value of the `expected` type at `path`.
pub fn guarantees(
    root: &Type,
    path: &[Name],
    expected: &Type,
    budget: &WorkBudget,
) -> CheckResult<bool> {
    budget.spend(path.len())?;
    match find(root, path) {
        Some(declared) if declared.required => is_assignable(declared.r#type, expected, budget),
        _ => Ok(false),
    }
}

/// Returns whether two paths are equal, or one is a prefix of the other.
pub fn paths_overlap(left: &[Name], right: &[Name]) -> bool {
    left.iter().zip(right).all(|(left, right)| left == right)
}

/// Formats a type for an error message: shortened, and in backticks.
pub fn quote(r#type: &Type) -> String {
    format!(
        "`{}`",
        single_line(&r#type.to_string(), MAX_QUOTED_TYPE_BYTES)
    )
}

/// Returns the error message for a `path` that `root` does not declare. `root_name` is what the
/// message calls `root`, such as "the state".
pub fn unknown_path_message(root_name: &str, root: &Type, path: &[Name]) -> String {
    let mut known = fields(root);
    let mut hint = String::new();
    for name in path {
        let Some(field) = known.get(name) else {
            hint = spelling::hint(name.as_str(), known.keys().map(Name::as_str));
            break;
        };
        known = fields(&field.r#type);
    }
    format!("{root_name} has no `{}`{hint}", path.join("."))
}

/// Returns the number of types and labels that make up a type.
pub fn size(r#type: &Type) -> usize {
    1 + match r#type {
        Type::Enum { values } => values.len(),
        Type::Array { items } => size(items),
        _ => fields(r#type)
            .values()
            .map(|field| size(&field.r#type))
            .sum(),
    }
}
