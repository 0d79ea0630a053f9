//! The service for one local run, with those that continue it, on a SQLite file of their own.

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

use crate::Access;
use crate::KeyLimits;
use crate::Place;
use crate::api;
use crate::audit::Audit;
use crate::auth::{Authenticator, Caller};
use crate::broadcaster::{LedgerBroadcaster, StoreKind};
use crate::membership;
use crate::metrics::Metrics;
use crate::scheduler::{DriverContext, Scheduler};
use crate::seal::random_hex;
use crate::service::{MAX_CONCURRENT_HISTORY_READS, Service};
pub use crate::storage::SQLITE;
use crate::storage::{Storage, read_or_create};
use zeroshot_store::{ServerLease, Store};

const OWNER: &str = "local";
const NO_LIMIT: NonZeroU32 = NonZeroU32::new(1_000_000).unwrap();
const LIMITS: KeyLimits = KeyLimits {
    requests_per_second: NO_LIMIT,
    sockets: NO_LIMIT,
    subscriptions: NO_LIMIT,
};
/// No other server could take its runs, and the machine may sleep.
const LEASE: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
const IDLE_CHECK: Duration = Duration::from_millis(250);
const PEER: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
const BUFFER_BYTES: usize = 64 << 10;

pub struct Settings {
    /// The folder of the user's connections and profiles.
    pub shelves: PathBuf,
    /// The folder of the keys that seal secrets and sign receipts.
    pub keys: PathBuf,
    /// Its storage is the run's folder.
    pub runner: zeroshot_executor::Settings,
    pub max_log_bytes: u64,
    /// Whether the file is from elsewhere, and so will not grow.
    pub is_copy: bool,
}

/// It answers from the file. Runs go on only under `control`.
pub struct LocalService {
    storage: Storage,
    service: Arc<Service>,
    router: Router,
}

impl LocalService {
    pub async fn open(settings: Settings) -> anyhow::Result<Self> {
        let keys = folder(&settings.keys)?;
        keys.ensure_master_key()?;
        let signing = read_or_create(&keys.folder.join("receipt.key"), random_hex::<32>)?;
        let signing = hex::FromHex::from_hex(signing).with_context(|| {
            format!(
                "receipt.key in {} is damaged; delete it for a new one",
                keys.folder.display()
            )
        })?;
        let storage = folder(&settings.runner.storage)?;
        let (store, shelves) = tokio::try_join!(up_to_date(&storage), async {
            up_to_date(&folder(&settings.shelves)?).await
        })?;
        let (cipher, metrics) = (keys.cipher()?, Arc::<Metrics>::default());
        let broadcaster = LedgerBroadcaster::new(
            store.clone(),
            if settings.is_copy {
                StoreKind::Copy
            } else {
                StoreKind::Local
            },
            metrics.clone(),
        );
        let machine = Machine::new(zeroshot_executor::Settings {
            storage: storage.folder.clone(),
            ..settings.runner
        });
        let machine = Arc::new(machine.await?);
        let context = DriverContext::new(
            OWNER.into(),
            broadcaster.clone(),
            machine.clone(),
            cipher.clone(),
            ReceiptSigner::new(&signing),
            settings.max_log_bytes,
        );
        let access = Access {
            needs_keys: false,
            key_limits: LIMITS,
            max_failed_sign_ins: 0,
        };
        let service = Arc::new(Service {
            scheduler: Scheduler::new(context, NonZeroUsize::MIN),
            machine,
            history_permits: Semaphore::new(MAX_CONCURRENT_HISTORY_READS),
            authority: Authenticator::new(store.clone(), cipher.clone(), access),
            audit: Audit::new(store.clone()),
            storage: storage.folder.clone(),
            source_folders: Vec::new(),
            store,
            shelves,
            broadcaster,
            cipher,
            metrics,
        });
        let router = api::guarded_router(service.clone(), "http://127.0.0.1".parse()?, false);
        Ok(Self {
            storage,
            service,
            router,
        })
    }

    /// A connection within this process.
    pub fn connect(&self) -> DuplexStream {
        let (near, far) = tokio::io::duplex(BUFFER_BYTES);
        tokio::spawn(api::answer(far, PEER, self.router.clone()));
        near
    }

    pub async fn has_work(&self) -> anyhow::Result<bool> {
        let store = &self.service.store;
        Ok(store.has_waiting_runs().await? || !store.assigned_runs(OWNER).await?.is_empty())
    }

    /// Drives the runs and answers on the socket, until no run is going and nobody is connected.
    pub async fn control(self, listener: UnixListener) -> anyhow::Result<()> {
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
        let member = ServerLease {
            id: OWNER.into(),
            master_key_digest: cipher.digest.clone(),
            lease: LEASE,
        };
        membership::join(store, &member, true).await?;
        tokio::select! {
            answered = self.answer_until_idle(listener) => answered?,
            never = scheduler.run() => match never {},
            never = machine.monitor_disk() => match never {},
        }
        store.clone().close().await?;
        Ok(machine.remove_caches().await?)
    }

    async fn answer_until_idle(&self, listener: UnixListener) -> anyhow::Result<()> {
        let mut greeting = JoinSet::new();
        loop {
            if let Ok(accepted) = tokio::time::timeout(IDLE_CHECK, listener.accept()).await {
                greeting.spawn(api::answer(accepted?.0, PEER, self.router.clone()));
                continue;
            }
            while greeting.try_join_next().is_some() {}
            if greeting.is_empty()
                && self.service.metrics.sockets.is_zero()
                && !self.has_work().await.unwrap_or(true)
            {
                return Ok(());
            }
        }
    }
}

/// The runs in a run's folder that match, newest first.
pub async fn search(storage: &Path, search: &Search) -> anyhow::Result<Vec<RunSummary>> {
    if !storage.join(SQLITE).exists() {
        return Ok(Vec::new());
    }
    let mut storage = folder(storage)?;
    // A controller of an older version may still be writing to the file. The file must keep its
    // format until that process has ended, so a temporary copy is migrated in its place.
    let mut copy = None;
    if storage.is_locked()? {
        let store = storage.store().await?;
        if store.is_outdated().await? {
            let directory = copy.insert(tempfile::tempdir()?).path();
            store.copy_to_file(&directory.join(SQLITE)).await?;
            storage = folder(directory)?;
        }
        store.leave().await;
    }
    let store = up_to_date(&storage).await?;
    let found = store
        .search(Caller::anyone(LIMITS).viewer(), search, None, u32::MAX)
        .await?;
    store.leave().await;
    Ok(found.into_iter().map(|run| run.summary).collect())
}

fn folder(path: &Path) -> anyhow::Result<Storage> {
    Storage::open(&Place {
        storage: path.into(),
        database: None,
        master_key: None,
    })
}

async fn up_to_date(storage: &Storage) -> anyhow::Result<Store> {
    // Several commands may find it new at once.
    let lock = std::fs::File::open(&storage.folder)?;
    let _lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
    let store = storage.store().await?;
    let mut _controller_lock = None;
    if store.is_outdated().await? {
        let in_use = "a process of an older version of Zeroshot is using the run; try again later";
        _controller_lock = Some(storage.lock().await.context(in_use)?);
    }
    store
        .migrate()
        .await
        .with_context(|| format!("cannot use {}", storage.folder.join(SQLITE).display()))?;
    Ok(store)
}
