//! A local run and the user's own work in the same folder.

use crate::support::git::{COMMIT, Remote};
use crate::support::laptop::{Laptop, USERS_EDITS};
use crate::support::*;

const LINES: &str = "seq 20 > long";

fn judged(script: &str) -> Value {
    let check = "echo judged: $(git diff --cached --name-only); echo seen: $(ls)";
    json!([{"step": "worker", "run": script}, {"command": "check", "run": check}])
}

#[test]
fn uncommitted_edits_are_a_part_of_the_base() {
    let remote = Remote::with(LINES);
    let laptop = Laptop::at(&remote);
    laptop.shell(USERS_EDITS);
    let before = laptop.git_state();
    let run = laptop.start(judged("touch kept"));
    assert_has(
        laptop.log_of_success(&run),
        "judged: kept\nseen: a.tmp greet.sh kept long own.log staged untracked\n",
    );
    assert!(!laptop.cli(&["diff", id(&run)]).text().contains("long"));
    assert_eq!(laptop.git_state(), before);
}

#[test]
fn going_back_deletes_no_file_of_the_users_and_saves_their_edits() {
    let remote = Remote::with(LINES);
    let laptop = Laptop::at(&remote);
    let run = laptop.start(json!([
        {"step": "first", "run": "touch first"},
        {"command": "pause", "run": "test -e ~/again || cat ~/gate"},
        {"step": "second", "run": "test -e ~/again || { echo agent > greet.sh; mkdir deep; touch deep/later; rm long; false; }"},
        {"command": "check", "run": "true"},
    ]));
    laptop.at_gate(|| drop(laptop.shell("echo between > between")));
    assert_eq!(laptop.result(&run)["reason"], "second_failed");
    laptop.shell(
        "touch ../home/again; echo since > deep/since; echo edited > greet.sh; echo edited > first",
    );
    let resumed = laptop
        .cli(&["resume", id(&run), "--from-checkpoint=exec-2"])
        .json_run();
    let log = laptop.log_of_success(&resumed);
    assert_eq!(
        laptop.shell("cat between deep/* first greet.sh; wc -l < long"),
        "between\nsince\nedited\necho hello\n20",
        "{log}"
    );
    let saved = log
        .split_once("is saved in ")
        .unwrap()
        .1
        .split_once(": deep/later, greet.sh\n")
        .unwrap()
        .0;
    assert_eq!(laptop.shell(&format!("cat {saved}/greet.sh")), "edited");
    assert_eq!(
        laptop.cli(&["status", id(&run)]).json()["workspaceRecovery"]["successorRunId"],
        resumed["runId"]
    );
}

#[test]
fn any_folder_will_do() {
    let remote = Remote::with("echo '*.txt text eol=crlf' > .gitattributes; echo text > a.txt");
    let laptop = Laptop::at(&remote);
    for setup in [
        "mkdir $NEW".to_owned(),
        "mkdir $NEW; echo a > $NEW/a".into(),
        "git init -q $NEW; echo a > $NEW/a; git -C $NEW add a".into(),
        "git clone -q --depth 1 file://$PWD/app.git $NEW".into(),
        "git -C work worktree add -q --detach ../$NEW".into(),
        "git clone -q app.git $NEW; cd $NEW; git update-index --split-index; git remote set-url origin ../app.git".into(),
        format!("git clone -q app.git $NEW; cd $NEW; mkdir far; touch far/away; git add .; {COMMIT} far; git sparse-checkout set near"),
    ] {
        let name = uuid::Uuid::new_v4().to_string();
        remote.shell(&format!("NEW={name}; {setup}"));
        let run = laptop.run(judged("touch made")).args(["-d", "--cwd", &remote.path(&name)]).json_run();
        assert_has(laptop.log_of_success(&run), "judged: made\n");
        assert!(std::path::Path::new(&remote.path(&name)).join("made").exists(), "{setup}");
    }
}

#[test]
fn a_file_of_the_users_with_a_secret_is_neither_stored_nor_blamed_on_the_agent() {
    let remote = Remote::new();
    let laptop = Laptop::at(&remote);
    laptop.shell("echo KEY=s3cret-value-4711 > .env");
    let steps = json!([{"step": "worker", "run": "touch made", "connections": {"db": ["DB_KEY"]}}, {"deliver": "push"}]);
    let start = |more: &[&str]| {
        laptop
            .run(steps.clone())
            .arg("-d")
            .args(more)
            .env("DB_KEY", "s3cret-value-4711")
            .json_run()
    };
    assert_has(
        laptop.result(&start(&["--delivery=none"])),
        "your file `.env` holds DB_KEY",
    );
    assert_has(
        laptop.result(&start(&["--include-uncommitted"])),
        "your file `.env` holds DB_KEY",
    );
    laptop.log_of_success(&start(&[]));
    assert_eq!(
        remote.shell("grep -rl s3cret-value home || true; cat work/.env"),
        "KEY=s3cret-value-4711"
    );
}

#[test]
fn an_interrupted_steps_edits_stay_a_part_of_the_change() {
    let remote = Remote::new();
    let laptop = Laptop::at(&remote);
    let run = laptop.start(judged(
        "test -e one || { touch one; cat ~/gate; }; touch two",
    ));
    laptop.at_gate(|| laptop.reboot(&run));
    assert_has(laptop.log_of_success(&run), "judged: one two\n");
}

#[test]
fn a_resume_judges_the_folder_as_it_is_and_only_on_its_branch() {
    let remote = Remote::new();
    let laptop = Laptop::at(&remote);
    let run = laptop.start(json!([
        {"step": "worker", "run": "touch made"},
        {"command": "first", "run": "! test -e broken"},
        {"command": "second", "run": "test -e fixed"},
    ]));
    assert_eq!(laptop.result(&run)["reason"], "second_rejected");
    laptop.shell(&format!("git checkout -q --orphan other; {COMMIT} other"));
    assert_has(
        laptop.cli(&["resume", id(&run)]).refusal(),
        "switch back to its branch",
    );
    laptop.shell("git checkout -q main; touch broken fixed");
    let resumed = laptop.cli(&["resume", id(&run), "-d"]).json_run();
    assert_eq!(laptop.result(&resumed)["reason"], "first_rejected");
}

#[test]
fn a_proxys_password_is_neither_stored_nor_logged() {
    let remote = Remote::new();
    let laptop = Laptop::at(&remote);
    let mut start = laptop.run(json!([{"step": "worker", "run": "echo via $https_proxy >&2"}]));
    let run = start
        .env("https_proxy", "http://me:pr0xy-passw0rd@127.0.0.1:9")
        .json_run();
    assert_has(laptop.log_of_success(&run), "@127.0.0.1:9");
    assert_eq!(remote.shell("grep -rl pr0xy-passw0rd home || true"), "");
}
