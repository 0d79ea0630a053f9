//! Exchanges the test settings in a project's manifest. Its other keys stay, so that a new
//! dependency is not lost. A file that cannot be parsed is left as it is.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use toml::Table;
use toml::value::Array;

use crate::runners::mentions_known_runner;

const PYPROJECT_KEYS: [&[&str]; 4] = [
    &["tool", "pytest"],
    &["tool", "tox"],
    &["tool", "poetry", "plugins", "pytest11"],
    &["project", "entry-points", "pytest11"],
];
const CARGO_KEYS: [&[&str]; 6] = [
    &["test"],
    &["package", "autotests"],
    &["lib", "test"],
    &["lib", "doctest"],
    &["lib", "harness"],
    &["profile", "test"],
];
const PACKAGE_KEYS: [&str; 4] = ["jest", "mocha", "ava", "tap"];
const SETUP_CFG_SECTIONS: [&str; 3] = ["[tool:pytest]", "[tox:", "[testenv"];

pub fn exchange_pyproject(code: &str, donor: &str) -> String {
    exchange_toml(code, donor, &PYPROJECT_KEYS).unwrap_or_else(|| code.into())
}

pub fn exchange_cargo_manifest(code: &str, donor: &str) -> String {
    let exchanged = exchange_toml(code, donor, &CARGO_KEYS).unwrap_or_else(|| code.into());
    add_default_features(&exchanged, donor).unwrap_or(exchanged)
}

/// Exchanges the line of Django's settings that names the test runner.
pub fn exchange_django_settings(code: &str, donor: &str) -> String {
    let names_runner = |line: &&str| line.starts_with("TEST_RUNNER") && !line.ends_with('(');
    let runner = Vec::from_iter(donor.lines().filter(names_runner));
    if code.lines().filter(names_runner).eq(runner.iter().copied()) {
        return code.into();
    }
    let rest = code.lines().filter(|line| !names_runner(line));
    String::from_iter(rest.chain(runner).map(|line| format!("{line}\n")))
}

pub fn exchange_package_json(code: &str, donor: &str) -> String {
    exchange_json(code, donor).unwrap_or_else(|| code.into())
}

pub fn exchange_setup_cfg(code: &str, donor: &str) -> String {
    let (own_tests, rest) = split_setup_cfg(code);
    let (tests, _) = split_setup_cfg(donor);
    if own_tests.trim() == tests.trim() {
        code.into()
    } else {
        format!("{rest}\n{tests}")
    }
}

/// Turns on the donor's default features that `code` still has, since tests may be compiled only
/// with them. Returns `None` if nothing changes.
fn add_default_features(code: &str, donor: &str) -> Option<String> {
    let mut manifest: Table = code.parse().ok()?;
    let donor: Table = donor.parse().ok()?;
    let mut missing = donor.get("features")?.get("default")?.as_array()?.clone();
    let features = manifest.get_mut("features")?.as_table_mut()?;
    missing.retain(|name| {
        name.as_str()
            .is_some_and(|name| features.contains_key(name))
    });
    let defaults = features.entry("default").or_insert(Array::new().into());
    let defaults = defaults.as_array_mut()?;
    missing.retain(|name| !defaults.contains(name));
    defaults.extend(missing.clone());
    (!missing.is_empty()).then(|| manifest.to_string())
}

/// Returns `None` if nothing changes.
fn exchange_toml(code: &str, donor: &str, keys: &[&[&str]]) -> Option<String> {
    let original: Table = code.parse().ok()?;
    let donor: Table = donor.parse().ok()?;
    let mut table = original.clone();
    for path in keys {
        let (last, parents) = path.split_last()?;
        let parent = parents
            .iter()
            .try_fold(&donor, |table, key| table.get(*key)?.as_table());
        match parent.and_then(|table| table.get(*last)) {
            Some(value) => {
                let parent = parents.iter().try_fold(&mut table, |table, key| {
                    table
                        .entry(*key)
                        .or_insert(Table::new().into())
                        .as_table_mut()
                });
                parent?.insert((*last).into(), value.clone());
            }
            None => {
                let parent = parents
                    .iter()
                    .try_fold(&mut table, |table, key| table.get_mut(*key)?.as_table_mut());
                parent.and_then(|table| table.remove(*last));
            }
        }
    }
    (table != original).then(|| table.to_string())
}

/// Returns `None` if nothing changes. The other members keep their text, because the order of the
/// keys in `exports` matters.
fn exchange_json(code: &str, donor: &str) -> Option<String> {
    let without_mark = |text| str::trim_start_matches(text, '\u{feff}');
    let code = without_mark(code);
    let mut members: BTreeMap<String, Box<RawValue>> = serde_json::from_str(code).ok()?;
    let own: Value = serde_json::from_str(code).ok()?;
    let donor: Value = serde_json::from_str(without_mark(donor)).ok()?;

    let scripts_of = |package: &Value| package["scripts"].as_object().cloned().unwrap_or_default();
    let mut scripts = scripts_of(&own);
    scripts.retain(|name, _| !name.contains("test"));
    let test_scripts = scripts_of(&donor).into_iter();
    scripts.extend(test_scripts.filter(|(name, script)| {
        name.contains("test") || script.as_str().is_some_and(mentions_known_runner)
    }));
    let mut changes = Vec::from_iter(PACKAGE_KEYS.map(|key| (key, donor[key].clone())));
    changes.retain(|(key, value)| own[key] != *value);
    if scripts != scripts_of(&own) {
        changes.push(("scripts", scripts.into()));
    }
    if changes.is_empty() {
        return None;
    }
    for (key, value) in changes {
        match value {
            Value::Null => members.remove(key),
            value => members.insert(key.into(), to_raw_value(&value).ok()?),
        };
    }
    serde_json::to_string_pretty(&members).ok()
}

/// Returns the sections that are test settings, and all other lines.
fn split_setup_cfg(text: &str) -> (String, String) {
    let (mut tests, mut rest) = (String::new(), String::new());
    let mut is_in_tests = false;
    for line in text.split_inclusive('\n') {
        if line.starts_with('[') {
            is_in_tests = SETUP_CFG_SECTIONS
                .iter()
                .any(|start| line.starts_with(start));
        }
        *(if is_in_tests { &mut tests } else { &mut rest }) += line;
    }
    (tests, rest)
}
