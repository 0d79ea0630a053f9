//! Runs the gate outside a run, for `zeroshot gate`. The linters run as the user, with no sandbox.

use ignore::gitignore::Gitignore;
use zeroshot_error::{Error, Result};
use zeroshot_protocol::constraints::{Constraints, Linter};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::plan::Workspace;
use zeroshot_protocol::script::{self, Purpose};
use zeroshot_sandbox::job::Exit;
use zeroshot_workspace::checkout::{Checkout, CopyCommand};

use crate::gate::check;
use crate::golangci::private_cache_variable;
use crate::limits::protected_paths;
use crate::linter::{LinterOutput, LinterRunner, read_output};
use crate::result::GateResult;

struct LocalLinterRunner<'a> {
    checkout: &'a Checkout,
    protected: Gitignore,
    has_ignored_files: bool,
}

/// Checks the change from the checkout's base to its tree.
pub async fn check_checkout(constraints: &Constraints, checkout: &Checkout) -> Result<GateResult> {
    let mut runner = LocalLinterRunner {
        checkout,
        protected: protected_paths(constraints)?,
        has_ignored_files: constraints.workspace != Some(Workspace::Clean),
    };
    check(
        constraints,
        &checkout.repository,
        &checkout.tree,
        &mut runner,
    )
    .await
}

impl LinterRunner for LocalLinterRunner<'_> {
    type Error = Error;

    async fn run(&mut self, linter: &Linter, tree: &ObjectId) -> Result<LinterOutput> {
        let command = CopyCommand {
            arguments: script::command_line(&linter.command, Purpose::Step),
            variables: vec![private_cache_variable(&self.checkout.scratch)],
            has_ignored_files: self.has_ignored_files,
            protected: Some(&self.protected),
            time_limit: None,
        };
        let output = self.checkout.run_in_copy(tree, command).await?;
        Ok(LinterOutput {
            exit: output.status.map_or(Exit::Lost, Exit::Status),
            stdout: read_output(&output.stdout_file)?,
            stderr: read_output(&output.stderr_file)?,
            directory: output.directory,
        })
    }
}
