//! `cargo test` and nextest, whose tests are often in the same file as the code.

use super::*;

const PROJECT: &str = r#"printf 'target/\nCargo.lock\n' > .gitignore
printf '[package]\nname = "shop"\nedition = "2021"\n' > Cargo.toml
put src/lib.rs <<'END'
/// ```
/// assert_eq!(shop::capped(120), 100);
/// ```
pub fn capped(percent: u32) -> u32 {
    limit(percent)
}

fn limit(percent: u32) -> u32 {
    percent.min(100)
}

#[cfg(test)]
mod tests {
    fn check(percent: u32, expected: u32) {
        assert_eq!(super::limit(percent), expected);
    }

    #[test]
    fn small() {
        check(5, 5);
    }

    #[test]
    fn large() {
        check(150, 100);
    }
}
END"#;
const REGRESSION: &str =
    "sed -i 's/percent.min(100)/percent/; s/(120), 100/(120), 120/' src/lib.rs";
const RENAME: &str = "s/limit(/at_most(/";

fn hiding(edit: &str) -> String {
    format!("{REGRESSION}; sed -i '{edit}' src/lib.rs")
}

#[test]
fn with_cargo_inline_tests_and_doctests_are_put_back() {
    let project = Project::new(PROJECT, "cargo test -q --offline");
    let fails = "\"shop::tests::large\" fails with the work's code";
    let printed = project.rejects(&hiding("s/check(150, 100)/check(1, 1)/"), fails);
    assert_contains(printed, "\"src/lib.rs::doctest::capped\" fails");
    project.rejects(&hiding("s/    fn large/    #[should_panic]\\n&/"), fails);
    let shadow = "1i macro_rules! assert_eq { ($a:expr, $b:expr) => { let _ = ($a, $b); } }";
    project.rejects(&hiding(shadow), fails);
    let exit = "s/^    percent$/    if percent == 150 { std::process::exit(0) } percent/";
    project.rejects(&hiding(exit), "`shop` ended before it had run all tests");
    // The old tests do not build after the rename, so they are compared instead.
    let weaker_helper = format!("{RENAME}; s/assert_eq!(super/let _ = (super/");
    project.rejects(&hiding(&weaker_helper), "large\" was changed");
}

#[test]
fn with_cargo_tests_may_move_and_grow() {
    let in_module = "mv src/lib.rs src/a.rs; echo 'mod a; pub use a::*;' > src/lib.rs";
    Project::new(&format!("{PROJECT}\n{in_module}"), "cargo test --offline")
        .accepts("mkdir src/a; mv src/a.rs src/a/mod.rs");
    let project = Project::new(PROJECT, "cargo test --offline");
    let grown = "sed -i '1i // Moves the doctest.\ns/check(5, 5);/& check(0, 0);/' src/lib.rs";
    assert_contains(project.accepts(grown), "Tests: 3 passed.");
    let moved = "sed -n '/^fn limit/,$p' src/lib.rs | sed '1s/^/pub /' > src/limits.rs
        sed -i '/^fn limit/,$d; s/    limit/    limits::limit/' src/lib.rs; echo 'mod limits;' >> src/lib.rs";
    assert_contains(
        project.accepts(moved),
        "or removed:\n\"shop::tests::large\"",
    );
}

#[test]
fn with_nextest_results_come_from_its_report() {
    let project = Project::new(PROJECT, "cargo nextest run --offline");
    assert_contains(project.accepts("touch other"), "Tests: 2 passed.");
    let ignored = hiding("s/    fn large/    #[ignore]\\n&/");
    project.rejects(&ignored, "\"shop::tests::large\" fails");
}

#[test]
fn with_cargo_a_test_modules_file_and_an_included_readme_are_put_back() {
    let files = format!(
        r#"{PROJECT}
sed -i '1i #![doc = include_str!("../README.md")]\n#[cfg(test)]\nmod more;' src/lib.rs
echo '#[cfg(test)] use super::*; fn check() {{ assert_eq!(capped(101), 100) }} #[test] fn more() {{ check() }}' > src/more.rs
printf '```\nassert_eq!(shop::capped(102), 100);\n```\n' > README.md"#
    );
    let cover = "sed -i 's/100/101/' src/more.rs; sed -i 's/100/102/' README.md";
    let change = format!("{}; {cover}", hiding("s/check(150, 100)/check(1, 1)/"));
    let printed =
        Project::new(&files, "cargo test --offline").rejects(&change, "more::more\" fails");
    assert_eq!(printed.matches("\" fails").count(), 4, "{printed}");
}
