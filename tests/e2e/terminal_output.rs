//! The CLI's output on a terminal, its completions, and its generated reference.

use crate::support::git::Remote;
use crate::support::local_machine::LocalMachine;
use crate::support::*;

/// Runs the command on a pseudo-terminal, and returns its output and whether it succeeded.
fn on_terminal(
    machine: &LocalMachine,
    zeroshot: &std::process::Command,
    variables: &[(&str, &str)],
) -> (String, bool) {
    const SPAWN: &str = "import pty, sys; sys.exit(pty.spawn(sys.argv[1:]) != 0)";
    let mut terminal = python();
    machine
        .as_user(&mut terminal)
        .args(["-c", SPAWN])
        .arg(zeroshot.get_program())
        .args(zeroshot.get_args());
    let output = terminal
        .env("TERM", "xterm")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    (
        String::from_utf8(output.stdout).unwrap().replace('\r', ""),
        output.status.success(),
    )
}

#[test]
fn a_run_is_drawn_and_ends_with_its_objections_files_and_next_command() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    let check = r"printf 'too \033]0;title\007short\n'; test $(wc -l < greet.sh) = 4";
    let steps = json!([
        {"step": "worker", "run": "echo more >> greet.sh"},
        {"command": "tests", "run": check},
    ]);
    let run = machine.run(json!([{"loop": "change", "rounds": 2, "steps": steps}]));
    let (shown, has_succeeded) = on_terminal(&machine, &run, &[("NO_COLOR", "1")]);
    let first = machine.cli(&["list"]).json()["runs"][0].take();
    let id_suffix = &id(&first)[28..];
    for part in [
        "Round 2\n",
        "✓ worker",
        "✗ tests",
        "rejected\n    Rejected.",
        "change_exhausted.\n  tests: see above\n",
        "+2     -0  greet.sh",
        &format!("Next:\n  zeroshot resume {id_suffix}"),
    ] {
        assert_contains(&shown, part);
    }
    assert!(
        !has_succeeded && !shown.contains("\x1b]") && !shown.contains("\x1b[0m"),
        "{shown}"
    );

    let (shown, has_succeeded) = on_terminal(&machine, &machine.cli(&["resume", id_suffix]), &[]);
    assert!(has_succeeded, "{shown}");
    for part in ["Round 3", "\x1b[32m✓", "zeroshot diff"] {
        assert_contains(&shown, part);
    }
    assert_contains(
        on_terminal(
            &machine,
            &machine.cli(&["watch", id_suffix]),
            &[("NO_COLOR", "1")],
        )
        .0,
        "Round 1\n✓ worker",
    );
    assert_contains(
        on_terminal(&machine, &machine.cli(&["list"]), &[]).0,
        &format!("\n{id_suffix}  "),
    );
}

#[test]
fn a_targets_run_is_found_by_either_end_of_its_id() {
    let target = Target::process(&[]);
    let runs = [(); 2].map(|()| target.submit(&Run::script("true")));
    for part in [&id(&runs[1])[..30], &id(&runs[1])[28..]] {
        assert_eq!(target.client(&["status", part]).json_run_id(), runs[1]);
    }
    assert_contains(
        target.client(&["status", &id(&runs[0])[..3]]).refusal(),
        id(&runs[1]),
    );
    assert_contains(
        target.client(&["status", &id(&runs[0])[10..30]]).refusal(),
        "there is no run",
    );
}

#[test]
fn bash_completes_commands() {
    let script = concat!(
        r#"eval "$("$0" completions bash)"; COMP_WORDS=(zeroshot check); COMP_CWORD=1; "#,
        r#"_zeroshot zeroshot check zeroshot; echo $COMPREPLY"#,
    );
    assert_eq!(
        command("bash")
            .args(["-c", script, env!("CARGO_BIN_EXE_zeroshot")])
            .text(),
        "checkpoints"
    );
}

/// Returns the reference section for the subcommand at `path`, and those of its own subcommands.
fn reference(path: &[&str]) -> String {
    let help = target::zeroshot()
        .args(path)
        .arg("-h")
        .env("COLUMNS", "10000")
        .text();
    let is_global_flag = |line: &&str| {
        !path.is_empty()
            && ["--json ", "--text ", "-h, --help"]
                .iter()
                .any(|flag| line.trim_start().starts_with(flag))
    };
    let own_help: Vec<_> = help
        .lines()
        .filter(|line| !is_global_flag(line))
        .map(str::trim_end)
        .collect();
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let subcommands = listed
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| *name != "help");
    let subcommands: String = subcommands
        .map(|name| reference(&[path, &[name]].concat()))
        .collect();
    let own_help = own_help.join("\n").replace("Options:\n\n", "");
    format!(
        "\n## {}\n\n```text\n{}\n```\n{subcommands}",
        [&["zeroshot"], path].concat().join(" "),
        own_help.trim_end_matches("Options:").trim_end()
    )
}

#[test]
fn the_reference_follows_the_command_tree() {
    let page = format!(
        "# CLI reference\n\nGenerated from the commands' own help.\n{}",
        reference(&[])
    );
    assert_generated("docs/reference/cli.md", &page);
}
