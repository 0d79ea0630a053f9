//! Reads the file in which an operator declares adapters.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Context;
use zeroshot_agents::AdapterConfig;
use zeroshot_error::Error;
use zeroshot_protocol::text::Name;

use crate::files;

/// Reads the adapters by name, and loads the scripts that they name relative to the file.
pub fn read(file: &Path) -> anyhow::Result<BTreeMap<Name, AdapterConfig>> {
    let directory = file.parent().unwrap_or(file);
    let mut adapters: BTreeMap<Name, AdapterConfig> = files::read("adapters", file)?;
    for (name, config) in &mut adapters {
        config
            .validate_and_load(|script| {
                files::read_text(&directory.join(script)).map_err(Error::permanent)
            })
            .with_context(|| format!("the adapter `{name}` in {} is invalid", file.display()))?;
    }
    Ok(adapters)
}
