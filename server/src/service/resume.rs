//! Continuing a failed run as a new one, and giving one up.

use std::sync::Arc;

use zeroshot_engine::run::{NotResumable, ReplayedRun};
use zeroshot_executor::ExecutorFactory;
use zeroshot_protocol::api::{RunCheckpoints, RunDiscard, RunRef, RunResume};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::resume::{Checkpoints, Discarded, ListCheckpoints, Resume, Resumed};
use zeroshot_protocol::status::{RunHeader, RunStatus, State};

use super::secrets::Offer;
use super::submit::new_run_id;
use super::{Service, page_size, usage};
use crate::audit;
use crate::auth::{Authorized, Caller};
use zeroshot_store::{self as store, Definition, NewRun, Predecessor, RunNumber, RunRecord};

const MAX_PAGE: u32 = 100;

impl Service {
    pub async fn checkpoints(
        self: Arc<Self>,
        caller: Authorized<RunCheckpoints>,
        ListCheckpoints {
            run_id,
            after,
            limit,
        }: ListCheckpoints,
    ) -> Result<Checkpoints, Error> {
        let limit = page_size(limit, MAX_PAGE)?;
        let run = self.find(&caller, &run_id).await?;
        let mut checkpoints = Vec::new();
        if !run.summary.run.status.is_finished() || why_not_resumable(&run.summary.run).is_none() {
            let past = match self.look_back(run.number).await {
                Err(error) if error.code == Code::NotResumable => None,
                loaded => Some(loaded?.1),
            };
            let later = past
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
        let Some(number) = self.resumable(&caller, &resumed).await? else {
            return Ok(resumed);
        };
        let (work, past) = self.look_back(number).await?;
        let resume_state =
            past.into_resume_state(resume.from)
                .map_err(|refusal| match refusal {
                    NotResumable::NoCheckpoint(_) => Error::new(Code::NotFound, refusal),
                    NotResumable::NothingToRetry => Error::new(Code::NotResumable, refusal),
                })?;
        let RunRecord {
            header,
            definition,
            sealed_secrets,
            lineage,
            ..
        } = work;
        let earlier =
            sealed_secrets.and_then(|sealed| self.cipher.open(header.run_id.as_str(), &sealed));
        let offer = Offer {
            connections: resume.connections,
            git: resume.git_credentials,
            github_token: resume.github_token,
            prefers_sent: resume.prefer_sent_secrets,
        };
        let supply = self
            .supply(&caller, definition.profile.as_ref(), offer)
            .await?;
        let supply = supply.after(&definition, earlier.unwrap_or_default())?;
        let mut plan = definition.admitted.plan().clone();
        supply.complete(&mut plan);
        if plan != *definition.admitted.plan() {
            let message =
                "a connection now has a base URL that the run does not declare; submit it anew";
            return Err(Error::new(Code::NotResumable, message));
        }
        let (secrets, taken) =
            supply.gather(&plan, &definition.environment, header.source.as_ref())?;
        usage::check_budget(&caller, &resume.budget, &plan)?;
        let budget = resume.budget.or(&definition.budget);
        let branch_of = if resume_state.needs_new_branch {
            &resumed.run_id
        } else {
            &definition.branch_of
        }
        .clone();
        let key_limit = caller.grants().daily_limit;
        self.check_runner().await?;
        let successor = NewRun {
            team: caller.team().clone(),
            submitter: caller.name().clone(),
            submission_key: format!("resume-{}", uuid::Uuid::new_v4()),
            digest: String::new(),
            sealed_secrets: self.cipher.seal(resumed.run_id.as_str(), &secrets),
            header: RunHeader {
                run_id: resumed.run_id.clone(),
                ..header
            },
            definition: Definition {
                resume_state,
                taken,
                budget,
                key_limit,
                branch_of,
                ..definition
            },
            predecessor: Some(Predecessor {
                id: resume.run_id,
                lineage,
            }),
        };
        self.check_allowance(&caller, &successor.definition).await?;
        self.check_delivery(&caller, &successor, &secrets).await?;
        if !self.insert(&caller, &successor).await?
            && self.resumable(&caller, &resumed).await?.is_some()
        {
            return Err(Error::new(
                Code::RunConflict,
                "the successor's id is taken; use a new one",
            ));
        }
        Ok(resumed)
    }

    /// The run to resume, or `None` if it has this very successor already.
    async fn resumable(
        &self,
        caller: &Caller,
        resumed: &Resumed,
    ) -> Result<Option<RunNumber>, Error> {
        let run = self.find(caller, &resumed.resumed_from).await?;
        let recovery = run.summary.run.workspace_recovery.as_ref();
        if recovery
            .is_some_and(|recovery| recovery.successor_run_id.as_ref() == Some(&resumed.run_id))
        {
            return Ok(None);
        }
        why_not_resumable(&run.summary.run).map_or(Ok(Some(run.number)), |why| {
            Err(Error::new(Code::NotResumable, why))
        })
    }

    pub async fn discard(
        self: Arc<Self>,
        caller: Authorized<RunDiscard>,
        RunRef { run_id }: RunRef,
    ) -> Result<Discarded, Error> {
        let run = self.find(&caller, &run_id).await?;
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
        let mut next = Some(run.summary.run).filter(|_| discarded);
        while let Some(run) = next.take() {
            if let Err(error) = self.machine.remove_snapshots(&run.header.run_id).await {
                tracing::error!("{error:#}");
            }
            if let Some(earlier) = run
                .workspace_recovery
                .and_then(|recovery| recovery.resumed_from)
            {
                next = self
                    .store
                    .run(caller.viewer(), &earlier)
                    .await?
                    .map(|run| run.summary.run);
            }
        }
        Ok(Discarded { run_id, discarded })
    }

    async fn look_back(&self, run: RunNumber) -> Result<(RunRecord, ReplayedRun), Error> {
        let unreadable = |cause: &dyn std::fmt::Display| {
            let message = format!("the run's record cannot be loaded ({cause}); submit it anew");
            Error::new(Code::NotResumable, message)
        };
        let explain = |error: store::Error| {
            if error.is_retryable() {
                error.into()
            } else {
                unreadable(&error)
            }
        };
        let _permit = self.history_permits.acquire().await;
        let record = self.store.run_record(run).await.map_err(explain)?;
        let history = self.store.history(run).await.map_err(explain)?;
        let admitted = record.definition.admitted.clone();
        let resume_state = record.definition.resume_state.clone();
        let replay = tokio::task::spawn_blocking(move || {
            ReplayedRun::replay(admitted, resume_state, &history)
        });
        let past = replay.await.map_err(|_| unreadable(&"its replay fails"))?;
        Ok((record, past))
    }
}

fn why_not_resumable(run: &RunStatus) -> Option<String> {
    let recovery = run.workspace_recovery.as_ref();
    Some(
        match (
            run.status.state(),
            recovery.and_then(|recovery| recovery.successor_run_id.as_ref()),
        ) {
            _ if recovery.is_some_and(|recovery| recovery.recoverable) => return None,
            (_, Some(successor)) => {
                format!("the run was resumed as {successor}; go on from that one")
            }
            (State::Failed, None) => {
                "the run's workspace was discarded, by hand or by age; submit it anew".into()
            }
            (State::Succeeded, None) => "the run succeeded, so nothing is left to do".into(),
            _ => "the run has not finished; wait for it, or stop it with `force-stop`".into(),
        },
    )
}
