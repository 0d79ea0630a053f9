//! The built-in graphs. Their inputs and agent node names are those of the released product, so
//! that input files and exact plans made for it fit.

mod parts;
mod software_change;

use serde_json::json;
use zeroshot_protocol::graph::Graph;
use zeroshot_protocol::plan::{Binding, RuntimePlan, SessionScope, UniformPlan};

use self::parts::{checked, graph, group, no_value, record, step};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Template {
    SingleWorker,
    SoftwareChange,
}

/// What becomes of the work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    None,
    Push,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`single-worker` has no review, so it delivers nothing; use `software-change` to push")]
pub struct NoDelivery;

impl Template {
    pub const ALL: [Self; 2] = [Self::SingleWorker, Self::SoftwareChange];

    pub fn name(self) -> &'static str {
        match self {
            Self::SingleWorker => "single-worker",
            Self::SoftwareChange => "software-change",
        }
    }

    /// With no `delivery` named, `software-change` pushes.
    pub fn graph(self, delivery: Option<Delivery>) -> Result<Graph, NoDelivery> {
        match (self, delivery) {
            (Self::SingleWorker, Some(Delivery::Push)) => Err(NoDelivery),
            (Self::SingleWorker, _) => Ok(single_worker()),
            (Self::SoftwareChange, _) => {
                Ok(software_change::graph(delivery.unwrap_or(Delivery::Push)))
            }
        }
    }
}

/// Binds a template to one agent. The worker keeps its conversation, to repair what it remembers.
pub fn bind_uniform(graph: &Graph, uniform: UniformPlan) -> RuntimePlan {
    let mut plan = uniform.bind(graph);
    if let Some(Binding::Agent(worker)) = plan.nodes.get_mut("worker") {
        worker.session_scope = SessionScope::NodeInstance;
    }
    plan
}

/// Adds the binding of the template's delivery node, which an exact plan may leave out.
pub fn bind_delivery(graph: &Graph, plan: &mut RuntimePlan) {
    for node in graph.executables() {
        if let Some(delivery) = node.worker.delivery() {
            plan.nodes.entry(node.name.clone()).or_insert_with(|| Binding::delivering(delivery));
        }
    }
}

fn single_worker() -> Graph {
    let state = record(&["task"]);
    let worker = step("worker", include_str!("prompts/single_worker.md"), &["task"]);
    let done = json!({"kind": "succeed", "name": "done", "output": no_value(), "bindings": []});
    let children = json!([worker, checked("worker", "worker_failed", &state, &[], done)]);
    graph(&state, group("seq", "run", &state, &[], json!({"children": children})))
}

#[cfg(test)]
mod tests;
