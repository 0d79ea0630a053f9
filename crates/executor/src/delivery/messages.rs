//! Writes the texts of commits and pull requests.

use zeroshot_forge::TitleAndBody;
use zeroshot_protocol::approval::Verdict;
use zeroshot_protocol::graph::Delivery;
use zeroshot_protocol::json;
use zeroshot_protocol::receipt::Envelope;
use zeroshot_protocol::text::{single_line, truncate};

use super::commit;
use super::conventions::{template, title};
use super::delivery_turn::DeliveryTurn;
use super::description;
use super::sanitize::{BREAK, quote, sanitize};
use super::test_summary;
use crate::api::RunSpec;
use crate::context::RunContext;
use crate::listing::{bullets, code_span};

pub const RUN_TRAILER: &str = "Zeroshot-Run: ";
const MAX_TITLE_BYTES: usize = 200;
const BODY_WIDTH: usize = 72;
// Together, these limits keep a pull request's text within the 65,536 characters that GitHub takes.
const MAX_DESCRIPTION_BYTES: usize = 10_000;
const MAX_VERDICTS: usize = 30;
const MAX_CELL_BYTES: usize = 100;
const MAX_RECEIPT_BYTES: usize = 20_000;

/// What the delivery says about the change, before that is made safe for a forge.
struct Summary {
    /// The title, in the repository's style.
    title: String,
    description: String,
    /// The repository's template, if an agent has filled it in.
    filled_template: Option<String>,
}

pub fn commit_text(delivery_turn: &DeliveryTurn) -> TitleAndBody {
    let Summary {
        title, description, ..
    } = summary(delivery_turn);
    let TitleAndBody { title, body } = sanitized(&title, &wrapped(&description));
    let body = format!("{body}\n\n{}", trailers(delivery_turn.run));
    let body = body.trim_start().into();
    TitleAndBody { title, body }
}

pub fn commit_message(delivery_turn: &DeliveryTurn) -> String {
    let TitleAndBody { title, body } = commit_text(delivery_turn);
    format!("{title}\n\n{body}\n")
}

/// Returns the subject to try if a `commit-msg` hook refuses the message's own. A hook for
/// Conventional Commits may be the only sign that the repository follows them.
pub fn fallback_subject(delivery_turn: &DeliveryTurn) -> Option<String> {
    let Summary {
        title, description, ..
    } = summary(delivery_turn);
    let recent_subjects = &delivery_turn.conventions.recent_subjects;
    let fallback = title::strictly_conventional(&title, recent_subjects);
    (fallback != title).then(|| sanitized(&fallback, &description).title)
}

fn trailers(run: &RunContext) -> String {
    let spec = &run.spec;
    let mut trailers = vec![format!("{RUN_TRAILER}{}", spec.run)];
    // On a target, the author is the connection's account and not the person who asked.
    if run.machine.local.is_none() {
        trailers.push(sanitize(&format!("Requested-by: {}", spec.submitter)));
    }
    if spec.delivery.signoff {
        trailers.push(format!("Signed-off-by: {}", commit::identity(run).author));
    }
    trailers.join("\n")
}

pub fn pull_request_text(delivery_turn: &DeliveryTurn) -> TitleAndBody {
    let spec = &delivery_turn.run.spec;
    let TitleAndBody { title, body } = pull_request_summary(delivery_turn);
    let mut sections = vec![body];
    sections.extend(issue_number(spec).map(|number| format!("Closes #{number}")));
    let summary = sections.join("\n\n");
    let mut sections = replaced_files_sections(delivery_turn);
    sections.push(verdict_table(delivery_turn));
    let receipt = delivery_turn.metadata.receipt.as_ref();
    if let Some(Ok(receipt)) = receipt.map(Envelope::unverified) {
        sections.extend(test_summary::sections(&receipt.delivery_record.verdicts));
    }
    let usage = delivery_turn.metadata.usage;
    let usage = usage.map(|usage| format!(" Its agents used {usage}."));
    let usage = usage.unwrap_or_default();
    sections.push(format!(
        "Delivered by the Zeroshot run `{}`.{usage}",
        spec.run
    ));
    // The pull request's author is the token's account, so it does not show who asked for the work.
    if delivery_turn.run.machine.local.is_none() {
        sections.push(sanitize(&format!("Submitted by {}.", spec.submitter)));
    }
    sections.extend(receipt.map(|receipt| receipt_section(spec, receipt)));
    let body = description::compose(&[&summary, &sections.join("\n\n")]);
    TitleAndBody { title, body }
}

/// Names the files in which the pushed commit replaces other people's changes.
fn replaced_files_sections(delivery_turn: &DeliveryTurn) -> Vec<String> {
    let sections = delivery_turn.replaced_files.iter().map(|replaced| {
        let paths = replaced.paths.iter();
        let paths = paths.map(|path| code_span(path, MAX_CELL_BYTES));
        format!(
            "**Replaced files.** Others changed these files during the run, and Git could not \
             merge them. This pull request replaces their version in {}, so check that it keeps \
             their changes.\n\n{}",
            replaced.commit,
            sanitize(&bullets(paths.collect()))
        )
    });
    sections.collect()
}

/// Returns a pull request's title, and the part of its text that describes the change.
fn pull_request_summary(delivery_turn: &DeliveryTurn) -> TitleAndBody {
    let Summary {
        title,
        description,
        filled_template,
    } = summary(delivery_turn);
    let TitleAndBody { title, body } = sanitized(&title, &description);
    let Some(template) = &delivery_turn.conventions.template else {
        // The agent's description is quoted, so that it cannot pass for what the engine says.
        let quoted = Vec::from_iter(body.lines().map(quote));
        return TitleAndBody {
            title,
            body: quoted.join("\n"),
        };
    };
    let filled = filled_template.unwrap_or_else(|| {
        let summary = if description.is_empty() {
            delivery_turn.run.spec.title.as_str()
        } else {
            &description
        };
        template.fill(
            summary,
            "The run's checks are listed below, with their verdicts.",
        )
    });
    TitleAndBody {
        title,
        body: template.render(&filled),
    }
}

fn summary(delivery_turn: &DeliveryTurn) -> Summary {
    let conventions = &delivery_turn.conventions;
    let input = |name: &str| {
        let text = delivery_turn.turn.input[name].as_str().map(str::trim);
        text.filter(|text| !text.is_empty())
    };
    let title = input("title").unwrap_or(delivery_turn.run.spec.title.as_str());
    // A hook may have changed the commit's subject, and the pull request has the same title.
    let title = match &delivery_turn.pushed_subject {
        Some(subject) => subject.replace(BREAK, ""),
        None => conventions.style.apply(
            &single_line(title, MAX_TITLE_BYTES),
            &conventions.recent_subjects,
        ),
    };
    let description = input("description")
        .or(delivery_turn.turn.summary.as_deref())
        .unwrap_or_default();
    // A plain push has no template, so a heading in its description is only a heading.
    let template = conventions.template.as_ref();
    let template = template.filter(|_| delivery_turn.delivery != Delivery::Push);
    let (description, filled) = template::split(description, template);
    // An agent may write nothing but the template, and the commit still needs a body.
    let description = match template.zip(filled) {
        Some((template, filled)) if description.is_empty() => &template.summary_in(filled),
        _ => description,
    };
    let limited = |text: &str| truncate(text.into(), MAX_DESCRIPTION_BYTES);
    Summary {
        title: single_line(&title, MAX_TITLE_BYTES),
        description: limited(description),
        filled_template: filled.map(limited),
    }
}

/// Breaks the long lines of a commit's body between words. Indented lines are code, and are kept.
fn wrapped(text: &str) -> String {
    let mut lines = Vec::new();
    for mut line in text.lines() {
        while line.len() > BODY_WIDTH && !line.starts_with([' ', '\t']) {
            let start = &line[..line.floor_char_boundary(BODY_WIDTH + 1)];
            let Some(space) = start.rfind(' ').or(line.find(' ')) else {
                break;
            };
            lines.push(line[..space].trim_end());
            line = line[space..].trim_start();
        }
        lines.push(line);
    }
    lines.join("\n")
}

/// Makes a title and a body safe for a forge.
fn sanitized(title: &str, body: &str) -> TitleAndBody {
    // They are sanitised together, since `fixes` may end the title and `#1` begin the body.
    let both = sanitize(&format!("{title}\n{body}"));
    let (title, body) = both.split_once('\n').unwrap_or((&both, ""));
    TitleAndBody {
        title: title.into(),
        body: body.into(),
    }
}

/// Returns the issue that the pull request closes. It comes from the run's input, not from an
/// agent.
fn issue_number(spec: &RunSpec) -> Option<u64> {
    let issue = &spec.input["issueNumber"];
    let from_text = || issue.as_str()?.trim().trim_start_matches('#').parse().ok();
    issue.as_u64().or_else(from_text)
}

fn verdict_table(delivery_turn: &DeliveryTurn) -> String {
    let receipt = delivery_turn.metadata.receipt.as_ref();
    let receipt = receipt.and_then(|envelope| envelope.unverified().ok());
    let rows: Vec<_> = receipt
        .iter()
        .flat_map(|receipt| &receipt.delivery_record.verdicts)
        .filter(|verdict| verdict.tree == delivery_turn.turn.tree)
        .take(MAX_VERDICTS)
        .map(verdict_row)
        .collect();
    if rows.is_empty() {
        return "No check of the run has judged these files.".into();
    }
    let rows = rows.join("\n");
    format!("| Check | Verdict on these files | By |\n| --- | --- | --- |\n{rows}")
}

fn verdict_row(verdict: &Verdict) -> String {
    let signals = verdict.signals.as_object().into_iter().flatten();
    let labels = Vec::from_iter(signals.filter_map(|(_, label)| label.as_str()));
    let reviewer = match (&verdict.reviewer.agent, &verdict.reviewer.person) {
        (Some(agent), _) => format!("{} {}", agent.harness, agent.model),
        (None, Some(person)) => person.to_string(),
        (None, None) => "a program".into(),
    };
    let cells = [verdict.node.to_string(), labels.join(", "), reviewer]
        .map(|cell| sanitize(&single_line(&cell, MAX_CELL_BYTES)).replace('|', "/"));
    format!("| {} |", cells.join(" | "))
}

fn receipt_section(spec: &RunSpec, receipt: &Envelope) -> String {
    let receipt = json::to_string(receipt);
    if receipt.len() > MAX_RECEIPT_BYTES {
        let run = &spec.run;
        return format!("`zeroshot receipt show {run}` gives the signed receipt.");
    }
    format!("<details><summary>Signed receipt</summary>\n\n```json\n{receipt}\n```\n\n</details>")
}
