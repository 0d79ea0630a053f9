//! The test gate, which judges a change by the tests of its base, so that editing a test cannot hide
//! a regression. `docs/tests.md` describes its rules.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `gate` | The steps that lead to a verdict |
//! | `baseline` | The base's results, and which of its tests are flaky |
//! | `held_out` | The tests that no agent can read |
//! | `restore` | Builds a tree that has one side's code and the other side's tests |
//! | `suite`, `launcher` | Runs the test command once, and collects its reports |
//! | `runners` | What is known about each test runner |
//! | `result`, `definition` | The text for the worker, the reviewers and the user |

mod baseline;
mod definition;
mod gate;
mod held_out;
mod launcher;
mod report;
mod restore;
mod result;
mod runners;
mod standalone;
mod suite;

pub use baseline::{Baseline, NoResults};
pub use gate::check;
pub use held_out::HeldOut;
pub use launcher::Launcher;
pub use result::GateResult;
pub use runners::mentions_known_runner;
pub use standalone::check_checkout;
pub use suite::{Ended, RunPurpose, Suite, SuiteRequest, SuiteRunner};
