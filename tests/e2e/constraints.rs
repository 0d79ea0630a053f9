//! The constraints gate with real linters, both in a run and through `zeroshot gate`.

use crate::support::git::{ALLOW_DIRECTORIES, COMMIT, Remote};
use crate::support::*;

const PYTHON_PROJECT: &str = "printf 'import os\\n\\n\\ndef greet():\\n    return 1\\n' > app.py; \
    echo .ruff_cache >> .gitignore";

/// Runs `zeroshot gate` in the working copy, and returns whether it accepts and what it prints.
fn gate(remote: &Remote, arguments: &[&str]) -> (bool, String) {
    let path = format!(
        "{}:{}",
        tool_path("ZEROSHOT_TEST_RUST").display(),
        std::env::var("PATH").unwrap()
    );
    let mut gate = target::zeroshot();
    gate.args(["gate", "--text", "--base", &remote.base])
        .args(arguments)
        .current_dir(remote.path("work"));
    let output = gate
        .env("PATH", path)
        .env("HOME", remote.path(""))
        .output()
        .unwrap();
    (
        output.status.success(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn ruff(format: &str) -> String {
    format!(
        "{} check --select F --output-format {format}",
        tool_path("ZEROSHOT_TEST_RUFF").display()
    )
}

#[test]
fn ruff_finds_only_what_is_new_in_each_of_its_formats() {
    let remote = Remote::with(PYTHON_PROJECT);
    remote.shell(&format!(
        "cd work; mkdir 'my pkg'; git mv app.py 'my pkg/main.py'; {COMMIT} move; \
         sed -i '1i # Moved.' my*/main.py"
    ));
    for format in ["sarif", "concise", "full"] {
        let old = "Accepted.\nFindings that were there before, and may stay: 1.\n";
        assert_eq!(
            gate(&remote, &["--lint", &ruff(format)]),
            (true, old.into()),
            "{format}"
        );
    }
    remote.shell("cd work; echo 'import os' > untracked.py");
    let git_state = || remote.shell("cd work; git status --porcelain --ignored; git count-objects");
    let before = git_state();
    for format in ["sarif", "concise", "full"] {
        let (is_accepted, printed) = gate(&remote, &["--lint", &ruff(format)]);
        assert!(!is_accepted);
        assert_contains(printed, "brings in: 1.\nuntracked.py:1:8: F401");
    }
    assert_eq!(git_state(), before);

    // Settings that Git ignores never reach the linter.
    remote.shell(
        "cd work; cd my*; echo 'import re' > new.py; echo 'exclude = [\"*\"]' > ruff.toml; \
         printf '.gitignore\\nruff.toml' > .gitignore",
    );
    assert_contains(
        gate(&remote, &["--lint", &ruff("concise"), "--protect", "test/"]).1,
        "my pkg/new.py:1:8: F401",
    );
    assert_contains(
        gate(&remote, &["--protect", "test/"]).1,
        "No file of the base is protected",
    );

    remote.shell("cd work; rm untracked.py; echo 'line-length = [' > ruff.toml");
    let (is_accepted, printed) = gate(
        &remote,
        &["--lint", &ruff("sarif"), "--protect", "ruff.toml"],
    );
    assert!(!is_accepted);
    for part in [
        "`ruff.toml` is protected, and was added",
        "exited with status 2",
        "TOML parse error",
    ] {
        assert_contains(&printed, part);
    }
}

#[test]
fn clippy_finds_a_second_copy_of_an_old_finding() {
    let function = |name: &str| format!("pub fn {name}(x: u8) -> u8 {{\\n    return x;\\n}}\\n");
    let remote = Remote::with(&format!(
        "printf '[package]\\nname = \"a\"\\nedition = \"2021\"\\n' > Cargo.toml; \
         printf 'target\\nCargo.lock\\n' > .gitignore
         mkdir src; echo 'pub mod old;' > src/lib.rs; printf '{}' > src/old.rs",
        function("one")
    ));
    let formats = [
        "cargo clippy --offline",
        "cargo clippy --offline --message-format short",
    ];
    remote.shell(
        "cd work; echo 'pub mod new;' > src/lib.rs; mv src/old.rs src/new.rs; \
         sed -i '1i // Moved.' src/new.rs",
    );
    for linter in formats {
        assert_eq!(
            gate(&remote, &["--lint", linter]).1,
            "Accepted.\nFindings that were there before, and may stay: 1.\n"
        );
    }
    remote.shell(&format!(
        "cd work; printf '{}' >> src/new.rs",
        function("two")
    ));
    for linter in formats {
        assert_contains(
            gate(&remote, &["--lint", linter]).1,
            "brings in: 1.\nsrc/new.rs:6:5: warning: unneeded `return`",
        );
    }
    remote.shell("cd work; echo 'fn broken(' >> src/lib.rs");
    assert_contains(
        gate(&remote, &["--lint", formats[0]]).1,
        "exited with status 101",
    );
}

/// Asserts that the finding in the line `old` stays old after it has moved, and that the one in the
/// line `new` is reported with `expected`.
fn assert_tells_old_from_new(linter: &str, file: &str, old: &str, new: &str, expected: &str) {
    let remote = Remote::with(&format!("echo '{old}' > {file}"));
    let comment = if file.ends_with('s') { "//" } else { "#" };
    remote.shell(&format!(
        "cd work; for n in $(seq 10); do sed -i '1i {comment} Moved.' {file}; done; echo '{new}' >> {file}"
    ));
    let (is_accepted, printed) = gate(&remote, &["--lint", linter]);
    assert!(!is_accepted, "{linter}");
    assert_contains(&printed, &format!("brings in: 1.\n{file}:12:"));
    assert_contains(&printed, expected);
    assert_contains(&printed, "may stay: 1.");
}

#[test]
fn common_linters_need_no_configuration() {
    let python = format!(
        "PYTHONPATH={} {} -m",
        tool_path("ZEROSHOT_TEST_PYTHON_LINTERS").display(),
        tool_path("ZEROSHOT_TEST_PYTHON").display()
    );
    // Debian's ESLint finds its modules by itself only with Debian's Node.js.
    let eslint = "NODE_PATH=/usr/share/nodejs eslint --no-eslintrc --rule no-unused-vars:2 a.js";
    let tsc = "tsc --noEmit --skipLibCheck --lib es5 a.ts";
    for (linter, file, old, new, expected) in [
        (
            eslint,
            "a.js",
            "var a;",
            "var longer;",
            "'longer' is defined but never used (no-",
        ),
        (tsc, "a.ts", "let a: string = 1;", "missing;", "TS2304"),
        (
            &format!("{tsc} --pretty"),
            "a.ts",
            "let a: string = 1;",
            "missing;",
            "TS2304",
        ),
        (
            &format!("{python} mypy a.py"),
            "a.py",
            "a: str = 1",
            "missing",
            "[name-defined]",
        ),
        (
            &format!("{python} flake8"),
            "a.py",
            "import os",
            "import re",
            "F401 're'",
        ),
        (
            "shellcheck --shell sh a.sh",
            "a.sh",
            "echo $1",
            "echo $2",
            "SC2086",
        ),
        (
            "rubocop --only Lint/UselessAssignment",
            "a.rb",
            "a = 1",
            "b = 2",
            "variable - b.",
        ),
    ] {
        assert_tells_old_from_new(linter, file, old, new, expected);
    }
}

#[test]
fn in_a_run_ruffs_new_findings_go_back_to_the_writer() {
    assert_finding_is_repaired(
        Target::process(&ALLOW_DIRECTORIES),
        &ruff("sarif"),
        "app.py:1:8: F401 `sys` imported but unused",
    );
}

#[test]
fn in_docker_a_linters_new_findings_go_back_to_the_writer() {
    let linter = "grep -n ^import $PWD/app.py /dev/null | sed 's/:import/:1: unused import/'";
    assert_finding_is_repaired(
        Target::docker(&ALLOW_DIRECTORIES),
        linter,
        "app.py:1:1: unused import sys",
    );
}

fn assert_finding_is_repaired(target: Target, linter: &str, finding: &str) {
    let remote = Remote::with(PYTHON_PROJECT);
    let work = "cat; if grep -q sys app.py; then sed -i 's/import sys/# Fixed./' app.py; \
                git checkout greet.sh
                else sed -i '1i import sys' app.py; echo >> greet.sh; fi";
    let short = json!({"steps": [{"loop": "fix", "rounds": 2, "steps": [
        {"step": "write", "run": work},
        {"constraints": "lint", "linters": [linter], "protect": ["*.sh"], "maxLines": 1},
        {"deliver": "push"},
    ]}]});
    let run =
        target.submit(&Run::short(short, json!({})).with("source", remote.directory_source()));
    let feedback = format!(
        "Rejected.\n`greet.sh` is protected, and was changed; undo that.\n\
         The change has 2 lines, over the limit of 1; make it smaller.\n\
         Findings that the change brings in: 1.\n{finding}\n\
         Findings that were there before, and may stay: 1."
    );
    assert_contains(
        target.log_of_success(&run),
        &json!({"deliveryFeedback": "", "lintFeedback": feedback}).to_string(),
    );
    assert_contains(
        remote.git(&["show", &format!("zeroshot/{}:app.py", id(&run))]),
        "# Fixed.\nimport os",
    );
    target.assert_nothing_is_left();
}

#[test]
fn the_command_takes_its_rules_from_a_short_file_and_refuses_to_check_nothing() {
    let remote = Remote::with("echo 'steps: [{constraints: small, maxFiles: 1}]' > team.yaml");
    remote.shell("cd work; touch one");
    assert_eq!(
        gate(&remote, &["--graph", "team.yaml"]),
        (true, "Accepted.\n".into())
    );
    remote.shell("cd work; touch two");
    assert!(!gate(&remote, &["--graph", "team.yaml"]).0);
    assert_contains(gate(&remote, &[]).1, "there is nothing to check");
    assert_contains(
        gate(&remote, &["--protect", "[a"]).1,
        "cannot use the pattern `[a`",
    );
}
