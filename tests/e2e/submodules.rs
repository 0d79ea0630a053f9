//! Submodules: who sees their files, which credentials fetch them, and what may change in them.

use crate::support::git::{ALLOW_DIRECTORIES, COMMIT, Remote, https_login, stored_login};
use crate::support::local_machine::LocalMachine;
use crate::support::*;

/// A shell function that records the submodule `$1`, with the URL `$2`, at the commit `$3`.
const RECORD: &str = r#"record() {
    git config -f .gitmodules submodule.$1.path $1; git config -f .gitmodules submodule.$1.url $2
    mkdir -p $1; git update-index --add --cacheinfo 160000,$3,$1; git add .gitmodules
}"#;

/// Creates a repository with the submodule `lib`, whose own remote has a later commit.
fn with_submodule() -> Remote {
    Remote::with(&format!(
        "git clone -q ../app.git ../lib; \
         git -c protocol.file.allow=always submodule -q add $PWD/../lib lib
         (cd ../lib; touch later; git add later; {COMMIT} later)"
    ))
}

/// Creates a repository with the submodule `lib`, which has the submodule `deep`. Their remotes lie
/// beside the repository's, and each has a file `name`.
fn with_nested_submodules() -> Remote {
    Remote::with(&format!(
        "{RECORD}
         for name in deep lib; do
             git init -q -b main ../$name.git; cd ../$name.git; echo $name > name; git add name
             test $name = deep || record deep ../deep.git $(git -C ../deep.git rev-parse HEAD)
             {COMMIT} $name; git tag v1
         done
         cd ../work; record lib ../lib.git $(git -C ../lib.git rev-parse HEAD)"
    ))
}

fn steps_with_push(worker: Value) -> Value {
    let check = "git submodule update --init --recursive; git status; cat lib/greet.sh";
    json!([worker, {"command": "check", "run": check}, {"deliver": "push"}])
}

fn script(run: &str) -> Value {
    json!({"step": "worker", "run": run})
}

fn steps_and_checks_see_nested_submodules(start_target: fn(&[&str]) -> Target) {
    let remote = with_nested_submodules();
    let (_server, url) = remote.over_https();
    let target = start_target(&["--git-ca", &remote.path("ca.pem")]);
    let look = "git submodule -q update --init --recursive
        test \"$(cat lib/name lib/deep/name | xargs)\" = 'lib deep'
        test $(git -C lib/deep describe --tags) = v1; test -z \"$(git status --short -uno lib)\"";
    let run = Run::of([
        Node::step("work", &format!("{look}; touch made")),
        Node::verifier("copy", look),
        Node::verifier("clean", look).in_workspace("clean"),
        Node::push(),
    ]);
    let run = run.with("source", remote.source(&url));
    let run = target.submit(&run.with_param("gitCredentials", https_login()));
    target.log_of_success(&run);
    let branch = format!("zeroshot/{}", id(&run));
    assert_eq!(
        remote.git(&["diff", "--name-only", "main", &branch]),
        "made"
    );
}

#[test]
fn as_processes_steps_and_checks_see_nested_submodules() {
    steps_and_checks_see_nested_submodules(Target::process);
}

#[test]
fn in_docker_steps_and_checks_see_nested_submodules() {
    steps_and_checks_see_nested_submodules(Target::docker);
}

#[test]
fn credentials_reach_only_the_submodules_that_the_key_and_the_connection_allow() {
    let mut remote = with_nested_submodules();
    let (_server, url) = remote.over_https();
    let target = Target::process(&["--git-ca", &remote.path("ca.pem")]);
    let run =
        |remote: &Remote, script: &str| Run::script(script).with("source", remote.source(&url));
    let with_login = |run: Run| run.with_param("gitCredentials", https_login());
    // This fills the team's mirrors, which must not help any of the later runs.
    target.succeeds(&with_login(run(&remote, "test -e lib/deep/name")));

    let lib = url.replace("app.git", "lib.git");
    let mut limited =
        target.socket_for(&format!("ci --scope runs:submit --repository {url},{lib}"));
    let submitted = limited.call("run/submit", &with_login(run(&remote, "true")).0);
    assert_contains(
        target.result(&submitted),
        "cannot fetch the submodule lib/deep;",
    );
    let resumed = target.client(&["resume", id(&submitted)]).json_run_id();
    assert_contains(
        target.result(&resumed),
        "cannot fetch the submodule lib/deep;",
    );

    let mut bound = stored_login(&url);
    bound["GIT_HOST"] = url.clone().into();
    target.set_connection("git", bound);
    assert_contains(
        target.fails(&run(&remote, "true"), "source_checkout_unavailable"),
        "cannot fetch the submodule lib;",
    );

    // The work cannot name a repository for the credentials to read.
    target.set_connection("git", stored_login(&url));
    let add = format!(
        "{RECORD}; git clone -q lib/deep own; record own ../deep.git $(git -C own rev-parse HEAD)"
    );
    let added = target.submit(&run(&remote, &add));
    assert_contains(target.result(&added), "cannot be kept or delivered (own)");
    assert_contains(target.log(&added), "could not read Username");

    // Another port is another server, although it would take the same password.
    let (_other_server, other_url) = remote.over_https();
    let target = Target::process(&["--git-ca", &remote.path("ca.pem")]);
    let mut configure = |setting: &str| {
        remote.base = remote.shell(&format!(
            "cd work; git config -f .gitmodules submodule.lib.{setting}; {COMMIT} set .gitmodules
             git push -q ../app.git main; git rev-parse HEAD"
        ));
        with_login(Run::script("test ! -e lib/name").with("source", remote.source(&other_url)))
    };
    assert_contains(
        target.fails(
            &configure(&format!("url {lib}")),
            "source_checkout_unavailable",
        ),
        "give it `update = none`",
    );
    target.succeeds(&configure("update none"));
}

#[test]
fn a_moved_submodule_gets_credentials_only_for_the_urls_that_its_base_commit_names() {
    let remote = with_nested_submodules();
    let (_server, url) = remote.over_https();
    let private = url.replace("app.git", "private.git");
    remote.shell(&format!(
        "{RECORD}; git clone -q --bare deep.git private.git; cd lib.git
         git checkout -q -b later; {COMMIT} later --allow-empty; git tag same-urls
         record more ../private.git $(git -C ../deep.git rev-parse HEAD); {COMMIT} more
         git tag new-submodule; git checkout -q -b lfs main
         git config -f .lfsconfig lfs.url {private}/info/lfs
         echo '*.bin filter=lfs' > .gitattributes; git lfs pointer --file name > a.bin 2>/dev/null
         git add .lfsconfig .gitattributes a.bin; {COMMIT} lfs; git tag new-lfs-server"
    ));
    let target = Target::process(&["--git-ca", &remote.path("ca.pem")]);
    let move_to = |tag: &str| {
        let work = Node::step("work", &format!("git -C lib checkout -q {tag}"));
        let run = Run::of([work, Node::verifier("check", "test -e lib/deep/name")]);
        let run = run.with("source", remote.source(&url));
        target.submit(&run.with_param("gitCredentials", https_login()))
    };
    target.log_of_success(&move_to("same-urls"));
    for tag in ["new-submodule", "new-lfs-server"] {
        let run = move_to(tag);
        assert_contains(target.result(&run), "cannot be kept or delivered (lib)");
        assert_contains(target.log(&run), "could not read Username");
    }
}

#[test]
fn a_submodule_in_a_directory_must_be_an_allowed_source() {
    let remote = with_submodule();
    let target = Target::process(&["--allow-source-folder", &remote.path("app.git")]);
    let run = Run::script("true").with("source", remote.directory_source());
    assert_contains(
        target.fails(&run, "source_checkout_unavailable"),
        "is not a directory that this run may read",
    );
}

#[test]
fn on_a_target_a_submodule_can_only_be_moved_to_a_published_commit() {
    let remote = with_submodule();
    let target = Target::process(&ALLOW_DIRECTORIES);
    let run = |script: &str| {
        let check = Node::verifier("check", "echo sees: lib/* >&2");
        Run::of([Node::step("work", script), check, Node::push()])
            .with("source", remote.directory_source())
    };
    let planted = "git config core.fsmonitor \"touch $HOME/../../../../ran\"";
    let fake_remote = "git update-ref refs/remotes/origin/main HEAD";
    for (edit, path) in [
        ("touch new".to_owned(), "(lib/new)"),
        (
            format!("{planted}; echo true >> greet.sh"),
            "(lib/greet.sh)",
        ),
        (
            format!("touch new; git add new; {COMMIT} local; {fake_remote}"),
            "(lib)",
        ),
    ] {
        assert_contains(
            target.fails(&run(&format!("cd lib; {edit}")), "work_failed"),
            &format!("inside a submodule cannot be kept or delivered {path}"),
        );
    }
    assert!(!target.storage().join("ran").exists());
    let add = "git -c protocol.file.allow=always submodule -q add \
               $(git config -f .gitmodules submodule.lib.url) second";
    for (edit, changed, seen) in [
        (
            "git -C lib checkout -q origin/main",
            "M\tlib",
            "lib/greet.sh lib/later",
        ),
        (add, "M\t.gitmodules\nA\tsecond", "lib/greet.sh"),
        ("git rm -q lib", "M\t.gitmodules\nD\tlib", "lib/*"),
        (
            "rm -r .gitmodules lib; mkdir lib; touch lib/own",
            "D\t.gitmodules\nD\tlib\nA\tlib/own",
            "lib/own",
        ),
    ] {
        let run = target.submit(&run(edit));
        assert_contains(target.log_of_success(&run), &format!("sees: {seen}\n"));
        let branch = format!("zeroshot/{}", id(&run));
        assert_eq!(
            remote.git(&["diff", "--name-status", "--no-renames", "main", &branch]),
            changed
        );
    }
}

#[test]
fn a_local_run_gives_checks_the_submodule_and_delivers_no_edit_of_it() {
    let remote = with_submodule();
    let machine = LocalMachine::new(&remote);
    machine.shell("echo 'echo uncommitted' > lib/greet.sh; mkdir lib/cache; touch lib/cache/built");
    for workspace_flags in [&[][..], &["--worktree"]] {
        let start = |edit: &str| {
            machine
                .run(steps_with_push(script(edit)))
                .arg("-d")
                .args(workspace_flags)
                .json_run_id()
        };
        let run = start(
            "git submodule update --init --recursive; test -e lib/cache/built; \
             mkdir lib/__pycache__; touch made lib/__pycache__/a",
        );
        assert_eq!(machine.delivered(&run), "made");
        assert_contains(machine.log(&run), "\necho hello\n");
        for (edit, expected_path) in [
            ("echo true >> lib/greet.sh", "(lib/greet.sh)"),
            ("touch lib/new", "(lib/new)"),
            (
                "find lib -mindepth 1 -delete",
                "(lib/.gitignore, lib/greet.sh)",
            ),
        ] {
            assert_contains(machine.result(&start(edit)), expected_path);
        }
    }
    let included = machine
        .run(steps_with_push(script("true")))
        .args(["-d", "--include-uncommitted"])
        .json_run_id();
    assert_contains(
        machine.result(&included),
        "your edits inside a submodule cannot be delivered (lib/greet.sh)",
    );

    let in_place =
        machine.start(json!([script("true"), {"command": "check", "run": "cat lib/greet.sh"}]));
    let log = machine.log_of_success(&in_place);
    assert_contains(&log, "lacks the edits in submodules: lib/greet.sh");
    assert_contains(&log, "echo uncommitted");
}

#[test]
fn a_local_run_fetches_the_submodules_of_a_clone_that_has_none() {
    let remote = with_nested_submodules();
    let machine = LocalMachine::new(&remote);
    machine.shell("git remote add origin $PWD/../app.git; git fetch -q");
    let steps = json!([
        script("cp lib/deep/name copied"),
        {"command": "check", "run": "cmp copied lib/deep/name"},
        {"deliver": "push"},
    ]);
    machine.log_of_success(&machine.start(steps));
    assert_eq!(machine.shell("ls -A lib"), "");
}

#[test]
fn apply_moves_a_submodule_with_the_files_or_changes_nothing() {
    let remote = with_submodule();
    let machine = LocalMachine::new(&remote);
    let later = remote.shell("git -C lib rev-parse HEAD");
    let work = format!("git -C lib checkout -q {later}; touch made");
    machine.shell("git -C lib fetch -q");
    let run = machine.start(steps_with_push(script(&work)));
    machine.log_of_success(&run);
    let apply = || machine.cli(&["apply", id(&run)]);
    let state = || machine.shell("git status --short; git -C lib status --short --branch");
    for (file, refusal) in [
        ("lib/later", "cannot move the submodule"),
        ("made", "already exists"),
    ] {
        machine.shell(&format!("echo mine > {file}"));
        let before = state();
        assert_contains(apply().refusal(), refusal);
        assert_eq!(state(), before);
        machine.shell(&format!("grep -qx mine {file}; rm {file}"));
    }

    machine.shell("echo mine > lib/greet.sh");
    assert_eq!(apply().json()["files"], json!(["lib", "made"]));
    let head = machine.shell("test -e made; grep -qx mine lib/greet.sh; git -C lib rev-parse HEAD");
    assert_eq!(head, later);
    assert_contains(apply().refusal(), "have the run's change already");

    // A clone that has not checked the submodule out gets its commit in the index.
    remote.shell("git clone -q app.git plain");
    apply().args(["--cwd", &remote.path("plain")]).json();
    assert_eq!(remote.shell("git -C plain rev-parse :lib"), later);
}

#[test]
fn apply_removes_a_submodule_unless_the_user_has_files_in_it() {
    let remote = with_submodule();
    let machine = LocalMachine::new(&remote);
    let work = "rm -rf lib .gitmodules; mkdir lib; echo copied > lib/greet.sh";
    let run = machine.start(json!([script(work), {"deliver": "push"}]));
    machine.log_of_success(&run);
    let apply = || machine.cli(&["apply", id(&run)]);
    machine.shell("mkdir lib/cache; touch lib/cache/mine");
    assert_contains(apply().refusal(), "untracked or ignored files");
    machine.shell("rm -r lib/cache");
    apply().json();
    assert_eq!(
        machine.shell("git add .; git write-tree"),
        machine.shell(&format!("git rev-parse zeroshot/{}^{{tree}}", id(&run)))
    );
}
