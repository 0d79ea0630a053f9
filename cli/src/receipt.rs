//! `zeroshot receipt`.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde_json::json;
use zeroshot_engine::process::Plan;
use zeroshot_protocol::api::{Nothing, ReceiptKey, RunReceipt, RunRef};
use zeroshot_protocol::approval::{AnsweringAgent, Verdict};
use zeroshot_protocol::receipt::{DeliveryRecord, Envelope, ProcessDigest, PublicKey, Receipt};

use crate::definition::ProcessArgs;
use crate::failure::Coded;
use crate::files;
use crate::git;
use crate::observe::RunOn;
use crate::output::{self, Output};
use crate::profile;
use crate::profile::Found;
use crate::targets::TargetArg;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the receipt of a run's delivery. As JSON, it is the signed envelope
    Show(RunOn),
    /// Print the public key under which a target signs, in PEM
    Key(TargetArg),
    /// Print the digest of a process, for `verify --process`
    Digest {
        #[command(flatten)]
        files: ProcessFiles,
        /// A profile, in place of files
        #[arg(long, value_name = "[SCOPE:]NAME", conflicts_with_all = ["ProcessArgs", "environment"])]
        profile: Option<profile::Reference>,
        #[command(flatten)]
        target: TargetArg,
    },
    /// Check, without a target, that a commit is what the expected process approved
    Verify(Box<Verify>),
}

/// Name the expected process by the files and flags of its `run` or `profile set`, or by `--process`.
#[derive(clap::Args)]
pub struct Verify {
    /// What `receipt show RUN --json` printed
    receipt: PathBuf,
    /// What `receipt key` printed
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The commit to check
    #[arg(long, value_name = "REVISION", default_value = "HEAD")]
    commit: String,
    /// The branch that it is meant for, such as origin/main. All that it adds to that must have been judged
    #[arg(long, value_name = "REVISION")]
    base: String,
    /// The digest of the expected process
    #[arg(
        long = "process",
        value_name = "DIGEST",
        conflicts_with = "environment"
    )]
    digest: Option<ProcessDigest>,
    #[command(flatten)]
    files: ProcessFiles,
    /// A gateway at which reviewers' models may be asked, beside their providers' own addresses. May be repeated
    #[arg(long, value_name = "URL")]
    endpoint: Vec<url::Url>,
    /// The repository that has the commit [default: the current folder's]
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct ProcessFiles {
    #[command(flatten)]
    process: ProcessArgs,
    /// The process's hooks and variables [default: none]
    #[arg(long, value_name = "FILE")]
    environment: Option<PathBuf>,
}

impl ProcessFiles {
    fn digest(&self) -> anyhow::Result<ProcessDigest> {
        let process = self.process.load(Plan::Absent)?;
        let environment = self
            .environment
            .as_ref()
            .map(|file| files::read("environment", file))
            .transpose()?;
        Ok(ProcessDigest::of(
            &process.graph,
            &process.plan,
            &environment.unwrap_or_default(),
        ))
    }
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Show(run) => {
                let (target, run_id) = run.resolve().await?;
                let envelope = target.call::<RunReceipt>(&RunRef { run_id }).await?;
                let receipt = envelope.unverified()?;
                output.show(&envelope, |_| describe(&receipt))
            }
            Self::Key(target) => {
                let key = target.resolve()?.call::<ReceiptKey>(&Nothing {}).await?;
                output::line(if output.is_json_asked {
                    json!(key).to_string()
                } else {
                    key.pem.trim().into()
                })
            }
            Self::Digest {
                files,
                profile: None,
                ..
            } => output::line(files.digest()?),
            Self::Digest {
                profile: Some(profile),
                target,
                mut files,
            } => {
                let stored = match profile::find(Some(&profile), &target.resolve()?, None).await? {
                    Found::Local(stored) | Found::Served(stored) => stored,
                    Found::File(file) => {
                        files.process.graph = Some(file);
                        return output::line(files.digest()?);
                    }
                };
                output::line(ProcessDigest::of(
                    &stored.graph,
                    &stored.runtime,
                    &stored.environment.unwrap_or_default(),
                ))
            }
            Self::Verify(verify) => verify.execute(output),
        }
    }
}

impl Verify {
    fn execute(self, output: Output) -> anyhow::Result<()> {
        let (expected, folder) = (self.expected_process()?, self.cwd.as_deref());
        let pem = File::open(&self.key)
            .map_err(Into::into)
            .and_then(files::text);
        let key = PublicKey {
            pem: pem.with_context(|| format!("cannot read the key in {}", self.key.display()))?,
        };
        let envelope: Envelope = files::read("receipt", &self.receipt)
            .context("give what `zeroshot receipt show RUN --json` prints")?;
        let receipt = envelope
            .verify(&key)
            .map_err(|fault| refusal(fault.to_string()))?;
        let commit = git::resolve(folder, &self.commit, "commit")?;
        let (tree, base) = (
            git::resolve(folder, commit.as_str(), "tree")?,
            git::fork_point(folder, &self.base, &commit)?,
        );
        let DeliveryRecord {
            tree: approved,
            approved_by,
            verdicts,
            ..
        } = &receipt.delivery_record;
        let mut faults = Vec::new();
        if tree != *approved {
            faults.push(format!(
                "the commit has the tree {tree}, and the approved one is {approved}"
            ));
        }
        if base != receipt.base {
            faults.push(format!(
                "the change was judged against {}, and the commit leaves `{}` at {base}",
                receipt.base, self.base
            ));
        }
        // One may stand in for the delivered commit, or merge it. A merge would bring in any others.
        let (known, delivered) = (
            format!("^{base}"),
            format!("^{}", receipt.delivery_record.commit),
        );
        let others = [
            "--no-replace-objects",
            "rev-list",
            "--count",
            "--ignore-missing",
            commit.as_str(),
            &known,
            &delivered,
        ];
        if git::run(folder, &others)?.parse::<u64>()? > 1 {
            faults.push("its history has commits that no run delivered; squash it".into());
        }
        if receipt.process != expected {
            faults.push(format!(
                "the run's process was {}, and the expected one is {expected} (of the graph, the plan and any `--environment`)",
                receipt.process
            ));
        }
        if approved_by.is_empty() {
            faults.push(
                "nobody approved the tree, as the run's plan has no `requireApproval`".into(),
            );
        }
        for Verdict { node, judge, .. } in verdicts
            .iter()
            .filter(|verdict| approved_by.contains(&verdict.node))
        {
            let is_named = |used: &&String| {
                self.endpoint
                    .iter()
                    .any(|named| named.as_str().trim_end_matches('/') == *used)
            };
            if let Some(used) = judge
                .agent
                .as_ref()
                .and_then(|agent| agent.endpoint.as_ref())
                .filter(|used| !is_named(used))
            {
                faults.push(format!(
                    "`{node}` asked its model at {used}, which no `--endpoint` names"
                ));
            }
        }
        ensure!(faults.is_empty(), refusal(faults.join("; ")));
        output.show(
            &json!({"verified": true, "commit": commit, "receipt": receipt}),
            |_| {
                format!(
                    "Verified: {commit} is the work that {} approved, in the run {}.",
                    approved_by.join(", "),
                    receipt.run
                )
            },
        )
    }

    fn expected_process(&self) -> anyhow::Result<ProcessDigest> {
        ensure!(
            self.digest.is_some() != self.files.process.is_given(),
            "name the expected process either with `--graph` or `--template` and its plan, or with `--process`"
        );
        self.digest.clone().map_or_else(|| self.files.digest(), Ok)
    }
}

fn refusal(why: String) -> Coded {
    Coded(
        "receipt.refused",
        format!("the receipt does not vouch for this commit: {why}"),
    )
}

fn describe(receipt: &Receipt) -> String {
    let Receipt {
        run,
        title,
        source,
        branch,
        base,
        delivered_at,
        process,
        delivery_record,
        ..
    } = receipt;
    let DeliveryRecord {
        commit,
        tree,
        approved_by,
        verdicts,
    } = delivery_record;
    let approvers = if approved_by.is_empty() {
        "nobody".into()
    } else {
        approved_by.join(", ")
    };
    let mut submitter = receipt
        .submitter
        .as_ref()
        .map_or("not recorded".into(), ToString::to_string);
    submitter.extend(
        receipt
            .resumed_by
            .as_ref()
            .map(|name| format!(", resumed by {name}")),
    );
    let row = |Verdict {
                   node,
                   item,
                   tree,
                   signals,
                   judge,
               }: &Verdict| {
        let labels = signals
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(_, label)| label.as_str());
        let agent = judge.agent.as_ref().map(
            |AnsweringAgent {
                 harness,
                 model,
                 endpoint,
                 ..
             }| {
                let endpoint = endpoint.as_ref().map(|url| format!(" at {url}"));
                format!("{harness} {model}{}", endpoint.unwrap_or_default())
            },
        );
        [
            if item.is_empty() {
                node.to_string()
            } else {
                format!("{node}{item:?}")
            },
            labels.collect::<Vec<_>>().join(", "),
            tree.as_str()[..12].into(),
            judge.workspace.name().into(),
            agent.unwrap_or("a program".into()),
        ]
    };
    format!(
        "{title}\n  run       {run}\n  submitter {submitter}\n  \
         source    {source}, {branch}\n  base      {base}\n  commit    {commit}\n  \
         tree      {tree}\n  time      {delivered_at}\n  process   {process}\n  approval  {approvers}\n\n{}",
        output::table(
            ["VERIFIER", "VERDICT", "TREE", "WORKSPACE", "BY"],
            verdicts.iter().map(row)
        )
    )
}
