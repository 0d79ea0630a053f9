//! A repository with a workspace, for the tests of this crate and of those that build on it.

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use zeroshot_protocol::constraints::Pattern;
use zeroshot_protocol::ids::ObjectId;

use crate::{Repository, SnapshotRequest};
use zeroshot_redact::SecretScanner;

pub struct Scene {
    folder: TempDir,
    pub repository: Repository,
    pub deliver_ignored: Vec<Pattern>,
}

impl Scene {
    pub async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let repository = Repository::new(folder.path().join("git"), None);
        let scene = Self {
            repository,
            folder,
            deliver_ignored: Vec::new(),
        };
        scene.repository.create().unwrap();
        let empty = scene.repository.base();
        scene
            .repository
            .check_out(&empty, &scene.path("work"), &scene.path("index"))
            .await
            .unwrap();
        scene
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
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
            folder: &self.path("work"),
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
        let (tree, mirror) = (self.snapshot().await, self.path("git"));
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
