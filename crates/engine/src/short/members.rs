//! Reads the keys of one agent, command or built-in check, and the types that a short file declares.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Map, Value};
use zeroshot_protocol::constraints::Linter;
use zeroshot_protocol::graph::{Count, Field, NonEmpty, Type};
use zeroshot_protocol::plan::Argument;
use zeroshot_protocol::text::Name;

use super::items::{Role, Work, list_in, own_name, read};
use super::{SYNTAX, flaw, syntax};
use crate::document::{Flaw, Pointer};
use crate::value::default_of;

pub fn work(key: &str, value: &Value, at: &Pointer) -> Result<Work, Flaw> {
    let written: syntax::Work = read(value, at)?;
    let role = match key {
        "step" => Role::Step,
        "review" => Role::Review,
        "ask" => Role::Ask,
        "constraints" => Role::Constraints,
        "recheck" => Role::Recheck,
        _ => Role::Command,
    };
    const OF_AGENTS: &str =
        "prompt agent provider model effort fallbacks sessionScope output summary";
    const OF_ALL: &str = "connections timeout attempts";
    let (needed, allowed, what): (_, &[_], _) = match role {
        Role::Command => ("run", &["run reads workspace", OF_ALL], "a `command`"),
        Role::Step if written.run.is_some() => {
            ("run", &["run reads", OF_ALL], "a `step` with `run`")
        }
        Role::Step => ("prompt", &["reads", OF_AGENTS, OF_ALL], "a `step`"),
        Role::Review | Role::Ask => (
            "prompt",
            &["reads answers workspace", OF_AGENTS, OF_ALL],
            "an agent",
        ),
        Role::Constraints => (
            key,
            &[
                "linters protect protectExisting maxLines maxFiles workspace",
                OF_ALL,
            ],
            "`constraints`",
        ),
        Role::Recheck => (key, &[], "a `recheck`"),
    };
    let is_allowed = |given: &str| {
        allowed
            .iter()
            .flat_map(|keys| keys.split(' '))
            .chain([key])
            .any(|known| known == given)
    };
    if let Some((extra, _)) = value
        .as_object()
        .into_iter()
        .flatten()
        .find(|(given, _)| !is_allowed(given))
    {
        return Err(flaw(
            &at.to(extra),
            SYNTAX,
            format!("{what} has no `{extra}`; remove it, or use another kind of step"),
        ));
    }
    if value[needed].is_null() {
        return Err(flaw(
            &at.to(key),
            SYNTAX,
            format!("the key `{needed}` is missing; add it"),
        ));
    }
    let linters = list_in(&value["linters"]).iter().enumerate();
    let linters = linters.map(|(index, written)| linter(written, &at.to("linters").to(index)));
    let linters = linters.collect::<Result<_, _>>()?;
    let command = written
        .run
        .map(|_| command(&value["run"], &at.to("run")))
        .transpose()?;
    let output = written
        .output
        .as_ref()
        .map(|fields| output(fields, &at.to("output")))
        .transpose()?;
    let timeout = written
        .timeout
        .as_ref()
        .map(|text| timeout(text, &at.to("timeout")))
        .transpose()?;
    Ok(Work {
        role,
        written,
        command,
        linters,
        output: output.unwrap_or_default(),
        timeout,
    })
}

fn linter(written: &Value, at: &Pointer) -> Result<Linter, Flaw> {
    if !written.is_object() {
        return Ok(Linter {
            command: command(written, at)?,
            exit_codes: None,
        });
    }
    let syntax::Linter { exit_codes, .. } = read(written, at)?;
    Ok(Linter {
        command: command(&written["run"], &at.to("run"))?,
        exit_codes,
    })
}

fn command(run: &Value, at: &Pointer) -> Result<NonEmpty<Argument>, Flaw> {
    match run {
        Value::Array(_) => read(run, at),
        Value::String(script) if !script.trim().is_empty() => {
            Ok(read::<Argument>(run, at)?.in_bash())
        }
        _ => Err(flaw(
            at,
            SYNTAX,
            "`run` is a script or a list of words; put a bare `true` or `false` in quotes",
        )),
    }
}

pub fn timeout(text: &str, at: &Pointer) -> Result<Count, Flaw> {
    let time = humantime::parse_duration(text)
        .ok()
        .filter(|time| *time >= Duration::from_millis(1));
    let time = time.ok_or_else(|| flaw(at, SYNTAX, "a timeout is written like `90s` or `20m`"))?;
    read(&(time.as_millis() as f64).into(), at)
}

fn output(written: &Map<String, Value>, at: &Pointer) -> Result<BTreeMap<Name, Type>, Flaw> {
    let fields = fields(written, at)?.into_iter().map(|(name, Field { r#type, required })| {
        if required && default_of(&r#type).is_some() {
            return Ok((name, r#type));
        }
        let message = format!("the output `{name}` has no empty value to start with; make it a required string or list");
        Err(flaw(at, SYNTAX, message))
    });
    fields.collect()
}

/// Reads `{name: TYPE, "optional?": TYPE}`.
pub fn fields(written: &Map<String, Value>, at: &Pointer) -> Result<BTreeMap<Name, Field>, Flaw> {
    let field = |(key, value): (&String, &Value)| {
        let name = own_name(
            read(&key.trim_end_matches('?').into(), &at.to(key))?,
            &at.to(key),
        )?;
        Ok((
            name,
            Field {
                r#type: r#type(value, &at.to(key))?,
                required: !key.ends_with('?'),
            },
        ))
    };
    written.iter().map(field).collect()
}

fn r#type(written: &Value, at: &Pointer) -> Result<Type, Flaw> {
    Ok(match (written, written.as_str()) {
        (_, Some("string")) => Type::String {},
        (_, Some("integer")) => Type::Integer {},
        (_, Some("number")) => Type::Number {},
        (_, Some("boolean")) => Type::Boolean {},
        (Value::Array(item), _) if item.len() == 1 => Type::Array {
            items: Box::new(r#type(&item[0], &at.to(0))?),
        },
        (Value::Object(written), _) => Type::Record {
            fields: fields(written, at)?,
        },
        _ => {
            let message =
                "a type is `string`, `integer`, `number`, `boolean`, `[TYPE]` or `{name: TYPE}`";
            return Err(flaw(at, SYNTAX, message));
        }
    })
}
