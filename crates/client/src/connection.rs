//! A client for one WebSocket to a target.

use std::marker::PhantomData;
use std::time::Duration;

use futures_util::{Sink, SinkExt, Stream, StreamExt};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message};

use zeroshot_protocol::api::{self, CloseReason, Closed, Method, Subscription};
use zeroshot_protocol::error::{self, Code, ErrorData};
use zeroshot_protocol::json::{self, MAX_BYTES};
use zeroshot_protocol::origin::Origin;
use zeroshot_protocol::submission::Secret;

/// After this much silence the client pings, and after as much again it gives the socket up.
const QUIET: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The target answered, and said no.
    #[error(transparent)]
    Refused(#[from] error::Error),
    /// Trying again later may work.
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Protocol(String),
}

impl Error {
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Unreachable(_) => true,
            Self::Refused(refusal) => {
                matches!(refusal.code, Code::RateLimit | Code::Internal)
            }
            Self::Protocol(_) => false,
        }
    }
}

impl From<tungstenite::Error> for Error {
    fn from(error: tungstenite::Error) -> Self {
        let response = match error {
            tungstenite::Error::Http(response) => response,
            tungstenite::Error::Capacity(_) => return Self::Protocol(error.to_string()),
            _ => return Self::Unreachable(error.to_string()),
        };
        let status = response.status();
        match json::parse(response.body().as_deref().unwrap_or_default()) {
            Ok(refusal) => Self::Refused(refusal),
            Err(_) if status.is_server_error() => Self::Unreachable(format!("HTTP {status}")),
            Err(_) => Self::Protocol(format!(
                "the address answers HTTP {status}, as no target would"
            )),
        }
    }
}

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

pub struct Client {
    socket: Box<dyn Socket>,
    calls: u64,
}

#[derive(Deserialize)]
struct Frame {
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
    pub async fn connect(origin: &Origin, key: Option<&Secret>) -> Result<Self, Error> {
        let mut request = origin.socket().into_client_request()?;
        if let Some(key) = key {
            let header = format!("Bearer {}", key.expose()).parse().map_err(|_| {
                error::Error::new(
                    Code::KeyInvalid,
                    "the API key holds characters that no key has",
                )
            })?;
            request.headers_mut().insert("authorization", header);
        }
        let connecting = tokio_tungstenite::connect_async_with_config(request, None, true);
        let (socket, _) = timeout(QUIET, connecting).await.map_err(|_| silence())??;
        Ok(Self {
            socket: Box::new(socket),
            calls: 0,
        })
    }

    /// On a private connection, which needs no key.
    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<Self, Error> {
        let connecting =
            tokio_tungstenite::client_async(format!("ws://localhost{}", api::SOCKET_PATH), stream);
        let (socket, _) = timeout(QUIET, connecting).await.map_err(|_| silence())??;
        Ok(Self {
            socket: Box::new(socket),
            calls: 0,
        })
    }

    pub async fn call<M: Method>(&mut self, params: &M::Params) -> Result<M::Result, Error> {
        self.call_by_name(M::NAME, json!(params)).await
    }

    pub async fn call_by_name<T: serde::de::DeserializeOwned>(
        &mut self,
        method: &str,
        params: serde_json::Value,
    ) -> Result<T, Error> {
        self.calls += 1;
        let call = json!({"jsonrpc": "2.0", "id": self.calls, "method": method, "params": params});
        let text = call.to_string();
        if text.len() > MAX_BYTES {
            let message = "the request is over 4 MiB; make the graph or its input smaller";
            return Err(error::Error::new(Code::RequestTooLarge, message).into());
        }
        self.socket.send(Message::text(text)).await?;
        let frame = self.receive().await?;
        let Some(RpcError { message, data }) = frame.error else {
            return read(frame.result);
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

    /// Gives the socket over to one subscription.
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

    /// The method and the params of the next notification.
    pub async fn notification(&mut self) -> Result<(String, Option<Box<RawValue>>), Error> {
        let frame = self.receive().await?;
        Ok((frame.method.unwrap_or_default(), frame.params))
    }

    async fn receive(&mut self) -> Result<Frame, Error> {
        let mut pinged = false;
        loop {
            match timeout(QUIET, self.socket.next()).await {
                Ok(Some(Ok(Message::Text(text)))) => return parse(text.as_str()),
                Ok(Some(Ok(Message::Close(_))) | None) => {
                    return Err(Error::Unreachable(
                        "the target closed the connection".into(),
                    ));
                }
                Ok(Some(Ok(_))) => pinged = false,
                Ok(Some(Err(error))) => return Err(error.into()),
                Err(_) if pinged => return Err(silence()),
                Err(_) => {
                    self.socket.send(Message::Ping(Default::default())).await?;
                    pinged = true;
                }
            }
        }
    }
}

pub struct Events<S> {
    client: Client,
    subscription: PhantomData<S>,
}

impl<S: Subscription> Events<S> {
    /// The next event, or `None` once there will be no more.
    pub async fn next(&mut self) -> Result<Option<S::Event>, Error> {
        let frame = self.client.receive().await?;
        if frame.method.as_deref() != Some(api::CLOSED) {
            return read(frame.params).map(Some);
        }
        match read::<Closed>(frame.params)?.reason {
            CloseReason::Done => Ok(None),
            CloseReason::SourceUnavailable => Err(Error::Unreachable(
                "the target cannot read its database".into(),
            )),
        }
    }
}

fn silence() -> Error {
    Error::Unreachable("the target does not answer".into())
}

fn read<T: serde::de::DeserializeOwned>(member: Option<Box<RawValue>>) -> Result<T, Error> {
    parse(member.as_deref().map_or("null", RawValue::get))
}

fn parse<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, Error> {
    serde_json::from_str(text)
        .map_err(|error| Error::Protocol(format!("the target's message is malformed: {error}")))
}
