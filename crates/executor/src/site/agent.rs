//! An agent's turn.

use anyhow::{Context, anyhow};
use url::Url;
use zeroshot_ledger::{Abort, ArtifactKind, Fact, Report};
use zeroshot_protocol::approval::{AnsweringAgent, ReviewerInfo};
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::plan::Agent;
use zeroshot_protocol::time::Timestamp;

use super::RunExecutor;
use super::turn::{Mishap, Place, TurnRequest};
use crate::halt::Halt;
use crate::job::End;
use zeroshot_agents::{self as harness, Audience, Request, Transcript};
use zeroshot_sandbox::job::{Exit, STARTED};

const MAX_URL_BYTES: usize = 2048;

impl RunExecutor {
    pub(super) async fn run_agent(
        &self,
        assignment: &mut TurnRequest,
        place: &Place,
        node: &Executable,
        agent: &Agent,
    ) -> Result<Report, Mishap> {
        let (turn, agent_registry) = (&assignment.turn, &self.runner.agent_registry);
        let choices = self.brief.plan.choices(agent);
        let choice = choices
            .get(turn.conversation.choice)
            .context("unknown fallback")?;
        let unavailable = |problem| {
            Halt::because(Abort::AgentUnavailable)(anyhow!("node `{}` {problem}", node.name))
        };
        let (adapter, price) = (
            agent_registry
                .adapter(&choice.harness)
                .map_err(unavailable)?,
            agent_registry.price(choice),
        );
        if let Some(parking) = &turn.parking {
            let waited = tokio::time::sleep(parking.until.since(Timestamp::now()));
            assignment.cancel.run_until_cancelled(waited).await;
        }
        let (answer, workspace) = (node.answer_type(), self.workspace_of(&node.name));
        let review_context = match node.is_verifier() {
            true => Some(self.agents_docket(turn, workspace).await?),
            false => None,
        };
        let environment = self.environment(&choice.connections);
        let url = choice
            .provider
            .base_url()
            .and_then(|name| environment.get(name));
        let answering = AnsweringAgent {
            harness: choice.harness.clone(),
            provider: choice.provider,
            model: choice.model.clone(),
            connection: choice.account(),
            endpoint: url.map(|url| self.feed.redacted(&public_part(url), MAX_URL_BYTES)),
        };
        let audience = match &review_context {
            Some(review_context) => Audience::Verifier(review_context),
            None => Audience::Writer {
                is_in_users_folder: self.users_folder().is_some(),
                withheld: self.withheld_files().await?.files,
            },
        };
        let prompt = harness::prompt(node, turn, &audience);
        if place.job.written_at(STARTED).is_none() {
            self.feed
                .exhibit(turn.id.execution, ArtifactKind::Prompt, &prompt)
                .await;
        }
        let launch = adapter.launch(Request {
            choice,
            prompt,
            answer: &answer,
            resume: turn.conversation.id.as_deref(),
            trusts_workspace: !node.is_verifier(),
            is_limited: assignment.is_limited,
            max_cost: assignment.max_cost.filter(|_| price.is_none()),
            environment,
            view: self.runner.sandbox.view(&place.job),
        });
        let mut transcript = Transcript::new(adapter, &turn.conversation, price);
        let (end, milliseconds) = self
            .run_job(assignment, place, launch, &mut transcript, Some(&answering))
            .await?;
        if end == End::Exited(Exit::NOT_FOUND) && !transcript.has_spoken {
            let place = if place.job.image.is_some() {
                "in the run's image"
            } else {
                "on the target"
            };
            return Err(unavailable(format!(
                "needs {}, which is not on the PATH {place}; install it there, or into \
                 $ZEROSHOT_TOOLS/bin with a hook",
                adapter.needs(),
            ))
            .into());
        }
        let outcome = self.outcome(end, node, |exit| match transcript.provider_error() {
            Some(provider_error) => {
                let (earlier, longest) =
                    (assignment.turn.parking.as_ref(), self.runner.limits.park);
                provider_error.outcome(
                    Timestamp::now(),
                    earlier,
                    transcript.has_progressed,
                    longest,
                )
            }
            None => transcript.outcome(exit, &answer),
        });
        if place.job.written_at(STARTED).is_some() {
            let (execution, usage_report) = (
                assignment.turn.id.execution,
                transcript.final_usage(&outcome),
            );
            self.feed
                .tell(Fact::Used {
                    execution,
                    agent: answering.clone(),
                    usage_report,
                })
                .await;
        }
        let judge = review_context.map(|_| ReviewerInfo {
            workspace,
            agent: Some(answering),
        });
        Ok(Report {
            milliseconds,
            judge,
            conversation: transcript.conversation,
            ..outcome.into()
        })
    }
}

/// Without a login or a query.
fn public_part(url: &str) -> String {
    Url::parse(url.trim()).map_or("no URL".into(), |url| {
        url.origin().ascii_serialization() + url.path().trim_end_matches('/')
    })
}
