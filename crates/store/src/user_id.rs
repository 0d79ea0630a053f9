//! The id of a user within their team.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use zeroshot_protocol::text::{InvalidValue, Label};

/// No name can contain this.
const SEPARATOR: char = '\t';

/// Tells a user from the earlier and later users of the same name, so that nothing passes between
/// them. The first user's id is simply the name, as in format 1.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct UserId {
    name: Label,
    text: Arc<str>,
}

impl UserId {
    /// Returns the id of the first user who has this name.
    pub fn first(name: Label) -> Self {
        Self::after(name, 0)
    }

    /// Returns the id of the user who has this name after `predecessors` others.
    pub(super) fn after(name: Label, predecessors: usize) -> Self {
        let text = match predecessors {
            0 => name.as_str().into(),
            _ => format!("{name}{SEPARATOR}{predecessors}").into(),
        };
        Self { name, text }
    }

    pub fn name(&self) -> &Label {
        &self.name
    }

    /// Returns the id as it is stored. It is never shown.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl std::str::FromStr for UserId {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let (name, _) = text.split_once(SEPARATOR).unwrap_or((text, ""));
        Ok(Self {
            name: name.parse()?,
            text: text.into(),
        })
    }
}

impl TryFrom<String> for UserId {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        text.parse()
    }
}

impl From<UserId> for String {
    fn from(id: UserId) -> Self {
        id.as_str().into()
    }
}
