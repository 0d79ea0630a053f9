//! A run sees the repository as a developer's clone would, and stores files as `git add` would.

use crate::support::git::{ALLOW_DIRECTORIES, COMMIT, Remote};
use crate::support::local_machine::LocalMachine;
use crate::support::*;

fn pushing(remote: &Remote, work: &str, check: &str) -> Run {
    let nodes = [
        Node::step("work", work),
        Node::verifier("check", check),
        Node::push(),
    ];
    Run::of(nodes).with("source", remote.directory_source())
}

/// Returns the numbers of added and removed lines, and the name, of each file that a run changed.
fn pushed_numstat(remote: &Remote, run: &Value) -> String {
    remote.shell(&format!(
        "cd app.git; git diff --numstat --no-renames main...zeroshot/{} | xargs",
        id(run)
    ))
}

#[test]
fn line_ends_and_encodings_follow_the_attributes() {
    // `early.txt` is committed with CRLF before it is declared as text.
    let remote = Remote::with(&format!(
        r"printf 'a\r\n' > early.txt; git add .; {COMMIT} early
          printf '*.txt text\n*.bat text eol=crlf\n*.rc working-tree-encoding=UTF-16LE\n' > .gitattributes
          printf 'one\r\ntwo\r\n' > build.bat; echo one | iconv -t UTF-16LE > app.rc
          git add .gitattributes build.bat app.rc; git update-index --assume-unchanged early.txt"
    ));
    let target = Target::process(&ALLOW_DIRECTORIES);
    let work = r"touch early.txt; printf 'one\r\nthree\r\n' > build.bat; printf 'new\r\n' > new.txt
        echo two | iconv -t UTF-16LE >> app.rc";
    let check = r"printf 'one\r\nthree\r\n' | cmp - build.bat; echo new | cmp - new.txt
        printf 'one\ntwo\n' | iconv -t UTF-16LE | cmp - app.rc";
    let run = target.submit(&pushing(&remote, work, check));
    target.log_of_success(&run);
    assert_eq!(
        pushed_numstat(&remote, &run),
        "1 0 app.rc 1 1 build.bat 1 0 new.txt"
    );

    let run = target.submit(&pushing(
        &remote,
        "touch other; printf odd > app.rc",
        "true",
    ));
    assert_contains(
        target.result(&run),
        "app.rc: it is not in the encoding UTF-16LE",
    );
    assert_contains(target.client(&["diff", id(&run)]).text(), "b/other");
}

#[test]
fn every_workspace_has_the_tags_and_the_branches_of_origin() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    let start = machine.shell(&format!(
        "git remote add origin $PWD/../app.git
         git -c user.name=t -c user.email=t@example.invalid tag -am release v1
         git checkout -q -b feature; {COMMIT} second --allow-empty
         git push -qu origin feature main v1 >/dev/null; git remote set-head origin -a >/dev/null
         git rev-parse HEAD"
    ));
    let look =
        "git describe | grep -q ^v1-1-; test $(git diff --name-only origin/feature) = greet.sh
        test $(git symbolic-ref refs/remotes/origin/HEAD) = refs/remotes/origin/main
        test $(git rev-list --count origin/main..@{upstream}) = 1";
    let edit = "echo more >> greet.sh";
    for flags in [&["--push"][..], &[]] {
        let steps = json!([
            {"step": "worker", "run": format!("{edit}; {look}")},
            {"command": "check", "run": format!("{look}\nif git push; then exit 1; fi")},
            {"deliver": "none"},
        ]);
        machine.log_of_success(&machine.run(steps).arg("-d").args(flags).json_run_id());
    }

    let target = Target::process(&ALLOW_DIRECTORIES);
    let mut source = remote.directory_source();
    source["branch"] = "feature".into();
    source["revision"] = start.into();
    let run = |check: &str| pushing(&remote, edit, check).with("source", source.clone());
    target.succeeds(&run(look));
    // The mirror has the run's commit already, and the branch has moved past it.
    machine.shell(&format!(
        "git tag v2; {COMMIT} third -a; git push -q origin feature v2 :v1"
    ));
    target.succeeds(&run(
        "test $(git tag) = v2; git diff origin/feature | grep -q ^+more",
    ));
}

#[test]
fn a_push_sends_only_the_change_although_the_base_branch_has_moved() {
    let remote = Remote::with("mkdir many; for n in $(seq 50); do echo $n > many/$n; done");
    let target = Target::process(&ALLOW_DIRECTORIES);
    let run = Run::of([Node::gated("true", "echo new > new"), Node::push()]);
    let run = target.submit(&run.with("source", remote.directory_source()));
    target.logs(&run).until("ready");
    remote.shell(&format!(
        "cd work; {COMMIT} later --allow-empty; git push -q ../app.git main
         git -C ../app.git config receive.unpackLimit 1"
    ));
    target.open_gate(&run, "");
    target.log_of_success(&run);
    // The pack has the commit, its tree, the new file, and at most the tree's earlier version.
    let counts = remote.git(&["count-objects", "-v"]);
    assert!(
        counts.contains("in-pack: 3\n") || counts.contains("in-pack: 4\n"),
        "{counts}"
    );
}

#[test]
fn a_local_run_delivers_from_every_usual_kind_of_clone() {
    let remote = Remote::with("mkdir near far; seq 99 > far/away; echo here > near/by");
    remote.shell(&format!(
        "git -C app.git config uploadpack.allowFilter true
         cd work; echo 100 >> far/away; {COMMIT} third -a; git push -q ../app.git main"
    ));
    let machine = LocalMachine::new(&remote);
    let steps = json!([
        {"step": "worker", "run": "echo more >> near/by; mkdir -p far; seq 101 > far/away"},
        {"command": "check", "run": "git status; git log --stat; test -e greet.sh"},
        {"deliver": "push"},
    ]);
    let clone = "git clone -q file://$PWD/app.git $NEW";
    let cone = "git -C $NEW sparse-checkout set near";
    for (number, setup) in [
        format!("{clone} --depth 1"),
        format!("{clone} --filter=blob:none"),
        format!("{clone} --filter=tree:0"),
        format!("{clone} --filter=blob:none --sparse; {cone} --sparse-index"),
        format!("{clone}; {cone}"),
        format!("{clone}-main; git -C $NEW-main worktree add -q -b other ../$NEW origin/main"),
    ]
    .iter()
    .enumerate()
    {
        // The branch moves on after each clone, so a push cannot rely on knowing its tip.
        remote.shell(&format!(
            "NEW=clone{number}; {setup}
             cd work; {COMMIT} $NEW --allow-empty; git push -q ../app.git main"
        ));
        for flags in [&[][..], &["--worktree"]] {
            let directory = remote.path(&format!("clone{number}"));
            let mut run = machine.run(steps.clone());
            let run = run
                .args(["-d", "--cwd", &directory])
                .args(flags)
                .json_run_id();
            let log = machine.log(&run);
            assert_eq!(
                machine.result(&run)["status"],
                "succeeded",
                "{setup} {flags:?}: {log}"
            );
            let warnings = log.matches("git fetch --unshallow --tags").count();
            assert_eq!(warnings, usize::from(setup.contains("--depth")), "{log}");
            let changed = pushed_numstat(&remote, &run);
            assert_eq!(changed, "1 0 far/away 1 0 near/by", "{setup} {flags:?}");
        }
    }
}

#[test]
fn a_sha_256_repository_is_refused_by_name() {
    let remote = Remote::new();
    let machine = LocalMachine::new(&remote);
    machine.shell(&format!(
        "rm -rf .git; git init -q -b main --object-format=sha256; git add .; {COMMIT} start"
    ));
    let cause = "SHA-256 repositories are not supported";
    assert_contains(
        machine
            .run(json!([{"step": "work", "run": "true"}]))
            .refusal(),
        cause,
    );

    let target = Target::process(&ALLOW_DIRECTORIES);
    let run = Run::script("true").with("source", remote.source(&remote.path("work")));
    assert_contains(target.fails(&run, "source_checkout_unavailable"), cause);
    let params = json!({"repository": remote.path("work")});
    assert_contains(
        target
            .socket()
            .try_call("source/resolve", &params)
            .unwrap_err(),
        cause,
    );
}
