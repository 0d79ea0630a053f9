//! The subscriptions `run/watch`, `run/logs` and `run/attach`.

use crate::support::*;

fn params_with(run: &Value, field: &str, value: impl Into<Value>) -> Value {
    let mut params = run.clone();
    params[field] = value.into();
    params
}

fn messages(events: impl Iterator<Item = Value>) -> Vec<String> {
    events
        .map(|event| event["record"]["message"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_log_continues_from_any_cursor_on_either_transport() {
    let target = Target::process(&[]);
    let run = target.submit(&Run::of([
        Node::step("one", "seq 5 >&2"),
        Node::step("two", r"printf 'a\tb\033[0m\377' >&2"),
    ]));
    let whole: Vec<_> = target.logs(&run).collect();
    for (index, event) in whole.iter().enumerate() {
        let rest = messages(whole[index + 1..].iter().cloned());
        assert_eq!(
            messages(target.logs(&params_with(&run, "fromCursor", event["cursor"].clone()))),
            rest
        );
        let path = format!(
            "/runs/{}/logs?from_cursor={}",
            id(&run),
            event["cursor"].as_str().unwrap()
        );
        let body = target
            .http("GET", &path, Some(&target.admin_key()))
            .send()
            .unwrap()
            .text()
            .unwrap();
        let mut frames: Vec<Value> = body
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        assert_eq!(
            frames.pop().unwrap(),
            json!({"type": "closed", "reason": "done"})
        );
        assert_eq!(
            messages(frames.into_iter().map(|frame| frame["event"].clone())),
            rest
        );
    }
    let second = messages(target.logs(&params_with(&run, "execution", "exec-2")));
    assert_eq!(second, ["two started.", "a b\u{fffd}", "two finished."]);
}

#[test]
fn unknown_runs_and_bad_cursors_are_refused() {
    let target = Target::process(&[]);
    let run = target.submit(&Run::script("true"));
    target.result(&run);
    let mut socket = target.socket();
    for method in ["run/status", "run/force", "run/watch", "run/logs"] {
        assert_eq!(
            socket.refusal(method, &json!({"runId": "nope"})).0,
            "NOT_FOUND"
        );
    }
    for cursor in ["junk", "", "v2:-1", "v2:999", "v2:99999999999999999999999"] {
        for method in ["run/watch", "run/logs"] {
            assert_eq!(
                socket
                    .refusal(method, &params_with(&run, "fromCursor", cursor))
                    .0,
                "cursor.invalid"
            );
        }
    }
    assert_eq!(
        socket
            .refusal("run/attach", &params_with(&run, "execution", "exec-1"))
            .0,
        "GONE"
    );
    assert_eq!(
        socket
            .refusal("run/attach", &params_with(&run, "execution", "exec-2"))
            .0,
        "NOT_FOUND"
    );
    assert_eq!(
        socket
            .refusal("run/logs", &params_with(&run, "execution", "exec-2"))
            .0,
        "NOT_FOUND"
    );
}

#[test]
fn attach_is_live_and_a_cancelled_subscription_sends_no_more_events() {
    let target = Target::process(&[]);
    let run = target.submit(&Run::script("mkfifo gate; echo ready >&2; cat gate >&2"));
    let mut cancelled = target.logs(&run);
    let subscription = cancelled.until("ready")["subscriptionId"].take();
    cancelled.send(json!({
        "jsonrpc": "2.0",
        "method": "subscription/cancel",
        "params": {"subscriptionId": subscription},
    }));
    cancelled.call("run/status", &run);

    let attached = target
        .socket()
        .subscribe("run/attach", &params_with(&run, "execution", "exec-1"));
    target.open_gate(&run, "live\n");
    let output = |text| json!({"type": "output", "text": text});
    assert_eq!(
        attached
            .map(|event| event["event"].clone())
            .collect::<Vec<_>>(),
        [
            json!({"type": "working"}),
            output("live"),
            output("work finished."),
            json!({"type": "settled"})
        ]
    );
    target.result(&run);
    assert_eq!(
        cancelled.call("run/status", &run)["status"]["phase"],
        "finished"
    );
}

#[test]
fn subscribers_that_stop_reading_cost_little_and_lose_nothing() {
    const LINES: usize = 4_000;
    let target = Target::process(&[]);
    let flood = format!("seq -f \"%g $(head -c 8000 /dev/zero | tr '\\0' x)\" {LINES} >&2");
    let run = target.submit(&Run::script(&flood));
    let mut stalled: Vec<_> = (0..10).map(|_| target.logs(&run)).collect();
    assert_eq!(target.result(&run)["status"], "succeeded");

    // If the server held the subscribers' backlogs in memory, they would take 320 MB.
    assert!(
        target.memory_kib("RssAnon") < 120_000,
        "{}",
        target.memory_kib("RssAnon")
    );

    let numbers = messages(stalled.pop().unwrap())
        .into_iter()
        .filter_map(|line| line.split(' ').next()?.parse().ok());
    assert_eq!(numbers.collect::<Vec<usize>>(), Vec::from_iter(1..=LINES));
}
