//! The environment variables that point a container's programs at its forwarder, and at the server's
//! certificate authorities.

use std::fmt::Write;
use std::net::SocketAddr;

use super::authorities::{APT_SETTINGS, JAVA_AUTHORITIES};
use super::forwarder_files::ForwarderFiles;
use super::network::HOST_NAME;
use crate::forwarder::{ALL_AUTHORITIES, PROGRAM_DIRECTORY};
use crate::job::DEFAULT_FORWARDER_ADDRESS;

/// Some programs read these only in upper case, and some only in lower case.
const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
const NO_PROXY_VARIABLES: [&str; 2] = ["NO_PROXY", "no_proxy"];
/// Yarn 2 and later read only these.
const YARN_VARIABLES: [&str; 2] = ["YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"];
const OTHER_VARIABLES: [&str; 4] = [
    "APT_CONFIG",
    "GIT_SSH_COMMAND",
    "JAVA_TOOL_OPTIONS",
    "NODE_USE_ENV_PROXY",
];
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
    let proxies = PROXY_VARIABLES.into_iter().chain(NO_PROXY_VARIABLES);
    let all = proxies.chain(YARN_VARIABLES).chain(AUTHORITY_VARIABLES);
    all.chain(OTHER_VARIABLES)
}

/// Returns the standard proxy variables. `host_names` are further names for `localhost`.
pub fn proxy_variables(proxy: SocketAddr, host_names: &[String]) -> Vec<(&'static str, String)> {
    let direct = direct_hosts(proxy, host_names).join(",");
    let proxies = PROXY_VARIABLES.map(|name| (name, format!("http://{proxy}")));
    let exceptions = NO_PROXY_VARIABLES.map(|name| (name, direct.clone()));
    proxies.into_iter().chain(exceptions).collect()
}

/// Lists the hosts that need no proxy. Many clients compare these as text and know no ranges, so the
/// forwarder's own address is listed too.
fn direct_hosts(proxy: SocketAddr, host_names: &[String]) -> Vec<String> {
    let fixed = [
        "localhost",
        ".localhost",
        "127.0.0.1",
        "127.0.0.0/8",
        "0.0.0.0",
        "::1",
        HOST_NAME,
    ];
    let mut hosts = Vec::from(fixed.map(String::from));
    hosts.extend((proxy != DEFAULT_FORWARDER_ADDRESS).then(|| proxy.ip().to_string()));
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

/// Returns the proxy as Java's properties, since it ignores the variables. Maven 3.9 and 4 ignore
/// these too, unless they are told not to.
fn java_options(proxy: SocketAddr, host_names: &[String]) -> String {
    let (host, port) = (proxy.ip(), proxy.port());
    let direct = direct_hosts(proxy, host_names).join("|");
    format!(
        "-Dhttp.proxyHost={host} -Dhttp.proxyPort={port} -Dhttps.proxyHost={host} \
         -Dhttps.proxyPort={port} -Dhttp.nonProxyHosts={direct}|127.* \
         -Daether.connector.http.useSystemProperties=true \
         -Daether.transport.apache.useSystemProperties=true"
    )
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_list_of_names_has_every_variable_that_is_set() {
        let files = ForwarderFiles {
            directory: "/".into(),
            has_authorities: true,
            has_loader: true,
        };
        let script = export_variables(DEFAULT_FORWARDER_ADDRESS, &[], &files);
        let exports = script.split("export ").skip(1);
        let names = exports.map(|export| export.split_once('=').unwrap().0);
        assert_eq!(
            BTreeSet::from_iter(names),
            BTreeSet::from_iter(network_variables())
        );
    }
}
