//! Reads the JSON lines that the gate's own reporters write.

use serde::Deserialize;

use crate::report::{Report, TestResult};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Event {
    Test { id: String, result: TestResult },
    RunnerCheck { subject: String, has_held: bool },
    End {},
}

/// `runner` is the name by which messages call the runner.
pub fn read(runner: &str, text: &str, report: &mut Report) {
    let mut has_ended = false;
    for event in text
        .lines()
        .map_while(|line| serde_json::from_str(line).ok())
    {
        has_ended = matches!(event, Event::End {});
        match event {
            Event::Test { id, result } => report.add(id, result),
            Event::RunnerCheck { subject, has_held } => report.add_runner_check(&subject, has_held),
            Event::End {} => {}
        }
    }
    if !has_ended {
        report.unfinished.insert(runner.into());
    }
}
