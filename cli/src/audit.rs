//! `zeroshot audit`.

use zeroshot_protocol::api::AuditList;
use zeroshot_protocol::audit::{AuditEntry, AuditPage, AuditSearch};
use zeroshot_protocol::text::{Label, Name};

use crate::output::{self, Output};
use crate::targets::TargetArg;

/// It shows one page, newest first.
#[derive(clap::Args)]
pub struct Args {
    /// Only what concerns this team
    #[arg(long)]
    team: Option<Name>,
    /// Only what keys of this name did
    #[arg(long, value_name = "NAME")]
    actor: Option<Label>,
    /// Only what was refused
    #[arg(long)]
    refusals: bool,
    /// How many entries a page has, up to 1000 [default: 50]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// The page that follows this entry
    #[arg(long, value_name = "ID")]
    after: Option<Label>,
    #[command(flatten)]
    target: TargetArg,
}

impl Args {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let Self {
            team,
            actor,
            refusals: only_refusals,
            limit,
            after,
            target,
        } = self;
        let search = AuditSearch {
            team,
            actor,
            only_refusals,
            limit,
            after,
        };
        output.show(
            &target.served()?.call::<AuditList>(&search).await?,
            |AuditPage { entries, next }| {
                let header = [
                    "AT", "TEAM", "WHO", "KEY", "FROM", "ACTION", "OUTCOME", "DETAIL",
                ];
                let more = next
                    .as_ref()
                    .map(|next| format!("\nOlder entries: add `--after {next}`"));
                output::table(header, entries.iter().map(row)) + &more.unwrap_or_default()
            },
        )
    }
}

fn row(
    AuditEntry {
        at, event, count, ..
    }: &AuditEntry,
) -> [String; 8] {
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    let outcome = event.refusal.map_or("done", |code| code.name());
    [
        at.to_string(),
        or_dash(event.team.as_ref().map(ToString::to_string)),
        or_dash(event.actor.as_ref().map(ToString::to_string)),
        or_dash(event.key_id.as_ref().map(ToString::to_string)),
        or_dash(event.address.map(|address| address.to_string())),
        event.action.clone(),
        if *count > 1 {
            format!("{outcome} ×{count}")
        } else {
            outcome.into()
        },
        event.detail.clone(),
    ]
}
