//! Checks before the first node what a delivery needs of the forge and of the token.

use zeroshot_error::{Context, Error, ErrorKind, Result};
use zeroshot_protocol::graph::{Delivery, Executable};

use super::pull_request_options::PullRequestOptions;
use crate::context::RunContext;
use crate::source::SourceConnection;

/// Fails unless the run could open its pull request and follow its CI.
pub async fn check_pull_request(
    run: &RunContext,
    node: &Executable,
    delivery: Delivery,
) -> Result<()> {
    let connection = run.source()?;
    let source = &connection.source;
    let forge = connection.forge().await?;
    let will_merge = matches!(delivery, Delivery::Merge(_));
    forge.check_permissions(&source.branch, will_merge).await?;
    let required = forge.required_checks(&source.branch).await;
    required.with_context(|| format!("cannot read the branch {}", source.branch))?;
    let checks = forge.checks(&source.revision, None).await;
    checks.context("cannot read checks and statuses with the token")?;
    PullRequestOptions::of(run.spec.plan.nodes.get(&node.name))
        .check(forge)
        .await?;
    if let Some(warning) = forge.ci_access_warning(&source.revision).await? {
        run.events.warn(warning).await;
    }
    Ok(())
}

pub async fn warn_of_expiry(run: &RunContext) {
    if has_expiring_token(run) {
        let warning = "The run's token is a GitHub App's installation token, which can expire \
            within an hour. For a longer run, provide `GITHUB_APP_ID` and \
            `GITHUB_APP_PRIVATE_KEY` instead.";
        run.events.warn(warning).await;
    }
}

/// Adds the next step to a refusal that the token's expiry may have caused.
pub fn explain_expiry(run: &RunContext, error: Error) -> Error {
    if error.kind() != ErrorKind::Denied || !has_expiring_token(run) {
        return error;
    }
    error.context("the installation token has probably expired; resume the run with a new token")
}

fn has_expiring_token(run: &RunContext) -> bool {
    run.source().is_ok_and(SourceConnection::has_expiring_token)
}
