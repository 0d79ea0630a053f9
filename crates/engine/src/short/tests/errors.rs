//! Tests that each mistake in a short file gets a message that points at it.

use super::*;

/// Returns each error as `CODE at WORD: MESSAGE`, where `WORD` is the first word at its position.
fn errors(text: &str) -> Vec<String> {
    let found = load(text, PlanSource::Placeholders)
        .err()
        .unwrap()
        .0
        .into_iter()
        .map(|error| {
            let rest = &text.lines().nth(error.line - 1).unwrap()[error.column - 1..];
            let word = rest
                .split(|next: char| !next.is_alphanumeric())
                .find(|word| !word.is_empty());
            format!(
                "{} at {}: {}",
                error.code,
                word.unwrap_or_default(),
                error.message
            )
        });
    found.collect()
}

#[test]
fn a_mistake_is_named_where_it_is() {
    let work = "{step: w, prompt: p}";
    let ask = "{ask: size, prompt: p, answers: [small, large]}";
    let list = "{ask: split, prompt: p, output: {parts: [{path: string}]}}";
    let check = "{command: c, run: c}";
    let push = "{deliver: push}";
    for (steps, expected) in [
        (
            "{stpe: w}".to_owned(),
            "at stpe: unknown kind of step `stpe`; did you mean `step`?",
        ),
        (
            "{step: w, promt: p}".into(),
            "at promt: unknown key `promt`; did you mean `prompt`?",
        ),
        (
            "{step: w, prompt: p, agent: cluade}".into(),
            "at cluade: unknown value `cluade`; did you mean `claude`?",
        ),
        (
            "{review: w}".into(),
            "at review: the key `prompt` is missing",
        ),
        (
            "{command: c, run: c, model: m}".into(),
            "at model: a `command` has no `model`",
        ),
        ("{command: c, run: true}".into(), "in quotes"),
        (
            "{step: w, prompt: p, timeout: soon}".into(),
            "at soon: invalid timeout `soon`; write it like",
        ),
        (
            "{step: w, prompt: p, reads: [tsak]}".into(),
            "unknown-path at tsak: `tsak` is not an input",
        ),
        (
            format!("{work}, {{review: w, prompt: p}}"),
            "duplicate-name at w",
        ),
        (format!("{{fail: no}}, {work}"), "unreachable-node at step"),
        (
            format!("{ask}, {{branch: size, cases: {{small: []}}}}"),
            "not-exhaustive at cases: no case is taken when `size` answers `large`",
        ),
        (
            format!("{ask}, {{branch: sise, cases: {{}}}}"),
            "did you mean `size`?",
        ),
        (
            "{each: e, over: task, maxItems: 2, steps: [{step: w, run: w}]}".into(),
            "type-mismatch at task: `task` is string",
        ),
        (
            "{loop: l, rounds: 2, steps: [{review: r, prompt: p}]}".into(),
            "nothing would fix",
        ),
        (
            format!("{{loop: l, rounds: 2, steps: [{work}, {{sequence: s, steps: [{check}]}}]}}"),
            "misplaced at command",
        ),
        (
            format!(
                "{{loop: o, rounds: 2, steps: [\
                 {{loop: l, rounds: 2, steps: [{work}, {{deliver: merge}}]}}]}}"
            ),
            "misplaced at loop",
        ),
        (
            format!("{{loop: l, rounds: 2, steps: [{work}, {push}, {check}]}}"),
            "misplaced at deliver",
        ),
        (
            format!(
                "{{loop: l, rounds: 2, steps: [{ask}, \
                 {{branch: size, cases: {{small: [{{succeed: s}}], large: []}}}}, \
                 {work}, {check}]}}"
            ),
            "misplaced at succeed",
        ),
        (
            format!("{check}, {work}, {push}"),
            "misplaced at step: its edits would be delivered",
        ),
        (
            format!("{{parallel: p, steps: [{work}, {check}]}}, {push}"),
            "misplaced at step",
        ),
        (
            format!("{{review: r, prompt: p}}, {work}, {check}, {push}"),
            "`r` has not seen them",
        ),
        (
            format!(
                "{list}, {{each: e, over: parts, maxItems: 2, steps: [{work}, {check}]}}, {push}"
            ),
            "`c` has not seen",
        ),
        (
            format!("{check}, {{review: r, prompt: p, workspace: shared}}, {push}"),
            "misplaced at review",
        ),
        (
            format!("{work}, {{recheck: again}}"),
            "misplaced at recheck",
        ),
        ("{constraints: lint}".into(), "it would accept anything"),
        (
            "{constraints: lint, linters: [{run: x, exitCode: 2}]}".into(),
            "did you mean `exitCodes`?",
        ),
        (
            "{step: w, prompt: p, workspace: clean}".into(),
            "a `step` has no `workspace`",
        ),
        (
            format!("{{parallel: p, steps: [{check}, {push}]}}"),
            "misplaced at deliver",
        ),
        (
            format!("{ask}, {{branch: size, cases: {{'small, large': [{{fail: no}}]}}}}, {work}"),
            "unreachable-node at step",
        ),
        (
            format!("{{loop: l, rounds: 2, roundsFrom: task, steps: [{work}]}}"),
            "loop-input at task",
        ),
        (
            "{step: a, prompt: p, reads: [late]}, {ask: b, prompt: p, output: {late: string}}"
                .into(),
            "unknown-path at late",
        ),
        (
            "{step: w, prompt: p, model: 5.5}".into(),
            "put it in quotes",
        ),
        ("{parallel: [{step: w}]}".into(), "`parallel` takes a name"),
        (
            format!("{{loop: l, rounds: 99999, steps: [{work}]}}"),
            "ceiling at loop",
        ),
        (
            format!("{work}, {{deliver: push}}, {{deliver: merge}}"),
            "at deliver",
        ),
    ] {
        let found = errors(&format!("steps: [{steps}]"));
        assert!(found[0].contains(expected), "{steps}: {found:#?}");
    }
}

#[test]
fn one_mistake_hides_no_other() {
    let text = "modle: m
steps:
  - loop: change
    round: 5
    steps:
      - {step: worker}
      - {reveiw: code, prompt: p}
  - deliver: pr";
    let found = errors(text);
    let words: Vec<_> = found
        .iter()
        .map(|error| error.split([' ', ':']).nth(2).unwrap())
        .collect();
    assert_eq!(
        words,
        ["modle", "round", "step", "reveiw", "pr"],
        "{found:#?}"
    );
}

#[test]
fn a_run_needs_an_agent_and_its_model() {
    let text = "agent: claude\nmodel: m\nsteps: [{step: w, prompt: p, agent: codex}]";
    let error = load(text, PlanSource::Absent).err().unwrap().0.remove(0);
    assert_eq!((error.code, error.line), ("binding-missing", 3));
    assert!(error.message.contains("no model"), "{error}");
}

#[test]
fn data_that_would_be_lost_or_huge_is_refused() {
    assert!(
        errors("input: {n?: integer}\nsteps: [{step: w, prompt: p}]")[0]
            .contains("at n: `n?` has no empty value")
    );
    let each = "result: [note]\ninput: {all: [{id: string}]}
steps: [{each: e, over: all, maxItems: 2, steps: [{ask: a, prompt: p, output: {note: string}}]}]";
    assert!(errors(each)[0].contains("unknown-path at note"));
    let steps: String = (0..4000)
        .map(|n| format!("\n- {{ask: a{n}, prompt: p, output: {{o{n}: string}}}}"))
        .collect();
    assert!(errors(&format!("steps:{steps}"))[0].contains("ceiling at steps"));
}

#[test]
fn a_file_may_name_the_checks_that_must_see_the_final_files() {
    let steps = "steps: [{review: design, prompt: p}, {step: w, prompt: p}, \
                 {command: c, run: c}, {deliver: push}]";
    assert!(
        load(
            &format!("requireApproval: [c]\n{steps}"),
            PlanSource::Placeholders
        )
        .is_ok()
    );
    let error = |approval: &str| errors(&format!("requireApproval: {approval}\n{steps}")).remove(0);
    assert!(
        error("[design, c]")
            .starts_with("approval-missing at deliver: the route `design` → `w` → `c` → `deliver`")
    );
    assert!(error("[desing]").starts_with("approval-invalid at desing"));
    assert!(error("{verifiers: [c], qorum: 1}").contains("did you mean `quorum`?"));
}
