//! Issues and pull requests, by their addresses on any forge.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::credentials::GitCredentials;
use crate::plan::ConnectionKey;
use crate::source::{Repository, Source};
use crate::submission::Secret;
use crate::text::Invalid;

const MAX_URL_BYTES: usize = 512;

#[derive(Debug, Clone, PartialEq)]
pub struct Discussion {
    /// The repository's own page.
    pub repository: Url,
    pub is_pull: bool,
    pub number: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ResolveTask {
    /// Of an issue or a pull request.
    pub url: String,
    /// Where to fetch its repository, if not over HTTPS at that address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<Repository>,
    /// The stored connection with the Git credentials.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<ConnectionKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git_credentials: Option<GitCredentials>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub github_token: Option<Secret>,
    /// Use the secrets in this request even where a stored connection could be used.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prefer_sent_secrets: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Task {
    pub title: String,
    /// The default branch, or for a pull request its base with its `change`.
    pub source: Source,
    /// `url`, `task`, `context` and, for an issue, `issueNumber`. Give a graph those that it declares.
    pub input: Value,
}

impl std::str::FromStr for Discussion {
    type Err = Invalid;

    /// It may go on as a browser's does, with `/files` or `#issuecomment-1`.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        const RULE: &str = "the HTTPS address of an issue or a pull request, such as https://HOST/OWNER/NAME/issues/1";
        Self::read(text).ok_or_else(|| Invalid::new(text, RULE))
    }
}

impl Discussion {
    fn read(text: &str) -> Option<Self> {
        let is_plain =
            text.len() <= MAX_URL_BYTES && !text.split('/').any(|part| matches!(part, "." | ".."));
        let url = Url::parse(text)
            .ok()
            .filter(|url| is_plain && url.scheme() == "https" && !url.authority().contains('@'))?;
        let parts: Vec<_> = url.path_segments()?.collect();
        let (place, is_pull, number) =
            parts
                .windows(2)
                .enumerate()
                .skip(2)
                .rev()
                .find_map(|(place, pair)| {
                    let is_pull = match pair[0] {
                        "issues" | "work_items" => false,
                        "pull" | "pulls" | "merge_requests" => true,
                        _ => return None,
                    };
                    let digits = Some(pair[1])
                        .filter(|digits| digits.starts_with(|first| matches!(first, '1'..='9')))?;
                    Some((place, is_pull, digits.parse().ok()?))
                })?;
        let path = parts[..place]
            .strip_suffix(&["-"])
            .unwrap_or(&parts[..place]);
        let is_name = |part: &&str| {
            !part.is_empty()
                && part
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
        };
        let repository = url.join(&format!("/{}", path.join("/"))).ok()?;
        (path.len() >= 2 && path.iter().all(is_name)).then_some(Self {
            repository,
            is_pull,
            number,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_forges_addresses_are_read() {
        for (url, repository, is_pull) in [
            (
                "https://github.com/acme/app/issues/7#issuecomment-1",
                "https://github.com/acme/app",
                false,
            ),
            (
                "https://github.com/acme/issues/pull/7/files?w=1",
                "https://github.com/acme/issues",
                true,
            ),
            (
                "https://git.example:3000/tea/acme/app/pulls/7",
                "https://git.example:3000/tea/acme/app",
                true,
            ),
            (
                "https://git.example/a/b/app/-/merge_requests/7/diffs",
                "https://git.example/a/b/app",
                true,
            ),
            (
                "https://git.example/a/app/-/work_items/7",
                "https://git.example/a/app",
                false,
            ),
        ] {
            assert_eq!(
                url.parse(),
                Ok(Discussion {
                    repository: repository.parse().unwrap(),
                    is_pull,
                    number: 7
                })
            );
        }
        for wrong in [
            "http://h/a/b/issues/1",
            "https://me@h/a/b/issues/1",
            "https://h/a/issues/1",
            "https://h/a/b/pull/0",
            "https://h/a/../c/b/pull/1",
            "https://h/a/b",
        ] {
            assert!(wrong.parse::<Discussion>().is_err(), "{wrong}");
        }
    }
}
