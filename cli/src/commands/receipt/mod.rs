//! `zeroshot receipt`: shows and verifies the signed receipts of deliveries.

mod digest;
mod verify;

use serde_json::json;
use zeroshot_protocol::api::{EmptyParams, ReceiptKey, RunReceipt, RunRef};
use zeroshot_protocol::approval::{AnsweringAgent, Verdict};
use zeroshot_protocol::network::{NetworkMode, NetworkPolicy};
use zeroshot_protocol::receipt::Receipt;
use zeroshot_protocol::text::single_line;

use crate::args::{RunIdArgs, TargetArgs};
use crate::format;
use crate::output::{self, Output};

const SHORT_TREE_LENGTH: usize = 12;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the receipt of a run's delivery. The JSON output is the signed envelope
    Show(RunIdArgs),
    /// Print the public key that verifies a target's receipts, in PEM
    Key(TargetArgs),
    /// Print the digest of a process, for `verify --process`
    Digest(digest::Args),
    /// Check offline that a commit is the work that the expected process approved
    Verify(Box<verify::Args>),
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Show(run) => {
                let (target, run_id) = run.resolve().await?;
                let envelope = target.call::<RunReceipt>(&RunRef { run_id }).await?;
                let receipt = envelope.unverified()?;
                output.show(&envelope, |_| format_receipt(&receipt))
            }
            Self::Key(target) => {
                let key = target
                    .resolve()?
                    .call::<ReceiptKey>(&EmptyParams {})
                    .await?;
                if output.has_json_flag {
                    output::print_line(json!(key))
                } else {
                    output::print_line(key.pem.trim())
                }
            }
            Self::Digest(args) => args.execute().await,
            Self::Verify(args) => args.execute(output).await,
        }
    }
}

fn format_receipt(receipt: &Receipt) -> String {
    let delivery = &receipt.delivery_record;
    let approvers = if delivery.approved_by.is_empty() {
        "nobody".into()
    } else {
        delivery.approved_by.join(", ")
    };
    let mut submitter = match &receipt.submitter {
        Some(name) => name.to_string(),
        None => "not recorded".into(),
    };
    if let Some(job) = &receipt.ci {
        submitter += &format!(", for {job}");
    }
    if let Some(name) = &receipt.resumed_by {
        submitter += &format!(", resumed by {name}");
    }
    if !delivery.coauthors.is_empty() {
        submitter += &format!(", with additions by {}", delivery.coauthors.join(", "));
    }
    let header = ["VERIFIER", "VERDICT", "TREE", "WORKSPACE", "BY"];
    let mut lines = vec![
        receipt.title.to_string(),
        format!("  run       {}", receipt.run),
        format!("  submitter {submitter}"),
        format!("  source    {}, {}", receipt.source, receipt.branch),
        format!("  base      {}", receipt.base),
        format!("  commit    {}", delivery.commit),
        format!("  tree      {}", delivery.tree),
        format!("  time      {}", receipt.delivered_at),
        format!("  process   {}", receipt.process),
        format!("  network   {}", format_network(receipt.network.as_ref())),
        format!("  approval  {approvers}"),
        String::new(),
        format::table(header, delivery.verdicts.iter().map(verdict_row)),
    ];
    for verdict in &delivery.verdicts {
        let Some(record) = &verdict.reviewer.tests else {
            continue;
        };
        lines.push(format!("\n{}: {}.", verdict.node, record.summary()));
        for (heading, tests) in record.lists() {
            lines.push(format!("  {heading}:"));
            lines.extend(
                tests
                    .iter()
                    .map(|test| format!("    {}", single_line(test, usize::MAX))),
            );
        }
    }
    let waivers = delivery
        .verdicts
        .iter()
        .map(|one| (&one.node, &one.reviewer.waivers[..]));
    lines.extend(format::waivers(waivers));
    lines.join("\n")
}

fn format_network(policy: Option<&NetworkPolicy>) -> String {
    match policy {
        None => "not restricted".into(),
        Some(policy) if policy.mode == NetworkMode::Open => "open".into(),
        Some(policy) if policy.allowed.is_empty() => "no hosts".into(),
        Some(policy) => format::join(&policy.allowed, ", "),
    }
}

fn verdict_row(verdict: &Verdict) -> [String; 5] {
    let mut verifier = verdict.node.to_string();
    if !verdict.item.is_empty() {
        verifier += &format!("{:?}", verdict.item);
    }
    let signals = verdict.signals.as_object().into_iter().flatten();
    let labels = signals.filter_map(|(_, label)| label.as_str());
    let agent = verdict.reviewer.agent.as_ref().map(format_agent);
    let person = verdict.reviewer.person.as_ref().map(ToString::to_string);
    [
        verifier,
        format::join(labels, ", "),
        verdict.tree.as_str()[..SHORT_TREE_LENGTH].into(),
        verdict.reviewer.workspace.name().into(),
        agent.or(person).unwrap_or("a program".into()),
    ]
}

fn format_agent(agent: &AnsweringAgent) -> String {
    match &agent.endpoint {
        Some(url) => format!("{} {} at {url}", agent.harness, agent.model),
        None => format!("{} {}", agent.harness, agent.model),
    }
}
