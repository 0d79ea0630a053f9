//! The targets that this machine knows.
//!
//! `targets.json` is shared with the released CLI, which refuses any member that it does not know.
//! So where a target's key lies is kept in a file of our own.

use std::collections::BTreeMap;
use std::env;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use zeroshot_protocol::origin::Origin;

use crate::files;

pub const LOCAL: &str = "local";
const TARGETS: &str = "targets.json";
const KEY_FILES: &str = "key-files.json";
const VERSION: u32 = 5;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct TargetsFile {
    version: u32,
    targets: BTreeMap<String, Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    id: Uuid,
    pub name: String,
    pub origin: Origin,
    pub access: Access,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(
    tag = "mode",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
pub enum Access {
    Direct,
    Hosted { device_token: Uuid },
}

/// By the target's id, so that a key is never sent to another target that takes over its name.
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

pub struct Registry {
    folder: PathBuf,
    pub targets: BTreeMap<String, Entry>,
    key_files: KeyFiles,
}

impl Registry {
    pub fn load() -> anyhow::Result<Self> {
        let folder = config_folder()?;
        let file: Option<TargetsFile> = read_if_present("targets", &folder.join(TARGETS))?;
        let version = file.as_ref().map_or(VERSION, |file| file.version);
        ensure!(
            version == VERSION,
            "{} has version {version}, not {VERSION}; set ZEROSHOT_CONFIG_DIR to another folder",
            folder.join(TARGETS).display()
        );
        Ok(Self {
            targets: file.map(|file| file.targets).unwrap_or_default(),
            key_files: read_if_present("key files", &folder.join(KEY_FILES))?.unwrap_or_default(),
            folder,
        })
    }

    /// Loads, changes and saves, while other commands wait.
    pub fn update(change: impl FnOnce(&mut Self) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let folder = config_folder()?;
        let created = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder);
        let lock = created.and_then(|()| File::create(folder.join("targets.lock")));
        let lock = lock.with_context(|| format!("cannot write to {}", folder.display()))?;
        lock.lock()?;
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
            LOCAL => {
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
        write(&self.folder, KEY_FILES, &self.key_files)?;
        write(
            &self.folder,
            TARGETS,
            &TargetsFile {
                version: VERSION,
                targets: self.targets,
            },
        )
    }
}

/// `$XDG_x_HOME/zeroshot`, or else `~/usual/zeroshot`.
pub fn user_folder(variable: &str, usual: &str) -> anyhow::Result<PathBuf> {
    let named = env::var_os(variable)
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute());
    let folder = named.or_else(|| Some(env::home_dir()?.join(usual)));
    Ok(folder
        .context("there is no home folder; set HOME")?
        .join("zeroshot"))
}

pub fn config_folder() -> anyhow::Result<PathBuf> {
    match env::var_os("ZEROSHOT_CONFIG_DIR").filter(|folder| !folder.is_empty()) {
        Some(folder) => Ok(folder.into()),
        None => user_folder("XDG_CONFIG_HOME", ".config"),
    }
}

fn read_if_present<T: DeserializeOwned>(what: &str, file: &Path) -> anyhow::Result<Option<T>> {
    file.exists().then(|| files::read(what, file)).transpose()
}

pub fn write(folder: &Path, name: &str, value: &impl Serialize) -> anyhow::Result<()> {
    let draft = tempfile::NamedTempFile::new_in(folder)?;
    serde_json::to_writer_pretty(&draft, value)?;
    draft.as_file().sync_all()?;
    draft
        .persist(folder.join(name))
        .with_context(|| format!("cannot write {name} in {}", folder.display()))?;
    Ok(())
}
