//! Users, the ways to sign in as one, and what operators see.

mod ci_jobs;
mod logins;
mod operators;
mod purge;
mod spend;
mod telemetry;
mod users;

use std::process::Command;

use tempfile::TempDir;

use crate::support::issuer::Issuer;
use crate::support::postgres::Postgres;
use crate::support::*;

/// Another machine, which knows only the target's address.
struct Machine {
    home: TempDir,
    origin: String,
}

impl Machine {
    fn new(target: &Target) -> Self {
        Self {
            home: TempDir::new().unwrap(),
            origin: target.origin.clone(),
        }
    }

    fn cli(&self, words: &str) -> Command {
        let mut cli = target::zeroshot();
        cli.args(words.split(' ')).current_dir(self.home.path());
        cli.env("HOME", self.home.path())
            .env("ZEROSHOT_TARGET", &self.origin);
        cli
    }
}

impl Target {
    /// Returns a command of the first admin's.
    fn admin(&self, words: &str) -> Command {
        self.client(&Vec::from_iter(words.split_whitespace()))
    }

    /// Returns a command that is run with `key`.
    fn as_user(&self, key: &str, words: &str) -> Command {
        let mut command = self.admin(words);
        command.env("ZEROSHOT_API_KEY", key);
        command
    }

    /// Posts JSON with no key, and returns the answer, whatever its status.
    fn post(&self, path: &str, body: Value) -> Value {
        self.http("POST", path, None)
            .json(&body)
            .send()
            .unwrap()
            .json()
            .unwrap()
    }
}
