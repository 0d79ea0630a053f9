//! `zeroshot ui`: serves the UI on this machine, and passes its calls on to local runs or a target.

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
use crate::api::{self, Refusal};
use crate::seal::{SecretCipher, random_hex};
use crate::ui::session::Sessions;

#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// The `place` and its `name`, for the page.
    fn describe(&self) -> (&'static str, String);
    async fn reach(&self, method: MethodInfo, params: &Value) -> Result<Reply, client::Error>;
}

pub enum Reply {
    Answer(Value),
    /// The call is to be made here.
    Ask(Client),
}

pub struct UiProxy {
    origin: Origin,
    /// Only whoever sees this command's output knows it.
    code: String,
    cipher: SecretCipher,
    backend: Box<dyn Backend>,
}

/// One page's socket.
struct PageSocket(Arc<UiProxy>);

impl UiProxy {
    pub fn new(origin: Origin, backend: Box<dyn Backend>) -> Self {
        let cipher = SecretCipher::new(&random_hex::<32>()).expect("it is a key");
        Self {
            origin,
            code: random_hex::<16>(),
            cipher,
            backend,
        }
    }

    /// A fragment is sent to no server.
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
            .layer(middleware::from_fn(refuse_other_sites));
        api::listen(listener, None, router.with_state(Arc::new(self))).await
    }

    fn sessions(&self) -> Sessions<'_> {
        Sessions {
            cipher: &self.cipher,
            origin: &self.origin,
        }
    }
}

async fn refuse_other_sites(request: Request, next: Next) -> Result<Response, Refusal> {
    match api::is_from_this_machine(request.headers()) {
        true => Ok(next.run(request).await),
        false => Err(Error::new(
            Code::Forbidden,
            "this answers only its own page, at 127.0.0.1",
        )
        .into()),
    }
}

async fn session(State(bridge): State<Arc<UiProxy>>, headers: HeaderMap, uri: Uri) -> Json<Value> {
    let (is_signed_in, (place, name)) = (
        bridge.sessions().holder::<()>(&headers, &uri).is_ok(),
        bridge.backend.describe(),
    );
    Json(
        json!({"place": place, "name": is_signed_in.then_some(name), "signedIn": is_signed_in, "signIn": "code"}),
    )
}

async fn sign_in(
    State(bridge): State<Arc<UiProxy>>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    if !bool::from(
        api::bearer(&headers)
            .unwrap_or_default()
            .as_bytes()
            .ct_eq(bridge.code.as_bytes()),
    ) {
        return Err(Error::new(
            Code::KeyInvalid,
            "open the link that `zeroshot ui` printed when it last started",
        )
        .into());
    }
    Ok(bridge.sessions().begin(&headers, ())?)
}

async fn sign_out(
    State(bridge): State<Arc<UiProxy>>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    Ok(bridge.sessions().end(&headers)?)
}

async fn socket(State(bridge): State<Arc<UiProxy>>, request: Request) -> Result<Response, Refusal> {
    bridge
        .sessions()
        .holder::<()>(request.headers(), request.uri())?;
    Ok(jsonrpc::accept(
        request,
        PageSocket(bridge),
        std::future::pending(),
    )?)
}

impl Dispatcher for PageSocket {
    async fn dispatch(self: Arc<Self>, mut call: Call) {
        let Some(method) = MethodInfo::of(&call.method) else {
            return call.reject_unknown_method().await;
        };
        let answered = async { self.ask(method, call.take_params()?).await };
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
            Err(client::Error::Refused(refusal)) => call.answer(Err::<(), _>(refusal)).await,
            Err(other) => {
                call.answer(Err::<(), _>(Error::new(Code::Internal, other)))
                    .await
            }
        }
    }
}

impl PageSocket {
    /// With the connection on which events follow, if any do.
    async fn ask(
        &self,
        method: MethodInfo,
        params: Value,
    ) -> Result<(Value, Option<Client>), client::Error> {
        match self.0.backend.reach(method, &params).await? {
            Reply::Answer(answer) => Ok((answer, None)),
            Reply::Ask(mut client) => Ok((
                client.call_by_name(method.name, params).await?,
                method.has_events.then_some(client),
            )),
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
