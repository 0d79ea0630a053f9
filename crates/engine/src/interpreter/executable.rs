//! Interprets steps and verifiers: builds a node's input, and applies its answer to the state.

use serde_json::{Value, json};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::graph::{Channel, Executable, InputBinding};
use zeroshot_protocol::text::Name;

use super::scope::{Layer, NodeOutcome, Scope, set_at_path};
use super::visit::{Visit, VisitId};
use super::{EngineError, Frame, NodeState, Traversal};

impl Traversal<'_> {
    pub(super) fn start_visit(
        &mut self,
        node: &Executable,
        scope: &Scope,
    ) -> Result<NodeState, EngineError> {
        let id = VisitId(self.next_id());
        self.transition.started.push(Visit {
            id,
            key: self.visit_key(&node.name),
            input: evaluate_bindings(&node.name, &node.input_bindings, scope)?,
            fork_path: self.fork_path.clone(),
        });
        Ok(NodeState::Waiting(Frame::Visit(id)))
    }
}

/// Builds the value that the bindings of `node` describe. With no bindings, the value is null.
pub fn evaluate_bindings(
    node: &Name,
    bindings: &[InputBinding],
    scope: &Scope,
) -> Result<Value, EngineError> {
    let mut result = Value::Null;
    for binding in bindings {
        let Some(value) = scope.select(&binding.value) else {
            let path = &binding.value.path;
            return Err(EngineError(format!(
                "node `{node}` reads `{path}`, which is absent"
            )));
        };
        set_at_path(&mut result, &binding.target, value);
    }
    Ok(result)
}

/// Returns a layer with the node's outcome and, if the node succeeded, its writes.
pub fn finish_visit(node: &Executable, result: Result<Value, NodeError>, scope: &Scope) -> Layer {
    let mut layer = Layer::default();
    let answer = match result {
        Ok(answer) if node.is_verifier() => answer,
        Ok(output) => json!({"output": output}),
        Err(error) => {
            layer.set_outcome(&node.name, NodeOutcome::Failed(error));
            return layer;
        }
    };
    layer.set_outcome(&node.name, NodeOutcome::Answered(answer));
    for binding in &node.write_bindings {
        let source = &binding.value;
        let channel = match source.channel {
            Channel::Out => "output",
            Channel::Signal => "signals",
            Channel::Diagnostic => "diagnostic",
        };
        // An optional field that the answer leaves out writes nothing.
        if let [NodeOutcome::Answered(answer)] = scope.with_layer(&layer).outcomes(&source.node)
            && let Some(value) = source.path.find(&answer[channel]).cloned()
        {
            layer.write(&binding.target, value);
        }
    }
    layer
}
