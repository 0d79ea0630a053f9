//! Tests the gate on real repositories.

use serde_json::{Value, json};
use zeroshot_error::{Error, Result};
use zeroshot_git::testing::TestRepository;
use zeroshot_protocol::constraints::Linter;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_sandbox::job::Exit;

use crate::compare::{self, LintedTree};
use crate::findings::Finding;
use crate::{GateResult, LinterOutput, LinterRunner, check};

/// A fake linter that reports each line with `BAD` in `sub/`, with paths relative to `sub/`.
struct GrepLinter<'a>(&'a TestRepository);

impl LinterRunner for GrepLinter<'_> {
    type Error = Error;

    async fn run(&mut self, _: &Linter, tree: &ObjectId) -> Result<LinterOutput> {
        let to_finding = r"s|^[^:]*:sub:([^:]*):([0-9]+):.*|\1:\2:2: \1 is bad, see line \2 |";
        let grep = format!("git --git-dir ../git grep -n BAD {tree}:sub | sed -E '{to_finding}'");
        Ok(LinterOutput {
            exit: Exit::SUCCESS,
            stdout: self.0.shell(&grep),
            stderr: String::new(),
            directory: "/".into(),
        })
    }
}

async fn run_gate(base: &str, change: &str, constraints: Value) -> GateResult {
    let mut test = TestRepository::new().await;
    test.start_from(base).await;
    test.shell(change);
    let constraints = serde_json::from_value(constraints).unwrap();
    let tree = test.snapshot().await;
    check(
        &constraints,
        &test.repository,
        &tree,
        &mut GrepLinter(&test),
    )
    .await
    .unwrap()
}

#[tokio::test]
async fn only_findings_that_the_change_introduces_are_new() {
    // The root has files of the same names, so the gate must work out where the linter ran.
    let base = "mkdir sub; cd sub; (seq 5; echo BAD one; seq 5) > a.txt; \
                (echo BAD two; seq 30 40) > b.txt; cp *.txt ..";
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
        let result = run_gate(
            base,
            &format!("cd sub; {change}"),
            json!({"linters": [{"command": ["lint"]}]}),
        )
        .await;
        let found: Vec<_> = result
            .new_findings
            .iter()
            .map(|new| format!("{}:{}", new.path, new.line))
            .collect();
        assert_eq!(found.join(" "), new, "{change}");
    }
}

#[tokio::test]
async fn a_finding_is_new_if_its_metric_grows_but_not_if_it_shrinks() {
    let mut test = TestRepository::new().await;
    test.start_from("echo 'import a' > a.py; echo 'def f():' >> a.py")
        .await;
    test.shell("sed -i '1i # Moved down.' a.py");
    let base = test.repository.base();
    let tree = test.snapshot().await;
    let changes = test.repository.changes(&tree).await.unwrap();
    let finding_at = |line, message: &str| Finding {
        path: "a.py".into(),
        line,
        column: 1,
        message: message.into(),
    };
    let before = [
        finding_at(2, "C901 too complex (5 > 2)"),
        finding_at(1, "no module docstring"),
    ];
    for (current, is_new) in [
        (finding_at(3, "C901 too complex (4 > 2)"), false),
        (finding_at(3, "C901 too complex (6 > 2)"), true),
        (finding_at(3, "C900 too complex (4 > 2)"), true),
        (finding_at(1, "no module docstring"), false),
    ] {
        let current = [current];
        let before = LintedTree {
            tree: &base,
            findings: &before,
        };
        let after = LintedTree {
            tree: &tree,
            findings: &current,
        };
        let new = compare::new_findings(&test.repository, &changes, before, after);
        assert_eq!(new.await.unwrap() == current, is_new, "{current:?}");
    }
}

#[tokio::test]
async fn protected_files_and_size_limits_are_enforced() {
    let base =
        "mkdir tests ci; seq 20 > tests/a; echo 1 > ci/run; echo 2 > ci/notes; echo 3 > code";
    let rules = json!({
        "protect": ["./ci/", "!ci/notes", "ruff.toml", "/.github/"],
        "protectExisting": ["tests"],
        "maxLines": 6,
        "maxFiles": 3,
    });
    for (change, violation) in [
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
            run_gate(base, change, rules.clone())
                .await
                .violations
                .concat(),
            violation,
            "{change}"
        );
    }
}
