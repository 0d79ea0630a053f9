//! Steps and verifiers: building the input, and applying the answer.

use serde_json::{Value, json};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::graph::{Channel, Executable, InputBinding};
use zeroshot_protocol::text::Name;

use super::scope::{Layer, Mark, Scope, set};
use super::{Fault, Flow, Frame, Visit, VisitId, Walk};

impl Walk<'_> {
    pub(super) fn start_visit(&mut self, node: &Executable, scope: &Scope) -> Result<Flow, Fault> {
        let id = VisitId(self.next_serial());
        self.advance.started.push(Visit {
            id,
            place: self.place(&node.name),
            input: bind(&node.name, &node.input_bindings, scope)?,
            route: self.route.clone(),
        });
        Ok(Flow::Waiting(Frame::Visit(id)))
    }
}

/// The value that the bindings describe; null if there are none.
pub fn bind(node: &Name, bindings: &[InputBinding], scope: &Scope) -> Result<Value, Fault> {
    let mut bound = Value::Null;
    for InputBinding { target, value } in bindings {
        let absent = || {
            Fault(format!(
                "node `{node}` reads `{}`, which is absent",
                value.path
            ))
        };
        set(&mut bound, target, scope.select(value).ok_or_else(absent)?);
    }
    Ok(bound)
}

/// The node's mark and, if it succeeded, its writes.
pub fn finish(node: &Executable, result: Result<Value, NodeError>, scope: &Scope) -> Layer {
    let mut layer = Layer::default();
    let mark = match result {
        Ok(answer) if node.is_verifier() => Mark::Answered(answer),
        Ok(output) => Mark::Answered(json!({"output": output})),
        Err(error) => {
            layer.mark(&node.name, Mark::Failed(error));
            return layer;
        }
    };
    layer.mark(&node.name, mark);
    for binding in &node.write_bindings {
        let source = &binding.value;
        let channel = match source.channel {
            Channel::Out => "output",
            Channel::Signal => "signals",
            Channel::Diagnostic => "diagnostic",
        };
        // An optional field that the answer leaves out writes nothing.
        if let [Mark::Answered(answer)] = scope.with(&layer).marks(&source.node)
            && let Some(value) = source.path.find(&answer[channel]).cloned()
        {
            layer.write(&binding.target, value);
        }
    }
    layer
}
