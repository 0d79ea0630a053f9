//! What a target is told by its operator.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use zeroshot_agents::AgentRegistry;
use zeroshot_executor::Limits;
use zeroshot_protocol::origin::Origin;

use crate::Access;
use crate::Retention;
use crate::RunnerKind;
use crate::TlsFiles;

/// Where a target keeps its data.
pub struct Place {
    pub storage: PathBuf,
    /// A Postgres URL. `None` is SQLite in the storage folder.
    pub database: Option<String>,
    /// `None` is `master.key` in the storage folder.
    pub master_key: Option<PathBuf>,
}

pub struct Network {
    pub listen: SocketAddr,
    /// Where clients reach the target, if not at `listen`.
    pub public_origin: Option<Origin>,
    pub tls: Option<TlsFiles>,
    /// The operator's word that only a proxy, which ends TLS, can reach `listen`.
    pub is_behind_proxy: bool,
    /// Where this machine's own commands reach a target whose origin is HTTPS.
    pub local_listen: SocketAddr,
}

pub struct Config {
    pub network: Network,
    pub place: Place,
    /// `None` keeps the earlier choice.
    pub runner: Option<RunnerKind>,
    pub image: Option<String>,
    pub image_base: Option<String>,
    pub max_runs: NonZeroUsize,
    pub access: Access,
    pub git_ca: Option<PathBuf>,
    /// The folders whose repositories a key may name as a source.
    pub source_folders: Vec<PathBuf>,
    pub limits: Limits,
    pub agent_registry: AgentRegistry,
    pub max_log_bytes: u64,
    pub retention: Retention,
    /// How long after this server falls silent others may take its runs.
    pub lease: Duration,
    /// Whether the operator accepts that the database's earlier master key is lost.
    pub is_master_key_new: bool,
}

impl Network {
    /// Refuses any set-up in which a key would cross a network in the clear.
    pub(crate) fn check(&self, needs_keys: bool) -> anyhow::Result<()> {
        let (origin, is_loopback) = (self.public_origin.as_ref(), self.listen.ip().is_loopback());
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
