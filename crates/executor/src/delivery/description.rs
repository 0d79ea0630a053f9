//! Keeps a pull request's description up to date, without overwriting what a person has written.
//!
//! The description has parts. Each ends with a hidden marker that has a digest of its text, so an
//! edit shows without any record. Only a part that nobody has edited is replaced.

use std::sync::LazyLock;

use regex::Regex;
use sha2::{Digest, Sha256};
use zeroshot_error::Result;
use zeroshot_forge::{Forge, PullRequest};

use super::comment::MARKER;
use super::delivery_turn::DeliveryTurn;

const DIGEST_BYTES: usize = 8;

static PART: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!(r"(?s)(.*?){MARKER}part ([0-9a-f]+) -->")).expect("the pattern is valid")
});

/// Joins the parts into a description.
pub fn compose(parts: &[&str]) -> String {
    let marked = parts
        .iter()
        .map(|text| format!("{}\n\n{MARKER}part {} -->", text.trim(), digest(text)));
    Vec::from_iter(marked).join("\n\n").trim_start().into()
}

/// Brings the description up to date with `wanted`, which `compose` has made.
pub async fn update(
    delivery_turn: &DeliveryTurn<'_>,
    forge: &dyn Forge,
    pull: &PullRequest,
    wanted: &str,
) -> Result<()> {
    let (body, has_edits) = merge(&pull.text.body, wanted);
    if body != pull.text.body {
        let intent = format!("Updating the description of {}.", pull.url);
        let updating = forge.update_description(pull.number, &body);
        delivery_turn.write(intent, updating).await?;
    }
    if has_edits {
        let message = "A part of the pull request's description may have been edited by a person. \
            It is left as it is, and may be out of date.";
        delivery_turn.log(message).await;
    }
    Ok(())
}

/// Returns `current` with its unedited parts taken from `wanted`, and whether an edit has kept any
/// part from being replaced.
fn merge(current: &str, wanted: &str) -> (String, bool) {
    let old_parts = Vec::from_iter(PART.captures_iter(current));
    let new_parts = Vec::from_iter(PART.captures_iter(wanted));
    if old_parts.len() != new_parts.len() {
        return (current.into(), true);
    }
    let mut merged = String::new();
    let mut has_edits = false;
    let mut end = 0;
    for (old, new) in old_parts.iter().zip(&new_parts) {
        let is_outdated = old[2] != new[2];
        let is_edited = digest(&old[1]) != old[2];
        has_edits |= is_outdated && is_edited;
        merged += if is_outdated && !is_edited {
            &new[0]
        } else {
            &old[0]
        };
        end += old[0].len();
    }
    (merged + &current[end..], has_edits)
}

/// A forge's editor changes the line ends of the whole text, so they are left out.
fn digest(text: &str) -> String {
    let digest = Sha256::digest(text.replace('\r', "").trim());
    hex::encode(&digest[..DIGEST_BYTES])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_parts_that_nobody_has_edited_are_replaced() {
        let first = compose(&["- [ ] Tested\nOld summary", "Old receipt"]);
        let second = compose(&["- [ ] Tested\nNew summary", "New receipt"]);
        assert_eq!(merge(&first, &second), (second.clone(), false));
        assert_eq!(merge(&second, &second), (second.clone(), false));

        let appended = first.replace('\n', "\r\n") + "\r\nA note";
        assert_eq!(
            merge(&appended, &second),
            (second.clone() + "\r\nA note", false)
        );

        let ticked = first.replace("[ ]", "[x]");
        let (merged, has_edits) = merge(&ticked, &second);
        assert!(has_edits && merged.starts_with("- [x] Tested\nOld summary"));
        assert!(merged.contains("New receipt") && !merged.contains("Old receipt"));
        assert_eq!(merge(&merged, &second).0, merged);

        assert_eq!(merge("Rewritten", &second), ("Rewritten".into(), true));
    }
}
