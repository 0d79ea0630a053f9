//! Lists and removes users, and tells callers who they are.

use std::sync::Arc;

use zeroshot_engine::spelling;
use zeroshot_protocol::api::{EmptyParams, UserAllow, UserCurrent, UserList, UserRemove};
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::users::{Identity, Removal, Removals, RemoveUser, UserRef, Users};
use zeroshot_store::{OwnerScope, StoredUser, UserRemoval};

use super::rights::{admins_key, managed_team};
use crate::audit;
use crate::auth::{Authorized, Caller};
use crate::service::errors::invalid;
use crate::service::state::Service;

impl Service {
    pub async fn current_user(
        self: Arc<Self>,
        caller: Authorized<UserCurrent>,
        _: EmptyParams,
    ) -> Result<Identity, Error> {
        let key = match caller.key_id() {
            Some(id) => self.store.key(id).await?.map(|key| key.info),
            None => None,
        };
        let teams = match self.account_of(&caller).await? {
            Some(account) => self.store.teams_of(&account.person).await?,
            None => vec![caller.team().clone()],
        };
        Ok(Identity {
            name: caller.name().clone(),
            team: caller.team().clone(),
            scopes: caller.scopes().into(),
            grants: caller.grants().clone(),
            is_operator: caller.visible_team().is_none(),
            kind: key.as_ref().map(|key| key.kind),
            expires_at: key.map(|key| key.ends_at()),
            teams,
            job: caller.job(),
        })
    }

    pub async fn list_users(
        self: Arc<Self>,
        caller: Authorized<UserList>,
        _: EmptyParams,
    ) -> Result<Users, Error> {
        let users = self.store.users(managed_team(&caller)?, None).await?;
        Ok(Users {
            users: users.into_iter().map(|user| user.info).collect(),
        })
    }

    pub async fn remove_user(
        self: Arc<Self>,
        caller: Authorized<UserRemove>,
        params: RemoveUser,
    ) -> Result<Removals, Error> {
        let is_everywhere = params.team.is_none() && caller.visible_team().is_none();
        let users = self
            .find_person(&caller, &params.name, params.team, Wanted::Present)
            .await?;
        if users
            .iter()
            .any(|user| user.info.team == *caller.team() && user.id == *caller.user())
        {
            return Err(invalid("you cannot remove yourself; ask another admin"));
        }
        let mut removals = Vec::new();
        for StoredUser { id, info, .. } in users {
            let removal = UserRemoval {
                team: &info.team,
                user: &id,
                remover: admins_key(&caller)?,
                hand_over: params.hand_over,
                blocks_account: is_everywhere,
                is_dry_run: params.dry_run,
            };
            let event = audit::change_in(&info.team, &caller, &info.name);
            removals.push(self.end_user(removal, event).await?);
        }
        Ok(Removals { removals })
    }

    pub async fn allow_user(
        self: Arc<Self>,
        caller: Authorized<UserAllow>,
        params: UserRef,
    ) -> Result<Users, Error> {
        let is_everywhere = params.team.is_none() && caller.visible_team().is_none();
        let mut users = Vec::new();
        for StoredUser { id, mut info, .. } in self
            .find_person(&caller, &params.name, params.team, Wanted::Blocked)
            .await?
        {
            let event = audit::change_in(&info.team, &caller, &info.name);
            self.store
                .unblock_user(&info.team, &id, is_everywhere, event)
                .await?;
            info.is_blocked = false;
            users.push(info);
        }
        Ok(Users { users })
    }

    /// Removes a user, and makes this server act on it at once.
    pub(super) async fn end_user(
        &self,
        removal: UserRemoval<'_>,
        event: AuditEvent,
    ) -> Result<Removal, Error> {
        let removal = self.store.remove_user(removal, event).await?;
        self.scheduler.wake_for_command();
        self.authenticator.apply_changes().await;
        Ok(removal)
    }

    /// Refuses to give the secrets of an existing user to what may be someone else of the same name.
    pub(super) async fn check_name_is_not_reused(
        &self,
        team: &Name,
        name: &Label,
        access: NewAccess,
    ) -> Result<(), Error> {
        let mut users = self.store.users(Some(team), Some(name)).await?.into_iter();
        let Some(StoredUser { id, info, .. }) = users.find(|user| !user.info.is_blocked) else {
            return Ok(());
        };
        let scope = OwnerScope {
            team: team.clone(),
            user: Some(id),
        };
        let connections = self.store.connections(&scope).await?;
        let has_secrets = connections
            .iter()
            .any(|one| one.owner_scope == scope || one.author == scope.user);
        let problem = match access {
            _ if info.account.is_some() => "is a person who signs in through the identity provider",
            NewAccess::Key if has_secrets && info.keys == 0 => {
                "has stored secrets and no valid key, so they may have left"
            }
            NewAccess::TrustRule if has_secrets => {
                "has stored secrets, which the rule's jobs would get"
            }
            _ => return Ok(()),
        };
        Err(invalid(format!(
            "the user `{name}` {problem}; pass `--same-user` if you mean that user, or else choose another \
             name or run `zeroshot user remove`"
        )))
    }

    /// Returns the users that one person has in the named team, or in all that the caller manages.
    async fn find_person(
        &self,
        caller: &Caller,
        name: &Label,
        team: Option<Name>,
        wanted: Wanted,
    ) -> Result<Vec<StoredUser>, Error> {
        let team = match team {
            Some(team) => Some(self.team_to_manage(caller, Some(team)).await?),
            None => managed_team(caller)?.cloned(),
        };
        let mut users = self.store.users(team.as_ref(), None).await?;
        users.retain(|user| match wanted {
            Wanted::Present => !user.info.is_blocked || team.is_none() && !user.is_account_blocked,
            Wanted::Blocked => user.info.is_blocked || user.is_account_blocked && team.is_none(),
        });
        // Someone who is blocked in one team can still be removed from all, but a namesake comes first.
        let is_namesake = |user: &StoredUser| user.info.name == *name && !user.info.is_blocked;
        if wanted == Wanted::Present && users.iter().any(is_namesake) {
            users.retain(|user| !user.info.is_blocked);
        }
        let named = Vec::from_iter(
            users
                .iter()
                .map(|user| &user.info)
                .filter(|user| user.name == *name),
        );
        let Some(first) = named.first() else {
            let hint = spelling::hint(
                name.as_str(),
                users.iter().map(|user| user.info.name.as_str()),
            );
            let kind = if wanted == Wanted::Blocked {
                "blocked user"
            } else {
                "user"
            };
            return Err(Error::new(
                Code::NotFound,
                format!("there is no {kind} `{name}`{hint}"),
            ));
        };
        let account = first.account.clone();
        let mut in_other_teams = named.iter().filter(|user| user.team != first.team);
        if let Some(other) =
            in_other_teams.find(|user| account.is_none() || user.account != account)
        {
            return Err(invalid(format!(
                "the teams `{}` and `{}` each have a user `{name}`; choose one with `--team`",
                first.team, other.team
            )));
        }
        // A person may have another name in a team where theirs was taken.
        users.retain(|user| {
            user.info.name == *name || account.is_some() && user.info.account == account
        });
        Ok(users)
    }
}

/// A new way to act as a user.
pub(super) enum NewAccess {
    Key,
    TrustRule,
}

#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Present,
    Blocked,
}
