//! Writes the part of a pull request's text that says what the test gates have found.

use zeroshot_protocol::approval::Verdict;

use super::sanitize::sanitize;
use crate::listing::{bullets, code_span};

const MAX_NAME_BYTES: usize = 150;
const MAX_REASON_BYTES: usize = 300;
const MAX_WAIVERS: usize = 20;
/// With the other parts' limits, this keeps the text within what GitHub takes.
const MAX_BYTES: usize = 15_000;

/// Returns a paragraph for the waivers, and for each gate's counts and lists.
pub fn sections(verdicts: &[Verdict]) -> Vec<String> {
    let mut sections = Vec::new();
    let waivers = verdicts.iter().flat_map(|verdict| {
        verdict.reviewer.waivers.iter().map(|waiver| {
            let reason = code_span(&waiver.reason, MAX_REASON_BYTES);
            format!(
                "{}, by {}: {reason}",
                code_span(&waiver.test, MAX_NAME_BYTES),
                verdict.node
            )
        })
    });
    let mut waivers = Vec::from_iter(waivers);
    if waivers.len() > MAX_WAIVERS {
        let more = waivers.split_off(MAX_WAIVERS).len();
        waivers.push(format!("and {more} more, which the receipt lists"));
    }
    if !waivers.is_empty() {
        sections.push(format!(
            "**Waived tests.** These tests of the base no longer pass as they were.\n\n{}",
            sanitize(&bullets(waivers))
        ));
    }
    for verdict in verdicts {
        let Some(record) = &verdict.reviewer.tests else {
            continue;
        };
        sections.push(format!(
            "**Tests** (`{}`): {}.",
            verdict.node,
            record.summary()
        ));
        for (heading, tests) in record.lists() {
            let names = tests.iter().map(|test| code_span(test, MAX_NAME_BYTES));
            sections.push(format!(
                "{heading}:\n\n{}",
                sanitize(&bullets(names.collect()))
            ));
        }
    }
    let mut bytes = 0;
    sections.retain(|section| {
        bytes += section.len();
        bytes <= MAX_BYTES
    });
    sections
}
