//! The HTTP requests with which a client gets a key, or gives it up.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::{RequestBuilder, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use zeroshot_protocol::keys::CreatedKey;
use zeroshot_protocol::login::{
    DEVICE_GRANT_TYPE, DEVICE_PATH, DeviceAuthorization, PollRefusal, REVOKE_PATH, TOKEN_PATH,
};
use zeroshot_protocol::origin::Origin;
use zeroshot_protocol::submission::Secret;
use zeroshot_protocol::text::Name;
use zeroshot_protocol::trust::{CI_KEY_PATH, CiKeyRequest};

use crate::Error;

const TIMEOUT: Duration = Duration::from_secs(30);

/// A target's routes for signing in.
pub struct SignInClient<'a> {
    origin: &'a Origin,
    http: reqwest::Client,
}

/// The answer to one poll for a device's key.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Poll {
    Approved { access_token: Secret },
    Refused(PollRefusal),
}

impl<'a> SignInClient<'a> {
    pub fn new(origin: &'a Origin) -> Result<Self, Error> {
        // The WebSocket uses no proxy either.
        Ok(Self {
            origin,
            http: builder().no_proxy().build()?,
        })
    }

    pub async fn trade_id_token(&self, request: &CiKeyRequest) -> Result<CreatedKey, Error> {
        send(self.post(CI_KEY_PATH).json(request)).await
    }

    pub async fn begin_device_login(
        &self,
        team: Option<&Name>,
    ) -> Result<DeviceAuthorization, Error> {
        let form = [("client_id", Some("cli")), ("team", team.map(Name::as_str))];
        send(self.post(DEVICE_PATH).form(&form)).await
    }

    pub async fn poll_device_login(&self, device_code: &Secret) -> Result<Poll, Error> {
        let form = [
            ("grant_type", DEVICE_GRANT_TYPE),
            ("device_code", device_code.expose()),
        ];
        send(self.post(TOKEN_PATH).form(&form)).await
    }

    pub async fn sign_out(&self, key: &Secret) -> Result<(), Error> {
        let request = self.post(REVOKE_PATH).form(&[("token", key.expose())]);
        send::<BTreeMap<String, ()>>(request).await.map(drop)
    }

    fn post(&self, path: &str) -> RequestBuilder {
        self.http.post(format!("{}{path}", self.origin))
    }
}

/// Asks the runner of a GitHub Actions job for an id token that only the target will accept.
pub async fn github_id_token(
    mut url: Url,
    request_token: &Secret,
    audience: &Origin,
) -> Result<Secret, Error> {
    #[derive(Deserialize)]
    struct Reply {
        value: Secret,
    }
    url.query_pairs_mut()
        .append_pair("audience", &audience.to_string());
    let request = builder()
        .build()?
        .get(url)
        .bearer_auth(request_token.expose());
    let reply: Reply = request.send().await?.error_for_status()?.json().await?;
    Ok(reply.value)
}

fn builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .user_agent(concat!("zeroshot/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .timeout(TIMEOUT)
}

async fn send<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, Error> {
    let response = request.send().await?;
    let status = response.status();
    let body = response.bytes().await?;
    match serde_json::from_slice(&body) {
        // OAuth answers a poll that must be repeated with 400.
        Ok(answer) if status.is_success() || status == StatusCode::BAD_REQUEST => Ok(answer),
        _ => Err(Error::from_response(status, &body)),
    }
}
