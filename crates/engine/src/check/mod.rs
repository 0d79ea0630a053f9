//! Admission: validates a graph, its plan and its input before a run starts.
//!
//! An admitted run never reads an absent value, never reaches a choice with no arm to take, never
//! ends without a result, and stays within the limits on its size and work.
//!
//! The checks run in three phases:
//!
//! 1. Local rules: `limits`, `nodes`, `input`, `plan`, `delivery` and `comment_delivery`.
//! 2. Control flow. `outcomes` models the ways in which nodes can end as boolean variables, and
//!    `flow_analysis` computes a `formula` for when each node runs. `guards` and `approval` are
//!    checked against those formulas.
//! 3. Data flow. `definite_assignment` uses the same formulas to prove that a value is present.
//!    `writes`, `reads` and `groups` check the bindings and each group's state.
//!
//! A graph without errors is then searched for `warnings`.

mod approval;
mod availability;
mod comment_delivery;
pub(crate) mod contracts;
mod controls;
mod definite_assignment;
mod delivery;
mod error;
mod first_writers;
mod flow;
mod flow_analysis;
mod formula;
mod groups;
mod guard_formula;
mod guards;
mod input;
mod limits;
mod missed_case;
mod nodes;
mod outcomes;
mod plan;
mod reads;
mod report;
mod state_types;
mod tree;
mod types;
mod warnings;
mod work_budget;
mod writes;

#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use zeroshot_protocol::graph::Graph;
use zeroshot_protocol::plan::RuntimePlan;

pub(crate) use self::controls::ERROR_LABELS;
use self::definite_assignment::DefiniteAssignment;
use self::error::CheckResult;
pub use self::error::{ValidationError, ValidationErrors};
use self::first_writers::FirstWriters;
use self::outcomes::Outcomes;
pub(crate) use self::plan::UNSAFE_SCRIPT;
use self::report::Report;
use self::state_types::StateTypes;
use self::tree::Tree;
use self::work_budget::WorkBudget;
use self::writes::Writes;

/// A graph, plan and input that passed admission. Only this module creates one. The store keeps it
/// with the run, so that stricter rules in a later version never refuse an admitted run.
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

/// Admits a run, or returns every reason to refuse it. This takes bounded time and memory for any
/// graph.
pub fn admit(graph: Graph, plan: RuntimePlan, input: Value) -> Result<Admitted, ValidationErrors> {
    validate(&graph, &plan, Some(&input), None)?;
    Ok(Admitted { graph, plan, input })
}

/// Works like [`admit`], and also returns warnings about what is valid but almost surely a mistake.
pub fn admit_with_warnings(
    graph: Graph,
    plan: RuntimePlan,
    input: Value,
) -> Result<(Admitted, Vec<ValidationError>), ValidationErrors> {
    let mut warnings = Vec::new();
    validate(&graph, &plan, Some(&input), Some(&mut warnings))?;
    Ok((Admitted { graph, plan, input }, warnings))
}

/// Checks a graph and its plan for the errors that do not depend on the input.
pub fn validate_without_input(graph: &Graph, plan: &RuntimePlan) -> Result<(), ValidationErrors> {
    validate(graph, plan, None, None)
}

/// Works like [`validate_without_input`], and returns the warnings if there are no errors.
pub fn warnings_without_input(
    graph: &Graph,
    plan: &RuntimePlan,
) -> Result<Vec<ValidationError>, ValidationErrors> {
    let mut warnings = Vec::new();
    validate(graph, plan, None, Some(&mut warnings))?;
    Ok(warnings)
}

/// Runs all checks. Warnings are searched for only if `warnings` is given.
fn validate(
    graph: &Graph,
    plan: &RuntimePlan,
    input: Option<&Value>,
    warnings: Option<&mut Vec<ValidationError>>,
) -> Result<(), ValidationErrors> {
    let tree = Tree::new(&graph.root);
    let mut report = Report::new(&tree);
    let aborted = run_checks(graph, plan, input, &tree, &mut report, warnings).err();
    report.finish(aborted)
}

fn run_checks(
    graph: &Graph,
    plan: &RuntimePlan,
    input: Option<&Value>,
    tree: &Tree,
    report: &mut Report,
    warnings: Option<&mut Vec<ValidationError>>,
) -> CheckResult {
    limits::check_size(tree, report)?;
    nodes::check_unique_names(tree, report)?;
    // The flow analyses need unique names and a graph of bounded size.
    let can_analyze_flow = report.is_empty();

    let first_writers = FirstWriters::new(tree);
    nodes::check(tree, report)?;
    input::check(graph, input, tree, report)?;
    let input = input.unwrap_or(&Value::Null);
    limits::check_worst_case(tree, input, report)?;
    plan::check(plan, tree, report)?;
    delivery::check(tree, report)?;
    comment_delivery::check(graph, input, tree, &first_writers, report)?;
    if !can_analyze_flow {
        return Ok(());
    }

    let budget = WorkBudget::new();
    let outcomes = Outcomes::new(tree, &budget);
    let flow = flow_analysis::analyze(tree, &outcomes, report)?;
    approval::check(&flow, plan, report)?;

    let state = StateTypes::new(graph, tree, &budget)?;
    let writes = Writes::collect(&state, &flow, report)?;
    let analysis = DefiniteAssignment::new(&state, &flow, &writes, &first_writers, input);
    reads::check(&analysis, report)?;
    groups::check(&analysis, report)?;

    if let Some(warnings) = warnings
        && report.is_empty()
    {
        *warnings = warnings::find(&flow, &writes, plan);
    }
    Ok(())
}
