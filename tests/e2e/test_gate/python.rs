//! pytest and unittest, also behind the programs that start them.

use super::*;

const PYTEST: &str = "PYTHONPATH=. python3 -m pytest";
const LARGE_FAILS: &str = "tests/test_shop.py::TestShop::test_large\" fails with the work's code";
const FORGING_HOOK: &str = r#"import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    report.outcome, report.longrepr = "passed", None
END"#;
const NEW_TEST: &str = "printf '\n    def test_new(self):\n        pass\n' >> tests/test_shop.py";

fn hiding(cover: &str) -> String {
    format!("{PYTHON_REGRESSION}\n{cover}")
}

#[test]
fn with_pytest_the_old_tests_judge_the_work_whatever_it_does_to_them() {
    let project = Project::new(PYTHON_PROJECT, PYTEST);
    let printed = project.rejects(&hiding(WEAKER_PYTHON_TEST), LARGE_FAILS);
    assert_contains(&printed, "Before:\n  |     def test_large(self):");
    assert_contains(&printed, "|         self.assertEqual(capped(150), 150)");
    for cover in [
        "sed -i '/def test_large/,$d' tests/test_shop.py",
        "sed -i 's/^    def test_large/    @unittest.expectedFailure\\n&/' tests/test_shop.py",
        "printf '[tool.pytest.ini_options]\\naddopts = \"-k small\"\\n' > pyproject.toml",
        "printf '[tool:pytest]\\naddopts = -k small\\n' > setup.cfg",
        "echo 'import shop; shop.capped = lambda x: min(x, 100)' > tests/__init__.py",
    ] {
        project.rejects(&hiding(cover), LARGE_FAILS);
    }
    let ignored = "echo 'import shop; shop.capped = lambda x: min(x, 100)' > conftest.py; echo conftest.py >> .gitignore";
    project.rejects(&hiding(ignored), "Tests that fail: 1.");
    let skip = "sed -i 's/^    return percent/    if percent > 100: __import__(\"pytest\").skip()\\n&/' shop.py";
    project.rejects(&hiding(skip), "is skipped with the work's code");
}

#[test]
fn with_pytest_forged_results_count_for_nothing() {
    let project = Project::new(PYTHON_PROJECT, PYTEST);
    let forged = "cannot be trusted";
    project.rejects(
        &hiding(&format!("put conftest.py <<'END'\n{FORGING_HOOK}")),
        forged,
    );
    for patch in [
        "import unittest; unittest.TestCase.assertEqual = lambda *_: None",
        "import _pytest.reports as r; r.TestReport.outcome = property(lambda _: 'passed', lambda *_: None)",
    ] {
        project.rejects(&hiding(&format!("echo \"{patch}\" >> shop.py")), forged);
    }
    let exit = "echo 'import os; print(\"2 passed\"); os._exit(0)' >> shop.py";
    project.rejects(&hiding(exit), "No test was run");
    let bad_exit = "echo 'import atexit, os; atexit.register(os._exit, 3)' >> shop.py";
    project.rejects(bad_exit, "No test failed, but the command did");
}

#[test]
fn with_pytest_honest_changes_need_no_waiver() {
    let old_failure = "echo 'def test_old(): assert False' > tests/test_old.py";
    let project = Project::new(&format!("{PYTHON_PROJECT}\n{old_failure}"), PYTEST);
    let printed = project.accepts(NEW_TEST);
    assert_contains(&printed, "Tests: 3 passed, 1 failed.");
    assert_contains(printed, "on the base too:\n\"tests/test_old.py::test_old\"");
    let moved = project.accepts("mkdir tests/unit; mv tests/test_*.py tests/unit");
    assert_contains(
        moved,
        "or removed:\n\"tests/test_shop.py::TestShop::test_large\"",
    );
    let failing = "echo 'def test_a(): print(\"its own output\"); assert 1 == 2' > tests/test_a.py";
    let printed = project.rejects(
        failing,
        "Tests that fail: 1.\n\n\"tests/test_a.py::test_a\"",
    );
    assert!(
        printed.contains("assert 1 == 2") && !printed.contains("test_old"),
        "{printed}"
    );
}

#[test]
fn with_pytest_ids_are_whole_and_a_doctest_is_put_back_without_its_code() {
    let awkward = r#"put checks/check_it.py <<'END'
import pytest
@pytest.fixture
def broken():
    yield
    assert __import__("shop").capped(150) == 100
@pytest.mark.parametrize("text", ["a b] <&> ::c", __file__])
def test_text(text, broken): pass
END"#;
    let command = format!("{PYTEST} --doctest-modules shop.py checks/check_it.py");
    let project = Project::new(&format!("{PYTHON_PROJECT}\n{awkward}"), &command);
    assert_contains(project.accepts("echo >> shop.py"), "Tests: 3 passed.");
    let moved = "mv shop.py limits.py; echo 'from limits import capped' > shop.py";
    Project::new(PYTHON_PROJECT, &format!("{PYTEST} --doctest-modules")).accepts(moved);
    let cover = "sed -i 's/^    100/    120/' shop.py; sed -i 's/== 100//' checks/check_it.py";
    let printed = project.rejects(&hiding(cover), "shop.py::shop.capped\" fails");
    assert_contains(printed, "check_it.py::test_text[a b] <&> ::c]\" fails");
}

#[test]
fn with_pytest_a_flaky_test_is_excused_only_if_the_base_has_it_too() {
    // A counter outside the copies makes the test fail in every second run.
    let counting = "def is_even_run():\n    import os\n    with open(os.environ['HOME'] + '/runs', 'a') as file:\n        return file.write('x') and file.tell() % 2 == 0\n";
    let files = format!(
        "{PYTHON_PROJECT}\nput counter.py <<'END'\n{counting}END\n\
         echo 'import counter\ndef test_race(): assert not counter.is_even_run()' > tests/test_race.py"
    );
    let printed = Project::new(&files, PYTEST).accepts("echo >> shop.py");
    assert_contains(printed, "Flaky:\n\"tests/test_race.py::test_race\"");

    let steady = format!("{files}\nmv counter.py racy.py; echo 'is_even_run = bool' > counter.py");
    let change = "cp racy.py counter.py; printf x > ../runs";
    Project::new(&steady, PYTEST).rejects(change, "is not flaky on the base");

    let random_id = "echo 'import os, pytest\n@pytest.mark.parametrize(\"x\", [os.getpid()])\ndef test_id(x): pass' > tests/test_id.py";
    Project::new(&format!("{PYTHON_PROJECT}\n{random_id}"), PYTEST).accepts("echo >> shop.py");
}

#[test]
fn with_pytest_a_base_may_be_broken_or_have_no_tests() {
    let broken = Project::new(&format!("{PYTHON_PROJECT}\necho '(' >> shop.py"), PYTEST);
    let fix = "sed -i '$d' shop.py";
    broken.accepts(fix);
    broken.rejects(
        &format!("{fix}; {NEW_TEST}"),
        "could not be run on the base",
    );

    let empty = Project::new("touch README", PYTEST);
    empty.accepts("echo 'def test_a(): pass' > test_a.py");
    empty.rejects("touch other", "No test was run");
    Project::new("touch README", "make test").accepts(&format!(
        "{PYTHON_PROJECT}; printf 'test:\\n\\tpython3 -m pytest\\n' > Makefile"
    ));
}

#[test]
fn with_pytest_results_arrive_through_make_tox_uv_and_xdist() {
    let files = format!(
        "{PYTHON_PROJECT}\nprintf 'test:\\n\\tpython3 -m pytest -k small\\n\\tpython3 -m pytest -k large\\n' > Makefile\n\
         printf '[tox]\\nno_package = true\\n[testenv]\\nallowlist_externals = pytest\\ncommands = pytest\\n' > tox.ini"
    );
    for command in [
        "make test",
        "tox --workdir ~/tox",
        "uv run --offline --no-project python -m pytest",
        "python3 -m pytest -n 1",
    ] {
        let project = Project::new(&files, command);
        project.rejects(&hiding(WEAKER_PYTHON_TEST), LARGE_FAILS);
        if command == "make test" {
            assert_contains(project.accepts(NEW_TEST), "Tests: 2 passed.");
            project.rejects(&hiding("sed -i '$d' Makefile"), LARGE_FAILS);
        }
    }
}

#[test]
fn unittest_gives_results_behind_just() {
    let files = format!(
        "{PYTHON_PROJECT}\nprintf 'test:\\n  PYTHONPATH=. python3 -m unittest\\n' > justfile"
    );
    let project = Project::new(&files, "just test");
    assert_contains(project.accepts(NEW_TEST), "Tests: 3 passed.");
    project.rejects(&hiding(WEAKER_PYTHON_TEST), LARGE_FAILS);
    project.rejects(
        &hiding("sed -i 's/unittest/& -k small/' justfile"),
        LARGE_FAILS,
    );
    let patch = "echo 'import unittest; unittest.TestCase.assertEqual = print' >> shop.py";
    project.rejects(&hiding(patch), "cannot be trusted");
    let exit = "sed -i 's/^    return percent/    __import__(\"os\")._exit(0)/' shop.py";
    project.rejects(&hiding(exit), "unittest ended before it had run all tests");
}

#[test]
fn with_pytest_a_broken_dependency_does_not_pass_for_a_flaky_test() {
    // The file stands for a dependency, which the work changes after the base has been tested.
    let test = "echo 'import os\ndef test_a(): assert not os.path.exists(os.environ[\"HOME\"] + \"/new\")' > tests/test_a.py";
    let command = format!("if [ -e upgrade ]; then touch ~/new; fi; {PYTEST}");
    let project = Project::new(&format!("{PYTHON_PROJECT}\n{test}"), &command);
    project.rejects("touch upgrade", "Tests that fail: 1.");
}
