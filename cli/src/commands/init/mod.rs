//! `zeroshot init`: writes a default profile for a repository.

mod test_command;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::json;
use zeroshot_engine::document::Document;
use zeroshot_engine::process::{PlanSource, Process};
use zeroshot_engine::templates::Template;
use zeroshot_protocol::plan::{Harness, Model};

use crate::args::parse_variant;
use crate::local::environment;
use crate::output::Output;
use crate::{git, profiles};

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
        let test = self.test.or_else(|| test_command::detect(&root));

        let file = directory
            .join(profiles::DEFAULT_NAME)
            .with_extension("yaml");
        let text = profile_text(&agent, model, test.as_deref());
        let document = Document::parse(&file.display().to_string(), text.clone())?;
        Process::load(document, PlanSource::Absent, None)?.check()?;
        fs::create_dir_all(&directory)
            .and_then(|()| fs::write(&file, text))
            .with_context(|| format!("cannot write {}", file.display()))?;

        let json = json!({
            "file": file.to_string_lossy(),
            "agent": agent,
            "model": model,
            "test": test,
        });
        output.show(&json, |_| describe(&file, &agent, model, test.as_deref()))
    }
}

fn first_installed_agent() -> anyhow::Result<Harness> {
    let installed = Harness::BUILT_IN
        .into_iter()
        .find(environment::is_installed);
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
fn profile_text(agent: &Harness, model: &str, test: Option<&str>) -> String {
    const FIRST_REVIEW_STEP: &str = "      - recheck: recheck\n";
    const DELIVERY_STEP: &str = "      - deliver: pull_request";
    const NO_DELIVERY_STEP: &str =
        "      # `--push`, `--pr` and `--ship` replace this.\n      - deliver: none";

    // A JSON string is also a correctly quoted YAML string.
    let gate = match test.map(|test| json!(test)) {
        Some(test) => {
            format!("      - command: tests\n        run: {test}\n        timeout: 30m\n")
        }
        None => "      # - command: tests\n      #   run: make test\n".into(),
    };
    let template = Template::named("software-change").map_or("", |template| template.text);
    let steps = template
        .replacen(FIRST_REVIEW_STEP, &(gate + FIRST_REVIEW_STEP), 1)
        .replacen(DELIVERY_STEP, NO_DELIVERY_STEP, 1);
    let provider = if *agent == Harness::Pi {
        "provider: anthropic\n"
    } else {
        ""
    };
    format!(
        "# What `zeroshot run` does here. `zeroshot graph show FILE` draws it.\n\
         agent: {}\n{provider}model: {}\n{steps}",
        json!(agent),
        json!(model)
    )
}

fn describe(file: &Path, agent: &Harness, model: &str, test: Option<&str>) -> String {
    let checks = match test {
        Some(test) => format!("`{test}` must pass, and two reviewers must accept."),
        None => String::from(
            "Two reviewers must accept. No test command was found; the file shows where one goes.",
        ),
    };
    format!(
        "Wrote {}.\n{agent} ({model}) does the work. {checks}\n\n\
         Next: zeroshot run \"what you want done\"",
        file.display()
    )
}
