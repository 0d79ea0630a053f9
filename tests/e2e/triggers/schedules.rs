//! Triggers with a schedule, and what all triggers share: their owner, limits and management.

use zeroshot_protocol::time::DateTime;

use super::*;

fn start(remote: &Remote, script: &str) -> (Target, String) {
    let target = Target::process(&ALLOW_DIRECTORIES);
    target.store_script("job", script);
    (target, remote.path("app.git"))
}

#[test]
fn a_tick_starts_from_the_latest_commit_and_is_skipped_while_the_last_run_is_going() {
    let remote = Remote::new();
    let (target, repository) = start(&remote, &wait_for_file(&remote.path("go")));
    target
        .set_trigger(
            "job",
            &repository,
            &["--every=1s", "--task=Tidy up.\nAll of it."],
        )
        .text();
    let first = target.fired_run("job", 1);
    assert_contains(
        target.skip_reason("job", 2),
        &format!("{} was still going", id(&first)),
    );
    let summary = target.socket().call("run/inspect", &first);
    assert_eq!(
        [&summary["title"], &summary["trigger"]],
        ["Tidy up.", "job"]
    );

    remote.shell("cd work; git -c user.name=t -c user.email=t@example.invalid commit -qm later --allow-empty; git push -q ../app.git main; touch ../go");
    eventually("a later tick starts a run", || target.run_count() > 1);
    let paused = target.client(&["trigger", "pause", "job"]).json();
    assert_eq!(paused["nextAt"], Value::Null);
    let runs = target.socket().call("run/search", &json!({}))["runs"].take();
    assert_eq!(
        runs[0]["source"]["revision"],
        remote.git(&["rev-parse", "main"])
    );
    let count = target.firings("job").len();
    std::thread::sleep(Duration::from_millis(2100));
    assert_eq!(target.firings("job").len(), count);
    target.client(&["trigger", "resume", "job"]).text();
    assert_eq!(target.firing("job", count + 1)["outcome"], "started");
    assert_contains(
        target.client(&["trigger", "show", "job", "--text"]).text(),
        "was still going",
    );
}

#[test]
fn after_an_outage_one_tick_fires_and_the_others_are_recorded_as_missed() {
    let remote = Remote::new();
    let (mut target, repository) = start(&remote, "true");
    let flags = [
        "--cron=30 4 * * *",
        "--time-zone=Asia/Tokyo",
        "--task=Tidy up.",
    ];
    let next = target.set_trigger("job", &repository, &flags).json()["nextAt"].take();
    assert!(text(&next).ends_with("T19:30:00Z"), "{next}");
    assert_eq!(
        target.trigger("job")["nextTimes"].as_array().unwrap().len(),
        5
    );
    target.kill();
    target.execute_on_sqlite("UPDATE triggers SET resume_from = resume_from - 1000 * 86400000");
    target.execute_on_sqlite("UPDATE background_tasks SET due_at = 0");
    target.start();
    assert_contains(target.skip_reason("job", 1), "were missed");
    target.log_of_success(&target.fired_run("job", 2));
    let time = |value: &Value| DateTime::try_from(text(value).to_owned()).unwrap().0;
    assert_eq!(
        time(&next)
            .since(time(&target.firing("job", 2)["at"]))
            .as_secs(),
        86400
    );
    assert_eq!(
        (target.trigger("job")["nextAt"].take(), target.run_count()),
        (next, 1)
    );
}

#[test]
fn a_mistake_is_refused_when_the_trigger_is_set() {
    let remote = Remote::new();
    let (target, repository) = start(&remote, "true");
    for (flags, message) in [
        (
            &["--cron=61 * * * *", "--task=a"][..],
            "is not a cron expression",
        ),
        (
            &["--cron=0 9 * * *", "--time-zone=Mars", "--task=a"],
            "is not a time zone",
        ),
        (&["--every=10ms", "--task=a"], "from one second to one year"),
        (&["--every=1h", "--task=a", "--branch=nope"], "nope"),
        (&["--every=1h", "--task= "], "the task is empty"),
        (&["--every=1h"], "task"),
        (&["--label=agent"], "needs a repository on a forge"),
        (&["--label=agent", "--every=1h"], "cannot be used with"),
        (&["--mention=two words"], "one word"),
    ] {
        assert_contains(
            target.set_trigger("job", &repository, flags).refusal(),
            message,
        );
    }
    let unknown = target
        .set_trigger("jbo", &repository, &["--every=1h"])
        .refusal();
    assert_contains(unknown, "no profile `jbo`");
    assert_eq!(
        target.client(&["trigger", "list"]).json(),
        json!({"triggers": []})
    );
}

#[test]
fn a_trigger_keeps_to_its_hourly_limit_and_to_its_owners_daily_limit() {
    let remote = Remote::new();
    let target = fake_agent::target(&ALLOW_DIRECTORIES);
    let repository = remote.path("app.git");
    target.set_profile("job", &fake_agent::run("puppet", "use 100; answer"));
    let key = target.key_for("ada --scope runs:read,runs:submit --daily-tokens 100");
    let fire = || target.client(&["trigger", "fire", "job"]);

    let mut set = target.set_trigger("job", &repository, &["--every=1h"]);
    set.env("ZEROSHOT_API_KEY", key).text();
    let run = fire().json_run_id();
    target.result(&run);
    assert_eq!(
        target.socket().call("run/inspect", &run)["submitter"],
        "ada"
    );
    assert_contains(fire().refusal(), "daily");

    target
        .set_trigger("job", &repository, &["--every=1h", "--max-runs-per-hour=2"])
        .text();
    target.result(&fire().json_run_id());
    assert_contains(fire().refusal(), "its limit of 2 runs an hour");
    assert_contains(target.skip_reason("job", 4), "its limit of 2 runs an hour");
}

#[test]
fn a_trigger_follows_its_key_through_a_rotation_and_ends_with_its_owner() {
    let remote = Remote::new();
    let (target, repository) = start(&remote, "true");
    let key = target.create_key("runs:read,runs:submit", &[]);
    let mut set = target.set_trigger("job", &repository, &["--every=1h", "--task=a"]);
    set.env("ZEROSHOT_API_KEY", text(&key["key"])).text();
    let name = json!({"name": "job"});

    let mut colleague = target.socket_for("bob --scope runs:read,runs:submit");
    colleague.call("trigger/show", &name);
    for method in ["trigger/fire", "trigger/pause", "trigger/remove"] {
        colleague.assert_refused(method, &name, "auth.forbidden", "runs:control");
    }
    for flags in [
        "eve --scope admin --team other",
        "eve --scope runs:read --profile job",
    ] {
        let mut outsider = target.socket_for(flags);
        outsider.assert_refused("trigger/show", &name, "NOT_FOUND", "no trigger");
        assert_eq!(
            outsider.call("trigger/list", &json!({})),
            json!({"triggers": []})
        );
    }

    let mut admin = target.socket();
    let rotated = admin.call("key/rotate", &json!({"id": key["id"], "overlapSeconds": 0}));
    target.log_of_success(&admin.call("trigger/fire", &name));
    admin.call("key/revoke", &json!({"id": rotated["id"]}));
    admin.assert_refused("trigger/fire", &name, "trigger.skipped", "has ended");
    admin.call("key/revoke", &json!({"id": rotated["id"], "purge": true}));
    admin.assert_refused("trigger/show", &name, "NOT_FOUND", "no trigger");
}

#[test]
fn a_restored_backup_has_its_triggers_paused() {
    let remote = Remote::new();
    let (target, repository) = start(&remote, "true");
    target
        .set_trigger("job", &repository, &["--every=1h", "--task=a"])
        .text();
    let backup = remote.path("backup");
    target.admin_command(&["target", "backup", &backup]).text();
    let mut restored = Target::unstarted(&["--runner", "process"], &[]);
    for file in ["master.key", "admin.key"] {
        std::fs::copy(target.storage().join(file), restored.storage().join(file)).unwrap();
    }
    restored
        .admin_command(&["target", "restore", &backup])
        .text();
    restored.start();
    assert_eq!(restored.trigger("job")["isPaused"], true);
    assert_eq!(target.trigger("job")["isPaused"], false);
}
