//! Finds the traps with which a gate could hide a failure.
//!
//! An `exit` in a trap replaces the script's status. That is safe only if it exits with a failure,
//! or with the status that the trap found.

use std::collections::{HashMap, HashSet};

const REPLACES_STATUS: &str = "this trap's `exit` would replace the status of a failed command; \
    leave the `exit` out, or begin the trap with `status=$?` and end it with `exit $status`";
const TRAPS_USR1: &str = "Zeroshot reports a failed substitution with SIGUSR1; use another signal";

/// The conditions on which a trap runs after a command has failed.
const AFTER_FAILURE: [&str; 5] = ["0", "DEBUG", "ERR", "EXIT", "RETURN"];

/// Returns the reason to refuse a `trap` command, if there is one. `functions` has the text of the
/// body of each function in the script.
pub fn problem(arguments: &[String], functions: &HashMap<String, &str>) -> Option<&'static str> {
    let mut arguments = arguments.iter().filter(|word| *word != "--");
    let handler = arguments.next()?;
    let signals: Vec<_> = arguments.map(|signal| signal.to_uppercase()).collect();
    if signals.iter().any(|signal| signal.ends_with("USR1")) {
        return Some(TRAPS_USR1);
    }
    if !signals
        .iter()
        .any(|signal| AFTER_FAILURE.contains(&&**signal))
    {
        return None;
    }

    let mut pending = vec![(handler.as_str(), true)];
    let mut visited = HashSet::new();
    let mut status_variables = HashSet::new();
    while let Some((code, starts_with_status)) = pending.pop() {
        for (index, words) in commands(code).enumerate() {
            // Only the trap's first command still sees the script's status in `$?`.
            let has_status = starts_with_status && index == 0;
            if let Some(exit) = words.iter().position(|word| *word == "exit")
                && let Some(&status) = words.get(exit + 1)
            {
                let is_kept = match status.strip_prefix('$') {
                    Some("?") => has_status,
                    Some(name) => status_variables.contains(name.trim_matches(['{', '}'])),
                    None => status.parse::<u8>().is_ok_and(|status| status != 0),
                };
                if !is_kept {
                    return Some(REPLACES_STATUS);
                }
            }
            if has_status && words.get(1) == Some(&"$?") {
                status_variables.insert("1");
            }
            for &word in &words {
                if let Some((name, value)) = word.split_once('=') {
                    let is_status = match value.trim_start_matches('"') {
                        "$?" => has_status,
                        "$1" => status_variables.contains("1"),
                        _ => false,
                    };
                    status_variables.extend(is_status.then_some(name));
                }
                if let Some(body) = functions.get(word)
                    && visited.insert(word)
                {
                    pending.push((body, has_status));
                }
            }
        }
    }
    None
}

/// Splits code into the words of its commands. A trap's text is not parsed, because it may contain
/// expansions, so quotes are only dropped.
fn commands(code: &str) -> impl Iterator<Item = Vec<&str>> {
    let lines = code.lines().filter(|line| !line.trim().starts_with('#'));
    lines
        .flat_map(|line| line.split([';', '&', '|']))
        .map(|command| {
            let words = command
                .split_whitespace()
                .map(|word| word.trim_matches(['"', '\'']));
            Vec::from_iter(words.filter(|word| !["", "{", "}"].contains(word)))
        })
        .filter(|words| !words.is_empty())
}
