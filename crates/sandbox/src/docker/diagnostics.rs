//! The checks that `zeroshot doctor` makes of Docker.

use bollard::ClientVersion;
use bollard::models::{ContainerCreateBody, HostConfig, HostConfigLogConfig};
use bollard::query_parameters::{CreateContainerOptions, LogsOptionsBuilder};
use futures_util::{StreamExt, TryStreamExt};

use super::container::user;
use super::engine::{CALL_TIMEOUT, classify};
use super::{DockerSandbox, DockerSettings};
use zeroshot_error::{Context, Error, Result, ensure};

const MIN_API: ClientVersion = ClientVersion {
    major_version: 1,
    minor_version: 41,
};

pub struct DockerDiagnostics(DockerSandbox);

impl DockerDiagnostics {
    pub fn new(settings: DockerSettings) -> Self {
        Self(DockerSandbox::new(settings))
    }

    /// Returns the engine's version, and fails if it is too old.
    pub async fn engine(&self) -> Result<String> {
        let client = self.0.client().await?;
        let version = client
            .version()
            .await
            .map_err(classify)?
            .version
            .unwrap_or_default();
        ensure!(
            client.client_version() >= MIN_API,
            "Docker {version} is too old; install 20.10 or later"
        );
        self.0.host_paths().await?;
        Ok(version)
    }

    /// Returns the run image's name, and whether the engine has that image.
    pub async fn image(&self) -> Result<(String, bool)> {
        let (name, _) = self.0.run_image().await?;
        let is_present = self.0.image_id(&name).await?.is_some();
        Ok((name, is_present))
    }

    /// Returns what `PROGRAM --version` prints in the image, when run as the nodes' user.
    pub async fn version_of(&self, image: &str, program: &str) -> Result<String> {
        let client = self.0.client().await?;
        let (uid, gid) = user();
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
        let id = created.await.map_err(classify)?.id;
        let printed = async {
            self.0.start_container(&id).await?;
            let exit = client.wait_container(&id, None).next().await;
            exit.transpose().map_err(Error::permanent)?;
            let logs = client.logs(&id, Some(LogsOptionsBuilder::new().stdout(true).build()));
            let text = logs.map_ok(|line| line.to_string()).try_collect().await;
            text.map_err(classify)
        };
        let printed = tokio::time::timeout(CALL_TIMEOUT, printed).await;
        self.0.remove_container(&id).await?;
        printed
            .ok()
            .with_context(|| format!("`{program} --version` did not finish"))?
    }
}
