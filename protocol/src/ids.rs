//! The ids of runs and of things within a run.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::text::checked_text;

checked_text!(RunId, "a run id", |text| {
    (1..=128).contains(&text.len())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
});

impl RunId {
    pub fn generate() -> Self {
        Self(Uuid::now_v7().to_string().into())
    }

    /// Whether a new run may take this id. Any other id is only looked up, and not found.
    pub fn is_uuid_v7(&self) -> bool {
        Uuid::parse_str(&self.0)
            .is_ok_and(|uuid| uuid.get_version_num() == 7 && uuid.to_string() == *self.0)
    }
}

checked_text!(
    ObjectId,
    "a full Git object id of 40 lower-case hex digits",
    |text| {
        text.len() == 40
            && text
                .bytes()
                .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    }
);

/// Declares a number that is written after a prefix which says what it counts.
macro_rules! prefixed_number {
    ($(#[$doc:meta])* $name:ident($number:ty), $prefix:literal, $rule:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, schemars::JsonSchema)]
        #[serde(try_from = "String", into = "String")]
        pub struct $name(pub $number);

        impl std::str::FromStr for $name {
            type Err = crate::text::Invalid;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let number = text.strip_prefix($prefix).and_then(|digits| digits.parse().ok());
                number.map(Self).ok_or_else(|| crate::text::Invalid::new(text, $rule))
            }
        }

        impl TryFrom<String> for $name {
            type Error = crate::text::Invalid;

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
    /// One attempt at one visit to a step or verifier, such as `exec-3`.
    ExecutionId(u32),
    "exec-",
    "an execution id such as `exec-3`"
);

prefixed_number!(
    /// A place in a run's one sequence of status changes and log records. `v2:0` is the start.
    Cursor(u64),
    "v2:",
    "a cursor such as `v2:17`"
);
