//! The vendors' list prices for the usual models.
//!
//! Anthropic's are those that Claude Code 2.1.358 uses. OpenAI's and Google's are as LiteLLM 1.115.1
//! records them. When you update any, update `LIST_PRICES_DATE`.

use zeroshot_protocol::usage::{Tokens, Usd};

use crate::prices::Price;

pub const LIST_PRICES_DATE: &str = "2027-01-02";

/// Claude Code resolves each of these to one of the listed models.
const ALIASES: [&str; 4] = ["fable", "haiku", "opus", "sonnet"];

/// A model's id, and US dollars for a million input, output and cached tokens.
type Row = (&'static str, [f64; 3]);

/// Models that share their rules for caching and for long prompts.
struct Family {
    /// How many times the input price it costs to write to the cache.
    cache_write_factor: f64,
    long_prompts: Option<LongPrompts>,
    models: &'static [Row],
}

/// A call whose prompt has more than `tokens` costs this many times as much.
struct LongPrompts {
    tokens: u64,
    input_factor: f64,
    output_factor: f64,
}

const OPENAI_LONG_PROMPTS: LongPrompts = LongPrompts {
    tokens: 272_000,
    input_factor: 2.0,
    output_factor: 1.5,
};
/// How many times the input price it costs to write to the cache for an hour.
const LONG_CACHE_WRITE_FACTOR: f64 = 2.0;

const FAMILIES: [Family; 6] = [
    Family {
        cache_write_factor: 1.25,
        long_prompts: None,
        models: &[
            ("claude-fable-5", [10.0, 50.0, 1.0]),
            ("claude-fable-5-1", [10.0, 50.0, 0.25]),
            ("claude-fable-5-2", [8.0, 40.0, 0.2]),
            ("claude-haiku-4-5", [1.0, 5.0, 0.1]),
            ("claude-opus-4", [15.0, 75.0, 1.5]),
            ("claude-opus-4-0", [15.0, 75.0, 1.5]),
            ("claude-opus-4-1", [15.0, 75.0, 1.5]),
            ("claude-opus-4-5", [5.0, 25.0, 0.5]),
            ("claude-opus-4-6", [5.0, 25.0, 0.5]),
            ("claude-opus-4-7", [5.0, 25.0, 0.5]),
            ("claude-opus-4-8", [5.0, 25.0, 0.5]),
            ("claude-opus-5", [5.0, 25.0, 0.5]),
            ("claude-opus-5-5", [4.0, 20.0, 0.2]),
            ("claude-opus-5-6", [4.0, 20.0, 0.2]),
            ("claude-sonnet-4", [3.0, 15.0, 0.3]),
            ("claude-sonnet-4-5", [3.0, 15.0, 0.3]),
            ("claude-sonnet-4-6", [3.0, 15.0, 0.3]),
            ("claude-sonnet-5", [2.0, 10.0, 0.2]),
            ("claude-sonnet-5-5", [2.0, 10.0, 0.1]),
            ("claude-sonnet-5-6", [2.0, 10.0, 0.1]),
        ],
    },
    Family {
        cache_write_factor: 1.25,
        long_prompts: Some(LongPrompts {
            tokens: 100_000,
            input_factor: 5.0,
            output_factor: 5.0,
        }),
        models: &[("claude-haiku-5-5", [0.1, 0.5, 0.01])],
    },
    Family {
        cache_write_factor: 1.25,
        long_prompts: Some(OPENAI_LONG_PROMPTS),
        models: &[
            ("gpt-5.6", [5.0, 30.0, 0.5]),
            ("gpt-5.6-luna", [0.2, 1.2, 0.02]),
            ("gpt-5.6-sol", [5.0, 30.0, 0.5]),
            ("gpt-5.6-terra", [2.0, 12.0, 0.2]),
            ("gpt-6-astra", [10.0, 50.0, 1.0]),
            ("gpt-6-luna", [0.1, 0.5, 0.01]),
            ("gpt-6-sol", [2.0, 10.0, 0.2]),
            ("gpt-6.1-sol", [2.0, 10.0, 0.1]),
            ("gpt-6.1-terra", [1.0, 5.0, 0.05]),
            ("gpt-6.2-astra", [8.0, 40.0, 0.4]),
            ("gpt-6.2-sol", [2.0, 10.0, 0.1]),
            ("gpt-6.3-astra", [8.0, 40.0, 0.4]),
        ],
    },
    Family {
        cache_write_factor: 1.0,
        long_prompts: Some(OPENAI_LONG_PROMPTS),
        models: &[
            ("gpt-5.4", [2.5, 15.0, 0.25]),
            ("gpt-5.5", [5.0, 30.0, 0.5]),
        ],
    },
    Family {
        cache_write_factor: 1.0,
        long_prompts: Some(LongPrompts {
            tokens: 200_000,
            input_factor: 2.0,
            output_factor: 1.5,
        }),
        models: &[
            ("gemini-2.5-pro", [1.25, 10.0, 0.125]),
            ("gemini-3.1-pro-preview", [2.0, 12.0, 0.2]),
        ],
    },
    Family {
        cache_write_factor: 1.0,
        long_prompts: None,
        models: &[
            ("gemini-2.5-flash", [0.3, 2.5, 0.03]),
            ("gemini-3.5-flash", [1.5, 9.0, 0.15]),
            ("gemini-3.6-flash", [0.75, 3.75, 0.075]),
            ("gemini-3.7-flash", [0.75, 3.75, 0.075]),
            ("gemini-3.8-flash", [0.75, 3.75, 0.075]),
            ("gpt-4.1", [2.0, 8.0, 0.5]),
            ("gpt-4.1-mini", [0.4, 1.6, 0.1]),
            ("gpt-5", [1.25, 10.0, 0.125]),
            ("gpt-5-codex", [1.25, 10.0, 0.125]),
            ("gpt-5-mini", [0.25, 2.0, 0.025]),
            ("gpt-5-nano", [0.05, 0.4, 0.005]),
            ("gpt-5.1", [1.25, 10.0, 0.125]),
            ("gpt-5.1-codex", [1.25, 10.0, 0.125]),
            ("gpt-5.1-codex-max", [1.25, 10.0, 0.125]),
            ("gpt-5.1-codex-mini", [0.25, 2.0, 0.025]),
            ("gpt-5.2", [1.75, 14.0, 0.175]),
            ("gpt-5.2-codex", [1.75, 14.0, 0.175]),
            ("gpt-5.3-codex", [1.75, 14.0, 0.175]),
            ("gpt-5.4-mini", [0.75, 4.5, 0.075]),
            ("gpt-5.4-nano", [0.2, 1.25, 0.02]),
            ("o3", [2.0, 8.0, 0.5]),
            ("o4-mini", [1.1, 4.4, 0.275]),
        ],
    },
];

pub fn has_list_price(model: &str) -> bool {
    ALIASES.contains(&model.trim_end_matches("[1m]")) || find(model).is_some()
}

/// Returns a model's price for short prompts. It serves where only the total of many calls is known.
pub fn list_price(model: &str) -> Option<Price> {
    let (family, dollars) = find(model)?;
    Some(price_of(dollars, family.cache_write_factor))
}

/// Returns the cost of one call. `long_cache_writes` is the part of the tokens that was written to
/// the cache for an hour, and not for five minutes.
pub fn list_cost(model: &str, tokens: Tokens, long_cache_writes: u64) -> Option<Usd> {
    let (family, [input, output, cached]) = find(model)?;
    let prompt_tokens = tokens.total() - tokens.output_tokens;
    let dollars = match &family.long_prompts {
        Some(long) if prompt_tokens > long.tokens => [
            input * long.input_factor,
            output * long.output_factor,
            cached * long.input_factor,
        ],
        _ => [input, output, cached],
    };
    let long_writes = Tokens {
        cache_creation_input_tokens: long_cache_writes,
        ..Tokens::default()
    };
    let rest = price_of(dollars, family.cache_write_factor).cost_of(tokens.minus(long_writes));
    Some(rest.plus(price_of(dollars, LONG_CACHE_WRITE_FACTOR).cost_of(long_writes)))
}

fn price_of([input, output, cached]: [f64; 3], cache_write_factor: f64) -> Price {
    let usd = |dollars: f64| Usd::try_from(dollars).expect("a list price is a valid amount");
    Price {
        input: usd(input),
        output: usd(output),
        cache_read: Some(usd(cached)),
        cache_write: Some(usd(input * cache_write_factor)),
    }
}

fn find(model: &str) -> Option<(&'static Family, [f64; 3])> {
    let name = vendors_name(model);
    FAMILIES.iter().find_map(|family| {
        let (_, dollars) = family.models.iter().find(|(listed, _)| *listed == name)?;
        Some((family, *dollars))
    })
}

/// Removes what providers add to a model's name, as in `eu.anthropic.claude-sonnet-4-5-20250929-v1:0`,
/// `anthropic/claude-sonnet-4.5` or `openai/gpt-5.5-2026-04-23`.
fn vendors_name(model: &str) -> String {
    let is_number = |part: &str| part.parse::<u32>().is_ok();
    if let Some((_, rest)) = model.split_once("claude-") {
        let mut parts = rest.split(['-', '.', '[', '@', ':']);
        let family = parts.next();
        let version = parts.take_while(|part| part.len() <= 2 && is_number(part));
        return Vec::from_iter(["claude"].into_iter().chain(family).chain(version)).join("-");
    }
    let name = model
        .trim_start_matches("openai/")
        .trim_start_matches("google/");
    match Vec::from_iter(name.rsplitn(4, '-'))[..] {
        [day, month, year, undated] if [day, month, year].into_iter().all(is_number) => {
            undated.into()
        }
        _ => name.into(),
    }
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
        for model in ["gpt-5.5", "openai/gpt-5.5", "gpt-5.5-2026-04-23"] {
            assert_eq!(dollars(model, 100_000, 0, 0), Some(0.5), "{model}");
        }
        for model in [
            "claude-sonnet-4-9",
            "claude-opus",
            "claude-",
            "gpt-5.5-pro",
            "gpt-9",
        ] {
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
        assert_eq!(dollars("gpt-5.5", 300_000, 0, 0), Some(3.0));
    }
}
