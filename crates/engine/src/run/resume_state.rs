//! The state that a resumed run inherits. It is stored with the run, so its JSON must not change.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use zeroshot_ledger::{CatchUp, Conversation, DeliveryState, WorkspaceState};
use zeroshot_protocol::approval::Verdict;
use zeroshot_protocol::ending::{Ending, NodeError};
use zeroshot_protocol::moment::Standing;
use zeroshot_protocol::text::Name;

use super::reproduction::ReviewerReproductions;
use super::task::Task;
use super::trace::CheckpointState;
use crate::interpreter::VisitKey;

/// What a run inherits from the run that it resumes. A new run has the default, which is empty.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ResumeState {
    /// The results to reuse, in their original order, so that every race ends as it did before.
    pub(super) results: Vec<InheritedResult>,
    /// The loops that get more iterations. A loop is listed once for each time it was extended.
    #[serde(rename = "extended")]
    pub(super) extended_loops: Vec<VisitKey>,
    #[serde(rename = "archive")]
    pub(super) workspace_state: Option<WorkspaceState>,
    #[serde(rename = "cases")]
    pub(super) reproductions: Vec<ReviewerReproductions>,
    #[serde(rename = "shipping")]
    pub(super) delivery_state: Option<DeliveryState>,
    /// Whether the run goes back to before a push, so that it cannot build on the pushed branch.
    pub needs_new_branch: bool,
    #[serde(default, skip_serializing_if = "Task::is_empty")]
    pub(super) task: Task,
    /// The conversations that the run's workers go on with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) conversations: Vec<(Name, Conversation)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub catch_up: Option<CatchUp>,
}

impl ResumeState {
    /// Returns true if the run continues on a branch to which an earlier run has pushed.
    pub fn has_pushed(&self) -> bool {
        self.delivery_state.is_some()
    }

    /// Returns true if the files of a run that has never delivered include edits of the user's.
    /// Those from before the first run are in a base of its own.
    pub fn has_users_edits(&self) -> bool {
        self.workspace_state
            .as_ref()
            .is_some_and(|state| state.base.is_some() || state.has_users_edits)
    }

    /// Makes everything that differs from the source's commit a part of the change.
    pub fn reset_base(&mut self) {
        if let Some(state) = &mut self.workspace_state {
            state.base = None;
        }
    }
}

/// The result of a visit in an earlier run, which the resumed run uses instead of running the node.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "StoredResult", into = "StoredResult")]
pub(super) struct InheritedResult {
    pub key: VisitKey,
    pub result: Result<Value, NodeError>,
    pub verdict: Option<Verdict>,
    /// The state before the execution, if a recovered run has the result from its own ledger.
    pub checkpoint: Option<CheckpointState>,
}

/// The form in which databases hold an [`InheritedResult`].
type StoredResult = (VisitKey, Result<Value, NodeError>, Option<Verdict>);

impl InheritedResult {
    /// Returns the standing that the UI shows for the node.
    pub fn standing(&self) -> Standing {
        if self.result.is_err() {
            return Standing::Errored;
        }
        let signals = self.verdict.as_ref().map(|verdict| verdict.signals.clone());
        let ending = Ending::Ok {
            signals: signals.unwrap_or_default(),
            diagnostic: Value::Null,
            tree: None,
            waivers: Vec::new(),
        };
        ending.standing()
    }
}

impl From<StoredResult> for InheritedResult {
    fn from((key, result, verdict): StoredResult) -> Self {
        Self {
            key,
            result,
            verdict,
            checkpoint: None,
        }
    }
}

impl From<InheritedResult> for StoredResult {
    fn from(inherited: InheritedResult) -> Self {
        (inherited.key, inherited.result, inherited.verdict)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_stored_form_keeps_its_names_and_shapes() {
        let key = json!({"node": "work", "item": [1], "iterations": [0]});
        let stored = json!({
            "results": [[key, {"Ok": null}, null], [key, {"Err": "crash"}, null]],
            "extended": [key],
            "archive": null,
            "cases": [{
                "reviewer": ["review", [2]],
                "claims": [{"command": "make test", "standing": "confirmed"}],
                "is_owed_a_hearing": true,
            }],
            "shipping": null,
            "needs_new_branch": false,
        });
        let state: ResumeState = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(json!(state), stored);
    }
}
