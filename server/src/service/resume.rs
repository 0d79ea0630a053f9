//! Resumes a failed run as a new run, or discards its workspace.

use std::sync::Arc;

use zeroshot_engine::run::{NotResumable, ReplayedRun};
use zeroshot_executor::ExecutorFactory;
use zeroshot_protocol::api::{RunCheckpoints, RunDiscard, RunRef, RunResume};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::resume::{Checkpoints, Discarded, ListCheckpoints, Resume, Resumed};
use zeroshot_protocol::status::{RunStatus, State};
use zeroshot_protocol::submission::SentSecrets;
use zeroshot_store::{self as store, Definition, RunNumber, RunRecord};

use super::pagination::page_size;
use super::state::Service;
use super::submit::new_run_id;
use super::successors::Successor;
use crate::audit;
use crate::auth::{Authorized, Caller};

const MAX_PAGE_SIZE: u32 = 100;

impl Service {
    pub async fn checkpoints(
        self: Arc<Self>,
        caller: Authorized<RunCheckpoints>,
        params: ListCheckpoints,
    ) -> Result<Checkpoints, Error> {
        let ListCheckpoints {
            run_id,
            after,
            limit,
        } = params;
        let limit = page_size(limit, MAX_PAGE_SIZE)?;
        let run = self.find_run(&caller, &run_id).await?;
        let mut checkpoints = Vec::new();
        if !run.summary.run.status.is_finished() || why_not_resumable(&run.summary.run).is_none() {
            let replayed = match self.load_history(run.number).await {
                Err(error) if error.code == Code::NotResumable => None,
                loaded => Some(loaded?.1),
            };
            let later = replayed
                .iter()
                .flat_map(ReplayedRun::checkpoints)
                .filter(|checkpoint| Some(checkpoint.checkpoint_id) > after);
            checkpoints.extend(later.take(limit as usize + 1));
        }
        let has_more = checkpoints.len() > limit as usize;
        checkpoints.truncate(limit as usize);
        let next_after = checkpoints
            .last()
            .filter(|_| has_more)
            .map(|last| last.checkpoint_id);
        Ok(Checkpoints {
            run_id,
            checkpoints,
            next_after,
        })
    }

    pub async fn resume(
        self: Arc<Self>,
        caller: Authorized<RunResume>,
        resume: Resume,
    ) -> Result<Resumed, Error> {
        let resumed = Resumed {
            run_id: new_run_id(resume.successor_run_id.clone())?,
            resumed_from: resume.run_id.clone(),
        };
        let Some(number) = self.find_resumable(&caller, &resumed).await? else {
            return Ok(resumed);
        };
        let (record, replayed) = self.load_history(number).await?;
        let submitted = SentSecrets {
            connections: resume.connections,
            git_credentials: resume.git_credentials,
            github_token: resume.github_token,
            commit_identity: resume.commit_identity,
            prefer_sent_secrets: resume.prefer_sent_secrets,
        };
        let is_replaced = resume.process.is_some();
        let (definition, secrets) = match resume.process {
            Some(process) => {
                self.replace_process(&caller, &record, process, submitted)
                    .await?
            }
            None => self.keep_process(&caller, &record, submitted).await?,
        };
        let mut changed = None;
        if is_replaced {
            let earlier = &record.definition;
            changed = Some(self.compare_process(&caller, earlier, &definition).await?);
        }
        let resume_state = replayed.into_resume_state(resume.from, changed.as_ref());
        let resume_state = resume_state.map_err(|error| match error {
            NotResumable::NoCheckpoint(_) => Error::new(Code::NotFound, error),
            NotResumable::NothingToRetry => Error::new(Code::NotResumable, error),
        })?;
        let successor = Successor {
            run_id: resumed.run_id.clone(),
            definition: Definition {
                resume_state,
                ..definition
            },
            secrets,
            budget: resume.budget,
            delivery: resume.delivery,
            digest: String::new(),
        };
        if !self.queue_successor(&caller, record, successor).await?
            && self.find_resumable(&caller, &resumed).await?.is_some()
        {
            return Err(Error::new(
                Code::RunConflict,
                "the successor's id is taken; use a new one",
            ));
        }
        Ok(resumed)
    }

    /// Returns the run to resume, or `None` if it already has this same successor.
    async fn find_resumable(
        &self,
        caller: &Caller,
        resumed: &Resumed,
    ) -> Result<Option<RunNumber>, Error> {
        let run = self.find_run(caller, &resumed.resumed_from).await?;
        let recovery = run.summary.run.workspace_recovery.as_ref();
        if recovery
            .is_some_and(|recovery| recovery.successor_run_id.as_ref() == Some(&resumed.run_id))
        {
            return Ok(None);
        }
        match why_not_resumable(&run.summary.run) {
            Some(reason) => Err(Error::new(Code::NotResumable, reason)),
            None => Ok(Some(run.number)),
        }
    }

    pub async fn discard(
        self: Arc<Self>,
        caller: Authorized<RunDiscard>,
        RunRef { run_id }: RunRef,
    ) -> Result<Discarded, Error> {
        let run = self.find_run(&caller, &run_id).await?;
        if !run.summary.run.status.is_finished() {
            return Err(Error::new(
                Code::RequestInvalid,
                "the run has not finished; stop it first with `force-stop`",
            ));
        }
        let discarded = self
            .store
            .discard(run.number, audit::change(&caller, &run_id))
            .await?;
        // The snapshots of the whole chain of resumes are removed, newest first.
        let mut next = Some(run.summary.run).filter(|_| discarded);
        while let Some(run) = next.take() {
            if let Err(error) = self.machine.remove_snapshots(&run.header.run_id).await {
                tracing::error!("{error:#}");
            }
            let recovery = run.workspace_recovery;
            if let Some(earlier) = recovery.and_then(|recovery| recovery.resumed_from) {
                let earlier = self.store.run(caller.viewer(), &earlier).await?;
                next = earlier.map(|run| run.summary.run);
            }
        }
        Ok(Discarded { run_id, discarded })
    }

    /// Loads the record of a run from which the caller wants to start another.
    pub(super) async fn load_for_successor(&self, run: RunNumber) -> Result<RunRecord, Error> {
        self.store.run_record(run).await.map_err(explain_load_error)
    }

    /// Loads a run's record, and replays its ledger.
    pub(super) async fn load_history(
        &self,
        run: RunNumber,
    ) -> Result<(RunRecord, ReplayedRun), Error> {
        let _permit = self.history_permits.acquire().await;
        let record = self.load_for_successor(run).await?;
        let history = self.store.history(run).await.map_err(explain_load_error)?;
        let admitted = record.definition.admitted.clone();
        let resume_state = record.definition.resume_state.clone();
        let replay = tokio::task::spawn_blocking(move || {
            ReplayedRun::replay(admitted, resume_state, &history)
        });
        let replayed = replay.await.map_err(|_| unreadable("its replay fails"))?;
        Ok((record, replayed))
    }
}

fn explain_load_error(error: store::Error) -> Error {
    match error.is_retryable() {
        true => error.into(),
        false => unreadable(error),
    }
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    let message = format!("the run's record cannot be loaded ({cause}); submit it anew");
    Error::new(Code::NotResumable, message)
}

fn why_not_resumable(run: &RunStatus) -> Option<String> {
    let recovery = run.workspace_recovery.as_ref();
    if recovery.is_some_and(|recovery| recovery.recoverable) {
        return None;
    }
    if let Some(successor) = recovery.and_then(|recovery| recovery.successor_run_id.as_ref()) {
        return Some(format!(
            "the run was resumed as {successor}; continue from that run"
        ));
    }
    let reason = match run.status.state() {
        State::Failed => "the run's workspace was discarded, by hand or by age; submit it anew",
        State::Succeeded => "the run succeeded; `zeroshot continue` changes its work further",
        _ => "the run has not finished; wait for it, or stop it with `force-stop`",
    };
    Some(reason.into())
}
