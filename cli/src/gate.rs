//! `zeroshot gate`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde_json::json;
use zeroshot_constraints::{Checkout, judge_checkout};
use zeroshot_engine::process::{Plan, Process};
use zeroshot_protocol::constraints::{Constraints, Linter, Pattern};
use zeroshot_protocol::graph::Count;
use zeroshot_protocol::plan::{Argument, Binding, RuntimePlan, Workspace};
use zeroshot_protocol::script;

use crate::failure::Coded;
use crate::files;
use crate::git;
use crate::output::Output;

/// It judges the working copy, uncommitted and untracked files included, and changes nothing in it.
/// Linters run at the top of a copy. It exits with 1 if the change is rejected.
#[derive(clap::Args)]
pub struct Args {
    /// The branch that the change is meant for, such as origin/main; HEAD judges what is not committed
    #[arg(long, value_name = "REVISION")]
    base: String,
    #[command(flatten)]
    rules: Rules,
    /// Use the `constraints` of this short file
    #[arg(long, value_name = "FILE", conflicts_with = "Rules")]
    graph: Option<PathBuf>,
    /// Use the `constraints` of this plan
    #[arg(long, value_name = "FILE", conflicts_with_all = ["Rules", "graph"])]
    runtime_config: Option<PathBuf>,
    /// Give the linters none of the ignored files, such as installed dependencies
    #[arg(long)]
    clean: bool,
    /// The working copy [default: the current folder's]
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<PathBuf>,
}

#[derive(clap::Args)]
struct Rules {
    /// A shell command that prints SARIF, or lines like `path:line:column: message`. May be repeated
    #[arg(long, value_name = "COMMAND")]
    lint: Vec<Argument>,
    /// The exit statuses by which the linters say that there are findings [default: 1]
    #[arg(long, value_name = "N,...", value_delimiter = ',', requires = "lint")]
    exit_codes: Option<Vec<u8>>,
    /// Files that may not be added, changed or deleted, written as in .gitignore. May be repeated
    #[arg(long, value_name = "PATTERN")]
    protect: Vec<Pattern>,
    /// Files that may be added, and may not be changed or deleted. May be repeated
    #[arg(long, value_name = "PATTERN")]
    protect_existing: Vec<Pattern>,
    /// The most lines added and removed, together
    #[arg(long, value_name = "N", value_parser = count)]
    max_lines: Option<Count>,
    /// The most files changed
    #[arg(long, value_name = "N", value_parser = count)]
    max_files: Option<Count>,
}

fn count(text: &str) -> anyhow::Result<Count> {
    Ok(serde_json::Number::from(text.parse::<u64>()?).try_into()?)
}

impl Args {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        tokio::select! {
            judged = self.judge(scratch.path(), output) => judged,
            _ = tokio::signal::ctrl_c() => bail!("interrupted"),
        }
    }

    async fn judge(self, scratch: &Path, output: Output) -> anyhow::Result<()> {
        let gates = self.gates()?;
        ensure!(
            gates.iter().any(|gate| !gate.is_empty()),
            "there is nothing to check; give `--lint`, `--protect` or a limit, or a file that has `constraints`"
        );
        for linter in gates.iter().flat_map(|gate| &gate.linters) {
            script::check_linter(linter).context("a linter's findings could go unnoticed")?;
        }
        let (checkout, mut is_accepted) = (self.checkout(scratch.canonicalize()?)?, true);
        for mut gate in gates {
            gate.workspace = self.clean.then_some(Workspace::Clean);
            let ruling = judge_checkout(&gate, &checkout).await?;
            is_accepted &= ruling.is_accepted();
            let mut shown = json!(ruling);
            shown["accepted"] = ruling.is_accepted().into();
            output.show(&shown, |_| ruling.to_string())?;
        }
        ensure!(
            is_accepted,
            Coded("gate.rejected", "the change is rejected".into())
        );
        Ok(())
    }

    fn gates(&self) -> anyhow::Result<Vec<Constraints>> {
        let plan: RuntimePlan = match (&self.graph, &self.runtime_config) {
            (Some(file), _) => {
                Process::load(files::document("graph", file)?, Plan::Unneeded, None)?.plan
            }
            (_, Some(file)) => files::read("runtime plan", file)?,
            _ => return Ok(vec![self.rules.constraints()]),
        };
        let gate = |binding| {
            if let Binding::Constraints(gate) = binding {
                Some(gate)
            } else {
                None
            }
        };
        Ok(plan.nodes.into_values().filter_map(gate).collect())
    }

    /// Records the working copy as a tree, with an index and new objects that lie in `scratch`.
    fn checkout(&self, scratch: PathBuf) -> anyhow::Result<Checkout> {
        let find = |what: &[&str]| {
            let path = git::run(
                self.cwd.as_deref(),
                &[&["rev-parse", "--path-format=absolute"], what].concat(),
            );
            path.map(PathBuf::from)
                .context("run it in a Git working copy, or name one with `--cwd`")
        };
        let (folder, objects, index) = (
            find(&["--show-toplevel"])?,
            scratch.join("objects"),
            scratch.join("index"),
        );
        let base = git::fork_point(
            Some(&folder),
            &self.base,
            &git::resolve(Some(&folder), "HEAD", "commit")?,
        )?;
        fs::create_dir_all(objects.join("info"))?;
        fs::write(
            objects.join("info/alternates"),
            find(&["--git-path", "objects"])?
                .as_os_str()
                .as_encoded_bytes(),
        )?;
        let own_index = find(&["--git-path", "index"])?;
        fs::copy(&own_index, &index).context("cannot read the working copy's index")?;
        // Git compares the index's time with its files' to know which it must read again.
        fs::File::open(&index)?.set_modified(own_index.metadata()?.modified()?)?;
        let aside = |arguments: &[&str]| {
            let mut git = git::command(
                Some(&folder),
                &[&["-c", "core.splitIndex=false"], arguments].concat(),
            );
            git::stdout(
                git.env("GIT_INDEX_FILE", &index)
                    .env("GIT_OBJECT_DIRECTORY", &objects)
                    .output(),
            )
        };
        let tree = aside(&["add", "--all"]).and_then(|_| aside(&["write-tree"]));
        let tree = tree.context("cannot record the working copy")?.parse()?;
        Ok(Checkout {
            folder,
            scratch,
            index,
            base,
            tree,
        })
    }
}

impl Rules {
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
