//! Carries out a run's turns: sandboxes, Git workspaces, agent harnesses and delivery.
//!
//! Nothing here decides or stores anything. All that happens is reported as `ExecutorEvent`, and every
//! turn can be asked for twice: the second time finds the process that the first one started.

mod audition;
mod feed;
mod halt;
mod job;
mod remote;
mod site;
mod task;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
pub use audition::{AdapterCheck, Finding};
pub use feed::ExecutorEvent;
pub use remote::find_tip;
pub use site::{
    PackStore, PullRequestMetadata, Retain, RunExecutor, RunSpec, SEED_PATCH, TurnRequest,
};
pub use task::resolve_task;
use zeroshot_agents::AgentRegistry;
use zeroshot_git::{LocalCheckout, patterns};
use zeroshot_host::{folders, orphans};
use zeroshot_protocol::graph::Graph;
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::plan::{Binding, RuntimePlan};
use zeroshot_protocol::unsupported::Unsupported;
use zeroshot_sandbox::{DockerSettings, Unavailable};

use crate::job::Suspects;
use zeroshot_git::Mirrors;
use zeroshot_host::disk::Disk;
use zeroshot_sandbox::Sandbox;
use zeroshot_sandbox::output::Watcher;

pub struct Settings {
    /// An absolute path. Mirrors and the folders of runs go under it.
    pub storage: PathBuf,
    /// `None` runs nodes as plain processes.
    pub docker: Option<DockerSettings>,
    /// The certificate authorities for Git over HTTPS.
    pub git_ca: Option<PathBuf>,
    pub limits: Limits,
    pub agent_registry: AgentRegistry,
    pub local: Option<Local>,
}

/// Runs are the user's own, on their machine.
pub struct Local {
    /// Without it, they have workspaces as on a target.
    pub folder: Option<LocalCheckout>,
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// For each hook.
    pub hook: Duration,
    /// For an agent that writes nothing.
    pub silence: Duration,
    /// For waiting on a model's provider, the Docker engine or disk space.
    pub park: Duration,
    /// For each visit to a delivery.
    pub delivery: Duration,
    /// For CI to show itself after a push.
    pub check_grace: Duration,
}

/// What all runs on this machine share.
pub struct ExecutorFactory {
    pub agent_registry: AgentRegistry,
    pub local: Option<Local>,
    storage: PathBuf,
    runs: PathBuf,
    snapshots: PathBuf,
    pub git_ca: Option<PathBuf>,
    limits: Limits,
    sandbox: Sandbox,
    disk: Disk,
    suspects: Suspects,
    mirrors: Mirrors,
    watcher: Arc<Watcher>,
}

impl ExecutorFactory {
    pub async fn new(settings: Settings) -> anyhow::Result<Self> {
        let [runs, snapshots, mirrors] =
            ["runs", "snapshots", "mirrors"].map(|name| settings.storage.join(name));
        [&runs, &snapshots, &mirrors]
            .into_iter()
            .try_for_each(|folder| folders::create_private(folder))?;
        let sandbox = Sandbox::new(settings.docker, settings.local.is_some());
        if let Some(docker) = sandbox.docker()
            && let Err(error) = docker.host_paths().await
            && !error.is::<Unavailable>()
        {
            return Err(error);
        }
        Ok(Self {
            agent_registry: settings.agent_registry,
            local: settings.local,
            storage: settings.storage.clone(),
            runs,
            snapshots,
            git_ca: settings.git_ca,
            limits: settings.limits,
            sandbox,
            disk: Disk::new(&settings.storage).context("cannot write to the storage")?,
            suspects: Suspects::default(),
            mirrors: Mirrors::new(mirrors),
            watcher: Watcher::new()
                .context("cannot watch files; raise fs.inotify.max_user_instances")?,
        })
    }

    /// Git commands of a server that was killed would race with ours. The caller must hold the storage's lock.
    pub async fn end_strays(&self) {
        orphans::end(orphans::GIT, &self.storage).await;
    }

    /// Removes all that the store can replace, once no run is going.
    pub async fn vacate(&self) -> anyhow::Result<()> {
        self.disk.give_up_reserve();
        folders::remove(self.snapshots.clone()).await?;
        folders::remove(self.storage.join("mirrors")).await
    }

    /// Must be polled for as long as runs are carried out.
    pub async fn keep_watch(&self) -> std::convert::Infallible {
        self.disk.keep_watch().await
    }

    /// The runs that have a folder or a container of this server's.
    pub async fn present_runs(&self) -> anyhow::Result<BTreeSet<RunId>> {
        let mut runs = runs_in(&self.runs)?;
        if let Some(docker) = self.sandbox.docker() {
            runs.extend(docker.present_runs().await?);
        }
        Ok(runs)
    }

    /// Ends all that a run started here, and removes all but its snapshots.
    pub async fn clear(&self, run: &RunId) -> anyhow::Result<()> {
        self.suspects.forget(run);
        let folder = self.runs.join(run.as_str());
        let stopped = self.sandbox.clear(run, folder.join("jobs")).await;
        folders::remove(folder).await?;
        stopped.context("cannot remove the run's containers")
    }

    pub async fn remove_snapshots(&self, run: &RunId) -> anyhow::Result<()> {
        folders::remove(self.snapshots.join(run.as_str())).await
    }

    pub fn snapshotted_runs(&self) -> anyhow::Result<BTreeSet<RunId>> {
        runs_in(&self.snapshots)
    }

    /// Removes the mirrors that no run has used for `age`, and that no snapshot borrows from. The
    /// rest are compacted.
    pub async fn expire_mirrors(&self, age: Duration) -> anyhow::Result<()> {
        self.mirrors.expire(age, &self.snapshots).await?;
        self.mirrors.compact().await
    }

    /// Removes the images made here that no run has used for `age`.
    pub async fn expire_images(&self, age: Duration) -> anyhow::Result<()> {
        match self.sandbox.docker() {
            Some(docker) => docker.expire_images(age).await,
            None => Ok(()),
        }
    }

    pub fn has_room(&self) -> bool {
        self.disk.check_room().is_ok()
    }

    /// Fails unless so much can be written to the storage without filling it.
    pub fn check_room_for(&self, bytes: u64) -> anyhow::Result<()> {
        self.disk.check_room_for(bytes)
    }

    /// Whether a run could start now.
    pub async fn check(&self) -> Result<(), Unavailable> {
        self.sandbox.check().await
    }
}

fn runs_in(folder: &Path) -> anyhow::Result<BTreeSet<RunId>> {
    let entries = std::fs::read_dir(folder)?.flatten();
    Ok(entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect())
}

/// Refuses, before anything starts, what would fail when the run got there.
pub fn check_support(
    graph: &Graph,
    plan: &RuntimePlan,
    has_source: bool,
) -> Result<(), Unsupported> {
    for (key, patterns) in [
        ("keepIgnored", &plan.keep_ignored),
        ("deliverIgnored", &plan.deliver_ignored),
    ] {
        patterns::matcher(patterns.as_deref().unwrap_or_default()).map_err(|fault| {
            Unsupported {
                subject: format!("`{key}`"),
                problem: format!("{fault:#}"),
            }
        })?;
    }
    for node in graph.executables() {
        let problem = match (plan.nodes.get(&node.name), node.worker.delivery()) {
            (Some(Binding::Constraints(constraints)), _) => {
                match zeroshot_constraints::check_patterns(constraints) {
                    Err(fault) => format!("{fault:#}"),
                    Ok(()) => continue,
                }
            }
            (_, Some(_)) if !has_source => {
                "delivers, and the run has no source; give it one, or use `--delivery none`".into()
            }
            _ => continue,
        };
        return Err(Unsupported {
            subject: format!("node `{}`", node.name),
            problem,
        });
    }
    Ok(())
}
