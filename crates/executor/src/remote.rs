//! Connects Git to a run's source, with tokens from its forge where the credentials need them.

use std::path::PathBuf;

use async_trait::async_trait;
use zeroshot_forge::{ForgeAccess, installation_token};
use zeroshot_git::{CredentialSource, Remote};
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::{Address, Branch};

/// Returns the remote for Git. `scratch` is a private directory for temporary key files.
pub fn git_remote(access: &ForgeAccess, scratch: PathBuf) -> Remote {
    Remote {
        address: access.address.clone(),
        credentials: Box::new(ForgeCredentials(access.clone())),
        authorities: access.authorities.clone(),
        scratch,
    }
}

/// Returns the last commit of `branch`, or of the default branch.
pub async fn find_tip(
    address: Address,
    credentials: Option<GitCredentials>,
    authorities: Option<PathBuf>,
    branch: Option<Branch>,
) -> anyhow::Result<(Branch, ObjectId)> {
    let scratch = tempfile::tempdir()?;
    let access = ForgeAccess {
        address,
        credentials,
        authorities,
    };
    git_remote(&access, scratch.path().into()).tip(branch).await
}

struct ForgeCredentials(ForgeAccess);

#[async_trait]
impl CredentialSource for ForgeCredentials {
    async fn credentials(&self) -> anyhow::Result<Option<GitCredentials>> {
        let Some(GitCredentials::GithubApp {
            app_id,
            private_key,
        }) = &self.0.credentials
        else {
            return Ok(self.0.credentials.clone());
        };
        let token = installation_token(&self.0, app_id, private_key).await?;
        Ok(Some(GitCredentials::for_github(token)))
    }
}
