//! Keeps a run's Git objects in the database, so that any server can rebuild
//! the workspace. Files are sent in parts, so their size does not matter for memory.

use std::path::Path;

use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use zeroshot_error::{Context, Result, ensure};
use zeroshot_git::Refs;
use zeroshot_host::directories;
use zeroshot_ledger::WorkspaceState;
use zeroshot_protocol::ids::ObjectId;

use crate::api::PackPart;
use crate::context::RunContext;

const PART_BYTES: u64 = 1 << 20;
const MAX_PACK_BYTES: u64 = 1 << 30;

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

pub async fn upload(run: &RunContext, pack: &ObjectId, file: &Path) -> Result<()> {
    let file = File::open(file).await?;
    let length = file.metadata().await?.len();
    upload_from(run, pack, file, length).await
}

pub async fn upload_bytes(run: &RunContext, pack: &ObjectId, bytes: &[u8]) -> Result<()> {
    upload_from(run, pack, bytes, bytes.len() as u64).await
}

async fn upload_from(
    run: &RunContext,
    pack: &ObjectId,
    mut file: impl AsyncRead + Unpin,
    mut remaining_bytes: u64,
) -> Result<()> {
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
