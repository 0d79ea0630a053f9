//! The CLI on a terminal, and its reference.

use std::fs;

use crate::support::git::Remote;
use crate::support::laptop::Laptop;
use crate::support::*;

/// What the command sends to a terminal, and whether it succeeded.
fn on_terminal(
    laptop: &Laptop,
    zeroshot: &std::process::Command,
    variables: &[(&str, &str)],
) -> (String, bool) {
    const SPAWN: &str = "import pty, sys; sys.exit(pty.spawn(sys.argv[1:]) != 0)";
    let mut terminal = python();
    laptop
        .as_user(&mut terminal)
        .args(["-c", SPAWN])
        .arg(zeroshot.get_program())
        .args(zeroshot.get_args());
    let ended = terminal
        .env("TERM", "xterm")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    (
        String::from_utf8(ended.stdout).unwrap().replace('\r', ""),
        ended.status.success(),
    )
}

#[test]
fn a_run_is_drawn_and_ends_with_its_objections_files_and_next_command() {
    let remote = Remote::new();
    let laptop = Laptop::at(&remote);
    let check = r"printf 'too \033]0;title\007short\n'; test $(wc -l < greet.sh) = 4";
    let steps = json!([{"step": "worker", "run": "echo more >> greet.sh"}, {"command": "tests", "run": check}]);
    let run = laptop.run(json!([{"loop": "change", "rounds": 2, "steps": steps}]));
    let (shown, has_succeeded) = on_terminal(&laptop, &run, &[("NO_COLOR", "1")]);
    let first = laptop.cli(&["list"]).json()["runs"][0].take();
    let end = &id(&first)[28..];
    for part in [
        "Round 2\n",
        "✓ worker",
        "✗ tests",
        "rejected\n",
        "change_exhausted.\n  tests:\n    Rejected.",
        "+2     -0  greet.sh",
        &format!("Next: zeroshot resume {end}"),
    ] {
        assert_has(&shown, part);
    }
    assert!(
        !has_succeeded && !shown.contains("\x1b]") && !shown.contains("\x1b[0m"),
        "{shown}"
    );

    let (shown, has_succeeded) = on_terminal(&laptop, &laptop.cli(&["resume", end]), &[]);
    assert!(has_succeeded, "{shown}");
    ["Round 3", "\x1b[32m✓", "zeroshot diff"]
        .iter()
        .for_each(|part| assert_has(&shown, part));
    assert_has(
        on_terminal(&laptop, &laptop.cli(&["watch", end]), &[("NO_COLOR", "1")]).0,
        "Round 1\n✓ worker",
    );
    assert_has(
        on_terminal(&laptop, &laptop.cli(&["list"]), &[]).0,
        &format!("\n{end}  "),
    );
}

#[test]
fn a_targets_run_is_found_by_either_end_of_its_id() {
    let target = Target::process(&[]);
    let runs = [(); 2].map(|()| target.submit(&Run::script("true")));
    for part in [&id(&runs[1])[..30], &id(&runs[1])[28..]] {
        assert_eq!(target.local(&["status", part]).json_run(), runs[1]);
    }
    assert_has(
        target.local(&["status", &id(&runs[0])[..3]]).refusal(),
        id(&runs[1]),
    );
    assert_has(
        target.local(&["status", &id(&runs[0])[10..30]]).refusal(),
        "there is no run",
    );
}

#[test]
fn bash_completes_commands() {
    let script = r#"eval "$("$0" completions bash)"; COMP_WORDS=(zeroshot check); COMP_CWORD=1; _zeroshot zeroshot check zeroshot; echo $COMPREPLY"#;
    assert_eq!(
        command("bash")
            .args(["-c", script, env!("CARGO_BIN_EXE_zeroshot")])
            .text(),
        "checkpoints"
    );
}

fn reference(path: &[&str]) -> String {
    let help = target::zeroshot()
        .args(path)
        .arg("-h")
        .env("COLUMNS", "10000")
        .text();
    let is_everywhere = |line: &&str| {
        !path.is_empty()
            && ["--json ", "--text ", "-h, --help"]
                .iter()
                .any(|flag| line.trim_start().starts_with(flag))
    };
    let own: Vec<_> = help
        .lines()
        .filter(|line| !is_everywhere(line))
        .map(str::trim_end)
        .collect();
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let inner = listed
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| *name != "help");
    let inner: String = inner
        .map(|name| reference(&[path, &[name]].concat()))
        .collect();
    let own = own.join("\n").replace("Options:\n\n", "");
    format!(
        "\n## {}\n\n```text\n{}\n```\n{inner}",
        [&["zeroshot"], path].concat().join(" "),
        own.trim_end_matches("Options:").trim_end()
    )
}

#[test]
fn the_reference_follows_the_command_tree() {
    let (page, file) = (
        format!(
            "# CLI reference\n\nGenerated from the commands' own help.\n{}",
            reference(&[])
        ),
        project().join("docs/reference/cli.md"),
    );
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        fs::write(&file, &page).unwrap();
    }
    assert!(
        fs::read_to_string(file).unwrap() == page,
        "docs/reference/cli.md is stale; run `UPDATE_GENERATED=1 tests/run the_reference_follows`"
    );
}
