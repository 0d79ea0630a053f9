//! What a run's agents have used.

use std::collections::BTreeMap;

use zeroshot_ledger::{Decision, Turn, UsageReport};
use zeroshot_protocol::approval::AnsweringAgent;
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::usage::{AgentUsage, Amount, Usage, Usd};

#[derive(Default)]
pub struct Meter {
    open: BTreeMap<ExecutionId, UsageSample>,
    closed: Vec<AgentUsage>,
    /// Of the closed ones, and of agents that were lost before they said anything.
    settled: Option<Usage>,
    charged: Amount,
    /// Places among the closed ones.
    first_uncounted: Option<usize>,
    first_unpriced: Option<usize>,
}

/// One execution's part of one conversation.
struct UsageSample {
    part: AgentUsage,
    /// The conversation's usage when the part began, and now.
    before: Usage,
    now: Usage,
    charged: Usd,
    is_cost_due: bool,
}

impl Meter {
    /// `None` until an agent has worked.
    pub fn total(&self) -> Option<Usage> {
        let open = self.open.values().map(|reading| reading.part.usage);
        self.settled.into_iter().chain(open).reduce(Usage::plus)
    }

    pub fn charged(&self) -> Amount {
        self.charged
    }

    pub fn parts(&self) -> Vec<AgentUsage> {
        let open = self.open.values().map(|reading| &reading.part);
        let mut parts: Vec<_> = self.closed.iter().chain(open).cloned().collect();
        parts.sort_by_key(|part| part.execution);
        parts
    }

    /// An agent that answered without saying what it used.
    pub fn uncounted(&self) -> Option<&AgentUsage> {
        self.closed.get(self.first_uncounted?)
    }

    /// An agent that has worked at a cost that will never be known.
    pub fn unpriced(&self) -> Option<&AgentUsage> {
        let told = self
            .open
            .values()
            .filter(|reading| !reading.is_cost_due)
            .map(|reading| &reading.part);
        let mut unpriced =
            told.filter(|part| part.usage.cost_usd.is_none() && part.usage.tokens.total() > 0);
        self.first_unpriced
            .and_then(|place| self.closed.get(place))
            .or_else(|| unpriced.next())
    }

    /// Returns the charge for what is new.
    pub(super) fn on_line(
        &mut self,
        turn: &Turn,
        agent: &AnsweringAgent,
        UsageReport {
            usage: now,
            is_cost_due,
        }: UsageReport,
    ) -> Option<Decision> {
        let (execution, before) = (turn.id.execution, turn.conversation.usage);
        let reading = self.open.entry(execution).or_insert_with(|| {
            let (node, agent, usage) = (turn.node.clone(), agent.clone(), Usage::default());
            let part = AgentUsage {
                execution,
                node,
                agent,
                answered: false,
                usage,
            };
            UsageSample {
                part,
                before,
                now: before,
                charged: Usd::default(),
                is_cost_due,
            }
        });
        // After a restart, a turn's output is read again from its start.
        if now.tokens.total() < reading.now.tokens.total() {
            return None;
        }
        let tokens = now.tokens.minus(reading.now.tokens);
        (reading.now, reading.part.usage) = (now, now.since(reading.before));
        reading.is_cost_due = is_cost_due;
        let known_cost = reading
            .part
            .usage
            .cost_usd
            .unwrap_or_default()
            .minus(reading.charged);
        reading.charged = reading.charged.plus(known_cost);
        let added = Amount {
            tokens: tokens.total(),
            known_cost_usd: known_cost,
        };
        self.charged = self.charged.plus(added);
        (added != Amount::default()).then_some(Decision::Charge { tokens, known_cost })
    }

    pub(super) fn of_conversation(&self, execution: ExecutionId) -> Option<Usage> {
        self.open.get(&execution).map(|reading| reading.now)
    }

    /// Notes that an agent vanished, and may have used more than it said.
    pub(super) fn lose(&mut self, execution: ExecutionId) {
        match self.open.get_mut(&execution) {
            Some(reading) => reading.part.usage.complete = false,
            None => self.settle(Usage {
                cost_usd: None,
                complete: false,
                ..Usage::default()
            }),
        }
    }

    pub(super) fn close(&mut self, execution: ExecutionId, answered: bool) {
        let Some(UsageSample { part, .. }) = self.open.remove(&execution) else {
            return;
        };
        let (usage, place) = (part.usage, self.closed.len());
        if answered && !usage.complete && usage.tokens.total() == 0 {
            self.first_uncounted.get_or_insert(place);
        }
        if usage.cost_usd.is_none() && (answered || usage.tokens.total() > 0) {
            self.first_unpriced.get_or_insert(place);
        }
        self.settle(usage);
        self.closed.push(AgentUsage { answered, ..part });
    }

    fn settle(&mut self, usage: Usage) {
        self.settled = Some(self.settled.unwrap_or_default().plus(usage));
    }
}
