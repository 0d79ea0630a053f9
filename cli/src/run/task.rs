//! A task as a run's input: in words, or from an issue or a pull request.

use anyhow::ensure;
use serde_json::{Value, json};
use zeroshot_engine::document::Document;
use zeroshot_protocol::discussion::Task;
use zeroshot_protocol::graph::Type;

/// What the graph declares of the task, with the members of the user's `own` input over it.
pub fn input(task: &Task, declared: &Type, own: Option<Document>) -> anyhow::Result<Document> {
    let mut input = fitted(&task.input, declared);
    let Some(members) = input.as_object_mut().filter(|members| !members.is_empty()) else {
        anyhow::bail!(
            "the graph's input has none of `task`, `url` and `context`, so `--task-from` has nothing to fill"
        );
    };
    if let Some(own) = own {
        ensure!(
            own.value.is_object(),
            "with `--task-from`, the input must be keys and values"
        );
        members.extend(own.value.as_object().cloned().unwrap_or_default());
    }
    Ok(Document::parse(
        "the input from --task-from",
        format!("{input:#}"),
    )?)
}

pub fn in_words(task: &str, own: Option<Document>) -> anyhow::Result<Document> {
    let mut input = own.map_or(json!({}), |own| own.value);
    ensure!(!task.trim().is_empty(), "the task is empty; say what to do");
    ensure!(
        input.is_object() && input.get("task").is_none(),
        "beside a task in words, the input must be keys and values, and have no `task`"
    );
    input["task"] = task.into();
    Ok(Document::parse("the task", format!("{input:#}"))?)
}

fn fitted(value: &Value, declared: &Type) -> Value {
    match (value, declared.items()) {
        (Value::Object(members), _) => {
            let known = members.iter().filter_map(|(name, member)| {
                Some((name.clone(), fitted(member, declared.field(name)?)))
            });
            known.collect()
        }
        (Value::Array(members), Some(item)) => {
            members.iter().map(|member| fitted(member, item)).collect()
        }
        _ => value.clone(),
    }
}
