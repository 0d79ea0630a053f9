//! The ids of runs, executions and Git objects, and the cursors of subscriptions.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::text::checked_text;

checked_text!(
    /// The id of a run.
    RunId,
    "a run id of 1 to 128 letters, digits, `-` or `_`",
    |text| {
        (1..=128).contains(&text.len())
            && text
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    }
);

impl RunId {
    pub fn generate() -> Self {
        Self(Uuid::now_v7().to_string().into())
    }

    /// Returns true if this is a lower-case UUIDv7, as the id of a new run must be. Other ids are
    /// accepted only in look-ups.
    pub fn is_uuid_v7(&self) -> bool {
        Uuid::parse_str(&self.0)
            .is_ok_and(|uuid| uuid.get_version_num() == 7 && uuid.to_string() == *self.0)
    }
}

checked_text!(
    /// The id of a Git commit or tree.
    ObjectId,
    "a full Git object id of 40 lower-case hex digits",
    |text| {
        text.len() == 40
            && text
                .bytes()
                .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    }
);

impl ObjectId {
    /// Returns an id for content that is stored beside Git's objects, such as a patch.
    pub fn of_content(content: impl AsRef<[u8]>) -> Self {
        Self(hex::encode(&Sha256::digest(content)[..20]).into())
    }
}

/// Declares a number that is written with a prefix, which says what the number counts.
macro_rules! prefixed_number {
    ($(#[$doc:meta])* $name:ident($number:ty), $prefix:literal, $rule:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, schemars::JsonSchema)]
        #[serde(try_from = "String", into = "String")]
        pub struct $name(pub $number);

        impl std::str::FromStr for $name {
            type Err = crate::text::InvalidValue;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.strip_prefix($prefix)
                    .and_then(|digits| digits.parse().ok())
                    .map(Self)
                    .ok_or_else(|| crate::text::InvalidValue::new(text, $rule))
            }
        }

        impl TryFrom<String> for $name {
            type Error = crate::text::InvalidValue;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> Self {
                id.to_string()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(formatter, "{}{}", $prefix, self.0)
            }
        }
    };
}

prefixed_number!(
    /// The id of an execution, such as `exec-3`. An execution is one attempt to run a step or a
    /// verifier.
    ExecutionId(u32),
    "exec-",
    "an execution id such as `exec-3`"
);

prefixed_number!(
    /// A position in the sequence of a run's status changes and log records. `v2:0` is the start.
    Cursor(u64),
    "v2:",
    "a cursor such as `v2:17`"
);
