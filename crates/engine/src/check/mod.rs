//! Admission: everything that can be known about a run before it starts.
//!
//! An admitted run never reads an absent value, never meets a choice with no arm to take, never
//! ends without a result, and stays within the ceilings. `flow` turns guards into formulas over
//! the ways in which nodes can end; `certainty` asks those formulas what the state must hold.

mod approval;
mod availability;
mod bindings;
mod budget;
mod ceilings;
mod certainty;
mod comment;
pub(crate) mod contracts;
mod controls;
mod delivery;
mod flow;
mod formula;
mod groups;
mod guards;
mod input;
mod missed_case;
mod nodes;
mod outcomes;
mod plan;
mod report;
mod state;
mod tree;
mod types;
mod warnings;
mod writers;
mod writes;

#[cfg(test)]
mod tests;

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use zeroshot_protocol::graph::Graph;
use zeroshot_protocol::plan::RuntimePlan;
use zeroshot_protocol::text::Name;

use self::budget::Budget;
use self::certainty::Certainty;
pub(crate) use self::controls::ERRORS;
use self::flow::Flow;
use self::outcomes::Outcomes;
pub(crate) use self::plan::UNSAFE_SCRIPT;
use self::report::{Checked, Report};
use self::state::State;
use self::tree::Tree;
use self::writers::Writers;
use self::writes::Writes;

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
        let lines = self.0.iter().map(
            |Fault {
                 code,
                 node,
                 message,
             }| match node {
                Some(node) => format!("[{code}] node `{node}`: {message}"),
                None => format!("[{code}] {message}"),
            },
        );
        formatter.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}

/// Admits a run, or gives every reason not to. Time and memory are bounded for any graph.
pub fn admit(graph: Graph, plan: RuntimePlan, input: Value) -> Result<Admitted, Faults> {
    find_faults(&graph, &plan, Some(&input), None)?;
    Ok(Admitted { graph, plan, input })
}

/// The same, with what is legal but almost surely wrong.
pub fn admit_and_warn(
    graph: Graph,
    plan: RuntimePlan,
    input: Value,
) -> Result<(Admitted, Vec<Fault>), Faults> {
    let mut warnings = Vec::new();
    find_faults(&graph, &plan, Some(&input), Some(&mut warnings))?;
    Ok((Admitted { graph, plan, input }, warnings))
}

/// The faults that a graph and its plan have with any input.
pub fn without_input(graph: &Graph, plan: &RuntimePlan) -> Result<(), Faults> {
    find_faults(graph, plan, None, None)
}

/// The same, or if there are none, the warnings.
pub fn warn_without_input(graph: &Graph, plan: &RuntimePlan) -> Result<Vec<Fault>, Faults> {
    let mut warnings = Vec::new();
    find_faults(graph, plan, None, Some(&mut warnings)).map(|()| warnings)
}

fn find_faults(
    graph: &Graph,
    plan: &RuntimePlan,
    input: Option<&Value>,
    warnings: Option<&mut Vec<Fault>>,
) -> Result<(), Faults> {
    let tree = Tree::new(&graph.root);
    let mut report = Report::new(&tree);
    let ending = check(graph, plan, input, &tree, &mut report, warnings);
    report.finish(ending)
}

fn check(
    graph: &Graph,
    plan: &RuntimePlan,
    input: Option<&Value>,
    tree: &Tree,
    report: &mut Report,
    warnings: Option<&mut Vec<Fault>>,
) -> Checked {
    ceilings::check_size(tree, report)?;
    nodes::check_names(tree, report)?;
    // Routes and data are followed by name, and only through a graph of bounded size.
    let can_be_traced = report.is_empty();

    let writers = Writers::new(tree);
    nodes::check(tree, report)?;
    input::check(graph, input, tree, report)?;
    let input = input.unwrap_or(&Value::Null);
    ceilings::check_work(tree, input, report)?;
    plan::check(plan, tree, report)?;
    delivery::check(tree, report)?;
    comment::check(graph, input, tree, &writers, report)?;
    if !can_be_traced {
        return Ok(());
    }

    let budget = Budget::new();
    let outcomes = Outcomes::new(tree, &budget);
    let flow = Flow::trace(tree, &outcomes, report)?;
    approval::check(&flow, plan, report)?;
    let state = State::new(graph, tree, &budget)?;
    let writes = Writes::collect(&state, &flow, report)?;
    let certainty = Certainty::new(&state, &flow, &writes, &writers, input);
    bindings::check(&certainty, report)?;
    groups::check(&certainty, report)?;
    if let Some(warnings) = warnings.filter(|_| report.is_empty()) {
        *warnings = warnings::find(&flow, &writes, plan);
    }
    Ok(())
}
