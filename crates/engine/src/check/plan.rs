//! Checks the runtime plan, and that it suits the graph.

use std::collections::BTreeSet;

use zeroshot_protocol::constraints::Constraints;
use zeroshot_protocol::graph::{Count, Delivery, Executable};
use zeroshot_protocol::plan::{
    Binding, Harness, Provider, PullRequestFeedback, RuntimePlan, Workspace,
};
use zeroshot_protocol::script;
use zeroshot_protocol::text::Name;

use super::contracts;
use super::report::{Checked, Report};
use super::tree::{Id, Tree};
use crate::spelling;

/// The code of a script in which a failure could go unnoticed.
pub const UNSAFE_SCRIPT: &str = "unsafe-script";
const GATE_CONTRACT: &str = "a gate has no output; as a verifier, its only signal is `verdict`, with \
                             `accepted` and `rejected`, and its diagnostic is `{message: string}`";
const MAX_FALLBACKS: usize = 8;
const MAX_VARIABLES: usize = 64;
const MAX_MEMORY_BYTES: u64 = 16_384;
const MAX_POSTMORTEM_MS: u64 = 600_000;

pub fn check(plan: &RuntimePlan, tree: &Tree, report: &mut Report) -> Checked {
    if let Some(fault) = mismatch(&plan.harness, plan.provider) {
        report.overall("runtime-invalid", fault)?;
    }
    check_global_agents(plan, report)?;
    check_variables(plan, report)?;
    let names: BTreeSet<_> = tree.executables().map(|(_, node)| &node.name).collect();
    for name in plan.nodes.keys().filter(|name| !names.contains(name)) {
        let unbound = names.iter().filter(|name| !plan.nodes.contains_key(**name));
        let hint = spelling::hint(name.as_str(), unbound.map(|name| name.as_str()));
        let message = format!("the plan binds `{name}`, which is no step or verifier{hint}");
        report.overall("binding-extra", message)?;
    }
    for (id, node) in tree.executables() {
        match plan.nodes.get(&node.name) {
            binding if node.worker.is_recheck() => check_recheck(id, node, binding, report)?,
            Some(binding) => check_binding(id, node, binding, report)?,
            None => report.at(
                id,
                "binding-missing",
                "add a binding for it to the plan's `nodes`",
            )?,
        }
    }
    Ok(())
}

fn check_binding(id: Id, node: &Executable, binding: &Binding, report: &mut Report) -> Checked {
    let worker = &node.worker;
    if binding.workspace().is_some() && !node.is_verifier() {
        report.at(
            id,
            "runtime-invalid",
            "a step works in the run's own files; remove its `workspace`",
        )?;
    }
    if let Err(problem) = script::check_binding(binding, node.is_verifier()) {
        report.at(id, UNSAFE_SCRIPT, problem.to_string())?;
    }
    match (node.worker.delivery(), binding) {
        (None, Binding::Agent(agent)) => {
            let own = agent.lane.iter().map(|lane| (&lane.harness, lane.provider));
            let mut lanes = own.chain(
                agent
                    .fallbacks
                    .iter()
                    .map(|next| (&next.harness, next.provider)),
            );
            if let Some(fault) = lanes.find_map(|(harness, provider)| mismatch(harness, provider)) {
                report.at(id, "runtime-invalid", fault)?;
            }
            if agent.fallbacks.len() > MAX_FALLBACKS {
                report.at(
                    id,
                    "runtime-invalid",
                    format!("a node has {MAX_FALLBACKS} `fallbacks` at most"),
                )?;
            }
            if node.instructions.is_none() {
                report.at(
                    id,
                    "instructions-missing",
                    "an agent needs `instructions`; add them",
                )?;
            }
            Ok(())
        }
        (None, _) if binding.is_gate() && !contracts::suits_gate(node) => {
            report.at(id, "gate-contract", GATE_CONTRACT)
        }
        (None, Binding::Constraints(constraints)) => {
            let fault = match constraints {
                _ if !node.is_verifier() => {
                    "only a verifier can be bound to `constraints`; make it one"
                }
                Constraints {
                    workspace: Some(Workspace::Shared),
                    ..
                } => "a constraints gate only reads; give it the workspace `copy` or `clean`",
                _ if constraints.is_empty() => {
                    "it would accept anything; give it linters, files to protect or a limit"
                }
                _ => return Ok(()),
            };
            report.at(id, "gate-contract", fault)
        }
        (None, Binding::Script { .. })
        | (Some(Delivery::Comment), Binding::CommentDelivery { .. }) => Ok(()),
        (None, _) => {
            let message =
                format!("it is bound as a delivery, but `{worker}` is no delivery worker");
            report.at(id, "delivery-binding", message)
        }
        (Some(Delivery::Comment), _) => report.at(
            id,
            "delivery-binding",
            format!("bind `{worker}` as `comment_delivery`"),
        ),
        (Some(Delivery::PullRequest(2) | Delivery::Merge(3)), Binding::GitDelivery { .. })
        | (
            Some(_),
            Binding::GitDelivery {
                pull_request_feedback: PullRequestFeedback::Consider,
                ..
            },
        ) => Ok(()),
        (Some(_), Binding::GitDelivery { .. }) => {
            let message =
                format!("`{worker}` takes no `pullRequestFeedback`; `pr@2` and `merge@3` do");
            report.at(id, "delivery-contract", message)
        }
        (Some(_), _) => report.at(
            id,
            "delivery-binding",
            format!("bind `{worker}` as `git_delivery`"),
        ),
    }
}

/// The released client binds an agent to every node, so that much is let pass, and not used.
fn check_recheck(
    id: Id,
    node: &Executable,
    binding: Option<&Binding>,
    report: &mut Report,
) -> Checked {
    if !node.is_verifier() || !contracts::suits_gate(node) {
        report.at(
            id,
            "gate-contract",
            format!("a recheck is a verifier and a gate; {GATE_CONTRACT}"),
        )?;
    }
    if binding.is_some_and(|binding| {
        !matches!(binding, Binding::Agent(_)) || binding.workspace().is_some()
    }) {
        report.at(
            id,
            "binding-extra",
            "the engine carries it out; take it out of the plan",
        )?;
    }
    Ok(())
}

fn mismatch(harness: &Harness, provider: Provider) -> Option<String> {
    (!harness.providers().contains(&provider)).then(|| {
        let possible: Vec<_> = harness
            .providers()
            .iter()
            .map(|provider| provider.name())
            .collect();
        format!(
            "the harness `{harness}` cannot use the provider `{}`; set `provider` to one of {}",
            provider.name(),
            possible.join(", ")
        )
    })
}

fn check_variables(plan: &RuntimePlan, report: &mut Report) -> Checked {
    let fields = plan.nodes.values().flat_map(Binding::fields);
    let count = fields
        .map(|(_, variable)| variable)
        .collect::<BTreeSet<_>>()
        .len();
    if count > MAX_VARIABLES {
        let message = format!("the plan declares {count} variables; the limit is {MAX_VARIABLES}");
        report.overall("environment-limit", message)?;
    }
    Ok(())
}

fn check_global_agents(plan: &RuntimePlan, report: &mut Report) -> Checked {
    let memory = plan.active_memory.as_ref();
    let postmortem = plan
        .global_agents
        .as_ref()
        .and_then(|agents| agents.postmortem.as_ref());
    for (key, given, most) in [
        (
            "budgetBytes",
            memory.and_then(|memory| memory.budget_bytes),
            MAX_MEMORY_BYTES,
        ),
        (
            "timeoutMs",
            postmortem.and_then(|agent| agent.timeout_ms),
            MAX_POSTMORTEM_MS,
        ),
    ] {
        if given.map_or(0, Count::get) > most {
            report.overall(
                "runtime-syntax",
                format!("the plan's `{key}` may be {most} at most"),
            )?;
        }
    }
    let is_agent = |name: &Name| matches!(plan.nodes.get(name), Some(Binding::Agent(_)));
    if let Some(source) = postmortem.and_then(|agent| agent.source_node.as_ref())
        && !is_agent(source)
    {
        let agents = plan
            .nodes
            .keys()
            .filter(|name| is_agent(name))
            .map(Name::as_str);
        let hint = spelling::hint(source.as_str(), agents);
        let message = format!("`sourceNode` is `{source}`, which is not bound to an agent{hint}");
        report.overall("runtime-invalid", message)?;
    }
    Ok(())
}
