//! The `zeroshot` command.

mod adapter;
mod api;
mod audit;
mod change;
mod connection;
mod definition;
mod doctor;
mod failure;
mod files;
mod follow;
mod gate;
mod git;
mod graph;
mod init;
mod key;
mod local;
mod observe;
mod output;
mod profile;
mod receipt;
mod registry;
mod resume;
mod run;
mod secrets;
mod serve;
mod settings;
mod shelf;
mod simulate;
mod skills;
mod target;
mod targets;
mod team;
mod template;
mod ui;
mod usage;
mod view;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::output::Output;

/// Reading a graph recurses once for each level of its JSON, of which there may be 128.
const STACK_BYTES: usize = 8 << 20;

/// Runs a team's process over coding agents: a worker writes, independent reviewers judge, and
/// only approved work is delivered.
#[derive(Parser)]
#[command(name = "zeroshot", version)]
struct Cli {
    /// Print JSON lines, as is done whenever the output is not a terminal
    #[arg(long, global = true)]
    json: bool,
    /// Print for people, as is done on a terminal
    #[arg(long, global = true, conflicts_with = "json")]
    text: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a default profile for this repository, with its tests as a gate
    Init(init::Args),
    /// Start a run, here or on a target, and follow it to its end
    Run(Box<run::Args>),
    /// List runs
    List(observe::List),
    /// Show a run's status
    Status(observe::RunOn),
    /// Follow a run's status until it has finished
    Watch(observe::Watch),
    /// Follow a run's log until it has finished
    Logs(observe::Logs),
    /// Follow what one live execution says
    Attach(observe::Attach),
    /// Serve the web UI, for local runs or a target
    Ui(ui::Args),
    /// Show the tokens that a run has used and their cost, for each execution
    Usage(observe::RunOn),
    /// Print a finished run's change as a patch
    Diff(observe::RunOn),
    /// Put a finished run's change into the working copy, unless it would overwrite your edits
    Apply(change::Apply),
    /// Stop a run, and end all that it started
    ForceStop(observe::RunOn),
    /// Continue a failed or stopped run, without repeating what it finished
    Resume(resume::Args),
    /// List the moments from which a run can be resumed
    Checkpoints(resume::Checkpoints),
    /// Delete a finished run's snapshots and secrets, so that it cannot be resumed
    DiscardWorkspace(observe::RunOn),
    /// Show and verify the signed receipts of deliveries
    #[command(subcommand)]
    Receipt(receipt::Command),
    /// Reject a change for linter findings that it brings in, for touching protected files, or for its size
    Gate(gate::Args),
    /// Play a graph with scripted answers, without agents or a target
    Simulate(simulate::Args),
    /// Check, draw and expand graphs
    #[command(subcommand)]
    Graph(graph::Command),
    /// List and show the built-in graphs
    #[command(subcommand)]
    Template(template::Command),
    /// Test an adapter for another agent, or print its contract
    #[command(subcommand)]
    Adapter(adapter::Command),
    /// Serve a target, or manage the ones that this machine knows
    #[command(subcommand)]
    Target(target::Command),
    /// Manage a target's API keys
    #[command(subcommand)]
    Key(key::Command),
    /// Manage stored secrets, here or on a target
    #[command(subcommand)]
    Connection(connection::Command),
    /// Manage stored graphs and plans, here or on a target
    #[command(subcommand)]
    Profile(profile::Command),
    /// Show and limit the teams of a target
    #[command(subcommand)]
    Team(team::Command),
    /// Show who did what on a target, and who was refused
    Audit(audit::Args),
    /// Check this machine's set-up and a target's key, and say how to mend each fault
    Doctor(doctor::Args),
    /// Call one JSON-RPC method, and print its result or its events
    Api(api::Args),
    /// Teach coding agents to design, plan and start runs
    #[command(subcommand)]
    Skills(skills::Command),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the version
    Version,
    #[command(name = local::CONTROL, hide = true)]
    Control { folder: PathBuf },
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    // There is one for each job, and the tree of commands would double its start and its memory.
    if let [_, command, folder] = &arguments[..]
        && command == zeroshot_sandbox::SUPERVISE
    {
        return zeroshot_sandbox::supervise(folder.as_ref())
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let result = settings::parse(&arguments).map_or_else(
        |error| match error.downcast_ref::<clap::Error>() {
            Some(help) if !help.use_stderr() => Ok(help.print()?),
            _ => Err(error),
        },
        execute,
    );
    result.map_or_else(
        |error| failure::report(&error).into(),
        |()| ExitCode::SUCCESS,
    )
}

fn execute(
    Cli {
        json,
        text,
        command,
    }: Cli,
) -> anyhow::Result<()> {
    let output = Output::new(json, text);
    match command {
        Command::Init(args) => args.execute(output),
        Command::Run(args) => block_on(args.execute(output)),
        Command::List(args) => block_on(args.execute(output)),
        Command::Status(args) => block_on(args.status(output)),
        Command::Watch(args) => block_on(args.execute(output)),
        Command::Logs(args) => block_on(args.execute(output)),
        Command::Attach(args) => block_on(args.execute(output)),
        Command::Ui(args) => block_on(args.execute(output)),
        Command::Usage(run) => block_on(usage::show(run, output)),
        Command::Diff(run) => block_on(change::diff(run, output)),
        Command::Apply(args) => block_on(args.execute(output)),
        Command::ForceStop(args) => block_on(args.force_stop(output)),
        Command::Resume(args) => block_on(args.execute(output)),
        Command::Checkpoints(args) => block_on(args.execute(output)),
        Command::DiscardWorkspace(run) => block_on(resume::discard(run, output)),
        Command::Receipt(command) => block_on(command.execute(output)),
        Command::Gate(args) => block_on(args.execute(output)),
        Command::Simulate(args) => args.execute(output),
        Command::Graph(command) => command.execute(output),
        Command::Template(command) => command.execute(output),
        Command::Adapter(command) => block_on(command.execute(output)),
        Command::Target(command) => block_on(command.execute(output)),
        Command::Key(command) => block_on(command.execute(output)),
        Command::Connection(command) => block_on(command.execute(output)),
        Command::Profile(command) => block_on(command.execute(output)),
        Command::Team(command) => block_on(command.execute(output)),
        Command::Audit(args) => block_on(args.execute(output)),
        Command::Doctor(args) => block_on(args.execute(output)),
        Command::Api(args) => block_on(args.execute()),
        Command::Skills(command) => command.execute(output),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "zeroshot", &mut script);
            output::line(String::from_utf8_lossy(&script).trim_end())
        }
        Command::Control { folder } => block_on(local::control(folder)),
        Command::Version => output::line(format_args!("zeroshot {}", env!("CARGO_PKG_VERSION"))),
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?;
    let result = runtime.block_on(command);
    runtime.shutdown_background();
    result
}
