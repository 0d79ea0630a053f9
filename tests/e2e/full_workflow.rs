//! The full workflow, from a task to a reviewed and delivered change, with real Docker, Git and
//! agent CLIs. Only the model is scripted.

use std::fs;

use crate::support::forge::Forge;
use crate::support::git::{LOGIN, Remote};
use crate::support::model::{self, Model};
use crate::support::postgres::Postgres;
use crate::support::*;

const COMMAND: &str = "sh greet.sh Ada >&2; sh greet.sh Ada | grep Ada";
const FINDING: &str = "Rejected. 1. greet.sh ignores its argument.";

#[test]
fn claude_code_in_docker_on_sqlite() {
    run_workflow(
        json!({"harness": "claude", "provider": "gateway", "model": "claude-sonnet-4-6"}),
        &[],
    );
}

#[test]
fn codex_in_docker_on_postgres() {
    let postgres = Postgres::start();
    run_workflow(
        json!({"harness": "codex", "provider": "gateway", "model": "gpt-5.5"}),
        &["--database", &postgres.url],
    );
}

#[test]
fn claude_code_in_docker_opens_a_pull_request_on_gitea_across_a_server_kill() {
    let mut rules = model_rules();
    let repair = &mut rules[3]["turns"][2]["shell"];
    *repair = format!(
        "mkfifo gate; cat gate; rm gate; {}",
        repair.as_str().unwrap()
    )
    .into();
    let model = Model::serve(rules);
    let forge = Forge::start("gitea");
    let mut target =
        Target::docker(&["--git-ca", &forge.remote.path("ca.pem"), "--check-grace=1s"]);
    let plan = json!({"harness": "claude", "provider": "gateway", "model": "claude-sonnet-4-6"});
    fs::write(forge.remote.path("plan.json"), plan.to_string()).unwrap();
    let run = target
        .client(&[
            "run",
            "Greet the user by name.",
            "--template=software-change",
            "--pr",
            "-d",
        ])
        .args(["--repository", &forge.url, "--source-connection=git"])
        .args(["--uniform-runtime-config", &forge.remote.path("plan.json")])
        .envs([
            ("GATEWAY_API_KEY", model::KEY),
            ("GATEWAY_BASE_URL", &model.url),
        ])
        .envs([("GIT_USERNAME", "writer"), ("GIT_PASSWORD", &forge.token)])
        .env("GIT_SSL_CAINFO", forge.remote.path("ca.pem"))
        .json_run_id();

    // Kill the server in the middle of the repair, and let the repair end while it is down.
    let gate = target.run_directory(&run).join("workspace/gate");
    eventually("the worker is repairing", || gate.exists());
    target.kill();
    target.open_gate(&run, "");
    eventually("the repair is made", || !gate.exists());
    target.start();

    let log = target.log_of_success(&run);
    assert_eq!(log.matches("verdict: rejected").count(), 1, "{log}");
    assert_eq!(model.requests("worker").len(), 4, "{log}");
    assert_eq!(
        field_values(&forge.pull_requests().into(), "title"),
        json!(["Greet by name"])
    );
    assert_eq!(
        forge.show(&format!("zeroshot/{}", id(&run)), "greet.sh"),
        "echo hello, $1"
    );
    assert_eq!(
        forge.shell("git diff --name-only main FETCH_HEAD"),
        "greet.sh"
    );
    target.assert_nothing_is_left();
}

/// Returns the model's rules: the code reviewer rejects the worker's first attempt, and accepts its
/// repair.
fn model_rules() -> Value {
    let review = |output: &Value, verdict: &str, message: &str| {
        let diagnostic = json!({
            "message": message,
            "reproduce": Vec::from_iter((verdict == "rejected").then_some(COMMAND)),
        });
        let answer =
            json!({"output": output, "signals": {"verdict": verdict}, "diagnostic": diagnostic});
        // Each reviewer runs the work, and then edits its own copy.
        // A container is known by its namespace, whose number a later one may reuse, and its start.
        let try_it = "container=$(readlink /proc/self/ns/pid)$(stat -c %z /proc/1); \
                      echo \"saw $(sh greet.sh Ada) on $container\"; git diff --cached --stat; \
                      echo spoilt > greet.sh";
        json!([{"shell": try_it}, {"answer": {"response": answer}}])
    };
    let summary = json!({"title": "Greet by name", "description": "The greeting takes a name."});
    let done = json!({"answer": {"response": null}});
    json!([
        {
            "name": "acceptance",
            "match": "You are the acceptance reviewer",
            "turns": review(&summary, "accepted", "Accepted."),
        },
        {
            "name": "code",
            "match": "You are the code reviewer",
            "times": 1,
            "turns": review(&json!(null), "rejected", FINDING),
        },
        {
            "name": "code",
            "match": "You are the code reviewer",
            "turns": review(&json!(null), "accepted", "Accepted."),
        },
        {"name": "worker", "times": 1, "turns": [
            {
                "shell": "echo 'echo hello, you' > greet.sh; \
                          echo PLANTED | tee CLAUDE.md > AGENTS.md; env | grep GATEWAY",
            },
            done,
            {"shell": "echo 'echo hello, $1' > greet.sh; rm CLAUDE.md AGENTS.md"},
            done,
        ]},
    ])
}

fn run_workflow(plan: Value, serve: &[&str]) {
    let remote = Remote::new();
    let model = Model::serve(model_rules());
    let (_git_server, url) = remote.over_https();
    let flags = [
        "--allow-server-host=127.0.0.1",
        "--git-ca",
        &remote.path("ca.pem"),
    ];
    let target = Target::docker(&[&flags, serve].concat());
    let key = target.create_key("runs:submit,runs:read", &[]);
    let key = key["key"].as_str().unwrap();

    // CI has its key, its secrets and nothing else.
    let ci = tempfile::tempdir().unwrap();
    fs::write(ci.path().join("plan.json"), plan.to_string()).unwrap();
    fs::write(
        ci.path().join("input.json"),
        json!({"task": "Greet the user by name."}).to_string(),
    )
    .unwrap();
    let in_ci = |line: &str| {
        let mut cli = target::zeroshot();
        cli.args(line.split_whitespace())
            .current_dir(ci.path())
            .env("HOME", ci.path());
        cli.envs([
            ("ZEROSHOT_API_KEY", key),
            ("GATEWAY_API_KEY", model::KEY),
            ("GATEWAY_BASE_URL", &model.url),
        ]);
        cli.envs([
            ("GIT_USERNAME", LOGIN[0]),
            ("GIT_PASSWORD", LOGIN[1]),
            ("GIT_SSL_CAINFO", &remote.path("ca.pem")),
        ]);
        cli
    };
    in_ci(&format!("target add box --url {}", target.origin)).text();
    let run = in_ci(&format!(
        "run --target box --title greet --template software-change --push --input input.json -d
         --uniform-runtime-config plan.json --repository {url} --source-connection git"
    ))
    .json();

    // A second client drops its connection after every third event, and continues from its cursor.
    let follow = |method: &str| {
        let mut seen = Vec::<Value>::new();
        let mut params = run.clone();
        loop {
            let batch: Vec<_> = target
                .socket_with(key)
                .unwrap()
                .subscribe(method, &params)
                .take(3)
                .collect();
            let Some(last) = batch.last() else {
                return seen;
            };
            params["fromCursor"] = last["cursor"].clone();
            seen.extend(batch);
        }
    };
    let (logs, statuses) = std::thread::scope(|threads| {
        let statuses = threads.spawn(|| follow("run/watch"));
        (follow("run/logs"), statuses.join().unwrap())
    });
    let contents = |events: &[Value]| -> Vec<_> {
        events
            .iter()
            .map(|event| json!([event["cursor"], event["record"], event["status"]]))
            .collect()
    };
    assert_eq!(
        contents(&logs),
        contents(&target.logs(&run).collect::<Vec<_>>())
    );
    assert_eq!(
        contents(&statuses),
        contents(
            &target
                .socket()
                .subscribe("run/watch", &run)
                .collect::<Vec<_>>()
        )
    );

    // The run's branch has the reviewed tree, and none of the reviewers' edits.
    let log = target.log(&run);
    let finished = &statuses.last().unwrap()["status"];
    let receipt = &finished["terminalResult"]["output"];
    let branch = format!("zeroshot/{}", id(&run));
    assert_eq!(receipt["headBranch"], branch, "{log}");
    assert_eq!(receipt["headRevision"], remote.git(&["rev-parse", &branch]));
    assert_eq!(
        remote.git(&["log", "--format=%s", &branch]),
        "Greet by name\nstart"
    );
    assert_eq!(
        remote.git(&["diff", "--name-only", "main", &branch]),
        "greet.sh"
    );
    assert_eq!(
        remote.git(&["show", &format!("{branch}:greet.sh")]),
        "echo hello, $1"
    );
    assert_eq!(remote.git(&["rev-parse", "main"]), remote.base);

    // The receipt verifies against the template, once `--endpoint` names the gateway.
    for (file, line) in [
        ("receipt.json", format!("receipt show {}", id(&run))),
        ("key.pem", "receipt key".into()),
    ] {
        fs::write(
            ci.path().join(file),
            in_ci(&format!("{line} --target box")).text(),
        )
        .unwrap();
    }
    let verify = format!(
        "receipt verify receipt.json --key key.pem --cwd {} --commit {branch} --base main
         --template software-change --push --uniform-runtime-config plan.json",
        remote.path("app.git")
    );
    assert_contains(in_ci(&verify).refusal(), "which no `--endpoint` names");
    let verified = in_ci(&format!("{verify} --endpoint {}", model.url)).json();
    assert_eq!(
        verified["receipt"]["approvedBy"],
        json!(["acceptance", "code"])
    );
    assert_eq!(
        verified["receipt"]["verdicts"][1]["agent"]["model"],
        plan["model"]
    );

    // Two reviewers ran side by side, twice, each in a container and a copy of its own.
    let is_review = |event: &&Value| {
        event["status"]["activeExecutions"]
            .as_array()
            .is_some_and(|active| active.len() == 2)
    };
    assert_eq!(statuses.iter().filter(is_review).count(), 2);
    let observations: Vec<_> = log
        .lines()
        .filter_map(|line| line.strip_prefix("saw ")?.split_once(" on "))
        .collect();
    let seen: Vec<_> = observations.iter().map(|(greeting, _)| *greeting).collect();
    assert_eq!(
        seen,
        ["hello, you", "hello, you", "hello, Ada", "hello, Ada"],
        "{log}"
    );
    assert_eq!(
        observations
            .iter()
            .map(|(_, host)| host)
            .collect::<std::collections::HashSet<_>>()
            .len(),
        4
    );
    assert_contains(&log, "3 files changed");
    for request in [model.requests("acceptance"), model.requests("code")].concat() {
        assert!(!request["text"].as_str().unwrap().contains("PLANTED"));
    }

    // The worker repaired in its existing conversation, and received the finding with the output of
    // the reviewer's command.
    let worker = model.requests("worker");
    assert_eq!(worker.len(), 4);
    assert_contains(&worker[2]["text"], FINDING);
    assert_contains(
        worker[2]["text"].as_str().unwrap(),
        "The end of its stderr:\nhello, you",
    );
    assert_contains(
        model.requests("code")[2]["text"].as_str().unwrap(),
        &format!("It failed then, and passes now:\n$ {COMMAND}"),
    );

    // The scripted model bills 100 input and 20 output tokens for each of the 12 requests.
    let usage = &finished["metadata"]["tokenUsage"];
    assert_eq!(
        json!([
            usage["inputTokens"],
            usage["outputTokens"],
            usage["complete"]
        ]),
        json!([1200, 240, true])
    );

    // The agent has printed a placeholder, and no key that had to be masked.
    assert_contains(&log, "\nGATEWAY_API_KEY=");
    assert!(!log.contains("GATEWAY_API_KEY=[redacted]"), "{log}");
    for secret in [model::KEY, LOGIN[1], key] {
        assert!(!log.contains(secret));
        target.assert_not_stored(secret);
    }
    target.assert_nothing_is_left();
}
