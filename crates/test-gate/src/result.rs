//! The gate's result, and the text in which the worker, the reviewers and the user get it.

use std::collections::BTreeSet;
use std::fmt::{self, Write};

use zeroshot_protocol::json;
use zeroshot_protocol::test_gate::{TestName, TestRecord, function_name};
use zeroshot_protocol::text::single_line;

use crate::definition;
use crate::restore::FileVersions;

/// How many tests each list of the record has at most.
pub const MAX_RECORDED: usize = 100;
/// How many tests a text names at most, and how many of them it shows in full.
const MAX_NAMED: usize = 50;
const MAX_SHOWN: usize = 10;
const MAX_NAME_BYTES: usize = 300;
/// How much is kept of each end of a test's output.
const OUTPUT_END_BYTES: usize = 1500;
const MAX_DEFINITION_BYTES: usize = 4000;

#[derive(Default)]
pub struct GateResult {
    /// Why the work is rejected, whatever a reviewer says.
    pub rejection: Option<String>,
    pub record: TestRecord,
    /// The tests in `record.needs_waiver`, in full.
    pub(crate) waiver_details: String,
    /// Remarks that do not affect the verdict.
    pub(crate) notes: Vec<String>,
    pub(crate) has_reviewers: bool,
}

/// A test or a file that needs a waiver.
pub struct NeedsWaiver {
    pub name: TestName,
    /// Completes the sentence "It ...".
    pub cause: &'static str,
    pub output: String,
}

impl GateResult {
    /// Returns true if the work may go on. Its reviewers may still have tests to waive.
    pub fn is_accepted(&self) -> bool {
        self.rejection.is_none() && (self.has_reviewers || self.record.needs_waiver.is_empty())
    }

    /// Lists the tests that need a waiver. `texts` has the changed files that may define them.
    pub(crate) fn require_waivers(&mut self, mut lost: Vec<NeedsWaiver>, texts: &[FileVersions]) {
        let mut shown = 0;
        let mut last_function = String::new();
        let has_many = lost.len() > MAX_RECORDED;
        for (index, test) in lost.iter_mut().take(MAX_RECORDED).enumerate() {
            let function = function_name(&test.name.test).to_owned();
            let versions = find_versions(&mut test.name, &function, texts);
            // The cases of a parametrised test have one text, which is shown once.
            let is_shown = shown < MAX_SHOWN && function != last_function;
            if index < MAX_NAMED || !has_many {
                let name = quoted(&test.name.test);
                let _ = write!(self.waiver_details, "\n\n{name} {}.", test.cause);
            }
            if is_shown {
                shown += 1;
                self.waiver_details += &block("Its output", &shorten(&test.output));
                self.waiver_details += &versions;
            }
            last_function = function;
        }
        let mut names = Vec::from_iter(lost.into_iter().map(|test| test.name));
        if has_many {
            let count = names.len();
            names = whole_files(names);
            let listed = list(names.iter().map(|name| &name.test), usize::MAX);
            let _ = write!(
                self.waiver_details,
                "\n\nIn all, {count} tests are in these:{listed}"
            );
        }
        self.record.needs_waiver = names;
    }

    /// Fills in the text for reviewers, once everything else is known.
    pub(crate) fn finish(mut self) -> Self {
        if self.is_accepted() && self.has_reviewers {
            self.record.for_reviewers = self.details();
        }
        self
    }

    fn details(&self) -> String {
        let is_own = !self.record.needs_waiver.is_empty();
        let subject = if is_own {
            "The work's own tests"
        } else {
            "Tests"
        };
        let mut text = format!("{subject}: {}.", self.record.summary());
        if !self.record.needs_waiver.is_empty() {
            let _ = write!(
                text,
                "\n\nThe base's tests also judge the work, whatever it does to them. These need a \
                 reviewer's waiver:{}",
                self.waiver_details
            );
        }
        for (heading, tests) in self.record.lists() {
            let _ = write!(text, "\n\n{heading}:{}", names(tests));
        }
        for note in &self.notes {
            let _ = write!(text, "\n\n{note}");
        }
        text
    }
}

impl fmt::Display for GateResult {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let details = self.details();
        match &self.rejection {
            Some(rejection) => write!(formatter, "Rejected. {rejection}"),
            None if self.is_accepted() => write!(formatter, "Accepted. {details}"),
            None => write!(
                formatter,
                "Rejected. Not all of the base's tests pass as they were, and no reviewer follows \
                 who could waive them.\n\n{details}"
            ),
        }
    }
}

/// Returns the ids and outputs of failed tests, for the worker.
pub fn failures(tests: &[(&String, &str)]) -> String {
    let mut text = format!("Tests that fail: {}.", tests.len());
    for (id, output) in tests.iter().take(MAX_SHOWN) {
        text += &format!("\n\n{}\n{}", quoted(id), shorten(output));
    }
    if let Some(rest) = tests.get(MAX_SHOWN..).filter(|rest| !rest.is_empty()) {
        text += &format!("\n\nThe others:{}", names(rest.iter().map(|(id, _)| *id)));
    }
    text
}

/// Returns a line for each of the first tests.
pub fn names<'a>(tests: impl IntoIterator<Item = &'a String>) -> String {
    list(tests, MAX_NAMED)
}

fn list<'a>(tests: impl IntoIterator<Item = &'a String>, limit: usize) -> String {
    let mut tests = tests.into_iter();
    let first = tests.by_ref().take(limit);
    let text = String::from_iter(first.map(|id| format!("\n{}", quoted(id))));
    match tests.count() {
        0 => text,
        more => format!("{text}\n… and {more} more."),
    }
}

/// The work chose its tests' names, so they are quoted and cannot pass for instructions.
fn quoted(id: &str) -> String {
    json::to_string(&single_line(id, MAX_NAME_BYTES))
}

/// Returns both versions of a test, if a changed file defines it. Also fills in the test's file.
fn find_versions(name: &mut TestName, function: &str, texts: &[FileVersions]) -> String {
    let is_candidate = |path: &String| match &name.file {
        Some(file) => path.ends_with(file) || !file.contains('.'),
        None => true,
    };
    let candidates = texts.iter().filter(|file| is_candidate(&file.path));
    let mut found = candidates.filter_map(|file| {
        Some((
            &file.path,
            definition::find(&file.old, function)?,
            &file.new,
        ))
    });
    let Some((path, old, new)) = found.next() else {
        return String::new();
    };
    name.file.get_or_insert_with(|| path.clone());
    let mut new_texts = [new].into_iter().chain(texts.iter().map(|file| &file.new));
    let before = block("Before", &old);
    match new_texts.find_map(|text| definition::find(text, function)) {
        Some(new) if new == old => block("Before and after", &old),
        Some(new) => before + &block("After", &new),
        None => before + "\nAfter: the work has no test of this name.",
    }
}

/// Replaces tests by their files or packages, so that there are few enough to name.
fn whole_files(names: Vec<TestName>) -> Vec<TestName> {
    let files = names.into_iter().map(|name| {
        let container = name.test.split("::").next().unwrap_or_default().to_owned();
        name.file.unwrap_or(container)
    });
    let files = BTreeSet::from_iter(files);
    let names = files.into_iter().map(|test| TestName { test, file: None });
    names.collect()
}

/// Each line is marked, so that the text cannot pass for the gate's own.
fn block(heading: &str, text: &str) -> String {
    if text.trim().is_empty() {
        return String::new();
    }
    let text = &text[..text.floor_char_boundary(MAX_DEFINITION_BYTES)];
    let lines = String::from_iter(text.lines().map(|line| format!("\n  | {line}")));
    format!("\n{heading}:{lines}")
}

/// Leaves out the middle of a long output. One runner puts the cause first, and another last.
fn shorten(output: &str) -> String {
    let output = output.trim();
    if output.len() <= 2 * OUTPUT_END_BYTES {
        return output.into();
    }
    let head = &output[..output.floor_char_boundary(OUTPUT_END_BYTES)];
    let tail = &output[output.ceil_char_boundary(output.len() - OUTPUT_END_BYTES)..];
    format!("{head}\n…\n{tail}")
}
