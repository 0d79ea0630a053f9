//! Runs with no target: their controllers, files, profiles and deliveries.

use std::fs;
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::forge::Forge;
use crate::support::git::Remote;
use crate::support::laptop::Laptop;
use crate::support::*;

fn gated() -> Value {
    json!([{"step": "first", "run": "echo once; cat ~/gate; touch made"}, {"command": "check", "run": "test -e made"}])
}

#[test]
fn a_run_outlasts_its_command_and_its_controller_and_leaves_nothing() {
    let remote = Remote::new();
    let laptop = Laptop::at(&remote);
    let (mut following, first) = Daemon::start(&mut laptop.run(gated()));
    let run: Value = serde_json::from_str(&first).unwrap();
    laptop.at_gate(|| {
        kill_process(Pid::from_child(&following.0), Signal::INT).unwrap();
        assert!(following.0.wait().unwrap().success());
        assert_eq!(laptop.cli(&["status", &id(&run)[30..]]).json()["status"]["activeExecutions"][0]["node"], "first");
        kill_process(laptop.controllers()[0], Signal::KILL).unwrap();
        eventually("it is gone", || UnixStream::connect(laptop.folder_of(&run) + "/socket").is_err());
    });
    // Not even a command about this run is needed.
    laptop.cli(&["connection", "list"]).text();
    eventually("it has ended", || {
        remote
            .shell("ls home/.local/state/zeroshot/local/live")
            .is_empty()
    });
    assert_eq!(laptop.log_of_success(&run).matches("once\n").count(), 1);
    eventually("the controller has ended", || {
        laptop.controllers().is_empty()
    });
    assert_eq!(laptop.shell("git status --short"), "?? made");
    assert_eq!(
        remote.shell(&format!(
            "find {}/runs home/.local/state/zeroshot/local/live -mindepth 1",
            laptop.folder_of(&run)
        )),
        ""
    );
    let history = laptop
        .cli(&["api", "run/history"])
        .stdin(piped(&run))
        .json();
    assert_eq!(
        history["events"][3]["change"]["ended"]["ok"]["signals"]["verdict"],
        "accepted"
    );
    assert!(laptop.controllers().is_empty());
}

#[test]
fn a_step_has_the_users_language() {
    let remote = Remote::new();
    let laptop = Laptop::at(&remote);
    let mut run = laptop.run(json!([{"step": "say", "run": "echo in $LANG >&2"}]));
    assert_has(
        laptop.log_of_success(&run.arg("-d").env("LANG", "POSIX").json_run()),
        "in POSIX",
    );
}

#[test]
fn a_busy_folder_is_refused_and_a_worktree_is_not() {
    let remote = Remote::new();
    let laptop = Laptop::at(&remote);
    let keyed = || {
        laptop
            .run(gated())
            .args(["-d", "--submission-key=k"])
            .json_run()
    };
    let (first, quick) = (
        keyed(),
        json!([{"step": "work", "run": "echo apart > greet.sh"}]),
    );
    laptop.at_gate(|| {
        assert_eq!(keyed(), first);
        assert_has(
            laptop
                .run(quick.clone())
                .arg("--submission-key=k")
                .refusal(),
            "with other content",
        );
        laptop.shell("mkdir inner");
        assert_has(
            laptop.run(quick.clone()).arg("--cwd=inner").refusal(),
            id(&first),
        );
        let apart = laptop.run(quick.clone()).arg("--worktree").json_run();
        assert_eq!(
            laptop.shell("git status --short; git worktree list | wc -l"),
            "2"
        );
        assert_has(laptop.cli(&["diff", id(&apart)]).text(), "+apart");
        assert_eq!(
            each(&laptop.cli(&["list"]).json()["runs"], "runId"),
            json!([first["runId"], apart["runId"]])
        );
        assert_eq!(
            each(
                &laptop.cli(&["list", "--state=running"]).json()["runs"],
                "runId"
            ),
            json!([first["runId"]])
        );
        assert_has(
            laptop.cli(&["status", &id(&first)[..3]]).refusal(),
            "fits several runs",
        );
    });
    laptop.log_of_success(&first);
    laptop.run(quick.clone()).text();
    assert_has(
        laptop.run(quick.clone()).arg("--cwd=../home").refusal(),
        "holds Zeroshot's own state",
    );
    fs::write(remote.path("hooks.yaml"), "startup: make").unwrap();
    assert_has(
        laptop
            .run(quick)
            .arg("--environment=../hooks.yaml")
            .refusal(),
        "has no hooks",
    );
    assert_has(
        laptop
            .cli(&["status", "nothing"])
            .env("ZEROSHOT_ERROR_FORMAT", "json")
            .refusal(),
        "run_not_found",
    );
}

#[test]
fn a_runs_file_is_read_on_another_machine_and_never_run_there() {
    let (remote, elsewhere) = (Remote::new(), Remote::new());
    let (laptop, other) = (Laptop::at(&remote), Laptop::at(&elsewhere));
    let run = laptop.start(gated());
    let copy = |names: &str| {
        elsewhere.shell(&format!(
            "rm -f zeroshot.*; cp {}/{names} .; chmod 400 zeroshot.*",
            laptop.folder_of(&run)
        ))
    };
    let read = |verb| other.cli(&[verb, &id(&run)[28..], "--file=../zeroshot.sqlite"]);
    laptop.at_gate(|| {
        copy("zeroshot.sqlite*");
        assert_has(read("logs").text(), "first started");
        assert_has(read("force-stop").refusal(), "can only be read");
    });
    laptop.log_of_success(&run);
    copy("zeroshot.sqlite");
    assert_eq!(read("logs").lines().len(), laptop.log(&run).lines().count());
    assert_has(read("diff").text(), "b/made");
    assert_has(
        other
            .cli(&["list", "--text", "--file=../zeroshot.sqlite"])
            .text(),
        "Greet by name.  succeeded",
    );
    assert_has(
        other.cli(&["list", "--file=greet.sh"]).refusal(),
        "greet.sh is not a run's database",
    );
    assert_eq!(other.shell("git status --short"), "");
}

#[test]
fn connections_and_profiles_are_the_repositorys_or_this_machines() {
    let remote = Remote::new();
    let laptop = Laptop::at(&remote);
    assert_has(
        laptop.cli(&["run", "x"]).refusal(),
        "`zeroshot init` writes one",
    );
    let saved = laptop
        .cli(&["connection", "set", "db", "--json-stdin"])
        .stdin(piped(json!({"DB_KEY": "s3cret-value-4711"})))
        .json();
    assert_eq!(saved["connection"]["scope"], "user");
    let process = |name: &str| {
        json!({"steps": [{"step": name, "run": "echo ${#DB_KEY} $DB_KEY [$OTHER]", "connections": {"db": ["DB_KEY"]}}]}).to_string()
    };
    fs::write(remote.path("mine.json"), process("mine")).unwrap();
    laptop
        .cli(&[
            "profile",
            "set",
            "mine",
            "--graph=../mine.json",
            "--default",
        ])
        .text();
    let log = |more: &[&str]| {
        laptop
            .cli(&["run", "x", "--text"])
            .args(more)
            .env("OTHER", "private")
            .text()
    };
    assert_has(log(&[]), "17 [redacted] []");

    laptop.shell("mkdir .zeroshot deep");
    fs::write(
        remote.path("work/.zeroshot/default.yaml"),
        process("shared"),
    )
    .unwrap();
    assert_has(log(&["--cwd=deep"]), "shared started");
    assert_has(log(&["--profile=mine"]), "mine started");
    assert_has(
        laptop.cli(&["profile", "list", "--text"]).text(),
        "default  repo   yes\nmine     user   elsewhere",
    );
    assert_eq!(remote.shell("grep -rl s3cret-value home || true"), "");

    // A checkout does not choose what a target runs, unless it is asked to.
    let target = Target::process(&[]);
    let there = |more: &[&str]| {
        let mut run = laptop.cli(&[
            "run",
            "x",
            "--text",
            "--no-source",
            "--target",
            &target.origin,
        ]);
        run.args(more)
            .envs([
                ("ZEROSHOT_API_KEY", &*target.admin_key()),
                ("DB_KEY", "sent-value"),
            ])
            .text()
    };
    assert_has(there(&[]), "mine started");
    assert_has(there(&["--profile=repo:default"]), "shared started");
}

#[test]
fn on_gitea_a_pull_request_is_repaired_with_the_users_own_git_login() {
    let forge = Forge::start("gitea");
    let (laptop, authority) = (Laptop::at(&forge.remote), forge.remote.path("ca.pem"));
    laptop.shell(&format!(
        "git remote add origin {}; git config http.sslCAInfo {authority}; 
         git config credential.helper '!printf \"username=writer\\npassword=%s\\n\" $(cat ~/token); :'; echo {} > ../home/token",
        forge.url, forge.token
    ));
    forge.commit(["main", "main"], "echo theirs > greet.sh; touch upstream");
    laptop.shell("git checkout -q main; echo private > notes");
    let steps = json!([{"step": "worker", "run": "echo ours > greet.sh"}, {"command": "check", "run": "test ! -e notes"}, {"deliver": "merge"}]);
    let run = laptop
        .run(json!([{"loop": "change", "rounds": 2, "steps": steps}]))
        .arg("-d")
        .env("ZEROSHOT_CHECK_GRACE", "1s")
        .json_run();
    assert_has(laptop.log_of_success(&run), "delivery: conflict");
    assert_eq!(forge.show("main", "greet.sh"), "ours");
    assert_eq!(
        forge.shell("git ls-tree --name-only FETCH_HEAD"),
        ".gitignore\ngreet.sh\nupstream"
    );
    assert_eq!(
        laptop.shell("cat notes; git rev-parse HEAD"),
        format!("private\n{}", forge.remote.base)
    );
    assert_eq!(
        forge
            .remote
            .shell(&format!("grep -rl {} home/.local || true", forge.token)),
        ""
    );
}

#[test]
fn the_stocks_python_client_runs_a_local_job_through_our_binary() {
    const PROGRAM: &str = r#"
import asyncio, zeroshot as z
async def main():
    runtime = z.UniformRuntime(harness="claude", provider="anthropic", model="m")
    async with z.Client(target=z.LocalTarget(".", state_dir="../state"), preset=z.Preset("single-worker"), runtime=runtime) as client:
        run = await client.submit("Work.")
        (await run.wait()).raise_for_failure()
        print((await run.status()).phase, len(await client.list_runs()), [event.message async for event in run.logs()][-1])
asyncio.run(main())
"#;
    let remote = Remote::new();
    let laptop = Laptop::at(&remote);
    let answer =
        json!({"type": "result", "is_error": false, "structured_output": {"response": null}});
    remote.shell("mkdir bin; touch bin/claude; chmod +x bin/claude");
    fs::write(
        remote.path("bin/claude"),
        format!("#!/bin/sh\ntouch made; echo '{answer}'"),
    )
    .unwrap();
    let mut sdk = python();
    laptop
        .as_user(&mut sdk)
        .args(["-c", PROGRAM])
        .env("PYTHONPATH", tool("ZEROSHOT_TEST_STOCK"));
    sdk.env(
        "PATH",
        format!("{}:{}", remote.path("bin"), std::env::var("PATH").unwrap()),
    );
    assert_eq!(
        sdk.env(
            "ZEROSHOT_PYTHON_NATIVE_BINARY",
            env!("CARGO_BIN_EXE_zeroshot")
        )
        .text(),
        "finished 1 The run succeeded."
    );
    assert_eq!(
        laptop.shell("git status --short; ls ../state"),
        "?? made\nlocal"
    );
}
