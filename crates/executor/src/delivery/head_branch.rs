//! Names the run's branch, and tells it from someone else's branch that has the same name.

use zeroshot_error::{Result, bail, ensure};
use zeroshot_forge::{Forge, PullRequestState};
use zeroshot_protocol::head_branch::HeadBranch;
use zeroshot_protocol::ids::ObjectId;

use crate::context::RunContext;

fn template(run: &RunContext) -> HeadBranch {
    run.spec.delivery.head_branch.clone().unwrap_or_default()
}

/// Returns the name of the branch that a run pushes to.
pub fn branch_name(run: &RunContext) -> String {
    template(run).name(&run.spec.branch_run_id, run.spec.title.as_str())
}

/// Fails unless the run's branch is its own already, or can be created.
pub async fn check_available(run: &RunContext) -> Result<()> {
    if run.spec.inherits_branch || run.spec.delivery.head_branch.is_none() {
        return Ok(());
    }
    let connection = run.source()?;
    let branch = branch_name(run);
    ensure!(
        branch != connection.source.branch.as_str(),
        "a run never pushes to its target branch {branch}; give another `--head-branch`"
    );
    let remote = &connection.remote;
    if let Some(other) = remote.nested_branch(&branch).await? {
        bail!(
            "Git cannot create the branch {branch} beside the remote's {other}; give another \
             `--head-branch`"
        );
    }
    let [Some(tip)] = remote.tips([&branch]).await? else {
        return Ok(());
    };
    run.repository.fetch(remote, &branch, &tip).await?;
    check_is_own(run, &tip).await
}

/// Fails unless the branch is the run's own, although no push to it is on record. That happens if
/// a crash came between a push and its record. `tip` has been fetched.
pub async fn check_is_own(run: &RunContext, tip: &ObjectId) -> Result<()> {
    ensure!(
        template(run).has_id() || names_run(run, &run.repository.message_of(tip).await?),
        "the branch {} exists, and is not this run's own; delete it, or give another \
         `--head-branch`",
        branch_name(run)
    );
    Ok(())
}

/// Finds the run's pull request. A closed one may be from an earlier branch of the same name.
pub async fn find_pull_request(run: &RunContext, forge: &dyn Forge) -> Result<Option<u64>> {
    let Some(number) = forge.find_pull(&branch_name(run)).await? else {
        return Ok(None);
    };
    if template(run).has_id() {
        return Ok(Some(number));
    }
    let pull = forge.pull(number).await?;
    let is_open = matches!(pull.state, PullRequestState::Open(_));
    Ok((is_open || names_run(run, &pull.text.body)).then_some(number))
}

/// Returns true if the text of a commit or a pull request has the id of this run, or of the run
/// that began its branch.
pub fn names_run(run: &RunContext, text: &str) -> bool {
    [&run.spec.run, &run.spec.branch_run_id]
        .iter()
        .any(|id| text.contains(id.as_str()))
}
