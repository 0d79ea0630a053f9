//! The operator's settings for a target.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use ipnet::IpNet;
use zeroshot_agents::AgentRegistry;
use zeroshot_executor::{AllowedHosts, Limits};
use zeroshot_protocol::origin::Origin;

use crate::api::TlsFiles;
use crate::auth::AuthConfig;
use crate::oidc::OidcConfig;
use crate::retention::Retention;
use crate::runner_kind::RunnerKind;
use crate::service::OtlpConfig;
use crate::storage::StorageConfig;

pub struct NetworkConfig {
    pub listen: SocketAddr,
    /// Where clients reach the target, if not at `listen`.
    pub public_origin: Option<Origin>,
    pub tls: Option<TlsFiles>,
    /// Whether the operator guarantees that only a proxy, which terminates TLS, can reach `listen`.
    pub is_behind_proxy: bool,
    /// The proxies whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Vec<IpNet>,
    /// Where this machine's own commands reach a target whose origin is HTTPS.
    pub local_listen: SocketAddr,
}

pub struct Config {
    pub network: NetworkConfig,
    pub storage: StorageConfig,
    /// `None` keeps the runner that the target was last served with.
    pub runner: Option<RunnerKind>,
    pub image: Option<String>,
    pub image_base: Option<String>,
    pub max_runs: NonZeroUsize,
    pub access: AuthConfig,
    pub oidc: Option<OidcConfig>,
    pub otlp: Option<OtlpConfig>,
    pub git_ca: Option<PathBuf>,
    /// The directories whose repositories a key may name as a source.
    pub source_directories: Vec<PathBuf>,
    pub allowed_hosts: AllowedHosts,
    pub limits: Limits,
    pub agent_registry: AgentRegistry,
    pub max_log_bytes: u64,
    pub retention: Retention,
    /// How long after this server's last renewal other servers may take its runs.
    pub lease: Duration,
    /// Whether the operator accepts that the database's earlier master key is lost.
    pub is_master_key_new: bool,
}

impl NetworkConfig {
    /// Refuses any set-up in which a key would cross a network in the clear.
    pub(crate) fn check(&self, needs_keys: bool) -> anyhow::Result<()> {
        let origin = self.public_origin.as_ref();
        let is_loopback = self.listen.ip().is_loopback();
        ensure!(
            needs_keys
                || is_loopback && origin.is_none_or(Origin::is_loopback) && !self.is_behind_proxy,
            "`--no-auth` serves a loopback address only; leave it out, or listen on 127.0.0.1"
        );
        ensure!(
            is_loopback || self.tls.is_some() || self.is_behind_proxy,
            "keys would cross the network in the clear; give `--tls-cert` and `--tls-key`, or \
             `--behind-proxy` if a proxy ends TLS and nothing else can reach {}",
            self.listen
        );
        let knows_its_name = self.tls.is_some() && !self.listen.ip().is_unspecified();
        let is_plain = self.tls.is_none() && !self.is_behind_proxy;
        ensure!(
            is_plain || origin.map_or(knows_its_name && !self.is_behind_proxy, Origin::is_secure),
            "give the address that clients use, as `--public-origin https://HOST[:PORT]`"
        );
        ensure!(
            self.local_listen.ip().is_loopback(),
            "`--local-listen` speaks plain HTTP, so it must be on 127.0.0.1"
        );
        Ok(())
    }
}
