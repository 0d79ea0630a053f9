//! The JSON-RPC methods, declared once. The server, the client and `openrpc.json` all follow this.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::audit::{AuditPage, AuditSearch};
use crate::connections::{ConnectionInfos, ConnectionRef, SavedConnection, SetConnection};
use crate::delivery::{Delivered, Diff, DiffParams};
use crate::discussion::{ResolveTask, Task};
use crate::error::Code;
use crate::history::{History, HistoryParams};
use crate::ids::{Cursor, ExecutionId, RunId};
use crate::keys::{CreatedKey, KeyInfo, NewKey, RevokeKey, RotateKey, Scope};
use crate::moment::{Execution, ExecutionParams, Moment, MomentParams, Outline};
use crate::profiles::{
    CheckProfile, CheckedProfile, DefaultProfile, FindProfile, ProfileInfos, ProfileRef,
    RunProfile, SavedProfile, SetProfile, SubmitProfile, TemplateTexts,
};
use crate::receipt::{Envelope, PublicKey};
use crate::resume::{Checkpoints, Discarded, ListCheckpoints, Resume, Resumed};
use crate::source::{Branch, Repository, ResolveSource, Source};
use crate::status::{AttachEvent, LogEvent, Parked, RunStatus, State, WatchEvent};
use crate::submission::{DeclaredConnections, Submit};
use crate::teams::{Deleted, OwnedBy, SetTeam, Team, Teams};
use crate::text::Label;
use crate::time::Timestamp;
use crate::usage::{RunUsage, Usage};

pub const PROTOCOL_VERSION: &str = "openengine.cluster/v1";
/// Where a target serves its WebSocket.
pub const SOCKET_PATH: &str = "/native-v2/oecp";
/// The most bytes in one message from the target.
pub const MAX_RESPONSE_BYTES: usize = 16 << 20;

pub const EVENT: &str = "event";
pub const CLOSED: &str = "subscription/closed";
pub const CANCEL: &str = "subscription/cancel";

pub trait Wire: Serialize + DeserializeOwned + JsonSchema + Clone + Send + 'static {}
impl<T: Serialize + DeserializeOwned + JsonSchema + Clone + Send + 'static> Wire for T {}

pub trait Method: 'static {
    const NAME: &str;
    const SUMMARY: &str;
    /// `None` if any valid key will do.
    const SCOPE: Option<Scope>;
    /// Beside those that every method can give.
    const ERRORS: &[Code];
    type Params: Wire;
    type Result: Wire;
}

/// A method whose result is followed by `event` notifications, then `subscription/closed`.
pub trait Subscription: Method {
    type Event: Wire + HasCursor;
}

pub trait HasCursor {
    /// From where a broken subscription goes on, if it can.
    fn cursor(&self) -> Option<Cursor>;
}

impl HasCursor for WatchEvent {
    fn cursor(&self) -> Option<Cursor> {
        Some(self.cursor)
    }
}

impl HasCursor for LogEvent {
    fn cursor(&self) -> Option<Cursor> {
        Some(self.cursor)
    }
}

impl HasCursor for AttachEvent {
    fn cursor(&self) -> Option<Cursor> {
        None
    }
}

/// Something done for every method.
pub trait Visitor {
    fn call<M: Method>(&mut self);
    fn subscription<S: Subscription>(&mut self);
}

/// What is known of a method by its name alone.
#[derive(Clone, Copy)]
pub struct Signature {
    pub name: &'static str,
    pub scope: Option<Scope>,
    pub has_events: bool,
}

impl Signature {
    pub fn of(name: &str) -> Option<Self> {
        let mut all = Vec::new();
        visit_all(&mut all);
        all.into_iter().find(|method: &Self| method.name == name)
    }
}

impl Visitor for Vec<Signature> {
    fn call<M: Method>(&mut self) {
        self.push(Signature {
            name: M::NAME,
            scope: M::SCOPE,
            has_events: false,
        });
    }

    fn subscription<S: Subscription>(&mut self) {
        self.push(Signature {
            name: S::NAME,
            scope: S::SCOPE,
            has_events: true,
        });
    }
}

macro_rules! methods {
    ($(
        $(#[doc = $doc:literal])+
        $kind:ident $type:ident = $name:literal ($params:ty) -> $result:ty $(, events $event:ty)?;
        needs $scope:expr; fails [$($error:ident),*];
    )*) => {
        $(
            $(#[doc = $doc])+
            pub struct $type;

            impl Method for $type {
                const NAME: &str = $name;
                const SUMMARY: &str = concat!($($doc),+);
                const SCOPE: Option<Scope> = $scope;
                const ERRORS: &[Code] = &[$(Code::$error),*];
                type Params = $params;
                type Result = $result;
            }

            $(impl Subscription for $type { type Event = $event; })?
        )*

        pub fn visit_all(visitor: &mut impl Visitor) {
            $(visitor.$kind::<$type>();)*
        }
    };
}

methods! {
    /// Checks the protocol version and says what the target can do. Calling it is optional.
    call Initialize = "initialize" (InitializeParams) -> Welcome;
    needs None; fails [UnsupportedProtocol];

    /// Returns the OpenRPC document that describes this API.
    call Discover = "rpc.discover" (Nothing) -> Value;
    needs None; fails [];

    /// Checks a run and queues it. The answer comes once the run is durably stored.
    call RunSubmit = "run/submit" (Submit) -> RunRef;
    needs Some(Scope::RunsSubmit);
    fails [
        RequestInvalid, RunRejected, RunUnsupported, ConnectionMissing, SourceRefused,
        IdempotencyReuse, RunConflict, QueueLimit, DailyLimit, RunnerUnavailable
    ];

    /// Returns all of the team's runs, oldest first. Use `run/search` when there are many.
    call RunList = "run/list" (Nothing) -> Runs;
    needs Some(Scope::RunsRead); fails [ResponseTooLarge];

    /// Returns a page of the team's runs that match every filter given, newest first.
    call RunSearch = "run/search" (Search) -> SearchPage;
    needs Some(Scope::RunsRead); fails [RequestInvalid, CursorInvalid];

    /// Returns a run's status.
    call RunGet = "run/status" (RunRef) -> RunStatus;
    needs Some(Scope::RunsRead); fails [NotFound];

    /// Returns a run's status, with who submitted it, its place in the queue and what is parked.
    call RunInspect = "run/inspect" (RunRef) -> RunSummary;
    needs Some(Scope::RunsRead); fails [NotFound];

    /// Returns the tokens that a run has used and their cost, in all and for each execution.
    call RunGetUsage = "run/usage" (RunRef) -> RunUsage;
    needs Some(Scope::RunsRead); fails [NotFound];

    /// Returns a page of the beginnings and endings of a run's executions, with their verdicts, oldest first.
    call RunHistory = "run/history" (HistoryParams) -> History;
    needs Some(Scope::RunsRead); fails [NotFound];

    /// Returns a run's input, and a sketch of its graph.
    call RunOutline = "run/outline" (RunRef) -> Outline;
    needs Some(Scope::RunsRead); fails [NotFound];

    /// Returns what was true of a run at a moment, by playing its record through the engine.
    call RunMoment = "run/moment" (MomentParams) -> Moment;
    needs Some(Scope::RunsRead); fails [NotFound, ResponseTooLarge];

    /// Returns what one execution was given, and what it did. Its transcript is in `run/logs`.
    call RunExecution = "run/execution" (ExecutionParams) -> Execution;
    needs Some(Scope::RunsRead); fails [NotFound, ResponseTooLarge];

    /// Returns a part of a finished run's change, as a Git patch.
    call RunDiff = "run/diff" (DiffParams) -> Diff;
    needs Some(Scope::RunsRead); fails [NotFound, RequestInvalid, Gone];

    /// Reads an issue or a pull request, and returns a source and an input for a run on it.
    call TaskResolve = "task/resolve" (ResolveTask) -> Task;
    needs Some(Scope::RunsSubmit); fails [RequestInvalid, SourceRefused, ConnectionMissing];

    /// Returns the last commit of a branch as a source, read with the stored Git credentials.
    call SourceResolve = "source/resolve" (ResolveSource) -> Source;
    needs Some(Scope::RunsSubmit); fails [SourceRefused, ConnectionMissing];

    /// Sends each change of a run's status after `fromCursor`, until the run has finished.
    subscription RunWatch = "run/watch" (Watch) -> Following, events WatchEvent;
    needs Some(Scope::RunsRead); fails [NotFound, CursorInvalid, SubscriptionLimit];

    /// Sends each log record after `fromCursor`, until the run has finished.
    subscription RunLogs = "run/logs" (Logs) -> Following, events LogEvent;
    needs Some(Scope::RunsRead); fails [NotFound, CursorInvalid, SubscriptionLimit];

    /// Sends what one execution says from now on, until it settles.
    subscription RunAttach = "run/attach" (Attach) -> Attached, events AttachEvent;
    needs Some(Scope::RunsRead); fails [NotFound, Gone, SubscriptionLimit];

    /// Stops a run in any phase. It answers when all of the run's processes have ended, or with
    /// the phase `stopping` after 20 seconds. On a finished run it changes nothing.
    call RunForce = "run/force" (RunRef) -> RunStatus;
    needs Some(Scope::RunsControl); fails [NotFound];

    /// Returns a page of the moments from which a run can be resumed, oldest first.
    call RunCheckpoints = "run/checkpoints" (ListCheckpoints) -> Checkpoints;
    needs Some(Scope::RunsRead); fails [NotFound, RequestInvalid];

    /// Returns the names of the secrets that a run declares, whether they were sent or stored.
    call RunConnections = "run/connections" (RunRef) -> DeclaredConnections;
    needs Some(Scope::RunsRead); fails [NotFound];

    /// Continues a failed or stopped run as a new one. A run has one successor at most.
    call RunResume = "run/resume" (Resume) -> Resumed;
    needs Some(Scope::RunsControl);
    fails [
        NotFound, NotResumable, RequestInvalid, RunUnsupported, RunConflict, ConnectionMissing, QueueLimit, DailyLimit,
        RunnerUnavailable
    ];

    /// Deletes a finished run's snapshots and secrets, so that it cannot be resumed. Its log stays.
    call RunDiscard = "run/discard_workspace" (RunRef) -> Discarded;
    needs Some(Scope::RunsControl); fails [NotFound, RequestInvalid];

    /// Returns the signed receipt of a run's latest delivery.
    call RunReceipt = "run/receipt" (RunRef) -> Envelope;
    needs Some(Scope::RunsRead); fails [NotFound];

    /// Returns the public key under which this target's receipts are signed.
    call ReceiptKey = "receipt/key" (Nothing) -> PublicKey;
    needs None; fails [];

    /// Stores a connection, encrypted, in place of any with that key.
    call ConnectionSet = "connection/set" (SetConnection) -> SavedConnection;
    needs Some(Scope::ConnectionsWrite); fails [RequestInvalid];

    /// Returns the names of a scope's connections and of their fields.
    call ConnectionList = "connection/list" (OwnedBy) -> ConnectionInfos;
    needs None; fails [];

    /// Deletes a connection. Runs that were given it keep their copy until they end.
    call ConnectionDelete = "connection/delete" (ConnectionRef) -> Deleted;
    needs Some(Scope::ConnectionsWrite); fails [];

    /// Checks a profile and stores it, in place of any with that name.
    call ProfileSet = "profile/set" (SetProfile) -> SavedProfile;
    needs Some(Scope::ProfilesWrite); fails [RequestInvalid, RunRejected, RunUnsupported, ProfileConflict];

    /// Checks and draws a profile's text, and stores nothing.
    call ProfileCheck = "profile/check" (CheckProfile) -> CheckedProfile;
    needs None; fails [];

    /// Returns the built-in processes, as short files.
    call TemplateList = "template/list" (Nothing) -> TemplateTexts;
    needs None; fails [];

    /// Returns the names of a scope's profiles.
    call ProfileList = "profile/list" (OwnedBy) -> ProfileInfos;
    needs None; fails [];

    /// Returns a profile.
    call ProfileShow = "profile/show" (FindProfile) -> RunProfile;
    needs None; fails [ProfileNotFound];

    /// Deletes a profile. Its runs go on.
    call ProfileDelete = "profile/delete" (ProfileRef) -> Deleted;
    needs Some(Scope::ProfilesWrite); fails [];

    /// Sets or clears a scope's default profile.
    call ProfileDefault = "profile/default" (DefaultProfile) -> DefaultProfile;
    needs Some(Scope::ProfilesWrite); fails [ProfileNotFound];

    /// Queues a run of a stored profile, as `run/submit` does for a graph.
    call ProfileRun = "profile/run" (SubmitProfile) -> RunRef;
    needs Some(Scope::RunsSubmit);
    fails [
        ProfileNotFound, RequestInvalid, RunRejected, RunUnsupported, ConnectionMissing,
        SourceRefused, IdempotencyReuse, RunConflict, QueueLimit, DailyLimit, RunnerUnavailable
    ];

    /// Returns what is known of the caller's own key, or null on a target without keys.
    call KeyCurrent = "key/current" (Nothing) -> Option<KeyInfo>;
    needs None; fails [];

    /// Makes an API key.
    call KeyCreate = "key/create" (NewKey) -> CreatedKey;
    needs Some(Scope::Admin); fails [RequestInvalid];

    /// Returns the team's keys, oldest first. An admin of the team `default` sees every team's.
    call KeyList = "key/list" (Nothing) -> Keys;
    needs Some(Scope::Admin); fails [];

    /// Revokes a key, and closes its sockets and streams within a second.
    call KeyRevoke = "key/revoke" (RevokeKey) -> KeyInfo;
    needs Some(Scope::Admin); fails [NotFound];

    /// Makes a key with the name and rights of another, which then expires after an overlap.
    call KeyRotate = "key/rotate" (RotateKey) -> CreatedKey;
    needs Some(Scope::Admin); fails [NotFound, RequestInvalid];

    /// Sets a team's limits. Only an admin of the team `default` may.
    call TeamSet = "team/set" (SetTeam) -> Team;
    needs Some(Scope::Admin); fails [ProfileNotFound];

    /// Returns the team's limits and load. An admin of the team `default` sees every team's.
    call TeamList = "team/list" (Nothing) -> Teams;
    needs Some(Scope::RunsRead); fails [];

    /// Returns a page of the team's audit log, newest first. An admin of the team `default` sees
    /// every team's, and the refusals of strangers.
    call AuditList = "audit/list" (AuditSearch) -> AuditPage;
    needs Some(Scope::Admin); fails [RequestInvalid];
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct InitializeParams {
    /// `openengine.cluster/v1`.
    pub protocol_version: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Welcome {
    pub protocol_version: String,
    pub capabilities: Capabilities,
    /// Always the phase `empty`: runs have their own status.
    pub status: Value,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Capabilities {
    pub graph_profiles: Vec<crate::graph::Profile>,
    pub logs: bool,
    pub agent_attach: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunRef {
    pub run_id: RunId,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Runs {
    pub runs: Vec<RunStatus>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Search {
    /// Text that the run's id begins or ends with.
    pub id: Option<RunId>,
    pub state: Option<State>,
    /// As in the run's `source.repository`.
    pub repository: Option<Repository>,
    pub branch: Option<Branch>,
    /// Text that the title contains, in any letter case.
    pub title: Option<Label>,
    /// The name of the key that submitted the run.
    pub submitter: Option<Label>,
    /// Submitted at or after this moment.
    pub since: Option<Timestamp>,
    /// 1 to 200; 50 by default.
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub after: Option<RunId>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SearchPage {
    pub runs: Vec<RunSummary>,
    /// Absent on the last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<RunId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunSummary {
    #[serde(flatten)]
    pub run: RunStatus,
    pub submitter: Label,
    pub submitted_at: Timestamp,
    /// When the status last changed.
    pub updated_at: Timestamp,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parked: Vec<Parked>,
    /// Once an agent has worked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// Once it has pushed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Delivered>,
    /// While it waits: 1 if it is next. Other teams' later runs may still pass it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_place: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Watch {
    pub run_id: RunId,
    /// The last cursor already seen. Without it, all history is sent.
    pub from_cursor: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Logs {
    pub run_id: RunId,
    /// The last cursor already seen. Without it, all history is sent.
    pub from_cursor: Option<String>,
    /// Only this execution's records.
    pub execution: Option<ExecutionId>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Following {
    pub subscription_id: String,
    pub run_id: RunId,
    /// The cursor after which events are sent.
    pub at_cursor: Cursor,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Attach {
    pub run_id: RunId,
    pub execution: ExecutionId,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attached {
    pub subscription_id: String,
    pub run_id: RunId,
    pub execution: ExecutionId,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Closed {
    pub subscription_id: String,
    pub reason: CloseReason,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_delivered_cursor: Option<Cursor>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CloseReason {
    /// Nothing more will ever come.
    #[serde(rename = "done")]
    Done,
    /// The store failed. Subscribe again from the last cursor.
    #[serde(rename = "SOURCE_UNAVAILABLE")]
    SourceUnavailable,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Cancel {
    pub subscription_id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Keys {
    pub keys: Vec<KeyInfo>,
}
