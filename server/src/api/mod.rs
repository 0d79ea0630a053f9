//! One port: JSON-RPC over WebSocket, and the HTTP routes that the released client uses.

mod access;
mod discovery;
mod http;
mod rpc;
mod socket;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};
use axum::serve::ListenerExt;
use axum::{Json, Router, middleware};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use zeroshot_protocol::api::SOCKET_PATH;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::origin::Origin;

use crate::service::Service;

/// A peer that takes nothing for this long is dropped. It can come back with its cursor.
const STALL_LIMIT: Duration = Duration::from_secs(60);

struct Api {
    service: Arc<Service>,
    origin: Origin,
    sockets: socket::Sockets,
}

/// Declares the routes once, for the router and for the test that walks them all.
macro_rules! routes {
    ($($method:ident $path:expr => $handler:path,)*) => {
        /// The method and path of every HTTP route.
        pub const ROUTES: &[(&str, &str)] = &[$((stringify!($method), $path)),*];

        fn router() -> Router<Arc<Api>> {
            Router::new()$(.route($path, on(MethodFilter::$method, $handler)))*
        }
    };
}

routes! {
    GET "/.well-known/zeroshot-native-v2" => discovery::document,
    GET "/oauth/metadata" => discovery::oauth_metadata,
    POST "/oauth/device" => discovery::no_login,
    GET "/identity" => http::identity,
    POST "/native-v2/run" => http::submit,
    POST "/native-v2/oecp-session" => http::session,
    GET SOCKET_PATH => socket::upgrade,
    GET "/runs" => http::list,
    GET "/runs/{run_id}" => http::status,
    GET "/runs/{run_id}/watch" => http::watch,
    GET "/runs/{run_id}/logs" => http::logs,
    POST "/runs/{run_id}/force" => http::force,
    POST "/runs/{run_id}/checkpoints" => http::checkpoints,
    POST "/runs/{run_id}/resume" => http::resume,
    POST "/runs/{run_id}/discard" => http::discard,
}

pub async fn serve(
    listener: TcpListener,
    service: Arc<Service>,
    origin: Origin,
) -> anyhow::Result<()> {
    let api = Arc::new(Api { sockets: socket::Sockets::new(&service), service, origin });
    let router = router()
        .fallback(no_route)
        .method_not_allowed_fallback(no_route)
        .layer(middleware::from_fn_with_state(api.clone(), access::refuse_foreign_pages))
        .with_state(api);
    let listener = listener.tap_io(|stream| {
        if let Err(error) = tune(stream) {
            tracing::debug!("cannot tune a connection: {error}");
        }
    });
    Ok(axum::serve(listener, router).await?)
}

fn tune(stream: &TcpStream) -> std::io::Result<()> {
    let socket = SockRef::from(stream);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(STALL_LIMIT))?;
    socket.set_tcp_user_timeout(Some(STALL_LIMIT))
}

async fn no_route(request: Request) -> Refusal {
    let message = format!("there is no route {} {}", request.method(), request.uri().path());
    Error::new(Code::RouteNotFound, message).into()
}

/// An error as an HTTP response.
struct Refusal(Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.code.http_status());
        (status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), Json(self.0)).into_response()
    }
}
