//! Checks before the first node that the run could deliver, so that no work ends in a 403.

use std::time::Duration;

use serde_json::Value;
use zeroshot_error::{Context, ErrorKind, Result};
use zeroshot_ledger::Abort;
use zeroshot_protocol::graph::{Delivery, Executable};

use super::branch::fetch_target;
use super::comment::parse_issue_url;
use super::{commit, forge_preflight, head_branch};
use crate::content;
use crate::context::RunContext;
use crate::error::RunError;
use crate::task::check_same_repository;

const MAX_ATTEMPTS: u32 = 4;
/// The run keeps its slot while it waits, so a longer wait fails it instead.
const MAX_DELAY: Duration = Duration::from_secs(120);

/// Checks the permissions that the run's delivery needs, and warns of a shallow clone. The run's
/// repository must exist.
pub async fn preflight(run: &RunContext) -> Result<(), RunError> {
    content::warn_if_shallow(run).await;
    let mut nodes = run.spec.nodes.values();
    let Some((node, delivery)) = nodes.find_map(|node| Some((node, node.worker.delivery()?)))
    else {
        return Ok(());
    };
    forge_preflight::warn_of_expiry(run).await;
    let mut attempt = 1;
    let error = loop {
        let checked = match delivery {
            Delivery::Comment => check_comment(run, node).await,
            _ => check_git_delivery(run, node, delivery).await,
        };
        let Err(error) = checked else {
            return Ok(());
        };
        if !error.is_transient() || error.retry_after() > MAX_DELAY || attempt == MAX_ATTEMPTS {
            break error;
        }
        let backoff = run.machine.limits.check_grace * attempt / 12;
        let delay = error.retry_after().max(backoff).min(MAX_DELAY);
        let warning = format!(
            "Waiting {}s, because {}.",
            delay.as_secs(),
            error.root_cause()
        );
        run.events.warn(warning).await;
        tokio::time::sleep(delay).await;
        attempt += 1;
    };
    let mut cause = error.context(
        "the run could not deliver its work; fix this and resume, or deliver in another way",
    );
    if cause.is_transient() {
        // The retries are used up.
        cause = cause.with_kind(ErrorKind::Permanent);
    }
    let reason = Abort::DeliveryUnavailable;
    Err(RunError { reason, cause })
}

async fn check_comment(run: &RunContext, node: &Executable) -> Result<()> {
    let url = node
        .input_bindings
        .iter()
        .find(|binding| {
            binding
                .target
                .first()
                .is_some_and(|name| name.as_str() == "url")
        })
        .and_then(|binding| binding.value.path.find(&run.spec.input));
    let issue_url = parse_issue_url(url.unwrap_or(&Value::Null))?;
    let forge = run.source()?.forge().await?;
    check_same_repository(forge, &issue_url)?;
    forge.comments(&issue_url).await?;
    Ok(forge.check_comment_permission(&issue_url).await?)
}

async fn check_git_delivery(run: &RunContext, node: &Executable, delivery: Delivery) -> Result<()> {
    let remote = &run.source()?.remote;
    run.repository
        .dry_run_push(remote, &format!("zeroshot/{}", run.spec.run))
        .await
        .with_context(|| format!("cannot push to {} with its credentials", remote.address))?;
    head_branch::check_available(run).await?;
    commit::check_signing(run).await?;
    if delivery == Delivery::Push {
        return Ok(());
    }
    fetch_target(run, None).await?;
    forge_preflight::check_pull_request(run, node, delivery).await
}
