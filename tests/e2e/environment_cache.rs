//! The cache of what a `startup` hook has made.

use crate::support::git::{ALLOW_DIRECTORIES, COMMIT, Remote};
use crate::support::*;

const INSTALLED: &str = "installed";
const INSTALL: &str = r#"if [ ! -e cache/state ]; then
    mkdir -p cache "$PACKAGES/bin"; echo clean | tee cache/state "$PACKAGES/state" > $ZEROSHOT_TOOLS/state
    echo installed
fi"#;
const IS_CLEAN: &str =
    r#"for file in cache "$PACKAGES" $ZEROSHOT_TOOLS; do grep -qx clean $file/state; done"#;
const POISON: &str = r#"echo poisoned | tee cache/state > "$PACKAGES/state""#;

fn installing(remote: &Remote, nodes: impl IntoIterator<Item = Node>) -> Run {
    Run::of(nodes)
        .with("source", remote.directory_source())
        .with(
            "environment",
            json!({"startup": INSTALL, "caches": ["PACKAGES"]}),
        )
}

fn installs(log: &str) -> usize {
    log.lines().filter(|line| *line == INSTALLED).count()
}

fn entries(target: &Target) -> usize {
    target.client(&["cache", "list"]).json()["entries"]
        .as_array()
        .unwrap()
        .len()
}

fn push(remote: &mut Remote, branch: &str, script: &str) {
    remote.shell(&format!("cd work; {script}; git add .; {COMMIT} more; git push -q ../app.git HEAD:refs/heads/{branch}"));
    remote.base = remote.git(&["rev-parse", branch]);
}

#[test]
fn in_docker_only_a_changed_lock_file_or_a_cleared_cache_installs_again() {
    let target = Target::docker(&ALLOW_DIRECTORIES);
    let mut remote = Remote::with("echo 1 > uv.lock");
    let count = |remote: &Remote, edit: &str| {
        let nodes = [
            Node::step("work", &format!("{IS_CLEAN}; {POISON}; {edit}")),
            Node::verifier("copy", r#"grep -qx poisoned "$PACKAGES/state""#),
            Node::verifier("clean", IS_CLEAN).in_workspace("clean"),
        ];
        installs(&target.succeeds(&installing(remote, nodes)))
    };
    assert_eq!(count(&remote, "touch new"), 1);
    push(&mut remote, "main", "touch other");
    assert_eq!(count(&remote, "touch new"), 0);
    assert_eq!(count(&remote, "echo 2 > uv.lock"), 1);
    assert_eq!(entries(&target), 1);

    let cleared = target.client(&["cache", "clear"]).json();
    assert_eq!(cleared["entries"][0]["repository"], remote.path("app.git"));
    assert_eq!(entries(&target), 0);
    assert_eq!(count(&remote, "true"), 1);
}

#[test]
fn in_docker_another_branch_reads_the_cache_and_never_writes_it() {
    let target = Target::docker(&ALLOW_DIRECTORIES);
    let mut remote = Remote::new();
    let on_main = installing(&remote, [Node::step("work", IS_CLEAN)]);
    push(&mut remote, "topic", "touch other");
    let on_topic = |remote: &Remote, node: Node| {
        let mut run = installing(remote, [node]);
        run.0["submission"]["source"]["branch"] = "topic".into();
        installs(&target.succeeds(&run))
    };
    let clean_check = Node::verifier("clean", IS_CLEAN).in_workspace("clean");
    assert_eq!(on_topic(&remote, clean_check), 1);
    assert_eq!(entries(&target), 0);

    assert_eq!(installs(&target.succeeds(&on_main)), 1);
    assert_eq!(on_topic(&remote, Node::step("work", IS_CLEAN)), 0);
    // Cached files that this tree does not ignore would otherwise be delivered.
    push(&mut remote, "topic", ": > .gitignore");
    assert_eq!(on_topic(&remote, Node::step("work", "true")), 1);
}

#[test]
fn in_docker_no_secret_is_cached_and_other_secrets_get_other_files() {
    let target = Target::docker(&ALLOW_DIRECTORIES);
    let remote = Remote::new();
    let log = |more: &str, token: &str| {
        let mut run = installing(&remote, [Node::step("work", "true")]);
        let environment = &mut run.0["submission"]["environment"];
        environment["startup"] = format!("{INSTALL}\n{more}").into();
        environment["connections"] = json!({"registry": ["TOKEN"]});
        target.succeeds(&run.with_param("connections", json!({"registry": {"TOKEN": token}})))
    };
    assert_contains(
        log("echo $TOKEN > cache/login", "first-registry-token"),
        "cache/login has a secret",
    );
    assert_eq!(entries(&target), 0);
    target.assert_not_stored("first-registry-token");

    assert_eq!(installs(&log("", "first-registry-token")), 1);
    assert_eq!(installs(&log("", "first-registry-token")), 0);
    assert_eq!(installs(&log("", "other-registry-token")), 1);
}

#[test]
fn in_docker_a_hook_that_fails_on_its_own_files_runs_without_the_cache() {
    let target = Target::docker(&ALLOW_DIRECTORIES);
    let remote = Remote::new();
    let run = || {
        let run = Run::script("test -d cache").with("source", remote.directory_source());
        target.succeeds(&run.with("environment", json!({"startup": "mkdir cache"})))
    };
    run();
    assert_contains(run(), "it is tried without them");
    assert_eq!(run().matches("`startup`").count(), 1);
}

#[test]
fn in_docker_an_unused_entry_expires() {
    let mut target = Target::docker(&[]);
    target.succeeds(
        &Run::script("true").with("environment", json!({"startup": "touch $ZEROSHOT_TOOLS/a"})),
    );
    assert_eq!(entries(&target), 1);
    target.kill();
    target.arguments.push("--keep-images=1s".into());
    target.start();
    eventually("the entry has expired", || entries(&target) == 0);
}

#[test]
fn in_docker_a_clean_check_gets_no_output_of_a_deleted_source() {
    let target = Target::docker(&ALLOW_DIRECTORIES);
    let remote = Remote::with("touch a.src b.src; printf 'dist\\nnode_modules\\n' > .gitignore");
    let startup = "[ -d node_modules ] || echo installed; mkdir -p dist node_modules
        touch node_modules/lib; cp *.src dist";
    let nodes = [
        Node::step("work", "rm a.src"),
        Node::verifier("clean", "test $(ls dist) = b.src").in_workspace("clean"),
    ];
    let run = installing(&remote, nodes).with("environment", json!({"startup": startup}));
    assert_eq!(installs(&target.succeeds(&run)), 1);
}
