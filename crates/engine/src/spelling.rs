//! Suggests what the user meant by a name that was not found.

/// The most known names that a hint lists.
const MAX_LISTED_NAMES: usize = 8;
/// The greatest edit distance at which a name is still suggested.
const MAX_TYPOS: usize = 3;
/// The most pairs of characters that one hint compares. An edit distance takes quadratic time,
/// and a file can hold thousands of long names.
const MAX_COMPARISONS: usize = 1 << 20;

/// Returns text to append to an error message about the name `unknown`.
///
/// The text suggests the closest of the `known` names. If none is close, it lists them all, or is
/// empty when there are too many to list.
pub fn hint<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    if let Some(name) = closest(unknown, &known) {
        return format!("; did you mean `{name}`?");
    }
    match known[..] {
        [] => String::new(),
        [only] => format!("; expected `{only}`"),
        _ if known.len() > MAX_LISTED_NAMES => String::new(),
        _ => format!("; expected one of `{}`", known.join("`, `")),
    }
}

/// Returns the known name that is the fewest typos away from `unknown`, ignoring case. Two swapped
/// letters count as one typo.
fn closest<'a>(unknown: &str, known: &[&'a str]) -> Option<&'a str> {
    let max_typos = (unknown.len() / 2).min(MAX_TYPOS);
    let max_candidates = MAX_COMPARISONS / unknown.len().saturating_pow(2).max(1);
    let unknown = unknown.to_ascii_lowercase();
    known
        .iter()
        .filter(|name| name.len().abs_diff(unknown.len()) <= max_typos)
        .take(max_candidates)
        .map(|name| {
            (
                *name,
                strsim::osa_distance(&unknown, &name.to_ascii_lowercase()),
            )
        })
        .filter(|(_, typos)| *typos <= max_typos)
        .min_by_key(|(_, typos)| *typos)
        .map(|(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: [&str; 3] = ["body", "maxIterations", "until"];

    #[test]
    fn a_name_with_one_typo_or_the_wrong_case_gets_a_suggestion() {
        for unknown in ["untl", "untill", "utnil", "UNTIL"] {
            assert_eq!(hint(unknown, KEYS), "; did you mean `until`?");
        }
    }

    #[test]
    fn a_name_with_two_separate_typos_gets_a_suggestion() {
        assert_eq!(
            hint("mxIteratoins", KEYS),
            "; did you mean `maxIterations`?"
        );
    }

    #[test]
    fn a_short_list_is_shown_when_no_name_is_close() {
        assert_eq!(
            hint("colour", KEYS),
            "; expected one of `body`, `maxIterations`, `until`"
        );
        assert_eq!(hint("", ["body"]), "; expected `body`");
        assert_eq!(hint("colour", ["body"; MAX_LISTED_NAMES + 1]), "");
        assert_eq!(hint("colour", []), "");
    }

    #[test]
    fn huge_names_are_not_compared() {
        let unknown = "a".repeat(1 << 20);
        let known = "b".repeat(1 << 20);
        assert_eq!(closest(&unknown, &[&known]), None);
    }
}
