//! `zeroshot apply`: applies a finished run's change to the user's files. It changes either all
//! of the files or none. It leaves HEAD alone, and changes the index only for submodules.

mod remainder;
mod submodules;

use std::collections::BTreeSet;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail, ensure};
use serde_json::json;
use zeroshot_protocol::ids::RunId;

use self::submodules::Checkouts;
use crate::args::RunIdArgs;
use crate::error::CodedError;
use crate::output::Output;
use crate::patch::{self, Patch, SplitPatch};
use crate::{format, git};

/// How many conflicting files an error lists.
const MAX_LISTED_FILES: usize = 10;
const GIT_APPLY: [&str; 2] = ["apply", "--whitespace=nowarn"];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunIdArgs,
    /// The working copy to change [default: the current directory]
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<PathBuf>,
}

impl Args {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let (target, run_id) = self.run.resolve().await?;
        ensure!(
            target.inspect_run(&run_id).await?.run.status.is_finished(),
            CodedError::new(
                "request.invalid",
                "the run has not finished; wait for it, or stop it with `force-stop`"
            )
        );
        let patch = patch::fetch(&target, &run_id, None).await?;
        let directory = self.cwd.unwrap_or(".".into());
        let working_copy = git::working_copy_root(Some(&directory));
        let root = working_copy.as_ref().unwrap_or(&directory);

        let remainder = remainder::find(&target, &run_id, root, &patch).await;
        let change = remainder.as_ref().unwrap_or(&patch.bytes);
        let change = patch::split(change)?;
        ensure!(
            working_copy.is_some() || change.submodules.is_empty(),
            refusal("the run changes a submodule, so apply it in a Git working copy")
        );
        let files = patch::changed_files(&change.files)?;
        let mut paths: BTreeSet<_> = files.into_iter().map(|file| file.path).collect();

        let already_applied = || refusal("these files have the run's change already");
        // A submodule that is at its new commit is no obstacle, so it would cause no error below.
        ensure!(
            !change.files.is_empty() || !is_applied(root, &change),
            already_applied()
        );
        let mut checkouts = Checkouts::default();
        let mut try_apply = || {
            if working_copy.is_some() && remainder.is_none() {
                check_no_local_edits(root, &paths)?;
                submodules::check_index(root, &change.submodules)?;
            }
            checkouts.change(root, &change.submodules)?;
            let directories = submodules::new_directories(root, &change.submodules);
            check_no_path_conflicts(root, &paths, directories)?;
            if change.files.is_empty() {
                return Ok(());
            }
            run_with_patch(git::command(Some(root), &GIT_APPLY), &change.files)
                .with_context(|| does_not_fit(&patch, &run_id))
        };
        if let Err(error) = try_apply() {
            checkouts.undo();
            ensure!(
                !is_applied(root, &patch::split(&patch.bytes)?),
                already_applied()
            );
            return Err(error);
        }
        submodules::stage(root, &change.submodules)?;
        paths.extend(change.submodules.into_iter().map(|change| change.path));
        output.show(&json!({"runId": run_id, "files": paths}), |_| {
            format_paths(&paths)
        })
    }
}

fn format_paths(paths: &BTreeSet<String>) -> String {
    if paths.is_empty() {
        return "The run changed nothing.".into();
    }
    let lines = paths
        .iter()
        .map(|path| format!("changed  {}", path.escape_debug()));
    format::join(lines, "\n")
}

fn refusal(message: impl Into<String>) -> CodedError {
    CodedError::new("apply.refused", message)
}

fn in_the_way(file: &Path) -> CodedError {
    refusal(format!(
        "your {} is in the way; move it first",
        file.display()
    ))
}

fn does_not_fit(patch: &Patch, run_id: &RunId) -> CodedError {
    refusal(format!(
        "the change is based on {}, and does not fit these files; check out that commit, \
         or pipe `zeroshot diff {run_id}` to `git apply --3way`",
        patch.base
    ))
}

/// Runs a Git command with the patch as its stdin.
fn run_with_patch(mut git: Command, patch: &[u8]) -> anyhow::Result<()> {
    let mut file = tempfile::tempfile()?;
    file.write_all(patch)?;
    file.rewind()?;
    git::stdout(git.stdin(file).output())?;
    Ok(())
}

/// Returns true if the patch changes something, and the working copy has all of that.
fn is_applied(root: &Path, patch: &SplitPatch) -> bool {
    let mut changes = patch.submodules.iter();
    if !changes.all(|change| submodules::is_applied(root, change)) {
        return false;
    }
    if patch.files.is_empty() {
        return !patch.submodules.is_empty();
    }
    let git = git::command(Some(root), &["apply", "--check", "--reverse"]);
    run_with_patch(git, &patch.files).is_ok()
}

/// Fails if the user has edited any of these files. Untracked files need no check, because Git
/// itself refuses to overwrite them.
fn check_no_local_edits(root: &Path, paths: &BTreeSet<String>) -> anyhow::Result<()> {
    let arguments = [
        "--no-optional-locks",
        "status",
        "--porcelain=v2",
        "-z",
        "--no-renames",
        "--untracked-files=no",
    ];
    let status = git::run(Some(root), &arguments)?;
    let edited: Vec<_> = status
        .split('\0')
        .filter_map(path_of_status_entry)
        .filter(|path| paths.contains(*path))
        .take(MAX_LISTED_FILES)
        .collect();
    if !edited.is_empty() {
        bail!(refusal(format!(
            "you have edits in {}, which the run changes too; commit or stash them first",
            edited.join(", ")
        )));
    }
    Ok(())
}

/// Returns the path in an entry of `git status --porcelain=v2`, which is the entry's last field.
fn path_of_status_entry(entry: &str) -> Option<&str> {
    let is_unmerged = entry.starts_with('u');
    let field_count = if is_unmerged { 11 } else { 9 };
    entry.splitn(field_count, ' ').last()
}

/// Fails if a file of the user's is where the patch needs a directory, or is inside a directory
/// that the patch replaces with a file. Git would notice that only after changing other files.
/// `directories` are those that must be empty once the files at `paths` are changed.
fn check_no_path_conflicts<'a>(
    root: &Path,
    paths: &BTreeSet<String>,
    directories: impl IntoIterator<Item = &'a str>,
) -> anyhow::Result<()> {
    let metadata = |path: &Path| root.join(path).symlink_metadata();
    let is_users_file = |path: &&Path| {
        let is_in_patch = path.to_str().is_some_and(|path| paths.contains(path));
        !is_in_patch && metadata(path).is_ok_and(|found| !found.is_dir())
    };
    let mut pending: Vec<_> = paths.iter().map(PathBuf::from).collect();
    pending.extend(directories.into_iter().map(PathBuf::from));
    while let Some(path) = pending.pop() {
        if metadata(&path).is_ok_and(|found| found.is_dir()) {
            let entries = root.join(&path).read_dir()?.flatten();
            pending.extend(entries.map(|entry| path.join(entry.file_name())));
        }
        if let Some(file) = path.ancestors().find(is_users_file) {
            bail!(in_the_way(file));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_conflicts_with_a_directory_unless_the_patch_changes_that_file() {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join("file"), "").unwrap();
        std::fs::create_dir(root.path().join("directory")).unwrap();
        std::fs::write(root.path().join("directory/inner"), "").unwrap();
        let has_conflict = |paths: &[&str]| {
            let paths = paths.iter().map(ToString::to_string).collect();
            check_no_path_conflicts(root.path(), &paths, []).is_err()
        };
        assert!(has_conflict(&["file/new"]));
        assert!(!has_conflict(&["file", "file/new"]));
        assert!(has_conflict(&["directory"]));
        assert!(!has_conflict(&["directory", "directory/inner"]));
    }
}
