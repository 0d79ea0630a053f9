//! A job's time limits. They count from the times of its files, so they hold across a restart.

use std::time::{Duration, SystemTime};

use crate::job::End;
use zeroshot_sandbox::job::{EXIT, Job, Role, STDERR, STDOUT};

pub struct Limits<'a> {
    pub job: &'a Job,
    pub started_at: SystemTime,
    pub timeout: Option<Duration>,
    /// How long the job may write nothing.
    pub silence: Option<Duration>,
}

impl Limits<'_> {
    /// When the job must have ended, and what it is called if it has not.
    pub fn next(&self) -> Option<(SystemTime, End)> {
        let written = [STDOUT, STDERR]
            .into_iter()
            .filter_map(|name| self.job.written_at(name));
        let last_output = written.fold(self.started_at, SystemTime::max);
        let limits = [
            (self.started_at, self.timeout, End::TimedOut),
            (last_output, self.silence, End::FellSilent),
        ];
        let limits = limits
            .into_iter()
            .filter_map(|(from, allowed, end)| Some((from.checked_add(allowed?)?, end)));
        limits.min_by_key(|(due, _)| *due)
    }

    /// Waits until a limit has passed. Returns `None` if the job had recorded its exit by then.
    pub async fn passed(&self) -> Option<End> {
        while let Some((due, end)) = self.next() {
            tokio::time::sleep(due.duration_since(SystemTime::now()).unwrap_or_default()).await;
            // Output since may have moved the limit.
            if self.next() != Some((due, end)) {
                continue;
            }
            match self.job.written_at(EXIT).is_some_and(|at| at <= due) {
                // The services of a hook that ended in time are meant to live on.
                true if self.job.role == Role::Startup => break,
                true => return None,
                false => return Some(end),
            }
        }
        std::future::pending().await
    }
}
