//! Finds the labels, mentions and answers that a trigger has not acted on yet.
//!
//! A poll lists the issues that have changed since the trigger's `resume_from`, and reads their
//! timelines. That time moves past a change only once the change has settled, so each change is
//! read more than once. The firing's key is what keeps it from being acted on twice. When nothing
//! changes, each poll makes the same request, which the forge can answer with 304.

use std::collections::HashSet;
use std::time::Duration;

use zeroshot_error::{Error, Result};
use zeroshot_executor::{MARKER, mentions};
use zeroshot_forge::{Author, Comment, Forge, Issue, Labelling, TimelineEvent, ignore_statuses};
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::triggers::{Timing, TriggerEvent};
use zeroshot_store::{ClaimedTask, NewFiring, Progress, StoredTrigger};

use crate::auth::Caller;
use crate::service::background::Next;
use crate::service::state::Service;

/// How long a change may take to show in a forge's lists. It covers lagging replicas, and the minute
/// in which GitLab does not move an issue's time of change again.
pub(super) const SETTLING_TIME: Duration = Duration::from_secs(90);
/// A webhook can arrive before the API shows its change, so another poll follows it this soon.
const POLL_AFTER_WEBHOOK: Duration = Duration::from_secs(10);
/// The longest time between polls while a mention waits for a run's end.
const WAITING_INTERVAL: Duration = Duration::from_secs(15);
/// The least time between two polls, however many webhooks arrive.
const MIN_PAUSE: Duration = Duration::from_millis(500);

/// One poll of one trigger.
pub(super) struct Poll<'a> {
    pub service: &'a Service,
    pub trigger: &'a StoredTrigger,
    pub owner: &'a Caller,
    pub forge: &'a dyn Forge,
    /// The mentions that wait for the end of a run.
    pub waiting: Vec<NewFiring>,
}

/// Something on an issue that may start or continue a run.
#[derive(Clone, Copy)]
pub(super) enum Cause<'a> {
    Label(&'a Labelling),
    /// The issue was opened with a mention.
    Opening,
    Mention(&'a Comment),
    /// A comment that follows the question of the issue's run.
    Answer(&'a Comment),
}

impl Service {
    pub(in crate::service) async fn poll_forge(&self, claimed: &ClaimedTask) -> Result<Next> {
        let Some((trigger, Timing::Poll(mut interval))) = self.active_trigger(claimed).await?
        else {
            return Ok(Next::WHEN_WOKEN);
        };
        let owner = self.trigger_owner(trigger.key_id.as_ref()).await?;
        let definition = &trigger.definition;
        let connection = definition.connection.as_ref();
        let forge = self
            .forge_for(&owner, &definition.repository, connection)
            .await?;
        let poll = Poll {
            service: self,
            trigger: &trigger,
            owner: &owner,
            forge: &*forge,
            waiting: self.store.waiting_firings(&trigger).await?,
        };
        let has_read_issues = poll.run().await?;
        if claimed.was_woken() {
            interval = interval.min(POLL_AFTER_WEBHOOK);
        } else if has_read_issues && !self.store.waiting_firings(&trigger).await?.is_empty() {
            interval = interval.min(WAITING_INTERVAL);
        }
        Ok(Next {
            pause: MIN_PAUSE,
            ..Next::repeat_every(interval)
        })
    }
}

impl Poll<'_> {
    /// Returns true if there was any issue to read.
    async fn run(&self) -> Result<bool> {
        let settled_before = self.forge.now().minus(SETTLING_TIME);
        let progress = self.trigger.progress;
        let mut issues = self.forge.changed_issues(progress.resume_from).await?;
        issues.sort_by_key(|issue| (issue.updated_at, issue.url.number));
        let settled = issues.partition_point(|issue| issue.updated_at < settled_before);
        self.add_issues_with_waiting_mentions(&mut issues).await?;
        let store = &self.service.store;
        // One issue's trouble must not keep the others from being read.
        let mut outcome = Ok(());
        for (index, issue) in issues.iter().enumerate() {
            outcome = outcome.and(self.examine_or_skip(issue).await);
            // A backlog that is too large for one poll is thus not read again from its start.
            if outcome.is_ok() && index + 1 < settled {
                let resume_from = issue.updated_at;
                store
                    .advance_trigger(
                        self.trigger,
                        Progress {
                            resume_from,
                            ..progress
                        },
                    )
                    .await?;
            }
        }
        outcome?;
        if let Some(last) = issues[..settled].last() {
            let next_second = last.updated_at.whole_seconds().plus(Duration::from_secs(1));
            store
                .advance_trigger(self.trigger, Progress::until(next_second))
                .await?;
        }
        Ok(!issues.is_empty())
    }

    /// Records an issue that can never be read, so that the trigger gets past it.
    async fn examine_or_skip(&self, issue: &Issue) -> Result<()> {
        match self.examine(issue).await {
            Err(error) if !error.kind().is_retryable() => {
                let firing = NewFiring {
                    key: format!("change {} {}", issue.page, issue.updated_at.0),
                    at: issue.updated_at,
                    cause: format!("#{} changed", issue.url.number),
                    url: Some(issue.page.clone()),
                    next_tick: None,
                };
                let reason = format!("cannot read it: {error:#}");
                Ok(self
                    .service
                    .skip_firing(self.trigger, &firing, &reason)
                    .await?)
            }
            result => result,
        }
    }

    async fn add_issues_with_waiting_mentions(&self, issues: &mut Vec<Issue>) -> Result<()> {
        for firing in &self.waiting {
            let page = firing.url.as_deref().unwrap_or_default();
            if issues.iter().any(|issue| issue.page == page) {
                continue;
            }
            let url = page.parse().map_err(Error::permanent)?;
            let issue = ignore_statuses(&[404, 410], self.forge.read_issue(&url).await)?;
            match issue.filter(|issue| issue.page == page) {
                Some(issue) => issues.push(issue),
                None => {
                    let reason = "the issue was deleted or moved";
                    self.service
                        .skip_firing(self.trigger, firing, reason)
                        .await?;
                }
            }
        }
        Ok(())
    }

    /// Acts on each cause on an issue, oldest first.
    async fn examine(&self, issue: &Issue) -> Result<()> {
        let on = &self.trigger.definition.on;
        let has_label = issue.is_open && issue.labels.iter().any(|name| self.is_own_label(name));
        let question = self.open_question(issue).await?;
        if matches!(on, TriggerEvent::Label { .. }) && !has_label && question.is_none() {
            return Ok(());
        }
        let timeline = self.read_timeline(issue).await?;
        let last_labelling = timeline.iter().rposition(|event| {
            matches!(event, TimelineEvent::Labelled(labelling) if self.is_own_label(&labelling.label))
        });
        // An answer must come after the question, and also after what started the run that asked it.
        let first_answer = question.map(|(started_by, asked_at)| {
            let start = timeline
                .iter()
                .position(|event| key_of_event(issue, event) == started_by);
            (start.map_or(0, |index| index + 1), asked_at)
        });
        let mut causes = Vec::new();
        if !issue.url.is_pull_request && self.is_mention(&issue.text.body) {
            causes.push((Cause::Opening, 0));
        }
        for (index, event) in timeline.iter().enumerate() {
            let is_answer =
                first_answer.is_some_and(|(first, time)| index >= first && event.at() >= time);
            let cause = match event {
                TimelineEvent::Labelled(labelling)
                    if has_label && last_labelling == Some(index) =>
                {
                    Cause::Label(labelling)
                }
                TimelineEvent::Labelled(_) => continue,
                TimelineEvent::Commented(comment) if comment.body.starts_with(MARKER) => continue,
                TimelineEvent::Commented(comment) if self.is_mention(&comment.body) => {
                    Cause::Mention(comment)
                }
                TimelineEvent::Commented(comment) if is_answer => Cause::Answer(comment),
                TimelineEvent::Commented(_) => continue,
            };
            causes.push((cause, index));
        }
        let earliest = self.trigger.progress.handled_until;
        let mut seen = HashSet::new();
        for (cause, index) in causes {
            let firing = cause.to_firing(issue);
            if firing.at >= earliest || self.is_waiting(&firing) {
                self.respond(issue, cause, &firing, &timeline[..index])
                    .await?;
            }
            seen.insert(firing.key);
        }
        let on_issue = self
            .waiting
            .iter()
            .filter(|one| one.url.as_ref() == Some(&issue.page));
        for firing in on_issue.filter(|one| !seen.contains(&one.key)) {
            let reason = "the mention was deleted or resolved while it waited";
            self.service
                .skip_firing(self.trigger, firing, reason)
                .await?;
        }
        Ok(())
    }

    /// Returns the timeline, with the reviews and inline comments of a pull request.
    async fn read_timeline(&self, issue: &Issue) -> Result<Vec<TimelineEvent>> {
        let timeline = ignore_statuses(&[404, 410], self.forge.timeline(&issue.url).await)?;
        let mut timeline = timeline.unwrap_or_default();
        if issue.url.is_pull_request {
            let known: HashSet<_> = timeline
                .iter()
                .map(|event| key_of_event(issue, event))
                .collect();
            let feedback = self.forge.feedback(issue.url.number).await?;
            let feedback = feedback.into_iter().map(TimelineEvent::Commented);
            timeline.extend(feedback.filter(|event| !known.contains(&key_of_event(issue, event))));
            timeline.sort_by_key(TimelineEvent::at);
        }
        Ok(timeline)
    }

    /// If this trigger's run on the issue has asked a question, returns the key of the firing that
    /// started the run, and the time of the question on the forge's clock.
    async fn open_question(&self, issue: &Issue) -> Result<Option<(String, Timestamp)>> {
        let Some((comment, run)) = self.latest_run_on(issue).await? else {
            return Ok(None);
        };
        let question = run.summary.question();
        let question = question.filter(|_| comment.origin.trigger_id == self.trigger.id);
        // The comment with which someone closes an issue is no answer.
        let question = question.filter(|_| issue.is_open);
        Ok(question.map(|question| {
            let age = Timestamp::now().since(question.since);
            (
                comment.origin.firing_key,
                self.forge.now().minus(age).whole_seconds(),
            )
        }))
    }

    pub fn is_waiting(&self, firing: &NewFiring) -> bool {
        self.waiting.iter().any(|one| one.key == firing.key)
    }

    fn is_own_label(&self, name: &str) -> bool {
        matches!(&self.trigger.definition.on, TriggerEvent::Label { label, .. } if is_same_label(label.as_str(), name))
    }

    fn is_mention(&self, text: &str) -> bool {
        matches!(&self.trigger.definition.on, TriggerEvent::Mention { word, .. } if mentions(text, word.as_str()))
    }
}

impl<'a> Cause<'a> {
    pub fn actor(self, issue: &'a Issue) -> &'a Author {
        match self {
            Self::Label(labelling) => &labelling.actor,
            Self::Opening => &issue.author,
            Self::Mention(comment) | Self::Answer(comment) => &comment.author,
        }
    }

    fn to_firing(self, issue: &Issue) -> NewFiring {
        let (key, at, action) = match self {
            Self::Label(labelling) => {
                let action = format!("added the label {} to", labelling.label);
                (label_key(issue, labelling), labelling.at, action)
            }
            Self::Opening => (
                format!("opening {}", issue.page),
                issue.created_at,
                "opened".into(),
            ),
            Self::Mention(comment) => (
                comment_key(issue, comment),
                comment.written_at,
                "commented on".into(),
            ),
            Self::Answer(comment) => (
                comment_key(issue, comment),
                comment.written_at,
                "answered on".into(),
            ),
        };
        NewFiring {
            key,
            at,
            cause: format!("{} {action} #{}", self.actor(issue).name, issue.url.number),
            url: Some(issue.page.clone()),
            next_tick: None,
        }
    }
}

pub(super) fn is_same_label(one: &str, other: &str) -> bool {
    one.trim().to_lowercase() == other.trim().to_lowercase()
}

fn key_of_event(issue: &Issue, event: &TimelineEvent) -> String {
    match event {
        TimelineEvent::Labelled(labelling) => label_key(issue, labelling),
        TimelineEvent::Commented(comment) => comment_key(issue, comment),
    }
}

fn label_key(issue: &Issue, labelling: &Labelling) -> String {
    format!("label {} {}", issue.page, labelling.id)
}

fn comment_key(issue: &Issue, comment: &Comment) -> String {
    format!("comment {} {}", issue.page, comment.id)
}
