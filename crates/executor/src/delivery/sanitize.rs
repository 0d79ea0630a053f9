//! Keeps an agent's text from acting on a forge, as by mentioning someone or closing an issue.
//!
//! An invisible character is put inside whatever would act. Code fences would not be enough: commit
//! messages have none, and GitLab closes issues from inside them.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::conventions::title::Prefix;

/// The invisible character, WORD JOINER.
pub const BREAK: char = '\u{2060}';

/// The patterns that act. Each has an empty group where the invisible character goes.
static ACTIVE_PATTERNS: LazyLock<[Regex; 6]> = LazyLock::new(|| {
    [
        // A quick action or a bot's command.
        r"(?m)^[^\S\n]*()/[^/*\s]*(?:\s|$)",
        // An entity that would render as one of the other signs.
        r"&()(?:#|commat;|num;|sol;)",
        // A comment, which could hide what follows or pass for our own marker.
        r"<()!--",
        // A request to skip CI.
        r"\[()(?i-u:skip|ci|no|actions)[ _-]",
        r"(?i-u:s()kip-checks)",
        // A title that makes a draft.
        r"\A\s*()[\[(]?(?i-u:draft|wip)\b",
    ]
    .map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
});
static KEYWORD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u:clos|fix|resolv|implement|reopen)").expect("the pattern is valid")
});
/// The characters that make a word a reference to an issue.
const REFERENCE_SIGN: &str =
    r"(?:[#!][0-9]|(?:[A-Z][0-9_]*|(?i-u:gh))-[0-9]|://|(?i-u:issue|work_item):)";
static SIGN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(REFERENCE_SIGN).expect("the pattern is valid"));
/// Matches the rest of a closing keyword, and the reference to an issue after it.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let before = r"\A[A-Za-z]{0,3}[^0-9A-Za-z]{0,20}(?i-u:issues?)?[^0-9A-Za-z]{0,20}\S{0,200}";
    Regex::new(&format!("{before}{REFERENCE_SIGN}")).expect("the pattern is valid")
});
/// Matches the start of an HTML tag that could end a quote early, or outlast it.
static CONTAINER_TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"<(?<rest>/?(?i-u:(?<name>blockquote|details|summary|div|table|pre)\b))")
        .expect("the pattern is valid")
});

pub fn sanitize(text: &str) -> String {
    let text = text.replace(
        |character: char| character.is_control() && !"\n\t".contains(character),
        "",
    );
    let actions = ACTIVE_PATTERNS
        .iter()
        .flat_map(|pattern| pattern.captures_iter(&text))
        .filter_map(|found| Some(found.get(1)?.start()));
    let mentions = text.match_indices('@').map(|(position, _)| position + 1);
    // An e-mail address mentions nobody.
    let mentions = mentions.filter(|position| {
        !text[..position - 1].ends_with(|before: char| before.is_ascii_alphanumeric())
    });
    let positions: BTreeSet<_> = actions
        .chain(mentions)
        .chain(breaks_for_closing_keywords(&text))
        .collect();
    text.char_indices()
        .flat_map(|(position, character)| {
            positions
                .contains(&position)
                .then_some(BREAK)
                .into_iter()
                .chain([character])
        })
        .collect()
}

/// Returns the positions at which a break keeps the text from closing an issue.
///
/// The break goes into the keyword, unless that is in a prefix such as `fix(api): `. Hooks and
/// release tools read such a prefix, so the reference is broken instead.
fn breaks_for_closing_keywords(text: &str) -> Vec<usize> {
    let prefix = Prefix::of(text);
    let mut positions = Vec::new();
    for keyword in KEYWORD.find_iter(text) {
        let Some(reference) = REFERENCE.find(&text[keyword.end()..]) else {
            continue;
        };
        match &prefix {
            // No forge takes `fix(ABC-12)` for a command.
            Some(prefix) if prefix.has_scope && keyword.end() <= prefix.kind.len() => {}
            Some(prefix) if keyword.end() <= prefix.length => {
                let signs = SIGN.find_iter(reference.as_str());
                positions.extend(signs.map(|sign| keyword.end() + sign.end() - 1));
            }
            _ => positions.push(keyword.start() + 1),
        }
    }
    positions
}

/// Quotes a line that an agent wrote, so that it can neither pass for what the engine says nor hide
/// that.
pub fn quote(line: &str) -> String {
    let line = CONTAINER_TAG.replace_all(line, format!("<{BREAK}$rest"));
    format!("> {line}")
}

/// Sanitizes and quotes a whole text. Its links, images and HTML are shown as they were written.
pub fn quote_all(text: &str) -> String {
    let mut text = sanitize(text).replace('<', &format!("<{BREAK}"));
    for next in ['(', '[', ':'] {
        text = text.replace(&format!("]{next}"), &format!("]{BREAK}{next}"));
    }
    Vec::from_iter(text.lines().map(quote)).join("\n")
}

/// Returns the end tags of the HTML containers that `lines` leave open, the innermost first.
pub fn missing_end_tags(lines: &[String]) -> Vec<String> {
    let mut open = Vec::new();
    for line in lines {
        // An end tag in code ends nothing, and one too many does no harm.
        let may_be_code = line.starts_with("    ") || line.contains(['\t', '`']);
        for tag in CONTAINER_TAG.captures_iter(line) {
            let end_tag = format!("</{}>", tag["name"].to_lowercase());
            if !tag["rest"].starts_with('/') {
                open.push(end_tag);
            } else if !may_be_code && open.last() == Some(&end_tag) {
                open.pop();
            }
        }
    }
    open.reverse();
    open
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_text_has_no_link_image_or_html() {
        let expected = "> ![a]|(u) [b]|[c] <|img src=u>\n> [c]|: u";
        let text = expected.replace('|', "").replace("> ", "");
        assert_eq!(quote_all(&text).replace(BREAK, "|"), expected);
    }

    #[test]
    fn whatever_would_act_is_broken_and_the_rest_is_left() {
        for expected in [
            "|/merge\n  |/approve\n|/\n|/close",
            "@|ada, _@|bob_ and \\@|org/team or &|#64;eve, @|@|all",
            "F|ixes #1, c|loses: acme/app#2 and **R|esolved** issue !3",
            "f|ix/c|loses#4 I|mplements https://h/a/b/issues/5 c|losing\nGH-6 r|eopens APP-7",
            "<|!-- zeroshot x --> [|skip ci] [|CI SKIP] [|no ci]\n\nS|kip-checks: true",
            "C|loses [issue:123] and f|ixes APP2-7",
            "fix: UTF-|8 names",
            "fix: #|1,#|2 and f|ixes #3",
            "fix!: https:/|/h/a/b/issues/5",
            "fix(ABC-12): export CSV",
            "feat(resolver): ABC-|12 export CSV",
            "fix(closes #|1): a\nf|ix: #2",
            "|Draft: a",
            "|[WIP] b",
            "fix: handle ada@example.org, as in #8; see a/b and the prefix 9\n// a comment & more\n/usr/bin/x",
        ] {
            assert_eq!(
                sanitize(&expected.replace('|', "")).replace(BREAK, "|"),
                expected
            );
        }
        assert_eq!(sanitize("\r/m\rerge\0"), format!("{BREAK}/merge"));
    }
}
