//! Local runs. Each has a folder with a SQLite file, and while it goes on a controller.
//!
//! ```text
//! runs/ID/       zeroshot.sqlite, and the controller's socket and log. A resumed run's is a link to the first's
//! live/ID        marks a run whose controller must be running
//! keys/DIGEST    a link to the run that has a submission key
//! worktrees/ID/  for `--worktree`
//! ```

mod admission;
pub mod checkout;
mod controller;
pub mod logins;
pub mod python;

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use zeroshot_client::{self as client, Client};
use zeroshot_executor::SEED_PATCH;
use zeroshot_protocol::api::{
    Method, RunList, RunResume, RunSearch, RunSubmit, RunSummary, Runs, Search, SearchPage,
};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::keys::Scope;
use zeroshot_server::local::{self, SQLITE};

use self::controller::Controller;
pub use self::controller::{CONTROL, control};
use crate::registry;
use crate::targets::no_run;

const USUAL_PAGE: u32 = 50;

pub struct Local {
    root: PathBuf,
    /// A file from elsewhere, and the folder with a copy of it. Nothing in that is ever run.
    copy: Option<(PathBuf, TempDir)>,
    /// The folder of the controller that was last called.
    called: Mutex<Option<PathBuf>>,
}

impl Local {
    /// It starts again any controller that was killed.
    pub fn open() -> anyhow::Result<Self> {
        let named = std::env::var_os("ZEROSHOT_STATE_DIR").filter(|folder| !folder.is_empty());
        let root = named
            .map_or_else(
                || registry::user_folder("XDG_STATE_HOME", ".local/state"),
                |named| Ok(named.into()),
            )?
            .join("local");
        for inner in ["runs", "live", "keys"] {
            let created = DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(root.join(inner));
            created.with_context(|| {
                format!("cannot use {}; set ZEROSHOT_STATE_DIR", root.display())
            })?;
        }
        let local = Self {
            root: root.canonicalize()?,
            copy: None,
            called: Mutex::default(),
        };
        // One that cannot start is a fault only for a command about its run.
        local
            .live()?
            .iter()
            .for_each(|controller| _ = controller.start());
        Ok(local)
    }

    /// Whether any connection or profile may have been stored.
    pub fn has_shelves() -> bool {
        registry::config_folder().is_ok_and(|folder| folder.join(controller::SHELVES).exists())
    }

    pub fn of_copy(file: &Path) -> anyhow::Result<Self> {
        let folder = TempDir::new()?;
        let mut log = file.as_os_str().to_owned();
        log.push("-wal");
        fs::copy(file, folder.path().join(SQLITE))
            .with_context(|| format!("cannot read {}", file.display()))?;
        fs::set_permissions(
            folder.path().join(SQLITE),
            std::os::unix::fs::PermissionsExt::from_mode(0o600),
        )?;
        if Path::new(&log).exists() {
            fs::write(folder.path().join(format!("{SQLITE}-wal")), fs::read(log)?)?;
        }
        Ok(Self {
            root: folder.path().into(),
            copy: Some((file.into(), folder)),
            called: Mutex::default(),
        })
    }

    pub fn copied_file(&self) -> Option<&Path> {
        self.copy.as_ref().map(|(file, _)| &**file)
    }

    pub async fn connect(
        &self,
        method: &str,
        scope: Option<Scope>,
        params: &Value,
    ) -> Result<Client, client::Error> {
        let refused = |error: anyhow::Error| {
            client::Error::from(Error::new(Code::RunnerUnavailable, format!("{error:#}")))
        };
        if self.copy.is_some() {
            if scope.is_some_and(|scope| scope != Scope::RunsRead) {
                return Err(Error::new(Code::Forbidden, "a copied run can only be read").into());
            }
            return Client::over(
                controller::desk(&self.root, true)
                    .await
                    .map_err(refused)?
                    .connect(),
            )
            .await;
        }
        if scope == Some(Scope::Admin) {
            return Err(Error::new(
                Code::Forbidden,
                "only a target has keys and teams; name one with `--target`",
            )
            .into());
        }
        let Some(run) = params["runId"].as_str() else {
            return Client::over(
                controller::desk(&self.root.join("desk"), false)
                    .await
                    .map_err(refused)?
                    .connect(),
            )
            .await;
        };
        let controller = run
            .parse::<RunId>()
            .ok()
            .and_then(|_| self.controller(run))
            .ok_or_else(|| no_run(run))?;
        *self.called.lock() = Some(controller.folder.clone());
        if controller.dial().is_err() {
            let is_to_work = [RunSubmit::NAME, RunResume::NAME].contains(&method);
            if !is_to_work {
                let desk = controller::desk(&controller.folder, false)
                    .await
                    .map_err(refused)?;
                if !desk.has_work().await.map_err(refused)? {
                    return Client::over(desk.connect()).await;
                }
            }
            controller.start().map_err(refused)?;
        }
        let stream = controller.dial().and_then(tokio::net::UnixStream::from_std);
        Client::over(stream.map_err(|error| client::Error::Unreachable(error.to_string()))?).await
    }

    /// The answer to a call that is about all runs, and so to no one controller.
    pub async fn answer_for_all(
        &self,
        method: &str,
        params: Value,
    ) -> anyhow::Result<Option<Value>> {
        Ok(match method {
            RunList::NAME => {
                let mut runs: Vec<_> = self
                    .search(Search::default(), usize::MAX)
                    .await?
                    .into_iter()
                    .rev()
                    .map(|run| run.run)
                    .collect();
                runs.iter_mut()
                    .for_each(|run| _ = run.header.source.take_if(|source| !source.is_portable()));
                Some(json!(Runs { runs }))
            }
            RunSearch::NAME => {
                let search: Search = serde_json::from_value(params)?;
                let limit = search.limit.unwrap_or(USUAL_PAGE).max(1) as usize;
                let mut runs = self.search(search, limit + 1).await?;
                let next = (runs.len() > limit).then(|| runs[limit - 1].run.header.run_id.clone());
                runs.truncate(limit);
                Some(json!(SearchPage { runs, next }))
            }
            _ => None,
        })
    }

    /// Why a controller gives no answer.
    pub fn last_words(&self) -> String {
        let words = self
            .called
            .lock()
            .as_deref()
            .and_then(controller::last_words);
        format!(
            "the run's controller has ended{}",
            words.map(|words| format!(" ({words})")).unwrap_or_default()
        )
    }

    /// The user's folder in which the run works.
    pub fn folder_of(&self, run: &RunId) -> Option<PathBuf> {
        Some(
            self.controller(run.as_str())?
                .orders()
                .ok()?
                .working_folder()?
                .into(),
        )
    }

    /// Whether the run was started from a folder of the user's, and not from a named repository.
    pub fn is_from_folder(&self, run: &RunId) -> bool {
        let orders = self
            .controller(run.as_str())
            .and_then(|controller| controller.orders().ok());
        orders.is_some_and(|orders| orders.folder.is_some())
    }

    /// The file with the part of the run's change that came from the user's folder.
    pub fn seed_patch(&self, run: &RunId) -> Option<PathBuf> {
        Some(self.controller(run.as_str())?.folder.join(SEED_PATCH)).filter(|it| it.exists())
    }

    /// Newest first.
    async fn search(&self, search: Search, most: usize) -> anyhow::Result<Vec<RunSummary>> {
        let is_before = |id: &RunId| search.after.as_ref().is_none_or(|after| id < after);
        if let Some(file) = self.copied_file() {
            let runs = local::search(&self.root, &search)
                .await
                .with_context(|| format!("{} is no run's file", file.display()))?;
            return Ok(runs
                .into_iter()
                .filter(|run| is_before(&run.run.header.run_id))
                .take(most)
                .collect());
        }
        let fits = |id: &RunId| {
            search.id.as_ref().is_none_or(|part| {
                id.as_str().starts_with(part.as_str()) || id.as_str().ends_with(part.as_str())
            })
        };
        let mut runs = Vec::new();
        for id in self
            .ids("runs")?
            .into_iter()
            .rev()
            .filter(|id| is_before(id) && fits(id))
        {
            if runs.len() == most {
                break;
            }
            let folder = self.root.join("runs").join(id.as_str());
            match local::search(
                &folder,
                &Search {
                    id: Some(id),
                    ..search.clone()
                },
            )
            .await
            {
                Ok(found) => runs.extend(found),
                Err(error) => {
                    crate::failure::warn(format_args!("zeroshot: leaving out a run: {error:#}"))
                }
            }
        }
        Ok(runs)
    }

    fn controller(&self, run: &str) -> Option<Controller> {
        Some(Controller {
            folder: self.root.join("runs").join(run).canonicalize().ok()?,
        })
    }

    fn live(&self) -> anyhow::Result<Vec<Controller>> {
        Ok(self
            .ids("live")?
            .iter()
            .filter_map(|id| self.controller(id.as_str()))
            .collect())
    }

    fn ids(&self, folder: &str) -> anyhow::Result<BTreeSet<RunId>> {
        Ok(self
            .root
            .join(folder)
            .read_dir()?
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect())
    }
}
