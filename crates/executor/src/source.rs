//! Connects to a run's source repository, both through Git and through its forge's API.

use std::path::PathBuf;

use async_trait::async_trait;
use tokio::sync::OnceCell;
use zeroshot_error::{Error, Result};
use zeroshot_forge::{App, Forge, ForgeAccess, PullRequestState, TokenSource, Transport};
use zeroshot_git::{CredentialSource, Remote, TipError};
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::{Address, Branch, Source};

pub struct SourceConnection {
    pub source: Source,
    pub remote: Remote,
    pub access: ForgeAccess,
    forge: OnceCell<Box<dyn Forge>>,
}

impl SourceConnection {
    pub fn new(source: Source, access: ForgeAccess, scratch: PathBuf) -> Self {
        Self {
            source,
            remote: git_remote(&access, scratch),
            access,
            forge: OnceCell::new(),
        }
    }

    /// Returns the repository's forge, which is found at the first call.
    pub async fn forge(&self) -> Result<&dyn Forge> {
        let connect = || zeroshot_forge::connect(&self.access);
        Ok(&**self.forge.get_or_try_init(connect).await?)
    }

    /// Returns true if the run was given a GitHub App's installation token, which it cannot renew.
    pub fn has_expiring_token(&self) -> bool {
        use GitCredentials::{Https, Ssh, User};
        let token = match &self.access.credentials {
            Some(Https { password, .. }) => Some(password),
            Some(Ssh { forge_token, .. } | User { forge_token, .. }) => forge_token.as_ref(),
            _ => None,
        };
        token.is_some_and(|token| token.expose().trim().starts_with("ghs_"))
    }
}

/// Returns the remote for Git. `scratch` is a private directory for temporary key files.
pub fn git_remote(access: &ForgeAccess, scratch: PathBuf) -> Remote {
    Remote {
        address: access.address.clone(),
        credentials: Box::new(ForgeCredentials(access.clone())),
        authorities: access.transport.authorities.clone(),
        proxy: access.transport.proxy.clone(),
        scratch,
    }
}

/// Returns `branch`, or else the default branch, with its last commit.
pub async fn find_tip(
    address: Address,
    credentials: Option<GitCredentials>,
    transport: Transport,
    branch: Option<Branch>,
) -> Result<(Branch, ObjectId), TipError> {
    let scratch = tempfile::tempdir().map_err(Error::from)?;
    let access = ForgeAccess {
        address,
        credentials,
        transport,
        app_tokens: Default::default(),
    };
    git_remote(&access, scratch.path().into()).tip(branch).await
}

/// Asks the repository's forge whether a pull request is open, merged or closed.
pub async fn pull_request_state(
    address: Address,
    credentials: Option<GitCredentials>,
    transport: Transport,
    number: u64,
) -> Result<PullRequestState> {
    let access = ForgeAccess {
        address,
        credentials,
        transport,
        app_tokens: Default::default(),
    };
    let forge = zeroshot_forge::connect(&access).await?;
    Ok(forge.pull(number).await?.state)
}

/// Gives Git the run's credentials. For a GitHub App, that is its current token.
struct ForgeCredentials(ForgeAccess);

#[async_trait]
impl CredentialSource for ForgeCredentials {
    async fn credentials(&self) -> Result<Option<GitCredentials>> {
        Ok(match App::of(&self.0)? {
            Some(app) => Some(GitCredentials::for_github(app.token().await?)),
            None => self.0.credentials.clone(),
        })
    }

    async fn prepare_retry(&self, refusals: u32) -> bool {
        match App::of(&self.0) {
            Ok(Some(app)) => app.prepare_retry(refusals).await,
            _ => false,
        }
    }
}
