//! A target whose storage fills up, at every stage of a run.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::support::git::{ALLOW_DIRECTORIES, Remote};
use crate::support::*;

const MIB: u64 = 1 << 20;
const WAITING: &str = "Waiting until this is fixed";

/// A small tmpfs, which is unmounted when the value is dropped.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(directory: PathBuf, mib: u64) -> Self {
        let options = format!("size={mib}m,mode=700");
        command("mount")
            .args(["-t", "tmpfs", "-o", &options, "test"])
            .arg(&directory)
            .text();
        Self(directory)
    }

    fn free_bytes(&self) -> u64 {
        let disk = rustix::fs::statvfs(&self.0).unwrap();
        disk.f_bavail * disk.f_frsize
    }

    fn fill(&self) {
        let size = fs::metadata(self.0.join("ballast")).map_or(0, |ballast| ballast.len());
        assert!(
            fs::write(
                self.0.join("ballast"),
                vec![0; (size + self.free_bytes() + MIB) as usize]
            )
            .is_err()
        );
    }

    fn free(&self) {
        fs::remove_file(self.0.join("ballast")).unwrap();
    }

    fn wait_for_reserve(&self) {
        eventually("the server has its reserve", || {
            self.0.join("reserve").exists()
        });
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = command("umount").arg("--lazy").arg(&self.0).output();
    }
}

/// The script `reach EVENT`. If the event matches the first pattern in the file `trap`, the script
/// removes that pattern. After the last pattern it fills the disk, and leaves only the number of
/// bytes in the file `leave`.
const REACH_SCRIPT: &str = r#"#!/bin/sh
cd "$(dirname "$0")"
test -s trap || exit 0
case "$1" in $(head -n 1 trap)) sed -i 1d trap;; *) exit 0;; esac
test -s trap || head -c $(($(df --output=avail -B1 storage/ | tail -n 1) - $(cat leave))) /dev/zero > storage/ballast
exit 0
"#;

/// A wrapper for Git that reports every command to `reach`, before and after running it.
const GIT_WRAPPER: &str = r#"#!/bin/sh
reach "before $GIT_WORK_TREE $*" </dev/null
PATH=${PATH#*:} git "$@"
status=$?
reach "after $*" </dev/null
exit $status
"#;

const BEFORE_COPY: &str = "before */copies/* read-tree *";
const BEFORE_SNAPSHOT: &str = "before */workspace * update-index *";
const BEFORE_PUSH: &str = "before * push *--force-with-lease*";
const BEFORE_PATCH: &str = "before * diff-tree *--binary *";

/// Each stage of a run, with the events that lead up to it.
const STAGES: [(&str, &[&str]); 13] = [
    ("fetch", &["before * fetch *"]),
    ("checkout", &["before */workspace * read-tree *"]),
    ("hook", &["hook"]),
    ("step", &["step"]),
    ("snapshot", &["step", BEFORE_SNAPSHOT]),
    (
        "packing the checkpoint",
        &["step", "before * pack-objects *"],
    ),
    (
        "storing the checkpoint",
        &["step", "after * pack-objects *"],
    ),
    ("the gate's copy", &[BEFORE_COPY]),
    ("gate", &["gate"]),
    ("commit", &["gate", "before * commit-tree *"]),
    (
        "the delivery's checkpoint",
        &["gate", "after * pack-objects *"],
    ),
    ("push", &[BEFORE_PUSH]),
    ("final patch", &["gate", BEFORE_PATCH]),
];

/// A target on a small disk, which fills up when a run reaches the point that the test names.
struct Fixture {
    target: Target,
    disk: SmallDisk,
    remote: Remote,
    tools: tempfile::TempDir,
}

impl Fixture {
    fn start(remote: Remote, mib: u64) -> Self {
        let tools = tempfile::tempdir().unwrap();
        for (name, script) in [("reach", REACH_SCRIPT), ("git", GIT_WRAPPER)] {
            fs::write(tools.path().join(name), script).unwrap();
            fs::set_permissions(tools.path().join(name), fs::Permissions::from_mode(0o755))
                .unwrap();
        }
        let path = format!(
            "{}:{}",
            tools.path().display(),
            std::env::var("PATH").unwrap()
        );
        let mut target = Target::unstarted(
            &[
                "--runner=process",
                ALLOW_DIRECTORIES[0],
                ALLOW_DIRECTORIES[1],
            ],
            &[("PATH", &path)],
        );
        let disk = SmallDisk::mount(target.storage(), mib);
        std::os::unix::fs::symlink(target.storage(), tools.path().join("storage")).unwrap();
        target.start();
        Self {
            target,
            disk,
            remote,
            tools,
        }
    }

    /// Submits a run that writes, checks and pushes `bytes` of data. After `events`, the disk fills
    /// up except for `bytes_left`. Returns once the run waits for space, or has ended.
    fn submit_until_full(&self, events: &[&str], bytes: u64, bytes_left: u64) -> Value {
        self.disk.wait_for_reserve();
        fs::write(self.tools.path().join("leave"), bytes_left.to_string()).unwrap();
        fs::write(self.tools.path().join("trap"), events.join("\n") + "\n").unwrap();
        // Like many programs, these scripts ignore a failed write.
        let step = format!("reach step; head -c {bytes} /dev/urandom > data || true");
        let gate = format!("reach gate; cp data copy || true; test $(wc -c < copy) = {bytes}");
        let run = Run::of([
            Node::step("work", &step),
            Node::verifier("gate", &gate).in_workspace("copy"),
            Node::push(),
        ]);
        let run = run.with("source", self.remote.directory_source());
        let run = self
            .target
            .submit(&run.with("environment", json!({"setup": "reach hook"})));
        let mut log = self.target.logs(&run);
        let waits = log.any(|event| {
            event["record"]["message"]
                .as_str()
                .unwrap()
                .starts_with(WAITING)
        });
        // Once the work is pushed, the reserve that the server gives up may hold all the rest.
        let is_last_write = [BEFORE_PUSH, BEFORE_PATCH].contains(events.last().unwrap());
        assert!(waits || is_last_write, "the run did not wait for space");
        run
    }

    fn stop(&self, run: &Value) -> Value {
        // SQLite can record the stop once the server has given up its reserve.
        eventually("the stop is recorded", || {
            self.target.socket().try_call("run/force", run).is_ok()
        });
        self.target.result(run)
    }

    fn assert_delivered(&self, run: &Value, branch_run_id: &Value, bytes: u64) {
        self.target.log_of_success(run);
        let data = format!("zeroshot/{}:data", id(branch_run_id));
        assert_eq!(
            self.remote.git(&["cat-file", "-s", &data]),
            bytes.to_string()
        );
    }

    fn assert_patch_applies(&self, run: &Value) {
        let patch = self.target.client(&["diff", id(run)]).text();
        fs::write(self.remote.path("patch"), patch + "\n\n").unwrap();
        self.remote.shell("cd work; git apply --check ../patch");
    }
}

#[test]
fn on_a_full_tmpfs_every_stage_waits_for_space_and_then_delivers_everything() {
    let fixture = Fixture::start(Remote::new(), 64);
    for (stage, events) in STAGES {
        println!("{stage}");
        let run = fixture.submit_until_full(events, 100_000, 0);
        fixture.disk.free();
        fixture.assert_delivered(&run, &run, 100_000);
        fixture.assert_patch_applies(&run);
    }
    fixture.target.assert_nothing_is_left();
}

#[test]
fn on_a_full_tmpfs_every_stage_can_be_stopped_and_resumed() {
    let fixture = Fixture::start(Remote::new(), 64);
    for (stage, events) in STAGES {
        println!("{stage}");
        let run = fixture.submit_until_full(events, 100_000, 0);
        let result = fixture.stop(&run);
        fixture.disk.free();
        if ["push", "final patch"].contains(&stage) {
            // The work was delivered, and only the patch waited.
            fixture.assert_delivered(&run, &run, 100_000);
            continue;
        }
        assert_eq!(result["reason"], "force_stopped");
        let resumed = fixture.target.client(&["resume", id(&run)]).json_run_id();
        fixture.assert_delivered(&resumed, &run, 100_000);
    }
}

#[test]
fn on_a_tmpfs_a_run_that_does_not_fit_waits_without_blocking_smaller_runs() {
    let large = 16 * MIB;
    let cases: [(&str, &[&str], u64); 7] = [
        ("fetch", STAGES[0].1, 14),
        ("checkout", STAGES[1].1, 14),
        ("snapshot", STAGES[4].1, 14),
        ("packing the checkpoint", STAGES[5].1, 14),
        ("storing the checkpoint", STAGES[5].1, 20),
        ("the gate's copy", &[BEFORE_COPY], 14),
        ("final patch", &["gate", BEFORE_PATCH], 14),
    ];
    let fixture = Fixture::start(
        Remote::with(&format!("head -c {large} /dev/urandom > large")),
        256,
    );
    for (stage, events, mib_left) in cases {
        println!("{stage}");
        let run = fixture.submit_until_full(events, large, mib_left * MIB);
        fixture.target.succeeds(&Run::script("echo small > file"));
        assert_eq!(fixture.target.status(&run)["phase"], "running");
        fixture.disk.free();
        fixture.assert_delivered(&run, &run, large);
        fixture
            .target
            .client(&["discard-workspace", id(&run)])
            .text();
    }
}

#[test]
fn work_truncated_by_a_full_tmpfs_is_repeated_when_space_returns() {
    let mut target = Target::unstarted(&["--runner=process"], &[]);
    let disk = SmallDisk::mount(target.storage(), 32);
    target.start();
    let careless = Node::gated("rm -f gate", "head -c 100000 /dev/zero > result || true");
    let run = target.submit(&Run::of([
        careless,
        Node::verifier("check", "test $(wc -c < result) = 100000"),
    ]));
    let mut log = target.logs(&run);
    log.until("ready");

    disk.fill();
    log.until("work was lost, and runs again.");
    log.until_prefix("Waiting until this is fixed: the target's storage is full");
    disk.free();
    log.until("ready");
    target.open_gate(&run, "");
    log.until("The run succeeded.");
    target.succeeds(&Run::script("true"));

    // While the disk is full, no submission is acknowledged. Afterwards submissions work again.
    eventually("a submission meets the full disk", || {
        disk.fill();
        let answer = target.socket().try_call("run/submit", &Run::of([]).0);
        answer.is_err_and(|error| error["data"]["code"] == "INTERNAL_ERROR")
    });
    for _ in 0..3 {
        let _ = target.socket().try_call("run/submit", &Run::of([]).0);
    }
    disk.free();
    target.succeeds(&Run::script("true"));
}

#[test]
fn a_run_that_fills_its_tmpfs_itself_can_be_stopped() {
    let mut target = Target::unstarted(&["--runner=process"], &[]);
    let _disk = SmallDisk::mount(target.storage(), 32);
    target.start();
    let run = target.submit(&Run::script("cat /dev/zero > ../tools/big || sleep 600"));
    target
        .logs(&run)
        .until_prefix("Waiting until this is fixed");
    assert_eq!(
        target.socket().call("run/force", &run)["status"]["terminalResult"]["reason"],
        "force_stopped"
    );
    target.succeeds(&Run::script("true"));
}

#[test]
fn a_step_that_keeps_filling_its_tmpfs_fails_alone() {
    let mut target = Target::unstarted(&["--runner=process"], &[]);
    let _disk = SmallDisk::mount(target.storage(), 32);
    target.start();
    let bystander = target.submit(&Run::script("echo ready >&2; sleep 3"));
    target.logs(&bystander).until("ready");
    let filling = Run::script("cat /dev/zero > big || sleep 600");
    assert_contains(target.fails(&filling, "work_failed"), "6 times");
    assert!(
        target
            .log_of_success(&bystander)
            .matches("work was lost")
            .count()
            <= 3
    );
}
