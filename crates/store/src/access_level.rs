//! The rights of an API key over stored connections, in the form that is stored with a profile.
//!
//! The server's `service::connection_access` decides what these rights allow.

use serde::{Deserialize, Serialize};
use zeroshot_protocol::plan::ConnectionKey;
use zeroshot_protocol::text::Label;

use super::user_id::UserId;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AccessLevel {
    Admin,
    Member {
        #[serde(rename = "name")]
        user: UserId,
        /// The team's connections that an admin granted to the key.
        granted: Vec<ConnectionKey>,
    },
}

impl AccessLevel {
    /// Returns the user, or `None` for an admin.
    pub fn member(&self) -> Option<&UserId> {
        match self {
            Self::Admin => None,
            Self::Member { user, .. } => Some(user),
        }
    }

    pub fn member_name(&self) -> Option<&Label> {
        self.member().map(UserId::name)
    }
}
