//! Builds a run's input from a task on the command line, or from an issue or a pull request.

use anyhow::{Context, bail, ensure};
use serde_json::json;
use zeroshot_engine::document::Document;
use zeroshot_protocol::graph::Type;
use zeroshot_protocol::issue_url::Task;

/// Returns the fields of an issue or pull request that the graph's input declares. The fields of
/// `input_file` override them.
pub fn from_forge_task(
    task: &Task,
    input_type: &Type,
    input_file: Option<Document>,
) -> anyhow::Result<Document> {
    let mut input = input_type.keep_declared_fields(&task.input);
    let Some(fields) = input.as_object_mut().filter(|fields| !fields.is_empty()) else {
        bail!(
            "the graph's input has none of `task`, `url` and `context`, \
             so `--task-from` has nothing to fill"
        );
    };
    if let Some(file) = input_file {
        let Some(overrides) = file.value.as_object() else {
            bail!("with `--task-from`, the input must be keys and values");
        };
        fields.extend(overrides.clone());
    }
    Ok(Document::parse(
        "the input from --task-from",
        format!("{input:#}"),
    )?)
}

/// Returns the task that the argument gives, which is on stdin if the argument is `-`.
pub fn read_task(argument: &str) -> anyhow::Result<String> {
    crate::args::text_or_stdin(argument).context("cannot read the task from stdin")
}

/// Returns the fields of `input_file`, with the text as the field `task`.
pub fn from_text(task: &str, input_file: Option<Document>) -> anyhow::Result<Document> {
    let mut input = input_file.map_or(json!({}), |file| file.value);
    ensure!(!task.trim().is_empty(), "the task is empty; say what to do");
    ensure!(
        input.is_object() && input.get("task").is_none(),
        "with a task on the command line, the input must be keys and values, and have no `task`"
    );
    input["task"] = task.into();
    Ok(Document::parse("the task", format!("{input:#}"))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_joins_the_input_file_but_never_replaces_its_task() {
        let file = |value| Some(Document::from_value("input", value));
        let input = from_text("fix it", file(json!({"rounds": 2}))).unwrap();
        assert_eq!(input.value, json!({"task": "fix it", "rounds": 2}));
        assert!(from_text("fix it", file(json!({"task": "other"}))).is_err());
        assert!(from_text(" ", None).is_err());
    }
}
