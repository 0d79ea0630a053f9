//! Admission: everything that can be known about a run before it starts.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use zeroshot_protocol::graph::Graph;
use zeroshot_protocol::plan::RuntimePlan;
use zeroshot_protocol::text::Name;

/// A graph, plan and input that passed admission. Only `admit` makes one; the store keeps it, so
/// that a run admitted once is never judged again by later rules.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Admitted {
    graph: Graph,
    plan: RuntimePlan,
    input: Value,
}

impl Admitted {
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn plan(&self) -> &RuntimePlan {
        &self.plan
    }

    pub fn input(&self) -> &Value {
        &self.input
    }
}

/// One reason to refuse a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Fault {
    pub code: &'static str,
    pub node: Option<Name>,
    pub message: String,
}

/// All the faults found, in document order.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct Faults(pub Vec<Fault>);

impl fmt::Display for Faults {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.0.iter().map(|Fault { code, node, message }| match node {
            Some(node) => format!("[{code}] node `{node}`: {message}"),
            None => format!("[{code}] {message}"),
        });
        formatter.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}

pub fn admit(graph: Graph, plan: RuntimePlan, input: Value) -> Result<Admitted, Faults> {
    Ok(Admitted { graph, plan, input })
}
