//! A delivery's branch, and the author, trailers and signature of its commits.

use std::fs;

use crate::support::forge::{Forge, repair_loop};
use crate::support::git::{ALLOW_DIRECTORIES, Remote, stored_login};
use crate::support::local_machine::LocalMachine;
use crate::support::*;

crate::on_forges!([gitea]: gpg_and_ssh_signatures_satisfy_a_protected_branch);
crate::on_forges!([gitea, github]: a_branch_name_that_is_used_again_gets_a_new_pull_request);

const WHO: &str = "--format=%an <%ae>%n%cn <%ce>%n%(trailers:key=Requested-by,key=Signed-off-by)";

fn steps(script: &str, deliver: Value) -> Value {
    json!([{"step": "worker", "run": script}, {"command": "check", "run": "true"}, deliver])
}

fn pushing_run(script: &str, deliver: Value) -> Run {
    Run::short(json!({"steps": steps(script, deliver)}), json!({}))
}

/// An OpenPGP key in its own GnuPG home, which is `gnupg` in the remote's directory.
struct GpgKey<'a>(&'a Remote);

impl<'a> GpgKey<'a> {
    fn new(remote: &'a Remote, email: &str) -> Self {
        remote.shell(&format!(
            "mkdir -m 700 gnupg
             gpg --homedir gnupg -q --batch --passphrase '' --quick-gen-key 'Zoe <{email}>' ed25519"
        ));
        Self(remote)
    }

    fn export(&self, flag: &str) -> String {
        self.0.shell(&format!("gpg --homedir gnupg --armor {flag}"))
    }
}

impl Drop for GpgKey<'_> {
    fn drop(&mut self) {
        self.0.shell("gpgconf --homedir gnupg --kill all || true");
    }
}

#[test]
fn a_profiles_run_pushes_to_the_branch_that_it_names_and_never_to_anothers() {
    let remote = Remote::new();
    let target = Target::process(&ALLOW_DIRECTORIES);
    let deliver = json!({"deliver": "push", "headBranch": "bot/{title}"});
    target.set_profile("change", &pushing_run("touch new", deliver));
    let start = |flags: &[&str]| {
        let source = ["--repository", &remote.path("app.git"), "--branch=main"];
        let mut cli = target.client(&["run", "ABC-7: Greet by name.", "--profile=change", "-d"]);
        cli.args(source).args(flags).json_run_id()
    };
    let branch_of = |run: &Value| {
        target.log_of_success(run);
        target.result(run)["output"]["headBranch"].take()
    };
    assert_eq!(branch_of(&start(&[])), "bot/ABC-7-greet-by-name");

    for (name, problem) in [
        ("bot/{title}", "exists, and is not this run's own"),
        ("bot", "beside the remote's bot/ABC-7-greet-by-name"),
        ("main", "never pushes to its target branch"),
    ] {
        let refused = start(&["--head-branch", name]);
        assert_contains(target.log(&refused), problem);
        assert_eq!(target.result(&refused)["reason"], "delivery_unavailable");
    }

    let refused = start(&[]);
    target.result(&refused);
    let resumed = target.client(&["resume", id(&refused)]).json_run_id();
    assert_eq!(target.result(&resumed)["reason"], "delivery_unavailable");
    let resume = ["resume", id(&resumed), "--head-branch=other", "--signoff"];
    assert_eq!(branch_of(&target.client(&resume).json_run_id()), "other");
    let zeroshot = "Zeroshot <zeroshot@localhost>";
    assert_eq!(
        remote.git(&["log", "-1", WHO, "other"]),
        format!("{zeroshot}\n{zeroshot}\nRequested-by: admin\nSigned-off-by: {zeroshot}")
    );
}

#[test]
fn a_commit_that_a_rule_refuses_for_its_author_is_resumed_with_another() {
    let remote = Remote::new();
    remote.shell(
        r#"cd app.git/hooks
           printf '%s\n' '#!/bin/sh' 'read old new ref' \
               'git log --format="%ae %ce" $new --not --all | grep -q localhost || exit 0' \
               'echo unknown author; exit 1' > pre-receive
           chmod +x pre-receive"#,
    );
    let target = Target::process(&ALLOW_DIRECTORIES);
    let run = pushing_run(
        "touch new",
        json!({"deliver": "push", "headBranch": "work"}),
    );
    let refused = target.submit(&run.with("source", remote.directory_source()));
    assert_contains(target.log(&refused), "unknown author");

    let mut resume = target.client(&["resume", id(&refused)]);
    resume.envs([
        ("GIT_AUTHOR_NAME", "Zoe"),
        ("GIT_AUTHOR_EMAIL", "zoe@example.com"),
    ]);
    let log = target.log_of_success(&resume.json_run_id());
    assert!(!log.contains("worker started"), "{log}");
    assert_eq!(
        remote.git(&["log", "--format=%an <%ae>, %ce", "main..work"]),
        "Zoe <zoe@example.com>, zoe@example.com"
    );
}

#[test]
fn a_branch_that_someone_creates_during_the_run_is_left_alone() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    let mut run = machine.run(steps("cat ~/gate; touch new", json!({"deliver": "push"})));
    let run = run.args(["-d", "--head-branch=taken"]).json_run_id();
    machine.at_gate(|| drop(machine.shell("git branch taken")));
    assert_contains(machine.log(&run), "taken exists, and is not this run's own");
    assert_eq!(machine.shell("git rev-parse taken"), remote.base);

    machine.shell("git branch -D taken");
    let resumed = machine.cli(&["resume", id(&run)]).json_run_id();
    assert_eq!(machine.delivered(&resumed), "new");
    assert_eq!(machine.result(&resumed)["output"]["headBranch"], "taken");

    let mut undelivered = machine.run(json!([{"step": "worker", "run": "true"}]));
    assert_contains(
        undelivered.arg("--signoff").refusal(),
        "the run pushes nothing",
    );
}

fn a_branch_name_that_is_used_again_gets_a_new_pull_request(forge: Forge) {
    let target = forge.target(&[]);
    for number in ["1", "2"] {
        let deliver = json!({"deliver": "merge", "headBranch": "nightly"});
        let run = repair_loop(&format!("echo {number} > night"), deliver);
        let run = target.submit(&forge.with_repository(run));
        target.log_of_success(&run);
        assert_eq!(target.result(&run)["output"]["pullRequestId"], number);
        forge.shell("git push -q $URL :refs/heads/nightly");
    }
}

#[test]
fn a_local_commit_has_the_users_identity_and_gpg_or_ssh_signature_from_the_start() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    let _key = GpgKey::new(&remote, "zoe@example.com");
    machine.shell(
        "git config user.name 'Zoë E.'; git config user.email zoe@example.com
         git config committer.name Zoe; git config commit.gpgSign true
         ssh-keygen -q -t ed25519 -N '' -f ../key
         echo \"zoe@example.com $(cat ../key.pub)\" > ../signers",
    );
    let author = machine.shell("git var GIT_AUTHOR_IDENT | sed 's/>.*/>/'");
    let deliver = json!({"deliver": "push", "signoff": true, "headBranch": "gpg"});
    let mut run = machine.run(steps("cat ~/gate; touch new", deliver));
    let run = run
        .arg("-d")
        .env("GNUPGHOME", remote.path("gnupg"))
        .json_run_id();
    machine.at_gate(|| {
        machine.shell(
            "git config user.name Later; git config gpg.format ssh
             git config user.signingKey missing",
        );
    });
    machine.log_of_success(&run);
    assert_eq!(
        machine.shell(&format!("git log -1 '{WHO}' gpg")),
        format!("{author}\nZoe <zoe@example.com>\nSigned-off-by: {author}")
    );
    machine.shell("GNUPGHOME=../gnupg git verify-commit gpg");

    let deliver = json!({"deliver": "push", "headBranch": "ssh"});
    let refused = machine.start(steps("touch new", deliver));
    assert_contains(machine.log(&refused), "cannot sign a commit");
    assert_eq!(machine.result(&refused)["reason"], "delivery_unavailable");
    machine.shell("git config user.signingKey ../key");
    let resumed = machine.cli(&["resume", id(&refused)]).json_run_id();
    machine.log_of_success(&resumed);
    machine.shell("git -c gpg.ssh.allowedSignersFile=../signers verify-commit ssh");
    assert_eq!(machine.shell("git log -1 --format=%an ssh"), "Later");
}

#[test]
fn a_gpg_commit_whose_push_was_not_recorded_is_kept_when_the_machine_is_lost() {
    let remote = Remote::new();
    let key = GpgKey::new(&remote, "zoe@example.com");
    let mut target = Target::process(&ALLOW_DIRECTORIES);
    remote.shell(
        "mkfifo pushed never; cd app.git/hooks
         printf '#!/bin/sh\ncat >> ../pushes; echo > ../pushed; cat ../never\n' > post-receive
         chmod +x post-receive",
    );
    let identity = json!({
        "author": {"name": "Zoe", "email": "zoe@example.com"},
        "signing": {"kind": "key", "privateKey": key.export("--export-secret-keys")},
    });
    let run = pushing_run(
        "touch new",
        json!({"deliver": "push", "headBranch": "signed"}),
    )
    .with("source", remote.directory_source())
    .with_param("commitIdentity", identity);
    let run = target.submit(&run);
    remote.shell("timeout 60 cat pushed");
    target.kill();
    remote.shell("rm app.git/hooks/post-receive; echo > never");
    fs::remove_file(target.run_directory(&run).join("private/site")).unwrap();
    target.start();
    target.log_of_success(&run);
    let pushed = remote.shell("cut -d ' ' -f 2 pushes");
    assert_eq!(target.result(&run)["output"]["headRevision"], pushed);
    assert_eq!(remote.git(&["rev-parse", "signed"]), pushed);
}

#[test]
fn a_sender_chooses_neither_the_name_for_stored_credentials_nor_a_signing_program() {
    let remote = Remote::new();
    let (_server, url) = remote.over_https();
    let target = Target::process(&["--git-ca", &remote.path("ca.pem")]);
    let run = |identity: Value| {
        pushing_run(
            "touch new",
            json!({"deliver": "push", "headBranch": "work"}),
        )
        .with("source", remote.source(&url))
        .with_param("commitIdentity", identity)
    };
    let mut values = stored_login(&url);
    values["GIT_AUTHOR_NAME"] = "Acme Inc.".into();
    let set = json!({"scope": "org", "key": "git", "values": values});
    let (_, refusal) = target.socket().refusal("connection/set", &set);
    assert_contains(refusal, "GIT_AUTHOR_EMAIL is missing");
    values["GIT_AUTHOR_EMAIL"] = "bot@example.com".into();
    target.set_connection("git", values);

    let mut identity = json!({"author": {"name": "Boss", "email": "boss@example.com"}});
    target.succeeds(&run(identity.clone()));
    let author = remote.git(&["log", "-1", "--format=%an <%ae>", "work"]);
    assert_eq!(author, "Acme Inc <bot@example.com>");

    identity["signing"] =
        json!({"kind": "user", "settings": [["gpg.program", "true"]], "variables": {}});
    let mut submit = target.client(&["api", "run/submit"]);
    let refusal = submit.stdin(stdin_from(run(identity).0)).refusal();
    assert_contains(refusal, "only a local run signs with a user's Git settings");
}

fn gpg_and_ssh_signatures_satisfy_a_protected_branch(forge: Forge) {
    let remote = &forge.remote;
    let gitea = forge.gitea().unwrap();
    let email = "writer@example.invalid";
    let gpg_key = GpgKey::new(remote, email);
    let public_key = json!({"armored_public_key": gpg_key.export("--export")});
    gitea.call_as("writer", "POST", "/user/gpg_keys", public_key);
    remote.shell(
        "ssh-keygen -q -t ed25519 -N '' -f key; ssh-keygen -q -t ed25519 -N passphrase -f locked",
    );
    gitea.add_signing_key("writer", &remote.path("key"));
    let rule =
        json!({"rule_name": "zeroshot/*", "enable_push": true, "require_signed_commits": true});
    gitea.call("POST", "/branch_protections", rule);

    let target = forge.target(&[]);
    let store = |key: Option<String>| {
        let mut values = json!({
            "GIT_USERNAME": "writer",
            "GIT_PASSWORD": forge.token,
            "GIT_HOST": forge.url.split('/').nth(2),
            "GIT_AUTHOR_NAME": "Writer",
            "GIT_AUTHOR_EMAIL": email,
        });
        if let Some(key) = key {
            values["GIT_SIGNING_PRIVATE_KEY"] = key.into();
        }
        target.set_connection("git", values);
    };
    let run = || forge.with_repository(pushing_run("touch new", json!({"deliver": "push"})));
    let signer_of = |run: &Value| {
        target.log_of_success(run);
        let head = target.result(run)["output"]["headRevision"].take();
        let path = format!("/git/commits/{}", head.as_str().unwrap());
        let verification = gitea.call("GET", &path, json!({}))["commit"]["verification"].take();
        assert_eq!(verification["verified"], true, "{verification}");
        verification["signer"]["email"].clone()
    };

    store(None);
    let unsigned = target.submit(&run());
    assert_contains(target.log(&unsigned), "protected from unverified commit");
    let private_key = gpg_key.export("--export-secret-keys");
    store(Some(private_key.clone()));
    let resumed = target.client(&["resume", id(&unsigned)]).json_run_id();
    assert_eq!(signer_of(&resumed), email);
    target.assert_not_stored(private_key.lines().nth(3).unwrap());

    store(Some(remote.shell("cat locked")));
    assert_contains(
        target.fails(&run(), "delivery_unavailable"),
        "no passphrase",
    );
    store(Some(remote.shell("cat key")));
    assert_eq!(signer_of(&target.submit(&run())), email);
}
