//! Tests parsing JSON and YAML, and the positions of error messages.

use serde_json::json;

use super::*;

fn first_error(name: &str, text: &str) -> Diagnostic {
    let mut errors = Document::parse(name, text.into()).err().expect(text);
    errors.0.remove(0)
}

#[test]
fn yaml_is_parsed_to_the_equivalent_json() {
    let text =
        "---\r\na: &x [no, 1:30, '7', 7, 2.5, true, ~]\r\nb: *x\r\n1: |\r\n  two\r\n  lines\r\n";
    let list = json!(["no", "1:30", "7", 7, 2.5, true, null]);
    assert_eq!(
        Document::parse("a.yml", "prompt: Go.  # why".into())
            .unwrap()
            .value["prompt"],
        "Go."
    );
    let value = Document::parse("P.YML", text.into()).unwrap().value;
    assert_eq!(value, json!({"a": list, "b": list, "1": "two\nlines\n"}));
}

#[test]
fn a_syntax_error_has_its_position() {
    for (name, text, line, column, cause) in [
        (
            "a.json",
            "{\n \"é\": 1,\n \"é\": 2}",
            3,
            4,
            "`é` appears twice",
        ),
        ("a.json", "{\"a\": [1,\r\n ]}", 2, 2, "trailing comma"),
        ("a.json", "", 1, 1, "not valid JSON"),
        (
            "a.yaml",
            "é: 1\nb:\n  c: 1\n  c: 2",
            4,
            3,
            "`c` appears twice",
        ),
        ("a.yaml", "a: Fix this: now", 1, 12, "quote text"),
        ("a.yaml", "a: ! grep x", 1, 4, "put the text in quotes"),
        (
            "a.yaml",
            "prompt: Fix issue #123 first",
            1,
            18,
            "drops the text",
        ),
        ("a.yaml", "run:\n  echo lint\n  make test", 2, 3, "`run: |`"),
        ("a.yaml", "a: `b`", 1, 4, "put the text in quotes"),
        ("a.yaml", "a: &a 1\nb: {<<: *a}", 2, 5, "merges a map"),
        ("a.yaml", "a: 1\n---\nb: 1", 2, 1, "second document"),
        ("a.yaml", "a: &a [*a]", 1, 8, "own anchor"),
    ] {
        let found = first_error(name, text);
        assert!(found.message.contains(cause), "{found:?}");
        assert_eq!((found.line, found.column), (line, column), "{text}");
    }
}

#[test]
fn text_that_yaml_would_cut_or_join_is_refused() {
    for (text, line, cause) in [
        ("é: é\nprompt: Fix bug # 12", 2, "drops the text"),
        ("prompt: Fix bug  # 12", 1, "drops the text"),
        ("prompt: Use # for comments", 1, "drops the text"),
        ("prompt: Fix bug\n  #12 first", 1, "drops the text"),
        ("checks:\n  - build step #2", 2, "drops the text"),
        ("run: echo issue #12 && false", 1, "drops the text"),
        ("run: echo issue\\  # twelve", 1, "drops the text"),
        ("run: echo step # one && false", 1, "drops the text"),
        ("startup: echo \"a  # b\"", 1, "drops the text"),
        ("run: >\n  echo a\n  false", 2, "would join"),
        ("run: >-\n\n  a\n\n  b\n  c\nnext: 1", 5, "would join"),
        ("run: >\n  a # why\n  && b", 2, "would join"),
        ("run: >\n  a \\\n  -b", 2, "would join"),
        ("run: 'echo a\n  false'", 1, "would join"),
        ("run: \"echo a\n  false\"", 1, "would join"),
        ("linters:\n  - >\n    a\n    b", 3, "would join"),
        ("command:\n  - sh\n  - -c\n  - a\n    b", 4, "would join"),
        ("setup: >\n  a\n  b", 2, "would join"),
    ] {
        let found = first_error("a.yaml", text);
        assert!(
            found.line == line && found.message.contains(cause),
            "{text}: {found:?}"
        );
    }
}

#[test]
fn clear_comments_and_continued_commands_are_read() {
    for (text, value) in [
        ("agent: claude # or codex", "claude"),
        ("prompt: 'Fix bug # 12' # why", "Fix bug # 12"),
        ("prompt: Go.\n# 2. The next step", "Go."),
        ("prompt: >\n  One\n  sentence.", "One sentence.\n"),
        ("run: make test # the slow part", "make test"),
        (
            "run: >-\n  pytest\n  --quiet &&\n  make\n# why",
            "pytest --quiet && make",
        ),
        (
            "run: >-\n  a\n\n  if b; then\n    c\n  fi",
            "a\nif b; then\n  c\nfi",
        ),
        ("run: |-\n  a # b\n  c", "a # b\nc"),
    ] {
        let read = Document::parse("a.yaml", text.into()).unwrap().value;
        assert_eq!(read.as_object().unwrap().values().next().unwrap(), value);
    }
}

#[test]
fn every_text_of_an_input_is_free_text() {
    let is_accepted = |text: &str| {
        Document::parse("a.yaml", text.into()).is_ok_and(|input| input.check_as_prose().is_ok())
    };
    for text in [
        "task: Fix # 12",
        "title: Issue #12",
        "notes:\n  - Use # for comments",
    ] {
        assert!(!is_accepted(text), "{text}");
    }
    for text in [
        "rounds: 3 # at most",
        "task: Fix it  # why",
        "url: https://a.example/1 # why",
    ] {
        assert!(is_accepted(text), "{text}");
    }
}

#[test]
fn the_lookahead_limit_applies_only_inside_brackets() {
    let long = "[a], ".repeat(50_000);
    for text in [
        format!("- [{long}]"),
        format!("a: [&b [{long}]]"),
        format!("--- # c\n{{a: [{long}]}}"),
    ] {
        assert!(
            first_error("a.yaml", &text)
                .message
                .contains("too many values")
        );
    }
    for text in [
        format!("a: [{long}]"),
        format!("a: |\n  {long}"),
        format!("a: '{long}'"),
    ] {
        assert!(Document::parse("a.yaml", text).is_ok());
    }
}

#[test]
fn a_small_file_cannot_grow_without_bound() {
    let billion_laughs = (1..30).fold("k0: &k0 ha\n".to_owned(), |text, level| {
        format!(
            "{text}k{level}: &k{level} [*k{0}, *k{0}, *k{0}]\n",
            level - 1
        )
    });
    assert!(
        first_error("a.yaml", &billion_laughs)
            .message
            .contains("4 MiB")
    );
    let chain = (1..200).fold("k0: &k0 x\n".to_owned(), |text, level| {
        format!("{text}k{level}: &k{level} [*k{}]\n", level - 1)
    });
    assert!(
        first_error("a.yaml", &chain)
            .message
            .contains("levels deep")
    );
    assert!(
        first_error("a.yaml", &"- ".repeat(200))
            .message
            .contains("levels deep")
    );
    assert!(
        first_error("a.json", &"[".repeat(200))
            .message
            .contains("levels deep")
    );
}

#[test]
fn a_long_line_is_shown_around_the_position() {
    let text = format!(
        r#"{{"a": "{}", "b": ["x", "needle"], "c": "{0}"}}"#,
        "é".repeat(500)
    );
    let error = DocumentError {
        pointer: Pointer::root().join("b"),
        code: "code",
        message: "`needle` is wrong".into(),
    };
    let shown = Document::parse("a.json", text)
        .unwrap()
        .diagnose(&error)
        .to_string();
    let [.., excerpt, caret] = shown.lines().collect::<Vec<_>>()[..] else {
        panic!("{shown}")
    };
    assert!(
        excerpt
            .chars()
            .skip(caret.len() - 1)
            .collect::<String>()
            .starts_with("\"needle\""),
        "{shown}"
    );
    assert!(
        shown.contains("a.json:1:522") && excerpt.chars().count() < 110,
        "{shown}"
    );
}

#[test]
fn a_merge_key_adds_the_fields_that_a_map_lacks() {
    let text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b], '<<': 4}";
    let value = Document::parse("a.yaml", text.to_owned()).unwrap().value;
    assert_eq!(
        value["c"],
        serde_json::json!({"x": 3, "y": 1, "z": 2, "<<": 4})
    );
}
