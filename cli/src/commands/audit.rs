//! `zeroshot audit`: shows one page of a target's audit log, newest first.

use zeroshot_protocol::api::AuditList;
use zeroshot_protocol::audit::{AuditEntry, AuditPage, AuditSearch};
use zeroshot_protocol::text::{Label, Name};

use crate::args::TargetArgs;
use crate::format;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// Show only the entries that concern this team
    #[arg(long)]
    team: Option<Name>,
    /// Show only the actions of API keys with this name
    #[arg(long, value_name = "NAME")]
    actor: Option<Label>,
    /// Show only refused requests
    #[arg(long)]
    refusals: bool,
    /// The number of entries per page, up to 1000 [default: 50]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// Show the page that follows this entry
    #[arg(long, value_name = "ID")]
    after: Option<Label>,
    #[command(flatten)]
    target: TargetArgs,
}

impl Args {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let target = self.target.resolve_server()?;
        let search = AuditSearch {
            team: self.team,
            actor: self.actor,
            only_refusals: self.refusals,
            limit: self.limit,
            after: self.after,
        };
        output.show(&target.call::<AuditList>(&search).await?, format_page)
    }
}

fn format_page(page: &AuditPage) -> String {
    let header = [
        "AT", "TEAM", "WHO", "KEY", "FROM", "ACTION", "OUTCOME", "DETAIL",
    ];
    let mut text = format::table(header, page.entries.iter().map(row));
    if let Some(next) = &page.next {
        text += &format!("\nOlder entries: add `--after {next}`");
    }
    text
}

fn row(entry: &AuditEntry) -> [String; 8] {
    let event = &entry.event;
    let mut outcome = event.refusal.map_or("done", |code| code.name()).to_owned();
    if entry.count > 1 {
        outcome += &format!(" ×{}", entry.count);
    }
    [
        entry.at.to_string(),
        or_dash(event.team.as_ref()),
        or_dash(event.actor.as_ref()),
        or_dash(event.key_id.as_ref()),
        or_dash(event.address),
        event.action.clone(),
        outcome,
        event.detail.clone(),
    ]
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
