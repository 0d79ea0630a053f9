//! Refuses, before a run starts, what would fail when the run got there.

use zeroshot_git::patterns;
use zeroshot_protocol::graph::{Executable, Graph};
use zeroshot_protocol::plan::{Binding, RuntimePlan};
use zeroshot_protocol::unsupported::Unsupported;

pub fn check_support(
    graph: &Graph,
    plan: &RuntimePlan,
    has_source: bool,
) -> Result<(), Unsupported> {
    for (key, patterns) in [
        ("keepIgnored", &plan.keep_ignored),
        ("deliverIgnored", &plan.deliver_ignored),
    ] {
        if let Err(error) = patterns::matcher(patterns.as_deref().unwrap_or_default()) {
            return Err(Unsupported {
                subject: format!("`{key}`"),
                problem: format!("{error:#}"),
            });
        }
    }
    for node in graph.executables() {
        if let Some(problem) = problem_of(node, plan, has_source) {
            return Err(Unsupported {
                subject: format!("node `{}`", node.name),
                problem,
            });
        }
    }
    Ok(())
}

fn problem_of(node: &Executable, plan: &RuntimePlan, has_source: bool) -> Option<String> {
    if let Some(Binding::Constraints(constraints)) = plan.nodes.get(&node.name) {
        let error = zeroshot_constraints::check_patterns(constraints).err()?;
        return Some(format!("{error:#}"));
    }
    if let Some(Binding::Tests(gate)) = plan.nodes.get(&node.name) {
        return Some(format!("{:#}", patterns::matcher(&gate.files).err()?));
    }
    let lacks_source = node.worker.delivery().is_some() && !has_source;
    lacks_source.then(|| {
        "delivers, and the run has no source; give it one, or use `--delivery none`".into()
    })
}
