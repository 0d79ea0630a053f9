//! Overrides the defaults of golangci-lint that would make its findings impossible to compare.

use std::path::Path;

use regex::Captures;
use zeroshot_protocol::constraints::Linter;

use crate::pattern::{Pattern, pattern};

/// The last flag lets two gates run at the same time. The linter's own flags follow, and win.
const FLAGS: [&str; 3] = [
    "--max-same-issues=0",
    "--max-issues-per-linter=0",
    "--allow-serial-runners",
];

/// Joins a command's words, so that one pattern fits them and a script. No word can contain it.
const WORD_SEPARATOR: &str = "\0";

/// Returns the variable that keeps the cache in `private_directory`. A shared cache would give
/// findings at the paths of an earlier copy of the project.
pub fn private_cache_variable(private_directory: &Path) -> (String, String) {
    let cache = private_directory.join("golangci-lint");
    ("GOLANGCI_LINT_CACHE".into(), cache.display().to_string())
}

/// Returns the linter with `FLAGS` after each `golangci-lint run` in its command or its script.
/// Otherwise it silently prints only 3 findings with the same text, and 50 of each check.
pub fn without_limits(linter: &Linter) -> Linter {
    static RUN: Pattern = pattern!(
        r#"\bgolangci-lint(?:@[^\s\x00]+)?["']?"#,
        // The options before the subcommand, each perhaps with a value.
        r"(?:(?:[ \t\x00]|\\\n)+-[^\s\x00;&|]+(?:[ \t\x00]+[^\s\x00;&|]+)??)*?",
        r"(?:[ \t\x00]|\\\n)+run\b",
    );
    let add_flags = |found: &Captures| {
        let is_in_script = !found[0].contains(WORD_SEPARATOR);
        let separator = if is_in_script { " " } else { WORD_SEPARATOR };
        format!("{}{separator}{}", &found[0], FLAGS.join(separator))
    };
    let joined =
        Vec::from_iter(linter.command.iter().map(|word| word.as_str())).join(WORD_SEPARATOR);
    let joined = RUN.replace_all(&joined, add_flags);
    let words = Vec::from_iter(joined.split(WORD_SEPARATOR));
    let command = serde_json::from_value(words.into());
    Linter {
        command: command.unwrap_or_else(|_| linter.command.clone()),
        ..linter.clone()
    }
}
