//! Keeps an agent's text from acting on a forge, as by mentioning someone or closing an issue.
//!
//! An invisible character is put inside whatever would act. Code fences would not be enough: commit
//! messages have none, and GitLab closes issues from inside them.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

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
/// Matches the rest of a closing keyword, and the reference to an issue after it.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = concat!(
        r"\A[A-Za-z]{0,3}[^0-9A-Za-z]{0,20}(?i-u:issues?)?[^0-9A-Za-z]{0,20}\S{0,200}",
        r"(?:[#!][0-9]|(?:[A-Z][0-9_]*|(?i-u:gh))-[0-9]|://|(?i-u:issue|work_item):)",
    );
    Regex::new(pattern).expect("the pattern is valid")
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
    let closing = KEYWORD
        .find_iter(&text)
        .filter(|keyword| REFERENCE.is_match(&text[keyword.end()..]));
    let positions: BTreeSet<_> = actions
        .chain(mentions)
        .chain(closing.map(|keyword| keyword.start() + 1))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_would_act_is_broken_and_the_rest_is_left() {
        for expected in [
            "|/merge\n  |/approve\n|/\n|/close",
            "@|ada, _@|bob_ and \\@|org/team or &|#64;eve, @|@|all",
            "F|ixes #1, c|loses: acme/app#2 and **R|esolved** issue !3",
            "f|ix/c|loses#4 I|mplements https://h/a/b/issues/5 c|losing\nGH-6 r|eopens APP-7",
            "<|!-- zeroshot x --> [|skip ci] [|CI SKIP] [|no ci]\n\nS|kip-checks: true",
            "C|loses [issue:123] and f|ixes APP2-7",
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
