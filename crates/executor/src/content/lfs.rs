//! Moves the content of Git LFS files between the remote, the run's repository and the database.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use zeroshot_error::{Context, Error, Result, ensure};
use zeroshot_git::lfs::{self, Direction, LfsSettings, Pointer};
use zeroshot_git::{Remote, Repository};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::Address;

use super::addresses::resolve;
use super::remotes::{NamedBy, remotes_for};
use crate::context::RunContext;
use crate::snapshots::packs;

/// Git LFS's own variable for checking out pointers in place of files.
pub const SKIP_VARIABLE: &str = "GIT_LFS_SKIP_SMUDGE";

/// The LFS server of one repository.
pub(super) struct Server {
    remotes: Vec<Remote>,
    settings: LfsSettings,
}

impl Server {
    /// Finds the server of the repository at `address`, which has these settings.
    fn new(
        run: &RunContext,
        mut settings: LfsSettings,
        address: &Address,
        named_by: NamedBy,
    ) -> Result<Self> {
        let mut address = address.clone();
        if let Some(url) = settings.url.clone() {
            // A forge serves a repository's LFS content under that repository's address.
            let repository_url = url.trim_end_matches('/').strip_suffix("/info/lfs");
            settings.url.take_if(|_| repository_url.is_some());
            address = resolve(repository_url.unwrap_or(&url), None)
                .context("cannot use the LFS server that .lfsconfig names")?;
        }
        let remotes = remotes_for(run, &address, named_by)?;
        Ok(Self { remotes, settings })
    }

    /// The work cannot choose the server, because the settings come from the base.
    async fn of_source(run: &RunContext, direction: Direction) -> Result<Self> {
        let address = &run.source()?.remote.address;
        let repository = &run.repository;
        let settings = repository
            .lfs_settings(&repository.base(), direction)
            .await?;
        Self::new(run, settings, address, NamedBy::Source)
    }

    /// Finds the server from which `commit` of the submodule at `address` gets its content.
    /// `base_commit` is the base's commit of that submodule, if the base has the submodule.
    pub async fn of_submodule(
        run: &RunContext,
        repository: &Repository,
        address: &Address,
        commit: &ObjectId,
        base_commit: Option<&ObjectId>,
    ) -> Result<Self> {
        let settings = repository.lfs_settings(commit, Direction::Download).await?;
        let is_named_by_base = match base_commit {
            None => false,
            // The server is the submodule's own, whose address the base names.
            Some(_) if settings.url.is_none() => true,
            Some(base_commit) => {
                let in_base = repository
                    .lfs_settings(base_commit, Direction::Download)
                    .await;
                in_base.is_ok_and(|in_base| in_base.url == settings.url)
            }
        };
        let named_by = if is_named_by_base {
            NamedBy::Source
        } else {
            NamedBy::Work
        };
        Self::new(run, settings, address, named_by)
    }

    /// Fetches the content of `tree` into the Git directory `store`.
    pub async fn fetch(&self, store: &Path, tree: &ObjectId) -> Result<()> {
        let advice = format!(
            "if the task needs none of them, set {SKIP_VARIABLE} among the `variables` of the \
             run's `--environment`"
        );
        ensure!(
            lfs::is_installed(),
            "the repository keeps files in Git LFS; install `git-lfs` on the machine that runs \
             Zeroshot, or, {advice}"
        );
        let mut first_error = None;
        for remote in &self.remotes {
            match lfs::fetch(store, remote, &self.settings, tree).await {
                Ok(()) => return Ok(()),
                Err(error) => first_error.get_or_insert(error),
            };
        }
        let result = first_error.map_or(Ok(()), Err);
        result.with_context(|| format!("cannot fetch the files in Git LFS; {advice}"))
    }
}

/// Returns true if checkouts of `tree` need content that the run must fetch. In the user's own
/// directory, a run has only the content that they have.
pub(super) async fn is_wanted(
    run: &RunContext,
    repository: &Repository,
    tree: &ObjectId,
) -> Result<bool> {
    let is_skipped = repository.skips_lfs_content || run.repository.is_in_users_directory;
    Ok(!is_skipped && repository.uses_lfs(tree).await?)
}

pub(super) async fn fetch_for_base(run: &RunContext) -> Result<()> {
    let repository = &run.repository;
    let base = repository.base();
    if !is_wanted(run, repository, &base).await? {
        return Ok(());
    }
    // A mirror has only the commit that the run started from, and the user's clone is only read.
    let store = match &repository.source {
        Some((source, mirror)) if run.has_mirror() && source.revision == base => mirror,
        _ => &repository.directory,
    };
    let server = Server::of_source(run, Direction::Download).await?;
    server.fetch(store, &base).await
}

/// Gets the content that steps wrote from the database, and what others have added from the remote.
pub async fn fetch_for_work(run: &RunContext, tree: &ObjectId) -> Result<()> {
    let repository = &run.repository;
    let mut is_complete = true;
    for pointer in repository
        .new_lfs_pointers(tree, &repository.base())
        .await?
    {
        is_complete &= repository.has_lfs_content(&pointer) || restore(run, &pointer).await?;
    }
    if is_complete || repository.skips_lfs_content {
        return Ok(());
    }
    let fetch = async {
        let server = Server::of_source(run, Direction::Download).await?;
        server.fetch(&repository.directory, tree).await
    };
    match fetch.await {
        Err(error) if !error.kind().is_retryable() => {
            let warning = format!("Some files of the work stay LFS pointers: {error:#}");
            run.events.warn(warning).await;
            Ok(())
        }
        fetched => fetched,
    }
}

/// Stores new content in the database, so that any server can rebuild the workspace.
pub async fn store(run: &RunContext, pointers: &[Pointer]) -> Result<()> {
    for pointer in pointers {
        let file = run.repository.own_lfs_content(pointer);
        let stored = packs::store_pack(run, &storage_id(pointer)?, &file).await;
        stored.with_context(|| format!("cannot store {}", pointer.path.display()))?;
    }
    Ok(())
}

/// Reads content back from the database. Returns false if it is not there.
async fn restore(run: &RunContext, pointer: &Pointer) -> Result<bool> {
    let draft = tempfile::NamedTempFile::new_in(&run.repository.directory)?;
    packs::download(run, &storage_id(pointer)?, draft.path()).await?;
    if draft.as_file().metadata()?.len() != pointer.size {
        return Ok(false);
    }
    let file = run.repository.own_lfs_content(pointer);
    fs::create_dir_all(file.parent().unwrap_or(&file))?;
    // Containers read the content as another user.
    fs::set_permissions(draft.path(), fs::Permissions::from_mode(0o644))?;
    fs::rename(draft.path(), file)?;
    Ok(true)
}

/// The database keeps content beside the packs, whose ids have 40 digits.
fn storage_id(pointer: &Pointer) -> Result<ObjectId> {
    pointer.oid[..40].parse().map_err(Error::permanent)
}

/// Lists the pointers of `tree` that neither the base nor the commit `pushed` has.
pub async fn unpublished(
    run: &RunContext,
    tree: &ObjectId,
    pushed: &ObjectId,
) -> Result<Vec<Pointer>> {
    let repository = &run.repository;
    let base = repository.base();
    let mut pointers = repository.new_lfs_pointers(tree, &base).await?;
    if !pointers.is_empty() && *pushed != base {
        let unpushed = repository.new_lfs_pointers(tree, pushed).await?;
        let unpushed: HashSet<_> = unpushed.into_iter().map(|pointer| pointer.oid).collect();
        pointers.retain(|pointer| unpushed.contains(&pointer.oid));
    }
    Ok(pointers)
}

/// Uploads the content that a push of `tree` needs. `pushed` is the commit that it builds on.
pub async fn upload(run: &RunContext, tree: &ObjectId, pushed: &ObjectId) -> Result<()> {
    let pointers = unpublished(run, tree, pushed).await?;
    if pointers.is_empty() {
        return Ok(());
    }
    let Server { remotes, settings } = Server::of_source(run, Direction::Upload).await?;
    let uploaded = run
        .repository
        .upload_lfs_content(&remotes[0], &settings, &pointers);
    uploaded.await.context(
        "cannot upload the files in Git LFS; check that the remote has LFS turned on and that the \
         run's credentials may write there, then resume",
    )
}
