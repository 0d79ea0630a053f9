//! Tests the forms in which SARIF can give a result's location, message and status.

use serde_json::{Value, json};

use super::parse;

/// Parses a log with this one result, whose run has rules, artifacts and bases to refer to.
fn parse_result(result: Value) -> String {
    let rules = json!([
        {"id": "R0", "messageStrings": {"unused": {"text": "`{1}` in {{{0}}}"}}},
        {"id": "R1", "defaultConfiguration": {"level": "none"}},
    ]);
    let extension = json!({
        "guid": "pack",
        "rules": [{"id": "X0"}],
        "globalMessageStrings": {"shared": {"text": "shared {0}"}},
    });
    let run = json!({
        "tool": {"driver": {"rules": rules}, "extensions": [extension]},
        "originalUriBaseIds": {
            "ROOT": {"uri": "file:///my%20work/"},
            "SRC": {"uri": "src", "uriBaseId": "ROOT"},
            "CONTAINER": {"uri": "file:///elsewhere/"},
            "LIB": {"uri": "lib/", "uriBaseId": "CONTAINER"},
            "HIDDEN": {},
            "CYCLE": {"uriBaseId": "CYCLE"},
        },
        "artifacts": [{"location": {"uri": "listed.py", "uriBaseId": "SRC"}}],
        "logicalLocations": [{"fullyQualifiedName": "app::main"}],
        "results": [result],
    });
    parse(0, json!({"runs": [run]}), "").unwrap().concat()
}

#[test]
fn every_form_of_location_gives_a_path_in_the_project() {
    for (artifact, path) in [
        (json!({"uri": "./a%20%C3%A9.py"}), "a é.py"),
        (json!({"uri": "c#/a b.cs"}), "c#/a b.cs"),
        (json!({"uri": "/my work/a.py"}), "a.py"),
        (json!({"uri": "file:/my%20work/a.py"}), "a.py"),
        (json!({"uri": "file://localhost/my%20work/a.py"}), "a.py"),
        (json!({"uri": "a.py", "uriBaseId": "SRC"}), "src/a.py"),
        (json!({"uri": "a.py", "uriBaseId": "LIB"}), "lib/a.py"),
        (json!({"uri": "a.py", "uriBaseId": "%SRCROOT%"}), "a.py"),
        (json!({"uri": "a.py", "uriBaseId": "HIDDEN"}), "a.py"),
        (json!({"uri": "a.py", "uriBaseId": "CYCLE"}), "a.py"),
        (json!({"index": 0}), "src/listed.py"),
    ] {
        let location = json!({"artifactLocation": artifact, "region": {"startLine": 4}});
        let result =
            json!({"message": {"text": "bad"}, "locations": [{"physicalLocation": location}]});
        assert_eq!(parse_result(result), format!("{path}:4: bad"));
    }
}

#[test]
fn a_result_names_its_rule_and_message_in_any_standard_way() {
    let by_id = json!({"id": "unused", "arguments": ["f", "x"]});
    let shared = json!({"id": "shared", "arguments": ["text"]});
    let bad = json!({"text": "bad"});
    let in_extension = |component: Value| json!({"index": 0, "toolComponent": component});
    for (result, expected) in [
        (json!({"ruleIndex": 0, "message": by_id}), "R0 `x` in {f}"),
        (
            json!({"ruleId": "R0", "ruleIndex": -1, "message": by_id}),
            "R0 `x` in {f}",
        ),
        (
            json!({"ruleId": "R0/sub", "message": by_id}),
            "R0/sub `x` in {f}",
        ),
        (
            json!({"rule": in_extension(json!({"index": 0})), "message": shared}),
            "X0 shared text",
        ),
        (
            json!({"rule": in_extension(json!({"guid": "pack"})), "message": bad}),
            "X0 bad",
        ),
        (
            json!({"message": {"text": "{0} {1}", "arguments": ["a"]}}),
            "a {1}",
        ),
        (
            json!({"ruleIndex": 9, "message": {"id": "lost"}}),
            r#"{"id":"lost"}"#,
        ),
        (
            json!({"message": bad, "analysisTarget": {"uri": "a.py"}}),
            "a.py: bad",
        ),
        (
            json!({"message": bad, "locations": [{"logicalLocations": [{"index": 0}]}]}),
            "bad (in app::main)",
        ),
    ] {
        assert_eq!(parse_result(result), expected);
    }
}

#[test]
fn kinds_levels_and_suppressions_decide_what_is_a_finding() {
    let suppressed = |statuses: &[&str]| {
        let suppressions = Vec::from_iter(statuses.iter().map(|one| json!({"status": one})));
        json!({"suppressions": suppressions})
    };
    for (mut result, is_finding) in [
        (json!({"level": "note"}), true),
        (json!({"level": "none"}), false),
        (json!({"ruleId": "R1"}), false),
        (json!({"ruleId": "R1", "level": "error"}), true),
        (json!({"kind": "review", "level": "none"}), true),
        (json!({"kind": "informational"}), false),
        (json!({"baselineState": "absent"}), false),
        (suppressed(&[]), true),
        (suppressed(&["accepted"]), false),
        (suppressed(&["accepted", "underReview"]), true),
    ] {
        result["message"] = json!({"text": "bad"});
        assert_eq!(
            !parse_result(result.clone()).is_empty(),
            is_finding,
            "{result}"
        );
    }
}

#[test]
fn every_run_and_every_invocation_counts() {
    let result = json!({"message": {"text": "bad"}});
    let run = |invocation: Value| json!({"results": [result], "invocations": [invocation]});
    let good = run(json!({"executionSuccessful": true, "exitCode": 5}));
    let log = json!({"runs": [{"results": []}, good, good]});
    assert_eq!(parse(5, &log, "").unwrap(), ["bad", "bad"]);
    assert_eq!(parse(0, "", &log.to_string()).unwrap(), ["bad", "bad"]);

    let error = json!([{"level": "error", "message": {"text": "no such rule"}}]);
    let failed = run(json!({"executionSuccessful": true, "toolConfigurationNotifications": error}));
    let crash = parse(0, json!({"runs": [good, failed]}), "").unwrap_err();
    assert!(crash.starts_with("says in its SARIF that it did not succeed: no such rule"));
}

#[test]
fn sarif_results_are_findings_unless_passed_or_suppressed() {
    let result = |file: Value, extra_fields: Value| {
        let location = json!({"artifactLocation": file, "region": {"startLine": 4}});
        let mut result = json!({
            "ruleId": "R1",
            "message": {"text": "bad"},
            "locations": [{"physicalLocation": location}],
        });
        result
            .as_object_mut()
            .unwrap()
            .extend(extra_fields.as_object().unwrap().clone());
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
    assert_eq!(parse(1, &log, "").unwrap(), found);
    assert_eq!(
        parse(
            0,
            format!("make: Entering\n{log:#}\n{log}\nmake: Leaving"),
            ""
        )
        .unwrap(),
        [found, found].concat()
    );
}
