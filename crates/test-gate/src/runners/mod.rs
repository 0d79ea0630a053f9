//! What is known about each test runner: how to make it write a report, how to read that, and which
//! files hold its tests and settings.

mod cargo;
mod events;
mod go;
mod junit;
mod jvm;
mod nextest;
mod node;
mod pytest;
mod unittest;

use std::sync::LazyLock;

use regex::Regex;

pub use self::pytest::Canary;
use crate::report::Report;

pub const RUNNERS: [&dyn Runner; 8] = [
    &pytest::Pytest,
    &unittest::Unittest,
    &cargo::Cargo,
    &nextest::Nextest,
    &go::Go,
    &node::Node,
    &jvm::Jvm,
    &junit::Junit,
];

/// The files that are tests, their helpers and data, or test settings in any project.
const COMMON_TEST_FILES: &[&str] = &[
    "test/",
    "tests/",
    "spec/",
    "testdata/",
    "test_data/",
    "test-data/",
    "/fixtures/",
    "/fixtures.py",
    "*.{expected,golden}",
    "{test,test_,test-}{util,helper,setup}*",
    "setup{T,-t,_t}ests.*",
    "*test*.sh",
];

pub trait Runner: Sync {
    /// Names the directory of the runner's support files, and that of its reports.
    fn name(&self) -> &'static str;

    /// Returns a regular expression for the commands that start the runner, unless it needs
    /// settings of the user's to write a report.
    fn command_pattern(&self) -> Option<&'static str>;

    /// Returns the `.gitignore` patterns of the runner's tests and settings.
    fn test_files(&self) -> &'static [&'static str] {
        &[]
    }

    /// Returns the name and text of each support file. `launch.sh` reads `setup.sh` before the
    /// command, and `finish.sh` after it.
    fn support_files(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// Returns the scripts that stand in for programs on the `PATH`, by the program's name.
    fn shims(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// Returns where the runner writes its reports, relative to a project file with this name.
    fn report_directories(&self, _file_name: &str) -> &'static [&'static str] {
        &[]
    }

    /// Returns true if the output shows that the runner gave up before it could write a report.
    fn has_stopped_early(&self, _output: &str) -> bool {
        false
    }

    /// Returns true if a file in the runner's report directory is a report.
    fn is_report(&self, _file_name: &str) -> bool {
        true
    }

    fn read_report(&self, text: &str, report: &mut Report);
}

/// Returns true if a command or a script starts a runner that gives results with no settings.
pub fn mentions_known_runner(text: &str) -> bool {
    static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
        let patterns = RUNNERS.iter().filter_map(|runner| runner.command_pattern());
        let pattern = Vec::from_iter(patterns).join("|");
        Regex::new(&format!(r"\b(?:{pattern})\b")).expect("the pattern is valid")
    });
    COMMAND.is_match(text)
}

pub fn usual_test_files() -> impl Iterator<Item = &'static str> {
    let of_runners = RUNNERS.iter().flat_map(|runner| runner.test_files());
    COMMON_TEST_FILES.iter().chain(of_runners).copied()
}

#[cfg(test)]
mod tests;
