//! The checks that `zeroshot doctor` makes of Docker.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use bollard::ClientVersion;
use bollard::models::{Mount, MountType};
use zeroshot_error::{Result, ensure};
use zeroshot_host::directories;

use super::container::job_user;
use super::engine::classify;
use super::one_shot::OneShot;
use super::{DockerSandbox, DockerSettings};

const MIN_API: ClientVersion = ClientVersion {
    major_version: 1,
    minor_version: 41,
};

pub struct DockerDiagnostics(DockerSandbox);

impl DockerDiagnostics {
    pub fn new(settings: DockerSettings) -> Self {
        Self(DockerSandbox::new(settings, Vec::new()))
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
        let name = self.0.run_image_name().await?;
        let is_present = self.0.image_id(&name).await?.is_some();
        Ok((name, is_present))
    }

    /// Returns what `PROGRAM --version` prints in the image, when run as the nodes' user.
    pub async fn version_of(&self, image: &str, program: &str) -> Result<String> {
        let command = [program, "--version"];
        self.0.run_once(OneShot::new(image, &command)).await
    }

    pub async fn run_shell(&self, image: &str) -> Result<()> {
        let command = ["/bin/sh", "-c", ":"];
        self.0
            .run_once(OneShot::new(image, &command))
            .await
            .map(drop)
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
        let request = OneShot {
            mount: Some(mount),
            ..OneShot::new(image, &command)
        };
        self.0.run_once(request).await?;
        ensure!(
            directory.path().join("written").exists(),
            "it wrote to another directory"
        );
        Ok(())
    }
}
