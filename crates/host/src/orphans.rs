//! Ends processes that have lost their parent, and are known only by a mark in their environment.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Signal, kill_process};

use crate::platform;

/// On a job's processes, with the job's folder.
pub const JOB: &str = "ZEROSHOT_JOB";
/// On the server's own Git commands, with their repository.
pub const GIT: &str = "ZEROSHOT_GIT";

const DELAY: Duration = Duration::from_millis(20);
const ROUNDS: u32 = 100;

/// Ends every process whose `mark` is `folder` or lies under it.
pub async fn end(mark: &str, folder: &Path) {
    let prefix = format!("{mark}=");
    let is_marked = |variable: &[u8]| {
        let value = variable
            .strip_prefix(prefix.as_bytes())
            .map(std::ffi::OsStr::from_bytes);
        value.is_some_and(|value| Path::new(value).starts_with(folder))
    };
    for round in 0..ROUNDS {
        // Asked first, so that Git removes its lock files.
        let signal = if round < ROUNDS / 2 {
            Signal::TERM
        } else {
            Signal::KILL
        };
        let marked = platform::environments()
            .filter(|(_, environment)| environment.split(|byte| *byte == 0).any(is_marked));
        let marked: Vec<_> = marked.collect();
        if marked.is_empty() {
            return;
        }
        marked
            .into_iter()
            .for_each(|(process, _)| _ = kill_process(process, signal));
        tokio::time::sleep(DELAY).await;
    }
}
