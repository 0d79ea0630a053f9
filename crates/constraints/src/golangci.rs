//! Overrides the defaults of golangci-lint that would make its findings impossible to compare.

use std::path::Path;

use zeroshot_protocol::constraints::Linter;

use crate::pattern::{Pattern, pattern};

/// The last flag lets two gates run at the same time. The linter's own flags follow, and win.
const FLAGS: [&str; 3] = [
    "--max-same-issues=0",
    "--max-issues-per-linter=0",
    "--allow-serial-runners",
];

/// Returns the variable that keeps the cache in `private_directory`. A shared cache would give
/// findings at the paths of an earlier copy of the project.
pub fn private_cache_variable(private_directory: &Path) -> (String, String) {
    let cache = private_directory.join("golangci-lint");
    ("GOLANGCI_LINT_CACHE".into(), cache.display().to_string())
}

/// Returns the linter with `FLAGS` after each `golangci-lint run` in its command or its script.
/// Otherwise it silently prints only 3 findings with the same text, and 50 of each check.
pub fn without_limits(linter: &Linter) -> Linter {
    static IN_SCRIPT: Pattern = pattern!(r"\bgolangci-lint(?:@\S+)?[ \t]+run\b");
    let replacement = format!("$0 {}", FLAGS.join(" "));
    let mut words = Vec::new();
    let mut previous = "";
    for word in linter.command.iter().map(|word| word.as_str()) {
        words.push(IN_SCRIPT.replace_all(word, &replacement).into_owned());
        if word == "run" && previous.ends_with("golangci-lint") {
            words.extend(FLAGS.map(String::from));
        }
        previous = word;
    }
    let command = serde_json::from_value(words.into());
    Linter {
        command: command.unwrap_or_else(|_| linter.command.clone()),
        ..linter.clone()
    }
}
