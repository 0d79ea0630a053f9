//! Decides where a turn's job works, and runs it there. Every kind of node shares this.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use zeroshot_ledger::{Offsets, Outcome, Turn, TurnId};
use zeroshot_protocol::approval::AnsweringAgent;
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::usage::Usd;
use zeroshot_sandbox::job::{CommandSpec, Exit, Job, Role, State};
use zeroshot_sandbox::output::OutputParser;
use zeroshot_workspace::ignored::Author;

use crate::context::RunContext;
use crate::environment::RunEnvironment;
use crate::error::TurnError;
use crate::ignored_files::IgnoredFilesTracker;
use crate::jobs::{Follower, JobRunner, OUTPUT_LIMIT_MESSAGE, Termination};
use crate::review::{ReviewWorkspace, ReviewWorkspaces, startup_job_name, workspace_mode};
use crate::workspace::Workspace;

pub struct NodeJobs {
    pub run: Arc<RunContext>,
    pub jobs: JobRunner,
    pub environment: RunEnvironment,
    pub ignored: Arc<IgnoredFilesTracker>,
    pub reviews: Arc<ReviewWorkspaces>,
    pub workspace: Arc<dyn Workspace>,
}

/// A turn that is being carried out. `TurnRequest` describes the fields.
pub struct ActiveTurn {
    pub turn: Turn,
    pub image: Option<String>,
    pub logged: Offsets,
    pub has_usage_limit: bool,
    pub max_cost: Option<Usd>,
    pub cancel: CancellationToken,
}

/// What limits one job, and where its output goes.
pub struct JobControl<'a> {
    /// `None` for a job of the run's preparation.
    pub turn: Option<TurnId>,
    pub timeout: Option<Duration>,
    pub cancel: &'a CancellationToken,
    pub logged: &'a mut Offsets,
}

impl ActiveTurn {
    pub fn control(&mut self) -> JobControl<'_> {
        JobControl {
            turn: Some(self.turn.id),
            timeout: self.turn.timeout,
            cancel: &self.cancel,
            logged: &mut self.logged,
        }
    }
}

/// A job, and its review workspace unless it works in the run's own workspace.
pub struct JobPlacement {
    pub job: Job,
    pub review_workspace: Option<ReviewWorkspace>,
}

/// What a job runs, and who counts its usage.
#[derive(Clone, Copy)]
pub enum JobKind<'a> {
    Command,
    /// An agent whose calls the model proxy counts.
    MeteredAgent,
    /// An agent whose usage is read from its output.
    SelfReportingAgent(&'a AnsweringAgent),
}

impl NodeJobs {
    /// Returns where a turn works. A step or a `shared` verifier works in the run's workspace, and
    /// all else in a copy.
    pub fn placement_of(&self, turn: &Turn, image: Option<String>) -> JobPlacement {
        let run = &self.run;
        let name = turn.id.to_string();
        if let Some(reproduction) = &turn.reproduction_run {
            let mode = workspace_mode(run, &reproduction.reviewer);
            let workspace = self.reviews.describe(name.clone(), &turn.tree, mode);
            return self.placement_in(workspace, name, image);
        }
        let conversation = turn.conversation.opened_by.to_string();
        let home = run.paths.home(&conversation);
        let node = run.spec.nodes.get(&turn.node);
        let mut placement = if node.is_none_or(|node| run.spec.plan.is_writer(node)) {
            JobPlacement {
                job: self.jobs.describe(Role::Node, name, image),
                review_workspace: None,
            }
        } else {
            // The copy is named after the conversation, which an agent resumes only at one path.
            let mode = workspace_mode(run, &turn.node);
            let mut workspace = self.reviews.describe(conversation, &turn.tree, mode);
            if let Some(startup) = &mut workspace.startup_job {
                *startup = startup_job_name(turn.id.execution);
            }
            workspace.is_new = turn.id.number == 0;
            self.placement_in(workspace, name, image)
        };
        placement.job.home = home;
        placement
    }

    pub fn placement_in(
        &self,
        workspace: ReviewWorkspace,
        job_name: String,
        image: Option<String>,
    ) -> JobPlacement {
        JobPlacement {
            job: self.reviews.job_in(&workspace, job_name, image),
            review_workspace: Some(workspace),
        }
    }

    /// Starts the job unless it has started, and follows it. Returns how it ended and how long it
    /// ran.
    pub async fn run_job(
        &self,
        control: JobControl<'_>,
        placement: &JobPlacement,
        command: CommandSpec,
        parser: &mut dyn OutputParser,
        kind: JobKind<'_>,
    ) -> Result<(Termination, Duration), TurnError> {
        let run = &*self.run;
        let job = &placement.job;
        let review_workspace = placement.review_workspace.as_ref();
        let state = run.sandbox().state(job).await?;
        let is_agent = !matches!(kind, JobKind::Command);
        if let Some(turn) = control.turn.filter(|_| review_workspace.is_none()) {
            self.start_writing(turn, is_agent, state).await?;
        }
        let mut _suspect_guard = None;
        match state {
            State::NotStarted => {
                let suspects = &run.machine.disk_suspects;
                let turn_to_run = suspects.wait_to_run_alone(&job.run);
                _suspect_guard = control.cancel.run_until_cancelled(turn_to_run).await;
                self.check_services().await?;
                run.machine.disk.check_space()?;
                if let Some(workspace) = review_workspace {
                    self.reviews
                        .ensure_ready(workspace, job.image.clone(), control.cancel)
                        .await?;
                }
                if control.cancel.is_cancelled() {
                    return Ok((Termination::Cancelled, Duration::ZERO));
                }
                self.jobs.start(job, command).await?;
            }
            State::Created => {
                // The start may have failed because the services whose network it joins have died.
                self.check_services().await?;
                if let Some(workspace) = review_workspace {
                    self.reviews.check_services(workspace).await?;
                }
                run.sandbox().start_created(job).await?;
            }
            State::Running | State::Ended(_) => {}
        }
        // An earlier server may have started these, and their forwarders are then waiting.
        for name in [&job.name].into_iter().chain(&job.network_owner) {
            self.jobs.sockets.open(name).await?;
        }
        let follower = Follower {
            run,
            job,
            timeout: control.timeout,
            idle_timeout: is_agent.then_some(run.machine.limits.idle_timeout),
            cancel: control.cancel,
            turn: control.turn,
            logged: control.logged,
            agent: match kind {
                JobKind::SelfReportingAgent(agent) => Some(agent),
                JobKind::Command | JobKind::MeteredAgent => None,
            },
        };
        match follower.follow(parser).await? {
            (Termination::Exited(Exit::Lost) | Termination::DiskWasFull, _) => Err(TurnError::Lost),
            ended @ (Termination::Exited(Exit::Status(1..)), _) => {
                // A check that has lost its service must be repeated, and not blame the work.
                let has_services = !run.environment().definition.services.is_empty();
                if let Some(workspace) = review_workspace.filter(|_| has_services) {
                    self.check_services().await?;
                    self.reviews.check_services(workspace).await?;
                }
                Ok(ended)
            }
            ended => Ok(ended),
        }
    }

    /// Runs a job in a single-use review workspace, and removes the workspace afterwards.
    pub async fn run_job_and_discard(
        &self,
        control: JobControl<'_>,
        placement: &JobPlacement,
        command: CommandSpec,
        parser: &mut dyn OutputParser,
    ) -> Result<(Termination, Duration), TurnError> {
        let ended = self
            .run_job(control, placement, command, parser, JobKind::Command)
            .await;
        // After a run-level error the job may still be running, and a retry adopts it.
        if !matches!(ended, Err(TurnError::Run(_)))
            && let Some(workspace) = &placement.review_workspace
            && let Err(error) = self.reviews.remove(workspace).await
        {
            tracing::warn!("a review workspace stays until its run ends: {error:#}");
        }
        ended
    }

    /// Logs the edits that a verifier made in its review workspace.
    pub async fn log_discarded_edits(&self, active: &ActiveTurn, placement: &JobPlacement) {
        if let Some(workspace) = &placement.review_workspace
            && !active.cancel.is_cancelled()
        {
            self.reviews
                .log_discarded_edits(workspace, active.turn.id.execution, &active.cancel)
                .await;
        }
    }

    /// Returns the outcome of a node's job. `of_exit` gives it for a job that ended by itself.
    pub fn outcome(
        &self,
        termination: Termination,
        node: &Executable,
        of_exit: impl FnOnce(Exit) -> Outcome,
    ) -> Outcome {
        match termination {
            Termination::Exited(exit) => of_exit(exit),
            Termination::Cancelled | Termination::DiskWasFull => Outcome::Cancelled,
            Termination::TimedOut => {
                let limit = node.timeout_ms.map_or(0, |limit| limit.get());
                let message = format!("it took more than {limit}ms, its `timeoutMs`");
                Outcome::failed(NodeError::Timeout, message)
            }
            Termination::IdleTimeout => {
                let limit = self.run.machine.limits.idle_timeout;
                let message = format!("it was silent for {limit:?}, the target's `--idle-timeout`");
                Outcome::failed(NodeError::Timeout, message)
            }
            Termination::OutputLimit => Outcome::failed(NodeError::Crash, OUTPUT_LIMIT_MESSAGE),
        }
    }

    async fn start_writing(
        &self,
        turn: TurnId,
        is_agent: bool,
        state: State,
    ) -> Result<(), TurnError> {
        let author = if is_agent {
            Author::Agent
        } else {
            Author::Trusted
        };
        let is_only_writer = self.ignored.start_writing(turn.execution, author)?;
        if is_only_writer && state == State::NotStarted && turn.number == 0 {
            self.workspace.before_step().await?;
        }
        Ok(())
    }

    async fn check_services(&self) -> Result<(), TurnError> {
        let startup = self.environment.startup_job(None);
        if self.environment.is_alive(startup.as_ref()).await? {
            Ok(())
        } else {
            Err(TurnError::EnvironmentLost)
        }
    }
}
