//! Reads and atomically writes one-line files, such as keys, that only their owner may read.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::Context;
use tempfile::{NamedTempFile, PersistError};

/// Returns the file's line. If the file does not exist, it is written with the result of `create`.
pub fn read_or_create(file: &Path, create: fn() -> String) -> anyhow::Result<String> {
    if let Some(text) = read_line(file)? {
        return Ok(text);
    }
    let text = create();
    // Another server may be creating the same file. The first one wins.
    let written = write(file, &text, |temporary| temporary.persist_noclobber(file));
    written
        .map(|()| text)
        .or_else(|error| read_line(file)?.ok_or(error))
}

/// Returns the file's line, or `None` if the file does not exist.
pub fn read_line(file: &Path) -> anyhow::Result<Option<String>> {
    match fs::read_to_string(file) {
        Ok(text) => Ok(Some(text.trim().into())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", file.display())),
    }
}

/// Replaces a file atomically and durably.
pub fn write_line(file: &Path, line: &str) -> anyhow::Result<()> {
    write(file, line, |temporary| temporary.persist(file))
}

fn write(
    file: &Path,
    line: &str,
    persist: impl FnOnce(NamedTempFile) -> Result<File, PersistError>,
) -> anyhow::Result<()> {
    let write = || -> std::io::Result<()> {
        let directory = file.parent().unwrap_or(file);
        let mut temporary = NamedTempFile::new_in(directory)?;
        writeln!(temporary, "{line}")?;
        persist(temporary)?.sync_all()?;
        File::open(directory)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}
