//! The address of a target.

use std::fmt;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::text::InvalidValue;

/// The origin of a target: `https://host[:port]`, or plain HTTP to this machine. Nothing else is
/// allowed, so that an API key never crosses a network unencrypted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Origin(Url);

impl Origin {
    pub fn is_secure(&self) -> bool {
        self.0.scheme() == "https"
    }

    pub fn is_loopback(&self) -> bool {
        matches!(self.0.host_str(), Some("127.0.0.1" | "[::1]"))
    }

    /// Returns the URL of the target's WebSocket.
    pub fn socket(&self) -> String {
        self.to_string().replacen("http", "ws", 1) + crate::api::SOCKET_PATH
    }
}

impl std::str::FromStr for Origin {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        const RULE: &str = "`https://HOST[:PORT]` or `http://127.0.0.1[:PORT]`, with no path";
        let origin = Url::parse(text).map(Self).ok().filter(|origin| {
            let is_only_an_origin = origin.0.as_str() == format!("{origin}/");
            let is_local_http = origin.0.scheme() == "http" && origin.is_loopback();
            is_only_an_origin && (origin.is_secure() || is_local_http)
        });
        origin.ok_or_else(|| InvalidValue::new(text, RULE))
    }
}

impl TryFrom<String> for Origin {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        text.parse()
    }
}

impl From<Origin> for String {
    fn from(origin: Origin) -> Self {
        origin.to_string()
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0.origin().ascii_serialization())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_for_this_machine_only() {
        let origin: Origin = "https://Box.example:8443/".parse().unwrap();
        assert_eq!(origin.socket(), "wss://box.example:8443/native-v2/oecp");
        assert!("http://[::1]:8080".parse::<Origin>().is_ok());
        for bad in [
            "http://box.example",
            "https://box/path",
            "https://u:p@box",
            "box:8080",
            "ftp://box",
        ] {
            assert!(bad.parse::<Origin>().is_err(), "{bad}");
        }
    }
}
