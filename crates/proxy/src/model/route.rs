//! The methods and paths that the model proxy passes on: inference, and what a client needs for it.
//!
//! A path must match exactly, so one with dot segments or unusual escapes matches nothing.

use hyper::{Method, Uri};
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::Rejection;

/// The parts that come between a provider's root and a route, in this order. Each is optional.
const API_PREFIXES: [&str; 3] = ["/anthropic", "/openai", "/v1"];
/// Bedrock lists its models at another host than the one that runs them.
const BEDROCK_PROFILES: &str = "/inference-profiles";
/// Copilot CLI reads its account's plan and policies from GitHub's own API.
const COPILOT_ACCOUNT: [&str; 3] = [
    "/copilot_internal/content_exclusion",
    "/copilot_internal/managed_settings",
    "/copilot_internal/user",
];
const QUERY_NAMES: [&str; 9] = [
    "api-version",
    "beta",
    "client_version",
    "limit",
    "maxResults",
    "nextToken",
    "repos",
    "scope",
    "type",
];

#[derive(Debug, PartialEq)]
pub struct Route {
    /// Where the request goes.
    pub uri: Uri,
    pub kind: RouteKind,
    /// The model that the path names, as Bedrock's does.
    pub model: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RouteKind {
    ChatCompletions,
    OtherInference,
    Free,
}

impl Route {
    pub(super) fn find(method: &Method, uri: &Uri, base: &Url) -> Result<Self, Rejection> {
        let path = uri.path();
        let refusal = || {
            Rejection::forbidden(format!(
                "{method} {path} is not one of the provider's inference routes"
            ))
        };
        let route = below_root(path, base).ok_or_else(refusal)?;
        let (kind, model) = match (method.as_str(), route) {
            ("POST", "/chat/completions") => (RouteKind::ChatCompletions, None),
            ("POST", "/messages" | "/responses" | "/responses/compact") => {
                (RouteKind::OtherInference, None)
            }
            ("POST", "/messages/count_tokens") | ("GET", "/models" | BEDROCK_PROFILES) => {
                (RouteKind::Free, None)
            }
            ("GET", route) if COPILOT_ACCOUNT.contains(&route) => (RouteKind::Free, None),
            ("POST", route) => bedrock_route(route).ok_or_else(refusal)?,
            _ => return Err(refusal()),
        };
        let mut origin = base.origin().ascii_serialization();
        if route == BEDROCK_PROFILES && origin.ends_with(".amazonaws.com") {
            origin = origin.replacen("//bedrock-runtime.", "//bedrock.", 1);
        } else if COPILOT_ACCOUNT.contains(&route) && origin.ends_with(".githubcopilot.com") {
            origin = "https://api.github.com".into();
        }
        let uri = format!("{origin}{path}{}", query(uri, base)).parse();
        Ok(Self {
            uri: uri.map_err(|_| refusal())?,
            kind,
            model,
        })
    }

    pub fn is_metered(&self) -> bool {
        self.kind != RouteKind::Free
    }
}

/// Returns the part of a path that follows the base URL, whichever API that URL was written for.
fn below_root<'a>(path: &'a str, base: &Url) -> Option<&'a str> {
    let mut root = base[Position::BeforePath..Position::AfterPath].trim_end_matches('/');
    for prefix in API_PREFIXES.iter().rev() {
        root = root.strip_suffix(prefix).unwrap_or(root);
    }
    let mut route = path.strip_prefix(root)?;
    for prefix in API_PREFIXES {
        route = route.strip_prefix(prefix).unwrap_or(route);
    }
    Some(route)
}

fn bedrock_route(route: &str) -> Option<(RouteKind, Option<String>)> {
    let (model, action) = route.strip_prefix("/model/")?.split_once('/')?;
    let kind = match action {
        "invoke" | "invoke-with-response-stream" | "converse" | "converse-stream" => {
            RouteKind::OtherInference
        }
        "count-tokens" => RouteKind::Free,
        _ => return None,
    };
    // The model may be an ARN, whose `/` is escaped.
    let model = percent_decode_str(model).decode_utf8().ok()?;
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:/[]".contains(&byte);
    let is_name = |part: &str| !part.is_empty() && !part.starts_with('.');
    (model.bytes().all(is_allowed) && model.split('/').all(is_name))
        .then(|| (kind, Some(model.into())))
}

/// Returns the base URL's query and the known parts of the request's. A gateway could take another
/// parameter for a key or an address.
fn query(uri: &Uri, base: &Url) -> String {
    let sent = uri.query().unwrap_or_default().split('&');
    let known = sent.filter(|pair| {
        let name = pair.split_once('=').map(|(name, _)| name);
        name.is_some_and(|name| QUERY_NAMES.contains(&name))
    });
    let pairs = Vec::from_iter(base.query().into_iter().chain(known));
    if pairs.is_empty() {
        return String::new();
    }
    format!("?{}", pairs.join("&"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(base: &str, request: &str) -> Option<String> {
        let (method, path) = request.split_once(' ').unwrap();
        let base = base.parse().unwrap();
        let route = Route::find(&method.parse().unwrap(), &path.parse().unwrap(), &base);
        route.ok().map(|route| route.uri.to_string())
    }

    #[test]
    fn an_inference_route_goes_to_the_stored_origin() {
        let bedrock = "https://bedrock-runtime.eu-west-1.amazonaws.com";
        for (base, request, expected) in [
            (
                "https://h",
                "POST /v1/messages?beta=true&key=x",
                "https://h/v1/messages?beta=true",
            ),
            (
                "https://h/api/v1",
                "POST /api/v1/responses",
                "https://h/api/v1/responses",
            ),
            (
                "https://u:p@h/t?sig=1",
                "POST /t/chat/completions",
                "https://h/t/chat/completions?sig=1",
            ),
            (
                "https://h/openai/v1/",
                "POST /anthropic/v1/messages",
                "https://h/anthropic/v1/messages",
            ),
            (
                "https://h",
                "POST /model/arn%3Aa%2Fb/converse",
                "https://h/model/arn%3Aa%2Fb/converse",
            ),
            (
                bedrock,
                "GET /inference-profiles",
                "https://bedrock.eu-west-1.amazonaws.com/inference-profiles",
            ),
        ] {
            assert_eq!(target(base, request).as_deref(), Some(expected));
        }
    }

    #[test]
    fn every_other_route_is_refused() {
        for request in [
            "POST /t/v1/files",
            "POST /t/v1/messages/batches",
            "GET /t/v1/responses",
            "DELETE /t/v1/messages",
            "POST /v1/messages",
            "POST /t2/v1/messages",
            "POST /t/v1/files/../messages",
            "POST /t/v1/messages/../files",
            "POST /t/v1/%6dessages",
            "POST /t//v1/messages",
            "POST /t/model/../invoke",
            "POST /t/model/a%2F..%2F..%2Ffiles/invoke",
            "POST /t/model/a%3Fb/invoke",
            "POST /t/model/%252e%252e/invoke",
        ] {
            assert_eq!(target("https://h/t", request), None, "{request}");
        }
    }
}
