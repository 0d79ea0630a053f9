//! Winds up a delivery that the run's end has interrupted, on whichever server ends the run.
//!
//! The pull request is taken out of the merge queue, so that nothing is merged after the run has
//! ended. The log is told what the remote has, since a write may have landed unrecorded.

use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::time::{Instant, sleep, timeout_at};
use zeroshot_ledger::Turn;
use zeroshot_protocol::discussion::Discussion;
use zeroshot_protocol::graph::Delivery;
use zeroshot_protocol::status::Speaker;

use super::RunExecutor;
use super::branch::may_pass;
use zeroshot_forge::{Queue, State, TransientError};
use zeroshot_host::folders;

/// How long the run's end waits for a forge that may have its pull request in a merge queue.
const MAX_DEQUEUE_WAIT: Duration = Duration::from_secs(60);
/// How long it waits for a remote that only has to be read.
const MAX_READ_WAIT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(2);

impl RunExecutor {
    /// `turn` is that of the delivery, with the branch and pull request that are on record.
    pub async fn wind_up_delivery(&self, turn: &Turn) {
        let node = self.brief.nodes.get(&turn.node);
        let Some(delivery) = node.and_then(|node| node.worker.delivery()) else {
            return;
        };
        let has_pull = turn
            .delivery_state
            .as_ref()
            .is_some_and(|delivery_state| delivery_state.pull.is_some());
        let may_be_queued = has_pull && matches!(delivery, Delivery::Merge(_));
        let deadline = Instant::now()
            + if may_be_queued {
                MAX_DEQUEUE_WAIT
            } else {
                MAX_READ_WAIT
            };
        let error = loop {
            let attempt = timeout_at(deadline, self.try_wind_up(turn, delivery)).await;
            let error = match attempt.unwrap_or_else(|_| Err(anyhow!("it gives no answer"))) {
                Ok(findings) => return self.feed.say(Speaker::Engine, &findings.join("\n")).await,
                Err(error) => error,
            };
            let pause = error
                .downcast_ref::<TransientError>()
                .map(|later| later.not_before.max(RETRY_DELAY));
            match pause.filter(|pause| *pause < deadline.saturating_duration_since(Instant::now()))
            {
                Some(pause) => sleep(pause).await,
                None => break error,
            }
        };
        let advice = match may_be_queued {
            true => "If the pull request is in a merge queue, take it out on the forge",
            false => "Look there for the run's branch, pull request or comment",
        };
        self.feed
            .warn(format!(
                "Cannot check the delivery on the remote: {error:#}. {advice}."
            ))
            .await;
    }

    /// Returns sentences for the log.
    async fn try_wind_up(&self, turn: &Turn, delivery: Delivery) -> anyhow::Result<Vec<String>> {
        let remote = self.remote.as_ref().context("the run has no source")?;
        // A server that has only taken the run to end it has no folder for it.
        folders::create_private(&remote.scratch)?;
        let mut findings = Vec::new();
        match delivery {
            Delivery::Comment => {
                let discussion: Discussion =
                    turn.input["url"].as_str().unwrap_or_default().parse()?;
                let comment = self.posted_comment(&discussion).await?;
                return Ok(Vec::from_iter(
                    comment.map(|one| format!("The comment {} is posted.", one.url)),
                ));
            }
            Delivery::Push => {}
            _ => findings.extend(self.wind_up_pull(turn, delivery).await?),
        }
        let branch = self.branch();
        let [tip] = remote.tips([&branch]).await.map_err(may_pass)?;
        findings.extend(tip.map(|tip| format!("The branch {branch} is on the remote, at {tip}.")));
        Ok(findings)
    }

    async fn wind_up_pull(
        &self,
        turn: &Turn,
        delivery: Delivery,
    ) -> anyhow::Result<Option<String>> {
        let forge = self.forge().await?;
        let number = match turn
            .delivery_state
            .as_ref()
            .and_then(|delivery_state| delivery_state.pull)
        {
            Some(number) => Some(number),
            None => forge.find_pull(&self.branch()).await?,
        };
        let Some(number) = number else {
            return Ok(None);
        };
        let mut pull = forge.pull(number).await?;
        let may_be_queued = matches!(
            (delivery, &pull.state),
            (Delivery::Merge(_), State::Open(_))
        );
        if may_be_queued && forge.queue(&pull).await? == Queue::Inside {
            self.feed
                .say(
                    Speaker::Engine,
                    &format!("Taking {} out of the merge queue.", pull.url),
                )
                .await;
            let dequeued = forge.dequeue(&pull).await;
            // The queue may have merged it meanwhile, and GitLab reports a refusal as a success.
            pull = forge.pull(number).await?;
            if matches!(pull.state, State::Open(_)) && forge.queue(&pull).await? == Queue::Inside {
                dequeued?;
                return Err(
                    TransientError::soon("the pull request is still in the merge queue").into(),
                );
            }
        }
        let state = match &pull.state {
            State::Open(_) => "stays open".into(),
            State::Closed => "is closed".into(),
            State::Merged(commit) => format!("is merged, as {commit}"),
        };
        Ok(Some(format!("The pull request {} {state}.", pull.url)))
    }
}
