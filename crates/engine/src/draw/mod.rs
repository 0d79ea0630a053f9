//! Pictures of a graph, and the most that a run of it can cost.

mod mermaid;
mod outline;
mod sketch;

pub use mermaid::mermaid;
pub use outline::outline;
use serde_json::Value;
pub use sketch::sketch;
use zeroshot_protocol::graph::{
    Control, ControlSource, Delivery, Executable, Graph, Guard, Join, Labels, Node, Par,
};
use zeroshot_protocol::plan::{Binding, RuntimePlan};
use zeroshot_protocol::text::single_line;

use crate::check::ERRORS;
use crate::short::NO_ITEMS;

/// What there is to draw.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub graph: &'a Graph,
    pub plan: &'a RuntimePlan,
    /// False if the plan's agents are stand-ins.
    pub names_agents: bool,
}

/// The most calls on any way through a node that goes on, and on any that ends the run there.
#[derive(Clone, Copy, Default)]
struct Calls {
    going_on: Option<u64>,
    ending: Option<u64>,
}

/// How often agents can be started in one run, second attempts included.
pub fn most_agent_calls(graph: &Graph, plan: &RuntimePlan, input: &Value) -> u64 {
    calls(&graph.root, plan, input).most()
}

fn calls(node: &Node, plan: &RuntimePlan, input: &Value) -> Calls {
    let inner = || {
        node.children()
            .into_iter()
            .map(|child| calls(child, plan, input))
    };
    let going_on = |count| Calls {
        going_on: Some(count),
        ending: None,
    };
    match node {
        Node::Step(work) | Node::Verifier(work) => {
            let is_agent = matches!(plan.nodes.get(&work.name), Some(Binding::Agent(_)))
                && !work.worker.is_recheck();
            going_on(if is_agent { work.attempts.get() } else { 0 })
        }
        Node::Succeed(_) | Node::Fail(_) => Calls {
            going_on: None,
            ending: Some(0),
        },
        Node::Seq(_) => inner().fold(going_on(0), Calls::then),
        Node::Choice(_) => inner().fold(Calls::default(), |most, arm| Calls {
            going_on: most.going_on.max(arm.going_on),
            ending: most.ending.max(arm.ending),
        }),
        Node::Par(_) => going_on(inner().map(Calls::most).fold(0, u64::saturating_add)),
        Node::Loop(repeat) => {
            let body = calls(&repeat.body, plan, input);
            going_on(
                body.going_on
                    .unwrap_or(0)
                    .saturating_mul(repeat.bound(input) - 1),
            )
            .then(body)
        }
        Node::Map(map) => {
            let body = calls(&map.body, plan, input);
            let all = body.most().saturating_mul(map.max_items.get());
            Calls {
                going_on: Some(all),
                ending: body.ending.map(|_| all),
            }
        }
    }
}

impl Calls {
    fn most(self) -> u64 {
        self.going_on.max(self.ending).unwrap_or(0)
    }

    fn then(self, next: Self) -> Self {
        let after = |count: Option<u64>| Some(self.going_on?.saturating_add(count?));
        Self {
            going_on: after(next.going_on),
            ending: self.ending.max(after(next.ending)),
        }
    }
}

impl Subject<'_> {
    /// What kind of work it is, and who does it.
    fn caption(&self, work: &Executable) -> String {
        let kind = match (&work.signals, work.worker.delivery()) {
            (_, Some(delivery)) => return format!("delivery, {}", words_for(delivery)),
            _ if work.worker.is_recheck() => return "check, the reviewers' commands".into(),
            (None, _) => "step",
            (Some(signals), _) if signals.contains_key("verdict") => "check",
            _ => "reads only",
        };
        match self.plan.nodes.get(&work.name) {
            Some(Binding::Agent(agent)) if self.names_agents => {
                format!(
                    "{kind}, {} {}",
                    self.plan.lane_of(agent).harness,
                    single_line(agent.model.as_str(), 40)
                )
            }
            Some(Binding::Script {
                command,
                gate: true,
                ..
            }) if command[0].as_str() == "bash" => {
                format!(
                    "{kind}, $ {}",
                    single_line(command[command.len() - 1].as_str(), 40)
                )
            }
            Some(Binding::Constraints(_)) => format!("{kind}, constraints"),
            Some(Binding::Script { .. }) => format!("{kind}, script"),
            _ => format!("{kind}, agent"),
        }
    }
}

fn words_for(delivery: Delivery) -> &'static str {
    match delivery {
        Delivery::Push => "push",
        Delivery::PullRequest(_) => "pull request",
        Delivery::Merge(_) => "merge",
        Delivery::Comment => "comment",
    }
}

/// Whether it is the short form's way to do nothing.
fn is_nothing(node: &Node) -> bool {
    matches!(node, Node::Map(map) if map.over.path[0].as_str() == NO_ITEMS)
}

fn join_in_words(par: &Par) -> String {
    match &par.join {
        Join::All {} => "all".into(),
        Join::Any {} => "any one".into(),
        Join::Quorum { count } => format!("any {}", count.get()),
        Join::First { when } => format!("the first for which {}", in_words(when)),
    }
}

fn in_words(guard: &Guard) -> String {
    let list = |guards: &[Guard], word: &str| {
        let part = |guard: &Guard| match guard {
            Guard::All { .. } | Guard::Any { .. } => format!("({})", in_words(guard)),
            _ => in_words(guard),
        };
        guards.iter().map(part).collect::<Vec<_>>().join(word)
    };
    match guard {
        Guard::In { value, labels } => format!("{} {}", value.name, outcome(value, labels)),
        Guard::All { guards } => list(guards, " and "),
        Guard::Any { guards } => list(guards, " or "),
        Guard::Not { guard } => format!("not ({})", in_words(guard)),
        Guard::KOfN {
            count,
            values,
            labels,
        } => {
            let names: Vec<_> = values.iter().map(|control| control.name.as_str()).collect();
            format!(
                "{} of {} {}",
                count.get(),
                names.join(", "),
                outcome(&values[0], labels)
            )
        }
        Guard::KOfMap {
            count,
            value,
            labels,
        } => {
            format!(
                "{} {} for {} or more items",
                value.name,
                outcome(value, labels),
                count.get()
            )
        }
    }
}

fn outcome(control: &Control, labels: &Labels) -> String {
    match control.source {
        ControlSource::Error if labels.len() == ERRORS.len() => "has an error".into(),
        ControlSource::Group if labels.len() == 2 => "has ended".into(),
        ControlSource::Group if labels.contains("quorum_unreachable") => "cannot join".into(),
        ControlSource::Signal => format!("says {}", labels.to_string().replace(" | ", "/")),
        _ => format!("ends as {}", labels.to_string().replace(" | ", "/")),
    }
}

#[cfg(test)]
mod tests;
