//! Describes a run's jobs for the sandbox, follows them to their end, and removes them.

mod follow;
mod limits;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use zeroshot_agents::ATTACHMENTS_VARIABLE;
use zeroshot_error::Result;
use zeroshot_git::CACHES_DIRECTORY;
use zeroshot_host::directories;
use zeroshot_protocol::plan::{Argument, Connections};
use zeroshot_protocol::script::{self, Purpose};
use zeroshot_sandbox::job::{CommandSpec, DEFAULT_FORWARDER_ADDRESS, Job, Role};
use zeroshot_workspace::relocation::Relocation;

pub use self::follow::{Follower, OUTPUT_LIMIT_MESSAGE};
pub use self::limits::Termination;
use crate::context::RunContext;
use crate::network::RunSockets;

/// The user's variables that may name a toolchain or an environment inside their project.
const PATH_VARIABLES: [&str; 18] = [
    "PATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "PYTHONPATH",
    "LD_LIBRARY_PATH",
    "PKG_CONFIG_PATH",
    "GEM_HOME",
    "GEM_PATH",
    "GOPATH",
    "GOBIN",
    "PNPM_HOME",
    "NODE_PATH",
    "PERL5LIB",
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "CMAKE_PREFIX_PATH",
];

#[derive(Clone)]
pub struct JobRunner {
    run: Arc<RunContext>,
    pub sockets: Arc<RunSockets>,
}

impl JobRunner {
    pub fn new(run: Arc<RunContext>) -> Self {
        Self {
            sockets: Arc::new(RunSockets::new(run.clone())),
            run,
        }
    }

    /// Describes a job in the run's workspace, with a home directory that is named after it.
    pub fn describe(&self, role: Role, name: String, image: Option<String>) -> Job {
        let run = &self.run;
        let environment = run.environment();
        let joins_network = role == Role::Node && run.has_startup_job();
        let service_names = environment.definition.services.keys();
        Job {
            run: run.spec.run.clone(),
            role,
            directory: run.paths.jobs().join(&name),
            workspace: run.workspace(),
            home: run.paths.home(&name),
            tools: run.paths.tools(),
            objects: run.repository.shared_directories(),
            image,
            size: run.spec.plan.size,
            bundle: environment.bundle.clone(),
            attachments: (!run.spec.attachments.is_empty()).then(|| run.paths.attachments()),
            has_startup_job: run.has_startup_job(),
            network_owner: joins_network.then(|| Role::Startup.name().into()),
            host_names: service_names.map(ToString::to_string).collect(),
            proxy_directory: run.paths.proxy_directory(&name),
            forwarder_address: if joins_network {
                self.sockets.unused_address()
            } else {
                DEFAULT_FORWARDER_ADDRESS
            },
            name,
        }
    }

    /// Returns what to run for a plan's command, with its script made strict.
    pub fn command(
        &self,
        command: &[Argument],
        purpose: Purpose,
        connections: &Connections,
    ) -> CommandSpec {
        CommandSpec {
            command: script::command_line(command, purpose),
            environment: self.variables(connections),
            ..CommandSpec::default()
        }
    }

    /// Returns the run's public variables, and the secrets that `connections` declares.
    pub fn variables(&self, connections: &Connections) -> BTreeMap<String, String> {
        let spec = &self.run.spec;
        let mut variables = BTreeMap::new();
        // A run with the user's tools inherits their locale too.
        if !self.run.machine.uses_users_tools() {
            variables.insert("LANG".into(), "C.UTF-8".into());
        }
        for (name, value) in &self.run.environment().definition.variables {
            variables.insert(name.as_str().into(), value.as_str().into());
        }
        for (key, name) in connections.variables() {
            let connection = spec.secrets.connections.get(key);
            if let Some(secret) = connection.and_then(|values| values.get(name)) {
                variables.insert(name.as_str().into(), secret.expose().into());
            }
        }
        variables
    }

    /// Starts a job that has not started.
    pub async fn start(&self, job: &Job, mut command: CommandSpec) -> Result<()> {
        self.ensure_directory(job.home.clone()).await?;
        if job.role == Role::Node {
            self.relocate_variables(&mut command.environment, &job.workspace)?;
        }
        self.add_directory_variables(job, &mut command);
        self.sockets.open(&job.name).await?;
        for warning in self.run.sandbox().start(job, command).await? {
            self.run.events.warn_once(warning).await;
        }
        Ok(())
    }

    /// Lists the names of the jobs that have a directory.
    pub fn list(&self) -> Vec<String> {
        let entries = self.run.paths.jobs().read_dir().into_iter().flatten();
        entries
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
            .collect()
    }

    /// Stops a job if it is running, and removes its container and its files.
    pub async fn remove(&self, name: &str) -> Result<()> {
        let directory = self.run.paths.jobs().join(name);
        let sandbox = self.run.sandbox();
        self.sockets.close(name);
        sandbox.remove(&self.run.spec.run, name, &directory).await?;
        if sandbox.containers().is_some() {
            let _ = std::fs::remove_file(self.run.paths.call_log(name));
            directories::remove(self.run.paths.proxy_directory(name)).await?;
        }
        directories::remove(directory).await
    }

    /// Creates a directory that jobs can write to, unless it exists.
    pub async fn ensure_directory(&self, directory: PathBuf) -> Result<()> {
        if directory.exists() {
            return Ok(());
        }
        directories::create_private(&directory)?;
        self.give_to_jobs(directory).await
    }

    /// Makes the user that jobs run as the owner of a directory.
    pub async fn give_to_jobs(&self, directory: PathBuf) -> Result<()> {
        directories::chown_recursive(directory, self.run.sandbox().job_user()).await
    }

    /// Sets the variables that name the attachments and the environment's `caches`.
    fn add_directory_variables(&self, job: &Job, command: &mut CommandSpec) {
        if job.role == Role::Setup {
            return;
        }
        let paths = self.run.sandbox().paths(job);
        let variables = &mut command.environment;
        if let Some(attachments) = paths.attachments.filter(|_| job.role == Role::Node) {
            variables.insert(
                ATTACHMENTS_VARIABLE.into(),
                attachments.display().to_string(),
            );
        }
        for name in &self.run.environment().definition.caches {
            let directory = paths.workspace.join(CACHES_DIRECTORY).join(name.as_str());
            variables.insert(name.to_string(), directory.display().to_string());
            // A writer can add programs there, so they must not come before an agent's CLI.
            command
                .search_last
                .push(format!("{}/bin", directory.display()));
        }
    }

    /// Points the variables that name the user's project at the copy in which a job works.
    fn relocate_variables(
        &self,
        variables: &mut BTreeMap<String, String>,
        copy: &Path,
    ) -> Result<()> {
        let machine = &self.run.machine;
        let checkout = machine.checkout().filter(|_| machine.uses_users_tools());
        if checkout.is_none_or(|checkout| checkout.project() == copy) {
            return Ok(());
        }
        let relocation = Relocation::new(&self.run.paths_to_relocate(), copy)?;
        let declared = self.run.spec.environment.variables.keys();
        for name in declared.map(|name| name.as_str()).chain(PATH_VARIABLES) {
            let value = variables.get(name).cloned();
            let value = value.or_else(|| std::env::var(name).ok());
            if let Some(value) = value.and_then(|value| relocation.rewrite(&value)) {
                variables.insert(name.into(), value);
            }
        }
        Ok(())
    }
}
