//! From nothing to a workspace in which nodes can start.

use tokio_util::sync::CancellationToken;
use zeroshot_ledger::{Abort, Fact, Prepared, Snapshot, WorkspaceState};
use zeroshot_protocol::source::{Address, Source};
use zeroshot_protocol::status::Speaker;

use super::RunExecutor;

use crate::halt::Halt;
use zeroshot_git::{FetchError, LocalCheckout, Mirrors};
use zeroshot_host::folders;
use zeroshot_workspace::ignored::Author;

impl RunExecutor {
    /// Reports `Prepared` or `Aborted`, unless it is cancelled first. It starts from scratch, so
    /// what an interrupted try left behind does no harm. `is_rebuild` says that this run was prepared before.
    pub async fn prepare(&self, workspace_state: Option<WorkspaceState>, is_rebuild: bool) {
        let attempt = || async {
            let prepared = self.try_prepare(workspace_state.as_ref(), is_rebuild).await;
            if prepared.is_err() && self.runner.disk.is_short() {
                // Other runs need the room while this one waits.
                let _ = self.clear_earlier().await;
            }
            prepared
        };
        match self.patiently(attempt).await {
            _ if self.ending.is_cancelled() => {}
            Ok(prepared) => self.feed.tell(Fact::Prepared(prepared)).await,
            Err(halt) => self.feed.abort(halt).await,
        }
    }

    async fn try_prepare(
        &self,
        workspace_state: Option<&WorkspaceState>,
        is_rebuild: bool,
    ) -> Result<Prepared, Halt> {
        let cancel = &self.ending;
        self.clear_earlier().await?;
        folders::create_private(&self.folder.join("private"))?;
        folders::create_private(&self.own_workspace())?;
        folders::create_private(&self.tools().join("bin"))?;
        folders::chown_recursive(self.tools(), self.runner.sandbox.other_user()).await?;
        // The source comes first: a wrong address should not wait for an image to be built.
        if self.local_folder().is_none() {
            unless(cancel, self.fetch(workspace_state.is_none(), is_rebuild)).await?;
        }
        unless(cancel, async {
            Ok(self.create_repository(workspace_state).await?)
        })
        .await?;
        if let Some(folder) = self.local_folder() {
            let snapshot = unless(
                cancel,
                self.prepare_local(folder, workspace_state, is_rebuild),
            )
            .await?;
            return Ok(Prepared {
                snapshot: Some(snapshot),
                site: self.mark()?,
                image: None,
            });
        }
        if !is_rebuild {
            unless(cancel, self.check_delivery()).await?;
        }
        let image = unless(cancel, self.image()).await?;
        let image = self.run_setup(image, cancel).await?;
        let tree = self.starting_tree(workspace_state).await?;
        unless(cancel, async { Ok(self.check_out(&tree).await?) }).await?;
        let has_startup = self.run_startup(image.clone(), cancel).await?;
        self.seal_tools(workspace_state, image.clone()).await?;
        let snapshot = match workspace_state {
            // What the hook changes this time must not slip into a tree that was approved.
            Some(workspace_state) if has_startup => {
                self.reassert(workspace_state).await.map(|()| None)?
            }
            Some(_) => None,
            None if has_startup
                || self
                    .brief
                    .source
                    .as_ref()
                    .is_some_and(|source| source.change.is_some()) =>
            {
                Some(self.first_snapshot().await?)
            }
            None => Some(Snapshot {
                tree: tree.clone(),
                pack: None,
                base: None,
            }),
        };
        *self.latest.lock().await = Some(
            snapshot
                .as_ref()
                .map_or(tree, |snapshot| snapshot.tree.clone()),
        );
        self.note_first_ignored_files(Author::Trusted).await?;
        Ok(Prepared {
            snapshot,
            site: self.mark()?,
            image,
        })
    }

    async fn prepare_local(
        &self,
        folder: &LocalCheckout,
        workspace_state: Option<&WorkspaceState>,
        is_rebuild: bool,
    ) -> Result<Snapshot, Halt> {
        // The user's edits are taken first, since `zeroshot run` waits for that.
        let seed = match self.users_folder() {
            Some(_) => None,
            None => Some(self.seed(folder, workspace_state).await?),
        };
        if !is_rebuild {
            self.check_delivery().await?;
        }
        let snapshot = match seed {
            Some(seed) => {
                self.create_local_workspace(folder, seed, workspace_state)
                    .await?
            }
            None => self.enter_users_folder(folder, workspace_state).await?,
        };
        *self.latest.lock().await = Some(snapshot.tree.clone());
        // The user's folder outlasts a rebuild, with all that an interrupted agent wrote there.
        self.note_first_ignored_files(if is_rebuild {
            Author::Agent
        } else {
            Author::Trusted
        })
        .await?;
        Ok(snapshot)
    }

    async fn fetch(&self, is_first: bool, is_rebuild: bool) -> Result<(), Halt> {
        let (Some(remote), Some((source, mirror))) = (&self.remote, &self.repository.source) else {
            return Ok(());
        };
        // A run that was prepared before has shown the remote its credentials.
        if is_rebuild && Mirrors::holds(mirror, source) {
            return Ok(());
        }
        let (address, revision) = (&remote.address, &source.revision);
        self.feed
            .say(
                Speaker::Engine,
                &format!("Fetching {address} at {revision}."),
            )
            .await;
        let mut fetched = self.runner.mirrors.fetch(mirror, remote, source).await;
        // An archive has it already.
        if let Some(change) = source
            .change
            .clone()
            .filter(|_| is_first && fetched.is_ok())
        {
            fetched = self
                .runner
                .mirrors
                .fetch(
                    mirror,
                    remote,
                    &Source {
                        revision: change,
                        ..source.clone()
                    },
                )
                .await;
        }
        let (reason, cause, advice) = match fetched {
            Ok(()) => return Ok(()),
            Err(FetchError::Unreachable(cause)) => {
                let advice = match address {
                    Address::Folder(_) => "it must be a repository that the target's user owns",
                    _ => {
                        "check the address, the credentials (`--source-connection`, or a stored connection \
                         that the key may use) and the target's `--git-ca`"
                    }
                };
                (
                    Abort::SourceCheckoutUnavailable,
                    cause,
                    format!("cannot fetch {address}; {advice}"),
                )
            }
            Err(FetchError::UnknownRevision(cause)) => {
                let advice = format!(
                    "{address} has no commit {revision} with all its history; push it first, and use no shallow clone"
                );
                (Abort::SourceRevisionUnknown, cause, advice)
            }
        };
        let halt = Halt::because(reason)(cause.context(advice));
        Err(Halt {
            may_pass: halt.may_pass || is_rebuild && reason == Abort::SourceCheckoutUnavailable,
            ..halt
        })
    }

    async fn image(&self) -> Result<Option<String>, Halt> {
        let Some(docker) = self.runner.sandbox.docker() else {
            return Ok(None);
        };
        docker
            .ensure_network()
            .await
            .map_err(Halt::because(Abort::RunnerUnavailable))?;
        docker
            .ensure_image(&self.brief.run, &self.feed)
            .await
            .map(Some)
            .map_err(Halt::because(Abort::ImageUnavailable))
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
