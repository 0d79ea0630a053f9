//! The checks that `zeroshot doctor` makes of Docker.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use bollard::ClientVersion;
use bollard::models::{ContainerCreateBody, HostConfig, HostConfigLogConfig, Mount, MountType};
use bollard::query_parameters::{CreateContainerOptions, LogsOptionsBuilder};
use futures_util::{StreamExt, TryStreamExt};

use super::container::{job_user, user};
use super::engine::{CALL_TIMEOUT, classify};
use super::{DockerSandbox, DockerSettings};
use zeroshot_error::{Context, Error, Result, ensure};
use zeroshot_host::directories;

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
        self.run(image, &[program, "--version"], None).await
    }

    /// Fails unless the nodes' user can write to a private directory of the storage, as a job must.
    pub async fn check_mount(&self, image: &str) -> Result<()> {
        let directory = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(&self.0.settings.storage)?;
        directories::chown_recursive(directory.path().into(), job_user()).await?;
        let source = self.0.host_paths().await?.of(directory.path());
        let mount = Mount {
            typ: Some(MountType::BIND),
            source: Some(source.display().to_string()),
            target: Some("/probe".into()),
            ..Default::default()
        };
        let command = ["/bin/sh", "-c", ": > /probe/written"];
        self.run(image, &command, Some(mount)).await?;
        ensure!(
            directory.path().join("written").exists(),
            "it wrote to another directory"
        );
        Ok(())
    }

    /// Runs a command as the nodes' user, and returns what it prints.
    async fn run(&self, image: &str, command: &[&str], mount: Option<Mount>) -> Result<String> {
        let client = self.0.client().await?;
        let (uid, gid) = user();
        let container = ContainerCreateBody {
            image: Some(image.into()),
            entrypoint: Some(command.iter().map(ToString::to_string).collect()),
            user: Some(format!("{uid}:{gid}")),
            env: Some(vec!["HOME=/tmp".into()]),
            host_config: Some(HostConfig {
                mounts: Some(Vec::from_iter(mount)),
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
            .with_context(|| format!("`{}` did not finish", command.join(" ")))?
    }
}
