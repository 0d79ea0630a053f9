//! The audit log, which records who changed what and which requests were refused.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Code;
use crate::keys::KeyId;
use crate::text::{Label, Name};
use crate::time::Timestamp;

/// One entry of the audit log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    pub id: String,
    pub at: Timestamp,
    #[serde(flatten)]
    pub event: AuditEvent,
    /// How many times the event happened. Identical refusals within a minute share one entry.
    pub count: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditEvent {
    /// The team that the event concerns. Null if the caller had no key of this target.
    pub team: Option<Name>,
    /// The caller's user name. Null for an unknown caller, and for a command that was run
    /// on the target's machine.
    pub actor: Option<Label>,
    pub key_id: Option<KeyId>,
    /// The caller's IP address.
    pub address: Option<IpAddr>,
    /// The method, HTTP route or command that was called.
    pub action: String,
    /// The error code if the action was refused, and null if it was carried out.
    pub refusal: Option<Code>,
    /// The object of the action, or the reason why the action was refused.
    pub detail: String,
}

/// The filters of `audit/list`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AuditSearch {
    pub team: Option<Name>,
    /// Matches the actions of users with this name.
    pub actor: Option<Label>,
    #[serde(default)]
    pub only_refusals: bool,
    /// Matches the entries from this time on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// The page size, from 1 to 1,000. The default is 50.
    pub limit: Option<u32>,
    /// The `next` value of the previous page.
    pub after: Option<Label>,
}

/// One page of the audit log.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct AuditPage {
    pub entries: Vec<AuditEntry>,
    /// The `after` value for the next page. Absent on the last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}
