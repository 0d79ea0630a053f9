//! The small detached process that runs one job, and leaves nothing of it behind.
//!
//! Agents start commands outside their own process group, so a group kill is not enough. As a
//! subreaper, the supervisor inherits every orphan, and kills until it has no child left.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};

use crate::job::{EXIT, STARTED, STDERR, STDIN, STDOUT};
use zeroshot_host::platform;

/// The hidden subcommand that must call `supervise` with its one argument.
pub const SUPERVISE: &str = "supervise";
pub(super) const CONFIG_FILE: &str = "orders.json";

const STOP_GRACE: Duration = Duration::from_secs(2);
const KILL_DELAY: Duration = Duration::from_millis(5);

#[derive(Serialize, Deserialize)]
pub(super) struct SupervisorConfig {
    pub command: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub workspace: PathBuf,
    /// Whether the processes that the command leaves running may stay until the job is stopped.
    #[serde(rename = "lingers")]
    pub keep_alive: bool,
}

enum Event {
    Exited(i32),
    StopRequested,
    NoChildren,
}

/// Runs the job whose files are in `directory`, and records its exit status there.
pub fn supervise(directory: &Path) -> io::Result<()> {
    process::setsid()?;
    platform::become_subreaper()?;
    let config: SupervisorConfig = serde_json::from_slice(&fs::read(directory.join(CONFIG_FILE))?)?;
    fs::remove_file(directory.join(CONFIG_FILE))?;
    fs::write(directory.join(STARTED), "\n")?;
    let record = |status: i32| fs::write(directory.join(EXIT), format!("{status}\n"));
    let child = match spawn(directory, &config) {
        Ok(child) => child,
        Err(error) => {
            fs::write(
                directory.join(STDERR),
                format!("cannot run {}: {error}\n", config.command[0]),
            )?;
            return record(if error.kind() == ErrorKind::NotFound {
                127
            } else {
                126
            });
        }
    };
    let events = listen(child);
    let status = match events.recv() {
        Ok(Event::Exited(0)) if config.keep_alive => {
            record(0)?;
            // The supervisor stays even without children, since its being alive shows that the
            // run's environment is intact.
            match events.recv() {
                Ok(Event::StopRequested) => kill_descendants(&events),
                _ => drop(events.recv()),
            }
            return Ok(());
        }
        Ok(Event::Exited(status)) => status,
        _ => {
            let _ = process::kill_process_group(child, Signal::TERM);
            match events.recv_timeout(STOP_GRACE) {
                Ok(Event::Exited(status)) => status,
                _ => 128 + Signal::KILL.as_raw(),
            }
        }
    };
    if !cfg!(target_os = "linux") {
        let _ = process::kill_process_group(child, Signal::KILL);
    }
    kill_descendants(&events);
    record(status)
}

fn spawn(directory: &Path, config: &SupervisorConfig) -> io::Result<Pid> {
    let append = |name| File::options().append(true).open(directory.join(name));
    let child = Command::new(&config.command[0])
        .args(&config.command[1..])
        .envs(&config.environment)
        .current_dir(&config.workspace)
        .stdin(File::open(directory.join(STDIN))?)
        .stdout(append(STDOUT)?)
        .stderr(append(STDERR)?)
        .process_group(0)
        .spawn()?;
    Ok(Pid::from_child(&child))
}

/// Starts the threads that report the child's exit and a request to stop.
fn listen(child: Pid) -> Receiver<Event> {
    let (sender, events) = channel();
    let stop_sender = sender.clone();
    thread::spawn(move || {
        io::stdin()
            .read(&mut [0])
            .map(|_| stop_sender.send(Event::StopRequested))
    });
    thread::spawn(move || reap(child, &sender));
    events
}

fn reap(child: Pid, events: &Sender<Event>) {
    loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == child => {
                let by_signal = status.terminating_signal().map(|signal| 128 + signal);
                let _ = events.send(Event::Exited(
                    status.exit_status().or(by_signal).unwrap_or(1),
                ));
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => return drop(events.send(Event::NoChildren)),
        }
    }
}

/// Kills the children, whose own children then become ours, until there are none.
fn kill_descendants(events: &Receiver<Event>) {
    loop {
        match events.recv_timeout(KILL_DELAY) {
            Ok(Event::NoChildren) | Err(RecvTimeoutError::Disconnected) => return,
            Ok(_) => {}
            Err(RecvTimeoutError::Timeout) => {
                platform::children()
                    .for_each(|child| _ = process::kill_process(child, Signal::KILL));
            }
        }
    }
}
