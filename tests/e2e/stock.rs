//! Compatibility with the stock, the released Zeroshot 10.19.1. Its unchanged CLI and Python SDK
//! drive our target, and they refuse any unknown field in a reply.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::git::{LOGIN, Remote, stored_login};
use crate::support::{self, *};

/// A fake Claude Code, which is needed because the released client does not support script nodes.
const AGENT: &str = r#"#!/bin/sh
say() { printf '{"type":"stream_event","event":%s}\n' "$1"; }
say '{"type":"content_block_delta","delta":{"text":"two\nlines"}}'; say '{"type":"content_block_stop"}'
case $(cat) in *Idle*) sleep 600;; *Crash*) seq -s ' ' 9000 >&2; exit 3;; esac
echo '{"type":"result","is_error":false,"structured_output":{"response":null},"usage":{"input_tokens":5}}'
"#;

const PROGRAM: &str = r#"
import asyncio, sys, zeroshot as z
async def main():
    target = z.DirectTarget(sys.argv[1]) if sys.argv[1] else z.HostedTarget("box")
    runtime = z.UniformRuntime(harness="claude", provider="anthropic", model="m")
    async with z.Client(target=target, preset=z.Preset("single-worker"), runtime=runtime) as client:
        source = {"source_connection": "git", "branch": "main", "revision": sys.argv[2]}
        (await client.run("Work.", **source)).raise_for_failure()
        print(len(await client.list_runs()))
asyncio.run(main())
"#;

#[test]
fn with_a_key() {
    exercise_released_clients(true);
}

#[test]
fn without_keys() {
    exercise_released_clients(false);
}

/// The released CLI delivers only to github.com, so the test submits that CLI's graphs itself.
#[test]
fn its_graphs_are_merged_and_post_their_comments() {
    let forge = forge::Forge::start("github");
    let target = forge.target(&[]);
    let run = |arguments: &[&str], input: Value, nodes: Value| {
        let mut show = command(tool_path("ZEROSHOT_TEST_STOCK").join("zeroshot/_bin/zeroshot"));
        let graph = show
            .env("HOME", target.home())
            .args(["template", "show"])
            .args(arguments)
            .json();
        let plan = json!({"harness": "claude", "provider": "anthropic", "nodes": nodes});
        let run = Run::of([])
            .with("graph", graph)
            .with("runtime", plan)
            .with("initialInput", input);
        let run = target.submit(&forge.with_repository(run));
        target.log_of_success(&run);
        target.result(&run)["output"].take()
    };
    let answering =
        |answer: Value| json!({"kind": "script", "command": ["printf", "%s", answer.to_string()]});
    let accepting = |output| {
        answering(json!({
            "output": output,
            "signals": {"verdict": "accepted"},
            "diagnostic": {"message": ""},
        }))
    };
    let deliver = |kind| json!({"kind": kind, "connections": {"github": ["GH_TOKEN"]}});

    let input = json!({
        "url": forge.open(None, "Greet", ""),
        "context": {"title": "Greet", "body": "", "reviewScope": {}},
    });
    let nodes = json!({
        "reviewer": answering(json!({"body": "Sound."})),
        "deliver": deliver("comment_delivery"),
    });
    run(&["issue-review"], input, nodes);
    assert_contains(&forge.comments()[0], "Sound.");

    let nodes = json!({
        "worker": {"kind": "script", "command": ["touch", "new"]},
        "acceptance": accepting(json!({"title": "Add a file", "description": ""})),
        "code": accepting(Value::Null),
        "deliver": deliver("git_delivery"),
    });
    let output = run(
        &["software-change", "--ship"],
        json!({"task": "Add it.", "issueNumber": "1"}),
        nodes,
    );
    assert_eq!(output["mergeRevision"], forge.tip("main"));
    forge.assert_no_violations(&["close 1"]);
}

fn exercise_released_clients(has_keys: bool) {
    let remote = Remote::new();
    let (_server, url) = remote.over_https();
    remote.shell(&format!("mkdir bin; cd work; git remote add origin {url}"));
    fs::write(remote.path("bin/claude"), AGENT).unwrap();
    fs::set_permissions(remote.path("bin/claude"), fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", remote.path("bin"), std::env::var("PATH").unwrap());
    let authority = remote.path("ca.pem");
    let serve = [
        &["--runner", "process", "--git-ca", &authority][..],
        if has_keys { &[] } else { &["--no-auth"] },
    ]
    .concat();
    let target = Target::serve(&serve, &[("PATH", &path)]);

    let package = tool_path("ZEROSHOT_TEST_STOCK");
    let as_user = |mut program: Command| {
        program
            .current_dir(remote.path("work"))
            .env("HOME", target.home())
            .env("PYTHONPATH", &package);
        program.envs([
            ("ANTHROPIC_API_KEY", "dummy-key"),
            ("GIT_USERNAME", LOGIN[0]),
            ("GIT_PASSWORD", LOGIN[1]),
        ]);
        program.envs(has_keys.then(|| ("ZEROSHOT_API_KEY", target.admin_key())));
        program
    };
    let stock = |arguments: &[&str]| {
        let mut stock = as_user(command(package.join("zeroshot/_bin/zeroshot")));
        stock.args(arguments);
        stock
    };
    let on_box = |arguments: &[&str]| stock(&[arguments, &["--target", "box"]].concat());
    let launch = |instructions: &str| {
        let run = Run::of([Node::step("work", "").by_agent("claude", "anthropic", instructions)]);
        let source = [
            "--source-connection",
            "git",
            "--branch",
            "main",
            "--revision",
            &remote.base,
        ];
        let mut launch = stock(&[]);
        launch
            .args(run.arguments(target.home()))
            .args(source)
            .args(["--target", "box"]);
        launch
    };

    // The released CLI shares `targets.json` with our CLI, in both directions.
    stock(&["target", "add", "box", "--url", &target.origin])
        .args((!has_keys).then_some("--direct"))
        .text();
    assert_contains(target.cli(&["target", "list"]).text(), r#""name":"box""#);
    stock(&["list", "--target", "local"]).text();

    let events = launch("Work.").lines();
    let id = events[1]["runId"].as_str().unwrap();
    assert_eq!(
        events.last().unwrap()["status"]["metadata"]["tokenUsage"]["inputTokens"],
        5
    );
    assert_contains(on_box(&["logs", id]).text(), r#""message":"lines""#);
    assert_contains(launch("Crash.").refusal(), "exited with status 3");

    let failed = on_box(&["list"]).json()["runs"][1].take();
    let checkpoint = on_box(&["checkpoints", support::id(&failed)]).json()["checkpoints"][0].take();
    let second = on_box(&["resume", support::id(&failed)]).json_run_id();
    assert_contains(target.result(&second), "exited with status 3");
    let from = [
        "--from-checkpoint",
        checkpoint["checkpointId"].as_str().unwrap(),
    ];
    let third = on_box(&["resume", support::id(&second)])
        .args(from)
        .json_run_id();
    assert_contains(target.result(&third), "exited with status 3");
    assert_eq!(
        on_box(&["status", support::id(&second)]).json()["workspaceRecovery"]["successorRunId"],
        third["runId"]
    );
    assert_eq!(
        on_box(&["discard-workspace", support::id(&third)]).json()["discarded"],
        true
    );

    let idle = launch("Idle.").arg("-d").json();
    let id = idle["runId"].as_str().unwrap();
    target.logs(&idle).until("lines");
    let (mut attach, first) = Daemon::start(&mut on_box(&["attach", id, "exec-1"]));
    assert_contains(first, "working");
    assert_eq!(
        on_box(&["status", id]).json()["status"]["activeExecutions"][0]["node"],
        "work"
    );
    assert_eq!(
        on_box(&["force-stop", id]).json()["status"]["terminalResult"]["reason"],
        "force_stopped"
    );
    assert!(attach.0.wait().unwrap().success());
    // One run with a source that the released CLI would refuse must not break its whole list.
    let mut unusual_source = remote.source(&url);
    unusual_source["branch"] = json!("café");
    target.submit(&Run::of([]).with("source", unusual_source));
    assert_eq!(
        on_box(&["list"]).json()["runs"].as_array().unwrap().len(),
        6
    );
    assert_contains(
        on_box(&["status", &uuid::Uuid::now_v7().to_string()])
            .env("ZEROSHOT_ERROR_FORMAT", "json")
            .refusal(),
        "run_not_found",
    );

    let mut sdk = as_user(python());
    sdk.args([
        "-c",
        PROGRAM,
        if has_keys { "" } else { &target.origin },
        &remote.base,
    ]);
    assert_eq!(sdk.text(), "7");

    if has_keys {
        let source = [
            "--source-connection",
            "git",
            "--branch",
            "main",
            "--revision",
            &remote.base,
        ];
        exercise_connections_and_profiles(on_box, &target, &source, &url);
    }
}

fn exercise_connections_and_profiles(
    on_box: impl Fn(&[&str]) -> Command,
    target: &Target,
    source: &[&str],
    url: &str,
) {
    let model = json!({"ANTHROPIC_API_KEY": "stored-key"});
    for (key, values) in [("anthropic", model), ("git", stored_login(url))] {
        let set = on_box(&["connection", "set", key, "--json-stdin"])
            .stdin(stdin_from(values))
            .json();
        assert_eq!(set["connection"]["scope"], "org");
    }
    assert_eq!(
        field_values(
            &on_box(&["connection", "list"]).json()["connections"],
            "key"
        ),
        json!(["anthropic", "git"])
    );

    let run = Run::of([Node::step("work", "").by_agent("claude", "anthropic", "Work.")]);
    let files = run.arguments(target.home());
    on_box(&["profile", "set", "work"])
        .args(&files[3..7])
        .text();
    assert_eq!(
        on_box(&["profile", "default", "work"]).json()["name"],
        "work"
    );
    assert_eq!(
        on_box(&["profile", "list"]).json()["profiles"][0]["isDefault"],
        true
    );
    target.set_profile(
        "hooked",
        &run.with("environment", json!({"startup": "echo from the profile"})),
    );
    assert_eq!(
        on_box(&["profile", "show", "hooked"]).json()["name"],
        "hooked"
    );
    let without_secrets = |extra_flags: &[&str]| {
        let mut run = on_box(&["run", "--title", "t"]);
        run.args(&files[7..]).args(source).args(extra_flags);
        for secret in ["ANTHROPIC_API_KEY", "GIT_USERNAME", "GIT_PASSWORD"] {
            run.env_remove(secret);
        }
        target.log_of_success(&run.json_run_id())
    };
    assert!(!without_secrets(&[]).contains("from the profile"));
    assert_contains(
        without_secrets(&["--profile", "hooked"]),
        "from the profile",
    );
    // The released CLI sends the secrets in its environment, but the stored connection takes
    // precedence.
    let mut with_stray_password = on_box(&["run", "--title", "t"]);
    with_stray_password
        .args(&files[7..])
        .args(source)
        .env("GIT_PASSWORD", "wrong");
    target.log_of_success(&with_stray_password.json_run_id());

    assert_eq!(on_box(&["profile", "default"]).json()["name"], Value::Null);
    assert_eq!(
        on_box(&["profile", "remove", "hooked"]).json()["deleted"],
        true
    );
    assert_eq!(
        on_box(&["connection", "delete", "git"]).json()["deleted"],
        true
    );
}
