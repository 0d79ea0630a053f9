//! Runs a script node. A plain script answers with JSON on stdout, and a gate with its exit status.

use serde_json::Value;
use zeroshot_ledger::Outcome;
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::json;
use zeroshot_protocol::plan::{Argument, Connections};
use zeroshot_protocol::script::{self, Purpose};
use zeroshot_protocol::status::{Level, Speaker};
use zeroshot_sandbox::job::Exit;
use zeroshot_sandbox::output::{LogLine, OutputParser, Stream};

use super::gate::GateOutput;
use super::missing_program;
use super::node_jobs::{ActiveTurn, JobKind, NodeJobs};
use crate::error::TurnError;
use crate::review;

pub const MAX_ANSWER_BYTES: usize = 1 << 20;

pub async fn execute(
    nodes: &NodeJobs,
    active: &mut ActiveTurn,
    node: &Executable,
    command: &[Argument],
    connections: &Connections,
    is_gate: bool,
) -> Result<Outcome, TurnError> {
    let run = &*nodes.run;
    let placement = nodes.placement_of(&active.turn, active.image.clone());
    let purpose = Purpose::of_node(is_gate, node.is_verifier());
    // Admission refuses such a gate, but the run may have been admitted by an earlier version.
    if let Err(problem) = script::check_command(command, purpose) {
        let message = format!("{problem}; correct the script, and start a new run");
        return Ok(Outcome::failed(NodeError::Crash, message));
    }
    let mut command = nodes.jobs.command(command, purpose, connections);
    command.stdin = format!("{}\n", active.turn.input);
    if node.is_verifier() {
        let context = review::context::for_script(run, &active.turn).await?;
        let file = run.sandbox().paths(&placement.job).input_file;
        command.environment.extend([
            ("ZEROSHOT_BASE".into(), context.base.to_string()),
            ("ZEROSHOT_REVIEW".into(), file.display().to_string()),
        ]);
        command.input_file = json::to_string(&context);
    }
    let outcome = if is_gate {
        let mut output = GateOutput::default();
        let ended = nodes.run_job(
            active.control(),
            &placement,
            command.clone(),
            &mut output,
            JobKind::Command,
        );
        let (termination, _) = ended.await?;
        if node.is_verifier() {
            let ended = (&placement.job, termination);
            missing_program::check(nodes, active, node, ended, command).await?;
        }
        let of_exit = |exit| output.outcome(exit, node.is_verifier(), &run.events);
        nodes.outcome(termination, node, of_exit)
    } else {
        let mut output = ScriptOutput::default();
        let ended = nodes.run_job(
            active.control(),
            &placement,
            command,
            &mut output,
            JobKind::Command,
        );
        let (termination, _) = ended.await?;
        nodes.outcome(termination, node, |exit| output.outcome(exit))
    };
    nodes.log_discarded_edits(active, &placement).await;
    Ok(outcome)
}

pub fn answer_too_large() -> Outcome {
    let message = "the answer is over 1 MiB; put large results in files";
    Outcome::failed(NodeError::Malformed, message)
}

/// Collects stdout as the answer, and logs stderr.
#[derive(Default)]
struct ScriptOutput {
    stdout: String,
    last_stderr: String,
}

impl ScriptOutput {
    fn outcome(&self, exit: Exit) -> Outcome {
        if exit != Exit::SUCCESS {
            let message = format!("the script {exit}. {}", self.last_stderr);
            return Outcome::failed(NodeError::Crash, message.trim_end());
        }
        if self.stdout.len() > MAX_ANSWER_BYTES {
            return answer_too_large();
        }
        if self.stdout.trim().is_empty() {
            return Outcome::Answered(Value::Null);
        }
        match json::parse(self.stdout.as_bytes()) {
            Ok(answer) => Outcome::Answered(answer),
            Err(error) => Outcome::failed(
                NodeError::Malformed,
                format!("stdout is not one JSON value ({error}); send other output to stderr"),
            ),
        }
    }
}

impl OutputParser for ScriptOutput {
    fn speaker(&self) -> Speaker {
        Speaker::Script
    }

    fn on_line(&mut self, stream: Stream, line: String, log: &mut Vec<LogLine>) {
        match stream {
            Stream::Stdout if self.stdout.len() > MAX_ANSWER_BYTES => {}
            Stream::Stdout => self.stdout.extend([&line, "\n"]),
            Stream::Stderr => {
                if !line.trim().is_empty() {
                    self.last_stderr.clone_from(&line);
                }
                log.push(LogLine::new(Level::Info, line));
            }
        }
    }
}
