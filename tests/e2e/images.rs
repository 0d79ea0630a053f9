//! A run's own image: named, built from a Dockerfile, or described by a devcontainer.

use crate::support::git::{ALLOW_DIRECTORIES, COMMIT, Remote};
use crate::support::model::Model;
use crate::support::*;

fn agent(harness: &str) -> Node {
    Node::step(harness, "").by_agent(harness, "gateway", "Work.")
}

#[test]
fn in_docker_a_bare_image_is_given_git_and_the_agent_clis() {
    let target = Target::docker(&ALLOW_DIRECTORIES);
    let look = "git log --format=at-%s -1; touch /zeroshot/bundle/bin/x || echo read-$((1+1))-only";
    let turns = json!([{"shell": look}, {"answer": {"response": null}}]);
    let model = Model::serve(json!([{"name": "any", "turns": turns}]));
    let remote = Remote::new();
    let run = Run::of(["claude", "codex", "copilot"].map(agent))
        .with("source", remote.directory_source())
        .with("environment", json!({"image": images::bare()}))
        .with_param("connections", model.as_gateway());
    target.succeeds(&run);
    let mut shown = model.requests("any");
    shown.retain(|request| {
        ["at-start", "read-2-only"]
            .iter()
            .all(|part| request["text"].to_string().contains(part))
    });
    assert_eq!(shown.len(), 3);
    target.assert_nothing_is_left();
}

#[test]
fn in_docker_an_image_in_which_an_agent_cannot_run_is_refused_before_any_node() {
    let target = Target::docker(&[]);
    images::build(
        "zeroshot-test-no-cpp",
        "ARG BASE\nFROM $BASE\nRUN rm /usr/lib/*/libstdc++.so*",
    );
    images::build(
        "zeroshot-test-no-shell",
        "ARG BASE\nFROM $BASE\nRUN rm /bin/sh",
    );
    let model = Model::serve(json!([{"name": "any", "turns": [{"answer": {"response": null}}]}]));
    let run = |image: &str, harness| {
        Run::of([agent("claude"), agent(harness)])
            .with("environment", json!({"image": image}))
            .with_param("connections", model.as_gateway())
    };
    for (image, harness, reason, part) in [
        (
            "zeroshot-test-no-cpp",
            "copilot",
            "agent_unavailable",
            "libstdc++.so.6",
        ),
        (
            "zeroshot-test-no-shell",
            "codex",
            "image_unavailable",
            "`/bin/sh` does not run",
        ),
        (images::bare(), "pi", "agent_unavailable", "Node.js 22.19"),
    ] {
        assert_contains(target.fails(&run(image, harness), reason), part);
    }
    assert_eq!(model.answered_calls(), 0);
    target.assert_nothing_is_left();
}

/// No npm registry is in reach of the tests, so `node` and `npm` are scripts here.
#[test]
fn in_docker_pi_is_installed_with_npm_where_node_is_recent() {
    let target = Target::docker(&[]);
    let setup = r#"ln -s /bin/true /usr/local/bin/node
        echo 'echo "echo pi from $*" > /usr/local/bin/pi; chmod +x /usr/local/bin/pi' > /usr/local/bin/npm
        chmod +x /usr/local/bin/npm"#;
    let run = Run::of([Node::step("stop", "false"), agent("pi")])
        .with("environment", json!({"setup": setup}))
        .with_param(
            "connections",
            json!({"gateway": {"GATEWAY_API_KEY": "k", "GATEWAY_BASE_URL": "http://127.0.0.1:1"}}),
        );
    let log = target.log(&target.submit(&run));
    assert_contains(
        log,
        "pi from install --global --no-audit --no-fund @earendil-works/pi-coding-agent@",
    );
}

#[test]
fn in_docker_a_dockerfile_is_built_once_from_the_base_commit() {
    let target = Target::docker(&ALLOW_DIRECTORIES);
    let mut remote = Remote::with(&format!(
        "mkdir ci; echo one > version; echo private > notes; echo notes > .dockerignore
         printf 'FROM {}\\nCOPY . /built\\n' > ci/Dockerfile",
        images::bare()
    ));
    let run = |remote: &Remote, script| {
        Run::script(script)
            .with("source", remote.directory_source())
            .with("environment", json!({"dockerfile": "./ci/Dockerfile"}))
    };
    let check = "grep -q one /built/version; test ! -e /built/notes; test ! -e /built/.git";
    assert_contains(
        target.succeeds(&run(&remote, check)),
        "Building ci/Dockerfile",
    );
    assert!(!target.succeeds(&run(&remote, check)).contains("Building"));

    let failed = target.submit(&run(
        &remote,
        "test ! -e tried || exit 0; touch tried; echo FROM none > ci/Dockerfile; false",
    ));
    assert_eq!(target.result(&failed)["reason"], "work_failed");
    target.log_of_success(&target.client(&["resume", id(&failed)]).json_run_id());

    remote.shell(&format!(
        "cd work; echo two > version; git add .; {COMMIT} two; git push -q ../app.git main"
    ));
    remote.base = remote.git(&["rev-parse", "main"]);
    target.succeeds(&run(&remote, "grep -q two /built/version"));
}

#[test]
fn in_docker_a_devcontainer_gives_the_image_variables_and_commands() {
    let target = Target::docker(&ALLOW_DIRECTORIES);
    let file = json!({
        "build": {"dockerfile": "Dockerfile", "args": {"BASE": images::bare()}},
        "containerEnv": {"MODE": "theirs", "HOST": "${localEnv:HOME:unset}"},
        "remoteEnv": {"PATH": "${containerEnv:PATH}:/extra"},
        "postCreateCommand": "mkdir -p cache; echo created > cache/log",
        "features": {"ghcr.io/devcontainers/features/node": {}},
    });
    // The label would make a devcontainer privileged, if it were merged in.
    let remote = Remote::with(&format!(
        r#"mkdir .devcontainer; echo '{file}' > .devcontainer/devcontainer.json
           printf 'ARG BASE\nFROM $BASE\nLABEL devcontainer.metadata={{"privileged":true}}\nRUN touch /ours\n' > .devcontainer/Dockerfile"#
    ));
    let environment = json!({
        "devcontainer": ".devcontainer/devcontainer.json",
        "startup": "echo own >> cache/log",
        "variables": {"MODE": "ours"},
    });
    let check = r#"test -e /ours; grep -q 'CapEff:.0*$' /proc/self/status; git status >&2
        echo "$PATH" | grep -q /usr/bin.*:/extra; echo "$MODE $HOST" $(cat cache/log) >&2"#;
    let run = Run::script(check)
        .with("source", remote.directory_source())
        .with("environment", environment);
    let log = target.succeeds(&run);
    assert_contains(&log, "ours unset created own");
    assert_contains(&log, "are ignored: `${localEnv:HOME:unset}`, `features`");
}

#[test]
fn in_docker_a_file_that_would_reach_the_host_fails_the_run_with_its_name_and_line() {
    let target = Target::docker(&ALLOW_DIRECTORIES);
    let remote = Remote::with(&format!(
        r#"printf '{{"image": "a",\n"initializeCommand": "touch x"}}' > host.json
           echo '{{"build": {{"dockerfile": "Dockerfile", "context": "link"}}}}' > link.json
           printf 'FROM {}\nCOPY . /\n' > Dockerfile; ln -s /etc link; ln -s /etc/passwd outside"#,
        images::bare()
    ));
    for (key, path, part) in [
        (
            "devcontainer",
            "host.json",
            "host.json:2: `initializeCommand` would act on the host",
        ),
        (
            "devcontainer",
            "link.json",
            "`link` is not a directory of the repository",
        ),
        ("dockerfile", "outside", "outside is empty or missing"),
    ] {
        let run = Run::script("true")
            .with("source", remote.directory_source())
            .with("environment", json!({key: path}));
        assert_contains(target.fails(&run, "environment_setup_failed"), part);
    }
}

#[test]
fn in_docker_a_team_gets_only_its_allowed_images_and_none_that_a_run_has_made() {
    let target = Target::docker(&ALLOW_DIRECTORIES);
    let with = |environment| Run::script("true").with("environment", environment);
    target.succeeds(&with(json!({"setup": "touch /private"})));
    let pattern = format!("zeroshot-setup:{}-*", target.server_id());
    let made = command("docker")
        .args(["images", &pattern, "--format", "{{.Repository}}:{{.Tag}}"])
        .text();
    assert_contains(
        target.fails(&with(json!({"image": made})), "image_unavailable"),
        "made for another run",
    );

    target
        .client(&[
            "team",
            "set",
            "default",
            "--images",
            "python,ghcr.io/team/*",
        ])
        .text();
    let bare = images::bare();
    for environment in [
        json!({"image": bare}),
        json!({"services": {"db": {"image": bare, "port": 1}}}),
    ] {
        let error = target
            .socket()
            .try_call("run/submit", &with(environment).0)
            .unwrap_err();
        assert_contains(error, "may not use the image");
    }
    let remote = Remote::with(&format!("echo FROM {bare} > Dockerfile"));
    let built = with(json!({"dockerfile": "Dockerfile"})).with("source", remote.directory_source());
    assert_contains(
        target.fails(&built, "environment_setup_failed"),
        "Dockerfile: this team may not use",
    );
    target.succeeds(&Run::script("true"));
}
