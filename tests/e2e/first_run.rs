//! A new user's first run, with real agent CLIs that use the user's own logins.

use std::fs;

use crate::support::git::Remote;
use crate::support::local_machine::LocalMachine;
use crate::support::model::{KEY, Model};
use crate::support::*;

fn model() -> Model {
    let accept = {
        let answer = json!({
            "output": null,
            "signals": {"verdict": "accepted"},
            "diagnostic": {"message": "", "reproduce": []},
        });
        json!([{"answer": {"response": answer}}])
    };
    let done = json!({"answer": {"response": null}});
    Model::serve(json!([
        {"name": "acceptance", "match": "You are the acceptance reviewer", "turns": accept},
        {"name": "code", "match": "You are the code reviewer", "turns": accept},
        {
            "name": "worker",
            "turns": [
                {"shell": "echo PLANTED | tee CLAUDE.md > AGENTS.md"},
                done,
                {"shell": "echo 'echo hello, $1' > greet.sh"},
                done,
            ],
        },
    ]))
}

fn assert_first_change_succeeds(
    agent: &str,
    login_file: &str,
    login: Value,
    base_url_variable: &str,
) {
    let remote = Remote::with("printf 'test:\\n\\tsh greet.sh Ada | grep Ada\\n' > Makefile");
    let machine = LocalMachine::new(&remote);
    let model = model();
    remote.shell(&format!("mkdir home/.{agent}"));
    fs::write(
        remote.path(&format!("home/.{agent}/{login_file}")),
        login.to_string(),
    )
    .unwrap();
    let cli = |arguments: &[&str]| {
        machine
            .cli(arguments)
            .env("PATH", path_with_agents())
            .env(base_url_variable, &model.url)
            .text()
    };

    assert_contains(cli(&["init", "--agent", agent]), r#""test":"make test""#);
    let log = cli(&["run", "Greet by name.", "--text"]);
    for line in [
        "tests finished, verdict: rejected",
        "code finished, verdict: accepted",
    ] {
        assert_contains(&log, line);
    }
    assert_eq!(machine.shell("sh greet.sh Ada"), "hello, Ada");
    for reviewer in ["acceptance", "code"] {
        assert!(
            !model.requests(reviewer)[0]["text"]
                .as_str()
                .unwrap()
                .contains("PLANTED")
        );
    }
}

#[test]
fn agent_clis_claude_code_works_with_its_own_login() {
    let login = json!({
        "claudeAiOauth": {
            "accessToken": KEY,
            "expiresAt": 9_999_999_999_999_u64,
            "scopes": ["user:inference"],
        },
    });
    assert_first_change_succeeds("claude", ".credentials.json", login, "ANTHROPIC_BASE_URL");
}

#[test]
fn agent_clis_codex_works_with_its_own_login() {
    assert_first_change_succeeds(
        "codex",
        "auth.json",
        json!({"auth_mode": "apikey", "OPENAI_API_KEY": KEY}),
        "OPENAI_BASE_URL",
    );
}

#[test]
fn init_finds_the_agent_and_the_tests_and_overwrites_nothing() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    remote.shell("mkdir bin; ln -s $(command -v git) bin/git");
    let init = || {
        let mut init = machine.cli(&["init"]);
        init.env("PATH", remote.path("bin"));
        init
    };
    assert_contains(init().refusal(), "no agent is on the PATH");
    remote.shell("touch bin/pi; chmod +x bin/pi");
    for (files, test) in [
        (
            r#"echo '{"scripts": {"test": "echo no test specified"}}' > package.json"#,
            Value::Null,
        ),
        (
            "printf '[tool.pytest]\r\n' > pyproject.toml",
            json!("PYTHONPATH=. python3 -m pytest"),
        ),
        (
            "touch pytest.ini; mkdir -p src .venv/bin; touch .venv/bin/python",
            json!("PYTHONPATH=src .venv/bin/python -m pytest"),
        ),
        (
            concat!(
                r#"rm -r .venv; python3 -m venv --without-pip .venv; "#,
                r#"(cd .venv/lib/*/site-packages; echo $OLDPWD/src > app.pth)"#,
            ),
            json!(".venv/bin/python -m pytest"),
        ),
        (
            r#"touch yarn.lock; printf '\357\273\277{"scripts": {"test": "jest"}}' > package.json"#,
            json!("yarn test"),
        ),
        (
            "touch Cargo.toml; echo 'all:' > Makefile",
            json!("cargo test --workspace"),
        ),
    ] {
        machine.shell(&format!("rm -rf .zeroshot; {files}"));
        let found = init().json();
        assert_eq!((&found["agent"], &found["test"]), (&json!("pi"), &test));
        let drawing = machine
            .cli(&["graph", "show", ".zeroshot/default.yaml"])
            .text();
        assert_eq!(
            (
                drawing.contains("tests (check"),
                drawing.contains("deliver")
            ),
            (!test.is_null(), false),
            "{drawing}"
        );
    }
    assert_contains(init().refusal(), "has a default profile already");
    machine.cli(&["run", "x", "--pr", "--validate-only"]).text();
    assert_contains(
        machine
            .cli(&["run", "x"])
            .env("PATH", "/usr/bin:/bin")
            .refusal(),
        "needs `pi`, which is not on the PATH",
    );
}
