//! Keeps a run's engine and its ledger in step.

use std::collections::HashMap;
use std::sync::Arc;

use zeroshot_engine::run::Run;
use zeroshot_protocol::ids::Cursor;
use zeroshot_protocol::ledger::{Fact, LogBatch, Offsets, TurnId};
use zeroshot_protocol::status::{Record, Status};
use zeroshot_protocol::time::Timestamp;
use zeroshot_runner::Progress;

use super::{Crew, narration};
use crate::store::{self, Body, Entry, RunNumber, Selection, Work};

/// A subscriber holds a page of entries in memory, so each is kept small.
const LOG_ENTRY_BYTES: usize = 16 << 10;
const RECORD_OVERHEAD_BYTES: usize = 48;

pub struct Journal {
    crew: Arc<Crew>,
    run: RunNumber,
    engine: Run,
    head: Cursor,
    status: Status,
    image: Option<String>,
    asks_for_global_agents: bool,
}

impl Journal {
    pub async fn replay(
        crew: Arc<Crew>,
        run: RunNumber,
        work: &Work,
    ) -> Result<Self, store::Error> {
        let facts = match work.head {
            Cursor(0) => Vec::new(),
            _ => crew.hub.store.entries(run, Selection::Facts, Cursor(0), u32::MAX).await?,
        };
        let admitted = &work.definition.admitted;
        let mut journal = Self {
            crew,
            run,
            engine: Run::new(admitted.clone()),
            head: work.head,
            status: work.status.clone(),
            image: None,
            asks_for_global_agents: admitted.plan().asks_for_global_agents(),
        };
        for entry in facts {
            if let Body::Fact(fact) = entry.body {
                journal.apply(entry.at, fact);
            }
        }
        Ok(journal)
    }

    pub fn engine(&self) -> &Run {
        &self.engine
    }

    pub fn image(&self) -> Option<String> {
        self.image.clone()
    }

    /// How much of each live turn's output is in the log.
    pub async fn logged(&self) -> Result<HashMap<TurnId, Offsets>, store::Error> {
        let mut logged = HashMap::new();
        for turn in self.engine.turns() {
            logged.insert(turn.id, self.crew.hub.store.logged(self.run, turn.id).await?);
        }
        Ok(logged)
    }

    /// Commits the progress with all that follows from it. After an error the engine is ahead of
    /// the ledger, and the journal must be replayed.
    pub async fn commit(
        &mut self,
        progress: impl IntoIterator<Item = Progress>,
    ) -> Result<(), store::Error> {
        let at = Timestamp::now();
        let mut bodies = Vec::new();
        for progress in progress {
            match progress {
                Progress::Logs(batch) => bodies.extend(split(batch)),
                Progress::Fact(fact) => bodies.extend(self.apply(at, fact)),
            }
        }
        if bodies.is_empty() {
            return Ok(());
        }
        let status = self.engine.status();
        if status != self.status {
            self.status = status.clone();
            bodies.push(Body::Status(status));
        }
        let entries = bodies.into_iter().map(|body| {
            self.head.0 += body.length();
            Entry { cursor: self.head, at, body }
        });
        let entries = entries.collect();
        self.crew.hub.commit(self.run, &self.crew.server_id, entries).await
    }

    /// The fact, the decisions that follow, and the log's words for them.
    fn apply(&mut self, at: Timestamp, fact: Fact) -> Vec<Body> {
        let decisions = self.engine.apply(at, &fact);
        let mut bodies = Vec::new();
        match &fact {
            Fact::Prepared(prepared) => self.image.clone_from(&prepared.image),
            Fact::Claimed if self.asks_for_global_agents => {
                bodies.extend(split(narration::no_global_agents(at)))
            }
            _ => {}
        }
        bodies.push(Body::Fact(fact));
        for decision in decisions {
            // Before the decision, so that whoever is attached hears it before the execution settles.
            bodies.extend(split(narration::of(at, &decision)));
            bodies.push(Body::Decision(decision));
        }
        bodies
    }
}

fn split(mut batch: LogBatch) -> Vec<Body> {
    let mut parts: Vec<Vec<Record>> = Vec::new();
    let mut bytes = 0;
    for record in std::mem::take(&mut batch.records) {
        bytes += record.message.len() + RECORD_OVERHEAD_BYTES;
        match parts.last_mut() {
            Some(part) if bytes <= LOG_ENTRY_BYTES => part.push(record),
            _ => {
                bytes = record.message.len();
                parts.push(vec![record]);
            }
        }
    }
    parts.into_iter().map(|records| Body::Logs(LogBatch { records, ..batch.clone() })).collect()
}
