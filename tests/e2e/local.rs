//! Local runs, which need no target: their controllers, files, profiles and deliveries.

use std::fs;
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::forge::Forge;
use crate::support::git::Remote;
use crate::support::local_machine::LocalMachine;
use crate::support::*;

fn gated_steps() -> Value {
    json!([
        {"step": "first", "run": "echo once; cat ~/gate; touch made"},
        {"command": "check", "run": "test -e made"},
    ])
}

#[test]
fn a_run_survives_its_command_and_its_controller_and_leaves_nothing_behind() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    let (mut following, first) = Daemon::start(&mut machine.run(gated_steps()));
    let run: Value = serde_json::from_str(&first).unwrap();
    machine.at_gate(|| {
        kill_process(Pid::from_child(&following.0), Signal::INT).unwrap();
        assert!(following.0.wait().unwrap().success());
        let status = machine.cli(&["status", &id(&run)[30..]]).json();
        assert_eq!(status["status"]["activeExecutions"][0]["node"], "first");
        kill_process(machine.controllers()[0], Signal::KILL).unwrap();
        eventually("it is gone", || {
            UnixStream::connect(machine.run_directory(&run) + "/socket").is_err()
        });
    });
    // Any command restarts the controller, even one that is not about this run.
    machine.cli(&["connection", "list"]).text();
    eventually("it has ended", || {
        remote
            .shell("ls home/.local/state/zeroshot/local/live")
            .is_empty()
    });
    assert_eq!(machine.log_of_success(&run).matches("once\n").count(), 1);
    eventually("the controller has ended", || {
        machine.controllers().is_empty()
    });
    assert_eq!(machine.shell("git status --short"), "?? made");
    assert_eq!(
        remote.shell(&format!(
            "find {}/runs home/.local/state/zeroshot/local/live -mindepth 1",
            machine.run_directory(&run)
        )),
        ""
    );
    let history = machine
        .cli(&["api", "run/history"])
        .stdin(stdin_from(&run))
        .json();
    assert_eq!(
        history["events"][3]["change"]["ended"]["ok"]["signals"]["verdict"],
        "accepted"
    );
    assert!(machine.controllers().is_empty());
}

#[test]
fn a_step_has_the_users_language() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    let mut run = machine.run(json!([{"step": "say", "run": "echo in $LANG >&2"}]));
    assert_contains(
        machine.log_of_success(&run.arg("-d").env("LANG", "POSIX").json_run_id()),
        "in POSIX",
    );
}

#[test]
fn a_busy_directory_is_refused_and_a_worktree_is_not() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    let keyed = || {
        machine
            .run(gated_steps())
            .args(["-d", "--submission-key=k"])
            .json_run_id()
    };
    let first = keyed();
    let quick = json!([{"step": "work", "run": "echo apart > greet.sh"}]);
    machine.at_gate(|| {
        assert_eq!(keyed(), first);
        assert_contains(
            machine
                .run(quick.clone())
                .arg("--submission-key=k")
                .refusal(),
            "with other content",
        );
        machine.shell("mkdir inner");
        assert_contains(
            machine.run(quick.clone()).arg("--cwd=inner").refusal(),
            id(&first),
        );
        let in_worktree = machine.run(quick.clone()).arg("--worktree").json_run_id();
        assert_eq!(
            machine.shell("git status --short; git worktree list | wc -l"),
            "2"
        );
        assert_contains(machine.cli(&["diff", id(&in_worktree)]).text(), "+apart");
        assert_eq!(
            field_values(&machine.cli(&["list"]).json()["runs"], "runId"),
            json!([first["runId"], in_worktree["runId"]])
        );
        assert_eq!(
            field_values(
                &machine.cli(&["list", "--state=running"]).json()["runs"],
                "runId"
            ),
            json!([first["runId"]])
        );
        assert_contains(
            machine.cli(&["status", &id(&first)[..3]]).refusal(),
            "fits several runs",
        );
    });
    machine.log_of_success(&first);
    machine.run(quick.clone()).text();
    assert_contains(
        machine.run(quick).arg("--cwd=../home").refusal(),
        "holds Zeroshot's own state",
    );
    assert_contains(
        machine
            .cli(&["status", "nothing"])
            .env("ZEROSHOT_ERROR_FORMAT", "json")
            .refusal(),
        "run_not_found",
    );
}

#[test]
fn a_runs_file_is_read_on_another_machine_and_never_run_there() {
    let remote = Remote::new();
    let elsewhere = Remote::new();
    let machine = LocalMachine::new(&remote);
    let other = LocalMachine::new(&elsewhere);
    let run = machine.start(gated_steps());
    let copy = |names: &str| {
        elsewhere.shell(&format!(
            "rm -f zeroshot.*; cp {}/{names} .; chmod 400 zeroshot.*",
            machine.run_directory(&run)
        ))
    };
    let read = |verb| other.cli(&[verb, &id(&run)[28..], "--file=../zeroshot.sqlite"]);
    machine.at_gate(|| {
        copy("zeroshot.sqlite*");
        assert_contains(read("logs").text(), "first started");
        assert_contains(read("force-stop").refusal(), "can only be read");
    });
    machine.log_of_success(&run);
    copy("zeroshot.sqlite");
    assert_eq!(
        read("logs").lines().len(),
        machine.log(&run).lines().count()
    );
    assert_contains(read("diff").text(), "b/made");
    assert_contains(
        other
            .cli(&["list", "--text", "--file=../zeroshot.sqlite"])
            .text(),
        "Greet by name.  succeeded",
    );
    assert_contains(
        other.cli(&["list", "--file=greet.sh"]).refusal(),
        "greet.sh is not a run's database",
    );
    assert_eq!(other.shell("git status --short"), "");
}

#[test]
fn connections_and_profiles_come_from_the_repository_or_this_machine() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    assert_contains(
        machine.cli(&["run", "x"]).refusal(),
        "`zeroshot init` writes one",
    );
    let saved = machine
        .cli(&["connection", "set", "db", "--json-stdin"])
        .stdin(stdin_from(json!({"DB_KEY": "s3cret-value-4711"})))
        .json();
    assert_eq!(saved["connection"]["scope"], "user");
    let process = |name: &str| {
        json!({
            "steps": [
                {
                    "step": name,
                    "run": "echo ${#DB_KEY} $DB_KEY [$OTHER]",
                    "connections": {"db": ["DB_KEY"]},
                },
            ],
        })
        .to_string()
    };
    fs::write(remote.path("mine.json"), process("mine")).unwrap();
    machine
        .cli(&[
            "profile",
            "set",
            "mine",
            "--graph=../mine.json",
            "--default",
        ])
        .text();
    let log = |extra_flags: &[&str]| {
        machine
            .cli(&["run", "x", "--text"])
            .args(extra_flags)
            .env("OTHER", "private")
            .text()
    };
    assert_contains(log(&[]), "17 [redacted] []");

    machine.shell("mkdir .zeroshot deep");
    fs::write(
        remote.path("work/.zeroshot/default.yaml"),
        process("shared"),
    )
    .unwrap();
    assert_contains(log(&["--cwd=deep"]), "shared started");
    assert_contains(log(&["--profile=mine"]), "mine started");
    assert_contains(
        machine.cli(&["profile", "list", "--text"]).text(),
        "default  repo   yes\nmine     user   elsewhere",
    );
    assert_eq!(remote.shell("grep -rl s3cret-value home || true"), "");

    // A repository's profile is used on a target only if the user asks for it.
    let target = Target::process(&[]);
    let run_on_target = |extra_flags: &[&str]| {
        let mut run = machine.cli(&[
            "run",
            "x",
            "--text",
            "--no-source",
            "--target",
            &target.origin,
        ]);
        run.args(extra_flags)
            .envs([
                ("ZEROSHOT_API_KEY", &*target.admin_key()),
                ("DB_KEY", "sent-value"),
            ])
            .text()
    };
    assert_contains(run_on_target(&[]), "mine started");
    assert_contains(run_on_target(&["--profile=repo:default"]), "shared started");
}

#[test]
fn on_gitea_a_pull_request_is_repaired_with_the_users_own_git_login() {
    let forge = Forge::start("gitea");
    let machine = LocalMachine::new(&forge.remote);
    let authority = forge.remote.path("ca.pem");
    machine.shell(&format!(
        "git remote add origin {}; git config http.sslCAInfo {authority}; 
         git config credential.helper '!printf \"username=writer\\npassword=%s\\n\" $(cat \
         ~/token); :'; echo {} > ../home/token",
        forge.url, forge.token
    ));
    forge.commit("main", "main", "echo theirs > greet.sh; touch upstream");
    machine.shell("git checkout -q main; echo private > notes");
    let steps = json!([
        {"step": "worker", "run": "echo ours > greet.sh"},
        {"command": "check", "run": "test ! -e notes"},
        {"deliver": "merge"},
    ]);
    let run = machine
        .run(json!([{"loop": "change", "rounds": 2, "steps": steps}]))
        .arg("-d")
        .env("ZEROSHOT_CHECK_GRACE", "1s")
        .json_run_id();
    assert_contains(machine.log_of_success(&run), "delivery: conflict");
    assert_eq!(forge.show("main", "greet.sh"), "ours");
    assert_eq!(
        forge.shell("git ls-tree --name-only FETCH_HEAD"),
        ".gitignore\ngreet.sh\nupstream"
    );
    assert_eq!(
        machine.shell("cat notes; git rev-parse HEAD"),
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
    let machine = LocalMachine::new(&remote);
    let answer =
        json!({"type": "result", "is_error": false, "structured_output": {"response": null}});
    remote.shell("mkdir bin; touch bin/claude; chmod +x bin/claude");
    fs::write(
        remote.path("bin/claude"),
        format!("#!/bin/sh\ntouch made; echo '{answer}'"),
    )
    .unwrap();
    let mut sdk = python();
    machine
        .as_user(&mut sdk)
        .args(["-c", PROGRAM])
        .env("PYTHONPATH", tool_path("ZEROSHOT_TEST_STOCK"));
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
        machine.shell("git status --short; ls ../state"),
        "?? made\nlocal"
    );
}

#[test]
fn nodes_get_the_variables_of_the_users_tools_and_no_credentials() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    let print = "env | grep -E 'SSH|CA_B|PROXY|PIP|NPM' | sort >&2";
    let mut run = machine.run(json!([{"command": "check", "run": print}]));
    let variables = [
        ("SSH_AUTH_SOCK", "/run/agent.sock"),
        ("CURL_CA_BUNDLE", "ca.pem"),
        ("ALL_PROXY", "ada:proxy-password-1@127.0.0.1:1"),
        ("GOPROXY", "https://go.example"),
        ("PIP_INDEX_URL", "https://ada:index-password@index.example"),
        ("NPM_TOKEN", "registry-password"),
        ("GIT_SSH_COMMAND", "sshpass -p ssh-password ssh"),
        ("MAVEN_OPTS", "-Dgpg.passphrase=maven-password"),
        ("CONTAINER_HOST", "ssh://ada:host-password@127.0.0.1:1"),
    ];
    let run = run.arg("-d").envs(variables).json_run_id();
    let log = machine.log_of_success(&run);
    for line in [
        "ALL_PROXY=ada:[redacted]@127.0.0.1:1",
        &format!("CURL_CA_BUNDLE={}", remote.path("work/ca.pem")),
        "GOPROXY=https://go.example",
        "SSH_AUTH_SOCK=/run/agent.sock",
    ] {
        assert_contains(&log, line);
    }
    assert!(!log.contains("password"), "{log}");
    machine.assert_not_stored("-password");
}

#[test]
fn an_ssh_command_with_a_password_is_taken_only_from_gits_settings() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    machine.shell(
        r#"git config remote.origin.url "ssh://git@127.0.0.1:1${PWD%/*}/app.git"
           git config ssh.variant ssh; mkdir -p ../home/bin; cd ../home/bin
           printf '%s\n' '#!/bin/bash' 'GIVEN=$2 exec "${@:3}"' > sshpass
           printf '%s\n' '#!/bin/bash' 'test "$GIVEN" && exec sh -c "${@: -1}"' \
               'echo "Permission denied (password)." >&2; exit 255' > ssh
           chmod +x ssh sshpass"#,
    );
    let ssh_command = "sshpass -p ssh-password ssh";
    let steps = json!([{"step": "worker", "run": "touch new"}, {"deliver": "push"}]);
    let mut refused = machine.run(steps.clone());
    let output = refused
        .env("GIT_SSH_COMMAND", ssh_command)
        .output()
        .unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_contains(&printed, "move it to Git's setting `core.sshCommand`");
    assert_contains(&printed, "Permission denied");

    machine.shell(&format!("git config core.sshCommand '{ssh_command}'"));
    machine.log_of_success(&machine.start(steps));
    machine.assert_not_stored("ssh-password");
}
