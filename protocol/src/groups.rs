//! The rules that give the identity provider's groups their rights in teams.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::budget::Quota;
use crate::graph::NonEmpty;
use crate::keys::{Grants, Scope};
use crate::text::{Label, Name};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetGroupRule {
    /// The group, exactly as the provider writes it in an id token.
    pub name: Label,
    /// The default is the caller's team. Only an admin of the team `default` may name another.
    pub team: Option<Name>,
    pub scopes: NonEmpty<Scope>,
    #[serde(default)]
    pub grants: Grants,
}

/// The rights that the members of one group have in one team.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GroupRule {
    pub name: Label,
    pub team: Name,
    pub scopes: Vec<Scope>,
    pub grants: Grants,
}

/// A list of group rules.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GroupRules {
    pub rules: Vec<GroupRule>,
}

/// A person's rights in one team.
#[derive(Debug, Clone, PartialEq)]
pub struct Rights {
    pub scopes: Vec<Scope>,
    pub grants: Grants,
}

impl Rights {
    /// Returns the rights that a member of `groups` has in each team. `rules` are sorted by name.
    pub fn by_team(rules: &[GroupRule], groups: &[String]) -> BTreeMap<Name, Self> {
        let mut by_team = BTreeMap::<_, Vec<_>>::new();
        for rule in rules {
            if groups.iter().any(|group| group == rule.name.as_str()) {
                by_team.entry(rule.team.clone()).or_default().push(rule);
            }
        }
        let combined = by_team.into_iter();
        combined
            .map(|(team, rules)| (team, Self::combine(&rules)))
            .collect()
    }

    /// Adds up the rules that are not restricted to repositories or profiles. A restricted rule is
    /// never mixed with another, since its scopes would then reach beyond its restriction.
    fn combine(rules: &[&GroupRule]) -> Self {
        let mut added = rules.to_vec();
        added.retain(|rule| !rule.grants.is_restricted());
        let first = added.first().unwrap_or(&rules[0]);
        let mut scopes = first.scopes.clone();
        let mut grants = first.grants.clone();
        for rule in added.iter().skip(1) {
            scopes.extend(&rule.scopes);
            grants
                .connections
                .extend_from_slice(&rule.grants.connections);
            grants.groups.extend_from_slice(&rule.grants.groups);
            grants.daily_limit = higher_limit(grants.daily_limit, rule.grants.daily_limit);
        }
        grants
            .groups
            .extend(rules.iter().map(|rule| rule.name.clone()));
        grants.groups.sort();
        grants.groups.dedup();
        grants.connections.sort();
        grants.connections.dedup();
        Self {
            scopes: Scope::sorted(&scopes),
            grants,
        }
    }
}

/// A limit in tokens and one in dollars cannot be compared, so the first is then kept.
fn higher_limit(first: Quota, second: Quota) -> Quota {
    let higher = Quota {
        tokens: first
            .tokens
            .zip(second.tokens)
            .map(|(one, other)| one.max(other)),
        cost_usd: first
            .cost_usd
            .zip(second.cost_usd)
            .map(|(one, other)| one.max(other)),
    };
    if higher.is_empty() && !second.is_empty() {
        return first;
    }
    higher
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn rights(groups: &[&str]) -> Value {
        let rules: Vec<GroupRule> = serde_json::from_value(json!([
            {"name": "bots", "team": "web", "scopes": ["runs:submit"], "grants": {"profiles": ["fix"]}},
            {"name": "dev", "team": "web", "scopes": ["runs:submit"],
                "grants": {"connections": ["git"], "dailyLimit": {"costUsd": 5}}},
            {"name": "leads", "team": "web", "scopes": ["runs:approve"],
                "grants": {"dailyLimit": {"costUsd": 50}}},
            {"name": "staff", "team": "web", "scopes": ["runs:read"],
                "grants": {"dailyLimit": {"tokens": 1}}},
        ]))
        .unwrap();
        let groups = Vec::from_iter(groups.iter().map(ToString::to_string));
        let rights = Rights::by_team(&rules, &groups).remove("web");
        json!(rights.map(|rights| (rights.scopes, Vec::from_iter(rights.grants.descriptions()))))
    }

    #[test]
    fn the_rights_of_groups_add_up() {
        let grants = [
            "connection git",
            "$50.00 a day",
            "group dev",
            "group leads",
            "group staff",
        ];
        assert_eq!(
            rights(&["dev", "leads", "staff"]),
            json!([["runs:read", "runs:submit", "runs:approve"], grants])
        );
        assert_eq!(rights(&["Dev", "others"]), Value::Null);
    }

    #[test]
    fn a_restricted_groups_scope_never_loses_its_restriction() {
        assert_eq!(
            rights(&["bots"]),
            json!([["runs:submit"], ["profile fix", "group bots"]])
        );
        assert_eq!(rights(&["bots", "staff"])[0], json!(["runs:read"]));
    }
}
