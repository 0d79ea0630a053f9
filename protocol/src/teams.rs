//! Teams and their limits. Every API key, run, connection and profile belongs to a team.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::budget::Quota;
use crate::image::ImagePattern;
pub use crate::owner::{Deleted, OwnedBy, Owner};
use crate::profiles::ProfileName;
use crate::text::Name;
use crate::usage::Amount;

/// A reference to a team.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TeamRef {
    pub name: Name,
}

/// A change to a team's limits. A limit that is absent keeps its value.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SetTeam {
    pub name: Name,
    pub max_running: Option<u32>,
    pub max_queued: Option<u32>,
    /// The only team profiles that may deliver. An empty list removes the restriction.
    pub delivery_profiles: Option<Vec<ProfileName>>,
    /// Whether members may merge with the team's Git credentials from graphs of their own.
    /// `deliveryProfiles` takes precedence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub any_delivery: Option<bool>,
    /// The only images that the team's environments may name or build on. An empty list removes
    /// the restriction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub images: Option<Vec<ImagePattern>>,
    /// Whether the team's containers may reach only the operator's hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fixed_network: Option<bool>,
    /// The team's daily limit. An empty object removes the limit.
    pub daily_limit: Option<Quota>,
}

/// A team's limits and its current load.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Team {
    pub name: Name,
    /// How many of the team's runs may run at once, across all servers. Further runs are queued.
    pub max_running: u32,
    /// How many of the team's runs may be queued. Further runs are refused.
    pub max_queued: u32,
    /// If this is not empty, only these team profiles may deliver, and only an admin may change
    /// them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub delivery_profiles: Vec<ProfileName>,
    /// If false, members can merge with the team's Git credentials only through a profile that an
    /// admin set.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub any_delivery: bool,
    /// If this is not empty, the team's environments may name or build on only these images.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<ImagePattern>,
    /// If true, the team's containers may reach only the operator's hosts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fixed_network: bool,
    #[serde(default, skip_serializing_if = "Quota::is_empty")]
    pub daily_limit: Quota,
    pub used_today: Amount,
    pub running: u32,
    pub queued: u32,
}

/// A list of teams.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Teams {
    pub teams: Vec<Team>,
}
