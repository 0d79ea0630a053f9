//! Python's `unittest`, and the runners that build on it, such as Django's. A `sitecustomize` module
//! records their results.

use super::{Runner, events};
use crate::report::Report;

const PYTHON_SHIM: &str = include_str!("support/python_shim.sh");

pub struct Unittest;

impl Runner for Unittest {
    fn name(&self) -> &'static str {
        "unittest"
    }

    fn command_pattern(&self) -> Option<&'static str> {
        Some(r"m unittest|manage\.py test")
    }

    fn test_files(&self) -> &'static [&'static str] {
        &[
            "test.py",
            "tests.py",
            "runtests.py",
            "run_tests.py",
            "/unittest.py",
            "/unittest/",
        ]
    }

    fn support_files(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("setup.sh", include_str!("support/unittest_setup.sh")),
            ("sitecustomize.py", include_str!("support/sitecustomize.py")),
            (
                "zeroshot_unittest.py",
                include_str!("support/zeroshot_unittest.py"),
            ),
        ]
    }

    fn shims(&self) -> &'static [(&'static str, &'static str)] {
        &[("python", PYTHON_SHIM), ("python3", PYTHON_SHIM)]
    }

    fn read_report(&self, text: &str, report: &mut Report) {
        events::read("unittest", text, report);
    }
}
