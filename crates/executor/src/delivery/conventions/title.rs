//! Puts a title into the style of a repository's recent commits.

use std::sync::LazyLock;

use regex::Regex;

/// The longest header that the usual rules for Conventional Commits all accept.
const MAX_CONVENTIONAL_BYTES: usize = 72;
/// Fewer subjects than this show no habit of capitals or full stops.
const MIN_SUBJECTS_FOR_CASE: usize = 5;
/// The type of a change whose title begins with one of these words. Any other is a `feat`.
const TYPES: [(&str, &[&str]); 7] = [
    (
        "fix",
        &[
            "fix", "fixes", "repair", "correct", "prevent", "avoid", "stop", "bug",
        ],
    ),
    ("docs", &["docs", "document", "explain", "describe"]),
    ("test", &["test"]),
    ("revert", &["revert"]),
    ("perf", &["perf", "speed", "optimize", "optimise"]),
    (
        "refactor",
        &["refactor", "rename", "move", "simplify", "extract", "split"],
    ),
    (
        "chore",
        &[
            "chore", "bump", "upgrade", "update", "remove", "delete", "clean",
        ],
    ),
];

const STANDARD_TYPES: [&str; 11] = [
    "feat", "fix", "docs", "style", "refactor", "perf", "test", "build", "ci", "chore", "revert",
];

static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\A([A-Za-z][0-9A-Za-z-]*)(\([^()\n]*\))?!?: ").expect("the pattern is valid")
});

/// The start of a title in the form of a Conventional Commit, such as `feat(api): `.
pub struct Prefix<'a> {
    /// The type, such as `feat`.
    pub kind: &'a str,
    pub has_scope: bool,
    pub length: usize,
}

impl<'a> Prefix<'a> {
    pub fn of(title: &'a str) -> Option<Self> {
        let found = PREFIX.captures(title)?;
        Some(Self {
            kind: found.get(1)?.as_str(),
            has_scope: found.get(2).is_some(),
            length: found[0].len(),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Style {
    /// As in `feat(api): add an export`.
    Conventional,
    Capitalised,
    LowerCase,
    /// The subjects show no style that a rule could follow.
    Unknown,
}

impl Style {
    pub fn of(subjects: &[String]) -> Self {
        let count = |test: fn(&str) -> bool| subjects.iter().filter(|one| test(one)).count();
        let is_habit =
            |test| subjects.len() >= MIN_SUBJECTS_FOR_CASE && 5 * count(test) >= 4 * subjects.len();
        if 2 * count(has_standard_type) > subjects.len() {
            Self::Conventional
        } else if is_habit(|subject| subject.starts_with(char::is_uppercase)) {
            Self::Capitalised
        } else if is_habit(|subject| subject.starts_with(char::is_lowercase)) {
            Self::LowerCase
        } else {
            Self::Unknown
        }
    }

    pub fn apply(self, title: &str, recent_subjects: &[String]) -> String {
        match self {
            Self::Conventional => conventional(title, recent_subjects),
            Self::Capitalised => with_first_letter(without_full_stop(title), str::to_uppercase),
            Self::LowerCase => with_first_letter(without_full_stop(title), str::to_lowercase),
            Self::Unknown => title.into(),
        }
    }
}

fn has_standard_type(subject: &str) -> bool {
    Prefix::of(subject).is_some_and(|prefix| STANDARD_TYPES.contains(&prefix.kind))
}

/// Returns the title in the form that a `commit-msg` hook for Conventional Commits is most likely
/// to accept.
pub fn strictly_conventional(title: &str, recent_subjects: &[String]) -> String {
    shortened(&conventional(title, recent_subjects))
}

/// Returns the title as the header of a Conventional Commit. A type is valid if it is a standard
/// one, or if one of the recent subjects has it.
fn conventional(title: &str, recent_subjects: &[String]) -> String {
    let title = without_full_stop(title);
    let Some(prefix) = Prefix::of(title) else {
        return with_guessed_type(title);
    };
    let recent_prefixes = recent_subjects
        .iter()
        .filter_map(|subject| Prefix::of(subject));
    let mut kinds = STANDARD_TYPES
        .into_iter()
        .chain(recent_prefixes.map(|recent| recent.kind));
    match kinds.find(|kind| kind.eq_ignore_ascii_case(prefix.kind)) {
        Some(kind) if kind == prefix.kind => title.into(),
        Some(kind) => {
            let scope = &title[kind.len()..prefix.length];
            let description = with_first_letter(&title[prefix.length..], str::to_lowercase);
            format!("{kind}{scope}{description}")
        }
        None => with_guessed_type(title),
    }
}

fn with_guessed_type(title: &str) -> String {
    let (first_word, rest) = title.split_once(' ').unwrap_or((title, ""));
    let first_word = first_word.trim_end_matches(':').to_lowercase();
    let found = TYPES
        .iter()
        .find(|(_, words)| words.contains(&first_word.as_str()));
    let kind = found.map_or("feat", |(kind, _)| kind);
    let repeats_kind = first_word == kind && !rest.is_empty();
    let description = if repeats_kind { rest } else { title };
    format!(
        "{kind}: {}",
        with_first_letter(description, str::to_lowercase)
    )
}

fn shortened(header: &str) -> String {
    if header.len() <= MAX_CONVENTIONAL_BYTES {
        return header.into();
    }
    let start = &header[..header.floor_char_boundary(MAX_CONVENTIONAL_BYTES)];
    let whole_words = start.rsplit_once(' ').map(|(words, _)| words);
    let whole_words = whole_words.filter(|words| !words.ends_with(':'));
    whole_words
        .unwrap_or(start)
        .trim_end_matches(['.', ',', ';'])
        .into()
}

fn without_full_stop(title: &str) -> &str {
    title.strip_suffix('.').unwrap_or(title)
}

/// Changes the case of the first letter, unless the first word is a name such as `CSV` or `a.rs`.
fn with_first_letter(title: &str, change: fn(&str) -> String) -> String {
    let (first, rest) = title.split_at(title.ceil_char_boundary(title.len().min(1)));
    let mut rest_of_word = rest.chars().take_while(|character| *character != ' ');
    if rest_of_word.all(char::is_lowercase) {
        change(first) + rest
    } else {
        title.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_style_is_that_of_most_recent_subjects() {
        for (subjects, style) in [
            ("feat(api)!: a|fix: b|Initial commit", Style::Conventional),
            ("fix: b|Initial commit", Style::Unknown),
            ("net: a|mm: b|net: c|fs: d|fs: e", Style::LowerCase),
            ("Add a|Fix b|Drop c|Use d|tidy", Style::Capitalised),
            ("Add a|Fix b|drop c|Use d|tidy", Style::Unknown),
        ] {
            let subjects = Vec::from_iter(subjects.split('|').map(String::from));
            assert_eq!(Style::of(&subjects), style, "{subjects:?}");
        }
        assert_eq!(Style::of(&[]), Style::Unknown);
    }

    #[test]
    fn a_title_takes_the_style_and_keeps_its_names() {
        use Style::{Capitalised, Conventional, LowerCase};
        let long = format!("feat: add {}", ["seven77"; 12].join(" "));
        let recent = ["deps(npm): bump a".to_owned()];
        for (style, title, expected) in [
            (
                Conventional,
                "Let users export CSV.",
                "feat: let users export CSV",
            ),
            (Conventional, "Fix the crash", "fix: the crash"),
            (Conventional, "Bump serde", "chore: bump serde"),
            (Conventional, "Feat: CSV export", "feat: CSV export"),
            (Conventional, "perf(db): cache rows", "perf(db): cache rows"),
            (Conventional, "Fix(db): Cache rows", "fix(db): cache rows"),
            (Conventional, "deps: bump x", "deps: bump x"),
            (Conventional, "parser: add x", "feat: parser: add x"),
            (Conventional, "Revert \"Add x\"", "revert: \"Add x\""),
            (Conventional, &long, &long),
            (Capitalised, "ändere den Text.", "Ändere den Text"),
            (Capitalised, "main.rs: tidy", "main.rs: tidy"),
            (LowerCase, "Add it", "add it"),
            (LowerCase, "", ""),
        ] {
            assert_eq!(style.apply(title, &recent), expected);
        }
        let cut = format!("feat: add {}", ["seven77"; 7].join(" "));
        assert_eq!(strictly_conventional(&long, &recent), cut);
    }
}
