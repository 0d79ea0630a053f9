//! Checks a run's environment against this server and its team's rules, and serves the cache.

use std::sync::Arc;

use zeroshot_protocol::api::{CacheClear, CacheList, EmptyParams};
use zeroshot_protocol::cache::CacheEntries;
use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::network::Network;
use zeroshot_store::EnvironmentPolicy;

use super::errors::{forbidden, invalid};
use super::state::Service;
use crate::audit;
use crate::auth::{Authorized, Caller};

impl Service {
    /// Returns the team's rules, which the executor applies to the images in the repository's files.
    pub(super) async fn check_environment(
        &self,
        caller: &Caller,
        environment: &Environment,
        has_source: bool,
    ) -> Result<EnvironmentPolicy, Error> {
        environment.check().map_err(invalid)?;
        if !environment.services.is_empty() && !self.is_local() && !self.machine.has_containers() {
            return Err(Error::new(
                Code::RunUnsupported,
                "`services` need containers, and this target has none; serve it with `--runner \
                 docker`, or start them in `startup`",
            ));
        }
        let applied = self.machine.applicable(environment);
        if !has_source && (applied.dockerfile.is_some() || applied.devcontainer.is_some()) {
            return Err(Error::new(
                Code::RunUnsupported,
                "a `dockerfile` or `devcontainer` is read from the source, and the run has none; \
                 give it one, or use `image`",
            ));
        }
        let policy = self.config_store.environment_policy(caller.team()).await?;
        let allowed = &policy.allowed_images;
        if let Some(image) = applied
            .named_images()
            .find(|image| !image.is_allowed_by(allowed))
        {
            return Err(forbidden(image.refusal(allowed)));
        }
        let operators_hosts = &self.machine.allowed_hosts.for_containers;
        let asks_for_more = |network: Network| network.asks_for_more_than(operators_hosts);
        if policy.has_fixed_network && applied.network.is_some_and(asks_for_more) {
            return Err(forbidden(
                "this team's runs may reach only the operator's hosts; take `network` out of the \
                 environment, and ask the operator for `--allow-host`",
            ));
        }
        Ok(policy)
    }

    pub async fn list_cache(
        self: Arc<Self>,
        caller: Authorized<CacheList>,
        _: EmptyParams,
    ) -> Result<CacheEntries, Error> {
        refuse_limited_key(&caller)?;
        let entries = self.machine.list_prepared(caller.team().clone()).await;
        Ok(CacheEntries {
            entries: entries.map_err(cache_error)?,
        })
    }

    pub async fn clear_cache(
        self: Arc<Self>,
        caller: Authorized<CacheClear>,
        _: EmptyParams,
    ) -> Result<CacheEntries, Error> {
        refuse_limited_key(&caller)?;
        let team = caller.team();
        let event = audit::change(&caller, team);
        self.config_store
            .advance_cache_generation(team, event)
            .await?;
        let entries = self.machine.remove_prepared(team.clone()).await;
        Ok(CacheEntries {
            entries: entries.map_err(cache_error)?,
        })
    }
}

/// The cache names all of the team's repositories.
fn refuse_limited_key(caller: &Caller) -> Result<(), Error> {
    if caller.grants().is_restricted() {
        return Err(forbidden(
            "the cache is the whole team's; use a key that is not limited",
        ));
    }
    Ok(())
}

fn cache_error(cause: zeroshot_error::Error) -> Error {
    Error::new(Code::Internal, format!("cannot use the cache: {cause:#}"))
}
