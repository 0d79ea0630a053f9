//! Winds up a delivery that the run's end has interrupted, on whichever server ends the run.
//!
//! The pull request is taken out of the merge queue, so that nothing is merged after the run has
//! ended. The log is told what the remote has, since a write may have taken effect unrecorded.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use zeroshot_error::{Error, Result};
use zeroshot_forge::{Forge, MergeQueue, PullRequest, PullRequestState};
use zeroshot_host::directories;
use zeroshot_protocol::graph::Delivery;

use super::comment;
use super::fence::confirm_ownership;
use super::head_branch::{branch_name, find_pull_request};
use crate::api::InterruptedDelivery;
use crate::context::RunContext;

/// How long the run's end waits for a forge that may have its pull request in a merge queue.
const DEQUEUE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long it waits for a remote that only has to be read.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(2);

pub async fn wind_up(run: &RunContext, interrupted: &InterruptedDelivery) {
    let node = run.spec.nodes.get(&interrupted.node);
    let Some(delivery) = node.and_then(|node| node.worker.delivery()) else {
        return;
    };
    let may_be_queued = interrupted.may_be_queued && matches!(delivery, Delivery::Merge(_));
    let (timeout, advice) = if may_be_queued {
        let advice = "If the pull request is in a merge queue, take it out on the forge";
        (DEQUEUE_TIMEOUT, advice)
    } else {
        let advice = "Look there for the run's branch, pull request or comment";
        (READ_TIMEOUT, advice)
    };
    let deadline = Instant::now() + timeout;
    let error = loop {
        let error = match timeout_at(deadline, try_wind_up(run, interrupted, delivery)).await {
            Ok(Ok(findings)) => return run.events.info(findings.join("\n")).await,
            Ok(Err(error)) => error,
            Err(_) => break Error::permanent("it gives no answer"),
        };
        let delay = error.retry_after().max(RETRY_DELAY);
        if !error.is_transient() || delay >= deadline.saturating_duration_since(Instant::now()) {
            break error;
        }
        sleep(delay).await;
    };
    let warning = format!("Cannot check the delivery on the remote: {error:#}. {advice}.");
    run.events.warn(warning).await;
}

/// Returns sentences for the log.
async fn try_wind_up(
    run: &RunContext,
    interrupted: &InterruptedDelivery,
    delivery: Delivery,
) -> Result<Vec<String>> {
    let remote = &run.source()?.remote;
    // A server that has taken the run only to end it has no directory for it.
    directories::create_private(&remote.scratch)?;
    let mut findings = Vec::new();
    if delivery == Delivery::Comment {
        let issue_url = comment::parse_issue_url(&interrupted.input["url"])?;
        let posted = comment::find_posted(run, &issue_url).await?;
        findings.extend(posted.map(|comment| format!("The comment {} is posted.", comment.url)));
        return Ok(findings);
    }
    if delivery != Delivery::Push {
        findings.extend(wind_up_pull_request(run, interrupted.pull, delivery).await?);
    }
    let branch = branch_name(run);
    let [tip] = remote.tips([&branch]).await?;
    findings.extend(tip.map(|tip| format!("The branch {branch} is on the remote, at {tip}.")));
    Ok(findings)
}

async fn wind_up_pull_request(
    run: &RunContext,
    recorded: Option<u64>,
    delivery: Delivery,
) -> Result<Option<String>> {
    let forge = run.source()?.forge().await?;
    let number = match recorded {
        Some(number) => Some(number),
        None => find_pull_request(run, forge).await?,
    };
    let Some(number) = number else {
        return Ok(None);
    };
    let mut pull = forge.pull(number).await?;
    if matches!(delivery, Delivery::Merge(_)) && is_queued(forge, &pull).await? {
        // A server that has lost the run must not undo what a successor has queued.
        let intent = format!("Taking {} out of the merge queue.", pull.url);
        confirm_ownership(run, run.events.info(intent), true).await?;
        let dequeued = forge.dequeue(&pull).await;
        // The queue may have merged it meanwhile, and GitLab reports a refusal as a success.
        pull = forge.pull(number).await?;
        if is_queued(forge, &pull).await? {
            dequeued?;
            return Err(Error::transient(
                "the pull request is still in the merge queue",
            ));
        }
    }
    let state = match &pull.state {
        PullRequestState::Open(_) => "stays open".into(),
        PullRequestState::Closed => "is closed".into(),
        PullRequestState::Merged(commit) => format!("is merged, as {commit}"),
    };
    Ok(Some(format!("The pull request {} {state}.", pull.url)))
}

async fn is_queued(forge: &dyn Forge, pull: &PullRequest) -> Result<bool> {
    let is_open = matches!(pull.state, PullRequestState::Open(_));
    Ok(is_open && forge.queue(pull).await? == MergeQueue::Queued)
}
