//! A forge with one repository. Tests use the same methods for a real Gitea and for the fake GitHub
//! and GitLab in `tests/servers/forge`.

use std::fs;

use super::git::{COMMIT, Remote};
use super::gitea::Gitea;
use super::*;

pub struct Forge {
    server: Server,
    pub remote: Remote,
    pub url: String,
    /// The token of `writer`, a user with write access.
    pub token: String,
}

enum Server {
    Gitea(Gitea),
    /// The fake GitHub or GitLab.
    Fake {
        _daemon: Daemon,
        client: reqwest::blocking::Client,
    },
}

/// Declares each test once for each of the listed kinds of forge. A test takes a `Forge`.
#[macro_export]
macro_rules! on_forges {
    ($kinds:tt: $($test:ident),* $(,)?) => { $($crate::on_forges!(@each $test $kinds);)* };
    (@each $test:ident [$($kind:ident),*]) => {
        mod $test {
            $(
                #[test]
                fn $kind() {
                    super::$test($crate::support::forge::Forge::start(stringify!($kind)));
                }
            )*
        }
    };
}

/// Returns an HTTP client that trusts the remote's certificate authority.
pub fn client(remote: &Remote) -> reqwest::blocking::Client {
    let authority = reqwest::Certificate::from_pem(&fs::read(remote.path("ca.pem")).unwrap());
    reqwest::blocking::Client::builder()
        .no_proxy()
        .add_root_certificate(authority.unwrap())
        .build()
        .unwrap()
}

impl Forge {
    /// Starts a forge. `kind` is `gitea`, `github` or `gitlab`.
    pub fn start(kind: &str) -> Self {
        let remote = Remote::new();
        create_certificates(remote.path("").as_ref(), "127.0.0.1");
        if kind == "gitea" {
            let gitea = Gitea::start(&remote);
            let url = format!("{}/acme/app.git", gitea.base);
            let token = gitea.token("writer", &["write:repository", "write:issue"]);
            let forge = Self {
                server: Server::Gitea(gitea),
                remote,
                url,
                token,
            };
            forge.shell("git push -q $URL main");
            eventually("Gitea has seen the branch", || {
                forge.gitea().unwrap().call("GET", "", json!({}))["empty"] == false
            });
            return forge;
        }
        remote.shell(
            "openssl genrsa -traditional -out app.pem 2048 2>&1; \
             openssl rsa -in app.pem -pubout -out app.pub 2>&1",
        );
        let (daemon, url) = Daemon::start(
            python()
                .arg("-B")
                .arg(project_root().join("tests/servers/forge"))
                .args([kind, &remote.path("")]),
        );
        Self {
            server: Server::Fake {
                _daemon: daemon,
                client: client(&remote),
            },
            remote,
            url,
            token: "writer-token-4711".into(),
        }
    }

    pub fn gitea(&self) -> Option<&Gitea> {
        if let Server::Gitea(gitea) = &self.server {
            Some(gitea)
        } else {
            None
        }
    }

    /// Sends a control request to a fake forge, and returns the reply. Does nothing on Gitea.
    pub fn control(&self, request: Value) -> Value {
        let Server::Fake { client, .. } = &self.server else {
            return Value::Null;
        };
        let origin: Vec<_> = self.url.split('/').take(3).collect();
        let reply = client
            .post(origin.join("/") + "/control")
            .json(&request)
            .send()
            .unwrap();
        assert!(
            reply.status().is_success(),
            "{request}: {}",
            reply.text().unwrap()
        );
        reply.json().unwrap()
    }

    /// Changes the settings of a fake forge.
    pub fn configure(&self, mut settings: Value) {
        settings["do"] = json!("configure");
        self.control(settings);
    }

    /// Returns a field of a fake forge's state.
    pub fn state(&self, field: &str) -> Value {
        self.control(json!({"do": "state"}))[field].take()
    }

    /// Makes a fake forge apply `effect` to the next request that matches `method` and the regular
    /// expression `path`.
    pub fn inject_fault(&self, method: &str, path: &str, effect: Value) {
        self.control(json!({"do": "fault", "method": method, "path": path, "effect": effect}));
    }

    /// Starts a target that trusts this forge, and waits only one second for CI to appear.
    pub fn target(&self, arguments: &[&str]) -> Target {
        Target::process(
            &[
                &["--git-ca", &self.remote.path("ca.pem"), "--check-grace=1s"],
                arguments,
            ]
            .concat(),
        )
    }

    /// Returns the run with this repository as its source, and the writer's token as credentials.
    pub fn with_repository(&self, run: Run) -> Run {
        let mut source = self.remote.source(&self.url);
        source["revision"] = json!(self.tip("main"));
        run.with("source", source).with_param(
            "gitCredentials",
            json!({"kind": "https", "username": "writer", "password": self.token}),
        )
    }

    /// Returns the values of a connection that holds the writer's token.
    pub fn stored_login(&self) -> Value {
        let host = self.url.split('/').nth(2);
        json!({"GIT_USERNAME": "writer", "GIT_PASSWORD": self.token, "GIT_HOST": host})
    }

    /// Runs `script` in a working copy, with the repository's address in `$URL`.
    pub fn shell(&self, script: &str) -> String {
        let url = self
            .url
            .replace("://", &format!("://writer:{}@", self.token));
        let authority = self.remote.path("ca.pem");
        self.remote.shell(&format!(
            "cd work; export GIT_SSL_CAINFO={authority} URL={url}\n{script}"
        ))
    }

    pub fn tip(&self, branch: &str) -> String {
        self.shell(&format!("git ls-remote $URL refs/heads/{branch} | cut -f1"))
    }

    /// Runs `script` on the branch `from`, commits the changes, and pushes them to the branch `to`,
    /// as a person would.
    pub fn commit(&self, from: &str, to: &str, script: &str) -> String {
        // A fake forge treats every HTTP push to main as the run's, so this push bypasses it.
        let destination = if self.gitea().is_none() && to == "main" {
            "../app.git"
        } else {
            "$URL"
        };
        self.shell(&format!(
            "git fetch -q $URL {from}; git checkout -q --detach FETCH_HEAD\n{script}\n\
             git add -A; {COMMIT} theirs; git push -q {destination} HEAD:refs/heads/{to}; \
             git rev-parse HEAD"
        ))
    }

    /// Returns the content of `file` on `branch`, and leaves that branch in `FETCH_HEAD`.
    pub fn show(&self, branch: &str, file: &str) -> String {
        self.shell(&format!(
            "git fetch -q $URL {branch}; git show FETCH_HEAD:{file}"
        ))
    }

    /// Reports a CI check on `commit`. `state` is `pending`, `success` or `failure`.
    pub fn report_ci(&self, commit: &str, name: &str, state: &str, log: &str) {
        match self.gitea() {
            Some(gitea) => gitea.call(
                "POST",
                &format!("/statuses/{commit}"),
                json!({"context": name, "state": state, "description": log}),
            ),
            None => self.control(
                json!({"do": "ci", "sha": commit, "name": name, "state": state, "log": log}),
            ),
        };
    }

    /// Reports a job to a fake forge. `options` are the fields of its class `Job`.
    pub fn report_job(&self, commit: &str, name: &str, state: &str, mut options: Value) {
        for (key, value) in [
            ("do", "ci"),
            ("sha", commit),
            ("name", name),
            ("state", state),
        ] {
            options[key] = json!(value);
        }
        self.control(options);
    }

    /// Edits the first pull request's `title` or `body`, as a person would.
    pub fn edit_pull_request(&self, mut fields: Value) {
        if let Some(gitea) = self.gitea() {
            gitea.call("PATCH", "/pulls/1", fields);
            return;
        }
        fields["do"] = json!("edit");
        fields["number"] = json!(1);
        self.control(fields);
    }

    /// Makes the check `name` a condition of merging.
    pub fn require_check(&self, name: &str) {
        let rule = json!({
            "rule_name": "main",
            "enable_push": true,
            "enable_status_check": true,
            "status_check_contexts": [name],
        });
        self.gitea()
            .map(|gitea| gitea.call("POST", "/branch_protections", rule));
        self.control(json!({"do": "configure", "required": [name]}));
    }

    /// Comments on the first pull request. `kind` is `general`, `inline` or `review`.
    pub fn comment(&self, author: &str, kind: &str, text: &str) {
        let Some(gitea) = self.gitea() else {
            self.control(
                json!({"do": "comment", "number": 1, "author": author, "kind": kind, "text": text}),
            );
            return;
        };
        let (path, body) = match kind {
            "general" => ("issues/1/comments", json!({"body": text})),
            "review" => ("pulls/1/reviews", json!({"event": "COMMENT", "body": text})),
            _ => (
                "pulls/1/reviews",
                json!({
                    "event": "COMMENT",
                    "comments": [{"path": "greet.sh", "new_position": 1, "body": text}],
                }),
            ),
        };
        gitea.call_as(author, "POST", &format!("/repos/acme/app/{path}"), body);
    }

    /// Opens an issue, or a pull request if there is a `branch`, as a person would. Returns its
    /// URL.
    pub fn open(&self, branch: Option<&str>, title: &str, body: &str) -> String {
        let opened = match (self.gitea(), branch) {
            (Some(gitea), None) => {
                gitea.call("POST", "/issues", json!({"title": title, "body": body}))["html_url"]
                    .take()
            }
            (Some(gitea), _) => gitea.call(
                "POST",
                "/pulls",
                json!({"title": title, "body": body, "head": branch, "base": "main"}),
            )["html_url"]
                .take(),
            (None, None) => {
                self.control(json!({"do": "issue", "title": title, "body": body}))["url"].take()
            }
            (None, _) => {
                self.control(json!({"do": "pull", "branch": branch, "title": title, "body": body}))
                    ["url"]
                    .take()
            }
        };
        opened.as_str().unwrap().into()
    }

    /// Opens an issue as `author`, and returns its number.
    pub fn open_issue(&self, author: &str, title: &str, body: &str) -> u64 {
        let fields = json!({"title": title, "body": body});
        let opened = self.act_as(author, "POST /issues", "issue", fields);
        opened["number"].as_u64().unwrap()
    }

    /// Comments on an issue or a pull request, and returns the comment's id.
    pub fn comment_on(&self, number: u64, author: &str, text: &str) -> Value {
        let fields = json!({"number": number, "text": text, "body": text});
        self.act_as(
            author,
            &format!("POST /issues/{number}/comments"),
            "comment",
            fields,
        )["id"]
            .take()
    }

    pub fn edit_comment(&self, id: &Value, text: &str) {
        let fields = json!({"id": id, "text": text, "body": text});
        self.act_as(
            "writer",
            &format!("PATCH /issues/comments/{id}"),
            "edit_comment",
            fields,
        );
    }

    /// Changes an issue's `title` or `body`.
    pub fn edit_issue(&self, number: u64, mut fields: Value) {
        fields["number"] = json!(number);
        self.act_as("writer", &format!("PATCH /issues/{number}"), "edit", fields);
    }

    /// Adds a label to an issue or a pull request. If it has the label, that is removed first.
    pub fn label(&self, number: u64, author: &str, name: &str) {
        let Some(gitea) = self.gitea() else {
            for remove in [true, false] {
                self.control(
                    json!({"do": "label", "number": number, "author": author, "name": name, "remove": remove}),
                );
            }
            return;
        };
        if !gitea
            .call("GET", "/labels", json!({}))
            .to_string()
            .contains(name)
        {
            gitea.call("POST", "/labels", json!({"name": name, "color": "#00aa00"}));
        }
        let path = format!("/repos/acme/app/issues/{number}/labels");
        gitea.call_as(author, "DELETE", &path, json!({}));
        gitea.call_as(author, "POST", &path, json!({"labels": [name]}));
    }

    /// Sends `fields` to a route of Gitea's repository, or as a control request to a fake forge.
    fn act_as(&self, author: &str, route: &str, action: &str, mut fields: Value) -> Value {
        if let Some(gitea) = self.gitea() {
            let (method, path) = route.split_once(' ').unwrap();
            return gitea.call_as(author, method, &format!("/repos/acme/app{path}"), fields);
        }
        if action == "comment" || action == "edit_comment" {
            fields.as_object_mut().unwrap().remove("body");
        }
        if action != "edit_comment" {
            fields["author"] = json!(author);
        }
        fields["do"] = json!(action);
        self.control(fields)
    }

    /// Returns all pull requests. Each has `title`, `body`, `state`, `mergeCommit`, `draft`,
    /// `labels` and `reviewers`.
    pub fn pull_requests(&self) -> Vec<Value> {
        let Some(gitea) = self.gitea() else {
            return self.control(json!({"do": "state"}))["pulls"]
                .as_array()
                .unwrap()
                .clone();
        };
        let names = |list: &Value, field| match list {
            Value::Null => json!([]),
            list => field_values(list, field),
        };
        let summarize = |pull: &Value| {
            let state = if pull["merged"] == true {
                &json!("merged")
            } else {
                &pull["state"]
            };
            json!({
                "title": pull["title"],
                "body": pull["body"],
                "state": state,
                "mergeCommit": pull["merge_commit_sha"],
                "draft": pull["draft"],
                "labels": names(&pull["labels"], "name"),
                "reviewers": names(&pull["requested_reviewers"], "login"),
            })
        };
        gitea
            .call("GET", "/pulls?state=all", json!({}))
            .as_array()
            .unwrap()
            .iter()
            .map(summarize)
            .collect()
    }

    /// Returns the bodies of the comments that were posted through the API.
    pub fn comments(&self) -> Value {
        match self.gitea() {
            Some(gitea) => field_values(&gitea.call("GET", "/issues/comments", json!({})), "body"),
            None => field_values(&self.control(json!({"do": "state"}))["comments"], "body"),
        }
    }

    /// Asserts that a fake forge saw none of its rules broken, and that posted text had only the
    /// given side effects, such as closing an issue. Does nothing on Gitea.
    #[track_caller]
    pub fn assert_no_violations(&self, effects: &[&str]) {
        let state = self.control(json!({"do": "state"}));
        assert!(
            state.is_null()
                || json!([&state["violations"], &state["effects"]]) == json!([[], effects]),
            "{} {}",
            state["violations"],
            state["effects"]
        );
    }
}

/// Returns a run that loops over `script`, a check, and the delivery step `deliver`. The script
/// finds its input in `$1`.
pub fn repair_loop(script: &str, deliver: Value) -> Run {
    let steps = json!([
        {"step": "worker", "run": format!("set -- \"$(cat)\"\n{script}")},
        {
            "command": "check",
            "run": "echo checked against $ZEROSHOT_BASE: $(git diff --cached --name-only)",
        },
        deliver,
    ]);
    Run::short(
        json!({"steps": [{"loop": "change", "rounds": 5, "steps": steps}]}),
        json!({}),
    )
}

impl socket::Socket {
    /// Reads the log up to the next push, and returns the pushed commit.
    pub fn next_push(&mut self) -> String {
        self.until_prefix("Pushed ")
            .split(' ')
            .nth(1)
            .unwrap()
            .into()
    }
}
