//! The server behind `zeroshot ui`. It serves the web UI on this machine, and forwards the page's
//! calls to local runs or a target.

use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Uri};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use zeroshot_client::{self as client, Client};
use zeroshot_protocol::api::{CLOSED, CloseReason, MethodInfo};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::origin::Origin;

use crate::api::jsonrpc::{self, Call, Dispatcher, Subscriber, notification};
use crate::api::{self, ApiError};
use crate::cipher::SecretCipher;
use crate::random::random_hex;
use crate::ui::session::Sessions;

/// Decides where the page's calls go.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// Returns the `place` and `name` fields that the page shows.
    fn describe(&self) -> (&'static str, String);
    async fn route(&self, method: MethodInfo, params: &Value) -> Result<Reply, client::Error>;
}

pub enum Reply {
    /// The backend has answered the call itself.
    Answer(Value),
    /// The call is to be forwarded through this client.
    Forward(Client),
}

pub struct UiProxy {
    origin: Origin,
    /// The sign-in code, which is known only to whoever sees the command's output.
    code: String,
    cipher: SecretCipher,
    backend: Box<dyn Backend>,
}

/// One page's socket.
struct PageSocket(Arc<UiProxy>);

impl UiProxy {
    pub fn new(origin: Origin, backend: Box<dyn Backend>) -> Self {
        let cipher = SecretCipher::new(&random_hex::<32>()).expect("32 bytes are a valid key");
        Self {
            origin,
            code: random_hex::<16>(),
            cipher,
            backend,
        }
    }

    /// Returns the sign-in link. The code is in the fragment, which a browser sends to no server.
    pub fn link(&self) -> String {
        format!("{}/ui/#code={}", self.origin, self.code)
    }

    pub async fn serve(self, listener: TcpListener) -> Infallible {
        let router = Router::new()
            .route("/", get(crate::ui::redirect))
            .route("/ui", get(crate::ui::redirect))
            .route("/ui/", get(crate::ui::file))
            .route("/ui/{*file}", get(crate::ui::file))
            .route("/ui/session", get(session).post(sign_in).delete(sign_out))
            .route("/ui/socket", get(socket))
            .layer(middleware::from_fn(reject_other_sites));
        api::listen(listener, None, router.with_state(Arc::new(self))).await
    }

    fn sessions(&self) -> Sessions<'_> {
        Sessions {
            cipher: &self.cipher,
            origin: &self.origin,
        }
    }
}

async fn reject_other_sites(request: Request, next: Next) -> Result<Response, ApiError> {
    if !api::is_from_this_machine(request.headers()) {
        let message = "`zeroshot ui` answers only its own page; open the link that it printed";
        return Err(Error::new(Code::Forbidden, message).into());
    }
    Ok(next.run(request).await)
}

async fn session(State(proxy): State<Arc<UiProxy>>, headers: HeaderMap, uri: Uri) -> Json<Value> {
    let is_signed_in = proxy.sessions().verify::<()>(&headers, &uri).is_ok();
    let (place, name) = proxy.backend.describe();
    Json(json!({
        "place": place,
        "name": is_signed_in.then_some(name),
        "signedIn": is_signed_in,
        "signIn": "code",
    }))
}

async fn sign_in(
    State(proxy): State<Arc<UiProxy>>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let code = api::bearer_token(&headers).unwrap_or_default();
    if !bool::from(code.as_bytes().ct_eq(proxy.code.as_bytes())) {
        let message = "open the link that `zeroshot ui` printed when it last started";
        return Err(Error::new(Code::KeyInvalid, message).into());
    }
    Ok(proxy.sessions().begin(&headers, ())?)
}

async fn sign_out(
    State(proxy): State<Arc<UiProxy>>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    Ok(proxy.sessions().end(&headers)?)
}

async fn socket(State(proxy): State<Arc<UiProxy>>, request: Request) -> Result<Response, ApiError> {
    let sessions = proxy.sessions();
    sessions.verify::<()>(request.headers(), request.uri())?;
    let stop = std::future::pending();
    Ok(jsonrpc::accept(request, PageSocket(proxy), stop)?)
}

impl Dispatcher for PageSocket {
    async fn dispatch(self: Arc<Self>, mut call: Call) {
        let Some(method) = MethodInfo::of(&call.method) else {
            return call.reject_unknown_method().await;
        };
        let answered = async { self.call_backend(method, call.take_params()?).await };
        match answered.await {
            Ok((result, None)) => call.answer(Ok(result)).await,
            Ok((result, Some(client))) => {
                let id = result["subscriptionId"]
                    .as_str()
                    .unwrap_or_default()
                    .to_owned();
                let subscriber = call.subscribe(id.clone(), result).await;
                subscriber.run(relay(client, &subscriber, id)).await;
            }
            Err(client::Error::Refused(error)) => call.answer(Err::<(), _>(error)).await,
            Err(other) => {
                call.answer(Err::<(), _>(Error::new(Code::Internal, other)))
                    .await
            }
        }
    }
}

impl PageSocket {
    /// Makes a call and returns its result. For a subscription, it also returns the client on which
    /// the events arrive.
    async fn call_backend(
        &self,
        method: MethodInfo,
        params: Value,
    ) -> Result<(Value, Option<Client>), client::Error> {
        match self.0.backend.route(method, &params).await? {
            Reply::Answer(answer) => Ok((answer, None)),
            Reply::Forward(mut client) => {
                let result = client.call_by_name(method.name, params).await?;
                Ok((result, method.has_events.then_some(client)))
            }
        }
    }
}

async fn relay(mut client: Client, subscriber: &Subscriber, id: String) {
    let send = async |message| {
        subscriber
            .send(subscriber.reserve().await, vec![message])
            .await
    };
    while let Ok((method, params)) = client.notification().await {
        send(notification(&method, params)).await;
        if method == CLOSED {
            return;
        }
    }
    let closed = json!({"subscriptionId": id, "reason": CloseReason::SourceUnavailable});
    send(notification(CLOSED, closed)).await;
}
