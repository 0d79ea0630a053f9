//! `zeroshot gate`: applies constraints gates and test gates to the working copy, outside any run.
//!
//! The change includes uncommitted and untracked files. Commands run at the root of a copy, so
//! the working copy is never modified. The exit status is 1 if the change is rejected.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde_json::json;
use zeroshot_engine::process::{PlanSource, Process};
use zeroshot_protocol::constraints::{Constraints, Linter, Pattern};
use zeroshot_protocol::graph::Count;
use zeroshot_protocol::plan::{Argument, Binding, RuntimePlan, Workspace};
use zeroshot_protocol::script;
use zeroshot_protocol::test_gate::TestGate;
use zeroshot_test_gate::HeldOut;
use zeroshot_workspace::checkout::Checkout;

use crate::error::CodedError;
use crate::output::Output;
use crate::{files, git};

#[derive(clap::Args)]
pub struct Args {
    /// The branch that the change is meant for, such as origin/main. Give HEAD to check only
    /// uncommitted changes
    #[arg(long, value_name = "REVISION")]
    base: String,
    #[command(flatten)]
    rules: RuleArgs,
    /// Take the rules from the `constraints` and `tests` steps of this short file
    #[arg(long, value_name = "FILE", conflicts_with = "RuleArgs")]
    graph: Option<PathBuf>,
    /// Take the rules from the `constraints` and `tests` bindings of this plan
    #[arg(long, value_name = "FILE", conflicts_with_all = ["RuleArgs", "graph"])]
    runtime_config: Option<PathBuf>,
    /// A folder of further tests, which is laid over the change for the test gates
    #[arg(long, value_name = "FOLDER")]
    held_out: Option<PathBuf>,
    /// Run the linters and tests without ignored files, such as installed dependencies
    #[arg(long)]
    clean: bool,
    /// The working copy to check [default: the current directory's]
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<PathBuf>,
}

#[derive(clap::Args)]
struct RuleArgs {
    /// The shell command that runs the tests. The base's tests must pass with the change's code,
    /// whatever the change does to them
    #[arg(long, value_name = "COMMAND")]
    tests: Option<Argument>,
    /// What counts as tests and their settings beyond the usual places, in .gitignore syntax. May
    /// be repeated
    #[arg(long, value_name = "PATTERN", requires = "tests")]
    test_files: Vec<Pattern>,
    /// A linter, as a shell command that prints SARIF, lines like `path:line:column: message`, or
    /// the default format of a common linter. May be repeated
    #[arg(long, value_name = "COMMAND")]
    lint: Vec<Argument>,
    /// The exit statuses with which the linters report findings [default: 1, and also 2 for tsc]
    #[arg(long, value_name = "N,...", value_delimiter = ',', requires = "lint")]
    exit_codes: Option<Vec<u8>>,
    /// Files that must not be added, changed or deleted, in .gitignore syntax. May be repeated
    #[arg(long, value_name = "PATTERN")]
    protect: Vec<Pattern>,
    /// Files that may be added, but must not be changed or deleted. May be repeated
    #[arg(long, value_name = "PATTERN")]
    protect_existing: Vec<Pattern>,
    /// The maximum number of added and removed lines, counted together
    #[arg(long, value_name = "N", value_parser = parse_count)]
    max_lines: Option<Count>,
    /// The maximum number of changed files
    #[arg(long, value_name = "N", value_parser = parse_count)]
    max_files: Option<Count>,
}

fn parse_count(text: &str) -> anyhow::Result<Count> {
    Ok(serde_json::Number::from(text.parse::<u64>()?).try_into()?)
}

impl Args {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        // Ctrl-C is caught so that the temporary directory is still removed.
        let scratch = tempfile::tempdir().context("cannot create a temporary directory")?;
        tokio::select! {
            result = self.judge(scratch.path(), output) => result,
            _ = tokio::signal::ctrl_c() => bail!("interrupted"),
        }
    }

    async fn judge(self, scratch: &Path, output: Output) -> anyhow::Result<()> {
        let gates = self.load_gates()?;
        ensure!(
            !gates.is_empty(),
            "there is nothing to check; give `--tests`, `--lint`, `--protect` or a limit, \
             or a file that has `tests` or `constraints`"
        );
        for gate in &gates {
            script::check_binding(gate, true).context("a failure could go unnoticed")?;
        }
        let held_out = self.read_held_out(&gates)?;
        let checkout = self.snapshot_working_copy(scratch.canonicalize()?)?;
        let workspace = self.clean.then_some(Workspace::Clean);
        let mut is_accepted = true;
        for gate in gates {
            let (has_accepted, mut json, text) = match gate {
                Binding::Tests(gate) => {
                    let gate = TestGate { workspace, ..gate };
                    let checking = zeroshot_test_gate::check_checkout;
                    let result = checking(&gate, held_out.as_ref(), &checkout).await?;
                    let json = json!({"tests": result.record, "message": result.to_string()});
                    (result.is_accepted(), json, result.to_string())
                }
                Binding::Constraints(gate) => {
                    let gate = Constraints { workspace, ..gate };
                    let result = zeroshot_constraints::check_checkout(&gate, &checkout).await?;
                    (result.is_accepted(), json!(result), result.to_string())
                }
                _ => continue,
            };
            is_accepted &= has_accepted;
            json["accepted"] = has_accepted.into();
            output.show(&json, |_| text)?;
        }
        ensure!(
            is_accepted,
            CodedError::new("gate.rejected", "the change is rejected")
        );
        Ok(())
    }

    /// Returns every constraints gate and test gate of the graph or plan, or else those of the flags.
    fn load_gates(&self) -> anyhow::Result<Vec<Binding>> {
        let plan: RuntimePlan = if let Some(file) = &self.graph {
            Process::load(
                files::read_document("graph", file)?,
                PlanSource::Placeholders,
                None,
            )?
            .plan
        } else if let Some(file) = &self.runtime_config {
            files::read("runtime plan", file)?
        } else {
            let constraints = Binding::Constraints(self.rules.constraints());
            let gates = [constraints].into_iter().chain(self.rules.test_gate());
            return Ok(gates.filter(has_rules).collect());
        };
        Ok(plan.nodes.into_values().filter(has_rules).collect())
    }

    fn read_held_out(&self, gates: &[Binding]) -> anyhow::Result<Option<HeldOut>> {
        let Some(folder) = &self.held_out else {
            return Ok(None);
        };
        let has_test_gate = gates.iter().any(|gate| matches!(gate, Binding::Tests(_)));
        ensure!(
            has_test_gate,
            "`--held-out` needs a test gate; give `--tests`"
        );
        let held_out = HeldOut::read_directory(folder);
        let held_out = held_out.with_context(|| format!("cannot hold out {}", folder.display()));
        held_out.map(Some)
    }

    /// Records the working copy as a Git tree. The index and the new objects go into `scratch`, so
    /// that the user's repository is not modified.
    fn snapshot_working_copy(&self, scratch: PathBuf) -> anyhow::Result<Checkout> {
        let git_path = |query: &[&str]| {
            git::absolute_path(self.cwd.as_deref(), query)
                .context("run it in a Git working copy, or name one with `--cwd`")
        };
        let root = git_path(&["--show-toplevel"])?;
        let head = git::resolve(Some(&root), "HEAD", "commit")?;
        let base = git::merge_base(Some(&root), &self.base, &head)?;

        let objects = scratch.join("objects");
        let user_objects = git_path(&["--git-path", "objects"])?;
        fs::create_dir_all(objects.join("info"))?;
        fs::write(
            objects.join("info/alternates"),
            user_objects.as_os_str().as_encoded_bytes(),
        )?;

        let index = scratch.join("index");
        let user_index = git_path(&["--git-path", "index"])?;
        fs::copy(&user_index, &index).context("cannot read the working copy's index")?;
        // Git compares the index's modification time with each file's, to know which to read again.
        fs::File::open(&index)?.set_modified(user_index.metadata()?.modified()?)?;

        let scratch_git = |arguments: &[&str]| {
            let mut git = git::command(Some(&root), &["-c", "core.splitIndex=false"]);
            git.args(arguments)
                .env("GIT_INDEX_FILE", &index)
                .env("GIT_OBJECT_DIRECTORY", &objects);
            git::stdout(git.output()).context("cannot record the working copy")
        };
        scratch_git(&["add", "--all"])?;
        let tree = scratch_git(&["write-tree"])?.parse()?;
        Ok(Checkout::new(root, scratch, index, base, tree)?)
    }
}

fn has_rules(binding: &Binding) -> bool {
    match binding {
        Binding::Constraints(constraints) => !constraints.is_empty(),
        other => matches!(other, Binding::Tests(_)),
    }
}

impl RuleArgs {
    fn test_gate(&self) -> Option<Binding> {
        Some(Binding::Tests(TestGate {
            command: self.tests.clone()?.in_bash(),
            files: self.test_files.clone(),
            workspace: None,
            connections: Default::default(),
        }))
    }

    fn constraints(&self) -> Constraints {
        let linter = |script: &Argument| Linter {
            command: script.clone().in_bash(),
            exit_codes: self.exit_codes.clone(),
        };
        Constraints {
            linters: self.lint.iter().map(linter).collect(),
            protect: self.protect.clone(),
            protect_existing: self.protect_existing.clone(),
            max_lines: self.max_lines,
            max_files: self.max_files,
            ..Constraints::default()
        }
    }
}
