//! The gate outside a run: on the user's own checkout, with linters that run as the user.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;

use ignore::gitignore::Gitignore;
use tokio_util::sync::CancellationToken;
use zeroshot_error::{Context, Error, Result, bail};
use zeroshot_protocol::constraints::{Constraints, Linter};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::plan::Workspace;
use zeroshot_protocol::script::{self, Purpose};
use zeroshot_protocol::source::{self, Branch, Source};

use super::{GateResult, LinterOutput, LinterRunner, judge, protected};
use zeroshot_git::Repository;
use zeroshot_host::directories;
use zeroshot_sandbox::job::Exit;
use zeroshot_workspace::copies::{Copies, CopySource};

const COPY: &str = "copy";

pub struct Checkout {
    pub directory: PathBuf,
    /// A directory for the gate's own use, whose `objects` reach both the base and the tree.
    pub scratch: PathBuf,
    /// An index that holds the tree.
    pub index: PathBuf,
    pub base: ObjectId,
    pub tree: ObjectId,
}

struct OwnBench<'a> {
    checkout: &'a Checkout,
    repository: &'a Repository,
    copies: Copies,
    protected: Gitignore,
    is_clean: bool,
}

pub async fn judge_checkout(constraints: &Constraints, checkout: &Checkout) -> Result<GateResult> {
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
    repository.create()?;
    let mut bench = OwnBench {
        checkout,
        repository: &repository,
        copies: Copies::new(checkout.scratch.join("copies"), None),
        protected: protected(constraints)?,
        is_clean: constraints.workspace == Some(Workspace::Clean),
    };
    judge(constraints, &repository, &checkout.tree, &mut bench).await
}

impl LinterRunner for OwnBench<'_> {
    type Error = Error;

    async fn run(&mut self, linter: &Linter, tree: &ObjectId) -> Result<LinterOutput> {
        let (
            Checkout {
                directory, index, ..
            },
            protected,
        ) = (self.checkout, Some(&self.protected));
        let original = CopySource {
            protected,
            ..CopySource::new(directory, index)
        };
        let (original, never) = (
            Some(original).filter(|_| !self.is_clean),
            CancellationToken::new(),
        );
        let left_out = self
            .copies
            .create(COPY, self.repository, tree, original, &never)
            .await?;
        if let Some(largest) = left_out.last() {
            bail!(
                "the ignored `{}` is too large to copy; pass `--clean`",
                largest.display()
            );
        }
        let directory = self.copies.files(COPY);
        let words = script::command_line(&linter.command, Purpose::Step);
        let program = &words[0];
        let mut command = tokio::process::Command::new(program);
        command.args(&words[1..]).current_dir(&directory);
        // In a Git hook, these would lead back to the user's own repository.
        for name in ["GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"] {
            command.env_remove(name);
        }
        let output = command
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .output()
            .await;
        let output = output.with_context(|| format!("cannot run the linter `{program}`"))?;
        if let Some(remains) = self.copies.retire(COPY) {
            directories::remove(remains).await?;
        }
        let status = output
            .status
            .code()
            .or(output.status.signal().map(|signal| 128 + signal));
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ok(LinterOutput {
            exit: Exit::Status(status.unwrap_or(1).into()),
            stdout,
            stderr,
            directory,
        })
    }
}
