//! The run's pull request: opening it, and watching it until it is ready or must go back.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::Context;
use zeroshot_ledger::DeliveryState;
use zeroshot_ledger::{Outcome, Report};
use zeroshot_protocol::graph::Delivery;
use zeroshot_protocol::ids::ObjectId;

use super::branch::may_pass;
use super::checks::Ci;
use super::{Courier, Look};
use zeroshot_forge::{Author, Check, Forge, PullRequest, Queue, Standing, State};

/// What earlier looks at one head have found. Losing it only makes a wait longer.
#[derive(Default)]
pub(super) struct Watch {
    is_described: bool,
    /// The target's tip, when it was last found to merge cleanly.
    clean_with: Option<ObjectId>,
    pub has_ci: bool,
    /// The checks, and when they were first seen so.
    pub checks: Option<(Vec<Check>, Instant)>,
    pub red_since: Option<Instant>,
    pub queued_at: Option<Instant>,
    pub writers: HashMap<Author, bool>,
}

/// How things stand at one look.
pub(super) struct Scene<'a> {
    pub forge: &'a dyn Forge,
    pub pull: &'a PullRequest,
    pub standing: &'a Standing,
    pub delivery_state: DeliveryState,
    /// The target's, which is fetched.
    pub tip: ObjectId,
    pub is_behind: bool,
}

impl Courier<'_> {
    pub(super) async fn open_pull(&self, delivery_state: &DeliveryState) -> anyhow::Result<Look> {
        let forge = self.site.forge().await?;
        let number = match forge.find_pull(&self.branch).await? {
            Some(number) => number,
            None => {
                let text = self.pull_text();
                let intent = format!("Opening a pull request from {}.", self.branch);
                let opening = forge.open_pull(&self.branch, &self.source.branch, &text);
                self.write(intent, opening)
                    .await
                    .context("cannot open the pull request")?
            }
        };
        let url = forge.pull(number).await?.url;
        self.site
            .feed
            .remark(
                self.turn.id.execution,
                format!("The pull request is {url}."),
            )
            .await;
        Ok(Report {
            delivery_state: Some(DeliveryState {
                pull: Some(number),
                pull_url: Some(url),
                ..delivery_state.clone()
            }),
            ..Outcome::Progressed.into()
        }
        .into())
    }

    pub(super) async fn watch_pull(
        &self,
        number: u64,
        delivery_state: &DeliveryState,
        watch: &mut Watch,
    ) -> anyhow::Result<Look> {
        let (forge, repository) = (self.site.forge().await?, &self.site.repository);
        let (pull, head) = (&forge.pull(number).await?, &delivery_state.head);
        self.is_merged(pull, head)?;
        let State::Open(standing) = &pull.state else {
            let label = ["merged", "ready", "opened"]
                .into_iter()
                .find(|label| self.may_answer(label))
                .unwrap_or_default();
            return Ok(self
                .answer(
                    label,
                    format!("{} is merged.", pull.url),
                    delivery_state,
                    Some(pull),
                )
                .into());
        };
        if !watch.is_described {
            let body = self.pull_text().body;
            if pull.text.body.trim() != body.trim() {
                let intent = format!("Updating the description of {}.", pull.url);
                self.write(intent, forge.describe_pull(number, &body))
                    .await?;
            }
            watch.is_described = true;
        }
        if self.delivery == Delivery::PullRequest(1) {
            return Ok(self
                .answer(
                    "opened",
                    format!("{} is open.", pull.url),
                    delivery_state,
                    Some(pull),
                )
                .into());
        }
        let target = self.source.branch.as_str();
        let [Some(tip), Some(ours)] = self
            .remote
            .tips([target, &self.branch])
            .await
            .map_err(may_pass)?
        else {
            return Ok(Look::Wait(format!(
                "the remote has lost {target} or {}",
                self.branch
            )));
        };
        if ours != *head {
            repository
                .fetch(self.remote, &self.branch, &ours)
                .await
                .map_err(may_pass)?;
            return Ok(self
                .merge_in_branch(head, ours, delivery_state, Some(pull))
                .await?
                .into());
        }
        if pull.head != *head {
            return Ok(Look::Wait("the forge has not yet seen the push".into()));
        }
        let queue = match self.delivery {
            Delivery::Merge(_) => forge.queue(pull).await?,
            _ => Queue::None,
        };
        if let Some(reason) = watch.waits_in(queue, self.site.runner.limits.check_grace) {
            return Ok(Look::Wait(reason.into()));
        }
        if watch.clean_with.as_ref() != Some(&tip) {
            self.site
                .fetch_target(self.remote, &self.source.branch, Some(tip.clone()))
                .await?;
        }
        let is_behind = !repository.includes(head, &tip).await?;
        let scene = Scene {
            forge,
            pull,
            standing,
            delivery_state: delivery_state.clone(),
            tip,
            is_behind,
        };
        self.judge(scene, queue, watch).await
    }

    /// A conflict comes first, since a forge may run no CI on one.
    async fn judge(
        &self,
        mut scene: Scene<'_>,
        queue: Queue,
        watch: &mut Watch,
    ) -> anyhow::Result<Look> {
        let (repository, mut conflicts) = (
            &self.site.repository,
            *scene.standing == Standing::Conflicting,
        );
        if scene.is_behind && watch.clean_with.as_ref() != Some(&scene.tip) {
            let merge = repository
                .merge(&scene.delivery_state.head, &scene.tip)
                .await?;
            // Gitea leaves it so when a merge's caller goes away, and would merge once more.
            if merge.conflicts.is_empty() && merge.tree == repository.tree_of(&scene.tip).await? {
                let (target, url) = (&self.source.branch, &scene.pull.url);
                return Ok(Look::Hold(format!(
                    "{target} has this change already, and the forge does not show {url} as merged; close it"
                )));
            }
            conflicts |= !merge.conflicts.is_empty();
        }
        if scene.is_behind && conflicts {
            scene.delivery_state.has_ci |= watch.has_ci;
            return self
                .send_back(
                    "conflict",
                    "The pull request conflicts with its target.",
                    scene,
                )
                .await;
        }
        watch.clean_with = Some(scene.tip.clone());
        let ci = self.ci(&mut scene, watch).await?;
        let comments = self.new_feedback(&mut scene, watch).await?;
        let Scene {
            pull,
            delivery_state,
            standing,
            ..
        } = &scene;
        Ok(match (ci, comments) {
            (Ci::Red(failures), comments) => self
                .answer(
                    "ci_failed",
                    failures + &comments.unwrap_or_default(),
                    delivery_state,
                    Some(pull),
                )
                .into(),
            (_, Some(comments)) => self
                .answer(
                    Delivery::REPAIR,
                    comments.trim_start().into(),
                    delivery_state,
                    Some(pull),
                )
                .into(),
            (Ci::Unknown(reason), _) => Look::Wait(reason),
            (Ci::Green(words), _) => match (standing, self.delivery) {
                (Standing::Conflicting, _) => {
                    Look::Wait("the forge reports a conflict that Git does not find".into())
                }
                (Standing::Unsettled(state), _) => {
                    Look::Wait(format!("the forge's word on merging is `{state}`"))
                }
                (_, Delivery::Merge(_)) => self.merge(scene, queue, &words, watch).await?,
                _ => {
                    let hold = match standing {
                        Standing::Held(state) => {
                            format!(" A person or a rule holds its merge: `{state}`.")
                        }
                        _ => String::new(),
                    };
                    self.answer(
                        "ready",
                        format!("{} is ready. {words}{hold}", pull.url),
                        delivery_state,
                        Some(pull),
                    )
                    .into()
                }
            },
        })
    }

    pub(super) async fn send_back(
        &self,
        label: &str,
        why: &str,
        scene: Scene<'_>,
    ) -> anyhow::Result<Look> {
        Ok(self
            .merge_in_target(label, why, scene.tip, &scene.delivery_state, scene.pull)
            .await?
            .into())
    }
}
