//! Builds a trigger's run with the rights of the trigger's owner, and records what came of a firing.

use serde_json::Value;
use zeroshot_error::{Error, Result};
use zeroshot_protocol::api::RunLinks;
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::error::{self, Code};
use zeroshot_protocol::graph::Type;
use zeroshot_protocol::issue_url::Task;
use zeroshot_protocol::keys::KeyId;
use zeroshot_protocol::profiles::ProfileRef;
use zeroshot_protocol::source::{ResolveSource, Source};
use zeroshot_protocol::submission::SentSecrets;
use zeroshot_protocol::teams::Owner;
use zeroshot_protocol::text::Label;
use zeroshot_protocol::triggers::{Timing, TriggerDefinition};
use zeroshot_store::{
    self as store, ClaimedTask, FiringEffect, NewFiring, NewRun, Recorded, StatusComment,
    StoredTrigger,
};

use crate::audit;
use crate::auth::Caller;
use crate::service::errors::{classify, invalid};
use crate::service::state::Service;
use crate::service::submit::{Idempotency, RunRequest, audit_detail};

/// What has come of an attempt to start a firing's run.
pub(super) enum Start {
    Started,
    /// The previous run is still going. The text says which.
    Overlaps(String),
    /// The firing was acted on before, or the trigger has changed. Nothing is left to record.
    Superseded,
}

impl Service {
    /// Returns the trigger that a task is for, unless it is paused or was removed.
    pub(super) async fn active_trigger(
        &self,
        claimed: &ClaimedTask,
    ) -> Result<Option<(StoredTrigger, Timing)>> {
        let trigger = self.store.trigger(&claimed.task.subject).await?;
        let Some(trigger) = trigger.filter(|trigger| !trigger.is_paused) else {
            return Ok(None);
        };
        let timing = trigger.definition.on.timing().map_err(Error::permanent)?;
        Ok(Some((trigger, timing)))
    }

    /// Returns the caller with whose rights a trigger acts.
    pub(super) async fn trigger_owner(&self, key: Option<&KeyId>) -> Result<Caller> {
        let caller = self.authenticator.by_stored_id(key).await;
        caller.map_err(|error| match error.code {
            Code::Internal => classify(error),
            _ => Error::denied(
                "the key or login that set the trigger has ended; have its owner sign in, or set the trigger again",
            ),
        })
    }

    /// Returns the latest commit of the trigger's branch.
    pub(super) async fn source_of_trigger(
        &self,
        owner: &Caller,
        definition: &TriggerDefinition,
    ) -> Result<Source, error::Error> {
        let branch = ResolveSource {
            repository: definition.repository.clone(),
            branch: definition.branch.clone(),
            connection: definition.connection.clone(),
        };
        self.latest_source(owner, branch, SentSecrets::default())
            .await
    }

    /// Returns the task of one of a schedule's runs.
    pub(super) async fn scheduled_task(
        &self,
        owner: &Caller,
        trigger: &StoredTrigger,
    ) -> Result<Task, error::Error> {
        let text = trigger.definition.task.as_deref();
        let first_line = text.and_then(|text| text.trim().lines().next());
        Ok(Task {
            title: first_line.unwrap_or_default().into(),
            source: self.source_of_trigger(owner, &trigger.definition).await?,
            input: text.map(|text| ("task", text)).into_iter().collect(),
        })
    }

    /// Checks the run that a trigger would start for a task. `key` names the firing.
    pub(super) async fn admit_triggered_run(
        &self,
        owner: &Caller,
        trigger: &StoredTrigger,
        task: Task,
        key: &str,
    ) -> Result<NewRun, error::Error> {
        let definition = &trigger.definition;
        let process = self
            .process_of_profile(owner, profile_of(definition), None)
            .await?;
        let input = input_of(definition, task.input, &process.0.graph.initial_input);
        let title =
            Label::from_title(&task.title).map_or_else(|| trigger.name.as_str().parse(), Ok);
        let idempotency = Idempotency::internal(&format!("trigger {} {key}", trigger.id));
        let request = RunRequest {
            budget: definition.budget.clone(),
            links: RunLinks {
                trigger: Some(trigger.name.clone()),
                ..RunLinks::default()
            },
            ..RunRequest::new(title.map_err(invalid)?, process, input, task.source)
        };
        self.admit_run(owner, request, idempotency).await
    }

    /// Stores a firing with its run. A permanent error is a reason to skip the firing.
    pub(super) async fn start_triggered_run(
        &self,
        caller: &Caller,
        trigger: &StoredTrigger,
        firing: &NewFiring,
        run: &NewRun,
        comment: Option<&StatusComment>,
    ) -> Result<Start> {
        let event = AuditEvent {
            detail: format!(
                "{}, because {}: {}",
                trigger.name,
                firing.cause,
                audit_detail(run)
            ),
            ..audit::event(Some(caller), "trigger/fire")
        };
        let effect = FiringEffect::Start(run, Box::new(event));
        match self
            .store
            .record_firing(trigger, firing, effect, comment)
            .await?
        {
            Recorded::Stored => {
                self.scheduler.wake_for_submission();
                Ok(Start::Started)
            }
            Recorded::Duplicate | Recorded::TriggerChanged => Ok(Start::Superseded),
            Recorded::Overlaps(run) => Ok(Start::Overlaps(still_going(run))),
            // The next attempt sees the other run, and decides again.
            Recorded::RunConflict => Err(Error::transient("another run has just been started")),
            Recorded::HourlyLimitReached => Err(Error::permanent(format!(
                "the trigger has reached its limit of {} runs an hour, which `--max-runs-per-hour` sets",
                trigger.definition.max_runs_per_hour
            ))),
        }
    }

    pub(super) async fn skip_firing(
        &self,
        trigger: &StoredTrigger,
        firing: &NewFiring,
        reason: &str,
    ) -> Result<(), store::Error> {
        let effect = FiringEffect::Skip(reason);
        self.store
            .record_firing(trigger, firing, effect, None)
            .await
            .map(drop)
    }
}

pub(super) fn still_going(run: impl std::fmt::Display) -> String {
    format!("the run {run} was still going")
}

pub(super) fn profile_of(definition: &TriggerDefinition) -> ProfileRef {
    ProfileRef {
        scope: definition.profile_scope.unwrap_or(Owner::Org),
        name: definition.profile.clone(),
    }
}

/// Combines a task's input with the trigger's own fields. Of an issue, a graph gets only the fields
/// that it declares.
fn input_of(definition: &TriggerDefinition, mut input: Value, declared: &Type) -> Value {
    if !definition.on.is_schedule() {
        if let Some(instructions) = &definition.task {
            let issue = input["task"].as_str().unwrap_or_default();
            input["task"] = format!("{}\n\n{issue}", instructions.trim()).into();
        }
        input = declared.keep_declared_fields(&input);
    }
    for (name, value) in &definition.input {
        input[name] = value.clone();
    }
    let is_empty = input.as_object().is_some_and(|fields| fields.is_empty());
    match declared {
        Type::Null {} if is_empty => Value::Null,
        _ => input,
    }
}
