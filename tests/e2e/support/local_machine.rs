//! A user's machine, for tests of local runs. It has a home directory, a working copy, and no
//! target.

use std::fs;

use super::git::Remote;
use super::*;

/// A script that makes every kind of edit that a user may have: stashed, unstaged, staged,
/// untracked and ignored. The working copy must have the file `long`.
pub const USERS_EDITS: &str = "echo stashed > greet.sh; \
    git -c user.name=t -c user.email=t@example.invalid stash -q
    sed -i '1s/.*/mine/' long; echo staged > staged; git add staged; echo new > untracked
    echo own > own.log; echo own.log > .git/info/exclude; mkdir -p ../home/.config/git; \
    echo '*.tmp' > ../home/.config/git/ignore; touch a.tmp";

pub struct LocalMachine<'a> {
    /// Holds the working copy in `work`, and the home directory in `home`.
    pub remote: &'a Remote,
}

impl<'a> LocalMachine<'a> {
    pub fn new(remote: &'a Remote) -> Self {
        remote.shell("mkdir -p home; mkfifo home/gate");
        Self { remote }
    }

    /// Returns a `zeroshot` command that runs as the user.
    pub fn cli(&self, arguments: &[&str]) -> Command {
        let mut cli = target::zeroshot();
        self.as_user(&mut cli).args(arguments);
        cli
    }

    /// Makes `program` run in the working copy, with the user's home and `PATH`.
    pub fn as_user<'c>(&self, program: &'c mut Command) -> &'c mut Command {
        let path = format!(
            "{}:{}",
            self.remote.path("home/bin"),
            std::env::var("PATH").unwrap()
        );
        program.current_dir(self.remote.path("work"));
        program
            .env("HOME", self.remote.path("home"))
            .env("PATH", path)
    }

    /// Installs a fake `claude` that runs `script`. `$CALL` counts its calls, starting at 1.
    pub fn install_agent(&self, script: &str) {
        let answer =
            json!({"type": "result", "is_error": false, "structured_output": {"response": null}});
        self.remote.shell(
            "rm -rf home/prompts; mkdir -p home/bin home/prompts
             touch home/bin/claude; chmod +x home/bin/claude",
        );
        let agent = format!(
            "#!/bin/bash -e\nCALL=$(($(ls ~/prompts | wc -l) + 1)); cat > ~/prompts/$CALL\n\
             {{ {script}\n}} >&2\necho '{answer}'"
        );
        fs::write(self.remote.path("home/bin/claude"), agent).unwrap();
    }

    /// Returns the prompt that the fake `claude` received in the given call.
    pub fn prompt(&self, call: usize) -> String {
        fs::read_to_string(self.remote.path(&format!("home/prompts/{call}"))).unwrap()
    }

    /// Waits for the run to succeed, and returns the names of the files that its branch changes.
    /// The working copy must have no remote, so that the branch is delivered to it.
    pub fn delivered(&self, run: &Value) -> String {
        self.log_of_success(run);
        let branch = self.result(run)["output"]["headBranch"]
            .as_str()
            .unwrap()
            .to_owned();
        self.shell(&format!(
            "git diff --name-only HEAD {branch} | paste -sd ' '"
        ))
    }

    /// Returns a `zeroshot run` command. `steps` is a whole short file, or only its list of steps.
    pub fn run(&self, steps: Value) -> Command {
        let file = self.remote.path(&format!("{}.json", uuid::Uuid::new_v4()));
        let mut short = if steps.is_array() {
            json!({"steps": steps})
        } else {
            steps
        };
        if short.to_string().contains(r#""prompt":"#) && short["agent"].is_null() {
            short["agent"] = "claude".into();
            short["model"] = "sonnet".into();
        }
        fs::write(&file, short.to_string()).unwrap();
        self.cli(&["run", "Greet by name.", "--graph", &file])
    }

    /// Starts a detached run, and returns `{"runId": ...}`.
    pub fn start(&self, steps: Value) -> Value {
        self.run(steps).arg("-d").json_run_id()
    }

    /// Waits for the run to finish, and returns its log.
    pub fn log(&self, run: &Value) -> String {
        let lines = self.cli(&["logs", id(run)]).lines();
        lines
            .iter()
            .map(|line| format!("{}\n", line["record"]["message"].as_str().unwrap()))
            .collect()
    }

    /// Waits for the run to finish, and returns its terminal result.
    pub fn result(&self, run: &Value) -> Value {
        self.cli(&["watch", id(run)]).json()["status"]["terminalResult"].take()
    }

    /// Asserts that the run succeeds, and returns its log.
    #[track_caller]
    pub fn log_of_success(&self, run: &Value) -> String {
        let log = self.log(run);
        assert_eq!(self.result(run)["status"], "succeeded", "{log}");
        log
    }

    /// Runs `script` in the working copy.
    pub fn shell(&self, script: &str) -> String {
        self.remote.shell(&format!("cd work\n{script}"))
    }

    /// Waits until a script blocks in `cat ~/gate`, calls `meanwhile`, and then lets the script
    /// continue.
    pub fn at_gate(&self, meanwhile: impl FnOnce()) {
        let gate = self.remote.path("home/gate");
        let (opened, waiting) = std::sync::mpsc::channel();
        std::thread::spawn(move || opened.send(fs::File::options().write(true).open(gate)));
        let _gate = waiting
            .recv_timeout(std::time::Duration::from_secs(60))
            .expect("no script came to the gate");
        meanwhile();
    }

    pub fn run_directory(&self, run: &Value) -> String {
        self.remote.path(&format!(
            "home/.local/state/zeroshot/local/runs/{}",
            id(run)
        ))
    }

    /// Asserts that no file in the state directory contains `text`.
    #[track_caller]
    pub fn assert_not_stored(&self, text: &str) {
        let search = format!("grep -rlF -D skip -- '{text}' ../home/.local/state || test $? = 1");
        assert_eq!(self.shell(&search), "");
    }

    /// Returns the controller processes of this machine's local runs.
    pub fn controllers(&self) -> Vec<rustix::process::Pid> {
        let marker = format!("\0control\0{}", self.remote.path("home"));
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let found = processes.filter(|entry| {
            fs::read_to_string(entry.path().join("cmdline"))
                .is_ok_and(|line| line.contains(&marker))
        });
        found
            .filter_map(|entry| {
                rustix::process::Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)
            })
            .collect()
    }

    /// Simulates a restart of the machine: kills the controllers, ends the run's jobs, and removes
    /// the marker that shows that the run's environment is intact.
    pub fn reboot(&self, run: &Value) {
        self.kill_controllers();
        self.shell(&format!(
            "cd {}/runs/*; rm private/site; for job in jobs/*; do echo > $job/control; done
             for job in jobs/*; do until test -s $job/exit; do :; done; done",
            self.run_directory(run)
        ));
    }

    /// Returns a summary of the user's Git state, which a run must not change.
    pub fn git_state(&self) -> String {
        self.shell(
            "git rev-parse HEAD; git stash list; git for-each-ref; cksum .git/index; \
             git count-objects
             git worktree list",
        )
    }

    pub fn kill_controllers(&self) {
        for pid in self.controllers() {
            let _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
            // A thread that is syncing a file keeps the controller's socket open for a moment.
            eventually("the controller has exited", || has_exited(pid));
        }
    }
}

impl Drop for LocalMachine<'_> {
    fn drop(&mut self) {
        self.kill_controllers();
    }
}

/// Returns true once all threads of a process have ended, even if nobody has reaped it.
fn has_exited(pid: rustix::process::Pid) -> bool {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_nonzero()));
    status.map_or(true, |status| {
        status.contains("State:\tZ") && status.contains("Threads:\t1\n")
    })
}
