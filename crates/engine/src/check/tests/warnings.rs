//! Tests each warning, and a similar graph that must not get it.

use serde_json::{Value, json};

use crate::check::warnings_without_input;
use crate::test_support::graphs::*;

/// Returns the nodes that get this warning.
fn warned(code: &str, nodes: impl IntoIterator<Item = Value>) -> Vec<String> {
    let admitted = submission(nodes).admit().unwrap();
    let warnings = warnings_without_input(admitted.graph(), admitted.plan()).unwrap();
    let warnings = warnings.into_iter().filter(|warning| warning.code == code);
    warnings
        .map(|warning| warning.node.unwrap().to_string())
        .collect()
}

const NONE: [&str; 0] = [];

#[test]
fn a_verdict_that_nobody_reads() {
    assert_eq!(
        warned(
            "unread-verdict",
            [verifier("review"), fail_on_error("review")]
        ),
        ["review"]
    );
    let route = fail_if("route", is("review", "rejected"));
    assert_eq!(warned("unread-verdict", [verifier("review"), route]), NONE);
}

#[test]
fn a_write_that_a_missing_promotion_drops() {
    let inner = || seq("inner", [writer("work", "task", text())]);
    assert_eq!(warned("dropped-write", [inner(), reader("task")]), ["work"]);
    assert_eq!(
        warned("dropped-write", [inner().promoting("task"), reader("task")]),
        NONE
    );
    assert_eq!(warned("dropped-write", [reader("task"), inner()]), NONE);

    let round = |body: Value| [loop_node("rounds", body)];
    let body = || seq("round", [reader("task"), writer("work", "task", text())]);
    assert_eq!(warned("dropped-write", round(body())), ["work"]);
    assert_eq!(
        warned("dropped-write", round(body().promoting("task"))),
        NONE
    );
}

#[test]
fn an_error_that_flows_on_to_success() {
    let stop = |labels| {
        if_else(
            "route",
            is("work", labels),
            fail("stop"),
            map("none", 1, fail("no")),
        )
    };
    assert_eq!(warned("silent-error", [step("work")]), ["work"]);
    assert_eq!(
        warned(
            "silent-error",
            [step("work"), stop("crash refusal malformed")]
        ),
        ["work"]
    );
    assert_eq!(warned("silent-error", [step("work"), stop(ERRORS)]), NONE);

    // Failing unless it accepts covers its errors too.
    let route = |when| if_else("route", when, fail("stop"), map("none", 1, fail("no")));
    let review = |when| warned("silent-error", [verifier("review"), route(when)]);
    assert_eq!(review(is("review", "rejected")), ["review"]);
    assert_eq!(review(not(is("review", "accepted"))), NONE);
}

#[test]
fn an_exhausted_loop_that_flows_on_to_success() {
    let rounds = || loop_node("rounds", verifier("review")).with("until", is("review", "accepted"));
    assert_eq!(warned("silent-exhaustion", [rounds()]), ["rounds"]);
    for when in [is("rounds", "exhausted"), not(is("review", "accepted"))] {
        assert_eq!(
            warned("silent-exhaustion", [rounds(), fail_if("route", when)]),
            NONE
        );
    }
    assert_eq!(
        warned("silent-exhaustion", [rounds().with("until", json!(null))]),
        NONE
    );
}
