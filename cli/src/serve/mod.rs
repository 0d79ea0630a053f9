//! `zeroshot target serve`.

mod args;
mod logging;

use std::path::Path;

pub use args::{Args, Place, Runs, Sandbox, Tls};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use zeroshot_server::{RunnerKind, Server};

use self::logging::Format;
use crate::failure;
use crate::output;
use crate::registry::{Entry, LOCAL, Registry};

const EXAMPLE: &str = "run --target local --title example --no-source \\
      --graph examples/review-loop/graph.json \\
      --runtime-config examples/review-loop/runtime.json \\
      --input examples/review-loop/input.json";

impl Args {
    pub async fn execute(self) -> anyhow::Result<()> {
        self.logging.start();
        // Each socket and each live job takes file descriptors, and the usual soft limit is 1,024.
        let files = getrlimit(Resource::Nofile);
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: files.maximum,
                ..files
            },
        )?;
        let (mut interrupt, mut terminate) = (
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        );

        let (format, config) = (self.logging.log_format, self.config()?);
        let (storage, needs_keys) = (config.place.storage.clone(), config.access.needs_keys);
        let server = Server::bind(config).await?;
        let registered = Registry::update(|registry| {
            let entry = Entry::new(LOCAL, server.local_origin.clone(), needs_keys);
            registry.insert(entry, server.admin_key.clone());
            Ok(())
        });
        if let Err(error) = registered {
            tracing::warn!("`--target local` will not work: {error:#}");
        }
        match format {
            Format::Text => output::line(greeting(&server, &storage))?,
            Format::Json => tracing::info!(
                origin = %server.origin,
                storage = %storage.display(),
                runner = server.runner.name(),
                "serving"
            ),
        }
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

fn greeting(server: &Server, storage: &Path) -> String {
    let runner = match server.runner {
        RunnerKind::Docker => "Docker",
        RunnerKind::Process => {
            "plain processes: agents are NOT contained. With Docker, use `--runner docker`"
        }
    };
    let keys = match &server.admin_key {
        Some(file) if file.exists() => format!("required; the admin key is in {}", file.display()),
        Some(_) => "required; `zeroshot target reset-admin-key` makes an admin key".into(),
        None => "none; every user of this machine can run code here".into(),
    };
    let program = std::env::args_os().next().unwrap_or_default();
    let last = match server.origin.is_secure() {
        true => format!("  local    {}", server.local_origin),
        false => format!(
            "\nTry it from the project's folder, in another terminal. It needs no model key:\n\n  {} {EXAMPLE}",
            program.display()
        ),
    };
    let (origin, storage) = (&server.origin, storage.display());
    format!(
        "Serving {origin}\n  web UI   {origin}/ui/\n  storage  {storage}\n  runner   {runner}\n  keys     {keys}\n{last}\n"
    )
}
