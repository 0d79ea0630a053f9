//! Runs of `software-change` with scripts for agents, and the checks that their record must pass.
//!
//! Each script first reports to a listener of the test's own. That is evidence of every start,
//! whatever the target records.

use std::collections::BTreeMap;
use std::io::BufRead;
use std::net::TcpListener;
use std::sync::{Arc, Mutex, RwLock, RwLockWriteGuard};

use super::git::Remote;
use super::*;

const LINES: usize = 20;

pub struct Workload {
    remote: Remote,
    graph: Value,
    plan: Value,
    /// `TASK NODE`, once for each start.
    starts: Arc<Mutex<Vec<String>>>,
    code_review_gate: Arc<RwLock<()>>,
}

/// A task is named `NUMBER-REJECTIONS-FATAL`: the code reviewer rejects so often, and the worker
/// crashes in that round.
fn parse(task: &str) -> (usize, usize) {
    let numbers: Vec<usize> = task
        .split('-')
        .map(|number| number.parse().unwrap())
        .collect();
    (numbers[1], numbers[2])
}

fn verdict(output: &Value, label: &str) -> Value {
    json!({"output": output, "signals": {"verdict": label}, "diagnostic": {"message": label}})
}

impl Workload {
    pub fn new(is_docker: bool) -> Self {
        let listener = TcpListener::bind((
            if is_docker {
                docker_gateway()
            } else {
                "127.0.0.1".into()
            },
            0,
        ))
        .unwrap();
        let address = listener.local_addr().unwrap();
        let script = |node: &str, work: String| {
            let script = format!(
                r#"task=$(sed 's/.*"task":"\([^"]*\)".*/\1/'); IFS=- read -r _ rejections fatal <<< "$task"
                exec 3<> /dev/tcp/{}/{}; echo "$task {node}" >&3; read -r <&3 || true
                for line in $(seq {LINES}); do echo $line >&2; sleep 0.005; done; {work}"#,
                address.ip(),
                address.port(),
            );
            json!({"kind": "script", "command": ["bash", "-ec", script]})
        };
        let (summary, nothing) = (json!({"title": "t", "description": "d"}), json!(null));
        let (accepted, rejected) = (verdict(&nothing, "accepted"), verdict(&nothing, "rejected"));
        let nodes = json!({
            "worker": script("worker", "echo round >> rounds; test $(wc -l < rounds) != $fatal".into()),
            "acceptance": script("acceptance", format!("echo '{}'", verdict(&summary, "accepted"))),
            "code": script("code", format!("test $(wc -l < rounds) -gt $rejections && echo '{accepted}' || echo '{rejected}'")),
            "deliver": {"kind": "git_delivery"},
        });
        let workload = Self {
            remote: Remote::new(),
            graph: target::zeroshot()
                .args(["template", "show", "software-change", "--push"])
                .json(),
            plan: json!({"harness": "claude", "provider": "anthropic", "size": "small", "nodes": nodes}),
            starts: Arc::default(),
            code_review_gate: Arc::default(),
        };
        workload
            .remote
            .git(&["config", "core.logAllRefUpdates", "true"]);
        let (starts, gate) = (workload.starts.clone(), workload.code_review_gate.clone());
        std::thread::spawn(move || {
            for script in listener.incoming().flatten() {
                let (starts, gate) = (starts.clone(), gate.clone());
                std::thread::spawn(move || {
                    let line = BufReader::new(&script)
                        .lines()
                        .next()
                        .and_then(Result::ok)
                        .unwrap_or_default();
                    starts.lock().unwrap().push(line.clone());
                    drop(line.ends_with("code").then(|| gate.read()));
                });
            }
        });
        workload
    }

    /// The flag that lets a target read the workload's repository.
    pub fn permission(&self) -> String {
        format!("--allow-source-folder={}", self.remote.path(""))
    }

    /// Keeps every code review waiting until the guard is dropped.
    pub fn hold_code_reviews(&self) -> RwLockWriteGuard<'_, ()> {
        self.code_review_gate.write().unwrap()
    }

    pub fn starts(&self, ending: &str) -> usize {
        self.starts
            .lock()
            .unwrap()
            .iter()
            .filter(|line| format!(" {line}").ends_with(&format!(" {ending}")))
            .count()
    }

    pub fn run(&self, task: &str) -> Run {
        Run::of([])
            .with("title", json!(task))
            .with("graph", self.graph.clone())
            .with("runtime", self.plan.clone())
            .with("initialInput", json!({"task": task}))
            .with("source", self.remote.source(&self.remote.path("app.git")))
    }

    fn simulate(&self, task: &str) -> Value {
        let (rejections, fatal) = parse(task);
        let worker: Vec<_> = (1..5)
            .map(|round| {
                if round == fatal {
                    json!({"error": "crash"})
                } else {
                    json!({})
                }
            })
            .collect();
        let code: Vec<_> = (0..5)
            .map(|round| {
                verdict(
                    &json!(null),
                    if round < rejections {
                        "rejected"
                    } else {
                        "accepted"
                    },
                )
            })
            .collect();
        let receipt = json!({
            "version": "v1", "mode": "push", "outcome": "pushed",
            "repository": "", "targetBranch": "", "headBranch": "", "headRevision": "",
        });
        let script = json!({
            "worker": worker,
            "code": code,
            "acceptance": [verdict(&json!({"title": "t", "description": "d"}), "accepted")],
            "deliver": [{"output": receipt, "signals": {"delivery": "pushed"}, "diagnostic": {"message": ""}}],
        });
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("script.json"), script.to_string()).unwrap();
        let files = self.run(task).arguments(folder.path()).into_iter().skip(3);
        target::zeroshot()
            .arg("simulate")
            .args(files)
            .args(["--script", "script.json"])
            .current_dir(folder.path())
            .json()
    }

    /// Waits for the run, and holds its record to what `simulate` gives and to what the scripts
    /// reported. Returns how many of its executions ended, and how many were lost.
    pub fn check(&self, target: &Target, run: &Value) -> (usize, usize) {
        let (result, log) = (target.result(run), target.log(run));
        let task = target.socket().call("run/status", run)["title"]
            .as_str()
            .unwrap()
            .to_owned();
        let expected = self.simulate(&task);
        assert_eq!(
            (&result["status"], &result["reason"]),
            (&expected["result"]["status"], &expected["result"]["reason"]),
            "{log}"
        );

        let mut executions = BTreeMap::<String, Vec<String>>::new();
        for event in target
            .logs(run)
            .filter(|event| event.get("execution").is_some())
        {
            let message = event["record"]["message"].as_str().unwrap().to_owned();
            executions
                .entry(event["execution"].to_string())
                .or_default()
                .push(message);
        }
        let (mut all_ended, mut all_lost) = (0, 0);
        for node in ["worker", "acceptance", "code", "deliver"] {
            let own = executions
                .values()
                .filter(|lines| lines[0] == format!("{node} started."));
            let (lost, ended): (Vec<_>, Vec<_>) =
                own.partition(|lines| lines.last().unwrap().contains("was lost"));
            assert_eq!(
                ended.len(),
                expected["nodes"][node].as_array().map_or(0, Vec::len),
                "{node} in\n{log}"
            );
            (all_ended, all_lost) = (all_ended + ended.len(), all_lost + lost.len());
            if node != "deliver" {
                let starts = self.starts(&format!("{task} {node}"));
                assert!(
                    (ended.len()..=ended.len() + lost.len()).contains(&starts),
                    "{node} started {starts} times in\n{log}"
                );
                for lines in ended {
                    let numbers: Vec<usize> =
                        lines.iter().filter_map(|line| line.parse().ok()).collect();
                    assert_eq!(numbers, Vec::from_iter(1..=LINES), "{log}");
                }
            }
        }

        let branch = format!("zeroshot/{}", id(run));
        if result["status"] == "succeeded" {
            assert_eq!(
                self.remote.git(&["reflog", "--format=%H", &branch]),
                result["output"]["headRevision"].as_str().unwrap()
            );
            assert_eq!(
                self.remote
                    .git(&["show", &format!("{branch}:rounds")])
                    .lines()
                    .count(),
                parse(&task).0 + 1
            );
        } else {
            assert_eq!(self.remote.git(&["branch", "--list", &branch]), "");
        }
        (all_ended, all_lost)
    }
}
