//! Follows a started job to its end: passes its output to the log, and stops it at a limit.
//!
//! The output is always read from its start, so that the parser sees all of it after a restart too.
//! Only what lies past the committed offsets is logged.

use std::cmp::Ordering;
use std::convert::Infallible;
use std::pin::pin;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use zeroshot_error::{Context, Error, Result};
use zeroshot_ledger::{Fact, Offsets, TurnId, UsageReport};
use zeroshot_protocol::approval::AnsweringAgent;
use zeroshot_protocol::status::{Level, Speaker};
use zeroshot_sandbox::job::{EXIT, Exit, Job, Role, STARTED, STDERR, STDOUT, recorded_exit};
use zeroshot_sandbox::output::{Line, LogLine, OutputParser, Stream, Tail};

use super::limits::{Termination, TimeLimits};
use crate::context::RunContext;

/// Raw output stays on disk until its job ends.
const MAX_OUTPUT_BYTES: u64 = 4 << 30;
pub const OUTPUT_LIMIT_MESSAGE: &str = "it wrote more than 4 GiB of output";
/// A stop does not wait for more unread output than this.
const MAX_BACKLOG_BYTES: u64 = 1 << 20;
/// How long the start of a line waits for its end before it is logged alone.
const PARTIAL_LINE_DELAY: Duration = Duration::from_millis(500);
/// While more text keeps coming, less than this is not worth a log record of its own.
const MIN_PARTIAL_LINE_BYTES: usize = 80;
const UNREADABLE: &str = "cannot read the job's output";

pub struct Follower<'a> {
    pub run: &'a RunContext,
    pub job: &'a Job,
    pub timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    pub cancel: &'a CancellationToken,
    pub turn: Option<TurnId>,
    /// How much of the output is in the log already.
    pub logged: &'a mut Offsets,
    /// The agent whose usage the parser counts, unless the model proxy does that.
    pub agent: Option<&'a AnsweringAgent>,
}

type Tails = [(Stream, Tail); 2];

/// When to log an unfinished line, and how far the output had come when that time was set.
#[derive(Clone, Copy)]
struct PartialLineTimer {
    due: Instant,
    position: u64,
}

impl Follower<'_> {
    /// Returns how the job ended, and how long it ran.
    pub async fn follow(
        mut self,
        parser: &mut dyn OutputParser,
    ) -> Result<(Termination, Duration)> {
        let job = self.job;
        let sandbox = self.run.sandbox();
        let open = |name| Tail::open(&job.file(name)).context(UNREADABLE);
        let mut tails = [
            (Stream::Stdout, open(STDOUT)?),
            (Stream::Stderr, open(STDERR)?),
        ];
        let limits = TimeLimits {
            job,
            started_at: job.written_at(STARTED).unwrap_or_else(SystemTime::now),
            timeout: self.timeout,
            idle_timeout: self.idle_timeout,
        };
        let (request_stop, stop_requested) = oneshot::channel();
        let enforcing = enforce_limits(self.run, &limits, self.cancel, request_stop);
        let seen = tokio::select! {
            biased;
            seen = self.watch(&mut tails, parser, stop_requested) => seen?,
            never = enforcing => match never {},
        };
        let termination = match seen {
            Some(exited @ Termination::Exited(_)) => exited,
            Some(other) => sandbox.stop(job).await.map(|()| other)?,
            None => Termination::Exited(sandbox.stop(job).await.and(sandbox.wait(job).await)?),
        };
        let has_exited = matches!(termination, Termination::Exited(_));
        let max_bytes = if has_exited && !self.is_over_output_limit() {
            u64::MAX
        } else {
            MAX_BACKLOG_BYTES
        };
        self.drain(&mut tails, parser, max_bytes).await?;
        self.log_partial_line(parser, true).await;
        Ok(self.conclude(termination, &limits))
    }

    /// Corrects how the job ended from its files. It may have ended while no server was watching,
    /// before or after a deadline.
    fn conclude(&self, seen: Termination, limits: &TimeLimits) -> (Termination, Duration) {
        let machine = &self.run.machine;
        let ended_at = self.job.written_at(EXIT).unwrap_or_else(SystemTime::now);
        let termination = match (seen, limits.next_deadline()) {
            (Termination::Cancelled, _) => seen,
            _ if machine.disk.was_full_since(limits.started_at) => Termination::DiskWasFull,
            (Termination::Exited(Exit::Lost), _) => seen,
            _ if self.is_over_output_limit() => Termination::OutputLimit,
            (_, Some((deadline, overdue))) if ended_at > deadline => overdue,
            _ => seen,
        };
        if termination == Termination::DiskWasFull {
            let suspects = &machine.disk_suspects;
            suspects.record_loss(&self.job.run, limits.started_at);
        } else {
            machine.disk_suspects.forget(&self.job.run);
        }
        let duration = ended_at.duration_since(limits.started_at);
        (termination, duration.unwrap_or_default())
    }

    /// Passes output on until the job ends or must be stopped. Returns `None` if the job is done,
    /// and only has to be stopped to get its exit status.
    async fn watch(
        &mut self,
        tails: &mut Tails,
        parser: &mut dyn OutputParser,
        mut stop_requested: oneshot::Receiver<Option<Termination>>,
    ) -> Result<Option<Termination>> {
        let job = self.job;
        let watch = self.run.machine.watcher.watch(&job.directory);
        let watch = watch
            .map_err(Error::permanent)
            .context("cannot watch the job's output")?;
        let mut exited = pin!(self.run.sandbox().wait(job));
        let mut has_unread_output = true;
        let mut reported_usage = None;
        let mut timer: Option<PartialLineTimer> = None;
        loop {
            tokio::select! {
                biased;
                termination = &mut stop_requested => return termination.map_err(Error::permanent),
                exit = &mut exited => return Ok(Some(Termination::Exited(exit?))),
                () = sleep_until(timer), if !has_unread_output => {
                    let position = timer.take().map(|timer| timer.position);
                    let is_paused = position == Some(self.logged.stdout);
                    self.log_partial_line(parser, is_paused).await;
                    if is_paused {
                        continue;
                    }
                }
                () = watch.changed() => {}
                () = tokio::task::yield_now(), if has_unread_output => {}
            }
            has_unread_output = self.read_chunk(tails, parser).await?;
            self.report_usage(parser, &mut reported_usage).await;
            let buffer = parser.line_buffer();
            let has_partial_line = buffer.is_some_and(|buffer| !buffer.pending().is_empty());
            timer = has_partial_line.then(|| {
                timer.unwrap_or(PartialLineTimer {
                    due: Instant::now() + PARTIAL_LINE_DELAY,
                    position: self.logged.stdout,
                })
            });
            if has_unread_output && self.is_over_output_limit() {
                return Ok(Some(Termination::OutputLimit));
            }
            if parser.should_stop_job() {
                return Ok(None);
            }
            // A `startup` job stays alive for its services after the hook itself has exited.
            if job.role == Role::Startup
                && let Some(exit) = recorded_exit(&job.directory)
            {
                return Ok(Some(Termination::Exited(exit)));
            }
        }
    }

    /// Reads up to `max_bytes` of what each file holds now. A service may still be writing more.
    async fn drain(
        &mut self,
        tails: &mut Tails,
        parser: &mut dyn OutputParser,
        max_bytes: u64,
    ) -> Result<()> {
        for ((stream, tail), name) in tails.iter_mut().zip([STDOUT, STDERR]) {
            let length = self.file_length(name);
            let last = length.min(tail.position.saturating_add(max_bytes));
            while tail.position < last
                && let Some(lines) = tail.read().context(UNREADABLE)?
            {
                self.parse_and_log(*stream, lines, parser).await;
                tokio::task::yield_now().await;
            }
            if tail.position < length {
                let notice = "[cut] It was stopped, and the rest of its output is left out.";
                let notice = LogLine::new(Level::Error, notice);
                self.log(Speaker::Engine, vec![notice]).await;
            } else {
                let last_line = Vec::from_iter(tail.rest());
                self.parse_and_log(*stream, last_line, parser).await;
            }
        }
        Ok(())
    }

    /// Passes on one chunk of each file, and returns whether there was any.
    async fn read_chunk(
        &mut self,
        tails: &mut Tails,
        parser: &mut dyn OutputParser,
    ) -> Result<bool> {
        let mut found = false;
        for (stream, tail) in tails {
            if let Some(lines) = tail.read().context(UNREADABLE)? {
                self.parse_and_log(*stream, lines, parser).await;
                found = true;
            }
        }
        Ok(found)
    }

    async fn parse_and_log(
        &mut self,
        stream: Stream,
        lines: Vec<Line>,
        parser: &mut dyn OutputParser,
    ) {
        let mut log = Vec::new();
        for line in lines {
            parser.on_line(stream, line.text, &mut log);
            let (logged, buffer) = match stream {
                Stream::Stdout => (&mut self.logged.stdout, parser.line_buffer()),
                Stream::Stderr => (&mut self.logged.stderr, None),
            };
            match (line.end.cmp(logged), buffer) {
                // Reading has caught up with an earlier server, which logged this much of the line.
                (Ordering::Equal, Some(buffer)) => buffer.logged_bytes = self.logged.text,
                (Ordering::Greater, Some(buffer)) => self.logged.text = buffer.logged_bytes,
                _ => {}
            }
            if line.end <= *logged {
                log.clear();
            }
            *logged = line.end.max(*logged);
        }
        self.log(parser.speaker(), log).await;
    }

    /// Logs as much of an unfinished line as cannot be the start of a secret.
    async fn log_partial_line(&mut self, parser: &mut dyn OutputParser, is_paused: bool) {
        let Some(buffer) = parser.line_buffer() else {
            return;
        };
        let pending = buffer.pending();
        if !is_paused && pending.len() < MIN_PARTIAL_LINE_BYTES {
            return;
        }
        let length = self.run.events.safe_prefix_length(pending, is_paused);
        let line = buffer.take_pending(length);
        self.logged.text = buffer.logged_bytes;
        self.log(parser.speaker(), vec![line]).await;
    }

    async fn log(&self, speaker: Speaker, lines: Vec<LogLine>) {
        let read = self.turn.map(|turn| (turn, *self.logged));
        self.run.events.log(speaker, lines, read).await;
    }

    /// Reports the agent's usage if it has changed.
    async fn report_usage(
        &self,
        parser: &mut dyn OutputParser,
        reported: &mut Option<UsageReport>,
    ) {
        if let Some(turn) = self.turn
            && let Some(agent) = self.agent
            && let Some(usage_report) = parser.usage()
            && reported.replace(usage_report) != Some(usage_report)
        {
            let fact = Fact::UsageReported {
                execution: turn.execution,
                agent: self.run.events.answering_agent(agent, parser.model()),
                usage_report,
            };
            self.run.events.emit_fact(fact).await;
        }
    }

    fn is_over_output_limit(&self) -> bool {
        let stdout = self.file_length(STDOUT);
        stdout.saturating_add(self.file_length(STDERR)) > MAX_OUTPUT_BYTES
    }

    fn file_length(&self, name: &str) -> u64 {
        let metadata = self.job.file(name).metadata();
        metadata.map_or(0, |metadata| metadata.len())
    }
}

/// Stops the job when it is cancelled, a deadline has passed or the disk is full. This runs beside
/// the reading of output, which blocks for as long as the database is down.
async fn enforce_limits(
    run: &RunContext,
    limits: &TimeLimits<'_>,
    cancel: &CancellationToken,
    request_stop: oneshot::Sender<Option<Termination>>,
) -> Infallible {
    let termination = tokio::select! {
        biased;
        () = cancel.cancelled() => Some(Termination::Cancelled),
        () = run.machine.disk.filled.notified() => Some(Termination::DiskWasFull),
        termination = limits.wait_for_deadline() => termination,
    };
    let _ = request_stop.send(termination);
    // A reader that is not blocked takes the request now, and stops the job itself.
    tokio::task::yield_now().await;
    // A blocked reader repeats this call when it continues, and reports any error.
    let _ = run.sandbox().stop(limits.job).await;
    std::future::pending().await
}

/// Waits until the timer is due, or for ever if there is none.
async fn sleep_until(timer: Option<PartialLineTimer>) {
    match timer {
        Some(timer) => tokio::time::sleep_until(timer.due.into()).await,
        None => std::future::pending().await,
    }
}
