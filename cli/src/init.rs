//! `zeroshot init`: a default profile for this repository.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use zeroshot_engine::document::Document;
use zeroshot_engine::process::{Plan, Process};
use zeroshot_engine::templates::Template;
use zeroshot_protocol::plan::{Harness, Model};

use crate::local::checkout::top_of;
use crate::local::{logins, python};
use crate::output::Output;
use crate::profile;

/// A file that the project has, a text in it, and the command that then runs its tests.
const TESTS: [(&str, &str, &str); 16] = [
    ("Makefile", "\ntest:", "make test"),
    ("justfile", "\ntest:", "just test"),
    ("Cargo.toml", "", "cargo test --workspace"),
    ("go.mod", "", "go test ./..."),
    ("package.json", "", "npm test"),
    ("uv.lock", "name = \"pytest\"", "uv run pytest"),
    ("poetry.lock", "name = \"pytest\"", "poetry run pytest"),
    ("pyproject.toml", "pytest", "python3 -m pytest"),
    ("pytest.ini", "", "python3 -m pytest"),
    ("conftest.py", "", "python3 -m pytest"),
    ("requirements.txt", "pytest", "python3 -m pytest"),
    ("gradlew", "", "./gradlew test"),
    ("pom.xml", "", "mvn --batch-mode test"),
    ("mix.exs", "", "mix test"),
    (".rspec", "", "bundle exec rspec"),
    ("Package.swift", "", "swift test"),
];
const NODE_LOCKS: [(&str, &str); 3] = [
    ("pnpm-lock.yaml", "pnpm test"),
    ("yarn.lock", "yarn test"),
    ("bun.lock", "bun run test"),
];

#[derive(clap::Args)]
pub struct Args {
    /// claude, codex, copilot or pi [default: the first of those that is installed]
    #[arg(long, value_parser = |text: &str| serde_json::from_value::<Harness>(text.into()))]
    agent: Option<Harness>,
    /// The agent's model [default: a usual one of its own]
    #[arg(long)]
    model: Option<Model>,
    /// The command that runs the tests [default: what the project's files suggest]
    #[arg(long, value_name = "COMMAND")]
    test: Option<String>,
    /// The repository or folder [default: the current one]
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<PathBuf>,
}

impl Args {
    pub fn execute(self, output: Output) -> anyhow::Result<()> {
        let top = top_of(self.cwd.as_deref())?;
        let file = profile::folder_in(&top)
            .join(profile::DEFAULT)
            .with_extension("yaml");
        ensure!(
            !profile::files_in(&top)
                .iter()
                .any(|name| name == profile::DEFAULT),
            "{} has a default profile already; edit it, or delete it first",
            profile::folder_in(&top).display()
        );
        let agent = self
            .agent
            .or_else(|| Harness::BUILT_IN.into_iter().find(logins::is_installed));
        let agent = agent.context("no agent is on the PATH; install Claude Code, Codex, Copilot CLI or Pi, and sign in to it")?;
        let model = self
            .model
            .as_ref()
            .map(Model::as_str)
            .or(usual_model(&agent))
            .context("give that agent's `--model`")?;
        let test = self
            .test
            .or_else(|| test_command(&top).map(|command| for_python_project(&top, command)));
        let text = text(&agent, model, test.as_deref());
        Process::load(
            Document::parse(&file.display().to_string(), text.clone())?,
            Plan::Absent,
            None,
        )?
        .check()?;
        let written =
            fs::create_dir_all(profile::folder_in(&top)).and_then(|()| fs::write(&file, text));
        written.with_context(|| format!("cannot write {}", file.display()))?;
        output.show(&json!({"file": file.to_string_lossy(), "agent": agent, "model": model, "test": test}), |_| {
            let gate = match &test {
                Some(test) => format!("`{test}` must pass, and two reviewers must accept."),
                None => "Two reviewers must accept. No test command was found; the file shows where one goes.".into(),
            };
            format!("Wrote {}.\n{agent} ({model}) does the work. {gate}\n\nNext: zeroshot run \"what you want done\"", file.display())
        })
    }
}

fn usual_model(agent: &Harness) -> Option<&'static str> {
    match agent {
        Harness::Claude => Some("sonnet"),
        Harness::Codex | Harness::Copilot => Some("gpt-5.5"),
        Harness::Pi => Some("claude-sonnet-4-6"),
        Harness::Adapter(_) => None,
    }
}

fn test_command(top: &Path) -> Option<&'static str> {
    let read = |file: &str| {
        fs::read(top.join(file)).ok().map(|bytes| {
            format!(
                "\n{}",
                String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}')
            )
        })
    };
    TESTS.iter().find_map(|(file, sign, command)| {
        let text = read(file).filter(|text| text.contains(sign))?;
        if *file != "package.json" {
            return Some(*command);
        }
        // `npm init` writes a script that only fails.
        serde_json::from_str::<Value>(&text).ok()?["scripts"]["test"]
            .as_str()
            .filter(|script| !script.contains("no test specified"))?;
        Some(
            NODE_LOCKS
                .iter()
                .find(|(lock, _)| top.join(lock).exists())
                .map_or(*command, |(_, command)| command),
        )
    })
}

/// Uses the project's virtual environment, and names its sources unless that installs them.
fn for_python_project(top: &Path, command: &str) -> String {
    // uv and Poetry install the project themselves.
    let Some(arguments) = command.strip_prefix("python3 ") else {
        return command.into();
    };
    let environment = python::ENVIRONMENTS
        .into_iter()
        .find(|name| top.join(name).join("bin/python").exists());
    let python = environment.map_or("python3".into(), |name| format!("{name}/bin/python"));
    let program = environment.map_or(PathBuf::from(&python), |_| top.join(&python));
    if python::Environment::of(&program, top).is_some_and(|it| !it.project_folders.is_empty()) {
        return format!("{python} {arguments}");
    }
    let sources = if top.join("src").is_dir() { "src" } else { "." };
    format!("PYTHONPATH={sources} {python} {arguments}")
}

/// `software-change`, with the gate before its reviews, and no delivery unless a flag asks for one.
fn text(agent: &Harness, model: &str, test: Option<&str>) -> String {
    const REVIEWS: &str = "      - recheck: recheck\n";
    let gate = match test {
        Some(test) => {
            format!(
                "      - command: tests\n        run: {}\n        timeout: 30m\n",
                json!(test)
            )
        }
        None => "      # - command: tests\n      #   run: make test\n".into(),
    };
    let provider = if *agent == Harness::Pi {
        "provider: anthropic\n"
    } else {
        ""
    };
    let steps = Template::named("software-change").map_or("", |template| template.text);
    let steps = steps.replacen(REVIEWS, &(gate + REVIEWS), 1).replacen(
        "      - deliver: pull_request",
        "      # `--push`, `--pr` and `--ship` replace this.\n      - deliver: none",
        1,
    );
    format!(
        "# What `zeroshot run` does here. `zeroshot graph show FILE` draws it.\nagent: {}\n{provider}model: {}\n{steps}",
        json!(agent),
        json!(model)
    )
}
