//! Runs the test command on a tree, through whatever the caller runs commands with.

use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};
use zeroshot_error::Error;
use zeroshot_git::Repository;
use zeroshot_host::files::read_tail;
use zeroshot_host::run_blocking;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::test_gate::TestGate;

use crate::held_out::HeldOut;
use crate::launcher::{AddedFile, Launcher, read_reports};
use crate::report::Report;
use crate::runners::Canary;

const READ_OUTPUT_BYTES: u64 = 128 << 10;
const KEPT_OUTPUT_BYTES: usize = 6 << 10;

/// Runs a command in a fresh copy of a tree.
pub trait SuiteRunner: Send {
    type Error: From<Error> + Send;

    fn run(
        &mut self,
        request: &SuiteRequest<'_>,
    ) -> impl Future<Output = Result<Ended, Self::Error>> + Send;

    /// Masks the secrets in a test's output.
    fn redact(&self, text: &str) -> String;
}

pub struct SuiteRequest<'a> {
    /// A name that no other run of the same check has, and that a repeated check gives it again.
    pub name: String,
    pub purpose: RunPurpose,
    pub tree: &'a ObjectId,
    pub launcher: Launcher,
    /// A limit in addition to the gate's own.
    pub time_limit: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RunPurpose {
    /// The first run of the base.
    Baseline,
    /// The first run of the work, whose output people want to see.
    Work,
    Comparison,
    /// A run with the held-out tests. Neither its output nor its copy may be kept.
    HeldOut,
}

/// How a command ended.
pub struct Ended {
    /// The exit status, or `None` if the command was stopped at a limit.
    pub status: Option<i64>,
    /// The end of the command's output, with its secrets masked.
    pub output: String,
    pub duration: Duration,
    /// The directory in which the launcher was installed, as `SuiteRequest::SUPPORT`.
    pub home: PathBuf,
}

pub struct SuiteRun {
    pub report: Report,
    pub ended: Ended,
    /// Whether the command had another result with the canary than without it.
    pub did_canary_interfere: bool,
}

/// One gate's test command, and the means to run it.
pub struct Suite<'a, R> {
    pub settings: &'a TestGate,
    pub repository: &'a Repository,
    pub held_out: Option<&'a HeldOut>,
    /// Text that the work's code cannot know, from which the canaries get their names.
    pub seed: String,
    pub runner: R,
}

/// One run that the gate wants.
#[derive(Clone, Copy)]
pub struct RunPlan<'a> {
    pub name: &'a str,
    pub purpose: RunPurpose,
    pub tree: &'a ObjectId,
    pub has_canary: bool,
    pub time_limit: Option<Duration>,
}

impl SuiteRequest<'_> {
    /// The name of the launcher's directory.
    pub const SUPPORT: &'static str = "zeroshot-tests";
}

impl Ended {
    /// Returns the ending of a command whose copy could not be prepared.
    pub fn unstarted(cause: String, home: PathBuf) -> Self {
        Self {
            status: Some(1),
            output: cause,
            duration: Duration::ZERO,
            home,
        }
    }

    /// Returns the end of a command's two output files, after `redact` has masked them.
    pub fn last_output(
        stdout: &Path,
        stderr: &Path,
        redact: impl Fn(&str) -> String,
    ) -> Result<String, Error> {
        let mut output = String::new();
        for path in [stdout, stderr] {
            // More is read than is kept, so that no secret is cut in two before it is masked.
            let text = read_tail(path, READ_OUTPUT_BYTES)?;
            let text = redact(&anstream::adapter::strip_str(&text).to_string());
            output +=
                &text[text.ceil_char_boundary(text.len().saturating_sub(KEPT_OUTPUT_BYTES))..];
        }
        Ok(output)
    }

    /// Completes the sentence "The command ...".
    pub(crate) fn describe(&self) -> String {
        let ending = match self.status {
            Some(status) => format!("exited with status {status}"),
            None => "was stopped, as it took too long".into(),
        };
        match self.output.trim() {
            "" => format!("{ending}."),
            output => format!("{ending}. The end of its output:\n{output}"),
        }
    }
}

impl SuiteRun {
    /// Returns true if the command has failed, and no test has.
    pub fn has_unexplained_failure(&self) -> bool {
        self.ended.status != Some(0) && !self.report.has_failures()
    }
}

impl<R: SuiteRunner> Suite<'_, R> {
    pub(crate) async fn run(&mut self, plan: RunPlan<'_>) -> Result<SuiteRun, R::Error> {
        let files = self.repository.files(plan.tree, &[]).await?;
        let mut canary = None;
        if plan.has_canary {
            let base_files = self.repository.files(&self.repository.base(), &[]).await?;
            let token = Sha256::digest(format!("{} {}", self.seed, plan.tree));
            canary = Canary::among(&base_files, &hex::encode(&token[..6]));
        }
        let first = self.run_once(plan, &files, canary.as_ref()).await?;
        if canary.is_none() || first.ended.status.is_none() || !first.has_unexplained_failure() {
            return Ok(first);
        }
        // The canary itself may be at fault, as when the command also lints the tests.
        let name = &format!("{}-plain", plan.name);
        let purpose = match plan.purpose {
            RunPurpose::Work => RunPurpose::Comparison,
            other => other,
        };
        let plan = RunPlan {
            name,
            purpose,
            ..plan
        };
        let mut second = self.run_once(plan, &files, None).await?;
        for (subject, has_held) in first.report.runner_checks {
            second.report.add_runner_check(&subject, has_held);
        }
        second.did_canary_interfere = second.ended.status != first.ended.status
            || second.report.tests.len() != first.report.tests.len();
        Ok(second)
    }

    async fn run_once(
        &mut self,
        plan: RunPlan<'_>,
        files: &[String],
        canary: Option<&Canary>,
    ) -> Result<SuiteRun, R::Error> {
        let mut added = Vec::from_iter(canary.map(|canary| AddedFile {
            path: canary.path.clone(),
            content: canary.source().into(),
            is_executable: false,
        }));
        if let Some(held_out) = self
            .held_out
            .filter(|_| plan.purpose == RunPurpose::HeldOut)
        {
            added.extend_from_slice(&held_out.files);
        }
        let request = SuiteRequest {
            name: plan.name.into(),
            purpose: plan.purpose,
            tree: plan.tree,
            launcher: Launcher::new(files, added),
            time_limit: plan.time_limit,
        };
        let ended = self.runner.run(&request).await?;
        let (home, output) = (ended.home.clone(), ended.output.clone());
        let reading = run_blocking(move || read_reports(&home, SuiteRequest::SUPPORT, &output));
        let mut report = reading.await?;
        if let Some(canary) = canary {
            canary.take_result(&mut report);
        }
        // Secrets are masked before any output is shortened, which could cut one in two.
        let tests = report.tests.values_mut();
        for test in tests.filter(|test| !test.output.is_empty()) {
            test.output = self.runner.redact(&test.output);
        }
        Ok(SuiteRun {
            report,
            ended,
            did_canary_interfere: false,
        })
    }
}
