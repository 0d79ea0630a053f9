//! What people do with a run: steer, answer, approve, continue and deliver it.

mod approvals;
mod deliveries;
mod follow_ups;
mod prompts;
mod real_agents;
mod steering;
mod terminal;

use std::fs;
use std::process::Command;

use crate::support::forge::Forge;
use crate::support::git::Remote;
use crate::support::rig::{APPEND, Rig, reviewed};
use crate::support::*;

/// The flags for a key that may do all that these tests do.
const MEMBER: &str =
    "--scope runs:read,runs:submit,runs:control,runs:approve --connection anthropic";

/// Declares each test twice: for local runs, and for a target. A test takes a `Rig`.
macro_rules! locally_and_on_a_target {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::people::*;

            #[test]
            fn locally() {
                super::$test(Rig::local(&Remote::new()));
            }

            #[test]
            fn on_a_target() {
                super::$test(Rig::with_target(&Remote::new(), &[]));
            }
        }
    )*};
}
use locally_and_on_a_target;

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Returns the branch of a run, which the runs that continue it push to as well.
fn branch_of(run: &Value) -> String {
    format!("zeroshot/{}", id(run))
}
