//! A cache of each source repository and submodule, one for each team. Nothing that a run writes enters it.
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
use zeroshot_error::{Context, Error, ErrorKind, Result, ensure};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::{Address, Branch};
use zeroshot_protocol::text::Name;

use crate::command::Git;
use crate::layout::{borrowed_stores, create_repository, is_pinned, pin, remove_partial_objects};
use crate::{Refs, Remote};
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

impl From<FetchError> for Error {
    fn from(error: FetchError) -> Self {
        match error {
            FetchError::Unreachable(cause) => cause,
            FetchError::UnknownRevision(cause) if cause.is_disk_full() => cause,
            FetchError::UnknownRevision(cause) => cause.with_kind(ErrorKind::Permanent),
        }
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

    /// Brings `mirror` up to date with the remote's tags and branches, and returns those. With a
    /// `branch`, the only other branch that is fetched is the default one.
    pub async fn update(
        &self,
        mirror: &Path,
        remote: &Remote,
        branch: Option<&Branch>,
    ) -> Result<Refs, FetchError> {
        let branches = format!("refs/heads/{}", branch.map_or("*", Branch::as_str));
        let refs = Refs::of_remote(&remote.list(&["HEAD", &branches, "refs/tags/*"]).await?);

        let guard = self.guard(mirror);
        let _fetching = guard.lock().await;
        if !mirror.join("HEAD").exists() {
            create_repository(mirror, &[]).context("cannot create the mirror")?;
        }
        let known = Refs::read(mirror);
        let known: HashSet<_> = known.objects().collect();
        let new: HashSet<_> = refs.objects().filter(|id| !known.contains(id)).collect();
        if !new.is_empty() {
            fetch_objects(mirror, remote, &new).await?;
            let complete = check_connectivity(mirror, &new).await;
            complete.map_err(FetchError::UnknownRevision)?;
        }
        refs.write(mirror).context("cannot write to the mirror")?;
        Ok(refs)
    }

    /// Fetches a commit, with all its history, into a mirror that `update` has been called for.
    pub async fn fetch_commit(
        &self,
        mirror: &Path,
        remote: &Remote,
        commit: &ObjectId,
    ) -> Result<(), FetchError> {
        let guard = self.guard(mirror);
        let _fetching = guard.lock().await;
        if is_pinned(mirror, commit) {
            return Ok(());
        }
        if check_commit(mirror, commit).await.is_err() {
            if let Err(error) = fetch_objects(mirror, remote, &[commit].into()).await {
                if error.is_disk_full() {
                    return Err(error.into());
                }
                // Git fails in the same way for an unknown commit and for an outage.
                remote.list(&["HEAD"]).await?;
                return Err(FetchError::UnknownRevision(error));
            }
            let complete = check_commit(mirror, commit).await;
            complete.map_err(FetchError::UnknownRevision)?;
        }
        Ok(pin(mirror, commit).context("cannot write to the mirror")?)
    }

    /// Returns the mirror's refs as they were last fetched, if it has `commit`.
    pub fn cached(mirror: &Path, commit: &ObjectId) -> Option<Refs> {
        is_pinned(mirror, commit).then(|| Refs::read(mirror))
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
            .flat_map(|entry| borrowed_stores(&entry.path()))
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

/// Fetches by id, so that a ref that has moved since it was listed does no harm.
async fn fetch_objects(mirror: &Path, remote: &Remote, ids: &HashSet<&ObjectId>) -> Result<()> {
    let fetch = [&FETCH[..], &["--stdin", "origin"]].concat();
    let fetched = remote
        .run_with(mirror, &fetch, |git| git.input(as_lines(ids)))
        .await;
    fetched.inspect_err(|_| remove_partial_objects(mirror))?;
    Ok(())
}

async fn check_commit(mirror: &Path, commit: &ObjectId) -> Result<()> {
    let kind = Git::new(mirror)
        .run(&["cat-file", "-t", commit.as_str()])
        .await?;
    ensure!(kind == b"commit\n", "{commit} is not a commit");
    check_connectivity(mirror, &[commit].into()).await
}

/// Fails unless the mirror has everything that the objects refer to.
async fn check_connectivity(mirror: &Path, ids: &HashSet<&ObjectId>) -> Result<()> {
    let list = [
        "rev-list",
        "--quiet",
        "--objects",
        "--stdin",
        "--not",
        "--all",
    ];
    let git = Git::new(mirror).input(as_lines(ids));
    git.run(&list).await.map(drop)
}

fn as_lines(ids: &HashSet<&ObjectId>) -> Vec<u8> {
    ids.iter()
        .flat_map(|id| format!("{id}\n").into_bytes())
        .collect()
}
