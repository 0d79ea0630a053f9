//! Trust rules, which let a CI job trade its id token for a key.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::graph::NonEmpty;
use crate::issuer::Issuer;
use crate::keys::{Grants, Scope};
use crate::secrets::Secret;
use crate::text::{Label, Name};

/// The HTTP path at which a CI job trades its id token for a key.
pub const CI_KEY_PATH: &str = "/auth/ci";

/// The claims that an id token must have, each with one of the listed values.
pub type RequiredClaims = BTreeMap<Label, NonEmpty<Label>>;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SetTrustRule {
    /// The rule's name, which is also the name of the user that its jobs act as.
    pub name: Label,
    /// The default is the caller's team. Only an admin of the team `default` may name another.
    pub team: Option<Name>,
    pub issuer: Issuer,
    /// The claims that a token must have, each with one of the listed values. For GitHub and
    /// GitLab, they must include the numeric id of a repository or of its owner.
    pub claims: RequiredClaims,
    pub scopes: NonEmpty<Scope>,
    #[serde(default)]
    pub grants: Grants,
    /// Confirms that the jobs are to act as the existing user of this name. A new rule needs that if
    /// the user has stored secrets, or signs in through the identity provider.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub same_user: bool,
}

/// The rights that CI jobs with certain id tokens have in one team.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TrustRule {
    pub name: Label,
    pub team: Name,
    pub issuer: Issuer,
    pub claims: RequiredClaims,
    pub scopes: Vec<Scope>,
    pub grants: Grants,
}

/// A list of trust rules.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct TrustRules {
    pub rules: Vec<TrustRule>,
}

/// A reference to a trust rule or a group rule.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RuleRef {
    pub name: Label,
    /// The default is the caller's team.
    pub team: Option<Name>,
}

/// The body of a request to `CI_KEY_PATH`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CiKeyRequest {
    pub id_token: Secret,
    /// Chooses among several rules that the token matches, as `NAME` or `TEAM/NAME`.
    pub rule: Option<String>,
    /// A random value. A token is accepted only once, except that a client whose reply was lost may
    /// send it up to five times with the same value.
    pub retry_secret: Option<Secret>,
}

/// A CI job, as its id token describes it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CiJob {
    pub issuer: Issuer,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<Label>,
    /// The Git ref that the job runs for, such as `refs/heads/main`.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub git_ref: Option<Label>,
    /// The file that defines the workflow or pipeline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workflow: Option<Label>,
    /// The id of the workflow run or pipeline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pipeline: Option<Label>,
    /// The job's id, or else the token's subject.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Label>,
    /// The forge account that has started the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor: Option<Label>,
}

impl fmt::Display for CiJob {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the CI job")?;
        for (word, value) in [
            ("", &self.job),
            ("of the pipeline ", &self.pipeline),
            ("in ", &self.repository),
            ("on ", &self.git_ref),
        ] {
            if let Some(value) = value {
                write!(formatter, " {word}{value}")?;
            }
        }
        Ok(())
    }
}
