//! Reads a line from the terminal without blocking the command's other work.

use std::io::{self, BufRead, IsTerminal, Write};
use std::sync::LazyLock;

use rustix::termios::{QueueSelector, tcflush, tcgetpgrp};
use tokio::sync::{Mutex, mpsc};

/// The typed lines. One thread reads them all, since a blocked read cannot be called off.
static LINES: LazyLock<Mutex<mpsc::UnboundedReceiver<String>>> = LazyLock::new(|| {
    let (sender, receiver) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let mut lines = io::stdin().lock().split(b'\n').map_while(Result::ok);
        lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).trim().into()))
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
    Ok(lines.recv().await)
}
