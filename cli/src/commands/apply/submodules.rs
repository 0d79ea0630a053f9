//! Applies the submodules that a run has moved, added or removed, which `git apply` skips.
//!
//! A submodule that is checked out is changed in its directory. For any other, the index is the
//! only place where Git keeps its commit.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tempfile::TempDir;
use zeroshot_protocol::ids::ObjectId;

use super::{in_the_way, refusal};
use crate::patch::{self, SubmoduleChange};
use crate::{git, output};

const CHECK_OUT: [&str; 4] = [
    "checkout",
    "--quiet",
    "--no-overwrite-ignore",
    "--no-recurse-submodules",
];

/// The changes that have been made to submodules' directories, so that they can be taken back.
#[derive(Default)]
pub struct Checkouts {
    steps: Vec<Step>,
}

enum Step {
    /// `earlier` is the branch or the commit that the submodule was on.
    Moved { directory: PathBuf, earlier: String },
    /// The directory lies in `holder`, and is deleted when that is dropped.
    Removed { directory: PathBuf, holder: TempDir },
}

impl Checkouts {
    /// Moves or removes the submodules that are checked out in the working copy at `root`.
    pub fn change(&mut self, root: &Path, changes: &[SubmoduleChange]) -> anyhow::Result<()> {
        for change in changes {
            let directory = root.join(&change.path);
            let Some(head) = checked_out_commit(&directory) else {
                if change.to.is_none() && zeroshot_git::is_empty_directory(&directory) {
                    self.set_aside(root, directory)?;
                }
                continue;
            };
            ensure!(
                change.starts_or_ends_at(Some(&head)),
                refusal(format!(
                    "the run changes the submodule {}, which you have at another commit, {head}; \
                     keep any work of yours there on a branch, and run `git submodule update` first",
                    directory.display()
                ))
            );
            match &change.to {
                Some(commit) if *commit == head => {}
                Some(commit) => self.move_to(directory, &head, commit)?,
                None => {
                    check_nothing_to_lose(&directory)?;
                    // The submodule's branches and stashes then outlast its directory.
                    let absorb = ["submodule", "absorbgitdirs", "--", &change.path];
                    git::run(Some(root), &absorb)?;
                    self.set_aside(root, directory)?;
                }
            }
        }
        Ok(())
    }

    fn move_to(
        &mut self,
        directory: PathBuf,
        head: &ObjectId,
        commit: &ObjectId,
    ) -> anyhow::Result<()> {
        let run = |arguments: &[&str]| git::run(Some(&directory), arguments);
        fetch(&directory, commit)?;
        let diff = ["diff-tree", "-r", "-p", head.as_str(), commit.as_str()];
        let nested = patch::split(run(&diff)?.as_bytes())?.submodules;
        self.change(&directory, &nested)?;
        let branch = run(&["symbolic-ref", "--short", "HEAD"]);
        self.steps.push(Step::Moved {
            directory: directory.clone(),
            earlier: branch.unwrap_or_else(|_| head.to_string()),
        });
        // Git keeps the user's edits, and refuses if the commit would overwrite one.
        run(&[&CHECK_OUT[..], &["--detach", commit.as_str()]].concat()).with_context(|| {
            refusal(format!(
                "cannot move the submodule {} to {commit}",
                directory.display()
            ))
        })?;
        Ok(())
    }

    fn set_aside(&mut self, root: &Path, directory: PathBuf) -> anyhow::Result<()> {
        let holder = tempfile::tempdir_in(root)?;
        fs::rename(&directory, holder.path().join("removed"))
            .with_context(|| format!("cannot remove {}", directory.display()))?;
        self.steps.push(Step::Removed { directory, holder });
        Ok(())
    }

    /// Puts every submodule back as it was.
    pub fn undo(self) {
        for step in self.steps.into_iter().rev() {
            let (directory, undone) = match step {
                Step::Moved { directory, earlier } => {
                    let check_out = [&CHECK_OUT[..], &[&earlier, "--"]].concat();
                    let undone = git::run(Some(&directory), &check_out).map(drop);
                    (directory, undone)
                }
                Step::Removed { directory, holder } => {
                    let undone = fs::rename(holder.path().join("removed"), &directory);
                    (directory, undone.map_err(Into::into))
                }
            };
            if let Err(error) = undone {
                output::note(format_args!(
                    "Cannot put {} back; run `git submodule update`: {error:#}",
                    directory.display()
                ));
            }
        }
    }
}

/// Returns the commit of the working copy whose root is `directory`, if there is one.
fn checked_out_commit(directory: &Path) -> Option<ObjectId> {
    git::working_copy_root(Some(directory)).filter(|root| root == directory)?;
    git::resolve(Some(directory), "HEAD", "commit").ok()
}

/// Returns the commit that the index has for the submodule at `path`.
fn recorded_commit(root: &Path, path: &str) -> Option<ObjectId> {
    let list = ["--literal-pathspecs", "ls-files", "-z", "-s", "--", path];
    let listing = git::run(Some(root), &list).ok()?;
    let entry = listing.strip_prefix("160000 ")?;
    let commit = entry.strip_suffix(&format!(" 0\t{path}\0"))?;
    commit.parse().ok()
}

/// Fetches `commit` from the submodule's own remote, unless it is there already.
fn fetch(directory: &Path, commit: &ObjectId) -> anyhow::Result<()> {
    let has_commit = || git::resolve(Some(directory), commit.as_str(), "commit").is_ok();
    // A server may refuse a commit's id, and a shallow clone may follow only one branch.
    for what in [&["--tags"][..], &["origin", commit.as_str()]] {
        if !has_commit() {
            let fetch = [&["fetch", "--quiet", "--no-recurse-submodules"], what].concat();
            let _ = git::run(Some(directory), &fetch);
        }
    }
    ensure!(
        has_commit(),
        refusal(format!(
            "cannot fetch {commit} for the submodule {}; fetch it there, then apply again",
            directory.display()
        ))
    );
    Ok(())
}

/// Fails if a submodule, or one inside it, has an edit or a file that Git does not track.
fn check_nothing_to_lose(directory: &Path) -> anyhow::Result<()> {
    let status =
        "git status --porcelain --ignored --untracked-files=normal --ignore-submodules=none";
    let own = Vec::from_iter(status.split(' ').skip(1));
    let nested = ["submodule", "foreach", "--quiet", "--recursive", status];
    for arguments in [&own[..], &nested] {
        let listing = git::run(Some(directory), arguments)?;
        ensure!(
            listing.is_empty(),
            refusal(format!(
                "the run removes the submodule {}, in which you have edits, or untracked or \
                 ignored files; move them first",
                directory.display()
            ))
        );
    }
    Ok(())
}

/// Fails if the user has committed or staged another change of one of these submodules.
pub fn check_index(root: &Path, changes: &[SubmoduleChange]) -> anyhow::Result<()> {
    for change in changes {
        ensure!(
            change.starts_or_ends_at(recorded_commit(root, &change.path).as_ref()),
            refusal(format!(
                "you have changed the submodule {}, which the run changes too; check out the \
                 commit that the run started from",
                change.path
            ))
        );
    }
    Ok(())
}

/// Returns the paths at which a new submodule needs an empty directory.
pub fn new_directories<'a>(
    root: &Path,
    changes: &'a [SubmoduleChange],
) -> impl Iterator<Item = &'a str> {
    let added = changes.iter().filter(|change| change.from.is_none());
    added
        .map(|change| change.path.as_str())
        .filter(|path| checked_out_commit(&root.join(path)).is_none())
}

pub fn is_applied(root: &Path, change: &SubmoduleChange) -> bool {
    let checked_out = checked_out_commit(&root.join(&change.path));
    checked_out.or_else(|| recorded_commit(root, &change.path)) == change.to
}

/// Stages the changes that no directory shows. A new submodule is not cloned, because the work has
/// chosen its URL.
pub fn stage(root: &Path, changes: &[SubmoduleChange]) -> anyhow::Result<()> {
    for SubmoduleChange { path, from, to } in changes {
        let directory = root.join(path);
        let is_checked_out = checked_out_commit(&directory).is_some();
        let update = |arguments: &[&str]| {
            git::run(Some(root), &[&["update-index"], arguments].concat()).with_context(|| {
                format!("the files are changed, but the submodule {path} cannot be staged")
            })
        };
        match to {
            Some(_) if is_checked_out && from.is_some() => {}
            Some(commit) => {
                let entry = format!("160000,{commit},{path}");
                update(&["--add", "--replace", "--cacheinfo", &entry])?;
                fs::create_dir_all(&directory).with_context(|| in_the_way(Path::new(path)))?;
                if !is_checked_out {
                    output::note(format_args!(
                        "The submodule {} is staged at {commit}. `git submodule update --init` \
                         checks it out.",
                        path.escape_debug()
                    ));
                }
            }
            None => drop(update(&["--force-remove", "--", path])?),
        }
    }
    Ok(())
}
