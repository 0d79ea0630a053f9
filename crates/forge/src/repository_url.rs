//! Works out a repository's web address from the address that Git uses.

use url::Url;
use zeroshot_error::{Context, bail};
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::source::Address;

use crate::ForgeAccess;
use crate::error::Result;

/// The URL of a repository's page. A forge may be served under a path prefix, so the URL alone does
/// not say where the forge's address ends and the repository's name begins.
pub struct RepositoryUrl {
    pub origin: String,
    pub segments: Vec<String>,
}

/// Returns the origin of the forge that has this repository.
pub fn forge_origin(address: &Address, credentials: &GitCredentials) -> Result<String> {
    Ok(RepositoryUrl::new(address, Some(credentials))?.origin)
}

impl RepositoryUrl {
    pub fn of(access: &ForgeAccess) -> Result<Self> {
        Self::new(&access.address, access.credentials.as_ref())
    }

    fn new(address: &Address, credentials: Option<&GitCredentials>) -> Result<Self> {
        use GitCredentials::{Ssh, User};
        let page = match (address, credentials) {
            (Address::Https(url), _) => url.to_string(),
            (Address::Ssh(address), Some(Ssh { forge_url, .. } | User { forge_url, .. })) => {
                page_of_ssh_address(address, forge_url.as_ref().map(|url| url.expose().trim()))
            }
            _ => bail!("{address} is on no forge"),
        };
        let page = Url::parse(&page)
            .ok()
            .filter(|page| page.scheme() == "https")
            .context("FORGE_URL must begin with https://")?;
        let path = page.path().trim_end_matches('/').trim_end_matches(".git");
        let segments = path.split('/').filter(|segment| !segment.is_empty());
        Ok(Self {
            origin: page.origin().ascii_serialization(),
            segments: segments.map(Into::into).collect(),
        })
    }

    /// Returns the API's root and `owner/name`, supposing that the forge is GitHub.
    pub fn on_github(&self) -> Option<(String, String)> {
        let (base, repository) = self.split(self.segments.len().checked_sub(2)?);
        let root = if self.is_hosted_by_github() {
            base.replacen("://", "://api.", 1)
        } else {
            base + "/api/v3"
        };
        Some((root, repository))
    }

    pub fn is_hosted_by_github(&self) -> bool {
        self.origin == "https://github.com" || self.origin.ends_with(".ghe.com")
    }

    /// Returns the forge's address and the repository's path, for a prefix of so many segments.
    pub fn split(&self, prefix_length: usize) -> (String, String) {
        let (prefix, path) = self.segments.split_at(prefix_length);
        let base = prefix
            .iter()
            .fold(self.origin.clone(), |base, segment| base + "/" + segment);
        (base, path.join("/"))
    }
}

/// Handles both `ssh://user@host:port/path` and `user@host:path`.
fn page_of_ssh_address(address: &str, forge_url: Option<&str>) -> String {
    let url = Url::parse(address).ok().filter(|url| url.scheme() == "ssh");
    let (login, path) = url
        .as_ref()
        .and_then(|url| Some((url.host_str()?, url.path())))
        .or(address.split_once(':'))
        .unwrap_or_default();
    let host = login.rsplit('@').next().unwrap_or(login);
    match forge_url {
        Some(forge_url) => format!("{forge_url}/{path}"),
        None => format!("https://{host}/{path}"),
    }
}

#[cfg(test)]
mod tests {
    use zeroshot_protocol::submission::Secret;

    use super::*;

    fn url_of(address: &str, forge_url: Option<&str>) -> RepositoryUrl {
        let credentials = Some(GitCredentials::Ssh {
            private_key: Secret::new(""),
            known_hosts: Secret::new(""),
            forge_token: None,
            forge_url: forge_url.map(Secret::new),
        });
        let address = address
            .parse::<zeroshot_protocol::source::Repository>()
            .unwrap()
            .address()
            .unwrap();
        RepositoryUrl::of(&ForgeAccess {
            address,
            credentials,
            transport: Default::default(),
            app_tokens: Default::default(),
        })
        .unwrap()
    }

    #[test]
    fn githubs_api_is_found_from_any_form_of_address() {
        for (address, forge_url, root) in [
            ("acme/app", None, "https://api.github.com"),
            (
                "git@github.com:acme/app.git",
                None,
                "https://api.github.com",
            ),
            (
                "https://corp.ghe.com/acme/app/",
                None,
                "https://api.corp.ghe.com",
            ),
            (
                "https://git.example:8443/hub/acme/app.git",
                None,
                "https://git.example:8443/hub/api/v3",
            ),
            (
                "ssh://git@git.example:2222/acme/app.git",
                None,
                "https://git.example/api/v3",
            ),
            (
                "ssh://git@ssh.example/acme/app",
                Some("https://git.example/hub/"),
                "https://git.example/hub/api/v3",
            ),
        ] {
            assert_eq!(
                url_of(address, forge_url).on_github(),
                Some((root.into(), "acme/app".into()))
            );
        }
    }
}
