//! Checks that a run that is rebuilt from any prefix of its facts makes the same decisions, and
//! that a recovered run keeps its results and its usage.

use fastrand::Rng;
use serde_json::{Value, json};
use zeroshot_ledger::{Outcome, Parking, RecordedFact, Report, UsageReport, history};
use zeroshot_protocol::ending::Ending;
use zeroshot_protocol::json::{parse_trusted, to_string};
use zeroshot_protocol::moment::Standing;
use zeroshot_protocol::task::{Addition, AdditionKind};

use super::*;
use crate::test_support::facts::{cleaned_up, outcome, prepared, record, snapshot};
use crate::test_support::graphs::*;

const SEEDS: u64 = 200;

fn random_node(random: &mut Rng, depth: u32) -> Value {
    let name = format!("n{}", random.u64(..));
    let kind_of_node = random.u8(..if depth == 0 { 2 } else { 8 });
    let mut inner = || random_node(random, depth - 1);
    match kind_of_node {
        0 => step(&name).with("attempts", json!(2)),
        1 => verifier(&format!("v{name}")),
        2 => seq(&name, [inner(), inner()]),
        3 => par(&name, kind("all"), [inner(), inner()]),
        4 => par(&name, kind("any"), [inner(), inner()]),
        5 => loop_node(&name, inner()).with("maxIterations", json!(2)),
        6 => map(&name, 2, inner()),
        _ => {
            let review = format!("v{name}");
            let route = if_else(
                &format!("c{name}"),
                is(&review, "rejected"),
                fail(&format!("f{name}")),
                inner(),
            );
            seq(&name, [verifier(&review), route])
        }
    }
}

fn random_fact(random: &mut Rng, run: &Run) -> Fact {
    let turns: Vec<_> = run.turns().collect();
    match (run.stage(), random.choice(&turns), random.u8(..100)) {
        (_, _, 0) => Fact::StopRequested,
        (Stage::Queued, ..) => Fact::Claimed,
        (Stage::Preparing, ..) => prepared(run.workspace_state().is_none()),
        (Stage::CleaningUp, ..) => cleaned_up(),
        (_, _, 1..4) => Fact::EnvironmentLost,
        (_, None, _) => Fact::Restored,
        (_, Some(turn), 4..12) => Fact::Lost {
            executions: vec![turn.id.execution],
        },
        (_, _, 95..) => Fact::Steered {
            addition: Addition::new(
                AdditionKind::Steering,
                "ada",
                random.u32(..).to_string(),
                Timestamp(0),
            ),
            forge_users: Vec::new(),
        },
        (_, Some(turn), 70..) => random_usage(random, run, turn),
        (_, Some(turn), roll) => {
            let outcome = match (roll, turn.node.as_str().starts_with('v')) {
                (12..20, _) => Outcome::Parked(Parking {
                    reason: "limit".into(),
                    since: Timestamp(0),
                    until: Timestamp(9),
                    agent_made_progress: false,
                    exceeds_park_limit: false,
                }),
                (20..30, _) => outcome("crash"),
                (30..40, _) => Outcome::Answered(json!(7)),
                (40..50, true) => outcome("rejected"),
                (50, false) => Outcome::Asked("Which?".into()),
                (_, true) => outcome("accepted"),
                (_, false) => outcome("ok"),
            };
            let report = Report {
                snapshot: snapshot(random.u32(..)),
                conversation: Some("c".into()),
                ..outcome.into()
            };
            Fact::TurnEnded {
                execution: turn.id.execution,
                report,
            }
        }
    }
}

/// Returns a report that adds to what the turn's conversation has used.
fn random_usage(random: &mut Rng, run: &Run, turn: &Turn) -> Fact {
    let reported = run.meter.conversation_usage(turn.id.execution);
    let mut usage = reported.unwrap_or(turn.conversation.usage);
    usage.tokens.input_tokens += random.u64(1..1000);
    Fact::UsageReported {
        execution: turn.id.execution,
        agent: serde_json::from_value(
            json!({"harness": "claude", "provider": "anthropic", "model": "m"}),
        )
        .unwrap(),
        usage_report: UsageReport {
            usage,
            is_cost_due: false,
        },
    }
}

fn random_graph(random: &mut Rng) -> Arc<Admitted> {
    let graph = submission([random_node(random, 3), random_node(random, 2)]);
    let graph = graph.edit(|run| run.input["items"] = json!([{"id": "a"}, {"id": "b"}]));
    Arc::new(graph.admit().unwrap())
}

/// Applies random facts until the run has finished, and appends them to `history`.
fn finish_randomly(random: &mut Rng, run: &mut Run, history: &mut Vec<RecordedFact>) {
    while run.stage() != Stage::Finished {
        let fact = random_fact(random, run);
        history.push(record(run, fact));
        assert!(history.len() < 2000, "the run does not end");
    }
}

/// Applies a fact, and returns everything that a driver can then learn from the engine.
fn observe(run: &mut Run, index: usize, fact: &Fact) -> String {
    let decisions = run.apply(Timestamp(index as i64), fact);
    let turns: Vec<_> = run
        .turns()
        .map(|turn| (turn, run.must_stop(turn.id.execution)))
        .collect();
    format!(
        "{decisions:?} {turns:?} {:?}",
        (
            run.status(),
            run.stage(),
            run.workspace_state(),
            run.is_restoring()
        )
    )
}

#[test]
fn an_engine_rebuilt_from_any_prefix_decides_the_same() {
    let mut prefixes = 0;
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        let admitted = random_graph(random);
        let stored: Arc<Admitted> = parse_trusted(&to_string(&admitted)).unwrap();
        let mut live = Run::new(admitted, Default::default());
        let mut ledger = Vec::<Fact>::new();
        while live.stage() != Stage::Finished {
            let mut rebuilt = Run::new(stored.clone(), Default::default());
            for (index, fact) in ledger.iter().enumerate() {
                rebuilt.apply(Timestamp(index as i64), fact);
            }
            let index = ledger.len();
            let fact = random_fact(random, &live);
            assert_eq!(
                observe(&mut rebuilt, index, &fact),
                observe(&mut live, index, &fact),
                "seed {seed}, fact {index}"
            );
            ledger.push(parse_trusted(&to_string(&fact)).unwrap());
            assert!(ledger.len() < 1000, "seed {seed} does not end");
        }
        assert_ne!(
            json!(live.status())["terminalResult"]["reason"],
            "runtime_failed",
            "seed {seed}"
        );
        prefixes += ledger.len();
    }
    assert!(prefixes > 2000, "only {prefixes} prefixes were tried");
}

#[test]
fn a_stored_run_replays_unless_a_decision_differs() {
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        let admitted = random_graph(random);
        let mut live = Run::new(admitted.clone(), Default::default());
        let mut stored = Vec::new();
        finish_randomly(random, &mut live, &mut stored);

        let replayed = Run::replay(admitted.clone(), Default::default(), &stored).unwrap();
        assert_eq!(replayed.status(), live.status(), "seed {seed}");
        let usage = history::agent_usage(&stored);
        assert_eq!(usage, live.meter().entries(), "seed {seed}");

        let index = random.usize(..stored.len());
        stored[index].decisions.push(Decision::Restore);
        assert!(Run::replay(admitted, Default::default(), &stored).is_err());
    }
}

#[test]
fn a_recovered_run_finishes_without_repeating_an_answered_visit() {
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        let admitted = random_graph(random);
        let mut stored = Vec::new();
        let mut original = Run::new(admitted.clone(), Default::default());
        finish_randomly(random, &mut original, &mut stored);
        stored.truncate(random.usize(..stored.len()));
        let before = Run::replay(admitted.clone(), Default::default(), &stored).unwrap();

        let (mut run, decisions) =
            Run::recover(admitted.clone(), Default::default(), stored.clone());
        assert_eq!(run.workspace_state(), before.workspace_state());
        assert_eq!(run.meter().charged(), before.meter().charged());
        for turn in before.turns() {
            let lost = Decision::FinishExecution {
                execution: turn.id.execution,
                node: turn.node.clone(),
                ending: Ending::Lost,
            };
            assert!(decisions.contains(&lost), "seed {seed}");
        }
        stored.push(RecordedFact {
            at: Timestamp(0),
            fact: Fact::Recovered,
            decisions,
        });
        finish_randomly(random, &mut run, &mut stored);

        let mut answered = Vec::new();
        for visit in history::executions(&stored) {
            let key = (visit.node, visit.rounds, visit.item);
            assert!(!answered.contains(&key), "seed {seed} repeats {key:?}");
            assert!(visit.ended_at.is_some(), "seed {seed}");
            let has_asked = visit.labels == ["asked"];
            if !has_asked && !matches!(visit.standing, Standing::Errored | Standing::Cancelled) {
                answered.push(key);
            }
        }
        let replayed = Run::replay(admitted, Default::default(), &stored).unwrap();
        assert_eq!(replayed.status(), run.status(), "seed {seed}");
    }
}
