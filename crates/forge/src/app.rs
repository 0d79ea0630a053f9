//! Creates a GitHub App's tokens. They last an hour, so they are kept only in memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;
use zeroshot_error::Context;
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::submission::Secret;
use zeroshot_protocol::time::Timestamp;

use crate::api::{self, Api, Auth, TokenSource};
use crate::error::{Error, Result, explain_refusal};
use crate::github::version;
use crate::replies::github::{Installation, InstallationToken};
use crate::repository_url::RepositoryUrl;
use crate::{ForgeAccess, Transport};

/// A token is replaced this long before it expires, so that it outlasts a long fetch or push.
const RENEWAL_MARGIN: Duration = Duration::from_secs(600);
/// GitHub may refuse a new token for this long, until all of its servers know the token.
const REPLICATION_TIME: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRIES: u32 = 7;

/// The current token for each repository. Clones share them, so one token serves Git and the API.
#[derive(Clone, Default)]
pub struct AppTokens(Arc<Mutex<HashMap<String, Token>>>);

#[derive(Clone)]
struct Token {
    secret: Secret,
    // These are times of day, because a monotonic clock stops while a laptop sleeps.
    created_at: SystemTime,
    renew_at: SystemTime,
}

/// A GitHub App's access to one repository.
pub struct App {
    id: Secret,
    private_key: Secret,
    /// The API's root.
    root: String,
    /// `owner/name`.
    repository: String,
    transport: Transport,
    tokens: AppTokens,
}

#[async_trait::async_trait]
impl TokenSource for App {
    async fn token(&self) -> Result<Secret> {
        let current = self.current_token();
        if let Some(token) = current.filter(|token| SystemTime::now() < token.renew_at) {
            return Ok(token.secret);
        }
        let token = self.create_token().await?;
        self.tokens.0.lock().insert(self.url(), token.clone());
        Ok(token.secret)
    }

    /// A new token is tried again after a pause. An older one may be revoked, and is replaced once.
    async fn prepare_retry(&self, refusals: u32) -> bool {
        let Some(token) = self.current_token().filter(|_| refusals <= MAX_RETRIES) else {
            return false;
        };
        if token.created_at.elapsed().unwrap_or_default() < REPLICATION_TIME {
            tokio::time::sleep(RETRY_DELAY).await;
            return true;
        }
        refusals == 1 && self.tokens.0.lock().remove(&self.url()).is_some()
    }
}

impl App {
    /// Returns `None` unless the credentials are a GitHub App's.
    pub fn of(access: &ForgeAccess) -> Result<Option<Self>> {
        let Some(GitCredentials::GithubApp {
            app_id,
            private_key,
        }) = &access.credentials
        else {
            return Ok(None);
        };
        let (root, repository) = RepositoryUrl::of(access)?
            .on_github()
            .context("a GitHub App needs a repository like OWNER/NAME")?;
        Ok(Some(Self {
            id: app_id.clone(),
            private_key: private_key.clone(),
            root,
            repository,
            transport: access.transport.clone(),
            tokens: access.app_tokens.clone(),
        }))
    }

    fn url(&self) -> String {
        format!("{}/repos/{}", self.root, self.repository)
    }

    fn current_token(&self) -> Option<Token> {
        self.tokens.0.lock().get(&self.url()).cloned()
    }

    /// Creates a token that is valid for this repository alone.
    async fn create_token(&self) -> Result<Token> {
        let client = api::client(&self.transport)?;
        let mut api = Api::new(client, self.root.clone(), Auth::Bearer(self.signed_jwt()?));
        let repository = &self.repository;
        let path = format!("/repos/{repository}/installation");
        let installation = version::negotiate(&mut api, &path).await;
        let advice = format!(
            "the GitHub App has no access to {repository}; check its id and key, and install it \
             there"
        );
        let installation: Installation = explain_refusal(installation, &advice)?;
        let path = format!("/app/installations/{}/access_tokens", installation.id);
        let wanted = json!({"repositories": [repository.rsplit('/').next()]});
        let created: InstallationToken = api.post(&path, wanted).await?;
        let expires_at = humantime::parse_rfc3339(&created.expires_at)
            .map_err(|error| Error::unexpected_reply(&path, format!("expires_at: {error}")))?;
        let created_at = SystemTime::now();
        let lifetime = expires_at.duration_since(created_at).unwrap_or_default();
        Ok(Token {
            secret: Secret::new(created.token),
            created_at,
            renew_at: expires_at - RENEWAL_MARGIN.min(lifetime / 2),
        })
    }

    /// Returns the JSON Web Token with which the App identifies itself.
    fn signed_jwt(&self) -> Result<Secret> {
        let pem: Vec<_> = self.private_key.expose().lines().map(str::trim).collect();
        let key = match PrivateKeyDer::from_pem_slice(pem.join("\n").as_bytes()) {
            Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
            Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
            _ => None,
        };
        let key = key.context(
            "GITHUB_APP_PRIVATE_KEY is not an RSA key; give the whole content of the App's .pem file",
        )?;
        // GitHub allows ten minutes, and advises a margin for clocks that differ.
        let now = Timestamp::now().0 / 1000;
        let parts = [
            json!({"alg": "RS256", "typ": "JWT"}),
            json!({"iat": now - 60, "exp": now + 480, "iss": self.id.expose().trim()}),
        ];
        let signed = parts
            .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        let mut signature = vec![0; key.public().modulus_len()];
        key.sign(
            &RSA_PKCS1_SHA256,
            &ring::rand::SystemRandom::new(),
            signed.as_bytes(),
            &mut signature,
        )
        .ok()
        .context("cannot sign with the GitHub App's key")?;
        Ok(Secret::new(format!(
            "{signed}.{}",
            URL_SAFE_NO_PAD.encode(signature)
        )))
    }
}
