//! A target's settings. Each field's name is also that of its variable and of its line in the file.

use std::net::SocketAddr;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{bail, ensure};
use humantime::parse_duration;
use zeroshot_agents::AgentRegistry;
use zeroshot_executor::Limits;
use zeroshot_protocol::origin::Origin;
use zeroshot_server::{
    Access, AdminTool, Config, KeyLimits, Network, Retention, RunnerKind, TlsFiles,
};

use super::logging::Logging;
use crate::adapter;
use crate::files;
use crate::registry;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    network: NetworkArgs,
    #[command(flatten)]
    sandbox: Sandbox,
    #[command(flatten)]
    runs: Runs,
    #[command(flatten)]
    access: AccessArgs,
    #[command(flatten)]
    keep: Keep,
    #[command(flatten)]
    pub logging: Logging,
    /// How long after this server falls silent others on its Postgres may take its runs
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = second_to_hour, help_heading = "Data")]
    lease: Duration,
    /// Start although the master key is lost. Unfinished runs fail, and connections must be set again
    #[arg(long, help_heading = "Data")]
    new_master_key: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Data")]
pub struct Place {
    /// A TOML file with the target's settings, such as `max-runs = 32`
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder for keys, workspaces and SQLite [default: ~/.local/share/zeroshot/target]
    #[arg(long, value_name = "DIR")]
    storage: Option<PathBuf>,
    /// Use Postgres, such as postgres://user@host/zeroshot, in place of SQLite
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// The key that secrets are encrypted under, made at first need [default: master.key in the storage]
    #[arg(long, value_name = "FILE")]
    master_key: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
struct NetworkArgs {
    /// The address to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Where clients reach the target, such as https://zeroshot.example
    #[arg(long, value_name = "URL")]
    public_origin: Option<Origin>,
    #[command(flatten)]
    tls: Tls,
    /// A proxy ends TLS and sets X-Forwarded-For, and nothing else can reach `--listen`
    #[arg(long)]
    behind_proxy: bool,
    /// With an HTTPS origin, the loopback address of plain HTTP for `--target local` and probes
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    local_listen: SocketAddr,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
pub struct Tls {
    /// Serve HTTPS with this certificate and its chain, in PEM. It is read again when it changes
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Runs")]
pub struct Sandbox {
    /// `docker`, or `process` to run nodes uncontained [default: as before; at first, docker]
    #[arg(long, value_name = "KIND")]
    pub runner: Option<RunnerKind>,
    /// The image of runs' containers [default: one with Git and the agent CLIs, built on first need]
    #[arg(long, value_name = "NAME")]
    pub image: Option<String>,
    /// The Debian image to build the default image on [default: zeroshot-base, else debian:bookworm-slim]
    #[arg(long, value_name = "NAME")]
    pub image_base: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Runs")]
pub struct Runs {
    /// How many runs this server runs at once; the rest wait their turn
    #[arg(long, value_name = "N", default_value = "16")]
    max_runs: NonZeroUsize,
    /// Further agents, which plans name as `adapter:NAME`, in YAML or JSON
    #[arg(long, value_name = "FILE")]
    adapters: Option<PathBuf>,
    /// What a million tokens of each model cost, in YAML or JSON
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    /// The certificate authorities to trust for Git over HTTPS and for forges, in PEM
    #[arg(long, value_name = "FILE")]
    pub git_ca: Option<PathBuf>,
    /// Let keys name repositories under these folders as sources
    #[arg(long, value_name = "DIR", value_delimiter = ',')]
    allow_source_folder: Vec<PathBuf>,
    /// How long each of a run's `setup` and `startup` hooks may take
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = parse_duration)]
    hook_timeout: Duration,
    /// How long an agent may write nothing before it ends as `timeout`
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = parse_duration)]
    idle_timeout: Duration,
    /// How long a node may wait for its model's provider, for Docker or for disk space
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = parse_duration)]
    park_limit: Duration,
    /// How long a delivery may wait for CI, a merge or its forge, unless its node has a timeout
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = parse_duration)]
    delivery_timeout: Duration,
    /// How long after a push further checks may still appear. No pull request is green sooner
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = second_to_hour)]
    check_grace: Duration,
    /// How much log a run may have; further output is left out
    #[arg(long, value_name = "MIB", default_value = "256")]
    max_log_mib: NonZeroU32,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
struct AccessArgs {
    /// Ask for no keys. For a loopback address only: every user of this machine gets in
    #[arg(long)]
    no_auth: bool,
    /// How many requests a key may make in a second, with bursts of ten times that
    #[arg(long, value_name = "N", default_value = "1000")]
    max_request_rate: NonZeroU32,
    /// How many WebSockets a key may have open
    #[arg(long, value_name = "N", default_value = "2000")]
    max_sockets: NonZeroU32,
    /// How many subscriptions a key may have open
    #[arg(long, value_name = "N", default_value = "20000")]
    max_subscriptions: NonZeroU32,
    /// How many wrong keys an address may send in a minute before it is slowed
    #[arg(long, value_name = "N", default_value = "60")]
    max_failed_sign_ins: u32,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Retention (each may be `forever`)")]
struct Keep {
    /// How long a finished run's checkpoints are kept, and so how long it can be resumed
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = age)]
    keep_workspaces: Duration,
    /// How long a finished run's log is kept
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = age)]
    keep_logs: Duration,
    /// How long the rest of a finished run, and each audit entry, is kept
    #[arg(long, value_name = "TIME", default_value = "365d", value_parser = age)]
    keep_records: Duration,
    /// How long a repository's mirror is kept after its last use
    #[arg(long, value_name = "TIME", default_value = "14d", value_parser = age)]
    keep_mirrors: Duration,
    /// How long an image that this server made is kept after its last use
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = age)]
    keep_images: Duration,
}

fn second_to_hour(text: &str) -> anyhow::Result<Duration> {
    let time = parse_duration(text)?;
    ensure!((1..=3600).contains(&time.as_secs()), "it is from 1s to 1h");
    Ok(time)
}

fn age(text: &str) -> anyhow::Result<Duration> {
    let age = if text == "forever" {
        Duration::MAX
    } else {
        parse_duration(text)?
    };
    // Many programs take 0 for no limit, and here it would delete everything.
    ensure!(age.as_secs() > 0, "give at least 1s, or `forever`");
    Ok(age)
}

impl Place {
    pub async fn console(self) -> anyhow::Result<AdminTool> {
        AdminTool::open(&self.resolve()?).await
    }

    pub fn resolve(self) -> anyhow::Result<zeroshot_server::Place> {
        let storage = match self.storage {
            Some(folder) => folder,
            None => registry::user_folder("XDG_DATA_HOME", ".local/share")?.join("target"),
        };
        Ok(zeroshot_server::Place {
            storage,
            database: self.database,
            master_key: self.master_key,
        })
    }
}

impl Tls {
    pub fn files(self) -> anyhow::Result<Option<TlsFiles>> {
        match (self.tls_cert, self.tls_key) {
            (Some(certificate), Some(key)) => Ok(Some(TlsFiles { certificate, key })),
            (None, None) => Ok(None),
            _ => bail!("give both `--tls-cert` and `--tls-key`"),
        }
    }
}

impl Runs {
    pub fn limits(&self) -> Limits {
        Limits {
            hook: self.hook_timeout,
            silence: self.idle_timeout,
            park: self.park_limit,
            delivery: self.delivery_timeout,
            check_grace: self.check_grace,
        }
    }

    pub fn agent_registry(&self) -> anyhow::Result<AgentRegistry> {
        let adapters = self.adapters.as_deref().map(adapter::read).transpose()?;
        let prices = self
            .prices
            .as_ref()
            .map(|file| files::read("prices", file))
            .transpose()?;
        Ok(AgentRegistry {
            adapters: adapters.unwrap_or_default(),
            prices: prices.unwrap_or_default(),
        })
    }

    pub fn log_limit_bytes(&self) -> u64 {
        u64::from(self.max_log_mib.get()) << 20
    }
}

impl Args {
    pub fn config(self) -> anyhow::Result<Config> {
        let Self {
            place,
            network,
            sandbox,
            runs,
            access,
            keep,
            ..
        } = self;
        Ok(Config {
            network: Network {
                listen: network.listen,
                public_origin: network.public_origin,
                tls: network.tls.files()?,
                is_behind_proxy: network.behind_proxy,
                local_listen: network.local_listen,
            },
            place: place.resolve()?,
            runner: sandbox.runner,
            image: sandbox.image,
            image_base: sandbox.image_base,
            max_runs: runs.max_runs,
            access: Access {
                needs_keys: !access.no_auth,
                key_limits: KeyLimits {
                    requests_per_second: access.max_request_rate,
                    sockets: access.max_sockets,
                    subscriptions: access.max_subscriptions,
                },
                max_failed_sign_ins: access.max_failed_sign_ins,
            },
            limits: runs.limits(),
            agent_registry: runs.agent_registry()?,
            max_log_bytes: runs.log_limit_bytes(),
            git_ca: runs.git_ca,
            source_folders: runs.allow_source_folder,
            retention: Retention {
                workspaces: keep.keep_workspaces,
                logs: keep.keep_logs,
                records: keep.keep_records,
                mirrors: keep.keep_mirrors,
                images: keep.keep_images,
            },
            lease: self.lease,
            is_master_key_new: self.new_master_key,
        })
    }
}
