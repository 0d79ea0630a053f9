//! Runs the examples of the docs.
//!
//! A `yaml` block is saved under the name in its first line. In a `console` block, each `$` line is
//! run, and must print the lines below it; `…` stands for any text.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::git::Remote;
use crate::support::model::{self, Model};
use crate::support::*;

fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .map(|block| block.split_once('\n').unwrap())
}

fn follow(page: &str, folder: &Path, prepare: impl Fn(&mut Command)) {
    let mut commands = 0;
    for (language, text) in blocks(page).filter(|(language, _)| *language != "sh") {
        let (first, rest) = text.split_once('\n').unwrap();
        if language == "yaml" {
            fs::write(folder.join(first.strip_prefix("# ").unwrap()), text).unwrap();
            continue;
        }
        let line = first.strip_prefix("$ zeroshot ").unwrap();
        let mut shell = command("sh");
        shell.args([
            "-c",
            &format!("\"$0\" --text {line} 2>&1"),
            env!("CARGO_BIN_EXE_zeroshot"),
        ]);
        prepare(shell.current_dir(folder));
        let ended = shell.output().unwrap();
        let output = String::from_utf8(ended.stdout).unwrap();
        assert_eq!(
            ended.status.success(),
            !rest.contains("zeroshot: "),
            "{line}\n{output}"
        );
        rest.split('…').map(str::trim).fold(&*output, |left, part| {
            left.split_once(part)
                .unwrap_or_else(|| panic!("{line}\nlacks\n{part}\nin\n{output}"))
                .1
        });
        commands += 1;
    }
    assert!(commands > 0);
}

#[test]
fn the_reference_pages_are_true() {
    for page in [
        include_str!("../../docs/short-form.md"),
        include_str!("../../docs/approval.md"),
        include_str!("../../docs/checking.md"),
        include_str!("../../docs/constraints.md"),
        include_str!("../../docs/simulation.md"),
    ] {
        follow(page, tempfile::tempdir().unwrap().path(), |_| {});
    }
}

#[test]
fn the_readmes_process_is_valid_and_a_teams_is_short() {
    let (_, process) = blocks(include_str!("../../README.md"))
        .find(|block| block.0 == "yaml")
        .unwrap();
    let page = format!(
        "```yaml\n# p.yaml\n{process}```\n```console\n$ zeroshot graph expand p.yaml\n\"gate\": true,\n```"
    );
    follow(&page, tempfile::tempdir().unwrap().path(), |_| {});
    let (_, team) = blocks(include_str!("../../docs/short-form.md"))
        .next()
        .unwrap();
    assert!(team.contains("deliver: merge") && team.lines().count() <= 25);
}

#[test]
fn the_guide_ends_in_a_pushed_change_in_docker() {
    let accept = |output: Value| {
        let answer = json!({"output": output, "signals": {"verdict": "accepted"}, "diagnostic": {"message": ""}});
        json!([{"answer": {"response": answer}}])
    };
    let done = json!({"answer": {"response": null}});
    let model = Model::serve(json!([
        {"name": "acceptance", "match": "Run the software", "turns": accept(json!({"title": "Greet", "description": "d"}))},
        {"name": "code", "match": "Read the change", "turns": accept(Value::Null)},
        {"name": "worker", "turns": [
            {"shell": "echo 'sh greet.sh Ada | grep Ada || ! echo NAMELESS | tr A-Z a-z' > test.sh; chmod +x test.sh"},
            done,
            {"shell": "echo 'echo hello, $1' > greet.sh"},
            done,
        ]},
    ]));
    let remote = Remote::new();
    let target = Target::docker(&["--allow-source-folder", &remote.path("")]);
    remote.shell("git clone -q app.git copy");
    follow(
        include_str!("../../docs/guide.md"),
        Path::new(&remote.path("copy")),
        |shell| {
            shell.env("HOME", target.home());
            shell.envs([
                ("ANTHROPIC_API_KEY", model::KEY),
                ("ANTHROPIC_BASE_URL", &model.url),
            ]);
            shell
                .env("OPENAI_API_KEY", model::KEY)
                .env("OPENAI_BASE_URL", format!("{}/v1", model.url));
        },
    );
    assert_has(&model.requests("worker")[2]["text"], "nameless");
    assert_eq!(
        (
            model.requests("acceptance").len(),
            model.requests("code").len()
        ),
        (1, 1)
    );
    let branch = remote.git(&["branch", "--list", "zeroshot/*", "--format=%(refname)"]);
    assert_eq!(
        remote.git(&["show", &format!("{branch}:greet.sh")]),
        "echo hello, $1"
    );
}
