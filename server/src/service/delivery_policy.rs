//! Decides whether a run may deliver. It must have the credentials that its forge needs, and may
//! have to follow a profile that the team trusts.
//!
//! A profile is required because whoever chooses a run's reviewers, hooks or model endpoints can
//! get anything approved.

use std::collections::BTreeSet;

use zeroshot_engine::check::Admitted;
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::graph::{Delivery, Graph};
use zeroshot_protocol::plan::Binding;
use zeroshot_protocol::plan::ConnectionKey;
use zeroshot_protocol::profiles::{ProfileName, ProfileRef};
use zeroshot_protocol::source::{Address, Source};
use zeroshot_protocol::submission::Secrets;
use zeroshot_protocol::teams::Owner;
use zeroshot_protocol::text::Label;
use zeroshot_store::{AccessLevel, Definition, NewRun};

use super::errors::forbidden;
use super::git_connections::Values;
use super::secrets::is_model_key;
use super::state::Service;
use crate::auth::Caller;

/// Which deliveries of a team need a profile that an admin set.
pub(super) enum Policy {
    /// Only a member's merge with the team's Git credentials needs one, and any such profile is
    /// accepted.
    MembersMerges,
    /// Every delivery of files needs one, and only these profiles are accepted.
    NamedProfiles(Vec<ProfileName>),
}

impl Service {
    /// Checks a new or resumed run against the team's delivery policy.
    pub(super) async fn check_delivery(
        &self,
        caller: &Caller,
        new_run: &NewRun,
        secrets: &Secrets,
    ) -> Result<(), Error> {
        let run = &new_run.definition;
        check_forge_credentials(run, new_run.header.source.as_ref(), secrets)?;
        let Some(policy) = self.delivery_policy(caller, run).await? else {
            return Ok(());
        };
        let Some(why) = self.policy_violation(caller, &policy, run, secrets).await? else {
            return Ok(());
        };
        Err(forbidden(match policy {
            Policy::NamedProfiles(named) => {
                let names: Vec<_> = named.iter().map(|name| format!("`org:{name}`")).collect();
                format!(
                    "this team delivers only through {}; {why}",
                    names.join(", ")
                )
            }
            Policy::MembersMerges => format!(
                "merging with the team's Git credentials needs a profile that an admin set; \
                 {why}. An admin stores one with `zeroshot profile set NAME`, or an operator \
                 allows any graph with `zeroshot team set {} --any-delivery`. `--pr` and `--push` \
                 need neither",
                caller.team()
            ),
        }))
    }

    /// Returns the policy that the run must follow, if any.
    pub(super) async fn delivery_policy(
        &self,
        caller: &Caller,
        run: &Definition,
    ) -> Result<Option<Policy>, Error> {
        if !run.admitted.graph().delivers_files() {
            return Ok(None);
        }
        let named = self.store.delivery_profiles(caller.team()).await?;
        if !named.is_empty() {
            return Ok(Some(Policy::NamedProfiles(named)));
        }
        let needs_profile = merges(run.admitted.graph())
            && run.used_connections.uses_team_git_credentials()
            && caller.access_level() != AccessLevel::Admin
            && !self.store.allows_any_delivery(caller.team()).await?;
        Ok(needs_profile.then_some(Policy::MembersMerges))
    }

    /// Returns what the caller must change, or `None` if the run matches the current version of a
    /// profile that an admin set.
    async fn policy_violation(
        &self,
        caller: &Caller,
        policy: &Policy,
        run: &Definition,
        secrets: &Secrets,
    ) -> Result<Option<String>, Error> {
        let owner_scope = caller.owner_scope(Owner::Org);
        let used = run.profile.as_ref().map(|used| &used.profile);
        let Some(ProfileRef { name, .. }) = used.filter(|used| policy.accepts_profile(used)) else {
            return Ok(Some(
                "start a run with `--profile org:NAME`, or with `--delivery none`".into(),
            ));
        };
        let stored = self.store.profile(&owner_scope, Some(name)).await?;
        let stored = stored.map(|stored| stored.body);
        let Some(stored) = stored.filter(|stored| stored.author == AccessLevel::Admin) else {
            return Ok(Some(format!(
                "have an admin read `{name}`, and set it again"
            )));
        };
        if stored.environment.unwrap_or_default() != run.environment {
            let advice = "its hooks and variables cannot be replaced, so leave out `--environment` \
                          and `--no-environment`";
            return Ok(Some(advice.into()));
        }
        let plan = run.admitted.plan().clone().without_provider_connections();
        if stored.graph != *run.admitted.graph()
            || stored.runtime.without_provider_connections() != plan
        {
            return Ok(Some(format!(
                "`{name}` has changed since this run began, so submit it anew"
            )));
        }
        let team_connections = self.store.connections(&owner_scope).await?;
        let is_stored_by_admin = |key: &ConnectionKey| {
            run.used_connections.is_team_connection_for_nodes(key)
                && team_connections
                    .iter()
                    .any(|stored| stored.key == *key && stored.author.is_none())
        };
        let untrusted = secrets.connections.iter().find(|(key, values)| {
            !is_stored_by_admin(key) && !policy.accepts_own_connection(values)
        });
        Ok(untrusted.map(|(key, _)| {
            format!(
                "the connection `{key}` must be the team's, stored by an admin, and not replaced \
                 by one of your own"
            )
        }))
    }

    /// Returns the caller's forge accounts, if the run has an approval that must not be their own.
    pub(super) async fn forge_users(
        &self,
        caller: &Caller,
        admitted: &Admitted,
    ) -> Result<BTreeSet<Label>, Error> {
        let mut bindings = admitted.plan().nodes.values();
        if !merges(admitted.graph())
            && !bindings.any(|binding| matches!(binding, Binding::Request(_)))
        {
            return Ok(BTreeSet::new());
        }
        self.forge_accounts(caller).await
    }

    /// Returns the accounts that are recorded on any of the caller's keys, and the one that has
    /// started the caller's CI job.
    pub(super) async fn forge_accounts(&self, caller: &Caller) -> Result<BTreeSet<Label>, Error> {
        let mut accounts = self
            .store
            .forge_accounts(caller.team(), caller.user())
            .await?;
        accounts.extend(caller.job().and_then(|job| job.actor));
        Ok(accounts)
    }

    /// Only an admin may change or delete a profile through which the team delivers.
    pub(super) async fn check_profile_change(
        &self,
        caller: &Caller,
        ProfileRef { scope, name }: &ProfileRef,
    ) -> Result<(), Error> {
        let named = self.store.delivery_profiles(caller.team()).await?;
        if *scope == Owner::Org
            && named.contains(name)
            && caller.access_level() != AccessLevel::Admin
        {
            return Err(forbidden(format!(
                "the team delivers through `{name}`, so only an admin may change it"
            )));
        }
        Ok(())
    }
}

impl Policy {
    fn accepts_profile(&self, profile: &ProfileRef) -> bool {
        profile.scope == Owner::Org
            && match self {
                Self::MembersMerges => true,
                Self::NamedProfiles(named) => named.contains(&profile.name),
            }
    }

    fn accepts_own_connection(&self, values: &Values) -> bool {
        matches!(self, Self::MembersMerges) && values.keys().all(is_model_key)
    }
}

fn merges(graph: &Graph) -> bool {
    graph
        .executables()
        .any(|node| matches!(node.worker.delivery(), Some(Delivery::Merge(_))))
}

fn check_forge_credentials(
    run: &Definition,
    source: Option<&Source>,
    secrets: &Secrets,
) -> Result<(), Error> {
    let mut deliveries = run
        .admitted
        .graph()
        .executables()
        .filter_map(|node| node.worker.delivery());
    if deliveries.all(|delivery| delivery == Delivery::Push) {
        return Ok(());
    }
    if secrets
        .git
        .as_ref()
        .is_some_and(GitCredentials::can_call_an_api)
    {
        return Ok(());
    }
    let (code, need) = match source.and_then(|source| source.address().ok()) {
        _ if matches!(secrets.git, Some(GitCredentials::User { .. })) => (
            Code::ConnectionMissing,
            "a token: set FORGE_TOKEN, or have a Git credential helper that holds one",
        ),
        Some(Address::Https(_)) => (
            Code::ConnectionMissing,
            "a token: send GIT_USERNAME and GIT_PASSWORD with `--source-connection`, set GH_TOKEN \
             for github.com, or store a connection",
        ),
        Some(Address::Ssh(_)) => (
            Code::ConnectionMissing,
            "a token: put FORGE_TOKEN beside the SSH key",
        ),
        _ => (Code::RunUnsupported, "a source on GitHub, GitLab or Gitea"),
    };
    Err(Error::new(
        code,
        format!("a pull request or a comment needs {need}. Or else only push, with `--push`"),
    ))
}
