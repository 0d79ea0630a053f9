//! Fetches the commits of submodules, recursively, from their remotes or from the user's clones.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use zeroshot_error::{Context, Error, Result, ensure};
use zeroshot_git::{Refs, Remote, Repository, Submodule, is_empty_directory};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::Address;

use super::addresses::resolve;
use super::lfs;
use super::remotes::{NamedBy, remotes_for};
use crate::context::RunContext;

const MAX_SUBMODULES: usize = 1000;
const MAX_DEPTH: usize = 16;
const CONCURRENT_FETCHES: usize = 4;

/// A repository that has submodules: the source, or another submodule.
struct Parent<'a> {
    run: &'a RunContext,
    repository: &'a Repository,
    address: Option<Address>,
    /// Its path in the workspace.
    path: PathBuf,
    depth: usize,
    /// The submodules that it has in the run's base. Any other address is named by the work, even
    /// in a commit of a submodule that the work has only picked.
    in_base: &'a [Submodule],
    /// Counts the submodules of the whole tree.
    count: &'a AtomicUsize,
}

/// Who has chosen a submodule's commit.
#[derive(Clone, Copy, PartialEq)]
enum CommitOrigin {
    Recorded,
    /// The work has. Its commit must be on a branch or a tag, or nobody could check it out later.
    Moved,
}

/// Where a submodule's commit has come from.
struct FetchedCommit {
    /// The submodule's address. A commit from the user's clone does not need a valid one.
    address: Option<Address>,
    /// The Git directory into which its LFS content is fetched.
    lfs_store: PathBuf,
}

/// Fetches the submodules that a developer's clone of the base would have.
pub(super) async fn fetch_for_base(run: &RunContext) -> Result<()> {
    let count = AtomicUsize::default();
    let in_base = run.repository.submodules(&run.repository.base()).await?;
    Parent::source(run, &in_base, &count)
        .fetch_all(&in_base)
        .await
}

/// Fetches the submodules that the work has added, moved or filled. One that cannot be fetched is
/// only logged, since `Repository::submodule_edits` then lists it.
pub async fn fetch_for_work(run: &RunContext, tree: &ObjectId) -> Result<()> {
    let repository = &run.repository;
    let mut submodules = repository.submodules(tree).await.unwrap_or_default();
    submodules.retain(|one| !repository.submodule(&one.path).is_fetched(&one.commit));
    if submodules.is_empty() {
        return Ok(());
    }
    let in_base = repository.submodules(&repository.base()).await?;
    let count = AtomicUsize::default();
    for submodule in &submodules {
        let is_recorded = in_base.contains(submodule);
        let files = run.workspace().join(&submodule.path);
        if is_recorded && (!files.exists() || is_empty_directory(&files)) {
            continue;
        }
        let origin = if is_recorded {
            CommitOrigin::Recorded
        } else {
            CommitOrigin::Moved
        };
        match Parent::source(run, &in_base, &count)
            .fetch(submodule, origin)
            .await
        {
            Err(error) if error.is_disk_full() => return Err(error),
            Err(error) => {
                let path = submodule.path.display();
                let warning = format!("Cannot fetch the submodule {path}: {error:#}");
                run.events.warn(warning).await;
            }
            Ok(()) => {}
        }
    }
    Ok(())
}

impl<'a> Parent<'a> {
    fn source(run: &'a RunContext, in_base: &'a [Submodule], count: &'a AtomicUsize) -> Self {
        let source = run.source().ok();
        Self {
            run,
            repository: &run.repository,
            address: source.map(|source| source.remote.address.clone()),
            path: PathBuf::new(),
            depth: 0,
            in_base,
            count,
        }
    }

    /// Fetches a commit's submodules. A user who has checked some of them out gets only those.
    fn fetch_all(&'a self, submodules: &'a [Submodule]) -> BoxFuture<'a, Result<()>> {
        async move {
            let is_cloned = |submodule: &Submodule| {
                let files = self.users_files(submodule);
                files.is_some_and(|files| files.join(".git").exists())
            };
            let has_clones = submodules.iter().any(is_cloned);
            let mut fetches = Vec::new();
            for submodule in submodules {
                if is_cloned(submodule) || !(has_clones || submodule.is_optional) {
                    fetches.push(self.fetch_recorded(submodule, is_cloned(submodule)));
                }
            }
            let fetches = stream::iter(fetches).buffer_unordered(CONCURRENT_FETCHES);
            fetches.try_collect().await
        }
        .boxed()
    }

    async fn fetch_recorded(&self, submodule: &Submodule, is_cloned: bool) -> Result<()> {
        let Err(error) = self.fetch(submodule, CommitOrigin::Recorded).await else {
            return Ok(());
        };
        let path = self.path.join(&submodule.path);
        let path = path.display();
        let is_local = self.run.machine.checkout().is_some();
        if is_local && !is_cloned && !error.is_disk_full() {
            let warning = format!("The submodule {path} stays empty, as in your clone: {error:#}");
            self.run.events.warn(warning).await;
            return Ok(());
        }
        let advice = if is_local {
            "run `git submodule update --recursive` in your clone"
        } else if self.named_by(submodule) == NamedBy::Work {
            "it gets no credentials, because the run's base does not name its URL"
        } else {
            "the run's credentials reach only repositories on the source's server that its key and \
             its connection allow. If the work does not need this one, give it `update = none` in \
             .gitmodules"
        };
        Err(error.context(format!("cannot fetch the submodule {path}; {advice}")))
    }

    /// Fetches one submodule with its LFS files and its own submodules, and marks it as fetched.
    async fn fetch(&self, submodule: &Submodule, origin: CommitOrigin) -> Result<()> {
        let run = self.run;
        let commit = &submodule.commit;
        let repository = self.repository.submodule(&submodule.path);
        if repository.is_fetched(commit) {
            return Ok(());
        }
        ensure!(
            self.count.fetch_add(1, Ordering::Relaxed) < MAX_SUBMODULES && self.depth < MAX_DEPTH,
            "the limit is {MAX_SUBMODULES} submodules, nested {MAX_DEPTH} deep"
        );
        let fetched = self.fetch_commit(submodule, &repository, origin).await?;
        let Some(FetchedCommit { address, lfs_store }) = fetched else {
            return Ok(());
        };
        let base_commit = self.base_commit(submodule);
        if let Some(address) = &address
            && lfs::is_wanted(run, &repository, commit).await?
        {
            let server = lfs::Server::of_submodule(run, &repository, address, commit, base_commit);
            server.await?.fetch(&lfs_store, commit).await?;
        }
        let submodules = repository.submodules(commit).await?;
        let in_base = match base_commit {
            // A commit that cannot be read names no address.
            Some(base) if !submodules.is_empty() => {
                repository.submodules(base).await.unwrap_or_default()
            }
            _ => Vec::new(),
        };
        let nested = Parent {
            repository: &repository,
            address,
            path: self.path.join(&submodule.path),
            depth: self.depth + 1,
            in_base: &in_base,
            ..*self
        };
        nested.fetch_all(&submodules).await?;
        repository.mark_fetched(commit)
    }

    /// Returns the commit that the base records for a submodule with the same URL, if it has one.
    fn base_commit(&self, submodule: &Submodule) -> Option<&'a ObjectId> {
        let with_url = self
            .in_base
            .iter()
            .filter(|known| known.url == submodule.url);
        // The base may have one repository at several paths.
        let closest = with_url.max_by_key(|known| {
            (
                known.commit == submodule.commit,
                known.path == submodule.path,
            )
        });
        closest.map(|known| &known.commit)
    }

    fn named_by(&self, submodule: &Submodule) -> NamedBy {
        match self.base_commit(submodule) {
            Some(_) => NamedBy::Source,
            None => NamedBy::Work,
        }
    }

    /// Gives `repository` a submodule's commit, from the user's clone or else from its remote. In
    /// the user's own directory nothing is fetched, and a commit that they lack gives `None`.
    async fn fetch_commit(
        &self,
        submodule: &Submodule,
        repository: &Repository,
        origin: CommitOrigin,
    ) -> Result<Option<FetchedCommit>> {
        let address = resolve(&submodule.url, self.address.as_ref());
        let is_in_clone = self.borrow_users_clone(submodule, repository, address.as_ref().ok());
        let is_in_clone = is_in_clone.await?;
        let is_in_users_directory = self.run.repository.is_in_users_directory;
        if is_in_clone
            && (is_in_users_directory
                || origin == CommitOrigin::Recorded
                || repository.is_published(&submodule.commit).await)
        {
            return Ok(Some(FetchedCommit {
                address: address.ok(),
                lfs_store: repository.directory.clone(),
            }));
        }
        if is_in_users_directory {
            return Ok(None);
        }
        let address = address?;
        let mirror = self
            .fetch_from_remote(repository, &address, submodule, origin)
            .await?;
        Ok(Some(FetchedCommit {
            address: Some(address),
            lfs_store: mirror,
        }))
    }

    /// Gives `repository` the objects of the user's clone of a submodule, if they have one. Returns
    /// true if that has the commit.
    async fn borrow_users_clone(
        &self,
        submodule: &Submodule,
        repository: &Repository,
        address: Option<&Address>,
    ) -> Result<bool> {
        let Some((checkout, files)) = self.run.machine.checkout().zip(self.users_files(submodule))
        else {
            return Ok(false);
        };
        let clone = self.run.repository.git_directory_in(&files).await;
        // An agent may have written the `.git`, and must not gain the user's other repositories.
        let is_users = |clone: &PathBuf| {
            let mut roots = checkout.git.iter().flatten().map(PathBuf::as_path);
            let objects = clone.join("objects").canonicalize().unwrap_or_default();
            objects.starts_with(checkout.project()) || roots.any(|root| objects.starts_with(root))
        };
        let Some(clone) = clone.filter(is_users) else {
            return Ok(false);
        };
        let refs = Refs::of_clone(&clone, &self.run.repository.directory).await?;
        repository.add_objects_of(&clone, &refs, address, &checkout.excludes)?;
        Ok(repository.has_commit(&submodule.commit).await)
    }

    /// Fetches a commit into the team's mirror, and returns that mirror.
    async fn fetch_from_remote(
        &self,
        repository: &Repository,
        address: &Address,
        submodule: &Submodule,
        origin: CommitOrigin,
    ) -> Result<PathBuf> {
        let commit = &submodule.commit;
        let named_by = self.named_by(submodule);
        let (remote, mirror, refs) = self.update_mirror(address, named_by).await?;
        let checkout = self.run.machine.checkout();
        let excludes = checkout.map_or("", |checkout| &checkout.excludes);
        repository.add_objects_of(&mirror, &refs, Some(address), excludes)?;
        ensure!(
            origin == CommitOrigin::Recorded || repository.is_published(commit).await,
            "no branch or tag of {address} has the commit {commit}"
        );
        let fetched = self
            .run
            .machine
            .mirrors
            .fetch_commit(&mirror, &remote, commit)
            .await;
        fetched
            .map_err(Error::from)
            .with_context(|| format!("cannot fetch the commit {commit} from {address}"))?;
        Ok(mirror)
    }

    /// Updates a mirror through the first remote that answers.
    async fn update_mirror(
        &self,
        address: &Address,
        named_by: NamedBy,
    ) -> Result<(Remote, PathBuf, Refs)> {
        let mirrors = &self.run.machine.mirrors;
        let mut first_error = None;
        for remote in remotes_for(self.run, address, named_by)? {
            let mirror = mirrors.directory(&self.run.spec.team, &remote.address);
            match mirrors.update(&mirror, &remote, None).await {
                Ok(refs) => return Ok((remote, mirror, refs)),
                Err(error) => first_error.get_or_insert(Error::from(error)),
            };
        }
        let error = first_error.context("no remote was tried")?;
        Err(error.context(format!("cannot read {address}")))
    }

    /// Returns a submodule's directory in the user's project, for a local run.
    fn users_files(&self, submodule: &Submodule) -> Option<PathBuf> {
        let project = self.run.machine.checkout()?.project();
        Some(project.join(&self.path).join(&submodule.path))
    }
}
