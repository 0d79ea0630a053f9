//! The settings of a test gate, the record of what it found, and the waivers that reviewers give.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::command::Argument;
use crate::constraints::Pattern;
use crate::graph::NonEmpty;
use crate::secrets::Connections;
use crate::workspace::Workspace;

/// The settings of a test gate.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TestGate {
    /// The program that runs the tests, and its arguments.
    pub command: NonEmpty<Argument>,
    /// What counts as tests and their settings, beyond the usual places. A pattern that begins
    /// with `!` names files that do not.
    #[serde(default)]
    pub files: Vec<Pattern>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Workspace>,
    /// The secrets that the command is given.
    #[serde(default)]
    pub connections: Connections,
}

/// What a test gate found. Apart from `needs_waiver`, each list has its first 100 entries.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TestRecord {
    /// How many of the work's own tests passed, failed and were skipped.
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
    /// How many held-out tests passed.
    pub held_out: usize,
    pub needs_waiver: Vec<TestName>,
    /// The tests whose result differed between runs of the base.
    pub flaky: Vec<String>,
    /// The base's tests that the work no longer runs under the same name.
    pub removed: Vec<String>,
    /// The tests that fail on the base too.
    pub old_failures: Vec<String>,
    /// What the gate tells the reviewers that follow it. A receipt leaves it out.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub for_reviewers: String,
}

/// A test, or a whole file of tests.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TestName {
    pub test: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

/// A reviewer's statement that one of the base's tests may fail.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Waiver {
    /// The test's id, or its file.
    pub test: String,
    pub reason: String,
}

impl Waiver {
    /// Returns true if the waiver has a reason, and names the test, its function or its file.
    pub fn covers(&self, name: &TestName) -> bool {
        let given = self.test.trim();
        let is_named = given == name.test
            || Some(given) == name.file.as_deref()
            || given == without_parameters(&name.test)
            || given == function_name(&name.test);
        is_named && !self.reason.trim().is_empty()
    }
}

impl TestRecord {
    /// Returns the counts as a phrase.
    pub fn summary(&self) -> String {
        let mut parts = vec![format!("{} passed", self.passed)];
        for (count, label) in [
            (self.failed, "failed"),
            (self.skipped, "skipped"),
            (self.held_out, "held-out passed"),
        ] {
            if count > 0 {
                parts.push(format!("{count} {label}"));
            }
        }
        parts.join(", ")
    }

    /// Returns each list that has any tests, with a heading.
    pub fn lists(&self) -> impl Iterator<Item = (&'static str, &[String])> {
        let lists = [
            ("Failing on the base too", &self.old_failures[..]),
            ("Flaky", &self.flaky),
            ("Moved, renamed, skipped or removed", &self.removed),
        ];
        lists.into_iter().filter(|(_, tests)| !tests.is_empty())
    }
}

/// Returns the name under which a test is written in its file. The parts of an id are joined
/// with `::`.
pub fn function_name(id: &str) -> &str {
    let id = without_parameters(id);
    id.rsplit("::").next().unwrap_or(id)
}

/// Drops pytest's `[parameters]`, and the `/subtest` of a Go test.
pub fn without_parameters(id: &str) -> &str {
    let Some(start) = id.find("::") else {
        return id;
    };
    let is_go = id[start..].starts_with("::Test") && !id[..start].ends_with(".py");
    let separator = match (is_go, id.ends_with(']')) {
        (true, _) => '/',
        (false, true) => '[',
        (false, false) => return id,
    };
    id[start..]
        .find(separator)
        .map_or(id, |at| &id[..start + at])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiver_needs_a_reason_and_the_name_of_the_test_or_its_file() {
        let name = TestName {
            test: "tests/test_a.py::TestA::test_b[x::y [1]]".into(),
            file: Some("tests/test_a.py".into()),
        };
        let covers = |test: &str, reason: &str| {
            let (test, reason) = (test.into(), reason.into());
            Waiver { test, reason }.covers(&name)
        };
        for test in [
            &name.test,
            "tests/test_a.py",
            "tests/test_a.py::TestA::test_b",
            "test_b",
        ] {
            assert!(covers(test, "The task asks for it."), "{test}");
            assert!(!covers(test, " "), "{test}");
        }
        for test in ["", "tests", "tests/", "*", "test_", "test_b[z]"] {
            assert!(!covers(test, "The task asks for it."), "{test}");
        }
    }

    #[test]
    fn the_function_of_a_go_subtest_is_its_parent() {
        assert_eq!(function_name("example.com/a/b::TestC/d/e"), "TestC");
        assert_eq!(function_name("a.test.js::prices::a/b"), "a/b");
    }
}
