//! The nine kinds of node, and the bindings that move data between them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{Count, Guard, Instructions, Labels, NonEmpty, Path, Reference, Type};
use crate::text::Name;

/// One node of a graph. Its `name` is unique in the whole graph.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Node {
    Step(Executable),
    Verifier(Executable),
    Seq(Seq),
    Choice(Choice),
    Par(Par),
    Loop(Loop),
    Map(Map),
    Succeed(Succeed),
    Fail(Fail),
}

/// A step or a verifier. A verifier has both `signals` and `diagnostic`, a step neither.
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

/// Which branches a `par` waits for.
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

/// Puts a value from the state or the map item into an input or a run's output.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InputBinding {
    pub target: Path,
    pub value: DataSelector,
}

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

/// Puts a part of a node's answer into the state.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteBinding {
    pub target: Path,
    pub value: NodeSelector,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeSelector {
    pub node: Name,
    pub channel: Channel,
    pub path: Path,
}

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

    /// A group's state type and promoted paths.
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

    /// The nodes directly inside this one, in document order.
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

    /// This node and all inside it, in document order.
    pub fn walk(&self) -> impl Iterator<Item = &Node> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let node = pending.pop()?;
            pending.extend(node.children().into_iter().rev());
            Some(node)
        })
    }

    fn from_members(kind: &str, members: Value) -> Result<Self, String> {
        fn read<T: serde::de::DeserializeOwned>(members: Value) -> Result<T, String> {
            serde_path_to_error::deserialize(members).map_err(|error| error.to_string())
        }
        match kind {
            "step" => match read(members)? {
                step @ Executable {
                    signals: None,
                    diagnostic: None,
                    ..
                } => Ok(Self::Step(step)),
                _ => Err("only a verifier has `signals` and `diagnostic`".into()),
            },
            "verifier" => match read(members)? {
                verifier @ Executable {
                    signals: Some(_),
                    diagnostic: Some(_),
                    ..
                } => Ok(Self::Verifier(verifier)),
                _ => Err("a verifier needs `signals` and `diagnostic`".into()),
            },
            "seq" => read(members).map(Self::Seq),
            "choice" => read(members).map(Self::Choice),
            "par" => read(members).map(Self::Par),
            "loop" => read(members).map(Self::Loop),
            "map" => read(members).map(Self::Map),
            "succeed" => read(members).map(Self::Succeed),
            "fail" => read(members).map(Self::Fail),
            _ => Err(
                "`kind` must be step, verifier, seq, choice, par, loop, map, succeed or fail"
                    .into(),
            ),
        }
    }
}

// By hand, so that a fault names its node. A derived reader points at the end of `root`.
impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const MARK: &str = "in node `";
        let (mut members, children) = deserializer.deserialize_map(MembersReader)?;
        let kind = members.remove("kind").unwrap_or_default();
        let name = members
            .get("name")
            .and_then(Value::as_str)
            .map(str::to_owned);
        let mut node = Self::from_members(kind.as_str().unwrap_or_default(), members.into());
        if let (Ok(Self::Seq(seq)), Some(children)) = (&mut node, children) {
            seq.children = children;
        }
        node.map_err(|fault| match (fault.find(MARK), name) {
            (Some(innermost), _) => D::Error::custom(&fault[innermost..]),
            (None, Some(name)) => D::Error::custom(format!("{MARK}{name}`: {fault}")),
            (None, None) => D::Error::custom(fault),
        })
    }
}

/// A node's members are held until its `kind` is known. Holding `children` would copy most of the
/// graph, so they are read at once, and a placeholder is held.
struct MembersReader;

impl<'de> Visitor<'de> for MembersReader {
    type Value = (serde_json::Map<String, Value>, Option<NonEmpty<Node>>);

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a node")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut written: A) -> Result<Self::Value, A::Error> {
        let placeholder =
            || serde_json::json!([{"kind": "fail", "name": "none", "reason": "none"}]);
        let (mut members, mut children) = (serde_json::Map::new(), None);
        while let Some(key) = written.next_key::<String>()? {
            let value = if key == "children" {
                children = Some(written.next_value()?);
                placeholder()
            } else {
                written.next_value()?
            };
            members.insert(key, value);
        }
        Ok((members, children))
    }
}

impl Executable {
    pub const REPRODUCE: &str = "reproduce";

    pub fn is_verifier(&self) -> bool {
        self.signals.is_some()
    }

    /// Whether its diagnostic has a `message`, and in `reproduce` commands that show what it finds.
    pub fn may_give_commands(&self) -> bool {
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

    /// What the node must answer: a step its output, a verifier `{output, signals, diagnostic}`.
    pub fn answer_type(&self) -> Type {
        let (Some(signals), Some(diagnostic)) = (&self.signals, &self.diagnostic) else {
            return self.output.clone();
        };
        let signals = signals.iter().map(|(name, labels)| {
            (
                name.clone(),
                Type::Enum {
                    values: labels.clone(),
                },
            )
        });
        Type::record([
            (Name::known("output"), self.output.clone()),
            (Name::known("signals"), Type::record(signals)),
            (Name::known("diagnostic"), diagnostic.clone()),
        ])
    }
}

impl Par {
    /// How many branches must complete for the join to be reached.
    pub fn needed(&self) -> usize {
        match &self.join {
            Join::All {} => self.branches.len(),
            Join::Any {} | Join::First { .. } => 1,
            Join::Quorum { count } => usize::try_from(count.get()).unwrap_or(usize::MAX),
        }
    }
}

impl Loop {
    /// The most iterations in a run with this input.
    pub fn bound(&self, input: &Value) -> u64 {
        let given = self
            .max_iterations_input
            .as_ref()
            .and_then(|path| path.find(input));
        let given = given.and_then(|value| Count::deserialize(value).ok());
        given.unwrap_or(self.max_iterations).get()
    }
}
