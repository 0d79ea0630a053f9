//! Retention: the data of finished runs expires, and that of unfinished runs is kept.

use std::fs;

use crate::support::git::Remote;
use crate::support::postgres::Postgres;
use crate::support::*;

const SHORT_RETENTION: [&str; 8] = [
    "--keep-workspaces",
    "1s",
    "--keep-logs",
    "1s",
    "--keep-mirrors",
    "1s",
    "--allow-source-folder",
    "/",
];

#[test]
fn workspaces_logs_and_mirrors_expire() {
    assert_old_data_expires(Target::process(&SHORT_RETENTION));
}

#[test]
fn workspaces_logs_and_mirrors_expire_on_postgres() {
    let postgres = Postgres::start();
    assert_old_data_expires(Target::process(
        &[&SHORT_RETENTION[..], &["--database", &postgres.url]].concat(),
    ));
}

fn assert_old_data_expires(mut target: Target) {
    let busy = Remote::new();
    let idle = Remote::new();
    let on = |remote: &Remote, run: Run| run.with("source", remote.source(&remote.path("app.git")));
    let steps = [
        Node::step("first", "echo early | tee file >&2"),
        Node::gated(":", ":"),
        Node::verifier("check", "git log --format=%s >&2; cat file >&2"),
    ];
    let live = target.submit(&on(&busy, Run::of(steps)));
    target.logs(&live).until("ready");
    let old = target.submit(&on(&idle, Run::script("seq 100000 >&2; touch file; false")));
    target.result(&old);

    let count = |target: &Target, directory| {
        fs::read_dir(target.storage().join(directory))
            .unwrap()
            .count()
    };
    eventually("the finished run's files are gone", || {
        [count(&target, "snapshots"), count(&target, "mirrors")] == [1, 1]
    });
    eventually("its log is gone", || target.logs(&old).nth(1).is_none());
    assert_contains(target.log(&old), "--keep-logs");
    assert_eq!(target.result(&old)["reason"], "work_failed");
    target
        .socket()
        .assert_refused("run/resume", &old, "run.not_resumable", "by age");

    target.terminate();
    target
        .arguments
        .extend(["--keep-records", "1s"].map(String::from));
    target.start();
    eventually("its record is gone", || {
        target.socket().try_call("run/status", &old).is_err()
    });
    let logs = target.logs(&live);
    target.open_gate(&live, "");
    let messages: Vec<_> = logs
        .filter(|event| event["record"]["target"] == "script")
        .map(|event| event["record"]["message"].clone())
        .collect();
    assert_eq!(messages, ["early", "ready", "start", "early"]);
    eventually("all is gone", || {
        count(&target, "mirrors") == 0
            && target.socket().call("run/list", &json!({}))["runs"] == json!([])
    });
}

#[test]
fn a_busy_mirror_stays_near_its_repositorys_size() {
    let mut remote = Remote::new();
    let mut target = Target::process(&["--allow-source-folder", "/"]);
    let mut advance = || {
        remote.base = remote.shell(
            "cd work; [ -e large ] || head -c 1000000 /dev/urandom > large; echo more >> large; \
             git add .
             git -c user.name=t -c user.email=t@example.invalid commit -qm more
             git push -q ../app.git main; git rev-parse HEAD",
        );
        remote.source(&remote.path("app.git"))
    };
    let live = target
        .submit(&Run::of([Node::gated(":", "git fsck --no-dangling")]).with("source", advance()));
    target.logs(&live).until("ready");
    (0..8).for_each(|_| drop(target.succeeds(&Run::of([]).with("source", advance()))));
    target.terminate();
    target.start();
    eventually("the mirror is small", || {
        let used = command("du")
            .arg("-sk")
            .arg(target.storage().join("mirrors"))
            .output()
            .unwrap();
        let used = String::from_utf8(used.stdout).unwrap();
        used.split('\t').next().unwrap().parse::<u32>().unwrap() < 2500
    });
    target.open_gate(&live, "");
    target.log_of_success(&live);
}

#[test]
fn a_setup_image_is_removed_from_docker_once_no_run_uses_it() {
    let target = Target::docker(&["--keep-images", "1s"]);
    let with_setup = |run: Run, script: &str| run.with("environment", json!({"setup": script}));
    let live = target.submit(&with_setup(
        Run::of([Node::gated(":", ":"), Node::step("next", "test -e /live")]),
        "touch /live",
    ));
    target.logs(&live).until("ready");
    target.succeeds(&with_setup(Run::script("test -e /old"), "touch /old"));
    let images = |pattern: &str| {
        command("docker")
            .args(["images", "--quiet", pattern])
            .text()
            .lines()
            .count()
    };
    let own = format!("zeroshot-setup:{}-*", target.server_id());
    eventually("the finished run's image is gone", || images(&own) == 1);
    target.open_gate(&live, "");
    target.log_of_success(&live);
    eventually("the other is gone too", || images(&own) == 0);
    assert!(!target.succeeds(&Run::script("true")).contains("is missing"));
}
