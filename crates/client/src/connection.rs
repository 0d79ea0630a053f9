//! One WebSocket connection to a target.

use std::marker::PhantomData;
use std::time::Duration;

use futures_util::{Sink, SinkExt, Stream, StreamExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message};
use zeroshot_protocol::api::{self, CloseReason, Closed, Method, Subscription};
use zeroshot_protocol::error::{self, Code, ErrorData};
use zeroshot_protocol::json::MAX_BYTES;
use zeroshot_protocol::origin::Origin;
use zeroshot_protocol::submission::Secret;

use crate::Error;

/// How long to wait for a connection. An open connection is pinged after this much silence, and
/// counts as lost after the same time again.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);

/// A WebSocket over any transport.
trait Socket:
    Stream<Item = tungstenite::Result<Message>>
    + Sink<Message, Error = tungstenite::Error>
    + Unpin
    + Send
{
}
impl<S> Socket for tokio_tungstenite::WebSocketStream<S> where
    S: AsyncRead + AsyncWrite + Unpin + Send
{
}

/// A connection to a target, which makes one call at a time.
pub struct Client {
    socket: Box<dyn Socket>,
    last_call_id: u64,
}

/// A JSON-RPC message from the target: a response or a notification.
#[derive(Deserialize)]
struct Incoming {
    method: Option<String>,
    params: Option<Box<RawValue>>,
    result: Option<Box<RawValue>>,
    error: Option<RpcError>,
}

#[derive(Deserialize)]
struct RpcError {
    message: String,
    data: Option<serde_json::Value>,
}

impl Client {
    /// Connects to a target, with an API key if the target needs one.
    pub async fn connect(origin: &Origin, key: Option<&Secret>) -> Result<Self, Error> {
        let mut request = origin.socket().into_client_request()?;
        if let Some(key) = key {
            let header = format!("Bearer {}", key.expose()).parse().map_err(|_| {
                error::Error::new(
                    Code::KeyInvalid,
                    "the API key contains characters that no valid key has",
                )
            })?;
            request.headers_mut().insert("authorization", header);
        }
        let connecting = tokio_tungstenite::connect_async_with_config(request, None, true);
        let (socket, _) = timeout(IDLE_TIMEOUT, connecting)
            .await
            .map_err(|_| timed_out())??;
        Ok(Self {
            socket: Box::new(socket),
            last_call_id: 0,
        })
    }

    /// Connects over a private stream, such as a local run's Unix socket, which needs no API key.
    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<Self, Error> {
        let connecting =
            tokio_tungstenite::client_async(format!("ws://localhost{}", api::SOCKET_PATH), stream);
        let (socket, _) = timeout(IDLE_TIMEOUT, connecting)
            .await
            .map_err(|_| timed_out())??;
        Ok(Self {
            socket: Box::new(socket),
            last_call_id: 0,
        })
    }

    pub async fn call<M: Method>(&mut self, params: &M::Params) -> Result<M::Result, Error> {
        self.call_by_name(M::NAME, json!(params)).await
    }

    /// Calls a method whose name is known only at run time.
    pub async fn call_by_name<T: DeserializeOwned>(
        &mut self,
        method: &str,
        params: serde_json::Value,
    ) -> Result<T, Error> {
        self.last_call_id += 1;
        let call =
            json!({"jsonrpc": "2.0", "id": self.last_call_id, "method": method, "params": params});
        let text = call.to_string();
        if text.len() > MAX_BYTES {
            let message = "the request is over 4 MiB; make the graph or its input smaller";
            return Err(error::Error::new(Code::RequestTooLarge, message).into());
        }
        self.socket.send(Message::text(text)).await?;
        let incoming = self.receive().await?;
        let Some(RpcError { message, data }) = incoming.error else {
            return parse_field(incoming.result);
        };
        match data.map(serde_json::from_value) {
            Some(Ok(ErrorData { code, details })) => Err(error::Error {
                code,
                message,
                details,
            }
            .into()),
            _ => Err(Error::Protocol(format!(
                "the target refused `{method}`: {message}"
            ))),
        }
    }

    /// Starts a subscription. It takes over the connection, which can then make no other call.
    pub async fn subscribe<S: Subscription>(
        mut self,
        params: &S::Params,
    ) -> Result<Events<S>, Error> {
        self.call::<S>(params).await?;
        Ok(Events {
            client: self,
            subscription: PhantomData,
        })
    }

    /// Waits for the next notification, and returns its method and parameters.
    pub async fn notification(&mut self) -> Result<(String, Option<Box<RawValue>>), Error> {
        let incoming = self.receive().await?;
        Ok((incoming.method.unwrap_or_default(), incoming.params))
    }

    /// Waits for the next message, and pings the target while it is silent.
    async fn receive(&mut self) -> Result<Incoming, Error> {
        let mut has_pinged = false;
        loop {
            match timeout(IDLE_TIMEOUT, self.socket.next()).await {
                Ok(Some(Ok(Message::Text(text)))) => return parse(text.as_str()),
                Ok(Some(Ok(Message::Close(_))) | None) => {
                    return Err(Error::Unreachable(
                        "the target closed the connection".into(),
                    ));
                }
                Ok(Some(Ok(_))) => has_pinged = false,
                Ok(Some(Err(error))) => return Err(error.into()),
                Err(_) if has_pinged => return Err(timed_out()),
                Err(_) => {
                    self.socket.send(Message::Ping(Default::default())).await?;
                    has_pinged = true;
                }
            }
        }
    }
}

/// The events of one subscription, on one connection.
pub struct Events<S> {
    client: Client,
    subscription: PhantomData<S>,
}

impl<S: Subscription> Events<S> {
    /// Returns the next event, or `None` once the subscription is complete.
    pub async fn next(&mut self) -> Result<Option<S::Event>, Error> {
        let incoming = self.client.receive().await?;
        if incoming.method.as_deref() != Some(api::CLOSED) {
            return parse_field(incoming.params).map(Some);
        }
        match parse_field::<Closed>(incoming.params)?.reason {
            CloseReason::Done => Ok(None),
            CloseReason::SourceUnavailable => Err(Error::Unreachable(
                "the target cannot read its database".into(),
            )),
        }
    }
}

fn timed_out() -> Error {
    Error::Unreachable("the target does not respond".into())
}

/// Parses a field of a message. An absent field counts as null.
fn parse_field<T: DeserializeOwned>(field: Option<Box<RawValue>>) -> Result<T, Error> {
    parse(field.as_deref().map_or("null", RawValue::get))
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    serde_json::from_str(text)
        .map_err(|error| Error::Protocol(format!("the target's message is malformed: {error}")))
}
