//! A container has no network interface but loopback. This module gives it the forwarder.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use bollard::models::{ContainerCreateBody, HostConfig, Mount};
use zeroshot_error::Result;
use zeroshot_protocol::ids::RunId;

use super::DockerSandbox;
use super::container::{bind_mount, limits, no_health_check, user};
use super::engine::none_if_missing;
use super::forwarder_files::ForwarderFiles;
use super::host_paths::HostPaths;
use crate::Build;
use crate::forwarder::{PROGRAM_DIRECTORY, PROXY_DIRECTORY};
use crate::job::DEFAULT_FORWARDER_ADDRESS;

/// The name of every container that has a network of its own.
pub const HOST_NAME: &str = "zeroshot";
const HOSTS_FILE: &str = "hosts";
/// The name of the container whose network an image's build uses.
const BUILD_NETWORK: &str = "build";

/// Writes `/etc/hosts`, which Docker leaves out of a container that has no network.
pub fn write_hosts(directory: &Path, host_names: &[String]) -> std::io::Result<()> {
    let names = host_names.join(" ");
    let text = format!("127.0.0.1 localhost {HOST_NAME} {names}\n::1 localhost\n");
    std::fs::write(directory.join(HOSTS_FILE), text)
}

/// Mounts the file that `write_hosts` wrote to `directory`.
pub fn hosts_mount(directory: &Path, host: &HostPaths, is_writable: bool) -> Mount {
    bind_mount(
        host,
        &directory.join(HOSTS_FILE),
        "/etc/hosts".as_ref(),
        is_writable,
    )
}

pub fn forwarder_mounts(
    proxy_directory: &Path,
    files: &ForwarderFiles,
    host: &HostPaths,
) -> [Mount; 2] {
    [
        bind_mount(host, &files.directory, PROGRAM_DIRECTORY.as_ref(), false),
        bind_mount(host, proxy_directory, PROXY_DIRECTORY.as_ref(), false),
    ]
}

impl DockerSandbox {
    /// Starts a container that runs only the forwarder, since a build can mount nothing. Returns
    /// the network mode with which the build's commands join it.
    pub(super) async fn start_build_network(
        &self,
        build: &Build<'_>,
        image: &str,
    ) -> Result<String> {
        self.remove_build_network(build.run).await?;
        let files = self.forwarder_files().await?;
        let host = self.host_paths().await?;
        let mut command = files.command();
        command.extend(["listen".into(), DEFAULT_FORWARDER_ADDRESS.to_string()]);
        write_hosts(build.proxy_directory, &[])?;
        let mut mounts = Vec::from(forwarder_mounts(build.proxy_directory, &files, host));
        mounts.push(hosts_mount(build.proxy_directory, host, false));
        let (uid, gid) = user();
        let config = ContainerCreateBody {
            image: Some(image.into()),
            entrypoint: Some(command),
            env: Some(vec!["LD_PRELOAD=".into()]),
            user: Some(format!("{uid}:{gid}")),
            hostname: Some(HOST_NAME.into()),
            network_disabled: Some(true),
            labels: Some(self.labels(build.run)),
            healthcheck: Some(no_health_check()),
            host_config: Some(HostConfig {
                mounts: Some(mounts),
                network_mode: Some("none".into()),
                cap_drop: Some(vec!["ALL".into()]),
                ..limits(build.size)
            }),
            ..Default::default()
        };
        let name = self.container_name(build.run, BUILD_NETWORK);
        self.create_container(&name, config).await?;
        self.start_container(&name).await?;
        Ok(self.network_of(build.run, BUILD_NETWORK))
    }

    pub(super) async fn remove_build_network(&self, run: &RunId) -> Result<()> {
        self.remove_container(&self.container_name(run, BUILD_NETWORK))
            .await
    }

    /// Returns the host's address on Docker's default bridge, if the engine has that network.
    pub(super) async fn bridge_gateway(&self) -> Result<Option<IpAddr>> {
        let inspected = self.client().await?.inspect_network("bridge", None).await;
        let ranges = none_if_missing(inspected)?.and_then(|network| network.ipam?.config);
        Ok(ranges.into_iter().flatten().find_map(|range| {
            // After its first start, the engine gives only the subnet.
            let (subnet, _) = range.subnet.as_ref()?.split_once('/')?;
            let first = Ipv4Addr::from_bits(subnet.parse::<Ipv4Addr>().ok()?.to_bits() + 1);
            let gateway = range.gateway.and_then(|gateway| gateway.parse().ok());
            Some(gateway.unwrap_or(first.into()))
        }))
    }
}
