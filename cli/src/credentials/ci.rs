//! Trades a CI job's id token for a key, and keeps that for the job's later commands.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use url::Url;
use uuid::Uuid;
use zeroshot_client::{self as client, Client, SignInClient};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::json;
use zeroshot_protocol::origin::Origin;
use zeroshot_protocol::submission::Secret;
use zeroshot_protocol::trust::CiKeyRequest;

use crate::{directories, files, output, secrets};

/// Nobody is there to start a job again, so it waits this long for a target that is restarting.
const MAX_WAIT: Duration = Duration::from_secs(5 * 60);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// No job's key works for longer.
const MAX_FILE_AGE: Duration = Duration::from_secs(24 * 3600);

pub struct CiCredential {
    origin: Origin,
    source: TokenSource,
    rule: Option<String>,
    directory: PathBuf,
}

#[derive(Serialize)]
enum TokenSource {
    Given(Secret),
    GitHubActions { url: Url, request_token: Secret },
}

#[derive(Serialize, Deserialize)]
struct SavedKey {
    /// This is saved before the trade, so that a command whose reply was lost can be repeated.
    retry_secret: Secret,
    key: Option<Secret>,
}

impl CiCredential {
    pub fn from_id_token(origin: &Origin, token: Secret) -> anyhow::Result<Self> {
        Self::new(origin, TokenSource::Given(token))
    }

    pub fn from_github_actions(origin: &Origin) -> anyhow::Result<Option<Self>> {
        let url = secrets::own_variable("ACTIONS_ID_TOKEN_REQUEST_URL");
        let Some((url, request_token)) =
            url.zip(secrets::own_variable("ACTIONS_ID_TOKEN_REQUEST_TOKEN"))
        else {
            return Ok(None);
        };
        let url = url
            .expose()
            .parse()
            .context("ACTIONS_ID_TOKEN_REQUEST_URL is not a URL")?;
        Self::new(origin, TokenSource::GitHubActions { url, request_token }).map(Some)
    }

    fn new(origin: &Origin, source: TokenSource) -> anyhow::Result<Self> {
        Ok(Self {
            origin: origin.clone(),
            source,
            rule: secrets::own_variable("ZEROSHOT_TRUST_RULE").map(|rule| rule.expose().into()),
            directory: directories::state()?.join("ci-keys"),
        })
    }

    /// Returns a connection, and the key that has opened it.
    pub async fn connect(&self) -> Result<(Client, Option<Secret>), client::Error> {
        let deadline = Instant::now() + MAX_WAIT;
        let mut has_warned = false;
        loop {
            match self.try_connect().await {
                Err(error) if is_outage(&error) && Instant::now() < deadline => {
                    if !std::mem::replace(&mut has_warned, true) {
                        output::warn(format!(
                            "zeroshot: waiting up to 5 minutes for {}: {error}",
                            self.origin
                        ));
                    }
                    tokio::time::sleep(RETRY_DELAY).await;
                }
                result => return result,
            }
        }
    }

    async fn try_connect(&self) -> Result<(Client, Option<Secret>), client::Error> {
        let key = self.key(None).await?;
        match Client::connect(&self.origin, key.as_ref()).await {
            // The id token may still be good for another key, as after a change of the trust rule.
            Err(error) if error.has_code(Code::KeyExpired) || error.has_code(Code::KeyRevoked) => {
                let key = self.key(key).await?;
                Ok((Client::connect(&self.origin, key.as_ref()).await?, key))
            }
            connected => Ok((connected?, key)),
        }
    }

    /// Returns the saved key unless it is `ended`, and otherwise gets one.
    async fn key(&self, ended: Option<Secret>) -> Result<Option<Secret>, client::Error> {
        let name = hex::encode(Sha256::digest(json::to_string(&(
            &self.origin,
            &self.source,
            &self.rule,
        ))));
        // A job's commands may start together, and only one of them can trade the token.
        let lock =
            tokio::task::block_in_place(|| files::lock(&self.directory, &format!("{name}.lock")));
        let _lock = lock.map_err(file_error)?;
        let saved =
            files::read_if_present("job's key", &self.directory.join(&name)).map_err(file_error)?;
        let mut saved = saved.unwrap_or_else(|| SavedKey {
            retry_secret: Secret::new(Uuid::new_v4().to_string()),
            key: None,
        });
        if saved.key.is_some() && saved.key != ended {
            return Ok(saved.key);
        }
        self.delete_old_files();
        files::write_json(&self.directory, &name, &saved).map_err(file_error)?;
        saved.key = self.trade(saved.retry_secret.clone()).await?;
        files::write_json(&self.directory, &name, &saved).map_err(file_error)?;
        Ok(saved.key)
    }

    /// Returns `None` if the target takes no keys.
    async fn trade(&self, retry_secret: Secret) -> Result<Option<Secret>, client::Error> {
        let id_token = match &self.source {
            TokenSource::Given(token) => token.clone(),
            TokenSource::GitHubActions { url, request_token } => {
                let token = client::github_id_token(url.clone(), request_token, &self.origin).await;
                token.map_err(|cause| {
                    let message = format!(
                        "GitHub Actions has given no id token ({cause}); run the job again, and if it sets \
                         SSL_CERT_FILE, put the system's authorities in that file too"
                    );
                    Error::new(Code::IdTokenRefused, message)
                })?
            }
        };
        let request = CiKeyRequest {
            id_token,
            rule: self.rule.clone(),
            retry_secret: Some(retry_secret),
        };
        match SignInClient::new(&self.origin)?
            .trade_id_token(&request)
            .await
        {
            Err(error) if error.has_code(Code::RouteNotFound) => Ok(None),
            created => Ok(Some(created?.key)),
        }
    }

    /// A runner that keeps its home directory would otherwise collect two files for each job.
    fn delete_old_files(&self) {
        for entry in fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten()
        {
            let modified = entry.metadata().and_then(|metadata| metadata.modified());
            if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MAX_FILE_AGE)) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

fn is_outage(error: &client::Error) -> bool {
    matches!(error, client::Error::Unreachable(_))
        || error.has_code(Code::Internal)
        || error.has_code(Code::IssuerUnavailable)
}

fn file_error(cause: anyhow::Error) -> Error {
    let message = format!(
        "cannot keep the job's key ({cause:#}); set ZEROSHOT_STATE_DIR to a writable directory"
    );
    Error::new(Code::RequestInvalid, message)
}
