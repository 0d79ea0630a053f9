//! Runs each job in a Docker container of its own. Docker's API 1.41 is enough.

mod accounts;
mod authorities;
mod build;
mod bundle;
mod container;
mod containers;
mod diagnostics;
mod disk_usage;
mod engine;
mod expiry;
mod forwarder_files;
mod host_paths;
mod image;
mod network;
mod network_variables;
mod one_shot;
mod services;
mod user_mapping;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use backon::{ConstantBuilder, Retryable};
use bollard::errors::Error as DockerError;
use bollard::models::{
    ContainerCreateBody, ContainerState, ContainerStateStatusEnum, ContainerSummary,
};
use bollard::query_parameters::{
    CreateContainerOptionsBuilder, ListContainersOptionsBuilder, RemoveContainerOptionsBuilder,
    StopContainerOptionsBuilder,
};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use tokio::sync::{Mutex, OnceCell};
use tracing::instrument;
use zeroshot_error::{Context, Result};
use zeroshot_host::directories;
use zeroshot_protocol::ids::RunId;

pub use self::diagnostics::DockerDiagnostics;
pub use self::engine::check_docker_reachable;
use self::engine::{classify_conflict_as_transient, none_if_missing, quick_call};
use self::forwarder_files::ForwarderFiles;
use self::host_paths::HostPaths;
pub use self::network_variables::network_variables;
use crate::job::{CommandSpec, EXIT, Exit, Job, Role, State, recorded_exit};
use crate::{Containers, JobPaths, Sandbox};

const SERVER_LABEL: &str = "zeroshot.server";
const RUN_LABEL: &str = "zeroshot.run";
const STOP_GRACE_SECONDS: i32 = 2;
const REMOVAL_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_REMOVAL_RETRIES: usize = 100;

pub struct DockerSettings {
    /// Tells this server's containers from those of another server on the same engine.
    pub server_id: String,
    pub storage: PathBuf,
    /// Where the use of images is recorded. Local runs share this, and each has its own storage.
    pub cache_directory: PathBuf,
    /// Tells the images that are recorded there from any others.
    pub cache_id: String,
    /// An image to use in place of the default run image.
    pub image: Option<String>,
    /// The image on which the default run image is built.
    pub image_base: Option<String>,
}

pub struct DockerSandbox {
    settings: DockerSettings,
    /// The certificate authorities, in DER, that containers trust beside their image's.
    authorities: Vec<Vec<u8>>,
    client: OnceCell<bollard::Docker>,
    host_paths: OnceCell<HostPaths>,
    /// Held while an image is recorded as used, or removed as unused.
    expiry_lock: Mutex<()>,
    /// Held while the default image is being created.
    creation_lock: Mutex<()>,
    /// The contents of `/etc/passwd` and `/etc/group`, by image id.
    accounts: parking_lot::Mutex<HashMap<String, [String; 2]>>,
    /// The programs that an image lacks, by its id.
    missing_programs: parking_lot::Mutex<HashMap<String, Vec<String>>>,
    /// The creation time of the bundle's volume, once that volume is known to be complete.
    checked_bundle: Mutex<Option<String>>,
    forwarder_files: Mutex<Option<ForwarderFiles>>,
}

#[async_trait]
impl Sandbox for DockerSandbox {
    async fn check(&self) -> Result<()> {
        quick_call(self.client().await?.ping()).await.map(drop)
    }

    async fn check_configuration(&self) -> Result<()> {
        self.host_paths().await.map(drop)
    }

    fn job_user(&self) -> Option<u32> {
        container::job_user()
    }

    fn has_fixed_paths(&self) -> bool {
        true
    }

    fn paths(&self, job: &Job) -> JobPaths {
        container::paths(job)
    }

    fn containers(&self) -> Option<&dyn Containers> {
        Some(self)
    }

    async fn find_setup_image(
        &self,
        run: &RunId,
        cache_key: Option<&str>,
    ) -> Result<Option<String>> {
        let name = self.setup_image_name(run, cache_key);
        if cache_key.is_some() {
            self.record_use(&name, run).await?;
        }
        self.image_id(&name).await
    }

    #[instrument(name = "docker_commit", level = "debug", skip_all)]
    async fn save_setup_image(&self, job: &Job, cache_key: Option<&str>) -> Result<Option<String>> {
        let name = self.setup_image_name(&job.run, cache_key);
        self.commit(job, &name).await.map(Some)
    }

    async fn expire_images(&self, age: Duration) -> Result<()> {
        self.remove_unused_images(age).await
    }

    async fn state(&self, job: &Job) -> Result<State> {
        let name = self.container_name(&job.run, &job.name);
        let Some(container) = self.container_state(&name).await? else {
            return Ok(job.state_from_files());
        };
        let status = container.exit_code.unwrap_or_default();
        Ok(
            if container.status == Some(ContainerStateStatusEnum::CREATED) {
                State::Created
            } else if container.running == Some(true) {
                State::Running
            } else if container.oom_killed == Some(true) && status > 0 {
                State::Ended(Exit::OutOfMemory)
            } else if recorded_exit(&job.directory).is_some() {
                // The job can write to its exit file, so the status is taken from Docker. The file
                // only shows that the entry script saw the command end.
                State::Ended(Exit::Status(status))
            } else {
                State::Ended(Exit::Lost)
            },
        )
    }

    #[instrument(name = "docker_create", level = "debug", skip_all, fields(job = job.name))]
    async fn start(&self, job: &Job, command: CommandSpec) -> Result<Vec<String>> {
        job.create_files(&command).await?;
        let forwarder = self.forwarder_files().await?;
        container::write_environment(job, &command, &forwarder)?;
        network::write_hosts(&job.directory, &job.host_names)?;
        if job.role != Role::Setup {
            self.write_accounts(job).await?;
        }
        directories::chown_recursive(job.directory.clone(), self.job_user()).await?;
        let name = self.container_name(&job.run, &job.name);
        let host = self.host_paths().await?;
        let config = self.container_config(job, command.command, host, &forwarder);
        let warnings = self.create_container(&name, config).await?;
        self.start_container(&name).await?;
        Ok(warnings
            .iter()
            .map(|text| format!("Docker warns: {text}"))
            .collect())
    }

    /// A killed server's request to start the container may still be under way. The entry script
    /// makes a second start harmless.
    async fn start_created(&self, job: &Job) -> Result<()> {
        let name = self.container_name(&job.run, &job.name);
        self.start_container(&name).await
    }

    async fn wait_for_change(&self, job: &Job) -> Result<()> {
        self.wait_for_container(&self.container_name(&job.run, &job.name))
            .await
    }

    #[instrument(name = "docker_stop", level = "debug", skip_all, fields(job = job.name))]
    async fn stop(&self, job: &Job) -> Result<()> {
        // Without a status, the job would count as lost if the server died before recording why.
        if recorded_exit(&job.directory).is_none() {
            let _ = std::fs::write(job.file(EXIT), "143\n");
        }
        let name = self.container_name(&job.run, &job.name);
        let options = StopContainerOptionsBuilder::new().t(STOP_GRACE_SECONDS);
        let client = self.client().await?;
        none_if_missing(client.stop_container(&name, Some(options.build())).await)?;
        tracing::debug!("stopped the container");
        Ok(())
    }

    async fn set_paused(&self, job: &Job, is_paused: bool) -> Result<()> {
        let client = self.client().await?;
        let name = self.container_name(&job.run, &job.name);
        let container = self.container_state(&name).await?;
        let running = container.filter(|container| container.running == Some(true));
        let changed = match running.and_then(|container| container.paused) {
            Some(false) if is_paused => client.pause_container(&name).await,
            Some(true) if !is_paused => client.unpause_container(&name).await,
            _ => Ok(()),
        };
        // A conflict means that the container's state has just changed, which the next try sees.
        changed.map_err(classify_conflict_as_transient)
    }

    async fn remove(&self, run: &RunId, name: &str, _: &Path) -> Result<()> {
        if name.ends_with(Role::Startup.name()) {
            self.remove_services(run, name).await?;
        }
        self.remove_container(&self.container_name(run, name)).await
    }

    async fn remove_run(&self, run: &RunId, _: &Path) -> Result<()> {
        let containers = self.list_containers(Some(run)).await?;
        let ids = containers.iter().filter_map(|one| one.id.as_deref());
        try_join_all(ids.map(|id| self.remove_container(id))).await?;
        self.remove_image(&self.setup_image_name(run, None)).await
    }

    async fn list_runs(&self) -> Result<Vec<RunId>> {
        let containers = self.list_containers(None).await?;
        let run_of = |one: &ContainerSummary| one.labels.as_ref()?.get(RUN_LABEL)?.parse().ok();
        Ok(containers.iter().filter_map(run_of).collect())
    }
}

impl DockerSandbox {
    pub fn new(settings: DockerSettings, authorities: Vec<Vec<u8>>) -> Self {
        Self {
            settings,
            authorities,
            client: OnceCell::new(),
            host_paths: OnceCell::new(),
            expiry_lock: Mutex::default(),
            creation_lock: Mutex::default(),
            accounts: parking_lot::Mutex::default(),
            missing_programs: parking_lot::Mutex::default(),
            checked_bundle: Mutex::default(),
            forwarder_files: Mutex::default(),
        }
    }

    async fn client(&self) -> Result<&bollard::Docker> {
        self.client.get_or_try_init(engine::connect).await
    }

    /// Returns Docker's warnings. After a conflict over the name, the caller's next try finds the
    /// container and adopts it.
    async fn create_container(
        &self,
        name: &str,
        config: ContainerCreateBody,
    ) -> Result<Vec<String>> {
        let options = CreateContainerOptionsBuilder::new().name(name).build();
        let created = self.client().await?.create_container(Some(options), config);
        let created = created.await.map_err(classify_conflict_as_transient);
        Ok(created
            .context("Docker cannot create the container")?
            .warnings)
    }

    async fn container_state(&self, name: &str) -> Result<Option<ContainerState>> {
        let inspected = self.client().await?.inspect_container(name, None).await;
        Ok(none_if_missing(inspected)?.and_then(|container| container.state))
    }

    async fn wait_for_container(&self, name: &str) -> Result<()> {
        let mut answers = self.client().await?.wait_container(name, None);
        match answers.next().await {
            // This is how the client library reports an exit status other than 0.
            Some(Err(DockerError::DockerContainerWaitError { .. })) => Ok(()),
            Some(answer) => none_if_missing(answer).map(drop),
            None => Err(engine::unavailable("it closed the connection")),
        }
    }

    /// A conflict means that the `startup` job whose network the container joins has ended. It is
    /// transient, because the caller checks that job before it tries again.
    #[instrument(name = "docker_start", level = "debug", skip(self))]
    async fn start_container(&self, name: &str) -> Result<()> {
        let started = self.client().await?.start_container(name, None).await;
        started
            .map_err(classify_conflict_as_transient)
            .context("Docker cannot start the container")?;
        tracing::debug!("started the container");
        Ok(())
    }

    /// Lists this server's containers, of one run or of all.
    async fn list_containers(&self, run: Option<&RunId>) -> Result<Vec<ContainerSummary>> {
        let mut labels = vec![format!("{SERVER_LABEL}={}", self.settings.server_id)];
        labels.extend(run.map(|run| format!("{RUN_LABEL}={run}")));
        let options = ListContainersOptionsBuilder::new()
            .all(true)
            .filters(&HashMap::from([("label", labels)]));
        quick_call(self.client().await?.list_containers(Some(options.build()))).await
    }

    /// Removes a container with its anonymous volumes.
    #[instrument(name = "docker_remove", level = "debug", skip(self))]
    async fn remove_container(&self, name: &str) -> Result<()> {
        let client = self.client().await?;
        let options = RemoveContainerOptionsBuilder::new().force(true).v(true);
        let options = options.build();
        let backoff = ConstantBuilder::new()
            .with_delay(REMOVAL_RETRY_DELAY)
            .with_max_times(MAX_REMOVAL_RETRIES);
        // A conflict means that a killed server's request to remove it is still under way.
        let removed = (|| client.remove_container(name, Some(options.clone())))
            .retry(backoff)
            .when(engine::is_conflict)
            .await;
        match removed {
            Err(error) if engine::is_conflict(&error) => Err(classify_conflict_as_transient(error)),
            removed => none_if_missing(removed).map(drop),
        }
    }

    fn container_name(&self, run: &RunId, job: &str) -> String {
        format!("zeroshot-{}-{run}-{job}", self.settings.server_id)
    }

    /// Returns the network mode with which a container joins a job's network.
    fn network_of(&self, run: &RunId, job: &str) -> String {
        format!("container:{}", self.container_name(run, job))
    }

    fn labels(&self, run: &RunId) -> HashMap<String, String> {
        HashMap::from([
            (SERVER_LABEL.into(), self.settings.server_id.clone()),
            (RUN_LABEL.into(), run.to_string()),
        ])
    }
}
