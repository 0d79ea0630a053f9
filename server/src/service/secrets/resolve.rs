//! Collects the values of the connections that a run declares.

use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::keys::SIGN_IN_VARIABLES;
use zeroshot_protocol::plan::{ConnectionKey, RuntimePlan};
use zeroshot_protocol::source::Source;
use zeroshot_protocol::submission::{ConnectionValues, Secrets, requirements};
use zeroshot_store::UsedConnections;

use super::model_endpoints::check_endpoints;
use super::sources::{SecretSources, missing_values_error};
use crate::service::connection_access::{
    check_nodes_may_use, check_profile_author_may_use, check_profile_limited_key,
};
use crate::service::errors::forbidden;
use crate::service::git_connections::Values;

impl SecretSources<'_> {
    /// Adds the agents' default connections to the plan, with the base URLs that come with their
    /// keys.
    pub fn complete_plan(&self, plan: &mut RuntimePlan) {
        let has = |key: &ConnectionKey, name: &str| match self.submitted_values(key) {
            Some(submitted_values) => submitted_values.contains_key(name),
            None => self
                .find_stored(key)
                .is_some_and(|stored| stored.fields.iter().any(|field| field.as_str() == name)),
        };
        if self.machine.uses_users_tools() {
            plan.complete_local_connections(has);
        } else {
            plan.complete_connections(has);
        }
        plan.declare_base_urls(has);
    }

    /// Returns the run's secrets, and the stored connections among them. Each connection comes
    /// whole from one source: the caller's scope, the team's, or the request.
    pub async fn resolve_secrets(
        &self,
        plan: &RuntimePlan,
        environment: &Environment,
        source: Option<&Source>,
    ) -> Result<(Secrets, UsedConnections), Error> {
        let mut connections = ConnectionValues::new();
        let mut used_connections = UsedConnections::default();
        let mut missing = Vec::new();
        used_connections.prefers_sent =
            self.submitted.prefer_sent_secrets || self.earlier_preferred_sent;
        let environment = self.machine.applicable(environment);
        for (key, names) in requirements(plan, Some(&environment), None) {
            if let Some(name) = SIGN_IN_VARIABLES.iter().find(|name| names.contains(**name)) {
                return Err(forbidden(format!(
                    "no run is given its submitter's {name}; take it out of `connections`"
                )));
            }
            let (mut values, hint) = match (self.submitted_values(&key), self.find_stored(&key)) {
                (Some(submitted_values), _) => (
                    submitted_values.clone(),
                    " beside the fields that were sent",
                ),
                (None, Some(stored)) => {
                    check_nodes_may_use(self.caller, self.profile, stored)?;
                    let values = self.decrypt(stored)?;
                    used_connections
                        .connections
                        .insert(key.clone(), stored.owner_scope.user.clone());
                    let hint = if self.submitted.connections.contains_key(&key) {
                        " among the stored fields (`--prefer-env-secrets` uses yours)"
                    } else {
                        " among the fields that are stored"
                    };
                    (values, hint)
                }
                (None, None) => (Values::new(), ""),
            };
            values.retain(|name, _| names.contains(name));
            let absent = names.iter().filter(|name| !values.contains_key(*name));
            missing.extend(absent.map(|name| format!("{name} (connection `{key}`){hint}")));
            connections.insert(key, values);
        }
        if !missing.is_empty() {
            return Err(missing_values_error(&missing.join(", ")));
        }
        check_endpoints(plan, &connections)?;
        let (git, stored_git) = match source {
            Some(source) => {
                let address = source
                    .address()
                    .map_err(|cause| Error::new(Code::SourceRefused, cause))?;
                let remote = source.remote.as_ref();
                let named = remote.and_then(|remote| remote.connection.as_ref());
                self.resolve_git(address, named)?
            }
            None => (None, None),
        };
        let git_scope = self.resolve_git_scope(stored_git)?;
        if let Some(stored) = stored_git {
            check_profile_author_may_use(self.profile, stored)?;
            used_connections
                .connections
                .insert(stored.key.clone(), stored.owner_scope.user.clone());
            used_connections.git = Some(stored.key.clone());
        }
        check_profile_limited_key(
            self.caller,
            &connections,
            &used_connections,
            source.is_some(),
        )?;
        let commit_identity = match plan.delivery_options() {
            Some(_) => self.resolve_commit_identity(stored_git)?,
            None => None,
        };
        let mut non_admin_hosts =
            self.non_admin_model_hosts(plan, &environment, &connections, &used_connections)?;
        let source_host = source.and_then(|source| source.address().ok()?.destination());
        non_admin_hosts.extend(source_host.filter(|host| !self.is_from_admin(host, stored_git)));
        let non_admin_hosts = self.check_non_admin_hosts(non_admin_hosts).await?;
        Ok((
            Secrets {
                connections,
                git,
                commit_identity,
                git_scope,
                non_admin_hosts,
            },
            used_connections,
        ))
    }
}
