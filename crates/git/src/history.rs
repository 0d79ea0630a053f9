//! Commits: making them, merging others' in, and exchanging them with the remote.

use anyhow::Context;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::time::Timestamp;

use super::command::{Git, items, set_ref};
use super::mirror::FETCH;
use super::repository::AUTHOR;
use super::{Remote, Repository};

pub struct Merge {
    /// Conflicts are marked in its files.
    pub tree: ObjectId,
    /// Git's words on each.
    pub conflicts: Vec<String>,
}

impl Repository {
    /// The commit of `tree` on `parent` and on the base, or `parent` itself if it is just that. The
    /// same arguments give the same commit, so a delivery that is repeated pushes nothing new.
    pub async fn commit(
        &self,
        tree: &ObjectId,
        parent: &ObjectId,
        message: &str,
        at: Timestamp,
    ) -> anyhow::Result<ObjectId> {
        let base = self.base();
        let mut parents = vec![parent.clone()];
        if !self.includes(parent, &base).await? {
            parents.push(base);
        } else if self.tree_of(parent).await? == *tree {
            return Ok(parent.clone());
        }
        self.write_commit(tree, &parents, message, at).await
    }

    pub(super) async fn write_commit(
        &self,
        tree: &ObjectId,
        parents: &[ObjectId],
        message: &str,
        at: Timestamp,
    ) -> anyhow::Result<ObjectId> {
        let parents = parents.iter().flat_map(|parent| ["-p", parent.as_str()]);
        let arguments: Vec<_> = ["commit-tree", tree.as_str()]
            .into_iter()
            .chain(parents)
            .collect();
        let mut git = Git::new(&self.folder).input(message.into());
        for role in ["AUTHOR", "COMMITTER"] {
            git = git
                .env(&format!("GIT_{role}_NAME"), AUTHOR.0)
                .env(&format!("GIT_{role}_EMAIL"), AUTHOR.1)
                .env(
                    &format!("GIT_{role}_DATE"),
                    format!("@{} +0000", at.0 / 1000),
                );
        }
        git.object_id(&arguments).await
    }

    /// Whether `other` is in the history of `commit`.
    pub async fn includes(&self, commit: &ObjectId, other: &ObjectId) -> anyhow::Result<bool> {
        Ok(commit == other || self.fork_point(other, &[commit]).await?.as_ref() == Some(other))
    }

    /// The latest commit of `tip`'s history that one of the `others` has.
    pub async fn fork_point(
        &self,
        tip: &ObjectId,
        others: &[&ObjectId],
    ) -> anyhow::Result<Option<ObjectId>> {
        let others = others.iter().map(|other| other.as_str());
        let arguments: Vec<_> = ["merge-base", tip.as_str()]
            .into_iter()
            .chain(others)
            .collect();
        let found = Git::new(&self.folder).may_say_no().run(&arguments).await?;
        Ok(String::from_utf8_lossy(&found).trim().parse().ok())
    }

    pub async fn merge(&self, ours: &ObjectId, theirs: &ObjectId) -> anyhow::Result<Merge> {
        let merge = [
            "merge-tree",
            "--write-tree",
            "--name-only",
            ours.as_str(),
            theirs.as_str(),
        ];
        let output = Git::new(&self.folder).may_say_no().run(&merge).await?;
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

    /// The changed files that still have a mark from a merge of one of these commits.
    pub async fn marked_files(
        &self,
        tree: &ObjectId,
        merged: [&ObjectId; 2],
    ) -> anyhow::Result<Vec<String>> {
        let (base, mark) = (
            self.base(),
            format!("-G^>>>>>>> ({}|{})", merged[0], merged[1]),
        );
        let search = [
            "diff-tree",
            "-r",
            "-z",
            "--name-only",
            &mark,
            base.as_str(),
            tree.as_str(),
        ];
        let listing = Git::new(&self.folder).run(&search).await?;
        Ok(items(&listing)
            .map(|path| String::from_utf8_lossy(path).into_owned())
            .collect())
    }

    /// Sees to it that the repository has `commit`, which the remote's `branch` was at a moment ago.
    pub async fn fetch(
        &self,
        remote: &Remote,
        branch: &str,
        commit: &ObjectId,
    ) -> anyhow::Result<()> {
        let whole = [
            "rev-list",
            "--quiet",
            "--objects",
            commit.as_str(),
            "--not",
            "--all",
        ];
        if Git::new(&self.folder).run(&whole).await.is_err() {
            remote
                .run(&self.folder, &FETCH, &[&format!("refs/heads/{branch}")])
                .await?;
            Git::new(&self.folder).run(&whole).await?;
        }
        // It tells the remote what to leave out next time.
        Ok(set_ref(
            &self.folder,
            &format!("refs/fetched/{commit}"),
            commit,
        )?)
    }

    /// Moves the remote's branch to `commit`, if it is at `expected`, or absent when that is `None`.
    pub async fn push(
        &self,
        remote: &Remote,
        branch: &str,
        commit: &ObjectId,
        expected: Option<&ObjectId>,
    ) -> anyhow::Result<()> {
        let lease = format!(
            "--force-with-lease=refs/heads/{branch}:{}",
            expected.map_or("", ObjectId::as_str)
        );
        remote
            .run(
                &self.folder,
                &["push", "--quiet", &lease],
                &[&format!("{commit}:refs/heads/{branch}")],
            )
            .await
            .map(drop)
    }

    /// Goes as far with a push of a new branch as the remote's check of the credentials.
    pub async fn rehearse_push(&self, remote: &Remote, branch: &str) -> anyhow::Result<()> {
        remote
            .run(
                &self.folder,
                &["push", "--quiet", "--dry-run"],
                &[&format!("{}:refs/heads/{branch}", self.base())],
            )
            .await
            .map(drop)
    }
}
