//! The headers that the model proxy passes on, and the swap of a placeholder for its key.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::StatusCode;
use hyper::header::{
    ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, HOST, HeaderMap, HeaderName, HeaderValue,
};
use percent_encoding::percent_decode_str;
use subtle::ConstantTimeEq;

use super::{Rejection, Upstream};
use crate::http::remove_hop_by_hop;

const KEY_HEADERS: [&str; 3] = ["authorization", "x-api-key", "api-key"];
const FORWARDED_NAMES: [&str; 16] = [
    "accept",
    "content-type",
    "conversation_id",
    "http-referer",
    "originator",
    "session-id",
    "session_id",
    "thread-id",
    "user-agent",
    "version",
    "x-app",
    "x-github-api-version",
    "x-initiator",
    "x-request-id",
    "x-session-id",
    "x-title",
];
const FORWARDED_PREFIXES: [&str; 13] = [
    "anthropic-",
    "copilot-",
    "editor-",
    "openai-",
    "x-agent-",
    "x-amzn-bedrock-",
    "x-claude-",
    "x-client-",
    "x-codex-",
    "x-interaction-",
    "x-openai-",
    "x-openrouter-",
    "x-stainless-",
];
/// Some CLIs check a key's prefix, or tell a subscription's token by it.
const KEY_PREFIXES: [&str; 10] = [
    "sk-ant-api03-",
    "sk-ant-oat01-",
    "sk-ant-",
    "sk-or-v1-",
    "sk-",
    "github_pat_",
    "gho_",
    "ghp_",
    "ghs_",
    "ghu_",
];

/// A provider's key, and what the agent is given in its place.
pub struct Credential {
    pub key: String,
    pub placeholder: String,
}

impl Credential {
    /// Makes a placeholder from `token`, which must be random, and the key's well-known prefix.
    pub fn new(key: &str, token: &str) -> Self {
        let mut prefixes = KEY_PREFIXES.into_iter();
        let prefix = prefixes.find(|prefix| key.starts_with(prefix));
        Self {
            key: key.into(),
            placeholder: format!("{}{token}", prefix.unwrap_or_default()),
        }
    }
}

/// Returns the headers for the provider. A request with any key but the agent's own is refused,
/// since it could store data in a stranger's account.
pub(super) fn for_provider(sent: &HeaderMap, upstream: &Upstream) -> Result<HeaderMap, Rejection> {
    let unauthorized = || {
        let message = "the request lacks this agent's own key";
        Rejection(StatusCode::UNAUTHORIZED, message.into())
    };
    let mut headers = HeaderMap::new();
    let mut has_key = false;
    for (name, value) in sent {
        let text = name.as_str();
        if KEY_HEADERS.contains(&text) {
            let value = value.to_str().map_err(|_| unauthorized())?;
            let token = value
                .strip_prefix("Bearer")
                .or(value.strip_prefix("token "));
            let token = token.unwrap_or(value).trim();
            if token.is_empty() {
                continue;
            }
            let mut credentials = upstream.credentials.iter();
            let own =
                credentials.find(|own| own.placeholder.as_bytes().ct_eq(token.as_bytes()).into());
            let key = &own.ok_or_else(unauthorized)?.key;
            let swapped = secret_value(&value.replace(token, key))?;
            headers.insert(name, swapped);
            has_key = true;
        } else if FORWARDED_NAMES.contains(&text)
            || FORWARDED_PREFIXES
                .iter()
                .any(|prefix| text.starts_with(prefix))
        {
            headers.append(name, value.clone());
        }
    }
    if !has_key {
        return Err(unauthorized());
    }
    for (name, value) in &upstream.custom_headers {
        if let Ok(name) = HeaderName::try_from(name) {
            headers.insert(name, secret_value(value)?);
        }
    }
    // These are the client library's to set.
    remove_hop_by_hop(&mut headers);
    headers.remove(HOST);
    headers.remove(CONTENT_LENGTH);
    let url = &upstream.url;
    if !url.username().is_empty() && !headers.contains_key(AUTHORIZATION) {
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let login = STANDARD.encode(Vec::from_iter(percent_decode_str(&login)));
        headers.insert(AUTHORIZATION, secret_value(&format!("Basic {login}"))?);
    }
    // The usage could not be read from a compressed response.
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    Ok(headers)
}

/// Removes the headers of a response that the agent must not get. A gateway may repeat a key.
pub fn for_agent(headers: &mut HeaderMap) {
    remove_hop_by_hop(headers);
    for name in KEY_HEADERS.into_iter().chain(["set-cookie", "location"]) {
        headers.remove(name);
    }
}

fn secret_value(text: &str) -> Result<HeaderValue, Rejection> {
    let mut value = HeaderValue::from_str(text).map_err(|_| {
        let message = "the provider's key or a custom header has a control character; set it again";
        Rejection(StatusCode::UNAUTHORIZED, message.into())
    })?;
    value.set_sensitive(true);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::AddressScope;

    fn forwarded(sent: &[(&'static str, &str)]) -> Option<Vec<String>> {
        let upstream = Upstream {
            url: "https://ada:p%40ss@h".parse().unwrap(),
            scope: AddressScope::Public,
            credentials: vec![Credential::new("sk-ant-oat01-real", "token")],
            custom_headers: [("X-Team", "stored"), ("Host", "elsewhere")]
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
            allows_web_tools: false,
        };
        let mut headers = HeaderMap::new();
        for (name, value) in sent {
            headers.append(*name, value.parse().unwrap());
        }
        let headers = for_provider(&headers, &upstream).ok()?;
        let lines = headers.iter();
        Some(Vec::from_iter(lines.map(|(name, value)| {
            format!("{name}: {}", value.to_str().unwrap())
        })))
    }

    #[test]
    fn the_placeholder_becomes_the_key_and_only_listed_headers_pass() {
        let headers = forwarded(&[
            ("x-api-key", "sk-ant-oat01-token"),
            ("anthropic-beta", "b"),
            ("x-team", "t"),
            ("host", "elsewhere"),
            ("x-forwarded-host", "elsewhere"),
            ("cookie", "c"),
            ("accept-encoding", "gzip"),
        ]);
        let expected = [
            "x-api-key: sk-ant-oat01-real",
            "anthropic-beta: b",
            "x-team: stored",
            "authorization: Basic YWRhOnBAc3M=",
            "accept-encoding: identity",
        ];
        assert_eq!(headers.unwrap(), expected);
    }

    #[test]
    fn a_request_with_no_key_or_a_second_key_is_refused() {
        let own = ("authorization", "Bearer sk-ant-oat01-token");
        assert!(forwarded(&[own]).is_some());
        assert_eq!(forwarded(&[]), None);
        assert_eq!(forwarded(&[("x-api-key", "")]), None);
        assert_eq!(forwarded(&[own, ("x-api-key", "sk-stranger")]), None);
        assert_eq!(forwarded(&[own, ("authorization", "Bearer other")]), None);
    }
}
