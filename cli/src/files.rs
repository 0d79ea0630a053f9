//! Reads the YAML and JSON files that users write, and writes the CLI's own JSON files.

use std::fs::{DirBuilder, File};
use std::io::Read;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use zeroshot_engine::document::Document;
use zeroshot_engine::process;
use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::json::MAX_BYTES;

/// Some Windows programs put this byte order mark at the start of a UTF-8 file.
pub const BYTE_ORDER_MARK: char = '\u{feff}';

/// Reads a YAML or JSON file as a `T`. `what` names the file's contents in error messages.
pub fn read<T: DeserializeOwned>(what: &str, path: &Path) -> anyhow::Result<T> {
    Ok(read_document(what, path)?.read("file-syntax")?)
}

/// Does what `read` does, for a file that the user need not give.
pub fn read_optional<T: DeserializeOwned>(
    what: &str,
    path: Option<&Path>,
) -> anyhow::Result<Option<T>> {
    path.map(|path| read(what, path)).transpose()
}

/// Does what `read` does, for a file that need not exist.
pub fn read_if_present<T: DeserializeOwned>(what: &str, path: &Path) -> anyhow::Result<Option<T>> {
    path.exists().then(|| read(what, path)).transpose()
}

pub fn read_environment(path: &Path) -> anyhow::Result<Environment> {
    Ok(process::read_environment(&read_document(
        "environment",
        path,
    )?)?)
}

/// Parses a YAML or JSON file, and keeps its text so that errors can point into it.
pub fn read_document(what: &str, path: &Path) -> anyhow::Result<Document> {
    let text =
        read_text(path).with_context(|| format!("cannot read the {what} in {}", path.display()))?;
    Ok(Document::parse(&path.display().to_string(), text)?)
}

pub fn read_text(path: &Path) -> anyhow::Result<String> {
    read_to_string(File::open(path)?)
}

/// Reads UTF-8 text of at most 4 MiB.
pub fn read_to_string(source: impl Read) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_BYTES, "it is over 4 MiB");
    let text = String::from_utf8(bytes).context("it must be saved as UTF-8")?;
    Ok(text.trim_start_matches(BYTE_ORDER_MARK).into())
}

/// Creates a private directory if need be, and waits for the lock on a file in it.
pub fn lock(directory: &Path, name: &str) -> anyhow::Result<File> {
    let created = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory);
    let file = created.and_then(|()| File::create(directory.join(name)));
    let file = file.with_context(|| format!("cannot write to {}", directory.display()))?;
    file.lock()?;
    Ok(file)
}

/// Replaces a JSON file atomically, so that a crash never leaves half of it. Only its owner can read it.
pub fn write_json(directory: &Path, name: &str, value: &impl Serialize) -> anyhow::Result<()> {
    let temporary = tempfile::NamedTempFile::new_in(directory)?;
    serde_json::to_writer_pretty(&temporary, value)?;
    temporary.as_file().sync_all()?;
    temporary
        .persist(directory.join(name))
        .with_context(|| format!("cannot write {name} in {}", directory.display()))?;
    Ok(())
}
