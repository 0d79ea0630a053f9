//! A container has no network interface but loopback. This module gives it the forwarder, and
//! points its programs at that.

use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use bollard::models::{ContainerCreateBody, HostConfig, Mount};
use zeroshot_error::Result;
use zeroshot_protocol::ids::RunId;

use super::DockerSandbox;
use super::container::{bind_mount, limits, no_health_check, user};
use super::engine::none_if_missing;
use super::forwarder_files::{APT_SETTINGS, ForwarderFiles, JAVA_AUTHORITIES};
use super::host_paths::HostPaths;
use crate::Build;
use crate::forwarder::{ALL_AUTHORITIES, PROGRAM_DIRECTORY, PROXY_DIRECTORY};
use crate::job::FIRST_PROXY_ADDRESS;

/// The name of every container that has a network of its own.
pub const HOST_NAME: &str = "zeroshot";
const HOSTS_FILE: &str = "hosts";
/// The name of the container whose network an image's build uses.
const BUILD_NETWORK: &str = "build";
/// Some programs read these only in upper case, and some only in lower case.
const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
const NO_PROXY_VARIABLES: [&str; 2] = ["NO_PROXY", "no_proxy"];
/// Yarn 2 and later read only these.
const YARN_VARIABLES: [&str; 2] = ["YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"];
const AUTHORITY_VARIABLES: [&str; 7] = [
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

/// Lists the variables with which a program in a container reaches the network.
pub fn network_variables() -> impl Iterator<Item = &'static str> {
    let others = ["GIT_SSH_COMMAND", "JAVA_TOOL_OPTIONS", "NODE_USE_ENV_PROXY"];
    let proxies = PROXY_VARIABLES.into_iter().chain(NO_PROXY_VARIABLES);
    proxies.chain(AUTHORITY_VARIABLES).chain(others)
}

/// Returns the standard proxy variables. `host_names` are further names for `localhost`.
pub fn proxy_variables(proxy: SocketAddr, host_names: &[String]) -> Vec<(&'static str, String)> {
    let direct = direct_hosts(proxy, host_names).join(",");
    let proxies = PROXY_VARIABLES.map(|name| (name, format!("http://{proxy}")));
    let exceptions = NO_PROXY_VARIABLES.map(|name| (name, direct.clone()));
    proxies.into_iter().chain(exceptions).collect()
}

/// Many clients compare these as text, so the forwarder's own address is listed too.
fn direct_hosts(proxy: SocketAddr, host_names: &[String]) -> Vec<String> {
    let fixed = [
        "localhost",
        ".localhost",
        "127.0.0.1",
        "0.0.0.0",
        "::1",
        HOST_NAME,
    ];
    let mut hosts = Vec::from(fixed.map(String::from));
    hosts.extend((proxy != FIRST_PROXY_ADDRESS).then(|| proxy.ip().to_string()));
    hosts.extend_from_slice(host_names);
    hosts
}

/// Returns the shell commands that set a job's network variables. Those for the proxy replace the
/// user's, since no other proxy can be reached. For the rest, the user's values take precedence.
pub fn export_variables(
    proxy: SocketAddr,
    host_names: &[String],
    files: &ForwarderFiles,
) -> String {
    let mut script = String::from("unset ALL_PROXY all_proxy\n");
    let yarn = YARN_VARIABLES.map(|name| (name, format!("http://{proxy}")));
    for (name, value) in proxy_variables(proxy, host_names).into_iter().chain(yarn) {
        let _ = writeln!(script, "export {name}='{value}'");
    }
    let connect = files.command().join(" ");
    let ssh = format!("ssh -o 'ProxyCommand={connect} connect %h %p'");
    let mut defaults = vec![("GIT_SSH_COMMAND", ssh), ("NODE_USE_ENV_PROXY", "1".into())];
    let mut java = java_options(proxy, host_names);
    if files.has_authorities {
        defaults.extend(AUTHORITY_VARIABLES.map(|name| (name, ALL_AUTHORITIES.into())));
        defaults.push(("APT_CONFIG", format!("{PROGRAM_DIRECTORY}/{APT_SETTINGS}")));
        java += &format!(" -Djavax.net.ssl.trustStore={PROGRAM_DIRECTORY}/{JAVA_AUTHORITIES}");
    }
    for (name, value) in defaults {
        let _ = writeln!(script, r#"[ -n "${name}" ] || export {name}="{value}""#);
    }
    let _ = writeln!(
        script,
        r#"export JAVA_TOOL_OPTIONS="{java} $JAVA_TOOL_OPTIONS""#
    );
    script
}

/// Java ignores the proxy variables. Maven 3.9 and 4 also ignore Java's properties, unless told.
fn java_options(proxy: SocketAddr, host_names: &[String]) -> String {
    let (host, port) = (proxy.ip(), proxy.port());
    let direct = direct_hosts(proxy, host_names).join("|");
    format!(
        "-Dhttp.proxyHost={host} -Dhttp.proxyPort={port} -Dhttps.proxyHost={host} \
         -Dhttps.proxyPort={port} -Dhttp.nonProxyHosts={direct} \
         -Daether.connector.http.useSystemProperties=true \
         -Daether.transport.apache.useSystemProperties=true"
    )
}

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
        command.extend(["listen".into(), FIRST_PROXY_ADDRESS.to_string()]);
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
