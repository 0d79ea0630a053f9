//! Parses an item that is one agent, command or built-in check.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use zeroshot_protocol::constraints::Linter;
use zeroshot_protocol::graph::NonEmpty;
use zeroshot_protocol::plan::Argument;

use super::{as_list, deserialize, parse_timeout, syntax_error, types};
use crate::document::{DocumentError, Pointer};
use crate::short::items::{Work, WorkKind};
use crate::short::syntax;

const COMMON_KEYS: &[&str] = &["connections", "timeout", "attempts"];
const SCRIPT_KEYS: &[&str] = &["run", "reads"];
const AGENT_KEYS: &[&str] = &[
    "prompt",
    "reads",
    "agent",
    "provider",
    "model",
    "effort",
    "fallbacks",
    "sessionScope",
    "output",
    "summary",
    "mcp",
];
const CONSTRAINTS_KEYS: &[&str] = &[
    "linters",
    "protect",
    "protectExisting",
    "maxLines",
    "maxFiles",
];

/// The keys that one kind of item takes, in addition to the key that names it.
struct KeyRules {
    /// What error messages call the kind.
    description: &'static str,
    required: Option<&'static str>,
    allowed: &'static [&'static [&'static str]],
}

/// Parses the item `value`, whose kind is given by the key `kind_key`.
pub fn parse_work(kind_key: &str, value: &Value, pointer: &Pointer) -> Result<Work, DocumentError> {
    let keys: syntax::Work = deserialize(value, pointer)?;
    let kind = match kind_key {
        "step" => WorkKind::Step,
        "review" => WorkKind::Review,
        "ask" => WorkKind::Ask,
        "tests" => WorkKind::Tests,
        "constraints" => WorkKind::Constraints,
        "recheck" => WorkKind::Recheck,
        "approve" => WorkKind::Approve,
        _ => WorkKind::Command,
    };
    check_keys(&key_rules(kind, &keys), kind_key, value, pointer)?;

    let mut linters = Vec::new();
    for (index, linter) in as_list(&value["linters"]).iter().enumerate() {
        linters.push(parse_linter(linter, &pointer.join("linters").join(index))?);
    }
    let command = match keys.run {
        Some(_) => Some(parse_command(&value["run"], &pointer.join("run"))?),
        None => None,
    };
    let output = match &keys.output {
        Some(fields) => types::parse_output(fields, &pointer.join("output"))?,
        None => BTreeMap::new(),
    };
    let timeout_ms = parse_timeout(keys.timeout.as_deref(), pointer)?;
    Ok(Work {
        kind,
        keys,
        command,
        linters,
        output,
        timeout_ms,
    })
}

fn key_rules(kind: WorkKind, keys: &syntax::Work) -> KeyRules {
    match kind {
        WorkKind::Command => KeyRules {
            description: "a `command`",
            required: Some("run"),
            allowed: &[SCRIPT_KEYS, COMMON_KEYS, &["workspace"]],
        },
        WorkKind::Step if keys.run.is_some() => KeyRules {
            description: "a `step` with `run`",
            required: Some("run"),
            allowed: &[SCRIPT_KEYS, COMMON_KEYS],
        },
        WorkKind::Step => KeyRules {
            description: "a `step`",
            required: Some("prompt"),
            allowed: &[AGENT_KEYS, COMMON_KEYS],
        },
        WorkKind::Review | WorkKind::Ask => KeyRules {
            description: "an agent",
            required: Some("prompt"),
            allowed: &[AGENT_KEYS, COMMON_KEYS, &["answers", "workspace"]],
        },
        WorkKind::Tests => KeyRules {
            description: "`tests`",
            required: Some("run"),
            allowed: &[COMMON_KEYS, &["run", "files", "workspace"]],
        },
        WorkKind::Constraints => KeyRules {
            description: "`constraints`",
            required: None,
            allowed: &[CONSTRAINTS_KEYS, COMMON_KEYS, &["workspace"]],
        },
        WorkKind::Approve => KeyRules {
            description: "an `approve`",
            required: None,
            allowed: &[&["prompt", "timeout", "by", "self"]],
        },
        WorkKind::Recheck => KeyRules {
            description: "a `recheck`",
            required: None,
            allowed: &[],
        },
    }
}

fn check_keys(
    rules: &KeyRules,
    kind_key: &str,
    item: &Value,
    pointer: &Pointer,
) -> Result<(), DocumentError> {
    for key in item.as_object().into_iter().flat_map(Map::keys) {
        let is_allowed = key == kind_key
            || rules
                .allowed
                .iter()
                .any(|keys| keys.contains(&key.as_str()));
        if !is_allowed {
            let description = rules.description;
            let message =
                format!("{description} has no `{key}`; remove it, or use another kind of step");
            return Err(syntax_error(&pointer.join(key), message));
        }
    }
    if let Some(required) = rules.required
        && item[required].is_null()
    {
        let message = format!("the key `{required}` is missing; add it");
        return Err(syntax_error(&pointer.join(kind_key), message));
    }
    Ok(())
}

/// Parses a linter, which is either a command or `{run, exitCodes}`.
fn parse_linter(value: &Value, pointer: &Pointer) -> Result<Linter, DocumentError> {
    if !value.is_object() {
        return Ok(Linter {
            command: parse_command(value, pointer)?,
            exit_codes: None,
        });
    }
    let keys: syntax::Linter = deserialize(value, pointer)?;
    Ok(Linter {
        command: parse_command(&value["run"], &pointer.join("run"))?,
        exit_codes: keys.exit_codes,
    })
}

/// Parses a `run` value, which is either a shell script or a program and its arguments.
fn parse_command(run: &Value, pointer: &Pointer) -> Result<NonEmpty<Argument>, DocumentError> {
    match run {
        Value::Array(_) => deserialize(run, pointer),
        Value::String(script) if !script.trim().is_empty() => {
            Ok(deserialize::<Argument>(run, pointer)?.in_bash())
        }
        _ => {
            let message = "`run` must be a script or a list of arguments; put a bare `true` or \
                           `false` in quotes";
            Err(syntax_error(pointer, message))
        }
    }
}
