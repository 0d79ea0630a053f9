//! A run's limits, and the daily ones of keys and teams.

use crate::support::graph::profile_run;
use crate::support::postgres::Postgres;
use crate::support::*;

#[test]
fn a_run_that_passes_a_limit_is_stopped_and_can_be_resumed_with_another() {
    let target = puppet::target(&[]);
    let scripts = json!({"FIRST": "use 60 0.6; answer", "SECOND": "use 60 0.6; [ -e gate ] || { mkfifo gate; cat gate; }; answer"});
    let run = Run::of([
        puppet::node("first", "puppet", "FIRST"),
        puppet::node("second", "puppet", "SECOND"),
    ]);
    let run = run.with("environment", json!({"variables": scripts}));
    for (budget, reason, words, raised) in [
        (
            json!({"tokens": 100}),
            "token_limit",
            "has used 120 tokens, and its limit is 100",
            "--max-tokens=60",
        ),
        (
            json!({"costUsd": 1}),
            "cost_limit",
            "has cost $1.20, and its limit is $1.00",
            "--max-cost=0.6",
        ),
        (
            json!({"time": "3s"}),
            "time_limit",
            "has reached its time limit of 3s",
            "--max-time=1h",
        ),
    ] {
        let mut run = run.clone().with("submissionKey", json!(reason));
        run.0["submission"]["runtime"]["budget"] = budget;
        let run = target.submit(&run);
        let result = target.result(&run);
        assert_eq!(result["reason"], reason, "{}", target.log(&run));
        assert_has(&result["context"]["primary"], words);
        target.assert_nothing_is_left();

        let resumed = target.local(&["resume", id(&run), raised]).json_run();
        eventually("the gate", || {
            target.folder_of(&resumed).join("workspace/gate").exists()
        });
        target.open_gate(&resumed, "");
        assert!(!target.log_of_success(&resumed).contains("first started"));
    }
}

#[test]
fn usage_and_the_time_limit_outlast_a_restart() {
    let mut target = puppet::target(&[]);
    let run = puppet::run(
        "puppet",
        "use 1 0.1; use 2 0.2; mkfifo gate; say 'ready\\n'; cat gate; use 4 0.4; answer",
    );
    let run = target.submit(&run);
    let late = target.submit(
        &puppet::run("mute", "say 'ready\\n'; exec sleep 600")
            .with("budget", json!({"time": "4s"})),
    );
    target.logs(&run).until("ready");
    target.logs(&late).until("ready");
    target.kill();
    target.start();
    target.open_gate(&run, "");
    assert_has(target.log_of_success(&run), "used 7 tokens, for $0.70.");
    assert_eq!(target.result(&late)["reason"], "time_limit");
    let team = &target.local(&["team", "list"]).json()["teams"][0];
    assert_eq!(team["usedToday"], json!({"tokens": 7, "knownCostUsd": 0.7}));
    assert_eq!(
        target.socket().call("run/inspect", &late)["usage"]["costUsd"],
        json!(null)
    );
}

#[test]
fn a_limit_that_cannot_be_measured_is_refused_or_ends_the_run() {
    let target = puppet::target(&[]);
    let (cost, tokens) = (json!({"costUsd": 1}), json!({"tokens": 100}));
    let real = |harness, model| {
        Run::of([Node::step("work", "").by_agent(harness, "gateway", "Work.").bound("model", json!(model))])
            .sending("connections", json!({"gateway": {"GATEWAY_API_KEY": "unused", "GATEWAY_BASE_URL": "http://127.0.0.1:1"}}))
    };
    let mut real_with_fallback = real("claude", "claude-sonnet-4-6");
    real_with_fallback.0["submission"]["runtime"]["nodes"]["work"]["fallbacks"] =
        json!([{"harness": "adapter:puppet", "provider": "none", "model": "m"}]);
    let fallback = json!([{"harness": "adapter:counter", "provider": "none", "model": "second"}]);
    for (run, budget, advice) in [
        (
            real("codex", "gpt-5.5"),
            &cost,
            "add `gpt-5.5` to the target's `--prices`",
        ),
        (real("claude", "house-model"), &cost, "add `house-model`"),
        (
            Run::of([puppet::node("work", "puppet", "first").bound("fallbacks", fallback)]),
            &cost,
            "add `second`",
        ),
        (real_with_fallback, &cost, "add `claude-sonnet-4-6`"),
        (
            puppet::run("mute", ""),
            &tokens,
            "does not report what it uses",
        ),
    ] {
        target.socket().refuses(
            "run/submit",
            &run.with("budget", budget.clone()).0,
            "run.unsupported",
            advice,
        );
    }
    let priced = Run::of([puppet::node("work", "counter", "PRICED")]).with(
        "environment",
        json!({"variables": {"PRICED": "use 1001; answer"}}),
    );
    assert_has(
        target.fails(&priced.with("budget", cost.clone()), "cost_limit"),
        "$1.00",
    );

    for (script, budget, words) in [
        (
            "use 5; exec sleep 600",
            cost,
            "the cost of `one` is unknown",
        ),
        ("answer", tokens, "`one` did not report"),
    ] {
        let run = Run::of(["one", "two"].map(|name| puppet::node(name, "puppet", "ACT")));
        let run = run
            .with("environment", json!({"variables": {"ACT": script}}))
            .with("budget", budget);
        assert_has(target.fails(&run, "usage_unknown"), words);
    }
}

#[test]
fn a_key_and_a_team_have_daily_limits() {
    daily_limits_hold(puppet::target(&[]));
}

#[test]
fn on_postgres_a_key_and_a_team_have_daily_limits() {
    let postgres = Postgres::start();
    daily_limits_hold(puppet::target(&["--database", &postgres.url]));
}

fn daily_limits_hold(target: Target) {
    let spend = || puppet::run("puppet", "use 60 0.6; answer");
    let mut ci = target.socket_for("ci --scope runs:submit --daily-tokens 100");
    target.log_of_success(&ci.call("run/submit", &spend().0));
    let stopped = ci.call("run/submit", &spend().0);
    assert_has(
        target.result(&stopped),
        "the key `ci` has used up its daily limit of 100 tokens",
    );
    ci.refuses("run/submit", &spend().0, "limit.daily", "midnight UTC");
    target.log_of_success(&ci.call("run/submit", &Run::script("true").0));

    // One that is under way meets the limit that others have used up.
    let waiting = target.submit(&puppet::run(
        "puppet",
        "mkfifo gate; say 'ready\\n'; cat gate; use 1 0.01; exec sleep 600",
    ));
    target.logs(&waiting).until("ready");
    target
        .local(&["team", "set", "default", "--daily-cost", "1.5"])
        .text();
    let team = target
        .local(&["team", "set", "default", "--daily-tokens", "9000"])
        .json();
    assert_eq!(team["dailyLimit"], json!({"tokens": 9000, "costUsd": 1.5}));
    target.socket().refuses(
        "run/submit",
        &puppet::run("counter", "").0,
        "run.unsupported",
        "`--prices`",
    );
    assert_has(
        target.fails(&spend(), "daily_limit"),
        "the team `default` has used up its daily limit of $1.50",
    );
    target.open_gate(&waiting, "");
    assert_eq!(target.result(&waiting)["reason"], "daily_limit");
    target
        .socket()
        .refuses("run/resume", &stopped, "limit.daily", "the team `default`");

    target
        .local(&["team", "set", "default", "--no-daily-limit"])
        .text();
    target.log_of_success(&target.local(&["resume", id(&stopped)]).json_run());
    assert_has(
        target.local(&["--text", "team", "list"]).text(),
        "241 tokens, at least $2.41",
    );
}

#[test]
fn a_key_that_is_held_to_a_profile_can_only_lower_its_budget() {
    let target = puppet::target(&[]);
    let mut run = puppet::run("puppet", "use 60; answer");
    run.0["submission"]["runtime"]["budget"] = json!({"tokens": 100});
    target.set_profile("small", &run);
    let mut ci = target.socket_for("ci --scope runs:submit,runs:control --profile small");
    let mut asked = profile_run("small");
    asked["budget"] = json!({"tokens": 101});
    ci.refuses("profile/run", &asked, "auth.forbidden", "can only lower");
    asked["budget"] = json!({"tokens": 50});
    let mut run = ci.call("profile/run", &asked);
    assert_eq!(target.result(&run)["reason"], "token_limit");
    run["budget"] = json!({"tokens": 101});
    ci.refuses("run/resume", &run, "auth.forbidden", "can only lower");
}
