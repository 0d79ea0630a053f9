//! `zeroshot status`: shows the current status of one run.

use std::path::Path;

use serde::Serialize;
use zeroshot_protocol::api::{RunLinks, RunSummary};
use zeroshot_protocol::inbox::Request;
use zeroshot_protocol::network::RunNetwork;
use zeroshot_protocol::status::{Parked, RunStatus, State};
use zeroshot_protocol::text::Label;

use crate::args::RunIdArgs;
use crate::output::Output;
use crate::{format, request_text};

/// The command's JSON output: a status as the CLI of Zeroshot 10 prints it, with further fields
/// only where they apply.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StatusJson<'a> {
    #[serde(flatten)]
    run: &'a RunStatus,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    parked: &'a [Parked],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    requests: &'a [Request],
    #[serde(skip_serializing_if = "Option::is_none")]
    queue_place: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    submitter: Option<&'a Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    network: Option<&'a RunNetwork>,
    #[serde(flatten)]
    links: &'a RunLinks,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_blocked: bool,
}

pub async fn execute(run: RunIdArgs, output: Output) -> anyhow::Result<()> {
    let (target, run_id) = run.resolve_in_all_teams().await?;
    let mut summary = target.inspect_run(&run_id).await?;
    // The SDK of Zeroshot 10 cannot parse the source of a working copy that has no remote.
    if let Some(local_runs) = target.local_runs()
        && local_runs.is_from_user_directory(&run_id)
    {
        let source = &mut summary.run.header.source;
        source.take_if(|source| !source.is_portable());
    }
    let submitter = (!target.is_local()).then_some(&summary.submitter);
    let directory = target.working_directory(&run_id);
    let network = summary.network.as_ref();
    let json = StatusJson {
        run: &summary.run,
        parked: &summary.parked,
        requests: &summary.requests,
        queue_place: summary.queue_place,
        submitter,
        links: &summary.links,
        is_blocked: summary.is_blocked,
        network: network.filter(|one| !one.reached.is_empty() || !one.refused.is_empty()),
    };
    output.show(&json, |_| {
        format_summary(&summary, submitter, directory.as_deref())
    })
}

fn format_summary(
    summary: &RunSummary,
    submitter: Option<&Label>,
    directory: Option<&Path>,
) -> String {
    let mut lines = vec![format_run(&summary.run, &format::queue_suffix(summary))];
    if let Some(name) = submitter {
        lines.push(format!("It was submitted by {name}."));
    }
    if let Some(job) = &summary.links.ci {
        lines.push(format!("It comes from {job}."));
    }
    if let Some(trigger) = &summary.links.trigger {
        lines.push(format!("It comes from the trigger {trigger}."));
    }
    if let Some(plan) = &summary.links.plan_id {
        lines.push(format!("It is a part of the plan {plan}."));
    }
    if let Some(url) = summary.pull_request() {
        lines.push(format!("Its pull request is {}.", url.escape_debug()));
    }
    if let Some(directory) = directory {
        lines.push(format!("Its directory is {}.", directory.display()));
    }
    for parked in &summary.parked {
        lines.push(format!(
            "  {} waits, until {} at the latest, because {}",
            parked.node, parked.until, parked.reason
        ));
    }
    lines.extend(summary.requests.iter().flat_map(request_text::describe));
    if !summary.requests.is_empty() {
        lines.push("`zeroshot inbox` says how to respond.".into());
    }
    if let Some(successor) = summary
        .successor
        .as_ref()
        .filter(|_| summary.run.status.state() == State::Succeeded)
    {
        lines.push(format!("It went on as {successor}."));
    }
    if let Some(usage) = summary.usage {
        lines.push(format!("Its agents have used {usage}."));
    }
    if let Some(network) = summary
        .network
        .as_ref()
        .filter(|one| !one.reached.is_empty())
    {
        lines.push(format!(
            "It has reached {}.",
            format::join(&network.reached, ", ")
        ));
    }
    lines.extend(format::refused_hosts(summary));
    lines.join("\n")
}

/// Formats a run's title, source and status, and its links to resumed runs.
pub fn format_run(run: &RunStatus, queue_suffix: &str) -> String {
    let mut lines = vec![format!("{}  {}", run.header.run_id, run.header.title)];
    if let Some(source) = &run.header.source {
        lines.push(source.to_string());
    }
    lines.push(format::full_status(&run.status) + queue_suffix);
    if let Some(recovery) = &run.workspace_recovery {
        if let Some(predecessor) = &recovery.resumed_from {
            lines.push(format!("It continues {predecessor}."));
        }
        if let Some(successor) = &recovery.successor_run_id {
            lines.push(format!("It went on as {successor}."));
        }
        if recovery.recoverable {
            lines.push("`zeroshot resume` continues it.".into());
        }
    }
    lines.join("\n")
}
