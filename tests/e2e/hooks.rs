//! The `setup` and `startup` hooks.

use crate::support::*;

crate::on_both_runners!(
    hooks_prepare_tools_files_and_services,
    a_failing_hook_ends_the_run_before_any_node
);

/// Returns a script that installs a tool named `word`, which prints its own name.
fn install_tool(word: &str) -> String {
    format!(
        "printf '#!/bin/sh\\necho {word}' > $ZEROSHOT_TOOLS/bin/{word}; \
         chmod +x $ZEROSHOT_TOOLS/bin/{word}"
    )
}

fn hooks_prepare_tools_files_and_services(target: Target) {
    let service = "import os, socket
server = socket.create_server(('127.0.0.1', 0))
print(server.getsockname()[1])
if os.fork() == 0:
    os.close(1)
    while True: server.accept()[0].sendall(b'served')";
    let python = if target.is_docker() {
        "python3".into()
    } else {
        tool_path("ZEROSHOT_TEST_PYTHON")
    };
    let environment = json!({
        "setup": format!("test \"$HOOK_TOKEN\" = hook-secret\r\n{}", install_tool("one")),
        "startup": format!("one; {}; $PYTHON -c \"$SERVICE\" > port", install_tool("two")),
        "variables": {
            "SERVICE": service,
            "PYTHON": python,
        },
        "connections": {"registry": ["HOOK_TOKEN"]},
    });
    let check = concat!(
        r#"test -z "$HOOK_TOKEN"; "#,
        r#"echo "$(one) $(two) $(bash -c "head -c 6 < /dev/tcp/127.0.0.1/$(cat port)")" >&2"#,
    );
    let run = Run::of([Node::step("work", check), Node::verifier("review", check)])
        .with("environment", environment)
        .with_param(
            "connections",
            json!({"registry": {"HOOK_TOKEN": "hook-secret"}}),
        );
    assert_eq!(target.succeeds(&run).matches("one two served").count(), 2);
    target.assert_nothing_is_left();
}

fn a_failing_hook_ends_the_run_before_any_node(target: Target) {
    for hook in ["setup", "startup"] {
        let run = Run::script("true").with(
            "environment",
            json!({hook: "echo No space left on device; false; true"}),
        );
        let context = target.fails(&run, "environment_setup_failed");
        assert_contains(&context, &format!("the `{hook}` hook failed"));
        assert_contains(&context, "No space left on device");
    }
    target.assert_nothing_is_left();
}

#[test]
fn a_hook_has_a_deadline() {
    let target = Target::process(&["--hook-timeout", "200ms"]);
    let run = Run::script("true").with("environment", json!({"startup": "sleep 600"}));
    assert_contains(
        target.fails(&run, "environment_setup_failed"),
        "--hook-timeout",
    );
    target.assert_nothing_is_left();
}

#[test]
fn in_docker_setup_runs_as_root_once_unless_it_has_secrets() {
    let target = Target::docker(&[]);
    let images = || {
        command("docker")
            .args([
                "images",
                "zeroshot-setup",
                "--format",
                "{{.Repository}}:{{.Tag}}",
            ])
            .text()
    };
    let setup = format!(
        "id -u > /etc/made-by; {} # {}",
        install_tool("one"),
        uuid::Uuid::new_v4()
    );
    let check =
        "grep -qx 0 /etc/made-by; one >&2; if touch $ZEROSHOT_TOOLS/bin/one; then exit 1; fi";
    let run = |environment: Value| Run::script(check).with("environment", environment);

    let before = images();
    assert_contains(
        target.succeeds(&run(json!({"setup": setup}))),
        "Running the `setup` hook",
    );
    assert_contains(
        target.succeeds(&run(json!({"setup": setup}))),
        "Using the image that this `setup` made",
    );
    // A cached image is tagged with a bare digest, and a private one with its server and run.
    for cached in images()
        .lines()
        .filter(|image| !before.contains(image) && image.matches('-').count() == 1)
    {
        command("docker").args(["rmi", cached]).text();
    }

    let private = run(json!({"setup": setup, "connections": {"registry": ["TOKEN"]}}));
    let private = target
        .submit(&private.with_param("connections", json!({"registry": {"TOKEN": "hook-secret"}})));
    assert_eq!(target.result(&private)["status"], "succeeded");
    assert!(!images().contains(id(&private)));
}
