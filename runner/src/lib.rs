//! Carries out a run's turns: sandboxes, Git workspaces, agent harnesses and delivery.
//!
//! Nothing here decides or stores anything. All that happens is reported as `Progress`, and every
//! turn can be asked for twice: the second time finds the process that the first one started.

mod feed;
mod folders;
mod git;
mod harness;
mod job;
mod redact;
mod sandbox;
mod site;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
pub use feed::Progress;
pub use git::list_refs;
pub use sandbox::{DockerSettings, SUPERVISE, Unavailable, docker_is_reachable, supervise};
pub use site::{Assignment, Brief, Site};
use zeroshot_protocol::graph::{Delivery, Graph};
use zeroshot_protocol::ledger::Abort;
use zeroshot_protocol::plan::{Binding, RuntimePlan};

use crate::git::Mirrors;
use crate::job::Watcher;
use crate::sandbox::Sandbox;

pub struct Settings {
    /// An absolute path. Mirrors and the folders of runs go under it.
    pub storage: PathBuf,
    /// `None` runs nodes as plain processes.
    pub docker: Option<DockerSettings>,
    /// The certificate authorities for Git over HTTPS.
    pub git_ca: Option<PathBuf>,
    /// How long each hook may take.
    pub hook_timeout: Duration,
}

/// What all runs on this machine share.
pub struct Runner {
    runs: PathBuf,
    git_ca: Option<PathBuf>,
    hook_timeout: Duration,
    sandbox: Sandbox,
    mirrors: Mirrors,
    watcher: Arc<Watcher>,
}

/// A part of a valid run that no runner can carry out yet.
#[derive(Debug, thiserror::Error)]
#[error("node `{node}` {problem}")]
pub struct Unsupported {
    node: String,
    problem: String,
}

/// Why a run cannot go on.
#[derive(Debug)]
struct Halt {
    reason: Abort,
    cause: anyhow::Error,
}

impl From<anyhow::Error> for Halt {
    fn from(cause: anyhow::Error) -> Self {
        Self::because(Abort::RuntimeFailed)(cause)
    }
}

impl Halt {
    /// Gives an error its reason, unless the Docker engine's absence is behind it.
    fn because(reason: Abort) -> impl Fn(anyhow::Error) -> Self {
        move |cause| match cause.is::<Unavailable>() {
            true => Self { reason: Abort::RunnerUnavailable, cause },
            false => Self { reason, cause },
        }
    }
}

impl Runner {
    pub fn new(settings: Settings) -> anyhow::Result<Self> {
        let mirrors = settings.storage.join("mirrors");
        folders::create_private(&mirrors)?;
        Ok(Self {
            runs: settings.storage.join("runs"),
            git_ca: settings.git_ca,
            hook_timeout: settings.hook_timeout,
            sandbox: Sandbox::new(settings.docker),
            mirrors: Mirrors::new(mirrors),
            watcher: Watcher::new()
                .context("cannot watch files; raise fs.inotify.max_user_instances")?,
        })
    }

    /// Whether a run could start now.
    pub async fn check(&self) -> Result<(), Unavailable> {
        self.sandbox.check().await
    }
}

/// Refuses, before anything starts, what would fail when the run got there.
pub fn check_support(graph: &Graph, plan: &RuntimePlan) -> Result<(), Unsupported> {
    for node in graph.executables() {
        let problem = match (plan.nodes.get(&node.name), node.worker.delivery()) {
            (Some(Binding::Agent(agent)), _) if harness::adapter(plan.lane_of(agent)).is_none() => {
                format!(
                    "uses {}; use claude/anthropic, claude/gateway, codex/openai or codex/gateway",
                    plan.lane_of(agent)
                )
            }
            (_, Some(delivery)) if delivery != Delivery::Push => {
                format!("uses {}; only push delivery is available, so pass `--push`", node.worker)
            }
            _ => continue,
        };
        return Err(Unsupported { node: node.name.to_string(), problem });
    }
    Ok(())
}
