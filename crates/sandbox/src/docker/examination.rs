//! What `zeroshot doctor` asks of the engine.

use anyhow::{Context, ensure};
use bollard::ClientVersion;
use bollard::models::{ContainerCreateBody, HostConfig, HostConfigLogConfig};
use bollard::query_parameters::{CreateContainerOptions, LogsOptionsBuilder};
use futures_util::{StreamExt, TryStreamExt};

use super::container::user;
use super::{CALL_LIMIT, Docker, DockerSettings, explain};

const MIN_API: ClientVersion = ClientVersion {
    major_version: 1,
    minor_version: 41,
};

pub struct DockerDiagnostics(Docker);

impl DockerDiagnostics {
    pub fn new(settings: DockerSettings) -> Self {
        Self(Docker::new(settings))
    }

    /// The engine's version.
    pub async fn engine(&self) -> anyhow::Result<String> {
        let client = self.0.client().await?;
        let version = client
            .version()
            .await
            .map_err(explain)?
            .version
            .unwrap_or_default();
        ensure!(
            client.client_version() >= MIN_API,
            "Docker {version} is too old; install 20.10 or later"
        );
        self.0.host_paths().await?;
        Ok(version)
    }

    /// The run image's name, and whether the engine has it.
    pub async fn image(&self) -> anyhow::Result<(String, bool)> {
        let (name, _) = self.0.run_image().await?;
        let is_present = self.0.image_id(&name).await?.is_some();
        Ok((name, is_present))
    }

    /// What `PROGRAM --version` prints in the image, as the user that nodes have.
    pub async fn version_of(&self, image: &str, program: &str) -> anyhow::Result<String> {
        let (client, (uid, gid)) = (self.0.client().await?, user());
        let container = ContainerCreateBody {
            image: Some(image.into()),
            entrypoint: Some(vec![program.into(), "--version".into()]),
            user: Some(format!("{uid}:{gid}")),
            env: Some(vec!["HOME=/tmp".into()]),
            host_config: Some(HostConfig {
                network_mode: Some("none".into()),
                log_config: Some(HostConfigLogConfig {
                    typ: Some("json-file".into()),
                    config: None,
                }),
                ..Default::default()
            }),
            ..Default::default()
        };
        let created = client.create_container(None::<CreateContainerOptions>, container);
        let id = created.await.map_err(explain)?.id;
        let printed = async {
            self.0.start_container(&id).await?;
            client.wait_container(&id, None).next().await.transpose()?;
            let logs = client.logs(&id, Some(LogsOptionsBuilder::new().stdout(true).build()));
            anyhow::Ok(logs.map_ok(|line| line.to_string()).try_collect().await?)
        };
        let printed = tokio::time::timeout(CALL_LIMIT, printed).await;
        self.0.remove_container(&id).await?;
        printed.context("it gave no answer")?
    }
}
