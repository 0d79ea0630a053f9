//! Removing users, and reusing their names.

use super::*;

const MEMBER: &str = "--scope runs:submit,runs:read,connections:write";

fn key_made_with(target: &Target, key: &str, words: &str) -> String {
    target.as_user(key, &format!("key create {words}")).json()["key"]
        .as_str()
        .unwrap()
        .into()
}

#[test]
fn a_new_user_with_an_old_name_inherits_nothing() {
    let target = Target::process(&[]);
    let mut old = target.socket_for(&format!("ada {MEMBER}"));
    for (scope, key) in [("user", "own"), ("org", "shared")] {
        old.call(
            "connection/set",
            &json!({"scope": scope, "key": key, "values": {"TOKEN": "secret"}}),
        );
    }
    let using =
        |key: &str| Run::of([Node::step("work", "true").with_connections(json!({key: ["TOKEN"]}))]);
    let run = old.call("run/submit", &using("shared").0);
    target.result(&run);

    let id = old.call("key/current", &json!({}))["id"].take();
    target.socket().call("key/revoke", &json!({"id": id}));
    assert_contains(
        target.admin(&format!("key create ada {MEMBER}")).refusal(),
        "--same-user",
    );
    let rule = "trust set ada --issuer https://ci.example --claim sub=job --scope runs:read";
    assert_contains(target.admin(rule).refusal(), "--same-user");
    let mut same = target.socket_for(&format!("ada {MEMBER} --same-user"));
    same.call("run/submit", &using("own").0);

    target.admin("user remove ada").text();
    let mut new = target.socket_for(&format!("ada {MEMBER}"));
    assert_eq!(
        new.refusal("run/submit", &using("own").0).0,
        "connection.missing"
    );
    assert_eq!(
        new.refusal("run/submit", &using("shared").0).0,
        "auth.forbidden"
    );
    assert_eq!(new.call("run/process", &run)["isOwn"], false);
    let words = json!({"runId": run["runId"], "words": "Print the token."});
    new.assert_refused("run/continue", &words, "auth.forbidden", "runs:control");

    // Purging the old user's key again takes nothing from the new user.
    target.admin(rule).text();
    target
        .socket()
        .call("key/revoke", &json!({"id": id, "purge": true}));
    assert_eq!(target.admin("trust list").json()["rules"][0]["name"], "ada");

    let own = new.call("run/submit", &Run::script("true").0);
    assert_eq!(new.call("run/process", &own)["isOwn"], true);
    let found = target.admin("list --submitter ada").json();
    assert_eq!(
        field_values(&found["runs"], "submitter"),
        json!(["ada", "ada", "ada"])
    );
}

#[test]
fn on_postgres_a_removal_ends_all_that_the_user_made_for_others() {
    let postgres = Postgres::start();
    let (target, issuer) = (
        Target::process(&["--database", &postgres.url]),
        Issuer::start(),
    );
    let ada = target.key_for("ada --scope admin");
    target
        .as_user(&ada, "group set friends --scope admin")
        .text();
    let untouched = target.key_for("bob --scope runs:read");
    target.admin("team create other").text();
    let spare = key_made_with(&target, &ada, "spare --scope admin --team other");
    let indirect = key_made_with(&target, &spare, "helper --scope runs:read");
    let rotated = target
        .as_user(
            &spare,
            &format!("key rotate {} --overlap 0s", &spare[4..20]),
        )
        .json();
    let rotated = rotated["key"].as_str().unwrap();
    target
        .as_user(
            rotated,
            &format!(
                "trust set ci --issuer {} --claim sub=subject --scope admin",
                issuer.url
            ),
        )
        .text();
    let job = target.post(
        "/auth/ci",
        json!({"idToken": issuer.token_for(&target, json!({}))}),
    );
    let from_job = key_made_with(
        &target,
        job["key"].as_str().unwrap(),
        "last --scope runs:read",
    );

    assert_contains(
        target.as_user(&ada, "user remove ada").refusal(),
        "cannot remove yourself",
    );
    let preview = target.admin("user remove ada --dry-run").json()["removals"][0].take();
    assert_eq!(
        field_values(&preview["keysForOthers"], "name"),
        json!(["helper", "spare", "ci", "last"])
    );
    assert_eq!(
        preview["groupRules"],
        json!([{"name": "friends", "team": "default"}])
    );
    assert!(target.socket_with(&ada).is_ok());
    assert_contains(
        target.admin("user remove ada --text").text(),
        "the trust rule ci in the team other",
    );
    for key in [
        &ada,
        &indirect,
        rotated,
        job["key"].as_str().unwrap(),
        &from_job,
    ] {
        assert_eq!(
            target.socket_with(key).err(),
            Some((401, "auth.revoked".into()))
        );
    }
    assert!(target.socket_with(&untouched).is_ok());
    assert_eq!(target.admin("trust list").json()["rules"], json!([]));
}

#[test]
fn keys_that_are_handed_over_end_with_their_new_maker() {
    let target = Target::process(&[]);
    let (ada, bob) = (
        target.key_for("ada --scope admin"),
        target.key_for("bob --scope admin"),
    );
    let service = key_made_with(&target, &ada, "service --scope runs:read");
    target.as_user(&bob, "user remove ada --hand-over").text();
    assert!(target.socket_with(&service).is_ok());
    target.admin("user remove bob").text();
    assert!(target.socket_with(&service).is_err());
}

#[test]
fn a_removal_asks_on_a_terminal() {
    const ON_TERMINAL: &str = "import pty, sys; sys.exit(pty.spawn(sys.argv[1:]) != 0)";
    let target = Target::process(&[]);
    let key = target.key_for("ada --scope runs:read");
    for (answer, is_removed) in [("\n", false), ("y\n", true)] {
        let mut remove = python();
        remove.args([
            "-c",
            ON_TERMINAL,
            env!("CARGO_BIN_EXE_zeroshot"),
            "user",
            "remove",
            "ada",
            "--target=local",
        ]);
        let output = remove
            .env("HOME", target.home())
            .stdin(stdin_from(answer))
            .output()
            .unwrap();
        assert_contains(
            String::from_utf8_lossy(&output.stdout),
            &format!("the key {}", &key[4..20]),
        );
        assert_eq!(
            [output.status.success(), target.socket_with(&key).is_err()],
            [is_removed; 2]
        );
    }
}

#[test]
fn a_mistyped_name_is_refused_with_a_suggestion() {
    let target = Target::process(&[]);
    target.key_for("ada --scope runs:read --team payments");
    target.key_for("ada --scope runs:read");
    target.set_connection("anthropic", json!({"KEY": "value"}));
    target.set_profile("review", &Run::of([]));
    target
        .admin("group set developers --scope runs:read")
        .text();
    let trust = "trust set ci --issuer https://ci.example --claim sub=job";
    for giver in ["key create bob", "group set dev", trust] {
        for (flag, meant) in [
            ("--team paymnts", "payments"),
            ("--connection antropic", "anthropic"),
            ("--profile reveiw", "review"),
        ] {
            let refusal = target
                .admin(&format!("{giver} --scope runs:read {flag}"))
                .refusal();
            assert_contains(refusal, &format!("did you mean `{meant}`?"));
        }
    }
    for (words, part) in [
        ("team set paymnts --max-running 0", "`payments`?"),
        ("team set default --delivery-profiles reveiw", "`review`?"),
        ("spend --team paymnts", "`payments`?"),
        ("audit --team paymnts", "`payments`?"),
        ("list --team paymnts", "`payments`?"),
        ("group remove develpers", "`developers`?"),
        ("user remove adda", "`ada`?"),
        ("user remove ada", "choose one with `--team`"),
    ] {
        assert_contains(target.admin(words).refusal(), part);
    }
    assert_eq!(
        field_values(&target.admin("team list").json()["teams"], "name"),
        json!(["default", "payments"])
    );
}
