//! The tree of commands. Each subcommand has a module here, which holds its flags and its code.
//!
//! The doc comments on flags and on enum variants are the text of `--help`, and of
//! `docs/reference/cli.md`. Clap ignores the comment on a struct of flags, so those are notes for
//! developers.

mod adapter;
mod api;
mod apply;
mod attach;
mod audit;
mod cache;
mod checkpoints;
mod connection;
mod diff;
mod discard_workspace;
mod doctor;
mod follow_up;
mod force_stop;
mod gate;
mod graph;
mod group;
mod inbox;
mod init;
mod key;
mod list;
mod login;
mod logs;
mod notify;
mod plan;
mod profile;
mod receipt;
mod resume;
mod run;
mod serve;
mod server;
mod simulate;
mod skills;
mod spend;
mod status;
mod steer;
mod target;
mod team;
mod template;
mod trigger;
mod trust;
mod ui;
mod usage;
mod user;
mod watch;
mod whoami;

use std::path::PathBuf;
use std::pin::Pin;

use clap::{CommandFactory, Parser, Subcommand};

use crate::args::{RunIdArgs, TargetArgs, TargetOrFileArgs};
use crate::local;
use crate::output::{self, Output};

/// The stack size of the runtime's threads. Parsing a graph recurses once for each level of its
/// JSON, and there may be 128 levels.
const STACK_BYTES: usize = 8 << 20;

/// A command in progress. It is boxed so that the runtime's code is compiled only once, and not
/// once for each command.
type CommandFuture<'a> = Pin<Box<dyn Future<Output = anyhow::Result<()>> + 'a>>;

/// Runs a team's process over coding agents: a worker writes, independent reviewers judge, and
/// only approved work is delivered.
#[derive(Parser)]
#[command(name = "zeroshot", version)]
pub struct Cli {
    /// Print JSON lines. This is the default when the output is not a terminal
    #[arg(long, global = true)]
    json: bool,
    /// Print text for people. This is the default on a terminal
    #[arg(long, global = true, conflicts_with = "json")]
    text: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a default profile for this repository, with its environment, and its tests as a gate
    Init(init::Args),
    /// Start a run, on this machine or on a target, and follow it to its end
    Run(Box<run::Args>),
    /// Change a finished run's work further, or answer its question
    Continue(follow_up::ContinueArgs),
    /// Tell a run's worker to do something differently, while it works
    Steer(steer::Args),
    /// Deliver a finished run's approved change
    Deliver(follow_up::DeliverArgs),
    /// List the approvals and questions that wait for a person
    Inbox(TargetOrFileArgs),
    /// Approve the work of a run that waits for it
    Approve(inbox::ApproveArgs),
    /// Send the work of a run that waits for approval back for repair
    Reject(inbox::RejectArgs),
    /// List runs
    List(list::Args),
    /// Show a run's status
    Status(RunIdArgs),
    /// Follow a run's status until it has finished
    Watch(watch::Args),
    /// Follow a run's log until it has finished
    Logs(logs::Args),
    /// Follow the output of one running execution
    Attach(attach::Args),
    /// Serve the web UI, for local runs or a target
    Ui(ui::Args),
    /// Show the tokens that a run has used and their cost, for each execution
    Usage(RunIdArgs),
    /// Print a run's change as a patch, also while the run is going
    Diff(diff::Args),
    /// Apply a finished run's change to the working copy, unless it would overwrite your edits
    Apply(apply::Args),
    /// Stop a run and every process that it started
    ForceStop(RunIdArgs),
    /// Retry a failed or stopped run, without repeating what it finished
    Resume(Box<resume::Args>),
    /// List the checkpoints from which a run can be resumed
    Checkpoints(checkpoints::Args),
    /// Delete a finished run's snapshots and secrets, so that it cannot be resumed
    DiscardWorkspace(RunIdArgs),
    /// Submit and follow a set of runs that merge in order
    #[command(subcommand)]
    Plan(plan::Command),
    /// Start runs on a schedule, or for labels and mentions on a forge
    #[command(subcommand)]
    Trigger(trigger::Command),
    /// Tell a webhook or Slack when runs end or need a person
    #[command(subcommand)]
    Notify(notify::Command),
    /// Show and verify the signed receipts of deliveries
    #[command(subcommand)]
    Receipt(receipt::Command),
    /// Check a change for new linter findings, edits to protected files, and its size
    Gate(gate::Args),
    /// Simulate a graph with scripted answers, without agents or a target
    Simulate(simulate::Args),
    /// Check, draw and expand graphs
    #[command(subcommand)]
    Graph(graph::Command),
    /// List and show the built-in graphs
    #[command(subcommand)]
    Template(template::Command),
    /// Test an adapter for another agent CLI, or print the contract for adapters
    #[command(subcommand)]
    Adapter(adapter::Command),
    /// Serve a target, or manage the targets that this machine knows
    #[command(subcommand)]
    Target(target::Command),
    /// Show whom a target takes you for, and what you may do
    Whoami(TargetArgs),
    /// List and remove a target's users
    #[command(subcommand)]
    User(user::Command),
    /// Give rights to the groups of your identity provider
    #[command(subcommand)]
    Group(group::Command),
    /// Let CI jobs sign in with their id tokens, and no stored secret
    #[command(subcommand)]
    Trust(trust::Command),
    /// Manage a target's API keys
    #[command(subcommand)]
    Key(key::Command),
    /// Manage stored secrets, on this machine or on a target
    #[command(subcommand)]
    Connection(connection::Command),
    /// Manage stored graphs and plans, on this machine or on a target
    #[command(subcommand)]
    Profile(profile::Command),
    /// Create and list a target's teams, and set their limits
    #[command(subcommand)]
    Team(team::Command),
    /// List a target's servers
    #[command(subcommand)]
    Server(server::Command),
    /// Show what a target's runs have cost, by team, user, repository, model or day
    Spend(spend::Args),
    /// List and clear the cache of prepared environments, on this machine or on a target
    #[command(subcommand)]
    Cache(cache::Command),
    /// Show a target's audit log: who did what, and who was refused
    Audit(audit::Args),
    /// Check this machine, a target's API key and this repository's gates, and say how to fix each
    /// problem
    Doctor(doctor::Args),
    /// Call one JSON-RPC method, and print its result or its events
    Api(api::Args),
    /// Install skills that teach coding agents to design, plan and start runs
    #[command(subcommand)]
    Skills(skills::Command),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the version
    Version,
    // Runs the controller of the local run in this directory. Only the CLI itself starts it.
    #[command(name = local::CONTROL_SUBCOMMAND, hide = true)]
    Control {
        #[arg(value_name = "FOLDER")]
        directory: PathBuf,
    },
}

impl Cli {
    pub fn execute(self) -> anyhow::Result<()> {
        let output = Output::new(self.json, self.text);
        let future: CommandFuture = match self.command {
            // These commands are synchronous, and start no runtime.
            Command::Completions { shell } => return print_completions(shell),
            Command::Graph(command) => return command.execute(output),
            Command::Init(args) => return args.execute(output),
            Command::Simulate(args) => return args.execute(output),
            Command::Skills(command) => return command.execute(output),
            Command::Template(command) => return command.execute(output),
            Command::Version => return print_version(),

            Command::Adapter(command) => Box::pin(command.execute(output)),
            Command::Api(args) => Box::pin(args.execute()),
            Command::Apply(args) => Box::pin(args.execute(output)),
            Command::Approve(args) => Box::pin(args.execute(output)),
            Command::Attach(args) => Box::pin(args.execute(output)),
            Command::Audit(args) => Box::pin(args.execute(output)),
            Command::Cache(command) => Box::pin(command.execute(output)),
            Command::Checkpoints(args) => Box::pin(args.execute(output)),
            Command::Connection(command) => Box::pin(command.execute(output)),
            Command::Continue(args) => Box::pin(args.execute(output)),
            Command::Control { directory } => Box::pin(local::run_controller(directory)),
            Command::Deliver(args) => Box::pin(args.execute(output)),
            Command::Diff(args) => Box::pin(diff::execute(args, output)),
            Command::DiscardWorkspace(run) => Box::pin(discard_workspace::execute(run, output)),
            Command::Doctor(args) => Box::pin(args.execute(output)),
            Command::ForceStop(run) => Box::pin(force_stop::execute(run, output)),
            Command::Gate(args) => Box::pin(args.execute(output)),
            Command::Group(command) => Box::pin(command.execute(output)),
            Command::Inbox(location) => Box::pin(inbox::list(location, output)),
            Command::Key(command) => Box::pin(command.execute(output)),
            Command::List(args) => Box::pin(args.execute(output)),
            Command::Logs(args) => Box::pin(args.execute(output)),
            Command::Notify(command) => Box::pin(command.execute(output)),
            Command::Plan(command) => Box::pin(command.execute(output)),
            Command::Profile(command) => Box::pin(command.execute(output)),
            Command::Receipt(command) => Box::pin(command.execute(output)),
            Command::Reject(args) => Box::pin(args.execute(output)),
            Command::Resume(args) => Box::pin(args.execute(output)),
            Command::Run(args) => Box::pin(args.execute(output)),
            Command::Server(command) => Box::pin(command.execute(output)),
            Command::Spend(args) => Box::pin(args.execute(output)),
            Command::Status(run) => Box::pin(status::execute(run, output)),
            Command::Steer(args) => Box::pin(args.execute(output)),
            Command::Target(command) => Box::pin(command.execute(output)),
            Command::Team(command) => Box::pin(command.execute(output)),
            Command::Trigger(command) => Box::pin(command.execute(output)),
            Command::Trust(command) => Box::pin(command.execute(output)),
            Command::Ui(args) => Box::pin(args.execute(output)),
            Command::Usage(run) => Box::pin(usage::execute(run, output)),
            Command::User(command) => Box::pin(command.execute(output)),
            Command::Watch(args) => Box::pin(args.execute(output)),
            Command::Whoami(target) => Box::pin(whoami::execute(target, output)),
        };
        block_on(future)
    }
}

fn block_on(future: CommandFuture) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?;
    let result = runtime.block_on(future);
    runtime.shutdown_background();
    result
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "zeroshot", &mut script);
    output::print_line(String::from_utf8_lossy(&script).trim_end())
}

fn print_version() -> anyhow::Result<()> {
    output::print_line(format_args!("zeroshot {}", env!("CARGO_PKG_VERSION")))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Flags name the flags and groups that they conflict with in strings, which the compiler
    /// cannot check.
    #[test]
    fn the_command_tree_is_consistent() {
        Cli::command().debug_assert();
    }
}
