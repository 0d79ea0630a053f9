//! The agents that this server can start, and what their models cost.

use std::collections::BTreeMap;

use zeroshot_protocol::budget::Quota;
use zeroshot_protocol::graph::Graph;
use zeroshot_protocol::plan::{Binding, Choice, Harness, RuntimePlan};
use zeroshot_protocol::text::Name;

use crate::{Adapter, AdapterConfig, Price};
use zeroshot_protocol::unsupported::Unsupported;

#[derive(Default)]
pub struct AgentRegistry {
    pub adapters: BTreeMap<Name, AdapterConfig>,
    /// By `PROVIDER:MODEL`, or by the model alone.
    pub prices: BTreeMap<String, Price>,
}

impl AgentRegistry {
    /// Refuses an agent that is unknown, that could not review in isolation, or whose use could not
    /// be held to the run's `own` limits and the `daily` ones.
    pub fn check(
        &self,
        graph: &Graph,
        plan: &RuntimePlan,
        [own, daily]: [Quota; 2],
    ) -> Result<(), Unsupported> {
        for node in graph.executables().filter(|node| !node.worker.is_recheck()) {
            let agent = plan.nodes.get(&node.name).and_then(Binding::agent);
            let choices = agent.map(|agent| plan.choices(agent)).unwrap_or_default();
            for (place, choice) in choices.iter().enumerate() {
                // A turn that is stopped never tells its cost, if that comes at its end. After a
                // fallback the run would go on without it, and so would the day.
                let must_tell_at_once = daily.cost_usd.is_some() || place + 1 < choices.len();
                self.check_choice(
                    choice,
                    !plan.is_writer(node),
                    own.or(daily),
                    must_tell_at_once,
                )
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
        is_independent: bool,
        limits: Quota,
        must_tell_at_once: bool,
    ) -> Result<(), String> {
        let (adapter, Choice { harness, model, .. }) = (self.adapter(&choice.harness)?, choice);
        let counts = adapter.counts_tokens();
        let tells =
            adapter.tells_cost(choice) && !(must_tell_at_once && *harness == Harness::Claude);
        let costs = tells || counts && self.price(choice).is_some();
        if is_independent && !adapter.isolates() {
            Err(format!(
                "is a verifier, and `{harness}` may load what the writer planted; use another agent, \
                 or have the operator declare that it `isolates`"
            ))
        } else if !counts && (limits.tokens.is_some() || limits.cost_usd.is_some() && !costs) {
            Err(format!(
                "uses `{harness}`, which does not report what it uses, so the limit of {limits} could not be \
                 kept; use another agent, or limit only the time"
            ))
        } else if limits.cost_usd.is_some() && !costs {
            Err(format!(
                "uses {choice}, whose cost is not always known, so a limit on cost could not be kept; have the \
                 operator add `{model}` to the target's `--prices` (locally, `prices` in local.toml), or limit tokens instead"
            ))
        } else {
            Ok(())
        }
    }

    /// The error goes on from "node `NAME`".
    pub fn adapter(&self, harness: &Harness) -> Result<Adapter<'_>, String> {
        Ok(match harness {
            Harness::Claude => Adapter::Claude,
            Harness::Codex => Adapter::Codex,
            Harness::Copilot => Adapter::Copilot,
            Harness::Pi => Adapter::Pi,
            Harness::Adapter(name) => Adapter::Declared(self.adapters.get(name).ok_or_else(|| {
                let known: Vec<_> = self.adapters.keys().map(Name::as_str).collect();
                let known = if known.is_empty() { "none".into() } else { known.join(", ") };
                format!("uses `{harness}`, which is not among the target's `--adapters`; it has {known}")
            })?),
        })
    }

    pub fn price(
        &self,
        Choice {
            provider, model, ..
        }: &Choice,
    ) -> Option<Price> {
        let of_provider = self.prices.get(&format!("{}:{model}", provider.name()));
        of_provider.or(self.prices.get(model.as_str())).copied()
    }
}
