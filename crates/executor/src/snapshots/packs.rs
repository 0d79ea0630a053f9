//! Keeps a run's Git objects and its final patch in the database, so that any server can rebuild
//! the workspace. Files are sent in parts, so their size does not matter for memory.

use std::path::Path;

use sha2::{Digest, Sha256};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use zeroshot_error::{Context, Error, Result, ensure};
use zeroshot_git::Refs;
use zeroshot_host::directories;
use zeroshot_ledger::{Patch, WorkspaceState};
use zeroshot_protocol::ids::ObjectId;

use crate::api::PackPart;
use crate::context::RunContext;

const PART_BYTES: u64 = 1 << 20;
const MAX_PACK_BYTES: u64 = 1 << 30;
const MAX_PATCH_BYTES: u64 = 256 << 20;

/// Creates the run's repository afresh, with the objects of all its stored snapshots.
pub async fn create_repository(
    run: &RunContext,
    refs: &Refs,
    state: Option<&WorkspaceState>,
) -> Result<()> {
    let repository = &run.repository;
    directories::remove(repository.directory.clone()).await?;
    repository
        .create(refs)
        .context("cannot create the run's repository")?;
    for pack in state.iter().flat_map(|state| &state.packs) {
        let file = repository.pack_file(pack);
        if let Err(error) = download(run, pack, &file).await {
            // A pack that did not fit must not keep the disk full.
            let _ = std::fs::remove_file(&file);
            return Err(error);
        }
        let indexed = repository.index_pack(pack).await;
        indexed.context("a stored snapshot is damaged")?;
    }
    Ok(())
}

/// Stores the objects that `new` has and `known` lacks, and returns the id of their pack.
pub async fn store_objects(
    run: &RunContext,
    new: &[&ObjectId],
    known: &[&ObjectId],
) -> Result<ObjectId> {
    let scratch = tempfile::tempdir_in(&run.repository.directory)?;
    let (pack, file) = run.repository.pack(new, known, scratch.path()).await?;
    store_pack(run, &pack, &file).await?;
    Ok(pack)
}

pub async fn store_pack(run: &RunContext, pack: &ObjectId, file: &Path) -> Result<()> {
    ensure!(
        file.metadata()?.len() <= MAX_PACK_BYTES,
        "the snapshot adds more than 1 GiB; put build output and large files in .gitignore"
    );
    upload(run, pack, file).await
}

/// Stores the run's whole change as a patch, so that any server can serve it without the source.
pub async fn store_patch(run: &RunContext, state: &WorkspaceState) -> Result<Patch> {
    let repository = &run.repository;
    // Commits that a delivery has merged in, and no step has worked on, are not the run's change.
    let latest = (state.tree.clone(), state.base.clone());
    let (tree, base) = state.before_merge.clone().unwrap_or(latest);
    repository.move_base(base);
    let base = repository.base();
    if state.packs.is_empty() {
        let id = None;
        return Ok(Patch { id, base, tree });
    }
    let file = tempfile::NamedTempFile::new_in(&repository.directory)
        .context("the run's files are not on this server")?;
    let with_content = repository.with_lfs_content(&tree).await?;
    repository.write_patch(&with_content, file.path()).await?;
    ensure!(
        file.as_file().metadata()?.len() <= MAX_PATCH_BYTES,
        "the change is over 256 MiB"
    );
    let digest = hex::encode(&Sha256::digest(format!("{base} {tree}"))[..20]);
    let id = digest.parse().map_err(Error::permanent)?;
    upload(run, &id, file.path()).await?;
    let id = Some(id);
    Ok(Patch { id, base, tree })
}

async fn upload(run: &RunContext, pack: &ObjectId, file: &Path) -> Result<()> {
    let mut file = File::open(file).await?;
    let mut remaining_bytes = file.metadata().await?.len();
    for index in 0.. {
        let mut bytes = Vec::new();
        if (&mut file).take(PART_BYTES).read_to_end(&mut bytes).await? == 0 {
            break;
        }
        let part = PackPart {
            pack: pack.clone(),
            index,
            bytes,
            remaining_bytes,
        };
        run.driver.put_pack_part(part).await?;
        remaining_bytes = remaining_bytes.saturating_sub(PART_BYTES);
    }
    Ok(())
}

/// Writes what is stored under an id to `file`, which stays empty if there is nothing.
pub async fn download(run: &RunContext, pack: &ObjectId, file: &Path) -> Result<()> {
    let mut file = File::create(file).await?;
    for index in 0.. {
        match run.driver.get_pack_part(pack.clone(), index).await? {
            Some(bytes) => file.write_all(&bytes).await?,
            None => break,
        }
    }
    Ok(file.flush().await?)
}
