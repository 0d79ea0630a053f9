//! Why work cannot go on, and whether waiting may help.

use zeroshot_protocol::ledger::Abort;

use crate::sandbox::Unavailable;

#[derive(Debug)]
pub struct Halt {
    pub reason: Abort,
    pub cause: anyhow::Error,
}

impl From<anyhow::Error> for Halt {
    fn from(cause: anyhow::Error) -> Self {
        Self::because(Abort::RuntimeFailed)(cause)
    }
}

impl Halt {
    /// Gives an error its reason, unless the Docker engine's absence is behind it.
    pub fn because(reason: Abort) -> impl Fn(anyhow::Error) -> Self {
        move |cause| match cause.is::<Unavailable>() {
            true => Self { reason: Abort::RunnerUnavailable, cause },
            false => Self { reason, cause },
        }
    }

    /// Whether Docker is away or the disk is full, which an operator can mend.
    pub fn may_pass(&self) -> bool {
        // By its words, since it comes from Git and Docker too.
        let words = format!("{:#}", self.cause).to_lowercase();
        self.cause.is::<Unavailable>()
            || ["no space left on device", "disk quota exceeded", "out of diskspace"]
                .iter()
                .any(|full| words.contains(full))
    }
}
