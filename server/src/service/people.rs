//! What all actions of people on a run share: who acts, whether they may, and masking their words.

use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::inbox::Person;
use zeroshot_protocol::keys::Scope;
use zeroshot_protocol::plan::{Binding, Variable};
use zeroshot_protocol::submission::{Secrets, requirements};
use zeroshot_protocol::task::Words;
use zeroshot_protocol::teams::Owner;
use zeroshot_protocol::text::Label;
use zeroshot_store::RunRecord;

use super::connection_access::check_nodes_may_use;
use super::errors::forbidden;
use super::state::Service;
use crate::auth::Caller;

impl Service {
    /// Returns the caller as a run records them.
    pub(super) fn person(&self, caller: &Caller) -> Person {
        let local_user = self.is_local().then(|| {
            let name = std::env::var("USER")
                .ok()
                .and_then(|name| name.parse().ok());
            name.unwrap_or(Label::known("the user"))
        });
        Person {
            name: local_user.unwrap_or(caller.name().clone()),
            groups: caller.grants().groups.clone(),
            other_names: caller.grants().forge_users.clone(),
            is_authenticated: caller.key_id().is_some(),
        }
    }

    /// Words can make an agent reveal what the run was given. So they are taken only from someone
    /// who could have given it the same secrets. Model keys are exempt, since every agent has one,
    /// and so are Git credentials, which no agent has. `advice` says what else the caller can do.
    pub(super) async fn check_may_use_secrets(
        &self,
        caller: &Caller,
        run: &RunRecord,
        advice: &str,
    ) -> Result<(), Error> {
        if run.has_only_secrets_of(caller.user()) {
            return Ok(());
        }
        let definition = &run.definition;
        let plan = definition.admitted.plan();
        let agents = plan.nodes.values().filter_map(Binding::agent);
        let choices = Vec::from_iter(agents.flat_map(|agent| plan.choices(agent)));
        let is_for_model = |name: &Variable| {
            choices
                .iter()
                .any(|choice| choice.provider.reads(name.as_str()))
        };
        let scope = caller.owner_scope(Owner::Org);
        let stored = self.config_store.connections(&scope).await?;
        let declared = requirements(plan, Some(&definition.environment), None);
        for (key, _) in declared
            .iter()
            .filter(|(_, names)| !names.iter().all(is_for_model))
        {
            let is_teams = definition
                .used_connections
                .is_team_connection_for_nodes(key);
            let connection = stored.iter().find(|one| is_teams && one.key == *key);
            let profile = definition.profile.as_ref();
            if connection.is_none_or(|one| check_nodes_may_use(caller, profile, one).is_err()) {
                return Err(forbidden(format!(
                    "your words could make the worker reveal the secrets in `{key}`, which your key \
                     may not use; give the words to {}, or {advice}",
                    run.submitter.name()
                )));
            }
        }
        Ok(())
    }

    /// Masks the run's secrets in words that are about to join its record.
    pub(super) fn redact_words(&self, run: &RunRecord, words: &Words) -> Result<String, Error> {
        redact(&self.secrets_of(run).unwrap_or_default(), words)
    }
}

/// A key that may submit can also change the task of its own runs. `action` is what needs the further scope.
pub(super) fn check_may_change_task(
    caller: &Caller,
    run: &RunRecord,
    action: &str,
) -> Result<(), Error> {
    if [&run.submitter, &run.definition.first_submitter].contains(&caller.user()) {
        return Ok(());
    }
    caller.require(Scope::RunsControl, action)
}

pub(super) fn redact(secrets: &Secrets, words: &Words) -> Result<String, Error> {
    zeroshot_executor::redact_for_run(secrets, words.as_str().trim())
        .map_err(|cause| Error::new(Code::Internal, cause))
}
