//! Creates a GitHub App's tokens. They last an hour, so they are never stored.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use reqwest::Client;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;
use zeroshot_error::Context;
use zeroshot_protocol::submission::Secret;
use zeroshot_protocol::time::Timestamp;

use crate::ForgeAccess;
use crate::api::{self, Api, Auth, TokenSource};
use crate::error::Result;
use crate::error::explain_refusal;
use crate::replies::github::{Installation, InstallationToken};
use crate::repository_url::RepositoryUrl;

#[derive(Clone)]
pub struct App {
    pub id: Secret,
    pub private_key: Secret,
    /// The API's root.
    pub root: String,
    /// `owner/name`.
    pub repository: String,
}

/// Creates a token that Git can use as a password.
pub async fn installation_token(
    remote: &ForgeAccess,
    id: &Secret,
    private_key: &Secret,
) -> Result<Secret> {
    let (root, repository) = RepositoryUrl::of(remote)?
        .on_github()
        .context("a GitHub App needs a repository like OWNER/NAME")?;
    let app = App {
        id: id.clone(),
        private_key: private_key.clone(),
        root,
        repository,
    };
    app.create_token(&api::client(remote.authorities.as_deref())?)
        .await
}

#[async_trait::async_trait]
impl TokenSource for App {
    /// Creates a token that is valid for this repository alone.
    async fn create_token(&self, client: &Client) -> Result<Secret> {
        let auth = Auth::Bearer(self.signed_jwt()?);
        let api = Api::new(client.clone(), self.root.clone(), auth);
        let repository = &self.repository;
        let installation = api.get(&format!("/repos/{repository}/installation")).await;
        let advice = format!(
            "the GitHub App has no access to {repository}; check its id and key, and install it \
             there"
        );
        let installation: Installation = explain_refusal(installation, &advice)?;
        let path = format!("/app/installations/{}/access_tokens", installation.id);
        let wanted = json!({"repositories": [repository.rsplit('/').next()]});
        let created: InstallationToken = api.post(&path, wanted).await?;
        Ok(Secret::new(created.token))
    }
}

impl App {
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
