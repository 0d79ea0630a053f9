//! A run from the inside, as its record and the engine tell it.

use std::sync::Arc;

use zeroshot_engine::draw::{self, Subject};
use zeroshot_engine::run::Run;
use zeroshot_ledger::{Artifact, ArtifactKind, Decision, Fact, Outcome};
use zeroshot_protocol::api::{RunExecution, RunMoment, RunOutline, RunRef};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::ids::Cursor;
use zeroshot_protocol::moment::{Execution, ExecutionParams, Moment, MomentParams, Outline, Tried};
use zeroshot_protocol::plan::Binding;

use super::Service;
use crate::auth::Authorized;
use zeroshot_store::{Body, Definition, RunNumber, Selection};

impl Service {
    pub async fn outline(
        self: Arc<Self>,
        caller: Authorized<RunOutline>,
        RunRef { run_id }: RunRef,
    ) -> Result<Outline, Error> {
        let Definition {
            admitted, profile, ..
        } = self
            .store
            .run_record(self.find(&caller, &run_id).await?.number)
            .await?
            .definition;
        let sketch = draw::sketch(
            Subject {
                graph: admitted.graph(),
                plan: admitted.plan(),
                names_agents: true,
            },
            admitted.input(),
        );
        Ok(Outline {
            input: admitted.input().clone(),
            sketch,
            profile: profile.map(|used| used.profile),
        })
    }

    pub async fn moment(
        self: Arc<Self>,
        caller: Authorized<RunMoment>,
        MomentParams { run_id, at }: MomentParams,
    ) -> Result<Moment, Error> {
        let number = self.find(&caller, &run_id).await?.number;
        let (definition, facts) = (
            self.store.run_record(number).await?.definition,
            self.store.facts(number).await?,
        );
        let earlier = facts
            .iter()
            .take_while(|(then, _)| at.is_none_or(|at| *then <= at));
        Ok(tokio::task::block_in_place(|| {
            Run::new(definition.admitted, definition.inheritance).moment_after(earlier)
        }))
    }

    pub async fn execution(
        self: Arc<Self>,
        caller: Authorized<RunExecution>,
        ExecutionParams { run_id, execution }: ExecutionParams,
    ) -> Result<Execution, Error> {
        let number = self.find(&caller, &run_id).await?.number;
        let entries = self
            .store
            .entries(number, Selection::Details(execution), Cursor(0), u32::MAX)
            .await?;
        if entries.is_empty() {
            return Err(Error::new(
                Code::NotFound,
                format!("the run has no {execution}; `run/moment` lists them"),
            ));
        }
        let (definition, run) = self.replay(number).await?;
        let mut told = Execution {
            usage: run.meter().parts(),
            ..Default::default()
        };
        told.usage.retain(|part| part.execution == execution);
        for entry in entries {
            match entry.body {
                Body::Decision(Decision::Begin { node, input, .. }) => {
                    told.input = input;
                    if let Some(Binding::Script { command, .. }) =
                        definition.admitted.plan().nodes.get(&node)
                    {
                        told.command = Some(command.iter().map(ToString::to_string).collect());
                    }
                }
                Body::Decision(Decision::Try { command, .. }) => told.trials.push(Tried {
                    command,
                    has_failed: None,
                    account: String::new(),
                }),
                Body::Decision(Decision::FinishExecution { ending, .. }) => {
                    told.ending = Some(ending)
                }
                Body::Fact(Fact::TurnEnded { report, .. }) => {
                    match (report.outcome, told.trials.last_mut()) {
                        (Outcome::Tried(evidence), Some(tried)) => {
                            (tried.has_failed, tried.account) =
                                (Some(evidence.has_failed), evidence.account)
                        }
                        (Outcome::Failed(failure), Some(tried)) => tried.account = failure.message,
                        (Outcome::Answered(answer), _) => told.answer = answer,
                        _ => {}
                    }
                }
                Body::Artifact(Artifact {
                    kind: ArtifactKind::Prompt,
                    text,
                    ..
                }) => told.prompts.push(text),
                Body::Artifact(Artifact {
                    kind: ArtifactKind::Patch,
                    text,
                    ..
                }) => told.patches.push(text),
                _ => {}
            }
        }
        Ok(told)
    }

    /// The engine's state after all of a run's facts.
    pub(super) async fn replay(&self, number: RunNumber) -> Result<(Definition, Run), Error> {
        let (definition, facts) = (
            self.store.run_record(number).await?.definition,
            self.store.facts(number).await?,
        );
        let mut run = Run::new(definition.admitted.clone(), definition.inheritance.clone());
        tokio::task::block_in_place(|| {
            facts
                .iter()
                .for_each(|(at, fact)| drop(run.apply(*at, fact)))
        });
        Ok((definition, run))
    }
}
