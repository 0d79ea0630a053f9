//! Queues the run that takes over from a finished one, whether it resumes, continues or delivers it.

use zeroshot_protocol::api::Method;
use zeroshot_protocol::budget::Budget;
use zeroshot_protocol::delivery::DeliveryOptions;
use zeroshot_protocol::error::Error;
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::status::RunHeader;
use zeroshot_protocol::submission::Secrets;
use zeroshot_store::{Definition, NewRun, Predecessor, RunRecord};

use super::errors::invalid;
use super::state::Service;
use super::usage;
use crate::auth::Authorized;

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
        let run = NewRun {
            team: caller.team().clone(),
            submitter: caller.name().clone(),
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
        };
        self.check_daily_limits(caller, &run.definition).await?;
        self.check_delivery(caller, &run, &secrets).await?;
        self.insert_run(caller, &run).await
    }

    /// Returns a run's secrets, unless they are erased or were encrypted with another master key.
    pub(super) fn secrets_of(&self, run: &RunRecord) -> Option<Secrets> {
        let ciphertext = run.encrypted_secrets.as_ref()?;
        self.cipher.decrypt(run.header.run_id.as_str(), ciphertext)
    }
}

/// Returns the submission key of a run's successor. No client can send a key with a tab.
pub(super) fn successor_key(run: &RunId) -> String {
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
