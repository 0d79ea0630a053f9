//! The flags of `zeroshot target serve`. A field's name also gives the name of its environment
//! variable and of its key in the TOML file, so renaming a field breaks users' settings.

use std::net::{IpAddr, SocketAddr};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use humantime::parse_duration;
use ipnet::IpNet;
use zeroshot_agents::AgentRegistry;
use zeroshot_executor::{AllowedHosts, Limits};
use zeroshot_protocol::network::HostPattern;
use zeroshot_protocol::origin::Origin;
use zeroshot_server::{
    AdminTool, AuthConfig, Config, KeyLimits, NetworkConfig, Retention, RunnerKind, TlsFiles,
};

use super::adapters;
use super::logging::LoggingArgs;
use super::oidc::OidcArgs;
use super::traces::TraceArgs;
use crate::{directories, files};

#[derive(clap::Args)]
pub struct ServerArgs {
    #[command(flatten)]
    storage: StorageArgs,
    #[command(flatten)]
    network: NetworkArgs,
    #[command(flatten)]
    sandbox: SandboxArgs,
    #[command(flatten)]
    runs: RunSettingsArgs,
    #[command(flatten)]
    access: AccessArgs,
    #[command(flatten)]
    oidc: OidcArgs,
    #[command(flatten)]
    traces: TraceArgs,
    #[command(flatten)]
    retention: RetentionArgs,
    #[command(flatten)]
    pub logging: LoggingArgs,
    /// How long this server may be silent before other servers on the same Postgres take over its
    /// runs
    #[arg(
        long,
        value_name = "TIME",
        default_value = "15s",
        help_heading = "Data"
    )]
    #[arg(value_parser = parse_short_duration)]
    lease: Duration,
    /// Start even though the master key is lost. Unfinished runs fail, and connections must be set
    /// again
    #[arg(long, help_heading = "Data")]
    new_master_key: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Data")]
pub struct StorageArgs {
    /// A TOML file with the target's settings, such as `max-runs = 32`
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The directory for keys, workspaces and SQLite [default: ~/.local/share/zeroshot/target]
    #[arg(long, value_name = "DIR")]
    storage: Option<PathBuf>,
    /// Use this Postgres database instead of SQLite, such as postgres://user@host/zeroshot
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// The file with the key that encrypts secrets, created when first needed [default: master.key
    /// in the storage directory]
    #[arg(long, value_name = "FILE")]
    master_key: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
struct NetworkArgs {
    /// The address to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// The URL at which clients reach the target, such as https://zeroshot.example
    #[arg(long, value_name = "URL")]
    public_origin: Option<Origin>,
    #[command(flatten)]
    tls: TlsArgs,
    /// Trust a proxy to terminate TLS and set X-Forwarded-For. Nothing else may be able to reach
    /// `--listen`
    #[arg(long)]
    behind_proxy: bool,
    /// Believe the X-Forwarded-For of proxies at these addresses, such as 10.0.0.0/8. Use it for a
    /// chain of proxies
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = parse_network)]
    trusted_proxy: Vec<IpNet>,
    /// With an HTTPS origin, the loopback address that serves plain HTTP for `--target local` and
    /// health probes
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    local_listen: SocketAddr,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
pub struct TlsArgs {
    /// Serve HTTPS with this certificate and its chain, in PEM. The file is reloaded when it
    /// changes
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Runs")]
pub struct SandboxArgs {
    /// Where nodes run: `docker`, or `process` for no isolation [default: the same as last time, or
    /// else docker]
    #[arg(long, value_name = "KIND")]
    pub runner: Option<RunnerKind>,
    #[command(flatten)]
    pub images: ImageArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Runs")]
pub struct ImageArgs {
    /// The image for the runs that name none [default: an image with Git and the agent CLIs, built
    /// when first needed]
    #[arg(long, value_name = "NAME")]
    pub image: Option<String>,
    /// The Debian image to build the default image on [default: zeroshot-base, or else
    /// debian:bookworm-slim]
    #[arg(long, value_name = "NAME")]
    pub image_base: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Runs")]
pub struct RunSettingsArgs {
    /// How many runs this server runs at once. Further runs are queued
    #[arg(long, value_name = "N", default_value = "16")]
    max_runs: NonZeroUsize,
    /// A YAML or JSON file that declares further agents, which plans name as `adapter:NAME`
    #[arg(long, value_name = "FILE")]
    adapters: Option<PathBuf>,
    /// A YAML or JSON file with each model's price per million tokens
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    /// Further certificate authorities for the server and its containers to trust, in PEM
    #[arg(long, value_name = "FILE")]
    pub git_ca: Option<PathBuf>,
    /// Allow repositories under these directories as the sources of runs
    #[arg(long, value_name = "DIR", value_delimiter = ',')]
    allow_source_folder: Vec<PathBuf>,
    /// Let every container reach these hosts, even on a private network. Without a port, 80 and 443
    /// are allowed
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',', value_parser = parse_host)]
    allow_host: Vec<HostPattern>,
    /// Let the server itself reach these private hosts, for any key's sources and base URLs
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',', value_parser = parse_host)]
    allow_server_host: Vec<HostPattern>,
    /// How much disk a run in containers may use, such as 200MiB or 50GiB [default: 20GiB, 40GiB
    /// or 80GiB, by the plan's `size`]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_run_disk: Option<u64>,
    /// How long each of a run's `setup` and `startup` hooks may take
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = parse_duration)]
    hook_timeout: Duration,
    /// How long a run's service may take to open its port
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = parse_short_duration)]
    service_timeout: Duration,
    /// The maximum size of all prepared environments. The least recently used ones are removed
    #[arg(long, value_name = "MIB", default_value = "20480")]
    max_cache_mib: u32,
    /// How long an agent may produce no output before it fails with `timeout`
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = parse_duration)]
    idle_timeout: Duration,
    /// How long a node may wait for its model's provider, for Docker or for disk space
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = parse_duration)]
    park_limit: Duration,
    /// How long a delivery may wait for CI, a merge or its forge, unless its node has a timeout
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = parse_duration)]
    delivery_timeout: Duration,
    /// How long after a push new CI checks may still appear. A pull request never counts as green
    /// sooner
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = parse_short_duration)]
    check_grace: Duration,
    /// The maximum size of a run's log. Further output is dropped
    #[arg(long, value_name = "MIB", default_value = "256")]
    max_log_mib: NonZeroU32,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
struct AccessArgs {
    /// Require no API keys, so that every user of this machine has full access. Allowed only on a
    /// loopback address
    #[arg(long)]
    no_auth: bool,
    /// How many requests a key may make per second. Bursts may be ten times as large
    #[arg(long, value_name = "N", default_value = "1000")]
    max_request_rate: NonZeroU32,
    /// How many WebSockets a key may have open
    #[arg(long, value_name = "N", default_value = "2000")]
    max_sockets: NonZeroU32,
    /// How many subscriptions a key may have open
    #[arg(long, value_name = "N", default_value = "20000")]
    max_subscriptions: NonZeroU32,
    /// How many invalid keys an address may send per minute before it is throttled
    #[arg(long, value_name = "N", default_value = "60")]
    max_failed_sign_ins: u32,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Retention (each may be `forever`)")]
struct RetentionArgs {
    /// How long a finished run's checkpoints are kept, which is also how long the run can be
    /// resumed
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = parse_retention)]
    keep_workspaces: Duration,
    /// How long a finished run's log is kept
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = parse_retention)]
    keep_logs: Duration,
    /// How long the other records of a finished run, and audit entries, are kept
    #[arg(long, value_name = "TIME", default_value = "365d", value_parser = parse_retention)]
    keep_records: Duration,
    /// How long a repository's mirror is kept after its last use
    #[arg(long, value_name = "TIME", default_value = "14d", value_parser = parse_retention)]
    keep_mirrors: Duration,
    /// How long an image that this server built, or a prepared environment, is kept after its last
    /// use
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = parse_retention)]
    keep_images: Duration,
}

/// Parses a duration from one second to one hour.
pub(super) fn parse_short_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = parse_duration(text)?;
    ensure!(
        (1..=3600).contains(&duration.as_secs()),
        "it must be from 1s to 1h"
    );
    Ok(duration)
}

/// Parses one host of a list, which is often written with a space after each comma.
fn parse_host(text: &str) -> anyhow::Result<HostPattern> {
    Ok(text.trim().parse()?)
}

/// Parses a network, or a single address.
fn parse_network(text: &str) -> anyhow::Result<IpNet> {
    let text = text.trim();
    let network = text
        .parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network
        .ok()
        .context("give an address, or a network such as 10.0.0.0/8")
}

/// Parses a size in bytes. It needs a unit, since other limits here are given in bare MiB.
fn parse_size(text: &str) -> anyhow::Result<u64> {
    let has_unit = text.ends_with(|last: char| last.is_ascii_alphabetic());
    let bytes = parse_size::parse_size(text).ok();
    let bytes = bytes.filter(|bytes| has_unit && *bytes >= 1 << 20);
    bytes.context("give at least 1MiB, with a unit, such as 200MiB or 50GiB")
}

/// Parses a retention period, which may be `forever`.
fn parse_retention(text: &str) -> anyhow::Result<Duration> {
    if text == "forever" {
        return Ok(Duration::MAX);
    }
    let period = parse_duration(text)?;
    // Many programs take 0 for no limit, but here it would delete everything.
    ensure!(period.as_secs() > 0, "give at least 1s, or `forever`");
    Ok(period)
}

impl StorageArgs {
    pub async fn open_admin_tool(self) -> anyhow::Result<AdminTool> {
        AdminTool::open(&self.resolve()?).await
    }

    pub fn resolve(self) -> anyhow::Result<zeroshot_server::StorageConfig> {
        let storage = match self.storage {
            Some(directory) => directory,
            None => directories::data()?.join("target"),
        };
        Ok(zeroshot_server::StorageConfig {
            storage,
            database: self.database,
            master_key: self.master_key,
        })
    }
}

impl TlsArgs {
    pub fn files(self) -> anyhow::Result<Option<TlsFiles>> {
        match (self.tls_cert, self.tls_key) {
            (Some(certificate), Some(key)) => Ok(Some(TlsFiles { certificate, key })),
            (None, None) => Ok(None),
            _ => bail!("give both `--tls-cert` and `--tls-key`"),
        }
    }
}

impl RunSettingsArgs {
    pub fn limits(&self) -> Limits {
        Limits {
            hook_timeout: self.hook_timeout,
            service_timeout: self.service_timeout,
            max_cache_bytes: u64::from(self.max_cache_mib) << 20,
            max_run_disk_bytes: self.max_run_disk,
            idle_timeout: self.idle_timeout,
            park_timeout: self.park_limit,
            delivery_timeout: self.delivery_timeout,
            check_grace: self.check_grace,
        }
    }

    pub fn agent_registry(&self) -> anyhow::Result<AgentRegistry> {
        let adapters = self.adapters.as_deref().map(adapters::read).transpose()?;
        let prices = files::read_optional("prices", self.prices.as_deref())?;
        Ok(AgentRegistry {
            adapters: adapters.unwrap_or_default(),
            prices: prices.unwrap_or_default(),
            ..AgentRegistry::default()
        })
    }

    pub fn allowed_hosts(&self) -> AllowedHosts {
        AllowedHosts {
            for_containers: self.allow_host.clone(),
            for_server: self.allow_server_host.clone(),
        }
    }

    pub fn max_log_bytes(&self) -> u64 {
        u64::from(self.max_log_mib.get()) << 20
    }
}

impl ServerArgs {
    pub fn into_config(self) -> anyhow::Result<Config> {
        let Self {
            storage,
            network,
            sandbox,
            runs,
            access,
            retention,
            ..
        } = self;
        Ok(Config {
            network: NetworkConfig {
                listen: network.listen,
                public_origin: network.public_origin,
                tls: network.tls.files()?,
                is_behind_proxy: network.behind_proxy,
                trusted_proxies: network.trusted_proxy,
                local_listen: network.local_listen,
            },
            storage: storage.resolve()?,
            runner: sandbox.runner,
            image: sandbox.images.image,
            image_base: sandbox.images.image_base,
            max_runs: runs.max_runs,
            access: AuthConfig {
                needs_keys: !access.no_auth,
                key_limits: KeyLimits {
                    requests_per_second: access.max_request_rate,
                    sockets: access.max_sockets,
                    subscriptions: access.max_subscriptions,
                },
                max_failed_sign_ins: access.max_failed_sign_ins,
            },
            oidc: self.oidc.into_config()?,
            otlp: self.traces.into_config()?,
            allowed_hosts: runs.allowed_hosts(),
            limits: runs.limits(),
            agent_registry: runs.agent_registry()?,
            max_log_bytes: runs.max_log_bytes(),
            git_ca: runs.git_ca,
            source_directories: runs.allow_source_folder,
            retention: Retention {
                workspaces: retention.keep_workspaces,
                logs: retention.keep_logs,
                records: retention.keep_records,
                mirrors: retention.keep_mirrors,
                images: retention.keep_images,
            },
            lease: self.lease,
            is_master_key_new: self.new_master_key,
        })
    }
}
