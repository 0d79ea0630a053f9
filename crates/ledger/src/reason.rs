//! The reasons with which the engine itself fails a run.

use serde::{Deserialize, Serialize};
use zeroshot_protocol::text::Name;

/// Why a run cannot go on, whatever its graph says.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Abort {
    SourceCheckoutUnavailable,
    SourceRevisionUnknown,
    EnvironmentSetupFailed,
    ImageUnavailable,
    RunnerUnavailable,
    AgentUnavailable,
    DeliveryUnavailable,
    RuntimeFailed,
    TokenLimit,
    CostLimit,
    TimeLimit,
    DailyLimit,
    DiskLimit,
    UsageUnknown,
    RestoredFromBackup,
    DependencyFailed,
    PlanExpired,
}

impl Abort {
    /// Returns the failed run's `reason`.
    pub fn reason(self) -> Name {
        EngineReason::Aborted(self).name()
    }
}

/// Every `reason` with which the engine itself fails a run. A graph's `fail` may not use them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EngineReason {
    ForceStopped,
    NeedsAnswer,
    NoProgress,
    ApprovalMissing,
    OutputTooLarge,
    /// `Unhandled` and `RuntimeLost` are never given here. Clients of Zeroshot 10.19.1 reserve
    /// them.
    Unhandled,
    RuntimeLost,
    #[serde(untagged)]
    Aborted(Abort),
}

impl EngineReason {
    pub fn named(name: &Name) -> Option<Self> {
        serde_json::from_value(name.as_str().into()).ok()
    }

    pub fn name(self) -> Name {
        serde_json::from_value(serde_json::json!(self)).expect("each variant is written as a name")
    }
}
