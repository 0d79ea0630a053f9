//! Finds the docstrings of a Python file, which may hold doctests.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use super::parts::{self, InlineTest, Part, PartKind, number_repeated_key};

pub fn exchange(code: &str, donor: &str) -> String {
    parts::exchange(code, donor, find_parts)
}

pub fn tests(text: &str) -> Vec<InlineTest> {
    let tests = find_parts(text)
        .into_iter()
        .filter_map(|part| match part.kind {
            PartKind::Docs { examples } if !examples.is_empty() => Some(InlineTest {
                name: part.key.split('#').next()?.into(),
                content: examples.into_iter().collect(),
            }),
            _ => None,
        });
    tests.collect()
}

/// A docstring is the first long string after the start of the file, a class or a function.
fn find_parts(text: &str) -> Vec<Part> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let definition = r"^[ \t]*(?:async +)?(?:def|class) +(\w+)";
        let string = r#"^[ \t]*[rRuU]?(?:""".*?"""|'''.*?''')|""".*?"""|'''.*?'''"#;
        Regex::new(&format!("(?ms){definition}|{string}")).expect("the pattern is valid")
    });
    let mut counts = HashMap::new();
    let mut owner = Some(String::new());
    let mut parts = Vec::new();
    for found in TOKEN.captures_iter(text) {
        let range = found.get_match().range();
        let starts_line = range.start == 0 || text[..range.start].ends_with('\n');
        if let Some(name) = found.get(1) {
            owner = Some(number_repeated_key(name.as_str().into(), &mut counts));
        } else if let Some(key) = owner.take().filter(|_| starts_line) {
            let examples = examples_in(&found[0]);
            let kind = PartKind::Docs { examples };
            parts.push(Part { key, range, kind });
        }
    }
    parts
}

/// Returns each `>>>` line, with the lines that follow it up to a blank one.
fn examples_in(docstring: &str) -> Vec<String> {
    let examples = docstring.split(">>>").skip(1).map(|example| {
        let lines = example.lines().map(str::trim);
        Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n")
    });
    examples.collect()
}
