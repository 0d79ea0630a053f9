//! Formats lists of files for messages, with a limit on their length.

use std::path::PathBuf;

use zeroshot_protocol::text::single_line;

pub const MAX_LISTED: usize = 50;

/// Returns the names sorted and separated by commas.
pub fn listed(names: impl IntoIterator<Item: ToString>) -> String {
    let mut names: Vec<_> = names.into_iter().map(|name| name.to_string()).collect();
    names.sort();
    truncated(names).join(", ")
}

pub fn listed_paths<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> String {
    listed(paths.into_iter().map(|path| path.display()))
}

/// Returns the lines as a Markdown list.
pub fn bullets(lines: Vec<String>) -> String {
    let lines = truncated(lines).into_iter();
    Vec::from_iter(lines.map(|line| format!("- {line}"))).join("\n")
}

/// Returns the text as a Markdown code span, in which it cannot format anything.
pub fn code_span(text: &str, max_bytes: usize) -> String {
    format!("`{}`", single_line(text, max_bytes).replace('`', "'"))
}

fn truncated(mut items: Vec<String>) -> Vec<String> {
    if items.len() > MAX_LISTED {
        let more = items.split_off(MAX_LISTED).len();
        items.push(format!("and {more} more"));
    }
    items
}
