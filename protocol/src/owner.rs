//! The owner of a stored connection or profile: a user, or the whole team.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::InvalidValue;

/// The owner of a connection or profile. `org` is the whole team, and `user` is the caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    User,
    Org,
}

impl Owner {
    /// Returns the given owner, or both owners in search order if none is given.
    pub fn search_order(given: Option<Self>) -> impl Iterator<Item = Self> {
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
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let owner = Self::search_order(None).find(|owner| owner.name() == text);
        owner.ok_or_else(|| InvalidValue::new(text, "`user` or `org`"))
    }
}

/// The parameters of a method that lists one owner's connections or profiles.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OwnedBy {
    pub scope: Owner,
}

/// The result of a deletion.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Deleted {
    /// False if there was nothing to delete.
    pub deleted: bool,
}
