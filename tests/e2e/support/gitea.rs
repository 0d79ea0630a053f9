//! A real Gitea server. It is served under a path prefix, with a certificate from a private
//! authority.

use std::fs;

use super::forge::client;
use super::git::Remote;
use super::*;

const PASSWORD: &str = "a-test-password-1";

pub struct Gitea {
    _server: Daemon,
    client: reqwest::blocking::Client,
    pub base: String,
}

impl Gitea {
    /// Starts Gitea with the repository `acme/app`. The user `writer` may write to it, and
    /// `stranger` may only read it.
    pub fn start(remote: &Remote) -> Self {
        let directory = remote.path("gitea");
        let port = free_port();
        let base = format!("https://127.0.0.1:{port}/tea");
        let config = format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\n[server]\nPROTOCOL = https\n\
             HTTP_ADDR = 127.0.0.1\n\
             HTTP_PORT = {port}\nROOT_URL = {base}/\nLOCAL_ROOT_URL = {base}/\n\
             USE_SUB_URL_PATH = true\nCERT_FILE = {}\nKEY_FILE = {}\n\
             LFS_START_SERVER = true\nDISABLE_SSH = true\nOFFLINE_MODE = true\n[database]\nDB_TYPE = sqlite3\n\
             SQLITE_JOURNAL_MODE = WAL\n\
             [security]\nINSTALL_LOCK = true\nPASSWORD_HASH_ALGO = pbkdf2_v1\n[api]\n\
             MAX_RESPONSE_ITEMS = 2\n\
             [webhook]\nALLOWED_HOST_LIST = loopback\n[cron.update_checker]\nENABLED = false\n[log]\nMODE = file\n",
            remote.path("server.pem"),
            remote.path("server.key"),
        );
        fs::create_dir_all(format!("{directory}/custom/conf")).unwrap();
        fs::write(format!("{directory}/custom/conf/app.ini"), config).unwrap();
        let user = command("id").arg("-un").text();
        let gitea = |line: &str| {
            let mut gitea = command(tool_path("ZEROSHOT_TEST_GITEA"));
            gitea.args(line.split(' ')).envs([
                ("GITEA_WORK_DIR", &directory),
                ("HOME", &directory),
                ("USER", &user),
            ]);
            gitea
        };
        gitea("migrate").text();
        for name in ["acme", "writer", "stranger"] {
            gitea(&format!(
                "admin user create --username {name} --password {PASSWORD} --email \
                 {name}@example.invalid --must-change-password=false"
            ))
            .text();
        }
        let server = Daemon(
            gitea("web")
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        let gitea = Self {
            _server: server,
            client: client(remote),
            base,
        };
        eventually("Gitea answers", || {
            gitea
                .client
                .get(format!("{}/api/v1/version", gitea.base))
                .send()
                .is_ok()
        });
        gitea.call_as(
            "acme",
            "POST",
            "/user/repos",
            json!({"name": "app", "private": true}),
        );
        gitea.call(
            "PUT",
            "/collaborators/writer",
            json!({"permission": "write"}),
        );
        gitea.call(
            "PUT",
            "/collaborators/stranger",
            json!({"permission": "read"}),
        );
        gitea
    }

    pub fn token(&self, user: &str, scopes: &[&str]) -> String {
        let request = json!({"name": uuid::Uuid::new_v4(), "scopes": scopes});
        self.call_as(user, "POST", &format!("/users/{user}/tokens"), request)["sha1"]
            .as_str()
            .unwrap()
            .into()
    }

    /// Adds an SSH key to a user's account, and verifies it. Gitea trusts signatures only from a
    /// verified key, and offers that step only on its settings page.
    pub fn add_signing_key(&self, user: &str, private_key: &str) {
        let public_key = fs::read_to_string(format!("{private_key}.pub")).unwrap();
        let key = json!({"title": "signing", "key": public_key});
        let id = self.call_as(user, "POST", "/user/keys", key)["id"].take();
        let database = Path::new(private_key).with_file_name("gitea/data/gitea.db");
        let update = "import sqlite3, sys
with sqlite3.connect(sys.argv[1], timeout=60) as database:
    database.execute('UPDATE public_key SET verified = 1 WHERE id = ?', [sys.argv[2]])";
        python()
            .args(["-c", update])
            .arg(database)
            .arg(id.to_string())
            .text();
    }

    /// Calls an API route under the repository, as its owner.
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        self.call_as("acme", method, &format!("/repos/acme/app{path}"), body)
    }

    /// Squashes a pull request, as its owner would. Gitea refuses while it checks for conflicts.
    pub fn merge(&self, number: u32) {
        let path = format!("/repos/acme/app/pulls/{number}/merge");
        eventually("Gitea merges the pull request", || {
            self.send("acme", "POST", &path, json!({"Do": "squash"}))
                .status()
                .is_success()
        });
    }

    fn send(
        &self,
        user: &str,
        method: &str,
        path: &str,
        body: Value,
    ) -> reqwest::blocking::Response {
        let url = format!("{}/api/v1{path}", self.base);
        let request = self.client.request(method.parse().unwrap(), url);
        request
            .basic_auth(user, Some(PASSWORD))
            .json(&body)
            .send()
            .unwrap()
    }

    pub fn call_as(&self, user: &str, method: &str, path: &str, body: Value) -> Value {
        let response = self.send(user, method, path, body);
        let status = response.status();
        let text = response.text().unwrap();
        assert!(status.is_success(), "{method} {path}: {status} {text}");
        serde_json::from_str(&text).unwrap_or_default()
    }
}

/// Takes jobs of Gitea Actions and reports their results, over the protocol of a real runner.
pub struct Runner<'a> {
    gitea: &'a Gitea,
    identity: Value,
}

impl<'a> Runner<'a> {
    /// Registers a runner with the label `test`.
    pub fn register(gitea: &'a Gitea) -> Self {
        let token = gitea.call("POST", "/actions/runners/registration-token", json!({}));
        let mut runner = Self {
            gitea,
            identity: Value::Null,
        };
        let request = json!({"name": "runner", "token": token["token"], "labels": ["test"]});
        runner.identity = runner.call("Register", request)["runner"].take();
        runner
    }

    /// Waits for the next job, and ends it with a log of one line and a result such as `FAILURE`.
    pub fn finish_next_job(&self, result: &str, log: &str) {
        let mut task = Value::Null;
        eventually("a job waits for a runner", || {
            task = self.call("FetchTask", json!({}))["task"]["id"].take();
            !task.is_null()
        });
        let rows = json!([{"time": "2024-01-01T00:00:00Z", "content": log}]);
        self.call(
            "UpdateLog",
            json!({"taskId": task, "rows": rows, "noMore": true}),
        );
        self.call(
            "UpdateTask",
            json!({"state": {"id": task, "result": format!("RESULT_{result}")}}),
        );
    }

    fn call(&self, method: &str, body: Value) -> Value {
        let Gitea { client, base, .. } = self.gitea;
        let identity = |field: &str| self.identity[field].as_str().unwrap_or_default();
        let response = client
            .post(format!(
                "{base}/api/actions/runner.v1.RunnerService/{method}"
            ))
            .header("x-runner-uuid", identity("uuid"))
            .header("x-runner-token", identity("token"))
            .json(&body)
            .send()
            .unwrap();
        response.error_for_status().unwrap().json().unwrap()
    }
}
