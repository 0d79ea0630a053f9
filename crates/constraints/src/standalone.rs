//! Runs the gate outside a run, for `zeroshot gate`. It checks the user's own checkout, and the
//! linters run as the user, with no sandbox.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;

use ignore::gitignore::Gitignore;
use tokio_util::sync::CancellationToken;
use zeroshot_error::{Context, Error, Result, bail};
use zeroshot_git::{Refs, Repository};
use zeroshot_host::directories;
use zeroshot_protocol::constraints::{Constraints, Linter};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::plan::Workspace;
use zeroshot_protocol::script::{self, Purpose};
use zeroshot_protocol::source::{self, Branch, Source};
use zeroshot_sandbox::job::Exit;
use zeroshot_workspace::copies::{Copies, CopySource};

use crate::gate::check;
use crate::golangci::private_cache_variable;
use crate::limits::protected_paths;
use crate::linter::{LinterOutput, LinterRunner};
use crate::result::GateResult;

const COPY_NAME: &str = "copy";

/// The user's checkout, and a snapshot of the files to check.
pub struct Checkout {
    pub directory: PathBuf,
    /// A directory for the gate's own use. Its `objects` directory must give access to the Git
    /// objects of both the base and the tree.
    pub scratch: PathBuf,
    /// A Git index file that lists the tree.
    pub index: PathBuf,
    pub base: ObjectId,
    pub tree: ObjectId,
}

struct LocalLinterRunner<'a> {
    checkout: &'a Checkout,
    repository: &'a Repository,
    copies: Copies,
    protected: Gitignore,
    /// Whether the linters' copies get no ignored files.
    is_clean: bool,
}

/// Checks the change from the checkout's base to its tree.
pub async fn check_checkout(constraints: &Constraints, checkout: &Checkout) -> Result<GateResult> {
    let source = Source {
        repository: source::Repository::known("/"),
        branch: Branch::known("main"),
        revision: checkout.base.clone(),
        change: None,
        remote: None,
    };
    let repository = Repository::new(
        checkout.scratch.join("repository"),
        Some((source, checkout.scratch.clone())),
    );
    repository.create(&Refs::default())?;
    let mut runner = LocalLinterRunner {
        checkout,
        repository: &repository,
        copies: Copies::new(checkout.scratch.join("copies"), None),
        protected: protected_paths(constraints)?,
        is_clean: constraints.workspace == Some(Workspace::Clean),
    };
    check(constraints, &repository, &checkout.tree, &mut runner).await
}

impl LinterRunner for LocalLinterRunner<'_> {
    type Error = Error;

    async fn run(&mut self, linter: &Linter, tree: &ObjectId) -> Result<LinterOutput> {
        let source = (!self.is_clean).then(|| CopySource {
            protected: Some(&self.protected),
            ..CopySource::new(&self.checkout.directory, &self.checkout.index)
        });
        let never_cancelled = CancellationToken::new();
        let too_large = self
            .copies
            .create(COPY_NAME, self.repository, tree, source, &never_cancelled)
            .await?;
        if let Some(largest) = too_large.last() {
            bail!(
                "the ignored path `{}` is too large to copy; pass `--clean` to run the linters \
                 without ignored files",
                largest.display()
            );
        }
        let directory = self.copies.files(COPY_NAME);
        let args = script::command_line(&linter.command, Purpose::Step);
        let program = &args[0];
        let mut command = tokio::process::Command::new(program);
        command.args(&args[1..]).current_dir(&directory);
        command.envs([private_cache_variable(&self.checkout.scratch)]);
        // In a Git hook, these variables would point the linter at the user's own repository.
        for name in ["GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"] {
            command.env_remove(name);
        }
        let output = command
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .output()
            .await;
        let output = output.with_context(|| format!("cannot run the linter `{program}`"))?;
        if let Some(leftover) = self.copies.retire(COPY_NAME) {
            directories::remove(leftover).await?;
        }
        let signal_status = output.status.signal().map(|signal| 128 + signal);
        let status = output.status.code().or(signal_status).unwrap_or(1);
        Ok(LinterOutput {
            exit: Exit::Status(status.into()),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            directory,
        })
    }
}
