//! Kills processes that have lost their parent, and are known only by a variable in their
//! environment.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Signal, kill_process};

use crate::platform;

/// The variable that marks a job's processes. Its value is the job's directory.
pub const JOB_MARKER: &str = "ZEROSHOT_JOB";
/// The variable that marks the server's own Git commands. Its value is their repository.
pub const GIT_MARKER: &str = "ZEROSHOT_GIT";

const ROUND_DELAY: Duration = Duration::from_millis(20);
const MAX_ROUNDS: u32 = 100;

/// Kills every process whose variable `marker` names `directory` or a path under it.
pub async fn kill(marker: &str, directory: &Path) {
    let prefix = format!("{marker}=");
    let is_marker = |variable: &[u8]| {
        let value = variable.strip_prefix(prefix.as_bytes());
        value.is_some_and(|value| Path::new(OsStr::from_bytes(value)).starts_with(directory))
    };
    for round in 0..MAX_ROUNDS {
        // `TERM` comes first, so that Git can remove its lock files.
        let signal = if round < MAX_ROUNDS / 2 {
            Signal::TERM
        } else {
            Signal::KILL
        };
        let marked: Vec<_> = platform::environments()
            .filter(|(_, environment)| environment.split(|byte| *byte == 0).any(is_marker))
            .collect();
        if marked.is_empty() {
            return;
        }
        for (process, _) in marked {
            // The process may have exited since it was listed.
            let _ = kill_process(process, signal);
        }
        tokio::time::sleep(ROUND_DELAY).await;
    }
}
