//! Returns the change that a finished run made, for users who apply it themselves.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use zeroshot_ledger::Patch;
use zeroshot_protocol::api::RunDiff;
use zeroshot_protocol::delivery::{Diff, DiffParams};
use zeroshot_protocol::error::{Code, Error};

use super::errors::invalid;
use super::state::Service;
use crate::auth::Authorized;

impl Service {
    pub async fn diff(
        self: Arc<Self>,
        caller: Authorized<RunDiff>,
        DiffParams { run_id, part }: DiffParams,
    ) -> Result<Diff, Error> {
        let run = self.find_run(&caller, &run_id).await?;
        if !run.summary.run.status.is_finished() {
            return Err(invalid(
                "the run has not finished; wait for it, or stop it with `force-stop`",
            ));
        }
        let Patch { id, base, tree } = self.store.patch(run.number).await?.ok_or_else(|| {
            Error::new(
                Code::NotFound,
                "no change was recorded for the run; its log says why",
            )
        })?;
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
}
