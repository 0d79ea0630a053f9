//! `zeroshot spend`: reports what a target's runs have cost.

use zeroshot_protocol::api::SpendGet;
use zeroshot_protocol::spend::{Spend, SpendGrouping, SpendParams, SpendReport, SpendRow};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::Usd;

use crate::args::{TargetArgs, parse_past_time, parse_variant};
use crate::format;
use crate::output::{self, Output};

#[derive(clap::Args)]
pub struct Args {
    /// What the rows stand for: team, user, repository, model or day
    #[arg(long, value_name = "WHAT", default_value = "user", value_parser = parse_variant::<SpendGrouping>)]
    by: SpendGrouping,
    /// The first day, in UTC: an age such as 7d, or a date such as 2027-01-01 [default: a report of 30 days]
    #[arg(long, value_name = "TIME", value_parser = parse_past_time)]
    since: Option<Timestamp>,
    /// The last day [default: today]
    #[arg(long, value_name = "TIME", value_parser = parse_past_time)]
    until: Option<Timestamp>,
    /// Count only this team's runs [default: all teams for an operator, and otherwise your own]
    #[arg(long)]
    team: Option<Name>,
    /// Print CSV, for a spreadsheet
    #[arg(long)]
    csv: bool,
    #[command(flatten)]
    target: TargetArgs,
}

impl Args {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let Self {
            by,
            since,
            until,
            team,
            ..
        } = self;
        let params = SpendParams {
            by,
            since,
            until,
            team,
        };
        let report = self
            .target
            .resolve_server()?
            .call::<SpendGet>(&params)
            .await?;
        if self.csv {
            return output::print_bytes(&to_csv(&report)?);
        }
        output.show(&report, table)
    }
}

fn table(report: &SpendReport) -> String {
    let SpendReport {
        first_day,
        last_day,
        total,
        ..
    } = report;
    if report.rows.is_empty() {
        return format!("No agent has worked from {first_day} to {last_day}.");
    }
    let row = |name: String, spend: &Spend| [name, spend.tokens.to_string(), cost(spend)];
    let rows = report.rows.iter().map(|one| row(label(one), &one.spend));
    let rows = rows.chain([row("Total".into(), total)]);
    let header = format!("{:?}", report.by).to_uppercase();
    let table = format::table([&header, "TOKENS", "COST"], rows);
    let mut text = format!("{table}\nThis covers {first_day} to {last_day}, in UTC.");
    if total.cost_usd.is_none() {
        text += " An operator sets further prices with `--prices`.";
    }
    text
}

fn label(row: &SpendRow) -> String {
    let name = if row.name.is_empty() {
        "(none)"
    } else {
        &row.name
    };
    match &row.team {
        Some(team) if row.is_removed => format!("{name} ({team}, removed)"),
        Some(team) => format!("{name} ({team})"),
        None => name.into(),
    }
}

fn cost(spend: &Spend) -> String {
    let dollars = spend.known_cost_usd;
    let known = Usd::try_from(dollars).map_or(format!("${dollars:.2}"), |cost| cost.to_string());
    match spend.unpriced_tokens {
        0 => known,
        _ if dollars == 0.0 => "unknown".into(),
        tokens => format!("{known}, and {tokens} tokens without a price"),
    }
}

fn to_csv(report: &SpendReport) -> anyhow::Result<Vec<u8>> {
    let mut writer = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::NonNumeric)
        .from_writer(Vec::new());
    writer.write_record([
        "name",
        "team",
        "removed",
        "tokens",
        "cost_usd",
        "known_cost_usd",
        "unpriced_tokens",
    ])?;
    for SpendRow {
        name,
        team,
        is_removed,
        spend,
    } in &report.rows
    {
        writer.write_record([
            inert(name),
            format::join(team, ""),
            is_removed.to_string(),
            spend.tokens.to_string(),
            format::join(spend.cost_usd, ""),
            spend.known_cost_usd.to_string(),
            spend.unpriced_tokens.to_string(),
        ])?;
    }
    Ok(writer.into_inner()?)
}

/// Keeps a spreadsheet from running a name as a formula. Where the separator of lists is `;`, it also
/// starts a new cell after that character, so each such part is guarded.
fn inert(name: &str) -> String {
    let guard = |part: &str| {
        let start = part.trim_start_matches(|first: char| first.is_whitespace() || first == '"');
        let is_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    format::join(name.split(';').map(guard), ";")
}
