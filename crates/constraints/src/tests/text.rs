//! Tests the reading of text, mostly on output that was recorded from the real linters.

use std::path::Path;

use serde_json::json;

use super::parse;
use crate::golangci;

fn recording(name: &str) -> String {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/tests/recorded");
    std::fs::read_to_string(directory.join(format!("{name}.txt"))).unwrap()
}

#[test]
fn each_linters_output_is_read_with_its_usual_status() {
    let tsc = [
        "src/app.ts:1:7: error TS2322: Type 'string' is not assignable to type 'number'.",
        "src/app.ts:2:7: error TS2322: ",
        "src/app.ts:4:7: error TS2741: ",
        "src/my dir/(b).ts:1:7: error TS2322: ",
    ];
    let cases: [(&str, i64, &[&str]); _] = [
        (
            "eslint",
            1,
            &[
                "src/app.js:1:7: error: 'unused' is assigned a value but never used (no-unused-",
                "src/app.js:10:12: warning: Expected '===' and instead saw '==' (eqeqeq)",
                "src/my dir/broken.js:1:10: error: Parsing error: Unexpected token ;",
            ],
        ),
        ("tsc", 2, &tsc),
        ("tsc-pretty", 2, &tsc),
        (
            "mypy",
            1,
            &[
                "src/app.py:5: error: Incompatible",
                "src/app.py:9: error: Cannot find",
            ],
        ),
        (
            "mypy-pretty",
            1,
            &[
                r#"src/app.py:5:12: error: Incompatible return value type (got "int", expected"#,
                "src/app.py:9:1: error: Cannot find implementation or library stub for module",
            ],
        ),
        (
            "flake8",
            1,
            &[
                "src/app.py:1:1: F401",
                "src/app.py:8:1: F821",
                "src/app.py:9:1: F401",
                "src/app.py:9:1: E402",
            ],
        ),
        (
            "golangci-lint-1",
            1,
            &["main.go:8:6: func `unused`", "main.go:12:2: printf"],
        ),
        (
            "golangci-lint-2",
            1,
            &[
                "main.go:11:11: Error",
                "main.go:12:14: printf",
                "main.go:8:6: ",
            ],
        ),
        (
            "rubocop",
            1,
            &[
                "src/app.rb:1:1: C: ",
                "src/app.rb:2:3: W: Lint/",
                "src/app.rb:2:12: C: ",
            ],
        ),
        (
            "shellcheck",
            1,
            &[
                "src/run.sh:2:3: SC1091 (info): Not following",
                "src/run.sh:3:6: SC2086",
                "src/my dir/b.sh:1:1: SC2148 (error)",
                "src/my dir/b.sh:1:1: SC2164",
                "src/my dir/b.sh:1:4: SC2086",
            ],
        ),
        (
            "shellcheck-gcc",
            1,
            &[
                "src/run.sh:2:3: note: ",
                "src/run.sh:3:6: note: ",
                "src/my dir/b.sh:1:1: error: ",
                "src/my dir/b.sh:1:1: warning: ",
                "src/my dir/b.sh:1:4: note: ",
            ],
        ),
    ];
    for (name, status, expected) in cases {
        let found = parse(status, recording(name), "").expect(name);
        assert_eq!(found.len(), expected.len(), "{name}: {found:#?}");
        for (found, start) in found.iter().zip(expected) {
            assert!(found.starts_with(start), "{name}: {found}");
        }
    }
}

#[test]
fn several_formats_can_follow_each_other() {
    let names = [
        "eslint",
        "tsc-pretty",
        "shellcheck",
        "rubocop",
        "golangci-lint-2",
    ];
    let separately = names.map(|name| parse(1, recording(name), "").unwrap());
    assert_eq!(
        parse(1, names.map(recording).concat(), "").unwrap(),
        separately.concat()
    );
}

#[test]
fn a_message_of_several_lines_does_not_change_eslints_file() {
    let stdout = "/my work/a.js\n  1:1  error  First\n\nmore  a-rule\n  \
                  2:1  error  Second  b-rule\n\n✖ 2 problems (2 errors, 0 warnings)";
    assert_eq!(
        parse(1, stdout, "").unwrap(),
        ["a.js:1:1: error: First", "a.js:2:1: error: Second (b-rule)"]
    );
}

#[test]
fn findings_that_cannot_be_read_never_pass_as_none() {
    for stdout in [
        &*recording("eslint-compact"),
        "a.py:1:1: bad\nFound 2 errors in 1 file (checked 1 source file)",
        "/my work/a.js\n  1:1  error  Cut short  a-rule",
        "a.css\n  1:5  ⚠  Unexpected empty block",
        "README.md:3 MD012 Multiple blank lines",
        "a.cs(3,1): warning CS0168: unused",
        "src/a.c 3 unused",
        "unused import in a.py at line 3",
        r#"<checkstyle><file name="a"><error message="bad"/></file></checkstyle>"#,
        "--- a\n+++ b\n@@ -1 +1 @@",
        "main.go\ncmd/other.go",
    ] {
        assert!(parse(0, stdout, "").is_err(), "{stdout}");
    }
}

#[test]
fn the_output_of_a_clean_run_has_no_findings() {
    for text in [
        "",
        "All checks passed!",
        "Success: no issues found in 3 source files",
        "0 issues.",
        "Inspecting 2 files\n..\n\n2 files inspected, no offenses detected",
        "> app@1.0.0 lint\n> eslint src/a.js --max-warnings 0\nUsing Node.js 20",
        "flake8 app.py --max-line-length 100",
        "    Checking a v0.1.0 (/my work)\n    Finished `dev` profile in 0.20s",
        "Fetching https://example.com:8443/rules.yaml",
    ] {
        assert_eq!(parse(0, text, text), Ok(Vec::new()), "{text}");
    }
    assert_eq!(parse(0, "", r#"{"level": "info"}"#), Ok(Vec::new()));
}

#[test]
fn a_linter_that_stopped_before_its_checks_has_crashed() {
    for (status, stdout) in [
        (2, "a.ts(1,12): error TS1109: Expression expected."),
        (
            2,
            "tsconfig.json(1,2): error TS5023: Unknown compiler option 'a'.",
        ),
        (
            2,
            "error TS2688: Cannot find type definition file.\na.ts(1,1): error TS2304: Unknown.",
        ),
        (1, "main.go:14:13: undefined: a (typecheck)"),
        (
            1,
            "An error occurred while Lint/Void cop was inspecting a.rb.\nb.rb:1:1: C: Odd.",
        ),
        (2, &*recording("eslint")),
        (2, &*recording("shellcheck")),
    ] {
        assert!(parse(status, stdout, "").is_err(), "{stdout}");
    }
}

#[test]
fn golangci_lint_is_told_to_report_everything() {
    let flags = [
        "--max-same-issues=0",
        "--max-issues-per-linter=0",
        "--allow-serial-runners",
    ];
    let without_limits = |words: &[&str]| {
        let linter = serde_json::from_value(json!({"command": words})).unwrap();
        let command = golangci::without_limits(&linter).command;
        Vec::from_iter(command.iter().map(ToString::to_string))
    };
    for start in [
        "bin/golangci-lint run",
        "go run example.com/cmd/golangci-lint@v2 run",
        "golangci-lint -v run",
        "golangci-lint --color never -v --config=a.yml run",
    ] {
        let words = Vec::from_iter(start.split(' '));
        assert_eq!(
            without_limits(&[&words[..], &["run"]].concat()),
            [&words[..], &flags, &["run"]].concat()
        );
        assert_eq!(
            without_limits(&["sh", "-c", &format!("cd a; {start} b")])[2],
            format!("cd a; {start} {} b", flags.join(" "))
        );
    }
    for other in [
        &["npm", "run", "lint"],
        &["sh", "-c", "golangci-lint --version; npm run lint"],
    ] {
        assert_eq!(without_limits(other), other);
    }
}

#[test]
fn tsc_has_stopped_early_unless_an_error_comes_from_its_type_checker() {
    let cases: [(&[u32], bool); _] = [
        (&[1125], true),
        (&[1185], true),
        (&[17008], true),
        (&[1999, 1351], true),
        // One of several projects has stopped.
        (&[2322, 1160], true),
        (&[1999, 2322], false),
        (&[1192], false),
    ];
    for (codes, has_stopped) in cases {
        let line = |code| format!("a.ts(1,1): error TS{code}: Wrong.\n");
        let parsed = parse(2, String::from_iter(codes.iter().map(line)), "");
        let is_crash = parsed.is_err_and(|crash| crash.contains("stopped early"));
        assert_eq!(is_crash, has_stopped, "{codes:?}");
    }
}

#[test]
fn text_findings_are_parsed_from_both_streams() {
    let stdout = "./a.py:1:2: E1 bad\r\n\x1b[1m/my work/b c.py\x1b[0m:3: error: worse\n\
                  b.py:3: note: see here\n2026-01-01 12:30:45: started\n\
                  Makefile:7: odd\na:b.py:1:1: colon\nFound 3 errors.";
    let stderr = "warning: unused `x`\n --> src/a.rs:2:9\n  |\n2 | let x = \"a.rs:1:1: no\";\n\
                  note: defined here\n --> src/a.rs:1:1\n";
    assert_eq!(
        parse(1, stdout, stderr).unwrap(),
        [
            "a.py:1:2: E1 bad",
            "b c.py:3: error: worse",
            "Makefile:7: odd",
            "a:b.py:1:1: colon",
            "src/a.rs:2:9: warning: unused `x`"
        ]
    );
}

#[test]
fn output_that_may_be_incomplete_is_a_crash() {
    let finding = "a.py:1:1: bad";
    for (status, stdout, stderr, cause) in [
        (1, "", "no such option", "with no finding that can be read"),
        (2, finding, "", "status 2, which is a crash"),
        (139, finding, "", "status 139"),
        (1, finding, "Traceback (most recent call last):", "crashed"),
        (
            1,
            finding,
            "TypeError: x\n    at check (/lint/rule.js:4:2)",
            "crashed",
        ),
        (
            1,
            "a.py:1: error: syntax\nFound 1 error (errors prevented further checking)",
            "",
            "stopped early",
        ),
        (
            1,
            finding,
            "error: could not compile `a` (lib)",
            "--cap-lints warn",
        ),
        (
            1,
            "srcc:1:1: E902 No such file or directory",
            "",
            "lacks a file",
        ),
        (0, r#"{"runs": [{"results": ["#, "", "broken JSON"),
        (0, r#"[{"code": "E1"}]"#, "", "not SARIF"),
        (0, r#"{"runs": [{}]}"#, "", "no `results`"),
        (0, r#" {"runs": [{}]}"#, "", "no `results`"),
        (
            0,
            r#"Scanning... {"runs": []}"#,
            "",
            "SARIF that cannot be read",
        ),
        (
            0,
            "",
            r#"{"runs": [{"results": ["#,
            "SARIF that cannot be read",
        ),
        (
            0,
            r#"{"runs": [{"results": [], "invocations": [{"executionSuccessful": false}]}]}"#,
            "",
            "did not succeed",
        ),
    ] {
        let crash = parse(status, stdout, stderr).unwrap_err();
        assert!(crash.contains(cause) && crash.contains(stderr), "{crash}");
    }
}
