//! One row of a run's ledger.

use serde::{Deserialize, Serialize};
use sqlx::Row;
use sqlx::any::AnyRow;
use zeroshot_ledger::{Artifact, Decision, Fact, LogBatch, Patch};
use zeroshot_protocol::delivery::Delivered;
use zeroshot_protocol::ids::{Cursor, ExecutionId};
use zeroshot_protocol::inbox::Request;
use zeroshot_protocol::json;
use zeroshot_protocol::network::RunNetwork;
use zeroshot_protocol::receipt::Envelope;
use zeroshot_protocol::status::{Parked, Status};
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::Usage;

use super::columns::{cursor_column, json_column};
use super::commands::Reply;
use super::error::Error;

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    /// The entry's cursor. In a batch of log records, it is the cursor of the last record.
    pub cursor: Cursor,
    pub at: Timestamp,
    pub body: Body,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Body {
    Fact(Fact),
    Decision(Decision),
    /// The run's status at this point. This and the next three variants repeat what the engine
    /// derives from the facts, so that a reader can start at any cursor.
    Status(Status),
    Parked(Vec<Parked>),
    Usage(Usage),
    Delivery(Delivered),
    Network(RunNetwork),
    Logs(LogBatch),
    Artifact(Artifact),
    Receipt(Envelope),
    Requests(Requests),
    Reply(Reply),
    /// The change of a run that has not finished.
    Patch(Patch),
}

/// What a run needs from people.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Requests {
    pub items: Vec<Request>,
    /// Whether nothing can happen in the run until a person decides.
    pub is_idle: bool,
}

impl Body {
    /// Returns how many cursors the entry takes up.
    pub fn length(&self) -> u64 {
        match self {
            Self::Logs(batch) => batch.records.len() as u64,
            _ => 1,
        }
    }

    /// Returns how many bytes count against the limit on the run's log.
    pub fn log_bytes(&self) -> u64 {
        match self {
            Self::Logs(batch) => batch
                .records
                .iter()
                .map(|record| record.stored_bytes() as u64)
                .sum(),
            Self::Artifact(artifact) => artifact.text.len() as u64,
            _ => 0,
        }
    }

    pub fn execution(&self) -> Option<ExecutionId> {
        match self {
            Self::Fact(Fact::TurnEnded { execution, .. }) => Some(*execution),
            Self::Decision(decision) => decision.execution(),
            Self::Logs(batch) => batch.execution,
            Self::Artifact(artifact) => Some(artifact.execution),
            _ => None,
        }
    }

    pub(super) fn kind_and_json(&self) -> (&'static str, String) {
        match self {
            Self::Fact(fact) => ("fact", json::to_string(fact)),
            Self::Decision(decision) => ("decision", json::to_string(decision)),
            Self::Status(status) => ("status", json::to_string(status)),
            Self::Parked(parked) => ("parked", json::to_string(parked)),
            Self::Usage(usage) => ("usage", json::to_string(usage)),
            Self::Delivery(delivery) => ("delivery", json::to_string(delivery)),
            Self::Network(network) => ("network", json::to_string(network)),
            Self::Artifact(artifact) => ("exhibit", json::to_string(artifact)),
            Self::Logs(batch) => ("logs", json::to_string(batch)),
            Self::Receipt(receipt) => ("receipt", json::to_string(receipt)),
            Self::Requests(requests) => ("requests", json::to_string(requests)),
            Self::Reply(reply) => ("reply", json::to_string(reply)),
            Self::Patch(patch) => ("patch", json::to_string(patch)),
        }
    }
}

impl Entry {
    /// Numbers the bodies so that they follow `head`.
    pub fn sequence(mut head: Cursor, at: Timestamp, bodies: Vec<Body>) -> Vec<Self> {
        let entries = bodies.into_iter().map(|body| {
            head.0 += body.length();
            Self {
                cursor: head,
                at,
                body,
            }
        });
        entries.collect()
    }

    /// Returns the cursor just before the entry.
    pub fn start(&self) -> Cursor {
        Cursor(self.cursor.0 - self.body.length())
    }

    pub(super) fn from_row(row: &AnyRow) -> Result<Self, Error> {
        let body = match row.try_get("kind")? {
            "fact" => Body::Fact(json_column(row, "body")?),
            "decision" => Body::Decision(json_column(row, "body")?),
            "status" => Body::Status(json_column(row, "body")?),
            "parked" => Body::Parked(json_column(row, "body")?),
            "usage" => Body::Usage(json_column(row, "body")?),
            "delivery" => Body::Delivery(json_column(row, "body")?),
            "network" => Body::Network(json_column(row, "body")?),
            "exhibit" => Body::Artifact(json_column(row, "body")?),
            "receipt" => Body::Receipt(json_column(row, "body")?),
            "requests" => Body::Requests(json_column(row, "body")?),
            "reply" => Body::Reply(json_column(row, "body")?),
            "patch" => Body::Patch(json_column(row, "body")?),
            "logs" => Body::Logs(json_column(row, "body")?),
            unknown => {
                let cause = format!("`{unknown}` is not a kind of ledger entry");
                return Err(Error::CorruptColumn("kind", cause.into()));
            }
        };
        Ok(Self {
            cursor: cursor_column(row)?,
            at: Timestamp(row.try_get("at")?),
            body,
        })
    }
}
