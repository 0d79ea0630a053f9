//! `zeroshot receipt verify`: checks, with no target, that a receipt vouches for a commit.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde_json::json;
use url::Url;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::receipt::{Envelope, ProcessDigest, PublicKey, Receipt};

use super::digest::ProcessFilesArgs;
use crate::error::CodedError;
use crate::output::Output;
use crate::{files, git};

/// The expected process is named either by `--process`, or by the same files and flags that were
/// given to `run` or `profile set`.
#[derive(clap::Args)]
pub struct Args {
    /// A file with the output of `receipt show RUN --json`
    receipt: PathBuf,
    /// A file with the output of `receipt key`
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The commit to check
    #[arg(long, value_name = "REVISION", default_value = "HEAD")]
    commit: String,
    /// The branch that the commit is meant for, such as origin/main. Everything that the commit
    /// adds to this branch must have been reviewed
    #[arg(long, value_name = "REVISION")]
    base: String,
    /// The digest of the expected process, from `receipt digest`
    #[arg(
        long = "process",
        value_name = "DIGEST",
        conflicts_with = "environment"
    )]
    digest: Option<ProcessDigest>,
    #[command(flatten)]
    files: ProcessFilesArgs,
    /// Allow reviewers' models to be called at this gateway, in addition to their providers' own
    /// addresses. May be repeated
    #[arg(long, value_name = "URL")]
    endpoint: Vec<Url>,
    /// The repository that has the commit [default: the current directory's]
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<PathBuf>,
}

impl Args {
    pub fn execute(self, output: Output) -> anyhow::Result<()> {
        let expected_process = self.expected_process()?;
        let receipt = self.read_signed_receipt()?;
        let commit = git::resolve(self.cwd.as_deref(), &self.commit, "commit")?;
        let mut problems = self.commit_problems(&receipt, &commit)?;
        problems.extend(self.approval_problems(&receipt, &expected_process));
        ensure!(problems.is_empty(), refusal(&problems.join("; ")));
        let json = json!({"verified": true, "commit": commit, "receipt": receipt});
        output.show(&json, |_| {
            format!(
                "Verified: {commit} is the work that {} approved, in the run {}.",
                receipt.delivery_record.approved_by.join(", "),
                receipt.run
            )
        })
    }

    fn expected_process(&self) -> anyhow::Result<ProcessDigest> {
        ensure!(
            self.digest.is_some() != self.files.process.is_given(),
            "name the expected process either with `--graph` or `--template` and its plan, \
             or with `--process`"
        );
        match &self.digest {
            Some(digest) => Ok(digest.clone()),
            None => self.files.digest(),
        }
    }

    /// Reads the receipt, and checks its signature.
    fn read_signed_receipt(&self) -> anyhow::Result<Receipt> {
        let pem = files::read_text(&self.key)
            .with_context(|| format!("cannot read the key in {}", self.key.display()))?;
        let envelope: Envelope = files::read("receipt", &self.receipt)
            .context("give what `zeroshot receipt show RUN --json` prints")?;
        let receipt = envelope.verify(&PublicKey { pem });
        Ok(receipt.map_err(|error| refusal(&error.to_string()))?)
    }

    /// Returns the ways in which the commit differs from the change that was reviewed.
    fn commit_problems(&self, receipt: &Receipt, commit: &ObjectId) -> anyhow::Result<Vec<String>> {
        let directory = self.cwd.as_deref();
        let delivery = &receipt.delivery_record;
        let tree = git::resolve(directory, commit.as_str(), "tree")?;
        let base = git::merge_base(directory, &self.base, commit)?;
        let mut problems = Vec::new();
        if tree != delivery.tree {
            problems.push(format!(
                "the commit has the tree {tree}, and the approved one is {}",
                delivery.tree
            ));
        }
        if base != receipt.base {
            problems.push(format!(
                "the change was judged against {}, and the commit leaves `{}` at {base}",
                receipt.base, self.base
            ));
        }
        // One undelivered commit is allowed, because it may squash or merge the delivered one. Any
        // further commit would enter the branch's history unreviewed.
        let count_undelivered = [
            "--no-replace-objects",
            "rev-list",
            "--count",
            "--ignore-missing",
            commit.as_str(),
            &format!("^{base}"),
            &format!("^{}", delivery.commit),
        ];
        if git::run(directory, &count_undelivered)?.parse::<u64>()? > 1 {
            problems.push("its history has commits that no run delivered; squash it".into());
        }
        Ok(problems)
    }

    /// Returns the ways in which the review differs from the one that was expected.
    fn approval_problems(&self, receipt: &Receipt, expected: &ProcessDigest) -> Vec<String> {
        let delivery = &receipt.delivery_record;
        let mut problems = Vec::new();
        if receipt.process != *expected {
            problems.push(format!(
                "the run's process was {}, and the expected one is {expected} \
                 (of the graph, the plan and any `--environment`)",
                receipt.process
            ));
        }
        if delivery.approved_by.is_empty() {
            let problem = "nobody approved the tree, as the run's plan has no `requireApproval`";
            problems.push(problem.into());
        }
        for verdict in &delivery.verdicts {
            if delivery.approved_by.contains(&verdict.node)
                && let Some(agent) = &verdict.reviewer.agent
                && let Some(endpoint) = &agent.endpoint
                && !self.allows_endpoint(endpoint)
            {
                problems.push(format!(
                    "`{}` asked its model at {endpoint}, which no `--endpoint` names",
                    verdict.node
                ));
            }
        }
        problems
    }

    fn allows_endpoint(&self, endpoint: &str) -> bool {
        let mut allowed = self.endpoint.iter();
        allowed.any(|url| url.as_str().trim_end_matches('/') == endpoint)
    }
}

fn refusal(reason: &str) -> CodedError {
    let message = format!("the receipt does not vouch for this commit: {reason}");
    CodedError::new("receipt.refused", message)
}
