//! Starts a run from a finished one, with a person's further words or with a delivery.

use std::sync::Arc;

use zeroshot_engine::check::Admitted;
use zeroshot_engine::run::{BranchFate, NotDeliverable, ReplayedRun, ResumeState};
use zeroshot_executor::{PullRequestState, pull_request_state};
use zeroshot_protocol::api::{Method, RunContinue, RunDeliver, RunRef};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::follow_up::{Continue, Deliver, DeliverMode, SentSecrets};
use zeroshot_protocol::graph::Delivery;
use zeroshot_protocol::source::Source;
use zeroshot_protocol::status::State;
use zeroshot_protocol::submission::Secrets;
use zeroshot_protocol::task::{Addition, AdditionKind};
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::{Definition, RunRecord, StoredRun};

use super::errors::{forbidden, invalid};
use super::state::Service;
use super::steering::{check_may_direct, redact};
use super::submit::{check_may_submit_graph, digest, new_run_id};
use super::successors::{Successor, successor_key};
use crate::auth::{Authorized, Caller};
use crate::scheduler::commands::words_refused;

const UNCOMMITTED_BASE: &str = "the run started from your uncommitted edits, which its checks did \
    not judge as a part of the change; add `--include-uncommitted` to deliver them too, or commit \
    the work yourself";

impl Service {
    pub async fn continue_run(
        self: Arc<Self>,
        caller: Authorized<RunContinue>,
        params: Continue,
    ) -> Result<RunRef, Error> {
        let run = self.find_run(&caller, &params.run_id).await?;
        let digest = digest(&(caller.name(), params.words.as_str().trim()));
        if let Some(repeated) = self.find_repeated_successor(&caller, &run, &digest).await? {
            return Ok(repeated);
        }
        let (mut record, replayed) = self.load_for_follow_up(&caller, &run).await?;
        let (mut definition, secrets) = self
            .with_callers_secrets(&caller, &mut record, params.secrets)
            .await?;
        let author = self.person(&caller).name;
        let text = redact(&secrets, &params.words)?;
        let addition = Addition::new(AdditionKind::FollowUp, author, text, Timestamp::now());
        let forge_users = self
            .forge_users(&caller, definition.admitted.graph())
            .await?;
        let mut state = replayed
            .into_follow_up(addition, forge_users)
            .map_err(words_refused)?;
        let fate = match record
            .header
            .source
            .as_ref()
            .zip(state.pull_request_number())
        {
            Some((source, number)) => self.branch_fate(source, &secrets, number).await?,
            None => BranchFate::Open,
        };
        state.adapt_to(fate);
        definition.resume_state = state;
        let successor = Successor {
            run_id: new_run_id(params.successor_run_id)?,
            definition,
            secrets,
            budget: params.budget,
            delivery: Default::default(),
            digest,
        };
        self.queue_follow_up(&caller, record, successor).await
    }

    pub async fn deliver(
        self: Arc<Self>,
        caller: Authorized<RunDeliver>,
        params: Deliver,
    ) -> Result<RunRef, Error> {
        let run = self.find_run(&caller, &params.run_id).await?;
        let digest = digest(&(params.mode, &params.delivery));
        if let Some(repeated) = self.find_repeated_successor(&caller, &run, &digest).await? {
            return Ok(repeated);
        }
        let (mut record, replayed) = self.load_for_follow_up(&caller, &run).await?;
        let earlier = record.definition.admitted.clone();
        let earlier_kind = earlier
            .graph()
            .executables()
            .find_map(|node| node.worker.delivery());
        let is_same_process = earlier_kind.and_then(Delivery::mode) == Some(params.mode);
        if is_same_process && record.status.state() == State::Succeeded {
            return Ok(RunRef {
                run_id: params.run_id,
            });
        }
        if record.header.source.is_none() {
            return Err(invalid(
                "the run has no source to deliver to; take its change with `zeroshot diff`",
            ));
        }
        let (admitted, mut state) = late_delivery(replayed, params.mode).await?;
        if earlier_kind.is_none() && state.has_own_base() {
            if !params.include_uncommitted {
                return Err(Error::new(Code::NotApproved, UNCOMMITTED_BASE));
            }
            state.reset_base();
        }
        record.definition.admitted = admitted;
        let (mut definition, secrets) = self
            .with_callers_secrets(&caller, &mut record, params.secrets)
            .await?;
        definition.resume_state = state;
        if !is_same_process {
            self.check_may_add_delivery(&caller, &mut definition)
                .await?;
        }
        let successor = Successor {
            run_id: new_run_id(params.successor_run_id)?,
            definition,
            secrets,
            budget: Default::default(),
            delivery: params.delivery,
            digest,
        };
        self.queue_follow_up(&caller, record, successor).await
    }

    /// Returns the run's successor if this same request has started it. Fails if another has.
    async fn find_repeated_successor(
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
        let message = format!("the run has gone on as {successor}; give that run instead");
        Err(Error::new(Code::NotResumable, message).with("successorRunId", successor.as_str()))
    }

    async fn load_for_follow_up(
        &self,
        caller: &Caller,
        run: &StoredRun,
    ) -> Result<(RunRecord, ReplayedRun), Error> {
        let problem = if !run.summary.run.status.is_finished() {
            "the run has not finished; wait for it, or change its course with `zeroshot steer`"
        } else if self.store.is_discarded(run.number).await? {
            "the run's workspace was discarded, by hand or by age; start a new run"
        } else {
            let (record, replayed) = self.load_history(run.number).await?;
            check_may_direct(caller, &record, "go on from another user's run")?;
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
    async fn with_callers_secrets(
        &self,
        caller: &Caller,
        run: &mut RunRecord,
        sent: SentSecrets,
    ) -> Result<(Definition, Secrets), Error> {
        if !run.has_only_secrets_of(caller.name()) {
            run.encrypted_secrets = None;
        }
        self.keep_process(caller, run, sent.into()).await
    }

    /// An added delivery makes the process the caller's own, whichever profile it came from.
    async fn check_may_add_delivery(
        &self,
        caller: &Caller,
        definition: &mut Definition,
    ) -> Result<(), Error> {
        check_may_submit_graph(caller)?;
        if self.delivery_policy(caller, definition).await?.is_some() {
            return Err(forbidden(
                "in this team, such a delivery needs a profile that an admin has set, and cannot be \
                 added afterwards; start a run of a profile that has it",
            ));
        }
        let graph = definition.admitted.graph();
        let submitter = &definition.first_submitter;
        let accounts = self.forge_users_of(caller.team(), submitter, graph).await?;
        definition.forge_users.extend(accounts);
        Ok(())
    }

    async fn branch_fate(
        &self,
        source: &Source,
        secrets: &Secrets,
        number: u64,
    ) -> Result<BranchFate, Error> {
        let refused = |cause: String| {
            let message = format!("cannot read the run's pull request: {cause}");
            Error::new(Code::SourceRefused, message)
        };
        let address = source
            .address()
            .map_err(|cause| refused(cause.to_string()))?;
        let is_members = address
            .destination()
            .is_some_and(|host| secrets.non_admin_hosts.contains(&host.to_pattern()));
        let state = async {
            let transport = self.machine.transport(&address, !is_members)?;
            pull_request_state(address, secrets.git.clone(), transport, number).await
        };
        Ok(
            match state.await.map_err(|cause| refused(format!("{cause:#}")))? {
                PullRequestState::Open(_) => BranchFate::Open,
                PullRequestState::Merged(_) => BranchFate::Merged,
                PullRequestState::Closed => BranchFate::Closed,
            },
        )
    }

    async fn queue_follow_up<M: Method>(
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
}

/// Admission may take a while, so it leaves the runtime's threads.
async fn late_delivery(
    replayed: ReplayedRun,
    mode: DeliverMode,
) -> Result<(Arc<Admitted>, ResumeState), Error> {
    let planned = tokio::task::spawn_blocking(move || replayed.into_delivery(mode)).await;
    let planned =
        planned.map_err(|_| Error::new(Code::Internal, "the delivery cannot be planned"))?;
    planned.map_err(|error| match error {
        NotDeliverable::NotApproved(_) => Error::new(Code::NotApproved, error),
        NotDeliverable::Unsupported(_) => Error::new(Code::RunRejected, error),
    })
}
