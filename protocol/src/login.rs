//! The login of a command line, which a person confirms in the web UI. It is the device flow of
//! RFC 8628.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::secrets::Secret;
use crate::text::{Label, Name};
use crate::time::Timestamp;

pub const DEVICE_PATH: &str = "/oauth/device";
pub const TOKEN_PATH: &str = "/oauth/token";
pub const REVOKE_PATH: &str = "/oauth/revoke";
pub const DEVICE_GRANT_TYPE: &str = "urn:ietf:params:oauth:grant-type:device_code";
/// How much each `slow_down` adds to the time between polls.
pub const SLOW_DOWN_SECONDS: u64 = 5;

/// The answer to a request to `DEVICE_PATH`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeviceAuthorization {
    pub device_code: Secret,
    pub user_code: String,
    pub verification_uri: String,
    pub expires_in: u64,
    pub interval: u64,
}

/// Why a poll of `TOKEN_PATH` has returned no key.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(tag = "error", rename_all = "snake_case")]
pub enum PollRefusal {
    AuthorizationPending,
    SlowDown,
    AccessDenied,
    ExpiredToken,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FindDevice {
    /// The code that `zeroshot target login` shows. Letter case, spaces and hyphens are ignored.
    pub user_code: Label,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DecideDevice {
    pub user_code: Label,
    /// Whether the device may act as the caller.
    pub approve: bool,
    /// The team that the device signs in to. The default is the caller's.
    pub team: Option<Name>,
}

/// A device that asks to sign in.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Device {
    /// The address that the request came from.
    pub address: IpAddr,
    pub requested_at: Timestamp,
    /// The team that the device has asked for, if any.
    pub team: Option<Name>,
}
