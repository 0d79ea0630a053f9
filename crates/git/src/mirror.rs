//! A cache of each source repository, one for each team. Nothing that a run writes enters it.
//!
//! A cached mirror does not grant access. Each run first checks that its own credentials can read
//! the remote.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use tokio::time::timeout;
use zeroshot_error::{Context, Error, Result, ensure};
use zeroshot_protocol::source::{Address, Source};
use zeroshot_protocol::text::Name;

use crate::Remote;
use crate::command::Git;
use crate::layout::{create_repository, remove_partial_objects, set_ref};
use zeroshot_host::directories;

pub(crate) const FETCH: [&str; 4] = ["fetch", "--quiet", "--no-tags", "--no-write-fetch-head"];

const REPACK: [&str; 6] = [
    "repack",
    "-q",
    "-d",
    "-n",
    "--geometric=2",
    "--no-write-bitmap-index",
];
const MAX_PACKS: usize = 4;
const REPACK_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Keeps a mirror from being removed while it exists. The mutex is held during a fetch.
pub type MirrorGuard = Arc<Mutex<()>>;

pub struct Mirrors {
    root: PathBuf,
    guards: parking_lot::Mutex<HashMap<PathBuf, Weak<Mutex<()>>>>,
}

pub enum FetchError {
    /// The remote could not be read at all.
    Unreachable(Error),
    /// The remote answered, but does not have the commit with all its history.
    UnknownRevision(Error),
}

impl From<Error> for FetchError {
    fn from(cause: Error) -> Self {
        Self::Unreachable(cause)
    }
}

impl Mirrors {
    pub fn new(root: PathBuf) -> Self {
        Self {
            root,
            guards: Default::default(),
        }
    }

    pub fn directory(&self, team: &Name, address: &Address) -> PathBuf {
        self.root.join(hex::encode(
            &Sha256::digest(format!("{team}\n{address}"))[..16],
        ))
    }

    /// Fetches the source's commit, with all its history, into `mirror` unless it is there already.
    pub async fn fetch(
        &self,
        mirror: &Path,
        remote: &Remote,
        source: &Source,
    ) -> Result<(), FetchError> {
        let branch = format!("refs/heads/{}", source.branch);
        let has_branch = !remote.list(&[&branch]).await?.is_empty();

        let guard = self.guard(mirror);
        let _fetching = guard.lock().await;
        if Self::contains(mirror, source) {
            return Ok(());
        }
        if !mirror.join("HEAD").exists() {
            create_repository(mirror, "main", &[]).context("cannot create the mirror")?;
        }
        let fetch = async |wanted: &str| {
            let fetched = remote.run(mirror, &FETCH, &[wanted]).await;
            fetched.inspect_err(|_| remove_partial_objects(mirror))
        };
        if has_branch {
            fetch(&branch).await?;
        }
        let revision = source.revision.as_str();
        if check_commit(mirror, revision).await.is_err() {
            if let Err(error) = fetch(revision).await {
                if error.is_disk_full() {
                    return Err(error.into());
                }
                // Git fails in the same way for an unknown commit and for an outage.
                remote.list(&[&branch]).await?;
                return Err(FetchError::UnknownRevision(error));
            }
            check_commit(mirror, revision)
                .await
                .map_err(FetchError::UnknownRevision)?;
        }
        Ok(set_ref(mirror, &pin_ref(source), &source.revision)
            .context("cannot write to the mirror")?)
    }

    pub fn contains(mirror: &Path, source: &Source) -> bool {
        fs::read_to_string(mirror.join(pin_ref(source)))
            .is_ok_and(|pinned| pinned.trim() == source.revision.as_str())
    }

    /// Keeps the mirror from being removed, and resets its age.
    pub fn guard(&self, mirror: &Path) -> MirrorGuard {
        let mut guards = self.guards.lock();
        guards.retain(|_, guard| guard.strong_count() > 0);
        let guard = guards
            .get(mirror)
            .and_then(Weak::upgrade)
            .unwrap_or_default();
        guards.insert(mirror.to_owned(), Arc::downgrade(&guard));
        let _ =
            fs::File::open(mirror).and_then(|directory| directory.set_modified(SystemTime::now()));
        guard
    }

    /// Merges each mirror's packs, since every fetch adds one with whole copies of changed files.
    /// This loses no object, and is safe during fetches and reads. It continues after an error.
    pub async fn compact(&self) -> Result<()> {
        let mut outcome = Ok(());
        for mirror in self.list()? {
            let files = fs::read_dir(mirror.join("objects/pack")).into_iter();
            let packs = files
                .flatten()
                .flatten()
                .filter(|file| file.path().extension() == Some("pack".as_ref()));
            if packs.count() > MAX_PACKS {
                let repacked = timeout(REPACK_TIMEOUT, Git::new(&mirror).run(&REPACK)).await;
                let repacked = repacked.map_err(Error::transient).flatten();
                let repacked =
                    repacked.with_context(|| format!("cannot compact {}", mirror.display()));
                outcome = outcome.and(repacked.map(drop));
            }
        }
        outcome
    }

    /// Removes the mirrors that have been unused for `age`, unless a repository in `repositories`
    /// still reads their objects. It continues after an error.
    pub async fn expire(&self, age: Duration, repositories: &Path) -> Result<()> {
        let in_use: HashSet<_> = fs::read_dir(repositories)?
            .flatten()
            .map(|entry| entry.path().join("objects/info/alternates"))
            .filter_map(|alternates| fs::read_to_string(alternates).ok())
            .map(|objects| PathBuf::from(objects.trim_end()))
            .collect();
        let mut outcome = Ok(());
        for mirror in self.list()? {
            if !in_use.contains(&mirror.join("objects")) {
                outcome = outcome.and(self.remove_if_unused(&mirror, age).await);
            }
        }
        outcome
    }

    async fn remove_if_unused(&self, mirror: &Path, age: Duration) -> Result<()> {
        // The mirror is renamed first, so that no run ever finds half of one.
        let removed = mirror.with_extension("removed");
        if mirror != removed {
            let guards = self.guards.lock();
            let is_held = guards
                .get(mirror)
                .is_some_and(|guard| guard.strong_count() > 0);
            if is_held || !directories::is_older_than(mirror, age) {
                return Ok(());
            }
            fs::rename(mirror, &removed)?;
        }
        directories::remove(removed).await
    }

    fn list(&self) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(&self.root)?.flatten();
        Ok(entries.map(|entry| entry.path()).collect())
    }
}

/// Returns the ref that is set once the source's commit is complete. These refs also let a fetch
/// tell the remote what it need not send.
fn pin_ref(source: &Source) -> String {
    format!("refs/pinned/{}", source.revision)
}

async fn check_commit(mirror: &Path, revision: &str) -> Result<()> {
    let kind = Git::new(mirror).run(&["cat-file", "-t", revision]).await?;
    ensure!(kind == b"commit\n", "{revision} is not a commit");
    let check_connectivity = [
        "rev-list",
        "--quiet",
        "--objects",
        revision,
        "--not",
        "--all",
    ];
    Git::new(mirror).run(&check_connectivity).await.map(drop)
}
