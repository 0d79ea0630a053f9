//! YAML and JSON input files that would lose text, or would take much memory to check.

use std::fs;

use crate::support::*;

const MAX_KIB: u64 = 90 << 10;

#[test]
fn a_task_that_a_yaml_comment_would_truncate_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(
        directory.path().join("graph.yaml"),
        "steps: [{step: work, run: make}]",
    )
    .unwrap();
    let check = |input| {
        fs::write(directory.path().join("input.yaml"), input).unwrap();
        let mut check = target::zeroshot();
        check.args([
            "graph",
            "check",
            "graph.yaml",
            "--input",
            "input.yaml",
            "--text",
        ]);
        check.current_dir(&directory).output().unwrap()
    };
    assert!(check("task: 'Fix bug # 12' # why").status.success());
    for input in ["task: Fix bug # 12", "task: Fix # of retries"] {
        let output = check(input);
        assert!(!output.status.success());
        assert_contains(
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
            "drops the text",
        );
    }
}

#[test]
fn checking_the_largest_files_takes_little_memory() {
    let list = |item: &str| item.repeat(3_500_000 / item.len());
    let loops = "[{loop: a, rounds: 1, steps: ".repeat(10);
    let fields: String = (0..40_000)
        .map(|number| format!("  k{number}: {{a: string}}\n"))
        .collect();
    for text in [
        format!("steps: [{}]", list("a,")),
        format!("steps: [{}]", list("{a: 1},")),
        format!("steps: [[{}]]", list("a,")),
        format!("steps: {loops}[{}]{}", "a,".repeat(40_000), "}]".repeat(10)),
        format!("steps: [{{step: a, run: b}}]\ninput:\n{fields}"),
        format!("{{\"steps\": [{}1]}}", list("[1],")),
    ] {
        let target = Target::process(&[]);
        let checked = target
            .socket()
            .call("profile/check", &json!({"text": text}));
        assert_eq!(checked["messages"][0]["isError"], true);
        assert!(
            target.peak_data_kib() < MAX_KIB,
            "{:.30}: {}",
            text,
            target.peak_data_kib()
        );
    }
}
