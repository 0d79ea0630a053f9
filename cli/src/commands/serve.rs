//! `zeroshot target serve`: runs a server until it is stopped.

use std::path::Path;

use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use zeroshot_server::{RunnerKind, Server};

use crate::settings::{LogFormat, ServerArgs};
use crate::target_registry::{Entry, LOCAL_SERVER, TargetRegistry};
use crate::{error, output};

const EXAMPLE_ARGUMENTS: &str = "run --target local --title example --no-source \\
      --graph examples/review-loop/graph.json \\
      --runtime-config examples/review-loop/runtime.json \\
      --input examples/review-loop/input.json";

pub async fn execute(args: ServerArgs) -> anyhow::Result<()> {
    args.logging.init();
    raise_open_file_limit()?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;

    let log_format = args.logging.log_format;
    let config = args.into_config()?;
    let storage = config.storage.storage.clone();
    let needs_keys = config.access.needs_keys;
    // Starting can take long, as when it waits for older servers to stop.
    let server = tokio::select! {
        bound = Server::bind(config) => bound?,
        _ = interrupt.recv() => return Ok(()),
        _ = terminate.recv() => return Ok(()),
    };
    if let Err(error) = register_as_local(&server, needs_keys) {
        tracing::warn!("`--target local` will not work: {error:#}");
    }
    match log_format {
        LogFormat::Text => output::print_line(banner(&server, &storage))?,
        LogFormat::Json => tracing::info!(
            origin = %server.origin,
            storage = %storage.display(),
            runner = server.runner.name(),
            "serving"
        ),
    }
    // The process exits at once, as in a crash, and the next start recovers. If its tasks were shut
    // down one by one, those still alive could record the others' end as a failure of their runs.
    let mut serving = std::pin::pin!(server.run());
    let status = tokio::select! {
        error = &mut serving => error::report(&error),
        _ = interrupt.recv() => 0,
        _ = terminate.recv() => 0,
    };
    std::process::exit(status.into())
}

/// Raises the soft limit on open files, which is usually 1,024, to the hard limit. Every socket and
/// every running job needs file descriptors.
fn raise_open_file_limit() -> rustix::io::Result<()> {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit)
}

/// Makes `--target local` refer to this server.
fn register_as_local(server: &Server, needs_keys: bool) -> anyhow::Result<()> {
    TargetRegistry::update(|registry| {
        let entry = Entry::new(LOCAL_SERVER, server.local_origin.clone(), needs_keys);
        registry.insert(entry, server.admin_key.clone());
        Ok(())
    })
}

/// Returns the text that the server prints once it is listening.
fn banner(server: &Server, storage: &Path) -> String {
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
    let origin = &server.origin;
    let mut lines = vec![
        format!("Serving {origin}"),
        format!("  web UI   {origin}/ui/"),
        format!("  storage  {}", storage.display()),
        format!("  runner   {runner}"),
        format!("  keys     {keys}"),
    ];
    if origin.is_secure() {
        lines.push(format!("  local    {}", server.local_origin));
    } else {
        let program = std::env::args_os().next().unwrap_or_default();
        lines.push(format!(
            "\nTry it from the project's directory, in another terminal. \
             It needs no model key:\n\n  {} {EXAMPLE_ARGUMENTS}",
            program.display()
        ));
    }
    lines.join("\n") + "\n"
}
