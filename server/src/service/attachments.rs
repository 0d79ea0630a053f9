//! Takes the parts of attachments, and checks that a submission has all of its own.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use zeroshot_executor::ExecutorFactory;
use zeroshot_protocol::api::AttachmentUpload;
use zeroshot_protocol::attachments::{
    Attachment, MAX_ATTACHMENTS, MAX_PART_BYTES, MAX_TOTAL_BYTES, UploadPart, UploadedPart,
};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::ids::{ObjectId, RunId};

use super::errors::invalid;
use super::state::Service;
use crate::auth::{Authorized, Caller};

/// The limit on a team's parts whose runs have not been submitted.
const MAX_WAITING_BYTES: i64 = 1 << 30;
const MAX_PARTS: usize = 1000;

impl Service {
    pub async fn upload_part(
        self: Arc<Self>,
        caller: Authorized<AttachmentUpload>,
        UploadPart { run_id, data }: UploadPart,
    ) -> Result<UploadedPart, Error> {
        let bytes = STANDARD.decode(data);
        let bytes = bytes.map_err(|cause| invalid(format!("`data` is not base64: {cause}")))?;
        if !(1..=MAX_PART_BYTES).contains(&bytes.len()) {
            return Err(invalid("a part must have from 1 byte to 1 MiB"));
        }
        let team = caller.team();
        let sizes = self.store.upload_sizes(team, &run_id).await?;
        let id = ObjectId::of_content(&bytes);
        let total_bytes = sizes.values().sum::<u64>() + bytes.len() as u64;
        if !sizes.contains_key(&id) && (total_bytes > MAX_TOTAL_BYTES || sizes.len() >= MAX_PARTS) {
            return Err(too_large());
        }
        // The submission writes all parts once more.
        let space = self.machine.check_space_for(total_bytes);
        space.map_err(|cause| Error::new(Code::RunnerUnavailable, cause))?;
        let stored = self
            .store
            .put_upload((team, &run_id), &id, &bytes, MAX_WAITING_BYTES);
        if !stored.await? {
            return Err(invalid(
                "the team has 1 GiB of attachments whose runs were never submitted; they are \
                 deleted after an hour, so try again then",
            ));
        }
        Ok(UploadedPart { id })
    }

    pub(super) async fn check_attachments(
        &self,
        caller: &Caller,
        run_id: &RunId,
        attachments: &[Attachment],
        held_out: &[ObjectId],
    ) -> Result<(), Error> {
        if attachments.is_empty() && held_out.is_empty() {
            return Ok(());
        }
        let part_count: usize = attachments.iter().map(|one| one.parts.len()).sum();
        if attachments.len() > MAX_ATTACHMENTS || part_count + held_out.len() > MAX_PARTS {
            return Err(too_large());
        }
        let sizes = self.store.upload_sizes(caller.team(), run_id).await?;
        let mut names = BTreeSet::new();
        let size_of = |name: &str, parts: &[ObjectId]| {
            let bytes: Option<u64> = parts.iter().map(|part| sizes.get(part)).sum();
            bytes.ok_or_else(|| {
                invalid(format!(
                    "a part of {name} was not uploaded for this `runId` in the last hour; upload \
                     it again"
                ))
            })
        };
        let mut total_bytes = size_of("`heldOut`", held_out)?;
        for Attachment { name, parts } in attachments {
            if !names.insert(name) {
                return Err(invalid(format!(
                    "two attachments are named {name}; rename one"
                )));
            }
            total_bytes += size_of(name.as_str(), parts)?;
        }
        if total_bytes > MAX_TOTAL_BYTES {
            return Err(too_large());
        }
        Ok(())
    }
}

fn too_large() -> Error {
    invalid(format!(
        "a run may have {MAX_ATTACHMENTS} attachments in {MAX_PARTS} parts, of 100 MiB in all; \
         attach less"
    ))
}
