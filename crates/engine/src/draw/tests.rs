use serde_json::json;

use super::*;
use crate::test_graphs::*;

#[test]
fn the_most_calls_are_those_of_the_costliest_route() {
    let twice = step("twice").with("attempts", json!(2));
    let early = seq("early", [map("each", 5, step("item")), fail("stop")]);
    let round = seq(
        "round",
        [
            verifier("review"),
            either("route", is("review", "crash"), early, twice),
        ],
    );
    let admitted = run([repeat("rounds", round), step("last")])
        .admit()
        .unwrap();
    // Two whole rounds of three, and then the review and five items.
    assert_eq!(
        most_agent_calls(admitted.graph(), admitted.plan(), admitted.input()),
        12
    );
}

#[test]
fn a_model_or_command_stays_text_in_a_drawing() {
    let admitted = run([step("work")])
        .edit(|run| run.plan["nodes"]["work"]["model"] = json!("a\"]-->b<i>"))
        .admit()
        .unwrap();
    let subject = Subject {
        graph: admitted.graph(),
        plan: admitted.plan(),
        names_agents: true,
    };
    assert_eq!(
        outline(subject),
        "work (step, claude a\"]-->b<i>)\nsucceed\n"
    );
    let drawing = mermaid(subject);
    assert!(drawing.contains("work (step, claude a#34;"), "{drawing}");
    assert!(
        !drawing.contains("<i>") && !drawing.contains("-->b"),
        "{drawing}"
    );
}
