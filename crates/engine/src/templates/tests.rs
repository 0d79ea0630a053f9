//! Simulates each built-in template, and checks what it delivers and why it fails.

use serde_json::{Value, json};

use super::*;
use crate::process::{PlanSource, Process};
use crate::simulate::simulate;

fn load(name: &str, delivery: DeliveryMode) -> Process {
    Process::load(
        Template::named(name).unwrap().document(),
        PlanSource::Placeholders,
        Some(delivery),
    )
    .unwrap()
}

fn simulate_template(name: &str, delivery: DeliveryMode, input: Value, script: Value) -> Value {
    let input = Document::parse("input.json", input.to_string()).unwrap();
    let (admitted, _) = load(name, delivery).admit(&input).unwrap();
    json!(simulate(admitted, &serde_json::from_value(script).unwrap()).unwrap())
}

/// Returns a script in which the `steps` succeed and the `reviews` accept, except for `changes`.
fn script(steps: &str, reviews: &str, changes: Value) -> Value {
    let steps = steps.split_whitespace().map(|name| (name, json!([{}])));
    let reviews = reviews
        .split_whitespace()
        .map(|name| (name, json!([accept()])));
    let changes = changes
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, outcomes)| (&**name, outcomes.clone()));
    steps.chain(reviews).chain(changes).collect()
}

fn accept() -> Value {
    json!({"verdict": "accepted"})
}

fn reject() -> Value {
    json!({"verdict": "rejected", "message": "It is wrong."})
}

fn crash() -> Value {
    json!({"error": "crash"})
}

fn execution_count(simulation: &Value, node: &str) -> usize {
    simulation["nodes"][node].as_array().map_or(0, Vec::len)
}

#[test]
fn no_template_has_an_error_or_a_warning() {
    for template in Template::ALL {
        for &mode in template.delivery_modes {
            assert_eq!(
                load(template.name, mode).check().unwrap(),
                [],
                "{}",
                template.name
            );
        }
    }
}

#[test]
fn single_worker_fails_with_its_worker() {
    let result = |outcome| {
        simulate_template(
            "single-worker",
            DeliveryMode::None,
            json!({"task": "t"}),
            json!({"worker": [outcome]}),
        )["result"]
            .take()
    };
    assert_eq!(result(json!({}))["status"], "succeeded");
    assert_eq!(result(crash())["reason"], "worker_failed");
}

fn software_change(delivery: DeliveryMode, changes: Value) -> Value {
    simulate_template(
        "software-change",
        delivery,
        json!({"task": "t"}),
        script("worker", "acceptance code", changes),
    )
}

#[test]
fn approved_work_is_pushed_and_the_receipt_is_the_result() {
    let summary = json!({"title": "T", "description": "D"});
    let simulation = software_change(
        DeliveryMode::Push,
        json!({
            "acceptance": [{"verdict": "accepted", "message": "Good.", "output": summary}],
            "code": [reject(), accept()],
            "deliver": [{"delivery": "pushed"}],
        }),
    );
    assert_eq!(simulation["result"]["output"]["outcome"], "pushed");
    let repair = json!({
        "task": "t",
        "acceptanceFeedback": "Good.",
        "codeFeedback": "It is wrong.",
        "deliveryFeedback": "",
        "recheckFeedback": "",
    });
    assert_eq!(simulation["nodes"]["worker"][1]["input"], repair);
    assert_eq!(
        simulation["nodes"]["code"][1]["input"],
        json!({"task": "t", "deliveryFeedback": ""})
    );
    assert_eq!(simulation["nodes"]["deliver"][0]["input"], summary);
}

#[test]
fn nothing_is_delivered_without_both_approvals() {
    for mode in [
        DeliveryMode::Push,
        DeliveryMode::PullRequest,
        DeliveryMode::Merge,
    ] {
        for (changes, reason, rounds) in [
            (json!({"code": [reject()]}), "change_attempts_exhausted", 10),
            (
                json!({"acceptance": [reject(), crash()]}),
                "review_failed",
                2,
            ),
            (
                json!({"worker": [{}, crash()], "code": [reject()]}),
                "worker_failed",
                2,
            ),
        ] {
            let simulation = software_change(mode, changes);
            assert_eq!(simulation["result"]["reason"], reason);
            assert_eq!(
                (
                    execution_count(&simulation, "worker"),
                    execution_count(&simulation, "deliver")
                ),
                (rounds, 0)
            );
        }
    }
}

#[test]
fn a_failed_delivery_fails_the_run_and_red_ci_is_repaired_and_reviewed_again() {
    let simulation = software_change(DeliveryMode::Push, json!({"deliver": [crash()]}));
    assert_eq!(simulation["result"]["reason"], "delivery_failed");

    let red = json!({"delivery": "ci_failed", "message": "lint"});
    let simulation = software_change(
        DeliveryMode::Merge,
        json!({"deliver": [red, {"delivery": "merged"}]}),
    );
    assert_eq!(simulation["result"]["output"]["outcome"], "merged");
    assert_eq!(
        simulation["nodes"]["worker"][1]["input"]["deliveryFeedback"],
        "lint"
    );
    assert_eq!(execution_count(&simulation, "code"), 2);
    let simulation = software_change(DeliveryMode::Merge, json!({"deliver": [red]}));
    assert_eq!(simulation["result"]["reason"], "change_attempts_exhausted");
}

fn research(options: Value, mut changes: Value) -> Value {
    changes["deliver"] = json!([{"delivery": "pushed"}]);
    let script = script("explorer synthesizer challenger researcher", "", changes);
    simulate_template(
        "auto-research",
        DeliveryMode::Push,
        json!({"task": "t", "options": options}),
        script,
    )
}

#[test]
fn research_pushes_each_accepted_iteration_and_no_other() {
    let review = |verdict, answer| json!({"verdict": verdict, "answer": answer});
    let good = review("accepted", "continue");
    let bad = review("rejected", "finished");
    for (changes, reason, pushes) in [
        (json!({"reviewer": [good]}), Value::Null, 10),
        (
            json!({"reviewer": [bad, good, review("accepted", "finished")]}),
            Value::Null,
            2,
        ),
        (
            json!({"reviewer": [good, bad]}),
            json!("research_review_budget_exhausted"),
            1,
        ),
        (
            json!({"reviewer": [good, crash()]}),
            json!("reviewer_failed"),
            1,
        ),
        (
            json!({"reviewer": [good], "researcher": [{}, crash()]}),
            json!("researcher_failed"),
            1,
        ),
        (
            json!({"challenger": [crash()]}),
            json!("research_scout_failed"),
            0,
        ),
    ] {
        let simulation = research(json!({}), changes);
        assert_eq!(
            (
                &simulation["result"]["reason"],
                execution_count(&simulation, "deliver")
            ),
            (&reason, pushes)
        );
    }
    let first = json!({"verdict": "rejected", "answer": "continue", "message": "No baseline."});
    let simulation = research(json!({"iterations": 3}), json!({"reviewer": [first, good]}));
    assert_eq!(
        (
            execution_count(&simulation, "explorer"),
            execution_count(&simulation, "researcher")
        ),
        (3, 4)
    );
    let feedback =
        |run: usize| &simulation["nodes"]["researcher"][run]["input"]["reviewerFeedback"];
    assert_eq!(
        [feedback(0), feedback(1), feedback(2)],
        ["", "No baseline.", ""]
    );
}

#[test]
fn the_conductor_routes_by_size_and_delivers_only_what_all_accept() {
    for (size, steps, reviews) in [
        ("trivial", "worker", "check"),
        ("simple", "worker", "acceptance code"),
        ("standard", "planner worker", "acceptance code"),
        (
            "critical",
            "planner worker",
            "acceptance code security tests",
        ),
    ] {
        let all = |names: &str| {
            names
                .split(' ')
                .map(|name| format!("{size}.{name} "))
                .collect::<String>()
        };
        let steps = all(steps);
        let reviews = all(reviews);
        let with = |node: &str, outcome: Value| {
            let mut script = script(
                &steps,
                &reviews,
                json!({"conductor": [{"answer": size}], "deliver": [{"delivery": "pushed"}]}),
            );
            script[node] = json!([outcome]);
            simulate_template(
                "conductor",
                DeliveryMode::Push,
                json!({"task": "t"}),
                script,
            )
        };
        let simulation = with("conductor", json!({"answer": size}));
        assert_eq!(simulation["result"]["status"], "succeeded");
        let ran = simulation["nodes"].as_object().unwrap().len();
        assert_eq!(
            ran,
            format!("conductor {steps}{reviews}deliver")
                .split(' ')
                .count()
        );
        for review in reviews.split_whitespace() {
            let simulation = with(review, reject());
            assert_eq!(simulation["result"]["reason"], "change_attempts_exhausted");
            assert_eq!(execution_count(&simulation, "deliver"), 0);
        }
        for node in format!("conductor {steps}{reviews}").split_whitespace() {
            let simulation = with(node, crash());
            assert_eq!(
                (
                    &simulation["result"]["status"],
                    execution_count(&simulation, "deliver")
                ),
                (&json!("failed"), 0)
            );
        }
    }
}

#[test]
fn the_conductor_goes_round_again_only_for_the_forge() {
    for (mode, answers, rounds) in [
        (DeliveryMode::None, json!([]), 1),
        (DeliveryMode::Push, json!([{"delivery": "pushed"}]), 1),
        (
            DeliveryMode::Merge,
            json!([{"delivery": "ci_failed"}, {"delivery": "merged"}]),
            2,
        ),
    ] {
        let mut script = script(
            "trivial.worker",
            "trivial.check",
            json!({"conductor": [{"answer": "trivial"}]}),
        );
        if mode != DeliveryMode::None {
            script["deliver"] = answers;
        }
        let simulation = simulate_template("conductor", mode, json!({"task": "t"}), script);
        assert_eq!(
            (
                &simulation["result"]["status"],
                execution_count(&simulation, "trivial.worker"),
                execution_count(&simulation, "trivial.check")
            ),
            (&json!("succeeded"), rounds, rounds)
        );
    }
}

fn trees(names: &str) -> Value {
    names.split(' ').map(|name| json!({"tree": name})).collect()
}

#[test]
fn every_template_that_delivers_requires_its_reviewers_approval() {
    let approval = |name| json!(load(name, DeliveryMode::Push).plan.require_approval);
    assert_eq!(
        approval("software-change"),
        json!({"verifiers": ["acceptance", "code"]})
    );
    assert_eq!(
        approval("auto-research"),
        json!({"verifiers": ["reviewer"]})
    );
    let by_size = &approval("conductor")["verifiers"][0];
    assert_eq!(
        (&by_size["quorum"], &by_size["verifiers"][3]),
        (&json!(1), &json!({"verifiers": ["trivial.check"]}))
    );
}

#[test]
fn a_failure_that_stays_is_sent_back_once_and_then_reviewed() {
    let commands = ["make test", " ", "make test"];
    let rejection = json!({"verdict": "rejected", "message": "Wrong.", "reproduce": commands});
    let simulation = software_change(
        DeliveryMode::None,
        json!({"code": [rejection, accept()], "recheck": [{"verdict": "rejected"}]}),
    );
    assert_eq!(simulation["result"]["status"], "succeeded");
    assert_eq!(
        ["worker", "acceptance", "code"].map(|node| execution_count(&simulation, node)),
        [3, 2, 2]
    );
    let feedback =
        |round: usize, name: &str| simulation["nodes"]["worker"][round]["input"][name].clone();
    assert_eq!(
        feedback(1, "codeFeedback"),
        "Wrong.\n\nReproduced by the engine, in a fresh copy:\n$ make test\nAs scripted."
    );
    assert!(
        feedback(2, "recheckFeedback")
            .as_str()
            .unwrap()
            .ends_with("From `code`:\n$ make test\nAs scripted.")
    );
}

#[test]
fn a_fixed_failure_that_comes_back_is_caught_and_a_withdrawn_one_is_not_run() {
    let rejection = json!({"verdict": "rejected", "reproduce": ["make test"]});
    let rounds = |rechecks: Value| {
        let simulation = software_change(
            DeliveryMode::None,
            json!({"code": [rejection, reject(), accept()], "recheck": rechecks}),
        );
        (
            execution_count(&simulation, "worker"),
            execution_count(&simulation, "code"),
        )
    };
    assert_eq!(
        rounds(json!([accept(), accept(), reject(), accept()])),
        (4, 3)
    );
    assert_eq!(rounds(json!([reject()])), (4, 3));
}

#[test]
fn a_stalled_repair_loop_ends_early() {
    let no = reject();
    let yes = accept();
    for (worker, acceptance, code, reviews, cause) in [
        (
            "a a",
            json!([yes]),
            json!([no]),
            2,
            "a repair changed nothing",
        ),
        (
            "base",
            json!([yes]),
            json!([no]),
            2,
            "a repair changed nothing",
        ),
        (
            "a a a",
            json!([no, yes]),
            json!([yes, no]),
            3,
            "a repair changed nothing",
        ),
        (
            "a b a",
            json!([yes]),
            json!([no]),
            2,
            "a repair brought back files of an earlier round",
        ),
    ] {
        let script = json!({"worker": trees(worker), "acceptance": acceptance, "code": code});
        let simulation = software_change(DeliveryMode::None, script);
        assert_eq!(
            (
                &simulation["result"]["reason"],
                execution_count(&simulation, "code")
            ),
            (&json!("no_progress"), reviews),
            "{worker}"
        );
        let quote = format!("{cause}, and the objection of `code` stands: It is wrong.");
        assert_eq!(simulation["result"]["context"]["primary"]["message"], quote);
    }
    let accepted_later = software_change(
        DeliveryMode::None,
        json!({"worker": trees("a"), "code": [no, yes]}),
    );
    assert_eq!(accepted_later["result"]["status"], "succeeded");
}

#[test]
fn a_failed_run_reports_the_rejections_that_remain() {
    let simulation = software_change(
        DeliveryMode::None,
        json!({
            "worker": [{}, {}, crash()],
            "acceptance": [reject(), accept()],
            "code": [reject()],
        }),
    );
    let recorded = simulation["result"]["context"]["recorded"]
        .as_array()
        .unwrap()
        .iter();
    let recorded: Vec<_> = recorded
        .map(|one| json!([one["execution"]["node"], one["message"]]))
        .collect();
    assert_eq!(
        recorded,
        [
            json!(["code", "rejected: It is wrong."]),
            json!(["worker", "crash: as scripted"])
        ]
    );
}

#[test]
fn both_ends_of_a_long_rejection_are_quoted() {
    let message = format!("Rejected. {} FAILED test_real", "é ok\n".repeat(900));
    let simulation = software_change(
        DeliveryMode::None,
        json!({"worker": trees("a"), "code": [{"verdict": "rejected", "message": message}]}),
    );
    let context = &simulation["result"]["context"];
    for quote in [
        &context["primary"]["message"],
        &context["recorded"][0]["message"],
    ] {
        let quote = quote.as_str().unwrap();
        assert!(
            quote.contains("Rejected. é ok") && quote.ends_with("FAILED test_real"),
            "{quote}"
        );
    }
}
