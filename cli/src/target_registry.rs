//! The targets that this machine knows by name.
//!
//! They are listed in `targets.json`, which is shared with the CLI of Zeroshot 10. That CLI rejects
//! unknown fields, so the paths of the targets' key files are kept in a separate file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use zeroshot_protocol::origin::Origin;

use crate::{directories, files};

/// The name under which `zeroshot target serve` registers its server.
pub const LOCAL_SERVER: &str = "local";
const TARGETS_FILE: &str = "targets.json";
const KEY_FILES_FILE: &str = "key-files.json";
const FORMAT_VERSION: u32 = 5;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct TargetsFile {
    version: u32,
    targets: BTreeMap<String, Entry>,
}

/// One known target.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    id: Uuid,
    pub name: String,
    pub origin: Origin,
    pub access: Access,
}

/// Whether a target needs an API key.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(
    tag = "mode",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
pub enum Access {
    /// The target needs no key.
    Direct,
    /// The target needs a key. The token is unused here, but the shared format requires it.
    Hosted { device_token: Uuid },
}

/// The file with each target's API key. It is indexed by the target's id, so that a key is never
/// sent to another target that takes over the name.
type KeyFiles = BTreeMap<Uuid, PathBuf>;

impl Entry {
    pub fn new(name: &str, origin: Origin, needs_key: bool) -> Self {
        let access = if needs_key {
            Access::Hosted {
                device_token: Uuid::new_v4(),
            }
        } else {
            Access::Direct
        };
        Self {
            id: Uuid::new_v4(),
            name: name.into(),
            origin,
            access,
        }
    }
}

pub struct TargetRegistry {
    directory: PathBuf,
    pub targets: BTreeMap<String, Entry>,
    key_files: KeyFiles,
}

impl TargetRegistry {
    pub fn load() -> anyhow::Result<Self> {
        let directory = directories::config()?;
        let file: Option<TargetsFile> =
            files::read_if_present("targets", &directory.join(TARGETS_FILE))?;
        let version = file.as_ref().map_or(FORMAT_VERSION, |file| file.version);
        ensure!(
            version == FORMAT_VERSION,
            "{} has version {version}, not {FORMAT_VERSION}; \
             set ZEROSHOT_CONFIG_DIR to another directory",
            directory.join(TARGETS_FILE).display()
        );
        Ok(Self {
            targets: file.map(|file| file.targets).unwrap_or_default(),
            key_files: files::read_if_present("key files", &directory.join(KEY_FILES_FILE))?
                .unwrap_or_default(),
            directory,
        })
    }

    /// Loads, changes and saves the registry, under a lock that makes other updates wait.
    pub fn update(change: impl FnOnce(&mut Self) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let directory = directories::config()?;
        let _lock = files::lock(&directory, "targets.lock")?;
        let mut registry = Self::load()?;
        change(&mut registry)?;
        registry.save()
    }

    pub fn insert(&mut self, entry: Entry, key_file: Option<PathBuf>) {
        self.key_files.extend(key_file.map(|file| (entry.id, file)));
        self.targets.insert(entry.name.clone(), entry);
    }

    pub fn get(&self, name: &str) -> anyhow::Result<&Entry> {
        self.targets.get(name).with_context(|| match name {
            LOCAL_SERVER => {
                "no target has been served here; start one with `zeroshot target serve`".into()
            }
            _ => format!(
                "there is no target `{name}`; add it with `zeroshot target add {name} --url URL`"
            ),
        })
    }

    pub fn key_file(&self, entry: &Entry) -> Option<&PathBuf> {
        self.key_files.get(&entry.id)
    }

    fn save(mut self) -> anyhow::Result<()> {
        self.key_files
            .retain(|id, _| self.targets.values().any(|target| target.id == *id));
        files::write_json(&self.directory, KEY_FILES_FILE, &self.key_files)?;
        let file = TargetsFile {
            version: FORMAT_VERSION,
            targets: self.targets,
        };
        files::write_json(&self.directory, TARGETS_FILE, &file)
    }
}
