//! The values that every part of one run's executor shares.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;
use zeroshot_error::{Context, Error, Result};
use zeroshot_forge::Transport;
use zeroshot_git::{LocalCheckout, MirrorGuard, Repository};
use zeroshot_ledger::WorkspaceState;
use zeroshot_protocol::constraints::Pattern;
use zeroshot_protocol::network::Destination;
use zeroshot_protocol::source::Source;
use zeroshot_redact::{Redactor, SecretScanner, proxy_passwords, secrets_of};
use zeroshot_sandbox::Sandbox;

use crate::api::{DriverLink, RunSpec};
use crate::content::lfs;
use crate::environment::ResolvedEnvironment;
use crate::error::RunError;
use crate::events::EventSink;
use crate::machine::Machine;
use crate::paths::RunPaths;
use crate::source::SourceConnection;

pub struct RunContext {
    pub machine: Arc<Machine>,
    pub spec: RunSpec,
    pub paths: RunPaths,
    pub driver: Arc<dyn DriverLink>,
    pub events: EventSink,
    pub scanner: SecretScanner,
    /// The run's own Git repository, which holds its snapshots.
    pub repository: Repository,
    /// How the server reaches the source, and the other repositories that the source names.
    pub transport: Transport,
    /// Cancelled once the run's result is known.
    pub ending: CancellationToken,
    /// The limit on disk use, once the run has passed it.
    pub passed_disk_limit: OnceLock<u64>,
    environment: RwLock<Arc<ResolvedEnvironment>>,
    source: Option<SourceConnection>,
    mirror_guard: Option<MirrorGuard>,
}

impl RunContext {
    pub fn new(
        machine: Arc<Machine>,
        spec: RunSpec,
        workspace: Option<&WorkspaceState>,
        driver: Arc<dyn DriverLink>,
    ) -> Result<Self> {
        let paths = machine.paths_of(&spec.run);
        let address = spec.source.as_ref().map(Source::address).transpose();
        let address = address.map_err(Error::permanent)?;

        // A local run reads the source's objects from the user's clone, and any other from a
        // mirror.
        let users_objects = machine.checkout().and_then(|checkout| checkout.git.clone());
        let users_objects = users_objects.map(|[_, common]| common);
        let mirror = address.as_ref().filter(|_| users_objects.is_none());
        let mirror = mirror.map(|address| machine.mirrors.directory(&spec.team, address));
        let mirror_guard = mirror.as_ref().map(|mirror| machine.mirrors.guard(mirror));
        let mut repository = Repository::new(
            machine.repository_of(&spec.run),
            spec.source.clone().zip(mirror.or(users_objects)),
        );
        repository.user_settings = machine.checkout().map(LocalCheckout::file_settings);
        repository.is_in_users_directory =
            in_place_checkout(&machine, &spec).is_some_and(|checkout| checkout.original.is_none());
        repository.skips_lfs_content = spec.environment.variables.contains_key(lfs::SKIP_VARIABLE);
        repository.move_base(workspace.and_then(|state| state.base.clone()));

        let mut secrets = secrets_of(&spec.secrets);
        secrets.extend(proxy_passwords());
        let mut transport = Transport::default();
        if let Some(address) = &address {
            let is_members =
                |host: Destination| spec.secrets.non_admin_hosts.contains(&host.to_pattern());
            transport =
                machine.transport(address, !address.destination().is_some_and(is_members))?;
        }
        let source = spec.source.clone().zip(address).map(|(source, address)| {
            let access = zeroshot_forge::ForgeAccess {
                address,
                credentials: spec.secrets.git.clone(),
                transport: transport.clone(),
                app_tokens: Default::default(),
            };
            SourceConnection::new(source, access, paths.private())
        });
        let environment =
            ResolvedEnvironment::load(&paths).unwrap_or_else(|| ResolvedEnvironment {
                definition: machine.applicable(&spec.environment),
                ..ResolvedEnvironment::default()
            });
        Ok(Self {
            environment: RwLock::new(Arc::new(environment)),
            events: EventSink::new(driver.clone(), Redactor::new(&secrets)?),
            scanner: SecretScanner::new(secrets)?,
            ending: CancellationToken::new(),
            passed_disk_limit: OnceLock::new(),
            mirror_guard,
            machine,
            spec,
            paths,
            driver,
            repository,
            transport,
            source,
        })
    }

    pub fn sandbox(&self) -> &dyn Sandbox {
        &*self.machine.sandbox
    }

    pub fn source(&self) -> Result<&SourceConnection> {
        self.source.as_ref().context("the run has no source")
    }

    /// Returns the user's directory if steps work in it.
    pub fn in_place_checkout(&self) -> Option<&LocalCheckout> {
        in_place_checkout(&self.machine, &self.spec)
    }

    /// Returns true if the source's objects are in a mirror, and not in the user's clone.
    pub fn has_mirror(&self) -> bool {
        self.mirror_guard.is_some()
    }

    /// Returns the directory in which steps work.
    pub fn workspace(&self) -> PathBuf {
        match self.in_place_checkout() {
            Some(checkout) => checkout.path.clone(),
            None => self.paths.own_workspace(),
        }
    }

    /// Returns the paths that the files and variables of a copy must not refer to.
    pub fn paths_to_relocate(&self) -> Vec<PathBuf> {
        if self.sandbox().has_fixed_paths() {
            return Vec::new();
        }
        let mut paths = vec![self.workspace()];
        if let Some(checkout) = self.machine.checkout() {
            paths.push(checkout.project().into());
            paths.extend(checkout.alias.clone());
        }
        paths
    }

    /// Returns the environment that jobs get. `spec.environment` is the one that was submitted.
    pub fn environment(&self) -> Arc<ResolvedEnvironment> {
        self.environment.read().clone()
    }

    pub fn update_environment(&self, update: impl FnOnce(&mut ResolvedEnvironment)) -> Result<()> {
        let mut environment = self.environment.write();
        update(Arc::make_mut(&mut environment));
        environment.save(&self.paths)
    }

    pub fn has_startup_hook(&self) -> bool {
        self.environment().definition.startup.is_some()
    }

    /// Services need a startup job too, whose network they join.
    pub fn has_startup_job(&self) -> bool {
        self.has_startup_hook() || !self.environment().definition.services.is_empty()
    }

    /// Returns true if a text whose case is lost, such as a host's name, holds one of the secrets.
    pub fn has_secret_in_any_case(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        let mut secrets = secrets_of(&self.spec.secrets).into_iter();
        self.events.has_secret(&text)
            || secrets.any(|secret| text.contains(&secret.value.to_lowercase()))
    }

    pub fn deliver_ignored(&self) -> &[Pattern] {
        let patterns = self.spec.plan.deliver_ignored.as_deref();
        patterns.unwrap_or_default()
    }

    /// Abandons `work` if the run ends meanwhile. The work must be safe to drop at any point.
    pub async fn unless_ending<T, E: Into<RunError>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, RunError> {
        match self.ending.run_until_cancelled(work).await {
            Some(result) => result.map_err(Into::into),
            None => Err(Error::permanent("the run was cancelled").into()),
        }
    }
}

/// A local run that delivers files works in a copy instead, unless the user asked for a worktree.
/// One in containers always does.
fn in_place_checkout<'a>(machine: &'a Machine, spec: &RunSpec) -> Option<&'a LocalCheckout> {
    let checkout = machine.checkout().filter(|_| machine.uses_users_tools())?;
    let delivers_files = spec.nodes.values().any(|node| node.worker.delivers_files());
    (checkout.original.is_some() || !delivers_files).then_some(checkout)
}
