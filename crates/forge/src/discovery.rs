//! Finds out which kind of forge has a repository, by asking each kind's API at its host.

use zeroshot_error::{Classified, Context, ErrorKind};
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::submission::Secret;

use crate::api::{self, Api, Auth};
use crate::app::App;
use crate::error::{Error, Result};
use crate::gitea::Gitea;
use crate::github::GitHub;
use crate::gitlab::GitLab;
use crate::repository_url::RepositoryUrl;
use crate::{Forge, ForgeAccess, encoded};

const MAX_PREFIX_SEGMENTS: usize = 3;

#[derive(Clone, Copy)]
enum Kind {
    GitHub,
    Gitea,
    /// GitLab's groups nest, so each length of path prefix must be tried.
    GitLab {
        prefix_length: usize,
    },
}

/// Returns a client for the forge that has the repository.
pub async fn connect(access: &ForgeAccess) -> Result<Box<dyn Forge>> {
    let url = RepositoryUrl::of(access)?;
    let client = api::client(&access.transport)?;
    let credentials = access.credentials.as_ref();
    let candidates = candidates(&url, credentials);
    let mut best_error = None;
    let mut met_unexpected_reply = false;
    for kind in &candidates {
        let error = match open(access, &url, *kind, client.clone()).await {
            Ok(forge) => return Ok(forge),
            Err(error) => error,
        };
        if !error.retry_after().is_zero() {
            return Err(error);
        }
        let is_only_candidate = candidates.len() == 1;
        if error.is_unexpected_reply() && !is_only_candidate {
            // Asking one kind of forge for another's API can give any page, so this tells little.
            met_unexpected_reply = true;
        } else if error.error_kind() != ErrorKind::Permanent || is_only_candidate {
            best_error.get_or_insert(error);
        }
    }
    let error = best_error.unwrap_or_else(|| {
        let reason = format!(
            "no API of GitHub, GitLab or Gitea at {} shows it to these credentials",
            url.origin
        );
        if met_unexpected_reply {
            Error::unavailable(reason)
        } else {
            zeroshot_error::Error::permanent(reason).into()
        }
    });
    Err(error.context(format!("cannot find {} on its forge", access.address)))
}

fn candidates(url: &RepositoryUrl, credentials: Option<&GitCredentials>) -> Vec<Kind> {
    let is_app = matches!(credentials, Some(GitCredentials::GithubApp { .. }));
    if url.segments.len() < 2 {
        return Vec::new();
    }
    if is_app || url.is_hosted_by_github() {
        return vec![Kind::GitHub];
    }
    if url.origin == "https://gitlab.com" {
        return vec![Kind::GitLab { prefix_length: 0 }];
    }
    let max_prefix_length = (url.segments.len() - 2).min(MAX_PREFIX_SEGMENTS);
    let gitlab = (0..=max_prefix_length).map(|prefix_length| Kind::GitLab { prefix_length });
    [Kind::GitHub, Kind::Gitea]
        .into_iter()
        .chain(gitlab)
        .collect()
}

async fn open(
    access: &ForgeAccess,
    url: &RepositoryUrl,
    kind: Kind,
    client: api::Client,
) -> Result<Box<dyn Forge>> {
    let credentials = access.credentials.as_ref();
    let token = credentials.and_then(api_token);
    let bearer = token.clone().map_or(Auth::None, Auth::Bearer);
    match kind {
        Kind::GitHub => {
            let (root, repository) = url.on_github().context("the repository has no owner")?;
            let auth = App::of(access)?.map_or(bearer, |app| Auth::App(Box::new(app)));
            let api = Api::new(client, root, auth);
            Ok(Box::new(GitHub::open(api, &repository).await?))
        }
        Kind::Gitea => {
            let (base, repository) = url.split(url.segments.len() - 2);
            // With basic authentication, Gitea takes a password as well as a token.
            let user = match credentials {
                Some(GitCredentials::Https { username, .. }) => username.clone(),
                _ => Secret::new("token"),
            };
            let auth = token.map_or(Auth::None, |token| Auth::Basic(user, token));
            let api = Api::new(client, base + "/api/v1", auth);
            Ok(Box::new(Gitea::open(api, &repository).await?))
        }
        Kind::GitLab { prefix_length } => {
            let (base, repository) = url.split(prefix_length);
            let api = Api::new(client, base + "/api/v4", bearer);
            Ok(Box::new(GitLab::open(api, &encoded(&repository)).await?))
        }
    }
}

fn api_token(credentials: &GitCredentials) -> Option<Secret> {
    match credentials {
        GitCredentials::Https { password, .. } => Some(password.clone()),
        GitCredentials::Ssh { forge_token, .. } | GitCredentials::User { forge_token, .. } => {
            forge_token.clone()
        }
        GitCredentials::GithubApp { .. } => None,
    }
}
