//! Asking for the merge of a green pull request. Only a later look can tell that it has happened.

use std::time::{Duration, Instant};

use super::pull::{Scene, Watch};
use super::{Courier, Look};
use zeroshot_forge::{MergeOutcome, Queue, Standing};

const IN_THE_QUEUE: &str = "the pull request is in the merge queue";

impl Watch {
    /// A pull request leaves its queue a moment before it shows as merged.
    pub(super) fn waits_in(&mut self, queue: Queue, grace: Duration) -> Option<&'static str> {
        if queue == Queue::Inside {
            self.queued_at = Some(Instant::now());
        }
        self.queued_at
            .filter(|at| queue == Queue::Inside || at.elapsed() < grace)
            .map(|_| IN_THE_QUEUE)
    }
}

impl Courier<'_> {
    /// `ci` says why it counts as green.
    pub(super) async fn merge(
        &self,
        scene: Scene<'_>,
        queue: Queue,
        ci: &str,
        watch: &mut Watch,
    ) -> anyhow::Result<Look> {
        if watch.queued_at.is_some() {
            let why = "The merge queue dropped the pull request. Its checks may fail together with newer work.";
            return self.send_back("ci_failed", why, scene).await;
        }
        for author in scene.forge.blocking_reviewers(scene.pull.number).await? {
            if watch.may_write(scene.forge, &author).await? {
                return Ok(Look::Hold(format!(
                    "{} has requested changes, and not yet approved",
                    author.name
                )));
            }
        }
        let merging = match scene.standing {
            Standing::Held(state) => {
                return Ok(Look::Hold(format!(
                    "a person or a rule holds the merge: `{state}`"
                )));
            }
            Standing::Behind if queue == Queue::None => MergeOutcome::Behind,
            _ => {
                if let Some(reason) = self.missing_approvals(scene.forge, scene.pull).await? {
                    return Ok(Look::Hold(reason));
                }
                let method = scene.forge.merge_method(scene.pull, queue).await?;
                let text = self.commit_text();
                let intent = format!("Asking the forge to merge {}.", scene.pull.url);
                self.write(intent, scene.forge.merge(scene.pull, method, &text))
                    .await?
            }
        };
        Ok(match merging {
            MergeOutcome::Behind if scene.is_behind => {
                self.send_back(
                    "conflict",
                    "The forge merges only what is up to date with its target.",
                    scene,
                )
                .await?
            }
            MergeOutcome::Behind => {
                Look::Wait("the forge says that the pull request is behind its target".into())
            }
            MergeOutcome::Refused(why) => {
                Look::Wait(format!("the forge does not merge it yet: {why}"))
            }
            MergeOutcome::Asked => {
                self.site
                    .feed
                    .remark(
                        self.turn.id.execution,
                        format!("{ci} Asked to merge {}.", scene.pull.head),
                    )
                    .await;
                watch.queued_at = (queue == Queue::Outside).then(Instant::now);
                Look::Wait(
                    if queue == Queue::Outside {
                        IN_THE_QUEUE
                    } else {
                        "the forge has yet to confirm the merge"
                    }
                    .into(),
                )
            }
        })
    }
}
