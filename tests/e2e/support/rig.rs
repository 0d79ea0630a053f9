//! A user with a working copy and a scripted agent, for tests of what people do with runs.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::forge::Forge;
use super::git::{ALLOW_DIRECTORIES, Remote};
use super::local_machine::LocalMachine;
use super::*;

/// A fake `claude`, which records its prompt and runs a test's script.
///
/// A script finds the number of its call in `$CALL`. A worker can `ask QUESTION`, or `hold` until it
/// is interrupted. A reviewer can `reject MESSAGE`.
const AGENT: &str = r#"#!/bin/bash -e
records=$(dirname "$0")
prompt=$(cat)
case $prompt in *'Judge it.'*) role=review;; *) role=work;; esac
CALL=1; until mkdir "$records/$role-$CALL" 2>/dev/null; do CALL=$((CALL + 1)); done
printf '%s\n' "$prompt" > "$records/$role-$CALL/prompt"
mkdir -p ~/.claude/projects; touch ~/.claude/projects/conversation
echo '{"type": "system", "subtype": "init", "session_id": "conversation"}'
verdict() {
    answer='{"response": {"output": null, "signals": {"verdict": "'$1'"}, "diagnostic": {"message": "'$2'"}}}'
}
reject() { verdict rejected "$1"; }
ask() { answer='{"response": null, "question": "'$1'"}'; }
hold() { touch "$records/$role-$CALL/holding"; exec sleep 600; }
answer='{"response": null, "summary": "Summary '$CALL'."}'
[ $role = work ] || verdict accepted Good.
. "$records/$role.sh" >&2
echo '{"type": "result", "is_error": false, "usage": {"input_tokens": 1}, "structured_output": '"$answer}"
"#;

/// A worker's script that adds the number of its call to the file `work`.
pub const APPEND: &str = "echo $CALL >> work";

/// A user with a working copy and the fake agent, whose runs are local or on a target.
pub struct Rig<'a> {
    pub machine: LocalMachine<'a>,
    pub target: Option<Target>,
}

impl<'a> Rig<'a> {
    pub fn local(remote: &'a Remote) -> Self {
        let machine = LocalMachine::new(remote);
        machine.shell(
            "mkdir ../home/bin; git remote add origin \"$(dirname \"$PWD\")/app.git\"; git fetch -q
             git config user.name Ada; git config user.email ada@example.invalid",
        );
        let agent = remote.path("home/bin/claude");
        fs::write(&agent, AGENT).unwrap();
        fs::set_permissions(&agent, fs::Permissions::from_mode(0o755)).unwrap();
        let rig = Self {
            machine,
            target: None,
        };
        rig.set_scripts(APPEND, "");
        rig
    }

    pub fn with_target(remote: &'a Remote, flags: &[&str]) -> Self {
        let mut rig = Self::local(remote);
        let path = format!(
            "{}:{}",
            remote.path("home/bin"),
            std::env::var("PATH").unwrap()
        );
        let flags = [&["--runner", "process"], &ALLOW_DIRECTORIES[..], flags].concat();
        let target = Target::serve(&flags, &[("PATH", &path)]);
        target.set_connection("anthropic", json!({"ANTHROPIC_API_KEY": model::KEY}));
        rig.target = Some(target);
        rig
    }

    /// Returns a rig whose target can deliver to the forge.
    pub fn with_forge(forge: &'a Forge) -> Self {
        let authority = forge.remote.path("ca.pem");
        let rig = Self::with_target(&forge.remote, &["--git-ca", &authority, "--check-grace=1s"]);
        rig.target().set_connection("forge", forge.stored_login());
        rig
    }

    pub fn target(&self) -> &Target {
        self.target.as_ref().unwrap()
    }

    pub fn set_scripts(&self, worker: &str, reviewer: &str) {
        fs::write(self.record("work.sh"), worker).unwrap();
        fs::write(self.record("review.sh"), reviewer).unwrap();
    }

    /// Returns a `zeroshot` command of the user, who is the admin of the target if there is one.
    pub fn cli(&self, arguments: &[&str]) -> Command {
        self.on_target(self.machine.cli(arguments))
    }

    pub fn cli_with_key(&self, key: &str, arguments: &[&str]) -> Command {
        let mut cli = self.cli(arguments);
        cli.env("ZEROSHOT_API_KEY", key);
        cli
    }

    pub fn on_target(&self, mut cli: Command) -> Command {
        if let Some(target) = &self.target {
            cli.env("ZEROSHOT_TARGET", &target.origin)
                .env("ZEROSHOT_API_KEY", target.admin_key());
        }
        cli
    }

    pub fn run(&self, steps: Value) -> Command {
        self.on_target(self.machine.run(steps))
    }

    pub fn start(&self, steps: Value) -> Value {
        self.run(steps).arg("-d").json_run_id()
    }

    /// Runs a command that starts a run from `run`, and returns the new run.
    #[track_caller]
    pub fn go_on(&self, subcommand: &str, run: &Value, argument: &str) -> Value {
        self.cli(&[subcommand, id(run), argument, "-d"])
            .json_run_id()
    }

    pub fn result(&self, run: &Value) -> Value {
        self.cli(&["watch", id(run)]).json()["status"]["terminalResult"].take()
    }

    /// Asserts that the run succeeds, and returns its output.
    #[track_caller]
    pub fn succeeds(&self, run: &Value) -> Value {
        let mut result = self.result(run);
        let log = || self.cli(&["logs", id(run), "--text"]).text();
        assert_eq!(result["status"], "succeeded", "{}", log());
        result["output"].take()
    }

    pub fn diff(&self, run: &Value) -> String {
        self.cli(&["diff", id(run)]).text()
    }

    pub fn inbox(&self) -> Vec<Value> {
        serde_json::from_value(self.cli(&["inbox"]).json()["items"].take()).unwrap()
    }

    /// Waits until the inbox has this many items, and returns them.
    #[track_caller]
    pub fn wait_for_inbox<const COUNT: usize>(&self) -> [Value; COUNT] {
        eventually("the inbox has its items", || self.inbox().len() == COUNT);
        self.inbox().try_into().unwrap()
    }

    /// Waits until an agent's call, such as `work-1`, has reached `hold`.
    #[track_caller]
    pub fn wait_for_hold(&self, call: &str) {
        eventually("the agent holds", || {
            self.record(call).join("holding").exists()
        });
    }

    /// Returns the prompt of an agent's call, such as `work-1` or `review-2`.
    #[track_caller]
    pub fn prompt(&self, call: &str) -> String {
        fs::read_to_string(self.record(call).join("prompt")).unwrap()
    }

    pub fn was_called(&self, call: &str) -> bool {
        self.record(call).exists()
    }

    pub fn record(&self, name: &str) -> std::path::PathBuf {
        self.machine.remote.path(&format!("home/bin/{name}")).into()
    }

    /// Kills whatever serves the runs. The next command starts a local run's controller again.
    pub fn restart(&mut self) {
        match &mut self.target {
            Some(target) => {
                target.kill();
                target.start();
            }
            None => self.machine.kill_controllers(),
        }
    }
}

/// Returns a loop of a worker, a reviewer and then the `further` steps.
pub fn reviewed(further: impl IntoIterator<Item = Value>) -> Value {
    let mut steps = vec![
        json!({"step": "worker", "prompt": "Write it.", "sessionScope": "node_instance"}),
        json!({"review": "code", "prompt": "Judge it."}),
    ];
    steps.extend(further);
    json!([{"loop": "change", "rounds": 4, "steps": steps}])
}
