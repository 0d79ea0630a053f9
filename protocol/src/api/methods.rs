//! The table of JSON-RPC methods. A method's doc comment is its summary in the API reference.

use serde_json::Value;

use super::types::{
    Attach, Attached, EmptyParams, Following, InitializeParams, Keys, Logs, RunRef, RunSummary,
    Runs, Search, SearchPage, Watch, Welcome,
};
use super::{Method, Subscription, Visitor};
use crate::attachments::{UploadPart, UploadedPart};
use crate::audit::{AuditPage, AuditSearch};
use crate::cache::CacheEntries;
use crate::connections::{ConnectionInfos, ConnectionRef, SavedConnection, SetConnection};
use crate::delivery::{Diff, DiffParams};
use crate::error::Code;
use crate::follow_up::{Continue, Deliver};
use crate::groups::{GroupRule, GroupRules, SetGroupRule};
use crate::history::{History, HistoryParams};
use crate::inbox::{Decide, Inbox, InboxParams};
use crate::issue_url::{ResolveTask, Task};
use crate::keys::{CreatedKey, KeyInfo, NewKey, RevokeKey, RotateKey, Scope};
use crate::login::{DecideDevice, Device, FindDevice};
use crate::merge_plan::{PlanRef, PlanStatus, Plans, SubmitPlan};
use crate::moment::{Execution, ExecutionParams, Moment, MomentParams, Outline};
use crate::notifications::{Receiver, ReceiverRef, Receivers, SavedReceiver, SetReceiver};
use crate::profiles::{
    CheckProfile, CheckedProfile, DefaultProfile, FindProfile, ProfileInfos, ProfileRef,
    RunProfile, SavedProfile, SetProfile, SubmitProfile, TemplateTexts,
};
use crate::receipt::{Envelope, PublicKey};
use crate::report::RunReport;
use crate::resume::{Checkpoints, Discarded, ListCheckpoints, Resume, Resumed, SubmittedProcess};
use crate::servers::Servers;
use crate::source::{ResolveSource, Source};
use crate::spend::{SpendParams, SpendReport};
use crate::status::{AttachEvent, LogEvent, RunStatus, WatchEvent};
use crate::submission::{DeclaredConnections, Submit};
use crate::task::{Acknowledged, Steer};
use crate::teams::{Deleted, OwnedBy, SetTeam, Team, TeamRef, Teams};
use crate::triggers::{
    Fired, SavedTrigger, SetTrigger, Trigger, TriggerDetails, TriggerRef, Triggers,
};
use crate::trust::{RuleRef, SetTrustRule, TrustRule, TrustRules};
use crate::usage::RunUsage;
use crate::users::{Identity, Removals, RemoveUser, UserRef, Users};

/// Declares a type for each method, and `visit_all`.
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

        /// Calls the visitor once for each method.
        pub fn visit_all(visitor: &mut impl Visitor) {
            $(visitor.$kind::<$type>();)*
        }
    };
}

methods! {
    /// Checks the protocol version and returns the target's capabilities. Calling it is optional.
    call Initialize = "initialize" (InitializeParams) -> Welcome;
    needs None; fails [UnsupportedProtocol];

    /// Returns the OpenRPC document that describes this API.
    call Discover = "rpc.discover" (EmptyParams) -> Value;
    needs None; fails [];

    /// Checks a run and queues it. The response is sent once the run is durably stored.
    call RunSubmit = "run/submit" (Submit) -> RunRef;
    needs Some(Scope::RunsSubmit);
    fails [
        RequestInvalid, RunRejected, RunUnsupported, ConnectionMissing, SourceRefused,
        NotFound, IdempotencyReuse, RunConflict, QueueLimit, DailyLimit, RunnerUnavailable
    ];

    /// Stores one part of a file for a run that is about to be submitted. A part that no run has
    /// taken is deleted after an hour.
    call AttachmentUpload = "attachment/upload" (UploadPart) -> UploadedPart;
    needs Some(Scope::RunsSubmit); fails [RequestInvalid];

    /// Returns all of the team's runs, oldest first. Use `run/search` when there are many.
    call RunList = "run/list" (EmptyParams) -> Runs;
    needs Some(Scope::RunsRead); fails [ResponseTooLarge];

    /// Returns a page of the team's runs that match every filter given, newest first.
    call RunSearch = "run/search" (Search) -> SearchPage;
    needs Some(Scope::RunsRead); fails [RequestInvalid, CursorInvalid, NotFound];

    /// Returns a run's status.
    call RunGet = "run/status" (RunRef) -> RunStatus;
    needs Some(Scope::RunsRead); fails [NotFound];

    /// Returns a run's status with its submitter, queue position, parked executions and usage. An
    /// admin of the team `default` may inspect any team's run.
    call RunInspect = "run/inspect" (RunRef) -> RunSummary;
    needs Some(Scope::RunsRead); fails [NotFound];

    /// Returns the tokens that a run has used and their cost, in total and for each execution.
    call RunGetUsage = "run/usage" (RunRef) -> RunUsage;
    needs Some(Scope::RunsRead); fails [NotFound];

    /// Returns a page of the starts and ends of a run's executions, with their verdicts, oldest
    /// first.
    call RunHistory = "run/history" (HistoryParams) -> History;
    needs Some(Scope::RunsRead); fails [NotFound];

    /// Returns a run's input and a simplified sketch of its graph.
    call RunOutline = "run/outline" (RunRef) -> Outline;
    needs Some(Scope::RunsRead); fails [NotFound];

    /// Returns a run's graph, plan and environment.
    call RunGetProcess = "run/process" (RunRef) -> SubmittedProcess;
    needs Some(Scope::RunsRead); fails [NotFound, NotResumable, ResponseTooLarge];

    /// Returns the state of a run at a given time, by replaying its recorded history.
    call RunMoment = "run/moment" (MomentParams) -> Moment;
    needs Some(Scope::RunsRead); fails [NotFound, ResponseTooLarge];

    /// Returns the input, prompts, answer and changes of one execution. Its transcript is in
    /// `run/logs`.
    call RunExecution = "run/execution" (ExecutionParams) -> Execution;
    needs Some(Scope::RunsRead); fails [NotFound, ResponseTooLarge];

    /// Returns what a run was asked, its agent's summary, and the latest verdict of each check.
    call RunGetReport = "run/report" (RunRef) -> RunReport;
    needs Some(Scope::RunsRead); fails [NotFound, ResponseTooLarge];

    /// Returns one part of a run's change, as a Git patch. While the run is going, that is the
    /// change in its workspace at this moment.
    call RunDiff = "run/diff" (DiffParams) -> Diff;
    needs Some(Scope::RunsRead); fails [NotFound, RequestInvalid, Gone, RunUnresponsive];

    /// Reads an issue or a pull request, and returns a source and an input for a run on it.
    call TaskResolve = "task/resolve" (ResolveTask) -> Task;
    needs Some(Scope::RunsSubmit); fails [RequestInvalid, SourceRefused, ConnectionMissing];

    /// Looks up the latest commit of a branch with the stored Git credentials, and returns it as a
    /// source.
    call SourceResolve = "source/resolve" (ResolveSource) -> Source;
    needs Some(Scope::RunsSubmit); fails [SourceRefused, ConnectionMissing];

    /// Sends each change of a run's status after `fromCursor`, until the run has finished. It
    /// also sends the status when the run starts to wait for an approval.
    subscription RunWatch = "run/watch" (Watch) -> Following, events WatchEvent;
    needs Some(Scope::RunsRead); fails [NotFound, CursorInvalid, SubscriptionLimit];

    /// Sends each log record after `fromCursor`, until the run has finished.
    subscription RunLogs = "run/logs" (Logs) -> Following, events LogEvent;
    needs Some(Scope::RunsRead); fails [NotFound, CursorInvalid, SubscriptionLimit];

    /// Sends the output of one execution from now on, until the execution ends.
    subscription RunAttach = "run/attach" (Attach) -> Attached, events AttachEvent;
    needs Some(Scope::RunsRead); fails [NotFound, Gone, SubscriptionLimit];

    /// Stops a run in any phase. It responds when all of the run's processes have ended, or with
    /// the phase `stopping` after 20 seconds. It has no effect on a finished run. An admin of the
    /// team `default` may stop any team's run.
    call RunForce = "run/force" (RunRef) -> RunStatus;
    needs Some(Scope::RunsControl); fails [NotFound];

    /// Returns a page of the checkpoints from which a run can be resumed, oldest first.
    call RunCheckpoints = "run/checkpoints" (ListCheckpoints) -> Checkpoints;
    needs Some(Scope::RunsRead); fails [NotFound, RequestInvalid];

    /// Returns the names of the secrets that a run declares, whether they were sent or stored.
    call RunConnections = "run/connections" (RunRef) -> DeclaredConnections;
    needs Some(Scope::RunsRead); fails [NotFound, NotResumable];

    /// Continues a failed or stopped run as a new run. Each run can be resumed only once.
    call RunResume = "run/resume" (Resume) -> Resumed;
    needs Some(Scope::RunsControl);
    fails [
        NotFound, NotResumable, RequestInvalid, RunRejected, RunUnsupported, RunConflict,
        ProfileNotFound, ConnectionMissing, QueueLimit, DailyLimit, RunnerUnavailable
    ];

    /// Adds words to a finished run's task, and starts a new run from its files, on the same branch
    /// and pull request. It also answers a run's question. A repeated call returns the same run.
    call RunContinue = "run/continue" (Continue) -> RunRef;
    needs Some(Scope::RunsSubmit);
    fails [
        NotFound, NotResumable, RequestInvalid, RunUnsupported, RunConflict, ConnectionMissing,
        SourceRefused, QueueLimit, DailyLimit, RunnerUnavailable
    ];

    /// Starts a new run that delivers a finished run's files, on the verdicts that they have. A
    /// repeated call returns the same run.
    call RunDeliver = "run/deliver" (Deliver) -> RunRef;
    needs Some(Scope::RunsSubmit);
    fails [
        NotFound, NotResumable, NotApproved, RequestInvalid, RunRejected, RunUnsupported,
        RunConflict, ConnectionMissing, QueueLimit, DailyLimit, RunnerUnavailable
    ];

    /// Adds words to a run's task, and interrupts its workers with them.
    call RunSteer = "run/steer" (Steer) -> Acknowledged;
    needs Some(Scope::RunsSubmit); fails [NotFound, RequestInvalid, NotWaiting, RunUnresponsive];

    /// Returns the approvals that runs wait for, and the questions that have no answer yet.
    call InboxList = "inbox/list" (InboxParams) -> Inbox;
    needs Some(Scope::RunsRead); fails [NotFound];

    /// Approves the work of a run that waits at an `approve` step.
    call RunApprove = "run/approve" (Decide) -> Acknowledged;
    needs Some(Scope::RunsApprove); fails [NotFound, RequestInvalid, NotWaiting, RunUnresponsive];

    /// Rejects the work of a run that waits at an `approve` step. The words go to the worker.
    call RunReject = "run/reject" (Decide) -> Acknowledged;
    needs Some(Scope::RunsApprove); fails [NotFound, RequestInvalid, NotWaiting, RunUnresponsive];

    /// Deletes a finished run's snapshots and secrets, so that it cannot be resumed. Its log is
    /// kept.
    call RunDiscard = "run/discard_workspace" (RunRef) -> Discarded;
    needs Some(Scope::RunsControl); fails [NotFound, RequestInvalid];

    /// Returns the signed receipt of a run's latest delivery.
    call RunReceipt = "run/receipt" (RunRef) -> Envelope;
    needs Some(Scope::RunsRead); fails [NotFound];

    /// Returns the public key that verifies this target's receipts.
    call ReceiptKey = "receipt/key" (EmptyParams) -> PublicKey;
    needs None; fails [];

    /// Stores a connection, encrypted. It replaces any connection with the same key and scope.
    call ConnectionSet = "connection/set" (SetConnection) -> SavedConnection;
    needs Some(Scope::ConnectionsWrite); fails [RequestInvalid];

    /// Returns the names of a scope's connections and of their fields.
    call ConnectionList = "connection/list" (OwnedBy) -> ConnectionInfos;
    needs None; fails [];

    /// Deletes a connection. Runs that already use it keep their copy until they end.
    call ConnectionDelete = "connection/delete" (ConnectionRef) -> Deleted;
    needs Some(Scope::ConnectionsWrite); fails [];

    /// Checks a profile and stores it. It replaces any profile with the same name and scope.
    call ProfileSet = "profile/set" (SetProfile) -> SavedProfile;
    needs Some(Scope::ProfilesWrite);
    fails [RequestInvalid, RunRejected, RunUnsupported, ProfileConflict];

    /// Checks the text of a profile and returns its graph, plan and sketch. It stores nothing.
    call ProfileCheck = "profile/check" (CheckProfile) -> CheckedProfile;
    needs None; fails [];

    /// Returns the built-in templates, as short files.
    call TemplateList = "template/list" (EmptyParams) -> TemplateTexts;
    needs None; fails [];

    /// Returns the names of a scope's profiles.
    call ProfileList = "profile/list" (OwnedBy) -> ProfileInfos;
    needs None; fails [];

    /// Returns a profile.
    call ProfileShow = "profile/show" (FindProfile) -> RunProfile;
    needs None; fails [ProfileNotFound];

    /// Deletes a profile. Runs that were started from it continue.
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
        SourceRefused, NotFound, IdempotencyReuse, RunConflict, QueueLimit, DailyLimit,
        RunnerUnavailable
    ];

    /// Checks a merge plan, and queues all of its runs or none. Repeating the call with the same
    /// `submissionKey` returns the first plan.
    call PlanSubmit = "plan/submit" (SubmitPlan) -> PlanStatus;
    needs Some(Scope::RunsSubmit);
    fails [
        ProfileNotFound, RequestInvalid, RunRejected, RunUnsupported, ConnectionMissing,
        SourceRefused, IdempotencyReuse, QueueLimit, DailyLimit, RunnerUnavailable
    ];

    /// Returns the state of a merge plan, and of each of its runs.
    call PlanGet = "plan/status" (PlanRef) -> PlanStatus;
    needs Some(Scope::RunsRead); fails [NotFound];

    /// Returns the team's latest 50 merge plans, newest first.
    call PlanList = "plan/list" (EmptyParams) -> Plans;
    needs Some(Scope::RunsRead); fails [];

    /// Stops every unfinished run of a merge plan.
    call PlanForce = "plan/force" (PlanRef) -> PlanStatus;
    needs Some(Scope::RunsControl); fails [NotFound];

    /// Checks a trigger and stores it. Its runs have the caller's rights and limits. Replacing,
    /// firing, pausing, resuming or removing another user's trigger also needs the scope `runs:control`.
    call TriggerSet = "trigger/set" (SetTrigger) -> SavedTrigger;
    needs Some(Scope::RunsSubmit);
    fails [
        ProfileNotFound, RequestInvalid, RunRejected, RunUnsupported, ConnectionMissing,
        SourceRefused
    ];

    /// Returns the team's triggers by name, without their tasks and inputs.
    call TriggerList = "trigger/list" (EmptyParams) -> Triggers;
    needs Some(Scope::RunsRead); fails [];

    /// Returns a trigger with its next ticks and its recent firings.
    call TriggerShow = "trigger/show" (TriggerRef) -> TriggerDetails;
    needs Some(Scope::RunsRead); fails [NotFound];

    /// Starts a schedule's run now, or polls the forge of a label or a mention now.
    call TriggerFire = "trigger/fire" (TriggerRef) -> Fired;
    needs Some(Scope::RunsSubmit); fails [NotFound, TriggerSkipped];

    /// Keeps a trigger from firing until it is resumed. Its runs continue.
    call TriggerPause = "trigger/pause" (TriggerRef) -> Trigger;
    needs Some(Scope::RunsSubmit); fails [NotFound];

    /// Lets a paused trigger fire again, for the ticks, labels and mentions from now on.
    call TriggerResume = "trigger/resume" (TriggerRef) -> Trigger;
    needs Some(Scope::RunsSubmit); fails [NotFound, SourceRefused];

    /// Deletes a trigger and its history. Its runs continue.
    call TriggerRemove = "trigger/remove" (TriggerRef) -> Deleted;
    needs Some(Scope::RunsSubmit); fails [];

    /// Stores a receiver of notifications. It replaces any with the same name and scope. Only an
    /// admin may set, test or remove one in the scope `org`.
    call NotifySet = "notify/set" (SetReceiver) -> SavedReceiver;
    needs Some(Scope::RunsRead); fails [RequestInvalid];

    /// Returns the caller's and the team's receivers of notifications.
    call NotifyList = "notify/list" (EmptyParams) -> Receivers;
    needs Some(Scope::RunsRead); fails [];

    /// Sends a receiver a test notification, and waits for its answer.
    call NotifyTest = "notify/test" (ReceiverRef) -> Receiver;
    needs Some(Scope::RunsRead); fails [NotFound, NotificationFailed];

    /// Deletes a receiver, with the notifications that it has not had yet.
    call NotifyRemove = "notify/remove" (ReceiverRef) -> Deleted;
    needs Some(Scope::RunsRead); fails [];

    /// Returns the team's prepared environments that this server has cached.
    call CacheList = "cache/list" (EmptyParams) -> CacheEntries;
    needs Some(Scope::RunsRead); fails [];

    /// Makes the team's later runs prepare their environments afresh, on all servers. Returns the
    /// entries that this server has removed.
    call CacheClear = "cache/clear" (EmptyParams) -> CacheEntries;
    needs Some(Scope::RunsControl); fails [];

    /// Returns the details of the caller's own API key, or null on a target that uses no keys.
    call KeyCurrent = "key/current" (EmptyParams) -> Option<KeyInfo>;
    needs None; fails [];

    /// Creates an API key.
    call KeyCreate = "key/create" (NewKey) -> CreatedKey;
    needs Some(Scope::Admin); fails [RequestInvalid, NotFound, ProfileNotFound];

    /// Returns the team's API keys, oldest first. An admin of the team `default` sees the keys of
    /// every team.
    call KeyList = "key/list" (EmptyParams) -> Keys;
    needs Some(Scope::Admin); fails [];

    /// Revokes an API key, and closes its sockets and subscriptions within a second.
    call KeyRevoke = "key/revoke" (RevokeKey) -> KeyInfo;
    needs Some(Scope::Admin); fails [NotFound];

    /// Creates an API key with the name and permissions of another. The old key expires after an
    /// overlap.
    call KeyRotate = "key/rotate" (RotateKey) -> CreatedKey;
    needs Some(Scope::Admin); fails [NotFound, RequestInvalid];

    /// Returns who the caller is, and what they may do.
    call UserCurrent = "user/current" (EmptyParams) -> Identity;
    needs None; fails [];

    /// Returns the team's users by name. An admin of the team `default` sees those of every team.
    call UserList = "user/list" (EmptyParams) -> Users;
    needs Some(Scope::Admin); fails [];

    /// Removes a user with their keys, logins, unfinished runs, triggers and personal secrets, and
    /// with the keys that they made for others. A later user with the same name inherits nothing.
    call UserRemove = "user/remove" (RemoveUser) -> Removals;
    needs Some(Scope::Admin); fails [NotFound, RequestInvalid];

    /// Lets a person who was removed sign in again, as a new user. Returns the removed users.
    call UserAllow = "user/allow" (UserRef) -> Users;
    needs Some(Scope::Admin); fails [NotFound, RequestInvalid];

    /// Gives the members of one of the identity provider's groups rights in a team. It replaces the
    /// group's earlier rule there, also for those who are signed in.
    call GroupSet = "group/set" (SetGroupRule) -> GroupRule;
    needs Some(Scope::Admin); fails [RequestInvalid, NotFound, ProfileNotFound];

    /// Returns the team's group rules. An admin of the team `default` sees those of every team.
    call GroupList = "group/list" (EmptyParams) -> GroupRules;
    needs Some(Scope::Admin); fails [];

    /// Deletes a group rule, and takes its rights from those who are signed in.
    call GroupRemove = "group/remove" (RuleRef) -> Deleted;
    needs Some(Scope::Admin); fails [NotFound];

    /// Lets the CI jobs whose id tokens have certain claims act in a team. Changing a rule ends the
    /// keys that jobs have got from it.
    call TrustSet = "trust/set" (SetTrustRule) -> TrustRule;
    needs Some(Scope::Admin); fails [RequestInvalid, NotFound, ProfileNotFound];

    /// Returns the team's trust rules. An admin of the team `default` sees those of every team.
    call TrustList = "trust/list" (EmptyParams) -> TrustRules;
    needs Some(Scope::Admin); fails [];

    /// Deletes a trust rule, and ends the keys that jobs have got from it.
    call TrustRemove = "trust/remove" (RuleRef) -> Deleted;
    needs Some(Scope::Admin); fails [NotFound];

    /// Returns the device that shows a code. The caller must have signed in to the web UI through
    /// the identity provider.
    call DeviceShow = "device/show" (FindDevice) -> Device;
    needs None; fails [NotFound, Throttled];

    /// Lets the device that shows a code act as the caller, or refuses it. The caller must have
    /// signed in to the web UI through the identity provider.
    call DeviceDecide = "device/decide" (DecideDevice) -> Device;
    needs None; fails [NotFound, Throttled];

    /// Creates a team, unless it exists. Only an admin of the team `default` may call it.
    call TeamCreate = "team/create" (TeamRef) -> Team;
    needs Some(Scope::Admin); fails [];

    /// Sets a team's limits. Only an admin of the team `default` may call it.
    call TeamSet = "team/set" (SetTeam) -> Team;
    needs Some(Scope::Admin); fails [NotFound, ProfileNotFound];

    /// Returns the team's limits and current load. An admin of the team `default` sees every team.
    call TeamList = "team/list" (EmptyParams) -> Teams;
    needs Some(Scope::RunsRead); fails [];

    /// Returns the target's servers with their load, versions and disk use. Only an admin of the
    /// team `default` may call it.
    call ServerList = "server/list" (EmptyParams) -> Servers;
    needs Some(Scope::Admin); fails [];

    /// Returns what the team's runs have cost. A caller who is restricted to repositories or
    /// profiles gets only their own runs.
    call SpendGet = "spend/report" (SpendParams) -> SpendReport;
    needs Some(Scope::RunsRead); fails [NotFound, RequestInvalid];

    /// Returns a page of the team's audit log, newest first. An admin of the team `default` sees
    /// the entries of every team, and the refusals of callers that had no valid key.
    call AuditList = "audit/list" (AuditSearch) -> AuditPage;
    needs Some(Scope::Admin); fails [RequestInvalid, NotFound];
}
