//! The keys that `zeroshot target login` has stored. Each is kept under its target's origin, so that
//! it is never sent to another. The Python SDK reads the same file.

use std::collections::BTreeMap;
use std::path::Path;

use zeroshot_protocol::origin::Origin;
use zeroshot_protocol::submission::Secret;

use crate::{directories, files};

const FILE: &str = "logins.json";

pub fn find(origin: &Origin) -> anyhow::Result<Option<Secret>> {
    // A command that has no home directory has no logins either.
    let Ok(directory) = directories::config() else {
        return Ok(None);
    };
    Ok(read(&directory)?.remove(&origin.to_string()))
}

/// Stores or deletes a target's key, and returns the earlier one.
pub fn replace(origin: &Origin, key: Option<Secret>) -> anyhow::Result<Option<Secret>> {
    let directory = directories::config()?;
    let _lock = files::lock(&directory, "logins.lock")?;
    let mut logins = read(&directory)?;
    let earlier = logins.remove(&origin.to_string());
    logins.extend(key.map(|key| (origin.to_string(), key)));
    files::write_json(&directory, FILE, &logins)?;
    Ok(earlier)
}

fn read(directory: &Path) -> anyhow::Result<BTreeMap<String, Secret>> {
    Ok(files::read_if_present("logins", &directory.join(FILE))?.unwrap_or_default())
}
