//! Who changed what, and who was refused.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Code;
use crate::keys::KeyId;
use crate::text::{Label, Name};
use crate::time::Timestamp;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    pub id: String,
    pub at: Timestamp,
    #[serde(flatten)]
    pub event: AuditEvent,
    /// How often it happened. Equal refusals within a minute share an entry.
    pub count: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditEvent {
    /// The team that it concerns. Null if the caller had no key of this target's.
    pub team: Option<Name>,
    /// The key's name. Null for a stranger, and for a command run on the target's machine.
    pub actor: Option<Label>,
    pub key_id: Option<KeyId>,
    pub address: Option<IpAddr>,
    /// A method, an HTTP route or a command.
    pub action: String,
    /// Null if it was done.
    pub refusal: Option<Code>,
    /// What it was done to, or why it was refused.
    pub detail: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AuditSearch {
    pub team: Option<Name>,
    /// The name of a key.
    pub actor: Option<Label>,
    #[serde(default)]
    pub only_refusals: bool,
    /// 1 to 1,000; 50 by default.
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub after: Option<Label>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct AuditPage {
    pub entries: Vec<AuditEntry>,
    /// Absent on the last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}
