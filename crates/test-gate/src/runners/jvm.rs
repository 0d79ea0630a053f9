//! Maven and Gradle, which always leave JUnit XML in their build directories.

use super::{Runner, junit};
use crate::report::Report;

pub struct Jvm;

impl Runner for Jvm {
    fn name(&self) -> &'static str {
        "jvm"
    }

    fn command_pattern(&self) -> Option<&'static str> {
        Some("mvnw?|gradlew?")
    }

    fn test_files(&self) -> &'static [&'static str] {
        &["junit-platform.properties", ".mvn/*.config"]
    }

    fn report_directories(&self, file_name: &str) -> &'static [&'static str] {
        match file_name {
            "pom.xml" => &["target/surefire-reports", "target/failsafe-reports"],
            "build.gradle" | "build.gradle.kts" => &["build/test-results"],
            _ => &[],
        }
    }

    fn has_stopped_early(&self, output: &str) -> bool {
        let messages = [
            "Compilation failure",
            "Compilation failed",
            "No tests to run",
        ];
        messages.iter().any(|message| output.contains(message))
    }

    fn is_report(&self, file_name: &str) -> bool {
        file_name.starts_with("TEST-") && file_name.ends_with(".xml")
    }

    fn read_report(&self, text: &str, report: &mut Report) {
        junit::read(text, report, junit::add_case);
    }
}
