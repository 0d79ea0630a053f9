//! One port: JSON-RPC over WebSocket, and the HTTP routes that the released client uses.

mod access;
mod browser;
mod discovery;
mod health;
mod http;
pub(crate) mod jsonrpc;
mod listener;
mod rpc;
mod socket;
mod tls;

use std::convert::Infallible;
use std::sync::Arc;

pub use access::{bearer, is_from_this_machine};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, on};
use axum::{Extension, Json, Router, middleware};
pub use listener::{answer, serve as listen};
pub use tls::{Tls, TlsFiles};
use tokio::net::TcpListener;
use zeroshot_protocol::api::{Method, SOCKET_PATH};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::origin::Origin;

use crate::auth::Authorized;
use crate::service::Service;
use crate::ui;

/// An address at which the target answers.
pub struct HttpListener {
    pub listener: TcpListener,
    pub origin: Origin,
    pub tls: Option<Tls>,
    pub is_behind_proxy: bool,
}

struct Api {
    service: Arc<Service>,
    origin: Origin,
    is_behind_proxy: bool,
    sockets: socket::Sockets,
    readiness: health::Readiness,
}

/// A function of the service.
type Handler<M, Answer> = fn(Arc<Service>, Authorized<M>, <M as Method>::Params) -> Answer;

/// Declares the routes once, for the router and for the test that walks them all.
macro_rules! routes {
    ($($method:ident $path:expr => $handler:expr,)*) => {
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
    POST "/native-v2/run" => http::call(Service::submit),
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
    POST "/connections/set" => http::call(Service::set_connection),
    POST "/connections/list" => http::call(Service::list_connections),
    POST "/connections/delete" => http::call(Service::delete_connection),
    POST "/profiles/set" => http::set_profile,
    POST "/profiles/list" => http::call(Service::list_profiles),
    POST "/profiles/show" => http::profile,
    POST "/profiles/delete" => http::call(Service::delete_profile),
    POST "/profiles/default" => http::call(Service::set_default_profile),
    POST "/profiles/run" => http::call(Service::run_profile),
    GET "/healthz" => health::alive,
    GET "/readyz" => health::ready,
    GET "/metrics" => health::metrics,
    GET "/" => ui::redirect,
    GET "/ui" => ui::redirect,
    GET "/ui/" => ui::file,
    GET "/ui/{*file}" => ui::file,
    GET "/ui/session" => browser::session,
    POST "/ui/session" => browser::sign_in,
    DELETE "/ui/session" => browser::sign_out,
    GET "/ui/socket" => browser::socket,
}

pub async fn serve(door: HttpListener, service: Arc<Service>) -> Infallible {
    let HttpListener {
        listener,
        origin,
        tls,
        is_behind_proxy,
    } = door;
    listener::serve(
        listener,
        tls,
        guarded_router(service, origin, is_behind_proxy),
    )
    .await
}

pub fn guarded_router(service: Arc<Service>, origin: Origin, is_behind_proxy: bool) -> Router {
    let (sockets, readiness) = (socket::Sockets::new(&service), Default::default());
    let api = Arc::new(Api {
        service,
        origin,
        is_behind_proxy,
        sockets,
        readiness,
    });
    router()
        .fallback(no_route)
        .method_not_allowed_fallback(no_route)
        .layer(middleware::from_fn_with_state(api.clone(), access::receive))
        .with_state(api)
}

async fn no_route(request: Request) -> Refusal {
    let message = format!(
        "there is no route {} {}",
        request.method(),
        request.uri().path()
    );
    Error::new(Code::RouteNotFound, message).into()
}

/// An error as an HTTP response.
pub struct Refusal(pub Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.code.http_status());
        let status = status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, Extension(self.0.clone()), Json(self.0)).into_response()
    }
}
