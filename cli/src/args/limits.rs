//! The flags that limit what one run, or all runs of a day, may use.

use zeroshot_protocol::budget::{Budget, Quota, Span};
use zeroshot_protocol::graph::Count;
use zeroshot_protocol::usage::Usd;

#[derive(clap::Args)]
#[command(next_help_heading = "Limits (a run that exceeds one is stopped, and can be resumed)")]
pub struct BudgetArgs {
    /// The maximum number of tokens that the run's agents may use, including cached ones
    #[arg(long, value_name = "N")]
    max_tokens: Option<Count>,
    /// The maximum cost of the run's agents, in US dollars
    #[arg(long, value_name = "USD")]
    max_cost: Option<Usd>,
    /// How long the run may take once it has left the queue, such as 90m
    #[arg(long, value_name = "TIME")]
    max_time: Option<Span>,
}

#[derive(clap::Args)]
pub struct DailyLimitArgs {
    /// The maximum number of tokens per day for all of its runs. A day begins at midnight UTC
    #[arg(long, value_name = "N")]
    daily_tokens: Option<Count>,
    /// The maximum cost per day for all of its runs, in US dollars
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

impl DailyLimitArgs {
    pub fn quota(&self) -> Quota {
        Quota {
            tokens: self.daily_tokens,
            cost_usd: self.daily_cost,
        }
    }
}
