//! `zeroshot audit`: shows a page of a target's audit log, or exports all of it, newest first.

use zeroshot_protocol::api::AuditList;
use zeroshot_protocol::audit::{AuditEntry, AuditPage, AuditSearch};
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;

use crate::args::{TargetArgs, parse_past_time};
use crate::format::{self, or_dash};
use crate::output::{self, Output};

const EXPORT_PAGE_SIZE: u32 = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// Show only the entries that concern this team
    #[arg(long)]
    team: Option<Name>,
    /// Show only the actions of this user
    #[arg(long, value_name = "NAME")]
    actor: Option<Label>,
    /// Show only refused requests
    #[arg(long)]
    refusals: bool,
    /// Show only the entries from this time on: an age such as 30d, or a date such as 2027-01-31
    #[arg(long, value_name = "TIME", value_parser = parse_past_time)]
    since: Option<Timestamp>,
    /// Print every matching entry as one line of JSON
    #[arg(long, conflicts_with = "limit")]
    export: bool,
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
        let mut search = AuditSearch {
            team: self.team,
            actor: self.actor,
            only_refusals: self.refusals,
            since: self.since,
            limit: self.limit,
            after: self.after,
        };
        if !self.export {
            return output.show(&target.call::<AuditList>(&search).await?, format_page);
        }
        search.limit = Some(EXPORT_PAGE_SIZE);
        loop {
            let page = target.call_with_retries::<AuditList>(&search).await?;
            page.entries.iter().try_for_each(output::print_json)?;
            match page.next {
                Some(next) => search.after = Some(next.parse()?),
                None => return Ok(()),
            }
        }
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
