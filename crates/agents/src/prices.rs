//! A model's price, and what a number of tokens costs at it.

use serde::Deserialize;
use zeroshot_protocol::usage::{Tokens, Usd};

/// A model's price for one million tokens. Cached tokens cost as much as input tokens, unless they
/// have a price of their own.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Price {
    pub(crate) input: Usd,
    pub(crate) output: Usd,
    pub(crate) cache_read: Option<Usd>,
    pub(crate) cache_write: Option<Usd>,
}

impl Price {
    pub fn cost_of(self, tokens: Tokens) -> Usd {
        let cache_read = self.cache_read.unwrap_or(self.input);
        let cache_write = self.cache_write.unwrap_or(self.input);
        let parts = [
            (tokens.input_tokens, self.input),
            (tokens.output_tokens, self.output),
            (tokens.cache_read_input_tokens, cache_read),
            (tokens.cache_creation_input_tokens, cache_write),
        ];
        let sum: u128 = parts
            .iter()
            .map(|(count, price)| u128::from(*count) * u128::from(price.billionths))
            .sum();
        Usd::of_billionths(sum.div_ceil(1_000_000).try_into().unwrap_or(u64::MAX))
    }
}
