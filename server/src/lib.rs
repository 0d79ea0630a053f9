//! The server behind `zeroshot target serve`: it authenticates callers, serves the API and schedules
//! runs.
//!
//! A request passes from `api` through `auth` to `service`, which writes to the store. The `scheduler`
//! takes runs from the store, and drives each with the engine and an executor.

mod allowance;
mod api;
mod audit;
mod auth;
mod broadcaster;
mod config;
mod console;
pub mod local;
mod membership;
mod metrics;
mod retention;
mod scheduler;
mod seal;
mod service;
mod storage;
mod ui;
pub mod ui_proxy;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use zeroshot_executor::Machine;
use zeroshot_protocol::origin::Origin;
use zeroshot_sandbox::DockerSettings;

use crate::api::{HttpListener, Tls};
pub use crate::api::{ROUTES, TlsFiles};
use crate::audit::Audit;
use crate::auth::Authenticator;
pub use crate::auth::{Access, KeyLimits};
use crate::broadcaster::{LedgerBroadcaster, StoreKind};
pub use crate::config::{Config, Network, Place};
pub use crate::console::{AdminTool, Rotated, restore};
use crate::metrics::Metrics;
pub use crate::retention::Retention;
use crate::scheduler::{DriverContext, Scheduler};
use crate::service::Service;
pub use crate::storage::RunnerKind;
use crate::storage::Storage;
use zeroshot_store::{ClusterEvent, ServerLease};

/// A target that is listening, and not yet answering.
pub struct Server {
    pub origin: Origin,
    /// Where this machine reaches it without a certificate.
    pub local_origin: Origin,
    pub runner: RunnerKind,
    /// Where the admin key is, or would be put. `None` on a target without keys.
    pub admin_key: Option<PathBuf>,
    doors: Vec<HttpListener>,
    service: Arc<Service>,
    member: ServerLease,
    retention: Retention,
    _lock: std::fs::File,
}

impl Server {
    pub async fn bind(config: Config) -> anyhow::Result<Self> {
        let (needs_keys, listen) = (config.access.needs_keys, config.network.listen);
        config.network.check(needs_keys)?;
        let storage = Storage::open(&config.place)?;
        let lock = storage.lock().await?;
        let doors = doors(config.network).await?;
        let store = storage.store().await?;
        let server_id = storage.server_id()?;
        membership::migrate_when_alone(&store, &server_id).await?;
        store.detect_restored_dump().await?;
        if config.is_master_key_new || store.master_key_digest().await?.is_none() {
            storage.ensure_master_key()?;
        }
        let cipher = storage.cipher()?;
        let has_live_runs = store
            .assigned_runs(&server_id)
            .await?
            .iter()
            .any(|duty| duty.is_claimed);
        let kind = storage
            .choose_runner(config.runner, listen, has_live_runs)
            .await?;
        let docker = DockerSettings {
            server_id: server_id.clone(),
            storage: storage.folder.clone(),
            image: config.image,
            image_base: config.image_base,
        };
        let machine = Machine::new(zeroshot_executor::Settings {
            storage: storage.folder.clone(),
            docker: (kind == RunnerKind::Docker).then_some(docker),
            git_ca: config.git_ca.as_deref().map(existing).transpose()?,
            limits: config.limits,
            agent_registry: config.agent_registry,
            local: None,
        });
        let machine = Arc::new(machine.await?);
        machine.kill_orphaned_git().await;
        let member = ServerLease {
            id: server_id.clone(),
            master_key_digest: cipher.digest.clone(),
            lease: config.lease,
        };
        membership::join(&store, &member, config.is_master_key_new).await?;
        if needs_keys && store.keys(None).await?.is_empty() {
            auth::create_first_admin_key(&store, &storage).await?;
        }
        let metrics = Arc::<Metrics>::default();
        let broadcaster = LedgerBroadcaster::new(store.clone(), StoreKind::Shared, metrics.clone());
        let context = DriverContext::new(
            server_id,
            broadcaster.clone(),
            machine.clone(),
            cipher.clone(),
            membership::receipt_signer(&store, &cipher).await?,
            config.max_log_bytes,
        );
        let source_folders = config.source_folders.iter().map(|folder| existing(folder));
        let service = Service {
            scheduler: Scheduler::new(context, config.max_runs),
            machine,
            history_permits: Semaphore::new(service::MAX_CONCURRENT_HISTORY_READS),
            authority: Authenticator::new(store.clone(), cipher.clone(), config.access),
            audit: Audit::new(store.clone()),
            storage: storage.folder.clone(),
            source_folders: source_folders.collect::<anyhow::Result<_>>()?,
            shelves: store.clone(),
            store,
            broadcaster,
            cipher,
            metrics,
        };
        Ok(Self {
            origin: doors[0].origin.clone(),
            local_origin: doors[doors.len() - 1].origin.clone(),
            runner: kind,
            admin_key: needs_keys.then(|| storage.admin_key()),
            doors,
            service: Arc::new(service),
            member,
            retention: config.retention,
            _lock: lock,
        })
    }

    /// Serves until it cannot, and returns why. Agents outlive the server, and its next start adopts
    /// them.
    pub async fn run(self) -> anyhow::Error {
        // Each loop has its own task, so that a slow one cannot delay the renewal of the lease.
        let mut loops = Loops {
            service: self.service.clone(),
            tasks: JoinSet::new(),
        };
        for listener in self.doors {
            loops.spawn(|service| api::serve(listener, service));
        }
        let lease = self.member.lease;
        let retention = self.retention;
        loops.spawn(|service| async move { service.scheduler.run().await });
        loops.spawn(|service| async move { service.machine.monitor_disk().await });
        loops.spawn(|service| async move { service.authority.keep_watch().await });
        loops.spawn(|service| async move { service.audit.keep_saving().await });
        loops.spawn(
            |service| async move { retention.enforce(&service.store, &service.machine).await },
        );
        loops.spawn(|service| async move {
            let on_event = |event| handle_cluster_event(&service, event);
            service.store.listen(lease, on_event).await
        });
        let service = &self.service;
        tokio::select! {
            error = membership::keep_up(&service.store, &self.member, &service.scheduler) => error,
            Some(Err(panic)) = loops.tasks.join_next() => {
                anyhow::Error::from(panic).context("the server met an internal error")
            }
        }
    }
}

/// The server's background loops, none of which ever returns.
struct Loops {
    service: Arc<Service>,
    tasks: JoinSet<Infallible>,
}

impl Loops {
    fn spawn<Loop>(&mut self, start: impl FnOnce(Arc<Service>) -> Loop)
    where
        Loop: Future<Output = Infallible> + Send + 'static,
    {
        self.tasks.spawn(start(self.service.clone()));
    }
}

fn handle_cluster_event(service: &Service, event: ClusterEvent) {
    match event {
        ClusterEvent::Queue => service.scheduler.wake_for_submission(),
        ClusterEvent::Command => service.scheduler.wake_for_command(),
        ClusterEvent::Ledger(run) => service.broadcaster.wake(Some(run)),
        ClusterEvent::Resync => service.broadcaster.wake(None),
        ClusterEvent::Heartbeat => {}
    }
}

/// The public one, and a plain one on loopback if that is HTTPS.
async fn doors(network: Network) -> anyhow::Result<Vec<HttpListener>> {
    let tls = network.tls.map(Tls::new).transpose()?;
    let mut public = door(network.listen, "--listen", tls, network.public_origin).await?;
    public.is_behind_proxy = network.is_behind_proxy;
    if !public.origin.is_secure() {
        return Ok(vec![public]);
    }
    Ok(vec![
        public,
        door(network.local_listen, "--local-listen", None, None).await?,
    ])
}

async fn door(
    address: SocketAddr,
    flag: &str,
    tls: Option<Tls>,
    origin: Option<Origin>,
) -> anyhow::Result<HttpListener> {
    let listener = TcpListener::bind(address).await;
    let listener = listener.with_context(|| {
        format!("cannot listen on {address}; choose another address with `{flag}`")
    })?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    let origin = match origin {
        Some(origin) => origin,
        None => format!("{scheme}://{}", listener.local_addr()?).parse()?,
    };
    Ok(HttpListener {
        listener,
        origin,
        tls,
        is_behind_proxy: false,
    })
}

fn existing(path: &Path) -> anyhow::Result<PathBuf> {
    path.canonicalize()
        .with_context(|| format!("cannot find {}", path.display()))
}
