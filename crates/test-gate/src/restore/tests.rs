use super::*;

#[test]
fn only_a_manifests_test_settings_are_put_back() {
    let base = "[project]\ndependencies = []\n[tool.pytest.ini_options]\ntestpaths = ['t']\n";
    let work = base.replace("[]", "['new']");
    assert_eq!(settings::exchange_pyproject(&work, base), work);
    let restored = settings::exchange_pyproject(&(work + "addopts = '-k a'"), base);
    assert!(
        restored.contains("new") && !restored.contains("addopts"),
        "{restored}"
    );

    let base = r#"{"scripts": {"test": "node --test"}}"#;
    let work = r#"{"exports": {"import": 1, "default": 2}, "jest": {},
        "scripts": {"test": "true", "pretest": "forge", "build": "tsc"}}"#;
    let restored = settings::exchange_package_json(work, base);
    assert!(
        restored.contains(r#"{"import": 1, "default": 2}"#),
        "{restored}"
    );
    assert!(
        restored.contains(r#"{"build":"tsc","test":"node --test"}"#),
        "{restored}"
    );
    assert!(!restored.contains("jest"), "{restored}");
}

#[test]
fn a_default_feature_is_turned_on_again_if_it_still_exists() {
    let base = "[features]\ndefault = ['old', 'gone']\nold = []\ngone = []\n";
    let work = "[features]\ndefault = ['new']\nold = []\nnew = []\n";
    let restored = settings::exchange_cargo_manifest(work, base);
    assert!(
        restored.contains(r#"default = ["new", "old"]"#),
        "{restored}"
    );
    assert_eq!(settings::exchange_cargo_manifest(base, base), base);
}

#[test]
fn only_the_test_runner_of_djangos_settings_is_put_back() {
    let base = "DEBUG = True\n";
    let work = "DEBUG = False\n";
    assert_eq!(settings::exchange_django_settings(work, base), work);
    let with_runner = format!("{work}TEST_RUNNER = 'own.Runner'\n");
    assert_eq!(settings::exchange_django_settings(&with_runner, base), work);
}

#[test]
fn rust_tests_are_exchanged_and_the_code_around_them_stays() {
    let base = "//! é\nfn a() { 1 }\n#[cfg(test)]\nmod tests { #[test] fn t() { old() } }\n";
    let work = base.replace('1', "2");
    assert_eq!(rust::exchange(&work, base), work);
    assert_eq!(rust::exchange(&work.replace("old", "new"), base), work);
    let restored = rust::exchange("fn a() { 2 }", base);
    assert!(
        restored.starts_with("fn a() { 2 }") && restored.contains("old()"),
        "{restored}"
    );

    let documented = "impl A {\n/// Text.\n/// ```\n/// old()\n/// ```\npub const fn a() { 1 } }";
    let reworded = documented.replace("Text", "Other").replace('1', "2");
    assert_eq!(rust::exchange(&reworded, documented), reworded);
    let restored = rust::exchange("impl A { pub const fn a() { 2 } }", documented);
    assert!(
        restored.contains("/// old()\n/// ```\npub const fn a() { 2 }"),
        "{restored}"
    );
}

#[test]
fn a_rust_test_is_the_same_in_any_layout_unless_a_helper_has_changed() {
    let base = "#[cfg(test)] mod tests { fn check() { one(1) } #[test] fn t() { check() } }";
    let is_same = |work: String| rust::tests(&work) == rust::tests(base);
    assert!(is_same(
        base.replace("(1)", "(\n1,\n)").replace("tests", "moved")
    ));
    assert!(!is_same(base.replace("(1)", "(2)")));
    assert!(!is_same(base.replace("#[test]", "#[test] #[ignore]")));
}

#[test]
fn deeply_nested_rust_does_not_overflow_the_stack() {
    let text = "#[test] fn t() ".to_owned() + &"mod a {".repeat(20_000) + &"}".repeat(20_000);
    assert_eq!(rust::exchange(&text, &text), text);
    assert_eq!(rust::tests(&text).len(), 1);
}
