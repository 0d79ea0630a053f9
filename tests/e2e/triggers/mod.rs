//! Runs that start without a command, and the notifications that report on them.

mod chaos;
mod dependencies;
mod labels;
mod mentions;
mod notifications;
mod plans;
mod schedules;

use std::time::Duration;

use crate::support::forge::Forge;
use crate::support::git::{ALLOW_DIRECTORIES, Remote};
use crate::support::receiver::Receiver;
use crate::support::rig::{APPEND, Rig, reviewed};
use crate::support::*;

impl Target {
    /// Stores a profile from the steps of a short file. Its agents are Claude Code.
    fn store_steps(&self, name: &str, steps: Value) {
        let input = json!({"task": "string", "issueNumber?": "string"});
        let mut file = json!({"input": input, "steps": steps});
        if steps.to_string().contains("prompt") {
            file["agent"] = "claude".into();
            file["model"] = "sonnet".into();
        }
        std::fs::write(self.home().join("profile.json"), file.to_string()).unwrap();
        self.client(&["profile", "set", name, "--graph=profile.json"])
            .text();
    }

    fn store_script(&self, name: &str, script: &str) {
        self.store_steps(name, json!([{"step": "work", "run": script}]));
    }

    /// Returns the command that sets a trigger, whose profile has the same name.
    fn set_trigger(&self, name: &str, repository: &str, flags: &[&str]) -> std::process::Command {
        let mut set = self.client(&[
            "trigger",
            "set",
            name,
            "--profile",
            name,
            "--repository",
            repository,
        ]);
        set.args(flags);
        set
    }

    fn trigger(&self, name: &str) -> Value {
        self.socket().call("trigger/show", &json!({"name": name}))
    }

    /// Returns a trigger's firings, oldest first.
    fn firings(&self, name: &str) -> Vec<Value> {
        let mut firings = self.trigger(name)["firings"].as_array().unwrap().clone();
        firings.reverse();
        firings
    }

    /// Waits for a trigger's firing with this number, counted from 1.
    #[track_caller]
    fn firing(&self, name: &str, number: usize) -> Value {
        eventually("the trigger fires", || self.firings(name).len() >= number);
        self.firings(name).swap_remove(number - 1)
    }

    /// Waits for a firing, and returns the run that it has started.
    #[track_caller]
    fn fired_run(&self, name: &str, number: usize) -> Value {
        let firing = self.firing(name, number);
        assert!(firing["runId"].is_string(), "{firing}");
        json!({"runId": firing["runId"]})
    }

    /// Waits for a firing, and returns why it was skipped.
    #[track_caller]
    fn skip_reason(&self, name: &str, number: usize) -> String {
        let firing = self.firing(name, number);
        assert_eq!(firing["outcome"], "skipped", "{firing}");
        text(&firing["reason"]).into()
    }

    fn run_count(&self) -> usize {
        self.socket().call("run/list", &json!({}))["runs"]
            .as_array()
            .unwrap()
            .len()
    }

    fn task_of(&self, run: &Value) -> String {
        text(&self.socket().call("run/outline", run)["input"]["task"]).into()
    }
}

impl Forge {
    /// Starts a target that has this forge's token.
    fn target_with_token(&self, arguments: &[&str]) -> Target {
        let target = self.target(arguments);
        target.set_connection("forge", self.stored_login());
        target
    }

    /// Returns the comments that triggers have posted.
    fn status_comments(&self) -> Vec<String> {
        let all: Vec<String> = match self.gitea() {
            // A page of the whole repository's comments holds only two.
            Some(gitea) => (1..)
                .map(|page| gitea.call("GET", &format!("/issues/comments?page={page}"), json!({})))
                .map_while(|page| page.as_array().filter(|page| !page.is_empty()).cloned())
                .flatten()
                .map(|comment| text(&comment["body"]).into())
                .collect(),
            None => serde_json::from_value(self.comments()).unwrap(),
        };
        all.into_iter()
            .filter(|body| body.starts_with("<!-- zeroshot status "))
            .collect()
    }

    /// Waits for a status comment that has `part`, and returns it.
    #[track_caller]
    fn status_comment_with(&self, part: &str) -> String {
        let find = || {
            self.status_comments()
                .into_iter()
                .find(|body| body.contains(part))
        };
        eventually(&format!("a status comment has {part:?}"), || {
            find().is_some()
        });
        find().unwrap()
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Waits until a forge that gives whole seconds must give a later time than before.
fn wait_for_next_second() {
    std::thread::sleep(Duration::from_millis(1050));
}

/// Returns a script that waits until the file exists.
fn wait_for_file(path: &str) -> String {
    format!("until test -e {path}; do sleep 0.05; done")
}
