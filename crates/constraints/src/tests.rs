use serde_json::{Value, json};

use super::*;
use zeroshot_error::{Error, Result};
use zeroshot_git::testing::TestRepository;

fn read(status: i64, stdout: impl ToString, stderr: &str) -> Result<Vec<String>, String> {
    let linter = serde_json::from_value(json!({"command": ["lint"]})).unwrap();
    let (exit, directory) = (Exit::Status(status), "/my work".into());
    let printed = LinterOutput {
        exit,
        stdout: stdout.to_string(),
        stderr: stderr.into(),
        directory,
    };
    findings::of(&linter, printed).map(|found| found.iter().map(ToString::to_string).collect())
}

#[test]
fn text_is_read_from_both_streams_in_the_usual_shapes() {
    let stdout = "./a.py:1:2: E1 bad\r\n\x1b[1m/my work/b c.py\x1b[0m:3: error: worse\n\
                  b.py:3: note: see here\n2026-01-01 12:30:45: started\nMakefile:7: odd\na:b.py:1:1: colon\nFound 3 errors.";
    let stderr = "warning: unused `x`\n --> src/a.rs:2:9\n  |\n2 | let x = \"a.rs:1:1: no\";\n\
                  note: defined here\n --> src/a.rs:1:1\n";
    assert_eq!(
        read(1, stdout, stderr).unwrap(),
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
fn sarif_gives_the_results_that_count() {
    let result = |file: Value, more: Value| {
        let place = json!({"artifactLocation": file, "region": {"startLine": 4}});
        let mut result = json!({"ruleId": "R1", "message": {"text": "bad"}, "locations": [{"physicalLocation": place}]});
        result
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        result
    };
    let log = json!({"runs": [{
        "artifacts": [{"location": {"uri": "c.py", "uriBaseId": "SRC"}}],
        "originalUriBaseIds": {"SRC": {"uri": "file:///my%20work/src/"}},
        "results": [
            result(json!({"uri": "file:///my%20work/a%20b.py"}), json!({})),
            result(json!({"index": 0}), json!({"suppressions": [{"status": "rejected"}]})),
            result(json!({"uri": "d.py"}), json!({"kind": "pass"})),
            result(json!({"uri": "e.py"}), json!({"suppressions": [{"kind": "inSource"}]})),
        ],
    }]});
    let found = ["a b.py:4: R1 bad", "src/c.py:4: R1 bad"];
    assert_eq!(read(1, &log, "").unwrap(), found);
    assert_eq!(
        read(
            0,
            format!("make: Entering\n{log:#}\n{log}\nmake: Leaving"),
            ""
        )
        .unwrap(),
        [found, found].concat()
    );
}

#[test]
fn what_cannot_be_trusted_is_a_crash() {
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
        (
            0,
            r#"{"runs": [{"results": [], "invocations": [{"executionSuccessful": false}]}]}"#,
            "",
            "did not succeed",
        ),
    ] {
        let crash = read(status, stdout, stderr).unwrap_err();
        assert!(crash.contains(cause) && crash.contains(stderr), "{crash}");
    }
}

/// Finds each line with `BAD` in `sub/`, and names files from there.
struct Grep<'a>(&'a TestRepository);

impl LinterRunner for Grep<'_> {
    type Error = Error;

    async fn run(&mut self, _: &Linter, tree: &ObjectId) -> Result<LinterOutput> {
        let grep = format!(
            r"git --git-dir ../git grep -n BAD {tree}:sub | sed -E 's|^[^:]*:sub:([^:]*):([0-9]+):.*|\1:\2:2: \1 is bad, see line \2 |'"
        );
        Ok(LinterOutput {
            exit: Exit::SUCCESS,
            stdout: self.0.shell(&grep),
            stderr: String::new(),
            directory: "/".into(),
        })
    }
}

async fn ruling(base: &str, change: &str, constraints: Value) -> GateResult {
    let mut test = TestRepository::new().await;
    test.start_from(base).await;
    test.shell(change);
    let (constraints, tree) = (
        serde_json::from_value(constraints).unwrap(),
        test.snapshot().await,
    );
    judge(&constraints, &test.repository, &tree, &mut Grep(&test))
        .await
        .unwrap()
}

#[tokio::test]
async fn only_what_the_change_brings_in_is_new() {
    // Outside `sub/` lie files of the same names.
    let base = "mkdir sub; cd sub; (seq 5; echo BAD one; seq 5) > a.txt; (echo BAD two; seq 30 40) > b.txt; cp *.txt ..";
    for (change, new) in [
        ("sed -i '1i shifted' a.txt b.txt", ""),
        ("echo more >> ../a.txt", ""),
        ("mv a.txt c.txt; sed -i '1i shifted' c.txt; rm b.txt", ""),
        ("sed -i 's/^BAD/    BAD/' a.txt", ""),
        ("sed -i '/BAD/d' a.txt; echo BAD one >> a.txt", ""),
        ("sed -i '1i BAD one' a.txt", "sub/a.txt:1"),
        ("echo BAD one >> a.txt", "sub/a.txt:12"),
        ("cp a.txt copy.txt", "sub/copy.txt:6"),
        (
            "sed -i '/BAD/d' a.txt; echo BAD three >> a.txt",
            "sub/a.txt:11",
        ),
        (
            "sed -i '/BAD/d' a.txt; echo BAD one >> b.txt",
            "sub/b.txt:13",
        ),
    ] {
        let ruling = ruling(
            base,
            &format!("cd sub; {change}"),
            json!({"linters": [{"command": ["lint"]}]}),
        )
        .await;
        let found: Vec<_> = ruling
            .new_findings
            .iter()
            .map(|new| format!("{}:{}", new.path, new.line))
            .collect();
        assert_eq!(found.join(" "), new, "{change}");
    }
}

#[tokio::test]
async fn debt_may_shrink_and_may_not_grow() {
    let mut test = TestRepository::new().await;
    test.start_from("echo 'import a' > a.py; echo 'def f():' >> a.py")
        .await;
    test.shell("sed -i '1i # Moved down.' a.py");
    let (base, tree) = (test.repository.base(), test.snapshot().await);
    let changes = test.repository.changes(&tree).await.unwrap();
    let at = |line, message: &str| Finding {
        path: "a.py".into(),
        line,
        column: 1,
        message: message.into(),
    };
    let before = [
        at(2, "C901 too complex (5 > 2)"),
        at(1, "no module docstring"),
    ];
    for (now, is_new) in [
        (at(3, "C901 too complex (4 > 2)"), false),
        (at(3, "C901 too complex (6 > 2)"), true),
        (at(3, "C900 too complex (4 > 2)"), true),
        (at(1, "no module docstring"), false),
    ] {
        let now = [now];
        let new =
            novelty::new_findings(&test.repository, &changes, (&base, &before), (&tree, &now));
        assert_eq!(new.await.unwrap() == now, is_new, "{now:?}");
    }
}

#[tokio::test]
async fn protected_files_and_limits_hold() {
    let base =
        "mkdir tests ci; seq 20 > tests/a; echo 1 > ci/run; echo 2 > ci/notes; echo 3 > code";
    let rules = json!({
        "protect": ["./ci/", "!ci/notes", "ruff.toml", "/.github/"], "protectExisting": ["tests"], "maxLines": 6, "maxFiles": 3,
    });
    for (change, breach) in [
        ("echo 1 > tests/b; echo 4 > code; echo more >> ci/notes", ""),
        ("mv code elsewhere; seq 6 > new", ""),
        (
            "echo more >> tests/a",
            "`tests/a` is protected, and was changed; undo that.",
        ),
        (
            "mv tests/a a",
            "`tests/a` is protected, and was moved away; undo that.",
        ),
        (
            "chmod +x ci/run",
            "`ci/run` is protected, and was changed; undo that.",
        ),
        (
            "touch tests/ruff.toml",
            "`tests/ruff.toml` is protected, and was added; undo that.",
        ),
        (
            "seq 7 > new",
            "The change has 7 lines, over the limit of 6; make it smaller.",
        ),
        (
            "(printf '\\0'; seq 7) > new",
            "The change has 7 lines, over the limit of 6; make it smaller.",
        ),
        (
            "ln -s ci .github",
            "`.github` is protected, and was added; undo that.",
        ),
        (
            "touch 1 2 3 4",
            "The change has 4 files, over the limit of 3; make it smaller.",
        ),
    ] {
        assert_eq!(
            ruling(base, change, rules.clone()).await.breaches.concat(),
            breach,
            "{change}"
        );
    }
}
