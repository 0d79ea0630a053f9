//! Declares the keys of a short file. These types also generate its JSON Schema, so their doc
//! comments are the help that editors show.
#![expect(
    dead_code,
    reason = "some fields exist only to be validated and to appear in the schema"
)]

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use zeroshot_protocol::approval::Approval;
use zeroshot_protocol::budget::Budget;
use zeroshot_protocol::constraints::Pattern;
use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::follow_up::DeliverMode;
use zeroshot_protocol::graph::{Count, Instructions, Labels, NonEmpty};
use zeroshot_protocol::graph::{Delivery, Graph};
use zeroshot_protocol::head_branch::HeadBranch;
use zeroshot_protocol::mcp::{McpName, McpServers};
use zeroshot_protocol::plan::{
    Connections, Effort, Harness, Model, Provider, PullRequestFeedback, SessionScope, Size,
    Workspace,
};
use zeroshot_protocol::text::{Label, Name};

/// A list of steps. Each step is parsed separately, so that an error in one does not hide errors in
/// the others.
type Items = Vec<IgnoredAny>;

/// A process in the short form.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct File {
    #[serde(rename = "$schema")]
    pub _schema: Option<String>,
    pub description: Option<String>,
    /// The agent CLI for every step that does not name one.
    pub agent: Option<Harness>,
    /// The model's provider. By default, it is the maker of the agent CLI.
    pub provider: Option<Provider>,
    pub model: Option<Model>,
    pub effort: Option<Effort>,
    /// The agents to try, in order, when the previous one is unavailable or out of quota.
    pub fallbacks: Option<Vec<Fallback>>,
    /// The run's limits. A run that exceeds one is stopped, and can be resumed.
    #[serde(default)]
    pub budget: Budget,
    /// The processors and memory of each container.
    pub size: Option<Size>,
    /// The image, hooks, variables and services with which the steps work.
    pub environment: Option<Environment>,
    /// The secrets of every step that names none of its own, by connection.
    #[serde(default)]
    pub connections: Connections,
    /// The MCP servers for agents, by name.
    #[serde(default)]
    pub mcp: McpServers,
    /// The run's input, such as `{task: string, "ticket?": string}`. By default, it is
    /// `{task: string}`.
    pub input: Option<Map<String, Value>>,
    #[schemars(with = "Vec<Item>")]
    pub steps: Items,
    /// The outputs that make up the run's result. By default, it is a final delivery's receipt.
    pub result: Option<NonEmpty<Name>>,
    /// The checks that must have accepted exactly the delivered files. By default, all must.
    pub require_approval: Option<Approval>,
    /// Whether the run ends, with `no_progress`, once repairs stop making progress.
    pub end_on_stall: Option<bool>,
    /// Ignored files that checks get although an agent made them, in `.gitignore` syntax.
    pub keep_ignored: Option<Vec<Pattern>>,
    /// Files that are part of the change although Git ignores them, in `.gitignore` syntax.
    pub deliver_ignored: Option<Vec<Pattern>>,
}

/// An agent to use when the previous one is unavailable or out of quota.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fallback {
    /// The agent CLI. By default, it is the step's own.
    pub agent: Option<Harness>,
    /// The model's provider. By default, it is the maker of `agent`, or else the step's provider.
    pub provider: Option<Provider>,
    pub model: Model,
    pub effort: Option<Effort>,
    /// The connections with the provider's variables, if they are not under the provider's name.
    #[serde(default)]
    pub connections: Connections,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
enum Item {
    Work(Box<Work>),
    Loop(Loop),
    Parallel(Parallel),
    Sequence(Sequence),
    Each(Each),
    Branch(Branch),
    Deliver(Deliver),
    Succeed(Succeed),
    Fail(Fail),
}

/// One agent, command or built-in check.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("oneOf" = [
    {"required": ["step"]}, {"required": ["review"]}, {"required": ["ask"]},
    {"required": ["command"]}, {"required": ["tests"]}, {"required": ["constraints"]},
    {"required": ["recheck"]}, {"required": ["approve"]},
]))]
pub struct Work {
    /// Names work that changes the files.
    pub step: Option<Name>,
    /// Names an agent that accepts or rejects the files.
    pub review: Option<Name>,
    /// Names an agent that reads the files and answers, and changes nothing.
    pub ask: Option<Name>,
    /// Names a command that accepts the files by exiting with 0.
    pub command: Option<Name>,
    /// Names a check that runs the tests, and also judges the work by the tests of its base.
    pub tests: Option<Name>,
    /// Names a check that rejects new findings of `linters`, and changes that break its limits.
    pub constraints: Option<Name>,
    /// Names a check that reruns the commands with which its loop's reviewers showed a defect.
    pub recheck: Option<Name>,
    /// Names a check whose verdict a person gives.
    pub approve: Option<Name>,
    /// The users who may give that verdict, and groups as `group:NAME`. By default, anyone with the
    /// scope `runs:approve` may.
    pub by: Option<NonEmpty<Label>>,
    /// Whether an author of the task may approve.
    #[serde(rename = "self", default)]
    pub allows_authors: bool,
    /// What the agent is to do, or what the person is asked.
    pub prompt: Option<Instructions>,
    /// A shell script, or a program and its arguments.
    #[schemars(with = "Option<Run>")]
    pub run: Option<IgnoredAny>,
    pub agent: Option<Harness>,
    pub provider: Option<Provider>,
    pub model: Option<Model>,
    pub effort: Option<Effort>,
    /// The agents to try, in order, when the previous one is unavailable or out of quota.
    pub fallbacks: Option<Vec<Fallback>>,
    /// How long the agent keeps its conversation. By default, a step keeps it for all the rounds
    /// of its loop.
    pub session_scope: Option<SessionScope>,
    /// The secrets that the step gets, by connection.
    pub connections: Option<Connections>,
    /// The names of the MCP servers that the agent gets. By default, it gets all.
    pub mcp: Option<Vec<McpName>>,
    /// The inputs and outputs that the step gets, instead of the default ones.
    pub reads: Option<Vec<Name>>,
    /// The agent's outputs, such as `{plan: string, files: [{path: string}]}`.
    pub output: Option<Map<String, Value>>,
    /// The labels of which the agent picks one, for a `branch`.
    pub answers: Option<Labels>,
    /// Whether this agent writes the title and description of what is delivered.
    #[serde(default)]
    pub summary: bool,
    /// How many times the step is tried if it crashes.
    pub attempts: Option<Count>,
    /// How long the step may run, such as `90s` or `20m`.
    pub timeout: Option<String>,
    /// Where a check or an `ask` works.
    pub workspace: Option<Workspace>,
    /// What counts as tests and their settings beyond the usual places, written as in `.gitignore`.
    #[serde(default)]
    pub files: Vec<Pattern>,
    /// Commands that print SARIF, or lines like `path:line:column: message`.
    #[serde(default)]
    #[schemars(with = "Vec<AnyLinter>")]
    pub linters: Vec<IgnoredAny>,
    /// Files that the change may not add, change or delete, written as in `.gitignore`.
    #[serde(default)]
    pub protect: Vec<Pattern>,
    /// Files that the change may add, but may not change or delete.
    #[serde(default)]
    pub protect_existing: Vec<Pattern>,
    /// The most lines that the change may add and remove in total.
    pub max_lines: Option<Count>,
    /// The most files that the change may touch.
    pub max_files: Option<Count>,
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
enum AnyLinter {
    Plain(Run),
    Detailed(Linter),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Linter {
    #[schemars(with = "Run")]
    pub run: IgnoredAny,
    /// The exit statuses that mean "there are findings". The default is 1. Any other non-zero
    /// status is a crash.
    pub exit_codes: Option<Vec<u8>>,
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
enum Run {
    Script(String),
    Program(Vec<String>),
}

/// Repeats its steps until its checks accept. Without checks, it runs all its rounds.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Loop {
    pub r#loop: Name,
    pub rounds: Count,
    /// An integer of the input, such as `options.rounds`, that replaces `rounds` when it is given.
    pub rounds_from: Option<String>,
    #[schemars(with = "Vec<Item>")]
    pub steps: Items,
}

/// Starts all its steps at once, and waits for all.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Parallel {
    pub parallel: Name,
    /// How many of the steps must accept. They must then all be checks. By default, all must.
    pub quorum: Option<Count>,
    #[schemars(with = "Vec<Item>")]
    pub steps: Items,
}

/// Runs its steps in order, as one part of a `parallel`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sequence {
    pub sequence: Name,
    #[schemars(with = "Vec<Item>")]
    pub steps: Items,
}

/// Runs its steps for every item of a list, all at once.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Each {
    pub each: Name,
    /// An input or output that is a list of records.
    pub over: Name,
    /// The most items in the list. A longer list fails the run.
    pub max_items: Count,
    #[schemars(with = "Vec<Item>")]
    pub steps: Items,
}

/// Takes one case, by an earlier agent's answer.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Branch {
    /// An earlier `ask` or `review` that has `answers`.
    pub branch: Name,
    /// The steps for each answer, or for several, as in `standard, critical`.
    #[schemars(with = "BTreeMap<String, Vec<Item>>")]
    pub cases: BTreeMap<String, Items>,
}

/// Delivers the files, or a comment.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Deliver {
    pub deliver: DeliveryMode,
    /// The CI checks to wait for, in addition to those that the forge requires. `[]` means that
    /// none has to report.
    pub checks: Option<Vec<Label>>,
    /// Whether review comments go back to the loop.
    #[serde(default)]
    pub pull_request_feedback: PullRequestFeedback,
    /// The branch to push to. The default is `zeroshot/{id}`.
    pub head_branch: Option<HeadBranch>,
    /// Whether each commit has a `Signed-off-by` trailer that names its author.
    #[serde(default)]
    pub signoff: bool,
    /// Whether the pull request is opened as a draft.
    #[serde(default)]
    pub draft: bool,
    /// The labels to put on the pull request.
    #[serde(default)]
    pub labels: Vec<Label>,
    /// The forge's users to ask for a review of the pull request.
    #[serde(default)]
    pub reviewers: Vec<Label>,
    /// How long the delivery may wait for the forge, such as `2h`.
    pub timeout: Option<String>,
}

/// How the work is delivered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Mode")]
pub enum DeliveryMode {
    None,
    Push,
    PullRequest,
    Merge,
    /// Posts the output `body` on the issue or pull request at the input's `url`.
    Comment,
}

impl From<DeliverMode> for DeliveryMode {
    fn from(mode: DeliverMode) -> Self {
        match mode {
            DeliverMode::Push => Self::Push,
            DeliverMode::PullRequest => Self::PullRequest,
            DeliverMode::Merge => Self::Merge,
        }
    }
}

impl DeliveryMode {
    pub fn of(graph: &Graph) -> Self {
        match graph.executables().find_map(|node| node.worker.delivery()) {
            None => Self::None,
            Some(Delivery::Push) => Self::Push,
            Some(Delivery::PullRequest(_)) => Self::PullRequest,
            Some(Delivery::Merge(_)) => Self::Merge,
            Some(Delivery::Comment) => Self::Comment,
        }
    }
}

/// Ends the run early, with success.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Succeed {
    pub succeed: Name,
}

/// Ends the run, with this reason.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fail {
    pub fail: Name,
}
