//! The errors that end a run or a turn.

use zeroshot_error::{Error, ErrorKind};
use zeroshot_ledger::{Abort, Outcome};

/// A failure that ends the run, unless its kind says that waiting may help.
#[derive(Debug)]
pub struct RunError {
    /// The `reason` that the failed run gets.
    pub reason: Abort,
    pub cause: Error,
}

impl RunError {
    /// Returns a function that gives an error this reason.
    ///
    /// A transient error gets `RunnerUnavailable` instead. Delivery waits out the forge's and the
    /// remote's transient errors itself, so one that arrives here comes from the sandbox.
    pub fn with_reason(reason: Abort) -> impl Fn(Error) -> Self {
        move |cause| Self {
            reason: if cause.is_transient() {
                Abort::RunnerUnavailable
            } else {
                reason
            },
            cause,
        }
    }

    /// Returns the error for a source that cannot be fetched. A run that has done work waits for an
    /// unreachable remote. A new run fails at once, because its address may simply be wrong.
    pub fn unavailable_source(cause: Error, is_rebuild: bool) -> Self {
        let kind = if cause.is_disk_full() {
            ErrorKind::DiskFull
        } else if is_rebuild {
            ErrorKind::Transient
        } else {
            ErrorKind::Permanent
        };
        Self {
            reason: Abort::SourceCheckoutUnavailable,
            cause: cause.with_kind(kind),
        }
    }
}

impl<E: Into<Error>> From<E> for RunError {
    fn from(cause: E) -> Self {
        Self::with_reason(Abort::RuntimeFailed)(cause.into())
    }
}

/// Why a turn has no report.
pub enum TurnError {
    /// The `startup` hook failed on the work that a verifier was to judge.
    StartupFailed(String),
    /// The turn's process is gone, or its result cannot be trusted.
    Lost,
    /// The run's services have died, so the whole environment must be built again.
    EnvironmentLost,
    Run(RunError),
}

impl<E: Into<RunError>> From<E> for TurnError {
    fn from(cause: E) -> Self {
        Self::Run(cause.into())
    }
}

/// Why one of a gate's jobs gave nothing to judge.
pub enum Interruption {
    Error(TurnError),
    /// A stop or the node's timeout has ended the turn with this outcome.
    Ended(Outcome),
}

impl From<Error> for Interruption {
    fn from(cause: Error) -> Self {
        Self::Error(cause.into())
    }
}
