//! Files in Git LFS, with the real `git-lfs`.

use crate::support::forge::{Forge, repair_loop};
use crate::support::git::{ALLOW_DIRECTORIES, COMMIT, Remote};
use crate::support::local_machine::LocalMachine;
use crate::support::*;

/// Makes the working copy keep `*.bin` in LFS, and writes two such files.
const TRACK: &str = "git lfs install --local; git lfs track '*.bin'
    echo kept > kept.bin; echo old > model.bin";
const EDIT: &str = "grep -qx old model.bin; echo new >> model.bin; echo made > made.bin";
const CHECK: &str = "test \"$(cat kept.bin model.bin made.bin | xargs)\" = 'kept old new made'";

fn with_lfs_files() -> Remote {
    let mut remote = Remote::new();
    remote.base = remote.shell(&format!(
        "cd work; git remote add origin file://$PWD/../app.git; ({TRACK}) >/dev/null
         git add .; {COMMIT} lfs; git push -qu origin main >/dev/null; git rev-parse HEAD"
    ));
    remote
}

/// Asserts that the run's branch has pointers, from which a fresh clone gets the content.
fn assert_delivered(remote: &Remote, run: &Value) {
    let branch = format!("zeroshot/{}", id(run));
    let changed = remote.git(&["diff", "--name-only", "main", &branch]);
    assert_eq!(changed, "made.bin\nmodel.bin");
    assert_contains(
        remote.git(&["show", &format!("{branch}:made.bin")]),
        "oid sha256:",
    );
    remote.shell(&format!(
        "rm -rf fresh; git clone -q -b {branch} file://$PWD/app.git fresh; cd fresh
         git lfs install --local; git lfs pull; {CHECK}"
    ));
}

fn pushing(remote: &Remote, work: &str, check: &str) -> Run {
    let nodes = [
        Node::step("work", work),
        Node::verifier("check", check),
        Node::push(),
    ];
    Run::of(nodes).with("source", remote.directory_source())
}

#[test]
fn in_docker_steps_and_checks_see_the_content_and_git_works_with_it() {
    let remote = with_lfs_files();
    let target = Target::docker(&ALLOW_DIRECTORIES);
    let restore = "rm kept.bin; git checkout -q kept.bin; test -z \"$(git diff --name-only)\"";
    let run = target.submit(&pushing(&remote, &format!("{restore}; {EDIT}"), CHECK));
    target.log_of_success(&run);
    assert_delivered(&remote, &run);
}

#[test]
fn content_that_a_step_wrote_is_in_the_patch_and_outlasts_the_servers_files() {
    let remote = with_lfs_files();
    let mut target = Target::process(&ALLOW_DIRECTORIES);
    let is_allowed = remote.path("allowed");
    let failed = target.submit(&pushing(
        &remote,
        EDIT,
        &format!("test -e {is_allowed}; {CHECK}"),
    ));
    assert_eq!(target.result(&failed)["reason"], "check_failed");
    target.kill();
    for name in ["snapshots", "mirrors"] {
        std::fs::remove_dir_all(target.storage().join(name)).unwrap();
    }
    target.start();
    target
        .client(&["apply", id(&failed), "--cwd", &remote.path("work")])
        .text();
    remote.shell(&format!("cd work; {CHECK}; touch {is_allowed}"));

    target.log_of_success(&target.client(&["resume", id(&failed)]).json_run_id());
    assert_delivered(&remote, &failed);
}

#[test]
fn a_local_run_uploads_content_from_any_workspace() {
    let remote = with_lfs_files();
    let machine = LocalMachine::new(&remote);
    let steps = json!([
        {"step": "worker", "run": EDIT},
        {"command": "check", "run": CHECK},
        {"deliver": "none"},
    ]);
    for flags in [&["--push"][..], &["--push", "--worktree"], &[]] {
        let run = machine
            .run(steps.clone())
            .arg("-d")
            .args(flags)
            .json_run_id();
        machine.log_of_success(&run);
        if !flags.is_empty() {
            assert_delivered(&remote, &run);
            remote.shell("rm -r app.git/lfs; cd work; git lfs push --all origin main");
        }
    }
}

#[test]
fn neither_a_secret_nor_a_pointer_without_content_is_delivered() {
    let remote = with_lfs_files();
    let target = Target::process(&ALLOW_DIRECTORIES);
    target.set_connection("db", json!({"DB_KEY": "s3cret-value-4711"}));
    let leak = Node::step("work", "seq 9999 > model.bin; echo $DB_KEY >> model.bin");
    let leak = Run::of([leak.with_connections(json!({"db": ["DB_KEY"]}))]);
    let leak = leak.with("source", remote.directory_source());
    assert_contains(
        target.fails(&leak, "work_failed"),
        "`model.bin` holds DB_KEY",
    );
    target.assert_not_stored("s3cret-value-4711");

    let dangling = "echo elsewhere > ../file; git lfs pointer --file ../file > made.bin";
    assert_contains(
        target.fails(&pushing(&remote, dangling, "true"), "deliver_failed"),
        "pointers whose content this run does not have",
    );
}

#[test]
fn the_work_cannot_hide_code_from_a_limit_or_a_reviewer_by_putting_it_into_lfs() {
    let remote = with_lfs_files();
    let machine = LocalMachine::new(&remote);
    let limit = json!({"constraints": "small", "maxLines": 20});
    let start = |work: &str, check: &Value| {
        machine.start(json!([{"step": "worker", "run": work}, check, {"deliver": "push"}]))
    };
    machine.log_of_success(&start("seq 99 > model.bin", &limit));
    let hide = "echo '*.py filter=lfs' >> .gitattributes; seq 99 > code.py";
    assert_contains(machine.result(&start(hide, &limit)), "100 lines");

    machine.install_agent("");
    machine.result(&start(
        hide,
        &json!({"review": "reviewer", "prompt": "Judge."}),
    ));
    assert_contains(
        machine.prompt(1),
        r#"read the files themselves: ["code.py"]"#,
    );
}

#[test]
fn missing_content_fails_the_run_at_its_start_unless_the_run_asks_for_pointers() {
    let remote = with_lfs_files();
    remote.shell("rm -r app.git/lfs");
    let target = Target::process(&ALLOW_DIRECTORIES);
    let run = || {
        pushing(
            &remote,
            "grep -q ^oid kept.bin; mv kept.bin moved.bin",
            "true",
        )
    };
    assert_contains(
        target.fails(&run(), "source_checkout_unavailable"),
        "set GIT_LFS_SKIP_SMUDGE",
    );
    let pointers = json!({"variables": {"GIT_LFS_SKIP_SMUDGE": "1"}});
    let run = target.submit(&run().with("environment", pointers));
    target.log_of_success(&run);
    let branch = format!("zeroshot/{}", id(&run));
    let changed = remote.git(&["diff", "--name-status", "main", &branch]);
    assert_eq!(changed, "R100\tkept.bin\tmoved.bin");
}

#[test]
fn on_gitea_content_is_uploaded_and_a_moved_base_brings_its_own() {
    let forge = Forge::start("gitea");
    forge.commit("main", "main", &format!("({TRACK}) >/dev/null"));
    let target = forge.target(&[]);
    // The first round conflicts with the base, and the second sees the base's new file.
    let work = "if test -e added.bin; then cat added.bin > model.bin
        else mkfifo gate; echo ready >&2; cat gate; rm gate; echo ours > model.bin; fi";
    let run = repair_loop(work, json!({"deliver": "pull_request"}));
    let run = target.submit(&forge.with_repository(run));
    target.logs(&run).until("ready");
    forge.commit(
        "main",
        "main",
        "echo theirs > model.bin; echo added > added.bin",
    );
    target.open_gate(&run, "");
    target.log_of_success(&run);
    let content = forge.shell(&format!(
        "git lfs uninstall --local >/dev/null; git clone -q -b zeroshot/{} $URL ../fresh; cd ../fresh
         (git lfs install --local; git lfs pull) >/dev/null; cat model.bin",
        id(&run)
    ));
    assert_eq!(content, "added");
}

#[test]
fn on_gitea_a_conflict_without_markers_is_named_to_the_worker_the_reviewer_and_the_pull_request() {
    let forge = Forge::start("gitea");
    forge.commit("main", "main", &format!("({TRACK}) >/dev/null"));
    // The worker reads the other version as it is advised to, but keeps its own.
    let work = r#"advice=$(cat)
        case $advice in
        *'have no marks'*'- model.bin'*)
            show=$(echo "$advice" | grep -o 'git cat-file [^:]*:'); echo "read $(${show}model.bin)" >&2;;
        *) mkfifo gate; echo ready >&2; cat gate; rm gate; echo ours > model.bin;;
        esac"#;
    let answer = json!({"response": {"output": null, "signals": {"verdict": "accepted"}, "diagnostic": {"message": "Fine."}}});
    let event = json!({"type": "answer", "text": answer.to_string()});
    let review = format!(
        "case $(cat) in *'# Replaced files'*model.bin*) echo reviewer was told >&2;; esac
         printf '%s\\n' '{event}'"
    );
    let ca = forge.remote.path("ca.pem");
    let flags = ["--runner", "process", "--git-ca", &ca, "--check-grace=1s"];
    let mut target = Target::unstarted(&flags, &[]);
    let judge = json!({"command": ["sh", "-c", review], "isolates": true});
    target.set_file_setting("adapters", json!({"judge": judge}));
    target.start();
    let steps = json!([
        {"step": "worker", "run": work},
        {"review": "code", "prompt": "Judge.", "agent": "adapter:judge", "provider": "none", "model": "any"},
        {"deliver": "pull_request"},
    ]);
    let short = json!({"steps": [{"loop": "change", "rounds": 2, "steps": steps}]});
    let run = Run::short(short, json!({}));
    let run = target.submit(&forge.with_repository(run));
    target.logs(&run).until("ready");
    forge.commit("main", "main", "echo theirs > model.bin");
    let moved = forge.tip("main");
    target.open_gate(&run, "");
    let log = target.log_of_success(&run);
    assert_contains(&log, "read theirs");
    assert_eq!(log.matches("reviewer was told").count(), 1, "{log}");
    let pulls = forge.pull_requests();
    assert_contains(
        pulls[0]["body"].as_str().unwrap(),
        &format!("version in {moved}, so check that it keeps their changes.\n\n- `model.bin`"),
    );
}
