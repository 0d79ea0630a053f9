//! `node --test`. A module that `NODE_OPTIONS` preloads adds a reporter to it.

use super::{Runner, events};
use crate::report::Report;

pub struct Node;

impl Runner for Node {
    fn name(&self) -> &'static str {
        "node"
    }

    fn command_pattern(&self) -> Option<&'static str> {
        Some(r"(?:node|tsx) (?:[^\n;&|]* )?--test")
    }

    /// These include the files of the other JavaScript runners.
    fn test_files(&self) -> &'static [&'static str] {
        &[
            "{*.test,*.spec,*-test,*_test,test-*,test}.{js,cjs,mjs,jsx,ts,cts,mts,tsx}",
            "__tests__/",
            "__mocks__/",
            "__fixtures__/",
            "__snapshots__/",
            "*.snap",
            "*.snapshot",
            "jest.config.*",
            "jest.setup.*",
            "vitest.config.*",
            "vitest.setup.*",
            "vitest.workspace.*",
            ".mocharc*",
            "node.config.json",
            ".npmrc",
        ]
    }

    fn support_files(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("setup.sh", include_str!("support/node_setup.sh")),
            ("reporter.cjs", include_str!("support/node_reporter.cjs")),
        ]
    }

    fn read_report(&self, text: &str, report: &mut Report) {
        events::read("`node --test`", text, report);
    }
}
