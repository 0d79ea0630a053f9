//! The storage folder: what a server keeps outside its database.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};

use crate::seal::{Sealer, random_hex};
use crate::store::Store;

const SERVER_ID: &str = "server.id";
const LOCK_PATIENCE: Duration = Duration::from_secs(2);
const SQLITE: &str = "zeroshot.sqlite";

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
        let kind = [Self::Docker, Self::Process].into_iter().find(|kind| kind.name() == text);
        kind.context("the runner is `docker` or `process`")
    }
}

pub struct Storage {
    pub folder: PathBuf,
}

impl Storage {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        let opened = created.and_then(|()| folder.canonicalize()).map(|folder| Self { folder });
        opened
            .with_context(|| format!("cannot use {}; choose another `--storage`", folder.display()))
    }

    pub fn open_existing(folder: &Path) -> anyhow::Result<Self> {
        ensure!(
            folder.join(SERVER_ID).exists(),
            "no target has used {}; give the `--storage` that it is served with",
            folder.display()
        );
        Self::open(folder)
    }

    /// Keeps other servers out for as long as the file is open.
    pub async fn lock(&self) -> anyhow::Result<File> {
        let (file, since) = (self.touch("server.lock")?, Instant::now());
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                // A child that a killed server was just starting holds its files for a moment.
                Err(TryLockError::WouldBlock) if since.elapsed() < LOCK_PATIENCE => {
                    tokio::time::sleep(LOCK_PATIENCE / 200).await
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

    pub async fn store(&self, postgres: Option<&str>) -> anyhow::Result<Store> {
        let Some(url) = postgres else {
            // Made here so that it is private; SQLite's side files take its mode.
            self.touch(SQLITE)?;
            let file = self.folder.join(SQLITE);
            return Store::sqlite(&file)
                .await
                .with_context(|| format!("cannot open {}", file.display()));
        };
        Store::postgres(url).await.context("cannot open the database; check `--database`")
    }

    /// Lasts across restarts, so that a server knows its own runs and containers.
    pub fn server_id(&self) -> anyhow::Result<String> {
        self.read_or_create(SERVER_ID, random_hex::<4>)
    }

    pub fn sealer(&self) -> anyhow::Result<Sealer> {
        let key = self.read_or_create("master.key", random_hex::<32>)?;
        Sealer::new(&key).context("master.key is damaged; restore it from a backup")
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
        let file = self.folder.join("runner");
        let earlier = read(&file)?.map(|text| text.parse()).transpose()?;
        let chosen = match asked.or(earlier) {
            Some(chosen) => chosen,
            None => match zeroshot_runner::docker_is_reachable().await {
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
            write_private(&file, chosen.name())?;
        }
        Ok(chosen)
    }

    fn touch(&self, name: &str) -> anyhow::Result<File> {
        let file = self.folder.join(name);
        let opened = File::options().append(true).create(true).mode(0o600).open(&file);
        opened.with_context(|| format!("cannot open {}", file.display()))
    }

    fn read_or_create(&self, name: &str, create: fn() -> String) -> anyhow::Result<String> {
        let file = self.folder.join(name);
        if let Some(text) = read(&file)? {
            return Ok(text);
        }
        let text = create();
        write_private(&file, &text).map(|()| text)
    }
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
    let write = || -> std::io::Result<()> {
        let folder = file.parent().unwrap_or(file);
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(draft, "{line}")?;
        draft.persist(file)?.sync_all()?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", file.display()))
}
