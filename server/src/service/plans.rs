//! Submits merge plans, and reports on them. `dependencies` starts their runs in order.

use std::collections::HashMap;
use std::sync::Arc;

use zeroshot_ledger::{Abort, EngineReason};
use zeroshot_protocol::api::{EmptyParams, PlanForce, PlanGet, PlanList, PlanSubmit, RunLinks};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::graph::{Delivery, Graph};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::merge_plan::{
    PlanId, PlanRef, PlanState, PlanStatus, PlannedRunStatus, Plans, SubmitPlan, check_expiry,
    in_order,
};
use zeroshot_protocol::source::ResolveSource;
use zeroshot_protocol::status::Status;
use zeroshot_protocol::submission::SentSecrets;
use zeroshot_protocol::text::{Name, single_line};
use zeroshot_protocol::time::{DateTime, Timestamp};
use zeroshot_store::{NewPlan, PlanMember, StoredPlan, StoredRun};

use super::errors::invalid;
use super::state::Service;
use super::submit::{Idempotency, RunRequest, digest, stored_key};
use crate::audit;
use crate::auth::{Authorized, Caller};

const MAX_LISTED: u32 = 50;
/// It leaves room in a run's title for the run's name.
const MAX_TITLE_BYTES: usize = 190;

impl Service {
    pub async fn submit_plan(
        self: Arc<Self>,
        caller: Authorized<PlanSubmit>,
        params: SubmitPlan,
    ) -> Result<PlanStatus, Error> {
        self.require_target("a merge plan")?;
        let idempotency = Idempotency {
            key: stored_key(&caller, &params.submission_key),
            digest: digest(&(
                &params.title,
                params.expires_at,
                &params.source,
                &params.profile,
                &params.runs,
                &params.environment,
            )),
        };
        if let Some(first) = self.find_repeated_plan(&caller, &idempotency).await? {
            return Ok(first);
        }
        let new = self.admit_plan(&caller, params, &idempotency).await?;
        let detail = format!("{}, with {} runs", new.plan.id, new.runs.len());
        if self
            .store
            .insert_plan(&new, audit::change(&caller, detail))
            .await?
        {
            self.scheduler.wake_for_submission();
            return self.status_of_plan(new.plan).await;
        }
        let first = self.find_repeated_plan(&caller, &idempotency).await?;
        first.ok_or_else(|| Error::new(Code::Internal, "the plan was not stored; try again"))
    }

    pub async fn plan_status(
        self: Arc<Self>,
        caller: Authorized<PlanGet>,
        PlanRef { plan_id }: PlanRef,
    ) -> Result<PlanStatus, Error> {
        self.status_of_plan(self.find_plan(&caller, &plan_id).await?)
            .await
    }

    pub async fn list_plans(
        self: Arc<Self>,
        caller: Authorized<PlanList>,
        _: EmptyParams,
    ) -> Result<Plans, Error> {
        let mut plans = Vec::new();
        for plan in self.store.plans(caller.viewer(), None, MAX_LISTED).await? {
            plans.push(self.status_of_plan(plan).await?);
        }
        Ok(Plans { plans })
    }

    pub async fn force_plan(
        self: Arc<Self>,
        caller: Authorized<PlanForce>,
        PlanRef { plan_id }: PlanRef,
    ) -> Result<PlanStatus, Error> {
        let plan = self.find_plan(&caller, &plan_id).await?;
        let mut runs = self.runs_of_plan(&plan).await?;
        runs.retain(|(_, run)| !run.summary.run.status.is_finished());
        if !runs.is_empty() {
            let numbers = Vec::from_iter(runs.iter().map(|(_, run)| run.number));
            self.store
                .stop_runs(&numbers, audit::change(&caller, plan_id))
                .await?;
            self.scheduler.wake_for_command();
            self.wait_for_stop(runs.iter().map(|(_, run)| run)).await;
        }
        self.status_of_plan(plan).await
    }

    async fn admit_plan(
        &self,
        caller: &Caller,
        params: SubmitPlan,
        idempotency: &Idempotency,
    ) -> Result<NewPlan, Error> {
        let now = Timestamp::now();
        check_expiry(params.expires_at, now).map_err(invalid)?;
        let ordered = in_order(&params.runs).map_err(invalid)?;
        let process = self
            .process_of_profile(caller, params.profile, params.environment)
            .await?;
        check_merges(&process.0.graph)?;
        let secrets = SentSecrets {
            connections: params.connections,
            git_credentials: params.git_credentials,
            github_token: params.github_token,
            ..SentSecrets::default()
        };
        let branch = ResolveSource {
            repository: params.source.repository.clone(),
            branch: Some(params.source.branch.clone()),
            connection: params.source_connection,
        };
        let source = self.latest_source(caller, branch, secrets.clone()).await?;
        let id: PlanId = uuid::Uuid::now_v7().to_string().parse().map_err(invalid)?;
        let title = single_line(params.title.as_str(), MAX_TITLE_BYTES);
        let mut run_ids = HashMap::<_, RunId>::new();
        let mut members = Vec::new();
        let mut runs = Vec::new();
        for planned in ordered {
            let name = &planned.name;
            let title = format!("{title}: {name}").parse().map_err(invalid)?;
            let input = planned.initial_input.clone();
            let request = RunRequest {
                secrets: secrets.clone(),
                links: RunLinks {
                    after: planned
                        .needs
                        .iter()
                        .map(|need| run_ids[need].clone())
                        .collect(),
                    plan_id: Some(id.clone()),
                    ..RunLinks::default()
                },
                ..RunRequest::new(title, process.clone(), input, source.clone())
            };
            run_ids.insert(name, request.run_id.clone());
            members.push(PlanMember {
                name: name.clone(),
                needs: planned.needs.clone(),
                run_id: request.run_id.clone(),
            });
            let idempotency = Idempotency::internal(&format!("plan {id} {name}"));
            let admitted = self.admit_run(caller, request, idempotency).await;
            let mut run = admitted.map_err(|error| Error {
                details: error.details,
                ..Error::new(
                    error.code,
                    format!("in the run `{name}`, {}", error.message),
                )
            })?;
            run.start_by = Some(params.expires_at.0);
            runs.push(run);
        }
        Ok(NewPlan {
            team: caller.team().clone(),
            submission_key: idempotency.key.clone(),
            digest: idempotency.digest.clone(),
            plan: StoredPlan {
                id,
                title: params.title,
                source: params.source,
                submitted_at: now,
                expires_at: params.expires_at.0,
                members,
            },
            runs,
        })
    }

    async fn find_repeated_plan(
        &self,
        caller: &Caller,
        idempotency: &Idempotency,
    ) -> Result<Option<PlanStatus>, Error> {
        let submitted = self.store.submitted_plan(caller.team(), &idempotency.key);
        let Some((id, digest)) = submitted.await? else {
            return Ok(None);
        };
        if digest != idempotency.digest {
            let message = format!(
                "the submission key started the plan {id} with other content; use a new key"
            );
            return Err(
                Error::new(Code::IdempotencyReuse, message).with("existingRunId", id.as_str())
            );
        }
        self.status_of_plan(self.find_plan(caller, &id).await?)
            .await
            .map(Some)
    }

    async fn find_plan(&self, caller: &Caller, id: &PlanId) -> Result<StoredPlan, Error> {
        let found = self.store.plans(caller.viewer(), Some(id), 1).await?.pop();
        found.ok_or_else(|| {
            let message = format!("there is no plan {id}; `zeroshot plan list` shows the ids");
            Error::new(Code::NotFound, message)
        })
    }

    /// Returns each member with its latest attempt, unless that has been deleted.
    async fn runs_of_plan<'a>(
        &self,
        plan: &'a StoredPlan,
    ) -> Result<Vec<(&'a PlanMember, StoredRun)>, Error> {
        let ids = plan.members.iter().map(|member| &member.run_id);
        let mut attempts = self.store.last_attempts(ids).await?;
        let members = plan.members.iter();
        Ok(members
            .filter_map(|member| Some((member, attempts.remove(&member.run_id)?)))
            .collect())
    }

    async fn status_of_plan(&self, plan: StoredPlan) -> Result<PlanStatus, Error> {
        let runs = self.runs_of_plan(&plan).await?;
        let runs = Vec::from_iter(
            runs.iter()
                .map(|(member, run)| status_of_member(member, run)),
        );
        Ok(PlanStatus {
            plan_id: plan.id,
            title: plan.title,
            state: state_of_plan(&runs),
            repository: plan.source.repository,
            branch: plan.source.branch,
            submitted_at: DateTime(plan.submitted_at),
            expires_at: DateTime(plan.expires_at),
            runs,
        })
    }
}

/// A later run sees an earlier one's work only if that was merged.
fn check_merges(graph: &Graph) -> Result<(), Error> {
    let deliveries = graph
        .executables()
        .filter_map(|node| node.worker.delivery());
    let of_files = deliveries.filter(|delivery| *delivery != Delivery::Comment);
    match Vec::from_iter(of_files)[..] {
        [Delivery::Merge(_)] => Ok(()),
        _ => Err(invalid(
            "a plan's profile must have exactly one delivery, which merges; set the profile with \
             `--ship`, or order single runs with `zeroshot run --after`",
        )),
    }
}

fn status_of_member(member: &PlanMember, run: &StoredRun) -> PlannedRunStatus {
    let summary = &run.summary;
    let status = &summary.run.status;
    let state = match (status, status.failure_reason().map(EngineReason::named)) {
        (Status::Admitted, _) if summary.is_blocked => PlanState::Blocked,
        (Status::Admitted, _) => PlanState::Queued,
        (Status::Running { .. }, _) => PlanState::Running,
        (Status::Stopping { .. }, _) => PlanState::Cancelling,
        (_, None) => PlanState::Succeeded,
        (_, Some(Some(EngineReason::ForceStopped))) => PlanState::Cancelled,
        (_, Some(Some(EngineReason::Aborted(Abort::PlanExpired)))) => PlanState::Expired,
        (_, Some(_)) => PlanState::Failed,
    };
    let waiting_reason = match state {
        PlanState::Blocked => Some(Name::known("dependencies")),
        PlanState::Queued => Some(Name::known("queue")),
        _ => summary.person_needed().map(|needed| needed.reason.name()),
    };
    let source = run.ready_at.and(summary.run.header.source.as_ref());
    PlannedRunStatus {
        name: member.name.clone(),
        run_id: summary.id().clone(),
        state,
        needs: member.needs.clone(),
        source_revision: source.map(|source| source.revision.clone()),
        ready_at: run.ready_at.map(DateTime),
        queue_expires_at: run.ready_at.and(run.start_by).map(DateTime),
        terminal_at: state.is_final().then_some(DateTime(summary.updated_at)),
        waiting_reason,
        error_code: status.failure_reason().cloned(),
    }
}

fn state_of_plan(runs: &[PlannedRunStatus]) -> PlanState {
    use PlanState::{Blocked, Cancelled, Expired, Failed, Queued, Running, Succeeded};
    if runs.iter().all(|run| matches!(run.state, Blocked | Queued)) {
        return Queued;
    }
    if !runs.iter().all(|run| run.state.is_final()) {
        return Running;
    }
    // A run that has failed only because another did says nothing about why the plan has ended.
    let knock_on = Some(Abort::DependencyFailed.reason());
    let is_cause = |state: &PlanState| {
        runs.iter()
            .any(|run| run.state == *state && run.error_code != knock_on)
    };
    let has_succeeded = runs.iter().all(|run| run.state == Succeeded);
    let cause = [Cancelled, Failed, Expired].into_iter().find(is_cause);
    cause.unwrap_or(if has_succeeded { Succeeded } else { Failed })
}
