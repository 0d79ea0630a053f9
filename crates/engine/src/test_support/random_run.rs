//! Plays admitted graphs with random answers, in a random order.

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

use crate::check::Admitted;
use crate::draw;
use crate::run::Run;
use crate::run::tests::{prepared, snapshot};
use crate::value;

pub struct Played {
    pub result: RunResult,
    /// How each execution ended, in that order, with its map item.
    pub endings: Vec<(Name, Vec<usize>, Result<Value, NodeError>)>,
}

/// Panics if the run breaks what admission promises.
pub fn play(admitted: &Arc<Admitted>, random: &mut Rng, context: &dyn Fn() -> String) -> Played {
    let nodes: HashMap<_, _> = admitted
        .graph()
        .executables()
        .map(|node| (&node.name, node))
        .collect();
    let mut calls_left =
        draw::most_agent_calls(admitted.graph(), admitted.plan(), admitted.input());
    let mut run = Run::new(admitted.clone(), Default::default());
    let (mut items, mut endings, errors_in_16) = (HashMap::new(), Vec::new(), random.u8(..4));
    run.apply(Timestamp(0), &Fact::Claimed);
    let (mut fact, mut told) = (prepared(true), Err(NodeError::Crash));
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
                    let fits = value::check(&nodes[&node].input, &input);
                    assert!(fits.is_ok(), "`{node}` was given {input}: {}", context());
                    if matches!(admitted.plan().nodes.get(&node), Some(Binding::Agent(_))) {
                        assert!(calls_left > 0, "it passed its bound: {}", context());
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
                        told.is_err() || !matches!(ending, Ending::Failed(_)),
                        "a good answer of `{node}` was refused: {}",
                        context()
                    );
                    if !matches!(ending, Ending::Cancelled) {
                        endings.push((node, items[&execution].clone(), told.clone()));
                    }
                }
                Decision::FinishRun { result } => {
                    for fault in ["runtime_failed", "approval_missing"] {
                        assert_ne!(json!(result)["reason"], fault, "{}", context());
                    }
                    return Played { result, endings };
                }
                _ => {}
            }
        }
        let turns: Vec<_> = run.turns().collect();
        let turn = random
            .choice(&turns)
            .unwrap_or_else(|| panic!("it is stuck: {}", context()));
        let errors = [
            NodeError::Crash,
            NodeError::Malformed,
            NodeError::Refusal,
            NodeError::Timeout,
        ];
        told = match random.u8(..16) < errors_in_16 {
            true => Err(random.choice(errors).unwrap()),
            false => Ok(answer(nodes[&turn.node], random)),
        };
        let outcome = match &told {
            _ if run.is_cancelled(turn.id.execution) => Outcome::Cancelled,
            Ok(answer) => Outcome::Answered(answer.clone()),
            Err(error) => Outcome::failed(*error, ""),
        };
        let snapshot =
            snapshot(turn.id.execution.0).filter(|_| admitted.plan().is_writer(nodes[&turn.node]));
        fact = Fact::TurnEnded {
            execution: turn.id.execution,
            report: Report {
                snapshot,
                ..outcome.into()
            },
        };
    }
}

fn answer(node: &Executable, random: &mut Rng) -> Value {
    let output = any_value(&node.output, random);
    let (Some(signals), Some(diagnostic)) = (&node.signals, &node.diagnostic) else {
        return output;
    };
    let signals: Value = signals
        .iter()
        .map(|(name, labels)| (name.as_str(), json!(random.choice(labels.iter()))))
        .collect();
    json!({"output": output, "signals": signals, "diagnostic": any_value(diagnostic, random)})
}

pub fn any_value(of: &Type, random: &mut Rng) -> Value {
    match of {
        Type::Null {} => Value::Null,
        Type::Boolean {} => random.bool().into(),
        Type::Integer {} => random.u8(1..3).into(),
        Type::Number {} => 0.5.into(),
        Type::String {} => format!("text {}", random.u32(..)).into(),
        Type::Enum { values } => json!(random.choice(values.iter())),
        Type::Array { items } => (0..random.u8(..4))
            .map(|_| any_value(items, random))
            .collect(),
        Type::Record { fields } => {
            let fields: Vec<_> = fields
                .iter()
                .filter(|(_, field)| field.required || random.bool())
                .collect();
            let fields = fields
                .into_iter()
                .map(|(name, field)| (name.as_str(), any_value(&field.r#type, random)));
            fields.collect()
        }
    }
}
