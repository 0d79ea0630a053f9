//! Starts the run that resumes, continues or delivers a finished one.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::bail;
use zeroshot_engine::short::DeliveryMode;
use zeroshot_protocol::api::{RunConnections, RunContinue, RunGetProcess, RunRef, RunSummary};
use zeroshot_protocol::budget::Budget;
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::follow_up::Continue;
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::plan::Variable;
use zeroshot_protocol::status::State;
use zeroshot_protocol::submission::{ConnectionValues, SentSecrets};
use zeroshot_protocol::task::Words;

use crate::error::CodedError;
use crate::local::git_credentials;
use crate::output::{self, Output};
use crate::target::Target;
use crate::{commit_identity, format, git, patch, secrets};

/// The run that a new one is about to take over from.
pub struct Predecessor<'a> {
    pub target: &'a Target,
    pub summary: RunSummary,
    /// The user's directory, for a local run that was started from one.
    pub project: Option<PathBuf>,
    pub prefer_env_secrets: bool,
    pub output: Output,
}

impl<'a> Predecessor<'a> {
    pub async fn find(
        target: &'a Target,
        run_id: &RunId,
        prefer_env_secrets: bool,
        output: Output,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            summary: target.inspect_run(run_id).await?,
            project: target.local_runs().and_then(|runs| runs.project(run_id)),
            target,
            prefer_env_secrets,
            output,
        })
    }

    pub async fn is_own(&self) -> anyhow::Result<bool> {
        Ok(self.target.call::<RunGetProcess>(&self.run()).await?.is_own)
    }

    pub fn run(&self) -> RunRef {
        let run_id = self.summary.run.header.run_id.clone();
        RunRef { run_id }
    }

    /// Starts a follow-up, or answers the run's question.
    pub async fn continue_with(&self, words: Words, budget: Budget) -> anyhow::Result<RunRef> {
        self.check_head_has_no_other_work().await?;
        let successor_id = RunId::generate();
        let params = Continue {
            run_id: self.run().run_id,
            words,
            successor_run_id: Some(successor_id.clone()),
            budget,
            secrets: self.secrets(None).await?,
        };
        let call = self.target.call_with_retries::<RunContinue>(&params);
        self.admit(&successor_id, false, call).await
    }

    /// A run that works in the user's directory counts all that differs from its base as its change.
    /// So the user may have committed the run's work since, but nothing else.
    async fn check_head_has_no_other_work(&self) -> anyhow::Result<()> {
        let header = &self.summary.run.header;
        let directory = self.target.working_directory(&header.run_id);
        let Some((directory, source)) = directory.zip(header.source.as_ref()) else {
            return Ok(());
        };
        let base = source.revision.as_str();
        let arguments = ["diff-tree", "-r", "-z", "--name-only", base, "HEAD"];
        // Outside a repository, or before its first commit, there is no HEAD that could have moved.
        let committed = git::run(Some(&directory), &arguments).unwrap_or_default();
        if committed.is_empty() || self.summary.successor.is_some() {
            return Ok(());
        }
        let patch = patch::fetch(self.target, &header.run_id, None).await?;
        let own = BTreeSet::from_iter(
            patch::changed_files(&patch.bytes)?
                .into_iter()
                .map(|file| file.path),
        );
        match committed
            .split_terminator('\0')
            .find(|path| !own.contains(*path))
        {
            Some(path) => bail!(CodedError::new(
                "run.not_resumable",
                format!(
                    "HEAD has moved from {base}, where the run started, and has other changes, such as \
                 in {path:?}; return to that commit, or start a new run"
                )
            )),
            None => Ok(()),
        }
    }

    /// Awaits the call that starts the successor. A local one needs its directory first, unless the
    /// call can only be a repeat or be refused.
    pub async fn admit<T>(
        &self,
        successor_id: &RunId,
        adds_delivery: bool,
        call: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let can_start = self.summary.successor.is_none() && self.summary.run.status.is_finished();
        match self.target.local_runs().filter(|_| can_start) {
            Some(runs) => {
                runs.admit_successor(&self.run().run_id, successor_id, adds_delivery, call)
                    .await
            }
            None => call.await,
        }
    }

    /// Returns the secrets of this command's environment for a follow-up. A run that has succeeded
    /// has none left. `delivery` is the one that the follow-up adds, if any.
    pub async fn secrets(&self, delivery: Option<DeliveryMode>) -> anyhow::Result<SentSecrets> {
        let submitted = self.target.call::<RunGetProcess>(&self.run()).await?;
        let delivery = delivery.unwrap_or(DeliveryMode::of(&submitted.process.graph));
        let git_credentials = self.git_credentials(submitted.is_own, delivery)?;
        self.secrets_for_same_process(submitted.is_own, git_credentials)
            .await
    }

    /// Returns the secrets for a successor that keeps the run's process. The author of a process
    /// chooses which variables it reads, so another user's gets none unless the user asks for that.
    pub async fn secrets_for_same_process(
        &self,
        is_own: bool,
        git_credentials: Option<GitCredentials>,
    ) -> anyhow::Result<SentSecrets> {
        let connections = self.connections().await?;
        if is_own || self.prefer_env_secrets {
            return self.complete_secrets(connections, git_credentials);
        }
        let names = Vec::from_iter(connections.values().flat_map(|values| values.keys()));
        if !names.is_empty() {
            output::warn(format_args!(
                "zeroshot: not sending {} to another user's process. To send that, add \
                 `--prefer-env-secrets`",
                format::join(names, ", ")
            ));
        }
        Ok(SentSecrets::default())
    }

    /// Tells the user what is sent, and adds the secrets that need no choice.
    pub fn complete_secrets(
        &self,
        connections: ConnectionValues,
        git_credentials: Option<GitCredentials>,
    ) -> anyhow::Result<SentSecrets> {
        if self.output.is_text {
            secrets::announce(&connections, self.prefer_env_secrets)?;
        }
        let source = self.summary.run.header.source.as_ref();
        let address = source.and_then(|source| source.address().ok());
        let is_on_github = address.is_some_and(|address| address.is_github());
        Ok(SentSecrets {
            connections,
            git_credentials,
            github_token: secrets::from_variable("GH_TOKEN").filter(|_| is_on_github),
            commit_identity: commit_identity::find(self.target, self.project.as_deref())?,
            prefer_sent_secrets: self.prefer_env_secrets,
        })
    }

    /// Returns the credentials of this command's environment, or for a local run the user's own.
    pub fn git_credentials(
        &self,
        is_own: bool,
        delivery: DeliveryMode,
    ) -> anyhow::Result<Option<GitCredentials>> {
        // Someone else may have chosen the source's host.
        let Some(source) = self.summary.run.header.source.as_ref().filter(|_| is_own) else {
            return Ok(None);
        };
        let address = source.address()?;
        let remote = source.remote.as_ref();
        let connection = remote.and_then(|remote| remote.connection.as_ref());
        let needs_forge = !matches!(delivery, DeliveryMode::None | DeliveryMode::Push);
        let of_user = || git_credentials::of_user(self.project.as_deref(), &address, needs_forge);
        let sent = secrets::git_credentials(connection, &address)?;
        Ok(sent.or_else(|| self.target.is_local().then(of_user)))
    }

    /// Returns new values for the secrets that were sent with the run, if this command's environment
    /// has all of them. Otherwise it returns none, and a failed run keeps its earlier secrets.
    async fn connections(&self) -> anyhow::Result<ConnectionValues> {
        let is_set = |name: &Variable| secrets::from_variable(name.as_str()).is_some();
        let mut declared = self.target.call::<RunConnections>(&self.run()).await?;
        let mut required = declared.sent;
        if self.prefer_env_secrets {
            declared
                .connections
                .retain(|_, names| names.iter().any(is_set));
            required.extend(declared.connections);
        }
        let (set, unset): (Vec<_>, Vec<_>) =
            required.values().flatten().partition(|name| is_set(name));
        if unset.is_empty() || self.summary.run.status.state() == State::Succeeded {
            return Ok(secrets::from_environment(&required));
        }
        if !set.is_empty() {
            let unset = format::join(unset, ", ");
            output::warn(format_args!(
                "zeroshot: using the run's earlier secrets. To replace them, also set {unset}"
            ));
        }
        Ok(ConnectionValues::new())
    }
}
