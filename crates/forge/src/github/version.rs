//! Names a version of GitHub's REST API in every request.

use reqwest::header::HeaderValue;
use serde::de::DeserializeOwned;

use crate::api::Api;
use crate::error::Result;

const HEADER: &str = "x-github-api-version";
/// Every GitHub Enterprise Server has this version. GitHub itself retires it in March 2028.
const PREFERRED: &str = "2022-11-28";
const SUCCESSOR: &str = "2026-03-10";

/// Makes a client's first request, and leaves the client set to a version that the server has.
pub async fn negotiate<T: DeserializeOwned>(api: &mut Api, path: &str) -> Result<T> {
    api.headers
        .insert(HEADER, HeaderValue::from_static(PREFERRED));
    match api.get(path).await {
        Err(error) if error.refusal(&[400, 410]).is_some() => {}
        result => return result,
    }
    api.headers
        .insert(HEADER, HeaderValue::from_static(SUCCESSOR));
    api.get(path).await
}
