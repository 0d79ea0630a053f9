//! The body of a notification, in each format.

use serde_json::{Value, json};
use zeroshot_protocol::notifications::{Notification, NotificationFormat, NotifiedRun, RunEvent};
use zeroshot_protocol::origin::Origin;
use zeroshot_protocol::text::{ShortName, truncate};
use zeroshot_protocol::time::{DateTime, Timestamp};

/// Slack refuses a block with over 3,000 characters.
const MAX_SLACK_TEXT_BYTES: usize = 2900;

pub fn of_run(format: NotificationFormat, notification: &Notification, origin: &Origin) -> String {
    let Notification { event, at, run } = notification;
    let page = format!("{origin}/ui/#/runs/{}", run.run_id);
    match format {
        NotificationFormat::Json => {
            let mut data = json!(run);
            data["url"] = page.into();
            json_event(&format!("run.{}", event.name()), *at, &data)
        }
        NotificationFormat::Slack => {
            let pull_request = run
                .pull_request
                .as_deref()
                .map(|url| link(url, "Pull request"));
            let links = Vec::from_iter(pull_request.into_iter().chain([link(&page, "Run")]));
            slack_message(&headline(*event, run), run.message.as_deref(), &links)
        }
    }
}

pub fn test(format: NotificationFormat, receiver: &ShortName) -> String {
    match format {
        NotificationFormat::Json => json_event(
            "test",
            DateTime(Timestamp::now()),
            &json!({"receiver": receiver}),
        ),
        NotificationFormat::Slack => slack_message(
            &format!("This is a test of Zeroshot's receiver {receiver}."),
            None,
            &[],
        ),
    }
}

fn json_event(kind: &str, at: DateTime, data: &Value) -> String {
    json!({"type": kind, "timestamp": at, "data": data}).to_string()
}

fn headline(event: RunEvent, run: &NotifiedRun) -> String {
    let reason = run.reason.as_ref().map_or("", |reason| reason.as_str());
    let state = match (event, reason) {
        (RunEvent::Started, _) => "Started".into(),
        (RunEvent::Waiting, "approval") => "Waiting for approval".into(),
        (RunEvent::Waiting, "question") => "Waiting for an answer".into(),
        (RunEvent::Waiting, _) => "Waiting for a person on its pull request".into(),
        (RunEvent::Succeeded, _) => "Succeeded".into(),
        (RunEvent::Failed, _) => format!("Failed ({reason})"),
    };
    format!("{state}: {}", run.title)
}

/// Text from a run goes only where Slack reads no markup, so it cannot mention or format anything.
fn slack_message(headline: &str, details: Option<&str>, links: &[Value]) -> String {
    let section = |text: &str| {
        let text = truncate(text.into(), MAX_SLACK_TEXT_BYTES);
        json!({"type": "section", "text": {"type": "plain_text", "text": text, "emoji": false}})
    };
    let mut blocks = Vec::from_iter([headline].into_iter().chain(details).map(section));
    if !links.is_empty() {
        blocks.push(json!({"type": "context", "elements": links}));
    }
    json!({"text": escape(headline), "mrkdwn": false, "unfurl_links": false, "blocks": blocks})
        .to_string()
}

fn link(url: &str, label: &str) -> Value {
    let url = escape(url).replace('|', "%7C");
    json!({"type": "mrkdwn", "text": format!("<{url}|{label}>"), "verbatim": true})
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
