//! Decides when what a `startup` hook has left is saved, and who gets it back.
//!
//! It is saved only before any node has run. Other runs get it only if it was made from the default
//! branch and holds no secret. Otherwise it serves this run's `clean` verifiers alone.

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use sha2::{Digest, Sha256};
use zeroshot_environment::lock_files;
use zeroshot_error::{Context, Result};
use zeroshot_host::run_blocking;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::json;
use zeroshot_protocol::plan::Workspace as WorkspaceMode;
use zeroshot_redact::SecretScanner;
use zeroshot_workspace::prepared::{Description, Draft, HookFiles, PreparedCache};

use super::resolved::CacheAlias;
use super::{RunEnvironment, StartupRequest};
use crate::context::RunContext;
use crate::review::workspace_mode;

impl RunEnvironment {
    /// Returns the part that all of the cache's keys have. Clearing a team's cache changes it.
    pub(super) fn cache_scope(&self) -> String {
        let spec = &self.run.spec;
        format!("{} {}", spec.team, spec.cache_generation)
    }

    /// Returns `None` if there is nothing to cache. Without an image, the files would depend on
    /// their path and on the machine's programs.
    pub(super) async fn cache_key(&self, tree: &ObjectId) -> Result<Option<String>> {
        let run = &self.run;
        let environment = run.environment();
        if environment.base_image.is_none() || environment.definition.startup.is_none() {
            return Ok(None);
        }
        let files = run.repository.files(tree, &[]).await?;
        let lock_files = lock_files::select(&files);
        let source = run.spec.source.as_ref();
        let inputs = json::to_string(&(
            self.cache_scope(),
            source.and_then(|source| Some(source.address().ok()?.to_string())),
            &environment.base_image,
            &environment.definition,
            // These include the hooks' secrets, so only a run with the same access gets the files.
            self.jobs.variables(&environment.definition.connections),
            &lock_files,
            run.repository.object_ids(tree, &lock_files).await?,
        ));
        let key = hex::encode(&Sha256::digest(inputs)[..16]);
        Ok(Some(match &environment.cache_alias {
            Some(alias) if alias.key_after_startup == key => alias.saved_key.clone(),
            _ => key,
        }))
    }

    /// Restores an entry into a fresh checkout. Returns the cache that had one, if any.
    pub(super) async fn restore_cached(
        &self,
        key: &str,
        request: &StartupRequest<'_>,
    ) -> Result<Option<PreparedCache>> {
        let run = &self.run;
        let caches = [self.own_cache(), run.machine.prepared.clone()];
        let key = key.to_owned();
        let files = self.hook_files(request).await?;
        let owner = run.sandbox().job_user();
        let cancel = request.cancel.clone();
        let restored_from = run_blocking(move || {
            for cache in caches {
                if cache.restore(&key, &files, owner, &cancel)? {
                    return Ok(Some(cache));
                }
            }
            Ok(None)
        });
        let restored_from = restored_from
            .await
            .context("cannot restore the cached files")?;
        if restored_from.is_some() {
            self.remove_files_that_are_not_ignored(request).await?;
            let message = "Restored the files that `startup` made for these lock files before.";
            run.events.info(message).await;
        }
        Ok(restored_from)
    }

    /// This tree may ignore less than the one that the files were saved from.
    async fn remove_files_that_are_not_ignored(&self, request: &StartupRequest<'_>) -> Result<()> {
        let workspace = &request.job.workspace;
        let untracked = self
            .run
            .repository
            .untracked(workspace, request.index)
            .await?;
        let workspace = Dir::open_ambient_dir(workspace, ambient_authority())?;
        for path in untracked {
            workspace
                .remove_file(&path)
                .or_else(|_| workspace.remove_dir_all(&path))?;
        }
        Ok(())
    }

    pub(super) async fn mark_unusable(&self, cache: PreparedCache, key: &str) {
        let key = key.to_owned();
        if let Err(error) = run_blocking(move || cache.mark_unusable(&key)).await {
            tracing::warn!("an entry that `startup` cannot use stays in the cache: {error:#}");
        }
    }

    /// Saves what the first startup job has left. `key` is from `start_up`, and the hook has turned
    /// the request's tree into `first_tree`. A failure only costs later runs time.
    pub async fn save_to_cache(
        &self,
        key: String,
        request: &StartupRequest<'_>,
        first_tree: &ObjectId,
    ) {
        let saved = async {
            self.save_entry(&key, request).await?;
            if first_tree != request.tree
                && let Some(later_key) = self.cache_key(first_tree).await?
                && later_key != key
            {
                let alias = CacheAlias {
                    key_after_startup: later_key,
                    saved_key: key,
                };
                self.run
                    .update_environment(|resolved| resolved.cache_alias = Some(alias))?;
            }
            Result::<()>::Ok(())
        };
        if let Err(error) = saved.await {
            let warning = format!("The files that `startup` made are not cached: {error:#}");
            self.run.events.warn(warning).await;
        }
    }

    async fn save_entry(&self, key: &str, request: &StartupRequest<'_>) -> Result<()> {
        let run = self.run.clone();
        let is_trusted = self.is_from_default_branch(request.tree).await?;
        if run.machine.prepared.contains(key) || !(is_trusted || self.has_clean_verifier()) {
            return Ok(());
        }
        let own_cache = self.own_cache();
        let key = key.to_owned();
        if !is_trusted {
            let draft = self.draft_in(own_cache.clone(), request).await?;
            return run_blocking(move || own_cache.publish(&key, draft)).await;
        }
        let draft = self.draft_in(run.machine.prepared.clone(), request).await?;
        let secrets = self.hook_secrets();
        let published = run_blocking(move || {
            let reason = why_not_shared(&run, &draft, &secrets)?;
            if reason.is_some() {
                own_cache.publish(&key, draft)?;
            } else {
                draft.sync()?;
                run.machine.prepared.publish(&key, draft)?;
            }
            Ok(reason)
        });
        if let Some(reason) = published.await? {
            let warning = format!("Other runs do not get what `startup` made, as {reason}.");
            self.run.events.warn(warning).await;
        }
        Ok(())
    }

    async fn draft_in(&self, cache: PreparedCache, request: &StartupRequest<'_>) -> Result<Draft> {
        let run = &self.run;
        let files = self.hook_files(request).await?;
        let copy = async {
            let source = run.spec.source.as_ref();
            let description = Description {
                team: run.spec.team.clone(),
                repository: source.map(|source| source.repository.clone()),
                paths: run
                    .repository
                    .ignored(&files.workspace, request.index)
                    .await?,
                bytes: 0,
            };
            let cancel = request.cancel.clone();
            run_blocking(move || cache.draft(&files, description, &cancel)).await
        };
        self.with_startup_paused(Some(request.job), copy).await
    }

    async fn hook_files(&self, request: &StartupRequest<'_>) -> Result<HookFiles> {
        Ok(HookFiles {
            workspace: request.job.workspace.clone(),
            tools: request.job.tools.clone(),
            sources: self.run.repository.files(request.tree, &[]).await?,
            delivers_ignored: !self.run.deliver_ignored().is_empty(),
        })
    }

    /// Returns the secrets that the hooks get, by name.
    pub fn hook_secrets(&self) -> Vec<(String, String)> {
        let connections = &self.run.spec.environment.connections;
        let mut values = self.jobs.variables(connections);
        let names = connections.variables();
        names
            .filter_map(|(_, name)| values.remove_entry(name.as_str()))
            .collect()
    }

    /// Returns true if `tree` is that of a commit on the default branch, or the run has no source.
    pub(super) async fn is_from_default_branch(&self, tree: &ObjectId) -> Result<bool> {
        let Some(source) = &self.run.spec.source else {
            return Ok(true);
        };
        let repository = &self.run.repository;
        Ok(repository.tree_of(&source.revision).await? == *tree
            && repository.is_on_default_branch(&source.revision).await?)
    }

    fn has_clean_verifier(&self) -> bool {
        let mut nodes = self.run.spec.nodes.values();
        nodes.any(|node| {
            node.is_verifier() && workspace_mode(&self.run, &node.name) == WorkspaceMode::Clean
        })
    }

    /// Returns the cache that is removed with the run.
    fn own_cache(&self) -> PreparedCache {
        PreparedCache {
            directory: self.run.paths.private().join("prepared"),
            max_bytes: u64::MAX,
        }
    }
}

fn why_not_shared(
    run: &RunContext,
    draft: &Draft,
    secrets: &[(String, String)],
) -> Result<Option<String>> {
    if draft.bytes() > run.machine.prepared.max_bytes {
        let size = draft.bytes().div_ceil(1 << 20);
        return Ok(Some(format!("{size} MiB is more than `--max-cache-mib`")));
    }
    if secrets.is_empty() {
        return Ok(None);
    }
    let too_short = secrets
        .iter()
        .find(|(_, value)| !SecretScanner::can_find(value));
    if let Some((name, _)) = too_short {
        return Ok(Some(format!(
            "{name} is too short to search the files for; if it is no secret, move it to `variables`"
        )));
    }
    let file = draft.file_with_secret(&run.scanner)?;
    Ok(file.map(|file| format!("{} has a secret", file.display())))
}
