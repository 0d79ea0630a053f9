//! Follows a started job to its end: output to the log, and a stop when it is due.
//!
//! It always reads from the start, so that a listener sees the whole output after a restart too,
//! and logs only what lies past the offsets already committed.

use std::pin::pin;
use std::sync::Arc;

use anyhow::Context;
use tokio_util::sync::CancellationToken;
use zeroshot_protocol::ledger::{Offsets, TurnId};
use zeroshot_protocol::status::Speaker;
use zeroshot_protocol::time::Timestamp;

use super::tail::{Line, Tail};
use super::{Exit, Job, Role, STDERR, STDOUT, Watcher, recorded_exit};
use crate::feed::{Feed, Said};
use crate::sandbox::Sandbox;

const MOST_OUTPUT_BYTES: u64 = 1 << 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Makes sense of a job's output.
pub trait Listener: Send {
    fn speaker(&self) -> Speaker;

    /// Takes one line, and adds to `said` what the log should show for it.
    fn hear(&mut self, stream: Stream, line: String, said: &mut Vec<Said>);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Exited(Exit),
    TimedOut,
    Cancelled,
    /// It wrote more than 1 GiB.
    Flooded,
}

pub struct Follower<'a> {
    pub sandbox: &'a Sandbox,
    pub watcher: &'a Arc<Watcher>,
    pub feed: &'a Feed,
    pub job: &'a Job,
    pub deadline: Option<Timestamp>,
    pub cancel: &'a CancellationToken,
    /// A node's turn, and how much of its output is in the log already.
    pub logged: Option<(TurnId, Offsets)>,
}

impl Follower<'_> {
    pub async fn follow(mut self, listener: &mut dyn Listener) -> anyhow::Result<End> {
        let (job, cancel) = (self.job, self.cancel);
        let watch = self.watcher.watch(&job.folder).context("cannot watch the job's output")?;
        let open = |name| Tail::open(&job.file(name)).context("cannot read the job's output");
        let mut tails = [(Stream::Stdout, open(STDOUT)?), (Stream::Stderr, open(STDERR)?)];
        let mut exited = pin!(self.sandbox.wait(job));
        let mut due = pin!(until(self.deadline));
        let mut is_behind = true;
        let end = loop {
            tokio::select! {
                biased;
                exit = &mut exited => break End::Exited(exit?),
                () = cancel.cancelled() => break End::Cancelled,
                () = &mut due => break End::TimedOut,
                () = watch.changed() => {}
                () = tokio::task::yield_now(), if is_behind => {}
            }
            is_behind = self.read(&mut tails, listener).await?;
            if is_flooded(&tails) {
                break End::Flooded;
            }
            // The hook's own process is done, and its sandbox lives on for the services.
            if job.role == Role::Startup
                && let Some(exit) = recorded_exit(&job.folder)
            {
                break End::Exited(exit);
            }
        };
        if !matches!(end, End::Exited(_)) {
            self.sandbox.stop(job).await?;
        }
        self.drain(&mut tails, listener).await?;
        Ok(if is_flooded(&tails) { End::Flooded } else { end })
    }

    /// Reads what the files hold now, and no more: a service may go on writing.
    async fn drain(
        &mut self,
        tails: &mut [(Stream, Tail); 2],
        listener: &mut dyn Listener,
    ) -> anyhow::Result<()> {
        let length = |name| self.job.file(name).metadata().map(|metadata| metadata.len());
        let lengths = [length(STDOUT)?, length(STDERR)?];
        while tails.iter().zip(lengths).any(|((_, tail), length)| tail.position < length)
            && !is_flooded(tails)
            && self.read(tails, listener).await?
        {}
        for (stream, tail) in tails {
            self.pass_on(*stream, tail.rest().into_iter().collect(), listener).await;
        }
        Ok(())
    }

    /// Passes on one chunk of each file, and says whether there was any.
    async fn read(
        &mut self,
        tails: &mut [(Stream, Tail); 2],
        listener: &mut dyn Listener,
    ) -> anyhow::Result<bool> {
        let mut found = false;
        for (stream, tail) in tails {
            if let Some(lines) = tail.read().context("cannot read the job's output")? {
                self.pass_on(*stream, lines, listener).await;
                found = true;
            }
        }
        Ok(found)
    }

    async fn pass_on(&mut self, stream: Stream, lines: Vec<Line>, listener: &mut dyn Listener) {
        let mut none = 0;
        let logged = match (&mut self.logged, stream) {
            (Some((_, offsets)), Stream::Stdout) => &mut offsets.stdout,
            (Some((_, offsets)), Stream::Stderr) => &mut offsets.stderr,
            (None, _) => &mut none,
        };
        let mut said = Vec::new();
        for line in lines {
            listener.hear(stream, line.text, &mut said);
            if line.end <= *logged {
                said.clear();
            }
            *logged = line.end.max(*logged);
        }
        self.feed.log(listener.speaker(), said, self.logged).await;
    }
}

fn is_flooded(tails: &[(Stream, Tail); 2]) -> bool {
    tails.iter().map(|(_, tail)| tail.position).sum::<u64>() > MOST_OUTPUT_BYTES
}

pub async fn until(deadline: Option<Timestamp>) {
    match deadline {
        Some(deadline) => tokio::time::sleep(deadline.since(Timestamp::now())).await,
        None => std::future::pending().await,
    }
}
