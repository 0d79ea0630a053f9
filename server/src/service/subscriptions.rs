//! The `watch`, `logs` and `attach` subscriptions. Each is a view of the run's ledger.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;
use zeroshot_ledger::Decision;
use zeroshot_protocol::api::{
    Attach, Attached, Following, Logs, RunAttach, RunLogs, RunWatch, Subscription, Watch,
};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::ids::{Cursor, ExecutionId};
use zeroshot_protocol::status::{Activity, AttachEvent, LogEvent, RunStatus, WatchEvent};
use zeroshot_store::{Body, Entry, RunNumber, Selection, StoredRun};

use super::state::Service;
use crate::auth::{Authorized, Caller};
use crate::broadcaster::Reader;
use crate::metrics::GaugeGuard;
use crate::random::random_hex;

/// Counts a subscription against its key's limit and in the metrics, for as long as it is open.
struct SubscriptionPermit {
    _key_permit: OwnedSemaphorePermit,
    _gauge_guard: GaugeGuard,
}

/// A subscription's id, its result, and its events.
pub struct SubscriptionStream<S: Subscription> {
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
    _permit: SubscriptionPermit,
}

impl Service {
    pub async fn watch(
        self: Arc<Self>,
        caller: Authorized<RunWatch>,
        watch: Watch,
    ) -> Result<SubscriptionStream<RunWatch>, Error> {
        let run = self.find_run(&caller, &watch.run_id).await?;
        let result = following(&run.summary.run, watch.from_cursor.as_deref())?;
        let id = result.subscription_id.clone();
        let number = run.number;
        let header = run.into_portable().header;
        let reader = self
            .broadcaster
            .read(number, Selection::Statuses, result.at_cursor);
        let events = Events::new(
            self.subscription_permit(&caller)?,
            reader,
            move |entry, events| {
                if let Body::Status(status) = &entry.body {
                    events.push(WatchEvent {
                        subscription_id: id.clone(),
                        header: header.clone(),
                        cursor: entry.cursor,
                        status: status.clone(),
                    });
                }
                Flow::More
            },
        );
        Ok(SubscriptionStream {
            id: result.subscription_id.clone(),
            result,
            events,
        })
    }

    pub async fn logs(
        self: Arc<Self>,
        caller: Authorized<RunLogs>,
        logs: Logs,
    ) -> Result<SubscriptionStream<RunLogs>, Error> {
        let StoredRun {
            number, summary, ..
        } = self.find_run(&caller, &logs.run_id).await?;
        let result = following(&summary.run, logs.from_cursor.as_deref())?;
        if let Some(execution) = logs.execution {
            self.execution_decisions(number, execution).await?;
        }
        let id = result.subscription_id.clone();
        let from = result.at_cursor;
        let reader = self
            .broadcaster
            .read(number, Selection::Logs(logs.execution), from);
        let events = Events::new(
            self.subscription_permit(&caller)?,
            reader,
            move |entry, events| {
                if let Body::Logs(batch) = &entry.body {
                    let records = (entry.start().0 + 1..).map(Cursor).zip(&batch.records);
                    // A client can stop in the middle of an entry.
                    for (cursor, record) in records.filter(|(cursor, _)| *cursor > from) {
                        events.push(LogEvent {
                            subscription_id: id.clone(),
                            run_id: logs.run_id.clone(),
                            cursor,
                            timestamp: batch.at,
                            execution: batch.execution,
                            record: record.clone(),
                        });
                    }
                }
                Flow::More
            },
        );
        Ok(SubscriptionStream {
            id: result.subscription_id.clone(),
            result,
            events,
        })
    }

    pub async fn attach(
        self: Arc<Self>,
        caller: Authorized<RunAttach>,
        Attach { run_id, execution }: Attach,
    ) -> Result<SubscriptionStream<RunAttach>, Error> {
        let StoredRun {
            number, summary, ..
        } = self.find_run(&caller, &run_id).await?;
        let decisions = self.execution_decisions(number, execution).await?;
        if decisions.iter().any(ends_execution) {
            let message =
                format!("{execution} has finished; read its log with `zeroshot logs --execution`");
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
        let rest = Events::new(
            self.subscription_permit(&caller)?,
            reader,
            move |entry, events| {
                if let Body::Logs(batch) = &entry.body {
                    let texts = batch.records.iter().map(|record| record.message.clone());
                    events.extend(texts.map(|text| wrap(Activity::Output { text })));
                } else if ends_execution(entry) {
                    events.push(wrap(Activity::Settled));
                    return Flow::Done;
                }
                Flow::More
            },
        );
        Ok(SubscriptionStream {
            id: result.subscription_id.clone(),
            result,
            events: Events { first, ..rest },
        })
    }

    fn subscription_permit(&self, caller: &Caller) -> Result<SubscriptionPermit, Error> {
        Ok(SubscriptionPermit {
            _key_permit: caller.quota().acquire_subscription()?,
            _gauge_guard: self.metrics.subscribers.track(),
        })
    }

    /// Returns the decisions about an execution. Fails if the run has no such execution.
    async fn execution_decisions(
        &self,
        run: RunNumber,
        execution: ExecutionId,
    ) -> Result<Vec<Entry>, Error> {
        let selection = Selection::Decisions(Some(execution));
        let decisions = self
            .store
            .entries(run, selection, Cursor(0), u32::MAX)
            .await?;
        if decisions.is_empty() {
            let message =
                format!("the run has no {execution}; its status and log name the executions");
            return Err(Error::new(Code::NotFound, message));
        }
        Ok(decisions)
    }
}

/// Validates the cursor from which a client wants to follow a run, and gives the subscription an
/// id.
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

fn ends_execution(entry: &Entry) -> bool {
    matches!(entry.body, Body::Decision(Decision::FinishExecution { .. }))
}

#[derive(PartialEq)]
enum Flow {
    More,
    Done,
}

impl<E> Events<E> {
    fn new(
        permit: SubscriptionPermit,
        reader: Reader,
        convert: impl FnMut(&Entry, &mut Vec<E>) -> Flow + Send + 'static,
    ) -> Self {
        Self {
            reader: Some(reader),
            convert: Box::new(convert),
            first: None,
            _permit: permit,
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
