//! Small graphs of script nodes, and the submissions that carry them.

use super::*;

#[derive(Clone)]
pub struct Node {
    pub graph: Value,
    pub binding: Value,
}

pub fn string_record(name: &str) -> Value {
    json!({"kind": "record", "fields": {name: {"type": {"kind": "string"}, "required": true}}})
}

fn find<'a>(graph: &'a Value, worker: &str) -> Option<&'a Value> {
    match graph {
        _ if graph["name"] == worker && graph.get("worker").is_some() => Some(graph),
        Value::Object(members) => members.values().find_map(|inner| find(inner, worker)),
        _ => graph
            .as_array()?
            .iter()
            .find_map(|inner| find(inner, worker)),
    }
}

impl Node {
    pub fn step(name: &str, script: &str) -> Self {
        let graph = json!({
            "kind": "step", "name": name, "worker": format!("test.{name}@1"), "attempts": 1,
            "input": {"kind": "null"}, "output": {"kind": "null"}, "inputBindings": [], "writeBindings": [],
        });
        Self {
            graph,
            binding: json!({"kind": "script", "command": ["sh", "-ec", script]}),
        }
    }

    /// A verifier that accepts if the script succeeds, and otherwise crashes.
    pub fn verifier(name: &str, script: &str) -> Self {
        let answer =
            json!({"output": null, "signals": {"verdict": "accepted"}, "diagnostic": null});
        Self::step(name, &format!("{script}\necho '{answer}'"))
            .with("kind", json!("verifier"))
            .with("signals", json!({"verdict": ["accepted", "rejected"]}))
            .with("diagnostic", json!({"kind": "null"}))
    }

    /// A step that says `ready`, and then does nothing for longer than any test lasts.
    pub fn idle(name: &str) -> Self {
        Self::step(name, "echo ready >&2; sleep 600")
    }

    /// A step that says `ready` between two scripts, and waits there for `Target::open_gate`.
    pub fn gated(before: &str, after: &str) -> Self {
        Self::step(
            "work",
            &format!("{before}; mkfifo gate; echo ready >&2; cat gate >&2; rm gate; {after}"),
        )
    }

    /// A step that is given the variable `name` of the connection `key`, and logs it in capitals, which
    /// gets past the masking.
    pub fn revealing(key: &str, name: &str) -> Self {
        Self::step("work", &format!("echo \"${name}\" | tr a-z A-Z >&2"))
            .declaring(json!({key: [name]}))
    }

    pub fn push() -> Self {
        let template = target::zeroshot()
            .args(["template", "show", "software-change", "--push"])
            .json();
        let mut graph = find(&template, "deliver").unwrap().clone();
        (
            graph["input"],
            graph["inputBindings"],
            graph["writeBindings"],
        ) = (json!({"kind": "null"}), json!([]), json!([]));
        Self {
            graph,
            binding: json!({"kind": "git_delivery"}),
        }
    }

    pub fn with(mut self, member: &str, value: Value) -> Self {
        self.graph[member] = value;
        self
    }

    pub fn in_workspace(mut self, mode: &str) -> Self {
        self.binding["workspace"] = mode.into();
        self
    }

    pub fn declaring(mut self, connections: Value) -> Self {
        self.binding["connections"] = connections;
        self
    }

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

    /// Sets a member of its binding.
    pub fn bound(mut self, member: &str, value: Value) -> Self {
        self.binding[member] = value;
        self
    }
}

/// The params of `run/submit`.
#[derive(Clone)]
pub struct Run(pub Value);

impl Run {
    /// Runs the nodes in order. The first error fails the run with `NAME_failed`.
    pub fn of(nodes: impl IntoIterator<Item = Node>) -> Self {
        let state = json!({"kind": "record", "fields": {}});
        let (mut children, mut bindings) = (Vec::new(), json!({}));
        for Node { graph, binding } in nodes {
            let name = graph["name"].as_str().unwrap().to_owned();
            let labels = ["crash", "malformed", "refusal", "timeout"];
            let failed =
                json!({"kind": "in", "value": {"name": name, "source": "error"}, "labels": labels});
            let fail = json!({"kind": "fail", "name": format!("{name}_failed"), "reason": format!("{name}_failed")});
            children.push((graph, json!([{"when": failed, "node": fail}])));
            bindings[name] = binding;
        }
        let done =
            json!({"kind": "succeed", "name": "done", "output": {"kind": "null"}, "bindings": []});
        let root = children.into_iter().enumerate().rfold(done, |rest, (index, (node, arms))| {
            let check = json!({
                "kind": "choice", "name": format!("check{index}"), "state": state, "promotedStatePaths": [],
                "branches": arms, "otherwise": rest,
            });
            json!({
                "kind": "seq", "name": format!("from{index}"), "state": state, "promotedStatePaths": [],
                "children": [node, check],
            })
        });
        Self(json!({"submission": {
            "title": "test",
            "submissionKey": uuid::Uuid::new_v4(),
            "initialInput": {},
            "runtime": {"harness": "claude", "provider": "anthropic", "size": "small", "nodes": bindings},
            "graph": {
                "profile": "openengine.graph.full/v1", "initialInput": state, "root": root,
                "policy": {"policy": "policy.native-v2@1", "default": "deny"},
            },
        }}))
    }

    /// What the CLI makes of a short file, with an exact plan's `nodes`, and a task for input.
    pub fn short(text: impl ToString, nodes: Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let plan =
            json!({"harness": "claude", "provider": "gateway", "size": "small", "nodes": nodes});
        std::fs::write(folder.path().join("short.yaml"), text.to_string()).unwrap();
        std::fs::write(folder.path().join("plan.json"), plan.to_string()).unwrap();
        let expand = [
            "graph",
            "expand",
            "short.yaml",
            "--runtime-config",
            "plan.json",
        ];
        let mut both = target::zeroshot().args(expand).current_dir(&folder).json();
        let run = Self::of([]).with("initialInput", json!({"task": "Greet by name."}));
        run.with("graph", both["graph"].take())
            .with("runtime", both["runtime"].take())
    }

    /// `examples/review-loop`, whose first try is rejected.
    pub fn example() -> Self {
        let files = [
            ("graph", "graph"),
            ("runtime", "runtime"),
            ("input", "initialInput"),
        ];
        files.into_iter().fold(Self::of([]), |run, (name, member)| {
            let file = project().join(format!("examples/review-loop/{name}.json"));
            run.with(
                member,
                serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap(),
            )
        })
    }

    pub fn script(script: &str) -> Self {
        Self::of([Node::step("work", script)])
    }

    /// Sets a member of the submission's public part.
    pub fn with(mut self, member: &str, value: Value) -> Self {
        self.0["submission"][member] = value;
        self
    }

    /// Sets a member beside it, such as `connections`.
    pub fn sending(mut self, member: &str, value: Value) -> Self {
        self.0[member] = value;
        self
    }

    pub fn preferring_sent_secrets(self) -> Self {
        self.sending("preferSentSecrets", json!(true))
    }

    /// The params of `profile/set`, for the team.
    pub fn as_profile(&self, name: &str) -> Value {
        let own = &self.0["submission"];
        json!({"name": name, "scope": "org", "graph": own["graph"], "runtime": own["runtime"], "environment": own["environment"]})
    }

    /// Writes the three files into `folder`, and returns the arguments of `run` that name them.
    pub fn arguments(&self, folder: &Path) -> Vec<String> {
        let files = [
            ("graph", "graph"),
            ("runtime-config", "runtime"),
            ("input", "initialInput"),
        ];
        let flags = files.into_iter().flat_map(|(flag, member)| {
            let file = folder.join(format!("{flag}.json"));
            std::fs::write(&file, self.0["submission"][member].to_string()).unwrap();
            [format!("--{flag}"), file.display().to_string()]
        });
        ["run", "--title", "test"]
            .map(String::from)
            .into_iter()
            .chain(flags)
            .collect()
    }
}

/// The params of `profile/run`, for one of the team's.
pub fn profile_run(name: &str) -> Value {
    let key = uuid::Uuid::new_v4();
    json!({"profile": {"scope": "org", "name": name}, "title": "test", "initialInput": {}, "submissionKey": key})
}
