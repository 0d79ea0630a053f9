//! The implementation of each API method. JSON-RPC and the HTTP routes are thin adapters over it.
//!
//! Each module adds the methods for one subject to `Service`. The rules on what a key may use are
//! in `connection_access`, `source_access` and `delivery_policy`. `background` runs the work that no
//! request waits for, such as firing triggers and sending notifications.

mod attachments;
mod background;
mod commands;
mod connection_access;
mod connections;
mod delivery_policy;
mod dependencies;
mod diff;
mod environments;
mod errors;
mod follow_up;
mod git_connections;
mod graph_checks;
mod handshake;
mod history;
mod identity;
mod inbox;
mod inspect;
mod late_delivery;
mod notifications;
mod pagination;
mod people;
mod plans;
mod profile_editor;
mod profiles;
mod receipts;
mod resume;
mod resume_process;
mod runs;
mod secrets;
mod servers;
mod source_access;
mod spend;
mod state;
mod steering;
mod submit;
mod subscriptions;
mod successors;
mod tasks;
mod teams;
mod traces;
mod triggers;
mod usage;

pub use self::identity::{FinishSignIn, SignIn};
pub use self::state::{Handler, MAX_CONCURRENT_HISTORY_READS, Service};
pub use self::subscriptions::{Events, SubscriptionStream};
pub use self::traces::{OtlpConfig, TraceExporter};
pub use self::triggers::WebhookSignature;
