//! `go test`. A shim adds `-json`.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;

use super::Runner;
use crate::report::{Outcome, Report, TestResult};

pub struct Go;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Event {
    action: String,
    package: String,
    test: String,
    output: String,
}

impl Runner for Go {
    fn name(&self) -> &'static str {
        "go"
    }

    fn command_pattern(&self) -> Option<&'static str> {
        Some(r"go test|GO\) test|gotestsum")
    }

    fn test_files(&self) -> &'static [&'static str] {
        &["*_test.go"]
    }

    fn shims(&self) -> &'static [(&'static str, &'static str)] {
        &[("go", include_str!("support/go_shim.sh"))]
    }

    fn read_report(&self, text: &str, report: &mut Report) {
        // The output so far of each test and package that has not ended.
        let mut running: BTreeMap<String, String> = BTreeMap::new();
        let mut packages_with_failures = HashSet::new();
        let lines = text.lines();
        for event in lines.filter_map(|line| serde_json::from_str::<Event>(line).ok()) {
            if event.package.is_empty() || event.test.starts_with("Benchmark") {
                continue;
            }
            let id = match event.test.as_str() {
                "" => event.package.clone(),
                test => format!("{}::{test}", event.package),
            };
            let outcome = match event.action.as_str() {
                "pass" => Outcome::Passed,
                "skip" => Outcome::Skipped,
                "fail" => Outcome::Failed,
                "run" | "start" => {
                    running.insert(id, String::new());
                    continue;
                }
                _ => {
                    if let Some(output) = running.get_mut(&id) {
                        *output += &event.output;
                    }
                    continue;
                }
            };
            let output = running.remove(&id).unwrap_or_default();
            let has_failed = outcome == Outcome::Failed;
            if !event.test.is_empty() {
                packages_with_failures.extend(has_failed.then_some(event.package));
                report.add(id, result(outcome, output));
            } else if has_failed && !packages_with_failures.contains(&id) {
                report.add(id, TestResult::load_error(None, output));
            }
        }
        for (id, output) in running {
            report.add(id, result(Outcome::Failed, output + "It did not finish."));
        }
    }
}

fn result(outcome: Outcome, output: String) -> TestResult {
    TestResult {
        outcome,
        output,
        ..TestResult::default()
    }
}
