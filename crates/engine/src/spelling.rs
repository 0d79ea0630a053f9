//! Hints for a name that was not found.

const MAX_LISTED: usize = 8;

/// The end of a message: the name that was probably meant, or else the few that there are.
pub fn hint<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let closest = known.iter().min_by_key(|name| difference(wrong, name));
    match closest {
        Some(name) if difference(wrong, name) <= (wrong.len() / 2).min(3) => {
            format!("; did you mean `{name}`?")
        }
        Some(_) if known.len() <= MAX_LISTED => format!(" (known: `{}`)", known.join("`, `")),
        _ => String::new(),
    }
}

/// The length of the stretch in which two names differ. A slip of the hand leaves it short.
fn difference(left: &str, right: &str) -> usize {
    let same = |(left, right): &(u8, u8)| left.eq_ignore_ascii_case(right);
    let start = left.bytes().zip(right.bytes()).take_while(same).count();
    let ends = left
        .bytes()
        .skip(start)
        .rev()
        .zip(right.bytes().skip(start).rev());
    left.len().max(right.len()) - start - ends.take_while(same).count()
}
