//! The web UI's files and sessions, which both a target and `zeroshot ui` serve.

pub(crate) mod session;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Redirect, Response};

/// The content security policy. No markup can be made from a string, and nothing is loaded from
/// another origin.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

#[derive(rust_embed::Embed)]
#[folder = "../ui"]
struct Files;

pub(crate) async fn redirect() -> Redirect {
    Redirect::temporary("/ui/")
}

pub(crate) async fn file(path: Option<Path<String>>) -> Response {
    let Some(file) = Files::get(path.as_ref().map_or("index.html", |path| path)) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let headers = [
        (
            CONTENT_TYPE,
            format!("{}; charset=utf-8", file.metadata.mimetype()),
        ),
        (CONTENT_SECURITY_POLICY, POLICY.into()),
        (X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
        (REFERRER_POLICY, "same-origin".into()),
        (CACHE_CONTROL, "no-cache".into()),
    ];
    (headers, file.data).into_response()
}
