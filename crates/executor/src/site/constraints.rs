//! A constraints gate's turn. Each run of a linter is a job of its own, which a restart finds again.

use std::io::Read;
use std::time::Duration;

use anyhow::Context;
use zeroshot_ledger::Outcome;
use zeroshot_protocol::constraints::{Constraints, Linter};
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::script::Purpose;
use zeroshot_protocol::status::Speaker;

use super::RunExecutor;
use super::gate::verdict;
use super::turn::{Mishap, Place, TurnRequest};
use crate::job::End;
use zeroshot_constraints::{self as constraints, LinterOutput, LinterRunner, MAX_OUTPUT_BYTES};
use zeroshot_sandbox::job::{Job, STDERR, STDOUT};
use zeroshot_sandbox::output::LogLine;
use zeroshot_sandbox::output::{OutputParser, Stream};

struct SiteBench<'a> {
    site: &'a RunExecutor,
    assignment: &'a mut TurnRequest,
    node: &'a Executable,
    constraints: &'a Constraints,
    jobs: usize,
}

enum Interruption {
    Mishap(Mishap),
    /// As by a stop, or by the node's deadline.
    Outcome(Outcome),
}

impl From<anyhow::Error> for Interruption {
    fn from(cause: anyhow::Error) -> Self {
        Self::Mishap(cause.into())
    }
}

impl RunExecutor {
    pub(super) async fn run_constraints(
        &self,
        assignment: &mut TurnRequest,
        node: &Executable,
        constraints: &Constraints,
    ) -> Result<Outcome, Mishap> {
        let (tree, timeout) = (assignment.turn.tree.clone(), assignment.turn.timeout);
        let mut bench = SiteBench {
            site: self,
            assignment,
            node,
            constraints,
            jobs: 0,
        };
        let ruling = constraints::judge(constraints, &self.repository, &tree, &mut bench).await;
        assignment.turn.timeout = timeout;
        match ruling {
            Ok(ruling) => Ok(verdict(ruling.is_accepted(), ruling.to_string())),
            Err(Interruption::Outcome(outcome)) => Ok(outcome),
            Err(Interruption::Mishap(mishap)) => Err(mishap),
        }
    }
}

impl LinterRunner for SiteBench<'_> {
    type Error = Interruption;

    async fn run(
        &mut self,
        linter: &Linter,
        tree: &ObjectId,
    ) -> Result<LinterOutput, Interruption> {
        let Self {
            site,
            assignment,
            node,
            constraints,
            jobs,
        } = self;
        *jobs += 1;
        let name = format!("{}.{jobs}", assignment.turn.id);
        let mut booth = site.booth(name.clone(), tree, site.workspace_of(&node.name));
        booth.protected = Some(constraints::protected(constraints)?);
        let place = Place {
            job: site.job_in(&booth, name, assignment.image.clone()),
            booth: Some(booth),
        };
        let launch = site.launch_of(&linter.command, Purpose::Step, &constraints.connections);
        let ran = site
            .run_alone(assignment, &place, launch, &mut Unheard)
            .await;
        let (end, milliseconds) = ran.map_err(Interruption::Mishap)?;
        let left = &mut assignment.turn.timeout;
        *left = left.map(|left| left.saturating_sub(Duration::from_millis(milliseconds)));
        let End::Exited(exit) = end else {
            return Err(Interruption::Outcome(
                site.outcome(end, node, |_| Outcome::Cancelled),
            ));
        };
        let text = |name| anyhow::Ok(site.feed.redacted(&read(&place.job, name)?, usize::MAX));
        let folder = site.runner.sandbox.view(&place.job).workspace;
        Ok(LinterOutput {
            exit,
            stdout: text(STDOUT)?,
            stderr: text(STDERR)?,
            folder,
        })
    }
}

/// A byte more than the limit, so that passing it shows.
fn read(job: &Job, name: &str) -> anyhow::Result<String> {
    let (file, mut bytes) = (std::fs::File::open(job.file(name)), Vec::new());
    let read = file.and_then(|file| {
        file.take(MAX_OUTPUT_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
    });
    read.context("cannot read the linter's output")?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Old findings would drown the log. The verdict gives the new ones.
struct Unheard;

impl OutputParser for Unheard {
    fn speaker(&self) -> Speaker {
        Speaker::Script
    }

    fn on_line(&mut self, _: Stream, _: String, _: &mut Vec<LogLine>) {}
}
