//! Metrics and traces.

use super::*;
use crate::support::fake_agent;
use crate::support::receiver::Receiver;

fn metrics(target: &Target) -> String {
    target
        .http("GET", "/metrics", Some(&target.admin_key()))
        .send()
        .unwrap()
        .text()
        .unwrap()
}

#[test]
fn counters_start_at_zero_and_follow_runs() {
    let target = fake_agent::target(&[]);
    let series = [
        ("runs_finished_total{state=\"succeeded\"}", "0", "1"),
        ("runs_finished_total{state=\"failed\"}", "0", "0"),
        ("executions_ended_total{ending=\"ok\"}", "0", "1"),
        ("tokens_total{kind=\"input\"}", "0", "5"),
        ("cost_usd_total{team=\"default\"}", "0.0", "0.25"),
        ("deliveries_total{outcome=\"merged\"}", "0", "0"),
        ("refusals_total{code=\"auth.invalid\"}", "0", "0"),
        ("queue_wait_seconds_count", "0", "1"),
        ("run_duration_seconds_count", "0", "1"),
    ];
    for (name, before, _) in series {
        assert_contains(metrics(&target), &format!("\nzeroshot_{name} {before}\n"));
    }
    target.succeeds(&fake_agent::run("puppet", "use 5 0.25; answer"));
    for (name, _, after) in series {
        eventually(name, || {
            metrics(&target).contains(&format!("\nzeroshot_{name} {after}\n"))
        });
    }
}

#[test]
fn a_trace_has_a_span_for_the_run_and_each_node_and_is_sent_again_after_a_failure() {
    let collector = Receiver::start("503 Unavailable");
    let endpoint = format!("--otlp-endpoint=http://{}/", collector.address);
    let target = fake_agent::target(&[&endpoint, "--otlp-header=x-key=a=b"]);
    let nodes = [
        fake_agent::node("write", "puppet", "ACT"),
        Node::step("test", "echo private; false"),
    ];
    let run = Run::of(nodes).with(
        "environment",
        json!({"variables": {"ACT": "use 5 0.25; answer"}}),
    );
    let run = target.submit(&run);
    let first = collector.request(1);
    collector.answer_with("200 OK");
    assert_eq!(collector.request(2).body, first.body);
    assert!(!first.body.contains("private"));
    assert_eq!(first.headers["x-key"], "a=b");

    let spans = first.json()["resourceSpans"][0]["scopeSpans"][0]["spans"].take();
    assert_eq!(
        field_values(&spans, "name"),
        json!(["run", "queue", "write", "test"])
    );
    assert_eq!(spans[0]["traceId"], id(&run).replace('-', ""));
    let root = &spans[0]["spanId"];
    assert_eq!(
        field_values(&spans, "parentSpanId"),
        json!(["", root, root, root])
    );
    assert_eq!(
        [
            &spans[0]["status"]["code"],
            &spans[2]["status"]["code"],
            &spans[3]["status"]["code"]
        ],
        [&json!(2), &Value::Null, &json!(2)]
    );
    assert_contains(
        &spans[2]["attributes"],
        r#"{"key":"zeroshot.cost_usd","value":{"doubleValue":0.25}}"#,
    );
}
