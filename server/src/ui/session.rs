//! Browser sessions.
//!
//! A session has two halves: a cookie that no script can read, and a token that the page keeps.
//! Browsers send a cookie to every port of its host, so the cookie alone must grant nothing.

use std::time::Duration;

use axum::Json;
use axum::extract::Query;
use axum::http::header::{CACHE_CONTROL, COOKIE, HOST, ORIGIN, SET_COOKIE};
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::origin::Origin;
use zeroshot_protocol::time::Timestamp;

use crate::cipher::SecretCipher;
use crate::random::random_hex;

pub const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Sessions<'a> {
    pub cipher: &'a SecretCipher,
    pub origin: &'a Origin,
}

#[derive(Deserialize)]
struct Token {
    token: String,
}

impl Sessions<'_> {
    /// Starts a session for `subject`. The response sets the cookie, and holds the token.
    pub fn begin(&self, headers: &HeaderMap, subject: impl Serialize) -> Result<Response, Error> {
        self.check_origin(headers)?;
        let token = random_hex::<16>();
        let expires_at = Timestamp::now().plus(LIFETIME);
        let ciphertext = self
            .cipher
            .encrypt(&purpose(&token), &(subject, expires_at));
        let headers = [
            (SET_COOKIE, self.cookie(&hex::encode(ciphertext), LIFETIME)),
            (CACHE_CONTROL, "no-store".into()),
        ];
        Ok((headers, Json(json!({"token": token}))).into_response())
    }

    pub fn end(&self, headers: &HeaderMap) -> Result<Response, Error> {
        self.check_origin(headers)?;
        Ok([(SET_COOKIE, self.cookie("", Duration::ZERO))].into_response())
    }

    /// Returns the subject of the request's session, if its cookie and token match and have not
    /// expired.
    pub fn verify<T: DeserializeOwned>(&self, headers: &HeaderMap, uri: &Uri) -> Result<T, Error> {
        self.check_origin(headers)?;
        let find = || {
            let Query(Token { token }) = Query::try_from_uri(uri).ok()?;
            let start = format!("{}=", self.cookie_name());
            let cookies = headers
                .get_all(COOKIE)
                .iter()
                .flat_map(|line| line.to_str())
                .flat_map(|line| line.split(';'));
            let mut ciphertext =
                cookies.filter_map(|cookie| hex::decode(cookie.trim().strip_prefix(&start)?).ok());
            let (subject, until): (T, Timestamp) = ciphertext
                .find_map(|ciphertext| self.cipher.decrypt(&purpose(&token), &ciphertext))?;
            (Timestamp::now() < until).then_some(subject)
        };
        find().ok_or_else(|| Error::new(Code::KeyMissing, "sign in first"))
    }

    /// Rejects a request from another site's page. Behind a tunnel, the page's origin is that of
    /// the `Host` header instead of the server's own.
    pub fn check_origin(&self, headers: &HeaderMap) -> Result<(), Error> {
        let is_own = |origin: &str| {
            origin == self.origin.to_string()
                || origin
                    .split_once("://")
                    .is_some_and(|(_, host)| headers.get(HOST).is_some_and(|own| own == host))
        };
        let origin = headers.get(ORIGIN);
        if origin.is_none_or(|origin| origin.to_str().is_ok_and(is_own)) {
            return Ok(());
        }
        let message = "a page from another site may not use this session";
        Err(Error::new(Code::Forbidden, message))
    }

    fn cookie(&self, value: &str, lifetime: Duration) -> String {
        let secure = if self.origin.is_secure() {
            "; Secure"
        } else {
            ""
        };
        format!(
            "{}={value}; Path=/ui; Max-Age={}; HttpOnly; SameSite=Strict{secure}",
            self.cookie_name(),
            lifetime.as_secs()
        )
    }

    /// Returns a name that depends on the origin, because servers on one host share their cookies.
    fn cookie_name(&self) -> String {
        let digest = Sha256::digest(self.origin.to_string());
        format!("zeroshot-{}", hex::encode(&digest[..4]))
    }
}

fn purpose(token: &str) -> String {
    format!("ui {token}")
}
