//! The rule that says which verifiers must accept a Git tree before it is delivered, and the record
//! of their verdicts.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

pub use crate::agent::AnsweringAgent;
use crate::graph::{Count, Labels, NonEmpty};
use crate::ids::ObjectId;
use crate::test_gate::{TestRecord, Waiver};
use crate::text::{Label, Name};
use crate::workspace::Workspace;

/// The name of the signal in which a verifier usually gives its verdict.
pub const VERDICT: &str = "verdict";
pub const ACCEPTED: &str = "accepted";
pub const REJECTED: &str = "rejected";

/// The verifiers that must accept: one verifier, or a panel. In a file, a list stands for a panel
/// of which all members must accept.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Approval {
    Verifier(Name),
    Panel(Panel),
}

/// A group of verifiers or nested panels, of which a quorum must accept.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Panel {
    pub verifiers: NonEmpty<Approval>,
    /// How many of the members must accept. By default, all of them must.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quorum: Option<Count>,
    /// The label with which the members accept. The default is the label of the enclosing panel, or
    /// else `accepted`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<Name>,
}

/// A verifier's verdict on one Git tree.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub node: Name,
    /// The index of the item in each enclosing map.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub item: Vec<usize>,
    pub tree: ObjectId,
    pub signals: Value,
    #[serde(flatten)]
    pub reviewer: ReviewerInfo,
}

/// Who gave a verdict, in which kind of workspace, and what it says about the tests.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ReviewerInfo {
    pub workspace: Workspace,
    /// Absent if the verifier is a script or another program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<AnsweringAgent>,
    /// Who has decided, if the verifier is an `approve` step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub person: Option<Label>,
    /// What the verifier has found, if it is a test gate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tests: Option<Box<TestRecord>>,
    /// The tests of the base that the agent has waived.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waivers: Vec<Waiver>,
}

impl ReviewerInfo {
    /// Returns every text that comes from the work or from an agent, and so may hold a secret.
    pub fn texts_mut(&mut self) -> Vec<&mut String> {
        let waivers = self.waivers.iter_mut();
        let mut texts = Vec::from_iter(waivers.flat_map(|one| [&mut one.test, &mut one.reason]));
        if let Some(record) = self.tests.as_deref_mut() {
            for name in &mut record.needs_waiver {
                texts.extend([&mut name.test].into_iter().chain(&mut name.file));
            }
            texts.extend(&mut record.flaky);
            texts.extend(&mut record.removed);
            texts.extend(&mut record.old_failures);
            texts.push(&mut record.for_reviewers);
        }
        texts
    }
}

/// Returns the signals that must all have the value `label` for a verifier to accept, each with its
/// index. That is `verdict` alone if it can have the label, and otherwise every signal that can.
pub fn deciding_signals<'a>(
    signals: &'a BTreeMap<Name, Labels>,
    label: &'a str,
) -> impl Iterator<Item = (u32, (&'a Name, &'a Labels))> {
    let verdict_has_label = signals
        .get(VERDICT)
        .is_some_and(|labels| labels.contains(label));
    (0..).zip(signals).filter(move |(_, (signal, labels))| {
        labels.contains(label) && (signal.as_str() == VERDICT || !verdict_has_label)
    })
}

impl Approval {
    /// Creates a panel. Returns `None` if `members` is empty.
    pub fn panel(members: Vec<Self>, quorum: Option<Count>) -> Option<Self> {
        Some(Self::Panel(Panel {
            verifiers: members.try_into().ok()?,
            quorum,
            label: None,
        }))
    }

    /// Returns each verifier's name, with the label by which it accepts.
    pub fn verifiers(&self) -> Vec<(&Name, &str)> {
        self.fold(&mut |name, label| vec![(name, label)], &mut |_, members| {
            members.concat()
        })
    }

    /// Returns true if the rule is met. `accepts` says whether a verifier gave a label.
    pub fn is_satisfied(&self, mut accepts: impl FnMut(&Name, &str) -> bool) -> bool {
        self.fold(&mut accepts, &mut |needed, members| {
            members.into_iter().filter(|accepts| *accepts).count() as u64 >= needed
        })
    }

    /// Evaluates the rule from its leaves up. `verifier` receives a name and its accepting label.
    /// `panel` receives the quorum and the results of the panel's members.
    pub fn fold<'a, T>(
        &'a self,
        verifier: &mut impl FnMut(&'a Name, &'a str) -> T,
        panel: &mut impl FnMut(u64, Vec<T>) -> T,
    ) -> T {
        self.fold_with_label(ACCEPTED, verifier, panel)
    }

    fn fold_with_label<'a, T>(
        &'a self,
        outer_label: &'a str,
        verifier: &mut impl FnMut(&'a Name, &'a str) -> T,
        panel: &mut impl FnMut(u64, Vec<T>) -> T,
    ) -> T {
        match self {
            Self::Verifier(name) => verifier(name, outer_label),
            Self::Panel(Panel {
                verifiers,
                quorum,
                label,
            }) => {
                let label = label.as_ref().map_or(outer_label, Name::as_str);
                let members = verifiers
                    .iter()
                    .map(|member| member.fold_with_label(label, verifier, panel));
                let members = members.collect();
                panel(quorum.map_or(verifiers.len() as u64, Count::get), members)
            }
        }
    }
}

// The implementation derived for an untagged enum would hide which key of a panel is wrong.
impl<'de> Deserialize<'de> for Approval {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ApprovalVisitor)
    }
}

struct ApprovalVisitor;

impl<'de> Visitor<'de> for ApprovalVisitor {
    type Value = Approval;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a verifier's name, a list of them, or {verifiers, quorum, label}")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Approval, E> {
        name.parse().map(Approval::Verifier).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Approval, A::Error> {
        let verifiers = NonEmpty::deserialize(SeqAccessDeserializer::new(items))?;
        Ok(Approval::Panel(Panel {
            verifiers,
            quorum: None,
            label: None,
        }))
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Approval, A::Error> {
        Panel::deserialize(MapAccessDeserializer::new(fields)).map(Approval::Panel)
    }
}

impl JsonSchema for Approval {
    fn schema_name() -> Cow<'static, str> {
        "Approval".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "The verifiers that must accept: one verifier's name, a list of which \
                all must accept, or a panel with a quorum.",
            "anyOf": [
                generator.subschema_for::<Name>(),
                generator.subschema_for::<NonEmpty<Self>>(),
                generator.subschema_for::<Panel>(),
            ],
        })
    }
}
