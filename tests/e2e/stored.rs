//! Connections and profiles that a target stores.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::git::{self, Remote};
use crate::support::graph::profile_run;
use crate::support::postgres::Postgres;
use crate::support::*;

fn revealing() -> Run {
    Run::of([Node::revealing("db", "TOKEN")])
}

#[test]
fn a_connection_is_encrypted_and_comes_whole_from_the_nearest_place() {
    let target = Target::process(&[]);
    let set = |scope, values: Value| {
        let mut set = target.local(&["connection", "set", "db", "--json-stdin", "--scope", scope]);
        set.stdin(piped(values));
        set
    };
    assert_eq!(
        set("org", json!({"TOKEN": "team-secret", "URL": "team-url"})).json(),
        json!({"connection": {"key": "db", "scope": "org", "kind": "static", "fields": ["TOKEN", "URL"]}})
    );
    assert_has(target.succeeds(&revealing()), "TEAM-SECRET");
    set("user", json!({"TOKEN": "own-secret"})).text();
    assert_has(target.succeeds(&revealing()), "OWN-SECRET");
    let sent = json!({"db": {"TOKEN": "sent-secret"}});
    let sending = || revealing().sending("connections", sent.clone());
    assert_has(target.succeeds(&sending()), "OWN-SECRET");
    assert_has(
        target.succeeds(&sending().preferring_sent_secrets()),
        "SENT-SECRET",
    );

    let both = Run::of([Node::step("work", "").declaring(json!({"db": ["TOKEN", "URL"]}))]);
    let partly_sent = both.clone().sending("connections", sent);
    for (run, place) in [
        (both, "stored"),
        (partly_sent.clone(), "--prefer-env-secrets"),
        (partly_sent.preferring_sent_secrets(), "sent"),
    ] {
        target
            .socket()
            .refuses("run/submit", &run.0, "connection.missing", place);
    }
    let listed = target.local(&["connection", "list"]).json();
    assert_eq!(
        each(&listed["connections"], "scope"),
        json!(["user", "org"])
    );
    for secret in ["team-secret", "own-secret"] {
        target.assert_not_stored(secret);
    }

    assert_has(set("org", json!({})).refusal(), "1 to 64 fields");
    assert_has(set("org", json!({"TOKEN": ""})).refusal(), "TOKEN is empty");
    assert_has(
        set("org", json!({"GIT_USERNAME": "a", "GIT_PASSWORD": "b"})).refusal(),
        "GIT_HOST",
    );
    assert_has(
        target
            .local(&["connection", "set", "git", "--field", "GIT_SSH_PRIVATE_KEY"])
            .refusal(),
        "--json-stdin",
    );
    assert!(
        !set("org", json!("pasted-secret"))
            .refusal()
            .contains("pasted-secret")
    );
    for (scope, deleted) in [("user", true), ("user", false), ("org", true)] {
        let answer = target
            .local(&["connection", "delete", "db", "--scope", scope])
            .json();
        assert_eq!(answer, json!({"deleted": deleted}));
    }
    target.socket().refuses(
        "run/submit",
        &revealing().0,
        "connection.missing",
        "connection set",
    );
}

#[test]
fn a_stored_key_goes_to_the_base_url_that_is_stored_with_it() {
    let bin = tempfile::tempdir().unwrap();
    let agent = r#"#!/bin/sh
        echo "calling $ANTHROPIC_BASE_URL." >&2
        echo '{"type":"result","is_error":false,"structured_output":{"response":null}}'"#;
    fs::write(bin.path().join("claude"), agent).unwrap();
    fs::set_permissions(bin.path().join("claude"), fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!(
        "{}:{}",
        bin.path().display(),
        std::env::var("PATH").unwrap()
    );
    let target = Target::serve(&["--runner", "process"], &[("PATH", &path)]);
    let values =
        json!({"ANTHROPIC_API_KEY": "dummy-key", "ANTHROPIC_BASE_URL": "http://stored.invalid"});
    target.set_connection("anthropic", values);

    let run = Run::of([Node::step("work", "").by_agent("claude", "anthropic", "Work.")]);
    let mut cli = target.cli(&["--text"]);
    cli.args(run.arguments(target.home()))
        .args(["--no-source", "--target", "local"]);
    assert_has(
        cli.env("ANTHROPIC_BASE_URL", "http://own.invalid").text(),
        "calling http://stored.invalid.",
    );
    assert_has(
        cli.env("ANTHROPIC_API_KEY", "own-key").text(),
        "calling http://stored.invalid.",
    );
    assert_has(
        cli.arg("--prefer-env-secrets").text(),
        "calling http://own.invalid.",
    );
    assert_has(cli.env_remove("ANTHROPIC_BASE_URL").text(), "calling .");
}

#[test]
fn profiles_are_checked_found_by_scope_and_run() {
    let target = Target::process(&[]);
    let set = |name: &str, run: &Run, more: &[&str]| {
        let mut set = target.local(&["profile", "set", name]);
        set.args(&run.arguments(target.home())[3..7]).args(more);
        set
    };
    let run = |more: &[&str]| {
        let mut run = target.local(&[
            "run",
            "--text",
            "--title",
            "t",
            "--no-source",
            "--input",
            "input.json",
        ]);
        run.args(more);
        run
    };
    fs::write(
        target.home().join("hooks.json"),
        r#"{"variables": {"WHO": "team"}}"#,
    )
    .unwrap();
    let greet = |more: &str| Run::script(&format!("echo \"hello ${{WHO}}{more}\" >&2"));
    let first =
        set("greet", &greet("."), &["--environment", "hooks.json"]).json()["profile"].take();
    assert_has(run(&[]).refusal(), "no default profile");
    assert_eq!(
        target.local(&["profile", "default", "greet"]).json(),
        json!({"scope": "org", "name": "greet"})
    );
    assert_has(run(&[]).text(), "hello team.");
    assert_has(run(&["--no-environment"]).text(), "hello .");
    assert_has(
        run(&["--profile", "greet", "--push"]).refusal(),
        "leave those flags",
    );

    set("greet", &greet("me!"), &["--scope", "user"]).text();
    assert_has(run(&["--profile", "greet"]).text(), "hello me!");
    assert_has(
        run(&["--profile", "org:greet", "--submission-key", "once"]).text(),
        "hello team.",
    );
    let second = set("greet", &greet("again"), &[]).json()["profile"].take();
    assert_eq!(
        (&second["id"], &second["isDefault"]),
        (&first["id"], &json!(true))
    );
    assert_has(
        run(&["--profile", "org:greet", "--submission-key", "once"]).text(),
        "hello team.",
    );
    assert_eq!(
        target.local(&["profile", "show", "org:greet"]).json(),
        second
    );

    let mut unbound = greet("").as_profile("unbound");
    unbound["runtime"]["nodes"] = json!({});
    target
        .socket()
        .refuses("profile/set", &unbound, "run.rejected", "binding-missing");
    let mut wrong_input = profile_run("greet");
    wrong_input["initialInput"] = json!(7);
    target.socket().refuses(
        "profile/run",
        &wrong_input,
        "run.rejected",
        "input-mismatch",
    );

    assert_eq!(
        target.local(&["profile", "remove", "greet"]).json(),
        json!({"deleted": true})
    );
    assert_eq!(
        each(
            &target.local(&["profile", "list"]).json()["profiles"],
            "scope"
        ),
        json!(["user"])
    );
    assert_has(
        target.local(&["profile", "default", "greet"]).refusal(),
        "profile.not_found",
    );
}

#[test]
fn a_resumed_run_reads_its_stored_connections_anew_and_no_others() {
    let target = Target::process(&[]);
    let picky = Node::step("work", "test $TOKEN = renewed").declaring(json!({"db": ["TOKEN"]}));
    target.set_connection("db", json!({"TOKEN": "expired"}));
    let run = target.submit(&Run::of([picky.clone()]));
    assert_eq!(target.result(&run)["reason"], "work_failed");
    target.set_connection("db", json!({"TOKEN": "renewed"}));
    let mut member = target.socket_for("member --scope runs:submit,runs:control");
    member.refuses("run/resume", &run, "auth.forbidden", "not granted");
    let resumed = target.local(&["resume", id(&run)]).json_run();
    target.log_of_success(&resumed);

    // An admin who resumes a member's graph lends it nothing.
    let own = Run::of([picky]).sending("connections", json!({"db": {"TOKEN": "members"}}));
    let run = member.call("run/submit", &own.0);
    target.result(&run);
    assert_eq!(
        target.result(&target.local(&["resume", id(&run)]).json_run())["reason"],
        "work_failed"
    );
}

#[test]
fn a_resume_sends_no_earlier_secret_to_a_url_that_was_stored_since() {
    let target = Target::process(&[]);
    target.set_connection("proxy", json!({"URL": "http://first.invalid"}));
    let call = Node::step("work", "false").declaring(json!({"proxy": ["URL"], "own": ["TOKEN"]}));
    let run = target
        .submit(&Run::of([call]).sending("connections", json!({"own": {"TOKEN": "personal"}})));
    target.result(&run);
    let run = target.local(&["resume", id(&run)]).json_run();
    target.result(&run);
    target.set_connection("proxy", json!({"URL": "http://second.invalid"}));
    assert_has(
        target.local(&["resume", id(&run)]).refusal(),
        "`proxy` has changed",
    );
    target
        .local(&["resume", id(&run)])
        .env("TOKEN", "personal")
        .text();
}

#[test]
fn a_resume_takes_a_connection_that_was_stored_since_unless_the_run_preferred_its_own() {
    let target = Target::process(&[]);
    let failing = || {
        let node = Node::step("work", "echo $TOKEN | tr a-z A-Z >&2; false");
        Run::of([node.declaring(json!({"db": ["TOKEN"]}))])
            .sending("connections", json!({"db": {"TOKEN": "first"}}))
    };
    let mut plain = target.submit(&failing());
    let mut preferring = target.submit(&failing().preferring_sent_secrets());
    target.set_connection("db", json!({"TOKEN": "stored"}));
    let resume = |run: &mut Value, flags: &[&str]| {
        target.result(run);
        *run = target
            .local(&["resume", id(run)])
            .args(flags)
            .env("TOKEN", "shell")
            .json_run();
        target.log(run)
    };
    for _ in 0..2 {
        assert_has(resume(&mut plain, &[]), "STORED");
        assert_has(resume(&mut preferring, &[]), "SHELL");
    }
    assert_has(resume(&mut plain, &["--prefer-env-secrets"]), "SHELL");
}

#[test]
fn stored_git_credentials_come_before_sent_ones() {
    let remote = Remote::new();
    let (_server, url) = remote.over_https();
    let target = Target::process(&["--git-ca", &remote.path("ca.pem")]);
    target.set_connection("git", git::stored_login(&url));
    let wrong = json!({"kind": "https", "username": "wrong", "password": "wrong"});
    let run = || {
        Run::script("false")
            .with("source", remote.source(&url))
            .sending("gitCredentials", wrong.clone())
    };
    let first = target.submit(&run());
    assert_eq!(target.result(&first)["reason"], "work_failed");
    let resume = json!({"runId": first["runId"], "gitCredentials": wrong});
    let resumed = json!({"runId": target.socket().call("run/resume", &resume)["runId"]});
    assert_eq!(target.result(&resumed)["reason"], "work_failed");
    target.fails(
        &run().preferring_sent_secrets(),
        "source_checkout_unavailable",
    );

    // A key that may not use the stored ones is left with what it sends.
    let ungranted = target
        .socket_for("dev --scope runs:submit")
        .call("run/submit", &run().0);
    assert_eq!(
        target.result(&ungranted)["reason"],
        "source_checkout_unavailable"
    );

    let mut named = target.cli(&[]);
    named.args(Run::script("true").arguments(target.home()));
    named.args([
        "--target=local",
        "--repository",
        &url,
        "--source-connection=git",
    ]);
    named
        .env("GIT_USERNAME", "wrong")
        .env("GIT_PASSWORD", "wrong")
        .text();
}

#[test]
fn a_submitter_mends_their_git_credentials_and_nobody_else_spoils_the_resume() {
    let remote = Remote::new();
    let (_server, url) = remote.over_https();
    let target = Target::process(&["--git-ca", &remote.path("ca.pem")]);
    let mut own = target.socket_for("cy --scope runs:submit,runs:control,connections:write");
    let run = own.call(
        "run/submit",
        &Run::script("false").with("source", remote.source(&url)).0,
    );
    assert_eq!(target.result(&run)["reason"], "source_checkout_unavailable");
    own.call(
        "connection/set",
        &json!({"scope": "user", "key": "git", "values": git::stored_login(&url)}),
    );
    let run = json!({"runId": own.call("run/resume", &run)["runId"]});
    assert_eq!(target.result(&run)["reason"], "work_failed");
    assert_has(
        target.local(&["resume", id(&run)]).refusal(),
        "have the run's submitter resume it",
    );
    own.call("run/resume", &run);
}

#[test]
fn a_branch_is_found_with_the_stored_login_for_a_user_who_has_none() {
    let remote = Remote::new();
    let (_server, url) = remote.over_https();
    let target = Target::process(&["--git-ca", &remote.path("ca.pem")]);
    let run = || {
        let mut run = target.cli(&[]);
        run.args(Run::script("test -e greet.sh").arguments(target.home()));
        run.args(["--target=local", "--detach", "--repository", &url]);
        run
    };
    assert_has(run().refusal(), "check it, and the stored Git credentials");
    target.set_connection("git", git::stored_login(&url));
    target.log_of_success(&run().json_run());
    target.log_of_success(
        &run()
            .args(["--branch=main", "--source-connection=git"])
            .json_run(),
    );
}

#[test]
fn the_master_key_is_rotated_under_a_live_run() {
    rotate(Target::process(&[]));
}

#[test]
fn the_master_key_is_rotated_on_postgres() {
    let postgres = Postgres::start();
    let target = Target::process(&["--database", &postgres.url, "--lease", "2s"]);
    let mut peer = target.peer();
    peer.terminate();
    assert_has(
        peer.console(&["target", "rotate-master-key"]).refusal(),
        "stop those servers",
    );
    rotate(target);
    assert_has(
        peer.console(&["target", "serve", "--listen", "127.0.0.1:0"])
            .refusal(),
        "another master key",
    );
}

fn rotate(mut target: Target) {
    target.set_connection("db", json!({"TOKEN": "team-secret"}));
    let run = target.submit(&Run::of([
        Node::gated(":", ":").with("name", json!("first")),
        Node::revealing("db", "TOKEN"),
    ]));
    target.logs(&run).until("ready");
    let file = target.storage().join("master.key");
    let old = fs::read_to_string(&file).unwrap();
    assert_has(
        target.console(&["target", "rotate-master-key"]).refusal(),
        "stop every server",
    );
    target.terminate();
    let rotated = target.console(&["target", "rotate-master-key"]).json();
    let new = fs::read_to_string(&file).unwrap();
    assert_ne!(new, old);
    assert_eq!(
        fs::read_to_string(rotated["oldKeyFile"].as_str().unwrap()).unwrap(),
        old
    );

    // As if it had been cut short just after the database changed.
    fs::rename(&file, target.storage().join("master.key.new")).unwrap();
    fs::write(&file, old).unwrap();
    assert_has(
        target
            .console(&["target", "serve", "--listen", "127.0.0.1:0"])
            .refusal(),
        "interrupted",
    );
    target.console(&["target", "rotate-master-key"]).text();
    assert_eq!(fs::read_to_string(&file).unwrap(), new);

    target.start();
    target.open_gate(&run, "");
    assert_has(target.log_of_success(&run), "TEAM-SECRET");
    assert_has(target.succeeds(&revealing()), "TEAM-SECRET");
}
