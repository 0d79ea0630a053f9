//! A job's time limits. They count from the times of its files, so they hold across a restart.

use std::time::{Duration, SystemTime};

use zeroshot_sandbox::job::{EXIT, Exit, Job, Role, STDERR, STDOUT};

/// Why a job ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Termination {
    /// The job ended by itself, or was stopped because its output showed that it was done.
    Exited(Exit),
    TimedOut,
    /// The job wrote no output for too long.
    IdleTimeout,
    Cancelled,
    /// The job wrote too much output.
    OutputLimit,
    /// The disk was full while the job ran, so its files may be cut short whatever its status.
    DiskWasFull,
}

pub struct TimeLimits<'a> {
    pub job: &'a Job,
    pub started_at: SystemTime,
    pub timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
}

impl TimeLimits<'_> {
    /// Returns the nearest deadline, and how the job ends if it passes that deadline.
    pub fn next_deadline(&self) -> Option<(SystemTime, Termination)> {
        let last_output = [STDOUT, STDERR]
            .into_iter()
            .filter_map(|name| self.job.written_at(name))
            .fold(self.started_at, SystemTime::max);
        let limits = [
            (self.started_at, self.timeout, Termination::TimedOut),
            (last_output, self.idle_timeout, Termination::IdleTimeout),
        ];
        limits
            .into_iter()
            .filter_map(|(from, allowed, end)| Some((from.checked_add(allowed?)?, end)))
            .min_by_key(|(deadline, _)| *deadline)
    }

    /// Waits until a deadline has passed. Returns `None` if the job had recorded its exit by then.
    pub async fn wait_for_deadline(&self) -> Option<Termination> {
        while let Some((deadline, termination)) = self.next_deadline() {
            let time_left = deadline.duration_since(SystemTime::now());
            tokio::time::sleep(time_left.unwrap_or_default()).await;
            // New output may have moved the deadline.
            if self.next_deadline() != Some((deadline, termination)) {
                continue;
            }
            if self.job.written_at(EXIT).is_none_or(|at| at > deadline) {
                return Some(termination);
            }
            if self.job.role != Role::Startup {
                return None;
            }
            // The services of a hook that ended in time are meant to stay alive.
            break;
        }
        std::future::pending().await
    }
}
