//! Follows a started job to its end: output to the log, and a stop when it is due.
//!
//! It always reads from the start, so that a listener sees the whole output after a restart too,
//! and logs only what lies past the offsets already committed. Times come from the job's files,
//! so they hold across a restart as well.

use std::cmp::Ordering;
use std::convert::Infallible;
use std::pin::pin;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use zeroshot_ledger::{Fact, Offsets, TurnId, UsageReport};
use zeroshot_protocol::approval::AnsweringAgent;
use zeroshot_protocol::status::{Level, Speaker};

use super::limits::Limits;
use crate::ExecutorFactory;
use crate::feed::EventSink;
use zeroshot_sandbox::job::{EXIT, Exit, Job, Role, STARTED, STDERR, STDOUT, recorded_exit};
use zeroshot_sandbox::output::LogLine;
use zeroshot_sandbox::output::{Line, Tail};
use zeroshot_sandbox::output::{OutputParser, Stream};

/// Raw output stays on disk until its job ends.
const MAX_OUTPUT_BYTES: u64 = 4 << 30;
/// A stop does not wait for more unread output than this.
const MAX_BACKLOG_BYTES: u64 = 1 << 20;
/// How long the start of a line waits for its end, before it is logged alone.
const SPEECH_DELAY: Duration = Duration::from_millis(500);
/// While more keeps coming, less than this would make a log of scraps.
const MIN_EARLY_BYTES: usize = 80;
pub const FLOODED: &str = "it wrote more than 4 GiB of output";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// By itself, or because the listener had heard enough.
    Exited(Exit),
    TimedOut,
    FellSilent,
    Cancelled,
    Flooded,
    /// Its files may be cut short, whatever its status says.
    DiskWasFull,
}

pub struct Follower<'a> {
    pub runner: &'a ExecutorFactory,
    pub feed: &'a EventSink,
    pub job: &'a Job,
    pub timeout: Option<Duration>,
    /// How long it may write nothing.
    pub silence: Option<Duration>,
    pub cancel: &'a CancellationToken,
    pub turn: Option<TurnId>,
    /// How much of the output is in the log already.
    pub logged: &'a mut Offsets,
    /// Whose usage the listener counts.
    pub agent: Option<&'a AnsweringAgent>,
}

type Tails = [(Stream, Tail); 2];

impl Follower<'_> {
    /// Returns how the job ended, and how long it ran.
    pub async fn follow(
        mut self,
        listener: &mut dyn OutputParser,
    ) -> anyhow::Result<(End, Duration)> {
        let (job, sandbox) = (self.job, &self.runner.sandbox);
        let started_at = job.written_at(STARTED).unwrap_or_else(SystemTime::now);
        let open = |name| Tail::open(&job.file(name)).context("cannot read the job's output");
        let mut tails = [
            (Stream::Stdout, open(STDOUT)?),
            (Stream::Stderr, open(STDERR)?),
        ];
        let limits = Limits {
            job,
            started_at,
            timeout: self.timeout,
            silence: self.silence,
        };
        let (order_stop, stop_ordered) = oneshot::channel();
        let enforcing = enforce(self.runner, &limits, self.cancel, order_stop);
        let watched = tokio::select! {
            biased;
            watched = self.watch(&mut tails, listener, stop_ordered) => watched?,
            never = enforcing => match never {},
        };
        let end = match watched {
            Some(end @ End::Exited(_)) => end,
            Some(end) => sandbox.stop(job).await.map(|()| end)?,
            None => End::Exited(sandbox.stop(job).await.and(sandbox.wait(job).await)?),
        };
        let is_flooded = self.is_flooded();
        let is_wanted = matches!(end, End::Exited(_)) && !is_flooded;
        self.drain(
            &mut tails,
            listener,
            if is_wanted {
                u64::MAX
            } else {
                MAX_BACKLOG_BYTES
            },
        )
        .await?;
        self.say_early(listener, true).await;
        // It may have ended while no server was watching, before its limit or after.
        let ended_at = job.written_at(EXIT).unwrap_or_else(SystemTime::now);
        let end = match (end, limits.next()) {
            (End::Cancelled, _) => end,
            _ if self.runner.disk.was_full_since(started_at) => End::DiskWasFull,
            (End::Exited(Exit::Lost), _) => end,
            _ if is_flooded => End::Flooded,
            (_, Some((due, overdue))) if ended_at > due => overdue,
            _ => end,
        };
        match end {
            End::DiskWasFull => self.runner.suspects.note_loss(&job.run, started_at),
            _ => self.runner.suspects.forget(&job.run),
        }
        Ok((end, ended_at.duration_since(started_at).unwrap_or_default()))
    }

    /// Passes output on until the job ends or must be stopped.
    async fn watch(
        &mut self,
        tails: &mut Tails,
        listener: &mut dyn OutputParser,
        mut stop_ordered: oneshot::Receiver<Option<End>>,
    ) -> anyhow::Result<Option<End>> {
        let job = self.job;
        let watch = self
            .runner
            .watcher
            .watch(&job.folder)
            .context("cannot watch the job's output")?;
        let mut exited = pin!(self.runner.sandbox.wait(job));
        let (mut is_behind, mut used) = (true, None);
        // When to log an unfinished line, and how far the output had come when that was set.
        let mut speech_due: Option<(Instant, u64)> = None;
        loop {
            tokio::select! {
                biased;
                end = &mut stop_ordered => return Ok(end?),
                exit = &mut exited => return Ok(Some(End::Exited(exit?))),
                () = sleep(speech_due.map(|(due, _)| due.saturating_duration_since(Instant::now()))), if !is_behind => {
                    let is_paused = speech_due.take().is_some_and(|(_, position)| position == self.logged.stdout);
                    self.say_early(listener, is_paused).await;
                    if is_paused {
                        continue;
                    }
                }
                () = watch.changed() => {}
                () = tokio::task::yield_now(), if is_behind => {}
            }
            is_behind = self.read(tails, listener).await?;
            self.tell_usage(listener, &mut used).await;
            let is_speaking = listener
                .speech()
                .is_some_and(|speech| !speech.unsaid().is_empty());
            let due = speech_due.unwrap_or((Instant::now() + SPEECH_DELAY, self.logged.stdout));
            speech_due = is_speaking.then_some(due);
            if is_behind && self.is_flooded() {
                return Ok(Some(End::Flooded));
            }
            if listener.should_stop_job() {
                return Ok(None);
            }
            // The hook's own process is done, and its sandbox lives on for the services.
            if job.role == Role::Startup
                && let Some(exit) = recorded_exit(&job.folder)
            {
                return Ok(Some(End::Exited(exit)));
            }
        }
    }

    /// Reads up to `max_bytes` of what each file holds now, and no more: a service may go on writing.
    async fn drain(
        &mut self,
        tails: &mut Tails,
        listener: &mut dyn OutputParser,
        max_bytes: u64,
    ) -> anyhow::Result<()> {
        for ((stream, tail), name) in tails.iter_mut().zip([STDOUT, STDERR]) {
            let length = self.length(name);
            let last = length.min(tail.position.saturating_add(max_bytes));
            while tail.position < last
                && let Some(lines) = tail.read().context("cannot read the job's output")?
            {
                self.pass_on(*stream, lines, listener).await;
                tokio::task::yield_now().await;
            }
            if tail.position < length {
                let mark = LogLine::new(
                    Level::Error,
                    "[cut] It was stopped, and the rest of its output is left out.",
                );
                self.log(Speaker::Engine, vec![mark]).await;
            } else {
                self.pass_on(*stream, tail.rest().into_iter().collect(), listener)
                    .await;
            }
        }
        Ok(())
    }

    fn is_flooded(&self) -> bool {
        self.length(STDOUT).saturating_add(self.length(STDERR)) > MAX_OUTPUT_BYTES
    }

    fn length(&self, name: &str) -> u64 {
        self.job
            .file(name)
            .metadata()
            .map_or(0, |metadata| metadata.len())
    }

    /// Passes on one chunk of each file, and says whether there was any.
    async fn read(
        &mut self,
        tails: &mut Tails,
        listener: &mut dyn OutputParser,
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

    async fn pass_on(&mut self, stream: Stream, lines: Vec<Line>, listener: &mut dyn OutputParser) {
        let mut said = Vec::new();
        for line in lines {
            listener.on_line(stream, line.text, &mut said);
            let (logged, speech) = match stream {
                Stream::Stdout => (&mut self.logged.stdout, listener.speech()),
                Stream::Stderr => (&mut self.logged.stderr, None),
            };
            match (line.end.cmp(logged), speech) {
                (Ordering::Equal, Some(speech)) => speech.said = self.logged.text,
                (Ordering::Greater, Some(speech)) => self.logged.text = speech.said,
                _ => {}
            }
            if line.end <= *logged {
                said.clear();
            }
            *logged = line.end.max(*logged);
        }
        self.log(listener.speaker(), said).await;
    }

    /// Logs as much of an unfinished line as can be no part of a secret.
    async fn say_early(&mut self, listener: &mut dyn OutputParser, is_paused: bool) {
        let Some(speech) = listener.speech() else {
            return;
        };
        if !is_paused && speech.unsaid().len() < MIN_EARLY_BYTES {
            return;
        }
        let said = speech.say(self.feed.last_break(speech.unsaid(), is_paused));
        self.logged.text = speech.said;
        self.log(listener.speaker(), vec![said]).await;
    }

    async fn log(&self, speaker: Speaker, said: Vec<LogLine>) {
        self.feed
            .log(speaker, said, self.turn.map(|turn| (turn, *self.logged)))
            .await;
    }

    async fn tell_usage(&self, listener: &mut dyn OutputParser, told: &mut Option<UsageReport>) {
        if let (Some(turn), Some(agent), Some(usage_report)) =
            (self.turn, self.agent, listener.usage())
            && told.replace(usage_report) != Some(usage_report)
        {
            self.feed
                .tell(Fact::Used {
                    execution: turn.execution,
                    agent: agent.clone(),
                    usage_report,
                })
                .await;
        }
    }
}

/// Stops the job when it is cancelled, a limit has passed or the disk is full. This runs beside the
/// reading of output, which blocks for as long as the store is down.
async fn enforce(
    runner: &ExecutorFactory,
    limits: &Limits<'_>,
    cancel: &CancellationToken,
    order_stop: oneshot::Sender<Option<End>>,
) -> Infallible {
    let end = tokio::select! {
        biased;
        () = cancel.cancelled() => Some(End::Cancelled),
        () = runner.disk.filled.notified() => Some(End::DiskWasFull),
        end = limits.passed() => end,
    };
    let _ = order_stop.send(end);
    // A reader that is not blocked takes the order now, and stops the job itself.
    tokio::task::yield_now().await;
    // The reader repeats this when it goes on, and reports any error.
    let _ = runner.sandbox.stop(limits.job).await;
    std::future::pending().await
}

/// For ever, if there is no duration.
async fn sleep(duration: Option<Duration>) {
    match duration {
        Some(duration) => tokio::time::sleep(duration).await,
        None => std::future::pending().await,
    }
}
