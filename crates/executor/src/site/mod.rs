//! One run's place on this machine: its folders, its jobs, and what they are given.
//!
//! ```text
//! workspace/      where steps work, unless that is the user's folder
//! copies/NAME/    where a verifier, a trial or a linter works
//! homes/ID/       a conversation's state
//! jobs/NAME/      a process's input and raw output
//! tools/          $ZEROSHOT_TOOLS
//! sealed-tools/   the same for verifiers
//! private/        the engine's indexes, copies of small ignored files, and an SSH key while Git needs it
//! ```

mod agent;
mod booth;
mod constraints;
mod delivery;
mod gate;
mod hooks;
mod ignored;
mod local_workspace;
mod patience;
mod prepare;
mod review_context;
mod script;
mod snapshot;
mod survey;
mod turn;
mod users_folder;
mod workspace;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::{Mutex, OnceCell, mpsc};
use tokio_util::sync::CancellationToken;
use zeroshot_ledger::{Fact, TurnId, WorkspaceState};
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::ids::{ExecutionId, ObjectId, RunId};
use zeroshot_protocol::plan::{Connections, RuntimePlan};
use zeroshot_protocol::source::Source;

use zeroshot_protocol::submission::{Environment, Secrets};
use zeroshot_protocol::text::{Label, Name};

pub use self::delivery::PullRequestMetadata;
pub use self::local_workspace::SEED_PATCH;
pub use self::turn::TurnRequest;
pub use self::workspace::PackStore;
use crate::ExecutorFactory;
use crate::feed::{EventSink, ExecutorEvent};
use crate::halt::Halt;
use zeroshot_forge::Forge;
use zeroshot_git::{MirrorGuard, Remote, Repository};
use zeroshot_host::folders;
use zeroshot_redact::{Redactor, SecretScanner, proxy_passwords, secrets_of};
use zeroshot_sandbox::job::{Job, Role};
use zeroshot_workspace::copies::Copies;
use zeroshot_workspace::ignored::Author;

const MAX_NAMED_FILES: usize = 50;

/// All that the runner needs to know of a run.
pub struct RunSpec {
    pub run: RunId,
    /// The run whose branch and comment it has: itself, or one that it continues.
    pub branch_of: RunId,
    pub team: Name,
    /// The name of the key that submitted the task, whoever has resumed it since.
    pub submitter: Label,
    /// The submitter's accounts on the forge, beside the one that has their name.
    pub forge_users: Vec<Label>,
    pub title: Label,
    pub nodes: HashMap<Name, Executable>,
    pub plan: RuntimePlan,
    pub input: serde_json::Value,
    pub environment: Environment,
    pub source: Option<Source>,
    pub secrets: Secrets,
}

/// What later turns need of one that has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Retain {
    Nothing,
    /// Its conversation's.
    Home,
    /// That, and the copy in which it worked.
    Copy,
}

pub struct RunExecutor {
    runner: Arc<ExecutorFactory>,
    brief: RunSpec,
    folder: PathBuf,
    repository: Repository,
    _mirror: Option<MirrorGuard>,
    remote: Option<Remote>,
    access: Option<zeroshot_forge::ForgeAccess>,
    forge: OnceCell<Box<dyn Forge>>,
    copies: Copies,
    feed: EventSink,
    scanner: SecretScanner,
    /// The latest snapshot. It is held from taking one until that is reported, to keep their order.
    latest: Mutex<Option<ObjectId>>,
    /// The executions that are writing to the workspace now.
    writers: parking_lot::Mutex<HashMap<ExecutionId, Author>>,
    vault: Box<dyn PackStore>,
    ending: CancellationToken,
}

impl RunExecutor {
    pub fn new(
        runner: Arc<ExecutorFactory>,
        brief: RunSpec,
        workspace_state: Option<&WorkspaceState>,
        vault: Box<dyn PackStore>,
        progress: mpsc::Sender<ExecutorEvent>,
    ) -> anyhow::Result<Self> {
        let folder = runner.runs.join(brief.run.as_str());
        let address = brief.source.as_ref().map(Source::address).transpose()?;
        let users_folder = runner
            .local
            .as_ref()
            .and_then(|local| local.folder.as_ref());
        let users = users_folder.and_then(|folder| folder.git.clone());
        let mirror = address
            .as_ref()
            .filter(|_| users.is_none())
            .map(|address| runner.mirrors.folder(&brief.team, address));
        let mut secrets = secrets_of(&brief.secrets);
        secrets.extend(runner.local.iter().flat_map(|_| proxy_passwords()));
        let hold = mirror.as_deref().map(|mirror| runner.mirrors.hold(mirror));
        let mut repository = Repository::new(
            runner.snapshots.join(brief.run.as_str()),
            brief
                .source
                .clone()
                .zip(mirror.or(users.map(|[_, common]| common))),
        );
        repository.users_settings = users_folder.map(|folder| folder.settings.clone());
        repository
            .move_base(workspace_state.and_then(|workspace_state| workspace_state.base.clone()));
        let access = address.map(|address| zeroshot_forge::ForgeAccess {
            address,
            credentials: brief.secrets.git.clone(),
            authorities: runner.git_ca.clone(),
        });
        Ok(Self {
            _mirror: hold,
            repository,
            forge: OnceCell::new(),
            remote: access
                .as_ref()
                .map(|access| crate::remote::git_remote(access, folder.join("private"))),
            access,
            copies: Copies::new(folder.join("copies"), runner.sandbox.other_user()),
            feed: EventSink::new(progress, Redactor::new(&secrets)?),
            scanner: SecretScanner::new(secrets)?,
            latest: Mutex::new(workspace_state.map(|workspace_state| workspace_state.tree.clone())),
            writers: Default::default(),
            vault,
            ending: CancellationToken::new(),
            runner,
            brief,
            folder,
        })
    }

    /// Says that the run's result is known, which cancels its preparation.
    pub fn hurry(&self) {
        self.ending.cancel();
    }

    /// Says that the run's log is full.
    pub fn mute(&self) {
        self.feed
            .is_muted
            .store(true, std::sync::atomic::Ordering::Relaxed);
    }

    /// Removes what a turn used, once its outcome is committed. Its copy is free for the next
    /// verifier when this returns, and the future does the rest.
    pub fn release(
        self: Arc<Self>,
        turn: TurnId,
        conversation: ExecutionId,
        need: Retain,
    ) -> impl Future<Output = anyhow::Result<()>> {
        let name = conversation.to_string();
        let remains = (need != Retain::Copy)
            .then(|| self.copies.retire(&name))
            .flatten();
        async move {
            let (part, services) = (format!("{turn}."), booth::services_of(turn.execution));
            let mut jobs = self.jobs();
            jobs.retain(|job| job.starts_with(&part) || need != Retain::Copy && *job == services);
            for job in [turn.to_string()].into_iter().chain(jobs) {
                self.remove_job(&job).await?;
            }
            for folder in remains
                .into_iter()
                .chain((need == Retain::Nothing).then(|| self.home(&name)))
            {
                folders::remove(folder).await?;
            }
            Ok(())
        }
    }

    /// Ends all that the run started, and reports `CleanedUp`. A run keeps its result even if
    /// something of it cannot be removed yet. It waits for room to store the run's change, until `stop`.
    pub async fn clear(&self, workspace_state: Option<WorkspaceState>, stop: &CancellationToken) {
        if let Err(error) = self.clear_earlier().await {
            self.feed
                .warn(format!("Cleaning up must wait: {error:#}"))
                .await;
        }
        self.repair_editable_installs().await;
        let storing = || async { Ok(self.store_patch(workspace_state.clone()).await?) };
        let patch = match self.retry_until(stop, storing).await {
            Ok(patch) => patch,
            Err(Halt { cause: error, .. }) => {
                self.feed
                    .warn(format!(
                        "`zeroshot diff` will have nothing to show: {error:#}"
                    ))
                    .await;
                None
            }
        };
        self.feed.tell(Fact::CleanedUp { patch }).await;
    }

    async fn clear_earlier(&self) -> anyhow::Result<()> {
        if self.folder.exists() {
            self.runner.clear(&self.brief.run).await
        } else {
            Ok(())
        }
    }

    fn jobs(&self) -> Vec<String> {
        let folders = self
            .folder
            .join("jobs")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten();
        folders
            .flat_map(|job| job.file_name().into_string())
            .collect()
    }

    async fn remove_job(&self, name: &str) -> anyhow::Result<()> {
        let folder = self.folder.join("jobs").join(name);
        self.runner
            .sandbox
            .remove(&self.brief.run, name, &folder)
            .await?;
        folders::remove(folder).await
    }

    /// A job in the run's workspace, with a home named after it.
    fn job(&self, role: Role, name: String, image: Option<String>) -> Job {
        let run_has_startup = self.brief.environment.startup.is_some();
        Job {
            run: self.brief.run.clone(),
            role,
            folder: self.folder.join("jobs").join(&name),
            workspace: self.workspace(),
            home: self.home(&name),
            tools: self.tools(),
            objects: self.repository.object_stores(),
            image,
            size: self.brief.plan.size,
            run_has_startup,
            services: (role == Role::Node && run_has_startup).then(|| Role::Startup.name().into()),
            name,
        }
    }

    /// The run's public variables, and the secrets that `connections` declares.
    fn environment(&self, connections: &Connections) -> BTreeMap<String, String> {
        let public = self
            .brief
            .environment
            .variables
            .iter()
            .map(|(name, value)| (name, value.as_str()));
        let secret = connections.fields().filter_map(|(key, name)| {
            Some((
                name,
                self.brief.secrets.connections.get(key)?.get(name)?.expose(),
            ))
        });
        let given = public
            .chain(secret)
            .map(|(name, value)| (name.as_str(), value));
        // A local run has the user's.
        let language = self.runner.local.is_none().then_some(("LANG", "C.UTF-8"));
        let all = language.into_iter().chain(given);
        all.map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect()
    }

    /// Makes a folder that jobs can write to, unless it is there.
    async fn provide(&self, folder: PathBuf) -> anyhow::Result<()> {
        if folder.exists() {
            return Ok(());
        }
        folders::create_private(&folder)?;
        folders::chown_recursive(folder, self.runner.sandbox.other_user()).await
    }

    fn workspace(&self) -> PathBuf {
        self.users_folder()
            .map_or_else(|| self.own_workspace(), |folder| folder.path.clone())
    }

    /// The only one that may be cleared or reset.
    fn own_workspace(&self) -> PathBuf {
        self.folder.join("workspace")
    }

    fn index(&self) -> PathBuf {
        self.folder.join("private/workspace")
    }

    fn tools(&self) -> PathBuf {
        self.folder.join("tools")
    }

    fn home(&self, name: &str) -> PathBuf {
        self.folder.join("homes").join(name)
    }
}

fn listed(files: impl IntoIterator<Item: ToString>) -> String {
    let mut names: Vec<_> = files.into_iter().map(|file| file.to_string()).collect();
    names.sort();
    let more = names.split_off(names.len().min(MAX_NAMED_FILES)).len();
    names.extend((more > 0).then(|| format!("and {more} more")));
    names.join(", ")
}

fn listed_paths<'a>(files: impl IntoIterator<Item = &'a PathBuf>) -> String {
    listed(files.into_iter().map(|file| file.display()))
}
