//! The database of a target or a local run. All SQL is in this crate.
//!
//! One code path serves SQLite and Postgres, so the tables use only numbers, TEXT and bytes. Each
//! module adds the queries for one subject to [`Store`].

mod access_level;
mod accounts;
mod announcements;
mod audit;
mod background_tasks;
mod backup;
mod cluster_events;
mod columns;
mod commands;
mod conditions;
mod connections;
mod costs;
mod dependencies;
mod devices;
mod entry;
mod error;
mod firings;
mod group_rules;
mod keys;
mod latencies;
mod learned_hosts;
mod ledger;
mod logins;
mod master_key;
mod migrations;
mod notifications;
mod owner_scope;
mod ownership;
mod plans;
mod pooler;
mod profiles;
mod queue;
mod receivers;
mod recovery;
mod retention;
mod run_number;
mod runs;
mod search;
mod servers;
mod spending;
mod status_comments;
mod store;
mod teams;
mod triggers;
mod trust_rules;
mod uploads;
mod user_id;
mod user_removal;
mod users;
mod versions;

pub use self::access_level::AccessLevel;
pub use self::accounts::{Person, StoredAccount};
pub use self::audit::{log_event, new_entry};
pub use self::background_tasks::{
    BackgroundTask, ClaimedTask, TaskKind, TaskOutcome, UpcomingTask,
};
pub use self::cluster_events::ClusterEvent;
pub use self::commands::{Command, HumanVerdict, Reply};
pub use self::connections::StoredConnection;
pub use self::costs::SpendQuery;
pub use self::devices::{DeviceApproval, DeviceDecision, NewDevice};
pub use self::entry::{Body, Entry, Requests};
pub use self::error::{Error, retry};
pub use self::firings::{FiringEffect, NewFiring, Recorded};
pub use self::keys::{CI_KEY_LIFETIME, StoredKey, UnsavedKey};
pub use self::latencies::Latencies;
pub use self::ledger::{Head, Selection};
pub use self::logins::NewLogin;
pub use self::master_key::RECEIPT_KEY_PURPOSE;
pub use self::notifications::{PendingNotification, SendOutcome};
pub use self::owner_scope::OwnerScope;
pub use self::plans::{NewPlan, PlanMember, StoredPlan};
pub use self::profiles::{Precondition, ProfileBody, ProfileWrite, StoredProfile};
pub use self::queue::AssignedRun;
pub use self::receivers::{ReceiverSettings, StoredReceiver};
pub use self::run_number::RunNumber;
pub use self::runs::{
    Definition, NewRun, Predecessor, ProfileUse, RunRecord, Submitted, UsedConnections,
};
pub use self::search::{StoredRun, Viewer};
pub use self::servers::ServerLease;
pub use self::spending::DailyUsage;
pub use self::status_comments::{CommentOrigin, PostedComment, StatusComment};
pub use self::store::Store;
pub use self::teams::EnvironmentPolicy;
pub use self::triggers::{Progress, StoredTrigger, TriggerOverview};
pub use self::trust_rules::UsedIdToken;
pub use self::user_id::UserId;
pub use self::user_removal::UserRemoval;
pub use self::users::StoredUser;
