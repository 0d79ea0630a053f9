//! One turn of a step or verifier, from finding or starting its process to its report.

use std::time::Duration;

use anyhow::{Context, anyhow};
use futures_util::FutureExt;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::json;
use zeroshot_protocol::ledger::{Abort, NodeError, Offsets, Outcome, Report, Turn};
use zeroshot_protocol::plan::{Agent, Binding};

use super::Site;
use super::prepare::WORKSPACE_INDEX;
use super::script::ScriptOutput;
use crate::harness::{self, Request, Transcript};
use crate::job::{End, Exit, Follower, Job, Launch, Listener, Role};
use crate::{Halt, folders};

pub(super) const MOST_ANSWER_BYTES: usize = 1 << 20;
/// An agent can make Git wait for ever, with a pipe in place of `.gitignore`.
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(600);
/// Nothing depends on a snapshot once the run's result is known, so a stop waits only this long.
const LAST_SNAPSHOT_PATIENCE: Duration = Duration::from_secs(5);

/// A turn, with what is needed to find or start its process.
pub struct Assignment {
    pub turn: Turn,
    pub image: Option<String>,
    /// How much of its output is in the log already.
    pub logged: Offsets,
    pub cancel: CancellationToken,
}

impl Site {
    /// Carries the turn out, and always reports `TurnEnded`.
    pub async fn perform(&self, assignment: Assignment) {
        let turn = &assignment.turn;
        let mut report = match self.try_perform(&assignment).await {
            Ok(report) => report,
            Err(halt) => {
                self.feed.abort(halt).await;
                Outcome::Cancelled.into()
            }
        };
        if matches!(&report.outcome, Outcome::Answered(answer) if json::to_string(answer).len() > MOST_ANSWER_BYTES)
        {
            report.outcome = oversize();
        }
        if self.brief.nodes.get(&turn.node).is_none_or(Executable::is_verifier) {
            return self.feed.end_turn(turn.id.execution, report).await;
        }
        let _snapshotting = self.snapshotting.lock().await;
        match self.snapshot(&turn.id.execution.to_string()).await {
            Ok(tree) => report.tree = Some(tree),
            // Going on would let a reviewer approve an older tree than the one that was written.
            Err(cause) => self.feed.abort(cause.into()).await,
        }
        self.feed.end_turn(turn.id.execution, report).await;
    }

    pub(super) async fn snapshot(&self, name: &str) -> anyhow::Result<ObjectId> {
        let (workspace, index) = (self.workspace(), self.index(WORKSPACE_INDEX));
        let snapshot = self.repository.snapshot(&workspace, &index);
        let ending = self.ending.cancelled().then(|()| sleep(LAST_SNAPSHOT_PATIENCE));
        let tree = tokio::select! {
            tree = snapshot => tree,
            () = sleep(SNAPSHOT_PATIENCE) => Err(anyhow!("Git took more than ten minutes")),
            () = ending => Err(anyhow!("the run is ending")),
        };
        let tree = tree.context("cannot record the workspace")?;
        self.repository.keep(name, &tree).map(|()| tree)
    }

    async fn try_perform(&self, assignment: &Assignment) -> Result<Report, Halt> {
        let turn = &assignment.turn;
        let node = self.brief.nodes.get(&turn.node);
        let (node, binding) =
            node.zip(self.brief.plan.nodes.get(&turn.node)).context("unknown node")?;
        let mut job = self.job(Role::Node, turn.id.to_string(), assignment.image.clone());
        job.home = self.home(&turn.conversation.opened_by.to_string());
        if node.is_verifier() {
            // Named after the conversation, which an agent resumes only in the same folder.
            job.workspace = self.copy(turn.conversation.opened_by);
        }
        match binding {
            Binding::Agent(agent) => self.run_agent(assignment, &job, node, agent).await,
            Binding::Script { command, connections } => {
                let launch = Launch {
                    command: command.iter().map(ToString::to_string).collect(),
                    environment: self.environment(connections),
                    stdin: format!("{}\n", turn.input),
                    ..Launch::default()
                };
                let mut output = ScriptOutput::default();
                let exit = self.run_job(assignment, &job, launch, &mut output).await?;
                Ok(exit.map_or_else(|outcome| outcome, |exit| output.outcome(exit)).into())
            }
            Binding::GitDelivery { .. } => Ok(self.deliver(turn, &assignment.cancel).await),
            Binding::CommentDelivery { .. } => Err(anyhow!("comments cannot be delivered").into()),
        }
    }

    async fn run_agent(
        &self,
        assignment: &Assignment,
        job: &Job,
        node: &Executable,
        agent: &Agent,
    ) -> Result<Report, Halt> {
        let (turn, lane) = (&assignment.turn, self.brief.plan.lane_of(agent));
        let adapter = harness::adapter(lane).with_context(|| format!("{lane} has no adapter"))?;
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
        let mut transcript = Transcript::new(adapter, turn.conversation.tokens);
        let outcome = match self.run_job(assignment, job, launch, &mut transcript).await? {
            Ok(Exit::NOT_FOUND) if !transcript.has_spoken() => {
                let place =
                    if job.image.is_some() { "in the run's image" } else { "on the target" };
                let cause = anyhow!(
                    "node `{}` needs `{}`, which is not on the PATH {place}; install it there, or \
                     into $ZEROSHOT_TOOLS/bin with a hook",
                    node.name,
                    lane.harness.name(),
                );
                return Err(Halt { reason: Abort::AgentUnavailable, cause });
            }
            Ok(exit) => transcript.outcome(exit, &answer),
            Err(outcome) => outcome,
        };
        Ok(transcript.into_report(outcome))
    }

    /// Starts the job unless it has started, and follows it. Gives its exit, or the outcome of a
    /// job that had to be stopped.
    async fn run_job(
        &self,
        Assignment { turn, logged, cancel, .. }: &Assignment,
        job: &Job,
        launch: Launch,
        listener: &mut dyn Listener,
    ) -> anyhow::Result<Result<Exit, Outcome>> {
        let sandbox = &self.runner.sandbox;
        if !sandbox.has_started(job).await? {
            self.provide(job.home.clone()).await?;
            if job.workspace != self.workspace() && turn.id.number == 0 {
                self.make_copy(turn, job, cancel)
                    .await
                    .context("cannot copy the work for its verifier")?;
            }
            if cancel.is_cancelled() {
                return Ok(Err(Outcome::Cancelled));
            }
            sandbox.start(job, launch).await?;
        }
        let follower = Follower {
            sandbox,
            watcher: &self.runner.watcher,
            feed: &self.feed,
            job,
            deadline: turn.deadline,
            cancel,
            logged: Some((turn.id, *logged)),
        };
        Ok(match follower.follow(listener).await? {
            End::Exited(exit) => Ok(exit),
            End::Cancelled => Err(Outcome::Cancelled),
            End::TimedOut => Err(timed_out(turn)),
            End::Flooded => {
                Err(Outcome::failed(NodeError::Crash, "it wrote more than 1 GiB of output"))
            }
        })
    }

    /// The judged tree, with the workspace's ignored files. A cancel leaves it incomplete.
    async fn make_copy(
        &self,
        turn: &Turn,
        job: &Job,
        cancel: &CancellationToken,
    ) -> anyhow::Result<()> {
        let (copy, index) = (&job.workspace, self.index(&job.name));
        folders::remove(copy.clone()).await?;
        for stale in [index.with_extension("lock"), index.clone()] {
            let _ = std::fs::remove_file(stale);
        }
        let Some(checked_out) =
            cancel.run_until_cancelled(self.repository.check_out(&turn.tree, copy, &index)).await
        else {
            return Ok(());
        };
        checked_out?;
        std::fs::remove_file(index)?;
        self.repository
            .copy_ignored(&self.workspace(), &self.index(WORKSPACE_INDEX), copy, cancel)
            .await?;
        folders::hand_over(copy.clone(), self.runner.sandbox.other_user()).await
    }
}

pub(super) fn timed_out(turn: &Turn) -> Outcome {
    let limit = turn.deadline.unwrap_or(turn.began_at).since(turn.began_at);
    Outcome::failed(NodeError::Timeout, format!("it took more than {limit:?}, its `timeoutMs`"))
}

pub(super) fn oversize() -> Outcome {
    Outcome::failed(NodeError::Malformed, "the answer is over 1 MiB; put large results in files")
}
