//! Delivery, the same for every forge.
//!
//! It goes by looks. Each reads how things stand before it writes anything, so one that was cut
//! short, by a crash or a lost reply, is simply taken again. What the record must hold first, such
//! as a push, ends the turn, and the next turn goes on from there.

mod approvals;
mod branch;
mod checks;
mod comment;
mod feedback;
mod inert;
mod interrupted;
mod merge;
mod pull;
mod rights;
mod wording;
mod writes;

use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use zeroshot_ledger::DeliveryState;
use zeroshot_ledger::{Fact, Outcome, Report, Turn};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::graph::{Delivery, Executable, Type};
use zeroshot_protocol::receipt::Envelope;
use zeroshot_protocol::source::Source;
use zeroshot_protocol::text::single_line;
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::Usage;

use self::pull::Watch;
use self::writes::Writes;
use super::{RunExecutor, TurnRequest};
use zeroshot_forge::{self as forge, Forge, PullRequest, TransientError};
use zeroshot_git::Remote;
use zeroshot_host::disk::is_out_of_space;

const MAX_DELAY: Duration = Duration::from_secs(60);
/// A server that was away past the deadline still finds out what has happened.
const LAST_LOOK: Duration = Duration::from_secs(60);
const MAX_REASON_BYTES: usize = 512;

/// What a pull request's text tells of the run.
#[derive(Default)]
pub struct PullRequestMetadata {
    pub receipt: Option<Envelope>,
    pub usage: Option<Usage>,
}

/// One turn of a delivery.
struct Courier<'a> {
    site: &'a RunExecutor,
    turn: &'a Turn,
    pull_request_metadata: &'a PullRequestMetadata,
    node: &'a Executable,
    delivery: Delivery,
    source: &'a Source,
    remote: &'a Remote,
    branch: String,
    cancel: &'a CancellationToken,
    writes: Writes,
}

enum Look {
    Done(Box<Report>),
    /// With the reason, for people.
    Wait(String),
    /// Likewise, for what only a person can do.
    Hold(String),
}

impl From<Report> for Look {
    fn from(report: Report) -> Self {
        Self::Done(Box::new(report))
    }
}

impl RunExecutor {
    pub(super) async fn deliver(
        &self,
        assignment: &TurnRequest,
        node: &Executable,
    ) -> anyhow::Result<Report> {
        let TurnRequest {
            turn,
            pull_request_metadata,
            cancel,
            ..
        } = assignment;
        let (source, remote) = self
            .brief
            .source
            .as_ref()
            .zip(self.remote.as_ref())
            .context("the run has no source")?;
        let delivery = node.worker.delivery().context("the node is no delivery")?;
        let courier = Courier {
            site: self,
            turn,
            pull_request_metadata,
            node,
            delivery,
            source,
            remote,
            branch: self.branch(),
            cancel,
            writes: Writes::default(),
        };
        let report = courier.carry_out_until_cancelled().await?;
        if let Some(snapshot) = report
            .snapshot
            .as_ref()
            .filter(|snapshot| snapshot.base.is_some())
        {
            self.repository.move_base(snapshot.base.clone());
            *self.latest.lock().await = Some(snapshot.tree.clone());
        }
        Ok(report)
    }

    fn branch(&self) -> String {
        format!("zeroshot/{}", self.brief.branch_of)
    }

    async fn forge(&self) -> anyhow::Result<&dyn Forge> {
        let access = self.access.as_ref().context("the run has no source")?;
        Ok(&**self
            .forge
            .get_or_try_init(|| forge::connect(access))
            .await?)
    }
}

impl Courier<'_> {
    /// Fails only for lack of disk space, which the caller waits for.
    async fn carry_out(&self) -> anyhow::Result<Report> {
        let limits = self.site.runner.limits;
        let allowed = self.turn.timeout.unwrap_or(limits.delivery);
        let until = self.turn.reached_at.plus(allowed);
        let (mut watch, mut told, mut since) = (Watch::default(), String::new(), Instant::now());
        loop {
            let patience = until.since(Timestamp::now()).max(LAST_LOOK.min(allowed));
            let started_at = SystemTime::now();
            let looked = tokio::time::timeout(patience, self.look(&mut watch)).await;
            self.writes.end_poll();
            let needs_person = matches!(looked, Ok(Ok(Look::Hold(_))));
            let (reason, least) = match looked
                .unwrap_or(Ok(Look::Wait("the remote gives no answer".into())))
            {
                Ok(Look::Done(report)) => return Ok(*report),
                _ if self.cancel.is_cancelled() => return Ok(Outcome::Cancelled.into()),
                Err(error)
                    if is_out_of_space(&error)
                        || self.site.runner.disk.was_full_since(started_at) =>
                {
                    return Err(error);
                }
                Ok(Look::Wait(reason) | Look::Hold(reason)) => (reason, Duration::ZERO),
                Err(error) => match error.downcast_ref::<TransientError>() {
                    // A write that got no reply may yet land, and must be seen by the next look.
                    Some(later) => (
                        later.to_string(),
                        later.not_before.max(limits.check_grace / 4),
                    ),
                    None => {
                        return Ok(Outcome::failed(NodeError::Crash, format!("{error:#}")).into());
                    }
                },
            };
            let (reason, left) = (
                single_line(
                    &self.site.feed.redacted(&reason, usize::MAX),
                    MAX_REASON_BYTES,
                ),
                until.since(Timestamp::now()),
            );
            if left <= least {
                let limit = humantime::format_duration(allowed);
                let message =
                    format!("it may wait {limit}, and {reason}; `zeroshot resume` goes on waiting");
                return Ok(Outcome::failed(NodeError::Timeout, message).into());
            }
            if reason != told {
                (told, since) = (reason.clone(), Instant::now());
                self.site
                    .feed
                    .tell(Fact::Waiting {
                        execution: self.turn.id.execution,
                        reason,
                        until,
                        needs_person,
                    })
                    .await;
            }
            // The longer nothing changes, the less often it looks.
            let pause = (since.elapsed() / 10)
                .max(limits.check_grace / 12)
                .min(MAX_DELAY);
            tokio::time::sleep(pause.max(least).min(left)).await;
        }
    }

    async fn look(&self, watch: &mut Watch) -> anyhow::Result<Look> {
        match (
            self.delivery,
            self.turn
                .delivery_state
                .as_ref()
                .filter(|_| self.turn.id.number > 0),
        ) {
            (Delivery::Comment, _) => self.post_comment().await,
            (_, None) => Ok(self.push().await?.into()),
            (_, Some(delivery_state @ DeliveryState { pull: None, .. })) => {
                self.open_pull(delivery_state).await
            }
            (
                _,
                Some(
                    delivery_state @ DeliveryState {
                        pull: Some(number), ..
                    },
                ),
            ) => self.watch_pull(*number, delivery_state, watch).await,
        }
    }

    fn may_answer(&self, label: &str) -> bool {
        self.node
            .signals
            .iter()
            .flat_map(|signals| signals.values())
            .any(|labels| labels.contains(label))
    }

    /// The node's answer, or a failure with the same words if it has no such label.
    fn answer(
        &self,
        label: &str,
        message: String,
        delivery_state: &DeliveryState,
        pull: Option<&PullRequest>,
    ) -> Report {
        if !self.may_answer(label) {
            return Outcome::failed(NodeError::Crash, message).into();
        }
        let merged = pull.and_then(|pull| {
            if let forge::State::Merged(commit) = &pull.state {
                Some(commit)
            } else {
                None
            }
        });
        let known = json!({
            "outcome": label,
            "repository": self.source.repository,
            "targetBranch": self.source.branch,
            "headBranch": self.branch,
            "headRevision": delivery_state.head,
            "pullRequestId": delivery_state.pull.map(|number| number.to_string()),
            "mergeRevision": merged,
            "links": {"pullRequest": pull.map(|pull| &pull.url)},
        });
        let output = filled(&self.node.output, &known);
        let answer = json!({"output": output, "signals": {"delivery": label}, "diagnostic": {"message": message}});
        Report {
            delivery_state: Some(delivery_state.clone()),
            ..Outcome::Answered(answer).into()
        }
    }
}

/// A value of the declared type, from what is `known`. A contract's `mode` and `version` have one label each.
fn filled(declared: &Type, known: &Value) -> Value {
    match declared {
        Type::Record { fields } => {
            let wanted = fields
                .iter()
                .filter(|(name, field)| field.required || !known[name.as_str()].is_null());
            wanted
                .map(|(name, field)| {
                    (
                        name.to_string(),
                        filled(&field.r#type, &known[name.as_str()]),
                    )
                })
                .collect()
        }
        _ if !known.is_null() => known.clone(),
        Type::Enum { values } => json!(values.iter().next()),
        _ => "".into(),
    }
}
