//! Creates and lists teams, sets their limits, and reads the audit log.

use std::sync::Arc;

use zeroshot_engine::spelling;
use zeroshot_protocol::api::{AuditList, EmptyParams, TeamCreate, TeamList, TeamSet};
use zeroshot_protocol::audit::{AuditPage, AuditSearch};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::teams::{SetTeam, Team, TeamRef, Teams};
use zeroshot_protocol::text::Name;
use zeroshot_store::OwnerScope;

use super::errors::forbidden;
use super::pagination::page_size;
use super::state::Service;
use crate::audit;
use crate::auth::{Authorized, Caller, OPERATOR_TEAM};

const MAX_PAGE_SIZE: u32 = 1000;

impl Service {
    pub async fn create_team(
        self: Arc<Self>,
        caller: Authorized<TeamCreate>,
        TeamRef { name }: TeamRef,
    ) -> Result<Team, Error> {
        require_operator(&caller, "create teams")?;
        self.store
            .create_team(&name, audit::change_in(&name, &caller, &name))
            .await?;
        self.stored_team(&name).await
    }

    pub async fn set_team(
        self: Arc<Self>,
        caller: Authorized<TeamSet>,
        set: SetTeam,
    ) -> Result<Team, Error> {
        require_operator(&caller, "set limits")?;
        self.check_team(&caller, &set.name).await?;
        let owner_scope = OwnerScope {
            team: set.name.clone(),
            user: None,
        };
        let profiles = self.store.profiles(&owner_scope).await?;
        let known = Vec::from_iter(profiles.iter().map(|profile| profile.name.as_str()));
        let mut named = set.delivery_profiles.iter().flatten();
        if let Some(name) = named.find(|name| !known.contains(&name.as_str())) {
            let message = format!(
                "the team `{}` has no profile `{name}` (one of its admins must set it first){}",
                set.name,
                spelling::hint(name.as_str(), known)
            );
            return Err(Error::new(Code::ProfileNotFound, message));
        }
        self.store
            .set_team(&set, audit::change_in(&set.name, &caller, describe(&set)))
            .await?;
        self.scheduler.wake_for_submission();
        self.stored_team(&set.name).await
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
        search.team = self
            .team_to_read(&caller, search.team.as_ref())
            .await?
            .cloned();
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

    /// Returns the named team, or else all that the caller may see. `None` stands for all teams.
    pub(super) async fn team_to_read<'a>(
        &self,
        caller: &'a Caller,
        named: Option<&'a Name>,
    ) -> Result<Option<&'a Name>, Error> {
        if let Some(team) = named {
            self.check_team(caller, team).await?;
        }
        Ok(named.or(caller.visible_team()))
    }

    /// Fails unless the team is the caller's own, or exists and the caller is an operator.
    pub(super) async fn check_team(&self, caller: &Caller, team: &Name) -> Result<(), Error> {
        if team == caller.team() {
            return Ok(());
        }
        require_operator(caller, "name another team")?;
        let teams = self.store.team_names().await?;
        if teams.contains(team) {
            return Ok(());
        }
        let hint = spelling::hint(team.as_str(), teams.iter().map(Name::as_str));
        let message =
            format!("there is no team `{team}` (`zeroshot team create {team}` makes it){hint}");
        Err(Error::new(Code::NotFound, message))
    }

    async fn stored_team(&self, name: &Name) -> Result<Team, Error> {
        let teams = self.store.teams_in_serving_order().await?;
        let team = teams.into_iter().find(|team| team.name == *name);
        team.ok_or_else(|| Error::new(Code::Internal, "the team was not found after it was stored"))
    }
}

pub(super) fn require_operator(caller: &Caller, action: &str) -> Result<(), Error> {
    match caller.visible_team() {
        Some(_) => Err(forbidden(format!(
            "only an admin of the team `{OPERATOR_TEAM}` may {action}"
        ))),
        None => Ok(()),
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
