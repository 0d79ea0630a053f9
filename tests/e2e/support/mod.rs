//! Helpers that the end-to-end tests share.
//!
//! A typical test starts a [`Target`], builds a [`Run`] from script [`Node`]s, submits it, and
//! checks its log and result. A test of local runs uses [`local_machine::LocalMachine`] in place of
//! a target. The other modules provide what the product talks to: Git remotes, forges, Postgres, a
//! scripted model and a fake agent.

pub mod docker_proxy;
pub mod fake_agent;
pub mod forge;
pub mod git;
pub mod gitea;
pub mod graph;
pub mod images;
pub mod internet;
pub mod issuer;
pub mod local_machine;
pub mod model;
pub mod postgres;
pub mod receiver;
pub mod rig;
pub mod socket;
pub mod target;
pub mod workload;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

pub use graph::{Node, Run};
pub use serde_json::{Value, json};
pub use target::Target;

/// Returns the root directory of this repository.
pub fn project_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .unwrap()
        .into()
}

/// Returns a command that inherits only `PATH` and `DOCKER_HOST`, so that the developer's
/// environment cannot affect a test.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    let inherited = ["PATH", "DOCKER_HOST"].map(|name| Some((name, std::env::var_os(name)?)));
    command
        .env_clear()
        .envs(inherited.into_iter().flatten())
        .stdin(Stdio::null());
    command
}

pub fn python() -> Command {
    let mut python = command(tool_path("ZEROSHOT_TEST_PYTHON"));
    python.arg("-B");
    python
}

/// Returns the path of a tool that `tests/run` has found or installed, and named in `variable`.
pub fn tool_path(variable: &str) -> PathBuf {
    std::env::var_os(variable)
        .unwrap_or_else(|| panic!("{variable} is unset; use tests/run"))
        .into()
}

/// Returns a value for `PATH` that starts with the real agent CLIs.
pub fn path_with_agents() -> String {
    let agents = tool_path("ZEROSHOT_TEST_AGENTS").display().to_string();
    let path = std::env::var("PATH").unwrap();
    format!(
        "{agents}/claude_agent_sdk/_bundled:{agents}/codex_cli_bin/bin:{agents}/copilot/bin:{path}"
    )
}

/// Methods that run a command to its end, check its exit status, and return its output.
pub trait CommandOutput {
    /// Asserts that the command succeeds, and returns its trimmed stdout.
    fn text(&mut self) -> String;
    /// Asserts that the command exits with status 1, and returns its stderr.
    fn refusal(&mut self) -> String;

    /// Parses each line of stdout as JSON.
    fn lines(&mut self) -> Vec<Value> {
        self.text()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Parses the last line of stdout as JSON.
    fn json(&mut self) -> Value {
        self.lines().pop().unwrap()
    }

    /// Returns `{"runId": ...}`, with the id from the last line of stdout.
    fn json_run_id(&mut self) -> Value {
        json!({"runId": self.json()["runId"]})
    }
}

impl CommandOutput for Command {
    #[track_caller]
    fn text(&mut self) -> String {
        let Output {
            status,
            stdout,
            stderr,
        } = self.output().unwrap();
        assert!(
            status.success(),
            "{self:?}: {}",
            String::from_utf8_lossy(&stderr)
        );
        String::from_utf8(stdout).unwrap().trim().into()
    }

    #[track_caller]
    fn refusal(&mut self) -> String {
        let Output { status, stderr, .. } = self.output().unwrap();
        assert_eq!(status.code(), Some(1), "{self:?}");
        String::from_utf8(stderr).unwrap()
    }
}

/// A background process that is killed when the value is dropped.
pub struct Daemon(pub Child);

impl Daemon {
    /// Starts the command, and returns the process with the first line that it prints.
    pub fn start(command: &mut Command) -> (Self, String) {
        let mut daemon = Self(command.stdout(Stdio::piped()).spawn().unwrap());
        let mut line = String::new();
        BufReader::new(daemon.0.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        (daemon, line.trim().into())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
pub fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Asserts that a file of this repository has the `expected` text, or writes that text to it if
/// `UPDATE_GENERATED` is set.
#[track_caller]
pub fn assert_generated(path: &str, expected: &str) {
    let file = project_root().join(path);
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(&file, expected).unwrap();
    }
    assert!(
        std::fs::read_to_string(file).unwrap() == expected,
        "{path} is stale; run this test with UPDATE_GENERATED=1, and review the difference"
    );
}

/// Polls until `condition` holds, and panics after 90 seconds. Use this only for changes that the
/// product does not announce in a log or an event.
#[track_caller]
pub fn eventually(description: &str, mut condition: impl FnMut() -> bool) {
    let started = std::time::Instant::now();
    while !condition() {
        assert!(
            started.elapsed().as_secs() < 90,
            "timed out waiting until {description}"
        );
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

/// Returns the host's address on Docker's default bridge, which `host.docker.internal` names.
pub fn docker_gateway() -> String {
    let format = "{{(index .IPAM.Config 0).Subnet}}";
    let subnet = command("docker")
        .args(["network", "inspect", "bridge", "--format", format])
        .text();
    format!("{}.1", subnet.rsplit_once('.').unwrap().0)
}

/// Writes a new certificate authority to `ca.pem`, and a certificate that it has signed for
/// `address` and `*.example.test` to `server.pem` and `server.key`.
pub fn create_certificates(directory: &Path, address: &str) {
    let script =
        "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2'
        $new -subj /CN=authority -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem
        $new -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=IP:$0,DNS:*.example.test -addext basicConstraints=CA:FALSE";
    command("sh")
        .args(["-ec", script, address])
        .current_dir(directory)
        .text();
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

/// Returns an open file that holds `text`, for use as a command's stdin.
pub fn stdin_from(text: impl ToString) -> std::fs::File {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text.to_string()).unwrap();
    file.into_file()
}

/// Returns a JSON array with the value of `field` in each item of `list`.
pub fn field_values(list: &Value, field: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[field].clone())
        .collect()
}

/// Returns the `runId` field of `run`.
pub fn id(run: &Value) -> &str {
    run["runId"].as_str().unwrap()
}

/// Declares a test twice: with the process runner, and with Docker.
#[macro_export]
macro_rules! on_both_runners {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn process() {
                super::$test($crate::support::Target::process(&[]));
            }

            #[test]
            fn docker() {
                super::$test($crate::support::Target::docker(&[]));
            }
        }
    )*};
}
