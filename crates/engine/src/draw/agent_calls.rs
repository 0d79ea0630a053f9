//! Computes an upper bound on the number of agent calls in a run.

use serde_json::Value;
use zeroshot_protocol::graph::{Graph, Node};
use zeroshot_protocol::plan::{Binding, RuntimePlan};

/// Returns the most times that one run can start an agent, including retries after a crash.
pub fn max_agent_calls(graph: &Graph, plan: &RuntimePlan, input: &Value) -> u64 {
    count_calls(&graph.root, plan, input).on_any_route()
}

/// The most agent calls on the routes through a node. A field is `None` if there is no such route.
#[derive(Clone, Copy, Default)]
struct MaxCalls {
    /// The maximum over the routes that continue after the node.
    continuing: Option<u64>,
    /// The maximum over the routes that end the run inside the node.
    ending: Option<u64>,
}

impl MaxCalls {
    fn continuing(calls: u64) -> Self {
        Self {
            continuing: Some(calls),
            ending: None,
        }
    }

    fn on_any_route(self) -> u64 {
        self.continuing.max(self.ending).unwrap_or(0)
    }

    fn followed_by(self, next: Self) -> Self {
        let plus_own = |calls: Option<u64>| Some(self.continuing?.saturating_add(calls?));
        Self {
            continuing: plus_own(next.continuing),
            ending: self.ending.max(plus_own(next.ending)),
        }
    }

    fn or(self, alternative: Self) -> Self {
        Self {
            continuing: self.continuing.max(alternative.continuing),
            ending: self.ending.max(alternative.ending),
        }
    }
}

fn count_calls(node: &Node, plan: &RuntimePlan, input: &Value) -> MaxCalls {
    let children = node
        .children()
        .into_iter()
        .map(|child| count_calls(child, plan, input));
    match node {
        Node::Step(node) | Node::Verifier(node) => {
            let binding = plan.nodes.get(&node.name);
            let is_agent = matches!(binding, Some(Binding::Agent(_))) && !node.worker.is_recheck();
            MaxCalls::continuing(if is_agent { node.attempts.get() } else { 0 })
        }
        Node::Succeed(_) | Node::Fail(_) => MaxCalls {
            continuing: None,
            ending: Some(0),
        },
        Node::Seq(_) => children.fold(MaxCalls::continuing(0), MaxCalls::followed_by),
        Node::Choice(_) => children.fold(MaxCalls::default(), MaxCalls::or),
        Node::Par(_) => MaxCalls::continuing(
            children
                .map(MaxCalls::on_any_route)
                .fold(0, u64::saturating_add),
        ),
        Node::Loop(loop_node) => {
            let body = count_calls(&loop_node.body, plan, input);
            let earlier_iterations = loop_node.iteration_limit(input) - 1;
            let earlier_calls = body
                .continuing
                .unwrap_or(0)
                .saturating_mul(earlier_iterations);
            MaxCalls::continuing(earlier_calls).followed_by(body)
        }
        Node::Map(map) => {
            let body = count_calls(&map.body, plan, input);
            let total = body.on_any_route().saturating_mul(map.max_items.get());
            MaxCalls {
                continuing: Some(total),
                ending: body.ending.map(|_| total),
            }
        }
    }
}
