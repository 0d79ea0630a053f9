//! A run's source: the Git repository and the commit that the run starts from.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::ids::ObjectId;
use crate::network::Destination;
use crate::secrets::ConnectionKey;
use crate::text::{Label, checked_text, is_printable};

/// The longest repository or branch name that the released client accepts.
const MAX_PORTABLE_BYTES: usize = 255;

checked_text!(
    /// The address of a Git repository.
    Repository,
    "`owner/name` or a Git URL, not starting with `-`",
    |text| text.len() <= 2048 && is_printable(text, 2048) && !text.starts_with('-')
);

checked_text!(
    /// The name of a branch.
    Branch,
    "a valid Git branch name",
    |text| {
        let is_part =
            |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
        is_printable(text, 256)
            && text.split('/').all(is_part)
            && !text.starts_with('-')
            && !text.ends_with('.')
            && !text.contains([' ', '~', '^', ':', '?', '*', '[', '\\'])
            && !["..", "@{"]
                .iter()
                .any(|forbidden| text.contains(forbidden))
    }
);

/// The commit that a run starts from, and the branch that its work is meant for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Source {
    /// `owner/name` on GitHub, or the URL that `remote` also gives.
    pub repository: Repository,
    pub branch: Branch,
    pub revision: ObjectId,
    /// A commit whose files the run starts with, as its work so far. It is typically the head of a
    /// pull request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<ObjectId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remote: Option<Remote>,
}

/// The address from which a source is fetched, and how to authenticate there.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Remote {
    pub url: Repository,
    /// The connection that holds the Git credentials.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<ConnectionKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forge: Option<Forge>,
}

/// The service that hosts a repository's pull requests, such as GitHub, GitLab or Gitea.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Forge {
    pub provider: Label,
    pub repository: Repository,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResolveSource {
    pub repository: Repository,
    /// The branch to look up. The default is the repository's default branch.
    pub branch: Option<Branch>,
    /// The stored connection that holds the Git credentials. The default is the connection for the
    /// repository's host.
    pub connection: Option<ConnectionKey>,
}

/// A repository's address, in a form that is safe to pass to Git.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Address {
    Https(Url),
    Ssh(String),
    Directory(PathBuf),
}

/// The reason why a repository's address cannot be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error(
        "the repository must be `owner/name`, an `https://` or `ssh://` URL, `user@host:path`, \
         or an absolute path"
    )]
    Malformed,
    #[error("the repository's URL holds a password or a query; use `--source-connection` instead")]
    HoldsCredentials,
}

impl Source {
    pub fn address(&self) -> Result<Address, AddressError> {
        self.remote
            .as_ref()
            .map_or(&self.repository, |remote| &remote.url)
            .address()
    }

    /// Returns true if the released client can parse this source. A single source that it cannot
    /// parse would make its whole list of runs fail.
    pub fn is_portable(&self) -> bool {
        let repository = self.repository.as_str();
        let has_portable_address = match &self.remote {
            Some(remote) => remote.is_portable(),
            None => !repository.contains(':') && !repository.starts_with('/'),
        };
        let branch = self.branch.as_str();
        has_portable_address
            && self.change.is_none()
            && repository.len() <= MAX_PORTABLE_BYTES
            && branch.len() <= MAX_PORTABLE_BYTES
            && branch.is_ascii()
    }
}

impl Remote {
    fn is_portable(&self) -> bool {
        let url = self.url.as_str();
        let is_network_address = match self.url.address() {
            Ok(Address::Https(parsed)) => {
                url.starts_with("https://") && parsed.username().is_empty()
            }
            Ok(Address::Ssh(address)) => address == url,
            _ => false,
        };
        let is_special = |character: char| character.is_whitespace() || "#?\\".contains(character);
        let is_short = |forge: &Forge| forge.repository.as_str().len() <= MAX_PORTABLE_BYTES;
        is_network_address && !url.contains(is_special) && self.forge.as_ref().is_none_or(is_short)
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "{}@{}#{}",
            self.repository, self.branch, self.revision
        )
    }
}

impl Repository {
    /// Parses the address. It rejects anything that Git or SSH would run as a command, or read as
    /// an option.
    pub fn address(&self) -> Result<Address, AddressError> {
        let text = self.as_str();
        if text.starts_with('/') {
            return Ok(Address::Directory(text.into()));
        }
        if text.contains("://") {
            return address_of_url(Url::parse(text).map_err(|_| AddressError::Malformed)?);
        }
        if let Some((login, path)) = text.split_once(':') {
            let is_plain = login.splitn(2, '@').all(is_safe_name) && !path.starts_with([':', '-']);
            let is_ssh = is_plain && login != "file" && !path.is_empty();
            return is_ssh
                .then(|| Address::Ssh(text.into()))
                .ok_or(AddressError::Malformed);
        }
        match text.split_once('/') {
            Some((owner, name))
                if is_safe_name(owner) && !owner.contains('.') && is_safe_name(name) =>
            {
                let name = name.trim_end_matches(".git");
                let url = Url::parse(&format!("https://github.com/{owner}/{name}.git"));
                url.map(Address::Https).map_err(|_| AddressError::Malformed)
            }
            _ => Err(AddressError::Malformed),
        }
    }
}

fn address_of_url(url: Url) -> Result<Address, AddressError> {
    if url.password().is_some() || url.query().is_some() {
        return Err(AddressError::HoldsCredentials);
    }
    let is_plain_login = url.username().is_empty() || is_safe_name(url.username());
    let is_plain_host = url
        .host_str()
        .is_some_and(|host| host.starts_with('[') || is_safe_name(host));
    match url.scheme() {
        "https" => Ok(Address::Https(url)),
        "ssh" if is_plain_login && is_plain_host => Ok(Address::Ssh(url.into())),
        "file" => url
            .to_file_path()
            .map(Address::Directory)
            .map_err(|()| AddressError::Malformed),
        _ => Err(AddressError::Malformed),
    }
}

/// Returns true if a user, host or repository name has only plain characters, and cannot be taken
/// for an option.
fn is_safe_name(text: &str) -> bool {
    text.starts_with(|first| first != '-')
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

impl Address {
    /// Returns the host and port of the repository's server, or `None` for a directory.
    pub fn destination(&self) -> Option<Destination> {
        match self {
            Self::Https(url) => Destination::of_url(url),
            Self::Ssh(text) if text.contains("://") => Destination::of_url(&Url::parse(text).ok()?),
            Self::Ssh(text) => Destination::new(text.split_once(':')?.0.rsplit('@').next()?, 22),
            Self::Directory(_) => None,
        }
    }

    pub fn is_github(&self) -> bool {
        matches!(self, Self::Https(url) if url.host_str() == Some("github.com"))
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Https(url) => url.fmt(formatter),
            Self::Ssh(address) => address.fmt(formatter),
            Self::Directory(path) => path.display().fmt(formatter),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(text: &str) -> Option<Address> {
        text.parse::<Repository>().ok()?.address().ok()
    }

    #[test]
    fn every_supported_form_of_address_is_parsed() {
        assert_eq!(
            address("acme/app").unwrap().to_string(),
            "https://github.com/acme/app.git"
        );
        assert!(matches!(
            address("https://git.example:8443/a/b.git"),
            Some(Address::Https(_))
        ));
        assert!(matches!(
            address("git@git.example:a/b.git"),
            Some(Address::Ssh(_))
        ));
        assert!(matches!(
            address("ssh://git@[::1]:2222/a/b.git"),
            Some(Address::Ssh(_))
        ));
        assert_eq!(
            address("file:///srv/app"),
            Some(Address::Directory("/srv/app".into()))
        );
    }

    #[test]
    fn an_address_cannot_inject_an_option_or_a_command() {
        for hostile in [
            "--upload-pack=touch x",
            "ext::sh -c touch% x",
            "ext::x://y",
            "fd::7",
            "ssh://-oProxyCommand=x/a",
            "ssh://-x@host/a",
            "git@-oProxyCommand=x:a",
            "host:-a",
            "file:/etc",
            "../app",
            "http://git.example/a",
            "git://git.example/a",
            "https://me:secret@git.example/a",
        ] {
            assert_eq!(address(hostile), None, "{hostile}");
        }
    }

    #[test]
    fn a_source_is_portable_if_the_released_client_reads_it() {
        let is_portable = |repository: &str, url: Option<&str>, branch: &str| {
            let remote = url.map(|url| serde_json::json!({"url": url}));
            let source = serde_json::json!({
                "repository": repository,
                "remote": remote,
                "branch": branch,
                "revision": "1".repeat(40),
            });
            serde_json::from_value::<Source>(source)
                .unwrap()
                .is_portable()
        };
        assert!(is_portable("a/b", None, "main"));
        for url in ["https://host/a", "ssh://git@host:22/a", "git@host:a"] {
            assert!(is_portable(url, Some(url), "main"), "{url}");
            assert!(
                !is_portable(url, None, "main") && !is_portable(url, Some(url), "é"),
                "{url}"
            );
        }
        for url in [
            "/srv/a",
            "file:///srv/a",
            "a/b",
            "https://me@host/a",
            "https://host/a b",
            "git@host:a#b",
        ] {
            assert!(!is_portable("a/b", Some(url), "main"), "{url}");
        }
    }

    #[test]
    fn branches_follow_the_rules_of_git() {
        assert!("feature/é-1.x".parse::<Branch>().is_ok());
        for bad in [
            "-f", "a..b", "a b", "a:b", "a/", "/a", "a.lock", "a/.b", "a@{1}", "a*", "",
        ] {
            assert!(bad.parse::<Branch>().is_err(), "{bad}");
        }
    }
}
