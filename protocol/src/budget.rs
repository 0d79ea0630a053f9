//! Limits on the tokens, money and time that runs may use.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::graph::Count;
use crate::text::checked_text;
use crate::usage::Usd;

checked_text!(
    /// A duration.
    Span,
    "a time such as `90s`, `20m` or `2h`",
    |text| {
        text.len() <= 64 && humantime::parse_duration(text).is_ok_and(|span| !span.is_zero())
    }
);

/// The limits of one run. A run that exceeds any of them is stopped, and can be resumed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Budget {
    /// The maximum number of tokens of all kinds, including cached ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<Count>,
    /// The maximum cost, in US dollars.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<Usd>,
    /// The maximum duration, counted from when the run leaves the queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Span>,
}

/// A limit on the tokens and money that agents use. The quota of a key or a team applies to each
/// day, in UTC.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Quota {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<Count>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<Usd>,
}

impl Span {
    pub fn get(&self) -> Duration {
        humantime::parse_duration(self.as_str()).unwrap_or_default()
    }
}

impl Budget {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn quota(&self) -> Quota {
        Quota {
            tokens: self.tokens,
            cost_usd: self.cost_usd,
        }
    }

    /// Fills in the limits that this budget lacks from `other`.
    pub fn or(self, other: &Self) -> Self {
        let Quota { tokens, cost_usd } = self.quota().or(other.quota());
        Self {
            tokens,
            cost_usd,
            time: self.time.or(other.time.clone()),
        }
    }

    /// Returns true if this budget sets a limit higher than the one that `other` sets.
    pub fn raises(&self, other: &Self) -> bool {
        fn is_above<T: PartialOrd>(ours: Option<T>, theirs: Option<T>) -> bool {
            theirs.is_some() && ours > theirs
        }
        is_above(self.tokens, other.tokens)
            || is_above(self.cost_usd, other.cost_usd)
            || is_above(
                self.time.as_ref().map(Span::get),
                other.time.as_ref().map(Span::get),
            )
    }
}

impl Quota {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Fills in the limits that this quota lacks from `other`.
    pub fn or(self, other: Self) -> Self {
        Self {
            tokens: self.tokens.or(other.tokens),
            cost_usd: self.cost_usd.or(other.cost_usd),
        }
    }
}

impl std::fmt::Display for Quota {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let tokens = self.tokens.map(|tokens| format!("{} tokens", tokens.get()));
        let limits = tokens
            .into_iter()
            .chain(self.cost_usd.map(|cost| cost.to_string()));
        formatter.write_str(&limits.collect::<Vec<_>>().join(" and "))
    }
}
