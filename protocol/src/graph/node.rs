//! The nine kinds of node, and the bindings that move data between them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Count, Guard, Instructions, Labels, NonEmpty, Path, Reference, Type};
use crate::text::Name;

/// One node of a graph. Its `name` is unique in the whole graph.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Node {
    /// Does work, and may change the workspace.
    Step(Executable),
    /// Judges the work, and answers with signals and a diagnostic.
    Verifier(Executable),
    /// Runs its children one after another.
    Seq(Seq),
    /// Runs the first branch whose guard holds, or else `otherwise`.
    Choice(Choice),
    /// Runs its branches at the same time.
    Par(Par),
    /// Repeats its body.
    Loop(Loop),
    /// Runs its body once for each item of a list.
    Map(Map),
    /// Ends the run with an output.
    Succeed(Succeed),
    /// Ends the run with a reason for its failure.
    Fail(Fail),
}

/// A step or a verifier. A verifier has both `signals` and `diagnostic`, and a step has neither.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Executable {
    pub name: Name,
    pub worker: Reference,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<Instructions>,
    pub input: Type,
    pub output: Type,
    pub input_bindings: Vec<InputBinding>,
    pub write_bindings: Vec<WriteBinding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<Count>,
    pub attempts: Count,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signals: Option<BTreeMap<Name, Labels>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diagnostic: Option<Type>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Seq {
    pub name: Name,
    pub state: Type,
    pub children: NonEmpty<Node>,
    pub promoted_state_paths: Vec<Path>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Choice {
    pub name: Name,
    pub state: Type,
    pub branches: NonEmpty<Arm>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub otherwise: Option<Box<Node>>,
    pub promoted_state_paths: Vec<Path>,
}

/// One branch of a `choice`, with the guard that selects it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arm {
    pub when: Guard,
    pub node: Node,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Par {
    pub name: Name,
    pub state: Type,
    pub branches: NonEmpty<Node>,
    pub join: Join,
    pub promoted_state_paths: Vec<Path>,
}

/// The rule that says which branches a `par` waits for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Join {
    All {},
    Any {},
    Quorum { count: Count },
    First { when: Guard },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Loop {
    pub name: Name,
    pub state: Type,
    pub body: Box<Node>,
    pub max_iterations: Count,
    /// The path of a number in the run's input that replaces `maxIterations`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_iterations_input: Option<Path>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Guard>,
    pub promoted_state_paths: Vec<Path>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Map {
    pub name: Name,
    pub state: Type,
    pub body: Box<Node>,
    pub over: DataSelector,
    pub max_items: Count,
    pub promoted_state_paths: Vec<Path>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Succeed {
    pub name: Name,
    pub output: Type,
    pub bindings: Vec<InputBinding>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fail {
    pub name: Name,
    pub reason: Name,
}

/// Copies a value from the state or the map item into a node's input or the run's output.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InputBinding {
    pub target: Path,
    pub value: DataSelector,
}

/// A reference to a value in the state or in the current map item.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DataSelector {
    pub source: DataSource,
    pub path: Path,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DataSource {
    State,
    Item,
}

/// Copies a part of a node's answer into the state.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteBinding {
    pub target: Path,
    pub value: NodeSelector,
}

/// A reference to a part of a node's answer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeSelector {
    pub node: Name,
    pub channel: Channel,
    pub path: Path,
}

/// A part of a node's answer: its output, its signals or its diagnostic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    Out,
    Signal,
    Diagnostic,
}

impl Node {
    pub fn name(&self) -> &Name {
        match self {
            Self::Step(Executable { name, .. })
            | Self::Verifier(Executable { name, .. })
            | Self::Seq(Seq { name, .. })
            | Self::Choice(Choice { name, .. })
            | Self::Par(Par { name, .. })
            | Self::Loop(Loop { name, .. })
            | Self::Map(Map { name, .. })
            | Self::Succeed(Succeed { name, .. })
            | Self::Fail(Fail { name, .. }) => name,
        }
    }

    pub fn executable(&self) -> Option<&Executable> {
        match self {
            Self::Step(executable) | Self::Verifier(executable) => Some(executable),
            _ => None,
        }
    }

    /// Returns a group's state type and promoted paths, or `None` if the node is not a group.
    pub fn scope(&self) -> Option<(&Type, &[Path])> {
        match self {
            Self::Seq(Seq {
                state,
                promoted_state_paths,
                ..
            })
            | Self::Choice(Choice {
                state,
                promoted_state_paths,
                ..
            })
            | Self::Par(Par {
                state,
                promoted_state_paths,
                ..
            })
            | Self::Loop(Loop {
                state,
                promoted_state_paths,
                ..
            })
            | Self::Map(Map {
                state,
                promoted_state_paths,
                ..
            }) => Some((state, promoted_state_paths)),
            _ => None,
        }
    }

    /// Returns the nodes directly inside this one, in document order.
    pub fn children(&self) -> Vec<&Node> {
        match self {
            Self::Seq(Seq { children, .. })
            | Self::Par(Par {
                branches: children, ..
            }) => children.iter().collect(),
            Self::Choice(choice) => {
                let arms = choice.branches.iter().map(|arm| &arm.node);
                arms.chain(choice.otherwise.as_deref()).collect()
            }
            Self::Loop(Loop { body, .. }) | Self::Map(Map { body, .. }) => vec![body],
            _ => Vec::new(),
        }
    }

    pub fn children_mut(&mut self) -> Vec<&mut Node> {
        match self {
            Self::Seq(Seq { children, .. })
            | Self::Par(Par {
                branches: children, ..
            }) => children.iter_mut().collect(),
            Self::Choice(choice) => {
                let arms = choice.branches.iter_mut().map(|arm| &mut arm.node);
                arms.chain(choice.otherwise.as_deref_mut()).collect()
            }
            Self::Loop(Loop { body, .. }) | Self::Map(Map { body, .. }) => vec![body],
            _ => Vec::new(),
        }
    }

    /// Returns a group's state type, or `None` if the node is not a group.
    pub fn state_mut(&mut self) -> Option<&mut Type> {
        match self {
            Self::Seq(Seq { state, .. })
            | Self::Choice(Choice { state, .. })
            | Self::Par(Par { state, .. })
            | Self::Loop(Loop { state, .. })
            | Self::Map(Map { state, .. }) => Some(state),
            _ => None,
        }
    }

    /// Returns this node and all nodes inside it, in document order.
    pub fn walk(&self) -> impl Iterator<Item = &Node> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let node = pending.pop()?;
            pending.extend(node.children().into_iter().rev());
            Some(node)
        })
    }
}

impl Executable {
    /// The diagnostic field in which a reviewer lists commands that reproduce its findings.
    pub const REPRODUCE: &str = "reproduce";

    pub fn is_verifier(&self) -> bool {
        self.signals.is_some()
    }

    /// Returns true if the node's diagnostic has a `message`, and a `reproduce` list of commands.
    pub fn can_reproduce(&self) -> bool {
        let Some(Type::Record { fields }) = &self.diagnostic else {
            return false;
        };
        let text = Type::String {};
        fields
            .get("message")
            .is_some_and(|message| message.required && message.r#type == text)
            && fields
                .get(Self::REPRODUCE)
                .is_some_and(|list| list.r#type.items() == Some(&text))
    }

    /// Returns the type of the node's answer: a step's output, or a verifier's
    /// `{output, signals, diagnostic}`.
    pub fn answer_type(&self) -> Type {
        let (Some(signals), Some(diagnostic)) = (&self.signals, &self.diagnostic) else {
            return self.output.clone();
        };
        let signals = signals.iter().map(|(name, labels)| {
            let values = labels.clone();
            (name.clone(), Type::Enum { values })
        });
        Type::record([
            (Name::known("output"), self.output.clone()),
            (Name::known("signals"), Type::record(signals)),
            (Name::known("diagnostic"), diagnostic.clone()),
        ])
    }
}

impl Par {
    /// Returns how many branches must complete to satisfy the join.
    pub fn required_branches(&self) -> usize {
        match &self.join {
            Join::All {} => self.branches.len(),
            Join::Any {} | Join::First { .. } => 1,
            Join::Quorum { count } => usize::try_from(count.get()).unwrap_or(usize::MAX),
        }
    }
}

impl Loop {
    /// Returns the maximum number of iterations in a run with this input.
    pub fn iteration_limit(&self, input: &Value) -> u64 {
        let path = self.max_iterations_input.as_ref();
        let from_input = path
            .and_then(|path| path.find(input))
            .and_then(|value| Count::deserialize(value).ok());
        from_input.unwrap_or(self.max_iterations).get()
    }
}
