//! Runs a script of hooks as a job, in a fresh copy of the approved tree.

use std::fs;

use zeroshot_error::{Context, Error, Result};
use zeroshot_git::hooks::SavedHooks;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::plan::{Connections, Workspace as WorkspaceMode};
use zeroshot_protocol::status::Speaker;
use zeroshot_sandbox::job::{CommandSpec, Exit, State};
use zeroshot_sandbox::output::{LogLine, OutputParser, Stream};

use crate::delivery::commit;
use crate::delivery::delivery_turn::DeliveryTurn;
use crate::error::TurnError;
use crate::jobs::Termination;
use crate::nodes::{ActiveTurn, GateOutput, JobKind, JobPlacement, NodeJobs};
use crate::review::ReviewWorkspace;
use crate::snapshots::capture;

const SETUP: &str = include_str!("setup.sh");
/// The status with which a script reports that a hook has refused.
const REFUSED: Exit = Exit::Status(3);
const MAX_ANSWER_BYTES: usize = 64 << 10;

/// One of the scripts in this directory, with its input.
pub struct Script<'a> {
    pub name: &'static str,
    pub text: &'static str,
    /// The commit that the run's branch has in the copy.
    pub head: &'a ObjectId,
    pub arguments: &'a [&'a str],
    pub stdin: &'a str,
}

/// How a script ended. `output` is the end of what the hooks wrote.
pub enum HookResult {
    Passed {
        answer: String,
        output: String,
    },
    Refused {
        hook: String,
        output: String,
    },
    /// The hooks gave no verdict, for this reason.
    Failed(String),
    Cancelled,
}

pub struct HookJobs<'a> {
    pub nodes: &'a NodeJobs,
    pub delivery_turn: &'a DeliveryTurn<'a>,
    pub saved: SavedHooks,
}

impl HookJobs<'_> {
    /// Runs a script, or finds its job again after a restart.
    pub async fn run(
        &self,
        active: &mut ActiveTurn,
        script: Script<'_>,
    ) -> Result<HookResult, TurnError> {
        let run = self.delivery_turn.run;
        let name = format!("{}.{}", active.turn.id, script.name);
        let workspace = ReviewWorkspace {
            is_new: false,
            ..self.workspace()
        };
        let placement = self
            .nodes
            .placement_in(workspace, name, active.image.clone());
        if run.sandbox().state(&placement.job).await? == State::NotStarted {
            self.delivery_turn
                .log(format!("Running your Git hooks for the {}.", script.name))
                .await;
            self.create_copy(active, &placement).await?;
        }
        let limit = run.machine.limits.hook_timeout;
        active.turn.timeout = Some(limit);
        let mut parser = HookOutput::default();
        let running = self.nodes.run_job(
            active.control(),
            &placement,
            self.command(&script),
            &mut parser,
            JobKind::Command,
        );
        let (termination, _) = running.await?;
        let output = parser.stderr.excerpt(&run.events);
        // Any other output reaches the log with the delivery's answer.
        if matches!(termination, Termination::Exited(Exit::SUCCESS)) && !output.is_empty() {
            let passed = format!("The {} passed your Git hooks.", script.name);
            self.delivery_turn.log(passed + &output).await;
        }
        Ok(match termination {
            Termination::Exited(Exit::SUCCESS) => HookResult::Passed {
                answer: parser.answer,
                output,
            },
            Termination::Exited(REFUSED) => HookResult::Refused {
                hook: parser.answer.trim().into(),
                output,
            },
            Termination::Exited(exit) => HookResult::Failed(format!(
                "the script that runs your Git hooks {exit}.{output}"
            )),
            Termination::Cancelled | Termination::DiskWasFull => HookResult::Cancelled,
            Termination::TimedOut | Termination::IdleTimeout => HookResult::Failed(format!(
                "your Git hooks took more than {}; raise `hook-timeout` in local.toml, then \
                 resume.{output}",
                humantime::format_duration(limit)
            )),
            Termination::OutputLimit => {
                HookResult::Failed("your Git hooks wrote too much output".into())
            }
        })
    }

    /// Returns the tree that the last script has left in the copy.
    pub async fn resulting_tree(&self) -> Result<ObjectId> {
        let DeliveryTurn { run, turn, .. } = self.delivery_turn;
        let (files, index) = self.nodes.reviews.files_and_index(&self.workspace());
        Ok(capture::capture(run, &files, &index, &turn.tree)
            .await?
            .tree)
    }

    /// The copy is named after the turn's conversation, so it is removed when that is released.
    fn workspace(&self) -> ReviewWorkspace {
        let turn = self.delivery_turn.turn;
        let name = turn.conversation.opened_by.to_string();
        self.nodes
            .reviews
            .describe(name, &turn.tree, WorkspaceMode::Copy)
    }

    async fn create_copy(
        &self,
        active: &ActiveTurn,
        placement: &JobPlacement,
    ) -> Result<(), TurnError> {
        let run = self.delivery_turn.run;
        let reviews = &self.nodes.reviews;
        let workspace = self.workspace();
        reviews.remove(&workspace).await?;
        reviews
            .ensure_ready(&workspace, placement.job.image.clone(), &active.cancel)
            .await?;
        if active.cancel.is_cancelled() {
            return Ok(());
        }
        let (files, index) = reviews.files_and_index(&workspace);
        run.repository.record_checkout(&files, &index).await?;
        // No code has run in the copy yet, so its `.git` is safe to write to.
        let inputs = files.join(".git/zeroshot");
        self.saved
            .copy_to(&inputs)
            .context("cannot copy your Git hooks")?;
        let excludes = run
            .machine
            .checkout()
            .map_or("", |checkout| &checkout.excludes);
        fs::write(inputs.join("exclude"), excludes).map_err(Error::from)?;
        Ok(self.nodes.jobs.give_to_jobs(inputs).await?)
    }

    fn command(&self, script: &Script<'_>) -> CommandSpec {
        let DeliveryTurn { run, branch, .. } = self.delivery_turn;
        let text = [SETUP, script.text].concat();
        let command = [
            "bash",
            "-c",
            &text,
            "git-hooks",
            branch,
            script.head.as_str(),
        ];
        let mut environment = self.nodes.jobs.variables(&Connections::default());
        for (name, value) in commit::identity(run).variables() {
            environment.insert(name.into(), value.into());
        }
        CommandSpec {
            command: command
                .iter()
                .chain(script.arguments)
                .map(|&argument| argument.into())
                .collect(),
            environment,
            stdin: script.stdin.into(),
            ..CommandSpec::default()
        }
    }
}

/// Collects a script's answer and the end of the hooks' output, and logs no line as it arrives.
///
/// The log records one position for each turn, up to which its job's output has been logged. This
/// turn may run two jobs, so after a restart that position could skip or repeat lines.
#[derive(Default)]
struct HookOutput {
    answer: String,
    stderr: GateOutput,
}

impl OutputParser for HookOutput {
    fn speaker(&self) -> Speaker {
        Speaker::Script
    }

    fn on_line(&mut self, stream: Stream, line: String, _: &mut Vec<LogLine>) {
        match stream {
            Stream::Stderr => self.stderr.on_line(stream, line, &mut Vec::new()),
            Stream::Stdout if self.answer.len() < MAX_ANSWER_BYTES => self.answer += &(line + "\n"),
            Stream::Stdout => {}
        }
    }
}
