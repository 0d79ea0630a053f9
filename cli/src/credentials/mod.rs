//! Chooses what a command signs in to a target with, and opens connections with it.

mod ci;
pub mod logins;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use zeroshot_client::{self as client, Client};
use zeroshot_protocol::error::Code;
use zeroshot_protocol::origin::Origin;
use zeroshot_protocol::submission::Secret;

use self::ci::CiCredential;
use crate::secrets;

pub enum Credential {
    None,
    Key(Secret),
    Ci(Box<CiCredential>),
}

impl Credential {
    /// What the user has set comes before what is stored. GitHub's variables come last, because a job
    /// may have them for another purpose.
    pub fn find(origin: &Origin, key_file: Option<&PathBuf>) -> anyhow::Result<Self> {
        Ok(if let Some(key) = secrets::api_key() {
            Self::Key(key)
        } else if let Some(token) = secrets::id_token() {
            Self::Ci(Box::new(CiCredential::from_id_token(origin, token)?))
        } else if let Some(key) = logins::find(origin)? {
            Self::Key(key)
        } else if let Some(file) = key_file {
            Self::Key(read_key_file(file)?)
        } else {
            CiCredential::from_github_actions(origin)?
                .map_or(Self::None, |ci| Self::Ci(Box::new(ci)))
        })
    }

    pub async fn connect(&self, origin: &Origin) -> Result<Client, client::Error> {
        match self {
            Self::None => Client::connect(origin, None)
                .await
                .map_err(explain_missing_key),
            Self::Key(key) => Client::connect(origin, Some(key)).await,
            Self::Ci(ci) => Ok(ci.connect().await?.0),
        }
    }

    /// Returns the key to send, or `None` if the target needs none.
    pub async fn key(&self, origin: &Origin) -> Result<Option<Secret>, client::Error> {
        match self {
            Self::None => self.connect(origin).await.map(|_| None),
            Self::Key(key) => Ok(Some(key.clone())),
            Self::Ci(ci) => Ok(ci.connect().await?.1),
        }
    }
}

fn explain_missing_key(mut error: client::Error) -> client::Error {
    let is_set = |variable| std::env::var_os(variable).is_some_and(|value| value == "true");
    if let client::Error::Refused(refusal) = &mut error
        && refusal.code == Code::KeyMissing
    {
        refusal.message += if is_set("GITHUB_ACTIONS") {
            ", or give the job `permissions: id-token: write`. GitHub gives no id token to a job for a \
             pull request from a fork"
        } else if is_set("GITLAB_CI") {
            ", or give the job ZEROSHOT_ID_TOKEN under `id_tokens`"
        } else {
            ", or sign in with `zeroshot target login`"
        };
    }
    error
}

fn read_key_file(file: &Path) -> anyhow::Result<Secret> {
    let key = fs::read_to_string(file).with_context(|| {
        format!(
            "cannot read the key in {}; set ZEROSHOT_API_KEY, \
             or run `zeroshot target reset-admin-key`",
            file.display()
        )
    })?;
    Ok(Secret::new(key.trim()))
}
