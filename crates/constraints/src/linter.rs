//! The interface through which the gate runs a linter.

use std::path::PathBuf;

use zeroshot_error::Error;
use zeroshot_protocol::constraints::Linter;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_sandbox::job::Exit;

/// The limit on a linter's stdout, and also on its stderr.
pub const MAX_OUTPUT_BYTES: usize = 64 << 20;

/// Runs a linter in a fresh copy of a tree.
pub trait LinterRunner {
    type Error: From<Error>;

    fn run(
        &mut self,
        linter: &Linter,
        tree: &ObjectId,
    ) -> impl Future<Output = Result<LinterOutput, Self::Error>> + Send;
}

pub struct LinterOutput {
    pub exit: Exit,
    pub stdout: String,
    pub stderr: String,
    /// The path at which the linter saw the copy.
    pub directory: PathBuf,
}
