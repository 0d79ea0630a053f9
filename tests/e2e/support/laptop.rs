//! A user's machine: a home, a working copy, and no target.

use std::fs;

use super::git::Remote;
use super::*;

/// Edits of every kind that a user may have in a working copy with the file `long`.
pub const USERS_EDITS: &str = "echo stashed > greet.sh; git -c user.name=t -c user.email=t@example.invalid stash -q
    sed -i '1s/.*/mine/' long; echo staged > staged; git add staged; echo new > untracked
    echo own > own.log; echo own.log > .git/info/exclude; mkdir -p ../home/.config/git; echo '*.tmp' > ../home/.config/git/ignore; touch a.tmp";

pub struct Laptop<'a> {
    /// Its `work` is the working copy, and `home` the home.
    pub remote: &'a Remote,
}

impl<'a> Laptop<'a> {
    pub fn at(remote: &'a Remote) -> Self {
        remote.shell("mkdir -p home; mkfifo home/gate");
        Self { remote }
    }

    pub fn cli(&self, arguments: &[&str]) -> Command {
        let mut cli = target::zeroshot();
        self.as_user(&mut cli).args(arguments);
        cli
    }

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

    /// Installs a `claude` that runs this script, with the number of its call from 1 in `$CALL`.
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

    pub fn prompt(&self, call: usize) -> String {
        fs::read_to_string(self.remote.path(&format!("home/prompts/{call}"))).unwrap()
    }

    /// The files that a run's branch changes, in a working copy with no remote.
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

    /// `zeroshot run`, of this short file, or of one with these steps.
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

    pub fn start(&self, steps: Value) -> Value {
        self.run(steps).arg("-d").json_run()
    }

    pub fn log(&self, run: &Value) -> String {
        let lines = self.cli(&["logs", id(run)]).lines();
        lines
            .iter()
            .map(|line| format!("{}\n", line["record"]["message"].as_str().unwrap()))
            .collect()
    }

    pub fn result(&self, run: &Value) -> Value {
        self.cli(&["watch", id(run)]).json()["status"]["terminalResult"].take()
    }

    #[track_caller]
    pub fn log_of_success(&self, run: &Value) -> String {
        let log = self.log(run);
        assert_eq!(self.result(run)["status"], "succeeded", "{log}");
        log
    }

    /// In the working copy.
    pub fn shell(&self, script: &str) -> String {
        self.remote.shell(&format!("cd work\n{script}"))
    }

    /// Waits until a script has come to `cat ~/gate`, does this meanwhile, and lets it go on.
    pub fn at_gate(&self, meanwhile: impl FnOnce()) {
        let gate = self.remote.path("home/gate");
        let (opened, waiting) = std::sync::mpsc::channel();
        std::thread::spawn(move || opened.send(fs::File::options().write(true).open(gate)));
        let _gate = waiting
            .recv_timeout(std::time::Duration::from_secs(60))
            .expect("no script came to the gate");
        meanwhile();
    }

    pub fn folder_of(&self, run: &Value) -> String {
        self.remote.path(&format!(
            "home/.local/state/zeroshot/local/runs/{}",
            id(run)
        ))
    }

    pub fn controllers(&self) -> Vec<rustix::process::Pid> {
        let own = format!("\0control\0{}", self.remote.path("home"));
        let all = fs::read_dir("/proc").unwrap().flatten();
        let found = all.filter(|entry| {
            fs::read_to_string(entry.path().join("cmdline")).is_ok_and(|line| line.contains(&own))
        });
        found
            .filter_map(|entry| {
                rustix::process::Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)
            })
            .collect()
    }

    /// Has the next command find the run as it would after a restart of the machine.
    pub fn reboot(&self, run: &Value) {
        self.kill_controllers();
        self.shell(&format!(
            "cd {}/runs/*; rm private/site; for job in jobs/*; do echo > $job/control; done
             for job in jobs/*; do until test -s $job/exit; do :; done; done",
            self.folder_of(run)
        ));
    }

    /// All of the user's Git that a run must leave alone.
    pub fn git_state(&self) -> String {
        self.shell(
            "git rev-parse HEAD; git stash list; git for-each-ref; cksum .git/index; git count-objects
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

impl Drop for Laptop<'_> {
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
