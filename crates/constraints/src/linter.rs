//! The interface through which the gate runs a linter.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use zeroshot_error::{Context, Error};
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

/// Reads one byte more than the limit, so that the caller can see that the limit was passed.
pub fn read_output(file: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|file| {
            file.take(MAX_OUTPUT_BYTES as u64 + 1)
                .read_to_end(&mut bytes)
        })
        .context("cannot read the linter's output")?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
