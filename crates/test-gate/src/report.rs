//! The results of one run of a test command, in the same form for every runner.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// A test's outcome, from best to worst. An expected failure counts as skipped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Passed,
    Skipped,
    Failed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A test in a file of tests.
    #[default]
    Test,
    /// A test of a file that may hold the product's code, such as a doctest.
    Embedded,
    /// A file or a package whose tests could not be loaded.
    LoadError,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TestResult {
    pub outcome: Outcome,
    #[serde(default)]
    pub kind: Kind,
    pub file: Option<String>,
    /// How many further tests have the same id.
    #[serde(default)]
    pub duplicates: usize,
    /// What a failed test printed.
    #[serde(default, skip_serializing)]
    pub output: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Report {
    /// The results by id. The parts of an id are joined with `::`.
    pub tests: BTreeMap<String, TestResult>,
    /// Whether any known runner took part.
    pub has_runner: bool,
    /// Why a report could not be read.
    pub read_error: Option<String>,
    /// The test programs that ended before all their tests had a result.
    pub unfinished: BTreeSet<String>,
    /// Whether each check that the runner still reports failures has held, by what it checks.
    pub runner_checks: BTreeMap<String, bool>,
}

impl TestResult {
    pub fn load_error(file: Option<String>, output: String) -> Self {
        Self {
            outcome: Outcome::Failed,
            kind: Kind::LoadError,
            file,
            output,
            duplicates: 0,
        }
    }
}

impl Report {
    /// Adds a result. Of several results for one id, the worst wins.
    pub fn add(&mut self, id: String, mut result: TestResult) {
        if result.outcome != Outcome::Failed {
            result.output = String::new();
        }
        match self.tests.entry(id) {
            Entry::Vacant(entry) => drop(entry.insert(result)),
            Entry::Occupied(entry) => {
                let earlier = entry.into_mut();
                earlier.duplicates += 1;
                earlier.outcome = earlier.outcome.max(result.outcome);
                earlier.output += &result.output;
            }
        }
    }

    pub fn add_runner_check(&mut self, subject: &str, has_held: bool) {
        *self.runner_checks.entry(subject.into()).or_insert(true) &= has_held;
    }

    pub fn outcome_of(&self, id: &str) -> Option<Outcome> {
        self.tests.get(id).map(|test| test.outcome)
    }

    pub fn ids_with(&self, outcome: Outcome) -> impl Iterator<Item = &String> {
        let tests = self.tests.iter();
        tests.filter_map(move |(id, test)| (test.outcome == outcome).then_some(id))
    }

    pub fn has_failures(&self) -> bool {
        self.ids_with(Outcome::Failed).next().is_some()
    }

    /// Returns false if no test could be loaded, as when the code does not compile.
    pub fn has_tests(&self) -> bool {
        self.tests.values().any(|test| test.kind != Kind::LoadError)
    }

    /// Says why tests may be missing, unless `earlier` lacks them for the same reason.
    pub fn gap_beyond(&self, earlier: &Self) -> Option<String> {
        let unfinished = self.unfinished.difference(&earlier.unfinished).next();
        let unfinished = unfinished.map(|name| format!("{name} ended before it had run all tests"));
        self.read_error.clone().or(unfinished)
    }

    pub fn load_errors(&self) -> impl Iterator<Item = (&String, &TestResult)> {
        let tests = self.tests.iter();
        tests.filter(|(_, test)| test.kind == Kind::LoadError)
    }

    /// Returns true if every test with this id that `earlier` describes has passed here.
    pub fn has_passed(&self, id: &str, earlier: &TestResult) -> bool {
        self.tests.get(id).is_some_and(|test| {
            test.outcome == Outcome::Passed && test.duplicates >= earlier.duplicates
        })
    }
}
