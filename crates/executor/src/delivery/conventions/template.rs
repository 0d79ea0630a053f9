//! Fills in a repository's template for pull requests.

use std::sync::LazyLock;

use regex::Regex;
use zeroshot_error::Result;
use zeroshot_git::Repository;

use super::template_file;
use crate::delivery::sanitize::{BREAK, missing_end_tags, quote, sanitize};

/// The line of an agent's description after which the filled template follows.
pub const SEPARATOR: &str = "=== pull request ===";
const MAX_TEMPLATE_BYTES: usize = 10_000;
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
        let text = template_file::read(repository).await?;
        let mut text = text.trim_start_matches('\u{feff}').to_owned();
        if text.len() > MAX_TEMPLATE_BYTES {
            // A line that is cut could end inside an HTML tag.
            text.truncate(text.floor_char_boundary(MAX_TEMPLATE_BYTES));
            text.truncate(text.rfind('\n').unwrap_or_default());
        }
        Ok((!text.trim().is_empty()).then_some(Self { text }))
    }

    /// Returns the position at which a description begins to repeat the template.
    fn start_in(&self, description: &str) -> Option<usize> {
        let visible = visible(&self.text);
        let first_heading = visible.lines().map(str::trim).find(|line| is_heading(line));
        description.find(first_heading?)
    }

    /// Fills the template in where no agent has. No box is ticked, since nobody has checked it.
    pub fn fill(&self, summary: &str, testing: &str) -> String {
        let visible = visible(&self.text);
        let lines = Vec::from_iter(visible.lines());
        let testing_at = testing_heading(&lines);
        let summary_at = summary_heading(&lines);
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

    /// Returns what an agent has written in the section of a filled template that describes the
    /// change.
    pub fn summary_in(&self, filled: &str) -> String {
        let template = visible(&self.text);
        let filled = visible(filled);
        let lines = Vec::from_iter(filled.lines());
        let Some(heading) = summary_heading(&lines) else {
            return String::new();
        };
        let is_templates = |line| {
            template
                .lines()
                .any(|known| as_line_of(known, line).is_some())
        };
        let section = lines[heading + 1..].iter().copied();
        let section = section.take_while(|line| !is_heading(line));
        let answer = Vec::from_iter(section.filter(|line| !is_templates(line)));
        answer.join("\n").trim().into()
    }

    /// Makes a filled template safe for a forge. The template's own lines stay as they are, since
    /// people and bots look for them. All others are quoted, so that they cannot pass for what the
    /// engine says.
    pub fn render(&self, filled: &str) -> String {
        let template = sanitize(&visible(&self.text));
        let filled = sanitize(&visible(filled));
        let mut rendered: Vec<String> = Vec::new();
        let mut own_lines = Vec::new();
        let mut lines = filled.lines();
        while let Some(line) = lines.next() {
            let follows_quote = rendered.last().is_some_and(|last| last.starts_with("> "));
            let Some(own) = template.lines().find_map(|known| as_line_of(known, line)) else {
                rendered.push(if line.trim().is_empty() {
                    String::new()
                } else {
                    quote(line)
                });
                continue;
            };
            let fence = fence_of(line);
            // Markdown would otherwise join the line to the block before it.
            if follows_quote || fence.is_some() {
                rendered.push(String::new());
            }
            let Some(fence) = fence else {
                own_lines.push(own.clone());
                rendered.push(own);
                continue;
            };
            // A code block needs no quoting, but must be closed.
            rendered.push(own.trim().into());
            let code = lines.by_ref().take_while(|line| fence_of(line).is_none());
            rendered.extend(code.map(Into::into));
            rendered.push(fence.into());
        }
        // An open `<details>`, for example, would swallow the verdicts that follow.
        rendered.push(String::new());
        rendered.extend(missing_end_tags(&own_lines));
        rendered.dedup_by(|line, before| line.is_empty() && before.is_empty());
        rendered.join("\n").trim().into()
    }
}

/// Splits an agent's description into its plain part and the template that it filled in.
pub fn split<'a>(description: &'a str, template: Option<&Template>) -> (&'a str, Option<&'a str>) {
    let (plain, filled) = description.split_once(SEPARATOR).unwrap_or_else(|| {
        let start = template.and_then(|template| template.start_in(description));
        description.split_at(start.unwrap_or(description.len()))
    });
    (
        plain.trim(),
        Some(filled.trim()).filter(|filled| !filled.is_empty()),
    )
}

fn testing_heading(lines: &[&str]) -> Option<usize> {
    heading_about(lines, &TESTING_WORDS, None)
}

fn summary_heading(lines: &[&str]) -> Option<usize> {
    heading_about(lines, &SUMMARY_WORDS, testing_heading(lines))
}

/// Returns the position of the first heading, apart from `other`, that has one of the words.
fn heading_about(lines: &[&str], words: &[&str], other: Option<usize>) -> Option<usize> {
    let is_about = |line: &str| words.iter().any(|word| line.to_lowercase().contains(word));
    (0..lines.len()).find(|&at| Some(at) != other && is_heading(lines[at]) && is_about(lines[at]))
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
    let label = label_of(&known)?;
    let answer = unticked_text
        .starts_with(label)
        .then(|| &text[label.len()..])?;
    // An HTML tag in the answer could hide what follows.
    let answer = answer.replace('<', &format!("<{BREAK}"));
    Some(format!("{indent}{}{answer}", &text[..label.len()]))
}

/// Returns the start of a template's line after which an answer may follow: a row's first cell, the
/// words up to a colon, or an item of a checklist.
fn label_of(line: &str) -> Option<&str> {
    let colon = line.find(':').filter(|&at| !line[at..].starts_with("://"));
    let end = match (line.strip_prefix('|'), colon) {
        (Some(cells), _) => cells.find('|')? + 2,
        (None, Some(colon)) => colon + 1,
        (None, None) if line.contains("[ ]") => line.len(),
        (None, None) => return None,
    };
    // A label without a word, such as an empty box, would fit any line of an agent's list.
    Some(&line[..end]).filter(|label| label.contains(char::is_alphabetic))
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
    fn without_an_agent_the_sections_get_the_summary_and_the_checks() {
        let filled = template().fill("Add an export.", "Tests passed.");
        assert_eq!(
            template().render(&filled),
            "## Summary\n\n> Add an export.\n\n## How was it tested?\n\n> Tests passed.\n\n\
             Ticket: none\n- [ ] Docs\n\n```release-note\n```"
        );
    }

    #[test]
    fn the_summary_of_a_filled_template_is_the_agents_text_in_that_section() {
        let filled = "## Summary\nAdds an export.\n\nUsers asked.\n- [x] Docs\n\n\
                      ## How was it tested?\nBy hand.";
        assert_eq!(
            template().summary_in(filled),
            "Adds an export.\n\nUsers asked."
        );
        assert_eq!(template().summary_in("## How was it tested?\nBy hand."), "");
    }

    #[test]
    fn only_a_label_takes_an_answer_and_open_containers_are_closed() {
        let text = "-\n1.\n- [ ]\nYes\n- [ ] Docs\n<details>\n</details>".into();
        let template = Template { text };
        for (filled, expected) in [
            (
                "- a\n1. b\n- [x] c\nYes, d",
                "> - a\n> 1. b\n> - [x] c\n> Yes, d",
            ),
            ("- [x] Docs (README)", "- [x] Docs (README)"),
            ("<details>\n</details>", "<details>\n</details>"),
            (
                "<details>\nLog… [cut]",
                "<details>\n> Log… [cut]\n\n</details>",
            ),
            (
                "<details>\n\n    </details>",
                "<details>\n\n    </details>\n\n</details>",
            ),
            ("</blockquote><details>", "> <^/blockquote><^details>"),
        ] {
            assert_eq!(template.render(filled).replace(BREAK, "^"), expected);
        }
    }

    #[test]
    fn an_agents_own_lines_are_quoted_and_cannot_hide_what_follows() {
        let filled = "## Summary\nAsk @ada.\n| Check | accepted |\nTicket: <details>\n- [x] Docs\n\
                      ```release-note\nExports CSV";
        let description = format!("Plain.\n{SEPARATOR}\n{filled}");
        assert_eq!(split(&description, None), ("Plain.", Some(filled)));
        assert_eq!(split(filled, Some(&template())), ("", Some(filled)));
        assert_eq!(split(filled, None), (filled, None));
        assert_eq!(split("Plain.", Some(&template())), ("Plain.", None));
        assert_eq!(
            template().render(filled).replace(BREAK, "^"),
            "## Summary\n> Ask @^ada.\n> | Check | accepted |\n\nTicket: <^details>\n- [x] Docs\n\n\
             ```release-note\nExports CSV\n```"
        );
    }
}
