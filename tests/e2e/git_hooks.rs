//! The user's own commit and push hooks, in a local delivery.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::support::forge::Forge;
use crate::support::git::{COMMIT, Remote};
use crate::support::local_machine::LocalMachine;
use crate::support::*;

/// Writes an executable script into the working copy.
fn install(machine: &LocalMachine, path: &str, script: &str) {
    let file = machine.remote.path(&format!("work/{path}"));
    fs::create_dir_all(Path::new(&file).parent().unwrap()).unwrap();
    fs::write(&file, format!("#!/bin/sh -e\n{script}\n")).unwrap();
    fs::set_permissions(file, fs::Permissions::from_mode(0o755)).unwrap();
}

/// Returns a loop whose worker runs `script` with its input in `$1`, and whose check logs the tree.
fn repair_loop(script: &str) -> Value {
    json!([{"loop": "change", "rounds": 5, "steps": [
        {"step": "worker", "run": format!("set -- \"$(cat)\"\n{script}")},
        {"command": "check", "run": "echo checked $(git write-tree)"},
        {"deliver": "push", "headBranch": "ABC-7-work"},
    ]}])
}

#[test]
fn refusals_go_back_for_repair_and_the_hooks_are_those_from_the_start() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    // This is Husky's layout: ignored hooks that run the tracked scripts in the directory above.
    for hook in ["pre-commit", "prepare-commit-msg", "commit-msg", "pre-push"] {
        let script = r#"sh -e "$(dirname "$(dirname "$0")")/${0##*/}" "$@""#;
        install(&machine, &format!(".husky/_/{hook}"), script);
    }
    install(
        &machine,
        ".husky/pre-commit",
        r#"if git diff --cached | grep "^+$(git config rules.forbidden)"; then exit 1; fi
           test "$(git config user.email)" = zoe@example.com; touch junk"#,
    );
    install(
        &machine,
        ".husky/prepare-commit-msg",
        r#"git interpret-trailers --in-place --trailer "Refs: $(git branch --show-current)" "$1""#,
    );
    install(
        &machine,
        ".husky/commit-msg",
        r#"head -n 1 "$1" | grep -E '^(feat|fix): '"#,
    );
    install(
        &machine,
        ".husky/pre-push",
        r#"read local commit remote old; echo "$1 $commit $remote $old" > ~/pushing
           git cat-file -e $commit:tested || { echo add a test; exit 1; }"#,
    );
    machine.shell(&format!(
        "echo '*' > .husky/_/.gitignore; git add .husky; {COMMIT} hooks
         git config core.hooksPath .husky/_; git config rules.forbidden SECRET
         git config user.name Zoe; git config user.email zoe@example.com"
    ));

    let run = machine.start(repair_loop(
        "case $1 in
            *'`pre-commit` refused'*+SECRET*) echo fine > new;;
            *'`pre-push` refused'*'add a test'*) touch tested;;
            *) cat ~/gate; echo SECRET > new; echo true | tee .husky/pre-commit > .husky/pre-push;;
         esac",
    ));
    machine.at_gate(|| drop(machine.shell("rm .husky/_/pre-push")));
    assert_eq!(
        machine.delivered(&run),
        ".husky/pre-commit .husky/pre-push new tested"
    );
    assert_eq!(machine.log(&run).matches("\nchecked ").count(), 3);
    assert_eq!(
        machine.shell("git log --format='%s%n%(trailers:key=Refs)' HEAD..ABC-7-work"),
        "feat: greet by name\nRefs: ABC-7-work"
    );
    assert_eq!(
        machine.shell("git show ABC-7-work:new ABC-7-work:.husky/pre-push"),
        "fine\ntrue"
    );
    let commit = machine.shell("git rev-parse ABC-7-work");
    assert_eq!(
        remote.shell("cat home/pushing"),
        format!("origin {commit} refs/heads/ABC-7-work {}", "0".repeat(40))
    );
}

#[test]
fn a_refused_title_gets_an_intact_type_and_a_passing_hooks_output_is_logged() {
    let remote = Remote::with("echo '## Summary' > pull_request_template.md");
    let machine = LocalMachine::new(&remote);
    install(&machine, ".git/hooks/pre-commit", "echo 3 files are tidy");
    install(
        &machine,
        ".git/hooks/commit-msg",
        r#"grep -q '^fix: ' "$1""#,
    );
    let answer = json!({"title": "Fix UTF-8 names", "description": "## Summary\nDecode them."});
    let result =
        json!({"type": "result", "is_error": false, "structured_output": {"response": answer}});
    let agent = format!("cat >/dev/null; touch new; printf '%s\\n' '{result}'");
    install(&machine, "../home/bin/claude", &agent);
    let worker = json!({"step": "worker", "prompt": "Work.", "summary": true});
    let run = machine.start(json!([worker, {"deliver": "push", "headBranch": "work"}]));
    assert_contains(machine.log_of_success(&run), "3 files are tidy");
    assert_contains(
        machine.shell("git log -1 --format=%B work"),
        "fix: UTF-\u{2060}8 names\n\n## Summary\nDecode them.\n",
    );
}

#[test]
fn files_that_a_hook_changes_are_checked_again_and_never_pushed_unchecked() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    install(
        &machine,
        "tools/library",
        "format() { sed -i 's/  */ /g' new; }",
    );
    install(
        &machine,
        "tools/pre-commit",
        r#". "$(dirname "$(readlink -f "$0")")/library"; format; echo x >> stamp; git add -A"#,
    );
    machine.shell(&format!(
        "git add tools; {COMMIT} tools; ln -s ../../tools/pre-commit .git/hooks
         echo private > notes; echo notes > .git/info/exclude; mkdir cache; echo key > cache/env"
    ));
    let work = "test -e new || echo 'a   b' > new; : > .gitignore";

    let no_loop = json!([{"step": "worker", "run": work}, {"deliver": "push"}]);
    let failed = machine.start(no_loop);
    assert_contains(machine.log(&failed), "only reviewed files are pushed");
    assert_eq!(machine.result(&failed)["reason"], "delivery_failed");
    assert_eq!(machine.shell("git branch --list 'zeroshot/*'"), "");

    let run = machine.start(repair_loop(work));
    assert_eq!(machine.delivered(&run), ".gitignore new stamp");
    assert_eq!(
        machine.shell("git show ABC-7-work:new ABC-7-work:stamp"),
        "a b\nx"
    );
    let tree = machine.shell("git rev-parse ABC-7-work^{tree}");
    assert_contains(machine.log(&run), &format!("checked {tree}\n"));
}

#[test]
fn a_hook_that_no_repair_satisfies_ends_the_run_and_a_resume_takes_the_fixed_hook() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    install(&machine, "../home/hooks/pre-commit", "missing-linter");
    machine.shell("printf '[core]\\nhooksPath = ~/hooks\\n' > ../home/.gitconfig");
    let run = machine.start(repair_loop("touch new"));
    let log = machine.log(&run);
    assert_contains(&log, "`pre-commit` hook has refused the change again");
    assert_eq!(log.matches("\nchecked ").count(), 2, "{log}");

    // The hook outlives its controller, and is not run a second time.
    install(
        &machine,
        "../home/hooks/pre-commit",
        "echo ran >> ~/runs; cat ~/gate",
    );
    let resumed = machine.cli(&["resume", id(&run)]).json_run_id();
    machine.at_gate(|| machine.kill_controllers());
    assert_eq!(machine.delivered(&resumed), "new");
    assert_eq!(remote.shell("cat home/runs"), "ran");

    machine.shell("git config zeroshot.hooks false; git branch -D ABC-7-work");
    assert_eq!(
        machine.delivered(&machine.start(repair_loop("touch other"))),
        "other"
    );
}

#[test]
fn a_pull_request_has_the_hooks_subject_and_its_repair_is_shown_to_them_as_a_merge() {
    let forge = Forge::start("github");
    let machine = LocalMachine::new(&forge.remote);
    machine.shell(&format!(
        "git remote add origin {}; git config http.sslCAInfo {}
         git config credential.helper '!printf \"username=writer\\npassword={}\\n\"; :'",
        forge.url,
        forge.remote.path("ca.pem"),
        forge.token
    ));
    forge.commit("main", "main", "echo theirs > greet.sh");
    machine.shell("git checkout -q main");
    let prepare = r#"echo $2 >> ~/calls; sed -i '1s/^/ABC-7: /' "$1""#;
    install(&machine, ".git/hooks/prepare-commit-msg", prepare);
    install(
        &machine,
        ".git/hooks/pre-push",
        "cut -d ' ' -f 4 >> ~/calls",
    );
    let steps = json!([
        {"step": "worker", "run": "echo ours > greet.sh"},
        {"deliver": "pull_request"},
    ]);
    let mut run = machine.run(json!([{"loop": "change", "rounds": 2, "steps": steps}]));
    let run = run
        .arg("-d")
        .env("ZEROSHOT_CHECK_GRACE", "1s")
        .json_run_id();
    machine.log_of_success(&run);
    assert_eq!(forge.pull_requests()[0]["title"], "ABC-7: Greet by name.");
    let first = forge
        .remote
        .git(&["rev-parse", &format!("zeroshot/{}^", id(&run))]);
    assert_eq!(
        forge.remote.shell("cat home/calls"),
        format!("message\n{}\nmerge\n{first}", "0".repeat(40))
    );
}
