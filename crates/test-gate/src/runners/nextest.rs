//! cargo-nextest. Cargo's shim gives it settings that turn its JUnit XML on.

use super::{Runner, junit};
use crate::report::Report;

const SETTINGS: &str = "[profile.default]\nfail-fast = false\njunit.path = 'junit.xml'\n";

pub struct Nextest;

impl Runner for Nextest {
    fn name(&self) -> &'static str {
        "nextest"
    }

    fn command_pattern(&self) -> Option<&'static str> {
        Some(r"cargo (?:\+\S+ )?nextest")
    }

    fn test_files(&self) -> &'static [&'static str] {
        &["**/.config/nextest.toml"]
    }

    fn support_files(&self) -> &'static [(&'static str, &'static str)] {
        &[("settings.toml", SETTINGS)]
    }

    fn report_directories(&self, file_name: &str) -> &'static [&'static str] {
        match file_name {
            "Cargo.toml" => &["target/nextest"],
            _ => &[],
        }
    }

    fn has_stopped_early(&self, output: &str) -> bool {
        output.contains("error: could not compile")
    }

    fn is_report(&self, file_name: &str) -> bool {
        file_name.ends_with(".xml")
    }

    fn read_report(&self, text: &str, report: &mut Report) {
        junit::read(text, report, junit::add_case);
    }
}
