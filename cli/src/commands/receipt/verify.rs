//! `zeroshot receipt verify`: checks, with no target, that a receipt vouches for a commit.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde_json::json;
use url::Url;
use zeroshot_git::{Comparison, TreeChange, compare_changes};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::receipt::{Envelope, ProcessDigest, PublicKey, Receipt};

use super::digest;
use crate::error::CodedError;
use crate::output::Output;
use crate::{files, format, git};

/// The expected process is named by `--process`, by `--profile`, or by the files and flags that
/// `receipt digest` takes.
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
    /// Refuse the approved change if it is applied to a later commit of the base branch than the
    /// reviewers saw
    #[arg(long)]
    same_base: bool,
    /// Refuse the change if a reviewer has waived any test of the base
    #[arg(long)]
    no_waivers: bool,
    /// The digest of the expected process, from `receipt digest`
    #[arg(
        long = "process",
        value_name = "DIGEST",
        conflicts_with = "environment"
    )]
    digest: Option<ProcessDigest>,
    #[command(flatten)]
    expected: digest::Args,
    /// Allow reviewers' models to be called at this gateway, in addition to their providers' own
    /// addresses. May be repeated
    #[arg(long, value_name = "URL")]
    endpoint: Vec<Url>,
    /// The repository that has the commit [default: the current directory's]
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<PathBuf>,
}

impl Args {
    pub async fn execute(mut self, output: Output) -> anyhow::Result<()> {
        let expected_process = self.expected_process().await?;
        let receipt = self.read_signed_receipt()?;
        let commit = git::resolve(self.cwd.as_deref(), &self.commit, "commit")?;
        let base = git::merge_base(self.cwd.as_deref(), &self.base, &commit)?;
        let mut problems = Vec::from_iter(self.change_problem(&receipt, &base, &commit).await?);
        problems.extend(self.history_problem(&receipt, &base, &commit)?);
        problems.extend(self.approval_problems(&receipt, &expected_process));
        ensure!(problems.is_empty(), refusal(&problems.join("; ")));
        let has_moved = base != receipt.base;
        let json =
            json!({"verified": true, "commit": commit, "baseMoved": has_moved, "receipt": receipt});
        output.show(&json, |_| {
            let approvers = receipt.delivery_record.approved_by.join(", ");
            let run = &receipt.run;
            if has_moved {
                format!(
                    "Verified: {commit} makes the change that {approvers} approved, in the run \
                     {run}. They judged it on {}, and it is now applied to {base}.",
                    receipt.base
                )
            } else {
                format!(
                    "Verified: {commit} is the work that {approvers} approved, in the run {run}."
                )
            }
        })
    }

    async fn expected_process(&mut self) -> anyhow::Result<ProcessDigest> {
        ensure!(
            self.digest.is_some() != self.expected.is_given(),
            "name the expected process in one way: with `--graph` or `--template` and its plan, \
             with `--profile`, or with `--process`"
        );
        match &self.digest {
            Some(digest) => Ok(digest.clone()),
            None => self.expected.digest(self.cwd.as_deref()).await,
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

    /// Says how the commit's files differ from the approved change. `base` is the commit at which it
    /// leaves the base branch.
    async fn change_problem(
        &self,
        receipt: &Receipt,
        base: &ObjectId,
        commit: &ObjectId,
    ) -> anyhow::Result<Option<String>> {
        let directory = self.cwd.as_deref();
        let approved = TreeChange {
            base: &receipt.base,
            tree: &receipt.delivery_record.tree,
        };
        let tree = &git::resolve(directory, commit.as_str(), "tree")?;
        if base == approved.base {
            return Ok((tree != approved.tree).then(|| {
                format!(
                    "the commit has the tree {tree}, and the approved one is {}",
                    approved.tree
                )
            }));
        }
        if base == commit {
            return Ok(Some(format!(
                "`{}` has the commit already, so it adds no change; name the branch as it was \
                 before, which for a merge or a squash is `--base {commit}^`",
                self.base
            )));
        }
        let moved = format!(
            "the change was judged against {}, and the commit leaves `{}` at {base}",
            approved.base, self.base
        );
        // Otherwise the reviewers took commits as accepted that the branch does not have.
        let fork_point = git::merge_base(directory, base.as_str(), approved.base);
        if self.same_base || !fork_point.is_ok_and(|commit| commit == *approved.base) {
            return Ok(Some(moved));
        }
        let clone = git::absolute_path(directory, &["--git-common-dir"])?;
        let comparison = compare_changes(&clone, &approved, &TreeChange { base, tree }).await;
        let comparison =
            comparison.context("cannot compare the changes; use a clone with all its files")?;
        Ok(match comparison {
            Comparison::Same => None,
            Comparison::Different => Some(format!("{moved}, where it makes a different change")),
            Comparison::Unknown => Some(format!(
                "{moved}; cannot tell whether it makes the same change there, because this clone \
                 lacks the approved tree; fetch the delivered commit with `git fetch origin {}`, \
                 then verify again",
                receipt.delivery_record.commit
            )),
        })
    }

    /// Finds commits that would enter the branch's history unreviewed. One is allowed, because it
    /// may squash or merge the delivered ones.
    fn history_problem(
        &self,
        receipt: &Receipt,
        base: &ObjectId,
        commit: &ObjectId,
    ) -> anyhow::Result<Option<String>> {
        let directory = self.cwd.as_deref();
        let delivered = &receipt.delivery_record.commit;
        let has_delivered = git::resolve(directory, delivered.as_str(), "commit").is_ok();
        let (range, advice) = if has_delivered {
            (format!("{delivered}...{commit}"), "squash it".into())
        } else {
            let advice = format!("squash it, or fetch {delivered} if it was rebased from that");
            (commit.to_string(), advice)
        };
        // `--cherry-pick` leaves out the commits that a rebase has made of the delivered ones.
        let count_undelivered = [
            "--no-replace-objects",
            "rev-list",
            "--count",
            "--cherry-pick",
            "--right-only",
            &range,
            &format!("^{base}"),
        ];
        let count: u64 = git::run(directory, &count_undelivered)?.parse()?;
        Ok((count > 1).then(|| format!("its history has commits that no run delivered; {advice}")))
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
            let waived = verdict
                .reviewer
                .waivers
                .iter()
                .map(|waiver| json!(waiver.test));
            if self.no_waivers && waived.len() > 0 {
                problems.push(format!(
                    "`{}` waived {}",
                    verdict.node,
                    format::join(waived, ", ")
                ));
            }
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
