//! Deserializes nodes, so that a syntax error names the node that has it. The derived
//! implementation would only point at the end of the graph's `root`.

use std::fmt;

use serde::de::{DeserializeOwned, Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};
use serde_path_to_error::Segment;

use super::{Executable, Node, NonEmpty};

/// The fields that hold nested nodes, apart from `children`.
const NESTING_FIELDS: [&str; 3] = ["body", "branches", "otherwise"];

#[derive(Debug, thiserror::Error)]
enum SyntaxError {
    #[error(transparent)]
    Field(serde_path_to_error::Error<serde_json::Error>),
    #[error("only a verifier has `signals` and `diagnostic`")]
    StepWithSignals,
    #[error("a verifier needs `signals` and `diagnostic`")]
    VerifierWithoutSignals,
    #[error("`kind` must be step, verifier, seq, choice, par, loop, map, succeed or fail")]
    UnknownKind,
}

impl SyntaxError {
    /// Returns the message with the name of the node. A nested node's own message stays in front,
    /// so that it survives if the message of a deep graph is truncated.
    fn in_node(&self, name: &str) -> String {
        if let Self::Field(error) = self
            && let Some(Segment::Map { key }) = error.path().iter().next()
            && NESTING_FIELDS.contains(&key.as_str())
        {
            return format!("{} (at `{}` of `{name}`)", error.inner(), error.path());
        }
        format!("{}{self}", Node::error_prefix(name))
    }
}

impl Node {
    /// Returns the text with which a syntax error in the named node begins.
    pub fn error_prefix(name: &str) -> String {
        format!("in node `{name}`: ")
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let RawNode {
            mut fields,
            children,
        } = deserializer.deserialize_map(RawNodeVisitor)?;
        let kind = fields.remove("kind").unwrap_or_default();
        let kind = kind.as_str().unwrap_or_default();
        let name = fields.get("name").and_then(Value::as_str).map(String::from);
        let mut node = parse_node(kind, fields.into()).map_err(|error| match name {
            Some(name) => D::Error::custom(error.in_node(&name)),
            None => D::Error::custom(error),
        })?;
        if let Self::Seq(seq) = &mut node
            && let Some(children) = children
        {
            seq.children = children;
        }
        Ok(node)
    }
}

fn parse_node(kind: &str, fields: Value) -> Result<Node, SyntaxError> {
    match kind {
        "step" => {
            let step: Executable = parse_fields(fields)?;
            if step.signals.is_some() || step.diagnostic.is_some() {
                return Err(SyntaxError::StepWithSignals);
            }
            Ok(Node::Step(step))
        }
        "verifier" => {
            let verifier: Executable = parse_fields(fields)?;
            if verifier.signals.is_none() || verifier.diagnostic.is_none() {
                return Err(SyntaxError::VerifierWithoutSignals);
            }
            Ok(Node::Verifier(verifier))
        }
        "seq" => parse_fields(fields).map(Node::Seq),
        "choice" => parse_fields(fields).map(Node::Choice),
        "par" => parse_fields(fields).map(Node::Par),
        "loop" => parse_fields(fields).map(Node::Loop),
        "map" => parse_fields(fields).map(Node::Map),
        "succeed" => parse_fields(fields).map(Node::Succeed),
        "fail" => parse_fields(fields).map(Node::Fail),
        _ => Err(SyntaxError::UnknownKind),
    }
}

fn parse_fields<T: DeserializeOwned>(fields: Value) -> Result<T, SyntaxError> {
    serde_path_to_error::deserialize(fields).map_err(SyntaxError::Field)
}

/// A node's fields, buffered until its `kind` is known.
struct RawNode {
    fields: Map<String, Value>,
    /// Buffering `children` would copy most of the graph. They are therefore parsed at once, and
    /// `fields` holds a placeholder for them.
    children: Option<NonEmpty<Node>>,
}

struct RawNodeVisitor;

impl<'de> Visitor<'de> for RawNodeVisitor {
    type Value = RawNode;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a node")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<RawNode, A::Error> {
        let mut fields = Map::new();
        let mut children = None;
        while let Some(key) = entries.next_key::<String>()? {
            let value = if key == "children" {
                children = Some(entries.next_value()?);
                json!([{"kind": "fail", "name": "none", "reason": "none"}])
            } else {
                entries.next_value()?
            };
            fields.insert(key, value);
        }
        Ok(RawNode { fields, children })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error_in_loop_with_body(body: Value) -> String {
        let node = json!({"kind": "loop", "name": "outer", "body": body});
        serde_json::from_value::<Node>(node)
            .unwrap_err()
            .to_string()
    }

    #[test]
    fn an_error_names_the_innermost_node_first() {
        assert_eq!(
            error_in_loop_with_body(json!({"kind": "fail", "name": "inner"})),
            "in node `inner`: missing field `reason` (at `body` of `outer`)"
        );
    }

    #[test]
    fn a_node_without_a_name_is_located_by_its_parent() {
        assert_eq!(
            error_in_loop_with_body(json!({"kind": "fail", "reason": "none"})),
            "missing field `name` (at `body` of `outer`)"
        );
    }
}
