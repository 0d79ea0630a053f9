//! The API's methods for triggers.

use std::sync::Arc;

use zeroshot_executor::issue_task;
use zeroshot_forge::TitleAndBody;
use zeroshot_protocol::api::{
    EmptyParams, Method, TriggerFire, TriggerList, TriggerPause, TriggerRemove, TriggerResume,
    TriggerSet, TriggerShow,
};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::issue_url::Task;
use zeroshot_protocol::json;
use zeroshot_protocol::keys::Scope;
use zeroshot_protocol::source::Source;
use zeroshot_protocol::submission::Secret;
use zeroshot_protocol::teams::{Deleted, Owner};
use zeroshot_protocol::text::ShortName;
use zeroshot_protocol::time::{DateTime, Timestamp};
use zeroshot_protocol::triggers::{
    Fired, SavedTrigger, SetTrigger, Timing, Trigger, TriggerDefinition, TriggerDetails,
    TriggerEvent, TriggerRef, Triggers,
};
use zeroshot_store::{NewFiring, Progress, StoredTrigger, TriggerOverview};

use super::poll::SETTLING_TIME;
use super::schedule::TickOutcome;
use crate::audit;
use crate::auth::{Authorized, Caller};
use crate::random::random_hex;
use crate::service::errors::{forbidden, invalid, source_error};
use crate::service::source_access::check_repository;
use crate::service::state::Service;

const MAX_DEFINITION_BYTES: usize = 64 << 10;
const SHOWN_TICKS: usize = 5;

impl Service {
    pub async fn set_trigger(
        self: Arc<Self>,
        caller: Authorized<TriggerSet>,
        params: SetTrigger,
    ) -> Result<SavedTrigger, Error> {
        self.require_target("a trigger")?;
        let SetTrigger {
            name,
            mut definition,
            rotate_secret,
        } = params;
        check_definition(&definition)?;
        let earlier = self.store.triggers(caller.team(), Some(&name)).await?.pop();
        let earlier = earlier.map(|overview| overview.trigger);
        if let Some(earlier) = &earlier {
            check_may_change(&caller, earlier)?;
        }
        let profile =
            self.find_profile(&caller, definition.profile_scope, Some(&definition.profile));
        definition.profile_scope = Some(profile.await?.info.scope);
        let fresh_progress = self.progress_from_now(&caller, &definition).await?;
        let kept_progress = self.progress_to_keep(earlier.as_ref(), &definition).await;
        let id = earlier
            .as_ref()
            .map_or_else(random_hex::<16>, |earlier| earlier.id.clone());
        let kept_secret = earlier
            .as_ref()
            .filter(|earlier| !rotate_secret && !earlier.definition.on.is_schedule())
            .and_then(|earlier| self.webhook_secret(earlier));
        let is_secret_new = kept_secret.is_none() && !definition.on.is_schedule();
        let secret = kept_secret.unwrap_or_else(|| Secret::new(random_hex::<32>()));
        let trigger = StoredTrigger {
            ciphertext: self.cipher.encrypt(&id, &secret),
            id,
            team: caller.team().clone(),
            name,
            owner: caller.user().clone(),
            key_id: self.lasting_key(&caller).await?,
            is_paused: earlier.as_ref().is_some_and(|earlier| earlier.is_paused),
            revision: earlier.as_ref().map_or(0, |earlier| earlier.revision),
            progress: kept_progress.unwrap_or(fresh_progress),
            definition,
        };
        self.check_trial_run(&caller, &trigger).await?;
        if let Some(earlier) = earlier.filter(|_| kept_progress.is_none()) {
            self.skip_waiting_mentions(&earlier, "the trigger was changed while it waited")
                .await?;
        }
        Ok(SavedTrigger {
            trigger: self.save_trigger(&caller, &trigger).await?,
            secret: is_secret_new.then_some(secret),
        })
    }

    pub async fn list_triggers(
        self: Arc<Self>,
        caller: Authorized<TriggerList>,
        _: EmptyParams,
    ) -> Result<Triggers, Error> {
        let all = self.store.triggers(caller.team(), None).await?.into_iter();
        let visible = all.filter(|overview| is_visible(&caller, &overview.trigger));
        let mut triggers = Vec::from_iter(visible.map(|overview| self.describe_trigger(overview)));
        for Trigger { definition, .. } in &mut triggers {
            definition.task = None;
            definition.input.clear();
        }
        Ok(Triggers { triggers })
    }

    pub async fn show_trigger(
        self: Arc<Self>,
        caller: Authorized<TriggerShow>,
        TriggerRef { name }: TriggerRef,
    ) -> Result<TriggerDetails, Error> {
        let overview = self.find_trigger(&caller, &name).await?;
        let firings = self.store.firings(&overview.trigger).await?;
        let trigger = self.describe_trigger(overview);
        let next_times = match trigger.definition.on.timing() {
            Ok(Timing::Schedule(schedule)) => {
                let after = |tick: &DateTime| schedule.after(tick.0).map(DateTime);
                std::iter::successors(trigger.next_at, after)
                    .take(SHOWN_TICKS)
                    .collect()
            }
            _ => Vec::new(),
        };
        Ok(TriggerDetails {
            trigger,
            next_times,
            firings,
        })
    }

    pub async fn fire_trigger(
        self: Arc<Self>,
        caller: Authorized<TriggerFire>,
        TriggerRef { name }: TriggerRef,
    ) -> Result<Fired, Error> {
        let trigger = self.find_trigger_to_change(&caller, &name).await?;
        let skipped = |reason: String| {
            Error::new(
                Code::TriggerSkipped,
                format!("no run was started: {reason}"),
            )
        };
        if !trigger.definition.on.is_schedule() {
            if trigger.is_paused {
                return Err(skipped(
                    "the trigger is paused; use `zeroshot trigger resume`".into(),
                ));
            }
            self.store
                .wake_task(trigger.task_kind(), &trigger.id)
                .await?;
            return Ok(Fired { run_id: None });
        }
        let firing = NewFiring {
            key: format!("request {}", random_hex::<16>()),
            at: Timestamp::now(),
            cause: format!("{} fired it by hand", caller.name()),
            url: None,
            next_tick: None,
        };
        match self.fire_tick(&trigger, &firing, Some(&caller)).await {
            Ok(TickOutcome::Started(run_id)) => Ok(Fired {
                run_id: Some(run_id),
            }),
            Ok(TickOutcome::Skipped(reason)) => Err(skipped(reason)),
            Err(error) => Err(skipped(format!("{error:#}"))),
        }
    }

    pub async fn pause_trigger(
        self: Arc<Self>,
        caller: Authorized<TriggerPause>,
        TriggerRef { name }: TriggerRef,
    ) -> Result<Trigger, Error> {
        let mut trigger = self.find_trigger_to_change(&caller, &name).await?;
        trigger.is_paused = true;
        self.save_trigger(&caller, &trigger).await
    }

    pub async fn resume_trigger(
        self: Arc<Self>,
        caller: Authorized<TriggerResume>,
        TriggerRef { name }: TriggerRef,
    ) -> Result<Trigger, Error> {
        let mut trigger = self.find_trigger_to_change(&caller, &name).await?;
        if trigger.is_paused {
            let owner = self
                .trigger_owner(trigger.key_id.as_ref())
                .await
                .map_err(forbidden)?;
            trigger.progress = self.progress_from_now(&owner, &trigger.definition).await?;
            trigger.is_paused = false;
            self.skip_waiting_mentions(&trigger, "the trigger was paused while it waited")
                .await?;
        }
        self.save_trigger(&caller, &trigger).await
    }

    pub async fn remove_trigger(
        self: Arc<Self>,
        caller: Authorized<TriggerRemove>,
        TriggerRef { name }: TriggerRef,
    ) -> Result<Deleted, Error> {
        let deleted = match self.find_trigger_to_change(&caller, &name).await {
            Err(error) if error.code == Code::NotFound => false,
            found => {
                self.store
                    .delete_trigger(&found?, audit::change(&caller, name))
                    .await?
            }
        };
        Ok(Deleted { deleted })
    }

    /// Setting the same trigger again, as a deployment script does, must lose no tick or label. One
    /// whose key has ended has been stopped, though, and does not make up for that time.
    async fn progress_to_keep(
        &self,
        earlier: Option<&StoredTrigger>,
        definition: &TriggerDefinition,
    ) -> Option<Progress> {
        let earlier = earlier.filter(|earlier| has_same_causes(&earlier.definition, definition))?;
        match self.trigger_owner(earlier.key_id.as_ref()).await {
            Err(error) if !error.is_transient() => None,
            _ => Some(earlier.progress),
        }
    }

    async fn skip_waiting_mentions(
        &self,
        trigger: &StoredTrigger,
        reason: &str,
    ) -> Result<(), Error> {
        for firing in self.store.waiting_firings(trigger).await? {
            self.skip_firing(trigger, &firing, reason).await?;
        }
        Ok(())
    }

    /// Returns the progress of a trigger that is to count only what happens from now on.
    async fn progress_from_now(
        &self,
        owner: &Caller,
        definition: &TriggerDefinition,
    ) -> Result<Progress, Error> {
        if let Timing::Schedule(schedule) = definition.on.timing().map_err(invalid)? {
            let now = Timestamp::now();
            return Ok(Progress::until(schedule.after(now).unwrap_or(now)));
        }
        self.checked_address(owner, &definition.repository)?;
        let read_clock = async {
            let connection = definition.connection.as_ref();
            let forge = self
                .forge_for(owner, &definition.repository, connection)
                .await?;
            // This proves that the token can read issues, and its reply has the forge's time.
            forge.changed_issues(forge.now()).await?;
            Ok::<_, zeroshot_error::Error>(forge.now().whole_seconds())
        };
        let refused = |cause| source_error("cannot read the repository's issues", cause);
        let now = read_clock.await.map_err(refused)?;
        Ok(Progress {
            resume_from: now.minus(SETTLING_TIME),
            handled_until: now,
        })
    }

    /// Checks a run such as the trigger would start, so that a mistake is refused now, and not found
    /// after the first night.
    async fn check_trial_run(&self, caller: &Caller, trigger: &StoredTrigger) -> Result<(), Error> {
        let task = if trigger.definition.on.is_schedule() {
            self.scheduled_task(caller, trigger).await?
        } else {
            example_issue(self.source_of_trigger(caller, &trigger.definition).await?)
        };
        match self
            .admit_triggered_run(caller, trigger, task, "trial")
            .await
        {
            // These say nothing about the time at which the trigger will fire.
            Err(error) if matches!(error.code, Code::DailyLimit | Code::RunnerUnavailable) => {
                Ok(())
            }
            Err(error) if error.code == Code::RunRejected => Err(Error {
                message: format!(
                    "the profile refuses the trigger's runs; check `--task` and `--input`: {}",
                    error.message
                ),
                ..error
            }),
            admitted => admitted.map(drop),
        }
    }

    async fn save_trigger<M: Method>(
        &self,
        caller: &Authorized<M>,
        trigger: &StoredTrigger,
    ) -> Result<Trigger, Error> {
        let TriggerDefinition {
            on,
            profile,
            repository,
            ..
        } = &trigger.definition;
        let detail = format!(
            "{}, {on}, on {repository}, with the profile {profile}",
            trigger.name
        );
        self.store
            .save_trigger(trigger, audit::change(caller, detail))
            .await?;
        let mut saved = self.find_trigger(caller, &trigger.name).await?;
        // It belongs to the trigger as that was before.
        saved.problem = None;
        Ok(self.describe_trigger(saved))
    }

    async fn find_trigger(
        &self,
        caller: &Caller,
        name: &ShortName,
    ) -> Result<TriggerOverview, Error> {
        let found = self.store.triggers(caller.team(), Some(name)).await?.pop();
        let found = found.filter(|overview| is_visible(caller, &overview.trigger));
        found.ok_or_else(|| {
            let message =
                format!("there is no trigger `{name}`; `zeroshot trigger list` shows the names");
            Error::new(Code::NotFound, message)
        })
    }

    async fn find_trigger_to_change(
        &self,
        caller: &Caller,
        name: &ShortName,
    ) -> Result<StoredTrigger, Error> {
        let trigger = self.find_trigger(caller, name).await?.trigger;
        check_may_change(caller, &trigger)?;
        Ok(trigger)
    }

    fn describe_trigger(&self, overview: TriggerOverview) -> Trigger {
        let trigger = overview.trigger;
        let is_schedule = trigger.definition.on.is_schedule();
        let has_next_tick = is_schedule && !trigger.is_paused;
        Trigger {
            next_at: has_next_tick.then_some(DateTime(trigger.progress.resume_from)),
            webhook_url: (!is_schedule).then(|| format!("{}/webhooks/{}", self.origin, trigger.id)),
            name: trigger.name,
            owner: trigger.owner.name().clone(),
            definition: trigger.definition,
            is_paused: trigger.is_paused,
            problem: overview.problem,
            last_firing: overview.last_firing,
        }
    }
}

fn check_definition(definition: &TriggerDefinition) -> Result<(), Error> {
    definition.on.timing().map_err(invalid)?;
    let problem = if json::to_string(definition).len() > MAX_DEFINITION_BYTES {
        "a trigger's task and input may be 64 KiB at most; move the rest into its profile"
    } else if definition
        .task
        .as_ref()
        .is_some_and(|task| task.trim().is_empty())
    {
        "the task is empty; say what to do"
    } else if definition.input.contains_key("task") {
        "the input has a `task`; give that as the trigger's own task"
    } else if definition.on.is_schedule() && !definition.allowed_bots.is_empty() {
        "only a label or a mention can come from a bot; leave the bots out"
    } else {
        return Ok(());
    };
    Err(invalid(problem))
}

fn example_issue(source: Source) -> Task {
    let text = TitleAndBody {
        title: "An issue".into(),
        body: String::new(),
    };
    let mut task = issue_task("https://example.com/owner/name/issues/1", 1, text, source);
    task.input["context"]["comments"] = serde_json::json!([]);
    task
}

/// Returns true if both fire for the same ticks, labels or mentions.
fn has_same_causes(earlier: &TriggerDefinition, later: &TriggerDefinition) -> bool {
    use TriggerEvent::{Label, Mention};
    let is_same_event = match (&earlier.on, &later.on) {
        (Label { label: before, .. }, Label { label: after, .. }) => before == after,
        (Mention { word: before, .. }, Mention { word: after, .. }) => before == after,
        (before, after) => before == after,
    };
    is_same_event && earlier.repository == later.repository
}

/// A key that is limited to certain repositories or profiles sees only those of its own user's
/// triggers that it could have set.
fn is_visible(caller: &Caller, trigger: &StoredTrigger) -> bool {
    let grants = caller.grants();
    let definition = &trigger.definition;
    let is_granted = || {
        let address = definition.repository.address().ok();
        let has_profile = definition.profile_scope == Some(Owner::Org)
            && grants.profiles.contains(&definition.profile);
        check_repository(caller, address.as_ref()).is_ok()
            && (has_profile || !caller.is_limited_to_profiles())
    };
    !grants.is_restricted() || trigger.owner == *caller.user() && is_granted()
}

fn check_may_change(caller: &Caller, trigger: &StoredTrigger) -> Result<(), Error> {
    if !is_visible(caller, trigger) {
        return Err(forbidden(
            "a trigger that this key cannot see has this name; choose another",
        ));
    }
    if trigger.owner == *caller.user() {
        return Ok(());
    }
    caller.require(Scope::RunsControl, "change another user's trigger")
}
