//! The toolchain of a Python project, with uv, Poetry or pip.

use serde_json::Value;

use super::project::ProjectFiles;
use super::toolchain::{Toolchain, install_unless, quoted};
use crate::local::python::VENV_NAMES;

pub const REQUIREMENTS_FILES: &str = "requirements.txt requirements-test.txt requirements-dev.txt
    requirements_test.txt requirements_dev.txt test-requirements.txt dev-requirements.txt
    requirements/test.txt requirements/tests.txt requirements/dev.txt tests/requirements.txt";
/// The usual names of the dependencies that tests need, the most specific first.
const TEST_GROUPS: [&str; 4] = ["test", "tests", "testing", "dev"];
/// The minor version of Python 3 in the default run image.
const DEFAULT_MINOR_VERSION: u32 = 11;
const PIP_INSTALL: &str = "-m pip install --quiet --disable-pip-version-check";

pub fn toolchain(project: &ProjectFiles, test: &str) -> Toolchain {
    let pyproject = project.toml("pyproject.toml");
    let mut toolchain = Toolchain {
        image: version(project).map(|version| format!("python:{version}")),
        ..Toolchain::default()
    };
    if toolchain.image.is_none() {
        let packages = "build-essential python3-dev python3-pip python3-venv";
        toolchain
            .setup
            .push(install_unless("python3 -m pip --version", packages));
    }
    let install_tool =
        |name| format!("command -v {name} || python3 {PIP_INSTALL} --break-system-packages {name}");
    let extra = test_extra(project, &pyproject);
    if project.has("uv.lock") {
        let extra = extra.map_or(String::new(), |name| format!(" --extra {name}"));
        toolchain.setup.push(install_tool("uv"));
        toolchain.startup.push(format!("uv sync --frozen{extra}"));
        toolchain.caches.push("UV_CACHE_DIR");
    } else if project.has("poetry.lock") {
        toolchain.setup.push(install_tool("poetry"));
        toolchain
            .startup
            .push("poetry install --no-interaction".into());
        toolchain.caches.push("POETRY_CACHE_DIR");
    } else {
        install_with_pip(&mut toolchain, project, &pyproject, test);
    }
    toolchain
}

fn version(project: &ProjectFiles) -> Option<String> {
    project.version(&[".python-version"], "python").or_else(|| {
        let minor = project.find(
            "pyproject.toml",
            r#"^requires-python\s*=\s*["'][>~=]=\s*3\.(\d+)"#,
        )?;
        (minor.parse::<u32>().ok()? > DEFAULT_MINOR_VERSION).then(|| format!("3.{minor}"))
    })
}

/// Installs for the interpreter that the test command uses, so that it works here and in containers.
fn install_with_pip(
    toolchain: &mut Toolchain,
    project: &ProjectFiles,
    pyproject: &Value,
    test: &str,
) {
    let is_used = |name: &&str| {
        test.split(' ')
            .any(|word| word.starts_with(&format!("{name}/bin/")))
    };
    let pip = match VENV_NAMES.into_iter().find(is_used) {
        Some(venv) => {
            toolchain
                .startup
                .push(format!("test -d {venv} || python3 -m venv {venv}"));
            toolchain
                .startup
                .push(format!("echo '*' >{venv}/.gitignore"));
            format!("{venv}/bin/python {PIP_INSTALL}")
        }
        None => {
            toolchain.caches.push("PYTHONUSERBASE");
            format!("python3 {PIP_INSTALL} --user --break-system-packages")
        }
    };
    let is_package = project.has("setup.py")
        || pyproject["project"].is_object()
        || pyproject["build-system"].is_object();
    let mut arguments = Vec::new();
    if is_package {
        arguments.extend(
            build_requirements(pyproject)
                .iter()
                .map(|name| quoted(name)),
        );
    }
    let files = REQUIREMENTS_FILES
        .split_whitespace()
        .filter(|file| project.has(file));
    arguments.extend(files.map(|file| format!("-r {file}")));
    let group = TEST_GROUPS
        .iter()
        .find_map(|name| pyproject["dependency-groups"][name].as_array());
    arguments.extend(
        group
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .map(quoted),
    );
    if test.contains("pytest") && !arguments.iter().any(|argument| argument == "pytest") {
        arguments.push("pytest".into());
    }
    if !arguments.is_empty() {
        toolchain
            .startup
            .push(format!("{pip} {}", arguments.join(" ")));
    }
    if is_package {
        // An isolated build would download its tools every time.
        let extra =
            test_extra(project, pyproject).map_or(String::new(), |name| format!("[{name}]"));
        toolchain.startup.push(format!(
            "{pip} --no-build-isolation --use-pep517 --editable '.{extra}'"
        ));
        if !project.is_ignored("a.egg-info/PKG-INFO") {
            toolchain
                .startup
                .push("git clean -dfq '*.egg-info/*'".into());
        }
    }
}

/// Returns what an editable install needs, including what a backend asks for only while it builds.
fn build_requirements(pyproject: &Value) -> Vec<&str> {
    let build_system = &pyproject["build-system"];
    let declared = build_system["requires"].as_array().into_iter().flatten();
    let mut requirements = Vec::from_iter(declared.filter_map(Value::as_str));
    let backend = build_system["build-backend"]
        .as_str()
        .unwrap_or("setuptools");
    if backend.starts_with("setuptools") {
        requirements.extend(["setuptools>=64", "wheel"]);
    } else if backend.starts_with("hatchling") {
        requirements.push("editables");
    }
    requirements
}

fn test_extra(project: &ProjectFiles, pyproject: &Value) -> Option<&'static str> {
    TEST_GROUPS.into_iter().find(|name| {
        pyproject["project"]["optional-dependencies"][name].is_array()
            || project
                .find("setup.cfg", &format!(r"(?s)extras_require\].*^{name}\s*="))
                .is_some()
            || project
                .find("setup.py", &format!(r#"["']{name}["']\s*:"#))
                .is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PYPROJECT: &str = "[project]\nrequires-python = \">=3.12\"\n\
        [project.optional-dependencies]\ntests = [\"pytest\"]\n\
        [build-system]\nrequires = [\"hatchling>=1\"]\nbuild-backend = \"hatchling.build\"\n";

    #[test]
    fn pip_installs_for_the_interpreter_that_the_gate_uses() {
        let (_directory, project) = ProjectFiles::with(&[("pyproject.toml", PYPROJECT)]);
        let bare = toolchain(&project, "python3 -m pytest");
        assert_eq!(bare.image.as_deref(), Some("python:3.12"));
        assert_eq!(bare.caches, ["PYTHONUSERBASE"]);
        assert!(bare.startup[0].ends_with("'hatchling>=1' editables pytest"));
        assert!(bare.startup[1].ends_with("--editable '.[tests]'"));

        let in_venv = toolchain(&project, "PYTHONPATH=. .venv/bin/python -m pytest");
        assert_eq!(in_venv.startup[0], "test -d .venv || python3 -m venv .venv");
        assert!(in_venv.startup[2].starts_with(".venv/bin/python -m pip"));
    }

    #[test]
    fn a_lock_file_chooses_its_own_installer() {
        let (_directory, project) =
            ProjectFiles::with(&[("pyproject.toml", PYPROJECT), ("uv.lock", "")]);
        let startup = toolchain(&project, "uv run pytest").startup;
        assert_eq!(startup, ["uv sync --frozen --extra tests"]);
    }
}
