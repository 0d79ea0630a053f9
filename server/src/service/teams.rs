//! Sets and lists teams' limits, and reads the audit log.

use std::sync::Arc;

use zeroshot_protocol::api::{AuditList, EmptyParams, TeamList, TeamSet};
use zeroshot_protocol::audit::{AuditPage, AuditSearch};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::teams::{SetTeam, Team, Teams};
use zeroshot_store::OwnerScope;

use super::errors::forbidden;
use super::pagination::page_size;
use super::state::Service;
use crate::audit;
use crate::auth::{Authorized, OPERATOR_TEAM};

const MAX_PAGE_SIZE: u32 = 1000;

impl Service {
    pub async fn set_team(
        self: Arc<Self>,
        caller: Authorized<TeamSet>,
        set: SetTeam,
    ) -> Result<Team, Error> {
        if caller.visible_team().is_some() {
            return Err(forbidden(format!(
                "only an admin of the team `{OPERATOR_TEAM}` may set limits"
            )));
        }
        let owner_scope = OwnerScope {
            team: set.name.clone(),
            user: None,
        };
        for name in set.delivery_profiles.iter().flatten() {
            if self
                .store
                .profile(&owner_scope, Some(name))
                .await?
                .is_none()
            {
                let message = format!(
                    "the team `{}` has no profile `{name}`; have one of its admins set it first",
                    set.name
                );
                return Err(Error::new(Code::ProfileNotFound, message));
            }
        }
        self.store
            .set_team(&set, audit::change_in(&set.name, &caller, describe(&set)))
            .await?;
        self.scheduler.wake_for_submission();
        let teams = self.store.teams_in_serving_order().await?;
        let team = teams.into_iter().find(|team| team.name == set.name);
        team.ok_or_else(|| Error::new(Code::Internal, "the team was not found after it was stored"))
    }

    pub async fn list_teams(
        self: Arc<Self>,
        caller: Authorized<TeamList>,
        _: EmptyParams,
    ) -> Result<Teams, Error> {
        let mut teams = self.store.teams_in_serving_order().await?;
        teams.retain(|team| caller.visible_team().is_none_or(|own| *own == team.name));
        teams.sort_by(|first, second| first.name.cmp(&second.name));
        Ok(Teams { teams })
    }

    pub async fn list_audit(
        self: Arc<Self>,
        caller: Authorized<AuditList>,
        mut search: AuditSearch,
    ) -> Result<AuditPage, Error> {
        let limit = page_size(search.limit, MAX_PAGE_SIZE)?;
        if let Some(own) = caller.visible_team()
            && search.team.get_or_insert_with(|| own.clone()) != own
        {
            return Err(forbidden(format!(
                "only an admin of the team `{OPERATOR_TEAM}` may read the logs of other teams"
            )));
        }
        self.refusal_log.save().await;
        let mut entries = self.store.audit_entries(&search, limit + 1).await?;
        let has_more = entries.len() > limit as usize;
        entries.truncate(limit as usize);
        let next = entries
            .last()
            .filter(|_| has_more)
            .map(|last| last.id.clone());
        Ok(AuditPage { entries, next })
    }
}

/// Lists the settings that the request changes, for the audit log.
fn describe(set: &SetTeam) -> String {
    let mut parts = Vec::new();
    parts.extend(set.max_running.map(|count| format!("{count} running")));
    parts.extend(set.max_queued.map(|count| format!("{count} queued")));
    if let Some(profiles) = &set.delivery_profiles {
        let names: Vec<_> = profiles.iter().map(|name| name.as_str()).collect();
        if names.is_empty() {
            parts.push("no delivery profiles".into());
        } else {
            parts.push(format!("deliveries by {}", names.join(" or ")));
        }
    }
    if let Some(is_allowed) = set.any_delivery {
        let by = if is_allowed {
            "any graph"
        } else {
            "admins' profiles"
        };
        parts.push(format!("members' merges by {by}"));
    }
    if let Some(images) = &set.images {
        let patterns = Vec::from_iter(images.iter().map(|pattern| pattern.as_str()));
        if patterns.is_empty() {
            parts.push("any image".into());
        } else {
            parts.push(format!("the images {}", patterns.join(" or ")));
        }
    }
    if let Some(is_fixed) = set.fixed_network {
        parts.push(
            if is_fixed {
                "a fixed network"
            } else {
                "any network"
            }
            .into(),
        );
    }
    if let Some(limit) = set.daily_limit {
        if limit.is_empty() {
            parts.push("no daily limit".into());
        } else {
            parts.push(format!("{limit} a day"));
        }
    }
    parts.join(", ")
}
