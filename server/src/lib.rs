//! The target: a store, keys, the API, and a pool that drives runs.
//!
//! A submission flows one way: api, service, store, pool, engine, store, runner, store.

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
pub mod ui;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use futures_util::future::select_all;
use tokio::net::TcpListener;
use zeroshot_executor::ExecutorFactory;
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
        store.migrate().await?;
        if config.is_master_key_new || store.master_key_digest().await?.is_none() {
            storage.ensure_master_key()?;
        }
        let (server_id, cipher) = (storage.server_id()?, storage.cipher()?);
        let has_live_runs = store
            .duties(&server_id)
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
        let runner = ExecutorFactory::new(zeroshot_executor::Settings {
            storage: storage.folder.clone(),
            docker: (kind == RunnerKind::Docker).then_some(docker),
            git_ca: config.git_ca.as_deref().map(existing).transpose()?,
            limits: config.limits,
            agent_registry: config.agent_registry,
            local: None,
        });
        let runner = Arc::new(runner.await?);
        runner.end_strays().await;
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
        let context = DriverContext {
            server_id,
            broadcaster: broadcaster.clone(),
            runner,
            cipher: cipher.clone(),
            receipt_signer: membership::receipt_signer(&store, &cipher).await?,
            max_log_bytes: config.max_log_bytes,
            places_changed: Default::default(),
        };
        let source_folders = config.source_folders.iter().map(|folder| existing(folder));
        let service = Service {
            scheduler: Scheduler::new(context, config.max_runs),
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

    /// Serves until it cannot. Agents outlive the server, and its next start finds them.
    pub async fn run(self) -> anyhow::Error {
        let Service {
            store,
            broadcaster,
            scheduler,
            authority,
            audit,
            ..
        } = &*self.service;
        let on_line = |notice| match notice {
            ClusterEvent::Queue => scheduler.notice_submission(),
            ClusterEvent::Stop => scheduler.notice_stop(),
            ClusterEvent::Ledger(run) => broadcaster.wake(Some(run)),
            ClusterEvent::Gap => broadcaster.wake(None),
            ClusterEvent::Pulse => {}
        };
        let doors = self
            .doors
            .into_iter()
            .map(|door| Box::pin(api::serve(door, self.service.clone())));
        tokio::select! {
            (never, ..) = select_all(doors) => match never {},
            error = membership::keep_up(store, &self.member, scheduler) => error,
            never = store.listen(self.member.lease, on_line) => match never {},
            never = scheduler.run() => match never {},
            never = scheduler.context.runner.keep_watch() => match never {},
            never = authority.keep_watch() => match never {},
            never = audit.keep_saving() => match never {},
            never = self.retention.enforce(store, &scheduler.context.runner) => match never {},
        }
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
