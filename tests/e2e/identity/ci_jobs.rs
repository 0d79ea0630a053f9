//! CI jobs that sign in with their id tokens.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{SystemTime, UNIX_EPOCH};

use super::*;
use crate::support::git::{ALLOW_DIRECTORIES, Remote};

const RIGHTS: &str = "--scope runs:submit,runs:read";

fn trusting(flags: &[&str], claims: &str) -> (Target, Issuer) {
    let (target, issuer) = (Target::process(flags), Issuer::start());
    trust(&target, &issuer, &format!("ci {claims}"));
    (target, issuer)
}

fn trust(target: &Target, issuer: &Issuer, words: &str) {
    target
        .admin(&format!(
            "trust set {words} --issuer {}/ {RIGHTS}",
            issuer.url
        ))
        .text();
}

/// Returns the new key's details, or the error.
fn trade(target: &Target, token: &str) -> Value {
    target.post("/auth/ci", json!({"idToken": token}))
}

fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs()
}

#[test]
fn a_token_is_refused_unless_it_is_for_this_target_and_this_repository() {
    let (target, issuer) = trusting(&[], "--claim repository_id=42 --claim repository_id=43");
    let answer = |mut claims: Value| {
        claims
            .as_object_mut()
            .unwrap()
            .entry("repository_id")
            .or_insert(json!("42"));
        trade(&target, &issuer.token_for(&target, claims))
    };
    for claims in [
        json!({"repository_id": 43, "sub": "repo:acme@1/app@43:ref:refs/heads/main"}),
        json!({"aud": [target.origin], "exp": now() - 10}),
    ] {
        assert_eq!(answer(claims)["name"], "ci");
    }
    for (claims, reason) in [
        (
            json!({"repository_id": "421", "repository": "acme/app"}),
            "which has repository_id=421",
        ),
        (
            json!({"aud": "https://github.com/acme"}),
            "audience must be http",
        ),
        (
            json!({"aud": [target.origin, "https://other.example"]}),
            "only audience",
        ),
        (json!({"aud": null}), "lacks the claim `aud`"),
        (json!({"exp": null}), "lacks the claim `exp`"),
        (json!({"iat": null}), "lacks the claim `iat`"),
        (json!({"exp": now() - 60}), "has expired"),
        (json!({"nbf": now() + 120}), "not valid yet"),
        (
            json!({"iss": "https://other.example"}),
            "no trust rule names the issuer",
        ),
        (json!({"_header": {"alg": "HS256"}}), "shared secret"),
        (
            json!({"_header": {"alg": "ES256"}}),
            "not signed with its issuer's key",
        ),
        (
            json!({"_header": {"alg": "none"}}),
            "not a signed JSON Web Token",
        ),
        (
            json!({"event_name": "pull_request_target"}),
            "which a fork can start",
        ),
        (
            json!({"event_name": "workflow_run"}),
            "which a fork can start",
        ),
    ] {
        let refusal = answer(claims);
        assert_eq!(refusal["code"], "auth.id_token", "{reason}: {refusal}");
        assert_contains(&refusal["message"], reason);
    }
    let forged =
        Issuer::start().token_for(&target, json!({"iss": issuer.url, "repository_id": "42"}));
    assert_contains(trade(&target, &forged), "not signed with its issuer's key");

    trust(
        &target,
        &issuer,
        "ci --claim repository_id=42 --claim event_name=workflow_run",
    );
    assert_eq!(answer(json!({"event_name": "workflow_run"}))["name"], "ci");
}

#[test]
fn a_rule_that_would_admit_strangers_is_refused() {
    let (target, issuer) = trusting(&[], "--claim sub=deploy");
    for (flags, reason) in [
        ("--issuer https://ci.example", "--claim"),
        ("--issuer https://ci.example --claim aud=x", "every job"),
        ("--issuer http://ci.example --claim sub=x", "https://"),
        (
            "--issuer https://ci.example --claim repository=acme/app",
            "numeric id",
        ),
        ("--issuer https://gitlab.com --claim ref=main", "numeric id"),
        (
            "--issuer https://gitlab.com --claim project_id=acme/app",
            "not a numeric id",
        ),
    ] {
        assert_contains(
            target
                .admin(&format!("trust set bad {RIGHTS} {flags}"))
                .refusal(),
            reason,
        );
    }
    // Only its tokens show that this issuer is a forge.
    let token = issuer.token_for(&target, json!({"sub": "deploy", "project_id": "7"}));
    assert_contains(trade(&target, &token), "has no numeric id");
}

#[test]
fn a_gitlab_rule_can_require_a_protected_branch_and_is_not_met_by_a_tag() {
    let (target, issuer) = trusting(
        &[],
        "--claim project_id=7 --claim ref=main --claim ref_protected=true",
    );
    let answer = |ref_type: &str, is_protected: &str| {
        let claims = json!({"project_id": "7", "ref": "main", "ref_type": ref_type, "ref_protected": is_protected});
        trade(&target, &issuer.token_for(&target, claims))
    };
    assert_eq!(answer("branch", "true")["name"], "ci");
    assert_contains(answer("branch", "false"), "no trust rule matches");
    assert_contains(answer("tag", "true"), "runs for a tag");
}

#[test]
fn the_most_specific_rule_wins_but_a_team_is_never_guessed() {
    let (target, issuer) = trusting(&[], "--claim repository_id=42");
    trust(
        &target,
        &issuer,
        "release --claim repository_id=42 --claim environment=live",
    );
    let token = || {
        issuer.token_for(
            &target,
            json!({"repository_id": "42", "environment": "live"}),
        )
    };
    assert_eq!(trade(&target, &token())["name"], "release");

    target.admin("team create other").text();
    trust(&target, &issuer, "ci --team other --claim repository_id=42");
    let job = Machine::new(&target);
    let mut whoami = job.cli("whoami");
    whoami.env("ZEROSHOT_ID_TOKEN", token());
    assert_contains(whoami.refusal(), "set ZEROSHOT_TRUST_RULE");
    assert_eq!(
        whoami.env("ZEROSHOT_TRUST_RULE", "other/ci").json()["team"],
        "other"
    );
}

#[test]
fn a_token_works_once_on_any_server_on_postgres_but_for_all_commands_of_its_job() {
    let postgres = Postgres::start();
    let (target, issuer) = trusting(&["--database", &postgres.url], "--claim repository_id=42");
    let token = issuer.token_for(
        &target,
        json!({"repository_id": "42", "jti": "one", "exp": now() - 5}),
    );
    let job = Machine::new(&target);
    let whoami = |job: &Machine| {
        let mut whoami = job.cli("whoami");
        whoami.env("ZEROSHOT_ID_TOKEN", &token);
        whoami
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(whoami(&job).json()["kind"], "ci"));
        }
    });
    assert_eq!(target.admin("user list").json()["users"][1]["logins"], 1);
    // A starting server deletes old records, but must keep this one while the leeway admits the token.
    let peer = target.peer();
    assert_contains(
        whoami(&Machine::new(&target)).refusal(),
        "has been used before",
    );
    let same_id = issuer.token_for(&peer, json!({"repository_id": "42", "jti": "one"}));
    assert_contains(trade(&peer, &same_id), "has been used before");

    let retry = json!({"idToken": issuer.token_for(&target, json!({"repository_id": "42"})), "retrySecret": "s"});
    let codes =
        Value::from_iter((0..6).map(|_| target.post("/auth/ci", retry.clone())["code"].take()));
    assert_eq!(
        codes,
        json!([null, null, null, null, null, "auth.id_token"])
    );

    target.admin("trust remove ci").text();
    assert_contains(whoami(&job).refusal(), "no trust rule");
}

#[test]
fn an_unknown_key_causes_one_fetch_a_minute_and_an_outage_keeps_the_old_keys() {
    let (mut target, issuer) = trusting(&[], "--claim sub=subject");
    let answer = |target: &Target, claims| trade(target, &issuer.token_for(target, claims));
    let unknown_key = || json!({"_header": {"kid": "unknown"}});
    assert_eq!(answer(&target, json!({}))["name"], "ci");
    issuer.rotate_key();
    assert_eq!(answer(&target, json!({}))["name"], "ci");
    for _ in 0..3 {
        assert_contains(answer(&target, unknown_key()), "does not publish");
    }
    assert_eq!(issuer.state()["keyFetches"], 2);

    target.kill();
    target.start();
    assert_eq!(answer(&target, json!({}))["name"], "ci");
    issuer.set(json!({"down": true}));
    assert_contains(answer(&target, unknown_key()), "does not publish");
    assert_eq!(answer(&target, json!({}))["name"], "ci");
}

#[test]
fn a_key_is_renewed_by_use_for_a_day_at_most_and_ends_when_its_rule_changes() {
    const HOUR: i64 = 3_600_000;
    let (target, issuer) = trusting(&[], "--claim sub=subject");
    let new_key = || trade(&target, &issuer.token_for(&target, json!({})));
    let current = |key: &Value| {
        target
            .socket_with(key["key"].as_str().unwrap())
            .map(|mut socket| socket.call("key/current", &json!({})))
    };
    let remaining = |key: &Value, field: &str| {
        key[field].as_i64().unwrap() - key["createdAt"].as_i64().unwrap()
    };
    let (young, old, idle) = (new_key(), new_key(), new_key());
    assert_eq!(
        [
            remaining(&young, "expiresAt"),
            remaining(&young, "renewableUntil")
        ],
        [HOUR, 24 * HOUR]
    );
    for (key, change) in [
        (&young, "expires_at = created_at + 60000"),
        (
            &old,
            "expires_at = created_at + 60000, renewable_until = created_at + 90000",
        ),
        (&idle, "expires_at = created_at"),
    ] {
        target.execute_on_sqlite(&format!(
            "UPDATE api_keys SET {change} WHERE id = '{}'",
            key["id"].as_str().unwrap()
        ));
    }
    assert!(remaining(&current(&young).unwrap(), "expiresAt") > HOUR);
    assert_eq!(remaining(&current(&old).unwrap(), "expiresAt"), 90_000);
    assert_eq!(current(&idle).unwrap_err().1, "auth.expired");

    trust(&target, &issuer, "ci --claim sub=subject");
    assert!(current(&young).is_ok());
    trust(&target, &issuer, "ci --claim sub=other");
    assert_eq!(current(&young).unwrap_err().1, "auth.revoked");
}

#[test]
fn a_job_waits_for_the_target_and_is_named_by_its_run_and_receipt() {
    let (mut target, issuer) = trusting(
        &[&ALLOW_DIRECTORIES[..], &["--allow-server-host=127.0.0.1:9"]].concat(),
        "--claim repository_id=42",
    );
    let claims = json!({"repository_id": "42", "repository": "acme/app", "ref": "refs/heads/main", "run_id": "9", "check_run_id": "77"});
    let variables = issuer.github_variables(claims);
    let (job, remote) = (Machine::new(&target), Remote::new());
    let steps = "steps:\n- {step: work, run: 'env; echo x > x'}\n- {command: check, run: test -f x}\n- deliver: push";
    std::fs::write(job.home.path().join("graph.yaml"), steps).unwrap();
    let mut start = job.cli("run --detach --graph graph.yaml --branch main Work.");
    start
        .arg(format!("--repository={}", remote.path("app.git")))
        .envs(variables.clone());
    target.kill();
    let mut started = start
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut warning = String::new();
    BufReader::new(started.stderr.as_mut().unwrap())
        .read_line(&mut warning)
        .unwrap();
    assert_contains(warning, "waiting up to 5 minutes");
    target.start();
    let output = started.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let run = target.admin("list").json()["runs"][0]["runId"].take();
    let run = json!({"runId": run});
    assert!(!target.log_of_success(&run).contains("ID_TOKEN"));
    let job_text = "the CI job 77 of the pipeline 9 in acme/app on refs/heads/main";
    for command in ["status", "receipt show"] {
        assert_contains(
            target
                .admin(&format!("{command} {} --text", id(&run)))
                .text(),
            job_text,
        );
    }

    for name in ["ZEROSHOT_ID_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"] {
        let greedy = Run::of([Node::step("work", "true").with_connections(json!({"own": [name]}))]);
        let mut start = job.cli("--json");
        start
            .args(greedy.arguments(job.home.path()))
            .arg("--no-source")
            .envs(variables.clone());
        assert_contains(start.refusal(), "no run is given");
    }
    let mut notify = job.cli("notify set mine --scope user --url http://127.0.0.1:9/");
    assert_contains(notify.envs(variables).refusal(), "ends within a day");
}

#[test]
fn a_github_job_without_a_token_is_told_why_and_needs_none_for_a_target_without_keys() {
    let target = Target::process(&[]);
    let job = Machine::new(&target);
    let refusal = job.cli("list").env("GITHUB_ACTIONS", "true").refusal();
    assert_contains(&refusal, "id-token: write");
    assert_contains(&refusal, "from a fork");

    let (open, issuer) = (Target::process(&["--no-auth"]), Issuer::start());
    let job = Machine::new(&open);
    assert_eq!(
        job.cli("whoami")
            .envs(issuer.github_variables(json!({})))
            .json()["name"],
        "anyone"
    );
}
