//! The agents that this server can start, and what their models cost.

use std::collections::BTreeMap;

use zeroshot_protocol::budget::Quota;
use zeroshot_protocol::graph::Graph;
use zeroshot_protocol::plan::{Binding, Choice, Harness, Model, Provider, RuntimePlan};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::unsupported::Unsupported;

use crate::adapter::Adapter;
use crate::custom::AdapterConfig;
use crate::list_prices::{has_list_price, list_price};
use crate::prices::Price;

#[derive(Default)]
pub struct AgentRegistry {
    pub adapters: BTreeMap<Name, AdapterConfig>,
    /// The operator's prices, keyed by `PROVIDER:MODEL` or by the model alone.
    pub prices: BTreeMap<String, Price>,
    /// Whether the model proxy counts the agents' usage, as it does in containers.
    pub has_model_proxy: bool,
}

impl AgentRegistry {
    /// Checks every agent of a plan. It refuses an agent that is unknown, that cannot review in
    /// isolation, or that does not report the usage that is needed to enforce the limits.
    pub fn check(
        &self,
        graph: &Graph,
        plan: &RuntimePlan,
        run_limits: Quota,
        daily_limits: Quota,
    ) -> Result<(), Unsupported> {
        let limits = run_limits.or(daily_limits);
        for node in graph.executables().filter(|node| !node.worker.is_recheck()) {
            let agent = plan.nodes.get(&node.name).and_then(Binding::agent);
            let choices = agent.map(|agent| plan.choices(agent)).unwrap_or_default();
            let needs_isolation = !plan.is_writer(node);
            for (index, choice) in choices.iter().enumerate() {
                // A CLI that reports its cost at the end reports none for a turn that is stopped.
                // That cost would be missing from the daily total, and from a run that continues
                // with a fallback.
                let has_fallback = index + 1 < choices.len();
                let needs_live_cost = daily_limits.cost_usd.is_some() || has_fallback;
                self.check_choice(choice, needs_isolation, limits, needs_live_cost)
                    .map_err(|problem| Unsupported {
                        subject: format!("node `{}`", node.name),
                        problem,
                    })?;
            }
        }
        Ok(())
    }

    fn check_choice(
        &self,
        choice: &Choice,
        needs_isolation: bool,
        limits: Quota,
        needs_live_cost: bool,
    ) -> Result<(), String> {
        let Choice { harness, model, .. } = choice;
        let adapter = self.adapter(harness)?;
        if needs_isolation && !adapter.supports_isolation() {
            return Err(format!(
                "is a verifier, but `{harness}` may load instructions that the writer planted; \
                 use another agent, or have the operator declare that it `isolates`"
            ));
        }
        let has_provider = choice.provider != Provider::None
            || adapter.declared_provider(choice.provider).is_some();
        let is_proxied = self.has_model_proxy && has_provider;
        let reports_tokens = is_proxied || adapter.reports_tokens();
        let reports_cost = if is_proxied {
            // OpenRouter states the cost of each call.
            has_list_price(model.as_str()) || choice.provider == Provider::Openrouter
        } else {
            adapter.reports_cost(choice) && !(needs_live_cost && *harness == Harness::Claude)
        };
        let has_price =
            self.price(choice.provider, model).is_some() || list_price(model.as_str()).is_some();
        let is_cost_known = reports_cost || (reports_tokens && has_price);
        let lacks_needed_cost = limits.cost_usd.is_some() && !is_cost_known;
        if !reports_tokens && (limits.tokens.is_some() || lacks_needed_cost) {
            return Err(format!(
                "uses `{harness}`, which does not report what it uses, so the limit of {limits} \
                 cannot be enforced; use another agent, or limit only the time"
            ));
        }
        if lacks_needed_cost {
            return Err(format!(
                "uses {choice}, whose cost is not always known, so a limit on cost cannot be \
                 enforced; have the operator add `{model}` to the target's `--prices` (locally, \
                 `prices` in local.toml), or limit tokens instead"
            ));
        }
        Ok(())
    }

    /// Returns the adapter for a harness. The error completes a sentence that begins with
    /// "node `NAME`".
    pub fn adapter(&self, harness: &Harness) -> Result<Adapter<'_>, String> {
        match harness {
            Harness::Claude => Ok(Adapter::Claude),
            Harness::Codex => Ok(Adapter::Codex),
            Harness::Copilot => Ok(Adapter::Copilot),
            Harness::Pi => Ok(Adapter::Pi),
            Harness::Adapter(name) => match self.adapters.get(name) {
                Some(config) => Ok(Adapter::Custom(config)),
                None => Err(format!(
                    "uses `{harness}`, which is not among the target's `--adapters`; it has {}",
                    self.adapter_names()
                )),
            },
        }
    }

    fn adapter_names(&self) -> String {
        if self.adapters.is_empty() {
            return "none".into();
        }
        let names: Vec<_> = self.adapters.keys().map(Name::as_str).collect();
        names.join(", ")
    }

    /// Returns the operator's price for a model, preferring one that also names the provider.
    pub fn price(&self, provider: Provider, model: &Model) -> Option<Price> {
        let qualified_name = format!("{}:{model}", provider.name());
        self.prices
            .get(&qualified_name)
            .or_else(|| self.prices.get(model.as_str()))
            .copied()
    }
}
