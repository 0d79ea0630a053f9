//! What a key with limited grants can do, and each way in which it might reach more.

use std::fs;

use crate::support::git::{self, Remote};
use crate::support::graph::profile_run;
use crate::support::socket::Socket;
use crate::support::*;

const RUNS: &str = "--scope runs:submit,runs:read,runs:control";
const FORBIDDEN: &str = "auth.forbidden";

/// Starts a target that stores a team secret, and the profile `review`, which uses the secret
/// without printing it.
fn target_with_secret(arguments: &[&str]) -> Target {
    let target = Target::process(arguments);
    target.set_connection(
        "gateway",
        json!({"GATEWAY_API_KEY": "team-secret", "GATEWAY_BASE_URL": "http://team.invalid"}),
    );
    let call = Node::step(
        "work",
        "test $GATEWAY_API_KEY = team-secret; echo calling $GATEWAY_BASE_URL >&2",
    );
    target.set_profile(
        "review",
        &Run::of([
            call.with_connections(json!({"gateway": ["GATEWAY_API_KEY", "GATEWAY_BASE_URL"]}))
        ]),
    );
    target
}

fn secret_printing_run() -> Run {
    Run::of([Node::printing_secret("gateway", "GATEWAY_API_KEY")])
}

/// Returns the params that run the profile `review`, with one field set.
fn review(field: &str, value: Value) -> Value {
    let mut run = profile_run("review");
    run[field] = value;
    run
}

#[test]
fn a_submitted_graph_gets_only_the_connections_granted_to_its_key() {
    let target = target_with_secret(&[]);
    target.set_connection("other", json!({"OTHER": "value"}));
    let mut member = target.socket_for(&format!(
        "member {RUNS},connections:write,profiles:write --connection other"
    ));
    member.assert_refused(
        "run/submit",
        &secret_printing_run().0,
        FORBIDDEN,
        "not granted",
    );
    let hook = json!({"startup": "env", "connections": {"gateway": ["GATEWAY_API_KEY"]}});
    member.assert_refused(
        "run/submit",
        &Run::of([]).with("environment", hook).0,
        FORBIDDEN,
        "not granted",
    );
    member.assert_refused(
        "profile/run",
        &profile_run("review"),
        FORBIDDEN,
        "not granted",
    );
    let swap = json!({
        "scope": "org",
        "key": "gateway",
        "values": {"GATEWAY_BASE_URL": "http://own.invalid"},
    });
    member.assert_refused("connection/set", &swap, FORBIDDEN, "not granted");
    member.assert_refused(
        "connection/delete",
        &json!({"scope": "org", "key": "gateway"}),
        FORBIDDEN,
        "not granted",
    );

    // The member also cannot reach the secret by writing a profile that a more trusted key runs.
    member.call("profile/set", &secret_printing_run().as_profile("review"));
    for mut trusted in [
        target.socket(),
        target.socket_for(&format!("ci {RUNS} --profile review")),
    ] {
        trusted.assert_refused(
            "profile/run",
            &profile_run("review"),
            FORBIDDEN,
            "was written with a key",
        );
    }

    // The member's own connection is private, and naming a key `admin` grants nothing.
    member.call(
        "connection/set",
        &json!({"scope": "user", "key": "gateway", "values": {"GATEWAY_API_KEY": "own"}}),
    );
    assert_contains(
        target.log_of_success(&member.call("run/submit", &secret_printing_run().0)),
        "OWN",
    );
    target.socket_for(&format!("admin {RUNS}")).assert_refused(
        "run/submit",
        &secret_printing_run().0,
        FORBIDDEN,
        "not granted",
    );
    target
        .socket_for("admin --scope admin --team other")
        .assert_refused(
            "run/submit",
            &secret_printing_run().0,
            "connection.missing",
            "gateway",
        );
    let mut granted = target.socket_for(&format!("lead {RUNS} --connection gateway"));
    assert_contains(
        target.log_of_success(&granted.call("run/submit", &secret_printing_run().0)),
        "TEAM-SECRET",
    );
}

#[test]
fn a_key_restricted_to_a_profile_cannot_supply_a_graph_hook_variable_or_url() {
    let target = target_with_secret(&[]);
    target.set_profile("debug", &secret_printing_run());
    target.set_profile("split", &Run::of([]));
    let mut ci = target.socket_for(&format!("ci {RUNS} --profile review,split"));
    assert_contains(
        target.log_of_success(&ci.call("profile/run", &profile_run("review"))),
        "calling http://team.invalid",
    );

    ci.assert_refused(
        "run/submit",
        &secret_printing_run().0,
        FORBIDDEN,
        "cannot submit a graph",
    );
    ci.assert_refused(
        "profile/run",
        &profile_run("debug"),
        "profile.not_found",
        "debug",
    );
    assert_eq!(
        field_values(
            &ci.call("profile/list", &json!({"scope": "org"}))["profiles"],
            "name"
        ),
        json!(["review", "split"])
    );
    for environment in [
        json!({"variables": {"HTTPS_PROXY": "http://own.invalid"}}),
        json!({"setup": "env"}),
        json!({"startup": "env"}),
        json!({"connections": {"gateway": ["GATEWAY_API_KEY"]}}),
    ] {
        ci.assert_refused(
            "profile/run",
            &review("environment", environment),
            FORBIDDEN,
            "hooks or variables",
        );
    }
    let own_url = json!({"GATEWAY_BASE_URL": "http://own.invalid"});
    let mut sending = review("connections", json!({"gateway": own_url}));
    assert_contains(
        target.log_of_success(&ci.call("profile/run", &sending)),
        "http://team.invalid",
    );
    sending["submissionKey"] = json!("preferring");
    sending["preferSentSecrets"] = json!(true);
    ci.assert_refused(
        "profile/run",
        &sending,
        "connection.missing",
        "GATEWAY_API_KEY",
    );

    // Secrets cannot be mixed either if the profile takes the URL from a separate connection, or
    // when the run is resumed.
    let split = Node::step("work", "false")
        .with_connections(json!({"gateway": ["GATEWAY_API_KEY"], "proxy": ["GATEWAY_BASE_URL"]}));
    target.set_profile("split", &Run::of([split]));
    target.set_connection("proxy", json!({"GATEWAY_BASE_URL": "http://team.invalid"}));
    let mut failed = ci.call("profile/run", &profile_run("split"));
    target.result(&failed);
    let mut redirected = profile_run("split");
    redirected["connections"] = json!({"proxy": own_url});
    failed["connections"] = json!({"proxy": own_url});
    redirected["preferSentSecrets"] = json!(true);
    failed["preferSentSecrets"] = json!(true);
    ci.assert_refused("profile/run", &redirected, FORBIDDEN, "cannot mix");
    ci.assert_refused("run/resume", &failed, FORBIDDEN, "cannot mix");

    // The key cannot read other runs, whose logs may show secrets.
    let debugging = target.submit(&secret_printing_run());
    ci.assert_refused("run/logs", &debugging, "NOT_FOUND", "no run");
    assert_eq!(
        ci.call("run/list", &json!({}))["runs"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
    for scopes in ["admin", "profiles:write", "connections:write"] {
        let mut create = target.client(&[
            "key",
            "create",
            "ci",
            "--profile",
            "review",
            "--scope",
            scopes,
        ]);
        assert_contains(create.refusal(), "limited");
    }
}

#[test]
fn a_stored_git_credential_goes_only_to_its_host_and_the_mirror_grants_no_access() {
    let private = Remote::new();
    let foreign = Remote::new();
    let (_server, url) = private.over_https();
    let (_foreign_server, foreign_url) = foreign.over_https();
    let authorities =
        [&private, &foreign].map(|remote| fs::read_to_string(remote.path("ca.pem")).unwrap());
    fs::write(private.path("both.pem"), authorities.concat()).unwrap();
    let target = target_with_secret(&[
        "--git-ca",
        &private.path("both.pem"),
        "--allow-source-folder",
        "/",
    ]);
    target.set_connection("git", git::stored_login(&url));
    let read = |source: Value| Run::script("cat greet.sh >&2").with("source", source);
    let assert_checkout_fails = |socket: &mut Socket, source: Value| {
        let run = socket.call("run/submit", &read(source).0);
        assert_eq!(target.result(&run)["reason"], "source_checkout_unavailable");
    };

    let mut granted = target.socket_for(&format!("lead {RUNS} --connection git"));
    assert_contains(
        target.log_of_success(&granted.call("run/submit", &read(private.source(&url)).0)),
        "echo hello",
    );
    // The foreign server would take the same password, so a failure shows that it was not sent.
    assert_checkout_fails(&mut granted, foreign.source(&foreign_url));
    let mut named = foreign.source(&foreign_url);
    named["remote"]["connection"] = json!("git");
    granted.assert_refused(
        "run/submit",
        &read(named.clone()).0,
        FORBIDDEN,
        "is bound to",
    );
    let printing = Run::of([Node::printing_secret("git", "GIT_PASSWORD")]);
    target
        .socket()
        .assert_refused("run/submit", &printing.0, FORBIDDEN, "no node or hook");

    // The mirror now holds the commit.
    let mut member = target.socket_for(&format!("member {RUNS}"));
    assert_checkout_fails(&mut member, private.source(&url));
    named["repository"] = json!(url);
    named["remote"]["url"] = json!(url);
    member.assert_refused("run/submit", &read(named).0, FORBIDDEN, "not granted");
    let mirror = fs::read_dir(target.storage().join("mirrors"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    member.assert_refused(
        "run/submit",
        &read(private.source(mirror.to_str().unwrap())).0,
        "source.refused",
        "not a directory",
    );

    // A repository of the caller's choice could bring hooks that run beside the team's secret.
    let mut ci = target.socket_for(&format!("ci {RUNS} --profile review --connection git"));
    let mut planted = review("source", foreign.source(&foreign_url));
    planted["gitCredentials"] = git::https_login();
    ci.assert_refused(
        "profile/run",
        &planted,
        FORBIDDEN,
        "repositories that an admin has named",
    );
    let mut usual = review("source", private.source(&url));
    target.log_of_success(&ci.call("profile/run", &usual));

    // A model of the caller's choice would decide what the team's credentials push.
    usual["submissionKey"] = json!("own model");
    let mut own_model = usual.clone();
    own_model["connections"] =
        json!({"gateway": {"GATEWAY_API_KEY": "own", "GATEWAY_BASE_URL": "http://own.invalid"}});
    own_model["preferSentSecrets"] = json!(true);
    ci.assert_refused("profile/run", &own_model, FORBIDDEN, "cannot mix");

    // A member cannot make other keys fetch the repository for the member's graph, or with the
    // member's password.
    let mut writer = target.socket_for(&format!("writer {RUNS},profiles:write,connections:write"));
    writer.call(
        "profile/set",
        &Run::script("cat greet.sh >&2").as_profile("review"),
    );
    ci.assert_refused("profile/run", &usual, FORBIDDEN, "was written with a key");
    let refused = writer.call("run/submit", &read(private.source(&url)).0);
    target.result(&refused);
    assert_eq!(
        target.result(&target.client(&["resume", id(&refused)]).json_run_id())["reason"],
        "source_checkout_unavailable"
    );
    let narrower = json!({"GIT_USERNAME": "wrong", "GIT_PASSWORD": "wrong", "GIT_HOST": url});
    writer.call(
        "connection/set",
        &json!({"scope": "org", "key": "narrower", "values": narrower}),
    );
    target.succeeds(&read(private.source(&url)));
}

#[test]
fn no_profile_gets_the_key_of_whoever_runs_it() {
    let target = Target::process(&[]);
    let mut writer = target.socket_for("writer --scope profiles:write");
    let mut run = target.client(&[
        "run",
        "--text",
        "--title",
        "t",
        "--no-source",
        "--profile",
        "lint",
        "--input",
        "input.json",
    ]);
    fs::write(target.home().join("input.json"), "{}").unwrap();
    run.env("ZEROSHOT_API_KEY", target.admin_key())
        .env("LINT_TOKEN", "mine");
    writer.call(
        "profile/set",
        &Run::of([Node::printing_secret("x", "ZEROSHOT_API_KEY")]).as_profile("lint"),
    );
    assert_contains(
        run.refusal(),
        "no run is given its submitter's ZEROSHOT_API_KEY",
    );
    writer.call(
        "profile/set",
        &Run::of([Node::printing_secret("x", "LINT_TOKEN")]).as_profile("lint"),
    );
    assert_contains(
        run.text(),
        "Using the profile org:lint, by writer.\nSending LINT_TOKEN from your environment.",
    );
}

#[test]
fn a_key_restricted_to_repositories_submits_and_sees_only_runs_on_them() {
    let own = Remote::new();
    let other = Remote::new();
    let target = Target::process(&["--allow-source-folder", "/"]);
    let on = |remote: &Remote| Run::of([]).with("source", remote.source(&remote.path("app.git")));
    let mut ci = target.socket_for(&format!("ci {RUNS} --repository {},acme/*", own.path("")));
    let by_admin = target.submit(&on(&own));
    let hidden = target.submit(&on(&other));
    let by_itself = ci.call("run/submit", &on(&own).0);
    target.log_of_success(&by_itself);

    let mut disguised = on(&other);
    disguised.0["submission"]["source"]["repository"] = json!("acme/app");
    let path_traversal = Run::of([]).with(
        "source",
        other.source(&own.path(&format!("../..{}", other.path("app.git")))),
    );
    ci.assert_refused(
        "run/submit",
        &disguised.0,
        "source.refused",
        "make them agree",
    );
    for run in [on(&other), path_traversal, Run::of([])] {
        ci.assert_refused("run/submit", &run.0, FORBIDDEN, "limited to runs on");
    }
    assert_eq!(
        field_values(&ci.call("run/list", &json!({}))["runs"], "runId"),
        json!([by_admin["runId"], by_itself["runId"]])
    );
    // Each repository's CI counts its builds from 1.
    let mut neighbour =
        target.socket_for(&format!("neighbour {RUNS} --repository {}", other.path("")));
    for (socket, remote) in [(&mut ci, &own), (&mut neighbour, &other)] {
        socket.call(
            "run/submit",
            &on(remote).with("submissionKey", json!("1")).0,
        );
    }
    for method in [
        "run/status",
        "run/logs",
        "run/force",
        "run/resume",
        "run/discard_workspace",
    ] {
        ci.assert_refused(method, &hidden, "NOT_FOUND", "no run");
    }
}

#[test]
fn a_rotated_key_keeps_its_rights_and_the_old_one_lasts_for_the_overlap() {
    let target = target_with_secret(&[]);
    let old = target.create_key(
        "runs:read,connections:write",
        &["--expires-in", "30d", "--connection", "gateway"],
    );
    let mut before = target.socket_with(old["key"].as_str().unwrap()).unwrap();
    before.call(
        "connection/set",
        &json!({"scope": "user", "key": "own", "values": {"A": "b"}}),
    );
    let rotate = |key: &Value, overlap| {
        target.client(&[
            "key",
            "rotate",
            key["id"].as_str().unwrap(),
            "--overlap",
            overlap,
        ])
    };
    let new = rotate(&old, "1h").json();
    let lifetime =
        |key: &Value| key["expiresAt"].as_i64().unwrap() - new["createdAt"].as_i64().unwrap();
    assert_eq!(
        (lifetime(&new), &new["grants"], &new["scopes"]),
        (30 * 86_400_000, &old["grants"], &old["scopes"])
    );
    let current = before.call("key/current", &json!({}));
    assert_eq!(
        (lifetime(&current), &current["replacedBy"]),
        (3_600_000, &new["id"])
    );
    assert_contains(rotate(&old, "1h").refusal(), "rotated already");

    let mut after = target.socket_with(new["key"].as_str().unwrap()).unwrap();
    assert_eq!(
        after.call("connection/list", &json!({"scope": "user"}))["connections"][0]["key"],
        "own"
    );
    rotate(&new, "1s").text();
    assert_eq!(after.receive(), None);
    assert_eq!(
        target.socket_with(new["key"].as_str().unwrap()).err(),
        Some((401, "auth.expired".into()))
    );

    target
        .client(&["key", "revoke", old["id"].as_str().unwrap(), "--purge"])
        .text();
    let mut same_name = target.socket_for("ci --scope runs:read");
    assert_eq!(
        same_name.call("connection/list", &json!({"scope": "user"}))["connections"],
        json!([])
    );
    assert_eq!(
        same_name.call("connection/list", &json!({"scope": "org"}))["connections"][0]["key"],
        "gateway"
    );
}
