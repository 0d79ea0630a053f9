//! Formats triggers and their firings for people.

use zeroshot_protocol::text::single_line;
use zeroshot_protocol::triggers::{Firing, SavedTrigger, Trigger, TriggerDetails};

use crate::{format, run_id};

const MAX_CELL_BYTES: usize = 400;

pub fn table(triggers: &[Trigger]) -> String {
    let rows = triggers.iter().map(|trigger| {
        let definition = &trigger.definition;
        let next = match (trigger.is_paused, &trigger.problem) {
            (true, _) => "paused".into(),
            (_, Some(_)) => "failing; see `trigger show`".into(),
            _ => format::or_dash(trigger.next_at),
        };
        let last = trigger.last_firing.as_ref();
        [
            trigger.name.to_string(),
            single_line(&definition.on.to_string(), MAX_CELL_BYTES),
            definition.profile.to_string(),
            definition.repository.to_string(),
            next,
            format::or_dash(
                last.map(|firing| format!("{} at {}", firing.outcome.name(), firing.at)),
            ),
        ]
    });
    format::table(
        ["TRIGGER", "ON", "PROFILE", "REPOSITORY", "NEXT", "LAST"],
        rows,
    )
}

pub fn summary(trigger: &Trigger) -> String {
    let definition = &trigger.definition;
    let branch = definition
        .branch
        .as_ref()
        .map(|branch| format!("@{branch}"));
    let mut lines = vec![
        format!(
            "{}  {}",
            trigger.name,
            single_line(&definition.on.to_string(), MAX_CELL_BYTES)
        ),
        format!(
            "It runs the profile {} on {}{} as {}, at most {} times an hour.",
            definition.profile,
            definition.repository,
            branch.unwrap_or_default(),
            trigger.owner,
            definition.max_runs_per_hour
        ),
    ];
    if trigger.is_paused {
        lines.push("It is paused. `zeroshot trigger resume` lets it fire again.".into());
    }
    lines.extend(
        trigger
            .next_at
            .map(|time| format!("It fires next at {time}.")),
    );
    lines.extend(
        trigger
            .problem
            .as_ref()
            .map(|problem| format!("It is failing, and keeps trying: {problem}")),
    );
    let webhook_url = trigger.webhook_url.as_ref();
    lines.extend(webhook_url.map(|url| format!("It polls the forge, and takes webhooks at {url}")));
    lines.join("\n")
}

pub fn saved(saved: &SavedTrigger) -> String {
    let secret = saved.secret.as_ref().map(|secret| {
        format!(
            "\nThe webhook's secret is shown only this once: {}",
            secret.expose()
        )
    });
    summary(&saved.trigger) + &secret.unwrap_or_default()
}

pub fn details(details: &TriggerDetails) -> String {
    let mut parts = vec![summary(&details.trigger)];
    if let Some(task) = &details.trigger.definition.task {
        parts.push(format!("Its task:\n{}", format::indented(task).join("\n")));
    }
    if !details.next_times.is_empty() {
        parts.push(format!(
            "Its next times:\n  {}",
            format::join(&details.next_times, "\n  ")
        ));
    }
    if details.firings.is_empty() {
        parts.push("It has not fired yet.".into());
    } else {
        let rows = details.firings.iter().map(firing_row);
        parts.push(format::table(
            ["TIME", "CAUSE", "OUTCOME", "RUN", "REASON"],
            rows,
        ));
    }
    parts.join("\n\n")
}

fn firing_row(firing: &Firing) -> [String; 5] {
    let state = firing.run_state.map_or("deleted", |state| state.name());
    let run = firing
        .run_id
        .as_ref()
        .map(|id| format!("{} ({state})", run_id::shorten(id)));
    [
        firing.at.to_string(),
        single_line(&firing.cause, MAX_CELL_BYTES),
        firing.outcome.name().into(),
        format::or_dash(run),
        single_line(firing.reason.as_deref().unwrap_or_default(), MAX_CELL_BYTES),
    ]
}
