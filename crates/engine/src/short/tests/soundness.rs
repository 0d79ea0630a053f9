//! Checks with random short files that a run never succeeds after an error or a rejection.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};
use zeroshot_protocol::status::RunResult;

use super::*;
use crate::test_support::random_run::run_randomly;

fn steps(random: &mut Rng, depth: u8) -> Vec<Value> {
    (0..random.u8(1..4))
        .flat_map(|_| item(random, depth))
        .collect()
}

fn item(random: &mut Rng, depth: u8) -> Vec<Value> {
    let name = format!("n{}", random.u32(..));
    let output = json!({format!("{name}_out"): "string"});
    let worker = json!({"step": format!("{name}_w"), "prompt": "p", "output": output});
    let roll = random.u8(..if depth == 0 { 4 } else { 10 });
    let mut inner = || steps(random, depth - 1);
    vec![match roll {
        0 => worker,
        1 | 2 => json!({"review": name, "prompt": "p"}),
        3 => json!({"command": name, "run": "make"}),
        4 | 5 => json!({"loop": name, "rounds": 3, "steps": ([vec![worker], inner()].concat())}),
        6 => json!({"parallel": name, "steps": inner()}),
        7 => json!({"sequence": name, "steps": inner()}),
        8 => json!({"each": name, "over": "files", "maxItems": 2, "steps": inner()}),
        _ => {
            let ask = json!({"ask": name, "prompt": "p", "answers": ["a", "b", "c"]});
            let a = inner();
            let b = inner();
            let c = random.choice([
                json!([]),
                json!([{"succeed": "early"}]),
                json!([{"fail": "no"}]),
            ]);
            let branch = json!({"branch": name, "cases": {"a": a, "b": b, "c": c}});
            return vec![json!({"sequence": format!("{name}_s"), "steps": [ask, branch]})];
        }
    }]
}

#[test]
fn a_run_succeeds_only_if_every_node_last_ended_well() {
    let seeds = std::env::var("ZEROSHOT_TEST_SEEDS").map_or(300, |seeds| seeds.parse().unwrap());
    let mut repaired = 0;
    for seed in 0..seeds {
        let random = &mut Rng::with_seed(seed);
        let depth = random.u8(1..4);
        let mut steps = steps(random, depth);
        steps.extend(random.bool().then(|| json!({"deliver": "push"})));
        let text = json!({"input": {"files": [{"path": "string"}]}, "steps": steps}).to_string();
        let process = match load(&text, PlanSource::Placeholders) {
            Ok(process) => process,
            Err(errors) => {
                // Any other error would be about the compiled graph, which the author never sees.
                assert!(
                    errors.0.iter().all(|error| error.code == "misplaced"),
                    "{text}\n{errors}"
                );
                continue;
            }
        };
        let input = json!({"files": [{"path": "a"}, {"path": "b"}]}).to_string();
        let admitted = Arc::new(
            process
                .admit(&Document::parse("i.json", input).unwrap())
                .unwrap()
                .0,
        );
        for _ in 0..20 {
            let run = run_randomly(&admitted, random, &|| text.clone());
            if !matches!(run.result, RunResult::Succeeded { .. }) {
                continue;
            }
            let is_rejection = |answer: &Value| answer["signals"]["verdict"] == "rejected";
            let last: BTreeMap<_, _> = run
                .endings
                .iter()
                .map(|(node, item, ending)| ((node, item), ending))
                .collect();
            for (node, ending) in last {
                assert!(
                    ending.as_ref().is_ok_and(|answer| !is_rejection(answer)),
                    "{node:?}: {text}"
                );
            }
            repaired += u64::from(
                run.endings
                    .iter()
                    .any(|(.., ending)| ending.as_ref().is_ok_and(is_rejection)),
            );
        }
    }
    assert!(
        repaired > seeds / 10,
        "only {repaired} runs succeeded after a rejection"
    );
}
