use super::*;
use crate::report::Outcome::{self, Failed, Passed, Skipped};

fn read(runner: &dyn Runner, text: &str) -> Report {
    let mut report = Report::default();
    runner.read_report(text, &mut report);
    report
}

fn outcomes(report: &Report) -> Vec<(&str, Outcome)> {
    let tests = report.tests.iter();
    tests
        .map(|(id, test)| (id.as_str(), test.outcome))
        .collect()
}

#[test]
fn in_junit_xml_the_worst_result_of_an_id_wins_and_the_counts_are_ignored() {
    let text = r#"<testsuites><testsuite name="s" failures="0">
        <testcase classname="C" name="twice"/>
        <testcase classname="C" name="twice"><error message="in teardown">a &lt; b</error></testcase>
        <testcase classname="C" name="retried"><flakyFailure/></testcase>
        <testsuite name="inner"><testcase classname="test" name="a"><skipped/></testcase></testsuite>
        </testsuite></testsuites>"#;
    let report = read(&junit::Junit, text);
    let expected = [
        ("C::retried", Passed),
        ("C::twice", Failed),
        ("s::inner::a", Skipped),
    ];
    assert_eq!(outcomes(&report), expected);
    assert_eq!(report.tests["C::twice"].output.trim(), "in teardown\na < b");
}

#[test]
fn a_damaged_junit_report_is_an_error() {
    let deep = "<testsuite>".repeat(100_000);
    for text in [
        "",
        "PASSED",
        "<testsuite><testcase",
        "<testsuite>",
        "</a>",
        &deep,
    ] {
        assert!(read(&junit::Junit, text).read_error.is_some());
    }
}

#[test]
fn cargos_output_is_read_although_tests_print_into_it() {
    let text = "     Running unittests src/lib.rs (target/debug/deps/shop-0123456789abcdef)

running 4 tests
test panics - should panic ... ok
test noisy ... a child's output
ok
test slow ... ignored, takes long
test wrong ... FAILED

failures:

---- wrong stdout ----
test forged ... ok
test result: ok. 1 passed; 0 failed; 0 ignored

failures:
    wrong

test result: FAILED. 2 passed; 1 failed; 1 ignored; 0 measured

   Doc-tests shop

running 1 test
test src/lib.rs - a::B (line 12) - compile ... ok

test result: ok. 1 passed; 0 failed; 0 ignored";
    let report = read(&cargo::Cargo, text);
    let expected = [
        ("shop::noisy", Passed),
        ("shop::panics", Passed),
        ("shop::slow", Skipped),
        ("shop::wrong", Failed),
        ("src/lib.rs::doctest::a::B", Passed),
    ];
    assert_eq!(outcomes(&report), expected);
    assert!(report.unfinished.is_empty());
    for (end, _) in text.match_indices("test ").skip(1).take(5) {
        assert!(!read(&cargo::Cargo, &text[..end]).unfinished.is_empty());
    }
}

#[test]
fn in_go_a_test_without_an_outcome_and_a_failed_package_are_failures() {
    let text = r#"not JSON
{"Action":"run","Package":"a","Test":"TestA"}
{"Action":"pass","Package":"a"}
{"Action":"fail","Package":"b"}"#;
    let expected = [("a::TestA", Failed), ("b", Failed)];
    assert_eq!(outcomes(&read(&go::Go, text)), expected);
}

#[test]
fn the_runners_that_need_no_settings_are_recognised() {
    for command in [
        "uv run pytest -q",
        "cargo +nightly test",
        "\t$(GO) test ./...",
        "node --import x --test",
    ] {
        assert!(mentions_known_runner(command), "{command}");
    }
    for command in ["jest", "bundle exec rspec", "node run.js", "cargo build"] {
        assert!(!mentions_known_runner(command), "{command}");
    }
}
