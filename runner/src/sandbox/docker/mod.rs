//! Jobs as Docker containers, one each. It needs no more than API 1.41.

mod container;
mod image;
mod network;

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Context;
use bollard::errors::Error as DockerError;
use bollard::models::ContainerStateStatusEnum;
use bollard::query_parameters::{
    CreateContainerOptionsBuilder, ListContainersOptionsBuilder, RemoveContainerOptionsBuilder,
    StopContainerOptionsBuilder,
};
pub use container::{other_user, view};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use tokio::sync::{Mutex, OnceCell};
use zeroshot_protocol::ids::RunId;

use crate::folders;
use crate::job::{Exit, Job, Launch, STARTED};

const SERVER_LABEL: &str = "zeroshot.server";
const RUN_LABEL: &str = "zeroshot.run";
const PATIENCE: Duration = Duration::from_secs(5);
const GRACE_SECONDS: i32 = 2;

pub struct DockerSettings {
    /// Tells this server's containers from those of another on the same engine.
    pub server_id: String,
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
    /// Held while the shared network or the default image is being made.
    making: Mutex<()>,
}

pub async fn docker_is_reachable() -> Result<(), Unavailable> {
    connect().await.map(drop)
}

async fn connect() -> Result<bollard::Docker, Unavailable> {
    // Committing a large image takes minutes, and the engine is silent meanwhile.
    let patient = |client: bollard::Docker| client.with_timeout(Duration::from_secs(1800));
    promptly(async {
        patient(bollard::Docker::connect_with_local_defaults()?).negotiate_version().await
    })
    .await
}

async fn promptly<T>(call: impl Future<Output = Result<T, DockerError>>) -> Result<T, Unavailable> {
    match tokio::time::timeout(PATIENCE, call).await {
        Ok(answer) => answer.map_err(|error| Unavailable(error.to_string())),
        Err(_) => Err(Unavailable(format!("no answer in {PATIENCE:?}"))),
    }
}

/// Tells a refusal by the engine from the engine's absence.
fn explain(error: DockerError) -> anyhow::Error {
    match error {
        DockerError::DockerResponseServerError { message, .. }
        | DockerError::DockerStreamError { error: message } => anyhow::Error::msg(message),
        error => Unavailable(error.to_string()).into(),
    }
}

/// The answer, or `None` if the engine has no such thing.
fn found<T>(answer: Result<T, DockerError>) -> anyhow::Result<Option<T>> {
    match answer {
        Err(DockerError::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        answer => answer.map(Some).map_err(explain),
    }
}

impl Docker {
    pub fn new(settings: DockerSettings) -> Self {
        Self { settings, client: OnceCell::new(), making: Mutex::new(()) }
    }

    pub async fn check(&self) -> Result<(), Unavailable> {
        promptly(self.client().await?.ping()).await.map(drop)
    }

    pub async fn has_started(&self, job: &Job) -> anyhow::Result<bool> {
        let name = self.name(&job.run, &job.name);
        let Some(container) = found(self.client().await?.inspect_container(&name, None).await)?
        else {
            return Ok(job.file(STARTED).exists());
        };
        if container.state.and_then(|state| state.status) != Some(ContainerStateStatusEnum::CREATED)
        {
            return Ok(true);
        }
        self.remove(&job.run, &job.name).await.map(|()| false)
    }

    pub async fn start(&self, job: &Job, launch: Launch) -> anyhow::Result<()> {
        let client = self.client().await?;
        container::write_environment(job, &launch)?;
        folders::hand_over(job.folder.clone(), other_user()).await?;
        let name = self.name(&job.run, &job.name);
        let options = CreateContainerOptionsBuilder::new().name(&name).build();
        let body = self.describe(job, launch.command);
        let started = async {
            client.create_container(Some(options), body).await?;
            client.start_container(&name, None).await
        };
        started.await.map_err(explain).context("Docker cannot start the container")?;
        // So that a container which someone removes is lost, and is not started a second time.
        Ok(std::fs::write(job.file(STARTED), "")?)
    }

    pub async fn wait(&self, job: &Job) -> anyhow::Result<Exit> {
        let name = self.name(&job.run, &job.name);
        match self.client().await?.wait_container(&name, None).next().await {
            Some(Err(DockerError::DockerContainerWaitError { code, .. })) => Ok(Exit::Status(code)),
            Some(answer) => {
                Ok(found(answer)?.map_or(Exit::Lost, |end| Exit::Status(end.status_code)))
            }
            None => Err(Unavailable("it hung up".into()).into()),
        }
    }

    pub async fn stop(&self, job: &Job) -> anyhow::Result<()> {
        let options = StopContainerOptionsBuilder::new().t(GRACE_SECONDS).build();
        let name = self.name(&job.run, &job.name);
        found(self.client().await?.stop_container(&name, Some(options)).await).map(drop)
    }

    pub async fn remove(&self, run: &RunId, job: &str) -> anyhow::Result<()> {
        self.remove_container(&self.name(run, job)).await
    }

    pub async fn clear(&self, run: &RunId) -> anyhow::Result<()> {
        let labels = self.labels(run).into_iter().map(|(name, value)| format!("{name}={value}"));
        let filters = HashMap::from([("label", labels.collect::<Vec<_>>())]);
        let options = ListContainersOptionsBuilder::new().all(true).filters(&filters).build();
        let containers =
            self.client().await?.list_containers(Some(options)).await.map_err(explain)?;
        let ids = containers.iter().filter_map(|container| container.id.as_deref());
        try_join_all(ids.map(|id| self.remove_container(id))).await?;
        self.remove_private_image(run).await
    }

    async fn remove_container(&self, name: &str) -> anyhow::Result<()> {
        let options = RemoveContainerOptionsBuilder::new().force(true).v(true).build();
        found(self.client().await?.remove_container(name, Some(options)).await).map(drop)
    }

    async fn client(&self) -> Result<&bollard::Docker, Unavailable> {
        self.client.get_or_try_init(connect).await
    }

    fn name(&self, run: &RunId, job: &str) -> String {
        format!("zeroshot-{}-{run}-{job}", self.settings.server_id)
    }

    fn labels(&self, run: &RunId) -> HashMap<String, String> {
        let server = self.settings.server_id.clone();
        HashMap::from([(SERVER_LABEL.into(), server), (RUN_LABEL.into(), run.to_string())])
    }
}
