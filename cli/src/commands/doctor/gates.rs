//! Proves a repository's default profile without a model, by a run that has only its gates.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Context;
use clap::{Args, FromArgMatches};
use serde_json::{Value, json};
use zeroshot_engine::process::{PlanSource, Process};
use zeroshot_protocol::api::{RunHistory, RunWatch, Watch};
use zeroshot_protocol::approval::ACCEPTED;
use zeroshot_protocol::ending::Ending;
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::history::{Change, HistoryParams};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::plan::Binding;
use zeroshot_protocol::status::{RunResult, Status};
use zeroshot_sandbox::check_docker_reachable;
use zeroshot_server::RunnerKind;

use super::{Check, Finding};
use crate::args::TargetArgs;
use crate::commands::run;
use crate::output::{self, Output};
use crate::target::Target;
use crate::{files, format, git, profiles, secrets};

const ENVIRONMENT: &str = "environment";
/// How many of a failed gate's last lines are shown. Those that name a failure are preferred.
const SHOWN_LINES: usize = 3;

/// Returns no checks outside a repository that has a default profile.
pub async fn check(
    location: &TargetArgs,
    runner: Option<RunnerKind>,
    output: Output,
) -> Vec<Check> {
    let root = git::project_root(None).ok();
    let Some(file) = root.and_then(|root| profiles::find_file(&root, None)) else {
        return Vec::new();
    };
    let process = match load(&file) {
        Ok(process) => process,
        Err(error) => return vec![Check::new("profile", Err(error))],
    };
    let mut checks = vec![Check::new(
        "profile",
        Ok(Finding::Good(file.display().to_string())),
    )];
    // The repository's commands run outside a container only if the user asks for that.
    if location.name().is_none() && runner.is_none() && check_docker_reachable().await.is_err() {
        let message = "not tried without Docker; `--runner process` runs the gates on this machine";
        checks.push(Check::warning(ENVIRONMENT, message.into()));
        return checks;
    }
    match run_gates(
        &process,
        location,
        runner.unwrap_or(RunnerKind::Docker),
        output,
    )
    .await
    {
        Ok(results) => checks.extend(results),
        Err(error) => checks.push(Check::new(ENVIRONMENT, Err(error))),
    }
    checks
}

fn load(file: &Path) -> anyhow::Result<Process> {
    let document = files::read_document("profile", file)?;
    let process = Process::load(document, PlanSource::Placeholders, None)?;
    process.check()?;
    Ok(process)
}

async fn run_gates(
    process: &Process,
    location: &TargetArgs,
    runner: RunnerKind,
    output: Output,
) -> anyhow::Result<Vec<Check>> {
    let nodes = process
        .graph
        .executables()
        .filter(|node| node.is_verifier());
    let gates = nodes.filter_map(|node| Some((node, process.plan.nodes.get(&node.name)?)));
    let gates = Vec::from_iter(gates.filter(|(_, binding)| runs_a_program(binding)));
    let file = tempfile::Builder::new().suffix(".json").tempfile()?;
    serde_json::to_writer(&file, &short_file(process, &gates))?;

    let graph = format!("--graph={}", file.path().display());
    let place = match location.name() {
        Some(name) => format!("--target={name}"),
        None => format!("--runner={}", runner.name()),
    };
    let command = run::Args::augment_args(clap::Command::new("run"));
    let matches = command.try_get_matches_from(["run", &graph, &place, "zeroshot doctor"])?;
    let mut arguments = run::Args::from_arg_matches(&matches)?;
    let target = location.resolve()?;
    let draft = arguments.prepare().await?;
    if output.is_text {
        secrets::announce(&arguments.secrets_for(&target, &draft), false)?;
    }
    let (mut follower, run) = arguments.start(&target, draft, Output::silent()).await?;
    let run_id = run.run_id;
    let logs = target.command_line("logs", &run_id);
    if output.is_text {
        output::note(format_args!(
            "Preparing the environment, and running the gates. `{logs}` shows how."
        ));
    }

    let mut status = None;
    let params_from = |from_cursor| Watch {
        run_id: run_id.clone(),
        from_cursor,
    };
    let followed = follower.follow::<RunWatch>(None, params_from, |event| {
        status = Some(event.status);
        Ok(())
    });
    followed.await?;
    let status = status.filter(Status::is_finished);
    let status =
        status.with_context(|| format!("interrupted; `{logs}` shows how the run goes on"))?;
    let mut endings = endings_by_node(&target, &run_id).await?;
    let mut checks = Vec::new();
    let is_prepared = match status.result() {
        Some(RunResult::Failed { reason, .. }) => {
            !endings.is_empty() && reason.as_str() != "environment_setup_failed"
        }
        _ => true,
    };
    for (index, (node, _)) in gates.iter().enumerate() {
        let finding = match endings.remove(&step_name(index, node)) {
            Some(ending) => judge(ending, &logs),
            None => Ok(Finding::Warning("it was not reached".into())),
        };
        checks.push(Check::new(&format!("gate {}", node.name), finding));
    }
    let environment = if !is_prepared {
        Err(anyhow::anyhow!(
            "the run {}; see `{logs}`",
            format::full_status(&status)
        ))
    } else if gates.is_empty() {
        Ok(Finding::Warning(
            "it is ready, but the profile has no gate; add `tests` or a `command`".into(),
        ))
    } else {
        Ok(Finding::Good("it is ready".into()))
    };
    checks.insert(0, Check::new(ENVIRONMENT, environment));
    Ok(checks)
}

fn runs_a_program(binding: &Binding) -> bool {
    match binding {
        Binding::Script { gate, .. } => *gate,
        Binding::Tests(_) => true,
        Binding::Constraints(constraints) => !constraints.linters.is_empty(),
        _ => false,
    }
}

/// Returns a short file that runs the gates in turn, until one fails, in the process's
/// environment.
fn short_file(process: &Process, gates: &[(&Executable, &Binding)]) -> Value {
    let mut steps = Vec::new();
    for (index, (node, binding)) in gates.iter().enumerate() {
        let name = step_name(index, node);
        let mut step = match binding {
            Binding::Script {
                command,
                connections,
                ..
            } => {
                json!({"command": name, "run": command, "connections": connections})
            }
            Binding::Tests(gate) => {
                json!({"tests": name, "run": gate.command, "connections": gate.connections})
            }
            Binding::Constraints(constraints) => {
                let linters = constraints.linters.iter();
                let linters =
                    linters.map(|one| json!({"run": one.command, "exitCodes": one.exit_codes}));
                let connections = &constraints.connections;
                json!({"constraints": name, "linters": Vec::from_iter(linters), "connections": connections})
            }
            _ => continue,
        };
        step["workspace"] = json!(binding.workspace());
        step["timeout"] = json!(node.timeout_ms.map(|limit| format!("{}ms", limit.get())));
        steps.push(step);
    }
    if steps.is_empty() {
        steps.push(json!({"command": "nothing", "run": "true"}));
    }
    json!({"environment": process.environment, "size": process.plan.size, "steps": steps})
}

/// A node inside an `each` has a name that a short file cannot use, so that is replaced.
fn step_name(index: usize, node: &Executable) -> String {
    if node.name.as_str().contains('.') {
        format!("gate-{index}")
    } else {
        node.name.to_string()
    }
}

/// Returns how each node that was not cut short has ended.
async fn endings_by_node(
    target: &Target,
    run_id: &RunId,
) -> anyhow::Result<BTreeMap<String, Ending>> {
    let mut endings = BTreeMap::new();
    let mut params = HistoryParams {
        run_id: run_id.clone(),
        after: None,
    };
    loop {
        let page = target.call::<RunHistory>(&params).await?;
        for event in page.events {
            if let Change::Ended(ending @ (Ending::Ok { .. } | Ending::Failed(_))) = event.change {
                endings.insert(event.node.to_string(), ending);
            }
        }
        if !page.has_more {
            return Ok(endings);
        }
        params.after = Some(page.next);
    }
}

fn judge(ending: Ending, logs: &str) -> anyhow::Result<Finding> {
    let message = match &ending {
        Ending::Ok {
            signals,
            diagnostic,
            ..
        } if signals["verdict"] == ACCEPTED => {
            // A test gate accepts the tests that fail already, and counts them in its first line.
            let message = diagnostic["message"].as_str().unwrap_or_default();
            let counts = message
                .lines()
                .next()
                .and_then(|line| line.split_once("Tests: "));
            return Ok(match counts {
                Some((_, counts)) if counts.contains("failed") => {
                    Finding::Warning(format!("{counts} Those that fail will not block a change"))
                }
                _ => Finding::Good("it passes".into()),
            });
        }
        Ending::Ok { diagnostic, .. } => diagnostic["message"].as_str().unwrap_or_default(),
        Ending::Failed(failure) => &failure.message,
        Ending::Asked | Ending::Lost | Ending::Cancelled => "",
    };
    let mut lines = Vec::from_iter(message.lines().filter(|line| !line.trim().is_empty()));
    let names_failure = |line: &&str| line.to_lowercase().contains("fail");
    if lines.iter().any(names_failure) {
        lines.retain(names_failure);
    }
    let last_lines = &lines[lines.len().saturating_sub(SHOWN_LINES)..];
    anyhow::bail!(
        "it fails before any change; see `{logs}`. {}",
        last_lines.join("; ")
    )
}
