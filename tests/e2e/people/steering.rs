//! `zeroshot steer`, and `zeroshot diff` while a run is going.

use super::*;
use crate::support::postgres::Postgres;

const WORDS: &str = "Say \"hi\",\nand not 'hello'.";
const HOLD_ONCE: &str = "echo $CALL >> work; [ $CALL != 1 ] || hold";

locally_and_on_a_target!(
    words_interrupt_the_worker_once_and_its_edits_are_kept,
    words_that_no_worker_would_get_are_refused,
);

fn words_interrupt_the_worker_once_and_its_edits_are_kept(mut rig: Rig) {
    rig.set_scripts(HOLD_ONCE, "");
    let run = rig.start(reviewed([]));
    rig.wait_for_hold("work-1");
    assert!(rig.diff(&run).ends_with("\n+1"));

    rig.restart();
    let steer = || rig.cli(&["steer", id(&run), WORDS]).json()["isRepeat"].take();
    assert_eq!([steer(), steer()], [false, true]);
    rig.succeeds(&run);
    assert_eq!(steer(), true);

    assert!(rig.diff(&run).ends_with("\n+1\n+2"));
    for call in ["work-2", "review-1"] {
        assert_eq!(rig.prompt(call).matches(WORDS).count(), 1, "{call}");
    }
}

fn words_that_no_worker_would_get_are_refused(rig: Rig) {
    rig.set_scripts(APPEND, "hold");
    let run = rig.start(reviewed([]));
    rig.wait_for_hold("review-1");
    let refusal = || rig.cli(&["steer", id(&run), WORDS]).refusal();
    assert_contains(refusal(), "no worker is running");
    assert_contains(
        rig.cli(&["continue", id(&run), WORDS]).refusal(),
        "the run has not finished",
    );

    rig.cli(&["force-stop", id(&run)]).text();
    rig.result(&run);
    assert_contains(refusal(), "give the words to `zeroshot continue`");
    if rig.target.is_some() {
        let audit = rig.cli(&["audit", "--text"]).text();
        let mut entries = audit.lines().filter(|line| line.contains("run/steer"));
        assert!(
            entries.all(|line| line.contains("run.not_waiting")),
            "{audit}"
        );
    }
}

#[test]
fn words_reach_an_agent_that_is_choosing_a_route() {
    let remote = Remote::new();
    let rig = Rig::local(&remote);
    let choose = r#"answer='{"response": {"output": null, "signals": {"answer": "large"}, "diagnostic": null}}'"#;
    rig.set_scripts(APPEND, &format!("[ $CALL != 1 ] || hold; {choose}"));
    let size = json!({"ask": "size", "prompt": "Judge it.", "answers": ["small", "large"]});
    let run = rig.start(json!([size, {"step": "worker", "prompt": "Write it."}]));
    rig.wait_for_hold("review-1");
    rig.cli(&["steer", id(&run), WORDS]).text();
    rig.succeeds(&run);
    assert_contains(rig.prompt("review-2"), WORDS);
}

#[test]
fn a_queued_run_takes_words_and_only_some_keys_may_give_them() {
    let remote = Remote::new();
    let rig = Rig::with_target(&remote, &["--max-runs=1"]);
    let target = rig.target();
    let blocking = target.submit(&Run::of([Node::idle("work")]));
    assert_contains(
        rig.cli(&["steer", id(&blocking), WORDS]).refusal(),
        "has no agent",
    );
    let run = rig.start(reviewed([]));

    let steer = |flags| rig.cli_with_key(&target.key_for(flags), &["steer", id(&run), WORDS]);
    assert_contains(
        steer("bo --scope runs:read,runs:submit").refusal(),
        "runs:control",
    );
    let key = target.key_for(&format!("cy {MEMBER}"));
    let repeats = ["Use tabs.", "Use spaces.", "Use tabs.", "Use tabs."]
        .map(|words| rig.cli_with_key(&key, &["steer", id(&run), words]).json()["isRepeat"].take());
    assert_eq!(repeats, [false, false, false, true]);
    let too_long = json!({"runId": id(&run), "words": "x".repeat(33 << 10)});
    assert_contains(target.socket().refusal("run/steer", &too_long).1, "32 KiB");

    let is_taken = (1..=8).map(|number| {
        let words = json!({"runId": id(&run), "words": number.to_string().repeat(32 << 10)});
        target.socket().try_call("run/steer", &words).is_ok()
    });
    assert_eq!(
        Vec::from_iter(is_taken),
        [true, true, true, true, true, true, true, false]
    );

    target.socket().call("run/force", &blocking);
    rig.succeeds(&run);
    let prompt = rig.prompt("work-1");
    assert_contains(&prompt, "## Steering from cy");
    assert!(
        prompt.rfind("Use tabs.") > prompt.rfind("Use spaces."),
        "{prompt}"
    );
    assert!(!rig.was_called("work-2"));
    let audit = rig.cli(&["audit", "--text"]).text();
    assert!(
        audit
            .lines()
            .any(|line| line.contains("run/steer") && line.contains("cy")),
        "{audit}"
    );
}

#[test]
fn words_are_recorded_without_the_runs_secrets() {
    let remote = Remote::new();
    let rig = Rig::with_target(&remote, &[]);
    rig.set_scripts(HOLD_ONCE, "");
    let run = rig.start(reviewed([]));
    rig.wait_for_hold("work-1");
    rig.cli(&["steer", id(&run), &format!("Use {}.", model::KEY)])
        .text();
    rig.succeeds(&run);
    let next = rig.go_on("continue", &run, &format!("Again, use {}.", model::KEY));
    rig.succeeds(&next);
    assert_contains(rig.prompt("work-2"), "Use [redacted].");
    assert_contains(rig.prompt("work-3"), "Again, use [redacted].");
    rig.target().assert_not_stored(model::KEY);
}

#[test]
fn any_server_of_a_postgres_cluster_takes_words_and_verdicts() {
    let postgres = Postgres::start();
    let remote = Remote::new();
    let rig = Rig::with_target(&remote, &["--database", &postgres.url]);
    rig.set_scripts(HOLD_ONCE, "");
    let run = rig.start(reviewed([json!({"approve": "release", "self": true})]));
    rig.wait_for_hold("work-1");

    // This server has joined later, so it does not have the run.
    let other = rig.target().peer();
    assert!(other.client(&["diff", id(&run)]).text().ends_with("\n+1"));
    other.client(&["steer", id(&run), WORDS]).text();
    let [item] = rig.wait_for_inbox();
    assert_eq!(other.client(&["inbox"]).json()["items"], json!([item]));
    assert!(
        other
            .client(&["diff", id(&run)])
            .text()
            .ends_with("\n+1\n+2")
    );
    other.client(&["approve", id(&run)]).text();
    rig.succeeds(&run);

    let delivery = other
        .client(&["deliver", id(&run), "--push", "-d"])
        .json_run_id();
    let branch = rig.succeeds(&delivery)["headBranch"].take();
    assert_eq!(
        remote.git(&["show", &format!("{}:work", text(&branch))]),
        "1\n2"
    );
}
