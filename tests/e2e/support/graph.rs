//! Builders for small graphs, and for the submissions that carry them.

use super::*;

/// A node's definition in the graph, and its binding in the runtime plan.
#[derive(Clone)]
pub struct Node {
    pub graph: Value,
    pub binding: Value,
}

/// Returns the type of a record with one required string field.
pub fn string_record(name: &str) -> Value {
    json!({"kind": "record", "fields": {name: {"type": {"kind": "string"}, "required": true}}})
}

fn find_node<'a>(graph: &'a Value, worker: &str) -> Option<&'a Value> {
    match graph {
        _ if graph["name"] == worker && graph.get("worker").is_some() => Some(graph),
        Value::Object(fields) => fields.values().find_map(|inner| find_node(inner, worker)),
        _ => graph
            .as_array()?
            .iter()
            .find_map(|inner| find_node(inner, worker)),
    }
}

impl Node {
    /// Returns a step that runs a shell script.
    pub fn step(name: &str, script: &str) -> Self {
        let graph = json!({
            "kind": "step",
            "name": name,
            "worker": format!("test.{name}@1"),
            "attempts": 1,
            "input": {"kind": "null"},
            "output": {"kind": "null"},
            "inputBindings": [],
            "writeBindings": [],
        });
        Self {
            graph,
            binding: json!({"kind": "script", "command": ["sh", "-ec", script]}),
        }
    }

    /// Returns a verifier that accepts if the script succeeds, and crashes otherwise.
    pub fn verifier(name: &str, script: &str) -> Self {
        let answer =
            json!({"output": null, "signals": {"verdict": "accepted"}, "diagnostic": null});
        Self::step(name, &format!("{script}\necho '{answer}'"))
            .with("kind", json!("verifier"))
            .with("signals", json!({"verdict": ["accepted", "rejected"]}))
            .with("diagnostic", json!({"kind": "null"}))
    }

    /// Returns a step that logs `ready`, and then sleeps for longer than any test lasts.
    pub fn idle(name: &str) -> Self {
        Self::step(name, "echo ready >&2; sleep 600")
    }

    /// Returns a step, `work`, that runs `before`, logs `ready`, waits for `Target::open_gate`, and
    /// then runs `after`.
    pub fn gated(before: &str, after: &str) -> Self {
        Self::step(
            "work",
            &format!("{before}; mkfifo gate; echo ready >&2; cat gate >&2; rm gate; {after}"),
        )
    }

    /// Returns a step that logs the variable `name` of the connection `key`. It logs the value in
    /// upper case, so that redaction does not hide it from the test.
    pub fn printing_secret(key: &str, name: &str) -> Self {
        Self::step("work", &format!("echo \"${name}\" | tr a-z A-Z >&2"))
            .with_connections(json!({key: [name]}))
    }

    /// Returns the delivery node of `software-change --push`, without its inputs. It cannot ask for
    /// a repair, since it is in no loop.
    pub fn push() -> Self {
        let template = target::zeroshot()
            .args(["template", "show", "software-change", "--push"])
            .json();
        let mut graph = find_node(&template, "deliver").unwrap().clone();
        graph["input"] = json!({"kind": "null"});
        graph["inputBindings"] = json!([]);
        graph["writeBindings"] = json!([]);
        graph["signals"]["delivery"] = json!(["pushed"]);
        graph["output"]["fields"]["outcome"]["type"]["values"] = json!(["pushed"]);
        Self {
            graph,
            binding: json!({"kind": "git_delivery"}),
        }
    }

    /// Sets a field of the node's definition.
    pub fn with(mut self, field: &str, value: Value) -> Self {
        self.graph[field] = value;
        self
    }

    pub fn in_workspace(mut self, mode: &str) -> Self {
        self.binding["workspace"] = mode.into();
        self
    }

    /// Declares the connections and variables that the node receives.
    pub fn with_connections(mut self, connections: Value) -> Self {
        self.binding["connections"] = connections;
        self
    }

    /// Makes an agent execute the node in place of its script.
    pub fn by_agent(self, harness: &str, provider: &str, instructions: &str) -> Self {
        let model = if harness == "claude" {
            "claude-sonnet-4-6"
        } else {
            "gpt-5.5"
        };
        let lane = json!({"harness": harness, "provider": provider});
        let binding = json!({"kind": "agent", "model": model, "effort": "high", "lane": lane});
        Self {
            binding,
            ..self.with("instructions", json!(instructions))
        }
    }

    /// Sets a field of the node's binding.
    pub fn with_binding(mut self, field: &str, value: Value) -> Self {
        self.binding[field] = value;
        self
    }
}

/// The params of `run/submit`.
#[derive(Clone)]
pub struct Run(pub Value);

impl Run {
    /// Returns a run that executes the nodes in order. The first error fails the run with the
    /// reason `NAME_failed`.
    pub fn of(nodes: impl IntoIterator<Item = Node>) -> Self {
        let state = json!({"kind": "record", "fields": {}});
        let mut children = Vec::new();
        let mut bindings = json!({});
        for Node { graph, binding } in nodes {
            let name = graph["name"].as_str().unwrap().to_owned();
            let labels = ["crash", "malformed", "refusal", "timeout"];
            let failed =
                json!({"kind": "in", "value": {"name": name, "source": "error"}, "labels": labels});
            let fail = json!({
                "kind": "fail",
                "name": format!("{name}_failed"),
                "reason": format!("{name}_failed"),
            });
            children.push((graph, json!([{"when": failed, "node": fail}])));
            bindings[name] = binding;
        }
        let done =
            json!({"kind": "succeed", "name": "done", "output": {"kind": "null"}, "bindings": []});
        let root = children
            .into_iter()
            .enumerate()
            .rfold(done, |rest, (index, (node, arms))| {
                let check = json!({
                    "kind": "choice",
                    "name": format!("check{index}"),
                    "state": state,
                    "promotedStatePaths": [],
                    "branches": arms,
                    "otherwise": rest,
                });
                json!({
                    "kind": "seq",
                    "name": format!("from{index}"),
                    "state": state,
                    "promotedStatePaths": [],
                    "children": [node, check],
                })
            });
        Self(json!({"submission": {
            "title": "test",
            "submissionKey": uuid::Uuid::new_v4(),
            "initialInput": {},
            "runtime": {
                "harness": "claude",
                "provider": "anthropic",
                "size": "small",
                "nodes": bindings,
            },
            "graph": {
                "profile": "openengine.graph.full/v1", "initialInput": state, "root": root,
                "policy": {"policy": "policy.native-v2@1", "default": "deny"},
            },
        }}))
    }

    /// Returns a run of a short file, which the CLI expands. `nodes` overrides bindings in the
    /// runtime plan. The run's input is a task.
    pub fn short(text: impl ToString, nodes: Value) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let plan =
            json!({"harness": "claude", "provider": "gateway", "size": "small", "nodes": nodes});
        std::fs::write(directory.path().join("short.yaml"), text.to_string()).unwrap();
        std::fs::write(directory.path().join("plan.json"), plan.to_string()).unwrap();
        let expand = [
            "graph",
            "expand",
            "short.yaml",
            "--runtime-config",
            "plan.json",
        ];
        let mut expanded = target::zeroshot()
            .args(expand)
            .current_dir(&directory)
            .json();
        let run = Self::of([]).with("initialInput", json!({"task": "Greet by name."}));
        run.with("graph", expanded["graph"].take())
            .with("runtime", expanded["runtime"].take())
    }

    /// Returns a run of `examples/review-loop`, whose first attempt is rejected.
    pub fn example() -> Self {
        let files = [
            ("graph", "graph"),
            ("runtime", "runtime"),
            ("input", "initialInput"),
        ];
        files.into_iter().fold(Self::of([]), |run, (name, field)| {
            let file = project_root().join(format!("examples/review-loop/{name}.json"));
            run.with(
                field,
                serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap(),
            )
        })
    }

    /// Returns a run with one script step, `work`.
    pub fn script(script: &str) -> Self {
        Self::of([Node::step("work", script)])
    }

    /// Sets a field of `submission`, which holds no secrets.
    pub fn with(mut self, field: &str, value: Value) -> Self {
        self.0["submission"][field] = value;
        self
    }

    /// Sets a param beside `submission`, such as `connections`.
    pub fn with_param(mut self, field: &str, value: Value) -> Self {
        self.0[field] = value;
        self
    }

    pub fn preferring_sent_secrets(self) -> Self {
        self.with_param("preferSentSecrets", json!(true))
    }

    /// Returns the params of `profile/set` that store this run as a profile of the team.
    pub fn as_profile(&self, name: &str) -> Value {
        let submission = &self.0["submission"];
        json!({
            "name": name,
            "scope": "org",
            "graph": submission["graph"],
            "runtime": submission["runtime"],
            "environment": submission["environment"],
        })
    }

    /// Writes the graph, plan and input into `directory`, and returns the arguments of a `zeroshot
    /// run` that uses them.
    pub fn arguments(&self, directory: &Path) -> Vec<String> {
        let files = [
            ("graph", "graph"),
            ("runtime-config", "runtime"),
            ("input", "initialInput"),
        ];
        let flags = files.into_iter().flat_map(|(flag, field)| {
            let file = directory.join(format!("{flag}.json"));
            std::fs::write(&file, self.0["submission"][field].to_string()).unwrap();
            [format!("--{flag}"), file.display().to_string()]
        });
        ["run", "--title", "test"]
            .map(String::from)
            .into_iter()
            .chain(flags)
            .collect()
    }
}

/// Returns the params of `profile/run` for the team's profile `name`.
pub fn profile_run(name: &str) -> Value {
    let key = uuid::Uuid::new_v4();
    json!({
        "profile": {"scope": "org", "name": name},
        "title": "test",
        "initialInput": {},
        "submissionKey": key,
    })
}
