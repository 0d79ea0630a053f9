//! The load for the chaos and cluster tests: runs of `software-change` with scripts in place of
//! agents, and the checks that their records must pass.
//!
//! Each script first reports to a listener in the test process. That gives evidence of every start,
//! independent of what the target records.

use std::collections::BTreeMap;
use std::io::BufRead;
use std::net::TcpListener;
use std::sync::{Arc, Mutex, RwLock, RwLockWriteGuard};

use super::git::Remote;
use super::*;

/// The number of lines that each script logs.
const LINES: usize = 20;

pub struct Workload {
    remote: Remote,
    graph: Value,
    plan: Value,
    /// One `TASK NODE` line for each start of a script.
    starts: Arc<Mutex<Vec<String>>>,
    code_review_gate: Arc<RwLock<()>>,
}

/// Parses a task's name, `NUMBER-REJECTIONS-FATAL`. Returns how often the code reviewer rejects,
/// and the round in which the worker crashes.
fn parse_task(task: &str) -> (usize, usize) {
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
        let host = if is_docker {
            docker_gateway()
        } else {
            "127.0.0.1".into()
        };
        let listener = TcpListener::bind((host, 0)).unwrap();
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
        let summary = json!({"title": "t", "description": "d"});
        let nothing = json!(null);
        let accepted = verdict(&nothing, "accepted");
        let rejected = verdict(&nothing, "rejected");
        let worker = "echo round >> rounds; test $(wc -l < rounds) != $fatal";
        let code_review = format!(
            "test $(wc -l < rounds) -gt $rejections && echo '{accepted}' || echo '{rejected}'"
        );
        let nodes = json!({
            "worker": script("worker", worker.into()),
            "acceptance": script("acceptance", format!("echo '{}'", verdict(&summary, "accepted"))),
            "code": script("code", code_review),
            "deliver": {"kind": "git_delivery"},
        });
        let workload = Self {
            remote: Remote::new(),
            graph: target::zeroshot()
                .args(["template", "show", "software-change", "--push"])
                .json(),
            plan: json!({
                "harness": "claude",
                "provider": "anthropic",
                "size": "small",
                "nodes": nodes,
            }),
            starts: Arc::default(),
            code_review_gate: Arc::default(),
        };
        workload
            .remote
            .git(&["config", "core.logAllRefUpdates", "true"]);
        let starts = workload.starts.clone();
        let gate = workload.code_review_gate.clone();
        std::thread::spawn(move || {
            for script in listener.incoming().flatten() {
                let starts = starts.clone();
                let gate = gate.clone();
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

    /// Returns the flag that lets a target read the workload's repository.
    pub fn allow_source_flag(&self) -> String {
        format!("--allow-source-folder={}", self.remote.path(""))
    }

    /// Keeps every code review waiting until the guard is dropped.
    pub fn hold_code_reviews(&self) -> RwLockWriteGuard<'_, ()> {
        self.code_review_gate.write().unwrap()
    }

    /// Counts the starts whose `TASK NODE` line ends with the words in `suffix`.
    pub fn starts(&self, suffix: &str) -> usize {
        self.starts
            .lock()
            .unwrap()
            .iter()
            .filter(|line| format!(" {line}").ends_with(&format!(" {suffix}")))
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

    /// Returns what `zeroshot simulate` predicts for the task.
    fn simulate(&self, task: &str) -> Value {
        let (rejections, fatal) = parse_task(task);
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
            "version": "v1",
            "mode": "push",
            "outcome": "pushed",
            "repository": "",
            "targetBranch": "",
            "headBranch": "",
            "headRevision": "",
        });
        let script = json!({
            "worker": worker,
            "code": code,
            "acceptance": [verdict(&json!({"title": "t", "description": "d"}), "accepted")],
            "deliver": [
                {
                    "output": receipt,
                    "signals": {"delivery": "pushed"},
                    "diagnostic": {"message": ""},
                },
            ],
        });
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("script.json"), script.to_string()).unwrap();
        let files = self
            .run(task)
            .arguments(directory.path())
            .into_iter()
            .skip(3);
        target::zeroshot()
            .arg("simulate")
            .args(files)
            .args(["--script", "script.json"])
            .current_dir(directory.path())
            .json()
    }

    /// Waits for the run, and compares its record with the simulation and with the scripts' own
    /// reports. Returns how many of its executions ended, and how many were lost.
    pub fn check(&self, target: &Target, run: &Value) -> (usize, usize) {
        let result = target.result(run);
        let log = target.log(run);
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
        let mut all_ended = 0;
        let mut all_lost = 0;
        for node in ["worker", "acceptance", "code", "deliver"] {
            let of_node = executions
                .values()
                .filter(|lines| lines[0] == format!("{node} started."));
            let (lost, ended): (Vec<_>, Vec<_>) =
                of_node.partition(|lines| lines.last().unwrap().contains("was lost"));
            assert_eq!(
                ended.len(),
                expected["nodes"][node].as_array().map_or(0, Vec::len),
                "{node} in\n{log}"
            );
            all_ended += ended.len();
            all_lost += lost.len();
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
                parse_task(&task).0 + 1
            );
        } else {
            assert_eq!(self.remote.git(&["branch", "--list", &branch]), "");
        }
        (all_ended, all_lost)
    }
}
