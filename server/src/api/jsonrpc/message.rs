//! Parses JSON-RPC 2.0 requests, and builds responses and notifications.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use zeroshot_protocol::api::MAX_RESPONSE_BYTES;
use zeroshot_protocol::error::{Code, Error, ErrorData};
use zeroshot_protocol::json;

const VERSION: &str = "2.0";

#[derive(Deserialize)]
pub struct Request {
    jsonrpc: Option<String>,
    /// Absent in a notification. It is kept as written, so that any number is returned unchanged.
    #[serde(default, deserialize_with = "keep_null")]
    pub id: Option<Box<RawValue>>,
    #[serde(default)]
    pub method: String,
    pub params: Option<Box<RawValue>>,
}

/// The reason why a message reaches no method.
#[derive(Clone, Copy)]
pub enum Rejection {
    NotJson,
    NotARequest,
    UnknownMethod,
    Batch,
    BatchTooLong,
    TooManyCalls,
    TooLarge,
}

#[derive(Serialize)]
struct Response<'a, R> {
    jsonrpc: &'static str,
    id: &'a RawValue,
    #[serde(flatten)]
    outcome: Outcome<R>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome<R> {
    Result(R),
    Error(R),
}

#[derive(Serialize)]
struct Notification<'a, P> {
    jsonrpc: &'static str,
    method: &'a str,
    params: P,
}

impl Request {
    /// Parses one message. The error is the response to send.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let reject = |rejection: Rejection| rejection.response(RawValue::NULL);
        let message: &RawValue =
            serde_json::from_slice(bytes).map_err(|_| reject(Rejection::NotJson))?;
        if message.get().starts_with('[') {
            return Err(reject(Rejection::Batch));
        }
        let request: Self =
            serde_json::from_str(message.get()).map_err(|_| reject(Rejection::NotARequest))?;
        let id = request.id.as_deref().unwrap_or(RawValue::NULL);
        // An id is a string, a number or null: not an object, a list, `true` or `false`.
        if id.get().starts_with(['{', '[', 't', 'f']) {
            return Err(reject(Rejection::NotARequest));
        }
        if request.jsonrpc.as_deref() != Some(VERSION) || request.method.is_empty() {
            return Err(Rejection::NotARequest.response(id));
        }
        Ok(request)
    }
}

impl Rejection {
    pub fn response(self, id: &RawValue) -> String {
        let (code, message) = match self {
            Self::NotJson => (-32700, "the message is not valid JSON"),
            Self::NotARequest => (-32600, "the message is not a JSON-RPC 2.0 request"),
            Self::UnknownMethod => (-32601, "there is no such method; `rpc.discover` lists them"),
            Self::Batch => (
                -32005,
                "batches are not supported here; send one request in each message, or use `POST /rpc`",
            ),
            Self::BatchTooLong => (-32006, "the batch has over 100 calls; split it"),
            Self::TooManyCalls => (
                -32006,
                "this socket has too many open calls and subscriptions; end some first",
            ),
            Self::TooLarge => (-32007, "the message is over 4 MiB; make it smaller"),
        };
        serialize(
            id,
            Outcome::Error(json!({"code": code, "message": message})),
        )
    }
}

pub fn parse_params<T: DeserializeOwned>(params: Option<Box<RawValue>>) -> Result<T, Error> {
    json::parse(params.as_deref().map_or("{}", RawValue::get).as_bytes())
        .map_err(|error| Error::new(Code::SchemaViolation, error))
}

pub fn response(id: &RawValue, result: Result<impl Serialize, Error>) -> String {
    let error = match result {
        Ok(result) => match serialize(id, Outcome::Result(result)) {
            text if text.len() <= MAX_RESPONSE_BYTES => return text,
            _ => Error::new(Code::ResponseTooLarge, "the answer is over 16 MiB"),
        },
        Err(error) => error,
    };
    let Error {
        code,
        message,
        details,
    } = error;
    let data = ErrorData { code, details };
    serialize(
        id,
        Outcome::Error(json!({"code": code.rpc_code(), "message": message, "data": data})),
    )
}

pub fn notification(method: &str, params: impl Serialize) -> String {
    json::to_string(&Notification {
        jsonrpc: VERSION,
        method,
        params,
    })
}

fn serialize(id: &RawValue, outcome: Outcome<impl Serialize>) -> String {
    json::to_string(&Response {
        jsonrpc: VERSION,
        id,
        outcome,
    })
}

/// Reads `"id": null` as an id, where serde would read it as a missing field.
fn keep_null<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Box::deserialize(value).map(Some)
}
