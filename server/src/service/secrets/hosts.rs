//! Decides which of a run's addresses an admin has given, since only those may be on a private
//! network, and keeps a stored key with its stored base URL.

use std::collections::BTreeSet;

use zeroshot_agents::{ModelEndpoint, UrlSource};
use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::error::Error;
use zeroshot_protocol::network::{Destination, HostPattern};
use zeroshot_protocol::plan::{ConnectionKey, RuntimePlan};
use zeroshot_protocol::submission::ConnectionValues;
use zeroshot_store::{AccessLevel, StoredConnection, UsedConnections};

use super::sources::SecretSources;
use crate::service::errors::{forbidden, invalid};

impl SecretSources<'_> {
    /// Returns true if an admin has given a host, in the connection that is `stored` or in this
    /// request. An admin who resumes a member's run does not vouch for the member's hosts.
    pub(super) fn is_from_admin(
        &self,
        host: &Destination,
        stored: Option<&StoredConnection>,
    ) -> bool {
        let is_admin = self.caller.access_level() == AccessLevel::Admin;
        stored.is_some_and(StoredConnection::is_from_admin)
            || is_admin && !self.earlier_non_admin_hosts.contains(&host.to_pattern())
    }

    /// Returns the hosts of the base URLs that the model proxy will call, and no admin has given.
    pub(super) fn non_admin_model_hosts(
        &self,
        plan: &RuntimePlan,
        environment: &Environment,
        values: &ConnectionValues,
        used: &UsedConnections,
    ) -> Result<Vec<Destination>, Error> {
        let stored = |key: &ConnectionKey| {
            self.find_stored(key)
                .filter(|_| used.is_stored_for_nodes(key))
        };
        let mut hosts = Vec::new();
        for (node, endpoint) in self.endpoints(plan, environment, values)? {
            let url_connection = match &endpoint.url_source {
                UrlSource::Provider | UrlSource::Operator => continue,
                UrlSource::Connection(key) => Some(key),
                UrlSource::Variables => None,
            };
            check_keys_stay_with_url(&node, &endpoint, url_connection, used)?;
            let name = &endpoint.url_variable;
            let host = Destination::of_url(&endpoint.url);
            let host =
                host.ok_or_else(|| invalid(format!("the host in {name} is not a valid name")))?;
            let is_from_admin = match url_connection.and_then(stored) {
                Some(connection) => connection.is_from_admin(),
                None => self.is_from_admin(&host, None),
            };
            if !is_from_admin {
                hosts.push(host);
            }
        }
        Ok(hosts)
    }

    /// Refuses a member's host that is known to be private. The check is made again on each
    /// connection.
    pub(super) async fn check_non_admin_hosts(
        &self,
        hosts: Vec<Destination>,
    ) -> Result<BTreeSet<HostPattern>, Error> {
        let mut checked = BTreeSet::new();
        for host in hosts {
            if checked.insert(host.to_pattern()) {
                let allowed = self.machine.check_non_admin_host(&host).await;
                allowed.map_err(|cause| forbidden(cause.to_string()))?;
            }
        }
        Ok(checked)
    }

    fn endpoints(
        &self,
        plan: &RuntimePlan,
        environment: &Environment,
        values: &ConnectionValues,
    ) -> Result<Vec<(String, ModelEndpoint)>, Error> {
        let registry = &self.machine.agent_registry;
        let mut endpoints = Vec::new();
        for (node, binding) in plan.nodes.iter().filter(|_| registry.has_model_proxy) {
            for choice in binding
                .agent()
                .into_iter()
                .flat_map(|agent| plan.choices(agent))
            {
                // An unknown adapter is reported by the registry's own check.
                let Ok(adapter) = registry.adapter(&choice.harness) else {
                    continue;
                };
                let found = ModelEndpoint::find(adapter, &choice, values, environment);
                let found = found.map_err(|problem| invalid(format!("node `{node}` {problem}")))?;
                endpoints.extend(found.map(|endpoint| (node.to_string(), endpoint)));
            }
        }
        Ok(endpoints)
    }
}

/// Refuses to send a stored key to a base URL that is not stored with it.
fn check_keys_stay_with_url(
    node: &str,
    endpoint: &ModelEndpoint,
    url_connection: Option<&ConnectionKey>,
    used: &UsedConnections,
) -> Result<(), Error> {
    let name = &endpoint.url_variable;
    let mut keys = endpoint.keys.iter().map(|(key, _)| key);
    match keys.find(|key| used.is_stored_for_nodes(key) && url_connection != Some(key)) {
        Some(key) => Err(forbidden(format!(
            "node `{node}` would send the stored key of `{key}` to a {name} from elsewhere; store \
             {name} in that connection"
        ))),
        None => Ok(()),
    }
}
