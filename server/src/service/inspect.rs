//! Shows the inside of a run: its graph, its state at a given time, and what one execution did.
//!
//! Statuses and executions are read from the stored entries, so a newer engine never changes them.

use std::sync::Arc;

use zeroshot_engine::draw::{self, DiagramInput};
use zeroshot_engine::run::{node_standings, report};
use zeroshot_ledger::{ArtifactKind, Decision, Fact, Outcome, history};
use zeroshot_protocol::api::{
    RunExecution, RunGetProcess, RunGetReport, RunMoment, RunOutline, RunRef,
};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::ids::Cursor;
use zeroshot_protocol::moment::{
    Execution, ExecutionParams, Moment, MomentParams, Outline, Standing, Tried,
};
use zeroshot_protocol::plan::{Binding, RuntimePlan};
use zeroshot_protocol::report::RunReport;
use zeroshot_protocol::resume::{RunProcess, SubmittedProcess};
use zeroshot_protocol::status::Status;
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::{Body, Selection};

use super::state::Service;
use crate::auth::Authorized;

impl Service {
    pub async fn outline(
        self: Arc<Self>,
        caller: Authorized<RunOutline>,
        params: RunRef,
    ) -> Result<Outline, Error> {
        let number = self.find_run(&caller, &params.run_id).await?.number;
        let definition = self.store.run_record(number).await?.definition;
        let admitted = &definition.admitted;
        let subject = DiagramInput {
            graph: admitted.graph(),
            plan: admitted.plan(),
            show_agents: true,
        };
        Ok(Outline {
            input: admitted.input().clone(),
            sketch: draw::sketch(subject, admitted.input()),
            profile: definition.profile.map(|used| used.profile),
        })
    }

    pub async fn process(
        self: Arc<Self>,
        caller: Authorized<RunGetProcess>,
        params: RunRef,
    ) -> Result<SubmittedProcess, Error> {
        let number = self.find_run(&caller, &params.run_id).await?.number;
        let definition = self.load_for_successor(number).await?.definition;
        Ok(SubmittedProcess {
            is_own: definition.first_submitter == *caller.user(),
            process: RunProcess {
                graph: definition.admitted.graph().clone(),
                runtime: definition.admitted.plan().clone(),
                environment: definition.environment,
            },
        })
    }

    pub async fn report(
        self: Arc<Self>,
        caller: Authorized<RunGetReport>,
        params: RunRef,
    ) -> Result<RunReport, Error> {
        let number = self.find_run(&caller, &params.run_id).await?.number;
        let _permit = self.history_permits.acquire().await;
        let definition = self.store.run_record(number).await?.definition;
        let history = self.store.history(number).await?;
        Ok(report(
            &definition.admitted,
            definition.resume_state,
            &history,
        ))
    }

    pub async fn moment(
        self: Arc<Self>,
        caller: Authorized<RunMoment>,
        params: MomentParams,
    ) -> Result<Moment, Error> {
        let number = self.find_run(&caller, &params.run_id).await?.number;
        let _permit = self.history_permits.acquire().await;
        let definition = self.store.run_record(number).await?.definition;
        let is_finished = self.store.head(number).await?.is_finished;
        let mut history = self.store.history(number).await?;
        history.retain(|recorded| params.at.is_none_or(|at| recorded.at <= at));

        let mut moment = Moment {
            status: Status::Admitted,
            parked: Vec::new(),
            usage: None,
            delivery: None,
            nodes: Default::default(),
            executions: history::executions(&history),
        };
        // The time of the last fact keeps the summaries in step with a run that is going on. A run
        // that could not be loaded was failed later than that.
        let at = if is_finished {
            params.at.unwrap_or(Timestamp(i64::MAX))
        } else {
            history.last().map_or(Timestamp(0), |last| last.at)
        };
        for summary in self.store.summaries_at(number, at).await? {
            match summary {
                Body::Status(status) => moment.status = status,
                Body::Parked(parked) => moment.parked = parked,
                Body::Usage(usage) => moment.usage = Some(usage),
                Body::Delivery(delivery) => moment.delivery = Some(delivery),
                _ => {}
            }
        }
        for visit in &mut moment.executions {
            let is_parked = (moment.parked.iter()).any(|wait| wait.execution == visit.execution);
            if visit.ended_at.is_some() {
                continue;
            }
            // A run that could not be loaded was failed without ending its executions.
            if moment.status.is_finished() {
                visit.standing = Standing::Cancelled;
            } else if is_parked {
                visit.standing = Standing::Waiting;
            }
        }
        moment.nodes = node_standings(
            definition.admitted,
            definition.resume_state,
            &history,
            &moment.executions,
        );
        Ok(moment)
    }

    pub async fn execution(
        self: Arc<Self>,
        caller: Authorized<RunExecution>,
        params: ExecutionParams,
    ) -> Result<Execution, Error> {
        let id = params.execution;
        let number = self.find_run(&caller, &params.run_id).await?.number;
        let _permit = self.history_permits.acquire().await;
        let selection = Selection::Details(id);
        let entries = self
            .store
            .entries(number, selection, Cursor(0), u32::MAX)
            .await?;
        if entries.is_empty() {
            let message = format!("the run has no {id}; `run/moment` lists them");
            return Err(Error::new(Code::NotFound, message));
        }

        let mut execution = Execution {
            usage: history::agent_usage(&self.store.history(number).await?),
            ..Default::default()
        };
        execution.usage.retain(|entry| entry.execution == id);
        let admitted = self.store.run_record(number).await?.definition.admitted;
        for entry in entries {
            add_entry(&mut execution, entry.body, admitted.plan());
        }
        Ok(execution)
    }
}

fn add_entry(execution: &mut Execution, entry: Body, plan: &RuntimePlan) {
    match entry {
        Body::Decision(Decision::Begin { node, input, .. }) => {
            execution.input = input;
            if let Some(Binding::Script { command, .. }) = plan.nodes.get(&node) {
                execution.command = Some(command.iter().map(ToString::to_string).collect());
            }
        }
        Body::Decision(Decision::RunReproduction { command, .. }) => execution.trials.push(Tried {
            command,
            has_failed: None,
            account: String::new(),
        }),
        Body::Decision(Decision::FinishExecution { ending, .. }) => execution.ending = Some(ending),
        Body::Fact(Fact::TurnEnded { report, .. }) => {
            match (report.outcome, execution.trials.last_mut()) {
                (Outcome::ReproductionFinished(result), Some(tried)) => {
                    tried.has_failed = Some(result.has_failed);
                    tried.account = result.summary;
                }
                (Outcome::Failed(failure), Some(tried)) => tried.account = failure.message,
                (Outcome::Answered(answer), _) => execution.answer = answer,
                _ => {}
            }
        }
        Body::Artifact(artifact) => match artifact.kind {
            ArtifactKind::Prompt => execution.prompts.push(artifact.text),
            ArtifactKind::Patch => execution.patches.push(artifact.text),
        },
        _ => {}
    }
}
