//! What all parts of one delivery turn share, and how the turn's answer is built.

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use zeroshot_error::{Context, Error, Result};
use zeroshot_forge::{Forge, PullRequest, PullRequestState};
use zeroshot_git::{Remote, ReplacedFiles};
use zeroshot_ledger::{DeliveryState, Outcome, Report, Turn};
use zeroshot_protocol::ending::NodeError;
use zeroshot_protocol::graph::{Delivery, Executable, Type};
use zeroshot_protocol::plan::Binding;
use zeroshot_protocol::source::Source;

use super::conventions::Conventions;
use super::fence::WriteFence;
use super::head_branch::{branch_name, names_run};
use super::messages::RUN_TRAILER;
use crate::api::PullRequestMetadata;
use crate::context::RunContext;

/// One turn of a delivery node.
pub struct DeliveryTurn<'a> {
    pub run: &'a RunContext,
    pub turn: &'a Turn,
    pub node: &'a Executable,
    pub metadata: &'a PullRequestMetadata,
    pub cancel: &'a CancellationToken,
    pub delivery: Delivery,
    pub source: &'a Source,
    pub remote: &'a Remote,
    /// The run's own branch.
    pub branch: String,
    pub fence: WriteFence,
    pub conventions: Conventions,
    /// The subject of the commit that this execution has pushed, if the run wrote that commit.
    pub pushed_subject: Option<String>,
    /// The files in which the pushed commit replaces other people's changes.
    pub replaced_files: Vec<ReplacedFiles>,
}

/// The result of one poll. A wait has its reason, which users see.
pub enum PollOutcome {
    Done(Box<Report>),
    Wait(String),
    /// Only a person can let the delivery continue.
    WaitForPerson(String),
}

impl From<Report> for PollOutcome {
    fn from(report: Report) -> Self {
        Self::Done(Box::new(report))
    }
}

impl<'a> DeliveryTurn<'a> {
    pub async fn new(
        run: &'a RunContext,
        turn: &'a Turn,
        node: &'a Executable,
        metadata: &'a PullRequestMetadata,
        cancel: &'a CancellationToken,
    ) -> Result<Self> {
        let connection = run.source()?;
        let delivery = node.worker.delivery();
        let mut this = Self {
            run,
            turn,
            node,
            metadata,
            cancel,
            delivery: delivery.context("the node is not a delivery")?,
            source: &connection.source,
            remote: &connection.remote,
            branch: branch_name(run),
            fence: WriteFence::default(),
            conventions: Conventions::read(&run.repository).await?,
            pushed_subject: None,
            replaced_files: Vec::new(),
        };
        if let Some(pushed) = this.pushed() {
            let message = run.repository.message_of(&pushed.head).await?;
            let subject = message.lines().next().filter(|_| names_run(run, &message));
            this.pushed_subject = subject.map(Into::into);
            let in_base = run.repository.replaced_in_base(&turn.tree).await?;
            let on_branch = run.repository.replaced_on_branch(&pushed.head, RUN_TRAILER);
            this.replaced_files = in_base.into_iter().chain(on_branch.await?).collect();
        }
        Ok(this)
    }

    /// Returns the state of the branch once this execution has pushed, which its first turn does.
    pub fn pushed(&self) -> Option<&'a DeliveryState> {
        self.turn
            .delivery_state
            .as_ref()
            .filter(|_| self.turn.id.number > 0)
    }

    pub async fn forge(&self) -> Result<&'a dyn Forge> {
        self.run.source()?.forge().await
    }

    pub fn binding(&self) -> Option<&Binding> {
        self.run.spec.plan.nodes.get(&self.node.name)
    }

    pub async fn log(&self, text: impl AsRef<str>) {
        let execution = self.turn.id.execution;
        self.run.events.log_execution(execution, text).await;
    }

    /// Commits `intent` to the run's log, confirms that this server owns the run, and then writes.
    pub async fn write<T, E: Into<Error>>(
        &self,
        intent: String,
        write: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        let execution = self.turn.id.execution;
        self.fence
            .begin_write(self.run, execution, intent, self.cancel)
            .await?;
        write.await.map_err(Into::into)
    }

    /// Returns the recorded state of the run's branch. Before the first push, its head is the base.
    pub fn branch_state(&self) -> DeliveryState {
        self.turn.delivery_state.clone().unwrap_or(DeliveryState {
            head: self.run.repository.base(),
            pull: None,
            pull_url: None,
            handled_comments: Default::default(),
            has_ci: false,
            queue_entry: None,
        })
    }

    /// Returns true if the node declares this signal label.
    pub fn may_answer(&self, label: &str) -> bool {
        let mut signals = self.node.signals.iter().flat_map(|all| all.values());
        signals.any(|labels| labels.contains(label))
    }

    /// Returns the node's answer, or a failure with the same message if it has no such label.
    pub fn answer(
        &self,
        label: &str,
        message: String,
        state: &DeliveryState,
        pull: Option<&PullRequest>,
    ) -> Report {
        if !self.may_answer(label) {
            return Outcome::failed(NodeError::Crash, message).into();
        }
        let merge_commit = match pull.map(|pull| &pull.state) {
            Some(PullRequestState::Merged(commit)) => Some(commit),
            _ => None,
        };
        let known = json!({
            "outcome": label,
            "repository": self.source.repository,
            "targetBranch": self.source.branch,
            "headBranch": self.branch,
            "headRevision": state.head,
            "pullRequestId": state.pull.map(|number| number.to_string()),
            "mergeRevision": merge_commit,
            "links": {"pullRequest": pull.map(|pull| &pull.url)},
        });
        Report {
            delivery_state: Some(state.clone()),
            ..self.outcome(label, message, &known).into()
        }
    }

    /// Returns an answer whose output has the type that the node declares, filled from `known`.
    pub fn outcome(&self, label: &str, message: String, known: &Value) -> Outcome {
        Outcome::Answered(json!({
            "output": fill(&self.node.output, known),
            "signals": {"delivery": label},
            "diagnostic": {"message": message},
        }))
    }
}

fn fill(declared: &Type, known: &Value) -> Value {
    match declared {
        Type::Record { fields } => fields
            .iter()
            .map(|(name, field)| (name, field, &known[name.as_str()]))
            .filter(|(_, field, value)| field.required || !value.is_null())
            .map(|(name, field, value)| (name.to_string(), fill(&field.r#type, value)))
            .collect(),
        _ if !known.is_null() => known.clone(),
        // The enums that are not known are `mode` and `version`, which have one label each.
        Type::Enum { values } => json!(values.iter().next()),
        _ => "".into(),
    }
}
