//! Runs a test gate. Each run of the tests is a job of its own, which a restart finds again.

use std::path::PathBuf;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use zeroshot_error::{Error, Result};
use zeroshot_host::directories;
use zeroshot_ledger::{Abort, Offsets, Outcome, Report};
use zeroshot_protocol::approval::ReviewerInfo;
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::plan::Binding;
use zeroshot_protocol::script::Purpose;
use zeroshot_protocol::test_gate::TestGate;
use zeroshot_sandbox::job::{Exit, STARTED, STDERR, STDOUT};
use zeroshot_sandbox::output::{DiscardOutput, OutputParser};
use zeroshot_test_gate::{Baseline, Ended, HeldOut, Launcher, RunPurpose};
use zeroshot_test_gate::{Suite, SuiteRequest, SuiteRunner};

use super::baselines::BaselineCache;
use super::gate::{GateOutput, verdict};
use super::missing_program;
use super::node_jobs::{ActiveTurn, JobControl, NodeJobs};
use crate::attachments;
use crate::error::{Interruption, RunError, TurnError};
use crate::jobs::Termination;
use crate::review::workspace_mode;

/// The status that a shell gives a process that was killed.
const KILLED: i64 = 137;

pub async fn execute(
    nodes: &NodeJobs,
    active: &mut ActiveTurn,
    node: &Executable,
    settings: &TestGate,
) -> Result<Report, TurnError> {
    let run = &*nodes.run;
    let turn = active.turn.clone();
    let held_out = attachments::held_out_tests(run).await?;
    let runner = SandboxedSuite {
        nodes,
        node,
        settings,
        owner: turn.id.to_string(),
        homes: run.paths.home(&turn.conversation.opened_by.to_string()),
        image: active.image.clone(),
        control: active.control(),
    };
    let mut suite = runner.into_suite(held_out.as_ref(), turn.reached_at.0.to_string());
    let checked = async {
        // A merge may have moved the base since the run began.
        let (cache, mut baseline) = baseline_of(&mut suite).await?;
        let check = zeroshot_test_gate::check;
        let result = check(&mut suite, &mut baseline, &turn.tree, turn.has_reviewers).await?;
        cache.update(&baseline)?;
        Ok(result)
    };
    let result = match checked.await {
        Ok(result) => result,
        Err(Interruption::Ended(outcome)) => return Ok(outcome.into()),
        Err(Interruption::Error(error)) => return Err(error),
    };
    let outcome = verdict(result.is_accepted(), result.to_string());
    let reviewer = ReviewerInfo {
        tests: Some(Box::new(result.record)),
        ..ReviewerInfo::default()
    };
    Ok(Report {
        reviewer: Some(reviewer),
        ..outcome.into()
    })
}

/// Runs the tests of each test gate on the base, so that a gate that cannot work ends the run before
/// any model is called.
pub async fn measure_baselines(nodes: &NodeJobs, image: Option<String>) -> Result<(), RunError> {
    let run = &*nodes.run;
    let held_out = attachments::held_out_tests(run).await?;
    let mut runs_held_out_tests = false;
    for (index, (name, binding)) in run.spec.plan.nodes.iter().enumerate() {
        let (Binding::Tests(settings), Some(node)) = (binding, run.spec.nodes.get(name)) else {
            continue;
        };
        let owner = format!("baseline-{index}");
        let homes = run.paths.home(&owner);
        let runner = SandboxedSuite {
            nodes,
            node,
            settings,
            owner: owner.clone(),
            homes: homes.clone(),
            image: image.clone(),
            control: JobControl {
                turn: None,
                timeout: node.timeout_ms.map(|ms| Duration::from_millis(ms.get())),
                cancel: &run.ending,
                logged: &mut Offsets::default(),
            },
        };
        let mut suite = runner.into_suite(held_out.as_ref(), uuid::Uuid::new_v4().to_string());
        let (_, baseline) = baseline_of(&mut suite)
            .await
            .map_err(Interruption::into_run_error)?;
        runs_held_out_tests |= baseline.runs_held_out_tests();
        let summary = baseline.summary();
        run.events.info(format!("`{name}`: {summary}")).await;
        for job in nodes.jobs.list() {
            if job.starts_with(&format!("{owner}.")) {
                nodes.jobs.remove(&job).await?;
            }
        }
        directories::remove(homes).await?;
    }
    if held_out.is_some() && !runs_held_out_tests {
        return Err(cannot_work(
            "no `tests` gate runs any of the held-out tests; lay their folder out like the \
             repository, with the tests where the command finds them"
                .into(),
        ));
    }
    if held_out.is_some() && !run.machine.has_containers() {
        let warning = "This run has no containers, so an agent that looks for the held-out tests \
                       can read them. Run it with `--runner docker`.";
        run.events.warn(warning).await;
    }
    Ok(())
}

async fn baseline_of(
    suite: &mut Suite<'_, SandboxedSuite<'_>>,
) -> Result<(BaselineCache, Baseline), Interruption> {
    let SandboxedSuite { nodes, node, .. } = suite.runner;
    let cache = BaselineCache::open(nodes, &node.name, suite.settings).await?;
    if let Some(baseline) = cache.load() {
        return Ok((cache, baseline));
    }
    let baseline = Baseline::measure(suite).await?.map_err(|cause| {
        let error = cannot_work(format!("in `{}`, {cause}", node.name));
        Interruption::Error(error.into())
    })?;
    cache.store_new(&baseline)?;
    Ok((cache, baseline))
}

fn cannot_work(message: String) -> RunError {
    RunError {
        reason: Abort::EnvironmentSetupFailed,
        cause: Error::permanent(message),
    }
}

struct SandboxedSuite<'a> {
    nodes: &'a NodeJobs,
    node: &'a Executable,
    settings: &'a TestGate,
    /// The start of each job's name.
    owner: String,
    /// Holds each job's home directory. It outlasts the job's copy, since it has the reports.
    homes: PathBuf,
    image: Option<String>,
    control: JobControl<'a>,
}

impl Interruption {
    /// A preparation that has lost a job is repeated as a whole.
    fn into_run_error(self) -> RunError {
        match self {
            Self::Error(TurnError::Run(error)) => error,
            Self::Error(TurnError::StartupFailed(cause)) => cannot_work(cause),
            Self::Error(TurnError::Lost | TurnError::EnvironmentLost) | Self::Ended(_) => {
                Error::transient("the run of the tests on the base was interrupted").into()
            }
        }
    }
}

impl<'a> SandboxedSuite<'a> {
    fn into_suite(self, held_out: Option<&'a HeldOut>, seed: String) -> Suite<'a, Self> {
        Suite {
            settings: self.settings,
            repository: &self.nodes.run.repository,
            held_out,
            seed,
            runner: self,
        }
    }
}

impl SuiteRunner for SandboxedSuite<'_> {
    type Error = Interruption;

    async fn run(&mut self, request: &SuiteRequest<'_>) -> Result<Ended, Interruption> {
        let nodes = self.nodes;
        let run = &*nodes.run;
        let name = format!("{}.{}", self.owner, request.name);
        let mode = workspace_mode(run, &self.node.name);
        let mut workspace = nodes.reviews.describe(name.clone(), request.tree, mode);
        workspace.is_reusable = request.purpose != RunPurpose::HeldOut;
        let mut placement = nodes.placement_in(workspace, name, self.image.clone());
        let home = self.homes.join(&request.name);
        placement.job.home = home.clone();
        let job = &placement.job;
        if job.written_at(STARTED).is_none() {
            directories::remove(home.clone()).await?;
            directories::create_private(&home)?;
            request
                .launcher
                .install(&home.join(SuiteRequest::SUPPORT))?;
            nodes.jobs.give_to_jobs(home.clone()).await?;
        }
        let settings = self.settings;
        let mut command =
            nodes
                .jobs
                .command(&settings.command, Purpose::Gate, &settings.connections);
        let support = run.sandbox().paths(job).home.join(SuiteRequest::SUPPORT);
        command.command = Launcher::command(&support, command.command);

        // A turn has one position in the log, so only one of its jobs can be logged.
        let is_work = request.purpose == RunPurpose::Work;
        let (mut logged_output, mut unlogged) = (GateOutput::default(), Offsets::default());
        let (parser, logged): (&mut dyn OutputParser, _) = if is_work {
            (&mut logged_output, &mut *self.control.logged)
        } else {
            (&mut DiscardOutput, &mut unlogged)
        };
        let control = JobControl {
            turn: self.control.turn,
            timeout: self
                .control
                .timeout
                .into_iter()
                .chain(request.time_limit)
                .min(),
            cancel: self.control.cancel,
            logged,
        };
        let ended = nodes
            .run_job_and_discard(control, &placement, command, parser)
            .await;
        let (termination, duration) = match ended {
            // The hook may need a setting that is the work's alone. The run then has no results.
            Err(TurnError::StartupFailed(cause)) if request.purpose == RunPurpose::Comparison => {
                return Ok(Ended::unstarted(cause, home));
            }
            ended => ended.map_err(Interruption::Error)?,
        };
        if request.purpose == RunPurpose::Baseline {
            let checked = missing_program::check_on_base(nodes, self.node, job, termination);
            checked.map_err(Interruption::Error)?;
        }
        let status = match termination {
            Termination::Exited(Exit::Status(status)) => Some(status),
            Termination::Exited(_) => Some(KILLED),
            _ if is_work || is_stopped(self.control.cancel, termination) => {
                let outcome = nodes.outcome(termination, self.node, |_| Outcome::Cancelled);
                return Err(Interruption::Ended(outcome));
            }
            _ => None,
        };
        let redact = |text: &str| self.redact(text);
        Ok(Ended {
            output: Ended::last_output(&job.file(STDOUT), &job.file(STDERR), redact)?,
            status,
            duration,
            home,
        })
    }

    fn redact(&self, text: &str) -> String {
        self.nodes.run.events.redact(text)
    }
}

fn is_stopped(cancel: &CancellationToken, termination: Termination) -> bool {
    cancel.is_cancelled() || termination == Termination::DiskWasFull
}
