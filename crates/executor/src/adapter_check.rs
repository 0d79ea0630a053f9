//! Implements `zeroshot adapter check`: gives an adapter a small real task, as a process on this
//! machine, and checks that it follows the adapter contract.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use serde_json::json;
use zeroshot_error::{Context, Error, Result, bail, ensure};
use zeroshot_ledger::{Conversation, Outcome};
use zeroshot_protocol::adapter::{Cause, Event};
use zeroshot_protocol::ending::Failure;
use zeroshot_protocol::graph::Type;
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::json;
use zeroshot_protocol::plan::{Choice, Size};
use zeroshot_protocol::text::{Name, single_line};

use zeroshot_agents::{Adapter, AdapterConfig, Request, Transcript, UsageKind};
use zeroshot_host::directories;
use zeroshot_redact::{Redactor, Secret};
use zeroshot_sandbox::job::{DEFAULT_FORWARDER_ADDRESS, Exit, Job, Role, STDERR, STDOUT};
use zeroshot_sandbox::output::{OutputParser, Stream, Tail};
use zeroshot_sandbox::{ProcessSandbox, Sandbox};

const FILE: &str = "check.txt";
const WORD: &str = "marmalade";
const ANSWER: &str = r#"End with one JSON object, `{"response": {"word": ...}}`, where `word` is"#;
const MAX_EVENTS: usize = 100_000;
const MAX_PROBLEM_BYTES: usize = 1024;

pub struct AdapterCheck<'a> {
    pub config: &'a AdapterConfig,
    pub choice: Choice,
    pub secrets: BTreeMap<String, String>,
    /// How long each turn may take.
    pub timeout: Duration,
}

/// The result for one point of the contract: what was seen, or what is wrong.
pub struct Finding {
    pub point: &'static str,
    pub found: Result<String, String>,
}

struct TurnResult {
    events: Vec<Event>,
    outcome: Outcome,
    conversation: Option<String>,
}

impl AdapterCheck<'_> {
    pub async fn run(&self) -> Result<Vec<Finding>> {
        let directory = tempfile::tempdir().context("cannot create a directory to work in")?;
        let directory = directory.path();
        let task = format!(
            "This is a test of your tools. Create the file {FILE} in the current directory, \
             with the word \
             {WORD} in it. {ANSWER} that word."
        );
        let mut found = Vec::new();
        match self.run_turn(directory, "first", task, None).await {
            Err(problem) => found.push(("events", Err(problem))),
            Ok(first) => {
                found.push((
                    "events",
                    Ok(format!("all {} keep the contract", first.events.len())),
                ));
                found.push(("answer", answer(&first)));
                if matches!(first.outcome, Outcome::Answered(_)) {
                    found.push(("work", work(&first, directory)));
                    found.push(("usage", self.usage(&first)));
                    found.push((
                        "resume",
                        self.resume(directory, first.conversation.as_deref()).await,
                    ));
                }
            }
        }
        let secrets = self
            .secrets
            .iter()
            .filter_map(|(name, value)| Secret::from_field(name, value));
        let redactor = Redactor::new(&secrets.collect::<Vec<_>>())?;
        let shown =
            |problem| single_line(&redactor.redact(&format!("{problem:#}")), MAX_PROBLEM_BYTES);
        Ok(found
            .into_iter()
            .map(|(point, found)| Finding {
                point,
                found: found.map_err(shown),
            })
            .collect())
    }

    fn usage(&self, turn: &TurnResult) -> Result<String> {
        let mut tokens = 0_u64;
        let mut costs = Vec::new();
        for event in &turn.events {
            if let Event::Usage {
                input_tokens,
                output_tokens,
                cost_usd,
                ..
            } = event
            {
                tokens = tokens
                    .saturating_add(*input_tokens)
                    .saturating_add(*output_tokens);
                costs.push(cost_usd.is_some());
            }
        }
        let has_cost = !costs.is_empty() && !costs.contains(&false);
        let mut seen = Vec::new();
        for (measure, name, is_reported) in [
            (UsageKind::Tokens, "tokens", tokens > 0),
            (UsageKind::Cost, "cost", has_cost),
        ] {
            let is_declared = self.config.reports.contains(&measure);
            ensure!(
                is_reported || !is_declared,
                "its `reports` lists {name}, and its `usage` events do not give that"
            );
            seen.push(match (is_reported, is_declared) {
                (true, true) => format!("it reports {name}"),
                (true, false) => format!("it reports {name}, so add that to its `reports`"),
                (false, _) => format!("it reports no {name}"),
            });
        }
        Ok(seen.join("; "))
    }

    async fn resume(&self, directory: &Path, conversation: Option<&str>) -> Result<String> {
        if conversation.is_none() {
            return Ok("it sends no `started`, so each turn gets the full prompt".into());
        }
        let _ = fs::remove_file(directory.join("workspace").join(FILE));
        let question = || format!("Which word did you write? {ANSWER} that word.");
        answer(
            &self
                .run_turn(directory, "second", question(), conversation)
                .await?,
        )
        .context("in the resumed conversation")?;
        let unknown = uuid::Uuid::new_v4().to_string();
        let forgotten = self
            .run_turn(directory, "third", question(), Some(&unknown))
            .await?;
        ensure!(
            matches!(
                forgotten.events.last(),
                Some(Event::Failed {
                    cause: Cause::Forgotten,
                    ..
                })
            ),
            "asked for a conversation that it never had, it must fail with the cause `forgotten`"
        );
        Ok("it goes on with a conversation, and says when it has forgotten one".into())
    }

    /// Runs one turn. It fails unless every line is an event, and only the last one ends the turn.
    async fn run_turn(
        &self,
        directory: &Path,
        name: &str,
        prompt: String,
        resume: Option<&str>,
    ) -> Result<TurnResult> {
        let sandbox = ProcessSandbox {
            inherits_environment: false,
        };
        let adapter = Adapter::Custom(self.config);
        let job = job(directory, name)?;
        let answer = Type::record([(Name::known("word"), Type::String {})]);
        let command = adapter.command(Request {
            choice: &self.choice,
            prompt,
            answer_type: &answer,
            side_answer: Default::default(),
            conversation_id: resume,
            trusts_workspace: true,
            mcp: &Default::default(),
            cache_variables: &Default::default(),
            has_usage_limit: false,
            max_cost: None,
            has_web_tools: true,
            environment: self.secrets.clone(),
            paths: sandbox.paths(&job),
        });
        sandbox.start(&job, command).await?;
        let exit = tokio::select! {
            exit = sandbox.wait(&job) => exit,
            () = tokio::time::sleep(self.timeout) => {
                Err(Error::permanent("it took too long; see `--timeout`"))
            }
            _ = tokio::signal::ctrl_c() => Err(Error::permanent("the check was interrupted")),
        };
        sandbox.stop(&job).await?;
        let exit = exit?;
        let mut transcript = Transcript::new(adapter, &Conversation::default(), None);
        let mut events = Vec::new();
        for (number, line) in (1..).zip(lines(&job, STDOUT)?) {
            let event = json::parse(line.as_bytes()).map_err(Error::permanent);
            events.push(event.with_context(|| format!("line {number} of its stdout is no event"))?);
            transcript.on_line(Stream::Stdout, line, &mut Vec::new());
        }
        let is_ending =
            |event: &Event| matches!(event, Event::Answer { .. } | Event::Failed { .. });
        let stderr = lines(&job, STDERR)?.pop().unwrap_or_default();
        match events.iter().position(is_ending) {
            None if exit == Exit::NOT_FOUND => {
                bail!(
                    "it needs {}, which is not on the PATH. {stderr}",
                    adapter.required_program()
                )
            }
            None => bail!("it {exit}, and sent neither `answer` nor `failed`. {stderr}"),
            Some(index) => {
                ensure!(
                    index + 1 == events.len(),
                    "it sent events after its `answer` or `failed`"
                )
            }
        }
        let has_started = events
            .iter()
            .any(|event| matches!(event, Event::Started { .. }));
        ensure!(
            !has_started || transcript.conversation_id.is_some(),
            "a conversation's id has letters, digits and `-_.:`, 128 at most"
        );
        let outcome = match (transcript.provider_error(), events.last()) {
            (Some(provider_error), _) => Outcome::Failed(Failure::crash(provider_error.message)),
            (_, Some(Event::Answer { .. })) if exit != Exit::SUCCESS => {
                bail!("it answered, and then {exit}. {stderr}")
            }
            _ => transcript.outcome(exit, &answer),
        };
        Ok(TurnResult {
            events,
            outcome,
            conversation: transcript.conversation_id,
        })
    }
}

fn answer(turn: &TurnResult) -> Result<String> {
    match &turn.outcome {
        Outcome::Answered(answer) if *answer == json!({"word": WORD}) => {
            Ok("it is the one asked for".into())
        }
        Outcome::Answered(answer) => bail!("the word is {WORD}, and it answered {answer}"),
        Outcome::Failed(failure) => bail!("it failed: {}", failure.message),
        _ => bail!("it gave none"),
    }
}

fn work(turn: &TurnResult, directory: &Path) -> Result<String> {
    let text = fs::read_to_string(directory.join("workspace").join(FILE));
    ensure!(
        text.is_ok_and(|text| text.contains(WORD)),
        "it did not write {FILE} in the request's `directory`"
    );
    let is_call = |event: &&Event| matches!(event, Event::Command { .. } | Event::ToolCall { .. });
    Ok(match turn.events.iter().find(is_call) {
        Some(_) => "it wrote the file, and told of its tool calls".into(),
        None => "it wrote the file; with `command` and `tool_call` events, the log would show how"
            .into(),
    })
}

fn job(directory: &Path, name: &str) -> Result<Job> {
    let [workspace, home, tools] = ["workspace", "home", "tools"].map(|name| directory.join(name));
    [&workspace, &home]
        .into_iter()
        .try_for_each(|directory| directories::create_private(directory))?;
    Ok(Job {
        run: RunId::generate(),
        name: name.into(),
        role: Role::Node,
        directory: directory.join(name),
        workspace,
        home,
        tools,
        objects: Vec::new(),
        image: None,
        size: Size::default(),
        has_startup_job: false,
        network_owner: None,
        bundle: None,
        attachments: None,
        host_names: Vec::new(),
        proxy_directory: directory.into(),
        forwarder_address: DEFAULT_FORWARDER_ADDRESS,
    })
}

fn lines(job: &Job, name: &str) -> Result<Vec<String>> {
    let mut tail = Tail::open(&job.file(name))?;
    let mut lines = Vec::new();
    while let Some(more) = tail.read()? {
        lines.extend(more);
        ensure!(
            lines.len() <= MAX_EVENTS,
            "it wrote over {MAX_EVENTS} lines for so small a task"
        );
    }
    let texts = lines.into_iter().chain(tail.rest()).map(|line| line.text);
    Ok(texts.filter(|text| !text.trim().is_empty()).collect())
}
