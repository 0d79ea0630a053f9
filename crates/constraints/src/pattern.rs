//! Declares the regular expressions that the parsers use.

use std::sync::LazyLock;

use regex::Regex;

/// A regular expression that is compiled when it is first used.
pub type Pattern = LazyLock<Regex>;

/// Builds a `Pattern` from one or more literals, which are joined.
macro_rules! pattern {
    ($($part:literal),+ $(,)?) => {
        std::sync::LazyLock::new(|| {
            regex::Regex::new(concat!($($part),+)).expect("the pattern is valid")
        })
    };
}

pub(crate) use pattern;
