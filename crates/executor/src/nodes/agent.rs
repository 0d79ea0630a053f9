//! Runs one turn of an agent CLI.

use url::Url;
use zeroshot_agents::{
    Adapter, Audience, Prompt, Request, SideAnswer, Transcript, attachments_section,
};
use zeroshot_error::{Context, Error, Result};
use zeroshot_ledger::{Abort, ArtifactKind, Fact, Outcome, Report, Turn};
use zeroshot_protocol::approval::{AnsweringAgent, ReviewerInfo};
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::plan::Agent;
use zeroshot_protocol::time::Timestamp;
use zeroshot_sandbox::JobPaths;
use zeroshot_sandbox::job::{Exit, Job, STARTED};
use zeroshot_sandbox::output::OutputParser;

use super::node_jobs::{ActiveTurn, JobKind, NodeJobs};
use crate::content::replaced_files;
use crate::conversations;
use crate::delivery::conventions_prompt;
use crate::error::{RunError, TurnError};
use crate::jobs::Termination;
use crate::network::{AgentTurn, ModelAccess};
use crate::review::{self, workspace_mode};

const MAX_URL_BYTES: usize = 2048;

pub async fn execute(
    nodes: &NodeJobs,
    active: &mut ActiveTurn,
    node: &Executable,
    agent: &Agent,
) -> Result<Report, TurnError> {
    let run = &*nodes.run;
    let registry = &run.machine.agent_registry;
    let turn = active.turn.clone();
    let choices = run.spec.plan.choices(agent);
    let choice = choices.get(turn.conversation.agent_index);
    let choice = choice.context("the node has no such fallback")?;
    let adapter = registry.adapter(&choice.harness);
    let adapter = adapter.map_err(|problem| agent_unavailable(node, problem))?;
    let price = registry.price(choice.provider, &choice.model);
    // The previous turn met a rate limit or an outage, and this is the wait before the retry.
    if let Some(parking) = &turn.parking {
        let wait = tokio::time::sleep(parking.until.since(Timestamp::now()));
        active.cancel.run_until_cancelled(wait).await;
    }

    let placement = nodes.placement_of(&turn, active.image.clone());
    let job = &placement.job;
    let paths = run.sandbox().paths(job);
    if !restore_conversation(nodes, &turn, job, adapter).await? {
        return Ok(Outcome::ConversationLost.into());
    }
    let side_answer = SideAnswer::for_turn(node, &turn);
    let prompt = prompt(nodes, node, &turn, &paths).await?;
    if job.written_at(STARTED).is_none() {
        run.events
            .emit_artifact(turn.id.execution, ArtifactKind::Prompt, &prompt)
            .await;
    }
    let mut variables = nodes.jobs.variables(&choice.connections);
    let base_url = choice.provider.base_url();
    let base_url = base_url.and_then(|name| variables.get(name));
    let answering = AnsweringAgent {
        harness: choice.harness.clone(),
        provider: choice.provider,
        model: choice.model.clone(),
        connection: choice.account(),
        endpoint: base_url.map(|url| {
            run.events
                .redact_and_truncate(&public_part(url), MAX_URL_BYTES)
        }),
    };
    let model_access = nodes.jobs.sockets.open_for_agent(AgentTurn {
        job,
        turn: &turn,
        adapter,
        choice,
        agent: &answering,
        has_usage_limit: active.has_usage_limit,
    });
    let model_access = model_access.await?;
    let model_access = model_access.as_deref();
    if let Some(access) = model_access {
        access.replace_keys(&mut variables, job.forwarder_address);
    }
    let is_self_reporting = model_access.is_none();
    let answer_type = node.answer_type();
    let command = adapter.command(Request {
        choice,
        prompt,
        answer_type: &answer_type,
        side_answer,
        conversation_id: turn.conversation.id.as_deref(),
        trusts_workspace: !node.is_verifier(),
        has_usage_limit: active.has_usage_limit && is_self_reporting,
        max_cost: active
            .max_cost
            .filter(|_| is_self_reporting && price.is_none()),
        has_web_tools: model_access.is_none_or(ModelAccess::allows_web_tools),
        environment: variables,
        cache_variables: &nodes.run.environment().definition.caches,
        mcp: &agent.mcp,
        paths,
    });

    let mut transcript = Transcript::new(adapter, &turn.conversation, price)
        .with_mcp_servers(&agent.mcp)
        .with_list_price_of(&choice.model)
        .with_prices(|model| registry.price(choice.provider, model));
    let kind = match model_access {
        Some(_) => JobKind::MeteredAgent,
        None => JobKind::SelfReportingAgent(&answering),
    };
    let running = nodes.run_job(active.control(), &placement, command, &mut transcript, kind);
    let (termination, duration) = match model_access {
        Some(access) => access.meter_while(running).await?,
        None => running.await?,
    };
    if termination == Termination::Exited(Exit::NOT_FOUND) && !transcript.has_events {
        return Err(
            agent_unavailable(node, missing_program(&adapter.required_program(), job)).into(),
        );
    }
    let outcome = nodes.outcome(termination, node, |exit| {
        match transcript.provider_error() {
            Some(error) => error.outcome(
                Timestamp::now(),
                turn.parking.as_ref(),
                transcript.has_progressed,
                run.machine.limits.park_timeout,
            ),
            None => transcript.outcome(exit, &answer_type),
        }
    });
    let mut usage_report = transcript.final_usage(&outcome);
    let mut answering = run.events.answering_agent(&answering, transcript.model());
    if let Some(ModelAccess { meter, .. }) = model_access {
        usage_report = meter.final_usage(usage_report.usage);
        answering = meter.answering_agent();
    }
    if job.written_at(STARTED).is_some() {
        let used = Fact::UsageReported {
            execution: turn.id.execution,
            agent: answering.clone(),
            usage_report,
        };
        run.events.emit_fact(used).await;
    }
    let (outcome, remarks) = transcript.with_side_answer(outcome, side_answer);
    if let Some(failure) = &transcript.mcp_failure {
        return Err(mcp_unavailable(node, failure).into());
    }
    nodes.log_discarded_edits(active, &placement).await;
    let reviewer = node.is_verifier().then(|| ReviewerInfo {
        workspace: workspace_mode(run, &node.name),
        agent: Some(answering),
        waivers: remarks.waivers,
        ..ReviewerInfo::default()
    });
    Ok(Report {
        milliseconds: duration.as_millis().try_into().unwrap_or(u64::MAX),
        reviewer,
        summary: remarks.summary,
        conversation: transcript.conversation_id,
        ..outcome.into()
    })
}

/// Returns false if the turn is to resume a conversation whose files are gone. Those of an earlier
/// run's conversation are unpacked first.
async fn restore_conversation(
    nodes: &NodeJobs,
    turn: &Turn,
    job: &Job,
    adapter: Adapter<'_>,
) -> Result<bool> {
    let run = &*nodes.run;
    if turn.conversation.id.is_none() || job.home.exists() {
        return Ok(true);
    }
    let Some(archive) = &turn.conversation.archive else {
        // A CLI that uses the user's login keeps its conversations in the user's home directory.
        let can_move = adapter.conversation_directory().is_some();
        return Ok(can_move && run.machine.uses_users_tools());
    };
    conversations::restore(run, archive, job.home.clone()).await?;
    nodes.jobs.give_to_jobs(job.home.clone()).await?;
    Ok(true)
}

async fn prompt(
    nodes: &NodeJobs,
    node: &Executable,
    turn: &Turn,
    paths: &JobPaths,
) -> Result<String> {
    let run = &*nodes.run;
    let mut background = conventions_prompt(run, node).await?;
    if let Some(directory) = &paths.attachments {
        background += &attachments_section(&run.spec.attachments, directory);
    }
    let context;
    let (audience, news) = if node.is_verifier() {
        context = review::context::for_agent(run, &nodes.ignored, turn).await?;
        (
            Audience::Verifier(&context),
            replaced_files::prompt_section(run).await?,
        )
    } else {
        let writer = Audience::Writer {
            is_in_place: run.in_place_checkout().is_some(),
            withheld: nodes.ignored.withheld().await?.files,
        };
        (writer, String::new())
    };
    let prompt = Prompt {
        node,
        turn,
        nodes: &run.spec.nodes,
        plan: &run.spec.plan,
        audience,
        background,
        news,
    };
    Ok(prompt.render())
}

fn agent_unavailable(node: &Executable, problem: String) -> RunError {
    RunError {
        reason: Abort::AgentUnavailable,
        cause: Error::permanent(format!("node `{}` {problem}", node.name)),
    }
}

fn mcp_unavailable(node: &Executable, failure: &str) -> RunError {
    let note = if node.is_verifier() {
        " A reviewer's server starts outside the work, so it cannot be a file of the repository."
    } else {
        ""
    };
    RunError {
        reason: Abort::EnvironmentSetupFailed,
        cause: Error::permanent(format!(
            "for `{}`, {failure} Install the server, or correct `mcp` and run `zeroshot resume RUN \
             --graph FILE`.{note}",
            node.name
        )),
    }
}

fn missing_program(program: &str, job: &Job) -> String {
    let location = match job.image {
        Some(_) => "in the run's image",
        None => "on the target",
    };
    format!(
        "needs {program}, which is not on the PATH {location}; install it there, or into \
         $ZEROSHOT_TOOLS/bin with a hook"
    )
}

/// Returns a URL without its user name, password and query, which may be secret.
fn public_part(url: &str) -> String {
    Url::parse(url.trim()).map_or("no URL".into(), |url| {
        url.origin().ascii_serialization() + url.path().trim_end_matches('/')
    })
}
