//! Connections that a target stores: their precedence, their use in resumed runs, and the master
//! key that encrypts them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::git::{self, Remote};
use crate::support::postgres::Postgres;
use crate::support::*;

fn secret_printing_run() -> Run {
    Run::of([Node::printing_secret("db", "TOKEN")])
}

#[test]
fn a_connection_is_encrypted_and_all_its_fields_come_from_one_scope() {
    let target = Target::process(&[]);
    let set = |scope, values: Value| {
        let mut set = target.client(&["connection", "set", "db", "--json-stdin", "--scope", scope]);
        set.stdin(stdin_from(values));
        set
    };
    assert_eq!(
        set("org", json!({"TOKEN": "team-secret", "URL": "team-url"})).json(),
        json!({
            "connection": {
                "key": "db",
                "scope": "org",
                "kind": "static",
                "fields": ["TOKEN", "URL"],
            },
        })
    );
    assert_contains(target.succeeds(&secret_printing_run()), "TEAM-SECRET");
    set("user", json!({"TOKEN": "own-secret"})).text();
    assert_contains(target.succeeds(&secret_printing_run()), "OWN-SECRET");
    let sent = json!({"db": {"TOKEN": "sent-secret"}});
    let sending = || secret_printing_run().with_param("connections", sent.clone());
    assert_contains(target.succeeds(&sending()), "OWN-SECRET");
    assert_contains(
        target.succeeds(&sending().preferring_sent_secrets()),
        "SENT-SECRET",
    );

    let both = Run::of([Node::step("work", "").with_connections(json!({"db": ["TOKEN", "URL"]}))]);
    let partly_sent = both.clone().with_param("connections", sent);
    for (run, expected_hint) in [
        (both, "stored"),
        (partly_sent.clone(), "--prefer-env-secrets"),
        (partly_sent.preferring_sent_secrets(), "sent"),
    ] {
        target
            .socket()
            .assert_refused("run/submit", &run.0, "connection.missing", expected_hint);
    }
    let listed = target.client(&["connection", "list"]).json();
    assert_eq!(
        field_values(&listed["connections"], "scope"),
        json!(["user", "org"])
    );
    for secret in ["team-secret", "own-secret"] {
        target.assert_not_stored(secret);
    }

    assert_contains(set("org", json!({})).refusal(), "1 to 64 fields");
    assert_contains(set("org", json!({"TOKEN": ""})).refusal(), "TOKEN is empty");
    assert_contains(
        set("org", json!({"GIT_USERNAME": "a", "GIT_PASSWORD": "b"})).refusal(),
        "GIT_HOST",
    );
    assert_contains(
        target
            .client(&["connection", "set", "git", "--field", "GIT_SSH_PRIVATE_KEY"])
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
            .client(&["connection", "delete", "db", "--scope", scope])
            .json();
        assert_eq!(answer, json!({"deleted": deleted}));
    }
    target.socket().assert_refused(
        "run/submit",
        &secret_printing_run().0,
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
    assert_contains(
        cli.env("ANTHROPIC_BASE_URL", "http://own.invalid").text(),
        "calling http://stored.invalid.",
    );
    assert_contains(
        cli.env("ANTHROPIC_API_KEY", "own-key").text(),
        "calling http://stored.invalid.",
    );
    assert_contains(
        cli.arg("--prefer-env-secrets").text(),
        "calling http://own.invalid.",
    );
    assert_contains(cli.env_remove("ANTHROPIC_BASE_URL").text(), "calling .");
}

#[test]
fn a_resumed_run_rereads_its_stored_connections_and_gets_no_others() {
    let target = Target::process(&[]);
    let needs_renewed_token =
        Node::step("work", "test $TOKEN = renewed").with_connections(json!({"db": ["TOKEN"]}));
    target.set_connection("db", json!({"TOKEN": "expired"}));
    let run = target.submit(&Run::of([needs_renewed_token.clone()]));
    assert_eq!(target.result(&run)["reason"], "work_failed");
    target.set_connection("db", json!({"TOKEN": "renewed"}));
    let mut member = target.socket_for("member --scope runs:submit,runs:control");
    member.assert_refused("run/resume", &run, "auth.forbidden", "not granted");
    let resumed = target.client(&["resume", id(&run)]).json_run_id();
    target.log_of_success(&resumed);

    // A member's graph does not get the admin's connections when the admin resumes it.
    let own = Run::of([needs_renewed_token])
        .with_param("connections", json!({"db": {"TOKEN": "members"}}));
    let run = member.call("run/submit", &own.0);
    target.result(&run);
    assert_eq!(
        target.result(&target.client(&["resume", id(&run)]).json_run_id())["reason"],
        "work_failed"
    );
}

#[test]
fn a_resume_sends_no_earlier_secret_to_a_url_that_was_stored_since() {
    let target = Target::process(&[]);
    target.set_connection("proxy", json!({"URL": "http://first.invalid"}));
    let call =
        Node::step("work", "false").with_connections(json!({"proxy": ["URL"], "own": ["TOKEN"]}));
    let run = target
        .submit(&Run::of([call]).with_param("connections", json!({"own": {"TOKEN": "personal"}})));
    target.result(&run);
    let run = target.client(&["resume", id(&run)]).json_run_id();
    target.result(&run);
    target.set_connection("proxy", json!({"URL": "http://second.invalid"}));
    assert_contains(
        target.client(&["resume", id(&run)]).refusal(),
        "`proxy` has changed",
    );
    target
        .client(&["resume", id(&run)])
        .env("TOKEN", "personal")
        .text();
}

#[test]
fn a_resume_takes_a_connection_that_was_stored_since_unless_the_run_preferred_its_own() {
    let target = Target::process(&[]);
    let failing = || {
        let node = Node::step("work", "echo $TOKEN | tr a-z A-Z >&2; false");
        Run::of([node.with_connections(json!({"db": ["TOKEN"]}))])
            .with_param("connections", json!({"db": {"TOKEN": "first"}}))
    };
    let mut plain = target.submit(&failing());
    let mut preferring = target.submit(&failing().preferring_sent_secrets());
    target.set_connection("db", json!({"TOKEN": "stored"}));
    let resume = |run: &mut Value, flags: &[&str]| {
        target.result(run);
        *run = target
            .client(&["resume", id(run)])
            .args(flags)
            .env("TOKEN", "shell")
            .json_run_id();
        target.log(run)
    };
    for _ in 0..2 {
        assert_contains(resume(&mut plain, &[]), "STORED");
        assert_contains(resume(&mut preferring, &[]), "SHELL");
    }
    assert_contains(resume(&mut plain, &["--prefer-env-secrets"]), "SHELL");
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
            .with_param("gitCredentials", wrong.clone())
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

    // A key that is not granted the stored credentials uses the ones that it sends.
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
fn only_the_submitter_resumes_a_run_with_their_fixed_git_credentials() {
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
    assert_contains(
        target.client(&["resume", id(&run)]).refusal(),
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
    assert_contains(run().refusal(), "check it, and the stored Git credentials");
    target.set_connection("git", git::stored_login(&url));
    target.log_of_success(&run().json_run_id());
    target.log_of_success(
        &run()
            .args(["--branch=main", "--source-connection=git"])
            .json_run_id(),
    );
}

#[test]
fn the_master_key_is_rotated_under_a_live_run() {
    assert_master_key_rotates(Target::process(&[]));
}

#[test]
fn the_master_key_is_rotated_on_postgres() {
    let postgres = Postgres::start();
    let target = Target::process(&["--database", &postgres.url, "--lease", "2s"]);
    let mut peer = target.peer();
    peer.terminate();
    assert_contains(
        peer.admin_command(&["target", "rotate-master-key"])
            .refusal(),
        "stop those servers",
    );
    assert_master_key_rotates(target);
    assert_contains(
        peer.admin_command(&["target", "serve", "--listen", "127.0.0.1:0"])
            .refusal(),
        "another master key",
    );
}

fn assert_master_key_rotates(mut target: Target) {
    target.set_connection("db", json!({"TOKEN": "team-secret"}));
    let run = target.submit(&Run::of([
        Node::gated(":", ":").with("name", json!("first")),
        Node::printing_secret("db", "TOKEN"),
    ]));
    target.logs(&run).until("ready");
    let file = target.storage().join("master.key");
    let old = fs::read_to_string(&file).unwrap();
    assert_contains(
        target
            .admin_command(&["target", "rotate-master-key"])
            .refusal(),
        "stop every server",
    );
    target.terminate();
    let rotated = target
        .admin_command(&["target", "rotate-master-key"])
        .json();
    let new = fs::read_to_string(&file).unwrap();
    assert_ne!(new, old);
    assert_eq!(
        fs::read_to_string(rotated["oldKeyFile"].as_str().unwrap()).unwrap(),
        old
    );

    // Simulate a rotation that was interrupted just after the database changed.
    fs::rename(&file, target.storage().join("master.key.new")).unwrap();
    fs::write(&file, old).unwrap();
    assert_contains(
        target
            .admin_command(&["target", "serve", "--listen", "127.0.0.1:0"])
            .refusal(),
        "interrupted",
    );
    target
        .admin_command(&["target", "rotate-master-key"])
        .text();
    assert_eq!(fs::read_to_string(&file).unwrap(), new);

    target.start();
    target.open_gate(&run, "");
    assert_contains(target.log_of_success(&run), "TEAM-SECRET");
    assert_contains(target.succeeds(&secret_printing_run()), "TEAM-SECRET");
}
