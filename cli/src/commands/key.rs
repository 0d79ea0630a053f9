//! `zeroshot key`: manages a target's API keys.

use std::time::Duration;

use zeroshot_protocol::api::{EmptyParams, KeyCreate, KeyList, KeyRevoke, KeyRotate, Keys};
use zeroshot_protocol::keys::{CreatedKey, Grants, KeyId, KeyInfo, NewKey, RevokeKey, RotateKey};
use zeroshot_protocol::text::Label;
use zeroshot_protocol::time::Timestamp;

use crate::args::{RightsArgs, TargetArgs};
use crate::format;
use crate::output::Output;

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
    #[command(flatten)]
    rights: RightsArgs,
    /// The key's lifetime, such as 90s, 1h or 30d [default: 90d]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    expires_in: Option<Duration>,
    /// The user's account names on forges, if they differ from NAME. Approvals by these accounts do
    /// not count for the user's own merges
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    forge_user: Vec<Label>,
    /// The groups that the user is in, which an `approve` step can name
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    group: Vec<Label>,
    /// Confirm that the key is for the existing user of this name, and may use their secrets
    #[arg(long)]
    same_user: bool,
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
    /// Also remove the key's user, as `zeroshot user remove --hand-over` does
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
        scopes: args.rights.scopes()?,
        expires_in_seconds: args.expires_in.map(|duration| duration.as_secs()),
        grants: Grants {
            forge_users: args.forge_user,
            groups: args.group,
            ..args.rights.grants()
        },
        team: args.rights.team,
        same_user: args.same_user,
    };
    let target = args.target.resolve_server()?;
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
        format::scopes(&key.scopes),
        last_used,
        state,
        format::join(key.grants.descriptions(), ", "),
    ]
}
