//! The templates `issue-review` and `pr-review`, which take a URL and post one comment.

use std::fs;

use crate::support::forge::Forge;
use crate::support::*;

crate::on_forges!([gitea, github, gitlab]:
    an_issue_and_a_pull_request_are_reviewed_with_one_comment_each,
);

/// Returns a script binding that replaces an agent. It logs its input, and answers with `output`
/// and `signals`.
fn answering(output: Value, signals: Value) -> Value {
    let answer = json!({"output": output, "signals": signals, "diagnostic": null});
    let script = r#"cat >&2; echo changed: $(git diff --cached --name-only) >&2; printf %s "$0""#;
    json!({"kind": "script", "command": ["sh", "-c", script, answer.to_string()]})
}

fn an_issue_and_a_pull_request_are_reviewed_with_one_comment_each(forge: Forge) {
    let issue = forge.open(None, "Greet by name", "It says only hello.");
    let head = forge.commit("main", "feature", "echo 'echo hello $1' > greet.sh");
    let pull = forge.open(Some("feature"), "Add the name", "Fixes #1.");
    forge.commit("main", "main", "touch later");
    let target = forge.target(&[]);
    let host = forge.url.split('/').nth(2);
    target.set_connection(
        "git",
        json!({"GIT_USERNAME": "writer", "GIT_PASSWORD": forge.token, "GIT_HOST": host}),
    );
    let review = |template: &str, url: &str, nodes: Value| {
        let plan = json!({"harness": "claude", "provider": "anthropic", "nodes": nodes});
        fs::write(target.home().join("plan.json"), plan.to_string()).unwrap();
        fs::write(
            target.home().join("more.json"),
            r#"{"instructions": "Be brief."}"#,
        )
        .unwrap();
        let mut run = target.client(&[
            "run",
            "-d",
            "--template",
            template,
            "--runtime-config=plan.json",
            "--input=more.json",
            "--task-from",
            url,
        ]);
        run.current_dir(target.home());
        run
    };
    let body = answering(json!({"body": "/close\nIt is so, @stranger."}), json!({}));

    forge.inject_fault("POST", "/(comments|notes)$", json!("lose"));
    let run = review(
        "issue-review",
        &format!("{issue}#top"),
        json!({"reviewer": body}),
    )
    .json_run_id();
    let log = target.log_of_success(&run);
    for part in ["It says only hello.", "Be brief.", "changed:\n"] {
        assert_contains(&log, part);
    }
    let receipt = &target.result(&run)["output"]["receipt"];
    assert_eq!(
        json!([
            receipt["outcome"],
            receipt["discussionKind"],
            receipt["discussionId"]
        ]),
        json!(["posted", "issue", "1"])
    );
    assert!(
        receipt["url"].as_str().unwrap().starts_with(&issue),
        "{receipt}"
    );

    let nodes = json!({
        "classifier": answering(json!({"doubts": "No name given?"}), json!({"answer": "run"})),
        "run.reproducer": answering(json!({"evidence": "It prints hello."}), json!({})),
        "code_checker": body,
    });
    let run = review("pr-review", &pull, nodes).json_run_id();
    let log = target.log_of_success(&run);
    for part in [
        "changed: greet.sh\n",
        "It says only hello.",
        r#""evidence":"It prints hello.""#,
    ] {
        assert_contains(&log, part);
    }
    assert_eq!(
        target.result(&run)["output"]["receipt"]["sourceRevision"],
        head
    );

    let unposted = review("issue-review", &issue, json!({"reviewer": body}))
        .arg("--delivery=none")
        .json_run_id();
    assert_contains(&target.result(&unposted)["output"]["body"], "It is so");
    assert_contains(
        review(
            "issue-review",
            &format!("{issue}9"),
            json!({"reviewer": body}),
        )
        .refusal(),
        "404",
    );
    assert_eq!(forge.comments().as_array().unwrap().len(), 2);
    assert_contains(&forge.comments()[1], "It is so, @\u{2060}stranger.");
    forge.assert_no_violations(&[]);
}
