//! A browser's session has two halves: a cookie that no script can read, and a token that the page
//! keeps. Browsers send a cookie to every port of its host, so it must be worth nothing alone.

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

use crate::seal::{SecretCipher, random_hex};

const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Sessions<'a> {
    pub cipher: &'a SecretCipher,
    pub origin: &'a Origin,
}

#[derive(Deserialize)]
struct Token {
    token: String,
}

impl Sessions<'_> {
    pub fn begin(&self, headers: &HeaderMap, holder: impl Serialize) -> Result<Response, Error> {
        self.check_origin(headers)?;
        let token = random_hex::<16>();
        let sealed = self
            .cipher
            .seal(&purpose(&token), &(holder, Timestamp::now().plus(LIFETIME)));
        let headers = [
            (SET_COOKIE, self.cookie(&hex::encode(sealed), LIFETIME)),
            (CACHE_CONTROL, "no-store".into()),
        ];
        Ok((headers, Json(json!({"token": token}))).into_response())
    }

    pub fn end(&self, headers: &HeaderMap) -> Result<Response, Error> {
        self.check_origin(headers)?;
        Ok([(SET_COOKIE, self.cookie("", Duration::ZERO))].into_response())
    }

    pub fn holder<T: DeserializeOwned>(&self, headers: &HeaderMap, uri: &Uri) -> Result<T, Error> {
        self.check_origin(headers)?;
        let find = || {
            let (Query(Token { token }), start) =
                (Query::try_from_uri(uri).ok()?, format!("{}=", self.name()));
            let cookies = headers
                .get_all(COOKIE)
                .iter()
                .flat_map(|line| line.to_str())
                .flat_map(|line| line.split(';'));
            let mut sealed =
                cookies.filter_map(|cookie| hex::decode(cookie.trim().strip_prefix(&start)?).ok());
            let (holder, until): (T, Timestamp) =
                sealed.find_map(|sealed| self.cipher.open(&purpose(&token), &sealed))?;
            (Timestamp::now() < until).then_some(holder)
        };
        find().ok_or_else(|| Error::new(Code::KeyMissing, "sign in first"))
    }

    /// Behind a tunnel, the page's origin is not ours, and is that of the `Host`.
    fn check_origin(&self, headers: &HeaderMap) -> Result<(), Error> {
        let is_own = |origin: &str| {
            origin == self.origin.to_string()
                || origin
                    .split_once("://")
                    .is_some_and(|(_, host)| headers.get(HOST).is_some_and(|own| own == host))
        };
        match headers
            .get(ORIGIN)
            .is_none_or(|origin| origin.to_str().is_ok_and(is_own))
        {
            true => Ok(()),
            false => Err(Error::new(
                Code::Forbidden,
                "another site's page may not use this one's session",
            )),
        }
    }

    fn cookie(&self, value: &str, lifetime: Duration) -> String {
        let secure = if self.origin.is_secure() {
            "; Secure"
        } else {
            ""
        };
        format!(
            "{}={value}; Path=/ui; Max-Age={}; HttpOnly; SameSite=Strict{secure}",
            self.name(),
            lifetime.as_secs()
        )
    }

    /// Servers on one host share their cookies.
    fn name(&self) -> String {
        format!(
            "zeroshot-{}",
            hex::encode(&Sha256::digest(self.origin.to_string())[..4])
        )
    }
}

fn purpose(token: &str) -> String {
    format!("ui {token}")
}
