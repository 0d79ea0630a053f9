//! Starts a server, and runs its listeners and background loops.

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
use zeroshot_protocol::servers::ServerReport;
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;
use zeroshot_sandbox::DockerSettings;
use zeroshot_store::{ClusterEvent, ServerLease};

use crate::api::{self, HttpListener, Proxies, Tls};
use crate::auth::{Authenticator, OPERATOR_TEAM};
use crate::broadcaster::{LedgerBroadcaster, StoreKind};
use crate::config::{Config, NetworkConfig};
use crate::metrics::Metrics;
use crate::refusal_log::RefusalLog;
use crate::retention::Retention;
use crate::runner_kind::RunnerKind;
use crate::scheduler::{DriverContext, Scheduler};
use crate::service::{self, Service, SignIn, TraceExporter};
use crate::storage::Storage;
use crate::{admin_key, cluster};

/// A server whose ports are bound. It answers requests once `run` is called.
pub struct Server {
    pub origin: Origin,
    /// The origin at which this machine reaches the server without TLS.
    pub local_origin: Origin,
    pub runner: RunnerKind,
    /// The file for the admin key. It is `None` on a target without keys.
    pub admin_key: Option<PathBuf>,
    listeners: Vec<HttpListener>,
    service: Arc<Service>,
    lease: ServerLease,
    report: ServerReport,
    retention: Retention,
    _lock: std::fs::File,
}

impl Server {
    pub async fn bind(config: Config) -> anyhow::Result<Self> {
        let needs_keys = config.access.needs_keys;
        let listen = config.network.listen;
        config.network.check(needs_keys)?;
        anyhow::ensure!(
            needs_keys || config.oidc.is_none(),
            "with `--no-auth` nobody signs in; leave it out, or leave out `--oidc-issuer`"
        );
        let storage = Storage::open(&config.storage)?;
        let lock = storage.lock().await?;
        let listeners = bind_listeners(config.network).await?;
        let store = storage.open_store().await?;
        let server_id = storage.server_id()?;
        cluster::migrate_when_alone(&store, &server_id).await?;
        store.detect_restored_dump().await?;
        if config.is_master_key_new || store.master_key_digest().await?.is_none() {
            storage.ensure_master_key()?;
        }
        let cipher = storage.cipher()?;
        let assigned = store.assigned_runs(&server_id).await?;
        let has_live_runs = assigned.iter().any(|run| run.is_claimed);
        let kind = storage
            .choose_runner(config.runner, listen, has_live_runs)
            .await?;
        let docker = DockerSettings {
            server_id: server_id.clone(),
            storage: storage.directory.clone(),
            cache_directory: storage.directory.clone(),
            cache_id: server_id.clone(),
            image: config.image,
            image_base: config.image_base,
        };
        let source_directories = config.source_directories.iter();
        let source_directories = source_directories.map(|directory| canonicalize(directory));
        let source_directories = source_directories.collect::<anyhow::Result<_>>()?;
        let machine = Machine::new(zeroshot_executor::Settings {
            storage: storage.directory.clone(),
            cache_directory: storage.directory.clone(),
            docker: (kind == RunnerKind::Docker).then_some(docker),
            git_ca: config.git_ca.as_deref().map(canonicalize).transpose()?,
            source_directories: needs_keys.then_some(source_directories),
            allowed_hosts: config.allowed_hosts,
            limits: config.limits,
            agent_registry: config.agent_registry,
            local: None,
        });
        let machine = Arc::new(machine.await?);
        machine.kill_orphaned_git().await;
        let lease = ServerLease {
            id: server_id.clone(),
            master_key_digest: cipher.digest.clone(),
            duration: config.lease,
        };
        cluster::join(&store, &lease, config.is_master_key_new).await?;
        store.ensure_team(&Name::known(OPERATOR_TEAM)).await?;
        if needs_keys && store.keys(None).await?.is_empty() {
            admin_key::create_first_admin_key(&store, &storage).await?;
        }
        let metrics = Arc::new(Metrics::new(config.max_runs.get()));
        let broadcaster = LedgerBroadcaster::new(store.clone(), StoreKind::Shared, metrics.clone());
        let mut context = DriverContext::new(
            server_id,
            broadcaster.clone(),
            store.clone(),
            machine.clone(),
            cipher.clone(),
            cluster::receipt_signer(&store, &cipher).await?,
            config.max_log_bytes,
        );
        context.exports_traces = config.otlp.is_some();
        let http = machine.operator_client();
        let service = Service {
            sign_in: SignIn::new(config.oidc, http.clone()),
            trace_exporter: config.otlp.map(|config| TraceExporter { config, http }),
            scheduler: Scheduler::new(context, config.max_runs),
            origin: listeners[0].origin.clone(),
            forge_clients: Default::default(),
            webhook_client: machine.webhook_client(),
            machine,
            history_permits: Semaphore::new(service::MAX_CONCURRENT_HISTORY_READS),
            authenticator: Authenticator::new(store.clone(), cipher.clone(), config.access),
            refusal_log: RefusalLog::new(store.clone()),
            config_store: store.clone(),
            store,
            broadcaster,
            cipher,
            metrics,
        };
        Ok(Self {
            origin: listeners[0].origin.clone(),
            local_origin: listeners[listeners.len() - 1].origin.clone(),
            runner: kind,
            admin_key: needs_keys.then(|| storage.admin_key()),
            listeners,
            service: Arc::new(service),
            lease,
            report: first_report(kind, config.max_runs.get()),
            retention: config.retention,
            _lock: lock,
        })
    }

    /// Serves until it cannot, and returns why. Agents outlive the server, and its next start
    /// adopts them.
    pub async fn run(self) -> anyhow::Error {
        // Each loop has its own task, so that a slow one cannot delay the renewal of the lease.
        let mut loops = Loops {
            service: self.service.clone(),
            tasks: JoinSet::new(),
        };
        for listener in self.listeners {
            loops.spawn(|service| api::serve(listener, service));
        }
        let lease = self.lease.duration;
        let retention = self.retention;
        loops.spawn(|service| async move { service.scheduler.run().await });
        loops.spawn(Service::run_background_tasks);
        loops.spawn(|service| async move {
            service.check_provider().await;
            std::future::pending().await
        });
        loops.spawn(|service| service.report_periodically(self.lease.id.clone(), self.report));
        loops.spawn(|service| async move { service.machine.monitor_disk().await });
        loops.spawn(|service| async move { service.authenticator.monitor_keys().await });
        loops.spawn(|service| async move { service.refusal_log.save_periodically().await });
        loops.spawn(
            |service| async move { retention.enforce(&service.store, &service.machine).await },
        );
        loops.spawn(|service| async move {
            let on_event = |event| handle_cluster_event(&service, event);
            service.store.listen(lease, on_event).await
        });
        let service = &self.service;
        let renewing =
            cluster::renew_lease_periodically(&service.store, &self.lease, &service.scheduler);
        tokio::select! {
            error = renewing => error,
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

fn first_report(runner: RunnerKind, max_runs: usize) -> ServerReport {
    ServerReport {
        host: rustix::system::uname().nodename().to_string_lossy().into(),
        version: env!("CARGO_PKG_VERSION").into(),
        runner: runner.name().into(),
        started_at: Timestamp::now(),
        max_runs,
        disk_bytes: 0,
        free_disk_bytes: 0,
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

/// Binds the public listener. If that is HTTPS, this also binds a plain one on loopback.
async fn bind_listeners(network: NetworkConfig) -> anyhow::Result<Vec<HttpListener>> {
    let tls = network.tls.map(Tls::new).transpose()?;
    let mut public = bind_listener(network.listen, "--listen", tls, network.public_origin).await?;
    public.proxies = Proxies {
        trusts_nearest: network.is_behind_proxy,
        trusted: network.trusted_proxies,
    };
    if !public.origin.is_secure() {
        return Ok(vec![public]);
    }
    let local = bind_listener(network.local_listen, "--local-listen", None, None).await?;
    Ok(vec![public, local])
}

async fn bind_listener(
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
        proxies: Proxies::default(),
    })
}

fn canonicalize(path: &Path) -> anyhow::Result<PathBuf> {
    path.canonicalize()
        .with_context(|| format!("cannot find {}", path.display()))
}
