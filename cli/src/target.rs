//! `zeroshot target`.

use std::path::PathBuf;

use anyhow::{bail, ensure};
use serde_json::json;
use zeroshot_client::{self as client, Client};
use zeroshot_protocol::error::Code;
use zeroshot_protocol::origin::Origin;
use zeroshot_protocol::text::Invalid;

use crate::output::{self, Output};
use crate::registry::{Access, Entry, Registry};
use crate::serve;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Serve a target on this machine, and register it here as `local`
    Serve(Box<serve::Args>),
    /// Make a target known to this machine
    Add {
        #[arg(value_parser = name)]
        name: String,
        /// Such as https://zeroshot.example
        #[arg(long)]
        url: Origin,
        /// The target is served with `--no-auth`
        #[arg(long)]
        direct: bool,
    },
    /// List the targets that this machine knows
    List,
    /// Forget a target. Its runs stay on it
    Remove { name: String },
    /// Replace a lost or expired admin key. Run it on the target's machine, which may be serving
    ResetAdminKey(serve::Place),
    /// Stop this machine's target from taking runs, and wait for those that it has. A restart ends this
    Drain(serve::Place),
    /// Copy this machine's target's database, which may be in use, to one file. It holds no master key
    Backup {
        file: PathBuf,
        #[command(flatten)]
        place: serve::Place,
    },
    /// Fill a new SQLite or Postgres database from a backup
    Restore {
        file: PathBuf,
        #[command(flatten)]
        place: serve::Place,
    },
    /// Encrypt all secrets under a new master key. Stop every server first
    RotateMasterKey(serve::Place),
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Serve(args) => args.execute().await,
            Self::Add { name, url, direct } => add(&name, url, direct).await,
            Self::List => list(output),
            Self::Remove { name } => Registry::update(|registry| {
                registry.get(&name)?;
                registry.targets.remove(&name);
                Ok(())
            }),
            Self::Drain(place) => {
                place
                    .console()
                    .await?
                    .drain(|left| output::note(format_args!("Runs still going: {left}")))
                    .await?;
                output.show(&json!({"drained": true}), |_| {
                    "The target has no runs, and takes none.".into()
                })
            }
            Self::Backup { file, place } => {
                place.console().await?.back_up(&file).await?;
                output.show(&json!({"backup": file.to_string_lossy()}), |_| {
                    format!(
                        "Wrote {}. To restore its secrets, you also need the master key.",
                        file.display()
                    )
                })
            }
            Self::Restore { file, place } => {
                let has_key = zeroshot_server::restore(&place.resolve()?, &file).await?;
                output.show(&json!({"restored": true, "hasMasterKey": has_key}), |_| {
                    let key = if has_key {
                        ""
                    } else {
                        " Put the backup's master key in place before you serve."
                    };
                    format!("Restored {}.{key}", file.display())
                })
            }
            Self::RotateMasterKey(place) => {
                let rotated = place.console().await?.rotate_master_key().await?;
                let (new, old) = (
                    rotated.new_key.to_string_lossy(),
                    rotated.old_key.to_string_lossy(),
                );
                output.show(&json!({"keyFile": new, "oldKeyFile": old}), |_| {
                    format!(
                        "The new key is in {new}; give it to every server.\n\
                         Earlier backups need the old one, in {old}; move that off this machine."
                    )
                })
            }
            Self::ResetAdminKey(place) => {
                let file = place.console().await?.reset_admin_key().await?;
                output.show(&json!({"keyFile": file.to_string_lossy()}), |_| {
                    format!(
                        "The old admin key is revoked. The new one is in {}",
                        file.display()
                    )
                })
            }
        }
    }
}

async fn add(name: &str, origin: Origin, is_direct: bool) -> anyhow::Result<()> {
    let needs_key = match Client::connect(&origin, None).await {
        Ok(_) => false,
        Err(client::Error::Refused(refusal)) if refusal.code == Code::KeyMissing => true,
        Err(error) => {
            return Err(
                anyhow::Error::from(error).context(format!("no target answers at {origin}"))
            );
        }
    };
    match (needs_key, is_direct) {
        (true, true) => bail!("the target at {origin} needs a key; leave out `--direct`"),
        (false, false) => bail!("the target at {origin} takes no keys; add it with `--direct`"),
        _ => {}
    }
    Registry::update(|registry| {
        ensure!(
            !registry.targets.contains_key(name),
            "there is a target `{name}` already; remove it first with `zeroshot target remove {name}`"
        );
        registry.insert(Entry::new(name, origin, needs_key), None);
        Ok(())
    })
}

fn list(output: Output) -> anyhow::Result<()> {
    let targets: Vec<_> = Registry::load()?.targets.into_values().collect();
    let row = |target: &Entry| {
        let mode = if target.access == Access::Direct {
            "direct"
        } else {
            "hosted"
        };
        [target.name.clone(), target.origin.to_string(), mode.into()]
    };
    let objects = targets
        .iter()
        .map(row)
        .map(|[name, origin, mode]| json!({"name": name, "origin": origin, "mode": mode}));
    output.show(&json!({"targets": objects.collect::<Vec<_>>()}), |_| {
        output::table(["NAME", "ORIGIN", "MODE"], targets.iter().map(row))
    })
}

/// As the released CLI has it, which would refuse the whole file for one other name.
fn name(text: &str) -> Result<String, Invalid> {
    let is_valid = (1..=64).contains(&text.len())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        && !text.starts_with('-')
        && !text.ends_with('-');
    is_valid
        .then(|| text.into())
        .ok_or_else(|| Invalid::new(text, "1 to 64 letters, digits and inner hyphens"))
}
