//! One turn of a step or verifier, from finding or starting its process to its report.

use anyhow::Context;
use tokio_util::sync::CancellationToken;
use zeroshot_ledger::{
    ArtifactKind, Fact, Offsets, Outcome, Report, ReproductionResult, ReproductionRun, Turn,
};
use zeroshot_protocol::approval::{AnsweringAgent, ReviewerInfo};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::json;
use zeroshot_protocol::plan::{Argument, Binding, Connections};
use zeroshot_protocol::script::{self, Purpose};
use zeroshot_protocol::usage::Usd;

use super::booth::{Booth, services_of};
use super::gate::{GateOutput, verdict};
use super::patience::Patience;
use super::script::ScriptOutput;
use super::{PullRequestMetadata, RunExecutor};
use crate::feed::MAX_ARTIFACT_BYTES;
use crate::halt::Halt;
use crate::job::{End, FLOODED, Follower};
use zeroshot_sandbox::job::{CommandSpec, Exit, Job, Role, State};
use zeroshot_sandbox::output::OutputParser;
use zeroshot_workspace::ignored::Author;

pub(super) const MAX_ANSWER_BYTES: usize = 1 << 20;

/// A turn, with what is needed to find or start its process.
pub struct TurnRequest {
    pub turn: Turn,
    pub image: Option<String>,
    /// How much of its output is in the log already.
    pub logged: Offsets,
    /// Whether there is any limit on tokens or cost.
    pub is_limited: bool,
    /// What is left under the run's limit on cost.
    pub max_cost: Option<Usd>,
    pub pull_request_metadata: PullRequestMetadata,
    pub cancel: CancellationToken,
}

/// A job, and its booth unless it works in the run's workspace.
pub(super) struct Place {
    pub job: Job,
    pub booth: Option<Booth>,
}

/// Why a turn has no report.
pub(super) enum Mishap {
    /// The `startup` hook failed on the work that was to be judged.
    Unprepared(String),
    Lost,
    /// The run's services have died, so the whole site must be made anew.
    EnvironmentLost,
    Halt(Halt),
}

impl<Cause: Into<Halt>> From<Cause> for Mishap {
    fn from(cause: Cause) -> Self {
        Self::Halt(cause.into())
    }
}

impl RunExecutor {
    /// Carries the turn out. It always reports `TurnEnded`, `Lost` or `EnvironmentLost`.
    pub async fn perform(&self, mut assignment: TurnRequest) {
        let (execution, cancel) = (assignment.turn.id.execution, assignment.cancel.clone());
        let mut patience = Patience::new(self, &cancel);
        let (name, is_trial) = (
            assignment.turn.node.clone(),
            assignment.turn.trial.is_some(),
        );
        let node = self.brief.nodes.get(&name).filter(|_| !is_trial);
        let mut report = loop {
            match self.try_perform(&mut assignment).await {
                Ok(report) => break report,
                Err(Mishap::Unprepared(cause)) => {
                    let is_gate = !is_trial
                        && self
                            .brief
                            .plan
                            .nodes
                            .get(&name)
                            .is_some_and(Binding::is_gate);
                    break match is_gate {
                        true => verdict(false, format!("Rejected, because {cause}")),
                        false => Outcome::failed(NodeError::Crash, cause),
                    }
                    .into();
                }
                Err(Mishap::Lost) => {
                    self.writers.lock().remove(&execution);
                    return self
                        .feed
                        .tell(Fact::Lost {
                            executions: vec![execution],
                        })
                        .await;
                }
                Err(Mishap::EnvironmentLost) => return self.feed.tell(Fact::EnvironmentLost).await,
                Err(Mishap::Halt(halt)) if patience.waits_out(&halt).await => {}
                Err(Mishap::Halt(halt)) => {
                    self.feed.abort(halt).await;
                    break Outcome::Cancelled.into();
                }
            }
        };
        if let Outcome::Answered(answer) = &report.outcome
            && json::to_string(answer).len() > MAX_ANSWER_BYTES
        {
            report.outcome = oversize();
        }
        if node.is_some_and(Executable::is_verifier) {
            report
                .judge
                .get_or_insert_with(ReviewerInfo::default)
                .workspace = self.workspace_of(&name);
        }
        let in_order = match node.is_some_and(|node| self.brief.plan.is_writer(node)) {
            true => Some(self.add_snapshot(execution, &mut report).await),
            false => None,
        };
        let written = report
            .snapshot
            .as_ref()
            .map(|snapshot| snapshot.tree.clone());
        self.feed
            .end_turn(
                execution,
                report,
                node.map(Executable::answer_type).as_ref(),
            )
            .await;
        // Afterwards, so that the next node does not wait for it.
        let earlier = in_order.and_then(|(_, earlier)| earlier);
        if let Some((earlier, written)) = earlier
            .zip(written)
            .filter(|(earlier, written)| earlier != written)
        {
            let patch = self
                .repository
                .start_of_patch([&earlier, &written], 2 * MAX_ARTIFACT_BYTES)
                .await;
            let patch =
                patch.unwrap_or_else(|error| format!("The change cannot be shown: {error:#}"));
            self.feed
                .exhibit(execution, ArtifactKind::Patch, &patch)
                .await;
        }
    }

    pub(super) fn place_of(&self, turn: &Turn, image: Option<String>) -> Place {
        let (name, conversation) = (turn.id.to_string(), turn.conversation.opened_by.to_string());
        if let Some(ReproductionRun { claimant, .. }) = &turn.trial {
            let booth = self.booth(name.clone(), &turn.tree, self.workspace_of(claimant));
            return Place {
                job: self.job_in(&booth, name, image),
                booth: Some(booth),
            };
        }
        let home = self.home(&conversation);
        if self
            .brief
            .nodes
            .get(&turn.node)
            .is_none_or(|node| self.brief.plan.is_writer(node))
        {
            return Place {
                job: Job {
                    home,
                    ..self.job(Role::Node, name, image)
                },
                booth: None,
            };
        }
        // Named after the conversation, which an agent resumes only in the same folder.
        let mut booth = self.booth(conversation, &turn.tree, self.workspace_of(&turn.node));
        booth.services = booth.services.map(|_| services_of(turn.id.execution));
        booth.is_new = turn.id.number == 0;
        Place {
            job: Job {
                home,
                ..self.job_in(&booth, name, image)
            },
            booth: Some(booth),
        }
    }

    async fn try_perform(&self, assignment: &mut TurnRequest) -> Result<Report, Mishap> {
        let place = self.place_of(&assignment.turn, assignment.image.clone());
        if let Some(ReproductionRun { command, .. }) = &assignment.turn.trial {
            let command = command.parse().context("a command cannot be run")?;
            return Ok(self.run_trial(assignment, &place, command).await?.into());
        }
        let (turn, cancel) = (&assignment.turn, assignment.cancel.clone());
        let (node, execution) = (self.brief.nodes.get(&turn.node), turn.id.execution);
        let (node, binding) = node
            .zip(self.brief.plan.nodes.get(&turn.node))
            .context("unknown node")?;
        let report = match binding {
            Binding::Agent(agent) => self.run_agent(assignment, &place, node, agent).await?,
            Binding::Script {
                command,
                gate,
                connections,
                ..
            } => {
                let purpose = Purpose::of_node(*gate, node.is_verifier());
                let launch = self.launch_of(command, purpose, connections);
                self.run_script(assignment, &place, node, launch, *gate)
                    .await?
                    .into()
            }
            Binding::Constraints(constraints) => {
                return Ok(self
                    .run_constraints(assignment, node, constraints)
                    .await?
                    .into());
            }
            Binding::GitDelivery { .. } | Binding::CommentDelivery { .. } => {
                return Ok(self.deliver(assignment, node).await?);
            }
        };
        if let Some(booth) = place.booth.as_ref().filter(|_| !cancel.is_cancelled()) {
            self.name_discarded_edits(booth, execution, &cancel).await;
        }
        Ok(report)
    }

    pub(super) fn launch_of(
        &self,
        command: &[Argument],
        purpose: Purpose,
        connections: &Connections,
    ) -> CommandSpec {
        CommandSpec {
            command: script::command_line(command, purpose),
            environment: self.environment(connections),
            ..CommandSpec::default()
        }
    }

    async fn run_script(
        &self,
        assignment: &mut TurnRequest,
        place: &Place,
        node: &Executable,
        mut launch: CommandSpec,
        is_gate: bool,
    ) -> Result<Outcome, Mishap> {
        launch.stdin = format!("{}\n", assignment.turn.input);
        if node.is_verifier() {
            let review_context = self
                .review_context(&assignment.turn, self.workspace_of(&node.name))
                .await?;
            let file = self.runner.sandbox.view(&place.job).attachment;
            launch
                .environment
                .insert("ZEROSHOT_BASE".into(), review_context.base.to_string());
            launch
                .environment
                .insert("ZEROSHOT_REVIEW".into(), file.display().to_string());
            launch.attachment = json::to_string(&review_context);
        }
        if is_gate {
            let mut output = GateOutput::default();
            let (end, _) = self
                .run_job(assignment, place, launch, &mut output, None)
                .await?;
            return Ok(self.outcome(end, node, |exit| {
                output.outcome(exit, node.is_verifier(), &self.feed)
            }));
        }
        let mut output = ScriptOutput::default();
        let (end, _) = self
            .run_job(assignment, place, launch, &mut output, None)
            .await?;
        Ok(self.outcome(end, node, |exit| output.outcome(exit)))
    }

    async fn run_trial(
        &self,
        assignment: &mut TurnRequest,
        place: &Place,
        command: Argument,
    ) -> Result<Outcome, Mishap> {
        let launch = self.launch_of(&command.in_bash(), Purpose::Step, &Connections::default());
        let mut output = GateOutput::default();
        let (end, _) = self
            .run_alone(assignment, place, launch, &mut output)
            .await?;
        let is_first = assignment
            .turn
            .trial
            .as_ref()
            .is_some_and(|trial| trial.claimant == assignment.turn.node);
        if is_first && end == End::Exited(Exit::NOT_FOUND) {
            return Ok(Outcome::failed(
                NodeError::Crash,
                format!("a program is missing.{}", output.ends(&self.feed)),
            ));
        }
        let ending = match end {
            End::Cancelled | End::DiskWasFull => return Ok(Outcome::Cancelled),
            End::Exited(exit) => format!("It {exit}."),
            End::TimedOut | End::FellSilent => {
                format!(
                    "It was stopped after {:?}.",
                    assignment.turn.timeout.unwrap_or_default()
                )
            }
            End::Flooded => format!("It was stopped, as {FLOODED}."),
        };
        let account = ending + &output.ends(&self.feed);
        Ok(Outcome::Tried(ReproductionResult {
            has_failed: end != End::Exited(Exit::SUCCESS),
            account,
        }))
    }

    /// Runs a job whose booth serves no other.
    pub(super) async fn run_alone(
        &self,
        assignment: &mut TurnRequest,
        place: &Place,
        launch: CommandSpec,
        listener: &mut dyn OutputParser,
    ) -> Result<(End, u64), Mishap> {
        let ran = self
            .run_job(assignment, place, launch, listener, None)
            .await;
        // After a halt, the job may still be running.
        if let Some(booth) = place
            .booth
            .as_ref()
            .filter(|_| !matches!(ran, Err(Mishap::Halt(_))))
        {
            // What cannot be removed now goes with the run.
            let _ = self.leave(booth).await;
        }
        ran
    }

    /// Starts the job unless it has started, and follows it. Says how long it ran.
    pub(super) async fn run_job(
        &self,
        TurnRequest {
            turn,
            logged,
            cancel,
            ..
        }: &mut TurnRequest,
        Place { job, booth }: &Place,
        mut launch: CommandSpec,
        listener: &mut dyn OutputParser,
        agent: Option<&AnsweringAgent>,
    ) -> Result<(End, u64), Mishap> {
        let sandbox = &self.runner.sandbox;
        let is_new = sandbox.state(job).await? == State::NotStarted;
        if booth.is_none() {
            let author = if agent.is_some() {
                Author::Agent
            } else {
                Author::Trusted
            };
            let is_alone = self.start_writing(turn.id.execution, author);
            if is_new && is_alone && turn.id.number == 0 {
                self.note_users_new_files().await?;
            }
        }
        let mut _turn_among_suspects = None;
        if is_new {
            _turn_among_suspects = cancel
                .run_until_cancelled(self.runner.suspects.take_turn(&job.run))
                .await;
            if !self.has_its_services().await? {
                return Err(Mishap::EnvironmentLost);
            }
            self.runner.disk.check_room()?;
            if let Some(booth) = booth {
                self.enter(booth, job.image.clone(), cancel).await?;
            }
            if cancel.is_cancelled() {
                return Ok((End::Cancelled, 0));
            }
            self.provide(job.home.clone()).await?;
            self.relocate_variables(&mut launch.environment, &job.workspace)?;
            sandbox.start(job, launch).await?;
        }
        let follower = Follower {
            runner: &self.runner,
            feed: &self.feed,
            job,
            timeout: turn.timeout,
            silence: agent.map(|_| self.runner.limits.silence),
            cancel,
            turn: Some(turn.id),
            logged,
            agent,
        };
        match follower.follow(listener).await? {
            (End::Exited(Exit::Lost) | End::DiskWasFull, _) => Err(Mishap::Lost),
            (end, ran_for) => Ok((end, ran_for.as_millis().try_into().unwrap_or(u64::MAX))),
        }
    }

    pub(super) fn outcome(
        &self,
        end: End,
        node: &Executable,
        of_exit: impl FnOnce(Exit) -> Outcome,
    ) -> Outcome {
        match end {
            End::Exited(exit) => of_exit(exit),
            End::Cancelled | End::DiskWasFull => Outcome::Cancelled,
            End::TimedOut => timed_out(node),
            End::FellSilent => {
                let limit = self.runner.limits.silence;
                Outcome::failed(
                    NodeError::Timeout,
                    format!("it was silent for {limit:?}, the target's `--idle-timeout`"),
                )
            }
            End::Flooded => Outcome::failed(NodeError::Crash, FLOODED),
        }
    }
}

fn timed_out(node: &Executable) -> Outcome {
    let limit = node.timeout_ms.map_or(0, |limit| limit.get());
    Outcome::failed(
        NodeError::Timeout,
        format!("it took more than {limit}ms, its `timeoutMs`"),
    )
}

pub(super) fn oversize() -> Outcome {
    Outcome::failed(
        NodeError::Malformed,
        "the answer is over 1 MiB; put large results in files",
    )
}
