//! `zeroshot list`: lists runs. With a filter or as text, it shows one page, newest first.
//! Otherwise it prints all runs, oldest first, as the SDK expects.

use zeroshot_protocol::api::{EmptyParams, RunList, RunSearch, RunSummary, Search, SearchPage};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::inbox::RequestKind;
use zeroshot_protocol::source::{Branch, Repository};
use zeroshot_protocol::status::State;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;

use crate::args::{TargetOrFileArgs, parse_variant};
use crate::output::{self, Output};
use crate::{format, run_id};

const MAX_TITLE_COLUMNS: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    /// Show only runs in this state: queued, running, succeeded or failed
    #[arg(long, value_parser = parse_variant::<State>)]
    state: Option<State>,
    /// Show only runs on this repository
    #[arg(long)]
    repository: Option<Repository>,
    /// Show only runs from this branch
    #[arg(long)]
    branch: Option<Branch>,
    /// Show only runs whose title contains this text
    #[arg(long, value_name = "TEXT")]
    title: Option<Label>,
    /// Show only the runs of this user
    #[arg(long, value_name = "NAME")]
    submitter: Option<Label>,
    /// Show this team's runs. Only an operator may name another team than their own
    #[arg(long)]
    team: Option<Name>,
    /// Show the runs of every team, if you are an operator
    #[arg(long, conflicts_with = "team")]
    all_teams: bool,
    /// The number of runs per page [default: 50]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// Show the page that follows this run
    #[arg(long, value_name = "RUN_ID")]
    after: Option<RunId>,
    #[command(flatten)]
    location: TargetOrFileArgs,
}

impl Args {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let target = self.location.resolve()?;
        let after = match self.after {
            Some(partial_id) => Some(target.find_run_in(partial_id, true).await?),
            None => None,
        };
        let search = Search {
            state: self.state,
            repository: self.repository,
            branch: self.branch,
            title: self.title,
            submitter: self.submitter,
            team: self.team,
            all_teams: self.all_teams,
            limit: self.limit,
            after,
            ..Search::default()
        };
        if search == Search::default() && !output.is_text {
            return output::print_json(&target.call::<RunList>(&EmptyParams {}).await?);
        }
        let page = target.call::<RunSearch>(&search).await?;
        output.show(&page, |page| {
            format_page(page, target.is_local(), search.all_teams)
        })
    }
}

fn format_page(page: &SearchPage, is_local: bool, shows_teams: bool) -> String {
    let rows = page.runs.iter().map(row);
    let mut text = if page.runs.is_empty() {
        "There are no such runs.".into()
    } else if is_local {
        // All local runs have the same submitter, so that column is left out.
        let rows = rows.map(|row| {
            let [id, age, duration, cost, _submitter, title, status] = row;
            [id, age, duration, cost, title, status]
        });
        format::table(["RUN", "AGE", "TOOK", "COST", "TITLE", "STATUS"], rows)
    } else if shows_teams {
        let rows = rows.zip(&page.runs).map(|(row, run)| {
            let [id, age, duration, cost, submitter, title, status] = row;
            [
                id,
                age,
                duration,
                cost,
                format::or_dash(run.team.as_ref()),
                submitter,
                title,
                status,
            ]
        });
        format::table(
            [
                "RUN", "AGE", "TOOK", "COST", "TEAM", "BY", "TITLE", "STATUS",
            ],
            rows,
        )
    } else {
        format::table(
            ["RUN", "AGE", "TOOK", "COST", "BY", "TITLE", "STATUS"],
            rows,
        )
    };
    if let Some(next) = &page.next {
        text += &format!("\nOlder runs: add `--after {}`", run_id::shorten(next));
    }
    text
}

fn row(summary: &RunSummary) -> [String; 7] {
    let run = &summary.run;
    let duration = if run.status.is_finished() {
        format::duration(summary.updated_at.since(summary.submitted_at))
    } else {
        String::new()
    };
    let cost = match summary.usage.map(|usage| usage.cost_usd) {
        Some(Some(cost)) => cost.to_string(),
        Some(None) => "unknown".into(),
        None => String::new(),
    };
    let mut status = format::short_status(&run.status);
    status += &format::queue_suffix(summary);
    match summary.requests.first().map(|request| request.kind) {
        Some(RequestKind::Approval) => status += ", waits for approval",
        Some(RequestKind::Question) => status = "waits for an answer".into(),
        None => {}
    }
    if let Some(parked) = summary.parked.first() {
        status += &format!(", parked until {}", parked.until);
    }
    [
        run_id::shorten(&run.header.run_id).into(),
        format::duration(Timestamp::now().since(summary.submitted_at)),
        duration,
        cost,
        summary.submitter.to_string(),
        console::truncate_str(run.header.title.as_str(), MAX_TITLE_COLUMNS, "…").into(),
        status,
    ]
}
