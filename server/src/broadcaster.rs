//! Delivers committed ledger entries to subscribers: from memory if they keep up, and otherwise
//! from the store.
//!
//! A subscriber that stops reading holds one entry at most, and the writer never waits for it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::broadcast;
use zeroshot_protocol::ids::Cursor;
use zeroshot_store::{self as store, Body, Entry, RunNumber, Selection, Store};

use crate::metrics::Metrics;

const ENTRIES_IN_MEMORY: usize = 256;
const MAX_PAGE_ENTRIES: u32 = 64;
/// A page ends with the entry at which its log text reaches this size.
const MAX_PAGE_BYTES: u64 = 48 << 10;
/// The size of a reader's first page. Log entries are usually full, and a few of them fill a page.
const FIRST_PAGE_ENTRIES: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum StoreKind {
    /// A target's database, which other servers may write to.
    Shared,
    /// A local run's database, whose file can be copied once the run is seen to have finished.
    Local,
    /// A copy of a local run's database, to which nothing is ever added.
    Copy,
}

#[derive(Clone)]
pub struct LedgerBroadcaster {
    pub store: Store,
    pub kind: StoreKind,
    pub metrics: Arc<Metrics>,
    /// Only runs that somebody follows have a channel.
    channels: Arc<Mutex<HashMap<RunNumber, broadcast::Sender<Arc<Entry>>>>>,
}

impl LedgerBroadcaster {
    pub fn new(store: Store, kind: StoreKind, metrics: Arc<Metrics>) -> Self {
        Self {
            store,
            kind,
            metrics,
            channels: Arc::default(),
        }
    }

    /// Appends entries to a run's ledger, and then sends them to the run's subscribers.
    pub async fn commit(
        &self,
        run: RunNumber,
        owner: &str,
        entries: Vec<Entry>,
    ) -> Result<(), store::Error> {
        let committed = self.store.append(run, owner, &entries).await;
        if committed.is_ok() {
            entries.iter().for_each(|entry| self.metrics.observe(entry));
        }
        let ends =
            |entry: &Entry| matches!(&entry.body, Body::Status(status) if status.is_finished());
        if self.kind == StoreKind::Local && entries.last().is_some_and(ends) {
            // A failure is harmless, because the controller checkpoints again when it exits.
            let _ = self.store.checkpoint_wal().await;
        }
        let mut channels = self.channels.lock();
        if committed.is_err() {
            // The entries may have been committed anyway. Closing the channel makes its readers ask
            // the store.
            channels.remove(&run);
        } else if let Some(channel) = channels.get(&run) {
            for entry in entries {
                let _ = channel.send(Arc::new(entry));
            }
        }
        committed
    }

    /// Makes the readers of one run, or of all runs, read from the store, because another server
    /// has written to it.
    pub fn wake(&self, run: Option<RunNumber>) {
        match run {
            Some(run) => drop(self.channels.lock().remove(&run)),
            None => self.channels.lock().clear(),
        }
    }

    pub fn read(&self, run: RunNumber, selection: Selection, after: Cursor) -> Reader {
        Reader {
            broadcaster: self.clone(),
            run,
            selection,
            cursor: after,
            live: None,
            received: None,
            page_entries: FIRST_PAGE_ENTRIES,
            is_finished: false,
        }
    }

    fn subscribe(&self, run: RunNumber) -> Subscription {
        let mut channels = self.channels.lock();
        let channel = channels
            .entry(run)
            .or_insert_with(|| broadcast::Sender::new(ENTRIES_IN_MEMORY));
        Subscription {
            broadcaster: self.clone(),
            run,
            receiver: Some(channel.subscribe()),
        }
    }
}

struct Subscription {
    broadcaster: LedgerBroadcaster,
    run: RunNumber,
    receiver: Option<broadcast::Receiver<Arc<Entry>>>,
}

impl Subscription {
    /// Returns the next entry, or `None` if entries were missed.
    async fn next(&mut self) -> Option<Arc<Entry>> {
        self.receiver.as_mut()?.recv().await.ok()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut channels = self.broadcaster.channels.lock();
        self.receiver = None;
        if channels
            .get(&self.run)
            .is_some_and(|channel| channel.receiver_count() == 0)
        {
            channels.remove(&self.run);
        }
    }
}

/// Reads a run's selected entries in order, each once, and waits for more.
pub struct Reader {
    broadcaster: LedgerBroadcaster,
    run: RunNumber,
    selection: Selection,
    cursor: Cursor,
    /// Present while the reader has caught up with the store.
    live: Option<Subscription>,
    /// An entry from `live` that has not been read yet.
    received: Option<Arc<Entry>>,
    /// How many entries to ask the store for, judged by the size of the previous ones.
    page_entries: u32,
    is_finished: bool,
}

impl Reader {
    /// Returns one or more entries, or `None` once the run has finished and all were returned.
    pub async fn next(&mut self) -> Result<Option<Vec<Arc<Entry>>>, store::Error> {
        loop {
            self.ready().await;
            match self.read().await? {
                Some(entries) if entries.is_empty() => {}
                entries => return Ok(entries),
            }
        }
    }

    /// Waits until `read` need not wait for the run.
    pub async fn ready(&mut self) {
        while !self.is_finished
            && self.received.is_none()
            && let Some(live) = &mut self.live
        {
            let entry = live.next().await;
            self.received = self.take_live(entry);
        }
    }

    /// Returns the entries that are available, which may be none, or `None` after the run's last.
    pub async fn read(&mut self) -> Result<Option<Vec<Arc<Entry>>>, store::Error> {
        match self.received.take() {
            Some(entry) => Ok(Some(vec![entry])),
            None if self.is_finished => Ok(None),
            None => self.read_page().await.map(Some),
        }
    }

    fn take_live(&mut self, entry: Option<Arc<Entry>>) -> Option<Arc<Entry>> {
        let Some(entry) = entry.filter(|entry| entry.start() <= self.cursor) else {
            self.live = None;
            return None;
        };
        self.is_finished = matches!(&entry.body, Body::Status(status) if status.is_finished());
        let is_new = entry.cursor > self.cursor;
        self.cursor = self.cursor.max(entry.cursor);
        (is_new && self.selection.includes(&entry.body)).then_some(entry)
    }

    async fn read_page(&mut self) -> Result<Vec<Arc<Entry>>, store::Error> {
        // Subscribing before the head is read ensures that no entry falls between the two.
        let live = self.broadcaster.subscribe(self.run);
        let store = &self.broadcaster.store;
        let head = store::retry(|| store.head(self.run)).await?;
        let mut page = store::retry(|| {
            store.entries(self.run, self.selection, self.cursor, self.page_entries)
        })
        .await?;
        let mut has_more = page.len() == self.page_entries as usize;
        let mut bytes = 0;
        let last = page.iter().position(|entry| {
            bytes += entry.body.log_bytes();
            bytes >= MAX_PAGE_BYTES
        });
        self.page_entries = match last {
            Some(last) => {
                has_more = true;
                page.truncate(last + 1);
                page.len() as u32
            }
            None => MAX_PAGE_ENTRIES.min(2 * self.page_entries),
        };
        self.cursor = page.last().map_or(self.cursor, |last| last.cursor);
        if !has_more {
            self.cursor = self.cursor.max(head.cursor);
            self.is_finished = head.is_finished || self.broadcaster.kind == StoreKind::Copy;
            self.live = Some(live);
        }
        Ok(page.into_iter().map(Arc::new).collect())
    }
}
