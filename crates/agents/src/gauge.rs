//! Adds up what a conversation has used, whichever way its CLI counts.

use std::collections::HashMap;

use serde::Deserialize;
use zeroshot_protocol::usage::{Tokens, Usage, Usd};

use super::event::UsageSample;

/// For a million tokens. Cached ones cost as much as input, unless they have a price.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Price {
    input: Usd,
    output: Usd,
    cache_read: Option<Usd>,
    cache_write: Option<Usd>,
}

pub struct UsageAccumulator {
    /// The conversation's, before this turn.
    earlier: Usage,
    /// The operator's, which goes before what the CLI says.
    price: Option<Price>,
    /// `None` until something is counted.
    turn: Option<Usage>,
    calls: HashMap<String, Tokens>,
    latest_call: String,
    conversation: Option<(Tokens, Option<Usd>)>,
}

impl Price {
    fn of(self, tokens: Tokens) -> Usd {
        let parts = [
            (tokens.input_tokens, self.input),
            (tokens.output_tokens, self.output),
            (
                tokens.cache_read_input_tokens,
                self.cache_read.unwrap_or(self.input),
            ),
            (
                tokens.cache_creation_input_tokens,
                self.cache_write.unwrap_or(self.input),
            ),
        ];
        let sum: u128 = parts
            .iter()
            .map(|(count, price)| u128::from(*count) * u128::from(price.billionths))
            .sum();
        Usd::of_billionths(sum.div_ceil(1_000_000).try_into().unwrap_or(u64::MAX))
    }
}

impl UsageAccumulator {
    pub fn new(earlier: Usage, price: Option<Price>) -> Self {
        let (turn, calls, latest_call, conversation) = Default::default();
        Self {
            earlier,
            price,
            turn,
            calls,
            latest_call,
            conversation,
        }
    }

    pub fn has_counted(&self) -> bool {
        self.turn.is_some() || self.conversation.is_some()
    }

    /// Whether the CLI counts calls without their cost, and has yet to give that for the conversation.
    pub fn is_cost_due(&self) -> bool {
        !self.calls.is_empty() && self.conversation.is_none()
    }

    pub fn read(&mut self, reading: UsageSample) {
        let so_far = self.turn.unwrap_or_default();
        let (tokens, cost_usd) = match reading {
            UsageSample::More(tokens, cost) => (tokens, cost),
            UsageSample::Call(id, tokens) => {
                id.into_iter().for_each(|id| self.latest_call = id);
                let known = self.calls.entry(self.latest_call.clone()).or_default();
                (
                    tokens.minus(std::mem::replace(known, known.at_least(tokens))),
                    None,
                )
            }
            UsageSample::Turn(tokens) => (tokens.minus(so_far.tokens), None),
            UsageSample::Conversation(tokens, cost) => {
                return self.conversation = Some((tokens, cost));
            }
        };
        self.turn = Some(so_far.plus(Usage {
            tokens,
            cost_usd,
            complete: true,
        }));
    }

    /// The conversation's, with this turn. `is_whole` if no call of the turn can have gone uncounted.
    pub fn usage(&self, is_whole: bool) -> Usage {
        let mut usage = self.earlier.plus(self.turn.unwrap_or_default());
        usage.complete &= is_whole;
        if let Some((tokens, cost)) = self.conversation {
            // A CLI that was killed forgets what that turn used.
            let has_all = tokens.total() >= usage.tokens.total() || self.earlier.cost_usd.is_some();
            usage.cost_usd = cost.filter(|_| has_all);
            usage.complete |= has_all;
            usage.tokens = usage.tokens.at_least(tokens);
        }
        let cost_usd = self
            .price
            .map(|price| price.of(usage.tokens))
            .or(usage.cost_usd);
        Usage {
            cost_usd: cost_usd.filter(|_| is_whole || self.has_counted()),
            ..usage
        }
    }
}
