//! Plays a run through the real engine, with scripted answers in place of agents.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use zeroshot_ledger::{
    Decision, Fact, Outcome, Prepared, Report, ReproductionResult, Snapshot, Turn,
};
use zeroshot_protocol::approval::{REJECTED, VERDICT};
use zeroshot_protocol::ending::{Ending, NodeError};
use zeroshot_protocol::graph::{Executable, Type};
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::status::RunResult;
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

use crate::check::Admitted;
use crate::run::Run;
use crate::spelling;
use crate::value::default_of;

/// What each node answers.
pub type Script = BTreeMap<Name, Part>;

/// One line for each execution; the last one repeats.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Value")]
pub enum Part {
    Lines(Vec<Line>),
    ByItem(ByItem),
}

/// Lines for each value of the input field `key`.
#[derive(Debug, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a list of outcomes, or `key` and `items`"
)]
pub struct ByItem {
    key: String,
    items: BTreeMap<String, Vec<Line>>,
}

impl TryFrom<Value> for Part {
    type Error = serde_json::Error;

    fn try_from(written: Value) -> serde_json::Result<Self> {
        match written.is_array() {
            true => serde_json::from_value(written).map(Self::Lines),
            false => serde_json::from_value(written).map(Self::ByItem),
        }
    }
}

/// For a recheck that the script leaves out.
static SILENCE: LazyLock<Line> = LazyLock::new(Line::default);

#[derive(Debug, Default, Deserialize)]
pub struct Line {
    error: Option<NodeError>,
    #[serde(default)]
    hang: bool,
    /// How many executions of other nodes must end first.
    #[serde(default)]
    after: BTreeMap<Name, usize>,
    /// A name for the files that a writer leaves, where `base` is the first. By default they are new.
    tree: Option<String>,
    /// `output`, and for a verifier `signals` and `diagnostic`, or else each signal by its name.
    #[serde(flatten)]
    answer: Map<String, Value>,
}

#[derive(Debug, Serialize)]
pub struct Simulation {
    pub result: RunResult,
    pub nodes: BTreeMap<Name, Vec<Played>>,
}

#[derive(Debug, Serialize)]
pub struct Played {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub item: Vec<usize>,
    pub attempt: u64,
    pub input: Value,
    /// `ok`, `cancelled` or an error label.
    pub ended: &'static str,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the script names `{0}`, which is no step or verifier of the graph{1}")]
    UnknownNode(Name, String),
    #[error("`{node}` runs with the input {input}, and the script has no outcome for that")]
    NoLine { node: Name, input: Value },
    #[error("in an outcome of `{0}`, {1}")]
    Slip(Name, String),
    #[error("the run never ends: `{0}` hangs or waits, and has no `timeoutMs`")]
    Stuck(Name),
}

pub fn simulate(admitted: Admitted, script: &Script) -> Result<Simulation, Error> {
    let nodes = admitted.graph().executables();
    let nodes: HashMap<_, _> = nodes
        .map(|node| (node.name.clone(), node.clone()))
        .collect();
    if let Some(unknown) = script.keys().find(|name| !nodes.contains_key(*name)) {
        let hint = spelling::hint(
            unknown.as_str(),
            nodes.keys().map(Name::as_str).collect::<BTreeSet<_>>(),
        );
        return Err(Error::UnknownNode(unknown.clone(), hint));
    }
    for (node, part) in script {
        let lines: Vec<_> = match part {
            Part::Lines(lines) => lines.iter().collect(),
            Part::ByItem(by_item) => by_item.items.values().flatten().collect(),
        };
        if let Some(slip) = lines.into_iter().find_map(|line| line.slip(&nodes[node])) {
            return Err(Error::Slip(node.clone(), slip));
        }
    }
    let writers = nodes
        .values()
        .filter(|node| admitted.plan().is_writer(node));
    let writers = writers.map(|node| node.name.clone()).collect();
    let mut stage = Stage {
        script,
        nodes,
        run: Run::new(Arc::new(admitted), Default::default()),
        now: Timestamp(0),
        begun: HashMap::new(),
        ended: HashMap::new(),
        cast: Vec::new(),
        writers,
        trees: HashMap::from([("base", 0)]),
    };
    stage.run.apply(stage.now, &Fact::Claimed);
    let mut fact = Fact::Prepared(Prepared {
        snapshot: snapshot(0),
        preparation_id: String::new(),
        image: None,
    });
    loop {
        if let Some(result) = stage.apply(&fact)? {
            return Ok(Simulation {
                result,
                nodes: stage.into_nodes(),
            });
        }
        let (execution, outcome) = stage.next_outcome()?;
        let report = Report {
            snapshot: stage.files_after(execution),
            ..outcome.into()
        };
        fact = Fact::TurnEnded { execution, report };
    }
}

struct Stage<'a> {
    script: &'a Script,
    nodes: HashMap<Name, Executable>,
    run: Run,
    now: Timestamp,
    /// Executions so far, by node and the item's key in the script.
    begun: HashMap<(Name, String), usize>,
    ended: HashMap<Name, usize>,
    /// Every execution, in the order of their ids.
    cast: Vec<(Name, &'a Line, Played)>,
    writers: HashSet<Name>,
    /// The script's names for files, with the execution that first left them.
    trees: HashMap<&'a str, u32>,
}

impl<'a> Stage<'a> {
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
                    let line = self.next_line(&node, &input)?;
                    self.cast.push((
                        node,
                        line,
                        Played {
                            item,
                            attempt,
                            input,
                            ended: "",
                        },
                    ));
                }
                Decision::FinishExecution {
                    execution,
                    node,
                    ending,
                } => {
                    *self.ended.entry(node).or_default() += 1;
                    self.cast[index(execution)].2.ended = match ending {
                        Ending::Ok { .. } => "ok",
                        Ending::Failed(failure) => failure.error.label(),
                        Ending::Cancelled | Ending::Lost => "cancelled",
                    };
                }
                Decision::FinishRun { result } => return Ok(Some(result)),
                _ => {}
            }
        }
        Ok(None)
    }

    fn next_line(&mut self, node: &Name, input: &Value) -> Result<&'a Line, Error> {
        let (item, lines) = match self.script.get(node) {
            Some(Part::ByItem(ByItem { key, items })) => {
                let item = input[key]
                    .as_str()
                    .map_or_else(|| input[key].to_string(), str::to_owned);
                let lines = items.get(&item);
                (item, lines)
            }
            Some(Part::Lines(lines)) => (String::new(), Some(lines)),
            None => (String::new(), None),
        };
        let count = self.begun.entry((node.clone(), item)).or_default();
        let line = lines.and_then(|lines| lines.get(*count).or(lines.last()));
        *count += 1;
        let line = line.or_else(|| self.nodes[node].worker.is_recheck().then(|| &*SILENCE));
        line.ok_or_else(|| Error::NoLine {
            node: node.clone(),
            input: input.clone(),
        })
    }

    fn files_after(&mut self, execution: ExecutionId) -> Option<Snapshot> {
        let (node, line, _) = &self.cast[index(execution)];
        self.writers.get(node)?;
        let named = line
            .tree
            .as_deref()
            .map(|name| *self.trees.entry(name).or_insert(execution.0));
        snapshot(named.unwrap_or(execution.0))
    }

    /// Cancelled executions end first, then the oldest that can. Time passes only when none can.
    fn next_outcome(&mut self) -> Result<(ExecutionId, Outcome), Error> {
        let live = || self.run.turns().map(|turn| turn.id.execution);
        if let Some(cancelled) = live().find(|execution| self.run.is_cancelled(*execution)) {
            return Ok((cancelled, Outcome::Cancelled));
        }
        if let Some(ready) = self
            .run
            .turns()
            .find_map(|turn| Some((turn.id.execution, self.outcome(turn)?)))
        {
            return Ok(ready);
        }
        let due = |turn: &Turn| turn.timeout.map(|timeout| turn.reached_at.plus(timeout));
        let first_due = self
            .run
            .turns()
            .min_by_key(|turn| (turn.timeout.is_none(), due(turn)));
        let turn = first_due.expect("a run without a result has a live execution");
        self.now = due(turn).ok_or_else(|| Error::Stuck(turn.node.clone()))?;
        Ok((
            turn.id.execution,
            Outcome::failed(NodeError::Timeout, "as scripted"),
        ))
    }

    fn outcome(&self, turn: &Turn) -> Option<Outcome> {
        let (node, line, _) = &self.cast[index(turn.id.execution)];
        if turn.trial.is_some() {
            let is_fixed = self.nodes[node].worker.is_recheck()
                && line
                    .answer
                    .get(VERDICT)
                    .is_none_or(|verdict| verdict != REJECTED);
            let account = "As scripted.".into();
            return Some(Outcome::Tried(ReproductionResult {
                has_failed: !is_fixed,
                account,
            }));
        }
        let has_ended = |(node, count)| self.ended.get(node).unwrap_or(&0) >= count;
        if line.hang || !line.after.iter().all(has_ended) {
            return None;
        }
        match line.error {
            Some(NodeError::Timeout) => None,
            Some(error) => Some(Outcome::failed(error, "as scripted")),
            None => Some(Outcome::Answered(line.answer_of(&self.nodes[node]))),
        }
    }

    fn into_nodes(mut self) -> BTreeMap<Name, Vec<Played>> {
        self.cast
            .sort_by(|(.., one), (.., other)| one.item.cmp(&other.item));
        let mut nodes = BTreeMap::<_, Vec<_>>::new();
        for (node, _, played) in self.cast {
            nodes.entry(node).or_default().push(played);
        }
        nodes
    }
}

impl Line {
    fn is_written_out(&self) -> bool {
        self.answer.contains_key("signals") || self.answer.contains_key("diagnostic")
    }

    /// Played as a malformed answer, a slip could pass a test for the wrong reason.
    fn slip(&self, node: &Executable) -> Option<String> {
        if self.is_written_out() {
            return None;
        }
        let signals = node.signals.iter().flatten();
        let keys = ["output", "message", "error", "hang", "after", "tree"].into_iter();
        let keys = keys.chain(node.may_give_commands().then_some(Executable::REPRODUCE));
        let keys = keys.chain(signals.clone().map(|(signal, _)| signal.as_str()));
        if let Some(key) = self
            .answer
            .keys()
            .find(|key| keys.clone().all(|known| known != *key))
        {
            return Some(format!("`{key}` is no key{}", spelling::hint(key, keys)));
        }
        signals
            .filter(|_| self.error.is_none() && !self.hang)
            .find_map(|(signal, labels)| {
                let given = self.answer.get(signal.as_str()).and_then(Value::as_str);
                let is_right = given.is_some_and(|label| labels.contains(label));
                (!is_right).then(|| format!("`{signal}` must be {labels}; set it to one of those"))
            })
    }

    /// An answer that is written out is taken as it is, right or wrong. A short one is filled in.
    fn answer_of(&self, node: &Executable) -> Value {
        let output = self.answer.get("output").cloned();
        let Some(diagnostic) = &node.diagnostic else {
            return output.unwrap_or_else(|| sample(&node.output));
        };
        if self.is_written_out() {
            return self.answer.clone().into();
        }
        let mut given = self.answer.clone();
        let mut diagnostic = sample(diagnostic);
        if let (Some(message), Some(place)) =
            (given.remove("message"), diagnostic.get_mut("message"))
        {
            *place = message;
        }
        if let Some(commands) = given
            .remove(Executable::REPRODUCE)
            .filter(|_| node.may_give_commands())
        {
            diagnostic[Executable::REPRODUCE] = commands;
        }
        let mut output = output.unwrap_or_else(|| sample(&node.output));
        if let (Some(label), Some(place)) = (given.get("delivery"), output.get_mut("outcome")) {
            *place = label.clone();
        }
        given.remove("output");
        json!({"output": output, "signals": given, "diagnostic": diagnostic})
    }
}

/// The plainest value of a type.
pub(crate) fn sample(of: &Type) -> Value {
    match of {
        Type::Boolean {} => false.into(),
        Type::Integer {} | Type::Number {} => 0.into(),
        Type::Enum { values } => json!(values.first()),
        Type::Record { fields } => {
            let required = fields.iter().filter(|(_, field)| field.required);
            required
                .map(|(name, field)| (name.to_string(), sample(&field.r#type)))
                .collect()
        }
        _ => default_of(of).unwrap_or_default(),
    }
}

fn snapshot(number: u32) -> Option<Snapshot> {
    Some(Snapshot {
        tree: format!("{number:040}").parse().ok()?,
        pack: None,
        base: None,
    })
}

fn index(execution: ExecutionId) -> usize {
    execution.0 as usize - 1
}
