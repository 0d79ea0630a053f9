//! From nothing to a workspace in which the first node can start.

use anyhow::Context;
use tokio_util::sync::CancellationToken;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::ledger::{Abort, Fact, Prepared};
use zeroshot_protocol::status::Speaker;

use super::Site;
use crate::feed::Progress;
use crate::git::FetchError;
use crate::{Halt, folders};

pub(super) const WORKSPACE_INDEX: &str = "workspace";

impl Site {
    /// Reports `Prepared` or `Aborted`, unless it is cancelled first. It starts from scratch, so
    /// what an interrupted try left behind does no harm.
    pub async fn prepare(&self) {
        let cancel = &self.ending;
        match self.try_prepare(cancel).await {
            _ if cancel.is_cancelled() => {}
            Ok(prepared) => self.feed.send(Progress::Fact(Fact::Prepared(prepared))).await,
            Err(halt) => self.feed.abort(halt).await,
        }
    }

    async fn try_prepare(&self, cancel: &CancellationToken) -> Result<Prepared, Halt> {
        self.clear().await?;
        folders::create_private(&self.folder.join("private"))?;
        folders::create_private(&self.workspace())?;
        folders::create_private(&self.folder.join("tools/bin"))?;
        folders::hand_over(self.folder.join("tools"), self.runner.sandbox.other_user()).await?;
        // The source comes first: a wrong address should not wait for an image to be built.
        unless(cancel, self.fetch()).await?;
        let image = unless(cancel, self.image()).await?;
        let image = self.run_setup(image, cancel).await?;
        let mut tree = unless(cancel, async { Ok(self.check_out().await?) }).await?;
        if self.run_startup(image.clone(), cancel).await? {
            tree = self.snapshot("startup").await?;
        }
        Ok(Prepared { tree, image })
    }

    async fn fetch(&self) -> Result<(), Halt> {
        let (Some(remote), Some((source, mirror))) = (&self.remote, &self.repository.base) else {
            return Ok(());
        };
        let (address, revision) = (&remote.address, &source.revision);
        self.feed.say(Speaker::Engine, &format!("Fetching {address} at {revision}.")).await;
        self.runner.mirrors.fetch(mirror, remote, source).await.map_err(|error| match error {
            FetchError::Unreachable(cause) => Halt {
                reason: Abort::SourceCheckoutUnavailable,
                cause: cause.context(format!(
                    "cannot fetch {address}; check the address, the credentials \
                     (`--source-connection`) and the target's `--git-ca`"
                )),
            },
            FetchError::UnknownRevision(cause) => Halt {
                reason: Abort::SourceRevisionUnknown,
                cause: cause.context(format!("{address} has no commit {revision}; push it first")),
            },
        })
    }

    async fn image(&self) -> Result<Option<String>, Halt> {
        let Some(docker) = self.runner.sandbox.docker() else {
            return Ok(None);
        };
        docker.ensure_network().await.map_err(Halt::because(Abort::RunnerUnavailable))?;
        docker
            .ensure_image(&self.feed)
            .await
            .map(Some)
            .map_err(Halt::because(Abort::ImageUnavailable))
    }

    async fn check_out(&self) -> anyhow::Result<ObjectId> {
        let tree = self.repository.create().await.context("cannot create the run's repository")?;
        // `setup` may have left files here, where the process runner starts it.
        folders::remove(self.workspace()).await?;
        let index = self.index(WORKSPACE_INDEX);
        let checked_out = self.repository.check_out(&tree, &self.workspace(), &index).await;
        checked_out.context("cannot check the source out")?;
        folders::hand_over(self.workspace(), self.runner.sandbox.other_user()).await?;
        Ok(tree)
    }
}

/// Gives `work` up if the run is cancelled. It must be safe to drop at any point.
async fn unless<T>(
    cancel: &CancellationToken,
    work: impl Future<Output = Result<T, Halt>>,
) -> Result<T, Halt> {
    cancel
        .run_until_cancelled(work)
        .await
        .unwrap_or_else(|| Err(anyhow::anyhow!("cancelled").into()))
}
