//! `zeroshot key`.

use std::time::Duration;

use zeroshot_protocol::api::{
    ConnectionList, KeyCreate, KeyList, KeyRevoke, KeyRotate, Nothing, ProfileList,
};
use zeroshot_protocol::keys::{
    CreatedKey, Grants, KeyId, KeyInfo, NewKey, RevokeKey, RotateKey, Scope,
};
use zeroshot_protocol::location::Location;
use zeroshot_protocol::plan::ConnectionKey;
use zeroshot_protocol::profiles::ProfileName;
use zeroshot_protocol::teams::{OwnedBy, Owner};
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;

use crate::output::{self, Output};
use crate::targets::{Target, TargetArg};
use crate::team;
use crate::usage::DailyArgs;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a key, and print it this once
    Create {
        /// Who or what uses it, such as `ci`
        name: Label,
        /// Any of runs:read, runs:submit, runs:control, connections:write, profiles:write,
        /// metrics:read, admin
        #[arg(long, value_name = "A,B", value_delimiter = ',', required = true)]
        scope: Vec<Scope>,
        /// Such as 90s, 1h or 30d [default: 90d]
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        expires_in: Option<Duration>,
        /// The team whose runs it sees [default: your own]
        #[arg(long)]
        team: Option<Name>,
        /// Limit it to runs on these: `acme/app` or `acme/*` on GitHub, `git.example/group`, or a Git URL
        #[arg(long, value_name = "A,B", value_delimiter = ',')]
        repository: Vec<Location>,
        /// Limit it to runs of these profiles of the team's, which may use the profiles' connections
        #[arg(long, value_name = "A,B", value_delimiter = ',')]
        profile: Vec<ProfileName>,
        /// Let it use these stored connections of the team's
        #[arg(long, value_name = "A,B", value_delimiter = ',')]
        connection: Vec<ConnectionKey>,
        /// The user's account names on forges, if they differ from NAME. Their approvals do not count for the user's own merges
        #[arg(long, value_name = "A,B", value_delimiter = ',')]
        forge_user: Vec<Label>,
        #[command(flatten)]
        daily: DailyArgs,
        #[command(flatten)]
        target: TargetArg,
    },
    /// List the keys
    List(TargetArg),
    /// Make a key with the name and rights of another, which then expires after an overlap
    Rotate {
        id: KeyId,
        /// How long the old key still works [default: 1d]
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        overlap: Option<Duration>,
        /// How long the new key lasts [default: as long as the old one was made to]
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        expires_in: Option<Duration>,
        #[command(flatten)]
        target: TargetArg,
    },
    /// Revoke a key, and end its open streams
    Revoke {
        id: KeyId,
        /// Remove its name from the team, as when someone leaves: revoke all keys of that name, stop
        /// its queued and running runs, and delete its own connections and profiles
        #[arg(long)]
        purge: bool,
        #[command(flatten)]
        target: TargetArg,
    },
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Create {
                name,
                scope,
                expires_in,
                team,
                repository,
                profile,
                connection,
                forge_user,
                daily,
                target,
            } => {
                let new = NewKey {
                    name,
                    scopes: scope.try_into().map_err(anyhow::Error::msg)?,
                    expires_in_seconds: expires_in.map(|time| time.as_secs()),
                    team,
                    grants: Grants {
                        repositories: repository,
                        profiles: profile,
                        connections: connection,
                        daily_limit: daily.limit(),
                        forge_users: forge_user,
                    },
                };
                let target = target.served()?;
                if output.is_for_people {
                    remark_on_unknown_names(&target, &new).await?;
                }
                output.show(&target.call::<KeyCreate>(&new).await?, made)
            }
            Self::Rotate {
                id,
                overlap,
                expires_in,
                target,
            } => {
                let rotate = RotateKey {
                    id,
                    overlap_seconds: overlap.map(|time| time.as_secs()),
                    expires_in_seconds: expires_in.map(|time| time.as_secs()),
                };
                output.show(&target.served()?.call::<KeyRotate>(&rotate).await?, made)
            }
            Self::List(target) => output.show(
                &target.served()?.call::<KeyList>(&Nothing {}).await?,
                |list| {
                    output::table(
                        [
                            "ID",
                            "NAME",
                            "TEAM",
                            "SCOPES",
                            "LAST USED",
                            "STATE",
                            "GRANTS",
                        ],
                        list.keys.iter().map(row),
                    )
                },
            ),
            Self::Revoke { id, purge, target } => {
                let key = target
                    .served()?
                    .call::<KeyRevoke>(&RevokeKey { id, purge })
                    .await?;
                output.show(&key, |KeyInfo { id, name, .. }| match purge {
                    true => format!("Revoked every key of {name}, and stopped their runs."),
                    false => format!("Revoked the key {id} ({name})."),
                })
            }
        }
    }
}

/// They may well be made later, and they may be misspelt.
async fn remark_on_unknown_names(target: &Target, new: &NewKey) -> anyhow::Result<()> {
    if let Some(name) = &new.team {
        return team::remark_if_new(target, name).await.map(drop);
    }
    let (
        team,
        Grants {
            profiles,
            connections,
            ..
        },
    ) = (OwnedBy { scope: Owner::Org }, &new.grants);
    let stored = target.call::<ProfileList>(&team).await?.profiles;
    for name in profiles
        .iter()
        .filter(|name| stored.iter().all(|stored| stored.name != **name))
    {
        output::note(format_args!("The team has no profile `{name}` yet."));
    }
    let stored = target.call::<ConnectionList>(&team).await?.connections;
    for key in connections
        .iter()
        .filter(|key| stored.iter().all(|stored| stored.key != **key))
    {
        output::note(format_args!("The team has no connection `{key}` yet."));
    }
    Ok(())
}

fn made(CreatedKey { info, key }: &CreatedKey) -> String {
    format!(
        "Made the key {}, valid until {}. It is not shown again:\n\n  ZEROSHOT_API_KEY={}",
        info.id,
        info.expires_at,
        key.expose()
    )
}

fn row(key: &KeyInfo) -> [String; 7] {
    let scopes: Vec<_> = key.scopes.iter().map(|scope| scope.name()).collect();
    let successor = key
        .replaced_by
        .as_ref()
        .map(|id| format!(", rotated to {id}"));
    let state = match key.revoked_at {
        Some(at) => format!("revoked {at}"),
        None if key.expires_at <= Timestamp::now() => format!("expired {}", key.expires_at),
        None => format!("valid until {}", key.expires_at),
    };
    let last_used = key.last_used_at.map_or("never".into(), |at| at.to_string());
    [
        key.id.to_string(),
        key.name.to_string(),
        key.team.to_string(),
        scopes.join(","),
        last_used,
        state + &successor.unwrap_or_default(),
        key.grants.in_words().collect::<Vec<_>>().join(", "),
    ]
}
