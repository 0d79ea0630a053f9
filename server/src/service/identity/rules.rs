//! Sets, lists and deletes the rules for the identity provider's groups and for CI jobs.

use std::sync::Arc;

use zeroshot_engine::spelling;
use zeroshot_protocol::api::{
    EmptyParams, GroupList, GroupRemove, GroupSet, TrustList, TrustRemove, TrustSet,
};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::groups::{GroupRule, GroupRules, SetGroupRule};
use zeroshot_protocol::json;
use zeroshot_protocol::teams::Deleted;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::trust::{RuleRef, SetTrustRule, TrustRule, TrustRules};

use super::rights::{admins_key, describe, managed_team};
use super::users::NewAccess;
use crate::auth::Authorized;
use crate::service::errors::invalid;
use crate::service::state::Service;
use crate::{audit, oidc};

impl Service {
    pub async fn set_group_rule(
        self: Arc<Self>,
        caller: Authorized<GroupSet>,
        set: SetGroupRule,
    ) -> Result<GroupRule, Error> {
        let team = self.team_to_manage(&caller, set.team).await?;
        if !set.grants.forge_users.is_empty() {
            return Err(invalid(
                "a group has no forge account; leave `forgeUsers` out",
            ));
        }
        let rights = self.checked_rights(&team, &set.scopes, set.grants).await?;
        let event = audit::change_in(
            &team,
            &caller,
            format!("{}: {}", set.name, describe(&rights)),
        );
        let rule = GroupRule {
            name: set.name,
            team,
            scopes: rights.scopes,
            grants: rights.grants,
        };
        self.store
            .set_group_rule(&rule, admins_key(&caller)?, event)
            .await?;
        self.authenticator.apply_changes().await;
        Ok(rule)
    }

    pub async fn list_group_rules(
        self: Arc<Self>,
        caller: Authorized<GroupList>,
        _: EmptyParams,
    ) -> Result<GroupRules, Error> {
        let team = managed_team(&caller)?;
        let mut rules = self.store.group_rules().await?;
        rules.retain(|rule| team.is_none_or(|team| *team == rule.team));
        Ok(GroupRules { rules })
    }

    pub async fn remove_group_rule(
        self: Arc<Self>,
        caller: Authorized<GroupRemove>,
        rule: RuleRef,
    ) -> Result<Deleted, Error> {
        let team = self.team_to_manage(&caller, rule.team).await?;
        let rules = self.store.group_rules().await?;
        check_exists(
            "group",
            &team,
            &rule.name,
            rules.iter().map(|one| (&one.team, &one.name)),
        )?;
        let event = audit::change_in(&team, &caller, &rule.name);
        self.store
            .delete_group_rule(&team, &rule.name, event)
            .await?;
        self.authenticator.apply_changes().await;
        Ok(Deleted { deleted: true })
    }

    pub async fn set_trust_rule(
        self: Arc<Self>,
        caller: Authorized<TrustSet>,
        set: SetTrustRule,
    ) -> Result<TrustRule, Error> {
        let SetTrustRule {
            name,
            issuer,
            claims,
            ..
        } = set;
        let team = self.team_to_manage(&caller, set.team).await?;
        oidc::check_required_claims(&issuer, &claims)?;
        let rights = self.checked_rights(&team, &set.scopes, set.grants).await?;
        let rules = self.store.trust_rules(None).await?;
        if !set.same_user
            && !rules
                .iter()
                .any(|rule| rule.team == team && rule.name == name)
        {
            self.check_name_is_not_reused(&team, &name, NewAccess::TrustRule)
                .await?;
        }
        let detail = format!(
            "{name}: {issuer} {}: {}",
            json::to_string(&claims),
            describe(&rights)
        );
        let event = audit::change_in(&team, &caller, detail);
        let rule = TrustRule {
            name,
            team,
            issuer,
            claims,
            scopes: rights.scopes,
            grants: rights.grants,
        };
        self.store
            .set_trust_rule(&rule, admins_key(&caller)?, event)
            .await?;
        self.authenticator.apply_changes().await;
        Ok(rule)
    }

    pub async fn list_trust_rules(
        self: Arc<Self>,
        caller: Authorized<TrustList>,
        _: EmptyParams,
    ) -> Result<TrustRules, Error> {
        let team = managed_team(&caller)?;
        let mut rules = self.store.trust_rules(None).await?;
        rules.retain(|rule| team.is_none_or(|team| *team == rule.team));
        Ok(TrustRules { rules })
    }

    pub async fn remove_trust_rule(
        self: Arc<Self>,
        caller: Authorized<TrustRemove>,
        rule: RuleRef,
    ) -> Result<Deleted, Error> {
        let team = self.team_to_manage(&caller, rule.team).await?;
        let rules = self.store.trust_rules(None).await?;
        check_exists(
            "trust",
            &team,
            &rule.name,
            rules.iter().map(|one| (&one.team, &one.name)),
        )?;
        let event = audit::change_in(&team, &caller, &rule.name);
        self.store
            .delete_trust_rule(&team, &rule.name, event)
            .await?;
        self.authenticator.apply_changes().await;
        Ok(Deleted { deleted: true })
    }
}

/// A mistyped removal must fail, or the admin would believe that the access has ended.
fn check_exists<'a>(
    kind: &str,
    team: &Name,
    name: &Label,
    rules: impl Iterator<Item = (&'a Name, &'a Label)>,
) -> Result<(), Error> {
    let names = Vec::from_iter(
        rules
            .filter(|(owner, _)| *owner == team)
            .map(|(_, name)| name.as_str()),
    );
    if names.contains(&name.as_str()) {
        return Ok(());
    }
    let hint = spelling::hint(name.as_str(), names);
    Err(Error::new(
        Code::NotFound,
        format!("the team `{team}` has no {kind} rule `{name}`{hint}"),
    ))
}
