//! Who must accept a tree before it is delivered, and the record of who did.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::graph::{Count, Labels, NonEmpty};
use crate::ids::ObjectId;
use crate::plan::{ConnectionKey, Harness, Model, Provider, Workspace};
use crate::text::Name;

pub const VERDICT: &str = "verdict";
pub const ACCEPTED: &str = "accepted";
pub const REJECTED: &str = "rejected";

/// A verifier's name, or a panel. A list is a panel of which all must accept.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Approval {
    Verifier(Name),
    Panel(Panel),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Panel {
    pub verifiers: NonEmpty<Approval>,
    /// How many of them must accept; by default all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quorum: Option<Count>,
    /// The label with which they accept; by default that of the panel around, or `accepted`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<Name>,
}

/// What a verifier said of one tree.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub node: Name,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub item: Vec<usize>,
    pub tree: ObjectId,
    pub signals: Value,
    #[serde(flatten)]
    pub judge: ReviewerInfo,
}

/// Who gave a verdict, and where.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ReviewerInfo {
    pub workspace: Workspace,
    /// Absent for a program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<AnsweringAgent>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AnsweringAgent {
    pub harness: Harness,
    pub provider: Provider,
    pub model: Model,
    /// Where its model was asked, if not at the provider's own address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// The one with its key, unless that has the provider's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<ConnectionKey>,
}

/// The signals that must give `label` for a verifier to accept, with their positions: `verdict` if it has
/// the label, and otherwise all that have it.
pub fn deciding<'a>(
    signals: &'a BTreeMap<Name, Labels>,
    label: &'a str,
) -> impl Iterator<Item = (u32, (&'a Name, &'a Labels))> {
    let is_verdicts = signals
        .get(VERDICT)
        .is_some_and(|labels| labels.contains(label));
    (0..).zip(signals).filter(move |(_, (signal, labels))| {
        labels.contains(label) && (signal.as_str() == VERDICT || !is_verdicts)
    })
}

impl Approval {
    /// `None` if there are no members.
    pub fn panel(members: Vec<Self>, quorum: Option<Count>) -> Option<Self> {
        Some(Self::Panel(Panel {
            verifiers: members.try_into().ok()?,
            quorum,
            label: None,
        }))
    }

    /// Each verifier, with the label with which it accepts.
    pub fn verifiers(&self) -> Vec<(&Name, &str)> {
        self.fold(&mut |name, label| vec![(name, label)], &mut |_, members| {
            members.concat()
        })
    }

    pub fn is_given(&self, mut accepts: impl FnMut(&Name, &str) -> bool) -> bool {
        self.fold(&mut accepts, &mut |needed, members| {
            members.into_iter().filter(|accepts| *accepts).count() as u64 >= needed
        })
    }

    /// `verifier` is given a name and its label; `panel` how many must accept, and its members' results.
    pub fn fold<'a, T>(
        &'a self,
        verifier: &mut impl FnMut(&'a Name, &'a str) -> T,
        panel: &mut impl FnMut(u64, Vec<T>) -> T,
    ) -> T {
        self.fold_under(ACCEPTED, verifier, panel)
    }

    fn fold_under<'a, T>(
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
                    .map(|one| one.fold_under(label, verifier, panel));
                let members = members.collect();
                panel(quorum.map_or(verifiers.len() as u64, Count::get), members)
            }
        }
    }
}

// By hand, since an untagged enum would hide which key of a panel is wrong.
impl<'de> Deserialize<'de> for Approval {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Reader)
    }
}

struct Reader;

impl<'de> Visitor<'de> for Reader {
    type Value = Approval;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a verifier's name, a list of them, or {verifiers, quorum, label}")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Approval, E> {
        name.parse().map(Approval::Verifier).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, members: A) -> Result<Approval, A::Error> {
        let verifiers = NonEmpty::deserialize(SeqAccessDeserializer::new(members))?;
        Ok(Approval::Panel(Panel {
            verifiers,
            quorum: None,
            label: None,
        }))
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<Approval, A::Error> {
        Panel::deserialize(MapAccessDeserializer::new(members)).map(Approval::Panel)
    }
}

impl JsonSchema for Approval {
    fn schema_name() -> Cow<'static, str> {
        "Approval".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A verifier's name, a list of which all must accept, or a panel.",
            "anyOf": [
                generator.subschema_for::<Name>(),
                generator.subschema_for::<NonEmpty<Self>>(),
                generator.subschema_for::<Panel>(),
            ],
        })
    }
}
