//! The name of the branch that a run pushes to.

use crate::ids::RunId;
use crate::source::Branch;
use crate::text::checked_text;

const ID: &str = "{id}";
const TITLE: &str = "{title}";
const ID_BYTES: usize = 36;
const MAX_TITLE_BYTES: usize = 50;

checked_text!(
    /// The name of a run's branch. `{id}` stands for the run's id, and `{title}` for the first
    /// words of its title.
    HeadBranch,
    "a valid Git branch name, with no placeholder other than `{id}` and `{title}`",
    |text| {
        let longest = fill(text, &"0".repeat(ID_BYTES), &"a".repeat(MAX_TITLE_BYTES));
        longest.parse::<Branch>().is_ok()
            && !longest.contains(['{', '}'])
            && !longest.starts_with("refs/")
            && !["HEAD", "@"].contains(&text)
    }
);

impl Default for HeadBranch {
    fn default() -> Self {
        Self::known("zeroshot/{id}")
    }
}

impl HeadBranch {
    /// Returns the branch's name for one run.
    pub fn name(&self, run: &RunId, title: &str) -> String {
        let slug = slug(title);
        let title = if slug.is_empty() { run.as_str() } else { &slug };
        fill(self.as_str(), run.as_str(), title)
    }

    /// Returns true if no other run can have this name.
    pub fn has_id(&self) -> bool {
        self.as_str().contains(ID)
    }

    /// Returns a name that differs for every run. It is this one if that has `{id}`.
    pub fn for_each_run(&self) -> Self {
        if self.has_id() {
            return self.clone();
        }
        format!("{self}-{ID}").parse().unwrap_or_default()
    }
}

fn fill(template: &str, id: &str, title: &str) -> String {
    template.replace(ID, id).replace(TITLE, title)
}

/// Joins the title's first words with hyphens. They are in lower case, except for a ticket's key
/// such as `ABC-12`, which trackers and naming rules match in upper case.
fn slug(title: &str) -> String {
    let is_separator = |character: char| !character.is_alphanumeric() && character != '-';
    let mut words = Vec::new();
    for word in title.split(is_separator) {
        if is_ticket_key(word) {
            words.push(word.to_owned());
        } else {
            let parts = word.split('-').filter(|part| !part.is_empty());
            words.extend(parts.map(str::to_lowercase));
        }
    }
    let slug = words.join("-");
    if slug.len() <= MAX_TITLE_BYTES {
        return slug;
    }
    let start = &slug[..slug.floor_char_boundary(MAX_TITLE_BYTES)];
    let whole_words = start.rsplit_once('-').map_or(start, |(words, _)| words);
    whole_words.into()
}

fn is_ticket_key(word: &str) -> bool {
    word.split_once('-').is_some_and(|(project, number)| {
        project.starts_with(|first: char| first.is_ascii_uppercase())
            && !project.contains(char::is_lowercase)
            && number.parse::<u64>().is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_becomes_part_of_a_valid_name() {
        let run = RunId::generate();
        let template = HeadBranch::known("feature/{title}");
        for (title, expected) in [
            (
                "ABC-12: Let users export CSV!",
                "ABC-12-let-users-export-csv",
            ),
            ("--force ../x.lock @{1} {id}", "force-x-lock-1-id"),
            ("Größe ändern", "größe-ändern"),
            (&"seven77 ".repeat(9), &["seven77"; 6].join("-")),
            (&"é".repeat(60), &"é".repeat(25)),
            ("?!", run.as_str()),
        ] {
            let name = template.name(&run, title);
            assert_eq!(name, format!("feature/{expected}"));
            assert!(name.parse::<Branch>().is_ok(), "{name}");
        }
    }

    #[test]
    fn a_name_that_git_would_refuse_or_misread_is_invalid() {
        let too_long = "{title}".repeat(6);
        for bad in [
            "",
            "a b",
            "-a",
            "a..b",
            "a/",
            "{id}.lock",
            "{name}",
            "refs/heads/a",
            "HEAD",
            &too_long,
        ] {
            assert!(bad.parse::<HeadBranch>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_fixed_name_gains_the_id_to_differ_for_each_run() {
        assert_eq!(HeadBranch::known("a").for_each_run().as_str(), "a-{id}");
        assert_eq!(HeadBranch::default().for_each_run(), HeadBranch::default());
    }
}
