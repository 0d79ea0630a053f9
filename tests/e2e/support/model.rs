//! The scripted model server, at an address that run containers can reach.

use std::fs;

use tempfile::TempDir;

use super::*;

pub const KEY: &str = "dummy-model-key-0123456789";

pub struct Model {
    _server: Daemon,
    folder: TempDir,
    pub url: String,
}

impl Model {
    pub fn serve(rules: Value) -> Self {
        Self::serve_at(&docker_gateway(), "host.docker.internal", rules)
    }

    pub fn serve_for(target: &Target, rules: Value) -> Self {
        if target.is_docker() {
            Self::serve(rules)
        } else {
            Self::on_loopback(rules)
        }
    }

    pub fn on_loopback(rules: Value) -> Self {
        Self::serve_at("127.0.0.1", "127.0.0.1", rules)
    }

    fn serve_at(address: &str, name: &str, rules: Value) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(
            folder.path().join("rules.json"),
            json!({"key": KEY, "rules": rules}).to_string(),
        )
        .unwrap();
        let mut server = python();
        server
            .arg(project().join("tests/servers/mock_model.py"))
            .current_dir(folder.path());
        let (server, url) =
            Daemon::start(server.args(["rules.json", "--host", address, "--log", "log.jsonl"]));
        Self {
            _server: server,
            folder,
            url: url.replace(address, name),
        }
    }

    /// The requests that the rule of this name answered.
    pub fn requests(&self, rule: &str) -> Vec<Value> {
        let log = fs::read_to_string(self.folder.path().join("log.jsonl")).unwrap();
        log.lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|line| line["rule"] == rule)
            .collect()
    }

    pub fn as_gateway(&self) -> Value {
        json!({"gateway": {"GATEWAY_API_KEY": KEY, "GATEWAY_BASE_URL": self.url}})
    }
}
