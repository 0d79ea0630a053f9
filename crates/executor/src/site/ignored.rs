//! Which ignored files the run's checks get. `zeroshot_workspace::ignored` explains the rule.

use std::path::PathBuf;

use anyhow::Context;
use zeroshot_protocol::constraints::Pattern;
use zeroshot_protocol::ids::ExecutionId;

use super::{MAX_NAMED_FILES, RunExecutor, listed_paths};
use zeroshot_git::patterns;
use zeroshot_host::folders;
use zeroshot_workspace::ignored::{Author, IgnoredFiles, Withheld};

const RECORD: &str = "ignored-authors.json";

impl RunExecutor {
    /// Returns whether no other step is writing to the workspace.
    pub(super) fn start_writing(&self, execution: ExecutionId, author: Author) -> bool {
        let mut writers = self.writers.lock();
        writers.insert(execution, author);
        writers.len() == 1
    }

    /// Returns who is taken to have written what has changed. Beside an agent, a script is not.
    pub(super) fn finish_writing(&self, execution: ExecutionId) -> Author {
        let mut writers = self.writers.lock();
        let has_agent = writers.values().any(|author| *author == Author::Agent);
        match writers.remove(&execution) {
            Some(Author::Trusted) if !has_agent => Author::Trusted,
            _ => Author::Agent,
        }
    }

    /// Credits `author` with the ignored files that have changed before the first step.
    pub(super) async fn note_first_ignored_files(&self, author: Author) -> anyhow::Result<()> {
        if self.ignored_files()?.is_some() {
            self.note_ignored_files(author, self.inspect_submodules().await?.ignored)
                .await?;
        }
        Ok(())
    }

    /// Credits `author` with the ignored files that have changed. Returns those newly withheld.
    pub(super) async fn note_ignored_files(
        &self,
        author: Author,
        in_submodules: Vec<PathBuf>,
    ) -> anyhow::Result<Vec<PathBuf>> {
        let Some(files) = self.ignored_files()? else {
            return Ok(Vec::new());
        };
        let mut ignored = self
            .repository
            .ignored(&self.workspace(), &self.index())
            .await?;
        ignored.extend(in_submodules);
        let updated = folders::blocking(move || files.update(&ignored, author)).await;
        updated.context("cannot list the workspace's ignored files")
    }

    pub(super) async fn withheld_files(&self) -> anyhow::Result<Withheld> {
        match self.ignored_files()? {
            Some(files) => folders::blocking(move || files.withheld()).await,
            None => Ok(Withheld::default()),
        }
    }

    pub(super) async fn log_ignored_files(
        &self,
        execution: ExecutionId,
        withheld: &[PathBuf],
        exposed: &[PathBuf],
    ) {
        if !withheld.is_empty() {
            let named = listed_paths(withheld.iter().take(MAX_NAMED_FILES));
            let text = format!(
                "Checks do not get the ignored files that it wrote ({}), unless `keepIgnored` or \
                 `deliverIgnored` names them: {named}",
                withheld.len()
            );
            self.feed.remark(execution, text).await;
        }
        if !exposed.is_empty() {
            let text = format!(
                "These were ignored in your folder, so they stay out of the change unless \
                 `deliverIgnored` names them: {}",
                listed_paths(exposed)
            );
            self.feed.remark(execution, text).await;
        }
    }

    pub(super) fn deliver_ignored(&self) -> &[Pattern] {
        self.brief
            .plan
            .deliver_ignored
            .as_deref()
            .unwrap_or_default()
    }

    /// Returns `None` if no agent writes in this run, since there is then nothing to withhold.
    fn ignored_files(&self) -> anyhow::Result<Option<IgnoredFiles>> {
        let plan = &self.brief.plan;
        let mut writers = self
            .brief
            .nodes
            .values()
            .filter(|node| plan.is_writer(node));
        if !writers.any(|node| {
            plan.nodes
                .get(&node.name)
                .is_some_and(|by| by.agent().is_some())
        }) {
            return Ok(None);
        }
        // The record must last as long as the files do, and the user's folder outlasts a resume.
        let record = match self.users_folder() {
            Some(_) => self.runner.storage.join(RECORD),
            None => self.folder.join("private").join(RECORD),
        };
        Ok(Some(IgnoredFiles {
            workspace: self.workspace(),
            record,
            originals: self.folder.join("private/ignored-originals"),
            keep: patterns::matcher(plan.keep_ignored.as_deref().unwrap_or_default())?,
        }))
    }
}
