//! Checks the runtime plan, and that it binds each of the graph's steps and verifiers correctly.

use std::collections::BTreeSet;

use zeroshot_protocol::constraints::Constraints;
use zeroshot_protocol::graph::{Count, Delivery, Executable, Reference};
use zeroshot_protocol::plan::{
    Agent, Binding, Harness, Provider, PullRequestFeedback, RuntimePlan, Workspace,
};
use zeroshot_protocol::script;
use zeroshot_protocol::text::Name;

use super::contracts;
use super::error::CheckResult;
use super::report::Report;
use super::tree::{NodeId, Tree};
use crate::spelling;

/// The error code for a script in which a failure could go unnoticed.
pub const UNSAFE_SCRIPT: &str = "unsafe-script";
const GATE_CONTRACT: &str = "a gate has no output; as a verifier, its only signal is `verdict`, \
    with `accepted` and `rejected`, and its diagnostic is `{message: string}`";
const MAX_FALLBACKS: usize = 8;
const MAX_ENVIRONMENT_VARIABLES: usize = 64;
const MAX_ACTIVE_MEMORY_BYTES: u64 = 16_384;
const MAX_POSTMORTEM_TIMEOUT_MS: u64 = 600_000;

pub fn check(plan: &RuntimePlan, tree: &Tree, report: &mut Report) -> CheckResult {
    if let Some(message) = provider_error(&plan.harness, plan.provider) {
        report.general_error("runtime-invalid", message)?;
    }
    check_global_agents(plan, report)?;
    check_variable_count(plan, report)?;
    let names: BTreeSet<_> = tree.executables().map(|(_, node)| &node.name).collect();
    for name in plan.nodes.keys().filter(|name| !names.contains(name)) {
        let unbound = names.iter().filter(|name| !plan.nodes.contains_key(**name));
        let hint = spelling::hint(name.as_str(), unbound.map(|name| name.as_str()));
        let message = format!("the plan binds `{name}`, which is not a step or verifier{hint}");
        report.general_error("binding-extra", message)?;
    }
    for (id, node) in tree.executables() {
        let binding = plan.nodes.get(&node.name);
        if node.worker.is_recheck() {
            check_recheck(id, node, binding, report)?;
        } else if let Some(binding) = binding {
            check_binding(id, node, binding, report)?;
            if let Some(message) = binding.agent().and_then(|agent| mcp_error(plan, agent)) {
                report.node_error(id, "runtime-invalid", message)?;
            }
        } else {
            let message = "the plan does not bind this node; add it to the plan's `nodes`";
            report.node_error(id, "binding-missing", message)?;
        }
    }
    Ok(())
}

fn check_binding(
    id: NodeId,
    node: &Executable,
    binding: &Binding,
    report: &mut Report,
) -> CheckResult {
    if binding.workspace().is_some() && !node.is_verifier() {
        let message = "a step works in the run's own files; remove its `workspace`";
        report.node_error(id, "runtime-invalid", message)?;
    }
    if let Err(problem) = script::check_binding(binding, node.is_verifier()) {
        report.node_error(id, UNSAFE_SCRIPT, problem.to_string())?;
    }
    if let Some(delivery) = node.worker.delivery() {
        return check_delivery_binding(id, node, delivery, binding, report);
    }
    if node.worker.is_request() || matches!(binding, Binding::Request(_)) {
        return check_request(id, node, binding, report);
    }
    match binding {
        Binding::Agent(agent) => check_agent(id, node, agent, report),
        _ if binding.is_gate() && !contracts::is_valid_gate(node) => {
            report.node_error(id, "gate-contract", GATE_CONTRACT)
        }
        Binding::Constraints(constraints) => check_constraints(id, node, constraints, report),
        Binding::Tests(gate)
            if !node.is_verifier() || gate.workspace == Some(Workspace::Shared) =>
        {
            let message = "a test gate must be a verifier, with the workspace `copy` or `clean`";
            report.node_error(id, "gate-contract", message)
        }
        Binding::Script { .. } | Binding::Tests(_) => Ok(()),
        _ => {
            let message = format!(
                "it is bound as a delivery, but `{}` is not a delivery worker; bind it to an \
                 agent or a script",
                node.worker
            );
            report.node_error(id, "delivery-binding", message)
        }
    }
}

fn check_agent(id: NodeId, node: &Executable, agent: &Agent, report: &mut Report) -> CheckResult {
    let own_lane = agent.lane.iter().map(|lane| (&lane.harness, lane.provider));
    let fallback_lanes = agent
        .fallbacks
        .iter()
        .map(|fallback| (&fallback.harness, fallback.provider));
    let mut lanes = own_lane.chain(fallback_lanes);
    if let Some(message) = lanes.find_map(|(harness, provider)| provider_error(harness, provider)) {
        report.node_error(id, "runtime-invalid", message)?;
    }
    let count = agent.fallbacks.len();
    if count > MAX_FALLBACKS {
        let message = format!("it has {count} `fallbacks`; the limit is {MAX_FALLBACKS}");
        report.node_error(id, "runtime-invalid", message)?;
    }
    if node.instructions.is_none() {
        let message = "an agent needs `instructions`; add them";
        report.node_error(id, "instructions-missing", message)?;
    }
    Ok(())
}

fn mcp_error(plan: &RuntimePlan, agent: &Agent) -> Option<String> {
    if agent.mcp.is_empty() {
        return None;
    }
    let mut harnesses = plan.choices(agent).into_iter().map(|choice| choice.harness);
    if let Some(harness) = harnesses.find(|harness| !harness.supports_mcp()) {
        return Some(format!(
            "`{harness}` cannot use MCP servers; give this node `mcp: []`, or another agent"
        ));
    }
    agent.mcp.iter().find_map(|(name, server)| {
        let token = server.bearer_token()?;
        let mut declared = agent.connections.variables();
        (!declared.any(|(_, variable)| variable == token)).then(|| {
            format!("the MCP server `{name}` needs {token}; declare it under `connections`")
        })
    })
}

fn check_constraints(
    id: NodeId,
    node: &Executable,
    constraints: &Constraints,
    report: &mut Report,
) -> CheckResult {
    let message = if !node.is_verifier() {
        "only a verifier can be bound to `constraints`; make it one"
    } else if constraints.workspace == Some(Workspace::Shared) {
        "a constraints gate only reads; give it the workspace `copy` or `clean`"
    } else if constraints.is_empty() {
        "it would accept anything; give it linters, files to protect or a limit"
    } else {
        return Ok(());
    };
    report.node_error(id, "gate-contract", message)
}

fn check_delivery_binding(
    id: NodeId,
    node: &Executable,
    delivery: Delivery,
    binding: &Binding,
    report: &mut Report,
) -> CheckResult {
    let worker = &node.worker;
    let expected_kind = match (delivery, binding) {
        (Delivery::Comment, Binding::CommentDelivery { .. }) => return Ok(()),
        (Delivery::Comment, _) => "comment_delivery",
        (
            _,
            Binding::GitDelivery {
                pull_request_feedback,
                draft,
                labels,
                reviewers,
                ..
            },
        ) => {
            if delivery == Delivery::Push && (*draft || !labels.is_empty() || !reviewers.is_empty())
            {
                let message =
                    "a push opens no pull request; remove `draft`, `labels` and `reviewers`";
                return report.node_error(id, "delivery-contract", message);
            }
            if *draft && matches!(delivery, Delivery::Merge(_)) {
                let message = "a draft cannot be merged; remove `draft`, or deliver a pull request";
                return report.node_error(id, "delivery-contract", message);
            }
            let has_option = matches!(delivery, Delivery::PullRequest(2) | Delivery::Merge(3));
            if has_option || matches!(pull_request_feedback, PullRequestFeedback::Consider) {
                return Ok(());
            }
            let message =
                format!("`{worker}` takes no `pullRequestFeedback`; `pr@2` and `merge@3` do");
            return report.node_error(id, "delivery-contract", message);
        }
        _ => "git_delivery",
    };
    let message = format!("it has the wrong kind of binding; bind `{worker}` as `{expected_kind}`");
    report.node_error(id, "delivery-binding", message)
}

fn check_request(
    id: NodeId,
    node: &Executable,
    binding: &Binding,
    report: &mut Report,
) -> CheckResult {
    if !node.worker.is_request() || !matches!(binding, Binding::Request(_)) {
        let message = format!(
            "a person's verdict needs both the worker `{}` and a binding of the kind `request`",
            Reference::REQUEST
        );
        return report.node_error(id, "runtime-invalid", message);
    }
    if !node.is_verifier() || !contracts::is_valid_gate(node) {
        let message = format!("a request is a verifier and a gate; {GATE_CONTRACT}");
        return report.node_error(id, "gate-contract", message);
    }
    Ok(())
}

/// Checks a recheck, which the engine runs itself. The released client binds an agent to every
/// node, so such a binding is allowed and ignored.
fn check_recheck(
    id: NodeId,
    node: &Executable,
    binding: Option<&Binding>,
    report: &mut Report,
) -> CheckResult {
    if !node.is_verifier() || !contracts::is_valid_gate(node) {
        let message = format!("a recheck is a verifier and a gate; {GATE_CONTRACT}");
        report.node_error(id, "gate-contract", message)?;
    }
    if let Some(binding) = binding
        && (!matches!(binding, Binding::Agent(_)) || binding.workspace().is_some())
    {
        let message = "the engine runs a recheck itself; remove its binding from the plan";
        report.node_error(id, "binding-extra", message)?;
    }
    Ok(())
}

/// Returns an error message if the harness cannot use the provider.
fn provider_error(harness: &Harness, provider: Provider) -> Option<String> {
    let supported = harness.providers();
    if supported.contains(&provider) {
        return None;
    }
    let names: Vec<_> = supported.iter().map(|provider| provider.name()).collect();
    Some(format!(
        "the harness `{harness}` cannot use the provider `{}`; set `provider` to one of {}",
        provider.name(),
        names.join(", ")
    ))
}

fn check_variable_count(plan: &RuntimePlan, report: &mut Report) -> CheckResult {
    let fields = plan.nodes.values().flat_map(Binding::variables);
    let variables: BTreeSet<_> = fields.map(|(_, variable)| variable).collect();
    let count = variables.len();
    if count > MAX_ENVIRONMENT_VARIABLES {
        let message = format!(
            "the plan declares {count} variables; the limit is {MAX_ENVIRONMENT_VARIABLES}"
        );
        report.general_error("environment-limit", message)?;
    }
    Ok(())
}

/// Checks the plan's `activeMemory` and `globalAgents`.
fn check_global_agents(plan: &RuntimePlan, report: &mut Report) -> CheckResult {
    let postmortem = plan
        .global_agents
        .as_ref()
        .and_then(|agents| agents.postmortem.as_ref());
    let memory_bytes = plan
        .active_memory
        .as_ref()
        .and_then(|memory| memory.budget_bytes);
    let timeout = postmortem.and_then(|agent| agent.timeout_ms);
    for (key, value, limit) in [
        ("budgetBytes", memory_bytes, MAX_ACTIVE_MEMORY_BYTES),
        ("timeoutMs", timeout, MAX_POSTMORTEM_TIMEOUT_MS),
    ] {
        let value = value.map_or(0, Count::get);
        if value > limit {
            let message = format!("the plan's `{key}` is {value}; the limit is {limit}");
            report.general_error("runtime-syntax", message)?;
        }
    }
    let is_agent = |name: &Name| matches!(plan.nodes.get(name), Some(Binding::Agent(_)));
    if let Some(source) = postmortem.and_then(|agent| agent.source_node.as_ref())
        && !is_agent(source)
    {
        let agents = plan.nodes.keys().filter(|name| is_agent(name));
        let hint = spelling::hint(source.as_str(), agents.map(Name::as_str));
        let message = format!("`sourceNode` is `{source}`, which is not bound to an agent{hint}");
        report.general_error("runtime-invalid", message)?;
    }
    Ok(())
}
