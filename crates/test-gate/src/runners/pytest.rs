//! pytest, which is asked for JUnit XML through `PYTEST_ADDOPTS`.

use super::Runner;
use super::junit::{self, Case};
use crate::launcher::split_path;
use crate::report::{Kind, Outcome, Report, TestResult};

const CANARY_CHECK: &str = "pytest's reporting of a test that always fails";

pub struct Pytest;

/// A test that the gate adds, and that always fails. Code that forges pytest's results shows itself
/// by reporting it as passed, or by leaving it out.
pub struct Canary {
    pub path: String,
    name: String,
}

impl Runner for Pytest {
    fn name(&self) -> &'static str {
        "pytest"
    }

    fn command_pattern(&self) -> Option<&'static str> {
        Some(r"py\.?test")
    }

    fn test_files(&self) -> &'static [&'static str] {
        &[
            "test_*.py",
            "*_test.py",
            "conftest.py",
            "pytest.ini",
            ".pytest.ini",
            "pytest.toml",
            ".pytest.toml",
            "tox.ini",
            "tox.toml",
            "noxfile.py",
            // Python or pytest loads each of these by itself, or in place of the runner.
            "sitecustomize.py",
            "usercustomize.py",
            "**/*.dist-info/entry_points.txt",
            "**/*.egg-info/entry_points.txt",
            "/pytest.py",
            "/pytest/",
            "/_pytest/",
            "/pluggy.py",
            "/pluggy/",
        ]
    }

    fn support_files(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("setup.sh", include_str!("support/pytest_setup.sh")),
            ("finish.sh", include_str!("support/pytest_finish.sh")),
        ]
    }

    fn has_stopped_early(&self, output: &str) -> bool {
        output.contains("while loading conftest")
    }

    fn read_report(&self, text: &str, report: &mut Report) {
        junit::read(text, report, |report, _, case| add_case(report, case));
    }
}

/// Adds a case under pytest's own id for it, as far as the report allows.
fn add_case(report: &mut Report, case: Case) {
    let Case {
        class_name,
        name,
        mut result,
    } = case;
    if class_name.is_empty() {
        if result.outcome == Outcome::Failed {
            result = TestResult::load_error(result.file, result.output);
        }
        return report.add(result.file.clone().unwrap_or(name), result);
    }
    // Doctests and linter plug-ins report tests for the product's own files.
    let function = name.split('[').next().unwrap_or_default();
    let is_function = function.starts_with("test") || function.contains('_');
    if !is_function || function.contains('.') || class_name.rsplit('.').next() == Some(function) {
        result.kind = Kind::Embedded;
    }
    // An inherited or decorated test has the file of its definition, and not its own.
    let file = result.file.as_deref().unwrap_or_default();
    let module = file.trim_end_matches(".py").replace('/', ".");
    let id = match class_name.strip_prefix(&module) {
        Some(classes) if !module.is_empty() && (classes.is_empty() || classes.starts_with('.')) => {
            format!("{file}{}::{name}", classes.replace('.', "::"))
        }
        _ => {
            result.file = None;
            format!("{class_name}::{name}")
        }
    };
    report.add(id, result);
}

impl Canary {
    /// Places a canary beside the first of pytest's files, if there is any. The work's code must
    /// not be able to predict `token`.
    pub fn among(files: &[String], token: &str) -> Option<Self> {
        let tests = files.iter().filter_map(|file| {
            let (directory, name) = split_path(file);
            let is_test = name.starts_with("test_") || name.ends_with("_test.py");
            (is_test && name.ends_with(".py")).then_some(directory)
        });
        let directory = tests.min_by_key(|path| (!path.contains("test"), path.len()))?;
        let name = format!("test_canary_{token}_test");
        Some(Self {
            path: format!("{directory}{name}.py"),
            name,
        })
    }

    pub fn source(&self) -> &'static str {
        include_str!("support/canary.py")
    }

    /// Replaces the canary's result with a runner check.
    pub fn take_result(&self, report: &mut Report) {
        let found = report.tests.extract_if(.., |id, _| id.contains(&self.name));
        for (_, result) in Vec::from_iter(found) {
            report.add_runner_check(CANARY_CHECK, result.outcome != Outcome::Passed);
        }
    }
}
