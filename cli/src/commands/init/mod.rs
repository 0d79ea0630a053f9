//! `zeroshot init`: writes a default profile for a repository.

mod compose;
mod environment;
mod project;
mod python;
mod test_command;
mod toolchain;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::json;
use zeroshot_engine::document::Document;
use zeroshot_engine::process::{PlanSource, Process};
use zeroshot_engine::templates::Template;
use zeroshot_protocol::plan::{Harness, Model};

use self::project::ProjectFiles;
use crate::args::parse_variant;
use crate::local::environment::is_installed;
use crate::output::Output;
use crate::{git, profiles};

const NEXT_STEPS: &str = "Check it with no model: zeroshot doctor\n\
    Then: zeroshot run \"what you want done\"";

const UNKNOWN_RUNNER: &str = "The gate is a `command`, which reads only the exit status. It does not \
    notice a test that is deleted, skipped or weakened. If the runner can write JUnit XML, have it \
    write to $ZEROSHOT_TEST_REPORT, and change `command:` to `tests:`.";

#[derive(clap::Args)]
pub struct Args {
    /// The agent CLI: claude, codex, copilot or pi [default: the first of these that is installed]
    #[arg(long, value_parser = parse_variant::<Harness>)]
    agent: Option<Harness>,
    /// The agent's model [default: a common model for that agent]
    #[arg(long)]
    model: Option<Model>,
    /// The command that runs the tests [default: detected from the project's files]
    #[arg(long, value_name = "COMMAND")]
    test: Option<String>,
    /// The repository or directory to set up [default: the current one]
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<PathBuf>,
}

impl Args {
    pub fn execute(self, output: Output) -> anyhow::Result<()> {
        let root = git::project_root(self.cwd.as_deref())?;
        let directory = profiles::repository_directory(&root);
        let existing = profiles::names_in_repository(&root);
        ensure!(
            !existing.iter().any(|name| name == profiles::DEFAULT_NAME),
            "{} has a default profile already; edit it, or delete it first",
            directory.display()
        );
        let agent = match self.agent {
            Some(agent) => agent,
            None => first_installed_agent()?,
        };
        let model = match &self.model {
            Some(model) => model.as_str(),
            None => {
                default_model(&agent).context("this agent has no default model; give `--model`")?
            }
        };
        let project = ProjectFiles { root };
        let test = self.test.or_else(|| test_command::detect(&project));
        let mut notes = Vec::new();
        let environment =
            environment::text(&project, test.as_deref().unwrap_or_default(), &mut notes);

        let has_results = test
            .as_ref()
            .is_some_and(|test| test_command::has_known_runner(&project, test));
        if test.is_some() && !has_results {
            notes.push(UNKNOWN_RUNNER.into());
        }

        let file = directory
            .join(profiles::DEFAULT_NAME)
            .with_extension("yaml");
        let text = profile_text(
            &agent,
            model,
            &environment,
            &gate_text(test.as_deref(), has_results),
        );
        let document = Document::parse(&file.display().to_string(), text.clone())?;
        let process = Process::load(document, PlanSource::Absent, None)?;
        process.check()?;
        fs::create_dir_all(&directory)
            .and_then(|()| fs::write(&file, &text))
            .with_context(|| format!("cannot write {}", file.display()))?;

        let json = json!({
            "file": file.to_string_lossy(),
            "agent": agent,
            "model": model,
            "test": test,
            "environment": process.environment,
            "notes": notes,
            "text": text,
        });
        output.show(&json, |_| {
            let summary = describe(&file, &agent, model, test.as_deref());
            let notes = String::from_iter(notes.iter().map(|note| format!("{note}\n")));
            format!("{text}\n{summary}\n{notes}\n{NEXT_STEPS}")
        })
    }
}

fn first_installed_agent() -> anyhow::Result<Harness> {
    let installed = Harness::BUILT_IN.into_iter().find(is_installed);
    installed.context(
        "no agent is on the PATH; install Claude Code, Codex, Copilot CLI or Pi, and sign in to it",
    )
}

fn default_model(agent: &Harness) -> Option<&'static str> {
    match agent {
        Harness::Claude => Some("sonnet"),
        Harness::Codex | Harness::Copilot => Some("gpt-6.2-sol"),
        Harness::Pi => Some("claude-sonnet-4-6"),
        Harness::Adapter(_) => None,
    }
}

/// Returns the template `software-change`, with the tests as a gate before its reviews, and with
/// no delivery unless a flag asks for one.
fn profile_text(agent: &Harness, model: &str, environment: &str, gate: &str) -> String {
    const FIRST_REVIEW_STEP: &str = "      - recheck: recheck\n";
    const DELIVERY_STEP: &str = "      - deliver: pull_request";
    const NO_DELIVERY_STEP: &str =
        "      # `--push`, `--pr` and `--ship` replace this.\n      - deliver: none";

    let template = Template::named("software-change").map_or("", |template| template.text);
    let steps = template
        .replacen(FIRST_REVIEW_STEP, &[gate, FIRST_REVIEW_STEP].concat(), 1)
        .replacen(DELIVERY_STEP, NO_DELIVERY_STEP, 1);
    let provider = if *agent == Harness::Pi {
        "provider: anthropic\n"
    } else {
        ""
    };
    format!(
        "# What `zeroshot run` does here. `zeroshot graph show FILE` draws it.\n\
         agent: {}\n{provider}model: {}\n{environment}{steps}",
        json!(agent),
        json!(model)
    )
}

fn gate_text(test: Option<&str>, has_results: bool) -> String {
    let kind = if has_results { "tests" } else { "command" };
    // A JSON string is also a correctly quoted YAML string.
    match test.map(|test| json!(test)) {
        Some(test) => format!("      - {kind}: tests\n        run: {test}\n        timeout: 30m\n"),
        None => "      # - tests: tests\n      #   run: make test\n".into(),
    }
}

fn describe(file: &Path, agent: &Harness, model: &str, test: Option<&str>) -> String {
    let checks = match test {
        Some(test) => format!("`{test}` must pass, and two reviewers must accept."),
        None => String::from(
            "Two reviewers must accept. No test command was found; the file shows where one goes, \
             and `--test` gives it to `init`.",
        ),
    };
    format!(
        "Wrote {}.\n{agent} ({model}) does the work. {checks}",
        file.display()
    )
}
