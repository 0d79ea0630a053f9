//! Signs people in at the identity provider, with the authorization code flow and PKCE, and later
//! asks the provider about them again.

use std::sync::Arc;
use std::time::Duration;

use axum::http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use axum::http::{Request, StatusCode};
use oauth2::basic::{
    BasicErrorResponse, BasicErrorResponseType, BasicRevocationErrorResponse,
    BasicTokenIntrospectionResponse, BasicTokenType,
};
use oauth2::{
    AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointNotSet,
    EndpointSet, ExtraTokenFields, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken,
    RequestTokenError, Scope, StandardRevocableToken, StandardTokenResponse, TokenResponse,
    TokenUrl,
};
use serde::{Deserialize, Serialize};
use url::Url;
use zeroshot_protocol::error::Error;
use zeroshot_protocol::issuer::Issuer;
use zeroshot_protocol::origin::Origin;
use zeroshot_protocol::submission::Secret;
use zeroshot_protocol::users::Account;
use zeroshot_store::Person;

use super::claims::{Claims, refused};
use super::issuers::{Issuers, Published, unavailable};
use crate::random::random_hex;

/// These are asked for if the provider supports them. Some providers refuse a scope that they lack.
const USUAL_SCOPES: [&str; 4] = ["profile", "email", "groups", "offline_access"];

#[derive(Clone)]
pub struct OidcConfig {
    pub issuer: Issuer,
    pub client_id: String,
    /// A public client has none.
    pub client_secret: Option<Secret>,
    /// If this is empty, the usual scopes are asked for.
    pub scopes: Vec<String>,
    pub groups_claim: String,
    pub recheck_interval: Duration,
}

pub struct Provider<'a> {
    pub config: &'a OidcConfig,
    pub issuers: &'a Issuers,
    pub origin: &'a Origin,
}

/// The secrets of a sign-in that is under way.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub state: String,
    nonce: String,
    verifier: PkceCodeVerifier,
}

/// What is needed to ask the provider about a person again.
#[derive(Serialize, Deserialize)]
pub struct Renewal {
    refresh_token: RefreshToken,
    /// Whether the UserInfo endpoint answered for the person when they signed in.
    has_user_info: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct IdTokenField {
    id_token: Option<String>,
}

impl ExtraTokenFields for IdTokenField {}

type Tokens = StandardTokenResponse<IdTokenField, BasicTokenType>;
type Client<Endpoint> = oauth2::Client<
    BasicErrorResponse,
    Tokens,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    Endpoint,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    Endpoint,
>;
type TokenError = RequestTokenError<std::io::Error, BasicErrorResponse>;

impl Provider<'_> {
    /// Returns the provider's page to send the person to.
    pub async fn begin_sign_in(&self) -> Result<(Url, Attempt), Error> {
        let (client, published) = self.client().await?;
        let mut scopes = self.config.scopes.clone();
        if scopes.is_empty() {
            scopes = USUAL_SCOPES.map(String::from).into();
            if let Some(supported) = &published.metadata.scopes_supported {
                scopes.retain(|scope| supported.contains(scope));
            }
        }
        scopes.retain(|scope| scope != "openid");
        let nonce = random_hex::<16>();
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (url, state) = client
            .authorize_url(CsrfToken::new_random)
            .add_scope(Scope::new("openid".into()))
            .add_scopes(scopes.into_iter().map(Scope::new))
            .add_extra_param("nonce", &nonce)
            .set_pkce_challenge(challenge)
            .url();
        let state = state.into_secret();
        Ok((
            url,
            Attempt {
                state,
                nonce,
                verifier,
            },
        ))
    }

    /// Trades the code with which the person has come back. There is no renewal if the provider gives
    /// no refresh token.
    pub async fn finish_sign_in(
        &self,
        attempt: Attempt,
        code: String,
    ) -> Result<(Person, Option<Renewal>), Error> {
        let (client, published) = self.client().await?;
        let http = self.issuers.http.clone();
        let send = move |request| http.clone().send(request);
        let exchange = client.exchange_code(AuthorizationCode::new(code));
        let tokens = exchange
            .set_pkce_verifier(attempt.verifier)
            .request_async(&send)
            .await;
        let tokens = tokens.map_err(|error| self.explain(error))?;
        let claims = self.claims_of(&tokens).await?;
        let claims = claims.ok_or_else(|| refused("the identity provider has sent no id token"))?;
        if claims.text("nonce") != Some(attempt.nonce) {
            return Err(refused(
                "the id token is for another sign-in; sign in again",
            ));
        }
        let person = self.person_of(&claims)?;
        let Some(refresh_token) = tokens.refresh_token().cloned() else {
            return Ok((person, None));
        };
        let has_user_info = self.has_user_info(&published, &tokens, &person).await?;
        Ok((
            person,
            Some(Renewal {
                refresh_token,
                has_user_info,
            }),
        ))
    }

    /// Asks the provider whether a person may still sign in, and returns them with their present
    /// groups if so. `renewal` may get a new token even if this fails.
    pub async fn recheck(
        &self,
        person: &Person,
        renewal: &mut Renewal,
    ) -> Result<Option<Person>, Error> {
        let (client, published) = self.client().await?;
        let http = self.issuers.http.clone();
        let send = move |request| http.clone().send(request);
        let tokens = match client
            .exchange_refresh_token(&renewal.refresh_token)
            .request_async(&send)
            .await
        {
            Err(RequestTokenError::ServerResponse(refusal))
                if *refusal.error() == BasicErrorResponseType::InvalidGrant =>
            {
                return Ok(None);
            }
            tokens => tokens.map_err(|error| self.explain(error))?,
        };
        if let Some(rotated) = tokens.refresh_token() {
            renewal.refresh_token = rotated.clone();
        }
        let current = match self.claims_of(&tokens).await? {
            Some(claims) => self.person_of(&claims)?,
            // A provider need not send another id token. The groups then date from the sign-in.
            None => person.clone(),
        };
        // Gitea refreshes the tokens of a disabled account, and refuses only their use.
        if current.account_id() != person.account_id()
            || renewal.has_user_info && !self.has_user_info(&published, &tokens, person).await?
        {
            return Ok(None);
        }
        Ok(Some(current))
    }

    async fn client(&self) -> Result<(Client<EndpointSet>, Arc<Published>), Error> {
        let OidcConfig {
            issuer, client_id, ..
        } = self.config;
        let published = self.issuers.published(issuer, |_| true).await?;
        let metadata = &published.metadata;
        let endpoints = metadata
            .authorization_endpoint
            .clone()
            .zip(metadata.token_endpoint.clone());
        let (authorization, token) = endpoints
            .ok_or_else(|| refused(format!("{issuer} signs nobody in; check `--oidc-issuer`")))?;
        let redirect =
            RedirectUrl::new(format!("{}/ui/", self.origin)).expect("an origin is a URL");
        let mut client = Client::<EndpointNotSet>::new(ClientId::new(client_id.clone()))
            .set_auth_uri(AuthUrl::from_url(authorization))
            .set_token_uri(TokenUrl::from_url(token))
            .set_redirect_uri(redirect);
        if let Some(secret) = &self.config.client_secret {
            client = client.set_client_secret(ClientSecret::new(secret.expose().into()));
        }
        // Providers disagree on how to escape a secret in a header, but not in a form.
        let mut methods = metadata
            .token_endpoint_auth_methods_supported
            .iter()
            .flatten();
        if methods.any(|method| method == "client_secret_post") {
            client = client.set_auth_type(AuthType::RequestBody);
        }
        Ok((client, published))
    }

    async fn claims_of(&self, tokens: &Tokens) -> Result<Option<Claims>, Error> {
        let OidcConfig {
            issuer, client_id, ..
        } = self.config;
        let Some(token) = &tokens.extra_fields().id_token else {
            return Ok(None);
        };
        let claims = self.issuers.verify(issuer, token, client_id).await?;
        if claims.values("aud").len() > 1 && claims.text("azp").as_ref() != Some(client_id) {
            return Err(refused("the id token was issued to another application"));
        }
        Ok(Some(claims))
    }

    fn person_of(&self, claims: &Claims) -> Result<Person, Error> {
        let claim = self.config.groups_claim.as_str();
        let is_elsewhere = claims
            .get("_claim_names")
            .is_some_and(|names| names.get(claim).is_some());
        if claims.get(claim).is_none() && (is_elsewhere || claims.get("hasgroups").is_some()) {
            return Err(refused(
                "you are in more groups than the identity provider puts in an id token; have its admin \
                 send only the groups that are assigned to this application",
            ));
        }
        let name = claims.label(&["preferred_username", "email", "sub"]);
        let identity = claims
            .text("sub")
            .filter(|subject| !subject.is_empty())
            .zip(name);
        let (subject, name) = identity.ok_or_else(|| refused("the id token names nobody"))?;
        Ok(Person {
            account: Account {
                issuer: self.config.issuer.to_string(),
                subject,
                email: claims.label(&["email"]),
            },
            name,
            groups: claims.values(claim),
        })
    }

    /// Returns true if the UserInfo endpoint describes the person.
    async fn has_user_info(
        &self,
        published: &Published,
        tokens: &Tokens,
        person: &Person,
    ) -> Result<bool, Error> {
        let Some(url) = &published.metadata.userinfo_endpoint else {
            return Ok(false);
        };
        let answered = async {
            let request = Request::get(url.as_str())
                .header(ACCEPT, "application/json")
                .header(
                    AUTHORIZATION,
                    format!("Bearer {}", tokens.access_token().secret()),
                );
            let response = self
                .issuers
                .http
                .clone()
                .send(request.body(Vec::new())?)
                .await?;
            let status = response.status();
            let is_outage = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
            anyhow::ensure!(!is_outage, "it answered with {status}");
            Ok(response)
        };
        let response = answered
            .await
            .map_err(|cause| unavailable(format!("cannot read {url}: {cause:#}")))?;
        let is_signed = response
            .headers()
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind == "application/jwt");
        let claims = serde_json::from_slice::<Claims>(response.body()).ok();
        let subject = claims.and_then(|claims| claims.text("sub"));
        Ok(response.status().is_success()
            && (is_signed || subject.as_ref() == Some(&person.account.subject)))
    }

    fn explain(&self, error: TokenError) -> Error {
        let issuer = &self.config.issuer;
        match error {
            RequestTokenError::ServerResponse(refusal) => refused(format!(
                "the identity provider {issuer} has refused the sign-in ({refusal}); try again, or have an \
                 operator check the client's id and secret"
            )),
            other => unavailable(format!(
                "cannot get tokens from {issuer}: {:#}",
                anyhow::Error::from(other)
            )),
        }
    }
}
