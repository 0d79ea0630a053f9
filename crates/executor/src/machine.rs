//! What all runs on this machine share: the storage, the sandbox, mirrors and limits.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use zeroshot_agents::AgentRegistry;
use zeroshot_error::{Context, Error, Result, bail};
use zeroshot_forge::Transport;
use zeroshot_git::{LocalCheckout, Mirrors};
use zeroshot_host::disk::{DiskMonitor, DiskSpace};
use zeroshot_host::{directories, orphans, run_blocking};
use zeroshot_protocol::cache::CacheEntry;
use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::network::{Destination, HostPattern};
use zeroshot_protocol::source::Address;
use zeroshot_protocol::text::Name;
use zeroshot_proxy::{
    DialError, Dialer, OperatorClient, PrivateHosts, ServerProxy, WebhookClient,
    container_authorities,
};
use zeroshot_sandbox::output::Watcher;
use zeroshot_sandbox::{DockerSandbox, DockerSettings, ProcessSandbox, Sandbox};
use zeroshot_workspace::editable_installs;
use zeroshot_workspace::prepared::PreparedCache;

use crate::disk_suspects::DiskSuspects;
use crate::paths::RunPaths;

const RUNS: &str = "runs";
const SNAPSHOTS: &str = "snapshots";
const MIRRORS: &str = "mirrors";
const PREPARED: &str = "prepared";
const BASELINES: &str = "baselines";

pub struct Settings {
    /// The absolute path under which mirrors and the directories of runs are kept.
    pub storage: PathBuf,
    /// Where prepared environments are kept. Local runs share this directory.
    pub cache_directory: PathBuf,
    /// Without these, nodes run as plain processes.
    pub docker: Option<DockerSettings>,
    /// A file with certificate authorities to trust, beside this machine's.
    pub git_ca: Option<PathBuf>,
    /// The canonical paths under which a run may read repositories. `None` allows any directory.
    pub source_directories: Option<Vec<PathBuf>>,
    pub allowed_hosts: AllowedHosts,
    pub limits: Limits,
    pub agent_registry: AgentRegistry,
    pub local: Option<Local>,
}

/// The hosts that the operator allows, even on a private network.
#[derive(Clone, Default)]
pub struct AllowedHosts {
    pub for_containers: Vec<HostPattern>,
    /// For the server's own requests, to sources and to models.
    pub for_server: Vec<HostPattern>,
}

/// The settings of a local run, which is the user's own and runs on their machine.
pub struct Local {
    /// The user's working copy. Without one, the run has a workspace as on a target.
    pub checkout: Option<LocalCheckout>,
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// How long each hook may run.
    pub hook_timeout: Duration,
    /// How long a service may take to open its port.
    pub service_timeout: Duration,
    /// The size of all prepared environments together.
    pub max_cache_bytes: u64,
    /// How much disk a run in containers may use. The default follows its plan's `size`.
    pub max_run_disk_bytes: Option<u64>,
    /// How long an agent may write no output.
    pub idle_timeout: Duration,
    /// How long a node may wait for a model's provider, the Docker engine or disk space.
    pub park_timeout: Duration,
    /// How long a delivery may wait, each time that its node is reached.
    pub delivery_timeout: Duration,
    /// How long CI has to report its first check after a push.
    pub check_grace: Duration,
}

/// The `ExecutorFactory` for runs that execute on this machine.
pub struct Machine {
    pub agent_registry: AgentRegistry,
    pub local: Option<Local>,
    git_ca: Option<PathBuf>,
    source_directories: Option<Vec<PathBuf>>,
    pub allowed_hosts: AllowedHosts,
    pub(crate) dialer: Arc<Dialer>,
    pub(crate) storage: PathBuf,
    pub(crate) limits: Limits,
    pub(crate) sandbox: Box<dyn Sandbox>,
    pub(crate) disk: DiskMonitor,
    pub(crate) disk_suspects: DiskSuspects,
    pub(crate) mirrors: Mirrors,
    pub(crate) prepared: PreparedCache,
    /// The directory of the test results that runs on the same base share.
    pub(crate) baselines: PathBuf,
    pub(crate) watcher: Arc<Watcher>,
}

impl Machine {
    pub async fn new(settings: Settings) -> Result<Self> {
        let storage = settings.storage;
        for name in [RUNS, SNAPSHOTS, MIRRORS] {
            directories::create_private(&storage.join(name))?;
        }
        let sandbox: Box<dyn Sandbox> = match settings.docker {
            Some(docker) => Box::new(DockerSandbox::new(
                docker,
                container_authorities(settings.git_ca.as_deref()),
            )),
            None => Box::new(ProcessSandbox {
                inherits_environment: settings.local.is_some(),
            }),
        };
        // A server may start before its sandbox is available.
        if let Err(error) = sandbox.check_configuration().await
            && !error.is_transient()
        {
            return Err(error);
        }
        let watcher = Watcher::new()
            .map_err(Error::permanent)
            .context("cannot watch files; raise fs.inotify.max_user_instances")?;
        Ok(Self {
            agent_registry: AgentRegistry {
                has_model_proxy: sandbox.containers().is_some(),
                ..settings.agent_registry
            },
            allowed_hosts: settings.allowed_hosts,
            dialer: Arc::new(Dialer::new(settings.git_ca.clone())),
            local: settings.local,
            git_ca: settings.git_ca,
            source_directories: settings.source_directories,
            limits: settings.limits,
            sandbox,
            disk: DiskMonitor::new(&storage).context("cannot write to the storage")?,
            disk_suspects: DiskSuspects::default(),
            mirrors: Mirrors::new(storage.join(MIRRORS)),
            prepared: PreparedCache {
                directory: settings.cache_directory.join(PREPARED),
                max_bytes: settings.limits.max_cache_bytes,
            },
            baselines: settings.cache_directory.join(BASELINES),
            watcher,
            storage,
        })
    }

    /// Kills the Git commands of a server that was killed, which would race with this one's. The
    /// caller must hold the storage's lock.
    pub async fn kill_orphaned_git(&self) {
        orphans::kill(orphans::GIT_MARKER, &self.storage).await;
    }

    /// Watches the free disk space. This must be polled for as long as runs execute.
    pub async fn monitor_disk(&self) -> Infallible {
        self.disk.monitor().await
    }

    /// Returns true if a run may fetch from the repository in a directory of this machine.
    pub fn may_read_directory(&self, path: &Path) -> bool {
        let Some(allowed) = &self.source_directories else {
            return true;
        };
        // The storage is never allowed, since it holds every team's mirrors and snapshots.
        path.canonicalize().is_ok_and(|path| {
            allowed.iter().any(|root| path.starts_with(root)) && !path.starts_with(&self.storage)
        })
    }

    /// Returns how the server reaches a source. With containers, it stays off private networks,
    /// except for the operator's hosts and for a source that an admin has given.
    pub fn transport(&self, source: &Address, is_from_admin: bool) -> Result<Transport> {
        let mut proxy = None;
        if self.restricts_own_requests() {
            let given = source.destination().filter(|_| is_from_admin);
            // The forge of a source that is fetched over SSH has its API on the port for HTTPS.
            let given = given
                .iter()
                .flat_map(|host| [host.clone(), host.with_port(443)]);
            let hosts = self.private_hosts(given.collect());
            proxy = Some(Arc::new(ServerProxy::start(self.dialer.clone(), hosts)?));
        }
        Ok(Transport::new(self.git_ca.clone(), proxy))
    }

    /// Returns a client for posting notifications.
    pub fn webhook_client(&self) -> WebhookClient {
        WebhookClient::new(self.dialer.clone(), self.private_hosts(Vec::new()))
    }

    pub fn operator_client(&self) -> OperatorClient {
        OperatorClient::new(self.dialer.clone())
    }

    pub fn disk_space(&self) -> DiskSpace {
        DiskSpace::of(&self.storage)
    }

    /// Fails if a host that no admin has given is known to be private, and is not listed.
    pub async fn check_non_admin_host(&self, host: &Destination) -> Result<()> {
        let scope = self.private_hosts(Vec::new()).scope_of(host);
        if self.restricts_own_requests()
            && let Err(DialError::Private) = self.dialer.resolve(host, scope).await
        {
            bail!("{}", PrivateHosts::refusal(host));
        }
        Ok(())
    }

    pub(crate) fn private_hosts(&self, given_by_admin: Vec<Destination>) -> PrivateHosts {
        PrivateHosts {
            listed: self.allowed_hosts.for_server.clone(),
            given_by_admin,
        }
    }

    /// Without containers, any node could make the same request. A local run's are the user's own.
    fn restricts_own_requests(&self) -> bool {
        self.has_containers() && self.local.is_none()
    }

    /// Returns true if there is enough disk space to start a run.
    pub fn has_space(&self) -> bool {
        self.disk.check_space().is_ok()
    }

    /// Removes all files that can be rebuilt from the database. No run may be active.
    pub async fn remove_caches(&self) -> Result<()> {
        self.disk.release_reserve();
        directories::remove(self.storage.join(SNAPSHOTS)).await?;
        directories::remove(self.storage.join(MIRRORS)).await
    }

    pub fn runs_with_snapshots(&self) -> Result<BTreeSet<RunId>> {
        runs_in(&self.storage.join(SNAPSHOTS))
    }

    /// Removes the mirrors that no run has used for `age` and no snapshot needs. It then compacts
    /// the rest.
    pub async fn expire_mirrors(&self, age: Duration) -> Result<()> {
        let snapshots = self.storage.join(SNAPSHOTS);
        let expired = self.mirrors.expire(age, &snapshots).await;
        expired.and(self.mirrors.compact().await)
    }

    /// Removes the images made here that no run has used for `age`.
    pub async fn expire_images(&self, age: Duration) -> Result<()> {
        self.sandbox.expire_images(age).await
    }

    /// Removes the prepared environments that no run has used for `age`.
    pub async fn expire_prepared(&self, age: Duration) -> Result<()> {
        let cache = self.prepared.clone();
        run_blocking(move || cache.expire(age)).await
    }

    pub async fn list_prepared(&self, team: Name) -> Result<Vec<CacheEntry>> {
        let cache = self.prepared.clone();
        let mut entries = run_blocking(move || Ok(cache.list())).await?;
        entries.retain(|entry| entry.team == team);
        Ok(entries)
    }

    /// Removes a team's prepared environments, and returns them.
    pub async fn remove_prepared(&self, team: Name) -> Result<Vec<CacheEntry>> {
        let cache = self.prepared.clone();
        run_blocking(move || cache.remove_where(|entry| entry.team == team)).await
    }

    pub fn has_containers(&self) -> bool {
        self.sandbox.containers().is_some()
    }

    /// Returns true for a local run with no containers, which has the user's programs and logins.
    pub fn uses_users_tools(&self) -> bool {
        self.local.is_some() && !self.has_containers()
    }

    /// Returns the part of an environment that has an effect on this machine.
    pub fn applicable(&self, environment: &Environment) -> Environment {
        if self.has_containers() {
            environment.clone()
        } else if self.uses_users_tools() {
            environment.only_variables()
        } else {
            Environment {
                image: None,
                dockerfile: None,
                devcontainer: None,
                services: BTreeMap::new(),
                network: None,
                ..environment.clone()
            }
        }
    }

    pub(crate) fn checkout(&self) -> Option<&LocalCheckout> {
        self.local.as_ref()?.checkout.as_ref()
    }

    pub(crate) fn paths_of(&self, run: &RunId) -> RunPaths {
        RunPaths {
            root: self.storage.join(RUNS).join(run.as_str()),
        }
    }

    /// Returns the directory of the Git repository that holds a run's snapshots.
    pub(crate) fn repository_of(&self, run: &RunId) -> PathBuf {
        self.storage.join(SNAPSHOTS).join(run.as_str())
    }

    pub(crate) fn runs_with_directories(&self) -> Result<BTreeSet<RunId>> {
        runs_in(&self.storage.join(RUNS))
    }

    /// Stops a run's jobs, and removes its directory.
    pub(crate) async fn remove_jobs_and_files(&self, run: &RunId) -> Result<()> {
        let stopped = self.remove_jobs(run).await;
        directories::remove(self.paths_of(run).root).await?;
        stopped
    }

    pub(crate) async fn remove_jobs(&self, run: &RunId) -> Result<()> {
        self.disk_suspects.forget(run);
        let stopped = self
            .sandbox
            .remove_run(run, &self.paths_of(run).jobs())
            .await;
        stopped.context("cannot remove the run's containers")
    }

    /// Points the user's Python environments back at their project, after a local run has ended. A
    /// step may have installed the project from the run's workspace.
    pub(crate) async fn repair_editable_installs(&self, run: &RunId) -> Result<()> {
        let Some(checkout) = self.checkout().cloned() else {
            return Ok(());
        };
        let root = self.paths_of(run).root;
        run_blocking(move || {
            editable_installs::repair(&checkout.python_sites, &root, checkout.project())
        })
        .await
    }
}

fn runs_in(directory: &Path) -> Result<BTreeSet<RunId>> {
    let entries = std::fs::read_dir(directory)?.flatten();
    Ok(entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect())
}
