//! `zeroshot gate`: applies the rules of a constraints gate to the working copy, outside any run.
//!
//! The change includes uncommitted and untracked files. Linters run at the root of a copy, so the
//! working copy is never modified. The exit status is 1 if the change is rejected.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde_json::json;
use zeroshot_constraints::{Checkout, check_checkout};
use zeroshot_engine::process::{PlanSource, Process};
use zeroshot_protocol::constraints::{Constraints, Linter, Pattern};
use zeroshot_protocol::graph::Count;
use zeroshot_protocol::plan::{Argument, Binding, RuntimePlan, Workspace};
use zeroshot_protocol::script;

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
    /// Take the rules from the `constraints` steps of this short file
    #[arg(long, value_name = "FILE", conflicts_with = "RuleArgs")]
    graph: Option<PathBuf>,
    /// Take the rules from the `constraints` bindings of this plan
    #[arg(long, value_name = "FILE", conflicts_with_all = ["RuleArgs", "graph"])]
    runtime_config: Option<PathBuf>,
    /// Run the linters without ignored files, such as installed dependencies
    #[arg(long)]
    clean: bool,
    /// The working copy to check [default: the current directory's]
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<PathBuf>,
}

#[derive(clap::Args)]
struct RuleArgs {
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
            gates.iter().any(|gate| !gate.is_empty()),
            "there is nothing to check; give `--lint`, `--protect` or a limit, \
             or a file that has `constraints`"
        );
        for linter in gates.iter().flat_map(|gate| &gate.linters) {
            script::check_linter(linter).context("a linter's findings could go unnoticed")?;
        }
        let checkout = self.snapshot_working_copy(scratch.canonicalize()?)?;
        let mut is_accepted = true;
        for mut gate in gates {
            gate.workspace = self.clean.then_some(Workspace::Clean);
            let result = check_checkout(&gate, &checkout).await?;
            is_accepted &= result.is_accepted();
            let mut json = json!(result);
            json["accepted"] = result.is_accepted().into();
            output.show(&json, |_| result.to_string())?;
        }
        ensure!(
            is_accepted,
            CodedError::new("gate.rejected", "the change is rejected")
        );
        Ok(())
    }

    /// Returns every constraints gate of the given graph or plan, or else the gate of the flags.
    fn load_gates(&self) -> anyhow::Result<Vec<Constraints>> {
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
            return Ok(vec![self.rules.constraints()]);
        };
        let gates = plan
            .nodes
            .into_values()
            .filter_map(|binding| match binding {
                Binding::Constraints(gate) => Some(gate),
                _ => None,
            });
        Ok(gates.collect())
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
        Ok(Checkout {
            directory: root,
            scratch,
            index,
            base,
            tree,
        })
    }
}

impl RuleArgs {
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
