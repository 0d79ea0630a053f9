//! Checks that the crates depend on one another only as `docs/architecture.md` shows.

use std::collections::BTreeMap;
use std::process::Command;

use crate::support::*;

/// Each crate, and the crates that it may use. Any crate may also use `protocol` and `error`.
const MAY_USE: [(&str, &str); 20] = [
    ("protocol", ""),
    ("error", ""),
    ("client", ""),
    ("environment", ""),
    ("host", ""),
    ("proxy", ""),
    ("forge", "proxy"),
    ("ledger", ""),
    ("redact", ""),
    ("engine", "ledger"),
    ("store", "engine ledger"),
    ("git", "host proxy redact"),
    ("sandbox", "host ledger"),
    ("workspace", "git host redact"),
    ("agents", "ledger sandbox"),
    ("constraints", "git sandbox workspace"),
    ("test-gate", "git host workspace"),
    (
        "executor",
        "agents constraints environment forge git host ledger proxy redact sandbox test-gate \
         workspace",
    ),
    (
        "server",
        "agents client engine executor forge host ledger proxy sandbox store",
    ),
    (
        "zeroshot",
        "agents client constraints engine environment executor forge git host ledger redact \
         sandbox server test-gate workspace",
    ),
];

/// The only crates that may use `anyhow`. A library's errors must have a kind that callers can
/// match.
const PROGRAMS: [&str; 2] = ["server", "zeroshot"];

#[test]
fn each_crate_uses_only_the_crates_below_it() {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--format-version=1", "--no-deps", "--offline"]);
    let metadata = cargo.current_dir(project_root()).json();
    let rules = BTreeMap::from(MAY_USE);
    for package in metadata["packages"].as_array().unwrap() {
        let name = package["name"].as_str().unwrap();
        let name = name.trim_start_matches("zeroshot-");
        let allowed = rules.get(name);
        let allowed = allowed.unwrap_or_else(|| panic!("add `{name}` to this test"));
        let allowed = Vec::from_iter(allowed.split(' ').chain(["protocol", "error"]));
        for dependency in package["dependencies"].as_array().unwrap() {
            let used = dependency["name"].as_str().unwrap();
            let is_allowed = match used.strip_prefix("zeroshot-") {
                _ if dependency["kind"] == "dev" => true,
                Some(used) => allowed.contains(&used),
                None => used != "anyhow" || PROGRAMS.contains(&name),
            };
            assert!(is_allowed, "`{name}` may not depend on `{used}`");
        }
    }
}
