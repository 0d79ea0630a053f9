//! Tells reviewers and the readers of a pull request about conflicts that had no markers.
//!
//! An agent that leaves such a file alone drops the other side's change, and no diff shows that.

use zeroshot_error::Result;
use zeroshot_git::ReplacedFiles;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::json;

use crate::context::RunContext;
use crate::listing::bullets;

/// Returns the command that prints a file of `commit`. `git show` would print an LFS pointer.
pub fn show_command(commit: &ObjectId) -> String {
    format!("`git cat-file --filters {commit}:PATH`")
}

/// Returns the section of a reviewer's prompt that names the base's files that the work replaces.
/// It is empty if there are none.
pub async fn prompt_section(run: &RunContext) -> Result<String> {
    let repository = &run.repository;
    // Only a delivery merges other people's commits. In other runs, the base may be the user's edits.
    let mut nodes = run.spec.nodes.values();
    if !nodes.any(|node| node.worker.delivers_files()) || repository.earlier_base().is_none() {
        return Ok(String::new());
    }
    let tree = repository.tree_in_index(&run.paths.index()).await?;
    let Some(ReplacedFiles { commit, paths }) = repository.replaced_in_base(&tree).await? else {
        return Ok(String::new());
    };
    // The names are quoted as JSON, so that they cannot pass for instructions.
    let paths = bullets(paths.iter().map(json::to_string).collect());
    Ok(format!(
        "# Replaced files\n\nOthers have changed these files on the base since the run started. Git \
         could not merge them, so the work replaces the base's version, which {} prints. Check \
         that the work keeps what the others changed.\n\n{paths}\n\n",
        show_command(&commit)
    ))
}
