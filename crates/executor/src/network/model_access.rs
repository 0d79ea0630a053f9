//! Gives an agent's job a placeholder and a base URL on loopback, in place of its provider's key.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use zeroshot_agents::{
    Adapter, CUSTOM_HEADERS_VARIABLE, ModelEndpoint, UrlSource, is_public_provider,
};
use zeroshot_error::{Error, Result};
use zeroshot_ledger::Turn;
use zeroshot_protocol::approval::AnsweringAgent;
use zeroshot_protocol::network::{Destination, NetworkMode};
use zeroshot_protocol::plan::{Binding, Choice};
use zeroshot_proxy::AddressScope;
use zeroshot_proxy::model::{Credential, ModelProxy, Upstream};
use zeroshot_sandbox::job::{Job, STARTED};

use super::hosts::network_mode;
use super::meter::Meter;
use crate::context::RunContext;
use crate::error::TurnError;

pub struct AgentTurn<'a> {
    pub job: &'a Job,
    pub turn: &'a Turn,
    pub adapter: Adapter<'a>,
    pub choice: &'a Choice,
    pub agent: &'a AnsweringAgent,
    pub has_usage_limit: bool,
}

pub struct ModelAccess {
    pub proxy: Arc<ModelProxy>,
    pub meter: Arc<Meter>,
    url_variables: Vec<String>,
}

impl ModelAccess {
    /// Returns `None` if the job calls its model itself, as it does without containers or with a
    /// provider that only the agent knows.
    pub(super) fn open(run: &Arc<RunContext>, turn: &AgentTurn) -> Result<Option<Self>> {
        let job = turn.job;
        // A job that was running during the upgrade from format 1 has its key, and no call log.
        let was_started_without_proxy =
            job.written_at(STARTED).is_some() && !run.paths.call_log(&job.name).exists();
        if !run.machine.has_containers() || was_started_without_proxy {
            return Ok(None);
        }
        let Some(endpoint) = find_endpoint(run, turn.adapter, turn.choice)? else {
            return Ok(None);
        };
        let meter = Arc::new(Meter::open(run.clone(), turn)?);
        let keys = endpoint.keys.iter().enumerate();
        let credentials = keys.map(|(index, (_, key))| {
            let token = Sha256::digest(format!("{} {index}", meter.placeholder_seed));
            Credential::new(key, &hex::encode(&token[..18]))
        });
        let upstream = Upstream {
            scope: address_scope(run, &endpoint),
            credentials: credentials.collect(),
            custom_headers: endpoint.custom_headers,
            allows_web_tools: network_mode(run) == NetworkMode::Open,
            url: endpoint.url,
        };
        let proxy = ModelProxy::new(run.machine.dialer.clone(), upstream, meter.clone());
        Ok(Some(Self {
            proxy: Arc::new(proxy),
            meter,
            url_variables: Vec::from_iter(
                [endpoint.url_variable]
                    .into_iter()
                    .chain(endpoint.account_url_variable.map(Into::into)),
            ),
        }))
    }

    /// Replaces each key, under whatever name the job has it, and points the job at its forwarder.
    pub fn replace_keys(&self, variables: &mut BTreeMap<String, String>, forwarder: SocketAddr) {
        let upstream = self.proxy.upstream();
        // The proxy adds these headers itself, and they may hold a key.
        variables.remove(CUSTOM_HEADERS_VARIABLE);
        for value in variables.values_mut() {
            *value = upstream.without_keys(value);
        }
        let path = upstream.url.path().trim_end_matches('/');
        for name in &self.url_variables {
            variables.insert(name.clone(), format!("http://{forwarder}{path}"));
        }
    }

    /// Reports the usage while the job runs, and then that of the calls that it has left open.
    pub async fn meter_while<T>(
        &self,
        job: impl Future<Output = Result<T, TurnError>>,
    ) -> Result<T, TurnError> {
        let ended = tokio::select! {
            ended = job => ended,
            never = self.meter.report_continuously() => match never {},
        };
        // After a run-level error the job may still be running, and a retry adopts it.
        if !matches!(ended, Err(TurnError::Run(_))) {
            self.proxy.finish().await;
        }
        if ended.is_err() {
            self.meter.report().await;
        }
        ended
    }

    pub fn allows_web_tools(&self) -> bool {
        self.proxy.upstream().allows_web_tools
    }
}

/// Returns true for a public provider of models, and for any that the run's agents use.
pub fn is_providers_host(run: &RunContext, destination: &Destination) -> bool {
    let plan = &run.spec.plan;
    let agents = plan.nodes.values().filter_map(Binding::agent);
    let mut used = agents
        .flat_map(|agent| plan.choices(agent))
        .filter_map(|choice| {
            let adapter = run.machine.agent_registry.adapter(&choice.harness).ok()?;
            Destination::of_url(&find_endpoint(run, adapter, &choice).ok()??.url)
        });
    is_public_provider(&destination.host())
        || used.any(|used| used.to_pattern().matches(destination))
}

fn find_endpoint(
    run: &RunContext,
    adapter: Adapter,
    choice: &Choice,
) -> Result<Option<ModelEndpoint>> {
    let spec = &run.spec;
    let found = ModelEndpoint::find(
        adapter,
        choice,
        &spec.secrets.connections,
        &spec.environment,
    );
    found.map_err(|problem| Error::permanent(format!("an agent {problem}")))
}

/// Restricts only a URL that no admin has given. A provider's own name may lead to a private address,
/// as with a cloud's private endpoints.
fn address_scope(run: &RunContext, endpoint: &ModelEndpoint) -> AddressScope {
    let is_fixed = matches!(
        endpoint.url_source,
        UrlSource::Provider | UrlSource::Operator
    );
    match Destination::of_url(&endpoint.url) {
        Some(host)
            if !is_fixed
                && run
                    .spec
                    .secrets
                    .non_admin_hosts
                    .contains(&host.to_pattern()) =>
        {
            run.machine.private_hosts(Vec::new()).scope_of(&host)
        }
        _ => AddressScope::Any,
    }
}
