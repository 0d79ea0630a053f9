//! Who a run's commits are by, and how they are signed.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::secrets::{Secret, Variable};
use crate::text::{InvalidValue, checked_text, is_printable};

checked_text!(
    /// The name or the e-mail address of a commit's author or committer.
    IdentityText,
    "a name or an e-mail address of up to 256 characters, with no `<`, `>` or line break",
    |text| is_printable(text, 256) && !text.contains(['<', '>'])
);

/// The author, committer and signature of a run's commits.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CommitIdentity {
    pub author: Person,
    /// The default is the author.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub committer: Option<Person>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signing: Option<Signing>,
}

/// The author or the committer of a commit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Person {
    pub name: IdentityText,
    pub email: IdentityText,
}

/// How commits are signed.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(
    tag = "kind",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
#[serde(deny_unknown_fields)]
pub enum Signing {
    /// An SSH private key, or an ASCII-armoured OpenPGP one. It must have no passphrase.
    Key { private_key: Secret },
    /// The user's own setup, for a local run: the entries of their Git configuration, and the
    /// environment variables by which the signing program finds their key.
    #[schemars(skip)]
    User {
        settings: Vec<(String, Secret)>,
        variables: BTreeMap<String, String>,
    },
}

/// The reason why a connection's values describe no usable identity.
#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error("{0} is missing; the identity of commits needs a name and an e-mail address")]
    Missing(&'static str),
    #[error("{0}: {1}")]
    Invalid(&'static str, InvalidValue),
}

type Values = BTreeMap<Variable, Secret>;

impl CommitIdentity {
    pub const AUTHOR_FIELDS: [&str; 2] = ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL"];
    pub const COMMITTER_FIELDS: [&str; 2] = ["GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"];
    pub const KEY_FIELD: &str = "GIT_SIGNING_PRIVATE_KEY";

    /// Reads the identity in a connection's values, if they have one.
    pub fn from_values(values: &Values) -> Result<Option<Self>, IdentityError> {
        let committer = Person::from_values(values, Self::COMMITTER_FIELDS)?;
        let private_key = values.get(Self::KEY_FIELD).cloned();
        let signing = private_key.map(|private_key| Signing::Key { private_key });
        match Person::from_values(values, Self::AUTHOR_FIELDS)? {
            Some(author) => Ok(Some(Self {
                author,
                committer,
                signing,
            })),
            None if committer.is_none() && signing.is_none() => Ok(None),
            None => Err(IdentityError::Missing(Self::AUTHOR_FIELDS[0])),
        }
    }

    pub fn committer(&self) -> &Person {
        self.committer.as_ref().unwrap_or(&self.author)
    }

    /// Returns the environment variables that give Git this author and committer.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let people = [&self.author, self.committer()].into_iter();
        let values = people.flat_map(|person| [person.name.as_str(), person.email.as_str()]);
        let names = Self::AUTHOR_FIELDS
            .into_iter()
            .chain(Self::COMMITTER_FIELDS);
        names.zip(values)
    }
}

impl Person {
    fn from_values(
        values: &Values,
        fields: [&'static str; 2],
    ) -> Result<Option<Self>, IdentityError> {
        if !fields.iter().any(|field| values.contains_key(*field)) {
            return Ok(None);
        }
        let read = |field: &'static str| {
            let value = values.get(field).ok_or(IdentityError::Missing(field))?;
            // Git drops these from both ends, and a sign-off must match the author exactly.
            let is_dropped = |end: char| end.is_whitespace() || ".,:;\"'\\".contains(end);
            let text = value.expose().trim_matches(is_dropped).parse();
            text.map_err(|invalid| IdentityError::Invalid(field, invalid))
        };
        Ok(Some(Self {
            name: read(fields[0])?,
            email: read(fields[1])?,
        }))
    }
}

impl Default for Person {
    fn default() -> Self {
        Self {
            name: IdentityText::known("Zeroshot"),
            email: IdentityText::known("zeroshot@localhost"),
        }
    }
}

impl fmt::Display for Person {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} <{}>", self.name, self.email)
    }
}
