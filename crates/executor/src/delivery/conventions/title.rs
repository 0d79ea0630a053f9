//! Puts a title into the style of a repository's recent commits.

use std::sync::LazyLock;

use regex::Regex;

/// The longest header that the usual rules for Conventional Commits all accept.
const MAX_CONVENTIONAL_BYTES: usize = 72;
/// Fewer subjects than this show no habit of capitals or full stops.
const MIN_SUBJECTS_FOR_CASE: usize = 5;
/// The type of a change whose title begins with one of these words. Any other is a `feat`.
const TYPES: [(&str, &[&str]); 6] = [
    (
        "fix",
        &[
            "fix", "fixes", "repair", "correct", "prevent", "avoid", "stop", "bug",
        ],
    ),
    ("docs", &["docs", "document", "explain", "describe"]),
    ("test", &["test"]),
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

static CONVENTIONAL: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"^(feat|fix|docs|style|refactor|perf|test|build|ci|chore|revert)(\(.*?\))?!?: ";
    Regex::new(pattern).expect("the pattern is valid")
});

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
        if 2 * count(|subject| CONVENTIONAL.is_match(subject)) > subjects.len() {
            Self::Conventional
        } else if is_habit(|subject| subject.starts_with(char::is_uppercase)) {
            Self::Capitalised
        } else if is_habit(|subject| subject.starts_with(char::is_lowercase)) {
            Self::LowerCase
        } else {
            Self::Unknown
        }
    }

    pub fn apply(self, title: &str) -> String {
        match self {
            Self::Conventional => conventional(title),
            Self::Capitalised => with_first_letter(without_full_stop(title), str::to_uppercase),
            Self::LowerCase => with_first_letter(without_full_stop(title), str::to_lowercase),
            Self::Unknown => title.into(),
        }
    }
}

/// Returns the title as the header of a Conventional Commit.
pub fn conventional(title: &str) -> String {
    if CONVENTIONAL.is_match(title) {
        return shortened(title);
    }
    let (first_word, rest) = title.split_once(' ').unwrap_or((title, ""));
    let first_word = first_word.trim_end_matches(':').to_lowercase();
    let found = TYPES
        .iter()
        .find(|(_, words)| words.contains(&first_word.as_str()));
    let kind = found.map_or("feat", |(kind, _)| kind);
    let repeats_kind = first_word == kind && !rest.is_empty();
    let description = if repeats_kind { rest } else { title };
    shortened(&format!(
        "{kind}: {}",
        with_first_letter(description, str::to_lowercase)
    ))
}

fn shortened(header: &str) -> String {
    if header.len() <= MAX_CONVENTIONAL_BYTES {
        return without_full_stop(header).into();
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
        let long = format!("Add {}", "seven77 ".repeat(12));
        let cut = format!("feat: add {}", ["seven77"; 7].join(" "));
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
            (Conventional, &long, &cut),
            (Capitalised, "ändere den Text.", "Ändere den Text"),
            (Capitalised, "main.rs: tidy", "main.rs: tidy"),
            (LowerCase, "Add it", "add it"),
            (LowerCase, "", ""),
        ] {
            assert_eq!(style.apply(title), expected);
        }
    }
}
