//! Runs an admitted graph with random answers that arrive in a random order.

use std::collections::HashMap;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};
use zeroshot_ledger::{Decision, Fact, Outcome, Report};
use zeroshot_protocol::ending::{Ending, NodeError};
use zeroshot_protocol::graph::{Executable, Type};
use zeroshot_protocol::plan::Binding;
use zeroshot_protocol::status::RunResult;
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

use super::facts::{prepared, snapshot};
use crate::check::Admitted;
use crate::run::Run;
use crate::{draw, value};

const NODE_ERRORS: [NodeError; 4] = [
    NodeError::Crash,
    NodeError::Malformed,
    NodeError::Refusal,
    NodeError::Timeout,
];

pub struct RandomRun {
    pub result: RunResult,
    /// The node, map indices and result of each execution that was not cancelled, in order.
    pub endings: Vec<(Name, Vec<usize>, Result<Value, NodeError>)>,
}

/// Runs the graph to its result, and panics if the run breaks a guarantee of admission. `context`
/// describes the test case for the panic message.
pub fn run_randomly(
    admitted: &Arc<Admitted>,
    random: &mut Rng,
    context: &dyn Fn() -> String,
) -> RandomRun {
    let graph = admitted.graph();
    let plan = admitted.plan();
    let nodes: HashMap<_, _> = graph.executables().map(|node| (&node.name, node)).collect();
    let mut calls_left = draw::max_agent_calls(graph, plan, admitted.input());
    let errors_in_16 = random.u8(..4);
    let mut items = HashMap::new();
    let mut endings = Vec::new();

    let mut run = Run::new(admitted.clone(), Default::default());
    run.apply(Timestamp(0), &Fact::Claimed);
    let mut fact = prepared(true);
    let mut last_result = Err(NodeError::Crash);
    loop {
        for decision in run.apply(Timestamp(0), &fact) {
            match decision {
                Decision::Begin {
                    execution,
                    node,
                    item,
                    input,
                    ..
                } => {
                    let is_valid = value::check(&nodes[&node].input, &input).is_ok();
                    assert!(is_valid, "`{node}` was given {input}: {}", context());
                    if matches!(plan.nodes.get(&node), Some(Binding::Agent(_))) {
                        assert!(calls_left > 0, "too many agent calls: {}", context());
                        calls_left -= 1;
                    }
                    items.insert(execution, item);
                }
                Decision::FinishExecution {
                    execution,
                    node,
                    ending,
                } => {
                    assert!(
                        last_result.is_err() || !matches!(ending, Ending::Failed(_)),
                        "a valid answer of `{node}` was refused: {}",
                        context()
                    );
                    if !matches!(ending, Ending::Cancelled) {
                        endings.push((node, items[&execution].clone(), last_result.clone()));
                    }
                }
                Decision::FinishRun { result } => {
                    for reason in ["runtime_failed", "approval_missing"] {
                        assert_ne!(json!(result)["reason"], reason, "{}", context());
                    }
                    return RandomRun { result, endings };
                }
                _ => {}
            }
        }
        let turns: Vec<_> = run.turns().collect();
        let Some(turn) = random.choice(&turns) else {
            panic!("the run is stuck: {}", context());
        };
        let execution = turn.id.execution;
        let node = nodes[&turn.node];
        last_result = if random.u8(..16) < errors_in_16 {
            Err(random.choice(NODE_ERRORS).unwrap())
        } else {
            Ok(random_answer(node, random))
        };
        let outcome = match &last_result {
            _ if run.must_stop(execution) => Outcome::Cancelled,
            Ok(answer) => Outcome::Answered(answer.clone()),
            Err(error) => Outcome::failed(*error, ""),
        };
        let report = Report {
            snapshot: snapshot(execution.0).filter(|_| plan.is_writer(node)),
            ..outcome.into()
        };
        fact = Fact::TurnEnded { execution, report };
    }
}

fn random_answer(node: &Executable, random: &mut Rng) -> Value {
    let output = random_value(&node.output, random);
    let (Some(signals), Some(diagnostic)) = (&node.signals, &node.diagnostic) else {
        return output;
    };
    let signals: Value = signals
        .iter()
        .map(|(name, labels)| (name.as_str(), json!(random.choice(labels.iter()))))
        .collect();
    json!({"output": output, "signals": signals, "diagnostic": random_value(diagnostic, random)})
}

pub fn random_value(r#type: &Type, random: &mut Rng) -> Value {
    match r#type {
        Type::Null {} => Value::Null,
        Type::Boolean {} => random.bool().into(),
        Type::Integer {} => random.u8(1..3).into(),
        Type::Number {} => 0.5.into(),
        Type::String {} => format!("text {}", random.u32(..)).into(),
        Type::Enum { values } => json!(random.choice(values.iter())),
        Type::Array { items } => (0..random.u8(..4))
            .map(|_| random_value(items, random))
            .collect(),
        Type::Record { fields } => {
            let present: Vec<_> = fields
                .iter()
                .filter(|(_, field)| field.required || random.bool())
                .collect();
            present
                .into_iter()
                .map(|(name, field)| (name.as_str(), random_value(&field.r#type, random)))
                .collect()
        }
    }
}
