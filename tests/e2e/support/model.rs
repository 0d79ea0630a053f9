//! The scripted model server, `tests/servers/mock_model.py`, which answers real agent CLIs
//! according to a test's rules.

use std::fs;

use tempfile::TempDir;

use super::*;

/// The API key that the server accepts.
pub const KEY: &str = "dummy-model-key-0123456789";

pub struct Model {
    _server: Daemon,
    directory: TempDir,
    pub url: String,
}

impl Model {
    /// `rules` is the list of rules, or an object with that list and the server's other settings.
    pub fn serve(rules: Value) -> Self {
        Self::serve_at("127.0.0.1", "127.0.0.1", rules)
    }

    /// Starts a server that accepts `key` in place of `KEY`.
    pub fn with_key(key: &str, rules: Value) -> Self {
        Self::serve(json!({"key": key, "rules": rules}))
    }

    /// Starts a server that a target in a container can reach.
    pub fn on_docker_bridge(rules: Value) -> Self {
        Self::serve_at(&docker_gateway(), "host.docker.internal", rules)
    }

    fn serve_at(address: &str, name: &str, rules: Value) -> Self {
        let directory = TempDir::new().unwrap();
        let mut script = if rules.is_array() {
            json!({"rules": rules})
        } else {
            rules
        };
        if script["key"].is_null() {
            script["key"] = KEY.into();
        }
        fs::write(directory.path().join("rules.json"), script.to_string()).unwrap();
        let mut server = python();
        server
            .arg(project_root().join("tests/servers/mock_model.py"))
            .current_dir(directory.path());
        let (server, url) =
            Daemon::start(server.args(["rules.json", "--host", address, "--log", "log.jsonl"]));
        Self {
            _server: server,
            directory,
            url: url.replace(address, name),
        }
    }

    /// Returns the requests that the rule named `rule` has answered.
    pub fn requests(&self, rule: &str) -> Vec<Value> {
        let mut requests = self.all_requests();
        requests.retain(|request| request["rule"] == rule);
        requests
    }

    /// Returns how many calls got a reply other than an error, including those for compaction.
    pub fn answered_calls(&self) -> usize {
        let is_answer = |reply: &Value| reply.is_object() && reply["error"].is_null();
        let requests = self.all_requests();
        requests
            .iter()
            .filter(|one| is_answer(&one["reply"]))
            .count()
    }

    pub fn all_requests(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.directory.path().join("log.jsonl")).unwrap();
        // The mock may be in the middle of writing the last line.
        log.split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .collect()
    }

    /// Returns a submission's `connections`, with this server as the `gateway` provider.
    pub fn as_gateway(&self) -> Value {
        json!({"gateway": {"GATEWAY_API_KEY": KEY, "GATEWAY_BASE_URL": self.url}})
    }
}
