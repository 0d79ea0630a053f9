//! Turns an error into an HTTP response.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use zeroshot_protocol::error::Error;

/// An error of an HTTP route. Its response also carries the error as an extension, for the audit
/// log.
pub struct ApiError(pub Error);

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.code.http_status());
        let status = status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, Extension(self.0.clone()), Json(self.0)).into_response()
    }
}
