//! `zeroshot key`: manages a target's API keys.

use std::time::Duration;

use zeroshot_protocol::api::{
    ConnectionList, EmptyParams, KeyCreate, KeyList, KeyRevoke, KeyRotate, Keys, ProfileList,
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

use super::team;
use crate::args::{DailyLimitArgs, TargetArgs};
use crate::format;
use crate::output::{self, Output};
use crate::target::Target;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a key and print it. It cannot be shown again
    Create(CreateArgs),
    /// List the keys
    List(TargetArgs),
    /// Create a key with the name and permissions of another. The old key expires after an overlap
    Rotate(RotateArgs),
    /// Revoke a key, and close its open connections
    Revoke(RevokeArgs),
}

#[derive(clap::Args)]
pub struct CreateArgs {
    /// The user or service that will use the key, such as `ci`
    name: Label,
    /// The key's permissions: any of runs:read, runs:submit, runs:control, runs:approve,
    /// connections:write, profiles:write, metrics:read, admin
    #[arg(long, value_name = "A,B", value_delimiter = ',', required = true)]
    scope: Vec<Scope>,
    /// The key's lifetime, such as 90s, 1h or 30d [default: 90d]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    expires_in: Option<Duration>,
    /// The team that the key belongs to [default: your own]
    #[arg(long)]
    team: Option<Name>,
    /// Restrict the key to runs on these repositories: `acme/app` or `acme/*` on GitHub,
    /// `git.example/group`, or a Git URL
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    repository: Vec<Location>,
    /// Restrict the key to runs of these team profiles. The runs may use the profiles' connections
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    profile: Vec<ProfileName>,
    /// Allow the key to use these of the team's stored connections
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    connection: Vec<ConnectionKey>,
    /// The user's account names on forges, if they differ from NAME. Approvals by these accounts do
    /// not count for the user's own merges
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    forge_user: Vec<Label>,
    /// The groups that the user is in, which an `approve` step can name
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    group: Vec<Label>,
    #[command(flatten)]
    daily_limit: DailyLimitArgs,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(clap::Args)]
pub struct RotateArgs {
    /// The old key's id, from `zeroshot key list`
    id: KeyId,
    /// How long the old key keeps working [default: 1d]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    overlap: Option<Duration>,
    /// The new key's lifetime [default: the old key's original lifetime]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    expires_in: Option<Duration>,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(clap::Args)]
pub struct RevokeArgs {
    /// The key's id, from `zeroshot key list`
    id: KeyId,
    /// Remove the key's user from the team, as when someone leaves: revoke all keys with that name,
    /// stop their queued and running runs, and delete their own connections and profiles
    #[arg(long)]
    purge: bool,
    #[command(flatten)]
    target: TargetArgs,
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Create(args) => create(args, output).await,
            Self::List(args) => {
                let keys = args
                    .resolve_server()?
                    .call::<KeyList>(&EmptyParams {})
                    .await?;
                output.show(&keys, table)
            }
            Self::Rotate(args) => rotate(args, output).await,
            Self::Revoke(args) => revoke(args, output).await,
        }
    }
}

async fn create(args: CreateArgs, output: Output) -> anyhow::Result<()> {
    let new_key = NewKey {
        name: args.name,
        scopes: args.scope.try_into()?,
        expires_in_seconds: args.expires_in.map(|duration| duration.as_secs()),
        team: args.team,
        grants: Grants {
            repositories: args.repository,
            profiles: args.profile,
            connections: args.connection,
            daily_limit: args.daily_limit.quota(),
            forge_users: args.forge_user,
            groups: args.group,
        },
    };
    let target = args.target.resolve_server()?;
    if output.is_text {
        note_unknown_names(&target, &new_key).await?;
    }
    output.show(&target.call::<KeyCreate>(&new_key).await?, format_created)
}

async fn rotate(args: RotateArgs, output: Output) -> anyhow::Result<()> {
    let target = args.target.resolve_server()?;
    let params = RotateKey {
        id: args.id,
        overlap_seconds: args.overlap.map(|duration| duration.as_secs()),
        expires_in_seconds: args.expires_in.map(|duration| duration.as_secs()),
    };
    output.show(&target.call::<KeyRotate>(&params).await?, format_created)
}

async fn revoke(args: RevokeArgs, output: Output) -> anyhow::Result<()> {
    let target = args.target.resolve_server()?;
    let params = RevokeKey {
        id: args.id,
        purge: args.purge,
    };
    let key = target.call::<KeyRevoke>(&params).await?;
    output.show(&key, |key| {
        if params.purge {
            format!("Revoked every key of {}, and stopped their runs.", key.name)
        } else {
            format!("Revoked the key {} ({}).", key.id, key.name)
        }
    })
}

/// Points out a team, profile or connection that the new key names but that does not exist. The
/// name may be misspelt, but that is not an error, because it may also be created later.
async fn note_unknown_names(target: &Target, new_key: &NewKey) -> anyhow::Result<()> {
    // The profiles and connections of a team other than the caller's cannot be listed.
    if let Some(name) = &new_key.team {
        team::find_or_note(target, name).await?;
        return Ok(());
    }
    let owned_by_team = OwnedBy { scope: Owner::Org };
    let profiles = target.call::<ProfileList>(&owned_by_team).await?.profiles;
    for name in &new_key.grants.profiles {
        if !profiles.iter().any(|profile| profile.name == *name) {
            output::note(format_args!("The team has no profile `{name}` yet."));
        }
    }
    let stored = target.call::<ConnectionList>(&owned_by_team).await?;
    for key in &new_key.grants.connections {
        if !stored.connections.iter().any(|found| found.key == *key) {
            output::note(format_args!("The team has no connection `{key}` yet."));
        }
    }
    Ok(())
}

fn format_created(created: &CreatedKey) -> String {
    format!(
        "Made the key {}, valid until {}. It is not shown again:\n\n  ZEROSHOT_API_KEY={}",
        created.info.id,
        created.info.expires_at,
        created.key.expose()
    )
}

fn table(list: &Keys) -> String {
    let header = [
        "ID",
        "NAME",
        "TEAM",
        "SCOPES",
        "LAST USED",
        "STATE",
        "GRANTS",
    ];
    format::table(header, list.keys.iter().map(row))
}

fn row(key: &KeyInfo) -> [String; 7] {
    let mut state = match key.revoked_at {
        Some(time) => format!("revoked {time}"),
        None if key.expires_at <= Timestamp::now() => format!("expired {}", key.expires_at),
        None => format!("valid until {}", key.expires_at),
    };
    if let Some(replacement) = &key.replaced_by {
        state += &format!(", rotated to {replacement}");
    }
    let last_used = key
        .last_used_at
        .map_or("never".into(), |time| time.to_string());
    [
        key.id.to_string(),
        key.name.to_string(),
        key.team.to_string(),
        format::join(key.scopes.iter().map(|scope| scope.name()), ","),
        last_used,
        state,
        format::join(key.grants.descriptions(), ", "),
    ]
}
