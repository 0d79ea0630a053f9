//! Starts a run that delivers a finished run's files.

use std::sync::Arc;

use zeroshot_engine::check::Admitted;
use zeroshot_engine::run::{NotDeliverable, ReplayedRun, ResumeState};
use zeroshot_protocol::api::{RunDeliver, RunRef};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::follow_up::{Deliver, DeliverMode};
use zeroshot_protocol::graph::Delivery;
use zeroshot_protocol::status::State;
use zeroshot_store::Definition;

use super::errors::{forbidden, invalid};
use super::state::Service;
use super::submit::{check_may_submit_graph, digest, new_run_id};
use super::successors::Successor;
use crate::auth::{Authorized, Caller};

const HAS_USERS_EDITS: &str = "the run's files include edits that you made before it, or before a \
    run that it continues; add `--include-uncommitted` to deliver them too, or commit the work \
    yourself";

impl Service {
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
        let (mut record, replayed) = self.load_predecessor(&caller, &run).await?;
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
        if earlier_kind.is_none() && state.has_users_edits() {
            if !params.include_uncommitted {
                return Err(Error::new(Code::NotApproved, HAS_USERS_EDITS));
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
        self.queue_successor_once(&caller, record, successor).await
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
        let submitter = &definition.first_submitter;
        let accounts = self.store.forge_accounts(caller.team(), submitter).await?;
        definition.forge_users.extend(accounts);
        Ok(())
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
