//! Remembers what the hooks did in earlier rounds, so that a loop does not repeat itself forever.

use std::path::PathBuf;
use std::{fs, io};

use zeroshot_protocol::ids::{ExecutionId, ObjectId};

use crate::context::RunContext;

/// What one round notes for the next. It is kept in files, since losing it only costs a round.
pub struct HookHistory {
    /// The file with the tree that the hooks last made, after `pre-commit` had passed.
    accepted_tree: PathBuf,
    /// The file with the last refusal, after a line with the execution that met it.
    last_refusal: PathBuf,
}

impl HookHistory {
    pub fn of(run: &RunContext) -> Self {
        let directory = run.paths.private();
        Self {
            accepted_tree: directory.join("hook-output"),
            last_refusal: directory.join("hook-refusal"),
        }
    }

    /// Records that the hooks have changed the files to `tree`, and that `pre-commit` has passed.
    pub fn record_accepted_tree(&self, tree: &ObjectId) -> io::Result<()> {
        fs::write(&self.accepted_tree, tree.as_str())
    }

    pub fn is_accepted_tree(&self, tree: &ObjectId) -> bool {
        fs::read_to_string(&self.accepted_tree).is_ok_and(|noted| noted == tree.as_str())
    }

    /// Records a refusal. `refused` names the hook and all that it has judged.
    pub fn record_refusal(&self, execution: ExecutionId, refused: &str) -> io::Result<()> {
        fs::write(&self.last_refusal, format!("{execution}\n{refused}"))
    }

    /// Returns true if an earlier execution met the same refusal. The same execution meets it again
    /// after a restart, with no repair in between.
    pub fn is_repeated_refusal(&self, execution: ExecutionId, refused: &str) -> bool {
        let noted = fs::read_to_string(&self.last_refusal).unwrap_or_default();
        noted
            .split_once('\n')
            .is_some_and(|(noted_execution, noted_refused)| {
                noted_execution != execution.to_string() && noted_refused == refused
            })
    }
}
