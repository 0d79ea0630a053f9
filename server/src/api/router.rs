//! The table of HTTP routes.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::Request;
use axum::routing::{MethodFilter, on};
use axum::{Router, middleware};
use zeroshot_protocol::api::{HTTP_PATH, SOCKET_PATH};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::login::{DEVICE_PATH, REVOKE_PATH, TOKEN_PATH};
use zeroshot_protocol::origin::Origin;
use zeroshot_protocol::trust::CI_KEY_PATH;

use super::error::ApiError;
use super::listener::{self, HttpListener};
use super::proxies::Proxies;
use super::state::ApiState;
use super::{access, browser, discovery, health, http, http_rpc, sign_in, socket, webhook};
use crate::service::Service;
use crate::ui;

/// Declares the routes once, for the router and for the test that walks them all.
macro_rules! routes {
    ($($method:ident $path:expr => $handler:expr,)*) => {
        /// The method and path of every HTTP route.
        pub const ROUTES: &[(&str, &str)] = &[$((stringify!($method), $path)),*];

        fn router() -> Router<Arc<ApiState>> {
            Router::new()$(.route($path, on(MethodFilter::$method, $handler)))*
        }
    };
}

routes! {
    GET "/.well-known/zeroshot-native-v2" => discovery::document,
    GET "/oauth/metadata" => discovery::oauth_metadata,
    POST DEVICE_PATH => sign_in::begin_device_login,
    POST TOKEN_PATH => sign_in::token,
    POST REVOKE_PATH => sign_in::revoke,
    POST CI_KEY_PATH => sign_in::ci_key,
    GET "/auth/v1/me" => sign_in::user_id,
    GET "/login-session" => sign_in::login_session,
    POST HTTP_PATH => http_rpc::receive,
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
    POST "/profiles/show" => http::show_profile,
    POST "/profiles/delete" => http::call(Service::delete_profile),
    POST "/profiles/default" => http::call(Service::set_default_profile),
    POST "/profiles/run" => http::call(Service::run_profile),
    POST "/plans" => http::call(Service::submit_plan),
    GET "/plans/{plan_id}" => http::plan_status,
    POST "/plans/{plan_id}/force" => http::force_plan,
    POST "/webhooks/{trigger_id}" => webhook::receive,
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
    POST "/ui/login" => browser::begin_login,
    POST "/ui/login/finish" => browser::finish_login,
    POST "/ui/login/team" => browser::switch_team,
    GET "/ui/socket" => browser::socket,
}

pub async fn serve(http: HttpListener, service: Arc<Service>) -> Infallible {
    let router = build_router(service, http.origin, http.proxies);
    listener::serve(http.listener, http.tls, router).await
}

/// Returns all routes, behind the middleware that records refusals.
pub fn build_router(service: Arc<Service>, origin: Origin, proxies: Proxies) -> Router {
    let api = Arc::new(ApiState::new(service, origin, proxies));
    router()
        .fallback(no_route)
        .method_not_allowed_fallback(no_route)
        .layer(middleware::from_fn_with_state(
            api.clone(),
            access::track_request,
        ))
        .with_state(api)
}

async fn no_route(request: Request) -> ApiError {
    let message = format!(
        "there is no route {} {}",
        request.method(),
        request.uri().path()
    );
    Error::new(Code::RouteNotFound, message).into()
}
