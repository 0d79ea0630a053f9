//! Loads a process, which is a graph and its runtime plan, from the user's files. The graph may be
//! in the short form or the full form. Every error and warning points at a line in those files.

mod diagnose;
mod full_graph;

use serde_json::json;
use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::graph::Graph;
use zeroshot_protocol::plan::{Binding, RuntimePlan, UniformPlan};

use crate::check::{self, Admitted};
use crate::document::{Diagnostic, Diagnostics, Document, DocumentError, MAX_DIAGNOSTICS, Pointer};
use crate::short::{self, Compiled, DeliveryMode};

/// The error code for a plan with an invalid key or value.
const PLAN_SYNTAX: &str = "runtime-syntax";

/// Where the runtime plan of a process comes from.
pub enum PlanSource {
    /// A file that binds each node.
    Exact(Document),
    /// A file that gives one agent for all nodes.
    Uniform(Document),
    /// No plan file. The process must be a short file that names its agents.
    Absent,
    /// No plan file, for a process that is checked or drawn but not run. Placeholders are used for
    /// any agents that are missing.
    Placeholders,
}

/// A graph and its plan, together with the files that they came from.
pub struct Process {
    pub graph: Graph,
    pub plan: RuntimePlan,
    /// The environment that a short file has.
    pub environment: Option<Environment>,
    /// Whether the plan has placeholder agents that the user did not name.
    pub has_placeholder_agents: bool,
    file: Document,
    plan_file: Option<Document>,
    /// Present if `file` is in the short form.
    short: Option<Compiled>,
}

/// The content of a plan file.
enum ParsedPlan {
    Exact(RuntimePlan),
    Uniform(UniformPlan),
    None,
}

impl Process {
    /// Loads a process. `delivery_override` replaces the delivery mode of a short file.
    pub fn load(
        file: Document,
        plan_source: PlanSource,
        delivery_override: Option<DeliveryMode>,
    ) -> Result<Self, Diagnostics> {
        let graph_result = read_graph(&file, delivery_override);
        let ((graph, short), parsed_plan) = match (graph_result, read_plan(&plan_source)) {
            (Ok(graph), Ok(plan)) => (graph, plan),
            (Err(errors), Ok(_)) | (Ok(_), Err(errors)) => return Err(errors),
            (Err(mut errors), Err(plan_errors)) => {
                errors.0.extend(plan_errors.0);
                return Err(errors);
            }
        };
        let names_all_agents = || {
            short
                .as_ref()
                .is_some_and(|short| short.bindings.is_complete())
        };
        let needs_placeholders =
            matches!(plan_source, PlanSource::Placeholders) && !names_all_agents();
        let plan = match (&short, parsed_plan) {
            (Some(short), ParsedPlan::Exact(mut plan)) => {
                short.bindings.fill_in(&mut plan);
                Ok(plan)
            }
            (Some(short), ParsedPlan::Uniform(uniform)) => short.bindings.to_plan(Some(&uniform)),
            (Some(short), ParsedPlan::None) => {
                let placeholder = needs_placeholders.then(placeholder_agent);
                short.bindings.to_plan(placeholder.as_ref())
            }
            (None, ParsedPlan::Exact(plan)) => Ok(plan),
            (None, ParsedPlan::Uniform(uniform)) => Ok(uniform.bind(&graph)),
            (None, ParsedPlan::None) if needs_placeholders => Ok(placeholder_plan(&graph)),
            (None, ParsedPlan::None) => {
                let message = "a full graph needs a plan; give `--runtime-config` or \
                               `--uniform-runtime-config`";
                Err(vec![DocumentError::new(
                    &Pointer::root(),
                    "binding-missing",
                    message,
                )])
            }
        };
        let plan = plan.map_err(|errors| diagnose_all(&file, &errors))?;
        let plan_file = match plan_source {
            PlanSource::Exact(file) | PlanSource::Uniform(file) => Some(file),
            PlanSource::Absent | PlanSource::Placeholders => None,
        };
        Ok(Self {
            graph,
            plan,
            environment: short.as_ref().and_then(|short| short.environment.clone()),
            has_placeholder_agents: needs_placeholders,
            file,
            plan_file,
            short,
        })
    }

    /// Loads a process from JSON or YAML text that is either a short file that names its agents, or
    /// `{graph, runtime}`. In the second case, messages have no useful line numbers.
    pub fn from_text(text: &str) -> Result<Self, Diagnostics> {
        let is_json = text.trim_start().starts_with('{');
        let file_name = if is_json { "text.json" } else { "text.yaml" };
        let mut file = Document::parse(file_name, text.into())?;
        if file.value.get("graph").is_none() {
            return Self::load(file, PlanSource::Absent, None);
        }
        let graph = Document::from_value("graph", file.value["graph"].take());
        let plan = Document::from_value("runtime", file.value["runtime"].take());
        Self::load(graph, PlanSource::Exact(plan), None)
    }

    /// Returns true if this process has the graph and the plan, and no other environment.
    pub fn describes(
        &self,
        graph: &Graph,
        plan: &RuntimePlan,
        environment: Option<&Environment>,
    ) -> bool {
        self.graph == *graph
            && self.plan == *plan
            && (self.environment.is_none() || self.environment.as_ref() == environment)
    }

    /// Checks the process without an input, and returns its warnings.
    pub fn check(&self) -> Result<Vec<Diagnostic>, Diagnostics> {
        match check::warnings_without_input(&self.graph, &self.plan) {
            Ok(warnings) => Ok(self.diagnose_warnings(&warnings)),
            Err(errors) => Err(Diagnostics(self.diagnose_errors(&errors.0, None))),
        }
    }

    /// Admits a run of the process with this input, and returns it with the warnings.
    pub fn admit(&self, input: &Document) -> Result<(Admitted, Vec<Diagnostic>), Diagnostics> {
        input.check_as_prose()?;
        match check::admit_with_warnings(self.graph.clone(), self.plan.clone(), input.value.clone())
        {
            Ok((admitted, warnings)) => Ok((admitted, self.diagnose_warnings(&warnings))),
            Err(errors) => Err(Diagnostics(self.diagnose_errors(&errors.0, Some(input)))),
        }
    }
}

/// Reads a file that holds only an environment.
pub fn read_environment(file: &Document) -> Result<Environment, Diagnostics> {
    const SYNTAX: &str = "file-syntax";
    let refuse = |message| file.diagnose(&DocumentError::new(&Pointer::root(), SYNTAX, message));
    if file.value.get("environment").is_some() {
        let message = "this file holds only what is under `environment`; remove that key";
        return Err(refuse(message.to_owned()).into());
    }
    let environment: Environment = file.read(SYNTAX)?;
    environment
        .check()
        .map_err(|error| refuse(error.to_string()))?;
    Ok(environment)
}

/// Reads a full graph, or compiles a short file.
fn read_graph(
    file: &Document,
    delivery_override: Option<DeliveryMode>,
) -> Result<(Graph, Option<Compiled>), Diagnostics> {
    if short::is_short(&file.value) {
        return match short::compile(&file.value, delivery_override) {
            Ok((graph, compiled)) => Ok((graph, Some(compiled))),
            Err(errors) => Err(diagnose_all(file, &errors)),
        };
    }
    if delivery_override.is_some() {
        let message = "a full graph has its delivery written in it; leave the flag out";
        let error = DocumentError::new(&Pointer::root(), "delivery-binding", message);
        return Err(file.diagnose(&error).into());
    }
    Ok((full_graph::read(file)?, None))
}

fn read_plan(source: &PlanSource) -> Result<ParsedPlan, Diagnostics> {
    match source {
        PlanSource::Exact(file) => file.read(PLAN_SYNTAX).map(ParsedPlan::Exact),
        PlanSource::Uniform(file) => file.read(PLAN_SYNTAX).map(ParsedPlan::Uniform),
        PlanSource::Absent | PlanSource::Placeholders => Ok(ParsedPlan::None),
    }
}

/// Turns errors into diagnostics, sorted by their position in the file.
fn diagnose_all(file: &Document, errors: &[DocumentError]) -> Diagnostics {
    let mut diagnostics: Vec<_> = errors
        .iter()
        .take(MAX_DIAGNOSTICS)
        .map(|error| file.diagnose(error))
        .collect();
    diagnostics.sort_by_key(|diagnostic| (diagnostic.line, diagnostic.column));
    // A YAML alias repeats the errors in its anchor, at the anchor's position.
    diagnostics.dedup();
    Diagnostics(diagnostics)
}

fn placeholder_agent() -> UniformPlan {
    let plan = json!({"harness": "claude", "provider": "anthropic", "model": "any"});
    serde_json::from_value(plan).expect("the placeholder is a valid uniform plan")
}

/// Returns a plan of placeholders for a full graph. A node without instructions gets a script,
/// because an agent needs instructions.
fn placeholder_plan(graph: &Graph) -> RuntimePlan {
    let script = json!({"kind": "script", "command": ["true"]});
    let script: Binding =
        serde_json::from_value(script).expect("the placeholder is a valid binding");
    let mut plan = placeholder_agent().bind(graph);
    for node in graph.executables() {
        let is_built_in = node.worker.delivery().is_some()
            || node.worker.is_recheck()
            || node.worker.is_request();
        if node.instructions.is_none() && !is_built_in {
            plan.nodes.insert(node.name.clone(), script.clone());
        }
    }
    plan
}

#[cfg(test)]
mod tests;
