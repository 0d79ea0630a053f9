//! Why work cannot go on, and whether waiting may help.

use zeroshot_ledger::Abort;

use zeroshot_host::disk::is_out_of_space;
use zeroshot_sandbox::Unavailable;

#[derive(Debug)]
pub struct Halt {
    pub reason: Abort,
    pub cause: anyhow::Error,
    /// Whether it is worth waiting for, as when Docker is away or the disk is full.
    pub may_pass: bool,
}

/// An error that quotes a user's program, whose words say nothing about the target.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Foreign(pub String);

impl From<anyhow::Error> for Halt {
    fn from(cause: anyhow::Error) -> Self {
        Self::because(Abort::RuntimeFailed)(cause)
    }
}

impl Halt {
    /// Gives an error its reason, unless the Docker engine's absence is behind it.
    pub fn because(reason: Abort) -> impl Fn(anyhow::Error) -> Self {
        move |cause| match cause.is::<Unavailable>() {
            true => Self {
                reason: Abort::RunnerUnavailable,
                cause,
                may_pass: true,
            },
            false => Self {
                reason,
                may_pass: is_out_of_space(&cause) || says_disk_full(&cause),
                cause,
            },
        }
    }
}

/// Docker's disk may be another than the storage's, so only its words tell.
fn says_disk_full(cause: &anyhow::Error) -> bool {
    let words = format!("{cause:#}").to_lowercase();
    let signs = [
        "no space left on device",
        "disk quota exceeded",
        "out of diskspace",
    ];
    !cause.is::<Foreign>() && signs.iter().any(|sign| words.contains(sign))
}
