//! The storage directory, which holds what a server keeps outside its database.

use std::fs::{DirBuilder, File, TryLockError};
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use zeroshot_store::Store;

use crate::cipher::SecretCipher;
use crate::private_file::{read_line, read_or_create, write_line};
use crate::random::random_hex;
use crate::runner_kind::RunnerKind;

const SERVER_ID_FILE: &str = "server.id";
const RUNNER_FILE: &str = "runner";
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
pub const SQLITE_FILE: &str = "zeroshot.sqlite";

/// Where a target keeps its data.
pub struct StorageConfig {
    pub storage: PathBuf,
    /// A Postgres URL. `None` means SQLite in the storage directory.
    pub database: Option<String>,
    /// The file with the master key. `None` means `master.key` in the storage directory.
    pub master_key: Option<PathBuf>,
}

impl StorageConfig {
    /// Returns true if a target has ever been served from this storage.
    pub fn is_used(&self) -> bool {
        self.storage.join(SERVER_ID_FILE).exists()
    }

    /// Returns the runner that the target was last served with.
    pub fn previous_runner(&self) -> anyhow::Result<Option<RunnerKind>> {
        previous_runner(&self.storage)
    }
}

pub struct Storage {
    pub directory: PathBuf,
    pub master_key: PathBuf,
    postgres: Option<String>,
}

impl Storage {
    pub fn open(config: &StorageConfig) -> anyhow::Result<Self> {
        let created = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&config.storage);
        let directory = created
            .and_then(|()| config.storage.canonicalize())
            .with_context(|| {
                format!(
                    "cannot use {}; choose another `--storage`",
                    config.storage.display()
                )
            })?;
        let master_key = match &config.master_key {
            Some(file) => std::path::absolute(file)?,
            None => directory.join("master.key"),
        };
        Ok(Self {
            master_key,
            postgres: config.database.clone(),
            directory,
        })
    }

    pub fn open_existing(config: &StorageConfig) -> anyhow::Result<Self> {
        ensure!(
            config.is_used(),
            "no target has used {}; give the `--storage` that it is served with",
            config.storage.display()
        );
        Self::open(config)
    }

    /// Returns true if a server or a local run's controller holds the lock.
    pub fn is_locked(&self) -> anyhow::Result<bool> {
        Ok(self.touch("server.lock")?.try_lock().is_err())
    }

    /// Keeps other servers out for as long as the file is open.
    pub async fn lock(&self) -> anyhow::Result<File> {
        let file = self.touch("server.lock")?;
        let since = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                // A child that a killed server was just starting holds its files for a moment.
                Err(TryLockError::WouldBlock) if since.elapsed() < LOCK_TIMEOUT => {
                    tokio::time::sleep(LOCK_TIMEOUT / 200).await
                }
                Err(TryLockError::WouldBlock) => bail!(
                    "another target is serving {}; stop it, or choose another `--storage`",
                    self.directory.display()
                ),
                Err(TryLockError::Error(error)) => {
                    return Err(error).context("cannot lock the storage");
                }
            }
        }
    }

    pub async fn open_existing_store(&self) -> anyhow::Result<Store> {
        ensure!(
            self.postgres.is_some() || self.directory.join(SQLITE_FILE).exists(),
            self.wrong_database_message()
        );
        self.open_store().await
    }

    pub fn wrong_database_message(&self) -> String {
        format!(
            "the target of {} does not use this database; give the `--database` that it is served \
             with",
            self.directory.display()
        )
    }

    pub async fn open_store(&self) -> anyhow::Result<Store> {
        let Some(url) = &self.postgres else {
            // The file is created here so that it is private. SQLite's side files copy its mode.
            self.touch(SQLITE_FILE)?;
            let file = self.directory.join(SQLITE_FILE);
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

    /// Returns the server's id. It lasts across restarts, so that a server recognises its own runs
    /// and containers.
    pub fn server_id(&self) -> anyhow::Result<String> {
        read_or_create(&self.directory.join(SERVER_ID_FILE), random_hex::<4>)
    }

    pub fn ensure_master_key(&self) -> anyhow::Result<()> {
        read_or_create(&self.master_key, random_hex::<32>).map(drop)
    }

    pub fn cipher(&self) -> anyhow::Result<SecretCipher> {
        let key = read_line(&self.master_key)?;
        key.as_deref().and_then(SecretCipher::new).with_context(|| {
            format!(
                "{} is missing or damaged; copy master.key from a server of this database, or from \
                 your own copy. If it is lost, delete the file and pass `--new-master-key`",
                self.master_key.display()
            )
        })
    }

    pub fn admin_key(&self) -> PathBuf {
        self.directory.join("admin.key")
    }

    /// Returns the runner that the operator asked for, or else the previous one. The runner never
    /// changes by itself, because a server that starts while Docker is down must not begin to run
    /// agents outside containers.
    pub async fn choose_runner(
        &self,
        requested: Option<RunnerKind>,
        listen: SocketAddr,
        has_live_runs: bool,
    ) -> anyhow::Result<RunnerKind> {
        let earlier = previous_runner(&self.directory)?;
        let chosen = match requested.or(earlier) {
            Some(chosen) => chosen,
            None => match zeroshot_sandbox::check_docker_reachable().await {
                Ok(()) => RunnerKind::Docker,
                Err(error) if error.is_transient() && listen.ip().is_loopback() => {
                    RunnerKind::Process
                }
                Err(unavailable) => return Err(unavailable.into()),
            },
        };
        if earlier != Some(chosen) {
            ensure!(
                !has_live_runs,
                "runs are still live under the other runner; serve with that runner until they end \
                 or are stopped"
            );
            write_line(&self.directory.join(RUNNER_FILE), chosen.name())?;
        }
        Ok(chosen)
    }

    fn touch(&self, name: &str) -> anyhow::Result<File> {
        let file = self.directory.join(name);
        let opened = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&file);
        opened.with_context(|| format!("cannot open {}", file.display()))
    }
}

fn previous_runner(storage: &Path) -> anyhow::Result<Option<RunnerKind>> {
    read_line(&storage.join(RUNNER_FILE))?
        .map(|text| text.parse())
        .transpose()
}
