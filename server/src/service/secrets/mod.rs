//! Finds the secrets that a run declares, in the request or in the store. The rest are not kept.
//!
//! Whoever wrote a graph can print any secret that it is given. So a stored connection goes to a
//! run only if both the caller and the graph's author may use it.
//!
//! Clients send whatever their environment holds under a declared name. So a stored connection that
//! may be used comes before a sent one, unless the request prefers what it sends.

pub mod git;

use std::collections::BTreeMap;

use url::Url;
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::plan::{
    Binding, ConnectionKey, GATEWAY_API, GATEWAY_APIS, Harness, Provider, RuntimePlan, Variable,
};
use zeroshot_protocol::source::Source;
use zeroshot_protocol::submission::{ConnectionValues, Environment, Secret, Secrets, requirements};
use zeroshot_protocol::teams::Owner;

use super::{Service, forbidden, invalid};
use crate::auth::Caller;
use crate::seal::SecretCipher;
use zeroshot_store::{Definition, ProfileUse, StoredConnection, StoredConnectionUse};

/// One connection's fields.
pub type Values = BTreeMap<Variable, Secret>;

/// The secrets that came with a request.
#[derive(Default)]
pub struct Offer {
    pub connections: ConnectionValues,
    pub git: Option<GitCredentials>,
    pub github_token: Option<Secret>,
    pub prefers_sent: bool,
}

/// All that a run's secrets may come from.
pub struct Supply<'a> {
    caller: &'a Caller,
    cipher: &'a SecretCipher,
    is_local: bool,
    profile: Option<&'a ProfileUse>,
    offer: Offer,
    earlier_git: EarlierGit,
    /// Whether the run that this one continues preferred its sent secrets.
    earlier_preferred_sent: bool,
    /// The caller's own before the team's.
    stored: Vec<StoredConnection>,
}

/// The Git credentials of the run that this one continues.
enum EarlierGit {
    None,
    Sent(GitCredentials),
    Stored(ConnectionKey),
}

impl Service {
    pub(super) async fn supply<'a>(
        &'a self,
        caller: &'a Caller,
        profile: Option<&'a ProfileUse>,
        mut offer: Offer,
    ) -> Result<Supply<'a>, Error> {
        // CI systems give an empty string for a secret that is not set.
        offer.connections.retain(|_, values| {
            values.retain(|_, value| !value.expose().is_empty());
            !values.is_empty()
        });
        let stored = self.shelves.connections(&caller.shelf(Owner::User)).await?;
        Ok(Supply {
            caller,
            cipher: &self.cipher,
            is_local: self.is_local(),
            profile,
            offer,
            earlier_git: EarlierGit::None,
            earlier_preferred_sent: false,
            stored,
        })
    }
}

impl Supply<'_> {
    /// Narrows it for a run that continues another. The stored connections that that one took are
    /// read anew. Only its first submitter gets others, since nobody else need have read its graph.
    pub fn after(mut self, run: &Definition, earlier: Secrets) -> Result<Self, Error> {
        let taken = &run.taken;
        let is_own = run.first_submitter == *self.caller.name();
        self.earlier_preferred_sent = taken.prefers_sent;
        let delivers = run
            .admitted
            .graph()
            .executables()
            .any(|node| node.worker.delivers_files());
        let declared = requirements(run.admitted.plan(), Some(&run.environment), None);
        let may_be_added = |stored: &StoredConnection| {
            if git::holds_credentials(stored) {
                let was_sent = earlier.git.is_some() && taken.git.is_none();
                return !(taken.prefers_sent && was_sent);
            }
            // The run keeps its verdicts. One that was reached with the submitter's own base URL
            // must not pass for one that was reached with the team's.
            let may_sway_verdicts = delivers
                && !declared
                    .get(&stored.key)
                    .into_iter()
                    .flatten()
                    .all(is_model_key);
            !taken.prefers_sent && !may_sway_verdicts
        };
        self.stored.retain(|stored| {
            taken.connections.get(&stored.key) == Some(&stored.shelf.user)
                || is_own && may_be_added(stored)
        });
        self.earlier_git = match &taken.git {
            Some(key) => EarlierGit::Stored(key.clone()),
            None => earlier.git.map_or(EarlierGit::None, EarlierGit::Sent),
        };
        // Never some new and some earlier, or a new base URL could be sent an earlier key.
        if earlier
            .connections
            .keys()
            .any(|key| self.offered(key).is_some())
        {
            return Ok(self);
        }
        let (stored, sent): (ConnectionValues, ConnectionValues) = earlier
            .connections
            .into_iter()
            .partition(|(key, _)| taken.is_stored_for_nodes(key) || self.stored_comes_first(key));
        for (key, before) in stored.iter().filter(|_| !sent.is_empty()) {
            let now = self.find(key).map(|stored| self.open(stored)).transpose()?;
            if now.is_some_and(|now| {
                before
                    .iter()
                    .any(|(name, value)| now.get(name) != Some(value))
            }) {
                return Err(Error::new(
                    Code::ConnectionMissing,
                    format!(
                        "the connection `{key}` has changed; set the run's other secrets in the environment again"
                    ),
                ));
            }
        }
        self.offer.connections.extend(sent);
        Ok(self)
    }

    /// Declares the base URLs that come with the agents' keys.
    pub fn complete(&self, plan: &mut RuntimePlan) {
        let has = |key: &ConnectionKey, name: &str| match self.offered(key) {
            Some(offered) => offered.contains_key(name),
            None => self
                .find(key)
                .is_some_and(|stored| stored.fields.iter().any(|field| field.as_str() == name)),
        };
        match self.is_local {
            true => plan.complete_local_connections(has),
            false => plan.complete_connections(),
        }
        plan.declare_base_urls(has);
    }

    /// Each connection comes whole from one place: the caller's shelf, the team's or the request.
    pub fn gather(
        &self,
        plan: &RuntimePlan,
        environment: &Environment,
        source: Option<&Source>,
    ) -> Result<(Secrets, StoredConnectionUse), Error> {
        let (mut connections, mut taken, mut missing) = (
            ConnectionValues::new(),
            StoredConnectionUse::default(),
            Vec::new(),
        );
        taken.prefers_sent = self.offer.prefers_sent || self.earlier_preferred_sent;
        for (key, names) in requirements(plan, Some(environment), None) {
            if names.contains("ZEROSHOT_API_KEY") {
                return Err(forbidden(
                    "no run is given its submitter's ZEROSHOT_API_KEY; take it out of `connections`",
                ));
            }
            let (mut values, place) = match (self.offered(&key), self.find(&key)) {
                (Some(offered), _) => (offered.clone(), " beside the fields that were sent"),
                (None, Some(stored)) => {
                    let values = self.open_for_nodes(stored)?;
                    taken
                        .connections
                        .insert(key.clone(), stored.shelf.user.clone());
                    let place = match self.offer.connections.contains_key(&key) {
                        true => " among the stored fields (`--prefer-env-secrets` uses yours)",
                        false => " among the fields that are stored",
                    };
                    (values, place)
                }
                (None, None) => (Values::new(), ""),
            };
            values.retain(|name, _| names.contains(name));
            let absent = names.iter().filter(|name| !values.contains_key(*name));
            missing.extend(absent.map(|name| format!("{name} (connection `{key}`){place}")));
            connections.insert(key, values);
        }
        if !missing.is_empty() {
            return Err(no_value(&missing.join(", ")));
        }
        check_endpoints(plan, &connections)?;
        let (git, stored_git) = match source {
            Some(source) => {
                let address = source
                    .address()
                    .map_err(|cause| Error::new(Code::SourceRefused, cause))?;
                self.git(
                    address,
                    source
                        .remote
                        .as_ref()
                        .and_then(|remote| remote.connection.as_ref()),
                )?
            }
            None => (None, None),
        };
        if let Some(stored) = stored_git {
            self.check_author(stored)?;
            taken
                .connections
                .insert(stored.key.clone(), stored.shelf.user.clone());
            taken.git = Some(stored.key.clone());
        }
        if self.caller.is_held_to_profiles() && taken.connections.values().any(Option::is_none) {
            self.check_loan(&connections, &taken, source.is_some())?;
        }
        Ok((Secrets { connections, git }, taken))
    }

    /// A key that is held to profiles must not choose where the team's secrets are sent, nor the
    /// code or the model that works with them.
    fn check_loan(
        &self,
        connections: &ConnectionValues,
        taken: &StoredConnectionUse,
        has_source: bool,
    ) -> Result<(), Error> {
        if let Some(own) = connections
            .keys()
            .find(|key| !taken.is_teams_for_nodes(key))
        {
            return Err(forbidden(format!(
                "this key cannot mix the team's connections with its own `{own}`; have an admin \
                 store that for the team, or send all of them with `--prefer-env-secrets`"
            )));
        }
        let is_named = !self.caller.grants().repositories.is_empty() || taken.has_teams_git();
        if has_source && !is_named {
            return Err(forbidden(
                "this key may use the team's secrets only on repositories that an admin has named; \
                 ask for a key with `--repository`, or with `--connection` for the team's Git credentials",
            ));
        }
        Ok(())
    }

    fn check_caller(&self, stored: &StoredConnection) -> Result<(), Error> {
        if stored.shelf.user.is_none() && !self.caller.holder().may_use(stored) {
            let key = &stored.key;
            return Err(forbidden(format!(
                "the team's connection `{key}` is not granted to this key; ask an admin for a key with \
                 `--connection {key}`, or start a run with secrets of your own"
            )));
        }
        Ok(())
    }

    fn check_author(&self, stored: &StoredConnection) -> Result<(), Error> {
        if stored.shelf.user.is_none()
            && self
                .profile
                .is_some_and(|profile| !profile.author.may_use(stored))
        {
            return Err(forbidden(format!(
                "the profile was written with a key that may not use the team's connection `{}`; \
                 have an admin read the profile, and set it again",
                stored.key
            )));
        }
        Ok(())
    }

    fn find(&self, key: &ConnectionKey) -> Option<&StoredConnection> {
        self.stored.iter().find(|stored| stored.key == *key)
    }

    /// Returns the values that were sent for a connection, unless a stored one comes first.
    fn offered(&self, key: &ConnectionKey) -> Option<&Values> {
        self.offer
            .connections
            .get(key)
            .filter(|_| !self.stored_comes_first(key))
    }

    fn stored_comes_first(&self, key: &ConnectionKey) -> bool {
        !self.offer.prefers_sent
            && self
                .find(key)
                .is_some_and(|stored| self.check_for_nodes(stored).is_ok())
    }

    fn open_for_nodes(&self, stored: &StoredConnection) -> Result<Values, Error> {
        self.check_for_nodes(stored)?;
        self.open(stored)
    }

    fn check_for_nodes(&self, stored: &StoredConnection) -> Result<(), Error> {
        let key = &stored.key;
        if git::holds_credentials(stored) {
            return Err(forbidden(format!(
                "the stored connection `{key}` holds Git credentials, which go to their host and to no \
                 node or hook; take it out of the plan, and use `--source-connection`"
            )));
        }
        // A key that is held to profiles reaches this only with one that it was granted.
        if !self.caller.is_held_to_profiles() {
            self.check_caller(stored)?;
        }
        self.check_author(stored)
    }

    fn open(&self, stored: &StoredConnection) -> Result<Values, Error> {
        self.cipher
            .open(&stored.purpose(), &stored.sealed)
            .ok_or_else(|| {
                let message = format!(
                    "the connection `{}` was stored under a master key that is lost; set it again",
                    stored.key
                );
                Error::new(Code::ConnectionMissing, message)
            })
    }
}

/// Whether the variable is a key for a provider's own address. Such a key decides who pays, and
/// cannot change what a reviewer says.
pub fn is_model_key(name: &Variable) -> bool {
    let providers = [
        Provider::Anthropic,
        Provider::Openai,
        Provider::Openrouter,
        Provider::Github,
    ];
    providers
        .iter()
        .any(|provider| provider.credential_variables().contains(&name.as_str()))
}

fn check_endpoints(plan: &RuntimePlan, values: &ConnectionValues) -> Result<(), Error> {
    let agents = plan.nodes.values().filter_map(Binding::agent);
    for choice in agents.flat_map(|agent| plan.choices(agent)) {
        let value_of = |wanted: &str| {
            let (key, name) = choice
                .connections
                .variables()
                .find(|(_, name)| name.as_str() == wanted)?;
            Some((key, name, values.get(key)?.get(name)?.expose().trim()))
        };
        if value_of(GATEWAY_API).is_some_and(|(.., api)| !GATEWAY_APIS.contains(&api)) {
            return Err(invalid(format!(
                "set {GATEWAY_API} to one of {}",
                GATEWAY_APIS.join(", ")
            )));
        }
        let Some((key, name, url)) = choice.provider.base_url().and_then(value_of) else {
            continue;
        };
        if !Url::parse(url).is_ok_and(|url| ["http", "https"].contains(&url.scheme())) {
            return Err(invalid(format!(
                "{name} (connection `{key}`) is no URL; give one that begins with https://"
            )));
        }
        // Codex takes it on the command line, which every user of the machine can read.
        if choice.harness == Harness::Codex && url.contains(['@', '?']) {
            return Err(invalid(format!(
                "{name} holds a login or a query, which Codex would show; pass the key on its own"
            )));
        }
    }
    Ok(())
}

fn no_value(fields: &str) -> Error {
    let message = format!(
        "no value was given for {fields}; either set all of a connection's variables in the environment \
         of `zeroshot`, or store all with `zeroshot connection set`"
    );
    Error::new(Code::ConnectionMissing, message)
}
