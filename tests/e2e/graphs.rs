//! Short files, their command gates, and `zeroshot graph`.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::git::Remote;
use crate::support::*;

crate::on_both_runners!(a_command_rejects_with_the_end_of_its_output);

fn run(target: &Target, process: &str) -> Command {
    fs::write(target.home().join("p.yml"), process).unwrap();
    fs::write(target.home().join("i.yml"), "task: t").unwrap();
    let mut run = target.client(&[
        "run",
        "--title=t",
        "--graph=p.yml",
        "--input=i.yml",
        "--no-source",
    ]);
    run.env("TOKEN", "s3cr3t-of-the-gate");
    run
}

fn a_command_rejects_with_the_end_of_its_output(target: Target) {
    let process = "steps:
      - loop: change
        rounds: 2
        steps:
          - step: worker
            run: |
              echo round >> rounds; cat > told
          - command: tests
            connections: {ci: [TOKEN]}
            run: |
              touch litter; seq 50000; echo \"bad $TOKEN\" >&2
              test $(wc -l < rounds) = 2 | cat
              echo passed
      - command: after
        run: |
          test ! -e litter; test $(wc -c < told) -lt 20000
          grep -q 'status 1.*49999.n50000.*bad .redacted.' told";
    assert_eq!(
        run(&target, process).lines().last().unwrap()["status"]["terminalResult"]["status"],
        "succeeded"
    );
    target.assert_not_stored("s3cr3t");

    for (steps, reason) in [
        ("{command: c, run: 'false'}", "c_rejected"),
        ("{command: c, run: kill -9 $$}", "c_rejected"),
        ("{command: c, run: sleep 600, timeout: 200ms}", "c_failed"),
        ("{step: s, run: echo boom; exit 3}", "status 3. boom"),
    ] {
        assert_contains(run(&target, &format!("steps: [{steps}]")).refusal(), reason);
    }
    target.assert_nothing_is_left();
}

#[test]
fn research_leaves_its_last_accepted_iteration_on_the_branch() {
    let remote = Remote::new();
    let target = Target::process(&["--allow-source-folder", &remote.path("")]);
    let script = |text: String| json!({"kind": "script", "command": ["sh", "-ec", text]});
    let scout = |field: &str| {
        script(format!(
            "echo '{}'",
            json!({"output": {field: ""}, "signals": {}, "diagnostic": null})
        ))
    };
    let review = |verdict: &str| {
        let signals = json!({"verdict": verdict, "answer": "continue"});
        json!({
            "output": {"title": "found", "description": ""},
            "signals": signals,
            "diagnostic": {"message": ""},
        })
    };
    let accepted = review("accepted");
    let rejected = review("rejected");
    let reviewer =
        format!("test $(wc -l < RESEARCH.md) -le 2 && echo '{accepted}' || echo '{rejected}'");
    let plan = json!({"harness": "claude", "provider": "anthropic", "nodes": {
        "explorer": scout("openings"),
        "synthesizer": scout("synthesis"),
        "challenger": scout("doubts"),
        "researcher": script("echo finding >> RESEARCH.md".into()),
        "reviewer": script(reviewer),
    }});
    fs::write(target.home().join("plan.json"), plan.to_string()).unwrap();
    fs::write(target.home().join("i.yml"), "task: t").unwrap();
    let mut run = target.client(&[
        "run",
        "--title=t",
        "--template=auto-research",
        "--push",
        "--input=i.yml",
    ]);
    run.args([
        "--runtime-config=plan.json",
        "--repository",
        &remote.path("app.git"),
    ]);
    assert_contains(run.refusal(), "research_review_budget_exhausted");
    let branch = remote.git(&["branch", "--list", "zeroshot/*", "--format=%(refname)"]);
    assert_eq!(
        remote.git(&["show", &format!("{branch}:RESEARCH.md")]),
        "finding\nfinding"
    );
}

/// Writes `content` to the file `name`, and returns the command `zeroshot graph ARGUMENTS NAME`.
fn graph(directory: &Path, arguments: &str, name: &str, content: impl AsRef<[u8]>) -> Command {
    fs::write(directory.join(name), content).unwrap();
    let mut graph = target::zeroshot();
    graph
        .arg("graph")
        .args(arguments.split(' '))
        .arg(name)
        .current_dir(directory);
    graph
}

#[test]
fn a_short_file_is_the_same_however_it_is_saved_and_expands_to_valid_files() {
    let directory = tempfile::tempdir().unwrap();
    let expand = |name, content: String| graph(directory.path(), "expand", name, content).json();
    let schema = |kind| {
        jsonschema::validator_for(
            &serde_json::from_str(&target::zeroshot().args(["graph", "schema", kind]).text())
                .unwrap(),
        )
        .unwrap()
    };
    let steps = json!([{"step": "w", "prompt": "Two\nlines\n"}, {"command": "c", "run": "a\nb\n"}]);
    let json = json!({
        "agent": "codex",
        "model": "m",
        "steps": [{"loop": "l", "rounds": 2, "steps": steps}],
    });
    let yaml = "agent: codex\nmodel: m\nsteps:\n\
                - loop: l\n  rounds: 2\n  steps:\n  - step: w\n    prompt: |\n      Two\n      \
                lines\n  - command: c\n    run: |\n      a\n      b\n";
    let clean = expand("p.json", json.to_string());
    assert_eq!(expand("p.yaml", yaml.into()), clean);
    assert_eq!(
        expand("p.yml", format!("\u{feff}{}", yaml.replace('\n', "\r\n"))),
        clean
    );

    assert!(schema("short").is_valid(&json));
    assert!(!schema("short").is_valid(&json!({"steps": [{"step": "w", "promt": "p"}]})));
    assert!(
        schema("graph").is_valid(&clean["graph"]) && schema("plan").is_valid(&clean["runtime"])
    );
    fs::write(
        directory.path().join("plan.json"),
        clean["runtime"].to_string(),
    )
    .unwrap();
    let mut again = graph(
        directory.path(),
        "expand --runtime-config plan.json",
        "g.json",
        clean["graph"].to_string(),
    );
    assert_eq!(again.json(), clean);
}

#[test]
fn errors_and_warnings_are_reported_as_json() {
    let directory = tempfile::tempdir().unwrap();
    let check = |flags, name, content: &str| {
        let output = graph(directory.path(), flags, name, content)
            .output()
            .unwrap();
        (
            output.status.success(),
            serde_json::from_slice::<Value>(&output.stdout).unwrap()["diagnostics"][0].take(),
        )
    };
    let expected = json!({
        "severity": "error",
        "code": "syntax",
        "node": null,
        "message": "the key `steps` appears twice; keep one",
        "file": "p.yml",
        "line": 2,
        "column": 1,
        "excerpt": "steps: []",
    });
    assert_eq!(
        check("check", "p.yml", "steps: []\r\nsteps: []"),
        (false, expected)
    );

    let unread = format!(
        "{:#}",
        Run::of([Node::verifier("review", "")]).0["submission"]["graph"]
    );
    let (has_passed, warning) = check("check", "g.json", &unread);
    assert_eq!(
        json!([has_passed, warning["code"], warning["node"]]),
        json!([true, "unread-verdict", "review"])
    );
    assert!(!check("check --deny-warnings", "g.json", &unread).0);
}
