//! The address of an OpenID Connect issuer.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::text::InvalidValue;

const MAX_BYTES: usize = 512;

/// The URL of an OpenID Connect issuer. It must use HTTPS, unless it is on loopback. A final `/`
/// makes no difference.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Issuer(String);

impl Issuer {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns the host, with its port if it has one.
    pub fn host(&self) -> &str {
        self.0.split('/').nth(2).unwrap_or_default()
    }
}

/// Returns true if nobody on the network can read or change a request to the URL.
pub fn is_protected(url: &Url) -> bool {
    let is_loopback = matches!(url.host_str(), Some("127.0.0.1" | "[::1]" | "localhost"));
    url.scheme() == "https" || url.scheme() == "http" && is_loopback
}

impl std::str::FromStr for Issuer {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        const RULE: &str = "an issuer's URL, which has `https://` unless it is on loopback, and \
                            ends before `/.well-known`";
        let is_valid = |url: &Url| {
            let has_extras = url.query().is_some() || url.fragment().is_some();
            let has_login = !url.username().is_empty() || url.password().is_some();
            let is_document = url.path().contains("/.well-known");
            is_protected(url) && !has_extras && !has_login && !is_document
        };
        let url = Url::parse(text)
            .ok()
            .filter(|url| text.len() <= MAX_BYTES && is_valid(url));
        let url = url.ok_or_else(|| InvalidValue::new(text, RULE))?;
        Ok(Self(url.as_str().trim_end_matches('/').into()))
    }
}

impl TryFrom<String> for Issuer {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        text.parse()
    }
}

impl fmt::Display for Issuer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_issuer_is_normalized_and_needs_https_unless_it_is_on_loopback() {
        let issuer: Issuer = " https://GitLab.example:443/ ".parse().unwrap();
        assert_eq!(issuer.as_str(), "https://gitlab.example");
        assert!("http://localhost:3000/realms/a".parse::<Issuer>().is_ok());
        for bad in [
            "http://id.example",
            "id.example",
            "https://user:secret@id.example",
            "https://id.example?tenant=1",
            "https://id.example/.well-known/openid-configuration",
        ] {
            assert!(bad.parse::<Issuer>().is_err(), "{bad}");
        }
    }
}
