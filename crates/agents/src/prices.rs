//! What models cost: the operator's prices, and Anthropic's list prices.

use serde::Deserialize;
use zeroshot_protocol::usage::{Tokens, Usd};

/// Anthropic's prices in cents for a million input, output and cached tokens, by what follows
/// `claude-` in a model's id.
const LIST_PRICES: [(&str, [u64; 3]); 21] = [
    ("fable-5", [1000, 5000, 100]),
    ("fable-5-1", [1000, 5000, 25]),
    ("fable-5-2", [800, 4000, 20]),
    ("haiku-4-5", [100, 500, 10]),
    (TIERED_MODEL, [10, 50, 1]),
    ("opus-4", [1500, 7500, 150]),
    ("opus-4-0", [1500, 7500, 150]),
    ("opus-4-1", [1500, 7500, 150]),
    ("opus-4-5", [500, 2500, 50]),
    ("opus-4-6", [500, 2500, 50]),
    ("opus-4-7", [500, 2500, 50]),
    ("opus-4-8", [500, 2500, 50]),
    ("opus-5", [500, 2500, 50]),
    ("opus-5-5", [400, 2000, 20]),
    ("opus-5-6", [400, 2000, 20]),
    ("sonnet-4", [300, 1500, 30]),
    ("sonnet-4-5", [300, 1500, 30]),
    ("sonnet-4-6", [300, 1500, 30]),
    ("sonnet-5", [200, 1000, 20]),
    ("sonnet-5-5", [200, 1000, 10]),
    ("sonnet-5-6", [200, 1000, 10]),
];
/// With a longer prompt than `TIER_TOKENS`, this model costs `TIER_FACTOR` times as much.
const TIERED_MODEL: &str = "haiku-5-5";
const TIER_TOKENS: u64 = 100_000;
const TIER_FACTOR: u64 = 5;
/// Claude Code resolves each of these to one of the listed models.
const ALIASES: [&str; 4] = ["fable", "haiku", "opus", "sonnet"];
const BILLIONTHS_PER_CENT: u64 = 10_000_000;

/// A model's price for one million tokens. Cached tokens cost as much as input tokens, unless they
/// have a price of their own.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Price {
    input: Usd,
    output: Usd,
    cache_read: Option<Usd>,
    cache_write: Option<Usd>,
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

pub fn has_list_price(model: &str) -> bool {
    let alias = model.trim_end_matches("[1m]");
    ALIASES.contains(&alias) || find_list_price(model).is_some()
}

/// Returns the cost of one call at Anthropic's list price. `long_cache_writes` is the part of the
/// tokens that was written to the cache for an hour, and not for five minutes.
pub fn list_cost(model: &str, tokens: Tokens, long_cache_writes: u64) -> Option<Usd> {
    let (name, cents) = find_list_price(model)?;
    let prompt_tokens = tokens.total() - tokens.output_tokens;
    let is_higher_tier = name == TIERED_MODEL && prompt_tokens > TIER_TOKENS;
    let factor = if is_higher_tier { TIER_FACTOR } else { 1 };
    let [input, output, cache_read] = cents.map(|cents| cents * factor * BILLIONTHS_PER_CENT);
    let with_writes_at = |cache_write| Price {
        input: Usd::of_billionths(input),
        output: Usd::of_billionths(output),
        cache_read: Some(Usd::of_billionths(cache_read)),
        cache_write: Some(Usd::of_billionths(cache_write)),
    };
    let long_writes = Tokens {
        cache_creation_input_tokens: long_cache_writes,
        ..Tokens::default()
    };
    let rest = with_writes_at(input * 5 / 4).cost_of(tokens.minus(long_writes));
    Some(rest.plus(with_writes_at(input * 2).cost_of(long_writes)))
}

/// Finds a model under any provider's id for it, such as `eu.anthropic.claude-sonnet-4-5-20250929-v1:0`
/// or `anthropic/claude-sonnet-4.5`.
fn find_list_price(model: &str) -> Option<(&'static str, [u64; 3])> {
    let (_, rest) = model.split_once("claude-")?;
    let mut parts = rest.split(['-', '.', '[', '@', ':']);
    let family = parts.next()?;
    let version = parts.take_while(|part| part.len() <= 2 && part.parse::<u8>().is_ok());
    let name = Vec::from_iter([family].into_iter().chain(version)).join("-");
    LIST_PRICES.into_iter().find(|(listed, _)| *listed == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dollars(model: &str, input: u64, written: u64, for_an_hour: u64) -> Option<f64> {
        let tokens = Tokens {
            input_tokens: input,
            cache_creation_input_tokens: written,
            ..Tokens::default()
        };
        list_cost(model, tokens, for_an_hour).map(f64::from)
    }

    #[test]
    fn a_model_is_found_under_each_providers_id_and_an_unknown_one_is_not_guessed() {
        for model in [
            "claude-sonnet-4-5",
            "claude-sonnet-4-20250514",
            "eu.anthropic.claude-sonnet-4-5-20250929-v1:0",
            "anthropic/claude-sonnet-4.6",
            "claude-sonnet-4-6[1m]",
        ] {
            assert_eq!(dollars(model, 1_000_000, 0, 0), Some(3.0), "{model}");
        }
        for model in ["claude-sonnet-4-9", "claude-opus", "claude-", "gpt-5"] {
            assert_eq!(dollars(model, 1, 0, 0), None, "{model}");
        }
    }

    #[test]
    fn cache_writes_and_long_prompts_cost_more() {
        assert_eq!(
            dollars("claude-sonnet-4-6", 0, 2_000_000, 1_000_000),
            Some(9.75)
        );
        assert_eq!(dollars("claude-haiku-5-5", 100_000, 0, 0), Some(0.01));
        assert_eq!(dollars("claude-haiku-5-5", 150_000, 0, 0), Some(0.075));
    }
}
