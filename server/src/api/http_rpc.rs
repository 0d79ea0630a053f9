//! Serves JSON-RPC 2.0 over `POST`, with batches. It shares its methods and limits with the socket.

use std::net::IpAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use serde_json::value::RawValue;
use zeroshot_protocol::api::MAX_RESPONSE_BYTES;
use zeroshot_protocol::error::{Code, Error};

use super::access::ClientAddress;
use super::error::ApiError;
use super::http::read_body;
use super::jsonrpc::message::{self, Rejection, Request};
use super::state::ApiState;
use crate::auth::Caller;

const MAX_BATCH_CALLS: usize = 100;

pub async fn receive(
    State(api): State<Arc<ApiState>>,
    ClientAddress(address): ClientAddress,
    caller: Caller,
    body: Body,
) -> Result<Response, ApiError> {
    // A request holds as much memory as a socket, so it counts as one.
    let _permit = caller.quota().acquire_socket()?;
    let body = read_body(body).await?;
    let client = Client {
        api: &api,
        caller,
        address,
    };
    let reply = match serde_json::from_slice::<Vec<&RawValue>>(&body) {
        Ok(calls) if calls.is_empty() => Some(Rejection::NotARequest.response(RawValue::NULL)),
        Ok(calls) if calls.len() > MAX_BATCH_CALLS => {
            Some(Rejection::BatchTooLong.response(RawValue::NULL))
        }
        Ok(calls) => client.answer_batch(&calls).await,
        Err(_) => client.answer(&body, true).await,
    };
    let headers = [
        (CONTENT_TYPE, "application/json"),
        (CACHE_CONTROL, "no-store"),
    ];
    Ok(match reply {
        Some(text) => (headers, text + "\n").into_response(),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

struct Client<'a> {
    api: &'a ApiState,
    caller: Caller,
    address: IpAddr,
}

impl Client<'_> {
    /// The calls are made in order, so that one can depend on another.
    async fn answer_batch(&self, calls: &[&RawValue]) -> Option<String> {
        let mut replies = Vec::new();
        let mut bytes = 0;
        for call in calls {
            if let Some(reply) = self
                .answer(call.get().as_bytes(), bytes < MAX_RESPONSE_BYTES)
                .await
            {
                bytes += reply.len();
                replies.push(reply);
            }
        }
        (!replies.is_empty()).then(|| format!("[{}]", replies.join(",")))
    }

    /// Returns `None` for a notification, which is carried out but gets no answer.
    async fn answer(&self, bytes: &[u8], has_room: bool) -> Option<String> {
        let request = match Request::parse(bytes) {
            Ok(request) => request,
            Err(rejection) => return Some(rejection),
        };
        let id = request.id.as_deref().unwrap_or(RawValue::NULL);
        let reply = match self.api.methods.get(request.method.as_str()) {
            None => Rejection::UnknownMethod.response(id),
            Some(method) if has_room => {
                let result =
                    (method.over_http)(self.caller.clone(), self.address, request.params).await;
                message::response(id, result)
            }
            Some(_) => {
                let text =
                    "the batch's answers are over 16 MiB, so this call was not made; send it again";
                message::response(id, Err::<(), _>(Error::new(Code::ResponseTooLarge, text)))
            }
        };
        request.id.is_some().then_some(reply)
    }
}
