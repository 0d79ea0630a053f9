//! Jobs as Docker containers, one each. It needs no more than API 1.41.

mod accounts;
mod container;
mod examination;
mod expiry;
mod host;
mod image;
mod network;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;
use bollard::errors::Error as DockerError;
use bollard::models::{ContainerState, ContainerStateStatusEnum, ContainerSummary};
use bollard::query_parameters::{
    CreateContainerOptionsBuilder, ListContainersOptionsBuilder, RemoveContainerOptionsBuilder,
    StopContainerOptionsBuilder,
};
pub use container::{other_user, view};
pub use examination::DockerDiagnostics;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use tokio::sync::{Mutex, OnceCell};
use zeroshot_protocol::ids::RunId;

use crate::job::{CommandSpec, EXIT, Exit, Job, Role, State, recorded_exit};
use zeroshot_host::folders;

const SERVER_LABEL: &str = "zeroshot.server";
const RUN_LABEL: &str = "zeroshot.run";
const TIMEOUT: Duration = Duration::from_secs(10);
/// For the start of an answer. A call that passes it is made again.
const CALL_LIMIT: Duration = Duration::from_secs(60);
const GRACE_SECONDS: i32 = 2;
const CONFLICT: u16 = 409;

pub struct DockerSettings {
    /// Tells this server's containers from those of another on the same engine.
    pub server_id: String,
    pub storage: PathBuf,
    /// Replaces the default run image.
    pub image: Option<String>,
    /// What the default run image is built on.
    pub image_base: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the Docker engine does not answer ({0}); start it and give this user access to its socket, \
     or serve with `--runner process`"
)]
pub struct Unavailable(String);

pub struct Docker {
    settings: DockerSettings,
    client: OnceCell<bollard::Docker>,
    host_paths: OnceCell<host::HostPaths>,
    /// Held while an image is noted as used, or removed as unused.
    expiring: Mutex<()>,
    /// Held while the shared network or the default image is being made.
    making: Mutex<()>,
    /// The account files of images, by id.
    accounts: parking_lot::Mutex<HashMap<String, [String; 2]>>,
}

pub async fn docker_is_reachable() -> Result<(), Unavailable> {
    connect().await.map(drop)
}

async fn connect() -> Result<bollard::Docker, Unavailable> {
    let connected = async {
        bollard::Docker::connect_with_local_defaults()?
            .with_timeout(CALL_LIMIT)
            .negotiate_version()
            .await
    };
    promptly(connected).await
}

async fn promptly<T>(call: impl Future<Output = Result<T, DockerError>>) -> Result<T, Unavailable> {
    match tokio::time::timeout(TIMEOUT, call).await {
        Ok(answer) => answer.map_err(|error| Unavailable(error.to_string())),
        Err(_) => Err(Unavailable(format!("no answer in {TIMEOUT:?}"))),
    }
}

/// Tells a refusal by the engine from the engine's absence.
fn explain(error: DockerError) -> anyhow::Error {
    match error {
        // It is still carrying out an order of a server that was killed.
        DockerError::DockerResponseServerError {
            status_code: CONFLICT,
            message,
        } => Unavailable(message).into(),
        DockerError::DockerResponseServerError { message, .. }
        | DockerError::DockerStreamError { error: message } => anyhow::Error::msg(message),
        error => Unavailable(error.to_string()).into(),
    }
}

/// The answer, or `None` if the engine has no such thing.
fn found<T>(answer: Result<T, DockerError>) -> anyhow::Result<Option<T>> {
    match answer {
        Err(DockerError::DockerResponseServerError {
            status_code: 404, ..
        }) => Ok(None),
        answer => answer.map(Some).map_err(explain),
    }
}

impl Docker {
    pub fn new(settings: DockerSettings) -> Self {
        Self {
            settings,
            client: OnceCell::new(),
            host_paths: OnceCell::new(),
            expiring: Mutex::new(()),
            making: Mutex::new(()),
            accounts: Default::default(),
        }
    }

    pub async fn check(&self) -> Result<(), Unavailable> {
        promptly(self.client().await?.ping()).await.map(drop)
    }

    pub async fn state(&self, job: &Job) -> anyhow::Result<State> {
        let name = self.name(&job.run, &job.name);
        let Some(state) = self.container_state(&name).await? else {
            return Ok(job.state_at_rest());
        };
        if state.status == Some(ContainerStateStatusEnum::CREATED) {
            // A killed server's order to start it may still be under way. The entry script makes
            // a second one harmless.
            return self.start_container(&name).await.map(|()| State::Running);
        }
        Ok(
            match (
                state.running,
                state.exit_code.unwrap_or_default(),
                recorded_exit(&job.folder),
            ) {
                (Some(true), ..) => State::Running,
                (_, 1.., _) if state.oom_killed == Some(true) => State::Ended(Exit::OutOfMemory),
                // The job can write to its exit file, so that says only that the entry script saw the end.
                (_, status, Some(_)) => State::Ended(Exit::Status(status)),
                (_, _, None) => State::Ended(Exit::Lost),
            },
        )
    }

    pub async fn start(&self, job: &Job, launch: CommandSpec) -> anyhow::Result<()> {
        container::write_environment(job, &launch)?;
        if job.role != Role::Setup {
            self.write_accounts(job).await?;
        }
        folders::chown_recursive(job.folder.clone(), other_user()).await?;
        let name = self.name(&job.run, &job.name);
        let options = CreateContainerOptionsBuilder::new().name(&name).build();
        let container = self.describe(job, launch.command, self.host_paths().await?);
        let created = self
            .client()
            .await?
            .create_container(Some(options), container);
        created
            .await
            .map_err(explain)
            .context("Docker cannot create the container")?;
        self.start_container(&name).await
    }

    async fn container_state(&self, name: &str) -> anyhow::Result<Option<ContainerState>> {
        Ok(
            found(self.client().await?.inspect_container(name, None).await)?
                .and_then(|found| found.state),
        )
    }

    async fn start_container(&self, name: &str) -> anyhow::Result<()> {
        let started = self.client().await?.start_container(name, None).await;
        started
            .map(drop)
            .map_err(explain)
            .context("Docker cannot start the container")
    }

    pub async fn wait(&self, job: &Job) -> anyhow::Result<()> {
        let name = self.name(&job.run, &job.name);
        match self
            .client()
            .await?
            .wait_container(&name, None)
            .next()
            .await
        {
            Some(Err(DockerError::DockerContainerWaitError { .. })) => Ok(()),
            Some(answer) => found(answer).map(drop),
            None => Err(Unavailable("it hung up".into()).into()),
        }
    }

    pub async fn stop(&self, job: &Job) -> anyhow::Result<()> {
        // So that it is not taken for lost, should the server die before it has committed why.
        if recorded_exit(&job.folder).is_none() {
            let _ = std::fs::write(job.file(EXIT), "143\n");
        }
        let options = StopContainerOptionsBuilder::new().t(GRACE_SECONDS).build();
        let name = self.name(&job.run, &job.name);
        found(
            self.client()
                .await?
                .stop_container(&name, Some(options))
                .await,
        )
        .map(drop)
    }

    pub async fn pause(&self, job: &Job, is_paused: bool) -> anyhow::Result<()> {
        let (client, name) = (self.client().await?, self.name(&job.run, &job.name));
        let state = self.container_state(&name).await?;
        match state
            .filter(|state| state.running == Some(true))
            .and_then(|state| state.paused)
        {
            Some(false) if is_paused => client.pause_container(&name).await.map_err(explain),
            Some(true) if !is_paused => client.unpause_container(&name).await.map_err(explain),
            _ => Ok(()),
        }
    }

    pub async fn present_runs(&self) -> anyhow::Result<Vec<RunId>> {
        let containers = self
            .list(&[(SERVER_LABEL, &self.settings.server_id)])
            .await?;
        Ok(containers
            .iter()
            .filter_map(|container| container.labels.as_ref()?.get(RUN_LABEL)?.parse().ok())
            .collect())
    }

    pub async fn remove(&self, run: &RunId, job: &str) -> anyhow::Result<()> {
        self.remove_container(&self.name(run, job)).await
    }

    pub async fn clear(&self, run: &RunId) -> anyhow::Result<()> {
        let containers = self
            .list(&[
                (SERVER_LABEL, &self.settings.server_id),
                (RUN_LABEL, run.as_str()),
            ])
            .await?;
        let ids = containers
            .iter()
            .filter_map(|container| container.id.as_deref());
        try_join_all(ids.map(|id| self.remove_container(id))).await?;
        self.remove_private_image(run).await
    }

    async fn list(&self, labels: &[(&str, &str)]) -> anyhow::Result<Vec<ContainerSummary>> {
        let labels: Vec<_> = labels
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        let options = ListContainersOptionsBuilder::new()
            .all(true)
            .filters(&HashMap::from([("label", labels)]));
        Ok(promptly(self.client().await?.list_containers(Some(options.build()))).await?)
    }

    /// With its anonymous volumes.
    async fn remove_container(&self, name: &str) -> anyhow::Result<()> {
        let options = RemoveContainerOptionsBuilder::new()
            .force(true)
            .v(true)
            .build();
        let (client, since) = (self.client().await?, Instant::now());
        loop {
            match client.remove_container(name, Some(options.clone())).await {
                // A killed server's order to remove it is still under way.
                Err(DockerError::DockerResponseServerError {
                    status_code: CONFLICT,
                    ..
                }) if since.elapsed() < TIMEOUT => {
                    tokio::time::sleep(TIMEOUT / 100).await;
                }
                removed => return found(removed).map(drop),
            }
        }
    }

    async fn client(&self) -> Result<&bollard::Docker, Unavailable> {
        self.client.get_or_try_init(connect).await
    }

    fn name(&self, run: &RunId, job: &str) -> String {
        format!("zeroshot-{}-{run}-{job}", self.settings.server_id)
    }

    fn labels(&self, run: &RunId) -> HashMap<String, String> {
        let server = self.settings.server_id.clone();
        HashMap::from([
            (SERVER_LABEL.into(), server),
            (RUN_LABEL.into(), run.to_string()),
        ])
    }
}
