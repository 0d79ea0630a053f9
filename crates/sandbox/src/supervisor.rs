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
pub(super) const ORDERS: &str = "orders.json";

const GRACE: Duration = Duration::from_secs(2);
const SWEEP_DELAY: Duration = Duration::from_millis(5);

#[derive(Serialize, Deserialize)]
pub(super) struct Orders {
    pub command: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub workspace: PathBuf,
    /// Whether what the command leaves running may stay until the order to stop.
    pub lingers: bool,
}

enum Event {
    Exited(i32),
    StopOrdered,
    NoChildren,
}

pub fn supervise(folder: &Path) -> io::Result<()> {
    process::setsid()?;
    platform::adopt_orphans()?;
    let orders: Orders = serde_json::from_slice(&fs::read(folder.join(ORDERS))?)?;
    fs::remove_file(folder.join(ORDERS))?;
    fs::write(folder.join(STARTED), "\n")?;
    let record = |status: i32| fs::write(folder.join(EXIT), format!("{status}\n"));
    let child = match spawn(folder, &orders) {
        Ok(child) => child,
        Err(error) => {
            fs::write(
                folder.join(STDERR),
                format!("cannot run {}: {error}\n", orders.command[0]),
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
        Ok(Event::Exited(0)) if orders.lingers => {
            record(0)?;
            // It stays even with nothing to look after: its life shows that the site is whole.
            match events.recv() {
                Ok(Event::StopOrdered) => sweep(&events),
                _ => drop(events.recv()),
            }
            return Ok(());
        }
        Ok(Event::Exited(status)) => status,
        _ => {
            let _ = process::kill_process_group(child, Signal::TERM);
            match events.recv_timeout(GRACE) {
                Ok(Event::Exited(status)) => status,
                _ => 128 + Signal::KILL.as_raw(),
            }
        }
    };
    if !cfg!(target_os = "linux") {
        let _ = process::kill_process_group(child, Signal::KILL);
    }
    sweep(&events);
    record(status)
}

fn spawn(folder: &Path, orders: &Orders) -> io::Result<Pid> {
    let append = |name| File::options().append(true).open(folder.join(name));
    let child = Command::new(&orders.command[0])
        .args(&orders.command[1..])
        .envs(&orders.environment)
        .current_dir(&orders.workspace)
        .stdin(File::open(folder.join(STDIN))?)
        .stdout(append(STDOUT)?)
        .stderr(append(STDERR)?)
        .process_group(0)
        .spawn()?;
    Ok(Pid::from_child(&child))
}

fn listen(child: Pid) -> Receiver<Event> {
    let (sender, events) = channel();
    let orders = sender.clone();
    thread::spawn(move || {
        io::stdin()
            .read(&mut [0])
            .map(|_| orders.send(Event::StopOrdered))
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
fn sweep(events: &Receiver<Event>) {
    loop {
        match events.recv_timeout(SWEEP_DELAY) {
            Ok(Event::NoChildren) | Err(RecvTimeoutError::Disconnected) => return,
            Ok(_) => {}
            Err(RecvTimeoutError::Timeout) => {
                platform::children()
                    .for_each(|child| _ = process::kill_process(child, Signal::KILL));
            }
        }
    }
}
