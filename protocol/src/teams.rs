//! Teams, to which all keys, runs, connections and profiles belong.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::budget::Quota;
use crate::profiles::ProfileName;
use crate::text::{Invalid, Name};
use crate::usage::Amount;

/// Whose a connection or profile is: `org` is the team's, and `user` belongs to the keys of one
/// name within the team.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    User,
    Org,
}

impl Owner {
    /// The one that is given, or else both, in the order in which they are searched.
    pub fn among(given: Option<Self>) -> impl Iterator<Item = Self> {
        [Self::User, Self::Org]
            .into_iter()
            .filter(move |owner| given.is_none_or(|given| given == *owner))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Org => "org",
        }
    }
}

impl std::str::FromStr for Owner {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let owner = Self::among(None).find(|owner| owner.name() == text);
        owner.ok_or_else(|| Invalid::new(text, "`user` or `org`"))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OwnedBy {
    pub scope: Owner,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Deleted {
    /// False if there was none.
    pub deleted: bool,
}

/// A limit that is absent stays as it is.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SetTeam {
    pub name: Name,
    pub max_running: Option<u32>,
    pub max_queued: Option<u32>,
    /// An empty list lifts the limit.
    pub delivery_profiles: Option<Vec<ProfileName>>,
    /// Whether members may merge with the team's Git credentials through graphs of their own.
    /// `deliveryProfiles` comes before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub any_delivery: Option<bool>,
    /// An empty one lifts the limit.
    pub daily_limit: Option<Quota>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Team {
    pub name: Name,
    /// On all servers together. Further runs wait.
    pub max_running: u32,
    /// Further runs are refused.
    pub max_queued: u32,
    /// If there are any, only these profiles of the team's may deliver, and only an admin changes them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub delivery_profiles: Vec<ProfileName>,
    /// If false, members merge with the team's Git credentials only through a profile that an admin set.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub any_delivery: bool,
    #[serde(default, skip_serializing_if = "Quota::is_empty")]
    pub daily_limit: Quota,
    pub used_today: Amount,
    pub running: u32,
    pub queued: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Teams {
    pub teams: Vec<Team>,
}
