//! Strings that are checked once, where they are read, so that their type vouches for them.

use std::fmt;

/// A value that breaks its type's rule.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{found:?} is not {rule}")]
pub struct Invalid {
    found: String,
    rule: &'static str,
}

impl Invalid {
    pub fn new(found: impl fmt::Display, rule: &'static str) -> Self {
        Self {
            found: single_line(&found.to_string(), 80),
            rule,
        }
    }
}

/// Declares a string type that holds only text for which `$check` is true.
macro_rules! checked_text {
    ($name:ident, $rule:literal, $check:expr) => {
        #[doc = concat!("Text that is ", $rule, ".")]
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
            /// For text written in this program. Panics if it breaks the rule.
            pub fn known(text: &'static str) -> Self {
                text.parse().expect("a literal keeps its type's rule")
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::text::Invalid;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let check: fn(&str) -> bool = $check;
                match check(text) {
                    true => Ok(Self(text.into())),
                    false => Err($crate::text::Invalid::new(text, $rule)),
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = $crate::text::Invalid;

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
    Name,
    "a name: a letter or `_`, then letters, digits, `_`, `.` or `-`, 128 bytes at most",
    |text| text.len() <= 128 && is_name(text)
);

checked_text!(
    Label,
    "1 to 256 characters with no control characters",
    |text| { is_printable(text, 256) }
);

pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

pub(crate) fn is_printable(text: &str, max_characters: usize) -> bool {
    (1..=max_characters).contains(&text.chars().count()) && !text.contains(char::is_control)
}

/// The text with control characters turned to spaces, cut with `…` to fit `max_bytes`.
pub fn single_line(text: &str, max_bytes: usize) -> String {
    let text = text.trim();
    if text.len() <= max_bytes {
        return text.replace(char::is_control, " ");
    }
    let end = text.floor_char_boundary(max_bytes.saturating_sub('…'.len_utf8()));
    text[..end].replace(char::is_control, " ") + "…"
}

/// The text, or its first `max_bytes` with a mark that says so.
pub fn cut(mut text: String, max_bytes: usize) -> String {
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
