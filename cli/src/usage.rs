//! `zeroshot usage`, and the flags that limit it.

use zeroshot_protocol::api::{RunGetUsage, RunRef};
use zeroshot_protocol::budget::{Budget, Quota, Span};
use zeroshot_protocol::graph::Count;
use zeroshot_protocol::usage::{AgentUsage, RunUsage, Usage, Usd};

use crate::observe::RunOn;
use crate::output::{self, Output};

#[derive(clap::Args)]
#[command(next_help_heading = "Limits (a run that passes one is stopped, and can be resumed)")]
pub struct BudgetArgs {
    /// The most tokens that its agents may use, cached ones included
    #[arg(long, value_name = "N")]
    max_tokens: Option<Count>,
    /// The most that they may cost, in US dollars
    #[arg(long, value_name = "USD")]
    max_cost: Option<Usd>,
    /// How long it may take once it has left the queue, such as 90m
    #[arg(long, value_name = "TIME")]
    max_time: Option<Span>,
}

#[derive(clap::Args)]
pub struct DailyArgs {
    /// The most tokens that its runs may use in a day, which begins at midnight UTC
    #[arg(long, value_name = "N")]
    daily_tokens: Option<Count>,
    /// The most that they may cost in a day, in US dollars
    #[arg(long, value_name = "USD")]
    daily_cost: Option<Usd>,
}

impl BudgetArgs {
    pub fn budget(&self) -> Budget {
        Budget {
            tokens: self.max_tokens,
            cost_usd: self.max_cost,
            time: self.max_time.clone(),
        }
    }
}

impl DailyArgs {
    pub fn limit(&self) -> Quota {
        Quota {
            tokens: self.daily_tokens,
            cost_usd: self.daily_cost,
        }
    }
}

pub async fn show(run: RunOn, output: Output) -> anyhow::Result<()> {
    let (target, run_id) = run.resolve().await?;
    let usage = target.call::<RunGetUsage>(&RunRef { run_id }).await?;
    output.show(
        &usage,
        |RunUsage {
             total, executions, ..
         }| {
            let rows = executions.iter().map(
                |AgentUsage {
                     execution,
                     node,
                     agent,
                     answered,
                     usage,
                 }| {
                    let account = agent.connection.as_ref().map(|key| format!(" on {key}"));
                    let mark =
                        account.unwrap_or_default() + if *answered { "" } else { " (no answer)" };
                    let agent = format!(
                        "{}/{} {}{mark}",
                        agent.harness,
                        agent.provider.name(),
                        agent.model
                    );
                    row([execution.to_string(), node.to_string(), agent], usage)
                },
            );
            let rows = rows.chain([row(["total".into(), String::new(), String::new()], total)]);
            let note = if total.complete {
                ""
            } else {
                "\nA `+` marks a figure that may be higher."
            };
            output::table(
                [
                    "EXECUTION",
                    "NODE",
                    "AGENT",
                    "INPUT",
                    "OUTPUT",
                    "CACHE READ",
                    "CACHE WRITE",
                    "COST",
                ],
                rows,
            ) + note
        },
    )
}

fn row(
    [execution, node, agent]: [String; 3],
    Usage {
        tokens,
        cost_usd,
        complete,
    }: &Usage,
) -> [String; 8] {
    let more = if *complete { "" } else { "+" };
    let counts = [
        tokens.input_tokens,
        tokens.output_tokens,
        tokens.cache_read_input_tokens,
        tokens.cache_creation_input_tokens,
    ];
    let [input, output, read, written] =
        counts.map(|count| match *complete || tokens.total() > 0 {
            true => format!("{count}{more}"),
            false => "unknown".into(),
        });
    let cost = cost_usd.map_or("unknown".into(), |cost| format!("{cost}{more}"));
    [execution, node, agent, input, output, read, written, cost]
}
