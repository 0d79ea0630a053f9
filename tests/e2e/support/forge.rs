//! A forge with one repository, steered alike whether it is a real Gitea or a stand-in.

use std::fs;

use super::git::{COMMIT, Remote};
use super::gitea::Gitea;
use super::*;

pub struct Forge {
    server: Server,
    pub remote: Remote,
    pub url: String,
    /// That of a user who may write.
    pub token: String,
}

enum Server {
    Gitea(Gitea),
    StandIn {
        _daemon: Daemon,
        client: reqwest::blocking::Client,
    },
}

/// Declares tests that each take a `Forge`, for every kind.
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

pub fn client(remote: &Remote) -> reqwest::blocking::Client {
    let authority = reqwest::Certificate::from_pem(&fs::read(remote.path("ca.pem")).unwrap());
    reqwest::blocking::Client::builder()
        .no_proxy()
        .add_root_certificate(authority.unwrap())
        .build()
        .unwrap()
}

impl Forge {
    pub fn start(kind: &str) -> Self {
        let remote = Remote::new();
        certify(remote.path("").as_ref(), "127.0.0.1");
        if kind == "gitea" {
            let gitea = Gitea::start(&remote);
            let (url, token) = (
                format!("{}/acme/app.git", gitea.base),
                gitea.token("writer", &["write:repository", "write:issue"]),
            );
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
        remote.shell("openssl genrsa -traditional -out app.pem 2048 2>&1; openssl rsa -in app.pem -pubout -out app.pub 2>&1");
        let (daemon, url) = Daemon::start(
            python()
                .arg("-B")
                .arg(project().join("tests/servers/forge"))
                .args([kind, &remote.path("")]),
        );
        Self {
            server: Server::StandIn {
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

    /// A stand-in's. Gitea has no such thing, and ignores it.
    pub fn control(&self, order: Value) -> Value {
        let Server::StandIn { client, .. } = &self.server else {
            return Value::Null;
        };
        let origin: Vec<_> = self.url.split('/').take(3).collect();
        let reply = client
            .post(origin.join("/") + "/control")
            .json(&order)
            .send()
            .unwrap();
        assert!(
            reply.status().is_success(),
            "{order}: {}",
            reply.text().unwrap()
        );
        reply.json().unwrap()
    }

    pub fn fault(&self, method: &str, path: &str, effect: Value) {
        self.control(json!({"do": "fault", "method": method, "path": path, "effect": effect}));
    }

    /// A target that trusts it, and is quick to call CI green.
    pub fn target(&self, arguments: &[&str]) -> Target {
        Target::process(
            &[
                &["--git-ca", &self.remote.path("ca.pem"), "--check-grace=1s"],
                arguments,
            ]
            .concat(),
        )
    }

    /// The run, on this repository and with the writer's token.
    pub fn aim(&self, run: Run) -> Run {
        let mut source = self.remote.source(&self.url);
        source["revision"] = json!(self.tip("main"));
        run.with("source", source).sending(
            "gitCredentials",
            json!({"kind": "https", "username": "writer", "password": self.token}),
        )
    }

    /// In a working copy, with the repository at `$URL`.
    pub fn shell(&self, script: &str) -> String {
        let (url, authority) = (
            self.url
                .replace("://", &format!("://writer:{}@", self.token)),
            self.remote.path("ca.pem"),
        );
        self.remote.shell(&format!(
            "cd work; export GIT_SSL_CAINFO={authority} URL={url}\n{script}"
        ))
    }

    pub fn tip(&self, branch: &str) -> String {
        self.shell(&format!("git ls-remote $URL refs/heads/{branch} | cut -f1"))
    }

    /// Commits what the script does to `from`, as a person would, and pushes that to `to`.
    pub fn commit(&self, [from, to]: [&str; 2], script: &str) -> String {
        // A stand-in takes any push to main through its door for the run's.
        let door = if self.gitea().is_none() && to == "main" {
            "../app.git"
        } else {
            "$URL"
        };
        self.shell(&format!(
            "git fetch -q $URL {from}; git checkout -q --detach FETCH_HEAD\n{script}\n\
             git add -A; {COMMIT} theirs; git push -q {door} HEAD:refs/heads/{to}; git rev-parse HEAD"
        ))
    }

    pub fn show(&self, branch: &str, file: &str) -> String {
        self.shell(&format!(
            "git fetch -q $URL {branch}; git show FETCH_HEAD:{file}"
        ))
    }

    /// `state` is `pending`, `success` or `failure`.
    pub fn ci(&self, commit: &str, name: &str, state: &str, log: &str) {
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

    /// Makes the check a condition of merging.
    pub fn require(&self, name: &str) {
        let rule = json!({"rule_name": "main", "enable_push": true, "enable_status_check": true, "status_check_contexts": [name]});
        self.gitea()
            .map(|gitea| gitea.call("POST", "/branch_protections", rule));
        self.control(json!({"do": "configure", "required": [name]}));
    }

    /// `kind` is `general`, `inline` or `review`.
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
                json!({"event": "COMMENT", "comments": [{"path": "greet.sh", "new_position": 1, "body": text}]}),
            ),
        };
        gitea.call_as(author, "POST", &format!("/repos/acme/app/{path}"), body);
    }

    /// Opens an issue, or with a branch a pull request, as a person. Returns its address.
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

    /// Each has `title`, `body`, `state` and `mergeCommit`.
    pub fn pulls(&self) -> Vec<Value> {
        let Some(gitea) = self.gitea() else {
            return self.control(json!({"do": "state"}))["pulls"]
                .as_array()
                .unwrap()
                .clone();
        };
        let shown = |pull: &Value| {
            let state = if pull["merged"] == true {
                &json!("merged")
            } else {
                &pull["state"]
            };
            json!({"title": pull["title"], "body": pull["body"], "state": state, "mergeCommit": pull["merge_commit_sha"]})
        };
        gitea
            .call("GET", "/pulls?state=all", json!({}))
            .as_array()
            .unwrap()
            .iter()
            .map(shown)
            .collect()
    }

    /// The texts that were posted through the API.
    pub fn comments(&self) -> Value {
        match self.gitea() {
            Some(gitea) => each(&gitea.call("GET", "/issues/comments", json!({})), "body"),
            None => each(&self.control(json!({"do": "state"}))["comments"], "body"),
        }
    }

    /// That a stand-in saw no rule broken, and no text take effect but for these.
    #[track_caller]
    pub fn assert_in_order(&self, effects: &[&str]) {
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

/// A loop of a script and a check, delivered as `deliver` says. `$1` is the script's input.
pub fn looping(script: &str, deliver: Value) -> Run {
    let steps = json!([
        {"step": "worker", "run": format!("set -- \"$(cat)\"\n{script}")},
        {"command": "check", "run": "echo checked against $ZEROSHOT_BASE: $(git diff --cached --name-only)"},
        deliver,
    ]);
    Run::short(
        json!({"steps": [{"loop": "change", "rounds": 5, "steps": steps}]}),
        json!({}),
    )
}

impl socket::Socket {
    /// Follows a log to the next push, and returns its commit.
    pub fn next_push(&mut self) -> String {
        self.until_start("Pushed ")
            .split(' ')
            .nth(1)
            .unwrap()
            .into()
    }
}
