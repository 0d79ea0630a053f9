//! The load for the chaos and cluster tests: runs of `software-change` with scripts in place of
//! agents, and the checks that their records must pass.
//!
//! Each script first reports to a listener in the test process. That gives evidence of every start,
//! independent of what the target records.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, RwLock, RwLockWriteGuard};

use super::git::Remote;
use super::*;

/// The number of lines that each script logs.
const LINES: usize = 20;

pub struct Workload {
    remote: Remote,
    graph: Value,
    plan: Value,
    address: SocketAddr,
    /// `/TASK/NODE/RANDOM` for each start of a script. In Docker the report passes through the
    /// server, so a script repeats it until it is answered.
    starts: Arc<Mutex<BTreeSet<String>>>,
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
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let script = |node: &str, work: String| {
            let script = format!(
                r#"task=$(sed 's/.*"task":"\([^"]*\)".*/\1/'); IFS=- read -r _ rejections fatal <<< "$task"
                start=$task/{node}/$RANDOM$RANDOM$RANDOM
                until curl -fs --noproxy '' http://{address}/$start; do sleep 0.05; done
                for line in $(seq {LINES}); do echo $line >&2; sleep 0.005; done; {work}"#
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
            address,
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
                    let lines = BufReader::new(&script).lines().map_while(Result::ok);
                    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                    let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else {
                        return;
                    };
                    starts.lock().unwrap().insert(path.into());
                    drop(path.contains("/code/").then(|| gate.read()));
                    let _ = (&script).write_all(b"HTTP/1.0 204 No Content\r\n\r\n");
                });
            }
        });
        workload
    }

    /// Returns the flags that let a target read the repository, and its scripts reach the listener.
    pub fn flags(&self) -> [String; 2] {
        [
            format!("--allow-source-folder={}", self.remote.path("")),
            format!("--allow-host={}", self.address),
        ]
    }

    /// Keeps every code review waiting until the guard is dropped.
    pub fn hold_code_reviews(&self) -> RwLockWriteGuard<'_, ()> {
        self.code_review_gate.write().unwrap()
    }

    /// Counts the starts of `NODE`, or of `TASK NODE`.
    pub fn starts(&self, words: &str) -> usize {
        self.starts
            .lock()
            .unwrap()
            .iter()
            .filter(|path| path.contains(&format!("/{}/", words.replace(' ', "/"))))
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
