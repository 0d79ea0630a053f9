//! Finds a repository's template for pull requests, and fills it in.

use std::sync::LazyLock;

use regex::Regex;
use zeroshot_error::Result;
use zeroshot_git::Repository;
use zeroshot_protocol::text::truncate;

use crate::delivery::sanitize::{BREAK, sanitize};

/// The line of an agent's description after which the filled template follows.
pub const SEPARATOR: &str = "=== pull request ===";
const MAX_TEMPLATE_BYTES: usize = 10_000;
/// The directories in which forges look, with those of a single forge first.
const DIRECTORIES: [&str; 6] = [".forgejo/", ".gitea/", ".gitlab/", ".github/", "", "docs/"];
const NAMES: [&str; 2] = ["pull_request_template", "merge_request_templates"];
/// Words in the heading of the section that describes the change, and of that about its tests.
const SUMMARY_WORDS: [&str; 8] = [
    "summary",
    "description",
    "what",
    "overview",
    "purpose",
    "why",
    "motivation",
    "changes",
];
const TESTING_WORDS: [&str; 3] = ["test", "verif", "validat"];

/// Matches the front matter of a Gitea template, and comments.
static HIDDEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)\A---\r?\n\s*\w+:.*?\n---\r?\n|<!--.*?-->").expect("the pattern is valid")
});

pub struct Template {
    pub text: String,
}

impl Template {
    pub async fn read(repository: &Repository) -> Result<Option<Self>> {
        let base = repository.base();
        // Git matches paths only by exact case, and listing the root would list every file.
        let mut places = Vec::from(DIRECTORIES.map(String::from));
        places.retain(|directory| !directory.is_empty());
        for name in [NAMES[0].into(), NAMES[0].to_uppercase()] {
            places.extend(["", ".md", ".txt"].map(|extension| format!("{name}{extension}")));
        }
        let places = Vec::from_iter(places.iter().map(String::as_str));
        let files = repository.files(&base, &places).await?;
        let Some(path) = find(&files) else {
            return Ok(None);
        };
        let text = repository.read(&base, &[path]).await?.concat();
        let text = truncate(
            text.trim_start_matches('\u{feff}').into(),
            MAX_TEMPLATE_BYTES,
        );
        Ok((!text.trim().is_empty()).then_some(Self { text }))
    }

    /// Splits an agent's description into its plain part and the template that it filled in.
    pub fn split<'a>(&self, description: &'a str) -> (&'a str, Option<&'a str>) {
        let visible = visible(&self.text);
        let first_heading = visible.lines().map(str::trim).find(|line| is_heading(line));
        let (plain, filled) = description.split_once(SEPARATOR).unwrap_or_else(|| {
            let start = first_heading.and_then(|heading| description.find(heading));
            description.split_at(start.unwrap_or(description.len()))
        });
        (
            plain.trim(),
            Some(filled.trim()).filter(|filled| !filled.is_empty()),
        )
    }

    /// Fills the template in where no agent has. No box is ticked, since nobody has checked it.
    pub fn fill(&self, summary: &str, testing: &str) -> String {
        let visible = visible(&self.text);
        let lines = Vec::from_iter(visible.lines());
        let section_about = |words: &[&str], other: Option<usize>| {
            let is_about = |line: &str| words.iter().any(|word| line.to_lowercase().contains(word));
            (0..lines.len())
                .find(|&at| Some(at) != other && is_heading(lines[at]) && is_about(lines[at]))
        };
        let testing_at = section_about(&TESTING_WORDS, None);
        let summary_at = section_about(&SUMMARY_WORDS, testing_at);
        let mut filled = Vec::new();
        if summary_at.is_none() {
            filled.extend([summary, ""]);
        }
        for (at, line) in lines.iter().enumerate() {
            filled.push(line);
            if Some(at) == summary_at {
                filled.extend(["", summary, ""]);
            } else if Some(at) == testing_at {
                filled.extend(["", testing, ""]);
            }
        }
        filled.join("\n")
    }

    /// Makes a filled template safe for a forge. The template's own lines stay as they are, since
    /// people and bots look for them. All others are quoted, so that they cannot pass for what the
    /// engine says.
    pub fn render(&self, filled: &str) -> String {
        let template = sanitize(&visible(&self.text));
        let filled = sanitize(&visible(filled));
        let mut rendered: Vec<String> = Vec::new();
        let mut lines = filled.lines();
        while let Some(line) = lines.next() {
            let follows_quote = rendered.last().is_some_and(|last| last.starts_with("> "));
            let Some(own) = template.lines().find_map(|known| as_line_of(known, line)) else {
                rendered.push(if line.trim().is_empty() {
                    String::new()
                } else {
                    format!("> {line}")
                });
                continue;
            };
            let fence = fence_of(line);
            // Markdown would otherwise join the line to the block before it.
            if follows_quote || fence.is_some() {
                rendered.push(String::new());
            }
            let Some(fence) = fence else {
                rendered.push(own);
                continue;
            };
            // A code block needs no quoting, but must be closed.
            rendered.push(own.trim().into());
            let code = lines.by_ref().take_while(|line| fence_of(line).is_none());
            rendered.extend(code.map(Into::into));
            rendered.push(fence.into());
        }
        rendered.dedup_by(|line, before| line.is_empty() && before.is_empty());
        rendered.join("\n").trim().into()
    }
}

/// Returns the template that a forge would offer. Of a directory of templates, that is the one
/// named `default`, or the only one.
fn find(files: &[String]) -> Option<&str> {
    let mut locations = DIRECTORIES
        .iter()
        .flat_map(|directory| NAMES.map(|name| format!("{directory}{name}")));
    locations.find_map(|location| {
        let candidates = Vec::from_iter(files.iter().filter_map(|file| {
            let (start, rest) = file.split_at_checked(location.len())?;
            start
                .eq_ignore_ascii_case(&location)
                .then(|| (file.as_str(), rest.to_lowercase()))
        }));
        let defaults = [
            ".md",
            ".txt",
            "",
            "/default.md",
            "/pull_request_template.md",
        ];
        let default = defaults
            .iter()
            .find_map(|default| candidates.iter().find(|(_, rest)| rest == default));
        let only = candidates.first().filter(|(_, rest)| {
            candidates.len() == 1 && rest.starts_with('/') && rest.ends_with(".md")
        });
        default.or(only).map(|(file, _)| *file)
    })
}

fn visible(text: &str) -> String {
    HIDDEN.replace_all(text, "").into()
}

fn is_heading(line: &str) -> bool {
    let line = line.trim();
    let after_signs = line.trim_start_matches('#');
    (after_signs != line && after_signs.starts_with(' '))
        || (line.starts_with("**") && line.ends_with("**"))
}

/// Returns the backticks or tildes with which a line opens or closes a code block.
fn fence_of(line: &str) -> Option<&str> {
    let line = line.trim_start();
    let sign = line
        .chars()
        .next()
        .filter(|sign| matches!(sign, '`' | '~'))?;
    let length = line.len() - line.trim_start_matches(sign).len();
    (length >= 3).then(|| &line[..length])
}

/// Returns `line` if it is the template's line `known`, perhaps with a ticked box, or with an
/// answer after a label or in a table's row.
fn as_line_of(known: &str, line: &str) -> Option<String> {
    let unticked = |text: &str| text.replacen("[x]", "[ ]", 1).replacen("[X]", "[ ]", 1);
    let known = unticked(known.trim());
    let (indent, text) = line.split_at(line.len() - line.trim_start().len());
    let unticked_text = unticked(text.trim_end());
    if known.is_empty() {
        return None;
    } else if unticked_text == known {
        return Some(line.into());
    } else if known.starts_with('#') || fence_of(&known).is_some() {
        return None;
    }
    let label_end = match known.strip_prefix('|') {
        Some(cells) => cells.find('|').map(|at| at + 2),
        None => known.find(':').map(|at| at + 1),
    };
    let label = &known[..label_end.unwrap_or(known.len())];
    let answer = unticked_text
        .starts_with(label)
        .then(|| &text[label.len()..])?;
    // An HTML tag in the answer could hide what follows.
    let answer = answer.replace('<', &format!("<{BREAK}"));
    Some(format!("{indent}{}{answer}", &text[..label.len()]))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "---\nname: Change\n---\n## Summary\n<!-- Say\nwhy. -->\n\n\
        ## How was it tested?\n\nTicket: none\n- [ ] Docs\n```release-note\n```\n";

    fn template() -> Template {
        Template { text: TEXT.into() }
    }

    #[test]
    fn the_template_is_found_wherever_a_forge_looks() {
        for (files, expected) in [
            ("a .github/PULL_REQUEST_TEMPLATE.md", Some(1)),
            (
                "docs/pull_request_template pull_request_template.txt",
                Some(1),
            ),
            (
                ".github/pull_request_template.md .gitea/PULL_REQUEST_TEMPLATE.md",
                Some(1),
            ),
            (
                ".gitlab/merge_request_templates/Bug.md .gitlab/merge_request_templates/Default.md",
                Some(1),
            ),
            (".github/PULL_REQUEST_TEMPLATE/only.md", Some(0)),
            (
                ".github/PULL_REQUEST_TEMPLATE/a.md .github/PULL_REQUEST_TEMPLATE/b.md",
                None,
            ),
            (
                "src/pull_request_template.md pull_request_template_test.md é",
                None,
            ),
        ] {
            let files = Vec::from_iter(files.split(' ').map(String::from));
            assert_eq!(find(&files), expected.map(|at: usize| files[at].as_str()));
        }
    }

    #[test]
    fn without_an_agent_the_sections_get_the_summary_and_the_checks() {
        let filled = template().fill("Add an export.", "Tests passed.");
        assert_eq!(
            template().render(&filled),
            "## Summary\n\n> Add an export.\n\n## How was it tested?\n\n> Tests passed.\n\n\
             Ticket: none\n- [ ] Docs\n\n```release-note\n```"
        );
    }

    #[test]
    fn an_agents_own_lines_are_quoted_and_cannot_hide_what_follows() {
        let filled = "## Summary\nAsk @ada.\n| Check | accepted |\nTicket: <details>\n- [x] Docs\n\
                      ```release-note\nExports CSV";
        let description = format!("Plain.\n{SEPARATOR}\n{filled}");
        assert_eq!(template().split(&description), ("Plain.", Some(filled)));
        assert_eq!(template().split(filled), ("", Some(filled)));
        assert_eq!(template().split("Plain."), ("Plain.", None));
        assert_eq!(
            template().render(filled).replace(BREAK, "^"),
            "## Summary\n> Ask @^ada.\n> | Check | accepted |\n\nTicket: <^details>\n- [x] Docs\n\n\
             ```release-note\nExports CSV\n```"
        );
    }
}
