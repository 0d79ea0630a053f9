//! Stores a worker's conversation when its run ends, so that a follow-up can continue it on any
//! server.
//!
//! An agent controls these files. Only plain files are taken, and none if they hold a secret.

use std::io::Read;
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use walkdir::WalkDir;
use zeroshot_error::{Error, Result, ensure};
use zeroshot_host::{directories, run_blocking};
use zeroshot_protocol::ids::{ExecutionId, ObjectId};
use zeroshot_protocol::plan::Binding;
use zeroshot_protocol::text::Name;

use crate::context::RunContext;
use crate::snapshots::packs;

const MAX_BYTES: u64 = 32 << 20;
const MAX_ENTRIES: usize = 1000;

/// Stores the conversation of `worker`, and returns the id of its archive. Returns `None` if there
/// is nothing that may be kept. The run's processes must have ended.
pub async fn store(
    run: &RunContext,
    worker: &Name,
    opened_by: ExecutionId,
) -> Result<Option<ObjectId>> {
    let plan = &run.spec.plan;
    let agent = plan.nodes.get(worker).and_then(Binding::agent);
    let adapter = agent.map(|agent| {
        run.machine
            .agent_registry
            .adapter(&plan.lane_of(agent).harness)
    });
    let Some(directory) = adapter.and_then(|adapter| adapter.ok()?.conversation_directory()) else {
        return Ok(None);
    };
    let home = run.paths.home(&opened_by.to_string());
    if !home.join(directory).exists() {
        return Ok(None);
    }
    let archive = run_blocking(move || pack(&home, directory)).await?;
    if run.events.has_secret(&String::from_utf8_lossy(&archive)) {
        return Ok(None);
    }
    let id = ObjectId::of_content(&archive);
    packs::upload_bytes(run, &id, &archive).await?;
    Ok(Some(id))
}

/// Creates the home directory of a conversation from its archive.
pub async fn restore(run: &RunContext, archive: &ObjectId, home: PathBuf) -> Result<()> {
    let scratch = tempfile::tempdir_in(run.paths.private())?;
    let file = scratch.path().join("archive");
    packs::download(run, archive, &file).await?;
    run_blocking(move || {
        // The home appears at once, because its existence says that the conversation is there.
        let draft = scratch.path().join("home");
        directories::create_private(&draft)?;
        tar::Archive::new(std::fs::File::open(file)?).unpack(&draft)?;
        directories::create_private(home.parent().unwrap_or(&home))?;
        Ok(std::fs::rename(draft, home)?)
    })
    .await
}

fn pack(home: &Path, directory: &str) -> Result<Vec<u8>> {
    // No link is followed out of the home directory.
    let root = Dir::open_ambient_dir(home, ambient_authority())?;
    root.open_dir(directory)?;
    let mut archive = tar::Builder::new(Vec::new());
    for (count, entry) in WalkDir::new(home.join(directory)).into_iter().enumerate() {
        let entry = entry.map_err(Error::permanent)?;
        ensure!(count < MAX_ENTRIES, "it has over {MAX_ENTRIES} files");
        if !entry.file_type().is_file() {
            continue;
        }
        let path = entry.path().strip_prefix(home).map_err(Error::permanent)?;
        let mut bytes = Vec::new();
        root.open(path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o600);
        // A CLI deletes conversations that look old.
        header.set_mtime(
            std::time::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_secs(),
        );
        archive.append_data(&mut header, path, &bytes[..])?;
        ensure!(
            archive.get_ref().len() as u64 <= MAX_BYTES,
            "it is over 32 MiB"
        );
    }
    Ok(archive.into_inner()?)
}
