//! One turn of a step or verifier, from finding or starting its process to its report.

use anyhow::{Context, anyhow};
use tokio_util::sync::CancellationToken;
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::json;
use zeroshot_protocol::ledger::{Abort, Fact, NodeError, Offsets, Outcome, Report, Turn};
use zeroshot_protocol::plan::{Agent, Binding};
use zeroshot_protocol::time::Timestamp;

use super::Site;
use super::gate::GateOutput;
use super::patience::Patience;
use super::script::ScriptOutput;
use crate::halt::Halt;
use crate::harness::{self, Request, Transcript};
use crate::job::{End, Exit, FLOODED, Follower, Job, Launch, Listener, Role, State};

pub(super) const MOST_ANSWER_BYTES: usize = 1 << 20;

/// A turn, with what is needed to find or start its process.
pub struct Assignment {
    pub turn: Turn,
    pub image: Option<String>,
    /// How much of its output is in the log already.
    pub logged: Offsets,
    pub cancel: CancellationToken,
}

/// Why a turn has no report.
enum Mishap {
    Lost,
    /// The run's services have died, so the whole site must be made anew.
    Displaced,
    Halt(Halt),
}

impl<Cause: Into<Halt>> From<Cause> for Mishap {
    fn from(cause: Cause) -> Self {
        Self::Halt(cause.into())
    }
}

impl Site {
    /// Carries the turn out. It always reports `TurnEnded`, `Lost` or `Displaced`.
    pub async fn perform(&self, mut assignment: Assignment) {
        let (execution, cancel) = (assignment.turn.id.execution, assignment.cancel.clone());
        let mut patience = Patience::new(self, &cancel);
        let mut report = loop {
            match self.try_perform(&mut assignment).await {
                Ok(report) => break report,
                Err(Mishap::Lost) => {
                    return self.feed.tell(Fact::Lost { executions: vec![execution] }).await;
                }
                Err(Mishap::Displaced) => return self.feed.tell(Fact::Displaced).await,
                Err(Mishap::Halt(halt)) if patience.waits_out(&halt).await => {}
                Err(Mishap::Halt(halt)) => {
                    self.feed.abort(halt).await;
                    break Outcome::Cancelled.into();
                }
            }
        };
        if let Outcome::Answered(answer) = &report.outcome
            && json::to_string(answer).len() > MOST_ANSWER_BYTES
        {
            report.outcome = oversize();
        }
        let node = self.brief.nodes.get(&assignment.turn.node);
        let _in_order = match node.is_some_and(Executable::is_verifier) {
            true => None,
            false => Some(self.add_snapshot(execution, &mut report).await),
        };
        self.feed.end_turn(execution, report, node.map(Executable::answer_type).as_ref()).await;
    }

    pub(super) fn job_of(&self, turn: &Turn, image: Option<String>) -> Job {
        let mut job = self.job(Role::Node, turn.id.to_string(), image);
        job.home = self.home(&turn.conversation.opened_by.to_string());
        if self.brief.nodes.get(&turn.node).is_some_and(Executable::is_verifier) {
            // Named after the conversation, which an agent resumes only in the same folder.
            job.workspace = self.copy(turn.conversation.opened_by);
        }
        job
    }

    async fn try_perform(&self, assignment: &mut Assignment) -> Result<Report, Mishap> {
        let turn = &assignment.turn;
        let node = self.brief.nodes.get(&turn.node);
        let (node, binding) =
            node.zip(self.brief.plan.nodes.get(&turn.node)).context("unknown node")?;
        let job = self.job_of(turn, assignment.image.clone());
        match binding {
            Binding::Agent(agent) => self.run_agent(assignment, &job, node, agent).await,
            Binding::Script { command, gate, connections } => {
                let launch = Launch {
                    command: command.iter().map(ToString::to_string).collect(),
                    environment: self.environment(connections),
                    stdin: format!("{}\n", turn.input),
                    ..Launch::default()
                };
                if *gate {
                    let mut output = GateOutput::default();
                    let (end, _) = self.run_job(assignment, &job, launch, &mut output).await?;
                    let of_exit = |exit| output.outcome(exit, node.is_verifier(), &self.feed);
                    return Ok(self.outcome(end, node, of_exit).into());
                }
                let mut output = ScriptOutput::default();
                let (end, _) = self.run_job(assignment, &job, launch, &mut output).await?;
                Ok(self.outcome(end, node, |exit| output.outcome(exit)).into())
            }
            Binding::GitDelivery { .. } => Ok(self.deliver(turn, node, &assignment.cancel).await),
            Binding::CommentDelivery { .. } => Err(anyhow!("comments cannot be delivered").into()),
        }
    }

    async fn run_agent(
        &self,
        assignment: &mut Assignment,
        job: &Job,
        node: &Executable,
        agent: &Agent,
    ) -> Result<Report, Mishap> {
        let (turn, lane) = (&assignment.turn, self.brief.plan.lane_of(agent));
        let adapter = harness::adapter(lane).with_context(|| format!("{lane} has no adapter"))?;
        if let Some(parking) = &turn.parking {
            let waited = tokio::time::sleep(parking.until.since(Timestamp::now()));
            assignment.cancel.run_until_cancelled(waited).await;
        }
        let answer = node.answer_type();
        let launch = (adapter.launch)(Request {
            agent,
            provider: lane.provider,
            prompt: harness::prompt(node, turn),
            answer: &answer,
            resume: turn.conversation.id.as_deref(),
            trusts_workspace: !node.is_verifier(),
            environment: self.environment(&agent.connections),
            view: self.runner.sandbox.view(job),
        });
        let mut transcript = Transcript::new(adapter, &turn.conversation);
        let (end, milliseconds) = self.run_job(assignment, job, launch, &mut transcript).await?;
        if end == End::Exited(Exit::NOT_FOUND) && !transcript.has_spoken() {
            let place = if job.image.is_some() { "in the run's image" } else { "on the target" };
            let cause = anyhow!(
                "node `{}` needs `{}`, which is not on the PATH {place}; install it there, or into \
                 $ZEROSHOT_TOOLS/bin with a hook",
                node.name,
                lane.harness.name(),
            );
            return Err(Halt::because(Abort::AgentUnavailable)(cause).into());
        }
        let outcome = self.outcome(end, node, |exit| match transcript.setback() {
            Some(setback) => {
                let earlier =
                    assignment.turn.parking.as_ref().filter(|_| !transcript.has_progressed());
                setback.outcome(Timestamp::now(), earlier, self.runner.limits.park)
            }
            None => transcript.outcome(exit, &answer),
        });
        Ok(Report { milliseconds, ..transcript.into_report(outcome) })
    }

    /// Starts the job unless it has started, and follows it. Says how long it ran.
    async fn run_job(
        &self,
        Assignment { turn, logged, cancel, .. }: &mut Assignment,
        job: &Job,
        launch: Launch,
        listener: &mut dyn Listener,
    ) -> Result<(End, u64), Mishap> {
        let sandbox = &self.runner.sandbox;
        if sandbox.state(job).await? == State::NotStarted {
            if !self.has_its_services().await? {
                return Err(Mishap::Displaced);
            }
            self.runner.disk.check_room()?;
            self.provide(job.home.clone()).await?;
            if job.workspace != self.workspace() && turn.id.number == 0 {
                self.make_copy(turn, job, cancel)
                    .await
                    .context("cannot copy the work for its verifier")?;
            }
            if cancel.is_cancelled() {
                return Ok((End::Cancelled, 0));
            }
            sandbox.start(job, launch).await?;
        }
        let follower = Follower {
            runner: &self.runner,
            feed: &self.feed,
            job,
            timeout: turn.timeout,
            silence: matches!(self.brief.plan.nodes.get(&turn.node), Some(Binding::Agent(_)))
                .then_some(self.runner.limits.silence),
            cancel,
            turn: Some(turn.id),
            logged,
        };
        match follower.follow(listener).await? {
            (End::Exited(Exit::Lost) | End::DiskWasFull, _) => Err(Mishap::Lost),
            (end, ran_for) => Ok((end, ran_for.as_millis().try_into().unwrap_or(u64::MAX))),
        }
    }

    fn outcome(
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

pub(super) fn timed_out(node: &Executable) -> Outcome {
    let limit = node.timeout_ms.map_or(0, |limit| limit.get());
    Outcome::failed(NodeError::Timeout, format!("it took more than {limit}ms, its `timeoutMs`"))
}

pub(super) fn oversize() -> Outcome {
    Outcome::failed(NodeError::Malformed, "the answer is over 1 MiB; put large results in files")
}
