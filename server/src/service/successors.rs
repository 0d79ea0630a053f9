//! Queues the run that takes over from a finished one, whether it resumes, continues or delivers it.

use zeroshot_engine::run::ReplayedRun;
use zeroshot_protocol::api::{Method, RunLinks, RunRef};
use zeroshot_protocol::budget::Budget;
use zeroshot_protocol::delivery::DeliveryOptions;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::status::{RunHeader, State};
use zeroshot_protocol::submission::{Secrets, SentSecrets};
use zeroshot_store::{Definition, NewRun, Predecessor, RunRecord, StoredRun};

use super::errors::invalid;
use super::people::check_may_change_task;
use super::state::Service;
use super::usage;
use crate::auth::{Authorized, Caller};

pub(super) struct Successor {
    pub run_id: RunId,
    /// The earlier run's definition, with the successor's process and state.
    pub definition: Definition,
    pub secrets: Secrets,
    /// The limits and options that replace those of the definition.
    pub budget: Budget,
    pub delivery: DeliveryOptions,
    /// Tells a repeated request from a different one.
    pub digest: String,
}

impl Service {
    /// Returns false if the successor's id is taken, or if the earlier run can have no successor.
    pub(super) async fn queue_successor<M: Method>(
        &self,
        caller: &Authorized<M>,
        earlier: RunRecord,
        successor: Successor,
    ) -> Result<bool, Error> {
        let run = self.admit_successor(caller, earlier, successor).await?;
        self.insert_run(caller, &run).await
    }

    /// Checks the successor, and returns it as it is to be stored.
    pub(super) async fn admit_successor(
        &self,
        caller: &Caller,
        earlier: RunRecord,
        successor: Successor,
    ) -> Result<NewRun, Error> {
        let Successor {
            run_id,
            mut definition,
            secrets,
            budget,
            delivery,
            digest,
        } = successor;
        let has_source = earlier.header.source.is_some();
        definition.environment_policy = self
            .check_environment(caller, &definition.environment, has_source)
            .await?;
        usage::check_budget(caller, &budget, definition.admitted.plan())?;
        definition.budget = budget.or(&definition.budget);
        definition.delivery = delivery_options(delivery, &definition)?;
        if definition.resume_state.has_pushed()
            && definition.delivery.head_branch != earlier.definition.delivery.head_branch
        {
            return Err(invalid(
                "the run has already pushed to its branch; leave `--head-branch` and `headBranch` as they were",
            ));
        }
        if definition.resume_state.needs_new_branch {
            definition.branch_run_id = run_id.clone();
        }
        definition.key_limit = caller.grants().daily_limit;
        self.check_runner().await?;
        // Further work on a run that has succeeded is no part of its plan.
        let has_failed = earlier.status.state() == State::Failed;
        let links = RunLinks {
            plan_id: earlier.links.plan_id.filter(|_| has_failed),
            ..earlier.links
        };
        let run = NewRun {
            team: caller.team().clone(),
            submitter: caller.user().clone(),
            submission_key: successor_key(&earlier.header.run_id),
            digest,
            encrypted_secrets: self.cipher.encrypt(run_id.as_str(), &secrets),
            predecessor: Some(Predecessor {
                id: earlier.header.run_id.clone(),
                lineage: earlier.lineage,
            }),
            header: RunHeader {
                run_id,
                size: definition.admitted.plan().size,
                ..earlier.header
            },
            definition,
            links,
            is_blocked: earlier.is_blocked,
            start_by: None,
        };
        self.check_daily_limits(caller, &run.definition).await?;
        self.check_delivery(caller, &run, &secrets).await?;
        Ok(run)
    }

    /// Returns the run's successor if this same request has started it. Fails if another has.
    pub(super) async fn find_repeated_successor(
        &self,
        caller: &Caller,
        run: &StoredRun,
        digest: &str,
    ) -> Result<Option<RunRef>, Error> {
        let Some(successor) = run.summary.successor.clone() else {
            return Ok(None);
        };
        let key = successor_key(&run.summary.run.header.run_id);
        let submitted = self.store.submitted(caller.team(), &key).await?;
        if submitted.is_some_and(|submitted| submitted.digest == digest) {
            return Ok(Some(RunRef { run_id: successor }));
        }
        let message = format!("the run has the successor {successor}; use that id instead");
        Err(Error::new(Code::NotResumable, message).with("successorRunId", successor.as_str()))
    }

    pub(super) async fn load_predecessor(
        &self,
        caller: &Caller,
        run: &StoredRun,
    ) -> Result<(RunRecord, ReplayedRun), Error> {
        let is_finished = run.summary.run.status.is_finished();
        let problem = if !is_finished && !run.summary.requests.is_empty() {
            "the run waits for a verdict; use `zeroshot approve`, or `zeroshot reject` with your words"
        } else if !is_finished {
            "the run has not finished; wait for it. Until then, `zeroshot steer` takes words"
        } else if self.store.is_discarded(run.number).await? {
            "the run's workspace was discarded, by hand or by age; start a new run"
        } else {
            let (record, replayed) = self.load_history(run.number).await?;
            check_may_change_task(caller, &record, "go on from another user's run")?;
            record
                .header
                .source
                .as_ref()
                .map_or(Ok(()), |source| self.check_source(source))?;
            return Ok((record, replayed));
        };
        Err(Error::new(Code::NotResumable, problem))
    }

    /// Returns the run's definition with secrets for the caller. What someone else has sent is not
    /// kept, since they sent it for another task.
    pub(super) async fn with_callers_secrets(
        &self,
        caller: &Caller,
        run: &mut RunRecord,
        sent: SentSecrets,
    ) -> Result<(Definition, Secrets), Error> {
        if !run.has_only_secrets_of(caller.user()) {
            run.encrypted_secrets = None;
        }
        self.keep_process(caller, run, sent).await
    }

    /// Queues the successor, or returns the one that the same request has queued meanwhile.
    pub(super) async fn queue_successor_once<M: Method>(
        &self,
        caller: &Authorized<M>,
        earlier: RunRecord,
        successor: Successor,
    ) -> Result<RunRef, Error> {
        let earlier_id = earlier.header.run_id.clone();
        let run_id = successor.run_id.clone();
        let digest = successor.digest.clone();
        if self.queue_successor(caller, earlier, successor).await? {
            return Ok(RunRef { run_id });
        }
        let run = self.find_run(caller, &earlier_id).await?;
        let repeated = self.find_repeated_successor(caller, &run, &digest).await?;
        repeated.ok_or_else(|| {
            let message =
                "the successor's id is taken, or the run has just been discarded; try again";
            Error::new(Code::RunConflict, message)
        })
    }

    /// Returns a run's secrets, unless they are erased or were encrypted with another master key.
    pub(super) fn secrets_of(&self, run: &RunRecord) -> Option<Secrets> {
        let ciphertext = run.encrypted_secrets.as_ref()?;
        self.cipher.decrypt(run.header.run_id.as_str(), ciphertext)
    }
}

/// Returns the submission key of a run's successor. No client can send a key with a tab.
fn successor_key(run: &RunId) -> String {
    format!("after\t{run}")
}

fn delivery_options(
    requested: DeliveryOptions,
    definition: &Definition,
) -> Result<DeliveryOptions, Error> {
    let mut kept = definition.delivery.clone();
    if definition.resume_state.needs_new_branch {
        kept.head_branch = kept.head_branch.map(|name| name.for_each_run());
    }
    requested
        .or(kept)
        .complete_from(definition.admitted.plan())
        .map_err(invalid)
}
