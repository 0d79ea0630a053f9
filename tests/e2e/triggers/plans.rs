//! Merge plans: sets of runs that merge in order.

use zeroshot_protocol::time::{DateTime, Timestamp};

use super::*;

crate::on_forges!([gitea]: a_plans_runs_merge_in_order);

/// Starts a target whose profile `ship` runs its task as a script, and merges the result.
fn start(forge: &Forge) -> Target {
    let target = forge.target_with_token(&[]);
    let script = r#"eval "$(sed 's/.*"task": *"\([^"]*\)".*/\1/')""#;
    let steps = json!([
        {"step": "work", "run": script, "reads": ["task"]},
        {"command": "check", "run": "true"},
        {"deliver": "merge"},
    ]);
    target.store_steps(
        "ship",
        json!([{"loop": "change", "rounds": 2, "steps": steps}]),
    );
    target
}

/// Writes a manifest, and returns its path. Each run is a name, a script and its needs.
fn manifest(forge: &Forge, seconds: u64, runs: &[(&str, &str, &[&str])]) -> String {
    let runs = runs
        .iter()
        .map(|(name, script, needs)| (*name, json!({"input": {"task": script}, "needs": needs})));
    let manifest = json!({
        "schema": "zeroshot.merge-plan/v1",
        "title": "Release",
        "source": {"repository": forge.url, "branch": "main"},
        "profile": "org:ship",
        "expiresAt": DateTime(Timestamp::now().plus(Duration::from_secs(seconds))),
        "runs": Value::from_iter(runs),
    });
    let path = forge.remote.path("plan.json");
    std::fs::write(&path, manifest.to_string()).unwrap();
    path
}

fn states(plan: &Value) -> Value {
    json!([plan["state"], field_values(&plan["runs"], "state")])
}

fn a_plans_runs_merge_in_order(forge: Forge) {
    let target = start(&forge);
    let runs = [
        ("api", "echo 1 > api", &[][..]),
        ("a-client", "cat api > client", &["api"]),
    ];
    let file = manifest(&forge, 3600, &runs);
    assert_eq!(
        target.cli(&["plan", "validate", &file]).json(),
        json!({"valid": true})
    );
    let submit = || target.client(&["plan", "submit", &file, "--submission-key=release"]);
    let snapshots = submit().lines();
    let (first, last) = (&snapshots[0], snapshots.last().unwrap());
    assert_eq!(
        field_values(&first["runs"], "name"),
        json!(["api", "a-client"])
    );
    let blocked = &first["runs"][1];
    assert_eq!(
        json!([blocked["state"], blocked["sourceRevision"]]),
        json!(["blocked", null])
    );
    assert_eq!(
        states(last),
        json!(["succeeded", ["succeeded", "succeeded"]])
    );
    assert_eq!(
        last["runs"][1]["sourceRevision"],
        forge.shell("git fetch -q $URL main; git rev-parse FETCH_HEAD^")
    );
    assert_eq!(forge.show("main", "client"), "1");
    assert_eq!((&submit().json(), target.run_count()), (last, 2));
}

#[test]
fn a_plan_is_submitted_whole_or_not_at_all() {
    let forge = Forge::start("github");
    let target = start(&forge);
    let submit = |file: &str| target.client(&["plan", "submit", file, "-d"]).refusal();
    let cycle = manifest(
        &forge,
        3600,
        &[
            ("a", "true", &["b"]),
            ("b", "true", &["a"]),
            ("c", "true", &[]),
        ],
    );
    assert_contains(submit(&cycle), "`a` needs `b` needs `a`");
    assert_contains(
        submit(&manifest(&forge, 8 * 86400, &[("a", "true", &[])])),
        "next seven days",
    );

    let file = manifest(&forge, 3600, &[("a", "true", &[]), ("b", "WRONG", &["a"])]);
    target
        .client(&["team", "set", "default", "--max-queued=1"])
        .text();
    assert_contains(submit(&file), "limit of 1 queued runs");
    let wrong_input = std::fs::read_to_string(&file)
        .unwrap()
        .replace(r#""WRONG""#, "7");
    std::fs::write(&file, wrong_input).unwrap();
    assert_contains(submit(&file), "in the run `b`");
    target.store_script("ship", "true");
    assert_contains(submit(&file), "exactly one delivery, which merges");
    assert_eq!(target.run_count(), 0);
    assert_eq!(
        target.client(&["plan", "list"]).json(),
        json!({"plans": []})
    );
}

#[test]
fn a_plan_fails_expires_or_is_stopped() {
    let forge = Forge::start("github");
    let target = start(&forge);
    let submit = |seconds, script| {
        let file = manifest(
            &forge,
            seconds,
            &[("a", script, &[]), ("b", "true", &["a"])],
        );
        target.client(&["plan", "submit", &file, "-d"]).json()["planId"].take()
    };
    let plan = |command, id: &Value| target.client(&["plan", command, text(id)]);

    let stopped = submit(3600, "sleep 600");
    target.set_profile("other", &Run::of([]));
    let mut outsider = target.socket_for("eve --scope runs:read --profile other");
    outsider.assert_refused(
        "plan/status",
        &json!({"planId": stopped}),
        "NOT_FOUND",
        "no plan",
    );
    assert_eq!(
        states(&plan("force-stop", &stopped).json()),
        json!(["cancelled", ["cancelled", "cancelled"]])
    );

    let failed = submit(3600, "exit 1");
    assert_contains(plan("watch", &failed).refusal(), "the plan ended as failed");
    assert_eq!(
        plan("status", &failed).json()["runs"][1]["errorCode"],
        "dependency_failed"
    );

    target
        .client(&["team", "set", "default", "--max-running=0"])
        .text();
    let expired = submit(4, "true");
    plan("watch", &expired).refusal();
    assert_eq!(
        states(&plan("status", &expired).json()),
        json!(["expired", ["expired", "expired"]])
    );
    let listed = target.client(&["plan", "list"]).json()["plans"].take();
    assert_eq!(
        field_values(&listed, "planId"),
        json!([expired, failed, stopped])
    );
}

#[test]
fn the_stock_submits_reads_and_stops_a_plan() {
    let forge = Forge::start("github");
    let target = forge.target_with_token(&[]);
    target
        .client(&["team", "set", "default", "--max-running=0"])
        .text();
    let stock = |arguments: &[&str]| {
        let mut stock = command(tool_path("ZEROSHOT_TEST_STOCK").join("zeroshot/_bin/zeroshot"));
        stock
            .args(arguments)
            .env("HOME", forge.remote.path(""))
            .env("ZEROSHOT_API_KEY", target.admin_key());
        stock
    };
    let runtime = forge.remote.path("runtime.json");
    std::fs::write(
        &runtime,
        r#"{"harness": "claude", "provider": "anthropic", "model": "m"}"#,
    )
    .unwrap();
    target.set_connection("anthropic", json!({"ANTHROPIC_API_KEY": model::KEY}));
    stock(&["target", "add", "box", "--url", &target.origin]).text();
    let profile = [
        "profile",
        "set",
        "ship",
        "--template=software-change",
        "--ship",
        "--scope=org",
    ];
    stock(&profile)
        .args(["--uniform-runtime-config", &runtime, "--target=box"])
        .text();

    let file = manifest(
        &forge,
        3600,
        &[("a", "First.", &[]), ("b", "Second.", &["a"])],
    );
    let submitted = stock(&[
        "plan",
        "submit",
        &file,
        "--target=box",
        "--submission-key=k",
        "-d",
    ])
    .json();
    let plan =
        |command| stock(&["plan", command, text(&submitted["planId"]), "--target=box"]).json();
    assert_eq!(
        states(&plan("status")),
        json!(["queued", ["queued", "blocked"]])
    );
    assert_eq!(plan("force-stop")["state"], "cancelled");
}
