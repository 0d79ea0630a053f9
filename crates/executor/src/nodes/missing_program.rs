//! Ends a run whose gate cannot find its own program. No repair of the work would help, so the
//! gate's complaint must not go to a model round after round.

use std::sync::LazyLock;

use regex::Regex;
use zeroshot_error::{Error, Result};
use zeroshot_host::files::read_tail;
use zeroshot_ledger::Abort;
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::plan::Workspace as WorkspaceMode;
use zeroshot_sandbox::job::{CommandSpec, Exit, Job, STDERR, STDOUT};
use zeroshot_sandbox::output::DiscardOutput;

use super::node_jobs::{ActiveTurn, NodeJobs};
use crate::error::{RunError, TurnError};
use crate::jobs::Termination;
use crate::review::workspace_mode;

const TAIL_BYTES: u64 = 4096;

/// How shells and Make report a program that they cannot find. Each pattern captures its name.
const NOT_FOUND: [&str; 4] = [
    r"([^\s:]+): (?:command )?not found$",
    r"command not found: (\S+)$",
    r"([^\s:'‘’]+)['’]?: No such file or directory(?: \(os error 2\))?$",
    r"([^\s:]+): (?:Command not found|cannot execute: required file not found)$",
];
/// How tools that start other tools report the same. They exit with a status of their own.
const NOT_FOUND_BY_TOOL: [&str; 4] = [
    r"^\S*python[\d.]*: No module named (\S+)$",
    r"^error: no such (?:sub)?command: `(\S+)`",
    r"^error: Failed to spawn: `(\S+)`",
    r"^Command not found: (\S+)$",
];

/// Fails the run if the job that has just ended lacks a program, and the same `command` lacks the
/// same program on the base. If only the work lacks it, the work has removed it.
pub async fn check(
    nodes: &NodeJobs,
    active: &mut ActiveTurn,
    node: &Executable,
    (job, termination): (&Job, Termination),
    command: CommandSpec,
) -> Result<(), TurnError> {
    let run = &*nodes.run;
    let Some(program) = missing_in(job, termination)? else {
        return Ok(());
    };
    let base = run.repository.tree_of(&run.repository.base()).await?;
    if base != active.turn.tree {
        let name = format!("{}.base", job.name);
        // A copy would have the dependencies as the work has left them.
        let mode = if run.has_startup_hook() {
            WorkspaceMode::Clean
        } else {
            workspace_mode(run, &node.name)
        };
        let workspace = nodes.reviews.describe(name.clone(), &base, mode);
        let placement = nodes.placement_in(workspace, name, active.image.clone());
        let on_base = nodes
            .run_job_and_discard(active.control(), &placement, command, &mut DiscardOutput)
            .await;
        let termination = match on_base {
            Err(TurnError::StartupFailed(_)) => return Ok(()),
            on_base => on_base?.0,
        };
        if missing_in(&placement.job, termination)?.as_ref() != Some(&program) {
            return Ok(());
        }
    }
    Err(missing_on_base(nodes, node, &program))
}

/// Fails the run if a job that has just ended on the base lacks a program.
pub fn check_on_base(
    nodes: &NodeJobs,
    node: &Executable,
    job: &Job,
    termination: Termination,
) -> Result<(), TurnError> {
    let program = missing_in(job, termination)?;
    program.map_or(Ok(()), |program| {
        Err(missing_on_base(nodes, node, &program))
    })
}

fn missing_on_base(nodes: &NodeJobs, node: &Executable, program: &str) -> TurnError {
    let run = &*nodes.run;
    // The shell says the same of a script whose interpreter it cannot find.
    let advice = if program.starts_with("./") && run.workspace().join(program).is_file() {
        "which cannot start on the base either. Check its first line and its line ends"
    } else {
        "which is missing on the base too. Install it"
    };
    let cause = Error::permanent(format!(
        "the gate `{}` needs `{program}`, {advice}, or correct the command or the `environment` \
         and run `zeroshot resume RUN --graph FILE`",
        node.name
    ));
    let reason = Abort::EnvironmentSetupFailed;
    RunError { reason, cause }.into()
}

fn missing_in(job: &Job, termination: Termination) -> Result<Option<String>> {
    let Termination::Exited(exit @ Exit::Status(1..)) = termination else {
        return Ok(None);
    };
    // A command may have sent its errors to stdout.
    let tail = |name| read_tail(&job.file(name), TAIL_BYTES);
    let output = [tail(STDOUT)?, tail(STDERR)?].join("\n");
    Ok(missing_program(exit, &output).map(Into::into))
}

/// Returns the program whose absence ended a command, going by the end of its output.
fn missing_program(exit: Exit, output: &str) -> Option<&str> {
    fn compile(patterns: [&str; 4]) -> [Regex; 4] {
        patterns.map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
    }
    static BY_SHELL: LazyLock<[Regex; 4]> = LazyLock::new(|| compile(NOT_FOUND));
    static BY_TOOL: LazyLock<[Regex; 4]> = LazyLock::new(|| compile(NOT_FOUND_BY_TOOL));
    let lines = || output.lines().rev().map(str::trim_end);
    // A failing test may print a shell's message too, but then its runner's status is not 127.
    let is_from_make = |line: &str| line.starts_with("make") && line.ends_with("] Error 127");
    let is_not_found = exit == Exit::NOT_FOUND || lines().any(is_from_make);
    if is_not_found {
        return lines().find_map(|line| captured(&*BY_SHELL, line));
    }
    // A tool's own complaint is followed by advice at most, and a test's by the runner's summary.
    let is_advice = |line: &str| {
        let starts = [" ", "\t", "help:", "make"];
        line.is_empty() || starts.iter().any(|start| line.starts_with(start))
    };
    captured(&*BY_TOOL, lines().find(|line| !is_advice(line))?)
}

fn captured<'a>(patterns: &[Regex], line: &'a str) -> Option<&'a str> {
    let found = patterns.iter().find_map(|pattern| pattern.captures(line))?;
    Some(found.get(1)?.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_program_is_told_from_a_failing_test() {
        for (status, output, expected) in [
            (
                127,
                "bash: line 1: pytset: command not found",
                Some("pytset"),
            ),
            (127, "> jest\n\nsh: 1: jest: not found\n", Some("jest")),
            (
                127,
                "bash: line 2: .venv/bin/python: No such file or directory",
                Some(".venv/bin/python"),
            ),
            (
                127,
                "/usr/bin/env: ‘node’: No such file or directory",
                Some("node"),
            ),
            (
                127,
                "cannot run mvn: No such file or directory (os error 2)",
                Some("mvn"),
            ),
            (
                127,
                "bundler: command not found: rspec\nInstall missing gems",
                Some("rspec"),
            ),
            (
                2,
                "make: go: No such file or directory\nmake: *** [Makefile:2: test] Error 127",
                Some("go"),
            ),
            (
                1,
                "/usr/bin/python3: No module named pytest",
                Some("pytest"),
            ),
            (
                101,
                "error: no such command: `nextest`\n\nhelp: view all installed commands",
                Some("nextest"),
            ),
            (1, "sh: 1: helper: not found\n1 failed", None),
            (1, "E   ModuleNotFoundError: No module named 'app'", None),
            (
                2,
                "cat: data: No such file or directory\nmake: *** [Makefile:2: test] Error 1",
                None,
            ),
            (1, "/usr/bin/python3: No module named tool\n1 failed", None),
            (127, "", None),
        ] {
            assert_eq!(
                missing_program(Exit::Status(status), output),
                expected,
                "{output}"
            );
        }
    }
}
