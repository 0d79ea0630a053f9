//! The errors that a client can receive. Each has a stable code, and a message that says what to do
//! next.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::text::single_line;

const MAX_MESSAGE_BYTES: usize = 1024;

/// Declares `Code`. Each row gives the wire name, the HTTP status, the JSON-RPC code and the
/// meaning that the API reference shows.
macro_rules! codes {
    ($($name:ident = $text:literal, $http:literal, $rpc:literal, $meaning:literal;)*) => {
        /// The stable code of an error. Codes in capitals are spelt as the released client expects.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum Code {
            $(#[serde(rename = $text)] $name,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$name => $text,)* }
            }

            pub fn http_status(self) -> u16 {
                match self { $(Self::$name => $http,)* }
            }

            pub fn rpc_code(self) -> i32 {
                match self { $(Self::$name => $rpc,)* }
            }

            pub fn meaning(self) -> &'static str {
                match self { $(Self::$name => $meaning,)* }
            }
        }
    };
}

codes! {
    SchemaViolation = "SCHEMA_VIOLATION", 400, -32602,
        "The parameters do not fit the method.";
    RequestInvalid = "request.invalid", 400, -32000,
        "The request is malformed.";
    RequestTooLarge = "request.too_large", 413, -32000,
        "The request is over 4 MiB, or the webhook is over 1 MiB.";
    RouteNotFound = "request.not_found", 404, -32000,
        "There is no such HTTP route.";
    ResponseTooLarge = "response.too_large", 422, -32000,
        "The response would be too large to send.";
    UnsupportedProtocol = "UNSUPPORTED_PROTOCOL_VERSION", 400, -32000,
        "The target does not support this protocol version.";
    KeyMissing = "auth.missing", 401, -32000,
        "The target needs an API key.";
    KeyInvalid = "auth.invalid", 401, -32000,
        "The API key or ticket does not belong to this target.";
    KeyExpired = "auth.expired", 401, -32000,
        "The API key has expired.";
    KeyRevoked = "auth.revoked", 401, -32000,
        "The API key was revoked.";
    IdTokenRefused = "auth.id_token", 401, -32000,
        "The id token is invalid or was used before, or no rule gives it any rights.";
    IssuerUnavailable = "auth.issuer_unavailable", 502, -32000,
        "The identity provider or the CI system does not answer. Try again later.";
    WebhookInvalid = "auth.webhook", 401, -32000,
        "The webhook is for no trigger, or does not have that trigger's secret.";
    Forbidden = "auth.forbidden", 403, -32000,
        "The caller may not do this.";
    Throttled = "auth.throttled", 429, -32000,
        "This address has sent too many invalid keys, codes or logins in the last minute.";
    RateLimit = "limit.rate", 429, -32000,
        "The API key makes too many requests. Try again later.";
    SocketLimit = "limit.sockets", 429, -32000,
        "The API key has too many sockets open.";
    SubscriptionLimit = "limit.subscriptions", 429, -32000,
        "The API key has too many subscriptions open.";
    QueueLimit = "limit.queue", 429, -32000,
        "The team has too many queued runs.";
    DailyLimit = "limit.daily", 429, -32000,
        "The API key or the team has used up its daily limit.";
    NotFound = "NOT_FOUND", 404, -32000,
        "The run or other object does not exist, or the caller may not see it.";
    ProfileNotFound = "profile.not_found", 404, -32000,
        "The profile does not exist, or the caller may not see it.";
    ProfileConflict = "profile.conflict", 409, -32000,
        "The profile does not have the expected revision, or its name is taken.";
    Gone = "GONE", 410, -32000,
        "The execution has already ended, or the run's change is no longer stored.";
    CursorInvalid = "cursor.invalid", 400, -32000,
        "The cursor is malformed, or lies past the end of the run.";
    RunRejected = "run.rejected", 400, -32000,
        "The graph, plan or input is invalid. `details.faults` lists the reasons.";
    RunUnsupported = "run.unsupported", 400, -32000,
        "The run is valid, but this target does not support its harness, provider, delivery or \
         source.";
    ConnectionMissing = "connection.missing", 400, -32000,
        "A declared secret has no value.";
    SourceRefused = "source.refused", 400, -32000,
        "The target does not allow the source's address.";
    IdempotencyReuse = "IDEMPOTENCY_REUSE", 409, -32000,
        "The submission key was already used for a different run, whose id is in \
         `details.existingRunId`.";
    RunConflict = "RUN_CONFLICT", 409, -32000,
        "The run id is taken.";
    NotResumable = "run.not_resumable", 409, -32000,
        "The run has not failed, was already resumed or discarded, or has nothing left to try.";
    NotApproved = "run.not_approved", 409, -32000,
        "The run's files lack the approval that a delivery needs.";
    NotWaiting = "run.not_waiting", 409, -32000,
        "The words or the verdict came too early or too late for the run, which has not taken them.";
    RunUnresponsive = "run.unresponsive", 503, -32000,
        "The server that has the run did not respond in time. Nothing has changed, so try again.";
    TriggerSkipped = "trigger.skipped", 409, -32000,
        "The trigger has started no run. The message says why.";
    NotificationFailed = "notification.failed", 502, -32000,
        "The receiver did not accept the test notification.";
    RunnerUnavailable = "runner.unavailable", 503, -32000,
        "The Docker engine does not respond.";
    Internal = "INTERNAL_ERROR", 500, -32603,
        "The target or its database failed. The target's log has the cause.";
}

/// The body of an HTTP error. Over JSON-RPC, `code` and `details` are in the error's `data`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message} [{}]", code.name())]
pub struct Error {
    pub code: Code,
    pub message: String,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub details: Map<String, Value>,
}

/// The `data` of a JSON-RPC error.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ErrorData {
    pub code: Code,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub details: Map<String, Value>,
}

impl Error {
    pub fn new(code: Code, message: impl ToString) -> Self {
        Self {
            code,
            message: single_line(&message.to_string(), MAX_MESSAGE_BYTES),
            details: Map::new(),
        }
    }

    /// Adds one entry to the error's `details`.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.details.insert(key.into(), value.into());
        self
    }
}
