//! Reports on what runs have cost.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::Name;
use crate::time::Timestamp;

/// What the rows of a report stand for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SpendGrouping {
    Team,
    #[default]
    User,
    Repository,
    Model,
    Day,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SpendParams {
    #[serde(default)]
    pub by: SpendGrouping,
    /// The report begins with the UTC day of this time. By default, it covers 30 days.
    pub since: Option<Timestamp>,
    /// The report ends with the UTC day of this time. The default is now.
    pub until: Option<Timestamp>,
    /// By default, an admin of the team `default` gets all teams, and anyone else their own.
    pub team: Option<Name>,
}

/// What runs have cost. Days are in order, and other rows have the most expensive first.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SpendReport {
    pub by: SpendGrouping,
    /// The report's first day, such as `2027-01-31`.
    pub first_day: String,
    pub last_day: String,
    pub rows: Vec<SpendRow>,
    pub total: Spend,
    /// The day on which the list prices that this version ships were current.
    pub list_prices_date: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SpendRow {
    /// The team, user, repository, model or day. It is empty for the runs without a repository.
    pub name: String,
    /// The user's team, in a report by user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<Name>,
    /// True for a user who has been removed. A later user with the same name has another row.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_removed: bool,
    #[serde(flatten)]
    pub spend: Spend,
}

/// Tokens and their cost, in US dollars.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spend {
    pub tokens: u64,
    /// The whole cost. Null if any of the tokens have no price.
    pub cost_usd: Option<f64>,
    /// The cost of the tokens that have a price.
    pub known_cost_usd: f64,
    /// How many of the tokens have no price.
    pub unpriced_tokens: u64,
}
