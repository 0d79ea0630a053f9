//! The run's branch: pushing the approved tree to it, and merging others' commits into the work.

use std::collections::HashSet;

use anyhow::{Context, bail, ensure};
use zeroshot_ledger::DeliveryState;
use zeroshot_ledger::{Outcome, Report, Snapshot};
use zeroshot_protocol::graph::Delivery;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::Branch;

use super::{Courier, RunExecutor};
use zeroshot_forge::{PullRequest, State, TransientError};
use zeroshot_git::Remote;
use zeroshot_host::disk::is_out_of_space;

const MAX_LISTED: usize = 50;

impl Courier<'_> {
    /// The commit and the head that it expects both follow from the record, so a repeat is harmless.
    pub(super) async fn push(&self) -> anyhow::Result<Report> {
        let (repository, tree, branch) = (&self.site.repository, &self.turn.tree, &self.branch);
        self.site.runner.disk.check_room()?;
        let base = repository.base();
        let untouched = || DeliveryState {
            head: base.clone(),
            pull: None,
            pull_url: None,
            handled_comments: Default::default(),
            has_ci: false,
        };
        let delivery_state = self.turn.delivery_state.clone().unwrap_or_else(untouched);
        ensure!(
            *branch != self.source.branch.as_str(),
            "{branch} is the run's own target; submit it anew"
        );
        if let Some(refusal) = self.refuse_tree(&delivery_state).await? {
            return Ok(refusal);
        }
        let commit = repository
            .commit(
                tree,
                &delivery_state.head,
                &self.commit_message(),
                self.turn.reached_at,
            )
            .await?;
        let is_merged = match delivery_state.pull {
            Some(number) => {
                self.is_merged(&self.site.forge().await?.pull(number).await?, &commit)?
            }
            None => false,
        };
        let [tip] = self.remote.tips([branch]).await.map_err(may_pass)?;
        let is_pushed = is_merged || tip.as_ref() == Some(&commit);
        let (head, needs_push) = match tip.clone() {
            _ if is_pushed => (commit, false),
            Some(tip) if tip != delivery_state.head => {
                repository
                    .fetch(self.remote, branch, &tip)
                    .await
                    .map_err(may_pass)?;
                // As after a stop that came between a push and its record.
                if repository.tree_of(&tip).await? != *tree
                    || !repository.includes(&tip, &base).await?
                {
                    return self
                        .merge_in_branch(&commit, tip, &delivery_state, None)
                        .await;
                }
                (tip, false)
            }
            _ => (commit, true),
        };
        // A later push builds on this commit, perhaps on another server. It is stored first, so that
        // a full disk cannot come between the push and its record.
        let pack = Some(
            self.site
                .store(&[&head], &[&delivery_state.head, &base, tree])
                .await?,
        );
        if needs_push {
            self.write(
                format!("Pushing {head} to {branch}."),
                self.push_over(tip, &head),
            )
            .await?;
        }
        let change = if head == self.source.revision {
            ", with no change"
        } else {
            ""
        };
        let (message, delivery_state) = (
            format!("Pushed {head} to {branch}{change}."),
            DeliveryState {
                head,
                ..delivery_state
            },
        );
        let report = match self.delivery {
            Delivery::Push => self.answer("pushed", message, &delivery_state, None),
            _ => {
                self.site.feed.remark(self.turn.id.execution, message).await;
                Report {
                    delivery_state: Some(delivery_state.clone()),
                    ..Outcome::Progressed.into()
                }
            }
        };
        Ok(Report {
            pushed: Some(delivery_state.head),
            snapshot: Some(Snapshot {
                tree: tree.clone(),
                pack,
                base: None,
            }),
            ..report
        })
    }

    async fn push_over(&self, tip: Option<ObjectId>, commit: &ObjectId) -> anyhow::Result<()> {
        let (remote, branch) = (self.remote, &self.branch);
        let Err(error) = self
            .site
            .repository
            .push(remote, branch, commit, tip.as_ref())
            .await
        else {
            return Ok(());
        };
        // Git repeats a request whose reply was lost, and is then refused for its own push.
        if remote.tips([branch]).await.map_err(may_pass)? != [tip] {
            bail!(TransientError::soon(format!(
                "{branch} moved during the push"
            )));
        }
        Err(may_pass(error).context(format!(
            "cannot push {branch} to {}; see that the run's credentials may write there, and resume",
            remote.address
        )))
    }

    /// Fails unless it is open, or was merged with this very head.
    pub(super) fn is_merged(&self, pull: &PullRequest, head: &ObjectId) -> anyhow::Result<bool> {
        let (url, target) = (&pull.url, &self.source.branch);
        ensure!(
            pull.base == target.as_str(),
            "someone has aimed {url} at {}; aim it at {target} again, and resume",
            pull.base
        );
        match pull.state {
            State::Open(_) => Ok(false),
            State::Closed => bail!(
                "someone has closed {url}; reopen it and resume, or take the change with `zeroshot apply`"
            ),
            State::Merged(_) if pull.head == *head => Ok(true),
            State::Merged(_) => bail!(
                "someone has merged {url} at {}, which is not the run's latest work; see that with `zeroshot diff`",
                pull.head
            ),
        }
    }

    async fn refuse_tree(&self, delivery_state: &DeliveryState) -> anyhow::Result<Option<Report>> {
        let (repository, tree) = (&self.site.repository, &self.turn.tree);
        let base = repository.base();
        ensure!(
            self.delivery == Delivery::Push
                || delivery_state.pull.is_some()
                || repository.tree_of(&base).await? != *tree,
            "the run has changed nothing, so there is no pull request to open"
        );
        let mut written = repository.filtered_files(tree, Some(&base)).await?;
        if !written.is_empty() {
            // Someone else may have added them to the branch.
            let unpushed: HashSet<_> = repository
                .filtered_files(tree, Some(&delivery_state.head))
                .await?
                .into_iter()
                .collect();
            written.retain(|file| unpushed.contains(file));
        }
        if !written.is_empty() {
            let cause = match written.iter().all(|file| file.is_in_lfs) {
                true => "These belong in Git LFS, to which a run cannot upload",
                false => "These must pass through a Git filter, which a run cannot apply",
            };
            let paths: Vec<_> = written.into_iter().map(|file| file.path).collect();
            let message = format!("{cause}. Leave them as they were:\n{}", bullets(&paths));
            return Ok(Some(Report {
                delivery_state: None,
                ..self.answer(Delivery::REPAIR, message, delivery_state, None)
            }));
        }
        let marked = match self.turn.delivery_state {
            Some(_) => {
                repository
                    .marked_files(tree, [&base, &delivery_state.head])
                    .await?
            }
            None => Vec::new(),
        };
        let message = || {
            format!(
                "These still have conflict marks. Resolve them:\n{}",
                bullets(&marked)
            )
        };
        Ok((!marked.is_empty()).then(|| self.answer("conflict", message(), delivery_state, None)))
    }

    /// Someone else has moved the run's branch to `tip`, which is fetched. `ours` has the run's files.
    pub(super) async fn merge_in_branch(
        &self,
        ours: &ObjectId,
        tip: ObjectId,
        delivery_state: &DeliveryState,
        pull: Option<&PullRequest>,
    ) -> anyhow::Result<Report> {
        let (repository, branch) = (&self.site.repository, &self.branch);
        ensure!(
            self.delivery != Delivery::Push
                && self.may_answer(Delivery::REPAIR)
                && repository.includes(&tip, &delivery_state.head).await?,
            "someone else has moved {branch} to {tip}, and the run pushes over nobody's commit; put it back to {} \
             and resume, or take the change with `zeroshot apply`",
            delivery_state.head
        );
        // What they added may be a merge of the target.
        let target = self
            .site
            .fetch_target(self.remote, &self.source.branch, None)
            .await?;
        let base = repository
            .fork_point(&target, &[ours, &tip])
            .await?
            .unwrap_or(repository.base());
        let (snapshot, advice) = self.merge_in(ours, &tip, base, delivery_state).await?;
        let message = format!(
            "Someone with write access has added commits to {branch}, up to {tip}. Keep what they meant. {advice}"
        );
        let report = self.answer(
            Delivery::REPAIR,
            message,
            &DeliveryState {
                head: tip,
                ..delivery_state.clone()
            },
            pull,
        );
        Ok(Report {
            snapshot: Some(snapshot),
            ..report
        })
    }

    /// Sends the work back with the target's `tip` merged in.
    pub(super) async fn merge_in_target(
        &self,
        label: &str,
        why: &str,
        tip: ObjectId,
        delivery_state: &DeliveryState,
        pull: &PullRequest,
    ) -> anyhow::Result<Report> {
        let (snapshot, advice) = self
            .merge_in(&delivery_state.head, &tip, tip.clone(), delivery_state)
            .await?;
        let message = format!("{why} {} is now at {tip}. {advice}", self.source.branch);
        Ok(Report {
            snapshot: Some(snapshot),
            ..self.answer(label, message, delivery_state, Some(pull))
        })
    }

    async fn merge_in(
        &self,
        ours: &ObjectId,
        theirs: &ObjectId,
        base: ObjectId,
        delivery_state: &DeliveryState,
    ) -> anyhow::Result<(Snapshot, String)> {
        let repository = &self.site.repository;
        let merge = repository.merge(ours, theirs).await?;
        let pack = Some(
            self.site
                .store(
                    &[theirs, &merge.tree],
                    &[&delivery_state.head, &repository.base(), &self.turn.tree],
                )
                .await?,
        );
        repository.keep(&self.turn.id.execution.to_string(), &merge.tree)?;
        let advice = match merge.conflicts.is_empty() {
            true => "That is merged into your files, without conflicts. See that all still works together.".into(),
            false => format!(
                "That is merged into your files. Resolve these conflicts so that both sides' purposes hold, and \
                 leave no marks. Between marks, the upper side is yours. A binary file has none, and is left as yours; \
                 theirs is `git show {theirs}:PATH`.\n{}",
                bullets(&merge.conflicts)
            ),
        };
        Ok((
            Snapshot {
                tree: merge.tree,
                pack,
                base: Some(base),
            },
            advice,
        ))
    }
}

impl RunExecutor {
    /// Returns its tip, which the caller may know. It must have the base, or a merge would bring in
    /// commits that no reviewer has seen.
    pub(super) async fn fetch_target(
        &self,
        remote: &Remote,
        target: &Branch,
        tip: Option<ObjectId>,
    ) -> anyhow::Result<ObjectId> {
        let [tip] = if tip.is_some() {
            [tip]
        } else {
            remote.tips([target.as_str()]).await.map_err(may_pass)?
        };
        let (tip, base) = (
            tip.with_context(|| format!("the remote has no branch {target}"))?,
            self.repository.base(),
        );
        self.repository
            .fetch(remote, target.as_str(), &tip)
            .await
            .map_err(may_pass)?;
        ensure!(
            self.repository.includes(&tip, &base).await?,
            "{target} does not have {base}, on which the run builds; start a run from a commit of that branch"
        );
        Ok(tip)
    }
}

/// Git gives its errors as prose. Those that are no refusal are worth another try.
pub(super) fn may_pass(error: anyhow::Error) -> anyhow::Error {
    const REFUSALS: [&str; 10] = [
        "authentication failed",
        "could not read username",
        "error: 40",
        "denied",
        "not allowed",
        "not found",
        "remote rejected",
        "does not appear to be",
        "verification failed",
        "is refused with",
    ];
    let words = format!("{error:#}");
    match error.is::<TransientError>()
        || is_out_of_space(&error)
        || REFUSALS
            .iter()
            .any(|refusal| words.to_lowercase().contains(refusal))
    {
        true => error,
        false => TransientError::soon(words).into(),
    }
}

pub(super) fn bullets(lines: &[String]) -> String {
    let more = (lines.len() > MAX_LISTED).then(|| format!("and {} more", lines.len() - MAX_LISTED));
    let shown: Vec<_> = lines
        .iter()
        .take(MAX_LISTED)
        .cloned()
        .chain(more)
        .map(|line| format!("- {line}"))
        .collect();
    shown.join("\n")
}
