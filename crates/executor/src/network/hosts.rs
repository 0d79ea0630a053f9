//! Decides which hosts a run's containers may reach, and learns the default list.
//!
//! Trusted preparation may reach any public host. The hosts that it reaches are stored for the
//! repository, and are all that its nodes, and its runs on other commits, get by default.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;
use zeroshot_error::Result;
use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::json;
use zeroshot_protocol::location::Location;
use zeroshot_protocol::network::{
    Destination, HostPattern, MAX_HOSTS, Network, NetworkMode, NetworkPolicy,
};
use zeroshot_proxy::{AddressScope, EgressRules, Refusal};

use super::model_access::is_providers_host;
use crate::api::NetworkEvent;
use crate::context::RunContext;

#[derive(Clone, Copy, PartialEq)]
pub enum PreparationStage {
    Build,
    Setup,
    Startup,
}

/// What all of a run's containers may reach.
pub struct RunHosts {
    run: Arc<RunContext>,
    /// Read from the database when it is first needed.
    learned: OnceCell<Mutex<BTreeSet<HostPattern>>>,
    reported: Mutex<HashMap<Report, HashSet<HostPattern>>>,
}

/// What the run's record says once about a host.
#[derive(PartialEq, Eq, Hash)]
enum Report {
    Reached,
    Refused,
    Unreachable,
}

/// What one container may reach.
pub struct JobRules {
    hosts: Arc<RunHosts>,
    trust: Mutex<Option<Learning>>,
    last_refusal: Mutex<Option<String>>,
}

/// Exists while a job is trusted.
struct Learning {
    stage: PreparationStage,
    stored: HashSet<HostPattern>,
}

/// Ends a job's trust when it is dropped. What a hook leaves running then has a node's rights.
pub struct TrustGuard<'a>(&'a JobRules);

impl Drop for TrustGuard<'_> {
    fn drop(&mut self) {
        *self.0.trust.lock() = None;
    }
}

impl RunHosts {
    pub fn new(run: Arc<RunContext>) -> Self {
        Self {
            run,
            learned: OnceCell::new(),
            reported: Default::default(),
        }
    }

    pub async fn report_policy(&self) -> Result<()> {
        let mode = network_mode(&self.run);
        let mut allowed = BTreeSet::new();
        if mode != NetworkMode::None {
            allowed.extend(self.operator_hosts().iter().chain(self.declared()).cloned());
            allowed.extend(self.learned().await?.lock().iter().cloned());
        }
        let policy = NetworkEvent::Policy(NetworkPolicy { mode, allowed });
        self.run.events.emit_network(policy).await;
        Ok(())
    }

    fn operator_hosts(&self) -> &[HostPattern] {
        &self.run.machine.allowed_hosts.for_containers
    }

    fn declared(&self) -> &[HostPattern] {
        let network = self.run.spec.environment.network.as_ref();
        network.map(Network::hosts).unwrap_or_default()
    }

    async fn learned(&self) -> Result<&Mutex<BTreeSet<HostPattern>>> {
        let load = || async {
            let mut hosts = Vec::new();
            if !self.run.spec.has_fixed_network {
                let keys = self.storage_keys(PreparationStage::Setup);
                hosts = self.run.driver.learned_hosts(keys).await?;
            }
            Ok(Mutex::new(BTreeSet::from_iter(hosts)))
        };
        self.learned.get_or_try_init(load).await
    }

    /// Returns the keys under which a stage's hosts are stored.
    fn storage_keys(&self, stage: PreparationStage) -> Vec<String> {
        let spec = &self.run.spec;
        let environment = &spec.environment;
        let address = spec.source.as_ref().and_then(|one| one.address().ok());
        let own = match address {
            Some(address) => {
                Location::of(&address).map_or(address.to_string(), |at| at.to_string())
            }
            None => digest(&Environment {
                network: None,
                ..environment.clone()
            }),
        };
        let mut keys = vec![own];
        // Another repository may be given the cached image, and then needs these hosts too.
        let is_from_repository =
            environment.dockerfile.is_some() || environment.devcontainer.is_some();
        if stage == PreparationStage::Setup && !is_from_repository && environment.setup.is_some() {
            let inputs = (
                &environment.image,
                &environment.setup,
                &environment.variables,
            );
            keys.push(digest(&inputs));
        }
        keys
    }

    async fn allows(&self, destination: &Destination) -> bool {
        let matches = |host: &HostPattern| host.matches(destination);
        if network_mode(&self.run) == NetworkMode::Open || self.declared().iter().any(matches) {
            return true;
        }
        let learned = self.learned().await;
        learned.is_ok_and(|learned| learned.lock().iter().any(matches))
    }

    async fn learn(&self, host: HostPattern, stage: PreparationStage) -> Result<()> {
        self.learned().await?.lock().insert(host.clone());
        self.run
            .driver
            .learn_host(self.storage_keys(stage), host)
            .await
    }

    /// Returns true the first time for each host, within the limit on their number.
    fn mark_reported(&self, host: &HostPattern, report: Report) -> bool {
        let mut reported = self.reported.lock();
        let reported = reported.entry(report).or_default();
        reported.len() < MAX_HOSTS && reported.insert(host.clone())
    }

    /// Returns the host for the record. Code may put a secret into a name, in order to send it away.
    fn redacted_host(&self, destination: &Destination) -> HostPattern {
        if self.run.has_secret_in_any_case(&destination.host()) {
            return HostPattern::known("redacted.invalid");
        }
        destination.to_pattern()
    }

    fn explain(&self, host: &HostPattern, refusal: Refusal, is_trusted: bool) -> String {
        let by_operator = format!(
            "have the operator serve with `--allow-host {host}` (locally, `allow-host` in local.toml)"
        );
        if network_mode(&self.run) == NetworkMode::None && !is_trusted {
            format!(
                "The run may not reach {host}, because its environment has `network: none`. To \
                 allow it, replace that with `network: [\"{host}\"]`."
            )
        } else if refusal == Refusal::PrivateAddress {
            format!(
                "The run may not reach {host}, which is on a private network. To allow it, {by_operator}."
            )
        } else if self.run.spec.has_fixed_network {
            format!(
                "The run may not reach {host}, and its team may not add hosts. To allow it, {by_operator}."
            )
        } else {
            format!(
                "The run may not reach {host}. To allow it, add `network: [\"{host}\"]` under \
                 `environment`. If it is on a private network, {by_operator}."
            )
        }
    }
}

impl JobRules {
    pub fn new(hosts: Arc<RunHosts>) -> Self {
        Self {
            hosts,
            trust: Mutex::default(),
            last_refusal: Mutex::default(),
        }
    }

    pub fn trust(&self, stage: PreparationStage) -> TrustGuard<'_> {
        let stored = HashSet::new();
        *self.trust.lock() = Some(Learning { stage, stored });
        TrustGuard(self)
    }

    pub fn last_refusal(&self) -> Option<String> {
        self.last_refusal.lock().clone()
    }

    fn is_trusted(&self) -> bool {
        self.trust.lock().is_some()
    }

    /// Returns the stage that has reached a host, if the host should now be stored.
    fn stage_to_learn(
        &self,
        destination: &Destination,
        host: &HostPattern,
    ) -> Option<PreparationStage> {
        let mut trust = self.trust.lock();
        let trust = trust.as_mut()?;
        let mut operators = self.hosts.operator_hosts().iter();
        // At a provider, a node could store the work in a stranger's account.
        let is_wanted = !operators.any(|listed| listed.matches(destination))
            && !is_providers_host(&self.hosts.run, destination);
        (is_wanted && trust.stored.len() < MAX_HOSTS && trust.stored.insert(host.clone()))
            .then_some(trust.stage)
    }
}

#[async_trait]
impl EgressRules for JobRules {
    async fn scope_of(&self, destination: &Destination) -> Option<AddressScope> {
        let hosts = &self.hosts;
        let is_trusted = self.is_trusted();
        if network_mode(&hosts.run) == NetworkMode::None && !is_trusted {
            return None;
        }
        if hosts
            .operator_hosts()
            .iter()
            .any(|host| host.matches(destination))
        {
            return Some(AddressScope::Any);
        }
        let is_allowed =
            !hosts.run.spec.has_fixed_network && (is_trusted || hosts.allows(destination).await);
        is_allowed.then_some(AddressScope::Public)
    }

    async fn on_reached(&self, destination: &Destination) {
        let hosts = &self.hosts;
        let host = hosts.redacted_host(destination);
        if let Some(stage) = self.stage_to_learn(destination, &host)
            && let Err(error) = hosts.learn(host.clone(), stage).await
        {
            let warning = format!("Later runs will not be allowed {host}: {error:#}");
            hosts.run.events.warn(warning).await;
        }
        if hosts.mark_reported(&host, Report::Reached) {
            hosts
                .run
                .events
                .emit_network(NetworkEvent::Reached(host))
                .await;
        }
    }

    async fn on_refused(&self, destination: &Destination, refusal: Refusal) -> String {
        let hosts = &self.hosts;
        let host = hosts.redacted_host(destination);
        let explanation = hosts.explain(&host, refusal, self.is_trusted());
        *self.last_refusal.lock() = Some(explanation.clone());
        if hosts.mark_reported(&host, Report::Refused) {
            let explanation = explanation.clone();
            let event = NetworkEvent::Refused { host, explanation };
            hosts.run.events.emit_network(event).await;
        }
        explanation
    }

    async fn on_unreachable(&self, destination: &Destination, message: &str) {
        let hosts = &self.hosts;
        let host = hosts.redacted_host(destination);
        if host == destination.to_pattern() && hosts.mark_reported(&host, Report::Unreachable) {
            hosts.run.events.warn(message).await;
        }
    }
}

pub fn network_mode(run: &RunContext) -> NetworkMode {
    match run.spec.environment.network {
        Some(Network::None) => NetworkMode::None,
        Some(Network::Open) if !run.spec.has_fixed_network => NetworkMode::Open,
        _ => NetworkMode::Listed,
    }
}

fn digest(value: &impl serde::Serialize) -> String {
    hex::encode(Sha256::digest(json::to_string(value)))
}
