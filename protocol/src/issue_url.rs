//! Issues and pull requests as the source of a run's task, identified by their URLs on any forge.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::credentials::GitCredentials;
use crate::secrets::{ConnectionKey, Secret};
use crate::source::{Repository, Source};
use crate::text::InvalidValue;

const MAX_URL_BYTES: usize = 512;

/// The parsed URL of an issue or a pull request.
#[derive(Debug, Clone, PartialEq)]
pub struct IssueUrl {
    /// The URL of the repository's web page.
    pub repository: Url,
    pub is_pull_request: bool,
    pub number: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ResolveTask {
    /// The URL of an issue or a pull request.
    pub url: String,
    /// The address from which to fetch the repository. By default, it is derived from `url` and
    /// uses HTTPS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<Repository>,
    /// The stored connection that holds the Git credentials.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<ConnectionKey>,
    /// The credentials for reading the repository and calling its forge.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git_credentials: Option<GitCredentials>,
    /// A token to use in place of `gitCredentials` on github.com.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub github_token: Option<Secret>,
    /// Use the secrets in this request even where a stored connection could be used.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prefer_sent_secrets: bool,
}

/// The title, source and input for a run on an issue or a pull request.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Task {
    pub title: String,
    /// For an issue, the default branch. For a pull request, its base, with its head as `change`.
    pub source: Source,
    /// An object with `url`, `task`, `context` and, for an issue, `issueNumber`. Pass a graph only
    /// the fields that it declares.
    pub input: Value,
}

impl std::str::FromStr for IssueUrl {
    type Err = InvalidValue;

    /// Accepts a URL as copied from a browser, which may end in `/files` or `#issuecomment-1`.
    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        const RULE: &str = "the HTTPS address of an issue or a pull request, \
            such as https://HOST/OWNER/NAME/issues/1";
        Self::parse(text).ok_or_else(|| InvalidValue::new(text, RULE))
    }
}

impl IssueUrl {
    fn parse(text: &str) -> Option<Self> {
        if text.len() > MAX_URL_BYTES || text.split('/').any(|part| matches!(part, "." | "..")) {
            return None;
        }
        let url = Url::parse(text).ok()?;
        if url.scheme() != "https" || url.authority().contains('@') {
            return None;
        }
        let segments: Vec<_> = url.path_segments()?.collect();
        // Search from the end, because a repository or a group may itself be called `issues`.
        let mut pairs = segments.windows(2).enumerate().skip(2).rev();
        let (index, (is_pull_request, number)) = pairs
            .find_map(|(index, pair)| Some((index, parse_kind_and_number(pair[0], pair[1])?)))?;
        let path = &segments[..index];
        // GitLab puts `/-/` between the project and its pages.
        let path = path.strip_suffix(&["-"]).unwrap_or(path);
        if path.len() < 2 || !path.iter().copied().all(is_plain_segment) {
            return None;
        }
        let repository = url.join(&format!("/{}", path.join("/"))).ok()?;
        Some(Self {
            repository,
            is_pull_request,
            number,
        })
    }
}

/// Parses two path segments such as `pull` and `7`. The boolean is true for a pull request.
fn parse_kind_and_number(kind: &str, digits: &str) -> Option<(bool, u64)> {
    let is_pull_request = match kind {
        "issues" | "work_items" => false,
        "pull" | "pulls" | "merge_requests" => true,
        _ => return None,
    };
    if !digits.starts_with(|first| matches!(first, '1'..='9')) {
        return None;
    }
    Some((is_pull_request, digits.parse().ok()?))
}

fn is_plain_segment(segment: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    !segment.is_empty() && segment.bytes().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_urls_of_every_forge_are_parsed() {
        for (url, repository, is_pull_request) in [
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
                Ok(IssueUrl {
                    repository: repository.parse().unwrap(),
                    is_pull_request,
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
            assert!(wrong.parse::<IssueUrl>().is_err(), "{wrong}");
        }
    }
}
