//! A local run that works in the user's own directory, beside the user's edits.

use crate::support::git::{COMMIT, Remote};
use crate::support::local_machine::{LocalMachine, USERS_EDITS};
use crate::support::*;

const CREATE_LONG_FILE: &str = "seq 20 > long";

fn steps_with_check(script: &str) -> Value {
    let check = "echo judged: $(git diff --cached --name-only); echo seen: $(ls)";
    json!([{"step": "worker", "run": script}, {"command": "check", "run": check}])
}

#[test]
fn uncommitted_edits_are_a_part_of_the_base() {
    let remote = Remote::with(CREATE_LONG_FILE);
    let machine = LocalMachine::new(&remote);
    machine.shell(USERS_EDITS);
    let before = machine.git_state();
    let run = machine.start(steps_with_check("touch kept"));
    assert_contains(
        machine.log_of_success(&run),
        "judged: kept\nseen: a.tmp greet.sh kept long own.log staged untracked\n",
    );
    assert!(!machine.cli(&["diff", id(&run)]).text().contains("long"));
    assert_eq!(machine.git_state(), before);
}

#[test]
fn going_back_deletes_no_file_of_the_users_and_saves_their_edits() {
    let remote = Remote::with(CREATE_LONG_FILE);
    let machine = LocalMachine::new(&remote);
    let run = machine.start(json!([
        {"step": "first", "run": "touch first"},
        {"command": "pause", "run": "test -e ~/again || cat ~/gate"},
        {
            "step": "second",
            "run": "test -e ~/again || { echo agent > greet.sh; mkdir deep; touch deep/later; \
                    rm long; false; }",
        },
        {"command": "check", "run": "true"},
    ]));
    machine.at_gate(|| drop(machine.shell("echo between > between")));
    assert_eq!(machine.result(&run)["reason"], "second_failed");
    machine.shell(
        "touch ../home/again; echo since > deep/since; echo edited > greet.sh; echo edited > first",
    );
    let resumed = machine
        .cli(&["resume", id(&run), "--from-checkpoint=exec-2"])
        .json_run_id();
    let log = machine.log_of_success(&resumed);
    assert_eq!(
        machine.shell("cat between deep/* first greet.sh; wc -l < long"),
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
    assert_eq!(machine.shell(&format!("cat {saved}/greet.sh")), "edited");
    assert_eq!(
        machine.cli(&["status", id(&run)]).json()["workspaceRecovery"]["successorRunId"],
        resumed["runId"]
    );
}

#[test]
fn a_run_works_in_any_kind_of_directory() {
    let remote = Remote::with("echo '*.txt text eol=crlf' > .gitattributes; echo text > a.txt");
    let machine = LocalMachine::new(&remote);
    for setup in [
        "mkdir $NEW".to_owned(),
        "mkdir $NEW; echo a > $NEW/a".into(),
        "git init -q $NEW; echo a > $NEW/a; git -C $NEW add a".into(),
        "git clone -q --depth 1 file://$PWD/app.git $NEW".into(),
        "git -C work worktree add -q --detach ../$NEW".into(),
        "git clone -q app.git $NEW; cd $NEW; git update-index --split-index; \
         git remote set-url origin ../app.git"
            .into(),
        format!(
            "git clone -q app.git $NEW; cd $NEW; mkdir far; touch far/away; git add .; \
             {COMMIT} far; git sparse-checkout set near"
        ),
    ] {
        let name = uuid::Uuid::new_v4().to_string();
        remote.shell(&format!("NEW={name}; {setup}"));
        let run = machine
            .run(steps_with_check("touch made"))
            .args(["-d", "--cwd", &remote.path(&name)])
            .json_run_id();
        assert_contains(machine.log_of_success(&run), "judged: made\n");
        assert!(
            std::path::Path::new(&remote.path(&name))
                .join("made")
                .exists(),
            "{setup}"
        );
    }
}

#[test]
fn a_file_of_the_users_with_a_secret_is_neither_stored_nor_blamed_on_the_agent() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    machine.shell("echo KEY=s3cret-value-4711 > .env");
    let steps = json!([
        {"step": "worker", "run": "touch made", "connections": {"db": ["DB_KEY"]}},
        {"deliver": "push"},
    ]);
    let start = |extra_flags: &[&str]| {
        machine
            .run(steps.clone())
            .arg("-d")
            .args(extra_flags)
            .env("DB_KEY", "s3cret-value-4711")
            .json_run_id()
    };
    assert_contains(
        machine.result(&start(&["--delivery=none"])),
        "your file `.env` holds DB_KEY",
    );
    assert_contains(
        machine.result(&start(&["--include-uncommitted"])),
        "your file `.env` holds DB_KEY",
    );
    machine.log_of_success(&start(&[]));
    assert_eq!(
        remote.shell("grep -rl s3cret-value home || true; cat work/.env"),
        "KEY=s3cret-value-4711"
    );
}

#[test]
fn an_interrupted_steps_edits_stay_a_part_of_the_change() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    let run = machine.start(steps_with_check(
        "test -e one || { touch one; cat ~/gate; }; touch two",
    ));
    machine.at_gate(|| machine.reboot(&run));
    assert_contains(machine.log_of_success(&run), "judged: one two\n");
}

#[test]
fn a_resume_judges_the_directory_as_it_is_and_only_on_its_branch() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    let run = machine.start(json!([
        {"step": "worker", "run": "touch made"},
        {"command": "first", "run": "! test -e broken"},
        {"command": "second", "run": "test -e fixed"},
    ]));
    assert_eq!(machine.result(&run)["reason"], "second_rejected");
    machine.shell(&format!("git checkout -q --orphan other; {COMMIT} other"));
    assert_contains(
        machine.cli(&["resume", id(&run)]).refusal(),
        "switch back to its branch",
    );
    machine.shell("git checkout -q main; touch broken fixed");
    let resumed = machine.cli(&["resume", id(&run), "-d"]).json_run_id();
    assert_eq!(machine.result(&resumed)["reason"], "first_rejected");
}

#[test]
fn a_proxys_password_is_neither_stored_nor_logged() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    let mut start = machine.run(json!([{"step": "worker", "run": "echo via $https_proxy >&2"}]));
    let run = start
        .env("https_proxy", "http://me:pr0xy-passw0rd@127.0.0.1:9")
        .json_run_id();
    assert_contains(machine.log_of_success(&run), "@127.0.0.1:9");
    assert_eq!(remote.shell("grep -rl pr0xy-passw0rd home || true"), "");
}
