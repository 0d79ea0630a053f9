//! The stored record of a run.
//!
//! The executor and the driver report facts, and the engine answers each fact with decisions. Both
//! are stored before anything is done about them. An unfinished run is rebuilt by giving its facts
//! to the engine again. A finished run is read from what was stored, with the functions in
//! [`history`].
//!
//! These types are stored as JSON, so their field and variant names are part of the format. Pin the
//! old name with `#[serde(rename)]` when you rename one, or rewrite it in a migration.

mod decision;
mod fact;
pub mod history;
mod logs;
mod reason;
mod turn;
mod workspace;

pub use decision::{CostChange, Decision};
pub use fact::{CaughtUp, Fact, Prepared, UsageReport};
pub use history::RecordedFact;
pub use logs::{Artifact, ArtifactKind, LogBatch, Offsets};
pub use reason::{Abort, EngineReason};
pub use turn::{
    Briefing, Conversation, DeliveryState, Outcome, Parking, QueueEntry, Report, Reproduction,
    ReproductionResult, ReproductionRun, ReproductionStatus, Turn, TurnId,
};
pub use workspace::{CatchUp, Patch, Snapshot, WorkspaceState};

/// The version of the stored format. It equals the number of the database's last migration, which
/// brings the entries of every earlier version forward.
pub const FORMAT_VERSION: usize = 2;
