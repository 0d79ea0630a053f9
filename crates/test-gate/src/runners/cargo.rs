//! `cargo test`. Its JSON output is unstable, so a shim records the text that it prints.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use super::Runner;
use crate::report::{Kind, Outcome, Report, TestResult};

/// What libtest appends to a name while it runs the test, but not when it lists the failures.
const MODES: [&str; 3] = [" - should panic", " - compile fail", " - compile"];

pub struct Cargo;

/// The output of one test program, from `running N tests` to `test result`.
#[derive(Default)]
struct Program<'a> {
    expected_tests: usize,
    /// Each test's outcome and output. A test's child process may have garbled the outcome.
    tests: HashMap<&'a str, (Option<Outcome>, String)>,
    section: Section<'a>,
    /// How many programs that a test has started are printing results of their own.
    nested: usize,
}

#[derive(Default, Clone, Copy)]
enum Section<'a> {
    #[default]
    Results,
    OutputOf(&'a str),
    FailedNames,
    PassedNames,
}

impl Runner for Cargo {
    fn name(&self) -> &'static str {
        "cargo"
    }

    fn command_pattern(&self) -> Option<&'static str> {
        Some(r"(?:cargo|CARGO\)) (?:\+\S+ )?test")
    }

    fn test_files(&self) -> &'static [&'static str] {
        &[
            "{tests,test,*_tests,*_test}.rs",
            "**/.cargo/config",
            "**/.cargo/config.toml",
        ]
    }

    fn shims(&self) -> &'static [(&'static str, &'static str)] {
        &[("cargo", include_str!("support/cargo_shim.sh"))]
    }

    fn read_report(&self, text: &str, report: &mut Report) {
        let text = anstream::adapter::strip_str(text).to_string();
        let mut target = "";
        let mut program: Option<Program> = None;
        for line in text.lines() {
            let is_captured = program
                .as_ref()
                .is_some_and(|one| matches!(one.section, Section::OutputOf(_)));
            if let Some(next) = started_target(line).filter(|_| !is_captured) {
                program
                    .take()
                    .into_iter()
                    .for_each(|one| one.finish(target, None, report));
                target = next;
            } else if let Some(current) = &mut program {
                if let Some(failures) = current.read_line(line) {
                    let failures = Some(failures);
                    program
                        .take()
                        .into_iter()
                        .for_each(|one| one.finish(target, failures, report));
                }
            } else if let Some(expected_tests) = announced_tests(line) {
                program = Some(Program {
                    expected_tests,
                    ..Program::default()
                });
            }
        }
        if let Some(program) = program {
            program.finish(target, None, report);
        }
    }
}

/// Returns the name of the test program or crate that Cargo says it runs next.
fn started_target(line: &str) -> Option<&str> {
    static STARTED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^ +(?:Running .*/([\w.-]+)-[0-9a-f]{16}\b|Doc-tests (\S+)$)")
            .expect("the pattern is valid")
    });
    let found = STARTED.captures(line)?;
    Some(found.get(1).or(found.get(2))?.as_str())
}

fn announced_tests(line: &str) -> Option<usize> {
    let (count, word) = line.strip_prefix("running ")?.split_once(' ')?;
    count.parse().ok().filter(|_| word.starts_with("test"))
}

impl<'a> Program<'a> {
    /// Returns the number of failures once the line is the program's summary.
    fn read_line(&mut self, line: &'a str) -> Option<usize> {
        let heading = line.strip_prefix("---- ");
        let heading = heading.and_then(|rest| rest.strip_suffix(" stdout ----"));
        if self.nested > 0 {
            self.nested -= usize::from(line.starts_with("test result: "));
        } else if let Some(name) = heading {
            self.section = Section::OutputOf(name);
        } else if line == "failures:" {
            self.section = Section::FailedNames;
        } else if line == "successes:" {
            self.section = Section::PassedNames;
        } else if let Section::OutputOf(name) = self.section {
            self.tests.get_mut(name)?.1.extend([line, "\n"]);
        } else if let Some(summary) = line.strip_prefix("test result: ") {
            let (before, _) = summary.split_once(" failed;")?;
            return before.rsplit(' ').next()?.parse().ok();
        } else if let Section::FailedNames = self.section {
            self.tests.get_mut(line.trim())?.0 = Some(Outcome::Failed);
        } else if announced_tests(line).is_some() {
            self.nested += 1;
        } else {
            self.read_result(line);
        }
        None
    }

    fn read_result(&mut self, line: &'a str) -> Option<()> {
        let (name, rest) = line.split_once("test ")?.1.split_once(" ... ")?;
        let name = name.trim_end();
        let without_mode = MODES.iter().find_map(|mode| name.strip_suffix(mode));
        let outcome = match rest.split(',').next()? {
            "ok" => Some(Outcome::Passed),
            "ignored" => Some(Outcome::Skipped),
            "FAILED" => Some(Outcome::Failed),
            _ => None,
        };
        let test = self.tests.entry(without_mode.unwrap_or(name)).or_default();
        test.0 = test.0.max(outcome);
        Some(())
    }

    /// Adds the results. `failures` is the count in the summary, if the program got that far.
    fn finish(self, target: &str, failures: Option<usize>, report: &mut Report) {
        let outcomes = self.tests.values().map(|(outcome, _)| *outcome);
        let seen_failures = outcomes.filter(|one| *one == Some(Outcome::Failed)).count();
        if failures != Some(seen_failures) || self.tests.len() < self.expected_tests {
            report
                .unfinished
                .insert(format!("the test program `{target}`"));
        }
        let by_default = match failures {
            Some(_) => Outcome::Passed,
            None => Outcome::Failed,
        };
        for (name, (outcome, output)) in self.tests {
            let mut result = TestResult {
                outcome: outcome.unwrap_or(by_default),
                kind: Kind::Embedded,
                output,
                ..TestResult::default()
            };
            // A doctest's name ends with its line, which changes when the code above it does.
            let doctest = name.rsplit_once("(line ");
            let id = match doctest.and_then(|(name, _)| name.split_once(" - ")) {
                Some((file, item)) => {
                    result.file = Some(file.into());
                    let id = format!("{file}::doctest::{}", item.trim());
                    id.trim_end_matches(':').into()
                }
                None => format!("{target}::{name}"),
            };
            report.add(id, result);
        }
    }
}
