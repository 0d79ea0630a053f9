//! `zeroshot usage`: shows the tokens and the cost of each of a run's executions.

use zeroshot_protocol::api::{RunGetUsage, RunRef};
use zeroshot_protocol::usage::{AgentUsage, RunUsage, Usage};

use crate::args::RunIdArgs;
use crate::format;
use crate::output::Output;

pub async fn execute(run: RunIdArgs, output: Output) -> anyhow::Result<()> {
    let (target, run_id) = run.resolve().await?;
    let usage = target.call::<RunGetUsage>(&RunRef { run_id }).await?;
    output.show(&usage, table)
}

fn table(usage: &RunUsage) -> String {
    let header = [
        "EXECUTION",
        "NODE",
        "AGENT",
        "INPUT",
        "OUTPUT",
        "CACHE READ",
        "CACHE WRITE",
        "COST",
    ];
    let executions = usage.executions.iter().map(execution_row);
    let total = row("total", "", "", &usage.total);
    let mut text = format::table(header, executions.chain([total]));
    if !usage.total.complete {
        text += "\nA `+` marks a figure that may be higher.";
    }
    text
}

fn execution_row(entry: &AgentUsage) -> [String; 8] {
    let agent = &entry.agent;
    let mut description = format!(
        "{}/{} {}",
        agent.harness,
        agent.provider.name(),
        agent.model
    );
    if let Some(key) = &agent.connection {
        description += &format!(" on {key}");
    }
    if !entry.answered {
        description += " (no answer)";
    }
    let execution = entry.execution.to_string();
    row(&execution, entry.node.as_str(), &description, &entry.usage)
}

fn row(execution: &str, node: &str, agent: &str, usage: &Usage) -> [String; 8] {
    let tokens = usage.tokens;
    let marker = if usage.complete { "" } else { "+" };
    let format_count = |count: u64| {
        if usage.complete || tokens.total() > 0 {
            format!("{count}{marker}")
        } else {
            "unknown".into()
        }
    };
    let cost = usage.cost_usd.map(|cost| format!("{cost}{marker}"));
    [
        execution.into(),
        node.into(),
        agent.into(),
        format_count(tokens.input_tokens),
        format_count(tokens.output_tokens),
        format_count(tokens.cache_read_input_tokens),
        format_count(tokens.cache_creation_input_tokens),
        cost.unwrap_or("unknown".into()),
    ]
}
