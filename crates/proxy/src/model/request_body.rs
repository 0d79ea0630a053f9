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

use super::route::{Route, RouteKind};
use super::{Rejection, Upstream};

/// The beginnings of the types of tool that reach no network. Any other type is refused, so that a
/// provider's next hosted tool is too.
const OFFLINE_TOOLS: [&str; 11] = [
    "advisor",
    "apply_patch",
    "bash",
    "computer",
    "custom",
    "function",
    "local_shell",
    "memory",
    "namespace",
    "text_editor",
    "tool_search",
];
const MAX_DEPTH: usize = 8;

/// What the meter needs to know about a call's request.
pub struct CallRequest {
    pub model: Option<String>,
    pub has_tools: bool,
    pub bytes: usize,
}

/// The members of a request that matter here. A member that occurs twice is an error, so the
/// provider cannot read the request differently.
#[derive(Deserialize)]
struct CallBody<'a> {
    model: Option<String>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    background: Option<bool>,
    #[serde(borrow)]
    tools: Option<Vec<Part<'a>>>,
    #[serde(borrow)]
    messages: Option<Vec<Part<'a>>>,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
    #[serde(rename = "toolConfig")]
    tool_config: Option<IgnoredAny>,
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

/// A message, a block of content or a tool. Its text is skipped without being copied.
#[derive(Deserialize)]
struct Part<'a> {
    r#type: Option<String>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow)]
    output: Option<&'a RawValue>,
    #[serde(borrow)]
    source: Option<&'a RawValue>,
    #[serde(borrow)]
    file: Option<&'a RawValue>,
    #[serde(borrow)]
    tools: Option<Vec<Part<'a>>>,
    #[serde(borrow)]
    image_url: Option<&'a RawValue>,
    #[serde(borrow)]
    url: Option<&'a RawValue>,
    #[serde(borrow)]
    file_url: Option<&'a RawValue>,
    #[serde(borrow)]
    file_data: Option<&'a RawValue>,
}

/// Checks the body of a call, and changes it if that is needed to meter the call.
pub(super) fn inspect(
    bytes: &mut Bytes,
    route: &Route,
    upstream: &Upstream,
) -> Result<CallRequest, Rejection> {
    let body: CallBody = serde_json::from_slice(bytes).map_err(malformed)?;
    if body.api_base.is_some() || body.base_url.is_some() {
        return Err(Rejection::forbidden("a call may not name another base URL"));
    }
    if body.background == Some(true) {
        let message = "a call in the background would not be counted";
        return Err(Rejection::forbidden(message));
    }
    if !upstream.allows_web_tools {
        check_offline(&body)?;
    }
    let call = CallRequest {
        model: route.model.clone().or(body.model),
        has_tools: body.tool_config.is_some() || body.tools.is_some_and(|tools| !tools.is_empty()),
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

fn check_offline(body: &CallBody) -> Result<(), Rejection> {
    let has_entries = |list: &Option<Vec<_>>| list.as_ref().is_some_and(|list| !list.is_empty());
    if has_entries(&body.mcp_servers) {
        return Err(needs_open_network("`mcp_servers`"));
    }
    let model = body.model.as_deref().unwrap_or_default();
    let is_search_model = model.contains(":online") || model.contains("-search");
    if is_search_model || has_entries(&body.plugins) || body.web_search_options.is_some() {
        return Err(needs_open_network("a web search"));
    }
    check_tools(body.tools.as_deref())?;
    for message in body.messages.iter().flatten() {
        check_part(message, 0)?;
    }
    check_nested(body.input, 0)
}

fn check_tools(tools: Option<&[Part]>) -> Result<(), Rejection> {
    for tool in tools.unwrap_or_default() {
        if let Some(kind) = &tool.r#type
            && !OFFLINE_TOOLS.iter().any(|known| kind.starts_with(known))
        {
            return Err(needs_open_network(&format!("the tool `{kind:.64}`")));
        }
        check_tools(tool.tools.as_deref())?;
    }
    Ok(())
}

fn check_part(part: &Part, depth: usize) -> Result<(), Rejection> {
    check_tools(part.tools.as_deref())?;
    let addresses = [part.image_url, part.url, part.file_url, part.file_data];
    for text in addresses.into_iter().flatten().map(RawValue::get) {
        if text.starts_with('"')
            && !is_inline(&serde_json::from_str::<String>(text).map_err(malformed)?)
        {
            return Err(needs_open_network("a file that is given by its URL"));
        }
    }
    let nested = [
        part.content,
        part.output,
        part.source,
        part.file,
        part.image_url,
    ];
    nested
        .into_iter()
        .try_for_each(|nested| check_nested(nested, depth + 1))
}

/// Returns true for a `data:` URL, and for bare base64, which has no colon.
fn is_inline(address: &str) -> bool {
    address.starts_with("data:") || !address.contains([':', '.'])
}

fn check_nested(value: Option<&RawValue>, depth: usize) -> Result<(), Rejection> {
    let text = value.map(RawValue::get).unwrap_or_default();
    let parts = match text.bytes().next() {
        Some(b'[' | b'{') if depth > MAX_DEPTH => return Err(malformed("it is nested too deeply")),
        Some(b'[') => serde_json::from_str(text),
        Some(b'{') => serde_json::from_str(text).map(|part| vec![part]),
        _ => return Ok(()),
    };
    let parts: Vec<Part> = parts.map_err(malformed)?;
    parts.iter().try_for_each(|part| check_part(part, depth))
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

    /// Returns the body that the provider gets.
    fn send(body: impl ToString, allows_web_tools: bool) -> Option<Value> {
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
        inspect(&mut bytes, &route, &upstream).ok()?;
        serde_json::from_slice(&bytes).ok()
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
            json!({"plugins": [{"id": "web"}]}),
            json!({"web_search_options": {}}),
            message_with(json!({"type": "tool_result", "content": [linked]})),
            message_with(json!({"type": "image_url", "image_url": {"url": "http://a.test"}})),
        ] {
            assert_eq!(send(&body, false), None, "{body}");
            assert_eq!(send(&body, true), Some(body));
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
            assert_eq!(send(&body, false), Some(body));
        }
    }

    #[test]
    fn no_call_escapes_the_meter_or_the_stored_address() {
        let sent = send(json!({"stream": true, "model": "m"}), true).unwrap();
        assert_eq!(sent["stream_options"]["include_usage"], true);
        assert_eq!(sent["model"], "m");
        assert_eq!(send(json!({"background": true}), true), None);
        assert_eq!(send(json!({"api_base": "https://a.test"}), true), None);
        assert_eq!(send(r#"{"stream": false, "stream": true}"#, true), None);
        let deep = r#"{"content":"#.repeat(100_000) + "1" + &"}".repeat(100_000);
        assert_eq!(send(format!(r#"{{"input":{deep}}}"#), false), None);
    }
}
