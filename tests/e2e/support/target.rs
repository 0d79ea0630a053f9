//! A target (`zeroshot target serve`) that a test starts in a temporary home directory.

use std::fs;
use std::sync::Once;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::socket::Socket;
use super::*;

/// Returns a command for the binary under test.
pub fn zeroshot() -> Command {
    command(env!("CARGO_BIN_EXE_zeroshot"))
}

/// A server process with its storage, and the methods that a test uses to drive it.
pub struct Target {
    server: Option<Daemon>,
    pub origin: String,
    /// The text that the server printed at start-up.
    pub banner: String,
    pub arguments: Vec<String>,
    environment: Vec<(String, String)>,
    home: TempDir,
}

impl Target {
    /// Starts a target with the process runner.
    pub fn process(arguments: &[&str]) -> Self {
        Self::serve(&[&["--runner", "process"], arguments].concat(), &[])
    }

    /// Starts a target without `--runner`, as a new user would, and asserts that it chooses Docker.
    pub fn docker(arguments: &[&str]) -> Self {
        Self::docker_with(arguments, &[])
    }

    pub fn docker_with(arguments: &[&str], environment: &[(&str, &str)]) -> Self {
        static IMAGE: Once = Once::new();
        let target = Self::serve(arguments, environment);
        assert_contains(&target.banner, "runner   Docker");
        // One target builds the default image while the others wait.
        IMAGE.call_once(|| Self::serve(&[], &[]).succeeds(&Run::script("true")).clear());
        target
    }

    /// Starts a target with the process runner, and with the real agent CLIs on its `PATH`.
    pub fn with_agent_clis(arguments: &[&str]) -> Self {
        Self::serve(
            &[&["--runner", "process"], arguments].concat(),
            &[("PATH", &path_with_agents())],
        )
    }

    pub fn serve(arguments: &[&str], environment: &[(&str, &str)]) -> Self {
        let mut target = Self::unstarted(arguments, environment);
        target.start();
        target
    }

    /// Starts another server on the same database.
    pub fn peer(&self) -> Self {
        let arguments: Vec<_> = self.arguments.iter().map(String::as_str).collect();
        let mut peer = Self::unstarted(&arguments, &[]);
        for shared in ["master.key", "admin.key"] {
            fs::copy(self.storage().join(shared), peer.storage().join(shared)).unwrap();
        }
        peer.start();
        peer
    }

    pub fn unstarted(arguments: &[&str], environment: &[(&str, &str)]) -> Self {
        let target = Self {
            server: None,
            origin: "http://127.0.0.1:0".into(),
            banner: String::new(),
            arguments: arguments.iter().map(ToString::to_string).collect(),
            environment: environment
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_string()))
                .collect(),
            home: TempDir::new().unwrap(),
        };
        fs::create_dir_all(target.storage()).unwrap();
        target
    }

    /// Writes `content` to a file, and passes that file as `--SETTING` from the next start on.
    pub fn set_file_setting(&mut self, setting: &str, content: Value) {
        let file = self.home().join(format!("{setting}.json"));
        fs::write(&file, content.to_string()).unwrap();
        self.arguments
            .push(format!("--{setting}={}", file.display()));
    }

    /// Starts the server. After a restart, it listens on the same port as before.
    pub fn start(&mut self) {
        let mut serve = self.cli(&[
            "target",
            "serve",
            "--listen",
            self.origin.split_once("://").unwrap().1,
        ]);
        serve
            .env("ZEROSHOT_LOG", "warn")
            .args(&self.arguments)
            .envs(self.environment.clone())
            .stdout(Stdio::piped());
        let server = self.server.insert(Daemon(serve.spawn().unwrap()));
        let lines = BufReader::new(server.0.stdout.as_mut().unwrap())
            .lines()
            .map(Result::unwrap);
        let mut is_last_line = false;
        self.banner.clear();
        for line in lines {
            self.banner += &format!("{line}\n");
            if is_last_line {
                break;
            }
            // The banner ends one line after either of these.
            is_last_line = line.contains("--input") || line.starts_with("  local");
        }
        self.origin = self
            .banner
            .split_whitespace()
            .nth(1)
            .expect("the target did not start")
            .into();
    }

    /// Kills the server with SIGKILL.
    pub fn kill(&mut self) {
        self.server = None;
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.server.as_ref().unwrap().0), signal).unwrap();
    }

    /// Stops the server with SIGTERM, and asserts that it exits successfully.
    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.server.take().unwrap().0.wait().unwrap().success());
    }

    /// Returns a field of the server's `/proc/PID/status`, in KiB. `VmHWM` is its peak memory use.
    pub fn memory_kib(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    /// Returns the server's peak memory use in KiB, without the pages of its own code, which are most of a debug build's.
    pub fn peak_data_kib(&self) -> u64 {
        self.memory_kib("VmHWM") - self.memory_kib("RssFile")
    }

    pub fn run_directory(&self, run: &Value) -> PathBuf {
        self.storage().join("runs").join(id(run))
    }

    /// Lets a `Node::gated` step continue. The step logs `text`.
    pub fn open_gate(&self, run: &Value, text: &str) {
        fs::write(self.run_directory(run).join("workspace/gate"), text).unwrap();
    }

    /// Kills a job's container or supervisor, so that nothing records the job's exit status.
    pub fn lose_job(&self, run: &Value, job: &str) {
        if self.is_docker() {
            let name = format!("zeroshot-{}-{}-{job}", self.server_id(), id(run));
            command("docker").args(["kill", &name]).text();
            return;
        }
        let line = format!(
            "supervise\0{}\0",
            self.run_directory(run).join("jobs").join(job).display()
        );
        let is_supervisor = |process: &PathBuf| {
            fs::read_to_string(process.join("cmdline")).is_ok_and(|found| found.ends_with(&line))
        };
        let process = self.processes().into_iter().find(is_supervisor).unwrap();
        let pid = process.file_name().unwrap().to_str().unwrap();
        let pid = Pid::from_raw(pid.parse().unwrap()).unwrap();
        kill_process(pid, Signal::KILL).unwrap();
        eventually("the supervisor is gone", || !is_supervisor(&process));
    }

    pub fn server_id(&self) -> String {
        fs::read_to_string(self.storage().join("server.id"))
            .unwrap()
            .trim()
            .into()
    }

    fn pid(&self) -> u32 {
        self.server.as_ref().unwrap().0.id()
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn storage(&self) -> PathBuf {
        self.home().join(".local/share/zeroshot/target")
    }

    pub fn admin_key(&self) -> String {
        fs::read_to_string(self.storage().join("admin.key"))
            .unwrap_or_default()
            .trim()
            .into()
    }

    /// Returns a `zeroshot` command that runs as the user who serves the target.
    pub fn cli(&self, arguments: &[&str]) -> Command {
        let mut cli = zeroshot();
        cli.args(arguments)
            .env("HOME", self.home())
            .current_dir(self.home());
        cli
    }

    /// Returns a `zeroshot` command that connects to this target, under its name `local`.
    pub fn client(&self, arguments: &[&str]) -> Command {
        self.cli(&[arguments, &["--target", "local"]].concat())
    }

    /// Opens a socket with the admin key.
    pub fn socket(&self) -> Socket {
        self.socket_with(&self.admin_key()).unwrap()
    }

    /// Opens a socket with `key`. A refusal gives the HTTP status and the error code.
    pub fn socket_with(&self, key: &str) -> Result<Socket, (u16, String)> {
        let local = self
            .banner
            .split_once("\n  local ")
            .map(|(_, local)| local.trim());
        Socket::open(
            local.unwrap_or(&self.origin),
            &[("authorization", &format!("Bearer {key}"))],
        )
    }

    pub fn http(
        &self,
        method: &str,
        path: &str,
        key: Option<&str>,
    ) -> reqwest::blocking::RequestBuilder {
        let client = reqwest::blocking::Client::builder()
            .no_proxy()
            .build()
            .unwrap();
        let request = client.request(method.parse().unwrap(), format!("{}{path}", self.origin));
        key.into_iter()
            .fold(request, |request, key| request.bearer_auth(key))
    }

    /// Creates a key named `ci`, and returns `{"id", "key", ...}`.
    pub fn create_key(&self, scopes: &str, extra_flags: &[&str]) -> Value {
        self.create_named_team(extra_flags);
        self.client(&[&["key", "create", "ci", "--scope", scopes], extra_flags].concat())
            .json()
    }

    /// Opens a socket with a new key. `flags` is the same as for `key_for`.
    pub fn socket_for(&self, flags: &str) -> Socket {
        self.socket_with(&self.key_for(flags)).unwrap()
    }

    /// Creates a key, and returns its secret. `flags` holds the arguments of `key create`, starting
    /// with the key's name.
    pub fn key_for(&self, flags: &str) -> String {
        self.create_named_team(&Vec::from_iter(flags.split(' ')));
        self.client(&["key", "create"])
            .args(flags.split(' '))
            .json()["key"]
            .as_str()
            .unwrap()
            .into()
    }

    /// Creates the team that `--team` names among the flags, if any.
    fn create_named_team(&self, flags: &[&str]) {
        let words = flags.iter().flat_map(|flag| flag.split('='));
        if let Some(team) = words.skip_while(|word| *word != "--team").nth(1) {
            self.socket().call("team/create", &json!({"name": team}));
        }
    }

    /// Returns an operator's command, such as `target backup`, that opens this target's database
    /// directly.
    pub fn admin_command(&self, arguments: &[&str]) -> Command {
        let database = self
            .arguments
            .iter()
            .skip_while(|flag| *flag != "--database")
            .take(2);
        let mut admin_command = self.cli(arguments);
        admin_command.args(database);
        admin_command
    }

    pub fn execute_on_sqlite(&self, sql: &str) {
        let program = "import sqlite3, sys\nwith (db := sqlite3.connect(sys.argv[1])): \
                       db.execute(sys.argv[2])\ndb.close()";
        python()
            .args(["-c", program])
            .arg(self.storage().join("zeroshot.sqlite"))
            .arg(sql)
            .text();
    }

    pub fn set_connection(&self, key: &str, values: Value) {
        self.socket().call(
            "connection/set",
            &json!({"scope": "org", "key": key, "values": values}),
        );
    }

    pub fn set_profile(&self, name: &str, run: &Run) {
        self.socket().call("profile/set", &run.as_profile(name));
    }

    /// Submits the run, and returns `{"runId": ...}`, which most `run/` methods take as params.
    pub fn submit(&self, run: &Run) -> Value {
        self.socket().call("run/submit", &run.0)
    }

    /// Subscribes to the run's log.
    pub fn logs(&self, run: &Value) -> Socket {
        self.socket().subscribe("run/logs", run)
    }

    /// Waits for the run to finish, and returns its log.
    pub fn log(&self, run: &Value) -> String {
        self.logs(run)
            .map(|event| format!("{}\n", event["record"]["message"].as_str().unwrap()))
            .collect()
    }

    pub fn status(&self, run: &Value) -> Value {
        self.socket().call("run/status", run)["status"].take()
    }

    /// Returns the run's network policy, and the hosts that it reached and was refused.
    pub fn network(&self, run: &Value) -> Value {
        self.socket().call("run/inspect", run)["network"].take()
    }

    pub fn usage(&self, run: &Value) -> Value {
        self.socket().call("run/usage", run)
    }

    /// Waits for the run to finish, and returns its terminal result.
    pub fn result(&self, run: &Value) -> Value {
        self.socket().subscribe("run/watch", run).last().unwrap()["status"]["terminalResult"].take()
    }

    /// Submits the run, asserts that it succeeds, and returns its log.
    #[track_caller]
    pub fn succeeds(&self, run: &Run) -> String {
        self.log_of_success(&self.submit(run))
    }

    /// Asserts that a submitted run succeeds, and returns its log.
    #[track_caller]
    pub fn log_of_success(&self, run: &Value) -> String {
        let log = self.log(run);
        assert_eq!(self.result(run)["status"], "succeeded", "{log}");
        log
    }

    /// Submits the run, asserts that it fails with `reason`, and returns the failure's context.
    #[track_caller]
    pub fn fails(&self, run: &Run, reason: &str) -> String {
        let run = self.submit(run);
        let result = self.result(&run);
        assert_eq!(result["reason"], reason, "{}", self.log(&run));
        result["context"].to_string()
    }

    pub fn is_docker(&self) -> bool {
        self.banner.contains("runner   Docker")
    }

    pub fn containers(&self) -> Vec<String> {
        let filter = format!("label=zeroshot.server={}", self.server_id());
        command("docker")
            .args(["ps", "--all", "--quiet", "--filter", &filter])
            .text()
            .lines()
            .map(Into::into)
            .collect()
    }

    /// Returns the `/proc` entries of the processes whose working directory or arguments are in the
    /// storage. The server itself is not one of them.
    fn processes(&self) -> Vec<PathBuf> {
        let storage = self.storage().display().to_string();
        let processes = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .map(|entry| entry.path());
        let is_ours = |process: &PathBuf| {
            fs::read_link(process.join("cwd"))
                .is_ok_and(|directory| directory.starts_with(&storage))
                || fs::read_to_string(process.join("cmdline"))
                    .is_ok_and(|line| line.contains(&storage))
        };
        processes.filter(is_ours).collect()
    }

    /// Returns the processes, containers and directories of runs that still exist.
    pub fn leftovers(&self) -> Vec<String> {
        let directories = fs::read_dir(self.storage().join("runs"))
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let paths = directories
            .chain(self.processes())
            .map(|path| path.display().to_string());
        paths
            .chain(
                self.is_docker()
                    .then(|| self.containers())
                    .into_iter()
                    .flatten(),
            )
            .collect()
    }

    #[track_caller]
    pub fn assert_nothing_is_left(&self) {
        assert_eq!(self.leftovers(), Vec::<String>::new());
    }

    /// Asserts that no file in the storage contains `text`.
    #[track_caller]
    pub fn assert_not_stored(&self, text: &str) {
        let found = command("grep")
            .args(["-rlF", "-D", "skip", "--", text])
            .arg(self.storage())
            .output()
            .unwrap();
        assert_eq!(
            (found.status.code(), String::from_utf8_lossy(&found.stdout)),
            (Some(1), "".into())
        );
    }
}

/// Stops all unfinished runs. Agents outlive their server, so they would otherwise outlive the
/// test.
impl Drop for Target {
    fn drop(&mut self) {
        self.server
            .iter()
            .for_each(|server| _ = kill_process(Pid::from_child(&server.0), Signal::CONT));
        let Ok(listed) = self.client(&["list"]).output() else {
            return;
        };
        let listed: Value = serde_json::from_slice(&listed.stdout).unwrap_or_default();
        let runs = listed["runs"].as_array().into_iter().flatten();
        for run in runs
            .filter(|run| run["status"]["phase"] != "finished")
            .rev()
        {
            let _ = self.client(&["force-stop", id(run)]).output();
        }
    }
}
