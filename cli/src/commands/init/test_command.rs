//! Guesses the command that runs a project's tests from the project's files.

use std::path::{Path, PathBuf};

use serde_json::Value;
use zeroshot_test_gate::mentions_known_runner;

use super::project::ProjectFiles;
use crate::local::python::{PythonEnvironment, VENV_NAMES};

const PYTEST: &str = "python3 -m pytest";
const CMAKE: &str = "cmake -S . -B build && cmake --build build && ctest --test-dir build";

/// Each row has files, a pattern that one of them must match, and the test command of such a
/// project. The first row that matches wins.
const TEST_COMMANDS: [(&str, &str, &str); 19] = [
    (
        "GNUmakefile makefile Makefile",
        r"^test *:([^=]|$)",
        "make test",
    ),
    ("justfile Justfile", "^test:", "just test"),
    ("Cargo.toml", "", "cargo test --workspace"),
    ("go.mod", "", "go test ./..."),
    ("package.json", "", "npm test"),
    ("uv.lock", r#"name = "pytest""#, "uv run pytest"),
    ("poetry.lock", r#"name = "pytest""#, "poetry run pytest"),
    (
        "pytest.ini conftest.py tests/conftest.py test/conftest.py",
        "",
        PYTEST,
    ),
    (
        "pyproject.toml setup.cfg setup.py tox.ini",
        "pytest",
        PYTEST,
    ),
    (super::python::REQUIREMENTS_FILES, "pytest", PYTEST),
    ("gradlew", "", "./gradlew test"),
    ("pom.xml", "", "mvn --batch-mode test"),
    ("mix.exs", "", "mix test"),
    (".rspec", "", "bundle exec rspec"),
    ("Rakefile", r"TestTask|task :test\b", "rake test"),
    ("Package.swift", "", "swift test"),
    ("CMakeLists.txt", r"enable_testing|include\(CTest\)", CMAKE),
    (
        "GNUmakefile makefile Makefile",
        r"^check *:([^=]|$)",
        "make check",
    ),
    ("manage.py", "django", "python3 manage.py test"),
];
/// The lock files that replace `npm test` with the command of another package manager.
const NODE_LOCK_FILES: [(&str, &str); 3] = [
    ("pnpm-lock.yaml", "pnpm test"),
    ("yarn.lock", "yarn test"),
    ("bun.lock", "bun run test"),
];

/// Programs that start other commands, and the files that have those.
const TASK_RUNNERS: [(&[&str], &[&str]); 3] = [
    (&["make"], &["GNUmakefile", "makefile", "Makefile"]),
    (&["just"], &["justfile", "Justfile"]),
    (
        &["tox"],
        &["tox.ini", "tox.toml", "pyproject.toml", "setup.cfg"],
    ),
];

pub fn detect(project: &ProjectFiles) -> Option<String> {
    let command = find_command(project)?;
    // uv and Poetry install the project themselves, so only a bare `python3` needs adapting.
    Some(match command.strip_prefix("python3 ") {
        Some(arguments) => python_command(&project.root, arguments),
        None => command.into(),
    })
}

/// Returns true if the command starts a runner whose results the test gate can read, directly or
/// through the project's task runners.
pub fn has_known_runner(project: &ProjectFiles, command: &str) -> bool {
    let mut text = command.to_owned();
    let uses = |text: &str, programs: &[&str]| {
        text.split_whitespace().any(|word| programs.contains(&word))
    };
    for (programs, files) in TASK_RUNNERS {
        if uses(&text, programs) {
            let contents = files.iter().filter_map(|file| project.text(file));
            text.extend(contents.map(|content| format!("\n{content}")));
        }
    }
    if uses(&text, &["npm", "pnpm", "yarn"]) {
        let package = project.text("package.json").unwrap_or_default();
        let package: Value = serde_json::from_str(&package).unwrap_or_default();
        let scripts = package["scripts"].as_object().into_iter().flatten();
        let scripts = scripts.filter(|(name, _)| name.contains("test"));
        text.extend(scripts.filter_map(|(_, script)| Some(format!("\n{}", script.as_str()?))));
    }
    mentions_known_runner(&text)
}

fn find_command(project: &ProjectFiles) -> Option<&'static str> {
    for (files, pattern, command) in TEST_COMMANDS {
        if !files
            .split_whitespace()
            .any(|file| project.find(file, pattern).is_some())
        {
            continue;
        }
        match command {
            "npm test" if !has_test_script(&project.text("package.json")?) => {}
            "npm test" => {
                let lock_file = NODE_LOCK_FILES.iter().find(|(file, _)| project.has(file));
                return Some(lock_file.map_or(command, |(_, command)| command));
            }
            "rake test" if project.has("Gemfile") => return Some("bundle exec rake test"),
            _ => return Some(command),
        }
    }
    // pytest also runs the tests that were written for `unittest`.
    let mut names = [".", "tests", "test"]
        .into_iter()
        .flat_map(|directory| project.names_in(directory));
    names
        .any(|name| name.starts_with("test_") && name.ends_with(".py"))
        .then_some(PYTEST)
}

/// Returns true if a `package.json` has a test script other than the placeholder of `npm init`.
fn has_test_script(package_json: &str) -> bool {
    let package: Value = serde_json::from_str(package_json).unwrap_or_default();
    let script = package["scripts"]["test"].as_str();
    script.is_some_and(|script| !script.contains("no test specified"))
}

/// Builds a Python command that uses the project's virtual environment, if it has one. The
/// project's sources are put on `PYTHONPATH` unless the environment already imports them.
fn python_command(root: &Path, arguments: &str) -> String {
    let venv_python = VENV_NAMES
        .iter()
        .map(|name| format!("{name}/bin/python"))
        .find(|python| root.join(python).exists());
    let program = match &venv_python {
        Some(python) => root.join(python),
        None => PathBuf::from("python3"),
    };
    let python = venv_python.as_deref().unwrap_or("python3");
    let imports_project = PythonEnvironment::inspect(&program, root)
        .is_some_and(|environment| !environment.project_directories.is_empty());
    if imports_project {
        return format!("{python} {arguments}");
    }
    let sources = if root.join("src").is_dir() {
        "src"
    } else {
        "."
    };
    // The test gate reaches unittest through this variable.
    let inherited = if arguments.contains("pytest") {
        ""
    } else {
        ":$PYTHONPATH"
    };
    format!("PYTHONPATH={sources}{inherited} {python} {arguments}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command_for(files: &[(&str, &str)]) -> Option<&'static str> {
        let (_directory, project) = ProjectFiles::with(files);
        find_command(&project)
    }

    #[test]
    fn a_makefile_wins_only_if_it_has_a_test_target() {
        let with_makefile = |text| command_for(&[("Makefile", text), ("go.mod", "")]);
        assert_eq!(with_makefile("test:\n"), Some("make test"));
        assert_eq!(with_makefile("pretest:\n"), Some("go test ./..."));
    }

    #[test]
    fn the_usual_places_of_a_test_setup_are_found() {
        for (file, text, expected) in [
            ("setup.cfg", "[tool:pytest]\n", Some(PYTEST)),
            ("requirements-dev.txt", "pytest==8\r\n", Some(PYTEST)),
            ("tests/test_a.py", "", Some(PYTEST)),
            ("Rakefile", "Rake::TestTask.new", Some("rake test")),
            ("GNUmakefile", "\u{feff}test : all\r\n", Some("make test")),
            ("Makefile", "check:\r\n", Some("make check")),
            ("Makefile", "test := a\n", None),
            ("CMakeLists.txt", "enable_testing()", Some(CMAKE)),
        ] {
            assert_eq!(command_for(&[(file, text)]), expected, "{file}");
        }
    }

    #[test]
    fn a_node_project_needs_a_real_test_script_and_uses_its_own_package_manager() {
        let placeholder = r#"{"scripts": {"test": "echo no test specified"}}"#;
        assert_eq!(command_for(&[("package.json", placeholder)]), None);
        let real = r#"{"scripts": {"test": "jest"}}"#;
        assert_eq!(
            command_for(&[("package.json", real), ("yarn.lock", "")]),
            Some("yarn test")
        );
    }
}
