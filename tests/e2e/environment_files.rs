//! One short file with an `environment`, on a laptop, on a target and as a stored profile.

use std::fs;

use crate::support::git::{ALLOW_DIRECTORIES, Remote};
use crate::support::local_machine::LocalMachine;
use crate::support::*;

const PROFILE: &str = r#"environment:
  startup: mkdir -p cache; echo started > cache/state
  variables: {MODE: ci}
  connections: {registry: [HOOK_TOKEN]}
connections: {service: [SERVICE_TOKEN]}
steps:
  - step: work
    run: echo "[$(cat cache/state || true) $MODE ${#SERVICE_TOKEN}]"
  - {step: other, run: 'test -z "${SERVICE_TOKEN:-}"', connections: {}}
"#;

fn with_profile() -> Remote {
    let remote = Remote::new();
    remote.shell("cd work; mkdir .zeroshot; git remote add origin \"$PWD/../app.git\"");
    fs::write(remote.path("work/.zeroshot/default.yaml"), PROFILE).unwrap();
    remote
}

#[test]
fn a_local_run_applies_the_variables_and_says_what_it_skips() {
    let remote = with_profile();
    let machine = LocalMachine::new(&remote);
    let run = machine
        .cli(&["run", "-d", "Go."])
        .env("SERVICE_TOKEN", "12345")
        .json_run_id();
    let log = machine.log_of_success(&run);
    assert_contains(&log, "[ ci 5]");
    assert_contains(&log, "skips the environment's `startup`");
}

#[test]
fn a_target_runs_the_repositorys_default_unless_it_stores_one() {
    let target = Target::process(&ALLOW_DIRECTORIES);
    let remote = with_profile();
    let log = || {
        let mut submit =
            target.client(&["run", "-d", "Go.", "--repository", &remote.path("app.git")]);
        submit
            .current_dir(remote.path("work"))
            .envs([("SERVICE_TOKEN", "12345"), ("HOOK_TOKEN", "1")]);
        target.log_of_success(&submit.json_run_id())
    };
    assert_contains(log(), "[started ci 5]");

    let file = target.home().join("stored.yaml");
    fs::write(&file, PROFILE.replace("MODE: ci", "MODE: stored")).unwrap();
    target
        .client(&["profile", "set", "team", "--default", "--graph=stored.yaml"])
        .text();
    assert_contains(log(), "[started stored 5]");

    // Whoever reads a profile's text must see the environment that runs.
    let shown = target
        .socket()
        .call("profile/show", &json!({"name": "team"}));
    let other = json!({"name": "team", "scope": "org", "text": shown["text"], "graph": shown["graph"], "runtime": shown["runtime"]});
    assert_contains(
        target.socket().try_call("profile/set", &other).unwrap_err(),
        "does not match",
    );
}

#[test]
fn a_mistake_in_the_environment_or_in_mcp_is_shown_at_its_line() {
    let directory = tempfile::tempdir().unwrap();
    for (text, line, part) in [
        (
            "environment:\n  image: a\n  servces: {}",
            3,
            "did you mean `services`",
        ),
        (
            "environment:\n  dockerfile: ../Dockerfile",
            2,
            "stays inside the repository",
        ),
        (
            "environment:\n  image: a\n  dockerfile: D",
            3,
            "keep one of them",
        ),
        (
            "environment:\n  services:\n    db: {image: a, port: 70000}",
            3,
            "70000",
        ),
        ("mcp:\n  docs: {}", 2, "either a `command`"),
        (
            "mcp: {docs: {url: 'http://a', bearerToken: T}}",
            3,
            "needs T; declare it",
        ),
        ("mcp: {doc: {command: [a]}}", 3, "has no server `docs`"),
    ] {
        let steps = "steps:\n- {step: work, prompt: Work., mcp: [docs]}";
        fs::write(directory.path().join("a.yaml"), format!("{text}\n{steps}")).unwrap();
        let output = target::zeroshot()
            .args(["graph", "check", "a.yaml", "--text"])
            .current_dir(&directory)
            .output()
            .unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_contains(&printed, &format!("a.yaml:{line}:"));
        assert_contains(&printed, part);
    }
}

#[test]
fn with_agent_clis_a_subscription_token_signs_claude_in_on_a_target() {
    let target = Target::with_agent_clis(&[]);
    let model =
        model::Model::serve(json!([{"name": "any", "turns": [{"answer": {"response": null}}]}]));
    let values = json!({"CLAUDE_CODE_OAUTH_TOKEN": model::KEY, "ANTHROPIC_BASE_URL": model.url});
    target.set_connection("anthropic", values);
    target.succeeds(&Run::of([Node::step("work", "").by_agent(
        "claude",
        "anthropic",
        "Work.",
    )]));
    let headers = model.requests("any")[0]["headers"].to_string();
    assert_contains(headers, &format!("Bearer {}", model::KEY));
}

#[test]
fn in_docker_and_without_it_a_path_can_extend_the_inherited_one() {
    for target in [Target::process(&[]), Target::docker(&[])] {
        let variables = json!({"PATH": "/opt/it's:$PATH", "OTHER": "$PATH"});
        let script = r#"ls >&2; echo "$PATH" | grep -q "/opt/it's:/"; test "$OTHER" = '$PATH'"#;
        target.succeeds(&Run::script(script).with("environment", json!({"variables": variables})));
    }
}
