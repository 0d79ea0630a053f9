//! Writes a tree into a directory, so that the directory looks like a developer's clone.

use std::path::Path;
use std::{fs, io};

use zeroshot_error::{Context, Result};
use zeroshot_host::directories;
use zeroshot_protocol::ids::ObjectId;

use crate::Repository;
use crate::command::Git;
use crate::config::{DiffMode, quoted};
use crate::layout::{
    CACHES_DIRECTORY, NO_SUBMODULES, alternates, copy_index, create_repository, is_real_directory,
    set_ref,
};
use crate::lfs;
use crate::lists::nul_terminated_paths;
use crate::refs::{Refs, tracking_branch};
use crate::repository::EMPTY_TREE;

/// Work is published only by a delivery. Git shows this name when it refuses a push to `origin`.
const PUSH_URL: &str = "only-zeroshot-may-push-this-work";

impl Repository {
    /// Writes `tree` and its submodules into a new directory. The engine's index for the directory
    /// goes to `index`.
    ///
    /// The directory gets a `.git` for the agent's own use, with `HEAD` at the base and `tree`
    /// staged. That has tags and `origin`'s branches, but no credentials and no hooks.
    pub async fn check_out(&self, tree: &ObjectId, directory: &Path, index: &Path) -> Result<()> {
        directories::create_private(directory)?;
        let git = Git::new(&self.directory).work_tree(directory, index);
        git.run(&["read-tree", "--reset", "-u", tree.as_str()])
            .await?;
        self.create_dot_git(&directory.join(".git"), tree, index)
            .context("cannot create the workspace's `.git`")?;
        self.check_out_submodules(directory, index).await
    }

    /// Resets a directory that `check_out` made to `tree`. Ignored files are kept.
    pub async fn reset(&self, tree: &ObjectId, directory: &Path, index: &Path) -> Result<()> {
        let _ = fs::remove_file(index.with_extension("lock"));
        let _ = fs::remove_file(index.with_extension(NO_SUBMODULES));
        let kept_caches = index.with_extension("caches");
        if is_real_directory(directory, CACHES_DIRECTORY.as_ref()) {
            directories::remove(kept_caches.clone()).await?;
            fs::rename(directory.join(CACHES_DIRECTORY), &kept_caches)?;
        }
        let _ = fs::remove_file(directory.join(".git"));
        directories::remove(directory.join(".git")).await?;
        self.check_out(tree, directory, index).await?;
        if kept_caches.exists() {
            fs::rename(kept_caches, directory.join(CACHES_DIRECTORY))?;
        }
        Git::new(&self.directory)
            .work_tree(directory, index)
            .run(&["clean", "-ffdq"])
            .await
            .map(drop)
    }

    /// Checks out again, from the index, the files that were added or changed between two trees.
    pub async fn check_out_changes(
        &self,
        from: &ObjectId,
        to: &ObjectId,
        directory: &Path,
        index: &Path,
    ) -> Result<()> {
        let paths = self.changed_paths(from, to, &["--diff-filter=d"]).await?;
        let git = Git::new(&self.directory)
            .work_tree(directory, index)
            .input(nul_terminated_paths(paths));
        git.run(&["checkout-index", "--force", "-z", "--stdin"])
            .await
            .map(drop)
    }

    /// `tree` is a commit if this is a submodule's repository.
    fn create_dot_git(&self, git: &Path, tree: &ObjectId, index: &Path) -> io::Result<()> {
        let mut refs = Refs::read(&self.directory);
        let mut sections = format!("{}[submodule]\nactive = .\n", lfs::WORKSPACE_CONFIG);
        sections += &self.origin_section();
        if self.is_submodule {
            // A worktree outlasts the run, so its submodules must not need the run's repository.
            create_repository(git, &alternates(&self.directory))?;
            fs::write(git.join("HEAD"), format!("{tree}\n"))?;
        } else {
            create_repository(git, &self.object_stores())?;
            sections += &self.create_branch(git, &mut refs)?;
        }
        refs.write(git)?;
        self.copy_shallow_list(git)?;
        self.write_config(git, &sections)?;
        // No `.gitattributes` can keep a change out of the reviewer's diff.
        self.write_attributes(git, DiffMode::ByContent)?;
        copy_index(index, &git.join("index"))
    }

    /// Puts `HEAD` on the source's branch, at the base. Returns the branch's configuration.
    fn create_branch(&self, git: &Path, refs: &mut Refs) -> io::Result<String> {
        let source = self.source.as_ref().map(|(source, _)| source);
        let branch = source.map_or("main", |source| source.branch.as_str());
        let name = format!("refs/heads/{branch}");
        fs::write(git.join("HEAD"), format!("ref: {name}\n"))?;
        let base = self.base();
        if base.as_str() == EMPTY_TREE {
            return Ok(String::new());
        }
        set_ref(git, &name, &base)?;
        // `git diff origin/BRANCH` then shows the run's change, even if the branch has moved on.
        let tracking = tracking_branch(branch);
        if branch != "HEAD" && !(self.is_in_users_directory && refs.contains(&tracking)) {
            refs.insert(tracking, base);
        }
        Ok(format!(
            "[branch {}]\nremote = origin\nmerge = {}\n",
            quoted(branch),
            quoted(&name)
        ))
    }

    fn origin_section(&self) -> String {
        let Some(url) = self.origin_url() else {
            return String::new();
        };
        format!(
            "[remote \"origin\"]\nurl = {}\npushurl = {PUSH_URL}\npromisor = {}\n\
             fetch = +refs/heads/*:refs/remotes/origin/*\n",
            quoted(&url),
            self.is_partial_clone()
        )
    }
}
