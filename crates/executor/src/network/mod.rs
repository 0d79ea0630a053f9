//! Gives each of a run's containers the socket that is its only way out.
//!
//! `hosts` decides what a container may reach through its socket. An agent's socket also leads to
//! its model, and `meter` counts those calls.

mod hosts;
mod meter;
mod model_access;
mod pricing;

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use parking_lot::Mutex;
use tokio::net::UnixListener;
use zeroshot_error::{Context, Result};
use zeroshot_host::{directories, platform};
use zeroshot_proxy::JobProxy;
use zeroshot_sandbox::SOCKET_NAME;
use zeroshot_sandbox::job::DEFAULT_FORWARDER_ADDRESS;

pub use self::hosts::PreparationStage;
use self::hosts::{JobRules, RunHosts};
pub use self::model_access::{AgentTurn, ModelAccess};
use crate::context::RunContext;
use crate::environment::Trust;

pub struct RunSockets {
    run: Arc<RunContext>,
    hosts: Arc<RunHosts>,
    /// The sockets that are being served, by the name of their job.
    open: Mutex<HashMap<String, OpenSocket>>,
    /// Jobs that an earlier server started keep their addresses, so each server has its own range.
    address_range: u8,
    next_address: AtomicU16,
}

struct OpenSocket {
    _proxy: JobProxy,
    rules: Arc<JobRules>,
    model: Option<Arc<ModelAccess>>,
}

impl RunSockets {
    pub fn new(run: Arc<RunContext>) -> Self {
        let [range, high, low, ..] = uuid::Uuid::new_v4().into_bytes();
        Self {
            hosts: Arc::new(RunHosts::new(run.clone())),
            open: Mutex::default(),
            address_range: range.clamp(1, 254),
            next_address: AtomicU16::new(u16::from_be_bytes([high, low])),
            run,
        }
    }

    /// Returns a loopback address for the forwarder of a job that shares its network with others.
    pub fn unused_address(&self) -> SocketAddr {
        let number = self.next_address.fetch_add(1, Ordering::Relaxed);
        let [high, low] = number.to_be_bytes();
        let address = Ipv4Addr::new(127, self.address_range, high, low);
        SocketAddr::new(address.into(), DEFAULT_FORWARDER_ADDRESS.port())
    }

    /// Serves a job's socket, unless that is being served or the run has no containers.
    pub async fn open(&self, job: &str) -> Result<()> {
        self.open_with(job, None).await
    }

    /// Serves the socket of an agent's job. Returns `None` if the agent calls its model itself.
    pub async fn open_for_agent(&self, turn: AgentTurn<'_>) -> Result<Option<Arc<ModelAccess>>> {
        let job = &turn.job.name;
        if let Some(open) = self.open.lock().get(job) {
            return Ok(open.model.clone());
        }
        let model = ModelAccess::open(&self.run, &turn)?.map(Arc::new);
        self.open_with(job, model.clone()).await?;
        Ok(model)
    }

    /// Serves a job's socket, and does `work`. Meanwhile a trusted job may reach any public host,
    /// and the hosts that it reaches are learned.
    pub async fn with_trust<T>(
        &self,
        job: &str,
        trust: Trust,
        stage: PreparationStage,
        work: impl Future<Output = T>,
    ) -> Result<T> {
        self.open(job).await?;
        let rules = self.rules_of(job).filter(|_| trust == Trust::Trusted);
        let _guard = rules.as_ref().map(|rules| rules.trust(stage));
        Ok(work.await)
    }

    /// Returns what the job was last told about a host that it may not reach.
    pub fn last_refusal(&self, job: &str) -> Option<String> {
        self.rules_of(job)?.last_refusal()
    }

    /// Records what the run's nodes may reach, once its preparation has ended.
    pub async fn report_policy(&self) -> Result<()> {
        if self.run.machine.has_containers() {
            self.hosts.report_policy().await?;
        }
        Ok(())
    }

    pub fn close(&self, job: &str) {
        self.open.lock().remove(job);
    }

    pub fn close_all(&self) {
        self.open.lock().clear();
    }

    fn rules_of(&self, job: &str) -> Option<Arc<JobRules>> {
        Some(self.open.lock().get(job)?.rules.clone())
    }

    async fn open_with(&self, job: &str, model: Option<Arc<ModelAccess>>) -> Result<()> {
        let containers = self.run.sandbox().containers();
        let Some(containers) = containers.filter(|_| !self.open.lock().contains_key(job)) else {
            return Ok(());
        };
        let dialer = &self.run.machine.dialer;
        if dialer.docker_host.get().is_none()
            && let Some(address) = containers.host_address().await?
        {
            dialer.docker_host.get_or_init(|| address);
        }
        let listener = bind(&self.run.paths.proxy_directory(job));
        let listener = listener.context("cannot create the container's socket")?;
        let rules = Arc::new(JobRules::new(self.hosts.clone()));
        let model_proxy = model.as_ref().map(|model| model.proxy.clone());
        let socket = OpenSocket {
            _proxy: JobProxy::start(listener, dialer.clone(), rules.clone(), model_proxy),
            rules,
            model,
        };
        self.open.lock().insert(job.into(), socket);
        Ok(())
    }
}

/// Creates a socket to which any user of the container may connect. On the host, the parent
/// directories keep others out.
fn bind(directory: &Path) -> Result<UnixListener> {
    directories::create_private(directory)?;
    fs::set_permissions(directory, Permissions::from_mode(0o755))?;
    let open = File::open(directory)?;
    let socket = platform::short_path(&open, directory).join(SOCKET_NAME);
    let _ = fs::remove_file(&socket);
    let listener = UnixListener::bind(&socket)?;
    fs::set_permissions(&socket, Permissions::from_mode(0o666))?;
    Ok(listener)
}
