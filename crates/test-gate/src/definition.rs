//! Finds the text of a test in its file, so that a reviewer can compare the old and the new one.
//!
//! It goes by indentation, which works for formatted code in every supported language.

use std::sync::LazyLock;

use regex::Regex;

const MAX_LINES: usize = 60;
/// What comes before the name in the first line of a test.
const OPENERS: [&str; 8] = ["def ", "fn ", "func ", "fun ", "void ", "(\"", "('", "(`"];

/// Returns the test `name` with its decorators or attributes, if the text defines it.
pub fn find(text: &str, name: &str) -> Option<String> {
    let lines = Vec::from_iter(text.lines());
    let first = lines.iter().position(|line| defines(line, name))?;
    let depth = indentation(lines[first]);
    // Decorators reach back to a blank line, or to the line that opens the enclosing block.
    let before = lines[..first].iter().rev().take(MAX_LINES);
    let before = before.take_while(|line| !line.trim().is_empty() && indentation(line) >= depth);
    let is_decorator =
        |line: &&str| indentation(line) == depth && line.trim().starts_with(['@', '#', '/']);
    let before = Vec::from_iter(before.take_while(|line| functions(line).next().is_none()));
    let decorators = before.iter().rposition(|line| is_decorator(line));
    let start = first - decorators.map_or(0, |at| at + 1);

    let is_inside = |line: &&&str| {
        let is_closer = line.trim().starts_with([')', '}', ']']);
        line.trim().is_empty() || indentation(line) + usize::from(is_closer) > depth
    };
    let end = first + 1 + lines[first + 1..].iter().take_while(is_inside).count();
    let mut found = lines[start..end.min(start + MAX_LINES)].join("\n");
    if end > start + MAX_LINES {
        found += "\n…";
    }
    Some(found.trim_end().into())
}

/// Returns the names of the functions in a Python, Rust or Go file.
pub fn functions(text: &str) -> impl Iterator<Item = &str> {
    static FUNCTION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\b(?:def|fn|func) +(\w+)").expect("the pattern is valid"));
    let found = FUNCTION.captures_iter(text);
    found.filter_map(|found| Some(found.get(1)?.as_str()))
}

fn defines(line: &str, name: &str) -> bool {
    line.match_indices(name).any(|(at, _)| {
        let is_whole = !line[at + name.len()..]
            .starts_with(|next: char| next.is_alphanumeric() || next == '_' || next == ' ');
        is_whole && OPENERS.iter().any(|opener| line[..at].ends_with(opener))
    })
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_is_found_with_its_decorators_and_without_its_neighbours() {
        let python = "@mark(\n    1,\n)\ndef test_a(\n    x,\n):\n    one()\n\n    two()";
        let text = format!("def test_ab():\n    pass\n\n{python}\n\n\ndef test_c():\n    pass\n");
        assert_eq!(find(&text, "test_a").unwrap(), python);

        let rust = "    #[test]\n    fn adds() {\n        check();\n    }";
        assert_eq!(
            find(&format!("mod tests {{\n{rust}\n}}\n"), "adds").unwrap(),
            rust
        );

        let script = "test('adds up', () => {\n  check();\n});";
        let text = format!("test('adds up twice', f);\n{script}\ntest('b', f);");
        assert_eq!(find(&text, "adds up").unwrap(), script);
        assert_eq!(find(&text, "adds"), None);
    }
}
