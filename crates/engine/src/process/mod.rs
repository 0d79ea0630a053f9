//! A graph and its plan as people give them: in files, short or full, into which every message points.

mod full;

use serde_json::json;
use zeroshot_protocol::graph::Graph;
use zeroshot_protocol::plan::{Binding, RuntimePlan, UniformPlan};
use zeroshot_protocol::script;
use zeroshot_protocol::text::Name;

use crate::check::{self, Admitted, Fault, Faults};
use crate::document::{Diagnostic, Diagnostics, Document, Flaw, Pointer};
use crate::short::{self, Compiled, Mode};

const PLAN_SYNTAX: &str = "runtime-syntax";
const APPROVAL: &str = "requireApproval";
const MAX_DIAGNOSTICS: usize = 100;

pub enum Plan {
    Exact(Document),
    Uniform(Document),
    /// None but what a short file says.
    Absent,
    /// Likewise, with a stand-in for any agent that is missing. It will not be run.
    Unneeded,
}

pub struct Process {
    pub graph: Graph,
    pub plan: RuntimePlan,
    /// Whether the plan has agents that nobody named.
    pub has_stand_ins: bool,
    file: Document,
    plan_file: Option<Document>,
    short: Option<Compiled>,
}

impl Process {
    /// `delivery` replaces that of a short file.
    pub fn load(file: Document, plan: Plan, delivery: Option<Mode>) -> Result<Self, Diagnostics> {
        let (exact, uniform) = match &plan {
            Plan::Exact(plan) => (Some(plan.read::<RuntimePlan>(PLAN_SYNTAX)), None),
            Plan::Uniform(plan) => (None, Some(plan.read::<UniformPlan>(PLAN_SYNTAX))),
            _ => (None, None),
        };
        let ((graph, short), exact, uniform) = match (
            read(&file, delivery),
            exact.transpose(),
            uniform.transpose(),
        ) {
            (Ok(graph), Ok(exact), Ok(uniform)) => (graph, exact, uniform),
            (graph, exact, uniform) => {
                return Err(Diagnostics(
                    [graph.err(), exact.err(), uniform.err()]
                        .into_iter()
                        .flatten()
                        .flat_map(|found| found.0)
                        .collect(),
                ));
            }
        };
        let has_stand_ins = matches!(plan, Plan::Unneeded)
            && short.as_ref().is_none_or(|short| !short.cast.is_whole());
        let bound = match (&short, exact, uniform.or(has_stand_ins.then(stand_in))) {
            (Some(short), Some(mut exact), _) => {
                short.cast.complete(&mut exact);
                exact
            }
            (Some(short), None, uniform) => short
                .cast
                .plan(uniform)
                .map_err(|flaws| explain_all(&file, &flaws))?,
            (None, Some(exact), _) => exact,
            (None, None, Some(uniform)) if has_stand_ins => {
                with_scripts(uniform.bind(&graph), &graph)
            }
            (None, None, Some(uniform)) => uniform.bind(&graph),
            (None, None, None) => {
                let message = "a full graph needs a plan; give `--runtime-config` or `--uniform-runtime-config`";
                return Err(explain_all(&file, &[at_top("binding-missing", message)]));
            }
        };
        let plan_file = match plan {
            Plan::Exact(file) | Plan::Uniform(file) => Some(file),
            _ => None,
        };
        Ok(Self {
            graph,
            plan: bound,
            has_stand_ins,
            file,
            plan_file,
            short,
        })
    }

    /// Of a short file that names its agents, or of `{graph, runtime}`. Messages about those two point into no file of the user's.
    pub fn of_text(text: &str) -> Result<Self, Diagnostics> {
        let mut file = Document::parse(
            if text.trim_start().starts_with('{') {
                "text.json"
            } else {
                "text.yaml"
            },
            text.into(),
        )?;
        if file.value.get("graph").is_none() {
            return Self::load(file, Plan::Absent, None);
        }
        let mut part = |name| Document::of_value(name, file.value[name].take());
        Self::load(part("graph"), Plan::Exact(part("runtime")), None)
    }

    /// Returns the warnings.
    pub fn check(&self) -> Result<Vec<Diagnostic>, Diagnostics> {
        match check::warn_without_input(&self.graph, &self.plan) {
            Ok(warnings) => Ok(self.warn(&warnings)),
            Err(Faults(faults)) => Err(Diagnostics(self.explain(&faults, None))),
        }
    }

    pub fn admit(&self, input: &Document) -> Result<(Admitted, Vec<Diagnostic>), Diagnostics> {
        input.check_as_prose()?;
        match check::admit_and_warn(self.graph.clone(), self.plan.clone(), input.value.clone()) {
            Ok((admitted, warnings)) => Ok((admitted, self.warn(&warnings))),
            Err(Faults(faults)) => Err(Diagnostics(self.explain(&faults, Some(input)))),
        }
    }

    fn warn(&self, warnings: &[Fault]) -> Vec<Diagnostic> {
        self.explain(warnings, None)
            .into_iter()
            .map(Diagnostic::as_warning)
            .collect()
    }

    fn explain(&self, faults: &[Fault], input: Option<&Document>) -> Vec<Diagnostic> {
        let places = if self.short.is_none() && !faults.is_empty() {
            full::places(&self.file.value)
        } else {
            Default::default()
        };
        let explain = |Fault {
                           code,
                           node,
                           message,
                       }: &Fault| {
            let flaw = at_top(code, message);
            let Some(node) = node else {
                let file = match *code {
                    "input-mismatch" => {
                        return input.map_or_else(
                            || self.file.explain(&flaw),
                            |input| explain_input(input, flaw.clone()),
                        );
                    }
                    "approval-invalid" => {
                        let has_it = |file: &&Document| file.value.get(APPROVAL).is_some();
                        let file = self.plan_file.as_ref().filter(has_it).unwrap_or(&self.file);
                        return file.explain(&Flaw {
                            at: Pointer::default().to(APPROVAL),
                            ..flaw
                        });
                    }
                    "binding-extra" | "environment-limit" | "runtime-invalid" | PLAN_SYNTAX => {
                        self.plan_file.as_ref()
                    }
                    _ => None,
                };
                return file.unwrap_or(&self.file).explain(&flaw);
            };
            if let Some(diagnostic) = self.explain_script(node, &flaw) {
                return diagnostic;
            }
            match self.short.as_ref().map(|short| short.origin(node)) {
                Some(Some((step, at))) => self
                    .file
                    .explain(&Flaw {
                        at: at.clone(),
                        ..flaw
                    })
                    .of_node(Some(step.clone())),
                Some(None) => self.file.explain(&Flaw {
                    at: Pointer::default().to("steps"),
                    ..flaw
                }),
                None => {
                    let flaw = Flaw {
                        at: places.get(node.as_str()).cloned().unwrap_or_default(),
                        ..flaw
                    };
                    self.file
                        .explain_within(&flaw, members_at_fault(code))
                        .of_node(Some(node.clone()))
                }
            }
        };
        let mut explained: Vec<_> = faults.iter().map(explain).collect();
        // Several nodes of the graph may come from one step.
        explained.dedup();
        explained
    }

    /// Points at the line of a node's script that admission refused, in the file that has it.
    fn explain_script(&self, node: &Name, flaw: &Flaw) -> Option<Diagnostic> {
        let binding = self
            .plan
            .nodes
            .get(node)
            .filter(|_| flaw.code == check::UNSAFE_SCRIPT)?;
        let is_verifier = self
            .graph
            .executables()
            .find(|it| it.name == *node)?
            .is_verifier();
        let problem = script::check_binding(binding, is_verifier).err()?;
        let has_node = |plan: &&Document| !plan.value["nodes"][node.as_str()].is_null();
        let (file, name, at) = match self.plan_file.as_ref().filter(has_node) {
            Some(plan) => (plan, node, Pointer::default().to("nodes").to(node)),
            None => {
                let (step, at) = self.short.as_ref()?.origin(node)?;
                (&self.file, step, at.parent())
            }
        };
        Some(
            file.explain_script(&Flaw { at, ..flaw.clone() }, &problem)
                .of_node(Some(name.clone())),
        )
    }
}

fn read(file: &Document, delivery: Option<Mode>) -> Result<(Graph, Option<Compiled>), Diagnostics> {
    if short::is_short(&file.value) {
        let (graph, short) =
            short::compile(&file.value, delivery).map_err(|flaws| explain_all(file, &flaws))?;
        return Ok((graph, Some(short)));
    }
    if delivery.is_some() {
        let message = "a full graph has its delivery written in it; leave the flag out";
        return Err(explain_all(file, &[at_top("delivery-binding", message)]));
    }
    Ok((full::read(file)?, None))
}

/// The members of a node in which a fault of this kind lies, the likeliest first.
fn members_at_fault(code: &str) -> &'static [&'static str] {
    match code {
        "attempts" => &["attempts"],
        "ceiling" => &["maxItems", "maxIterations", "name"],
        "dead-branch" | "not-exhaustive" => &["branches"],
        "dropped-write" => &["writeBindings"],
        "group-state" => &["state"],
        "loop-exit" => &["until"],
        "loop-input" => &["maxIterationsInput"],
        "promotion" => &["promotedStatePaths"],
        "quorum-count" => &["join"],
        "unbound-field" | "payload-root" => &["input", "output"],
        "unread-verdict" => &["signals"],
        "worker-reuse" | "delivery-binding" => &["worker"],
        "guard-count" | "guard-labels" | "guard-selector" => &["until", "join", "branches"],
        "not-dominated" | "type-mismatch" | "undefined-read" | "unknown-path"
        | "item-outside-map" | "write-conflict" => &[
            "until",
            "join",
            "over",
            "branches",
            "inputBindings",
            "bindings",
            "writeBindings",
        ],
        _ => &["name"],
    }
}

/// The message has the path, as in `at $.files[2]: `.
fn explain_input(input: &Document, flaw: Flaw) -> Diagnostic {
    let path = flaw
        .message
        .split_once(" at $")
        .and_then(|(_, rest)| rest.split_once(": "))
        .map_or("", |(path, _)| path);
    let steps = path.split(['.', '[', ']']).filter(|step| !step.is_empty());
    input.explain(&Flaw {
        at: steps.fold(Pointer::default(), |at, step| at.to(step)),
        ..flaw.clone()
    })
}

fn explain_all(file: &Document, flaws: &[Flaw]) -> Diagnostics {
    let mut explained: Vec<_> = flaws
        .iter()
        .take(MAX_DIAGNOSTICS)
        .map(|flaw| file.explain(flaw))
        .collect();
    explained.sort_by_key(|diagnostic| (diagnostic.line, diagnostic.column));
    // What an alias repeats, it repeats with its faults.
    explained.dedup();
    Diagnostics(explained)
}

fn at_top(code: &'static str, message: &str) -> Flaw {
    Flaw {
        at: Pointer::default(),
        code,
        message: message.into(),
    }
}

fn stand_in() -> UniformPlan {
    serde_json::from_value(json!({"harness": "claude", "provider": "anthropic", "model": "any"}))
        .expect("it is a plan")
}

/// Only a script can do without instructions.
fn with_scripts(mut plan: RuntimePlan, graph: &Graph) -> RuntimePlan {
    let script: Binding = serde_json::from_value(json!({"kind": "script", "command": ["true"]}))
        .expect("it is a binding");
    let scripts = graph
        .executables()
        .filter(|node| node.instructions.is_none())
        .filter(|node| node.worker.delivery().is_none() && !node.worker.is_recheck());
    plan.nodes
        .extend(scripts.map(|node| (node.name.clone(), script.clone())));
    plan
}

#[cfg(test)]
mod tests;
