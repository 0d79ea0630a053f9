//! Reading the files that people write.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use zeroshot_engine::document::Document;
use zeroshot_protocol::json::MAX_BYTES;

pub fn read<T: DeserializeOwned>(what: &str, path: &Path) -> anyhow::Result<T> {
    Ok(document(what, path)?.read("file-syntax")?)
}

pub fn document(what: &str, path: &Path) -> anyhow::Result<Document> {
    let text = File::open(path).map_err(Into::into).and_then(text);
    let text = text.with_context(|| format!("cannot read the {what} in {}", path.display()))?;
    Ok(Document::parse(&path.display().to_string(), text)?)
}

pub fn text(source: impl Read) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_BYTES, "it is over 4 MiB");
    let text = String::from_utf8(bytes).context("it must be saved as UTF-8")?;
    // Some Windows programs begin UTF-8 with a byte order mark.
    Ok(text.trim_start_matches('\u{feff}').into())
}
