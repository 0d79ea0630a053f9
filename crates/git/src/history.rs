//! Merges, fetches and pushes commits.

use zeroshot_error::{Context, ErrorKind, Result};
use zeroshot_protocol::ids::ObjectId;

use crate::command::Git;
use crate::layout::set_ref;
use crate::lists::texts;
use crate::mirror::FETCH;
use crate::{Remote, Repository};

pub struct Merge {
    /// The merged files, with conflict markers where the merge failed.
    pub tree: ObjectId,
    /// Git's message for each conflict.
    pub conflicts: Vec<String>,
}

impl Repository {
    /// Returns true if `other` is `commit` or one of its ancestors.
    pub async fn descends_from(&self, commit: &ObjectId, other: &ObjectId) -> Result<bool> {
        Ok(commit == other || self.fork_point(other, &[commit]).await?.as_ref() == Some(other))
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
        let output = Git::new(&self.directory)
            .allow_exit_one()
            .run(&merge)
            .await?;
        let output = String::from_utf8_lossy(&output);
        let tree = output
            .lines()
            .next()
            .and_then(|line| line.parse().ok())
            .context("git merge-tree gave no tree")?;
        Ok(Merge {
            tree,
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
        let marker = format!("-G^>>>>>>> ({base}|{head})");
        let search = [
            "diff-tree",
            "-r",
            "-z",
            "--name-only",
            &marker,
            base.as_str(),
            tree.as_str(),
        ];
        let listing = Git::new(&self.directory).run(&search).await?;
        Ok(texts(&listing).collect())
    }

    /// Fetches `commit`, which was lately the tip of the remote's `branch`, unless it is here
    /// already.
    pub async fn fetch(&self, remote: &Remote, branch: &str, commit: &ObjectId) -> Result<()> {
        let check_connectivity = [
            "rev-list",
            "--quiet",
            "--objects",
            commit.as_str(),
            "--not",
            "--all",
        ];
        if Git::new(&self.directory)
            .run(&check_connectivity)
            .await
            .is_err()
        {
            remote
                .run(&self.directory, &FETCH, &[&format!("refs/heads/{branch}")])
                .await?;
            match Git::new(&self.directory).run(&check_connectivity).await {
                // The branch may have been rewritten meanwhile, which the caller's next try will
                // see.
                Err(error) if !error.is_disk_full() => {
                    return Err(error.with_kind(ErrorKind::Transient));
                }
                checked => checked?,
            };
        }
        // The ref lets the next fetch tell the remote what it need not send.
        Ok(set_ref(
            &self.directory,
            &format!("refs/fetched/{commit}"),
            commit,
        )?)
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
        remote
            .run(
                &self.directory,
                &["push", "--quiet", &lease],
                &[&format!("{commit}:refs/heads/{branch}")],
            )
            .await
            .map(drop)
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
