//! `zeroshot key`.

use std::time::Duration;

use zeroshot_protocol::api::{KeyCreate, KeyList, KeyRef, KeyRevoke, Nothing};
use zeroshot_protocol::keys::{CreatedKey, KeyId, KeyInfo, NewKey, Scope};
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;

use crate::output::{self, Output};
use crate::targets::TargetArg;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a key, and print it this once
    Create {
        /// Who or what uses it, such as `ci`
        name: Label,
        /// Any of runs:read, runs:submit, runs:control, connections:write, profiles:write, admin
        #[arg(long, value_name = "A,B", value_delimiter = ',', required = true)]
        scope: Vec<Scope>,
        /// Such as 90s, 1h or 30d [default: 90d]
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        expires_in: Option<Duration>,
        /// The team whose runs it sees [default: your own]
        #[arg(long)]
        team: Option<Name>,
        #[command(flatten)]
        target: TargetArg,
    },
    /// List the keys
    List(TargetArg),
    /// Revoke a key, and end its open streams
    Revoke {
        id: KeyId,
        #[command(flatten)]
        target: TargetArg,
    },
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Create { name, scope, expires_in, team, target } => {
                let scopes = scope.try_into().map_err(anyhow::Error::msg)?;
                let new = NewKey {
                    name,
                    scopes,
                    expires_in_seconds: expires_in.map(|time| time.as_secs()),
                    team,
                };
                output.show(&target.resolve()?.call::<KeyCreate>(&new).await?, |CreatedKey { info, key }| {
                    format!(
                        "Made the key {}, valid until {}. It is not shown again:\n\n  ZEROSHOT_API_KEY={}",
                        info.id,
                        info.expires_at,
                        key.expose()
                    )
                })
            }
            Self::List(target) => {
                output.show(&target.resolve()?.call::<KeyList>(&Nothing {}).await?, |list| {
                    output::table(
                        ["ID", "NAME", "TEAM", "SCOPES", "LAST USED", "STATE"],
                        list.keys.iter().map(row),
                    )
                })
            }
            Self::Revoke { id, target } => {
                let key = target.resolve()?.call::<KeyRevoke>(&KeyRef { id }).await?;
                output.show(&key, |key| format!("Revoked the key {} ({}).", key.id, key.name))
            }
        }
    }
}

fn row(key: &KeyInfo) -> [String; 6] {
    let scopes: Vec<_> = key.scopes.iter().map(|scope| scope.name()).collect();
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
        state,
    ]
}
