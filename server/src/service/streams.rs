//! The three subscriptions, each a view of the run's ledger.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;
use zeroshot_ledger::Decision;
use zeroshot_protocol::api::{
    Attach, Attached, Following, Logs, RunAttach, RunLogs, RunWatch, Subscription, Watch,
};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::ids::{Cursor, ExecutionId};
use zeroshot_protocol::status::{Activity, AttachEvent, LogEvent, RunStatus, WatchEvent};

use super::Service;
use crate::auth::{Authorized, Caller};
use crate::broadcaster::Reader;
use crate::metrics::Counted;
use crate::seal::random_hex;
use zeroshot_store::{Body, Entry, RunNumber, Selection, StoredRun};

type Place = (OwnedSemaphorePermit, Counted);

/// A subscription's id, its result, and its events.
pub struct Opened<S: Subscription> {
    pub id: String,
    pub result: S::Result,
    pub events: Events<S::Event>,
}

/// Adds the events for one entry to a batch.
type Convert<E> = Box<dyn FnMut(&Entry, &mut Vec<E>) -> Flow + Send>;

/// A subscription's events, in batches. Waiting for a batch and reading it are separate steps, so
/// that a subscriber holds no batch until it can send one.
pub struct Events<E> {
    /// `None` after the last event.
    reader: Option<Reader>,
    convert: Convert<E>,
    /// An event that comes before those of the ledger.
    first: Option<E>,
    _place: Place,
}

impl Service {
    pub async fn watch(
        self: Arc<Self>,
        caller: Authorized<RunWatch>,
        watch: Watch,
    ) -> Result<Opened<RunWatch>, Error> {
        let run = self.find(&caller, &watch.run_id).await?;
        let result = following(&run.summary.run, watch.from_cursor.as_deref())?;
        let (id, number, header) = (
            result.subscription_id.clone(),
            run.number,
            run.into_portable().header,
        );
        let reader = self
            .broadcaster
            .read(number, Selection::Statuses, result.at_cursor);
        let events = Events::new(self.place(&caller)?, reader, move |entry, events| {
            if let Body::Status(status) = &entry.body {
                let (subscription_id, header) = (id.clone(), header.clone());
                events.push(WatchEvent {
                    subscription_id,
                    header,
                    cursor: entry.cursor,
                    status: status.clone(),
                });
            }
            Flow::More
        });
        Ok(Opened {
            id: result.subscription_id.clone(),
            result,
            events,
        })
    }

    pub async fn logs(
        self: Arc<Self>,
        caller: Authorized<RunLogs>,
        logs: Logs,
    ) -> Result<Opened<RunLogs>, Error> {
        let StoredRun { number, summary } = self.find(&caller, &logs.run_id).await?;
        let result = following(&summary.run, logs.from_cursor.as_deref())?;
        if let Some(execution) = logs.execution {
            self.decisions_on(number, execution).await?;
        }
        let (id, from) = (result.subscription_id.clone(), result.at_cursor);
        let reader = self
            .broadcaster
            .read(number, Selection::Logs(logs.execution), from);
        let events = Events::new(self.place(&caller)?, reader, move |entry, events| {
            if let Body::Logs(batch) = &entry.body {
                let records = (entry.start().0 + 1..).map(Cursor).zip(&batch.records);
                // A client can stop in the middle of an entry.
                events.extend(records.filter(|(cursor, _)| *cursor > from).map(
                    |(cursor, record)| LogEvent {
                        subscription_id: id.clone(),
                        run_id: logs.run_id.clone(),
                        cursor,
                        timestamp: batch.at,
                        execution: batch.execution,
                        record: record.clone(),
                    },
                ));
            }
            Flow::More
        });
        Ok(Opened {
            id: result.subscription_id.clone(),
            result,
            events,
        })
    }

    pub async fn attach(
        self: Arc<Self>,
        caller: Authorized<RunAttach>,
        Attach { run_id, execution }: Attach,
    ) -> Result<Opened<RunAttach>, Error> {
        let StoredRun { number, summary } = self.find(&caller, &run_id).await?;
        if self
            .decisions_on(number, execution)
            .await?
            .iter()
            .any(settles)
        {
            let message =
                format!("{execution} has settled; read it with `zeroshot logs --execution`");
            return Err(Error::new(Code::Gone, message));
        }
        let id = random_hex::<8>();
        let result = Attached {
            subscription_id: id.clone(),
            run_id: run_id.clone(),
            execution,
        };
        let wrap = move |event| AttachEvent {
            subscription_id: id.clone(),
            run_id: run_id.clone(),
            execution,
            event,
        };
        let first = Some(wrap(Activity::Working));
        let reader = self.broadcaster.read(
            number,
            Selection::Execution(execution),
            summary.run.at_cursor,
        );
        let rest = Events::new(self.place(&caller)?, reader, move |entry, events| {
            if let Body::Logs(batch) = &entry.body {
                let texts = batch.records.iter().map(|record| record.message.clone());
                events.extend(texts.map(|text| wrap(Activity::Output { text })));
            } else if settles(entry) {
                events.push(wrap(Activity::Settled));
                return Flow::Done;
            }
            Flow::More
        });
        Ok(Opened {
            id: result.subscription_id.clone(),
            result,
            events: Events { first, ..rest },
        })
    }

    /// Held for as long as a subscription is open.
    fn place(&self, caller: &Caller) -> Result<Place, Error> {
        Ok((
            caller.quota().subscription()?,
            self.metrics.subscribers.count(),
        ))
    }

    async fn decisions_on(
        &self,
        run: RunNumber,
        execution: ExecutionId,
    ) -> Result<Vec<Entry>, Error> {
        let decisions = self
            .store
            .entries(
                run,
                Selection::Decisions(Some(execution)),
                Cursor(0),
                u32::MAX,
            )
            .await?;
        let message = format!("the run has no {execution}; its status and log name the executions");
        Some(decisions)
            .filter(|found| !found.is_empty())
            .ok_or_else(|| Error::new(Code::NotFound, message))
    }
}

fn following(run: &RunStatus, from: Option<&str>) -> Result<Following, Error> {
    let invalid = |problem: String| {
        Error::new(
            Code::CursorInvalid,
            format!("{problem}; use one that this run sent, or none"),
        )
    };
    let from = from
        .map(str::parse::<Cursor>)
        .transpose()
        .map_err(|error| invalid(error.to_string()))?;
    let at_cursor = from.unwrap_or_default();
    if at_cursor > run.at_cursor {
        return Err(invalid(format!(
            "the cursor {at_cursor} is past the run's last, {}",
            run.at_cursor
        )));
    }
    Ok(Following {
        subscription_id: random_hex::<8>(),
        run_id: run.header.run_id.clone(),
        at_cursor,
    })
}

fn settles(entry: &Entry) -> bool {
    matches!(entry.body, Body::Decision(Decision::FinishExecution { .. }))
}

#[derive(PartialEq)]
enum Flow {
    More,
    Done,
}

impl<E> Events<E> {
    fn new(
        place: Place,
        reader: Reader,
        convert: impl FnMut(&Entry, &mut Vec<E>) -> Flow + Send + 'static,
    ) -> Self {
        Self {
            reader: Some(reader),
            convert: Box::new(convert),
            first: None,
            _place: place,
        }
    }

    /// Waits until `read` need not wait for the run.
    pub async fn ready(&mut self) {
        if let Some(reader) = self.reader.as_mut().filter(|_| self.first.is_none()) {
            reader.ready().await;
        }
    }

    /// Returns the next batch, which may be empty, or `None` after the last.
    pub async fn read(&mut self) -> Result<Option<Vec<E>>, Error> {
        if let Some(first) = self.first.take() {
            return Ok(Some(vec![first]));
        }
        let Some(reader) = &mut self.reader else {
            return Ok(None);
        };
        let Some(entries) = reader.read().await? else {
            return Ok(None);
        };
        let mut events = Vec::new();
        if entries
            .iter()
            .any(|entry| (self.convert)(entry, &mut events) == Flow::Done)
        {
            self.reader = None;
        }
        Ok(Some(events))
    }
}
