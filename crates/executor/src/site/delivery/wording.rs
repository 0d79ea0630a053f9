//! The texts of commits and pull requests.

use zeroshot_protocol::approval::Verdict;
use zeroshot_protocol::json;
use zeroshot_protocol::text::{cut, single_line};

use super::Courier;
use super::inert::inert;
use zeroshot_forge::Text;

const MAX_TITLE_BYTES: usize = 200;
/// With the rest, within the 65,536 characters that GitHub takes.
const MAX_DESCRIPTION_BYTES: usize = 10_000;
const MAX_VERDICTS: usize = 30;
const MAX_CELL_BYTES: usize = 100;
const MAX_RECEIPT_BYTES: usize = 20_000;

impl Courier<'_> {
    fn summary(&self) -> Text {
        let given = |name: &str| {
            self.turn.input[name]
                .as_str()
                .map(str::trim)
                .filter(|text| !text.is_empty())
        };
        let title = single_line(
            given("title").unwrap_or(self.site.brief.title.as_str()),
            MAX_TITLE_BYTES,
        );
        let body = cut(
            given("description").unwrap_or_default().into(),
            MAX_DESCRIPTION_BYTES,
        );
        // Together, since a keyword may end the one and a reference begin the other.
        let both = inert(&format!("{title}\n{body}"));
        let (title, body) = both.split_once('\n').unwrap_or((&both, ""));
        Text {
            title: title.into(),
            body: body.into(),
        }
    }

    pub(super) fn commit_text(&self) -> Text {
        let Text { title, body } = self.summary();
        Text {
            title,
            body: format!("{body}\n\nZeroshot-Run: {}", self.site.brief.run)
                .trim_start()
                .into(),
        }
    }

    pub(super) fn commit_message(&self) -> String {
        let Text { title, body } = self.commit_text();
        format!("{title}\n\n{body}\n")
    }

    pub(super) fn pull_text(&self) -> Text {
        let (Text { title, body }, brief) = (self.summary(), &self.site.brief);
        // As a quotation, it cannot pass for what the engine says.
        let mut parts = vec![
            body.lines()
                .map(|line| format!("> {line}"))
                .collect::<Vec<_>>()
                .join("\n"),
        ];
        // From the run's own input, which no agent wrote.
        let issue = &brief.input["issueNumber"];
        let issue = issue.as_u64().or(issue
            .as_str()
            .and_then(|text| text.trim().trim_start_matches('#').parse().ok()));
        parts.extend(issue.map(|number| format!("Closes #{number}")));
        let envelope = self.pull_request_metadata.receipt.as_ref();
        let verdicts = envelope
            .and_then(|envelope| envelope.unverified().ok())
            .map(|receipt| receipt.delivery_record.verdicts);
        let rows = verdicts
            .iter()
            .flatten()
            .filter(|verdict| verdict.tree == self.turn.tree)
            .take(MAX_VERDICTS);
        parts.push(match rows.map(row).collect::<String>().trim_end() {
            "" => "No check of the run has judged these files.".into(),
            rows => format!("| Check | Verdict on these files | By |\n| --- | --- | --- |\n{rows}"),
        });
        let used = self
            .pull_request_metadata
            .usage
            .map(|usage| format!(" Its agents used {usage}."))
            .unwrap_or_default();
        parts.push(format!(
            "Delivered by the Zeroshot run `{}`.{used}",
            brief.run
        ));
        // The token's account is the pull request's author, so reviewers cannot otherwise see whose it is.
        if self.site.runner.local.is_none() {
            parts.push(inert(&format!("Submitted by {}.", brief.submitter)));
        }
        parts.extend(envelope.map(json::to_string).map(|receipt| match receipt.len() {
            ..=MAX_RECEIPT_BYTES => format!("<details><summary>Signed receipt</summary>\n\n```json\n{receipt}\n```\n\n</details>"),
            _ => format!("`zeroshot receipt show {}` gives the signed receipt.", brief.run),
        }));
        Text {
            title,
            body: parts.join("\n\n").trim_start().into(),
        }
    }
}

fn row(
    Verdict {
        node,
        signals,
        judge,
        ..
    }: &Verdict,
) -> String {
    let labels: Vec<_> = signals
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(_, label)| label.as_str())
        .collect();
    let by = judge.agent.as_ref().map_or("a program".into(), |agent| {
        format!("{} {}", agent.harness, agent.model)
    });
    let cells = [node.to_string(), labels.join(", "), by]
        .map(|cell| inert(&single_line(&cell, MAX_CELL_BYTES)).replace('|', "/"));
    format!("| {} |\n", cells.join(" | "))
}
