//! What agents have used, in tokens and in money.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::agent::AnsweringAgent;
use crate::ids::{ExecutionId, RunId};
use crate::text::{InvalidValue, Name};

/// The maximum token count. The released client rejects an integer that JavaScript cannot represent
/// exactly.
pub const MAX_TOKEN_COUNT: u64 = (1 << 53) - 1;
const BILLION: f64 = 1e9;

/// Token counts by kind. Each token belongs to exactly one of the four counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Tokens {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_input_tokens: u64,
    pub cache_creation_input_tokens: u64,
}

/// An amount in US dollars.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "f64", into = "f64")]
pub struct Usd {
    /// The amount is kept as an integer, so that sums are exact.
    pub billionths: u64,
}

/// The tokens that agents have used, and their cost.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    #[serde(flatten)]
    pub tokens: Tokens,
    /// The cost. Null if any part of it is unknown.
    pub cost_usd: Option<Usd>,
    /// False if the real usage may be higher, for example because an agent is still working or was
    /// stopped.
    pub complete: bool,
}

/// The usage that counts against a limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Amount {
    pub tokens: u64,
    /// The sum of the costs that are known.
    pub known_cost_usd: Usd,
}

/// The usage of a run, in total and for each execution.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunUsage {
    pub run_id: RunId,
    pub total: Usage,
    /// One entry for each conversation. An execution has several, for example, after a fallback.
    pub executions: Vec<AgentUsage>,
}

/// The usage of one agent conversation in one execution.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AgentUsage {
    pub execution: ExecutionId,
    pub node: Name,
    pub agent: AnsweringAgent,
    /// Whether this agent gave the execution's answer.
    pub answered: bool,
    #[serde(flatten)]
    pub usage: Usage,
}

impl Tokens {
    pub fn total(self) -> u64 {
        let cached = self
            .cache_read_input_tokens
            .saturating_add(self.cache_creation_input_tokens);
        self.input_tokens
            .saturating_add(self.output_tokens)
            .saturating_add(cached)
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine_counts(other, u64::saturating_add)
    }

    pub fn minus(self, other: Self) -> Self {
        self.combine_counts(other, u64::saturating_sub)
    }

    /// Returns the higher value of each count.
    pub fn at_least(self, other: Self) -> Self {
        self.combine_counts(other, u64::max)
    }

    fn combine_counts(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        let field = |read: fn(Self) -> u64| combine(read(self), read(other)).min(MAX_TOKEN_COUNT);
        Self {
            input_tokens: field(|tokens| tokens.input_tokens),
            output_tokens: field(|tokens| tokens.output_tokens),
            cache_read_input_tokens: field(|tokens| tokens.cache_read_input_tokens),
            cache_creation_input_tokens: field(|tokens| tokens.cache_creation_input_tokens),
        }
    }
}

impl Usd {
    const MAX: Self = Self {
        billionths: 1_000_000 * BILLION as u64,
    };
    const RULE: &str = "a number of US dollars, from 0 to 1,000,000";

    pub fn of_billionths(billionths: u64) -> Self {
        Self { billionths }.min(Self::MAX)
    }

    pub fn plus(self, other: Self) -> Self {
        Self::of_billionths(self.billionths.saturating_add(other.billionths))
    }

    pub fn minus(self, other: Self) -> Self {
        Self::of_billionths(self.billionths.saturating_sub(other.billionths))
    }
}

impl TryFrom<f64> for Usd {
    type Error = InvalidValue;

    fn try_from(dollars: f64) -> Result<Self, InvalidValue> {
        if !(0.0..=Self::MAX.into()).contains(&dollars) {
            return Err(InvalidValue::new(dollars, Self::RULE));
        }
        Ok(Self {
            billionths: (dollars * BILLION).round() as u64,
        })
    }
}

impl From<Usd> for f64 {
    fn from(usd: Usd) -> Self {
        usd.billionths as f64 / BILLION
    }
}

impl std::str::FromStr for Usd {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let dollars = text.trim_start_matches('$').parse::<f64>();
        dollars
            .map_err(|_| InvalidValue::new(text, Self::RULE))?
            .try_into()
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A small sum gets three significant digits, because it would otherwise read as $0.00.
        let decimals = 11 - self.billionths.checked_ilog10().unwrap_or(9).clamp(2, 9) as usize;
        let digits = format!("{:.decimals$}", f64::from(*self));
        let length = digits
            .trim_end_matches('0')
            .len()
            .max(digits.len() + 2 - decimals);
        write!(formatter, "${}", &digits[..length])
    }
}

impl Default for Usage {
    /// Returns a usage that is known to be zero.
    fn default() -> Self {
        Self {
            tokens: Tokens::default(),
            cost_usd: Some(Usd::default()),
            complete: true,
        }
    }
}

impl Usage {
    pub fn plus(self, other: Self) -> Self {
        Self {
            tokens: self.tokens.plus(other.tokens),
            cost_usd: self
                .cost_usd
                .zip(other.cost_usd)
                .map(|(ours, theirs)| ours.plus(theirs)),
            complete: self.complete && other.complete,
        }
    }

    /// Returns the usage that was added after `earlier`.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            tokens: self.tokens.minus(earlier.tokens),
            cost_usd: self
                .cost_usd
                .zip(earlier.cost_usd)
                .map(|(now, then)| now.minus(then)),
            ..self
        }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cost = self
            .cost_usd
            .map_or("at an unknown cost".into(), |cost| format!("for {cost}"));
        match (self.complete, self.tokens.total()) {
            (true, tokens) => write!(formatter, "{tokens} tokens, {cost}"),
            (false, 0) => write!(formatter, "an unknown number of tokens"),
            (false, tokens) => write!(formatter, "at least {tokens} tokens, {cost}"),
        }
    }
}

impl Amount {
    pub fn plus(self, other: Self) -> Self {
        Self {
            tokens: self.tokens.saturating_add(other.tokens),
            known_cost_usd: self.known_cost_usd.plus(other.known_cost_usd),
        }
    }

    pub fn minus(self, other: Self) -> Self {
        Self {
            tokens: self.tokens.saturating_sub(other.tokens),
            known_cost_usd: self.known_cost_usd.minus(other.known_cost_usd),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_is_shown_in_cents_or_to_three_figures() {
        let shown = [
            "0",
            "$5",
            "1234.567",
            "0.5",
            "0.0012",
            "0.00123456",
            "0.000000001",
        ]
        .map(|text| text.parse::<Usd>().unwrap().to_string());
        assert_eq!(
            shown,
            [
                "$0.00",
                "$5.00",
                "$1234.57",
                "$0.50",
                "$0.0012",
                "$0.00123",
                "$0.000000001"
            ]
        );
        for wrong in ["-1", "NaN", "inf", "1e7", "five"] {
            assert!(wrong.parse::<Usd>().is_err(), "{wrong}");
        }
    }
}
