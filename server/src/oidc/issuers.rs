//! Fetches and caches what issuers publish, and verifies id tokens with their keys.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::Request;
use axum::http::header::ACCEPT;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::issuer::{Issuer, is_protected};
use zeroshot_protocol::time::Timestamp;
use zeroshot_proxy::OperatorClient;

use super::claims::{Claims, refused};

/// How far an issuer's clock may differ from this server's.
pub const CLOCK_LEEWAY: Duration = Duration::from_secs(30);
const MAX_TOKEN_BYTES: usize = 64 << 10;
/// After this time the keys are fetched again, so that a withdrawn one stops being accepted.
const MAX_KEY_AGE: Duration = Duration::from_secs(3600);
/// Anyone can send a token with an unknown key id, so that causes a fetch only this often.
const REFETCH_INTERVAL: Duration = Duration::from_secs(60);
/// How soon an issuer that has never answered is asked again.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub struct Issuers {
    pub(super) http: OperatorClient,
    known: Mutex<HashMap<Issuer, Arc<tokio::sync::Mutex<Option<Fetched>>>>>,
}

/// An issuer's discovery document.
#[derive(Deserialize)]
pub struct Metadata {
    issuer: String,
    jwks_uri: Url,
    pub authorization_endpoint: Option<Url>,
    pub token_endpoint: Option<Url>,
    pub userinfo_endpoint: Option<Url>,
    pub scopes_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

pub struct Published {
    pub metadata: Metadata,
    keys: Vec<Jwk>,
    fetched_at: Instant,
}

struct Fetched {
    result: Result<Arc<Published>, Error>,
    next_fetch_at: Instant,
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Value>,
}

/// Returns the issuer that a token names, without verifying anything.
pub fn claimed_issuer(token: &str) -> Result<Issuer, Error> {
    if token.len() > MAX_TOKEN_BYTES {
        return Err(refused("the id token is over 64 KiB"));
    }
    let claims: Claims = jsonwebtoken::dangerous::insecure_decode_claims(token).map_err(explain)?;
    let issuer = claims.text("iss").unwrap_or_default().parse();
    issuer.map_err(|error| refused(format!("the id token's issuer is invalid: {error}")))
}

impl Issuers {
    pub fn new(http: OperatorClient) -> Self {
        Self {
            http,
            known: Mutex::default(),
        }
    }

    /// Returns the token's claims, if the issuer has signed it for `audience` and it is valid now.
    /// Pass only an issuer that an admin has named, since this makes requests to it.
    pub async fn verify(
        &self,
        issuer: &Issuer,
        token: &str,
        audience: &str,
    ) -> Result<Claims, Error> {
        let header = jsonwebtoken::decode_header(token).map_err(explain)?;
        if header.alg.family() == AlgorithmFamily::Hmac {
            return Err(refused(
                "the id token is signed with a shared secret, not with the issuer's key",
            ));
        }
        let key_id = header.kid.as_deref();
        let published = self
            .published(issuer, |known| known.key(key_id).is_some())
            .await?;
        let key = published.key(key_id).ok_or_else(|| {
            refused(format!(
                "the id token is signed with a key that {issuer} does not publish"
            ))
        })?;
        let mut validation = Validation::new(header.alg);
        validation.leeway = CLOCK_LEEWAY.as_secs();
        validation.validate_nbf = true;
        validation.set_required_spec_claims(&["aud", "exp", "iss", "sub"]);
        validation.set_issuer(&[&published.metadata.issuer]);
        validation.set_audience(&[audience]);
        let key = DecodingKey::from_jwk(key).map_err(explain)?;
        let claims: Claims = match jsonwebtoken::decode(token, &key, &validation) {
            Ok(token) => token.claims,
            Err(error) if *error.kind() == ErrorKind::InvalidAudience => {
                return Err(refused(format!(
                    "the id token's audience must be {audience}"
                )));
            }
            Err(error) => return Err(explain(error)),
        };
        match claims.time("iat") {
            Some(issued_at) if issued_at <= Timestamp::now().plus(CLOCK_LEEWAY) => Ok(claims),
            Some(_) => Err(explain(ErrorKind::ImmatureSignature.into())),
            None => Err(explain(
                ErrorKind::MissingRequiredClaim("iat".into()).into(),
            )),
        }
    }

    /// Returns what the issuer publishes. The cached copy is replaced if it is old or does not
    /// satisfy `suffices`, but is kept if the issuer does not answer.
    pub(super) async fn published(
        &self,
        issuer: &Issuer,
        suffices: impl Fn(&Published) -> bool,
    ) -> Result<Arc<Published>, Error> {
        let slot = self.known.lock().entry(issuer.clone()).or_default().clone();
        let mut slot = slot.lock().await;
        let earlier = slot
            .as_ref()
            .and_then(|fetched| fetched.result.clone().ok());
        let is_usable =
            |known: &Arc<Published>| known.fetched_at.elapsed() < MAX_KEY_AGE && suffices(known);
        if let Some(fetched) = &*slot
            && (earlier.as_ref().is_some_and(is_usable) || Instant::now() < fetched.next_fetch_at)
        {
            return fetched.result.clone();
        }
        let (result, pause) = match (self.fetch(issuer).await, earlier) {
            (Ok(published), None) => (Ok(published), Duration::ZERO),
            (Ok(published), Some(_)) => (Ok(published), REFETCH_INTERVAL),
            (Err(error), None) => (Err(error), RETRY_INTERVAL),
            (Err(error), Some(earlier)) => {
                tracing::warn!("keeping an issuer's earlier keys: {error}");
                (Ok(earlier), REFETCH_INTERVAL)
            }
        };
        let next_fetch_at = Instant::now() + pause;
        slot.insert(Fetched {
            result,
            next_fetch_at,
        })
        .result
        .clone()
    }

    async fn fetch(&self, issuer: &Issuer) -> Result<Arc<Published>, Error> {
        let metadata: Metadata = self
            .get(&format!("{issuer}/.well-known/openid-configuration"))
            .await?;
        if metadata.issuer.parse().as_ref() != Ok(issuer) {
            return Err(refused(format!(
                "{issuer} calls itself {}; have an admin give that as the issuer",
                metadata.issuer
            )));
        }
        let endpoints = [
            &metadata.authorization_endpoint,
            &metadata.token_endpoint,
            &metadata.userinfo_endpoint,
        ];
        let urls = Vec::from_iter(endpoints.into_iter().flatten().chain([&metadata.jwks_uri]));
        if let Some(url) = urls.iter().find(|url| !is_protected(url)) {
            return Err(refused(format!("{issuer} names {url}, which needs HTTPS")));
        }
        let set: KeySet = self.get(metadata.jwks_uri.as_str()).await?;
        // A key of an unknown type must not make the others unusable.
        let keys = set.keys.into_iter().flat_map(serde_json::from_value);
        Ok(Arc::new(Published {
            metadata,
            keys: keys.collect(),
            fetched_at: Instant::now(),
        }))
    }

    async fn get<T: DeserializeOwned>(&self, url: &str) -> Result<T, Error> {
        let fetched = async {
            let request = Request::get(url).header(ACCEPT, "application/json");
            let response = self.http.clone().send(request.body(Vec::new())?).await?;
            anyhow::ensure!(
                response.status().is_success(),
                "it answered with {}",
                response.status()
            );
            Ok(serde_json::from_slice(response.body())?)
        };
        fetched
            .await
            .map_err(|cause| unavailable(format!("cannot read {url}: {cause:#}")))
    }
}

impl Published {
    fn key(&self, id: Option<&str>) -> Option<&Jwk> {
        match (id, &self.keys[..]) {
            (None, [only]) => Some(only),
            _ => self
                .keys
                .iter()
                .find(|key| key.common.key_id.as_deref() == id),
        }
    }
}

pub(super) fn unavailable(message: impl ToString) -> Error {
    Error::new(Code::IssuerUnavailable, message)
}

fn explain(error: jsonwebtoken::errors::Error) -> Error {
    let problem = match error.kind() {
        ErrorKind::ExpiredSignature => "has expired; get a new one".into(),
        ErrorKind::ImmatureSignature => {
            "is not valid yet; check the clocks of the issuer and the target".into()
        }
        ErrorKind::InvalidSignature | ErrorKind::InvalidAlgorithm | ErrorKind::InvalidKeyFormat => {
            "was not signed with its issuer's key".into()
        }
        ErrorKind::InvalidIssuer => "is from another issuer".into(),
        ErrorKind::MissingRequiredClaim(claim) => format!("lacks the claim `{claim}`"),
        _ => format!("is not a signed JSON Web Token ({error})"),
    };
    refused(format!("the id token {problem}"))
}
