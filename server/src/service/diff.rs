//! Returns the change that a run has made, for people to read or apply.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use zeroshot_ledger::Patch;
use zeroshot_protocol::api::{RunDiff, RunSummary};
use zeroshot_protocol::delivery::{Diff, DiffParams};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::status::State;
use zeroshot_store::{Command, StoredRun};

use super::commands::CommandOutcome;
use super::errors::invalid;
use super::state::Service;
use crate::auth::Authorized;

impl Service {
    pub async fn diff(
        self: Arc<Self>,
        caller: Authorized<RunDiff>,
        DiffParams { run_id, part, tree }: DiffParams,
    ) -> Result<Diff, Error> {
        let run = self.find_run(&caller, &run_id).await?;
        let Patch { id, base, tree } = match tree {
            Some(tree) => self.patch_of_tree(&run, &tree).await?,
            None => self.latest_patch(&run).await?,
        };
        let bytes = match &id {
            Some(id) => {
                let lineage = self.store.lineage(run.number).await?;
                self.store.pack_part(&lineage, id, part.into()).await?
            }
            None => None,
        };
        // This is checked after the read, so that a discard in between is not mistaken for the end
        // of the patch.
        if bytes.is_none() && id.is_some() && self.store.is_discarded(run.number).await? {
            return Err(Error::new(
                Code::Gone,
                "the run's workspace was discarded, by hand or by age",
            ));
        }
        Ok(Diff {
            base,
            tree,
            bytes: STANDARD.encode(bytes.unwrap_or_default()),
        })
    }

    async fn patch_of_tree(&self, run: &StoredRun, tree: &ObjectId) -> Result<Patch, Error> {
        let mut patches = self.store.interim_patches(run.number).await?;
        patches.extend(self.store.patch(run.number).await?);
        patches
            .into_iter()
            .rfind(|patch| patch.tree == *tree)
            .ok_or_else(|| {
                let message =
                    format!("no change is stored for the tree {tree}; leave the tree out");
                Error::new(Code::NotFound, message)
            })
    }

    async fn latest_patch(&self, run: &StoredRun) -> Result<Patch, Error> {
        let RunSummary { requests, .. } = &run.summary;
        // What a person reads while the run waits must be what their verdict is about.
        if let Some(tree) = requests
            .iter()
            .rev()
            .find_map(|request| request.tree.as_ref())
        {
            return self.patch_of_tree(run, tree).await;
        }
        let patch = match run.summary.run.status.state() {
            State::Queued => return Err(invalid("the run has not started; try again later")),
            State::Running
                if self.send_and_wait(run, &Command::Preview, None).await?
                    == CommandOutcome::Applied =>
            {
                self.store.interim_patches(run.number).await?.pop()
            }
            _ => self.store.patch(run.number).await?,
        };
        patch.ok_or_else(|| {
            Error::new(
                Code::NotFound,
                "no change was recorded for the run; its log says why",
            )
        })
    }
}
