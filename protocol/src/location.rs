//! Repository addresses in a normalized form, so that an API key or a credential can be restricted
//! to a repository, a group or a host.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::source::{Address, Repository};
use crate::text::InvalidValue;

/// A repository, or a host or group with everything under it, such as `https://github.com/acme`. It
/// also covers the same host, port and path over SSH.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Location(String);

impl Location {
    /// Normalizes an address. Returns `None` if the remote could interpret the path differently
    /// than we do, so that no location covers such an address.
    pub fn of(address: &Address) -> Option<Self> {
        match address {
            Address::Https(url) => Self::of_url(url),
            Address::Ssh(text) if text.contains("://") => Self::of_url(&Url::parse(text).ok()?),
            Address::Ssh(text) => {
                let (login, path) = text.split_once(':')?;
                Self::new(&format!("https://{}", login.rsplit('@').next()?), path)
            }
            Address::Directory(path) => Self::new("", path.to_str()?),
        }
    }

    /// Parses `HOST[:PORT][/PATH]`, or the same written as a URL.
    pub fn of_host(text: &str) -> Option<Self> {
        let text = text.trim().trim_end_matches("/*");
        let url = if text.contains("://") {
            text.into()
        } else {
            format!("https://{text}")
        };
        Self::of(&url.parse::<Repository>().ok()?.address().ok()?)
    }

    fn of_url(url: &Url) -> Option<Self> {
        let port = url
            .port()
            .filter(|port| (url.scheme(), *port) != ("ssh", 22));
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        let host = format!("https://{}{port}", url.host_str()?);
        Self::new(&host, url.path()).filter(|_| url.fragment().is_none())
    }

    fn new(host: &str, path: &str) -> Option<Self> {
        let path = path.trim_end_matches('/');
        let path = path.strip_suffix(".git").unwrap_or(path);
        let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
        let is_unambiguous =
            |part: &&str| !part.starts_with("..") && !part.contains(['%', '\\', '*']);
        let host = host.to_lowercase();
        let ignores_case = ["https://github.com", "https://gitlab.com"].contains(&host.as_str());
        let text = parts.iter().fold(host, |text, part| text + "/" + part);
        let text = if ignores_case {
            text.to_ascii_lowercase()
        } else {
            text
        };
        (parts.iter().all(is_unambiguous) && !text.is_empty()).then_some(Self(text))
    }

    /// Returns true if `inner` is this location or lies under it.
    pub fn covers(&self, inner: &Self) -> bool {
        inner.as_prefix().starts_with(&self.as_prefix())
    }

    /// Returns the location with a trailing `/`, so that `acme` is not a prefix of `acme-labs`.
    pub fn as_prefix(&self) -> String {
        format!("{}/", self.0)
    }
}

/// The repositories that lie within several limits at once, such as a key's and a connection's.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RepositoryScope {
    limits: Vec<Vec<Location>>,
}

impl RepositoryScope {
    /// Removes the repositories that are under none of `locations`. An empty list is no limit.
    pub fn limit_to(&mut self, locations: Vec<Location>) {
        if !locations.is_empty() && !self.limits.contains(&locations) {
            self.limits.push(locations);
        }
    }

    pub fn allows(&self, repository: &Location) -> bool {
        let mut limits = self.limits.iter();
        limits.all(|limit| limit.iter().any(|outer| outer.covers(repository)))
    }
}

impl std::str::FromStr for Location {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        const RULE: &str = "a repository or a group of them, such as `acme/app` on GitHub, \
                            `git.example/acme` or a Git URL";
        let path = text.trim_end_matches("/*");
        let first_segment = path.split('/').next().unwrap_or_default();
        let location = if first_segment.is_empty() || first_segment.contains('@') {
            path.parse::<Repository>()
                .ok()
                .and_then(|path| Self::of(&path.address().ok()?))
        } else if first_segment.contains(['.', ':']) {
            Self::of_host(path)
        } else {
            Self::of_host(&format!("github.com/{path}")).filter(|_| text.contains('/'))
        };
        location.ok_or_else(|| InvalidValue::new(text, RULE))
    }
}

impl TryFrom<String> for Location {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        text.parse()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(outer: &str, repository: &str) -> bool {
        let outer: Location = outer.parse().unwrap();
        assert_eq!(outer.to_string().parse(), Ok(outer.clone()));
        let address = repository.parse::<Repository>().unwrap().address().unwrap();
        Location::of(&address).is_some_and(|inner| outer.covers(&inner))
    }

    #[test]
    fn a_location_covers_every_spelling_of_its_repositories() {
        for outer in [
            "acme/app",
            "acme/*",
            "github.com",
            "git@github.com:acme/app.git",
        ] {
            for inner in [
                "acme/app",
                "https://GitHub.com:443/Acme/App.git/",
                "git@github.com:acme/app.git",
                "ssh://git@github.com:22/acme/app",
            ] {
                assert!(covers(outer, inner), "{outer} {inner}");
            }
        }
        assert!(covers(
            "git.example:8443/a",
            "https://git.example:8443/a/b/c.git"
        ));
        assert!(covers("/srv/git", "file:///srv/git/app.git"));
    }

    #[test]
    fn a_location_covers_no_address_that_leads_elsewhere() {
        for elsewhere in [
            "https://git.example/acme-labs/app",
            "https://git.example/Acme/app",
            "https://git.example.evil.example/acme/app",
            "https://git.example@evil.example/acme/app",
            "https://git.example:8443/acme/app",
            "https://git.example/acme/../other",
            "https://git.example/acme/%2e%2e/other",
            "https://git.example/acme/..%2fother",
            "https://git.example/acme/..;/other",
            "ssh://git@git.example/acme/app#/../../other",
            "git@git.example:acme/../other",
            "/git.example/acme/app",
        ] {
            assert!(!covers("git.example/acme", elsewhere), "{elsewhere}");
        }
        assert!(!covers("/srv/git", "/srv/git/../private"));
        for unclear in ["", "*", "/", "acme", "acme/app-*", "http://git.example"] {
            assert!(unclear.parse::<Location>().is_err(), "{unclear}");
        }
    }
}
