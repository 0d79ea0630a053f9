//! Tests the bound on agent calls, and the escaping of text in drawings.

use serde_json::json;

use super::*;
use crate::test_support::graphs::*;

#[test]
fn the_most_calls_are_those_of_the_costliest_route() {
    let twice = step("twice").with("attempts", json!(2));
    let early = seq("early", [map("each", 5, step("item")), fail("stop")]);
    let round = seq(
        "round",
        [
            verifier("review"),
            if_else("route", is("review", "crash"), early, twice),
        ],
    );
    let admitted = submission([loop_node("rounds", round), step("last")])
        .admit()
        .unwrap();
    // Two whole rounds make three calls each. The last has the review and five items.
    assert_eq!(
        max_agent_calls(admitted.graph(), admitted.plan(), admitted.input()),
        12
    );
}

#[test]
fn a_model_or_command_stays_text_in_a_drawing() {
    let admitted = submission([step("work")])
        .edit(|run| run.plan["nodes"]["work"]["model"] = json!("a\"]-->b<i>"))
        .admit()
        .unwrap();
    let diagram = DiagramInput {
        graph: admitted.graph(),
        plan: admitted.plan(),
        show_agents: true,
    };
    assert_eq!(
        outline(diagram),
        "work (step, claude a\"]-->b<i>)\nsucceed\n"
    );
    let drawing = mermaid(diagram);
    assert!(drawing.contains("work (step, claude a#34;"), "{drawing}");
    assert!(
        !drawing.contains("<i>") && !drawing.contains("-->b"),
        "{drawing}"
    );
}
