//! Queues a socket's outgoing messages, and bounds the memory that they take.
//!
//! A sender takes a `Slot` before it builds its messages, and the slot is free again once they are
//! written. A socket has few slots, so no more is built for a client that has stopped reading.
//! Large messages also draw on a budget that all sockets share. When that is used up, the sockets
//! that are not being read are closed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit, mpsc};

/// The most bytes of large messages that wait on all sockets together.
const MAX_UNSENT_BYTES: usize = 48 << 20;
/// Messages up to this size never wait for the shared budget, so other clients cannot delay them.
const MAX_SMALL_BYTES: usize = 16 << 10;
/// How long a write may take while the shared budget is used up.
const CONTENDED_WRITE_TIMEOUT: Duration = Duration::from_secs(2);

static BUDGET: Semaphore = Semaphore::const_new(MAX_UNSENT_BYTES);

/// Limits how many senders of one kind may have unwritten messages on a socket.
pub struct Slots(Arc<Semaphore>);

pub struct Slot {
    _permit: OwnedSemaphorePermit,
}

pub struct Outbox(mpsc::UnboundedSender<Unsent>);

/// The receiving end of an `Outbox`.
pub struct Queue(mpsc::UnboundedReceiver<Unsent>);

struct Unsent {
    messages: Vec<String>,
    _slot: Slot,
    _budget: Option<SemaphorePermit<'static>>,
}

pub fn channel() -> (Outbox, Queue) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Outbox(sender), Queue(receiver))
}

impl Slots {
    pub fn new(count: usize) -> Self {
        Self(Arc::new(Semaphore::new(count)))
    }

    pub async fn take(&self) -> Slot {
        let permit = self.0.clone().acquire_owned().await;
        Slot {
            _permit: permit.expect("the semaphore is never closed"),
        }
    }
}

impl Outbox {
    /// Queues the messages, or drops them if the socket has closed.
    pub async fn send(&self, slot: Slot, mut messages: Vec<String>) {
        messages.iter_mut().for_each(String::shrink_to_fit);
        let bytes = messages
            .iter()
            .map(String::len)
            .sum::<usize>()
            .min(MAX_UNSENT_BYTES);
        let mut budget = None;
        if bytes > MAX_SMALL_BYTES {
            tokio::select! {
                biased;
                () = self.closed() => return,
                permit = BUDGET.acquire_many(bytes as u32) => budget = permit.ok(),
            }
        }
        let _ = self.0.send(Unsent {
            messages,
            _slot: slot,
            _budget: budget,
        });
    }

    pub async fn closed(&self) {
        self.0.closed().await;
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

impl Queue {
    /// Writes messages until the `Outbox` is dropped, and then closes the socket.
    pub async fn write_to(
        mut self,
        mut socket: soketto::Sender<impl AsyncRead + AsyncWrite + Unpin>,
    ) -> anyhow::Result<()> {
        while let Some(unsent) = self.0.recv().await {
            let write = async {
                for message in &unsent.messages {
                    socket.send_text(message).await?;
                }
                if self.0.is_empty() {
                    socket.flush().await
                } else {
                    Ok(())
                }
            };
            tokio::select! {
                biased;
                written = write => written?,
                () = budget_runs_out() => anyhow::bail!("the client reads too slowly"),
            }
        }
        Ok(socket.close().await?)
    }
}

async fn budget_runs_out() {
    loop {
        tokio::time::sleep(CONTENDED_WRITE_TIMEOUT).await;
        // A sender that waits is given all the permits that are left.
        if BUDGET.available_permits() == 0 {
            return;
        }
    }
}
