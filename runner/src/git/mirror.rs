//! A cache of each source, for each team. Nothing that a run writes enters it.
//!
//! A mirror is no right: each run first shows the remote that its own credentials can read.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use anyhow::Context;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use zeroshot_protocol::source::{Address, Source};
use zeroshot_protocol::text::Name;

use super::Remote;
use super::command::{Git, create_repository, set_ref};

const FETCH: [&str; 4] = ["fetch", "--quiet", "--no-tags", "--no-write-fetch-head"];

pub struct Mirrors {
    root: PathBuf,
    fetching: parking_lot::Mutex<HashMap<PathBuf, Weak<Mutex<()>>>>,
}

pub enum FetchError {
    Unreachable(anyhow::Error),
    UnknownRevision(anyhow::Error),
}

impl From<anyhow::Error> for FetchError {
    fn from(cause: anyhow::Error) -> Self {
        Self::Unreachable(cause)
    }
}

impl Mirrors {
    pub fn new(root: PathBuf) -> Self {
        Self { root, fetching: Default::default() }
    }

    pub fn folder(&self, team: &Name, address: &Address) -> PathBuf {
        self.root.join(hex::encode(&Sha256::digest(format!("{team}\n{address}"))[..16]))
    }

    /// Sees to it that `mirror` holds the source's commit, with all its history.
    pub async fn fetch(
        &self,
        mirror: &Path,
        remote: &Remote,
        source: &Source,
    ) -> Result<(), FetchError> {
        let branch = format!("refs/heads/{}", source.branch);
        let has_branch = !remote.list(&branch).await?.is_empty();

        let lock = self.lock(mirror);
        let _fetching = lock.lock().await;
        if Self::holds(mirror, source) {
            return Ok(());
        }
        if !mirror.join("HEAD").exists() {
            create_repository(mirror, "main", &[]).context("cannot create the mirror")?;
        }
        if has_branch {
            remote.run(mirror, &FETCH, &branch).await?;
        }
        let revision = source.revision.as_str();
        if check_commit(mirror, revision).await.is_err() {
            remote.run(mirror, &FETCH, revision).await.map_err(FetchError::UnknownRevision)?;
            check_commit(mirror, revision).await.map_err(FetchError::UnknownRevision)?;
        }
        Ok(set_ref(mirror, &pin(source), &source.revision).context("cannot write to the mirror")?)
    }

    pub fn holds(mirror: &Path, source: &Source) -> bool {
        std::fs::read_to_string(mirror.join(pin(source)))
            .is_ok_and(|pinned| pinned.trim() == source.revision.as_str())
    }

    fn lock(&self, mirror: &Path) -> Arc<Mutex<()>> {
        let mut fetching = self.fetching.lock();
        fetching.retain(|_, lock| lock.strong_count() > 0);
        let lock = fetching.get(mirror).and_then(Weak::upgrade).unwrap_or_default();
        fetching.insert(mirror.to_owned(), Arc::downgrade(&lock));
        lock
    }
}

/// A ref that is set only once its commit is whole. Pins also tell the remote what to leave out.
fn pin(source: &Source) -> String {
    format!("refs/pinned/{}", source.revision)
}

async fn check_commit(mirror: &Path, revision: &str) -> anyhow::Result<()> {
    let kind = Git::new(mirror).run(&["cat-file", "-t", revision]).await?;
    anyhow::ensure!(kind == b"commit\n", "it is not a commit");
    let whole = ["rev-list", "--quiet", "--objects", revision, "--not", "--all"];
    Git::new(mirror).run(&whole).await.map(drop)
}
