//! Signed receipts, and restricting a team's deliveries to named profiles.

use std::fs;

use crate::support::git::{ALLOW_DIRECTORIES, COMMIT, Remote};
use crate::support::graph::profile_run;
use crate::support::local_machine::LocalMachine;
use crate::support::postgres::Postgres;
use crate::support::*;

const SHORT: &str = "steps:
  - {step: work, run: echo hi > new}
  - {command: tests, run: test -e new, workspace: clean}
  - deliver: push
";

/// Delivers a run of the short file. Leaves `receipt.json`, `key.pem` and `team.yaml` in the
/// working copy, and the delivered commit on the branch `delivered`.
fn deliver(target: &Target, remote: &Remote, short: &str) -> Value {
    let file =
        |name: &str, text: &str| fs::write(remote.path(&format!("work/{name}")), text).unwrap();
    file("team.yaml", short);
    file("input.json", r#"{"task": "t"}"#);
    let run = [
        "run",
        "--title",
        "Add it",
        "--graph",
        "team.yaml",
        "--input",
        "input.json",
        "-d",
    ];
    let mut submit = target.client(&run);
    let run = submit
        .args(["--repository", &remote.path("app.git")])
        .current_dir(remote.path("work"))
        .json_run_id();
    target.log_of_success(&run);
    file(
        "receipt.json",
        &target.client(&["receipt", "show", id(&run)]).text(),
    );
    file("key.pem", &target.client(&["receipt", "key"]).text());
    remote.shell(&format!(
        "cd work; git fetch -q ../app.git +zeroshot/{}:delivered",
        id(&run)
    ));
    run
}

/// Returns a `receipt verify` command. `overrides` replace its default flags, and an empty value
/// removes a flag.
fn verify(remote: &Remote, overrides: &[(&str, &str)]) -> std::process::Command {
    let defaults = [
        ("--key", "key.pem"),
        ("--commit", "delivered"),
        ("--base", "main"),
        ("--graph", "team.yaml"),
    ];
    let mut flags = std::collections::BTreeMap::from(defaults);
    flags.extend(overrides.iter().copied());
    let mut verify = target::zeroshot();
    verify
        .args(["receipt", "verify", "receipt.json"])
        .current_dir(remote.path("work"));
    verify.args(
        flags
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .flat_map(|(flag, value)| [flag, value]),
    );
    verify
}

#[test]
fn a_receipt_vouches_for_one_tree_base_process_and_key() {
    let remote = Remote::new();
    let mut target = Target::process(&ALLOW_DIRECTORIES);
    let run = deliver(&target, &remote, SHORT);
    assert_contains(
        target
            .client(&["receipt", "show", id(&run), "--text"])
            .text(),
        "approval  tests",
    );
    target
        .socket_for("other --scope runs:read --team other")
        .assert_refused("run/receipt", &run, "NOT_FOUND", "no run");
    let team = remote.path("work/team.yaml");
    target
        .client(&["profile", "set", "team", "--graph", &team])
        .text();
    let digest = target
        .client(&["receipt", "digest", "--profile", "team"])
        .text();
    assert_eq!(
        target.cli(&["receipt", "digest", "--graph", &team]).text(),
        digest
    );
    let other_key = Target::process(&[]).client(&["receipt", "key"]).text();
    target.kill();

    let receipt = verify(&remote, &[]).json()["receipt"].take();
    let tree = remote.shell("cd work; git rev-parse delivered^{tree}");
    assert_eq!(
        json!([receipt["base"], receipt["tree"]]),
        json!([remote.base, tree])
    );
    assert_eq!(
        receipt["verdicts"],
        json!([
            {
                "node": "tests",
                "tree": tree,
                "signals": {"verdict": "accepted"},
                "workspace": "clean",
            },
        ])
    );
    verify(&remote, &[("--graph", ""), ("--process", &digest)]).text();

    // Any commit with the same tree on the same base is accepted, even if the branch has moved on.
    remote.shell(&format!(
        "cd work; echo '{other_key}' > other.pem; sed 's/test -e new/\"true\"/' team.yaml > lax.yaml
         echo '{{\"startup\": \":\"}}' > hooks.json
         git checkout -q -b reworded delivered; {COMMIT} reworded --amend
         git checkout -q -b changed; echo more >> new; {COMMIT} changed -a
         git checkout -q -b laden; git read-tree -mu delivered; {COMMIT} laden
         git checkout -q -b merged main; \
         git -c user.name=t -c user.email=t@example.invalid merge -q --no-ff delivered
         git checkout -q main; echo later >> greet.sh; {COMMIT} later -a
         git checkout -q -b reverting; git read-tree -mu delivered; {COMMIT} reverting"
    ));
    verify(&remote, &[("--commit", "reworded")]).text();
    verify(&remote, &[("--commit", "merged")]).text();
    for (change, cause) in [
        (("--commit", "changed"), "and the approved one is"),
        (("--commit", "laden"), "commits that no run delivered"),
        (("--commit", "reverting"), "the change was judged against"),
        (("--graph", "lax.yaml"), "and the expected one is"),
        (("--environment", "hooks.json"), "and the expected one is"),
        (("--graph", ""), "name the expected process"),
        (("--key", "other.pem"), "the signature is invalid"),
        (("--key", "team.yaml"), "not an Ed25519 public key"),
    ] {
        assert_contains(verify(&remote, &[change]).refusal(), cause);
    }

    // The script verifies the DSSE envelope's Ed25519 signature with OpenSSL. It then edits the
    // statement to name the changed tree.
    let script = r#"
import base64, json, subprocess, sys
envelope = json.load(open("receipt.json"))
payload, kind = base64.b64decode(envelope["payload"]), envelope["payloadType"].encode()
open("signed", "wb").write(b"DSSEv1 %d %s %d %s" % (len(kind), kind, len(payload), payload))
open("signature", "wb").write(base64.b64decode(envelope["signatures"][0]["sig"]))
subprocess.run("openssl pkeyutl -verify -pubin -inkey key.pem -rawin -in signed -sigfile signature".split(), check=True, stdout=sys.stderr)
envelope["payload"] = base64.b64encode(payload.replace(*map(str.encode, sys.argv[1:]))).decode()
json.dump(envelope, open("receipt.json", "w"))
print(payload.decode())
"#;
    let changed = remote.shell("cd work; git rev-parse changed^{tree}");
    let statement = python()
        .args(["-c", script, &tree, &changed])
        .current_dir(remote.path("work"))
        .json();
    assert_eq!(statement["_type"], "https://in-toto.io/Statement/v1");
    assert_eq!(statement["subject"][0]["digest"]["gitTree"], tree);
    assert_contains(
        verify(&remote, &[("--commit", "changed")]).refusal(),
        "the signature is invalid",
    );
}

#[test]
fn a_receipt_vouches_for_its_change_on_a_base_that_has_moved() {
    let remote = Remote::with("seq 20 > new");
    let target = Target::process(&ALLOW_DIRECTORIES);
    deliver(
        &target,
        &remote,
        &SHORT.replace("echo hi > new", "sed -i 1d new"),
    );
    remote.shell(&format!(
        "cd work; git config user.name t; git config user.email t@example.invalid
         echo later >> new; echo later >> greet.sh; {COMMIT} later -a
         git checkout -q -b squashed; git merge -q --squash delivered; {COMMIT} squashed
         git checkout -q -b extended; echo more >> new; {COMMIT} extended -a --amend
         git checkout -q -b reverting squashed; git checkout main~ greet.sh; {COMMIT} r --amend
         git checkout -q -b rebased delivered; git rebase -q main
         git checkout -q -b updated delivered; git merge -q main; git checkout -q main"
    ));
    let check = |accepted: &[&str], different: &[&str]| {
        for commit in accepted {
            let verified = verify(&remote, &[("--commit", commit)]).json();
            assert_eq!(verified["baseMoved"], true, "{commit}");
        }
        for commit in different {
            let refusal = verify(&remote, &[("--commit", commit)]).refusal();
            assert_contains(refusal, "where it makes a different change");
        }
    };
    check(
        &["squashed", "rebased", "updated"],
        &["extended", "reverting"],
    );
    let merged = [("--commit", "squashed"), ("--base", "squashed")];
    assert_contains(verify(&remote, &merged).refusal(), "has the commit already");
    remote.shell("cd work; mkdir .zeroshot; cp team.yaml .zeroshot/default.yaml");
    let by_profile = [
        ("--commit", "squashed"),
        ("--base", "squashed^"),
        ("--graph", ""),
        ("--profile", "repo:default"),
    ];
    verify(&remote, &by_profile)
        .env("HOME", remote.path("home"))
        .json();
    let mut strict = verify(&remote, &[("--commit", "squashed")]);
    assert_contains(
        strict.arg("--same-base").refusal(),
        "the change was judged against",
    );
    let earlier_base = [("--commit", "delivered"), ("--base", "main~2")];
    assert_contains(
        verify(&remote, &earlier_base).refusal(),
        "the change was judged against",
    );

    // A forge deletes the delivered branch, so a fresh clone lacks the approved tree.
    remote.shell(
        "cd work; git branch -qD delivered updated; git reflog expire --expire=now --all
         rm .git/FETCH_HEAD .git/ORIG_HEAD; git gc -q --prune=now",
    );
    check(&["squashed", "rebased"], &["reverting"]);
    assert_contains(
        verify(&remote, &[("--commit", "extended")]).refusal(),
        "lacks the approved tree; fetch the delivered commit",
    );
}

#[test]
fn work_that_nobody_approved_is_warned_of_and_its_receipt_says_so() {
    let remote = Remote::new();
    let target = Target::process(&ALLOW_DIRECTORIES);
    let run = deliver(
        &target,
        &remote,
        "steps: [{step: work, run: touch new}, deliver: push]",
    );
    assert_contains(target.log(&run), "The plan has no `requireApproval`");
    assert_contains(
        target
            .cli(&["graph", "check", &remote.path("work/team.yaml")])
            .text(),
        "unapproved-delivery",
    );
    assert_contains(verify(&remote, &[]).refusal(), "nobody approved the tree");
    let undelivered = target.submit(&Run::script("true"));
    assert_contains(
        target
            .client(&["receipt", "show", id(&undelivered)])
            .refusal(),
        "has delivered nothing",
    );
}

#[test]
fn on_postgres_all_servers_sign_with_one_key_which_survives_a_master_key_rotation() {
    let remote = Remote::new();
    let postgres = Postgres::start();
    let mut target =
        Target::process(&[&["--database", &postgres.url][..], &ALLOW_DIRECTORIES].concat());
    deliver(&target, &remote, SHORT);
    verify(&remote, &[]).text();
    let key = target.client(&["receipt", "key"]).text();
    let mut peer = target.peer();
    assert_eq!(peer.client(&["receipt", "key"]).text(), key);
    peer.terminate();
    target.terminate();
    target
        .admin_command(&["target", "rotate-master-key"])
        .text();
    target.start();
    assert_eq!(target.client(&["receipt", "key"]).text(), key);
}

#[test]
fn a_team_can_be_restricted_to_profiles_that_its_members_cannot_weaken() {
    let remote = Remote::new();
    let target = Target::process(&ALLOW_DIRECTORIES);
    let declaring = SHORT.replace("workspace: clean", "connections: {ci: [MODE]}");
    let strict = Run::short(&declaring, json!({})).with("source", remote.directory_source());
    let lax = Run::short(SHORT.replace("test -e new", "'true'"), json!({}))
        .with("source", remote.directory_source());
    let failing = Run::short(SHORT.replace("echo hi > new", "'false'"), json!({}))
        .with("source", remote.directory_source());
    target.set_connection("ci", json!({"MODE": "strict"}));
    let mut member = target.socket_for(
        "dev --scope runs:submit,runs:control,profiles:write,connections:write --connection ci",
    );
    let earlier = member.call("run/submit", &failing.0);
    target.result(&earlier);
    member.call("profile/set", &lax.as_profile("strict"));
    assert_contains(
        target
            .client(&["team", "set", "default", "--delivery-profiles", "stirct"])
            .refusal(),
        "has no profile",
    );
    let team = target
        .client(&["team", "set", "default", "--delivery-profiles", "strict"])
        .json();
    assert_eq!(team["deliveryProfiles"], json!(["strict"]));

    let of_profile = |name: &str, field: &str, value: Value| {
        let mut run = profile_run(name);
        run["source"] = remote.directory_source();
        run["initialInput"] = json!({"task": "t"});
        run[field] = value;
        run
    };
    let plain = || of_profile("strict", "title", json!("t"));
    member.assert_refused(
        "profile/run",
        &plain(),
        "auth.forbidden",
        "have an admin read `strict`",
    );
    target.set_profile("strict", &strict);
    member.call("profile/set", &lax.as_profile("lax"));
    let mut own = lax.as_profile("strict");
    own["scope"] = "user".into();
    member.call("profile/set", &own);
    let mut own_connection = of_profile("strict", "connections", json!({"ci": {"MODE": "lax"}}));
    own_connection["preferSentSecrets"] = json!(true);
    for (method, params, cause) in [
        (
            "run/submit",
            lax.0.clone(),
            "delivers only through `org:strict`",
        ),
        ("run/resume", earlier, "delivers only through"),
        (
            "profile/run",
            of_profile("lax", "title", json!("t")),
            "delivers only through",
        ),
        (
            "profile/run",
            of_profile("", "profile", json!({"scope": "user", "name": "strict"})),
            "delivers only through",
        ),
        (
            "profile/run",
            of_profile("strict", "environment", json!({"startup": ":"})),
            "cannot be replaced",
        ),
        ("profile/run", own_connection, "must be the team's"),
        ("profile/set", lax.as_profile("strict"), "only an admin may"),
        (
            "profile/delete",
            json!({"scope": "org", "name": "strict"}),
            "only an admin may",
        ),
    ] {
        member.assert_refused(method, &params, "auth.forbidden", cause);
    }
    target.log_of_success(&member.call("profile/run", &plain()));
    member.call(
        "connection/set",
        &json!({"scope": "org", "key": "ci", "values": {"MODE": "lax"}}),
    );
    member.assert_refused(
        "profile/run",
        &plain(),
        "auth.forbidden",
        "stored by an admin",
    );
    target.log_of_success(&member.call("run/submit", &Run::script("true").0));
    target
        .client(&["team", "set", "default", "--any-delivery"])
        .text();
    target.log_of_success(&member.call("run/submit", &lax.0));
}

#[test]
fn a_verdict_in_a_receipt_names_the_model_that_answered() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    let response = json!({
        "output": null,
        "signals": {"verdict": "accepted"},
        "diagnostic": {"message": "Good."},
    });
    let lines = [
        json!({"type": "system", "subtype": "init", "session_id": "s", "model": "claude-asked"}),
        json!({"type": "assistant", "message": {"model": "claude-substitute", "content": []}}),
        json!({"type": "result", "is_error": false, "structured_output": {"response": response}}),
    ];
    let lines = lines.map(|line| line.to_string()).join("\n");
    machine.install_agent("true");
    let agent = format!("#!/bin/sh\ncat > /dev/null\necho '{lines}'");
    fs::write(remote.path("home/bin/claude"), agent).unwrap();
    let run = machine.start(json!([
        {"step": "worker", "run": "touch new"},
        {"review": "judge", "prompt": "Review."},
        {"deliver": "push"},
    ]));
    machine.log_of_success(&run);
    let show = || machine.cli(&["receipt", "show", id(&run)]);
    let payload = show().json()["payload"].take();
    let statement = machine.shell(&format!("echo {payload} | base64 -d"));
    let statement: Value = serde_json::from_str(&statement).unwrap();
    let verdict = &statement["predicate"]["verdicts"][0];
    assert_eq!(verdict["agent"]["model"], "claude-substitute");
    assert_contains(show().arg("--text").text(), "claude-substitute");
}
