//! Adds up the tokens and the cost of a conversation, however its CLI reports them.

use std::collections::HashMap;

use zeroshot_protocol::usage::{Tokens, Usage, Usd};

use crate::prices::Price;

/// One usage report from a CLI. The CLIs differ in the period that a report covers.
#[derive(Debug, PartialEq)]
pub enum UsageSample {
    /// The usage since the previous delta.
    Delta(Tokens, Option<Usd>),
    /// The running total of the model call with this id, or of the latest call if there is no id.
    CallTotal(Option<String>, Tokens),
    TurnTotal(Tokens),
    /// The total of all turns of the conversation.
    ConversationTotal(Tokens, Option<Usd>),
}

/// Subtracts the cached tokens from the input tokens, for a CLI that counts them in both.
pub fn exclude_cached_from_input(tokens: Tokens) -> Tokens {
    let input_tokens = tokens
        .input_tokens
        .saturating_sub(tokens.cache_read_input_tokens)
        .saturating_sub(tokens.cache_creation_input_tokens);
    Tokens {
        input_tokens,
        ..tokens
    }
}

pub struct UsageAccumulator {
    earlier_turns: Usage,
    /// The operator's price for the model, which overrides any cost that the CLI reports.
    price: Option<Price>,
    /// The model's list price, which applies while the CLI reports no cost.
    pub list_price: Option<Price>,
    /// The usage of this turn, or `None` until there is a sample of it.
    turn: Option<Usage>,
    call_totals: HashMap<String, Tokens>,
    latest_call_id: String,
    conversation_total: Option<(Tokens, Option<Usd>)>,
}

impl UsageAccumulator {
    pub fn new(earlier_turns: Usage, price: Option<Price>) -> Self {
        Self {
            earlier_turns,
            price,
            list_price: None,
            turn: None,
            call_totals: HashMap::new(),
            latest_call_id: String::new(),
            conversation_total: None,
        }
    }

    pub fn set_price(&mut self, price: Price) {
        self.price = Some(price);
    }

    pub fn has_samples(&self) -> bool {
        self.turn.is_some() || self.conversation_total.is_some()
    }

    /// Returns true if the CLI has reported calls without their cost, and has yet to report the
    /// conversation's total, which includes the cost.
    pub fn is_cost_due(&self) -> bool {
        !self.call_totals.is_empty() && self.conversation_total.is_none()
    }

    pub fn add(&mut self, sample: UsageSample) {
        let so_far = self.turn.unwrap_or_default();
        let (tokens, cost_usd) = match sample {
            UsageSample::Delta(tokens, cost) => (tokens, cost),
            UsageSample::CallTotal(id, tokens) => (self.update_call(id, tokens), None),
            UsageSample::TurnTotal(tokens) => (tokens.minus(so_far.tokens), None),
            UsageSample::ConversationTotal(tokens, cost) => {
                self.conversation_total = Some((tokens, cost));
                return;
            }
        };
        self.turn = Some(so_far.plus(Usage {
            tokens,
            cost_usd,
            complete: true,
        }));
    }

    /// Records a call's running total, and returns how much it has grown.
    fn update_call(&mut self, id: Option<String>, tokens: Tokens) -> Tokens {
        if let Some(id) = id {
            self.latest_call_id = id;
        }
        let id = self.latest_call_id.clone();
        let total = self.call_totals.entry(id).or_default();
        let growth = tokens.minus(*total);
        *total = total.at_least(tokens);
        growth
    }

    /// Returns the usage of the conversation, including this turn. `is_turn_complete` means that
    /// every model call of the turn has been counted.
    pub fn total(&self, is_turn_complete: bool) -> Usage {
        let mut usage = self.earlier_turns.plus(self.turn.unwrap_or_default());
        usage.complete &= is_turn_complete;
        if let Some((tokens, cost)) = self.conversation_total {
            // If the CLI was killed in an earlier turn, its total may lack that turn.
            let covers_all_turns =
                tokens.total() >= usage.tokens.total() || self.earlier_turns.cost_usd.is_some();
            usage.cost_usd = cost.filter(|_| covers_all_turns);
            usage.complete |= covers_all_turns;
            usage.tokens = usage.tokens.at_least(tokens);
        }
        let list_price = self.list_price.filter(|_| usage.cost_usd.is_none());
        if let Some(price) = list_price {
            // The earlier turns keep their cost, which the CLI may have reported.
            let earlier = self.earlier_turns;
            usage.cost_usd = Some(match earlier.cost_usd {
                Some(cost) => cost.plus(price.cost_of(usage.tokens.minus(earlier.tokens))),
                None => price.cost_of(usage.tokens),
            });
        }
        if let Some(price) = self.price {
            usage.cost_usd = Some(price.cost_of(usage.tokens));
        }
        if !is_turn_complete && !self.has_samples() {
            usage.cost_usd = None;
        }
        usage
    }
}
