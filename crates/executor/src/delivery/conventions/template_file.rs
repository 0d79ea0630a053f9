//! Finds the file with a repository's template for pull requests, where its forge would look.

use zeroshot_error::Result;
use zeroshot_git::Repository;
use zeroshot_protocol::source::Address;

use crate::content::addresses::over_https;

// These are the directories in which each forge looks, in its order.
const GITHUB: [&str; 3] = [".github/", "", "docs/"];
const GITLAB: [&str; 1] = [".gitlab/"];
const GITEA: [&str; 5] = [".forgejo/", ".gitea/", ".github/", "", "docs/"];
const ANY_FORGE: [&str; 6] = [".forgejo/", ".gitea/", ".gitlab/", ".github/", "", "docs/"];
const NAMES: [&str; 2] = ["pull_request_template", "merge_request_templates"];

/// Returns the text of the base's template, which is empty if there is none.
pub async fn read(repository: &Repository) -> Result<String> {
    let base = repository.base();
    let source = repository.source.as_ref();
    let address = source.and_then(|(source, _)| source.address().ok());
    let directories = address.as_ref().map_or(&ANY_FORGE[..], directories_of);
    // Git matches paths only by exact case, and listing the root would list every file.
    let mut places = Vec::from_iter(directories.iter().map(ToString::to_string));
    places.retain(|directory| !directory.is_empty());
    for name in [NAMES[0].into(), NAMES[0].to_uppercase()] {
        places.extend(["", ".md", ".txt"].map(|extension| format!("{name}{extension}")));
    }
    let places = Vec::from_iter(places.iter().map(String::as_str));
    let files = repository.files(&base, &places).await?;
    let Some(path) = find(&files, directories) else {
        return Ok(String::new());
    };
    Ok(repository.read(&base, &[path]).await?.concat())
}

/// Returns the directories of the forge at `address`, as far as the name of its host tells.
fn directories_of(address: &Address) -> &'static [&'static str] {
    let Some(Address::Https(url)) = over_https(address) else {
        return &ANY_FORGE;
    };
    let mut words = url.host_str().unwrap_or_default().split(['.', '-']);
    let directories = words.find_map(|word| match word {
        "github" | "ghe" => Some(&GITHUB[..]),
        "gitlab" => Some(&GITLAB[..]),
        "gitea" | "forgejo" | "codeberg" => Some(&GITEA[..]),
        _ => None,
    });
    directories.unwrap_or(&ANY_FORGE)
}

/// Returns the template that a forge would offer. Of a directory of templates, that is the one
/// named `default`, or the only one.
fn find<'a>(files: &'a [String], directories: &[&str]) -> Option<&'a str> {
    let mut locations = directories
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::content::addresses::resolve;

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
            assert_eq!(
                find(&files, &ANY_FORGE),
                expected.map(|at: usize| files[at].as_str())
            );
        }
    }

    #[test]
    fn a_repository_on_several_forges_gets_the_template_of_the_runs_own() {
        let files = [
            ".github/pull_request_template.md",
            ".gitlab/merge_request_templates/Default.md",
            ".gitea/pull_request_template.md",
        ]
        .map(String::from);
        for (url, expected) in [
            ("git@github.com:a/b.git", &files[0]),
            ("https://gitlab.example.com/a/b", &files[1]),
            ("https://codeberg.org/a/b", &files[2]),
        ] {
            let directories = directories_of(&resolve(url, None).unwrap());
            assert_eq!(find(&files, directories), Some(expected.as_str()));
        }
    }
}
