//! Reports on what runs have cost.

use super::*;
use crate::support::fake_agent;

/// Runs a fake agent under the name of a model, and waits for its end.
fn work(target: &Target, key: &str, adapter: &str, model: &str, script: &str) {
    let run = Run::of([fake_agent::node("work", adapter, model)]);
    let run = run.with(
        "environment",
        json!({"variables": {model: format!("{script}; answer")}}),
    );
    let mut socket = target.socket_with(key).unwrap();
    let run = socket.call("run/submit", &run.0);
    let last = socket.subscribe("run/watch", &run).last().unwrap();
    assert_eq!(
        last["status"]["terminalResult"]["status"], "succeeded",
        "{last}"
    );
}

fn rows(mut spend: Command) -> Value {
    let rows = spend.json()["rows"].take();
    let short = |row: &Value| json!([row["name"], row["costUsd"], row["unpricedTokens"]]);
    rows.as_array().unwrap().iter().map(short).collect()
}

#[test]
fn spend_is_reported_and_survives_a_backup() {
    assert_spend_is_reported(&[]);
}

#[test]
fn spend_is_reported_on_postgres_and_survives_a_backup() {
    assert_spend_is_reported(&["--database", &Postgres::start().url]);
}

fn assert_spend_is_reported(flags: &[&str]) {
    let target = fake_agent::target(flags);
    let ada = target.key_for("ada --scope runs:submit,runs:read");
    let formula = target.key_for("=1+1;@x --scope runs:submit,runs:read --team web");
    work(&target, &ada, "puppet", "PRICED", "use 1000 9");
    work(&target, &ada, "puppet", "o3", "use 1000 0.5");
    work(&target, &ada, "counter", "o3", "use 1000000");
    work(&target, &formula, "counter", "UNKNOWN", "use 77");
    // The operator's price comes first, then the agent's figure, and then the list price.
    let by_model = json!([["o3", 2.5, 0], ["PRICED", 1.0, 0], ["UNKNOWN", null, 77]]);
    assert_eq!(rows(target.admin("spend --by model")), by_model);
    assert_eq!(
        rows(target.admin("spend --by team")),
        json!([["default", 3.5, 0], ["web", null, 77]])
    );
    assert_eq!(
        rows(target.as_user(&ada, "spend --by repository")),
        json!([["", 3.5, 0]])
    );
    assert_eq!(
        rows(target.admin("spend --since 2020-01-01 --until 2020-12-31")),
        json!([])
    );
    let by_default = target.admin("spend --until 2020-12-30").json();
    assert_eq!(by_default["firstDay"], "2020-12-01");
    assert_contains(
        target.admin("spend --text").text(),
        "$3.50, and 77 tokens without a price",
    );
    assert_contains(
        target.admin("spend --csv").text(),
        "\n\"'=1+1;'@x\",\"web\",\"false\",77,\"\",0,77",
    );

    let restricted = target.key_for("bob --scope runs:read --repository acme/app");
    assert_eq!(rows(target.as_user(&restricted, "spend")), json!([]));
    target.admin("user remove ada").text();
    work(
        &target,
        &target.key_for("ada --scope runs:submit,runs:read"),
        "puppet",
        "ACT",
        "use 1 0.25",
    );
    let users = target.admin("spend --team default").json()["rows"].take();
    assert_eq!(
        [
            field_values(&users, "costUsd"),
            field_values(&users, "isRemoved")
        ],
        [json!([3.5, 0.25]), json!([true, null])]
    );

    let backup = target.home().join("backup").display().to_string();
    target.admin_command(&["target", "backup", &backup]).text();
    let mut restored = Target::unstarted(&["--runner=process"], &[]);
    for file in ["master.key", "admin.key"] {
        std::fs::copy(target.storage().join(file), restored.storage().join(file)).unwrap();
    }
    restored.cli(&["target", "restore", &backup]).text();
    restored.start();
    assert_eq!(restored.admin("spend --team default").json()["rows"], users);
}

#[test]
fn a_cost_limit_works_with_a_list_price_alone() {
    let target = fake_agent::target(&[]);
    let run = Run::of([fake_agent::node("work", "counter", "o3")])
        .with(
            "environment",
            json!({"variables": {"o3": "use 1000000; sleep 60"}}),
        )
        .with("budget", json!({"costUsd": 1}));
    target.fails(&run, "cost_limit");
}
