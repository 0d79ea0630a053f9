//! A target that the test serves, in a home folder of its own.

use std::fs;
use std::sync::Once;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::socket::Socket;
use super::*;

pub fn zeroshot() -> Command {
    command(env!("CARGO_BIN_EXE_zeroshot"))
}

pub struct Target {
    server: Option<Daemon>,
    pub origin: String,
    /// What it printed at start-up.
    pub greeting: String,
    pub arguments: Vec<String>,
    environment: Vec<(String, String)>,
    home: TempDir,
}

impl Target {
    pub fn process(arguments: &[&str]) -> Self {
        Self::serve(&[&["--runner", "process"], arguments].concat(), &[])
    }

    /// With no `--runner`, as a new user starts it.
    pub fn docker(arguments: &[&str]) -> Self {
        static IMAGE: Once = Once::new();
        let target = Self::serve(arguments, &[]);
        assert_has(&target.greeting, "runner   Docker");
        // One target builds the default image while the others wait.
        IMAGE.call_once(|| Self::serve(&[], &[]).succeeds(&Run::script("true")).clear());
        target
    }

    /// The process runner, with the real agent CLIs on its path.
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

    /// Another server of the same database.
    pub fn peer(&self) -> Self {
        let mut peer = Self::unstarted(
            &self
                .arguments
                .iter()
                .map(String::as_str)
                .collect::<Vec<_>>(),
            &[],
        );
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
            greeting: String::new(),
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

    /// For a setting that names a file, from the next start on.
    pub fn give_file(&mut self, setting: &str, content: Value) {
        let file = self.home().join(format!("{setting}.json"));
        fs::write(&file, content.to_string()).unwrap();
        self.arguments
            .push(format!("--{setting}={}", file.display()));
    }

    /// Starts the server, on the port that it had before.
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
        let mut is_whole = false;
        self.greeting.clear();
        for line in lines {
            self.greeting += &format!("{line}\n");
            if std::mem::replace(
                &mut is_whole,
                line.contains("--input") || line.starts_with("  local"),
            ) {
                break;
            }
        }
        self.origin = self
            .greeting
            .split_whitespace()
            .nth(1)
            .expect("the target did not start")
            .into();
    }

    /// With SIGKILL.
    pub fn kill(&mut self) {
        self.server = None;
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.server.as_ref().unwrap().0), signal).unwrap();
    }

    /// With SIGTERM.
    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.server.take().unwrap().0.wait().unwrap().success());
    }

    /// In kibibytes, such as `VmHWM`, the most that it has ever held.
    pub fn memory(&self, figure: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status
            .lines()
            .find(|line| line.starts_with(figure))
            .unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    pub fn folder_of(&self, run: &Value) -> PathBuf {
        self.storage().join("runs").join(id(run))
    }

    /// The gate's node logs what is written to it.
    pub fn open_gate(&self, run: &Value, text: &str) {
        fs::write(self.folder_of(run).join("workspace/gate"), text).unwrap();
    }

    /// Kills what looks after a job, so that nothing records how the job ends.
    pub fn lose(&self, run: &Value, job: &str) {
        if self.is_docker() {
            let name = format!("zeroshot-{}-{}-{job}", self.server_id(), id(run));
            return drop(command("docker").args(["kill", &name]).text());
        }
        let line = format!(
            "supervise\0{}\0",
            self.folder_of(run).join("jobs").join(job).display()
        );
        let is_supervisor = |process: &PathBuf| {
            fs::read_to_string(process.join("cmdline")).is_ok_and(|found| found.ends_with(&line))
        };
        let process = self.processes().into_iter().find(is_supervisor).unwrap();
        let pid = Pid::from_raw(
            process
                .file_name()
                .unwrap()
                .to_str()
                .unwrap()
                .parse()
                .unwrap(),
        )
        .unwrap();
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

    /// Our CLI, as the user who serves the target.
    pub fn cli(&self, arguments: &[&str]) -> Command {
        let mut cli = zeroshot();
        cli.args(arguments)
            .env("HOME", self.home())
            .current_dir(self.home());
        cli
    }

    pub fn local(&self, arguments: &[&str]) -> Command {
        self.cli(&[arguments, &["--target", "local"]].concat())
    }

    pub fn socket(&self) -> Socket {
        self.socket_with(&self.admin_key()).unwrap()
    }

    pub fn socket_with(&self, key: &str) -> Result<Socket, (u16, String)> {
        let local = self
            .greeting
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

    /// Returns `{"id", "key", ...}`.
    pub fn create_key(&self, scopes: &str, more: &[&str]) -> Value {
        self.local(&[&["key", "create", "ci", "--scope", scopes], more].concat())
            .json()
    }

    /// A socket with a new key. `flags` are those of `key create`, its name first.
    pub fn socket_for(&self, flags: &str) -> Socket {
        self.socket_with(&self.key_for(flags)).unwrap()
    }

    pub fn key_for(&self, flags: &str) -> String {
        self.local(&["key", "create"]).args(flags.split(' ')).json()["key"]
            .as_str()
            .unwrap()
            .into()
    }

    /// One of the operator's commands, on this target's database.
    pub fn console(&self, arguments: &[&str]) -> Command {
        let database = self
            .arguments
            .iter()
            .skip_while(|flag| *flag != "--database")
            .take(2);
        let mut console = self.cli(arguments);
        console.args(database);
        console
    }

    pub fn execute_on_sqlite(&self, sql: &str) {
        let program = "import sqlite3, sys\nwith (db := sqlite3.connect(sys.argv[1])): db.execute(sys.argv[2])\ndb.close()";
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

    /// Returns `{"runId": ...}`, which is also the params of most methods on the run.
    pub fn submit(&self, run: &Run) -> Value {
        self.socket().call("run/submit", &run.0)
    }

    pub fn logs(&self, run: &Value) -> Socket {
        self.socket().subscribe("run/logs", run)
    }

    /// The run's whole log, once it has finished.
    pub fn log(&self, run: &Value) -> String {
        self.logs(run)
            .map(|event| format!("{}\n", event["record"]["message"].as_str().unwrap()))
            .collect()
    }

    pub fn status(&self, run: &Value) -> Value {
        self.socket().call("run/status", run)["status"].take()
    }

    pub fn usage(&self, run: &Value) -> Value {
        self.socket().call("run/usage", run)
    }

    pub fn result(&self, run: &Value) -> Value {
        self.socket().subscribe("run/watch", run).last().unwrap()["status"]["terminalResult"].take()
    }

    /// Runs it to success, and returns its log.
    #[track_caller]
    pub fn succeeds(&self, run: &Run) -> String {
        self.log_of_success(&self.submit(run))
    }

    #[track_caller]
    pub fn log_of_success(&self, run: &Value) -> String {
        let log = self.log(run);
        assert_eq!(self.result(run)["status"], "succeeded", "{log}");
        log
    }

    /// Runs it to the failure `reason`, and returns the failure's context.
    #[track_caller]
    pub fn fails(&self, run: &Run, reason: &str) -> String {
        let run = self.submit(run);
        let result = self.result(&run);
        assert_eq!(result["reason"], reason, "{}", self.log(&run));
        result["context"].to_string()
    }

    pub fn is_docker(&self) -> bool {
        self.greeting.contains("runner   Docker")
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

    /// The processes, other than the server, whose folder or arguments are in the storage.
    fn processes(&self) -> Vec<PathBuf> {
        let storage = self.storage().display().to_string();
        let processes = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .map(|entry| entry.path());
        let is_ours = |process: &PathBuf| {
            fs::read_link(process.join("cwd")).is_ok_and(|folder| folder.starts_with(&storage))
                || fs::read_to_string(process.join("cmdline"))
                    .is_ok_and(|line| line.contains(&storage))
        };
        processes.filter(is_ours).collect()
    }

    /// The processes, containers and folders of runs.
    pub fn leftovers(&self) -> Vec<String> {
        let folders = fs::read_dir(self.storage().join("runs"))
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let paths = folders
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

/// Agents outlive their server, so a test that fails or ends early must stop its runs.
impl Drop for Target {
    fn drop(&mut self) {
        self.server
            .iter()
            .for_each(|server| _ = kill_process(Pid::from_child(&server.0), Signal::CONT));
        let Ok(listed) = self.local(&["list"]).output() else {
            return;
        };
        let listed: Value = serde_json::from_slice(&listed.stdout).unwrap_or_default();
        let runs = listed["runs"].as_array().into_iter().flatten();
        for run in runs
            .filter(|run| run["status"]["phase"] != "finished")
            .rev()
        {
            let _ = self.local(&["force-stop", id(run)]).output();
        }
    }
}
