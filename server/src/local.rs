//! The service for one local run and the runs that resume it, on their own SQLite file.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use tokio::io::DuplexStream;
use tokio::net::UnixListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use zeroshot_executor::Machine;
use zeroshot_protocol::api::{RunSummary, Search};
use zeroshot_protocol::receipt::ReceiptSigner;
use zeroshot_store::{ServerLease, Store};

use crate::api;
use crate::auth::{AuthConfig, Authenticator, Caller, KeyLimits};
use crate::broadcaster::{LedgerBroadcaster, StoreKind};
use crate::cluster;
use crate::metrics::Metrics;
use crate::private_file::read_or_create;
use crate::random::random_hex;
use crate::refusal_log::RefusalLog;
use crate::scheduler::{DriverContext, Scheduler};
use crate::service::{MAX_CONCURRENT_HISTORY_READS, Service, SignIn};
pub use crate::storage::SQLITE_FILE;
use crate::storage::{Storage, StorageConfig};

const OWNER: &str = "local";
const NO_LIMIT: NonZeroU32 = NonZeroU32::new(1_000_000).unwrap();
const LIMITS: KeyLimits = KeyLimits {
    requests_per_second: NO_LIMIT,
    sockets: NO_LIMIT,
    subscriptions: NO_LIMIT,
};
/// The lease never expires, because no other server could take the runs and the machine may sleep.
const LEASE: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
/// How long an unused image or prepared environment is kept.
const CACHE_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const PEER: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
const BUFFER_BYTES: usize = 64 << 10;

pub struct Settings {
    /// The directory of the user's connections and profiles.
    pub config_directory: PathBuf,
    /// The directory of the keys that encrypt secrets and sign receipts.
    pub keys: PathBuf,
    /// The executor's settings, whose `storage` is the run's directory.
    pub executor: zeroshot_executor::Settings,
    pub max_log_bytes: u64,
    /// Whether the database is a copy from elsewhere, and so will not grow.
    pub is_copy: bool,
}

/// Serves the API from a local run's database. Runs make progress only during `run_controller`.
pub struct LocalService {
    storage: Storage,
    service: Arc<Service>,
    router: Router,
}

impl LocalService {
    pub async fn open(settings: Settings) -> anyhow::Result<Self> {
        let keys = open_storage(&settings.keys)?;
        keys.ensure_master_key()?;
        let signing = read_or_create(&keys.directory.join("receipt.key"), random_hex::<32>)?;
        let signing = hex::FromHex::from_hex(signing).with_context(|| {
            format!(
                "receipt.key in {} is damaged; delete it for a new one",
                keys.directory.display()
            )
        })?;
        let storage = open_storage(&settings.executor.storage)?;
        let config_storage = open_storage(&settings.config_directory)?;
        let (store, config_store) = tokio::try_join!(
            open_migrated_store(&storage),
            open_migrated_store(&config_storage)
        )?;
        let cipher = keys.cipher()?;
        let metrics = Arc::new(Metrics::new(1));
        let kind = if settings.is_copy {
            StoreKind::Copy
        } else {
            StoreKind::Local
        };
        let broadcaster = LedgerBroadcaster::new(store.clone(), kind, metrics.clone());
        let machine = Machine::new(zeroshot_executor::Settings {
            storage: storage.directory.clone(),
            ..settings.executor
        });
        let machine = Arc::new(machine.await?);
        let context = DriverContext::new(
            OWNER.into(),
            broadcaster.clone(),
            config_store.clone(),
            machine.clone(),
            cipher.clone(),
            ReceiptSigner::new(&signing),
            settings.max_log_bytes,
        );
        let access = AuthConfig {
            needs_keys: false,
            key_limits: LIMITS,
            max_failed_sign_ins: 0,
        };
        let service = Arc::new(Service {
            scheduler: Scheduler::new(context, NonZeroUsize::MIN),
            origin: "http://127.0.0.1".parse()?,
            forge_clients: Default::default(),
            sign_in: SignIn::new(None, machine.operator_client()),
            trace_exporter: None,
            webhook_client: machine.webhook_client(),
            machine,
            history_permits: Semaphore::new(MAX_CONCURRENT_HISTORY_READS),
            authenticator: Authenticator::new(store.clone(), cipher.clone(), access),
            refusal_log: RefusalLog::new(store.clone()),
            store,
            config_store,
            broadcaster,
            cipher,
            metrics,
        });
        let router = api::build_router(service.clone(), service.origin.clone(), Default::default());
        Ok(Self {
            storage,
            service,
            router,
        })
    }

    /// Opens a connection to the service within this process.
    pub fn connect(&self) -> DuplexStream {
        let (client, server) = tokio::io::duplex(BUFFER_BYTES);
        tokio::spawn(api::serve_http(server, PEER, self.router.clone()));
        client
    }

    pub async fn has_work(&self) -> anyhow::Result<bool> {
        let store = &self.service.store;
        Ok(store.has_waiting_runs().await? || !store.assigned_runs(OWNER).await?.is_empty())
    }

    /// Drives the runs and serves the socket, until no run is unfinished and no client is
    /// connected. Returns true if a run has an unanswered question.
    pub async fn run_controller(self, listener: UnixListener) -> anyhow::Result<bool> {
        let _lock = self.storage.lock().await?;
        let Service {
            store,
            scheduler,
            machine,
            cipher,
            ..
        } = &*self.service;
        if self.has_work().await? {
            machine.kill_orphaned_git().await;
        }
        let lease = ServerLease {
            id: OWNER.into(),
            master_key_digest: cipher.digest.clone(),
            duration: LEASE,
        };
        cluster::join(store, &lease, true).await?;
        tokio::select! {
            answered = self.answer_until_idle(listener) => answered?,
            never = scheduler.run() => match never {},
            never = machine.monitor_disk() => match never {},
        }
        let caller = Caller::anonymous(LIMITS);
        let asking = store
            .search(caller.viewer(), &Search::needing_person(), None, 1)
            .await?;
        store.clone().close().await?;
        if machine.has_containers() {
            let expired = machine.expire_prepared(CACHE_LIFETIME).await;
            if let Err(error) = expired.and(machine.expire_images(CACHE_LIFETIME).await) {
                tracing::warn!("cannot delete old images or files yet: {error:#}");
            }
        }
        machine.remove_caches().await?;
        Ok(!asking.is_empty())
    }

    async fn answer_until_idle(&self, listener: UnixListener) -> anyhow::Result<()> {
        let mut http_connections = JoinSet::new();
        loop {
            if let Ok(accepted) = tokio::time::timeout(IDLE_CHECK_INTERVAL, listener.accept()).await
            {
                http_connections.spawn(api::serve_http(accepted?.0, PEER, self.router.clone()));
                continue;
            }
            while http_connections.try_join_next().is_some() {}
            if http_connections.is_empty()
                && self.service.metrics.sockets.is_zero()
                && !self.has_work().await.unwrap_or(true)
            {
                return Ok(());
            }
        }
    }
}

/// Returns the matching runs in a run's directory, newest first.
pub async fn search(storage: &Path, search: &Search) -> anyhow::Result<Vec<RunSummary>> {
    if !storage.join(SQLITE_FILE).exists() {
        return Ok(Vec::new());
    }
    let mut storage = open_storage(storage)?;
    // A controller of an older version may still be writing to the file. The file must keep its
    // format until that process has ended, so a temporary copy is migrated in its place.
    let mut copy = None;
    if storage.is_locked()? {
        let store = storage.open_store().await?;
        if store.is_outdated().await? {
            let directory = copy.insert(tempfile::tempdir()?).path();
            store.copy_to_file(&directory.join(SQLITE_FILE)).await?;
            storage = open_storage(directory)?;
        }
        store.disconnect().await;
    }
    let store = open_migrated_store(&storage).await?;
    let found = store
        .search(Caller::anonymous(LIMITS).viewer(), search, None, u32::MAX)
        .await?;
    store.disconnect().await;
    Ok(found.into_iter().map(|run| run.summary).collect())
}

fn open_storage(path: &Path) -> anyhow::Result<Storage> {
    Storage::open(&StorageConfig {
        storage: path.into(),
        database: None,
        master_key: None,
    })
}

async fn open_migrated_store(storage: &Storage) -> anyhow::Result<Store> {
    // The directory is locked, because several commands may try to migrate at once.
    let lock = std::fs::File::open(&storage.directory)?;
    let _lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
    let store = storage.open_store().await?;
    let mut _controller_lock = None;
    if store.is_outdated().await? {
        let in_use = "a process of an older version of Zeroshot is using the run; try again later";
        _controller_lock = Some(storage.lock().await.context(in_use)?);
    }
    store.migrate().await.with_context(|| {
        format!(
            "cannot use {}",
            storage.directory.join(SQLITE_FILE).display()
        )
    })?;
    Ok(store)
}
