//! Finds out before the first node whether the run could deliver, so that no work ends in a 403.

use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::Value;
use zeroshot_ledger::Abort;
use zeroshot_protocol::discussion::Discussion;
use zeroshot_protocol::graph::{Delivery, Executable};

use super::RunExecutor;
use super::branch::may_pass;
use crate::halt::Halt;
use crate::task::check_place;
use zeroshot_forge::TransientError;

/// Git LFS's own switch for checking out pointers in place of files.
const POINTERS_WILL_DO: &str = "GIT_LFS_SKIP_SMUDGE";
const TRIES: u32 = 4;
/// The run holds its place meanwhile.
const MAX_DELAY: Duration = Duration::from_secs(120);

impl RunExecutor {
    /// The repository must exist.
    pub(in crate::site) async fn check_delivery(&self) -> Result<(), Halt> {
        let Some((node, delivery)) = self
            .brief
            .nodes
            .values()
            .find_map(|node| Some((node, node.worker.delivery()?)))
        else {
            return Ok(());
        };
        let mut checked = self.check_rights(node, delivery).await;
        for tried in 1..TRIES {
            let later = checked
                .as_ref()
                .err()
                .and_then(|error| error.downcast_ref::<TransientError>());
            let Some(later) = later.filter(|later| later.not_before <= MAX_DELAY) else {
                break;
            };
            let pause = later
                .not_before
                .max(self.runner.limits.check_grace * tried / 12)
                .min(MAX_DELAY);
            self.feed
                .warn(format!("Waiting {}s, because {later}.", pause.as_secs()))
                .await;
            tokio::time::sleep(pause).await;
            checked = self.check_rights(node, delivery).await;
        }
        checked.context("the run could not deliver its work; mend this and resume, or deliver in another way").map_err(Halt::because(Abort::DeliveryUnavailable))
    }

    async fn check_rights(&self, node: &Executable, delivery: Delivery) -> anyhow::Result<()> {
        let (source, remote) = self
            .brief
            .source
            .as_ref()
            .zip(self.remote.as_ref())
            .context("it has no source")?;
        if delivery == Delivery::Comment {
            let binding = node.input_bindings.iter().find(|binding| {
                binding
                    .target
                    .first()
                    .is_some_and(|name| name.as_str() == "url")
            });
            let url = binding
                .and_then(|binding| binding.value.path.find(&self.brief.input))
                .and_then(Value::as_str);
            let (discussion, forge): (Discussion, _) =
                (url.unwrap_or_default().parse()?, self.forge().await?);
            check_place(forge, &discussion)?;
            forge.comments(&discussion).await?;
            return forge.check_right_to_comment(&discussion).await;
        }
        let filtered = self
            .repository
            .filtered_files(&source.revision, None)
            .await?;
        if let Some(file) = filtered
            .iter()
            .find(|file| file.is_in_lfs)
            .map(|file| &file.path)
        {
            ensure!(
                self.brief
                    .environment
                    .variables
                    .contains_key(POINTERS_WILL_DO),
                "the repository keeps files such as {file} in Git LFS, which a run sees as pointers and cannot change. \
                 If the task needs none of them, set {POINTERS_WILL_DO} among the `variables` of its `--environment`"
            );
        }
        let rehearsed = self
            .repository
            .rehearse_push(remote, &format!("zeroshot/{}", self.brief.run))
            .await;
        rehearsed
            .map_err(may_pass)
            .with_context(|| format!("its credentials may not push to {}", remote.address))?;
        if delivery != Delivery::Push {
            self.fetch_target(remote, &source.branch, None).await?;
            let forge = self.forge().await?;
            forge
                .check_rights(&source.branch, matches!(delivery, Delivery::Merge(_)))
                .await?;
            forge
                .required_checks(&source.branch)
                .await
                .with_context(|| format!("cannot read the branch {}", source.branch))?;
            forge
                .checks(&source.revision, None)
                .await
                .context("the token may not read checks and statuses")?;
        }
        Ok(())
    }
}
