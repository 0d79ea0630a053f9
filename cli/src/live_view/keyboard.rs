//! Reads lines from the terminal without blocking the command's other work.

use std::io::{self, BufRead, IsTerminal, Write};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::io::ioctl_fionread;
use rustix::termios::{QueueSelector, tcflush, tcgetpgrp};
use tokio::sync::{Mutex, mpsc};

/// Nobody types a line this soon after the one before.
const PASTE_INTERVAL: Duration = Duration::from_millis(30);
/// A terminal cuts a line off a little above this length.
const MAX_LINE_BYTES: usize = 4080;
const MORE_PROMPT: &str = "Add more lines, or press Enter to send:";

struct Line {
    text: String,
    is_pasted: bool,
}

/// The typed lines. One thread reads them all, since a blocked read cannot be cancelled.
static LINES: LazyLock<Mutex<mpsc::UnboundedReceiver<Line>>> = LazyLock::new(|| {
    let (sender, receiver) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let (mut last_read, mut had_more) = (Instant::now(), false);
        let mut lines = io::stdin().lock().split(b'\n').map_while(Result::ok);
        lines.try_for_each(|line| {
            // On a busy machine, this thread may read a pasted line late.
            let is_pasted = had_more || last_read.elapsed() < PASTE_INTERVAL;
            had_more = ioctl_fionread(io::stdin()).is_ok_and(|unread| unread > 0);
            last_read = Instant::now();
            let text = String::from_utf8_lossy(&line).trim_end().into();
            sender.send(Line { text, is_pasted })
        })
    });
    Mutex::new(receiver)
});

/// Returns true if a person can type. A command in the background would be stopped by a read.
pub fn is_available() -> bool {
    io::stdin().is_terminal() && tcgetpgrp(io::stdin()) == Ok(rustix::process::getpgrp())
}

/// Shows the prompt, and returns the line that is typed after it, or `None` at the end of the input.
pub async fn read_line(prompt: &str) -> io::Result<Option<String>> {
    // What was typed earlier was not meant for this prompt.
    tcflush(io::stdin(), QueueSelector::IFlush)?;
    let mut lines = LINES.lock().await;
    while lines.try_recv().is_ok() {}
    write!(io::stdout(), "{prompt} ")?;
    io::stdout().flush()?;
    Ok(lines.recv().await.map(|line| line.text))
}

/// Returns the `first` line with those that follow it, up to an empty line that is not a part of a
/// pasted text. Returns `None` if the input ends first.
pub async fn read_more(first: &str) -> io::Result<Option<String>> {
    writeln!(io::stdout(), "{MORE_PROMPT}")?;
    let mut text = first.to_owned();
    let mut lines = LINES.lock().await;
    while let Some(line) = lines.recv().await {
        if line.text.is_empty() && !line.is_pasted {
            if text.lines().any(|line| line.len() > MAX_LINE_BYTES) {
                return Err(io::Error::other(
                    "the terminal has cut off a long line, so nothing was sent; give the words to \
                     `zeroshot continue` or `zeroshot reject`",
                ));
            }
            return Ok(Some(text));
        }
        text += "\n";
        text += &line.text;
    }
    Ok(None)
}
