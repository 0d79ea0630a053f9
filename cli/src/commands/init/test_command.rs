//! Guesses the command that runs a project's tests from the project's files.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::files::BYTE_ORDER_MARK;
use crate::local::python::{PythonEnvironment, VENV_NAMES};

/// Each row has a file, a text that the file must contain, and the test command of such a project.
/// The first row that matches wins.
const TEST_COMMANDS: [(&str, &str, &str); 16] = [
    ("Makefile", "\ntest:", "make test"),
    ("justfile", "\ntest:", "just test"),
    ("Cargo.toml", "", "cargo test --workspace"),
    ("go.mod", "", "go test ./..."),
    ("package.json", "", "npm test"),
    ("uv.lock", "name = \"pytest\"", "uv run pytest"),
    ("poetry.lock", "name = \"pytest\"", "poetry run pytest"),
    ("pyproject.toml", "pytest", "python3 -m pytest"),
    ("pytest.ini", "", "python3 -m pytest"),
    ("conftest.py", "", "python3 -m pytest"),
    ("requirements.txt", "pytest", "python3 -m pytest"),
    ("gradlew", "", "./gradlew test"),
    ("pom.xml", "", "mvn --batch-mode test"),
    ("mix.exs", "", "mix test"),
    (".rspec", "", "bundle exec rspec"),
    ("Package.swift", "", "swift test"),
];
/// The lock files that replace `npm test` with the command of another package manager.
const NODE_LOCK_FILES: [(&str, &str); 3] = [
    ("pnpm-lock.yaml", "pnpm test"),
    ("yarn.lock", "yarn test"),
    ("bun.lock", "bun run test"),
];

pub fn detect(root: &Path) -> Option<String> {
    let command = find_command(root)?;
    // uv and Poetry install the project themselves, so only a bare `python3` needs adapting.
    Some(match command.strip_prefix("python3 ") {
        Some(arguments) => python_command(root, arguments),
        None => command.into(),
    })
}

fn find_command(root: &Path) -> Option<&'static str> {
    for (file, required_text, command) in TEST_COMMANDS {
        let Ok(bytes) = fs::read(root.join(file)) else {
            continue;
        };
        let text = String::from_utf8_lossy(&bytes);
        // The added newline lets a pattern such as "\ntest:" match on the first line.
        let text = format!("\n{}", text.trim_start_matches(BYTE_ORDER_MARK));
        if !text.contains(required_text) {
            continue;
        }
        if file != "package.json" {
            return Some(command);
        }
        if has_test_script(&text) {
            let lock_file = NODE_LOCK_FILES
                .iter()
                .find(|(file, _)| root.join(file).exists());
            return Some(lock_file.map_or(command, |(_, command)| command));
        }
    }
    None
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
    format!("PYTHONPATH={sources} {python} {arguments}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command_for(files: &[(&str, &str)]) -> Option<&'static str> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::write(root.path().join(name), text).unwrap();
        }
        find_command(root.path())
    }

    #[test]
    fn a_makefile_wins_only_if_it_has_a_test_target() {
        let with_makefile = |text| command_for(&[("Makefile", text), ("go.mod", "")]);
        assert_eq!(with_makefile("test:\n"), Some("make test"));
        assert_eq!(with_makefile("pretest:\n"), Some("go test ./..."));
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
