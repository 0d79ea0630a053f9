//! Secrets stay out of logs, answers, snapshots and pushes.

use crate::support::git::{ALLOW_DIRECTORIES, Remote};
use crate::support::graph::string_record;
use crate::support::model::Model;
use crate::support::*;

crate::on_both_runners!(
    a_secret_reaches_only_its_node_and_no_record,
    a_change_that_holds_a_secret_is_in_no_snapshot,
);

const TOKEN: &str = "tok_7Hq2/Vx9+Lm4Zr8Kd1Wb6";

fn step_with_token(name: &str, script: &str) -> Node {
    Node::step(name, script).with_connections(json!({"deploy": ["TOKEN"]}))
}

fn with_token(run: Run) -> Run {
    run.with_param("connections", json!({"deploy": {"TOKEN": TOKEN}}))
}

/// Returns the content of every object in the run's repository, including unreachable ones.
fn objects(target: &Target, run: &Value) -> String {
    let mut git = command("git");
    git.arg("--git-dir")
        .arg(target.storage().join("snapshots").join(id(run)));
    let output = git
        .args(["cat-file", "--batch", "--batch-all-objects"])
        .output()
        .unwrap();
    String::from_utf8_lossy(&output.stdout).into()
}

fn a_secret_reaches_only_its_node_and_no_record(target: Target) {
    let secret = "s3cr3t 'of' the $(deploy) b0t";
    let leak = concat!(
        r#"test "${#TOKEN}" = 29; echo "is $TOKEN" >&2; printf %s "$TOKEN" | base64 >&2; "#,
        r#"echo "{\"note\": \"$TOKEN\"}""#,
    );
    let declared = json!({"deploy": ["TOKEN"]});
    let run = Run::of([
        Node::step("holder", leak)
            .with("output", string_record("note"))
            .with_connections(declared.clone()),
        Node::step("other", r#"test -z "$TOKEN$UNDECLARED""#),
        Node::step("dying", r#"echo "bad token $TOKEN" >&2; exit 3"#).with_connections(declared),
    ]);
    let run = target.submit(&run.with_param(
        "connections",
        json!({"deploy": {"TOKEN": secret, "UNDECLARED": "x"}}),
    ));
    assert_contains(target.log(&run), "is [redacted]\n[redacted]=\n");
    assert_contains(target.result(&run), "status 3. bad token [redacted]");
    target.assert_not_stored("s3cr3t");
}

fn a_change_that_holds_a_secret_is_in_no_snapshot(target: Target) {
    let leak = r#"echo sound-work > fine; mkdir -p "by/$TOKEN"; echo sound-work > "by/$TOKEN/name"
        echo "key=$TOKEN" >> old; ln -s "$TOKEN" link
        { head -c 65530 /dev/zero; echo "$TOKEN"; } > binary; echo "  $TOKEN" | base64 -w 9 > wrapped
        echo ignored > .gitignore; echo "$TOKEN" > ignored"#;
    let nodes = [
        Node::step("before", "echo old-work > old"),
        step_with_token("leak", leak),
    ];
    let run = target.submit(&with_token(Run::of(nodes)));
    assert_contains(
        target.result(&run),
        "malformed: a file with a secret is not kept, and `binary` holds TOKEN, \
         `by/[redacted]/name` \
         holds TOKEN, `link` holds TOKEN, `old` holds TOKEN, `wrapped` holds TOKEN. Take",
    );
    let objects = objects(&target, &run);
    assert!(objects.contains("sound-work") && objects.contains("old-work"));
    assert!(
        !objects.contains("tok_7Hq2")
            && !objects.contains("Lm4Zr8")
            && !objects.contains("wrapped")
    );
    target.assert_not_stored("Lm4Zr8");
}

#[test]
fn in_docker_a_writer_is_asked_to_take_a_secret_out_and_the_push_has_none() {
    let turns = json!([
        {"shell": "echo \"key = $TOKEN\" > app.conf; echo done > work"},
        {"answer": {"response": null}},
        {"shell": "echo 'key = from the environment' > app.conf"},
        {"answer": {"response": null}},
    ]);
    let model = Model::serve(json!([{"name": "work", "turns": turns}]));
    let remote = Remote::new();
    let run = Run::of([
        Node::step("work", "")
            .by_agent("claude", "gateway", "Set it up.")
            .with_connections(json!({"deploy": ["TOKEN"]})),
        Node::push(),
    ]);
    let mut connections = model.as_gateway();
    connections["deploy"] = json!({"TOKEN": TOKEN});
    let run = run
        .with("source", remote.directory_source())
        .with_param("connections", connections);
    Target::docker(&ALLOW_DIRECTORIES).succeeds(&run);
    assert_contains(&model.requests("work")[2]["text"], "`app.conf` holds TOKEN");
    let history = remote.git(&["log", "--all", "--patch"]);
    assert!(history.contains("+key = from the environment") && !history.contains(TOKEN));
}

#[test]
fn a_value_that_the_source_has_already_may_be_written_again() {
    let remote = Remote::with(&format!("echo {TOKEN} > example"));
    let run = Run::of([step_with_token(
        "work",
        "mv example sample; echo $TOKEN > more",
    )]);
    Target::process(&ALLOW_DIRECTORIES)
        .succeeds(&with_token(run).with("source", remote.directory_source()));
}

#[test]
fn a_startup_hook_must_keep_its_secrets_out_of_the_work() {
    let run = |startup| {
        let environment = json!({"startup": startup, "connections": {"deploy": ["TOKEN"]}});
        with_token(Run::script("test -s .npmrc").with("environment", environment))
    };
    let target = Target::process(&[]);
    let failure = target.fails(&run("echo $TOKEN > .npmrc"), "environment_setup_failed");
    assert_contains(failure, "`.npmrc` holds TOKEN. Have Git ignore the file");
    target.succeeds(&run("echo $TOKEN > .npmrc; echo .npmrc > .gitignore"));
    target.assert_not_stored("Lm4Zr8");
}

#[test]
fn the_servers_own_environment_reaches_no_node_or_hook() {
    let target = Target::serve(
        &["--runner", "process"],
        &[("ANTHROPIC_API_KEY", "the-servers-own")],
    );
    let run = Run::script("env >&2").with("environment", json!({"setup": "env", "startup": "env"}));
    let log = target.succeeds(&run);
    assert_eq!(
        (
            log.matches("\nZEROSHOT_TOOLS=").count(),
            log.contains("the-servers-own")
        ),
        (3, false)
    );
}
