//! Creates commits, and reads their messages.

use std::path::Path;

use zeroshot_error::Result;
use zeroshot_protocol::commit_identity::CommitIdentity;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::time::Timestamp;

use crate::command::Git;
use crate::lists::texts;
use crate::{Repository, signing};

pub struct NewCommit<'a> {
    pub tree: &'a ObjectId,
    pub parents: &'a [ObjectId],
    pub message: &'a str,
    pub at: Timestamp,
    pub identity: &'a CommitIdentity,
}

impl Repository {
    /// Returns the parents that a commit of `tree` needs to descend from both `head` and the base.
    /// Returns `None` if `head` itself already has that tree and history.
    pub async fn parents_for(
        &self,
        tree: &ObjectId,
        head: &ObjectId,
    ) -> Result<Option<Vec<ObjectId>>> {
        let base = self.base();
        if !self.descends_from(head, &base).await? {
            return Ok(Some(vec![head.clone(), base]));
        }
        Ok((self.tree_of(head).await? != *tree).then(|| vec![head.clone()]))
    }

    /// Creates a commit. `scratch` is a private directory that holds a key while Git needs it.
    ///
    /// The same arguments give the same commit, unless it is signed.
    pub async fn commit(&self, commit: &NewCommit<'_>, scratch: &Path) -> Result<ObjectId> {
        let mut git = Git::new(&self.directory).input(commit.message.into());
        let mut arguments = vec!["commit-tree", commit.tree.as_str()];
        for parent in commit.parents {
            arguments.extend(["-p", parent.as_str()]);
        }
        let identity = commit.identity;
        for (name, value) in identity.variables() {
            git = git.env(name, value);
        }
        for name in ["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"] {
            git = git.env(name, format!("@{} +0000", commit.at.0 / 1000));
        }
        match &identity.signing {
            Some(setup) => {
                signing::commit(git, arguments, setup, identity.committer(), scratch).await
            }
            None => git.object_id(&arguments).await,
        }
    }

    /// Creates an unsigned commit for the engine's own use.
    pub(crate) async fn write_commit(
        &self,
        tree: &ObjectId,
        parents: &[ObjectId],
        message: &str,
        at: Timestamp,
    ) -> Result<ObjectId> {
        let identity = &CommitIdentity::default();
        let commit = NewCommit {
            tree,
            parents,
            message,
            at,
            identity,
        };
        self.commit(&commit, &self.directory).await
    }

    pub async fn message_of(&self, commit: &ObjectId) -> Result<String> {
        let show = ["log", "-1", "--format=%B", commit.as_str(), "--"];
        let message = Git::new(&self.directory).run(&show).await?;
        Ok(String::from_utf8_lossy(&message).into())
    }

    /// Returns the subjects of the base's latest commits, newest first and without merges.
    pub async fn recent_subjects(&self, count: usize) -> Result<Vec<String>> {
        let limit = format!("--max-count={count}");
        let base = self.base();
        let log = [
            "log",
            "-z",
            "--no-merges",
            "--format=%s",
            &limit,
            base.as_str(),
            "--",
        ];
        let listing = Git::new(&self.directory).run(&log).await?;
        Ok(texts(&listing).collect())
    }
}
