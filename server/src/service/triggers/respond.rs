//! Decides what a label, a mention or an answer does, and does it.

use std::collections::BTreeSet;
use std::time::Duration;

use zeroshot_error::{Error, Result};
use zeroshot_executor::{MARKER, visible_text};
use zeroshot_forge::{Author, Comment, Issue, Labelling, TimelineEvent};
use zeroshot_protocol::api::Search;
use zeroshot_protocol::follow_up::Continue;
use zeroshot_protocol::text::Label;
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::triggers::FiringOutcome;
use zeroshot_store::{CommentOrigin, FiringEffect, NewFiring, NewRun, StatusComment, StoredRun};

use super::firing::{Start, profile_of, still_going};
use super::poll::{Cause, Poll, is_same_label};
use crate::random::random_hex;
use crate::service::errors::classify;

/// Labels that are added this close together count as added at once.
const AT_ONCE: Duration = Duration::from_secs(1);
/// A delivery adds its labels this soon after it has opened the pull request.
const DELIVERY_TIME: Duration = Duration::from_secs(5 * 60);

enum Decision {
    Start(Box<NewRun>),
    /// A run is going on the issue. The text says which.
    Overlaps(String),
    /// The firing is recorded with this reason, and nothing is said on the issue.
    Skip(String),
    /// The comment turns out not to be meant for the trigger.
    Ignore,
}

impl Poll<'_> {
    /// Acts on a cause, unless that has been done. `before` is the timeline up to the cause.
    pub async fn respond(
        &self,
        issue: &Issue,
        cause: Cause<'_>,
        firing: &NewFiring,
        before: &[TimelineEvent],
    ) -> Result<()> {
        let store = &self.service.store;
        let earlier = store.firing_outcome(self.trigger, &firing.key).await?;
        if earlier.is_some_and(|outcome| outcome != FiringOutcome::Waiting) {
            return Ok(());
        }
        if let Some(run) = store.run_of_cause(&self.trigger.team, &firing.key).await? {
            let reason = started_by_another(run);
            return Ok(self
                .service
                .skip_firing(self.trigger, firing, &reason)
                .await?);
        }
        if let Some(reason) = self.refusal_of(cause.actor(issue)).await? {
            if !matches!(cause, Cause::Answer(_)) {
                self.service
                    .skip_firing(self.trigger, firing, &reason)
                    .await?;
            }
            return Ok(());
        }
        match self.act(issue, cause, firing, before).await {
            // The person has asked for a run, and so is told on the issue why there is none.
            Err(error) if !error.kind().is_retryable() => {
                let reason = format!("{error:#}");
                let mut comment = self.new_status_comment(issue, firing);
                comment.origin.refusal = Some(reason.clone());
                let effect = FiringEffect::Skip(&reason);
                store
                    .record_firing(self.trigger, firing, effect, Some(&comment))
                    .await?;
                Ok(())
            }
            result => result,
        }
    }

    /// Returns why an account may not start a run, if it may not.
    async fn refusal_of(&self, actor: &Author) -> Result<Option<String>> {
        let name = &actor.name;
        let check = async {
            if self.forge.is_bot(actor).await? {
                let plain = |name: &str| name.trim_end_matches("[bot]").to_lowercase();
                let mut allowed = self.trigger.definition.allowed_bots.iter();
                let is_allowed = allowed.any(|bot| plain(bot.as_str()) == plain(name));
                return Ok((!is_allowed)
                    .then(|| format!("{name} is a bot that `--allow-bot` does not list")));
            }
            let may_write = self.forge.may_write(actor).await?;
            Ok::<_, Error>(
                (!may_write).then(|| format!("{name} has no write access to the repository")),
            )
        };
        match check.await {
            Err(error) if !error.kind().is_retryable() => Ok(Some(format!("{error:#}"))),
            result => result,
        }
    }

    async fn act(
        &self,
        issue: &Issue,
        cause: Cause<'_>,
        firing: &NewFiring,
        before: &[TimelineEvent],
    ) -> Result<()> {
        let latest = self.latest_run_on(issue).await?;
        let overlap = match self
            .decide(issue, cause, firing, before, latest.as_ref())
            .await?
        {
            Decision::Start(mut run) => {
                run.links.trigger = Some(self.trigger.name.clone());
                let authors = self.names_of(cause.actor(issue)).await?;
                run.definition.forge_users.extend(authors);
                let mut comment = self.new_status_comment(issue, firing);
                comment.lineage = Some(run.lineage().clone());
                if let Some((earlier, _)) = latest.filter(|(one, _)| one.lineage == comment.lineage)
                {
                    comment.id = earlier.id;
                }
                let started = self.service.start_triggered_run(
                    self.owner,
                    self.trigger,
                    firing,
                    &run,
                    Some(&comment),
                );
                match started.await? {
                    Start::Started | Start::Superseded => return Ok(()),
                    Start::Overlaps(reason) => reason,
                }
            }
            Decision::Overlaps(reason) => reason,
            Decision::Skip(reason) => {
                return Ok(self
                    .service
                    .skip_firing(self.trigger, firing, &reason)
                    .await?);
            }
            Decision::Ignore => return Ok(()),
        };
        // A mention has words of its own, which must not be lost.
        let effect = match cause {
            Cause::Mention(_) if self.is_waiting(firing) => return Ok(()),
            Cause::Mention(_) => FiringEffect::Wait(&overlap),
            _ => FiringEffect::Skip(&overlap),
        };
        self.service
            .store
            .record_firing(self.trigger, firing, effect, None)
            .await?;
        Ok(())
    }

    async fn decide(
        &self,
        issue: &Issue,
        cause: Cause<'_>,
        firing: &NewFiring,
        before: &[TimelineEvent],
        latest: Option<&(StatusComment, StoredRun)>,
    ) -> Result<Decision> {
        let latest_run = latest.map(|(_, run)| run);
        let asking = latest_run.filter(|run| run.summary.question().is_some());
        match cause {
            Cause::Answer(comment) => {
                return match asking {
                    Some(run) => self.continue_run(run, comment).await,
                    None => Ok(Decision::Ignore),
                };
            }
            Cause::Mention(comment) => {
                let delivering = self.run_of_pull_request(issue).await?;
                if let Some(run) = asking.or(delivering.as_ref()) {
                    return self.continue_run(run, comment).await;
                }
                if let Some(run) = latest_run
                    && self.takes_follow_up(run).await?
                {
                    return self.continue_run(run, comment).await;
                }
            }
            Cause::Label(labelling) if is_added_by_delivery(issue, labelling, before) => {
                return Ok(Decision::Skip(
                    "the run that opened the pull request has added the label".into(),
                ));
            }
            Cause::Label(_) | Cause::Opening => {
                if let Some((comment, run)) = latest
                    && comment.origin.trigger_id != self.trigger.id
                    && is_within(AT_ONCE, firing.at, comment.fired_at)
                {
                    return Ok(Decision::Skip(started_by_another(run.summary.id())));
                }
            }
        }
        // This only saves work. The store checks the same as it records the firing.
        if let Some(overlap) = latest_run.and_then(overlap_with) {
            return Ok(overlap);
        }
        let task = self.task_at(issue, cause, firing.at, before).await?;
        let run = self
            .service
            .admit_triggered_run(self.owner, self.trigger, task, &firing.key);
        Ok(Decision::Start(Box::new(run.await.map_err(classify)?)))
    }

    /// Returns true if a mention should build on the run's work, and not start afresh.
    async fn takes_follow_up(&self, run: &StoredRun) -> Result<bool> {
        let store = &self.service.store;
        if run.summary.delivery.is_none() || store.is_discarded(run.number).await? {
            return Ok(false);
        }
        let profile = store.run_record(run.number).await?.definition.profile;
        Ok(profile.is_some_and(|used| used.profile == profile_of(&self.trigger.definition)))
    }

    async fn continue_run(&self, run: &StoredRun, comment: &Comment) -> Result<Decision> {
        if let Some(overlap) = overlap_with(run) {
            return Ok(overlap);
        }
        let Self { service, owner, .. } = *self;
        let text = visible_text(&comment.body);
        let words = match &comment.location {
            Some(location) => format!("On {location}:\n\n{text}"),
            None => text,
        };
        let Ok(words) = words.parse() else {
            return Err(Error::permanent(
                "a comment must have visible text, of 32 KiB at most",
            ));
        };
        let params = Continue {
            run_id: run.summary.id().clone(),
            words,
            successor_run_id: None,
            budget: self.trigger.definition.budget.clone(),
            secrets: Default::default(),
        };
        let author = comment.author.name.parse().map_err(Error::permanent)?;
        let admit = async {
            service.find_run(owner, &params.run_id).await?;
            let (mut record, replayed) = service.load_predecessor(owner, run).await?;
            // Secrets that were sent with the run were not meant for whoever can comment.
            record.encrypted_secrets = None;
            if replayed.has_handled_comment(&comment.id) {
                let reason = format!("the run {} has taken it as a review comment", params.run_id);
                return Ok(Decision::Skip(reason));
            }
            let mut successor = service
                .follow_up(owner, &mut record, replayed, author, params)
                .await?;
            successor
                .definition
                .resume_state
                .mark_comment_handled(&comment.id);
            let run = service.admit_successor(owner, record, successor).await?;
            Ok(Decision::Start(Box::new(run)))
        };
        admit.await.map_err(classify)
    }

    /// Returns the comment that follows the issue's latest run, with that run.
    pub async fn latest_run_on(&self, issue: &Issue) -> Result<Option<(StatusComment, StoredRun)>> {
        let store = &self.service.store;
        let comment = store
            .latest_status_comment(&self.trigger.team, &issue.page)
            .await?;
        let Some(lineage) = comment
            .as_ref()
            .and_then(|comment| comment.lineage.as_ref())
        else {
            return Ok(None);
        };
        let run = store.last_successor(lineage).await?;
        Ok(comment.zip(run))
    }

    /// Returns the latest of the runs that work on a pull request, if one of them has opened it.
    async fn run_of_pull_request(&self, issue: &Issue) -> Result<Option<StoredRun>> {
        if !issue.url.is_pull_request {
            return Ok(None);
        }
        let store = &self.service.store;
        let search = Search {
            pull_request: Some(issue.page.clone()),
            ..Search::default()
        };
        match store
            .search(self.owner.viewer(), &search, None, 1)
            .await?
            .pop()
        {
            Some(run) => Ok(store.last_successor(run.summary.id()).await?),
            None => Ok(None),
        }
    }

    /// Returns an account's name, and the names of the users who have that account. They become
    /// authors of the task, who cannot approve its work.
    async fn names_of(&self, actor: &Author) -> Result<BTreeSet<Label>> {
        let is_actor = |name: &Label| name.as_str().eq_ignore_ascii_case(&actor.name);
        let keys = self.service.store.keys(Some(&self.trigger.team)).await?;
        let own = keys
            .into_iter()
            .filter(|key| is_actor(&key.name) || key.grants.forge_users.iter().any(is_actor));
        Ok(own.map(|key| key.name).chain(actor.name.parse()).collect())
    }

    fn new_status_comment(&self, issue: &Issue, firing: &NewFiring) -> StatusComment {
        let trigger = self.trigger;
        StatusComment {
            id: random_hex::<16>(),
            team: trigger.team.clone(),
            url: issue.page.clone(),
            lineage: None,
            fired_at: firing.at,
            posted: None,
            origin: CommentOrigin {
                trigger_id: trigger.id.clone(),
                firing_key: firing.key.clone(),
                key_id: trigger.key_id.clone(),
                repository: trigger.definition.repository.clone(),
                connection: trigger.definition.connection.clone(),
                refusal: None,
            },
        }
    }
}

fn overlap_with(run: &StoredRun) -> Option<Decision> {
    let is_going = !run.summary.run.status.is_finished();
    is_going.then(|| Decision::Overlaps(still_going(run.summary.id())))
}

/// Returns true for a label that came with one of Zeroshot's pull requests. Acting on that could
/// start runs without end.
fn is_added_by_delivery(issue: &Issue, labelling: &Labelling, before: &[TimelineEvent]) -> bool {
    let is_same = |event: &TimelineEvent| matches!(event, TimelineEvent::Labelled(earlier) if is_same_label(&earlier.label, &labelling.label));
    issue.url.is_pull_request
        && issue.text.body.contains(MARKER)
        && labelling.actor == issue.author
        && is_within(DELIVERY_TIME, labelling.at, issue.created_at)
        && !before.iter().any(is_same)
}

fn is_within(limit: Duration, one: Timestamp, other: Timestamp) -> bool {
    one.since(other).max(other.since(one)) <= limit
}

fn started_by_another(run: impl std::fmt::Display) -> String {
    format!("another trigger has started the run {run} for the same change")
}
