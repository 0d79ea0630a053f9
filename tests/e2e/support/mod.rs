pub mod forge;
pub mod git;
pub mod gitea;
pub mod graph;
pub mod laptop;
pub mod model;
pub mod postgres;
pub mod puppet;
pub mod socket;
pub mod target;
pub mod workload;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

pub use graph::{Node, Run};
pub use serde_json::{Value, json};
pub use target::Target;

pub fn project() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .unwrap()
        .into()
}

/// A command with nothing of the developer's environment but the way to programs and to Docker.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    let kept = ["PATH", "DOCKER_HOST"].map(|name| Some((name, std::env::var_os(name)?)));
    command
        .env_clear()
        .envs(kept.into_iter().flatten())
        .stdin(Stdio::null());
    command
}

pub fn python() -> Command {
    let mut python = command(tool("ZEROSHOT_TEST_PYTHON"));
    python.arg("-B");
    python
}

/// A path that `tests/run` finds or installs.
pub fn tool(variable: &str) -> PathBuf {
    std::env::var_os(variable)
        .unwrap_or_else(|| panic!("{variable} is unset; use tests/run"))
        .into()
}

pub fn path_with_agents() -> String {
    let (agents, path) = (
        tool("ZEROSHOT_TEST_AGENTS").display().to_string(),
        std::env::var("PATH").unwrap(),
    );
    format!(
        "{agents}/claude_agent_sdk/_bundled:{agents}/codex_cli_bin/bin:{agents}/copilot/bin:{path}"
    )
}

pub trait Finish {
    /// Stdout, of a command that must succeed.
    fn text(&mut self) -> String;
    /// Stderr, of a command that must exit with 1.
    fn refusal(&mut self) -> String;

    fn lines(&mut self) -> Vec<Value> {
        self.text()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    fn json(&mut self) -> Value {
        self.lines().pop().unwrap()
    }

    /// Just `{"runId": ...}` of the last line.
    fn json_run(&mut self) -> Value {
        json!({"runId": self.json()["runId"]})
    }
}

impl Finish for Command {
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

/// A server that is killed when the test ends.
pub struct Daemon(pub Child);

impl Daemon {
    /// Starts it, and returns the first line that it prints.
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
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// For what the product does in its own time, and announces to nobody.
#[track_caller]
pub fn eventually(what: &str, holds: impl Fn() -> bool) {
    let since = std::time::Instant::now();
    while !holds() {
        assert!(
            since.elapsed().as_secs() < 90,
            "waited in vain until {what}"
        );
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

/// The host's address on the engine's own bridge, which `host.docker.internal` names.
pub fn docker_gateway() -> String {
    let format = "{{(index .IPAM.Config 0).Subnet}}";
    let subnet = command("docker")
        .args(["network", "inspect", "bridge", "--format", format])
        .text();
    format!("{}.1", subnet.rsplit_once('.').unwrap().0)
}

/// Writes a new authority to `ca.pem`, and its certificate for `address` to `server.pem` and `server.key`.
pub fn certify(folder: &Path, address: &str) {
    let script =
        "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2'
        $new -subj /CN=authority -keyout ca.key -out ca.pem
        $new -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=IP:$0 -addext basicConstraints=CA:FALSE";
    command("sh")
        .args(["-ec", script, address])
        .current_dir(folder)
        .text();
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

/// Stdin for a command.
pub fn piped(text: impl ToString) -> std::fs::File {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text.to_string()).unwrap();
    file.into_file()
}

/// One member of each item of a list.
pub fn each(list: &Value, member: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[member].clone())
        .collect()
}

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
