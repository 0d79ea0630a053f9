//! Tracks how much a run may still use, under its own budget and the daily limits of its key and
//! team.

use zeroshot_engine::run::Run;
use zeroshot_ledger::{Abort, Fact};
use zeroshot_protocol::budget::{Budget, Quota};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::{AgentUsage, Amount, Usd};
use zeroshot_store::{self as store, DailyUsage, Definition, Store, UserId};

const SMALLEST_CHARGE: Amount = Amount {
    tokens: 1,
    known_cost_usd: Usd { billionths: 1 },
};

pub struct BudgetTracker {
    budget: Budget,
    key_limit: Quota,
    team: Name,
    submitter: UserId,
    day: DailyUsage,
    /// What the run had been charged when `day` was read.
    charged_at_refresh: Amount,
}

impl BudgetTracker {
    /// Creates a tracker that knows nothing of the day's usage until `refresh` is called.
    pub fn new(team: &Name, submitter: &UserId, run: &Definition) -> Self {
        Self {
            budget: run.budget.clone(),
            key_limit: run.key_limit,
            team: team.clone(),
            submitter: submitter.clone(),
            day: DailyUsage::default(),
            charged_at_refresh: Amount::default(),
        }
    }

    /// Reads the day's usage again. All of `charged` must be committed already.
    pub async fn refresh(&mut self, store: &Store, charged: Amount) -> Result<(), store::Error> {
        self.day =
            store::retry(|| store.daily_usage(&self.team, &self.submitter, Timestamp::now()))
                .await?;
        self.charged_at_refresh = charged;
        Ok(())
    }

    /// Returns the run's own limits, and then the daily limits of its key or else its team.
    pub fn limits(&self) -> [Quota; 2] {
        [self.budget.quota(), self.key_limit.or(self.day.team_limit)]
    }

    /// Returns how much the run may still cost under its own budget.
    pub fn cost_left(&self, charged: Amount) -> Option<Usd> {
        Some(self.budget.cost_usd?.minus(charged.known_cost_usd))
    }

    /// Describes the daily limit that is used up, if there is one. No agent may start then.
    pub fn exhausted_daily_limit(&self) -> Option<String> {
        self.exceeded_daily_limit(self.charged_at_refresh.plus(SMALLEST_CHARGE))
    }

    /// Returns the fact that ends the run, if the run has passed a limit or a limit can no longer
    /// be enforced.
    pub fn breach(&self, run: &Run) -> Option<Fact> {
        self.breach_after(run, Amount::default())
    }

    /// Like `breach`, but a limit that has been reached exactly counts too.
    pub fn breach_by_next_call(&self, run: &Run) -> Option<Fact> {
        self.breach_after(run, SMALLEST_CHARGE)
    }

    fn breach_after(&self, run: &Run, further: Amount) -> Option<Fact> {
        let abort = |reason, message| Some(Fact::Aborted { reason, message });
        let meter = run.meter();
        let charged = meter.charged();
        let total = charged.plus(further);
        if let Some(limit) = self.budget.tokens.map(|limit| limit.get())
            && total.tokens > limit
        {
            let used = charged.tokens;
            let advice = resume_advice("--max-tokens");
            let message =
                format!("the run has used {used} tokens, and its limit is {limit}; {advice}");
            return abort(Abort::TokenLimit, message);
        }
        if let Some(limit) = self.budget.cost_usd
            && total.known_cost_usd > limit
        {
            let cost = charged.known_cost_usd;
            let advice = resume_advice("--max-cost");
            let message = format!("the run has cost {cost}, and its limit is {limit}; {advice}");
            return abort(Abort::CostLimit, message);
        }
        if !run.has_agent_turns() {
            // The remaining work, such as a delivery, costs nothing.
            return None;
        }
        if let Some(exceeded) = self.exceeded_daily_limit(total) {
            let message =
                format!("{exceeded}; resume the run after midnight UTC, or with a higher limit");
            return abort(Abort::DailyLimit, message);
        }
        let [own, daily] = self.limits();
        let limits = own.or(daily);
        if let Some(AgentUsage { node, .. }) = limits.tokens.and(meter.first_without_tokens()) {
            let message = format!(
                "`{node}` did not report its usage, so the token limit cannot be enforced; fix its \
                 agent, then resume the run"
            );
            return abort(Abort::UsageUnknown, message);
        }
        let AgentUsage { node, agent, .. } = limits.cost_usd.and(meter.first_without_cost())?;
        let message = format!(
            "the cost of `{node}` is unknown, so the cost limit cannot be enforced; resume the \
             run, or first have the operator add `{}` to the target's `--prices`",
            agent.model
        );
        abort(Abort::UsageUnknown, message)
    }

    /// Returns when the run's time is up, and the fact that ends it then.
    pub fn deadline(&self, started_at: Timestamp) -> Option<(Timestamp, Fact)> {
        let limit = self.budget.time.as_ref()?;
        let advice = resume_advice("--max-time");
        let fact = Fact::Aborted {
            reason: Abort::TimeLimit,
            message: format!("the run has reached its time limit of {limit}; {advice}"),
        };
        Some((started_at.plus(limit.get()), fact))
    }

    fn exceeded_daily_limit(&self, charged: Amount) -> Option<String> {
        let since_refresh = charged.minus(self.charged_at_refresh);
        let day = &self.day;
        let daily_limits = [
            (
                "key",
                self.submitter.name().as_str(),
                self.key_limit,
                day.by_key,
            ),
            ("team", self.team.as_str(), day.team_limit, day.by_team),
        ];
        for (kind, name, mut exceeded, used) in daily_limits {
            let used = used.plus(since_refresh);
            exceeded.tokens.take_if(|limit| used.tokens <= limit.get());
            exceeded
                .cost_usd
                .take_if(|limit| used.known_cost_usd <= *limit);
            if !exceeded.is_empty() {
                return Some(format!(
                    "the {kind} `{name}` has used up its daily limit of {exceeded}"
                ));
            }
        }
        None
    }
}

fn resume_advice(flag: &str) -> String {
    format!(
        "`zeroshot resume` continues with a new budget of the same size, or with another `{flag}`"
    )
}
