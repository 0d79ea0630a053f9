//! A run's limits on tokens, cost and time, and the daily limits of keys and teams.

use crate::support::graph::profile_run;
use crate::support::postgres::Postgres;
use crate::support::*;

#[test]
fn a_run_that_exceeds_a_limit_is_stopped_and_can_be_resumed_with_a_new_limit() {
    let target = fake_agent::target(&[]);
    let scripts = json!({
        "FIRST": "use 60 0.6; answer",
        "SECOND": "use 60 0.6; [ -e gate ] || { mkfifo gate; cat gate; }; answer",
    });
    let run = Run::of([
        fake_agent::node("first", "puppet", "FIRST"),
        fake_agent::node("second", "puppet", "SECOND"),
    ]);
    let run = run.with("environment", json!({"variables": scripts}));
    for (budget, reason, message, raised) in [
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
        assert_contains(&result["context"]["primary"], message);
        target.assert_nothing_is_left();

        let resumed = target.client(&["resume", id(&run), raised]).json_run_id();
        eventually("the gate", || {
            target
                .run_directory(&resumed)
                .join("workspace/gate")
                .exists()
        });
        target.open_gate(&resumed, "");
        assert!(!target.log_of_success(&resumed).contains("first started"));
    }
}

#[test]
fn usage_and_the_time_limit_survive_a_restart() {
    let mut target = fake_agent::target(&[]);
    let run = fake_agent::run(
        "puppet",
        "use 1 0.1; use 2 0.2; mkfifo gate; say 'ready\\n'; cat gate; use 4 0.4; answer",
    );
    let run = target.submit(&run);
    let late = target.submit(
        &fake_agent::run("mute", "say 'ready\\n'; exec sleep 600")
            .with("budget", json!({"time": "4s"})),
    );
    target.logs(&run).until("ready");
    target.logs(&late).until("ready");
    target.kill();
    target.start();
    target.open_gate(&run, "");
    assert_contains(target.log_of_success(&run), "used 7 tokens, for $0.70.");
    assert_eq!(target.result(&late)["reason"], "time_limit");
    let team = &target.client(&["team", "list"]).json()["teams"][0];
    assert_eq!(team["usedToday"], json!({"tokens": 7, "knownCostUsd": 0.7}));
    assert_eq!(
        target.socket().call("run/inspect", &late)["usage"]["costUsd"],
        json!(null)
    );
}

#[test]
fn a_limit_that_cannot_be_measured_is_refused_or_ends_the_run() {
    let target = fake_agent::target(&[]);
    let cost = json!({"costUsd": 1});
    let tokens = json!({"tokens": 100});
    let real = |harness, model| {
        Run::of([Node::step("work", "")
            .by_agent(harness, "gateway", "Work.")
            .with_binding("model", json!(model))])
        .with_param(
            "connections",
            json!({
                "gateway": {"GATEWAY_API_KEY": "unused", "GATEWAY_BASE_URL": "http://127.0.0.1:1"},
            }),
        )
    };
    let mut real_with_fallback = real("claude", "claude-unlisted");
    real_with_fallback.0["submission"]["runtime"]["nodes"]["work"]["fallbacks"] =
        json!([{"harness": "adapter:puppet", "provider": "none", "model": "m"}]);
    let fallback = json!([{"harness": "adapter:counter", "provider": "none", "model": "second"}]);
    for (run, budget, advice) in [
        (
            real("codex", "gpt-unlisted"),
            &cost,
            "add `gpt-unlisted` to the target's `--prices`",
        ),
        (real("claude", "house-model"), &cost, "add `house-model`"),
        (
            Run::of([
                fake_agent::node("work", "puppet", "first").with_binding("fallbacks", fallback)
            ]),
            &cost,
            "add `second`",
        ),
        (real_with_fallback, &cost, "add `claude-unlisted`"),
        (
            fake_agent::run("mute", ""),
            &tokens,
            "does not report what it uses",
        ),
    ] {
        target.socket().assert_refused(
            "run/submit",
            &run.with("budget", budget.clone()).0,
            "run.unsupported",
            advice,
        );
    }
    let priced = Run::of([fake_agent::node("work", "counter", "PRICED")]).with(
        "environment",
        json!({"variables": {"PRICED": "use 1001; answer"}}),
    );
    assert_contains(
        target.fails(&priced.with("budget", cost.clone()), "cost_limit"),
        "$1.00",
    );

    for (script, budget, message) in [
        (
            "use 5; exec sleep 600",
            cost,
            "the cost of `one` is unknown",
        ),
        ("answer", tokens, "`one` did not report"),
    ] {
        let run = Run::of(["one", "two"].map(|name| fake_agent::node(name, "puppet", "ACT")));
        let run = run
            .with("environment", json!({"variables": {"ACT": script}}))
            .with("budget", budget);
        assert_contains(target.fails(&run, "usage_unknown"), message);
    }
}

#[test]
fn a_key_and_a_team_have_daily_limits() {
    assert_daily_limits_are_enforced(fake_agent::target(&[]));
}

#[test]
fn on_postgres_a_key_and_a_team_have_daily_limits() {
    let postgres = Postgres::start();
    assert_daily_limits_are_enforced(fake_agent::target(&["--database", &postgres.url]));
}

fn assert_daily_limits_are_enforced(target: Target) {
    let spend = || fake_agent::run("puppet", "use 60 0.6; answer");
    let mut ci = target.socket_for("ci --scope runs:submit --daily-tokens 100");
    target.log_of_success(&ci.call("run/submit", &spend().0));
    let stopped = ci.call("run/submit", &spend().0);
    assert_contains(
        target.result(&stopped),
        "the key `ci` has used up its daily limit of 100 tokens",
    );
    ci.assert_refused("run/submit", &spend().0, "limit.daily", "midnight UTC");
    target.log_of_success(&ci.call("run/submit", &Run::script("true").0));

    // A run in progress is also stopped when other runs have used up the limit.
    let waiting = target.submit(&fake_agent::run(
        "puppet",
        "mkfifo gate; say 'ready\\n'; cat gate; use 1 0.01; exec sleep 600",
    ));
    target.logs(&waiting).until("ready");
    target
        .client(&["team", "set", "default", "--daily-cost", "1.5"])
        .text();
    let team = target
        .client(&["team", "set", "default", "--daily-tokens", "9000"])
        .json();
    assert_eq!(team["dailyLimit"], json!({"tokens": 9000, "costUsd": 1.5}));
    target.socket().assert_refused(
        "run/submit",
        &fake_agent::run("counter", "").0,
        "run.unsupported",
        "`--prices`",
    );
    assert_contains(
        target.fails(&spend(), "daily_limit"),
        "the team `default` has used up its daily limit of $1.50",
    );
    target.open_gate(&waiting, "");
    assert_eq!(target.result(&waiting)["reason"], "daily_limit");
    target
        .socket()
        .assert_refused("run/resume", &stopped, "limit.daily", "the team `default`");

    target
        .client(&["team", "set", "default", "--no-daily-limit"])
        .text();
    target.log_of_success(&target.client(&["resume", id(&stopped)]).json_run_id());
    assert_contains(
        target.client(&["--text", "team", "list"]).text(),
        "241 tokens, at least $2.41",
    );
}

#[test]
fn a_key_that_is_restricted_to_a_profile_can_only_lower_its_budget() {
    let target = fake_agent::target(&[]);
    let mut run = fake_agent::run("puppet", "use 60; answer");
    run.0["submission"]["runtime"]["budget"] = json!({"tokens": 100});
    target.set_profile("small", &run);
    let mut ci = target.socket_for("ci --scope runs:submit,runs:control --profile small");
    let mut params = profile_run("small");
    params["budget"] = json!({"tokens": 101});
    ci.assert_refused("profile/run", &params, "auth.forbidden", "can only lower");
    params["budget"] = json!({"tokens": 50});
    let mut run = ci.call("profile/run", &params);
    assert_eq!(target.result(&run)["reason"], "token_limit");
    run["budget"] = json!({"tokens": 101});
    ci.assert_refused("run/resume", &run, "auth.forbidden", "can only lower");
}
