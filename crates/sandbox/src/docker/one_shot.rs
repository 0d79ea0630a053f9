//! Runs a short command of Zeroshot's own in a container with no network, and returns its output.

use std::time::Duration;

use bollard::errors::Error as DockerError;
use bollard::models::{ContainerCreateBody, HostConfig, HostConfigLogConfig, Mount};
use bollard::query_parameters::{CreateContainerOptions, LogsOptionsBuilder};
use futures_util::{StreamExt, TryStreamExt};
use zeroshot_error::{Context, Result, bail};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::plan::Size;

use super::DockerSandbox;
use super::container::{limits, no_health_check, user};
use super::engine::{CALL_TIMEOUT, classify};

const MAX_LINES: &str = "40";

pub struct OneShot<'a> {
    pub image: &'a str,
    pub command: &'a [&'a str],
    /// The run with which the container is removed if this server dies first.
    pub run: Option<&'a RunId>,
    pub mount: Option<Mount>,
    /// Whether the command runs as root, and not as the nodes' user.
    pub is_root: bool,
    pub timeout: Duration,
}

impl<'a> OneShot<'a> {
    pub fn new(image: &'a str, command: &'a [&'a str]) -> Self {
        Self {
            image,
            command,
            run: None,
            mount: None,
            is_root: false,
            timeout: CALL_TIMEOUT,
        }
    }
}

/// Returns the settings with which Docker keeps the end of a container's output.
pub fn short_log() -> HostConfigLogConfig {
    HostConfigLogConfig {
        typ: Some("json-file".into()),
        config: Some(
            [
                ("max-size".into(), "1m".into()),
                ("max-file".into(), "2".into()),
            ]
            .into(),
        ),
    }
}

impl DockerSandbox {
    /// Returns the command's stdout, and fails unless it succeeds.
    pub(super) async fn run_once(&self, request: OneShot<'_>) -> Result<String> {
        let client = self.client().await?;
        let (uid, gid) = if request.is_root { (0, 0) } else { user() };
        let container = ContainerCreateBody {
            image: Some(request.image.into()),
            entrypoint: Some(request.command.iter().map(ToString::to_string).collect()),
            user: Some(format!("{uid}:{gid}")),
            env: Some(vec!["HOME=/tmp".into()]),
            working_dir: Some("/".into()),
            labels: request.run.map(|run| self.labels(run)),
            healthcheck: Some(no_health_check()),
            host_config: Some(HostConfig {
                mounts: Some(Vec::from_iter(request.mount)),
                network_mode: Some("none".into()),
                cap_drop: (!request.is_root).then(|| vec!["ALL".into()]),
                log_config: Some(short_log()),
                ..limits(Size::Small)
            }),
            ..Default::default()
        };
        let created = client.create_container(None::<CreateContainerOptions>, container);
        let id = created.await.map_err(classify)?.id;
        let printed = async {
            self.start_container(&id).await?;
            let exit = client.wait_container(&id, None).next().await;
            let has_failed = matches!(exit, Some(Err(_)));
            let output = self.last_output(&id, has_failed).await?;
            match exit.transpose() {
                Err(DockerError::DockerContainerWaitError { code, .. }) => {
                    bail!("it exited with status {code}. {}", output.trim())
                }
                exit => exit.map(|_| output).map_err(classify),
            }
        };
        let printed = tokio::time::timeout(request.timeout, printed).await;
        self.remove_container(&id).await?;
        printed
            .ok()
            .context("the container did not finish in time")?
    }

    /// Returns the last lines of a container that was created with `short_log`.
    pub(super) async fn last_output(&self, container: &str, with_stderr: bool) -> Result<String> {
        let options = LogsOptionsBuilder::new().stdout(true).stderr(with_stderr);
        let options = options.tail(MAX_LINES).build();
        let lines = self.client().await?.logs(container, Some(options));
        let text = lines.map_ok(|line| line.to_string()).try_collect().await;
        text.map_err(classify)
    }
}
