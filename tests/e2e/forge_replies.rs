//! Malformed replies from a forge. Such a reply delays the merge, and is never read as an empty
//! list.

use crate::support::forge::{Forge, repair_loop};
use crate::support::*;

/// Makes the forge send each malformed reply in turn, and asserts that the delivery waits and names
/// the request. A case is a path, the expected error, and the reply.
fn assert_each_reply_delays_the_merge(forge: &Forge, cases: &[(&str, &str, Value)]) {
    let target = forge.target(&[]);
    let deliver = json!({"deliver": "merge", "checks": ["tests"]});
    let run = target.submit(&forge.with_repository(repair_loop("touch new", deliver)));
    let mut log = target.logs(&run);
    let head = log.next_push();
    log.until_prefix("deliver waits: the required check");
    forge.report_ci(&head, "tests", "pending", "");
    for (path, error, reply) in cases {
        forge.control(json!({"do": "clear_faults"}));
        forge.control(json!({
            "do": "fault",
            "method": "GET",
            "path": format!("{path}$"),
            "effect": reply,
            "times": 1000,
        }));
        if path.contains("permission") || path.contains("members") {
            // A comment makes the delivery ask for its author's permissions.
            forge.comment("stranger", "review", "No.");
        }
        let expected = format!("{path}: {error}");
        while !log
            .until_prefix("deliver waits: the forge gives an unexpected")
            .contains(&expected)
        {}
    }
    assert_eq!(forge.pull_requests()[0]["state"], "open");
    forge.report_ci(&head, "tests", "success", "");
    forge.control(json!({"do": "clear_faults"}));
    target.log_of_success(&run);
    forge.assert_no_violations(&[]);
}

fn ok(body: Value) -> Value {
    json!({"body": body})
}

#[test]
fn on_github_an_unexpected_reply_delays_the_merge() {
    let review = json!({"id": 1, "user": null, "body": "", "state": "VETOED"});
    let error_page = json!({"status": 404, "body": "<h1>Not found</h1>"});
    let cases = [
        (
            "/reviews",
            "invalid type: map",
            ok(json!({"message": "Try later"})),
        ),
        (
            "/reviews",
            "[0].state: unknown variant `VETOED`",
            ok(json!([review])),
        ),
        ("/check-runs", "invalid type: null", ok(json!([]))),
        (
            "/check-runs",
            "it counts items",
            ok(json!({"total_count": 1, "check_runs": []})),
        ),
        ("/status", "it is not JSON", ok(json!("<h1>Sign in</h1>"))),
        (
            "/rules/branches/main",
            "[0]: missing field `parameters`",
            ok(json!([{"type": "required_status_checks"}])),
        ),
        ("/branches/main", "", ok(json!({}))),
        ("/actions/runs", "HTTP 404 with no message", error_page),
        ("/pulls/1", "missing field", ok(json!({}))),
        ("/permission", "missing field `permission`", ok(json!({}))),
    ];
    assert_each_reply_delays_the_merge(&Forge::start("github"), &cases);
}

#[test]
fn on_gitlab_an_unexpected_reply_delays_the_merge() {
    let cases = [
        ("/pipelines", "invalid type: null", ok(json!(null))),
        (
            "/jobs",
            "[0]: missing field `status`",
            ok(json!([{"id": 1, "name": "tests"}])),
        ),
        (
            "/bridges",
            "[0]: missing field `downstream_pipeline`",
            ok(json!([{"id": 1}])),
        ),
        ("/statuses", "invalid type: map", ok(json!({}))),
        ("/notes", "it is not JSON", ok(json!("<h1>Sign in</h1>"))),
        (
            "/members/all/14",
            "missing field `access_level`",
            ok(json!({})),
        ),
    ];
    assert_each_reply_delays_the_merge(&Forge::start("gitlab"), &cases);
}

/// GitLab omits `head_pipeline` for a token that may not read pipelines.
#[test]
fn on_gitlab_a_hidden_pipeline_does_not_count_as_no_pipeline() {
    let forge = Forge::start("gitlab");
    forge.control(json!({"do": "configure", "hidePipelines": true}));
    let target = forge.target(&[]);
    let run = target
        .submit(&forge.with_repository(repair_loop("touch new", json!({"deliver": "merge"}))));
    let reason = target
        .logs(&run)
        .until_prefix("deliver waits: the forge gives an unexpected");
    assert_contains(reason, "it lacks `head_pipeline`");
    assert_eq!(forge.pull_requests()[0]["state"], "open");

    forge.control(json!({"do": "configure", "hidePipelines": false}));
    target.log_of_success(&run);
}
