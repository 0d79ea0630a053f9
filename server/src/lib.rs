//! The target: a store, keys, the API, and a pool that drives runs.
//!
//! A submission flows one way: api, service, store, pool, engine, store, runner, store.

mod api;
mod auth;
mod hub;
mod membership;
mod pool;
mod seal;
mod service;
mod storage;
pub mod store;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::net::TcpListener;
use zeroshot_protocol::origin::Origin;
use zeroshot_runner::{DockerSettings, Limits, Runner};

pub use crate::api::ROUTES;
use crate::auth::Authority;
use crate::hub::Hub;
use crate::pool::{Crew, Pool};
use crate::service::Service;
pub use crate::storage::RunnerKind;
use crate::storage::Storage;
use crate::store::{Member, Notice, Store};

pub struct Config {
    pub listen: SocketAddr,
    /// Where clients reach the target, if not at `listen`.
    pub public_origin: Option<Origin>,
    pub storage: PathBuf,
    /// A Postgres URL. `None` is SQLite in the storage folder.
    pub database: Option<String>,
    /// `None` keeps the earlier choice.
    pub runner: Option<RunnerKind>,
    pub image: Option<String>,
    pub image_base: Option<String>,
    pub max_runs: NonZeroUsize,
    pub needs_keys: bool,
    pub git_ca: Option<PathBuf>,
    /// The folders whose repositories a key may name as a source.
    pub source_folders: Vec<PathBuf>,
    pub limits: Limits,
    pub most_log_bytes: u64,
    /// How long after this server falls silent others may take its runs.
    pub lease: Duration,
    /// Whether the operator accepts that the database's earlier master key is lost.
    pub is_master_key_new: bool,
}

/// A target that is listening, and not yet answering.
pub struct Server {
    pub origin: Origin,
    pub runner: RunnerKind,
    /// The file with the admin key, if this storage has one.
    pub admin_key: Option<PathBuf>,
    listener: TcpListener,
    service: Arc<Service>,
    member: Member,
    _lock: std::fs::File,
}

impl Server {
    pub async fn bind(config: Config) -> anyhow::Result<Self> {
        check_exposure(&config)?;
        let storage = Storage::open(&config.storage)?;
        let lock = storage.lock().await?;
        let listener = TcpListener::bind(config.listen).await.with_context(|| {
            format!("cannot listen on {}; choose another address with `--listen`", config.listen)
        })?;
        let origin = match config.public_origin.clone() {
            Some(origin) => origin,
            None => format!("http://{}", listener.local_addr()?).parse()?,
        };
        let store = storage.store(config.database.as_deref()).await?;
        let (server_id, sealer) = (storage.server_id()?, storage.sealer()?);
        let has_live_runs = store.duties(&server_id).await?.iter().any(|duty| duty.is_claimed);
        let kind = storage.choose_runner(config.runner, config.listen, has_live_runs).await?;
        let runner = Arc::new(runner(&config, kind, &storage, &server_id).await?);
        let member = Member {
            id: server_id.clone(),
            master_key_digest: sealer.digest.clone(),
            lease: config.lease,
        };
        membership::join(&store, &member, config.is_master_key_new).await?;
        let authority = Authority::new(store.clone(), sealer.clone(), config.needs_keys);
        if config.needs_keys && store.keys(None).await?.is_empty() {
            authority.replace_admin_key(&storage).await?;
        }
        let hub = Hub::new(store.clone());
        let crew = Crew {
            server_id,
            hub: hub.clone(),
            runner,
            sealer: sealer.clone(),
            most_log_bytes: config.most_log_bytes,
        };
        let pool = Pool::new(crew, config.max_runs);
        let source_folders = config.source_folders.iter().map(|folder| existing(folder));
        let source_folders = source_folders.collect::<anyhow::Result<_>>()?;
        Ok(Self {
            origin,
            runner: kind,
            admin_key: Some(storage.admin_key()).filter(|file| config.needs_keys && file.exists()),
            listener,
            service: Arc::new(Service { store, hub, pool, authority, sealer, source_folders }),
            member,
            _lock: lock,
        })
    }

    /// Serves until it cannot. Agents outlive the server, and its next start finds them.
    pub async fn run(self) -> anyhow::Error {
        let Service { store, hub, pool, authority, .. } = &*self.service;
        let hear = |notice| match notice {
            Notice::Queue => pool.notice_submission(),
            Notice::Stop => pool.notice_stop(),
            Notice::Ledger(run) => hub.wake(Some(run)),
            Notice::Gap => hub.wake(None),
            Notice::Pulse => {}
        };
        tokio::select! {
            served = api::serve(self.listener, self.service.clone(), self.origin) => served.err().unwrap_or_else(|| anyhow::anyhow!("the listener has closed")),
            error = membership::keep_up(store, &self.member, pool) => error,
            never = store.listen(self.member.lease, hear) => match never {},
            never = pool.run() => match never {},
            never = pool.crew.runner.keep_watch() => match never {},
            never = authority.keep_watch() => match never {},
        }
    }
}

/// A target's storage and database, as its operator reaches them from the same machine.
pub struct Console {
    storage: Storage,
    store: Store,
    server_id: String,
}

impl Console {
    pub async fn open(storage: &Path, database: Option<&str>) -> anyhow::Result<Self> {
        let storage = Storage::open_existing(storage)?;
        let (store, server_id) = (storage.store(database).await?, storage.server_id()?);
        ensure!(
            store.is_alive(&server_id).await?.is_some(),
            "the target of {} does not use this database; give the `--database` that it is served with",
            storage.folder.display()
        );
        Ok(Self { storage, store, server_id })
    }

    /// Returns the new key's file.
    pub async fn reset_admin_key(self) -> anyhow::Result<PathBuf> {
        Authority::new(self.store, self.storage.sealer()?, true)
            .replace_admin_key(&self.storage)
            .await?;
        Ok(self.storage.admin_key())
    }

    pub async fn drain(self, report: impl Fn(usize)) -> anyhow::Result<()> {
        membership::drain(&self.store, &self.server_id, report).await
    }
}

fn check_exposure(config: &Config) -> anyhow::Result<()> {
    let is_published = config.public_origin.as_ref().is_some_and(|origin| !origin.is_loopback());
    let is_loopback = config.listen.ip().is_loopback();
    ensure!(
        config.needs_keys || is_loopback && !is_published,
        "`--no-auth` serves a loopback address only; leave it out, or listen on 127.0.0.1"
    );
    ensure!(
        is_loopback || config.public_origin.as_ref().is_some_and(Origin::is_secure),
        "keys would cross the network in the clear; put a proxy that ends TLS in front, and give \
         its address as `--public-origin https://HOST`"
    );
    Ok(())
}

async fn runner(
    config: &Config,
    kind: RunnerKind,
    storage: &Storage,
    server_id: &str,
) -> anyhow::Result<Runner> {
    let docker = DockerSettings {
        server_id: server_id.into(),
        image: config.image.clone(),
        image_base: config.image_base.clone(),
    };
    Runner::new(zeroshot_runner::Settings {
        storage: storage.folder.clone(),
        docker: (kind == RunnerKind::Docker).then_some(docker),
        git_ca: config.git_ca.as_deref().map(existing).transpose()?,
        limits: config.limits,
    })
    .await
}

fn existing(path: &Path) -> anyhow::Result<PathBuf> {
    path.canonicalize().with_context(|| format!("cannot find {}", path.display()))
}
