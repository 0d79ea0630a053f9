//! Adds a person's words to the task of a run that is going.

use std::sync::Arc;

use zeroshot_engine::run::{Run, WordsRefused};
use zeroshot_protocol::api::RunSteer;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::inbox::Person;
use zeroshot_protocol::keys::Scope;
use zeroshot_protocol::status::Status;
use zeroshot_protocol::submission::{Secrets, requirements};
use zeroshot_protocol::task::{Acknowledged, Addition, AdditionKind, Steer, Words};
use zeroshot_protocol::teams::Owner;
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::{Command, RunRecord};

use super::commands::Fate;
use super::connection_access::check_nodes_may_use;
use super::errors::forbidden;
use super::secrets::is_model_key;
use super::state::Service;
use crate::audit;
use crate::auth::{Authorized, Caller};
use crate::scheduler::commands::words_refused;

impl Service {
    pub async fn steer(
        self: Arc<Self>,
        caller: Authorized<RunSteer>,
        Steer { run_id, words }: Steer,
    ) -> Result<Acknowledged, Error> {
        let run = self.find_run(&caller, &run_id).await?;
        let record = self.store.run_record(run.number).await?;
        check_may_direct(&caller, &record, "steer another user's run")?;
        let text = self.redact_words(&record, &words)?;
        let author = self.person(&caller).name;
        let addition = Addition::new(AdditionKind::Steering, author, text, Timestamp::now());
        let definition = &record.definition;
        let forge_users = self
            .forge_users(&caller, definition.admitted.graph())
            .await?;
        let command = Command::Steer {
            addition: addition.clone(),
            forge_users: forge_users.into_iter().collect(),
        };
        // A queued run has no server to reply. The one that claims it reads its commands first.
        let is_queued = record.status == Status::Admitted && record.owner.is_none();
        let mut accepted = self.store.accepted_commands(run.number).await?;
        if is_queued {
            accepted.extend(self.store.unanswered_commands(run.number).await?);
        }
        let is_repeat = repeats_last_steering(&addition, &accepted);
        let acknowledged = Acknowledged { run_id, is_repeat };
        if is_repeat {
            return Ok(acknowledged);
        }
        if record.status.is_finished() {
            return Err(words_refused(WordsRefused::Ended));
        }
        self.check_may_use_secrets(&caller, &record).await?;
        let event = Some(audit::change(&caller, &acknowledged.run_id));
        if is_queued {
            let queued = Run::new(definition.admitted.clone(), definition.resume_state.clone());
            queued.check_steering(&addition).map_err(words_refused)?;
            // Words that are given again after others must come last.
            self.store.withdraw_command(run.number, &command).await?;
            self.store.send_command(run.number, &command, event).await?;
            self.scheduler.wake_for_command();
        } else if self.ask_run(&run, &command, event).await? == Fate::TooLate {
            return Err(words_refused(WordsRefused::Ended));
        }
        Ok(acknowledged)
    }

    /// Returns the caller as a run records them.
    pub(super) fn person(&self, caller: &Caller) -> Person {
        let local_user = std::env::var("USER").ok().filter(|_| self.is_local());
        let local_user = local_user.and_then(|name| name.parse().ok());
        Person {
            name: local_user.unwrap_or(caller.name().clone()),
            groups: caller.grants().groups.clone(),
            is_authenticated: caller.key_id().is_some(),
        }
    }

    /// Masks the run's secrets in words that are about to join its record.
    pub(super) fn redact_words(&self, run: &RunRecord, words: &Words) -> Result<String, Error> {
        redact(&self.secrets_of(run).unwrap_or_default(), words)
    }

    /// Words can make an agent reveal what the run was given. So a run may be steered only by
    /// someone who could have given it the same secrets, apart from the keys of its models.
    async fn check_may_use_secrets(&self, caller: &Caller, run: &RunRecord) -> Result<(), Error> {
        if run.has_only_secrets_of(caller.name()) {
            return Ok(());
        }
        let definition = &run.definition;
        let stored = self
            .config_store
            .connections(&caller.owner_scope(Owner::Org))
            .await?;
        let declared = requirements(
            definition.admitted.plan(),
            Some(&definition.environment),
            None,
        );
        for (key, _) in declared
            .iter()
            .filter(|(_, names)| !names.iter().all(is_model_key))
        {
            let is_teams = definition
                .used_connections
                .is_team_connection_for_nodes(key);
            let Some(connection) = stored.iter().find(|one| is_teams && one.key == *key) else {
                return Err(forbidden(format!(
                    "the run has another user's secrets in `{key}`; ask them to steer it, or stop it \
                     and use `zeroshot continue` with your own"
                )));
            };
            check_nodes_may_use(caller, definition.profile.as_ref(), connection)?;
        }
        Ok(())
    }
}

/// Only an author's last words count, since they may go back to something that they said before.
fn repeats_last_steering(new: &Addition, accepted: &[Command]) -> bool {
    let last = accepted.iter().rev().find_map(|command| match command {
        Command::Steer { addition, .. } if addition.author == new.author => Some(addition),
        _ => None,
    });
    last.is_some_and(|last| last.repeats(new))
}

/// A key that may submit can also direct its own runs. `action` is what needs the further scope.
pub(super) fn check_may_direct(
    caller: &Caller,
    run: &RunRecord,
    action: &str,
) -> Result<(), Error> {
    if [&run.submitter, &run.definition.first_submitter].contains(&caller.name()) {
        return Ok(());
    }
    caller.require(Scope::RunsControl, action)
}

pub(super) fn redact(secrets: &Secrets, words: &Words) -> Result<String, Error> {
    zeroshot_executor::redact_for_run(secrets, words.as_str().trim())
        .map_err(|cause| Error::new(Code::Internal, cause))
}
