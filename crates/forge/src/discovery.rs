//! Which forge has a repository. Each kind's API is asked for it, at the repository's own host.

use anyhow::{Context, anyhow, bail};
use reqwest::Client;
use url::Url;
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::source::Address;
use zeroshot_protocol::submission::Secret;

use super::api::{self, Api, Login, is_unexpected_reply, refusal};
use super::app::App;
use super::gitea::Gitea;
use super::github::GitHub;
use super::gitlab::GitLab;
use super::{Forge, TransientError, encoded};
use crate::ForgeAccess;

const MAX_PREFIX_PARTS: usize = 3;

/// A repository's page, which begins with the forge's own address.
pub struct Place {
    origin: String,
    parts: Vec<String>,
}

#[derive(Clone, Copy)]
enum Kind {
    GitHub,
    Gitea,
    /// Groups nest, so it must be tried with each length of prefix.
    GitLab {
        prefix: usize,
    },
}

impl Place {
    pub fn of(remote: &ForgeAccess) -> anyhow::Result<Self> {
        Self::at(&remote.address, remote.credentials.as_ref())
    }

    fn at(address: &Address, credentials: Option<&GitCredentials>) -> anyhow::Result<Self> {
        let page = match (address, credentials) {
            (Address::Https(url), _) => url.to_string(),
            (
                Address::Ssh(address),
                Some(
                    GitCredentials::Ssh { forge_url, .. } | GitCredentials::User { forge_url, .. },
                ),
            ) => {
                let url = Url::parse(address).ok().filter(|url| url.scheme() == "ssh");
                let parts = url
                    .as_ref()
                    .and_then(|url| Some((url.host_str()?, url.path())));
                let (login, path) = parts.or(address.split_once(':')).unwrap_or_default();
                let usual = format!("https://{}", login.rsplit('@').next().unwrap_or(login));
                format!(
                    "{}/{path}",
                    forge_url
                        .as_ref()
                        .map_or(&*usual, |url| url.expose().trim())
                )
            }
            _ => bail!("{address} is on no forge"),
        };
        let page = Url::parse(&page)
            .ok()
            .filter(|page| page.scheme() == "https")
            .context("FORGE_URL must begin with https://")?;
        let path = page.path().trim_end_matches('/').trim_end_matches(".git");
        let parts = path
            .split('/')
            .filter(|part| !part.is_empty())
            .map(Into::into)
            .collect();
        Ok(Self {
            origin: page.origin().ascii_serialization(),
            parts,
        })
    }

    /// The API's root, and `owner/name`.
    pub fn on_github(&self) -> Option<(String, String)> {
        let (base, repository) = self.split(self.parts.len().checked_sub(2)?);
        Some((
            if self.is_hosted_by_github() {
                base.replacen("://", "://api.", 1)
            } else {
                base + "/api/v3"
            },
            repository,
        ))
    }

    fn is_hosted_by_github(&self) -> bool {
        self.origin == "https://github.com" || self.origin.ends_with(".ghe.com")
    }

    /// The forge's address, and the repository's path in it.
    fn split(&self, prefix: usize) -> (String, String) {
        let (prefix, path) = self.parts.split_at(prefix);
        (
            prefix
                .iter()
                .fold(self.origin.clone(), |base, part| base + "/" + part),
            path.join("/"),
        )
    }

    fn candidates(&self, is_app: bool) -> Vec<Kind> {
        let prefixes = 0..self.parts.len().saturating_sub(1).min(MAX_PREFIX_PARTS + 1);
        match self.origin.as_str() {
            _ if self.parts.len() < 2 => Vec::new(),
            _ if is_app || self.is_hosted_by_github() => vec![Kind::GitHub],
            "https://gitlab.com" => vec![Kind::GitLab { prefix: 0 }],
            _ => [Kind::GitHub, Kind::Gitea]
                .into_iter()
                .chain(prefixes.map(|prefix| Kind::GitLab { prefix }))
                .collect(),
        }
    }

    async fn open(
        &self,
        kind: Kind,
        client: Client,
        credentials: Option<&GitCredentials>,
    ) -> anyhow::Result<Box<dyn Forge>> {
        let token = credentials.and_then(|credentials| match credentials {
            GitCredentials::Https { password, .. } => Some(password.clone()),
            GitCredentials::Ssh { forge_token, .. } | GitCredentials::User { forge_token, .. } => {
                forge_token.clone()
            }
            GitCredentials::GithubApp { .. } => None,
        });
        let bearer = token.clone().map_or(Login::None, Login::Bearer);
        Ok(match kind {
            Kind::GitHub => {
                let (root, repository) = self.on_github().context("it has no owner")?;
                let login = match credentials.cloned() {
                    Some(GitCredentials::GithubApp {
                        app_id: id,
                        private_key,
                    }) => Login::App(App {
                        id,
                        private_key,
                        root: root.clone(),
                        repository: repository.clone(),
                    }),
                    _ => bearer,
                };
                Box::new(GitHub::open(Api::new(client, root, login), &repository).await?)
            }
            Kind::Gitea => {
                let (base, repository) = self.split(self.parts.len() - 2);
                // This way, it takes a password as well as a token.
                let user = match credentials {
                    Some(GitCredentials::Https { username, .. }) => username.clone(),
                    _ => Secret::new("token"),
                };
                let login = token.map_or(Login::None, |token| Login::Basic(user, token));
                Box::new(Gitea::open(Api::new(client, base + "/api/v1", login), &repository).await?)
            }
            Kind::GitLab { prefix } => {
                let (base, repository) = self.split(prefix);
                Box::new(
                    GitLab::open(
                        Api::new(client, base + "/api/v4", bearer),
                        &encoded(&repository),
                    )
                    .await?,
                )
            }
        })
    }
}

pub fn forge_origin(address: &Address, credentials: &GitCredentials) -> anyhow::Result<String> {
    Ok(Place::at(address, Some(credentials))?.origin)
}

pub async fn connect(remote: &ForgeAccess) -> anyhow::Result<Box<dyn Forge>> {
    let (place, client) = (
        Place::of(remote)?,
        api::client(remote.authorities.as_deref())?,
    );
    let candidates = place.candidates(matches!(
        remote.credentials,
        Some(GitCredentials::GithubApp { .. })
    ));
    let mut telling = None;
    let mut met_unexpected_reply = false;
    for kind in &candidates {
        match place
            .open(*kind, client.clone(), remote.credentials.as_ref())
            .await
        {
            Ok(forge) => return Ok(forge),
            Err(error)
                if error
                    .downcast_ref::<TransientError>()
                    .is_some_and(|later| !later.not_before.is_zero()) =>
            {
                return Err(error);
            }
            // Asking one kind of forge for another's API can give any page, so this tells little.
            Err(error) if is_unexpected_reply(&error) && candidates.len() > 1 => {
                met_unexpected_reply = true;
            }
            Err(error)
                if error.is::<TransientError>()
                    || refusal(&error, &[401, 403]).is_some()
                    || candidates.len() == 1 =>
            {
                telling.get_or_insert(error);
            }
            Err(_) => {}
        }
    }
    let none = || {
        let why = format!(
            "no API of GitHub, GitLab or Gitea at {} shows it to these credentials",
            place.origin
        );
        if met_unexpected_reply {
            TransientError::soon(why).into()
        } else {
            anyhow!(why)
        }
    };
    Err(telling
        .unwrap_or_else(none)
        .context(format!("cannot find {} on its forge", remote.address)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(address: &str, forge_url: Option<&str>) -> Place {
        let (private_key, known_hosts, forge_url) =
            (Secret::new(""), Secret::new(""), forge_url.map(Secret::new));
        let credentials = Some(GitCredentials::Ssh {
            private_key,
            known_hosts,
            forge_token: None,
            forge_url,
        });
        let address = address
            .parse::<zeroshot_protocol::source::Repository>()
            .unwrap()
            .address()
            .unwrap();
        Place::of(&ForgeAccess {
            address,
            credentials,
            authorities: None,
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
                place(address, forge_url).on_github(),
                Some((root.into(), "acme/app".into()))
            );
        }
    }
}
