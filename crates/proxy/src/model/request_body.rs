//! Checks what a model call asks for, and makes sure that its response will report its usage.
//!
//! A provider that searches the web or fetches a URL does so outside the container's limits, and
//! would carry data out. Such requests are refused unless the run's network is open.

use std::collections::BTreeMap;

use hyper::StatusCode;
use hyper::body::Bytes;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::content::{Content, Tool};
use super::route::{Route, RouteKind};
use super::{Rejection, Upstream};

/// Parts of the names of models that search the web by themselves.
const SEARCH_MODELS: [&str; 3] = [":online", "-search", "perplexity/"];

/// What the meter needs to know about a call's request.
pub struct CallRequest {
    pub model: Option<String>,
    pub has_tools: bool,
    pub bytes: usize,
}

/// The members of a request that matter here. A member that occurs twice is an error, so the
/// provider cannot read the request differently.
#[derive(Deserialize)]
struct CallBody {
    model: Option<String>,
    /// OpenRouter's fallbacks.
    models: Option<Vec<String>>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    background: Option<bool>,
    tools: Option<Vec<Tool>>,
    #[serde(rename = "toolConfig")]
    bedrock_tools: Option<Tool>,
    #[serde(default)]
    messages: Content,
    #[serde(default)]
    input: Content,
    mcp_servers: Option<Vec<IgnoredAny>>,
    plugins: Option<Vec<IgnoredAny>>,
    web_search_options: Option<IgnoredAny>,
    /// Some gateways would send the stored key to this address.
    api_base: Option<IgnoredAny>,
    base_url: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

/// Checks the body of a call, and changes it if that is needed to meter the call.
pub(super) fn inspect(
    bytes: &mut Bytes,
    route: &Route,
    upstream: &Upstream,
) -> Result<CallRequest, Rejection> {
    let body: CallBody = serde_json::from_slice(bytes).map_err(malformed)?;
    check_features(&body, upstream.allows_web_tools)?;
    let call = CallRequest {
        model: route.model.clone().or(body.model),
        has_tools: body.bedrock_tools.is_some()
            || body.tools.is_some_and(|tools| !tools.is_empty()),
        bytes: bytes.len(),
    };
    let includes_usage = body
        .stream_options
        .and_then(|options| options.include_usage);
    if route.kind == RouteKind::ChatCompletions
        && body.stream == Some(true)
        && includes_usage != Some(true)
    {
        *bytes = with_usage_requested(bytes).map_err(malformed)?.into();
    }
    Ok(call)
}

fn with_usage_requested(bytes: &[u8]) -> serde_json::Result<Vec<u8>> {
    let mut members: BTreeMap<String, &RawValue> = serde_json::from_slice(bytes)?;
    let options = serde_json::from_str(r#"{"include_usage":true}"#)?;
    members.insert("stream_options".into(), options);
    serde_json::to_vec(&members)
}

fn check_features(body: &CallBody, allows_web_tools: bool) -> Result<(), Rejection> {
    if body.api_base.is_some() || body.base_url.is_some() {
        return Err(Rejection::forbidden("a call may not name another base URL"));
    }
    let listed = body.tools.iter().flatten().chain(&body.bedrock_tools);
    let mut hosted = Vec::from_iter(listed.flat_map(Tool::hosted_types));
    hosted.extend(
        body.messages
            .hosted_tools
            .iter()
            .chain(&body.input.hosted_tools)
            .cloned(),
    );
    if body.background == Some(true) || hosted.iter().any(|kind| kind.starts_with("advisor")) {
        let message = "a call in the background, or with an advisor model, would not be counted";
        return Err(Rejection::forbidden(message));
    }
    if allows_web_tools {
        return Ok(());
    }
    let has_entries = |list: &Option<Vec<_>>| list.as_ref().is_some_and(|list| !list.is_empty());
    let mut models = body.model.iter().chain(body.models.iter().flatten());
    let has_search_model = models.any(|name| SEARCH_MODELS.iter().any(|part| name.contains(part)));
    if let Some(kind) = hosted.first() {
        Err(needs_open_network(&format!("the tool `{kind:.64}`")))
    } else if has_entries(&body.mcp_servers) {
        Err(needs_open_network("`mcp_servers`"))
    } else if has_search_model || has_entries(&body.plugins) || body.web_search_options.is_some() {
        Err(needs_open_network("a web search"))
    } else if body.messages.has_link || body.input.has_link {
        Err(needs_open_network("a file that is given by its URL"))
    } else {
        Ok(())
    }
}

fn needs_open_network(subject: &str) -> Rejection {
    Rejection::forbidden(format!(
        "with {subject}, the provider would reach the web for this run; that needs `network: open` \
         under `environment`"
    ))
}

fn malformed(cause: impl std::fmt::Display) -> Rejection {
    let message = format!("the request is not a model call in JSON: {cause}");
    Rejection(StatusCode::BAD_REQUEST, message)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::AddressScope;

    /// Returns the body that the provider gets, or the status of the refusal.
    fn send(body: impl ToString, allows_web_tools: bool) -> Result<Value, u16> {
        let upstream = Upstream {
            url: "https://h".parse().unwrap(),
            scope: AddressScope::Public,
            credentials: Vec::new(),
            custom_headers: Vec::new(),
            allows_web_tools,
        };
        let route = Route {
            uri: Default::default(),
            kind: RouteKind::ChatCompletions,
            model: None,
        };
        let mut bytes = Bytes::from(body.to_string());
        inspect(&mut bytes, &route, &upstream).map_err(|refusal| refusal.0.as_u16())?;
        Ok(serde_json::from_slice(&bytes).unwrap())
    }

    fn message_with(block: Value) -> Value {
        json!({"messages": [{"role": "user", "content": [block]}]})
    }

    #[test]
    fn the_provider_reaches_the_web_only_on_an_open_network() {
        let linked = json!({"type": "image", "source": {"type": "url", "url": "https://a.test/"}});
        for body in [
            json!({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
            json!({"tools": [{"type": "web_fetch_20250910"}]}),
            json!({"tools": [{"type": "mcp", "server_url": "https://a.test"}]}),
            json!({"tools": [{"type": "namespace", "tools": [{"type": "next_years_tool"}]}]}),
            json!({"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]}),
            json!({"input": [{"content": [{"type": "input_file", "file_url": "https://a.test"}]}]}),
            json!({"mcp_servers": [{"url": "https://a.test"}]}),
            json!({"model": "vendor/model:online"}),
            json!({"models": ["perplexity/sonar"]}),
            json!({"toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}}),
            message_with(json!({"video_url": {"url": "https://a.test"}})),
            json!({"plugins": [{"id": "web"}]}),
            json!({"web_search_options": {}}),
            message_with(json!({"type": "tool_result", "content": [linked]})),
            message_with(json!({"type": "image_url", "image_url": {"url": "http://a.test"}})),
        ] {
            assert_eq!(send(&body, false), Err(403), "{body}");
            assert_eq!(send(&body, true), Ok(body));
        }
    }

    #[test]
    fn text_and_inline_files_that_mention_the_web_pass_unchanged() {
        for body in [
            json!({"tools": [{"name": "web_search", "input_schema": {"type": "object"}}]}),
            json!({"input": "https://a.test", "tools": [{"type": "function"}]}),
            message_with(json!({"type": "tool_use", "input": {"url": "https://a.test"}})),
            message_with(json!({"image_url": {"url": "data:image/png;base64,AAAA"}})),
            message_with(json!({"source": {"type": "base64", "data": "AAAA"}})),
        ] {
            assert_eq!(send(&body, false), Ok(body));
        }
    }

    #[test]
    fn no_call_escapes_the_meter_or_the_stored_address() {
        let sent = send(json!({"stream": true, "model": "m"}), true).unwrap();
        assert_eq!(sent["stream_options"]["include_usage"], true);
        assert_eq!(sent["model"], "m");
        assert_eq!(send(json!({"background": true}), true), Err(403));
        assert_eq!(
            send(json!({"tools": [{"type": "advisor_1"}]}), true),
            Err(403)
        );
        assert_eq!(send(json!({"api_base": "https://a.test"}), true), Err(403));
        assert_eq!(send(r#"{"stream": false, "stream": true}"#, true), Err(400));
        let deep = r#"{"content":"#.repeat(100_000) + "1" + &"}".repeat(100_000);
        assert_eq!(send(format!(r#"{{"input":{deep}}}"#), false), Err(400));
    }
}
