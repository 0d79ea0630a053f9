//! A repository with a workspace, for the tests of this crate and of those that build on it.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use zeroshot_protocol::constraints::Pattern;
use zeroshot_protocol::ids::ObjectId;

use crate::{Refs, Repository, SnapshotRequest};
use zeroshot_redact::SecretScanner;

pub struct TestRepository {
    directory: TempDir,
    pub repository: Repository,
    pub deliver_ignored: Vec<Pattern>,
}

impl TestRepository {
    pub async fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let repository = Repository::new(directory.path().join("git"), None);
        let test = Self {
            repository,
            directory,
            deliver_ignored: Vec::new(),
        };
        test.repository.create(&Refs::default()).unwrap();
        let empty = test.repository.base();
        test.repository
            .check_out(&empty, &test.path("work"), &test.path("index"))
            .await
            .unwrap();
        test
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn shell(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap());
        let output = shell
            .args(["-ec", script])
            .current_dir(self.path("work"))
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).trim().into()
    }

    pub async fn snapshot(&self) -> ObjectId {
        let request = SnapshotRequest {
            directory: &self.path("work"),
            index: &self.path("index"),
            earlier: &self.repository.base(),
            scanner: &SecretScanner::new(Vec::new()).unwrap(),
            deliver_ignored: &self.deliver_ignored,
        };
        self.repository.snapshot(&request).await.unwrap().tree
    }

    /// Makes what the script leaves the run's base.
    pub async fn start_from(&mut self, script: &str) {
        self.shell(script);
        let tree = self.snapshot().await;
        let mirror = self.path("git");
        let source = serde_json::json!({"repository": "a/b", "branch": "main", "revision": tree});
        self.repository.source = Some((serde_json::from_value(source).unwrap(), mirror));
    }

    /// Runs the script in the workspace, and lists the snapshot that follows.
    pub async fn after(&self, script: &str) -> String {
        self.shell(script);
        let tree = self.snapshot().await;
        self.shell(&format!(
            "git --git-dir ../git ls-tree -r {tree} | sed 's/ .*\t/ /' | paste -sd ,"
        ))
    }
}
