//! Users. An API key, a login and a CI job's key are all ways to act as a user of one team.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ids::RunId;
use crate::keys::{Grants, KeyInfo, KeyKind, Scope};
use crate::text::{Label, Name};
use crate::time::Timestamp;
use crate::trust::{CiJob, RuleRef};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct User {
    pub name: Label,
    pub team: Name,
    pub created_at: Timestamp,
    /// The person's account at the identity provider, if they sign in with one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<Account>,
    /// How many valid API keys the user has.
    pub keys: u32,
    /// How many browsers, command lines and CI jobs are signed in as the user.
    pub logins: u32,
    /// The last use of one of the user's keys or recent logins, accurate to a minute.
    pub last_active_at: Option<Timestamp>,
    /// True for a person who was removed, and who cannot sign in to the team until `user/allow`.
    pub is_blocked: bool,
}

/// An account at an identity provider. Only its issuer and subject identify it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Account {
    pub issuer: String,
    pub subject: String,
    pub email: Option<Label>,
}

/// A list of users.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Users {
    pub users: Vec<User>,
}

/// A reference to a user.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UserRef {
    pub name: Label,
    /// By default, every team that the caller manages. That is refused if the name stands for
    /// different people in them.
    pub team: Option<Name>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RemoveUser {
    pub name: Label,
    /// By default, every team that the caller manages. That is refused if the name stands for
    /// different people in them.
    pub team: Option<Name>,
    /// Keeps the keys and trust rules that the user made for others, and counts them as the
    /// caller's from now on.
    #[serde(default)]
    pub hand_over: bool,
    /// Only returns what would be ended.
    #[serde(default)]
    pub dry_run: bool,
}

/// What ends with a user, in each of their teams.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Removals {
    pub removals: Vec<Removal>,
}

/// What ends with a user in one team.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Removal {
    pub name: Label,
    pub team: Name,
    /// The user's own keys and logins.
    pub keys: Vec<KeyInfo>,
    /// The keys that the user made for others, and those that were made with these in turn. They
    /// are kept with `handOver`.
    pub keys_for_others: Vec<KeyInfo>,
    /// The trust rules that were made in the same ways. They are kept with `handOver`.
    pub trust_rules_for_others: Vec<RuleRef>,
    /// The group rules that were set in the same ways. They are always kept, because deleting them
    /// could lock everyone out, so check that the user is in none of these groups.
    pub group_rules: Vec<RuleRef>,
    /// Whether CI jobs act as this user through a trust rule, which is deleted.
    pub has_trust_rule: bool,
    /// The user's queued and running runs, which are stopped.
    pub runs: Vec<RunId>,
    pub triggers: Vec<String>,
    /// The user's personal connections.
    pub connections: Vec<String>,
    /// The user's personal profiles.
    pub profiles: Vec<String>,
    /// The user's personal receivers of notifications.
    pub receivers: Vec<String>,
}

/// Who the caller is, and what they may do.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub name: Label,
    pub team: Name,
    pub scopes: Vec<Scope>,
    pub grants: Grants,
    /// Whether the caller is an admin of the team `default`, and so manages every team.
    pub is_operator: bool,
    /// How the caller has signed in. Null on a target that uses no keys.
    pub kind: Option<KeyKind>,
    /// When the key or login ends at the latest.
    pub expires_at: Option<Timestamp>,
    /// The teams that the caller can sign in to, including this one.
    pub teams: Vec<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Box<CiJob>>,
}
