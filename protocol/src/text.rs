//! String types that are validated once, when they are parsed, and helpers that shorten text.

use std::fmt;

/// The error for a value that breaks the rule of its type.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{found:?} is not {rule}")]
pub struct InvalidValue {
    found: String,
    rule: &'static str,
}

impl InvalidValue {
    /// Creates the error. `rule` describes a valid value, and completes the sentence "... is not".
    pub fn new(found: impl fmt::Display, rule: &'static str) -> Self {
        Self {
            found: single_line(&found.to_string(), 80),
            rule,
        }
    }
}

/// Declares a string type that holds only text for which `$check` returns true. `$rule` describes
/// such text, both in error messages and in the API reference.
macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $rule:literal, $check:expr) => {
        $(#[$doc])*
        #[doc = concat!("It must be ", $rule, ".")]
        #[derive(
            Debug,
            Clone,
            PartialEq,
            Eq,
            PartialOrd,
            Ord,
            Hash,
            serde::Serialize,
            serde::Deserialize,
            schemars::JsonSchema,
        )]
        #[serde(try_from = "String")]
        pub struct $name(std::sync::Arc<str>);

        impl $name {
            /// Converts a string literal of this program. Panics if it is invalid.
            pub fn known(text: &'static str) -> Self {
                text.parse().expect("the literal is valid")
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::text::InvalidValue;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let check: fn(&str) -> bool = $check;
                if check(text) {
                    Ok(Self(text.into()))
                } else {
                    Err($crate::text::InvalidValue::new(text, $rule))
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = $crate::text::InvalidValue;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl std::borrow::Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(&self.0)
            }
        }
    };
}
pub(crate) use checked_text;

checked_text!(
    /// The name of a node, field, label or team.
    Name,
    "a name: a letter or `_`, then letters, digits, `_`, `.` or `-`, 128 bytes at most",
    |text| text.len() <= 128 && is_name(text)
);

checked_text!(
    /// A short line of text, such as a title.
    Label,
    "1 to 256 characters with no control characters",
    |text| is_printable(text, 256)
);

checked_text!(
    /// The name of a trigger, of a receiver of notifications, or of a run in a merge plan.
    ShortName,
    "a name: a letter or digit, then up to 63 of those, `.`, `_` or `-`",
    is_short_name
);

pub(crate) fn is_short_name(text: &str) -> bool {
    text.len() <= 64
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

/// Returns true if the text is not empty, is not too long, and has no control characters.
pub(crate) fn is_printable(text: &str, max_characters: usize) -> bool {
    (1..=max_characters).contains(&text.chars().count()) && !text.contains(char::is_control)
}

impl Label {
    /// Shortens a line of text to a run's title. Returns `None` if nothing of it is left.
    pub fn from_title(line: &str) -> Option<Self> {
        const MAX_TITLE_BYTES: usize = 200;
        single_line(line, MAX_TITLE_BYTES).parse().ok()
    }
}

/// Replaces control characters with spaces, and truncates the text with `…` to fit `max_bytes`.
pub fn single_line(text: &str, max_bytes: usize) -> String {
    let text = text.trim();
    if text.len() <= max_bytes {
        return text.replace(char::is_control, " ");
    }
    let end = text.floor_char_boundary(max_bytes.saturating_sub('…'.len_utf8()));
    text[..end].replace(char::is_control, " ") + "…"
}

/// Truncates the text to `max_bytes`, and appends a marker if it was longer.
pub fn truncate(mut text: String, max_bytes: usize) -> String {
    if text.len() > max_bytes {
        text.truncate(text.floor_char_boundary(max_bytes));
        text.push_str("… [cut]");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_graph_rules() {
        assert!("_a.b-c9".parse::<Name>().is_ok());
        for bad in ["", "9a", "a b", "é", "a/b", &"a".repeat(129)] {
            assert!(bad.parse::<Name>().is_err(), "{bad}");
        }
    }

    #[test]
    fn single_line_fits_and_has_no_control_characters() {
        assert_eq!(single_line("a\nb\tc\u{85}d\n", 20), "a b c d");
        assert_eq!(single_line("ééééé", 8), "éé…");
    }
}
