//! Simulates a run on the real engine, with scripted answers in place of agents and commands.

mod script;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use serde::Serialize;
use serde_json::Value;
use zeroshot_ledger::{
    Decision, Fact, Outcome, Prepared, Report, ReproductionResult, Snapshot, Turn,
};
use zeroshot_protocol::approval::{REJECTED, VERDICT};
use zeroshot_protocol::ending::{Ending, NodeError};
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::status::RunResult;
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

pub use self::script::{NodeScript, OutcomesByItem, Script, ScriptedOutcome};
use crate::check::Admitted;
use crate::run::Run;
use crate::spelling;

/// The outcome of a recheck that the script does not mention: every command passes.
static DEFAULT_RECHECK_OUTCOME: LazyLock<ScriptedOutcome> = LazyLock::new(ScriptedOutcome::default);

/// The result of a simulated run, and the executions of each node.
#[derive(Debug, Serialize)]
pub struct Simulation {
    pub result: RunResult,
    pub nodes: BTreeMap<Name, Vec<SimulatedExecution>>,
}

#[derive(Debug, Serialize)]
pub struct SimulatedExecution {
    /// The execution's index in each enclosing map, outermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub item: Vec<usize>,
    pub attempt: u64,
    pub input: Value,
    /// How the execution ended: `ok`, `cancelled` or an error label.
    pub ended: &'static str,
}

/// Why a script cannot be simulated.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the script names `{node}`, which is not a step or verifier of the graph{hint}")]
    UnknownNode { node: Name, hint: String },
    #[error("the script has no outcome for `{node}`, which runs with the input {input}; add one")]
    MissingOutcome { node: Name, input: Value },
    #[error("the script has an invalid outcome for `{node}`: {problem}")]
    InvalidOutcome { node: Name, problem: String },
    #[error("the run never ends: `{0}` hangs or waits, and has no `timeoutMs`")]
    Stuck(Name),
}

/// Runs the graph to its result, ending each execution as the script says.
pub fn simulate(admitted: Admitted, script: &Script) -> Result<Simulation, Error> {
    let mut simulator = Simulator::new(admitted, script);
    simulator.validate_script()?;
    simulator.run.apply(simulator.now, &Fact::Claimed);
    let mut fact = Fact::Prepared(Prepared {
        snapshot: fake_snapshot(0),
        ..Prepared::default()
    });
    loop {
        if let Some(result) = simulator.apply(&fact)? {
            let nodes = simulator.into_executions_by_node();
            return Ok(Simulation { result, nodes });
        }
        let (execution, outcome) = simulator.next_turn_to_end()?;
        let report = Report {
            snapshot: simulator.snapshot_after(execution),
            ..outcome.into()
        };
        fact = Fact::TurnEnded { execution, report };
    }
}

struct Simulator<'a> {
    script: &'a Script,
    nodes: HashMap<Name, Executable>,
    /// The nodes whose edits stay in the run's workspace.
    writers: HashSet<Name>,
    run: Run,
    now: Timestamp,
    /// How many executions have begun, by node and by the item's key in the script.
    begun_counts: HashMap<(Name, String), usize>,
    ended_counts: HashMap<Name, usize>,
    /// Every execution, in the order of their ids.
    executions: Vec<ExecutionRecord<'a>>,
    /// The number of the fake tree for each `tree` name in the script.
    tree_numbers: HashMap<&'a str, u32>,
}

struct ExecutionRecord<'a> {
    node: Name,
    scripted: &'a ScriptedOutcome,
    summary: SimulatedExecution,
}

impl<'a> Simulator<'a> {
    fn new(admitted: Admitted, script: &'a Script) -> Self {
        let mut nodes = HashMap::new();
        let mut writers = HashSet::new();
        for node in admitted.graph().executables() {
            nodes.insert(node.name.clone(), node.clone());
            if admitted.plan().is_writer(node) {
                writers.insert(node.name.clone());
            }
        }
        Self {
            script,
            nodes,
            writers,
            run: Run::new(Arc::new(admitted), Default::default()),
            now: Timestamp(0),
            begun_counts: HashMap::new(),
            ended_counts: HashMap::new(),
            executions: Vec::new(),
            tree_numbers: HashMap::from([("base", 0)]),
        }
    }

    fn validate_script(&self) -> Result<(), Error> {
        if let Some(node) = self
            .script
            .keys()
            .find(|name| !self.nodes.contains_key(*name))
        {
            let known: BTreeSet<_> = self.nodes.keys().map(Name::as_str).collect();
            let hint = spelling::hint(node.as_str(), known);
            return Err(Error::UnknownNode {
                node: node.clone(),
                hint,
            });
        }
        for (node, node_script) in self.script {
            for outcome in node_script.all_outcomes() {
                if let Err(problem) = outcome.validate(&self.nodes[node]) {
                    return Err(Error::InvalidOutcome {
                        node: node.clone(),
                        problem,
                    });
                }
            }
        }
        Ok(())
    }

    /// Gives a fact to the engine and records its decisions. Returns the result if the run ended.
    fn apply(&mut self, fact: &Fact) -> Result<Option<RunResult>, Error> {
        for decision in self.run.apply(self.now, fact) {
            match decision {
                Decision::Begin {
                    node,
                    item,
                    attempt,
                    input,
                    ..
                } => {
                    let scripted = self.take_scripted_outcome(&node, &input)?;
                    let summary = SimulatedExecution {
                        item,
                        attempt,
                        input,
                        ended: "",
                    };
                    self.executions.push(ExecutionRecord {
                        node,
                        scripted,
                        summary,
                    });
                }
                Decision::FinishExecution {
                    execution,
                    node,
                    ending,
                } => {
                    *self.ended_counts.entry(node).or_default() += 1;
                    self.executions[index_of(execution)].summary.ended = match ending {
                        Ending::Lost => Ending::Cancelled.name(),
                        other => other.name(),
                    };
                }
                Decision::FinishRun { result } => return Ok(Some(result)),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Returns the script's next outcome for an execution of `node` with this input.
    fn take_scripted_outcome(
        &mut self,
        node: &Name,
        input: &Value,
    ) -> Result<&'a ScriptedOutcome, Error> {
        let mut item_key = String::new();
        let outcomes = match self.script.get(node) {
            Some(NodeScript::ByItem(by_item)) => {
                item_key = match &input[&by_item.key] {
                    Value::String(text) => text.clone(),
                    other => other.to_string(),
                };
                by_item.items.get(&item_key)
            }
            Some(NodeScript::Outcomes(outcomes)) => Some(outcomes),
            None => None,
        };
        let count = self
            .begun_counts
            .entry((node.clone(), item_key))
            .or_default();
        let outcome = outcomes.and_then(|outcomes| outcomes.get(*count).or(outcomes.last()));
        *count += 1;
        match outcome {
            Some(outcome) => Ok(outcome),
            None if self.nodes[node].worker.is_recheck() => Ok(&DEFAULT_RECHECK_OUTCOME),
            None => Err(Error::MissingOutcome {
                node: node.clone(),
                input: input.clone(),
            }),
        }
    }

    /// Returns the files that an execution leaves, or `None` if its node does not write.
    fn snapshot_after(&mut self, execution: ExecutionId) -> Option<Snapshot> {
        let record = &self.executions[index_of(execution)];
        if !self.writers.contains(&record.node) {
            return None;
        }
        let number = match record.scripted.tree.as_deref() {
            Some(name) => *self.tree_numbers.entry(name).or_insert(execution.0),
            None => execution.0,
        };
        fake_snapshot(number)
    }

    /// Picks the turn that ends next: a cancelled one, or else the oldest that is ready. If none is
    /// ready, the clock advances to the first timeout.
    fn next_turn_to_end(&mut self) -> Result<(ExecutionId, Outcome), Error> {
        for turn in self.run.turns() {
            if self.run.must_stop(turn.id.execution) {
                return Ok((turn.id.execution, Outcome::Cancelled));
            }
        }
        for turn in self.run.turns() {
            if let Some(outcome) = self.outcome_if_ready(turn) {
                return Ok((turn.id.execution, outcome));
            }
        }
        let deadline = |turn: &Turn| turn.timeout.map(|timeout| turn.reached_at.plus(timeout));
        let turn = self
            .run
            .turns()
            .min_by_key(|turn| (turn.timeout.is_none(), deadline(turn)))
            .expect("a run without a result has a live execution");
        self.now = deadline(turn).ok_or_else(|| Error::Stuck(turn.node.clone()))?;
        let outcome = Outcome::failed(NodeError::Timeout, "as scripted");
        Ok((turn.id.execution, outcome))
    }

    /// Returns the outcome of a turn, or `None` if it hangs, times out or waits for other nodes.
    fn outcome_if_ready(&self, turn: &Turn) -> Option<Outcome> {
        let record = &self.executions[index_of(turn.id.execution)];
        let node = &self.nodes[&record.node];
        let scripted = record.scripted;
        if turn.reproduction_run.is_some() {
            // A reviewer's command fails in the review. It passes in a recheck that does not
            // reject.
            let is_rejected = scripted
                .answer
                .get(VERDICT)
                .is_some_and(|label| label == REJECTED);
            return Some(Outcome::ReproductionFinished(ReproductionResult {
                has_failed: !node.worker.is_recheck() || is_rejected,
                summary: "As scripted.".into(),
            }));
        }
        let has_ended = |(other, count)| self.ended_counts.get(other).unwrap_or(&0) >= count;
        if scripted.hang || !scripted.after.iter().all(has_ended) {
            return None;
        }
        match scripted.error {
            Some(NodeError::Timeout) => None,
            Some(error) => Some(Outcome::failed(error, "as scripted")),
            None => Some(Outcome::Answered(scripted.to_answer(node))),
        }
    }

    fn into_executions_by_node(mut self) -> BTreeMap<Name, Vec<SimulatedExecution>> {
        self.executions
            .sort_by(|left, right| left.summary.item.cmp(&right.summary.item));
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for record in self.executions {
            by_node.entry(record.node).or_default().push(record.summary);
        }
        by_node
    }
}

/// Returns a snapshot whose tree id is made from `number`.
fn fake_snapshot(number: u32) -> Option<Snapshot> {
    Some(Snapshot {
        tree: format!("{number:040}").parse().ok()?,
        pack: None,
        base: None,
    })
}

/// Returns an execution's index in `Simulator::executions`. Execution ids start at 1.
fn index_of(execution: ExecutionId) -> usize {
    execution.0 as usize - 1
}

#[cfg(test)]
mod tests;
