//! `zeroshot target serve`.

use std::net::SocketAddr;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;
use zeroshot_protocol::origin::Origin;
use zeroshot_runner::Limits;
use zeroshot_server::{Config, Console, RunnerKind, Server};

use crate::targets::{self, Entry, LOCAL, Registry};
use crate::{failure, output};

const EXAMPLE: &str = "run --target local --title example --no-source \\
      --graph examples/review-loop/graph.json \\
      --runtime-config examples/review-loop/runtime.json \\
      --input examples/review-loop/input.json";

/// Where a target keeps its data.
#[derive(clap::Args)]
pub struct Place {
    /// The folder for keys, workspaces and SQLite [default: ~/.local/share/zeroshot/target]
    #[arg(long, value_name = "DIR")]
    storage: Option<PathBuf>,
    /// Use Postgres, such as postgres://user@host/zeroshot, in place of SQLite
    #[arg(long, value_name = "URL", env = "ZEROSHOT_DATABASE", hide_env_values = true)]
    database: Option<String>,
}

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Where clients reach the target, when a proxy stands in front of it
    #[arg(long, value_name = "URL")]
    public_origin: Option<Origin>,
    #[command(flatten)]
    place: Place,
    /// `docker`, or `process` to run nodes uncontained [default: as before; at first, docker]
    #[arg(long, value_name = "KIND")]
    runner: Option<RunnerKind>,
    /// The image of runs' containers [default: one with Git and the agent CLIs, built on first need]
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
    /// The Debian image to build the default image on [default: zeroshot-base, else debian:bookworm-slim]
    #[arg(long, value_name = "NAME", conflicts_with = "image")]
    image_base: Option<String>,
    /// How many runs may run at once; the rest wait their turn
    #[arg(long, value_name = "N", default_value = "16")]
    max_runs: NonZeroUsize,
    /// Ask for no keys. For a loopback address only: every user of this machine gets in
    #[arg(long)]
    no_auth: bool,
    /// The certificate authorities to trust for Git over HTTPS, in PEM
    #[arg(long, value_name = "FILE")]
    git_ca: Option<PathBuf>,
    /// Let keys name repositories under this folder as sources. May be repeated
    #[arg(long, value_name = "DIR")]
    allow_source_folder: Vec<PathBuf>,
    /// How long each of a run's `setup` and `startup` hooks may take
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = humantime::parse_duration)]
    hook_timeout: Duration,
    /// How long an agent may write nothing before it ends as `timeout`
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = humantime::parse_duration)]
    idle_timeout: Duration,
    /// How long a node may wait for its model's provider, for Docker or for disk space
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = humantime::parse_duration)]
    park_limit: Duration,
    /// How much log a run may have; further output is left out
    #[arg(long, value_name = "MIB", default_value = "256")]
    max_log_mib: NonZeroU32,
    /// How long after this server falls silent others on its Postgres may take its runs
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = lease)]
    lease: Duration,
    /// Start although the database's master.key is lost. Its unfinished runs fail
    #[arg(long)]
    new_master_key: bool,
}

fn lease(text: &str) -> anyhow::Result<Duration> {
    let lease = humantime::parse_duration(text)?;
    anyhow::ensure!((1..=3600).contains(&lease.as_secs()), "a lease is from 1s to 1h");
    Ok(lease)
}

impl Place {
    pub async fn console(&self) -> anyhow::Result<Console> {
        Console::open(&self.storage()?, self.database.as_deref()).await
    }

    fn storage(&self) -> anyhow::Result<PathBuf> {
        match &self.storage {
            Some(folder) => Ok(folder.clone()),
            None => Ok(targets::user_folder("XDG_DATA_HOME", ".local/share")?.join("target")),
        }
    }
}

impl Args {
    pub async fn execute(self) -> anyhow::Result<()> {
        let filter = EnvFilter::try_from_env("ZEROSHOT_LOG")
            .unwrap_or_else(|_| "error,zeroshot=warn".into());
        tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_ansi(false)
            .with_writer(std::io::stderr)
            .init();
        // Each socket and each live job takes file descriptors, and the usual soft limit is 1,024.
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);

        let (storage, needs_keys) = (self.place.storage()?, !self.no_auth);
        let server = Server::bind(Config {
            listen: self.listen,
            public_origin: self.public_origin,
            storage: storage.clone(),
            database: self.place.database,
            runner: self.runner,
            image: self.image,
            image_base: self.image_base,
            max_runs: self.max_runs,
            needs_keys,
            git_ca: self.git_ca,
            source_folders: self.allow_source_folder,
            limits: Limits {
                hook: self.hook_timeout,
                silence: self.idle_timeout,
                park: self.park_limit,
            },
            most_log_bytes: u64::from(self.max_log_mib.get()) << 20,
            lease: self.lease,
            is_master_key_new: self.new_master_key,
        })
        .await?;
        let registered = Registry::update(|registry| {
            registry.insert(
                Entry::new(LOCAL, server.origin.clone(), needs_keys),
                server.admin_key.clone(),
            );
            Ok(())
        });
        if let Err(error) = registered {
            output::note(format_args!("zeroshot: `--target local` will not work: {error:#}"));
        }
        output::line(greeting(&server, &storage, needs_keys))?;
        let mut serving = std::pin::pin!(server.run());
        // It ends as a crash would, which the next start recovers from. Were its tasks torn down one
        // by one, those still alive could commit the others' end as a failure of their runs.
        let status = tokio::select! {
            error = &mut serving => failure::report(&error),
            _ = interrupt.recv() => 0,
            _ = terminate.recv() => 0,
        };
        std::process::exit(status.into())
    }
}

fn greeting(server: &Server, storage: &std::path::Path, needs_keys: bool) -> String {
    let runner = match server.runner {
        RunnerKind::Docker => "Docker",
        RunnerKind::Process => {
            "plain processes: agents are NOT contained. With Docker, use `--runner docker`"
        }
    };
    let keys = match &server.admin_key {
        Some(file) => format!("required; the admin key is in {}", file.display()),
        None if needs_keys => {
            "required; `zeroshot target reset-admin-key` makes an admin key".into()
        }
        None => "none; every user of this machine can run code here".into(),
    };
    let program = std::env::args_os().next().unwrap_or_default();
    format!(
        "Serving {}\n  storage  {}\n  runner   {runner}\n  keys     {keys}\n\n\
         Try it from the project's folder, in another terminal. It needs no model key:\n\n  {} {EXAMPLE}\n",
        server.origin,
        storage.display(),
        program.display(),
    )
}
