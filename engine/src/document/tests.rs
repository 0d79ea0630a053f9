use serde_json::json;

use super::*;

fn fault(name: &str, text: &str) -> (usize, usize, String) {
    let Diagnostic { line, column, message, .. } =
        Document::parse(name, text.into()).err().unwrap().0.remove(0);
    (line, column, message)
}

#[test]
fn yaml_is_the_json_that_it_stands_for() {
    let text =
        "---\r\na: &x [no, 1:30, '7', 7, 2.5, true, ~]\r\nb: *x\r\n1: |\r\n  two\r\n  lines\r\n";
    let list = json!(["no", "1:30", "7", 7, 2.5, true, null]);
    assert_eq!(
        Document::parse("a.yml", "prompt: Go. # why".into()).unwrap().value["prompt"],
        "Go."
    );
    let value = Document::parse("P.YML", text.into()).unwrap().value;
    assert_eq!(value, json!({"a": list, "b": list, "1": "two\nlines\n"}));
}

#[test]
fn a_slip_of_syntax_has_its_position() {
    for (name, text, line, column, cause) in [
        ("a.json", "{\n \"é\": 1,\n \"é\": 2}", 3, 4, "`é` appears twice"),
        ("a.json", "{\"a\": [1,\r\n ]}", 2, 2, "trailing comma"),
        ("a.json", "", 1, 1, "not valid JSON"),
        ("a.yaml", "é: 1\nb:\n  c: 1\n  c: 2", 4, 3, "`c` appears twice"),
        ("a.yaml", "a: Fix this: now", 1, 12, "quote text"),
        ("a.yaml", "a: ! grep x", 1, 4, "put the text in quotes"),
        ("a.yaml", "prompt: Fix issue #123 first", 1, 18, "drops the text"),
        ("a.yaml", "run:\n  echo lint\n  make test", 2, 3, "`run: |`"),
        ("a.yaml", "a: `b`", 1, 4, "put the text in quotes"),
        ("a.yaml", "a: &a {}\nb: {<<: *a}", 2, 5, "merge keys"),
        ("a.yaml", "a: 1\n---\nb: 1", 2, 1, "second document"),
        ("a.yaml", "a: &a [*a]", 1, 8, "own anchor"),
    ] {
        let found = fault(name, text);
        assert!(found.2.contains(cause), "{found:?}");
        assert_eq!((found.0, found.1), (line, column), "{text}");
    }
}

#[test]
fn a_small_file_cannot_grow_without_bound() {
    let laughs = (1..30).fold("k0: &k0 ha\n".to_owned(), |text, level| {
        format!("{text}k{level}: &k{level} [*k{0}, *k{0}, *k{0}]\n", level - 1)
    });
    assert!(fault("a.yaml", &laughs).2.contains("4 MiB"));
    let chain = (1..200).fold("k0: &k0 x\n".to_owned(), |text, level| {
        format!("{text}k{level}: &k{level} [*k{}]\n", level - 1)
    });
    assert!(fault("a.yaml", &chain).2.contains("levels deep"));
    assert!(fault("a.yaml", &"- ".repeat(200)).2.contains("levels deep"));
    assert!(fault("a.json", &"[".repeat(200)).2.contains("levels deep"));
}

#[test]
fn a_long_line_is_shown_around_its_place() {
    let text = format!(r#"{{"a": "{}", "b": ["x", "needle"], "c": "{0}"}}"#, "é".repeat(500));
    let flaw =
        Flaw { at: Pointer::default().to("b"), code: "code", message: "`needle` is wrong".into() };
    let shown = Document::parse("a.json", text).unwrap().explain(&flaw).to_string();
    let [.., excerpt, caret] = shown.lines().collect::<Vec<_>>()[..] else { panic!("{shown}") };
    assert!(
        excerpt.chars().skip(caret.len() - 1).collect::<String>().starts_with("\"needle\""),
        "{shown}"
    );
    assert!(shown.contains("a.json:1:522") && excerpt.chars().count() < 110, "{shown}");
}
