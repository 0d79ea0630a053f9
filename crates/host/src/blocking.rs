//! Keeps slow file operations off the async threads.

use zeroshot_error::{Error, Result};

/// Runs `work` on a thread that may block, and returns its result.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(Error::permanent)?
}
