//! Adds up the tokens and the cost that a run's agents have used.

use std::collections::BTreeMap;

use zeroshot_ledger::{CostChange, Decision, RecordedFact, Turn, UsageReport, history};
use zeroshot_protocol::approval::AnsweringAgent;
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::{AgentUsage, Amount, Usage, Usd};

/// The usage of one run. It has an entry for each execution and conversation, so an execution that
/// switches to a fallback agent has two.
#[derive(Default)]
pub struct UsageMeter {
    /// The entries that can still grow.
    open: BTreeMap<ExecutionId, OpenEntry>,
    closed: Vec<AgentUsage>,
    /// The total of the closed entries, and of agents that were lost before their first report.
    closed_total: Option<Usage>,
    /// The total of all `Charge` decisions so far.
    charged: Amount,
    /// The index in `closed` of the entry that [`Self::uncounted`] returns.
    first_without_tokens: Option<usize>,
    /// The index in `closed` of the entry that [`Self::unpriced`] returns.
    first_without_cost: Option<usize>,
}

/// One execution's share of a conversation. A report gives the total of the whole conversation,
/// which may have begun in an earlier execution.
struct OpenEntry {
    share: AgentUsage,
    /// The conversation's total when this execution joined it.
    initial_total: Usage,
    /// The conversation's total in the latest report.
    latest_total: Usage,
    began_at: Timestamp,
    charged_cost: Usd,
    /// The share's latest known cost, and how many tokens it was for.
    priced: Amount,
    /// The known cost and the tokens without a price, as the charges have passed them on.
    reported_cost: Usd,
    reported_unpriced: u64,
    /// Whether an unknown cost may still be reported.
    is_cost_due: bool,
}

impl OpenEntry {
    fn take_cost_change(&mut self) -> CostChange {
        let cost = self.priced.known_cost_usd;
        let unpriced = self
            .share
            .usage
            .tokens
            .total()
            .saturating_sub(self.priced.tokens);
        let earlier_cost = std::mem::replace(&mut self.reported_cost, cost);
        let earlier_unpriced = std::mem::replace(&mut self.reported_unpriced, unpriced);
        CostChange {
            model: self.share.agent.model.clone(),
            began_at: self.began_at,
            billionths: cost.billionths.cast_signed() - earlier_cost.billionths.cast_signed(),
            unpriced_tokens: unpriced.cast_signed() - earlier_unpriced.cast_signed(),
        }
    }
}

impl UsageMeter {
    /// Returns a meter with the usage that `history` records, in which every entry is closed.
    pub(super) fn from_history(history: &[RecordedFact]) -> Self {
        let mut meter = Self::default();
        for entry in history::agent_usage(history) {
            meter.add_closed(entry);
        }
        for decision in history.iter().flat_map(|recorded| &recorded.decisions) {
            if let Decision::Charge {
                tokens, known_cost, ..
            } = decision
            {
                meter.charged = meter.charged.plus(Amount {
                    tokens: tokens.total(),
                    known_cost_usd: *known_cost,
                });
            }
        }
        meter
    }

    /// Returns the run's total usage, or `None` until an agent has worked.
    pub fn total(&self) -> Option<Usage> {
        let open = self.open.values().map(|entry| entry.share.usage);
        self.closed_total
            .into_iter()
            .chain(open)
            .reduce(Usage::plus)
    }

    /// Returns the tokens and the known cost that count against budgets.
    pub fn charged(&self) -> Amount {
        self.charged
    }

    /// Returns all entries, in the order of their executions.
    pub fn entries(&self) -> Vec<AgentUsage> {
        let open = self.open.values().map(|entry| &entry.share);
        let mut entries: Vec<_> = self.closed.iter().chain(open).cloned().collect();
        entries.sort_by_key(|entry| entry.execution);
        entries
    }

    /// Returns the first agent that answered without reporting its tokens.
    pub fn first_without_tokens(&self) -> Option<&AgentUsage> {
        self.closed.get(self.first_without_tokens?)
    }

    /// Returns the first agent that has worked at a cost that will never be known.
    pub fn first_without_cost(&self) -> Option<&AgentUsage> {
        if let Some(index) = self.first_without_cost {
            return self.closed.get(index);
        }
        self.open
            .values()
            .filter(|entry| !entry.is_cost_due)
            .map(|entry| &entry.share)
            .find(|share| share.usage.cost_usd.is_none() && share.usage.tokens.total() > 0)
    }

    /// Records a usage report, and returns a charge for whatever is new in it.
    pub(super) fn record(
        &mut self,
        now: Timestamp,
        turn: &Turn,
        agent: &AnsweringAgent,
        report: UsageReport,
    ) -> Option<Decision> {
        let execution = turn.id.execution;
        let entry = self.open.entry(execution).or_insert_with(|| OpenEntry {
            share: AgentUsage {
                execution,
                node: turn.node.clone(),
                agent: agent.clone(),
                answered: false,
                usage: Usage::default(),
            },
            initial_total: turn.conversation.usage,
            latest_total: turn.conversation.usage,
            began_at: now,
            charged_cost: Usd::default(),
            priced: Amount::default(),
            reported_cost: Usd::default(),
            reported_unpriced: 0,
            is_cost_due: report.is_cost_due,
        });
        // After a restart, a turn's output is read again from its start, so old reports repeat.
        if report.usage.tokens.total() < entry.latest_total.tokens.total() {
            return None;
        }
        let new_tokens = report.usage.tokens.minus(entry.latest_total.tokens);
        entry.latest_total = report.usage;
        // A later report may name the model that answered in place of the configured one.
        entry.share.agent = agent.clone();
        entry.share.usage = report.usage.since(entry.initial_total);
        entry.is_cost_due = report.is_cost_due;
        let known_cost = entry.share.usage.cost_usd.unwrap_or_default();
        let new_cost = known_cost.minus(entry.charged_cost);
        entry.charged_cost = entry.charged_cost.plus(new_cost);

        let added = Amount {
            tokens: new_tokens.total(),
            known_cost_usd: new_cost,
        };
        self.charged = self.charged.plus(added);
        if let Some(known_cost_usd) = entry.share.usage.cost_usd {
            let tokens = entry.share.usage.tokens.total();
            entry.priced = Amount {
                tokens,
                known_cost_usd,
            };
        }
        let has_fallen = entry.priced.known_cost_usd < entry.reported_cost;
        (added != Amount::default() || has_fallen).then(|| Decision::Charge {
            tokens: new_tokens,
            known_cost: new_cost,
            change: Some(entry.take_cost_change()),
        })
    }

    /// Returns the latest reported total of the execution's conversation.
    pub(super) fn conversation_usage(&self, execution: ExecutionId) -> Option<Usage> {
        self.open.get(&execution).map(|entry| entry.latest_total)
    }

    /// Records that an agent was lost, so that it may have used more than it reported.
    pub(super) fn mark_incomplete(&mut self, execution: ExecutionId) {
        match self.open.get_mut(&execution) {
            Some(entry) => entry.share.usage.complete = false,
            None => self.add_to_closed_total(Usage {
                cost_usd: None,
                complete: false,
                ..Usage::default()
            }),
        }
    }

    /// Closes the entry of an agent that gave the execution's answer.
    pub(super) fn close_answered(&mut self, execution: ExecutionId) {
        if let Some(entry) = self.open.get_mut(&execution) {
            entry.share.answered = true;
        }
        self.close(execution);
    }

    /// Closes the execution's open entry, if it has one.
    pub(super) fn close(&mut self, execution: ExecutionId) {
        if let Some(entry) = self.open.remove(&execution) {
            self.add_closed(entry.share);
        }
    }

    fn add_closed(&mut self, share: AgentUsage) {
        let usage = share.usage;
        let index = self.closed.len();
        if share.answered && !usage.complete && usage.tokens.total() == 0 {
            self.first_without_tokens.get_or_insert(index);
        }
        if usage.cost_usd.is_none() && (share.answered || usage.tokens.total() > 0) {
            self.first_without_cost.get_or_insert(index);
        }
        self.add_to_closed_total(usage);
        self.closed.push(share);
    }

    fn add_to_closed_total(&mut self, usage: Usage) {
        self.closed_total = Some(self.closed_total.unwrap_or_default().plus(usage));
    }
}
