//! A GitHub App's tokens, which last an hour and so are never stored.

use anyhow::{Context, anyhow};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use reqwest::Client;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::json;
use zeroshot_protocol::submission::Secret;
use zeroshot_protocol::time::Timestamp;

use super::api::{self, Api, Login};
use super::discovery::Place;
use super::replies::github::{Installation, InstallationToken};
use crate::ForgeAccess;

#[derive(Clone)]
pub struct App {
    pub id: Secret,
    pub private_key: Secret,
    /// The API's root.
    pub root: String,
    /// `owner/name`.
    pub repository: String,
}

/// A password for Git.
pub async fn installation_token(
    remote: &ForgeAccess,
    id: &Secret,
    private_key: &Secret,
) -> anyhow::Result<Secret> {
    let (root, repository) = Place::of(remote)?
        .on_github()
        .context("a GitHub App needs a repository like OWNER/NAME")?;
    let app = App {
        id: id.clone(),
        private_key: private_key.clone(),
        root,
        repository,
    };
    app.mint(&api::client(remote.authorities.as_deref())?).await
}

impl App {
    /// It is good for this repository alone.
    pub async fn mint(&self, client: &Client) -> anyhow::Result<Secret> {
        let (api, repository) = (
            Api::new(
                client.clone(),
                self.root.clone(),
                Login::Bearer(self.assertion()?),
            ),
            &self.repository,
        );
        let installation = api.get(&format!("/repos/{repository}/installation")).await;
        let installation: Installation = installation.with_context(|| format!("the GitHub App has no way into {repository}; check its id and key, and install it there"))?;
        let path = format!("/app/installations/{}/access_tokens", installation.id);
        let wanted = json!({"repositories": [repository.rsplit('/').next()]});
        let minted: InstallationToken = api.post(&path, wanted).await?;
        Ok(Secret::new(minted.token))
    }

    /// A JSON Web Token.
    fn assertion(&self) -> anyhow::Result<Secret> {
        let pem: Vec<_> = self.private_key.expose().lines().map(str::trim).collect();
        let key = match PrivateKeyDer::from_pem_slice(pem.join("\n").as_bytes()) {
            Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
            Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
            _ => None,
        };
        let key = key.context(
            "GITHUB_APP_PRIVATE_KEY is no RSA key; give the whole content of the App's .pem file",
        )?;
        // GitHub allows ten minutes, and advises room for clocks that differ.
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
        .map_err(|_| anyhow!("cannot sign with the GitHub App's key"))?;
        Ok(Secret::new(format!(
            "{signed}.{}",
            URL_SAFE_NO_PAD.encode(signature)
        )))
    }
}
