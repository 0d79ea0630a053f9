//! Tracks who wrote each ignored file, which decides whether the run's checks get that file.
//!
//! `zeroshot_workspace::ignored` explains the rule. `review::workspace_mode` decides whether a
//! check gets any ignored files at all.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use zeroshot_error::{Context, Result};
use zeroshot_git::patterns;
use zeroshot_host::run_blocking;
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_workspace::ignored::{Author, IgnoredFiles, Withheld};

use crate::context::RunContext;

const RECORD_FILE: &str = "ignored-authors.json";

pub struct IgnoredFilesTracker {
    run: Arc<RunContext>,
    /// The executions that are writing to the workspace now.
    writers: Mutex<HashMap<ExecutionId, Author>>,
}

impl IgnoredFilesTracker {
    pub fn new(run: Arc<RunContext>) -> Self {
        Self {
            run,
            writers: Mutex::default(),
        }
    }

    /// Records that an execution writes to the workspace. Returns true if no other one does.
    pub fn start_writing(&self, execution: ExecutionId, author: Author) -> Result<bool> {
        let mut writers = self.writers.lock();
        writers.insert(execution, author);
        if author == Author::Agent {
            fs::write(self.agent_marker(), "")?;
        }
        Ok(writers.len() == 1)
    }

    /// Returns who is taken to have written the changes. A script's changes cannot be told from
    /// those of an agent that ran beside it, so they then count as the agent's.
    pub fn finish_writing(&self, execution: ExecutionId) -> Author {
        let mut writers = self.writers.lock();
        let has_agent = writers.values().any(|author| *author == Author::Agent);
        match writers.remove(&execution) {
            Some(Author::Trusted) if !has_agent => Author::Trusted,
            _ => Author::Agent,
        }
    }

    /// Returns false if no agent writes in this run, since there is then nothing to withhold.
    pub fn is_needed(&self) -> bool {
        let spec = &self.run.spec;
        spec.nodes.values().any(|node| {
            let binding = spec.plan.nodes.get(&node.name);
            spec.plan.is_writer(node) && binding.is_some_and(|binding| binding.agent().is_some())
        })
    }

    /// Records `author` as the writer of the ignored files that have changed, unless an agent may
    /// have written them. Returns the files that are newly withheld.
    pub async fn update(&self, author: Author) -> Result<Vec<PathBuf>> {
        if !self.is_needed() {
            return Ok(Vec::new());
        }
        let run = &self.run;
        let files = self.files()?;
        let index = run.paths.index();
        let ignored = run.repository.ignored(&run.workspace(), &index).await?;
        let marker = self.agent_marker();
        let author = if marker.exists() {
            Author::Agent
        } else {
            author
        };
        let withheld = run_blocking(move || files.update(&ignored, author))
            .await
            .context("cannot list the workspace's ignored files")?;
        let writers = self.writers.lock();
        if marker.exists() && !writers.values().any(|writer| *writer == Author::Agent) {
            fs::remove_file(marker)?;
        }
        Ok(withheld)
    }

    /// Returns the path of a file that exists while an agent's writes may be unrecorded. It
    /// outlasts an agent that is lost, and a restart of the server.
    fn agent_marker(&self) -> PathBuf {
        self.run.paths.private().join("agent-has-written")
    }

    /// Returns the ignored files that checks do not get.
    pub async fn withheld(&self) -> Result<Withheld> {
        if !self.is_needed() {
            return Ok(Withheld::default());
        }
        let files = self.files()?;
        run_blocking(move || files.withheld()).await
    }

    fn files(&self) -> Result<IgnoredFiles> {
        let run = &self.run;
        // The record must last as long as the files do, and the user's directory outlasts a resume.
        let record_directory = match run.in_place_checkout() {
            Some(_) => run.machine.storage.clone(),
            None => run.paths.private(),
        };
        let keep_ignored = run.spec.plan.keep_ignored.as_deref();
        Ok(IgnoredFiles {
            workspace: run.workspace(),
            record: record_directory.join(RECORD_FILE),
            originals: run.paths.private().join("ignored-originals"),
            keep: patterns::matcher(keep_ignored.unwrap_or_default())?,
        })
    }
}
