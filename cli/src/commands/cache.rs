//! `zeroshot cache`: lists and clears the prepared environments of local runs or of a team.

use zeroshot_protocol::api::{CacheClear, CacheList, EmptyParams};
use zeroshot_protocol::cache::CacheEntry;

use crate::args::TargetArgs;
use crate::format;
use crate::output::Output;

/// This much of a key tells the entries apart.
const SHOWN_KEY_LENGTH: usize = 12;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the prepared environments, the most recently used first
    List(TargetArgs),
    /// Make later runs build their images and run their hooks afresh
    Clear(TargetArgs),
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::List(target) => {
                let list = target.resolve()?.call::<CacheList>(&EmptyParams {}).await?;
                output.show(&list, |list| {
                    let header = ["KEY", "REPOSITORY", "SIZE", "LAST USED"];
                    format::table(header, list.entries.iter().map(row))
                })
            }
            Self::Clear(target) => {
                target.refuse_key_without_target()?;
                let removed = target
                    .resolve()?
                    .call::<CacheClear>(&EmptyParams {})
                    .await?;
                output.show(&removed, |removed| {
                    let bytes = removed.entries.iter().map(|entry| entry.bytes).sum();
                    format!("Later runs start afresh. This has freed {}.", size(bytes))
                })
            }
        }
    }
}

fn row(entry: &CacheEntry) -> [String; 4] {
    [
        entry.key.chars().take(SHOWN_KEY_LENGTH).collect(),
        entry
            .repository
            .as_ref()
            .map_or("none".into(), ToString::to_string),
        size(entry.bytes),
        entry.last_used_at.to_string(),
    ]
}

fn size(bytes: u64) -> String {
    format!("{} MiB", bytes.div_ceil(1 << 20))
}
