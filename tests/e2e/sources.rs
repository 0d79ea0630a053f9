//! Checking out from and pushing to real Git servers.

use std::fs;
use std::net::TcpListener;

use crate::support::git::{LOGIN, Remote, https_login};
use crate::support::*;

fn pushing_run(source: Value) -> Run {
    Run::of([
        Node::step(
            "work",
            "test \"$(sh greet.sh)\" = hello; echo new > new.txt",
        ),
        Node::push(),
    ])
    .with("source", source)
}

fn pushed_files(remote: &Remote) -> String {
    let branch = remote.git(&["branch", "--list", "zeroshot/*", "--format=%(refname)"]);
    remote.git(&["diff", "--name-only", "main", &branch])
}

#[test]
fn https_needs_the_authority_and_each_runs_own_credentials() {
    let remote = Remote::new();
    let (_server, url) = remote.over_https();
    let run = || pushing_run(remote.source(&url));
    let untrusting = Target::process(&[]);
    assert_contains(
        untrusting.fails(
            &run().with_param("gitCredentials", https_login()),
            "source_checkout_unavailable",
        ),
        "certificate",
    );

    let target = Target::process(&["--git-ca", &remote.path("ca.pem")]);
    target.succeeds(&run().with_param("gitCredentials", https_login()));
    assert_eq!(pushed_files(&remote), "new.txt");
    // The mirror now has the commit, but a run without the password still cannot use it.
    target.fails(&run(), "source_checkout_unavailable");
    let wrong = json!({"kind": "https", "username": LOGIN[0], "password": "wrong"});
    assert_contains(
        target.fails(
            &run().with_param("gitCredentials", wrong),
            "source_checkout_unavailable",
        ),
        "Authentication failed",
    );
    // A GitHub token is not sent to another host.
    target.fails(
        &run().with_param("githubToken", json!(LOGIN[1])),
        "source_checkout_unavailable",
    );
    target.assert_not_stored(LOGIN[1]);
}

#[test]
fn sshd_is_reached_with_the_submitted_key_and_known_host_only() {
    let remote = Remote::new();
    let (_server, url) = remote.over_ssh();
    let target = Target::process(&[]);
    let read = |name: &str| fs::read_to_string(remote.path(name)).unwrap();
    // The key has CRLF line endings and no final newline, as it might after a Windows editor or a
    // CI system.
    let key = read("client").trim().replace('\n', "\r\n");
    let with_hosts = |hosts: String| {
        pushing_run(remote.source(&url)).with_param(
            "gitCredentials",
            json!({"kind": "ssh", "privateKey": key, "knownHosts": hosts}),
        )
    };
    target.succeeds(&with_hosts(read("known_hosts")));
    assert_eq!(pushed_files(&remote), "new.txt");
    let impostor = read("known_hosts").replace(&read("host.pub"), &read("client.pub"));
    assert_contains(
        target.fails(&with_hosts(impostor), "source_checkout_unavailable"),
        "Host key verification failed",
    );
    assert_eq!(
        target
            .socket()
            .refusal("run/submit", &pushing_run(remote.source(&url)).0)
            .0,
        "connection.missing"
    );
    target.assert_not_stored(key.lines().nth(3).unwrap());
}

#[test]
fn an_unreachable_repository_and_an_unknown_commit_have_their_own_reasons() {
    let remote = Remote::new();
    let target = Target::process(&["--no-auth"]);
    let closed = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let unreachable = remote.source(&format!("https://{closed}/app.git"));
    assert_contains(
        target.fails(&pushing_run(unreachable), "source_checkout_unavailable"),
        "check the address",
    );
    for revision in ["1".repeat(40), remote.git(&["rev-parse", "main^{tree}"])] {
        let mut source = remote.source(&remote.path("app.git"));
        source["revision"] = json!(revision);
        assert_contains(
            target.fails(&pushing_run(source), "source_revision_unknown"),
            "push it first",
        );
    }
}

#[test]
fn a_key_may_name_a_directory_only_where_the_operator_allows() {
    let allowed = Remote::new();
    let other = Remote::new();
    let target = Target::process(&["--allow-source-folder", &allowed.path("")]);
    target.succeeds(&pushing_run(
        allowed.source(&format!("file://{}", allowed.path("app.git"))),
    ));
    std::os::unix::fs::symlink(other.path("app.git"), allowed.path("link.git")).unwrap();
    for url in [
        other.path("app.git"),
        format!("file://{}", other.path("app.git")),
        allowed.path("link.git"),
        allowed.path(&format!("../..{}", other.path("app.git"))),
        "ext::sh -c true".into(),
        "https://me:password@git.invalid/app.git".into(),
    ] {
        assert_eq!(
            target
                .socket()
                .refusal("run/submit", &pushing_run(other.source(&url)).0)
                .0,
            "source.refused",
            "{url}"
        );
    }
    for field in ["repository", "branch", "revision"] {
        let mut source = allowed.source(&allowed.path("app.git"));
        source[field] = json!("--upload-pack=true");
        assert_eq!(
            target
                .socket()
                .refusal("run/submit", &pushing_run(source).0)
                .0,
            "SCHEMA_VIOLATION"
        );
    }
}

#[test]
fn a_refused_push_is_retried_by_a_resume() {
    let remote = Remote::new();
    remote.shell(
        "printf '#!/bin/sh\\necho protected; exit 1' > app.git/hooks/pre-receive; \
         chmod +x app.git/hooks/*",
    );
    let target = Target::process(&["--no-auth"]);
    let run = target.submit(&pushing_run(remote.source(&remote.path("app.git"))));
    assert_contains(target.result(&run), "protected");
    remote.shell("rm app.git/hooks/pre-receive");
    let log = target.log(&target.client(&["resume", id(&run)]).json_run_id());
    assert!(
        log.contains("deliver finished") && !log.contains("work started"),
        "{log}"
    );
    assert_eq!(pushed_files(&remote), "new.txt");
}
