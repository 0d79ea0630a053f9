//! How much a run may still use, under its own budget and the daily limits of its key and team.

use zeroshot_engine::run::Run;
use zeroshot_ledger::{Abort, Fact};
use zeroshot_protocol::budget::{Budget, Quota};
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::{AgentUsage, Amount, Usd};

use zeroshot_store::{self as store, Day, Definition, Store};

pub struct BudgetTracker {
    budget: Budget,
    key_limit: Quota,
    team: Name,
    submitter: Label,
    day: Day,
    /// What the run had been charged when `day` was read.
    charged_then: Amount,
}

impl BudgetTracker {
    /// It knows nothing of the day until it is refreshed.
    pub fn new(team: &Name, submitter: &Label, run: &Definition) -> Self {
        Self {
            budget: run.budget.clone(),
            key_limit: run.key_limit,
            team: team.clone(),
            submitter: submitter.clone(),
            day: Day::default(),
            charged_then: Amount::default(),
        }
    }

    /// All that the run has been `charged` must be committed.
    pub async fn refresh(&mut self, store: &Store, charged: Amount) -> Result<(), store::Error> {
        self.day =
            store::retry(|| store.day(&self.team, &self.submitter, Timestamp::now())).await?;
        self.charged_then = charged;
        Ok(())
    }

    /// The run's own, and a daily limit of each kind that there is.
    pub fn limits(&self) -> [Quota; 2] {
        [self.budget.quota(), self.key_limit.or(self.day.team_limit)]
    }

    /// Under the run's own limit.
    pub fn cost_left(&self, charged: Amount) -> Option<Usd> {
        Some(self.budget.cost_usd?.minus(charged.known_cost_usd))
    }

    /// Why no agent may start today, if none may.
    pub fn exhaustion(&self) -> Option<String> {
        let least = Amount {
            tokens: 1,
            known_cost_usd: Usd::of_billionths(1),
        };
        self.daily_excess(self.charged_then.plus(least))
    }

    /// What ends the run, if it has passed a limit or can no longer be held to one.
    pub fn breach(&self, run: &Run) -> Option<Fact> {
        let (meter, [own, daily]) = (run.meter(), self.limits());
        let limits = own.or(daily);
        let (
            charged,
            Budget {
                tokens, cost_usd, ..
            },
        ) = (meter.charged(), &self.budget);
        let (reason, message) = if let Some(most) = tokens
            .map(|most| most.get())
            .filter(|most| charged.tokens > *most)
        {
            (
                Abort::TokenLimit,
                format!(
                    "it has used {} tokens, and its limit is {most}; {}",
                    charged.tokens,
                    anew("--max-tokens")
                ),
            )
        } else if let Some(most) = cost_usd.filter(|most| charged.known_cost_usd > *most) {
            (
                Abort::CostLimit,
                format!(
                    "it has cost {}, and its limit is {most}; {}",
                    charged.known_cost_usd,
                    anew("--max-cost")
                ),
            )
        } else if !run.has_agent_turns() {
            // What is left costs nothing, such as a delivery.
            return None;
        } else if let Some(excess) = self.daily_excess(charged) {
            (
                Abort::DailyLimit,
                format!("{excess}; resume the run after midnight UTC, or with a higher limit"),
            )
        } else if let Some(AgentUsage { node, .. }) =
            limits.tokens.and(meter.first_without_tokens())
        {
            (
                Abort::UsageUnknown,
                format!(
                    "`{node}` did not say what it used, so the limit on tokens cannot be kept; mend its agent, and resume"
                ),
            )
        } else {
            let AgentUsage { node, agent, .. } = limits.cost_usd.and(meter.first_without_cost())?;
            let message = format!(
                "what `{node}` cost is unknown, so the limit on cost cannot be kept; resume the run, or \
                 have the operator add `{}` to the target's `--prices` first",
                agent.model
            );
            (Abort::UsageUnknown, message)
        };
        Some(Fact::Aborted { reason, message })
    }

    /// When the time is up, and the fact that says so.
    pub fn deadline(&self, started_at: Timestamp) -> Option<(Timestamp, Fact)> {
        let most = self.budget.time.as_ref()?;
        let message = format!(
            "it has run for {most}, which is its limit; {}",
            anew("--max-time")
        );
        Some((
            started_at.plus(most.get()),
            Fact::Aborted {
                reason: Abort::TimeLimit,
                message,
            },
        ))
    }

    fn daily_excess(&self, charged: Amount) -> Option<String> {
        let (
            Day {
                team_limit,
                by_team,
                by_key,
            },
            since,
        ) = (self.day, charged.minus(self.charged_then));
        let both = [
            ("key", self.submitter.as_str(), self.key_limit, by_key),
            ("team", self.team.as_str(), team_limit, by_team),
        ];
        both.into_iter().find_map(|(kind, name, mut limit, used)| {
            let used = used.plus(since);
            limit.tokens.take_if(|most| used.tokens <= most.get());
            limit.cost_usd.take_if(|most| used.known_cost_usd <= *most);
            (!limit.is_empty())
                .then(|| format!("the {kind} `{name}` has used up its daily limit of {limit}"))
        })
    }
}

fn anew(flag: &str) -> String {
    format!("`zeroshot resume` goes on with as much again, or with another `{flag}`")
}
