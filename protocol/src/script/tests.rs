//! Runs rewritten scripts with the real bash.

use std::process::{Command, Output};

use super::*;

fn command(script: &str) -> Vec<Argument> {
    script.parse::<Argument>().unwrap().in_bash().to_vec()
}

fn run(words: &[String]) -> Output {
    Command::new(&words[0]).args(&words[1..]).output().unwrap()
}

fn run_rewritten(script: &str, purpose: Purpose) -> Output {
    run(&command_line(&command(script), purpose))
}

fn run_as_written(script: &str) -> Output {
    run(&command(script)
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>())
}

/// Statements that bash lets pass whether `CMD` fails or not.
const HAZARDS: [&str; 40] = [
    "CMD && true",
    "true && CMD && true",
    "CMD && test -d /",
    "false || CMD && true",
    "CMD &&\n  true # comment",
    "CMD \\\n  && true",
    "X=1 CMD && true",
    ">/dev/null CMD && true",
    "CMD <<EOF && true\n  text && more\nEOF",
    "! { ! CMD; }",
    "! ( ! CMD ) | cat",
    "time CMD && true",
    "{ CMD; true; } && true",
    "(CMD; true) && true",
    "(CMD; true) || exit 1",
    "g() { CMD; true; }; g || exit 1",
    "g() { CMD; true; }; if ! g; then exit 1; fi",
    "g() { local x=$(CMD); }; g",
    "x=$(CMD; true)",
    "x=$(CMD) y=$(true)",
    "x=$(CMD) true",
    "export X=\"é $(CMD)\"",
    "declare -a x=($(CMD))",
    "echo \"$(CMD)\" $(true)",
    "echo `CMD`",
    "echo \"a \\\"$(echo \"\\\"$(CMD)\")\"",
    "echo $(\n  # comment\n  CMD\n  echo a\n)",
    "echo ${unset:-$(CMD)}",
    "echo $((1 + $(CMD && echo 1)+0))",
    "cat <<EOF\né $(CMD)\nEOF",
    "cat <<-EOF\n\ta\n\t$(CMD; echo b)\n\tEOF",
    "for x in $(CMD); do true; done",
    "test -z \"$(CMD)\"",
    "[[ -z $(CMD) ]]",
    "while read -r x; do true; done < <(CMD)",
    "CMD && true; echo \"status $?\" >&2",
    "CMD && true; true \"status $?\" | cat",
    "CMD && true; echo $? >/dev/null",
    "CMD && true; code=$?; echo $code >&2",
    "CMD && true; code=$?; true; code=$?; [ $code = 0 ]",
];

/// Places for a statement, `BODY`, from which bash goes on.
const SURROUNDINGS: [&str; 13] = [
    "BODY\necho done",
    "echo é; {\nBODY\n}; echo done",
    "(\nBODY\necho done\n)",
    "f() {\nBODY\necho done\n}\nf",
    "function f {\nBODY\necho done\n}\nf && true",
    "for i in 1 2; do\nif [ $i = 1 ]; then\nBODY\nfi done",
    "for ((i = 0; i < 1; i++)); do\nBODY\ndone; echo done",
    "echo a | while read -r x; do\nBODY\ndone\necho done",
    "if false; then true; else\nBODY\nfi\necho done",
    "case a in a)\nBODY\n;; esac\necho done",
    "{\nBODY\necho done\n} | cat",
    "out=$(\nBODY\necho done\n)",
    "trap 'echo bye' EXIT; set +e; false; x=$?; set -e; [ $x = 1 ]\nBODY\nexit 0",
];

#[test]
fn a_failure_fails_the_gate_wherever_it_is_and_a_success_changes_nothing() {
    for (hazard, surrounding) in HAZARDS
        .iter()
        .flat_map(|it| SURROUNDINGS.map(|around| (it, around)))
    {
        let script = surrounding.replace("BODY", hazard);
        let failing = script.replace("CMD", "false");
        assert_eq!(check_command(&command(&failing), Purpose::Gate), Ok(()));
        let rewritten = rewrite(&failing, Purpose::Gate);
        assert_eq!(rewritten.lines().count(), failing.lines().count());
        assert!(
            !run_rewritten(&failing, Purpose::Gate).status.success(),
            "{rewritten}"
        );

        let passing = script.replace("CMD", "true");
        let output = run_rewritten(&passing, Purpose::Gate);
        assert!(
            output.status.success(),
            "{}\n{output:?}",
            rewrite(&passing, Purpose::Gate)
        );
        assert_eq!(output.stdout, run_as_written(&passing).stdout, "{passing}");
    }
}

#[test]
fn a_failure_that_the_script_handles_still_passes() {
    for script in [
        "false || true",
        "false && true || echo handled",
        "if ! true; then exit 1; fi; if false && true; then exit 1; fi",
        "while ! true; do false; done",
        "! false",
        "cd / && true",
        "false && true; status=$?; [ $status = 1 ]",
        "set +e; false; status=$?; set -e; if ((status > 1)); then exit 1; fi",
        "set +e; false | true; first=${PIPESTATUS[0]}; copy=$first; case $copy in 0) exit 1;; esac",
        "set +e; expect() { [ $1 = 1 ]; }; false; expect $?",
        "set +e; for i in 1 2; do false; sum=$((sum + $?)); done; [ $sum = 2 ]",
        "for i in 1 2; do true & pids+=($!); done; for pid in \"${pids[@]}\"; do wait $pid; done",
        "stop() { kill $pid; }; trap stop EXIT; sleep 9 >/dev/null 2>&1 & pid=$!",
        "[ \"$(false; echo $?)\" = 1 ]",
        "grep -q x /dev/null && { echo found; exit 1; }",
        "false && exit 1",
        "for x in a b; do [ $x = a ] && continue; echo $x; done",
        "f() { if true; then [ -n \"$1\" ] && return; fi; echo empty; }; f",
        "f() { false && true; }; if f; then exit 1; fi",
        "f() { true; echo a; }; export -f f; bash -c f",
        "{ false; true; } || true",
        "true && { false || true; true; } || true",
        "test -z \"$(grep x /dev/null)\"",
        "[ \"$(echo a | grep -c b)\" = 0 ]",
        "[ -z \"$(ls /missing 2>/dev/null)\" ]",
        "echo \"$(false || true)\" $(yes | head -1) $(< /dev/null)",
        "x=$(false) || x=default",
        "true & pid=$!; wait $pid",
        "sleep 9 >/dev/null 2>&1 &\ntrap \"kill $!\" EXIT",
        "false || true &",
        "cat <<'EOF'\nfalse && true\n$(false)\nEOF",
        "echo 'false && true; $(false)' # ! true",
    ] {
        let script = format!("{script}\necho done");
        assert_eq!(check_command(&command(&script), Purpose::Gate), Ok(()));
        for purpose in [Purpose::Gate, Purpose::Step] {
            let output = run_rewritten(&script, purpose);
            assert!(
                output.status.success(),
                "{}\n{output:?}",
                rewrite(&script, purpose)
            );
            assert_eq!(output.stdout, run_as_written(&script).stdout, "{script}");
        }
    }
}

#[test]
fn after_set_plus_e_a_gate_still_fails_on_a_status_that_it_does_not_act_on() {
    for script in [
        "set +e; CMD; true; echo \"done $?\"",
        "set +e; CMD; echo $?",
        "set +o errexit; CMD; true; status=$?; exit $status",
        "set +e; CMD; status=$?; true; status=$?; exit $status",
        "set +e; for x in CMD true; do $x; status=$?; done; exit $status",
        "relax() { set +e; }; relax; CMD; true",
    ] {
        let passes = |command, purpose| {
            let script = script.replace("CMD", command);
            run_rewritten(&script, purpose).status.success()
        };
        assert!(!passes("false", Purpose::Gate), "{script}");
        assert!(passes("true", Purpose::Gate), "{script}");
        assert!(passes("false", Purpose::Step), "{script}");
    }
}

#[test]
fn a_check_goes_before_a_following_group_and_not_inside_it() {
    for group in [
        "(true)",
        "{ true; }",
        "( (true) ) | cat",
        "(\n  true\n) || true",
        "{\n  true\n} || true",
        "( # one (\n\n  # two\n  true\n) || true",
        "{ # one {\n\n  # two\n  true\n} || true",
    ] {
        let script = |first: &str| format!("{first} && true\n{group}\necho done");
        let passes = |first| {
            run_rewritten(&script(first), Purpose::Gate)
                .status
                .success()
        };
        assert_eq!(
            check_command(&command(&script("false")), Purpose::Gate),
            Ok(())
        );
        assert!(!passes("false"), "{group}");
        assert!(passes("true"), "{group}");
    }
}

#[test]
fn a_group_can_be_the_condition_of_an_exit() {
    for script in ["(CMD) && exit 1\ntrue", "{ CMD; } && exit 1\ntrue"] {
        let status = |first| run_rewritten(&script.replace("CMD", first), Purpose::Gate).status;
        assert_eq!(status("false").code(), Some(0), "{script}");
        assert_eq!(status("true").code(), Some(1), "{script}");
    }
}

#[test]
fn a_failure_keeps_its_status_and_names_its_line() {
    let output = run_rewritten("true\n(exit 7) && true\necho done", Purpose::Step);
    assert_eq!(output.status.code(), Some(7));
    assert_eq!(output.stderr, b"line 2 of the script failed\n");
}

#[test]
fn a_search_that_finds_nothing_does_not_hide_the_next() {
    let script = "test -z \"$(grep a /dev/null; echo b | grep b)\"";
    assert!(!run_rewritten(script, Purpose::Gate).status.success());
}

#[test]
fn what_is_unclear_is_refused_in_a_gate_and_left_alone_in_a_step() {
    for (statement, advice) in [
        ("[ -f /missing ] && echo found", "if A; then B; fi"),
        ("command -v missing && missing", "if A; then B; fi"),
        ("for i in 1 2; do false && break; done", "if A; then B; fi"),
        ("{ false; true; } || exit 1", "in `( )`"),
        ("if false; true; then true; fi", "in `( )`"),
        ("for x in false true; do $x; done || exit 1", "in `( )`"),
        ("false & wait", "pid=$!"),
        ("false & pid=$!; wait", "pid=$!"),
        ("false & a=$!; true & wait $a $!", "each one separately"),
        ("false & a=$!; true & b=$!; wait $b", "pid=$!"),
        ("false & a=$!; true & a=$!; wait $a", "pid=$!"),
        ("for x in false true; do $x & a=$!; done; wait $a", "pid=$!"),
        ("false & a=$!; trap 'kill $a || true' EXIT; wait", "pid=$!"),
        ("trap 'exit 0' EXIT", "status=$?"),
        ("trap 'echo failed; exit 0' ERR", "status=$?"),
        ("trap 'true; exit $?' EXIT", "status=$?"),
        ("trap 'true; code=$?; exit $code' 0", "status=$?"),
        ("trap end EXIT; end() { true; exit 0; }", "status=$?"),
        (
            "a() { exit \"$x\"; }; b() { a; }; x=0; trap -- b INT exit",
            "status=$?",
        ),
        ("trap '' USR1", "another signal"),
        ("set +o pipefail; false | cat", "(A || true) | B"),
        ("set +eo pipefail", "(A || true) | B"),
        ("coproc false", "cannot be detected"),
    ] {
        let script = format!("echo start\n{statement}\necho done");
        let refusal = check_command(&command(&script), Purpose::Gate)
            .unwrap_err()
            .to_string();
        assert!(
            refusal.starts_with("on line 2 ") && refusal.contains(advice),
            "{refusal}"
        );
        assert_eq!(check_command(&command(&script), Purpose::Step), Ok(()));
        assert!(
            run_rewritten(&script, Purpose::Step).status.success(),
            "{script}"
        );
    }
}

#[test]
fn a_trap_that_keeps_the_status_is_allowed() {
    for trap in [
        "trap 'rm -f /missing' EXIT",
        "trap 'code=$?; true; exit $code' EXIT",
        "trap 'echo failed; exit 1' ERR",
        "trap 'true; exit' EXIT",
        "trap 'exit 0' TERM",
        "end() {\n  # Tidy up.\n  local code=\"$?\"\n  true\n  exit \"${code}\"\n}\ntrap end EXIT",
        "end() { true; exit $1; }; trap 'end $?' EXIT",
    ] {
        for (last, passes) in [("true", true), ("false", false)] {
            let script = format!("{trap}\n{last}");
            assert_eq!(check_command(&command(&script), Purpose::Gate), Ok(()));
            let status = run_rewritten(&script, Purpose::Gate).status;
            assert_eq!(status.success(), passes, "{script}");
        }
    }
}

#[test]
fn a_linter_may_run_one_program_that_has_findings() {
    let check = |command: Vec<Argument>| {
        check_linter(&Linter {
            command: command.try_into().unwrap(),
            exit_codes: None,
        })
    };
    for script in [
        "a && b",
        "a; b",
        "a\nb",
        "a || b",
        "a && b || true",
        "a || exit 1; b",
        "a || exit; b",
        "(cd x && a) && (cd y && b)",
        "{ a; b; } | sort",
        "if a; then b; fi",
        "! grep -n TODO x; b",
        "a & b & wait",
        "for x in y z; do a $x; done",
        "ls | while read -r x; do a $x; done",
        "f() { a; b; }; f",
        "sh -c 'a && b'",
    ] {
        assert!(check(command(script)).is_err(), "{script}");
    }
    assert!(
        check(
            ["/bin/sh", "-ec", "a; b"]
                .map(|word| word.parse().unwrap())
                .into()
        )
        .is_err()
    );
    for script in [
        "cd x && a",
        "source env; export A=1; a $(git ls-files) | sort; echo done",
        "npm ci || exit 99\na",
        "a || true; b",
        "if [ -f x ]; then a; else b; fi",
        "f() { a; }; f",
    ] {
        assert_eq!(check(command(script)), Ok(()));
    }
}

#[test]
fn no_script_causes_a_panic_or_overflows_the_stack() {
    let pieces = [
        "(",
        ")",
        "{ ",
        "; }",
        "$(",
        "`",
        "\"",
        "'",
        "${x:-",
        "}",
        "$((",
        "[[ ",
        " ]]",
        "<(",
        "! ",
        "a && ",
        "a || ",
        "a | ",
        "if a; then ",
        "; fi",
        "while a; do ",
        "; done",
        "f() ",
        "time ",
        "coproc ",
        "case a in a) ",
        "<<E\n",
        "\nE\n",
        "\\",
        "é",
        "\n",
        "a ",
        "; ",
        "& ",
        "x=",
        "#",
        "sh -c ",
    ];
    let check = |script: &str| {
        let command = command(script);
        let _ = check_linter(&Linter {
            command: command.clone().try_into().unwrap(),
            exit_codes: None,
        });
        let checked = check_command(&command, Purpose::Gate).map_err(|problem| problem.to_string());
        assert!(
            !format!("{checked:?}").contains("the parser failed"),
            "{script}"
        );
        checked
    };
    for piece in pieces {
        for count in [190, 990, 3000] {
            let _ = check(&format!("{}a", piece.repeat(count)));
        }
    }
    let deep = format!("{}a{}", "echo $(".repeat(3000), ")".repeat(3000));
    assert!(check(&deep).unwrap_err().contains("cannot be read"));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let count = random.usize(1..12);
        let _ = check(
            &(0..count)
                .map(|_| random.choice(pieces).unwrap())
                .collect::<String>(),
        );
    }
}
