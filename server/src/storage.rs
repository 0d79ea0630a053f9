//! The storage folder: what a server keeps outside its database.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use tempfile::{NamedTempFile, PersistError};

use crate::Place;
use crate::seal::{SecretCipher, random_hex};
use zeroshot_store::Store;

const SERVER_ID: &str = "server.id";
const RUNNER: &str = "runner";
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
pub const SQLITE: &str = "zeroshot.sqlite";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RunnerKind {
    Docker,
    Process,
}

impl RunnerKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Process => "process",
        }
    }
}

impl std::str::FromStr for RunnerKind {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let kind = [Self::Docker, Self::Process]
            .into_iter()
            .find(|kind| kind.name() == text);
        kind.context("the runner is `docker` or `process`")
    }
}

impl Place {
    /// Whether a target has ever been served from it.
    pub fn is_used(&self) -> bool {
        self.storage.join(SERVER_ID).exists()
    }

    /// The runner that it was last served with.
    pub fn earlier_runner(&self) -> anyhow::Result<Option<RunnerKind>> {
        earlier_runner(&self.storage)
    }
}

pub struct Storage {
    pub folder: PathBuf,
    pub master_key: PathBuf,
    postgres: Option<String>,
}

impl Storage {
    pub fn open(place: &Place) -> anyhow::Result<Self> {
        let created = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&place.storage);
        let folder = created
            .and_then(|()| place.storage.canonicalize())
            .with_context(|| {
                format!(
                    "cannot use {}; choose another `--storage`",
                    place.storage.display()
                )
            })?;
        let master_key = place
            .master_key
            .as_ref()
            .map(std::path::absolute)
            .transpose()?;
        Ok(Self {
            master_key: master_key.unwrap_or_else(|| folder.join("master.key")),
            postgres: place.database.clone(),
            folder,
        })
    }

    pub fn open_existing(place: &Place) -> anyhow::Result<Self> {
        ensure!(
            place.is_used(),
            "no target has used {}; give the `--storage` that it is served with",
            place.storage.display()
        );
        Self::open(place)
    }

    /// Returns true if a server or a local run's controller holds the lock.
    pub fn is_locked(&self) -> anyhow::Result<bool> {
        Ok(self.touch("server.lock")?.try_lock().is_err())
    }

    /// Keeps other servers out for as long as the file is open.
    pub async fn lock(&self) -> anyhow::Result<File> {
        let (file, since) = (self.touch("server.lock")?, Instant::now());
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                // A child that a killed server was just starting holds its files for a moment.
                Err(TryLockError::WouldBlock) if since.elapsed() < LOCK_TIMEOUT => {
                    tokio::time::sleep(LOCK_TIMEOUT / 200).await
                }
                Err(TryLockError::WouldBlock) => bail!(
                    "another target is serving {}; stop it, or choose another `--storage`",
                    self.folder.display()
                ),
                Err(TryLockError::Error(error)) => {
                    return Err(error).context("cannot lock the storage");
                }
            }
        }
    }

    pub async fn existing_store(&self) -> anyhow::Result<Store> {
        ensure!(
            self.postgres.is_some() || self.folder.join(SQLITE).exists(),
            self.is_elsewhere()
        );
        self.store().await
    }

    pub fn is_elsewhere(&self) -> String {
        format!(
            "the target of {} does not use this database; give the `--database` that it is served with",
            self.folder.display()
        )
    }

    pub async fn store(&self) -> anyhow::Result<Store> {
        let Some(url) = &self.postgres else {
            // Made here so that it is private; SQLite's side files take its mode.
            self.touch(SQLITE)?;
            let file = self.folder.join(SQLITE);
            return Store::sqlite(&file).await.with_context(|| {
                format!(
                    "cannot open {}; if it is damaged, restore a backup",
                    file.display()
                )
            });
        };
        Store::postgres(url)
            .await
            .context("cannot open the database; check `--database`")
    }

    /// Lasts across restarts, so that a server knows its own runs and containers.
    pub fn server_id(&self) -> anyhow::Result<String> {
        read_or_create(&self.folder.join(SERVER_ID), random_hex::<4>)
    }

    pub fn ensure_master_key(&self) -> anyhow::Result<()> {
        read_or_create(&self.master_key, random_hex::<32>).map(drop)
    }

    pub fn cipher(&self) -> anyhow::Result<SecretCipher> {
        read(&self.master_key)?.as_deref().and_then(SecretCipher::new).with_context(|| {
            let file = self.master_key.display();
            format!(
                "{file} is missing or damaged; copy master.key from a server of this database, or from \
                 your own copy. If it is lost, delete the file and pass `--new-master-key`"
            )
})
    }

    pub fn admin_key(&self) -> PathBuf {
        self.folder.join("admin.key")
    }

    /// The operator's choice, else the earlier one. It never changes by itself: a server that
    /// started while Docker was down must not begin to run agents uncontained.
    pub async fn choose_runner(
        &self,
        asked: Option<RunnerKind>,
        listen: SocketAddr,
        has_live_runs: bool,
    ) -> anyhow::Result<RunnerKind> {
        let earlier = earlier_runner(&self.folder)?;
        let chosen = match asked.or(earlier) {
            Some(chosen) => chosen,
            None => match zeroshot_sandbox::docker_is_reachable().await {
                Ok(()) => RunnerKind::Docker,
                Err(_) if listen.ip().is_loopback() => RunnerKind::Process,
                Err(unavailable) => return Err(unavailable.into()),
            },
        };
        if earlier != Some(chosen) {
            ensure!(
                !has_live_runs,
                "runs are still live under the other runner; serve with it until they end or are stopped"
            );
            write_private(&self.folder.join(RUNNER), chosen.name())?;
        }
        Ok(chosen)
    }

    fn touch(&self, name: &str) -> anyhow::Result<File> {
        let file = self.folder.join(name);
        let opened = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&file);
        opened.with_context(|| format!("cannot open {}", file.display()))
    }
}

fn earlier_runner(storage: &Path) -> anyhow::Result<Option<RunnerKind>> {
    read(&storage.join(RUNNER))?
        .map(|text| text.parse())
        .transpose()
}

pub fn read_or_create(file: &Path, create: fn() -> String) -> anyhow::Result<String> {
    if let Some(text) = read(file)? {
        return Ok(text);
    }
    let text = create();
    // Another server may be creating the same master key, and the first must stand.
    let written = write(file, &text, |draft| draft.persist_noclobber(file));
    written
        .map(|()| text)
        .or_else(|error| read(file)?.ok_or(error))
}

/// The one line in a file, if the file exists.
pub fn read(file: &Path) -> anyhow::Result<Option<String>> {
    match fs::read_to_string(file) {
        Ok(text) => Ok(Some(text.trim().into())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", file.display())),
    }
}

/// Replaces a file, whole and durably, with one line that only its owner can read.
pub fn write_private(file: &Path, line: &str) -> anyhow::Result<()> {
    write(file, line, |draft| draft.persist(file))
}

fn write(
    file: &Path,
    line: &str,
    persist: impl FnOnce(NamedTempFile) -> Result<File, PersistError>,
) -> anyhow::Result<()> {
    let write = || -> std::io::Result<()> {
        let folder = file.parent().unwrap_or(file);
        let mut draft = NamedTempFile::new_in(folder)?;
        writeln!(draft, "{line}")?;
        persist(draft)?.sync_all()?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}
