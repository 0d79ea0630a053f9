//! Profiles that a target stores: their validation, their scopes, and running them.

use std::fs;

use crate::support::graph::profile_run;
use crate::support::*;

#[test]
fn profiles_are_checked_found_by_scope_and_run() {
    let target = Target::process(&[]);
    let set = |name: &str, run: &Run, extra_flags: &[&str]| {
        let mut set = target.client(&["profile", "set", name]);
        set.args(&run.arguments(target.home())[3..7])
            .args(extra_flags);
        set
    };
    let run = |extra_flags: &[&str]| {
        let mut run = target.client(&[
            "run",
            "--text",
            "--title",
            "t",
            "--no-source",
            "--input",
            "input.json",
        ]);
        run.args(extra_flags);
        run
    };
    fs::write(
        target.home().join("hooks.json"),
        r#"{"variables": {"WHO": "team"}}"#,
    )
    .unwrap();
    let greet = |suffix: &str| Run::script(&format!("echo \"hello ${{WHO}}{suffix}\" >&2"));
    let first =
        set("greet", &greet("."), &["--environment", "hooks.json"]).json()["profile"].take();
    assert_contains(run(&[]).refusal(), "no default profile");
    assert_eq!(
        target.client(&["profile", "default", "greet"]).json(),
        json!({"scope": "org", "name": "greet"})
    );
    assert_contains(run(&[]).text(), "hello team.");
    assert_contains(run(&["--no-environment"]).text(), "hello .");
    assert_contains(
        run(&["--profile", "greet", "--push"]).refusal(),
        "leave those flags",
    );

    set("greet", &greet("me!"), &["--scope", "user"]).text();
    assert_contains(run(&["--profile", "greet"]).text(), "hello me!");
    assert_contains(
        run(&["--profile", "org:greet", "--submission-key", "once"]).text(),
        "hello team.",
    );
    let second = set("greet", &greet("again"), &[]).json()["profile"].take();
    assert_eq!(
        (&second["id"], &second["isDefault"]),
        (&first["id"], &json!(true))
    );
    assert_contains(
        run(&["--profile", "org:greet", "--submission-key", "once"]).text(),
        "hello team.",
    );
    assert_eq!(
        target.client(&["profile", "show", "org:greet"]).json(),
        second
    );

    let mut unbound = greet("").as_profile("unbound");
    unbound["runtime"]["nodes"] = json!({});
    target
        .socket()
        .assert_refused("profile/set", &unbound, "run.rejected", "binding-missing");
    let mut wrong_input = profile_run("greet");
    wrong_input["initialInput"] = json!(7);
    target.socket().assert_refused(
        "profile/run",
        &wrong_input,
        "run.rejected",
        "input-mismatch",
    );

    assert_eq!(
        target.client(&["profile", "remove", "greet"]).json(),
        json!({"deleted": true})
    );
    assert_eq!(
        field_values(
            &target.client(&["profile", "list"]).json()["profiles"],
            "scope"
        ),
        json!(["user"])
    );
    assert_contains(
        target.client(&["profile", "default", "greet"]).refusal(),
        "profile.not_found",
    );
}
