//! A reviewer's reproduction commands, and repair loops that make no progress. The runs use
//! `software-change`, with scripts in place of agents.

use crate::support::*;

crate::on_both_runners!(a_command_is_run_then_run_again_and_can_be_withdrawn);

const ROUND: &str = "echo >> .git/rounds; round=$(wc -l < .git/rounds); \
                     printf 'round %s: %s\\n' $round \"$(cat)\" >&2";

fn software_change(worker: &str, code: &str) -> Run {
    let script = |script: String| json!({"kind": "script", "command": ["sh", "-ec", script]});
    let accepted = json!({
        "output": null,
        "signals": {"verdict": "accepted"},
        "diagnostic": {"message": "Accepted."},
    });
    let template =
        std::fs::read_to_string(project_root().join("templates/software-change.yaml")).unwrap();
    let mut nodes = json!({
        "worker": script(format!("{ROUND}; {worker}")),
        "acceptance": script(format!("echo '{accepted}'")),
        "code": script(code.replace("ACCEPT", &format!("echo '{accepted}'"))),
    });
    nodes["code"]["connections"] = json!({"review": ["TOKEN"]});
    Run::short(
        template.replace("deliver: pull_request", "deliver: none"),
        nodes,
    )
    .with_param(
        "connections",
        json!({"review": {"TOKEN": "reviewers-secret"}}),
    )
}

fn rejecting(commands: &[&str]) -> String {
    let diagnostic = json!({"message": "It is rude.", "reproduce": commands});
    format!(
        "echo '{}'",
        json!({"output": null, "signals": {"verdict": "rejected"}, "diagnostic": diagnostic})
    )
}

fn a_command_is_run_then_run_again_and_can_be_withdrawn(target: Target) {
    let commands = [
        "echo saw $(cat greeting) [$TOKEN] | tee mess; grep -q hello greeting",
        "test ! -e made-by-reviewer -a ! -e mess",
        "exit 7",
    ];
    let code = format!(
        "grep -o '\"claims\".*' $ZEROSHOT_REVIEW >&2; touch made-by-reviewer
         if grep -q hello greeting; then ACCEPT; else {}; fi",
        rejecting(&commands)
    );
    let log = target.succeeds(&software_change(
        "case $round in 3) echo hello;; *) echo oi $round;; esac > greeting",
        &code,
    ));
    let worker_input = |round: &str, name: &str| {
        let input = log
            .lines()
            .find_map(|line| line.strip_prefix(round))
            .unwrap();
        serde_json::from_str::<Value>(input).unwrap()[name]
            .as_str()
            .unwrap()
            .to_owned()
    };

    // Each command ran in a fresh copy, and without the reviewer's secret.
    let first = worker_input("round 2: ", "codeFeedback");
    assert_contains(
        &first,
        format!(
            "Reproduced by the engine, in a fresh copy:\n$ {}\nIt exited with status 1.",
            commands[0]
        )
        .as_str(),
    );
    assert_contains(&first, "The end of its stdout:\nsaw oi 1 []");
    assert_contains(
        &first,
        format!(
            "Not reproduced by the engine, in a fresh copy:\n$ {}\n",
            commands[1]
        )
        .as_str(),
    );

    // The second round cost no review, and the third was reviewed although a command still failed.
    assert_contains(worker_input("round 3: ", "recheckFeedback"), "saw oi 2 []");
    assert_eq!(
        ["worker", "acceptance", "code"]
            .map(|node| log.matches(&format!("{node} started")).count()),
        [3, 2, 2]
    );
    let claims = log
        .lines()
        .rfind(|line| line.starts_with("\"claims\""))
        .unwrap();
    let claims: Value = serde_json::from_str(&format!("{{{claims}")).unwrap();
    assert_eq!(
        field_values(&claims["claims"], "standing"),
        json!(["fixed", "not_reproduced", "still_fails"])
    );
    target.assert_nothing_is_left();
}

#[test]
fn a_rejection_that_does_not_reproduce_still_counts_and_ends_a_stalled_loop() {
    let target = Target::process(&[]);
    let run = target.submit(&software_change(
        "echo same > greeting",
        &rejecting(&["true"]),
    ));
    let result = target.result(&run);
    assert_eq!(result["reason"], "no_progress");
    assert_contains(
        &result["context"]["primary"],
        "a repair changed nothing, and the objection of `code` stands: It is rude.",
    );
    assert_eq!(target.log(&run).matches("worker started").count(), 2);
    assert_contains(
        target.client(&["status", id(&run), "--text"]).text(),
        "): rejected: It is rude.",
    );

    // A resume gives the worker another attempt, with the reviewer's feedback.
    let resumed = target.client(&["resume", id(&run)]).json_run_id();
    assert_contains(target.log(&resumed), "\"codeFeedback\":\"It is rude.");
}

#[test]
fn files_that_were_rejected_are_not_reviewed_again() {
    let context = Target::process(&[]).fails(
        &software_change("echo $((round % 2)) > greeting", &rejecting(&[])),
        "no_progress",
    );
    assert_contains(
        context,
        "brought back files of an earlier round, and the objection of `code` stands",
    );
}

#[test]
fn a_command_outlives_the_server_and_its_review_is_not_repeated() {
    let mut target = Target::process(&[]);
    let pipe = target.home().join("pipe").display().to_string();
    command("mkfifo").arg(&pipe).text();
    let waiting = format!("test -e fixed || {{ echo ready; cat {pipe}; false; }}");
    let code = format!(
        "if test -e fixed; then ACCEPT; else {}; fi",
        rejecting(&[&waiting])
    );
    let run = target.submit(&software_change("test $round = 1 || touch fixed", &code));
    target
        .logs(&run)
        .find(|event| event["record"]["message"] == "ready")
        .unwrap();
    target.kill();
    std::fs::write(pipe, "said meanwhile\n").unwrap();
    target.start();
    let log = target.log_of_success(&run);
    assert_contains(&log, "ready\\nsaid meanwhile");
    assert_eq!(log.matches("code started").count(), 2);
}

#[test]
fn a_command_that_cannot_be_run_confirms_nothing_and_clears_nothing() {
    let code = format!(
        "if test -e fixed; then ACCEPT; else {}; fi",
        rejecting(&["no-such-program", "test -e fixed"])
    );
    let mut run = software_change(
        "case $round in 2) touch broken;; 3) mv broken fixed;; esac",
        &code,
    );
    run.0["submission"]["runtime"]["nodes"]["code"]["workspace"] = "clean".into();
    let log = Target::process(&[])
        .succeeds(&run.with("environment", json!({"startup": "test ! -e broken"})));
    assert_contains(
        &log,
        "Not reproduced by the engine, in a fresh copy:\n$ no-such-program\nIt could not be run",
    );
    assert_contains(
        &log,
        "$ test -e fixed\nIt could not be run: in a clean copy of the work, \
         the `startup` hook failed",
    );
    assert_eq!(log.matches("code started").count(), 2);
}

#[test]
fn a_stopped_run_reports_its_open_rejections() {
    let target = Target::process(&[]);
    let run = target.submit(&software_change(
        "test $round = 1 || { echo ready >&2; sleep 600; }",
        &rejecting(&[]),
    ));
    target
        .logs(&run)
        .find(|event| event["record"]["message"] == "ready")
        .unwrap();
    assert_contains(
        target.client(&["force-stop", id(&run), "--text"]).text(),
        "rejected: It is rude.",
    );
}
