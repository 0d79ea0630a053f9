//! The secrets that a node or hook declares, by name only.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Harness, Provider};
use crate::graph::NonEmpty;
use crate::text::{checked_text, is_name, is_printable};

checked_text!(
    ConnectionKey,
    "a connection key of 1 to 128 bytes, no control characters",
    |text| { text.len() <= 128 && is_printable(text, 128) }
);

checked_text!(
    Variable,
    "a variable name: letters, digits and `_`, 128 bytes at most",
    |text| { text.len() <= 128 && is_name(text) && !text.contains(['.', '-']) }
);

/// The environment variables that a node or hook is given, by connection key.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "BTreeMap<ConnectionKey, NonEmpty<Variable>>")]
pub struct Connections(BTreeMap<ConnectionKey, NonEmpty<Variable>>);

impl TryFrom<BTreeMap<ConnectionKey, NonEmpty<Variable>>> for Connections {
    type Error = String;

    fn try_from(declared: BTreeMap<ConnectionKey, NonEmpty<Variable>>) -> Result<Self, String> {
        let mut seen = BTreeSet::new();
        if let Some(name) = declared
            .values()
            .flat_map(|names| &**names)
            .find(|n| !seen.insert(*n))
        {
            return Err(format!("the variable {name} is declared twice"));
        }
        match seen.len() {
            0..=64 => Ok(Self(declared)),
            count => Err(format!(
                "{count} variables are declared, and the limit is 64"
            )),
        }
    }
}

impl Connections {
    pub fn fields(&self) -> impl Iterator<Item = (&ConnectionKey, &Variable)> {
        self.0
            .iter()
            .flat_map(|(key, names)| names.iter().map(move |name| (key, name)))
    }

    /// Adds what the provider needs and is not declared yet, under its usual key.
    pub(super) fn complete_for(&mut self, harness: &Harness, provider: Provider) {
        let takes_other_logins = (harness, provider) == (&Harness::Claude, Provider::Anthropic);
        if !takes_other_logins || self.key_of(provider.logins()).is_none() {
            let key = ConnectionKey::known(provider.name());
            provider
                .variables()
                .iter()
                .for_each(|name| self.declare(&key, Variable::known(name)));
        }
    }

    /// Unless the name is declared already.
    pub(super) fn declare(&mut self, key: &ConnectionKey, name: Variable) {
        let is_new = self.key_of(&[name.as_str()]).is_none();
        let earlier = self
            .0
            .get(key)
            .into_iter()
            .flat_map(|names| names.iter().cloned());
        let names: Vec<_> = earlier.chain([name]).collect();
        if let (true, Ok(names)) = (is_new, names.try_into()) {
            self.0.insert(key.clone(), names);
        }
    }

    pub(super) fn remove(&mut self, is_unwanted: impl Fn(&str) -> bool) {
        let kept = std::mem::take(&mut self.0)
            .into_iter()
            .filter_map(|(key, names)| {
                let names = names
                    .iter()
                    .filter(|name| !is_unwanted(name.as_str()))
                    .cloned();
                Some((key, names.collect::<Vec<_>>().try_into().ok()?))
            });
        self.0 = kept.collect();
    }

    /// The connection that gives one of these variables.
    pub(super) fn key_of(&self, names: &[&str]) -> Option<ConnectionKey> {
        self.fields()
            .find(|(_, name)| names.contains(&name.as_str()))
            .map(|(key, _)| key.clone())
    }
}
