//! Creates the commit that a delivery pushes.
//!
//! A signature differs each time that it is made, and hooks may edit the message. So an execution
//! creates its commit once, and notes it in a file for later polls and for a restarted server.

use std::fs;
use std::path::PathBuf;

use zeroshot_error::Result;
use zeroshot_git::NewCommit;
use zeroshot_protocol::commit_identity::CommitIdentity;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::time::Timestamp;

use super::delivery_turn::DeliveryTurn;
use crate::context::RunContext;

pub fn identity(run: &RunContext) -> CommitIdentity {
    run.spec.secrets.commit_identity.clone().unwrap_or_default()
}

/// Signs a commit that is never pushed, to see that the run's signing setup works.
pub async fn check_signing(run: &RunContext) -> Result<()> {
    let identity = &identity(run);
    if identity.signing.is_none() {
        return Ok(());
    }
    let repository = &run.repository;
    let commit = NewCommit {
        tree: &repository.tree_of(&repository.base()).await?,
        parents: &[],
        message: "Check the signing setup\n",
        at: Timestamp::now(),
        identity,
    };
    repository.commit(&commit, &run.paths.private()).await?;
    Ok(())
}

/// Returns the commit that this execution has created, if it has.
pub fn find(delivery_turn: &DeliveryTurn<'_>) -> Option<ObjectId> {
    fs::read_to_string(note(delivery_turn)).ok()?.parse().ok()
}

/// Returns the commit with the turn's tree. It has `message` if it must be created.
pub async fn find_or_create(delivery_turn: &DeliveryTurn<'_>, message: &str) -> Result<ObjectId> {
    if let Some(commit) = find(delivery_turn) {
        return Ok(commit);
    }
    let DeliveryTurn { run, turn, .. } = delivery_turn;
    let head = delivery_turn.branch_state().head;
    let Some(parents) = run.repository.parents_for(&turn.tree, &head).await? else {
        return Ok(head);
    };
    let commit = NewCommit {
        tree: &turn.tree,
        parents: &parents,
        message,
        at: turn.reached_at,
        identity: &identity(run),
    };
    let commit = run.repository.commit(&commit, &run.paths.private()).await?;
    fs::write(note(delivery_turn), commit.as_str())?;
    Ok(commit)
}

fn note(delivery_turn: &DeliveryTurn<'_>) -> PathBuf {
    let name = format!("commit-{}", delivery_turn.turn.id.execution);
    delivery_turn.run.paths.private().join(name)
}
