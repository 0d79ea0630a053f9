//! Reads the usage and the model from a response, in the shapes of Anthropic's Messages API,
//! OpenAI's Responses and Chat Completions APIs, and Bedrock's Converse API.

use hyper::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use zeroshot_protocol::plan::Model;
use zeroshot_protocol::usage::{Tokens, Usd};

use super::events::EventSplitter;
use super::request_body::CallRequest;

/// OpenAI names the model in this header if another one has taken the call.
const REROUTED_MODEL: &str = "openai-model";
/// English text and code have about this many.
const BYTES_PER_TOKEN: usize = 4;

/// What one model call has used.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub requested_model: Option<Model>,
    pub answering_model: Option<Model>,
    /// Whether the request offered tools, as an agent's own turns do and its side tasks do not.
    pub has_tools: bool,
    pub tokens: Tokens,
    /// The part of the tokens that was written to the cache for an hour, which costs more.
    pub long_cache_write_tokens: u64,
    /// The cost, if the provider states it.
    pub cost_usd: Option<Usd>,
    /// Whether the provider has reported the call's final usage.
    pub is_complete: bool,
    pub has_ended: bool,
    /// Whether the call was served in Anthropic's fast mode, which has other prices.
    pub is_fast: bool,
    pub request_bytes: usize,
}

impl Call {
    /// Ends a call whose response nobody will read, and estimates what its provider has not reported.
    ///
    /// A provider bills such a call. Without the estimate, code in the container could spend past
    /// any budget by hanging up.
    pub fn abandon(&mut self) {
        if !self.is_complete && self.tokens.total() == 0 {
            self.tokens.input_tokens = (self.request_bytes / BYTES_PER_TOKEN) as u64;
        }
        self.has_ended = true;
    }
}

impl From<CallRequest> for Call {
    fn from(request: CallRequest) -> Self {
        Self {
            requested_model: request.model.and_then(|name| name.parse().ok()),
            has_tools: request.has_tools,
            request_bytes: request.bytes,
            ..Self::default()
        }
    }
}

pub struct UsageReader {
    pub call: Call,
    splitter: EventSplitter,
    is_rerouted: bool,
    /// How many events have carried output. Each has at least one token.
    output_events: u64,
}

#[derive(Deserialize)]
struct Event {
    r#type: Option<String>,
    model: Option<String>,
    usage: Option<Value>,
    /// Anthropic's first event and OpenAI's last have the members above inside one of these.
    message: Option<Box<Event>>,
    response: Option<Box<Event>>,
}

impl UsageReader {
    pub fn new(call: Call, headers: &HeaderMap) -> Self {
        let rerouted = headers.get(REROUTED_MODEL);
        let rerouted = rerouted.and_then(|name| name.to_str().ok()?.parse().ok());
        Self {
            is_rerouted: rerouted.is_some(),
            call: Call {
                answering_model: rerouted,
                ..call
            },
            splitter: EventSplitter::new(),
            output_events: 0,
        }
    }

    /// Reads the next bytes of the response. Returns true if they have changed `call`.
    pub fn read(&mut self, bytes: &[u8]) -> bool {
        let before = self.call.clone();
        self.with_splitter(|splitter, on_event| splitter.push(bytes, on_event));
        self.call != before
    }

    /// Returns the call once its response has ended, or has been abandoned by its client.
    pub fn finish(mut self, is_abandoned: bool) -> Call {
        self.with_splitter(|splitter, on_event| splitter.finish(on_event));
        if is_abandoned && !self.call.is_complete {
            self.call.abandon();
            let tokens = &mut self.call.tokens;
            tokens.output_tokens = tokens.output_tokens.max(self.output_events);
        }
        self.call.has_ended = true;
        self.call
    }

    fn with_splitter(&mut self, split: impl FnOnce(&mut EventSplitter, &mut dyn FnMut(&[u8]))) {
        let mut splitter = std::mem::replace(&mut self.splitter, EventSplitter::new());
        split(&mut splitter, &mut |event| self.on_event(event));
        self.splitter = splitter;
    }

    fn on_event(&mut self, bytes: &[u8]) {
        let has = |word: &[u8]| memchr::memmem::find(bytes, word).is_some();
        self.output_events += u64::from(has(b"\"delta\""));
        // Most events are a few words of text, and are not worth parsing.
        if !has(b"\"usage\"") && self.call.answering_model.is_some() {
            return;
        }
        let Ok(outer) = serde_json::from_slice::<Event>(bytes) else {
            return;
        };
        let is_start = outer.r#type.as_deref() == Some("message_start");
        let event = outer.message.as_deref().or(outer.response.as_deref());
        let event = event.unwrap_or(&outer);
        let call = &mut self.call;
        if let Some(model) = event.model.as_ref().and_then(|name| name.parse().ok())
            && !self.is_rerouted
        {
            call.answering_model = Some(model);
        }
        let Some(usage) = &event.usage else {
            return;
        };
        // Every count is a running total, and a later event may leave some of them out.
        call.tokens = call.tokens.at_least(tokens_in(usage));
        // Anthropic counts a compaction only among these.
        let iterations = usage["iterations"].as_array().into_iter().flatten();
        let of_iterations = iterations
            .map(tokens_in)
            .fold(Tokens::default(), Tokens::plus);
        call.tokens = call.tokens.at_least(of_iterations);
        call.is_fast |= usage["speed"] == "fast";
        let long_writes = count(&usage["cache_creation"]["ephemeral_1h_input_tokens"]);
        call.long_cache_write_tokens = call.long_cache_write_tokens.max(long_writes);
        call.cost_usd = stated_cost(usage).or(call.cost_usd);
        call.is_complete = !is_start;
    }
}

/// Returns OpenRouter's figure. With the user's own key for the provider, `cost` is only its fee.
fn stated_cost(usage: &Value) -> Option<Usd> {
    let of_provider = usage["cost_details"]["upstream_inference_cost"].as_f64();
    let of_provider = of_provider.filter(|_| usage["is_byok"] == true);
    let total = usage["cost"].as_f64()? + of_provider.unwrap_or_default();
    total.try_into().ok()
}

fn tokens_in(usage: &Value) -> Tokens {
    let first_of = |names: &[&str]| names.iter().find_map(|name| usage.get(name));
    let count_of = |names: &[&str]| first_of(names).map_or(0, count);
    let input = count_of(&["input_tokens", "prompt_tokens", "inputTokens"]);
    let output_tokens = count_of(&["output_tokens", "completion_tokens", "outputTokens"]);
    match first_of(&["input_tokens_details", "prompt_tokens_details"]) {
        // OpenAI's input count includes the cached tokens.
        Some(details) if details.is_object() => {
            let read = count(&details["cached_tokens"]);
            let written = count(&details["cache_write_tokens"]);
            Tokens {
                input_tokens: input.saturating_sub(read).saturating_sub(written),
                output_tokens,
                cache_read_input_tokens: read,
                cache_creation_input_tokens: written,
            }
        }
        // Anthropic's and Bedrock's do not.
        _ => Tokens {
            input_tokens: input,
            output_tokens,
            cache_read_input_tokens: count_of(&["cache_read_input_tokens", "cacheReadInputTokens"]),
            cache_creation_input_tokens: count_of(&[
                "cache_creation_input_tokens",
                "cacheWriteInputTokens",
            ]),
        },
    }
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde_json::json;

    use super::*;

    fn read(body: &[u8], chunk_bytes: usize, is_abandoned: bool) -> Call {
        let request = CallRequest {
            model: Some("asked".into()),
            has_tools: true,
            bytes: 4000,
        };
        let mut reader = UsageReader::new(request.into(), &HeaderMap::new());
        for chunk in body.chunks(chunk_bytes) {
            reader.read(chunk);
        }
        reader.finish(is_abandoned)
    }

    fn sse(events: &[Value]) -> Vec<u8> {
        let lines = events
            .iter()
            .map(|one| format!("event: e\r\ndata: {one}\r\n\r\n"));
        String::from_iter(lines).into()
    }

    fn aws(events: &[Value]) -> Vec<u8> {
        let message = |event: &Value| {
            let payload = event.to_string();
            let length = u32::try_from(payload.len() + 19).unwrap().to_be_bytes();
            [
                &length,
                &[0, 0, 0, 3][..],
                b"sum.hdr",
                payload.as_bytes(),
                b"sum.",
            ]
            .concat()
        };
        events.iter().flat_map(message).collect()
    }

    fn anthropic_events() -> [Value; 3] {
        let usage = json!({"input_tokens": 100, "output_tokens": 1, "cache_read_input_tokens": 30});
        [
            json!({"type": "message_start", "message": {"model": "m", "usage": usage}}),
            json!({"type": "content_block_delta", "delta": {"text": r#"{"usage": {"input_tokens": 9999}}"#}}),
            json!({"type": "message_delta", "usage": {"output_tokens": 20}}),
        ]
    }

    #[test]
    fn every_api_gives_the_same_counts_however_its_response_is_split() {
        let cached = json!({"cached_tokens": 30});
        let responses =
            json!({"input_tokens": 130, "output_tokens": 20, "input_tokens_details": cached});
        let chat =
            json!({"prompt_tokens": 130, "completion_tokens": 20, "prompt_tokens_details": cached});
        let converse = json!({"inputTokens": 100, "outputTokens": 20, "cacheReadInputTokens": 30});
        let wrapped =
            anthropic_events().map(|one| json!({"bytes": STANDARD.encode(one.to_string())}));
        let bodies = [
            sse(&anthropic_events()),
            aws(&wrapped),
            aws(&[json!({"model": "m"}), json!({"usage": converse})]),
            sse(&[
                json!({"response": {"model": "m", "usage": null}}),
                json!({"response": {"model": "m", "usage": responses}}),
            ]),
            sse(&[json!({"model": "m", "usage": null}), json!({"usage": chat})]),
            format!("\n {:#}", json!({"model": "m", "usage": chat})).into(),
        ];
        let expected = Tokens {
            input_tokens: 100,
            output_tokens: 20,
            cache_read_input_tokens: 30,
            cache_creation_input_tokens: 0,
        };
        for (index, body) in bodies.iter().enumerate() {
            for chunk_bytes in [1, 2, 7, 64, 100_000] {
                let call = read(body, chunk_bytes, false);
                assert_eq!(
                    call.tokens, expected,
                    "body {index} in chunks of {chunk_bytes}"
                );
                assert_eq!(call.answering_model, Some(Model::known("m")));
                assert!(call.is_complete);
            }
        }
    }

    #[test]
    fn an_abandoned_call_is_charged_and_marked_as_incomplete() {
        let call = read(&sse(&anthropic_events()[..2]), 64, true);
        assert_eq!((call.tokens.total(), call.is_complete), (131, false));

        let delta = json!({"type": "response.output_text.delta", "delta": "word"});
        let body = sse(&[delta.clone(), delta]);
        assert_eq!(read(&body, 64, true).tokens.total(), 1002);
        assert_eq!(read(&body, 64, false).tokens.total(), 0);
    }

    #[test]
    fn a_compaction_and_the_cost_at_the_users_own_provider_are_included() {
        let usage = json!({
            "input_tokens": 10,
            "iterations": [{"type": "compaction", "input_tokens": 900}, {"input_tokens": 10}],
            "cost": 0.25,
            "is_byok": true,
            "cost_details": {"upstream_inference_cost": 5},
        });
        let call = read(&sse(&[json!({"usage": usage})]), 64, false);
        assert_eq!(call.tokens.total(), 910);
        assert_eq!(call.cost_usd.map(f64::from), Some(5.25));
    }

    #[test]
    fn a_damaged_response_has_no_usage() {
        for body in [
            &[0; 40][..],
            &[0, 0, 0, 20, 255, 255, 255, 255],
            b"{",
            b"data:\n",
            b"",
        ] {
            assert!(!read(body, 3, false).is_complete);
        }
    }
}
