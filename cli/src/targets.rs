//! The targets that this machine knows.
//!
//! `targets.json` is shared with the released CLI, which refuses any member that it does not know.
//! So where a target's key lies is kept in a file of our own.

use std::collections::BTreeMap;
use std::env;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use zeroshot_protocol::api::Method;
use zeroshot_protocol::client::{self, Client};
use zeroshot_protocol::origin::Origin;
use zeroshot_protocol::submission::Secret;

use crate::files;

pub const LOCAL: &str = "local";
const TARGETS: &str = "targets.json";
const KEY_FILES: &str = "key-files.json";
const VERSION: u32 = 5;
const TRIES: u32 = 3;
const RETRY_PAUSE: std::time::Duration = std::time::Duration::from_millis(500);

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
#[serde(tag = "mode", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Access {
    Direct,
    Hosted { device_token: Uuid },
}

/// By the target's id, so that a key is never sent to another target that takes over its name.
type KeyFiles = BTreeMap<Uuid, PathBuf>;

impl Entry {
    pub fn new(name: &str, origin: Origin, needs_key: bool) -> Self {
        let access = if needs_key {
            Access::Hosted { device_token: Uuid::new_v4() }
        } else {
            Access::Direct
        };
        Self { id: Uuid::new_v4(), name: name.into(), origin, access }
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
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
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

    fn save(mut self) -> anyhow::Result<()> {
        self.key_files.retain(|id, _| self.targets.values().any(|target| target.id == *id));
        write(&self.folder, KEY_FILES, &self.key_files)?;
        write(&self.folder, TARGETS, &TargetsFile { version: VERSION, targets: self.targets })
    }
}

#[derive(clap::Args)]
pub struct TargetArg {
    /// A URL, or a name from `zeroshot target list`; `local` is the one served on this machine
    #[arg(long, value_name = "NAME|URL", env = "ZEROSHOT_TARGET", hide_env_values = true)]
    target: Option<String>,
}

/// A target, ready to be called.
pub struct Target {
    pub name: String,
    pub origin: Origin,
    key: Option<Secret>,
}

impl TargetArg {
    pub fn name(&self) -> Option<&str> {
        self.target.as_deref().map(str::trim).filter(|name| !name.is_empty())
    }

    pub fn resolve(&self) -> anyhow::Result<Target> {
        Target::named(self.name().context(
            "name a target with `--target` or ZEROSHOT_TARGET; `local` is the one that `zeroshot target serve` starts",
        )?)
    }
}

impl Target {
    pub fn named(name: &str) -> anyhow::Result<Self> {
        let given = env::var("ZEROSHOT_API_KEY").ok().filter(|key| !key.trim().is_empty());
        let trimmed = |key: String| Secret::new(key.trim());
        // No name has these.
        if name.contains([':', '.']) {
            let origin: Origin = name.parse().context("the target's address is wrong")?;
            return Ok(Self { name: origin.to_string(), origin, key: given.map(trimmed) });
        }
        let registry = Registry::load()?;
        let entry = registry.get(name)?;
        let key = match (given, registry.key_files.get(&entry.id)) {
            _ if entry.access == Access::Direct => None,
            (None, Some(file)) => Some(fs::read_to_string(file).with_context(|| {
                format!("cannot read the key in {}; set ZEROSHOT_API_KEY, or run `zeroshot target reset-admin-key`", file.display())
            })?),
            (given, _) => given,
        };
        Ok(Self { name: name.into(), origin: entry.origin.clone(), key: key.map(trimmed) })
    }

    pub async fn connect(&self) -> Result<Client, client::Error> {
        Client::connect(&self.origin, self.key.as_ref()).await
    }

    pub async fn call<M: Method>(&self, params: &M::Params) -> anyhow::Result<M::Result> {
        async { self.connect().await?.call::<M>(params).await }
            .await
            .map_err(|error| self.explain(error))
    }

    /// For a call that is safe to repeat, and whose answer must not be lost with a connection.
    pub async fn call_until_answered<M: Method>(
        &self,
        params: &M::Params,
    ) -> anyhow::Result<M::Result> {
        let mut answer =
            self.connect().await.map_err(|error| self.explain(error))?.call::<M>(params).await;
        for _ in 1..TRIES {
            if answer.as_ref().is_err_and(client::Error::may_pass) {
                tokio::time::sleep(RETRY_PAUSE).await;
                answer = async { self.connect().await?.call::<M>(params).await }.await;
            }
        }
        answer.map_err(|error| self.explain(error))
    }

    pub fn explain(&self, error: client::Error) -> anyhow::Error {
        match error {
            client::Error::Refused(_) => error.into(),
            _ => {
                let text = error.to_string();
                let advice = if text.contains("UnknownIssuer") || text.contains("BadSignature") {
                    "if its certificate is your own, name that in SSL_CERT_FILE"
                } else if text.contains("certificate") {
                    "check the host's name, and run `zeroshot doctor` on the target's machine"
                } else {
                    "is it being served?"
                };
                anyhow::Error::from(error)
                    .context(format!("cannot reach the target at {}; {advice}", self.origin))
            }
        }
    }
}

/// `$XDG_x_HOME/zeroshot`, or else `~/usual/zeroshot`.
pub fn user_folder(variable: &str, usual: &str) -> anyhow::Result<PathBuf> {
    let named = env::var_os(variable).map(PathBuf::from).filter(|folder| folder.is_absolute());
    let folder = named.or_else(|| Some(env::home_dir()?.join(usual)));
    Ok(folder.context("there is no home folder; set HOME")?.join("zeroshot"))
}

fn config_folder() -> anyhow::Result<PathBuf> {
    match env::var_os("ZEROSHOT_CONFIG_DIR").filter(|folder| !folder.is_empty()) {
        Some(folder) => Ok(folder.into()),
        None => user_folder("XDG_CONFIG_HOME", ".config"),
    }
}

fn read_if_present<T: DeserializeOwned>(what: &str, file: &Path) -> anyhow::Result<Option<T>> {
    file.exists().then(|| files::read(what, file)).transpose()
}

fn write(folder: &Path, name: &str, value: &impl Serialize) -> anyhow::Result<()> {
    let draft = tempfile::NamedTempFile::new_in(folder)?;
    serde_json::to_writer_pretty(&draft, value)?;
    draft.as_file().sync_all()?;
    draft
        .persist(folder.join(name))
        .with_context(|| format!("cannot write {name} in {}", folder.display()))?;
    Ok(())
}
