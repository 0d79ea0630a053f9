//! A cache of each source, for each team. Nothing that a run writes enters it.
//!
//! A mirror is no right: each run first shows the remote that its own credentials can read.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use zeroshot_protocol::source::{Address, Source};
use zeroshot_protocol::text::Name;

use super::Remote;
use super::command::{Git, create_repository, set_ref};
use zeroshot_host::disk;
use zeroshot_host::folders;

pub(super) const FETCH: [&str; 4] = ["fetch", "--quiet", "--no-tags", "--no-write-fetch-head"];

const REPACK: [&str; 6] = [
    "repack",
    "-q",
    "-d",
    "-n",
    "--geometric=2",
    "--no-write-bitmap-index",
];
const MAX_PACKS: usize = 4;

/// Keeps a mirror from being removed. It is locked for a fetch.
pub type MirrorGuard = Arc<Mutex<()>>;

pub struct Mirrors {
    root: PathBuf,
    holds: parking_lot::Mutex<HashMap<PathBuf, Weak<Mutex<()>>>>,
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
        Self {
            root,
            holds: Default::default(),
        }
    }

    pub fn folder(&self, team: &Name, address: &Address) -> PathBuf {
        self.root.join(hex::encode(
            &Sha256::digest(format!("{team}\n{address}"))[..16],
        ))
    }

    /// Sees to it that `mirror` holds the source's commit, with all its history.
    pub async fn fetch(
        &self,
        mirror: &Path,
        remote: &Remote,
        source: &Source,
    ) -> Result<(), FetchError> {
        let branch = format!("refs/heads/{}", source.branch);
        let has_branch = !remote.list(&[&branch]).await?.is_empty();

        let hold = self.hold(mirror);
        let _fetching = hold.lock().await;
        if Self::holds(mirror, source) {
            return Ok(());
        }
        if !mirror.join("HEAD").exists() {
            create_repository(mirror, "main", &[]).context("cannot create the mirror")?;
        }
        let fetch = async |wanted: &str| {
            let fetched = remote.run(mirror, &FETCH, &[wanted]).await;
            fetched.inspect_err(|_| disk::remove_partial_objects(mirror))
        };
        if has_branch {
            fetch(&branch).await?;
        }
        let revision = source.revision.as_str();
        if check_commit(mirror, revision).await.is_err() {
            fetch(revision).await.map_err(FetchError::UnknownRevision)?;
            check_commit(mirror, revision)
                .await
                .map_err(FetchError::UnknownRevision)?;
        }
        Ok(
            set_ref(mirror, &pin(source), &source.revision)
                .context("cannot write to the mirror")?,
        )
    }

    pub fn holds(mirror: &Path, source: &Source) -> bool {
        fs::read_to_string(mirror.join(pin(source)))
            .is_ok_and(|pinned| pinned.trim() == source.revision.as_str())
    }

    /// Counts as a use.
    pub fn hold(&self, mirror: &Path) -> MirrorGuard {
        let mut holds = self.holds.lock();
        holds.retain(|_, hold| hold.strong_count() > 0);
        let hold = holds
            .get(mirror)
            .and_then(Weak::upgrade)
            .unwrap_or_default();
        holds.insert(mirror.to_owned(), Arc::downgrade(&hold));
        let _ = fs::File::open(mirror).and_then(|folder| folder.set_modified(SystemTime::now()));
        hold
    }

    /// Each fetch adds a pack, with whole copies of the files that changed. Merging them loses no
    /// object, and is safe beside fetches and readers.
    pub async fn compact(&self) -> anyhow::Result<()> {
        let mut outcome = Ok(());
        for mirror in fs::read_dir(&self.root)?
            .flatten()
            .map(|entry| entry.path())
        {
            let files = fs::read_dir(mirror.join("objects/pack"))
                .into_iter()
                .flatten()
                .flatten();
            if files
                .filter(|file| file.path().extension() == Some("pack".as_ref()))
                .count()
                > MAX_PACKS
            {
                outcome = outcome.and(Git::new(&mirror).run(&REPACK).await.map(drop));
            }
        }
        outcome
    }

    /// `borrowers` is the folder of the repositories that may borrow objects from mirrors.
    pub async fn expire(&self, age: Duration, borrowers: &Path) -> anyhow::Result<()> {
        let borrowed: HashSet<_> = fs::read_dir(borrowers)?
            .flatten()
            .filter_map(|entry| {
                fs::read_to_string(entry.path().join("objects/info/alternates")).ok()
            })
            .map(|objects| PathBuf::from(objects.trim_end()))
            .collect();
        for mirror in fs::read_dir(&self.root)?
            .flatten()
            .map(|entry| entry.path())
        {
            // Moved first, so that no run ever finds half a mirror.
            let removed = mirror.with_extension("removed");
            if mirror != removed {
                let holds = self.holds.lock();
                let is_held = holds
                    .get(&mirror)
                    .is_some_and(|hold| hold.strong_count() > 0);
                if is_held
                    || borrowed.contains(&mirror.join("objects"))
                    || !folders::is_older(&mirror, age)
                {
                    continue;
                }
                fs::rename(&mirror, &removed)?;
            }
            folders::remove(removed).await?;
        }
        Ok(())
    }
}

/// A ref that is set only once its commit is whole. Pins also tell the remote what to leave out.
fn pin(source: &Source) -> String {
    format!("refs/pinned/{}", source.revision)
}

async fn check_commit(mirror: &Path, revision: &str) -> anyhow::Result<()> {
    let kind = Git::new(mirror).run(&["cat-file", "-t", revision]).await?;
    anyhow::ensure!(kind == b"commit\n", "it is not a commit");
    let whole = [
        "rev-list",
        "--quiet",
        "--objects",
        revision,
        "--not",
        "--all",
    ];
    Git::new(mirror).run(&whole).await.map(drop)
}
