//! Merges, fetches and pushes commits.

use zeroshot_error::{Context, ErrorKind, Result};
use zeroshot_protocol::ids::ObjectId;

use crate::attributes::LIST_ATTRIBUTE_FILES;
use crate::command::Git;
use crate::layout::set_ref;
use crate::mirror::FETCH;
use crate::refs::Refs;
use crate::{Remote, Repository};

const PLAIN_NAMES: &str = "core.quotePath=false";

pub struct Merge {
    /// The merged files, with conflict markers where the merge failed.
    pub tree: ObjectId,
    /// Git's message for each conflict.
    pub conflicts: Vec<String>,
    /// The conflicting files that have no markers, such as binary files and those in Git LFS.
    pub unmarked: Vec<String>,
}

impl Repository {
    /// Returns true if `other` is `commit` or one of its ancestors.
    pub async fn descends_from(&self, commit: &ObjectId, other: &ObjectId) -> Result<bool> {
        Ok(commit == other || self.fork_point(other, &[commit]).await?.as_ref() == Some(other))
    }

    /// Returns true if `commit` is on the default branch of the source's remote. All commits of a
    /// local repository with no remote count as such.
    pub async fn is_on_default_branch(&self, commit: &ObjectId) -> Result<bool> {
        let refs = Refs::read(&self.directory);
        match refs.default_branch() {
            Some(tip) => self.descends_from(tip, commit).await,
            None => Ok(self.user_settings.is_some() && !refs.has_remote_branches()),
        }
    }

    /// Returns the latest ancestor of `tip` that one of the `others` has too.
    pub async fn fork_point(
        &self,
        tip: &ObjectId,
        others: &[&ObjectId],
    ) -> Result<Option<ObjectId>> {
        let others = others.iter().map(|other| other.as_str());
        let arguments: Vec<_> = ["merge-base", tip.as_str()]
            .into_iter()
            .chain(others)
            .collect();
        let found = Git::new(&self.directory)
            .allow_exit_one()
            .run(&arguments)
            .await?;
        Ok(String::from_utf8_lossy(&found).trim().parse().ok())
    }

    pub async fn merge(&self, ours: &ObjectId, theirs: &ObjectId) -> Result<Merge> {
        let merge = [
            "merge-tree",
            "--write-tree",
            "--name-only",
            ours.as_str(),
            theirs.as_str(),
        ];
        // Git takes merge attributes such as `merge=union` only from files in a work tree.
        let scratch = tempfile::tempdir_in(&self.directory)?;
        let attributes = scratch.path().join("attributes");
        std::fs::create_dir(&attributes)?;
        let index = scratch.path().join("index");
        let git = || Git::new(&self.directory).work_tree(&attributes, &index);
        git().run(&["read-tree", ours.as_str()]).await?;
        let files = git().run(&LIST_ATTRIBUTE_FILES).await?;
        let check_out = ["checkout-index", "-z", "--stdin"];
        git().input(files).run(&check_out).await?;
        let git = git().setting(PLAIN_NAMES).allow_exit_one();
        let output = git.run(&merge).await?;
        let output = String::from_utf8_lossy(&output);
        let tree: ObjectId = output
            .lines()
            .next()
            .and_then(|line| line.parse().ok())
            .context("git merge-tree gave no tree")?;
        let conflicting = output.lines().skip(1).take_while(|line| !line.is_empty());
        let mut unmarked = Vec::from_iter(conflicting.map(String::from));
        if !unmarked.is_empty() {
            let marker = format!("-G^>+ {theirs}");
            let list = [
                "diff-tree",
                "-r",
                "--name-only",
                &marker,
                ours.as_str(),
                tree.as_str(),
            ];
            let marked = Git::new(&self.directory)
                .setting(PLAIN_NAMES)
                .run(&list)
                .await?;
            let marked = String::from_utf8_lossy(&marked);
            unmarked.retain(|path| !marked.lines().any(|line| line == path));
        }
        Ok(Merge {
            tree,
            unmarked,
            conflicts: output
                .lines()
                .filter(|line| line.starts_with("CONFLICT") || line.contains("Cannot merge binary"))
                .map(Into::into)
                .collect(),
        })
    }

    /// Lists the changed files that still have a conflict marker from merging the base or `head`.
    pub async fn files_with_conflict_markers(
        &self,
        tree: &ObjectId,
        head: &ObjectId,
    ) -> Result<Vec<String>> {
        let base = self.base();
        let marker = format!("-G^>+ ({base}|{head})");
        let paths = self.changed_paths(&base, tree, &[&marker]).await?;
        Ok(paths
            .iter()
            .map(|path| path.display().to_string())
            .collect())
    }

    /// Fetches `commit`, which was lately the tip of the remote's `branch`, unless it is here
    /// already.
    pub async fn fetch(&self, remote: &Remote, branch: &str, commit: &ObjectId) -> Result<()> {
        if self.check_complete(commit).await.is_err() {
            let name = format!("refs/heads/{branch}");
            let fetch = [&FETCH[..], &["origin", &name]].concat();
            self.run_with_remote(remote, &fetch).await?;
            match self.check_complete(commit).await {
                // The branch may have been rewritten meanwhile, which the caller's next try will
                // see.
                Err(error) if !error.is_disk_full() => {
                    return Err(error.with_kind(ErrorKind::Transient));
                }
                checked => checked?,
            };
        }
        if self.is_partial_clone() {
            // A diff fetches the files that it lacks, all at once.
            let base = self.base();
            let diff = [
                "diff-tree",
                "-r",
                "--shortstat",
                base.as_str(),
                commit.as_str(),
            ];
            self.run_with_remote(remote, &diff).await?;
        }
        // The ref lets the next fetch tell the remote what it need not send.
        Ok(set_ref(
            &self.directory,
            &format!("refs/fetched/{commit}"),
            commit,
        )?)
    }

    /// Fails unless the repository has `commit` with its history. A partial clone may lack files.
    async fn check_complete(&self, commit: &ObjectId) -> Result<()> {
        let mut list = vec!["rev-list", "--quiet", commit.as_str(), "--not", "--all"];
        list.extend((!self.is_partial_clone()).then_some("--objects"));
        Git::new(&self.directory).run(&list).await.map(drop)
    }

    /// Runs a command that knows the remote as `origin`, and fetches from there whatever the user's
    /// partial clone lacks.
    async fn run_with_remote(&self, remote: &Remote, arguments: &[&str]) -> Result<()> {
        let promisor = format!("remote.origin.promisor={}", self.is_partial_clone());
        let ran = remote.run_with(&self.directory, arguments, |git| git.setting(&promisor));
        ran.await.map(drop)
    }

    /// Moves the remote's branch to `commit`, if it is at `expected`, or absent when that is
    /// `None`.
    pub async fn push(
        &self,
        remote: &Remote,
        branch: &str,
        commit: &ObjectId,
        expected: Option<&ObjectId>,
    ) -> Result<()> {
        let lease = format!(
            "--force-with-lease=refs/heads/{branch}:{}",
            expected.map_or("", ObjectId::as_str)
        );
        let update = format!("{commit}:refs/heads/{branch}");
        let address = remote.address.to_string();
        let push = ["push", "--quiet", &lease, "--", &address, &update];
        self.run_with_remote(remote, &push).await
    }

    /// Has the remote check the credentials for a push of a new branch, and pushes nothing.
    pub async fn dry_run_push(&self, remote: &Remote, branch: &str) -> Result<()> {
        remote
            .run(
                &self.directory,
                &["push", "--quiet", "--dry-run"],
                &[&format!("{}:refs/heads/{branch}", self.base())],
            )
            .await
            .map(drop)
    }
}
