//! Asks the user's Python environments how they import the project.
//!
//! An environment inside the project is copied with it, and the copy's paths are rewritten. One
//! outside the project, such as Conda's, is not copied. Its editable installs are therefore put on
//! `PYTHONPATH`, which takes precedence and is rewritten for each copy.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The usual names of a project's virtual environment.
pub const VENV_NAMES: [&str; 2] = [".venv", "venv"];
const PROJECT_FILES: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];
/// Prints the environment's prefix, and then each directory that packages are imported from.
const LIST_IMPORT_PATHS: &str = "\
import os, sys
finders = [module for name, module in sys.modules.items() if name.startswith('__editable__')]
packages = [path for finder in finders for path in getattr(finder, 'MAPPING', {}).values()]
for path in [sys.prefix, *filter(None, sys.path), *map(os.path.dirname, packages)]:
    print(os.path.realpath(path))
";

pub struct PythonEnvironment {
    /// The environment's root directory.
    prefix: PathBuf,
    /// The project's directories that the environment imports from, through editable installs.
    pub project_directories: Vec<PathBuf>,
    /// The directories that the environment installs packages into.
    pub site_directories: Vec<PathBuf>,
}

impl PythonEnvironment {
    /// Asks a Python interpreter about its environment. Returns `None` if it cannot be run.
    pub fn inspect(python: &Path, project: &Path) -> Option<Self> {
        let mut command = Command::new(python);
        command
            .args(["-B", "-c", LIST_IMPORT_PATHS])
            .current_dir(project)
            .env_remove("PYTHONPATH");
        let output = command.stdin(Stdio::null()).output().ok()?;
        let output = String::from_utf8_lossy(&output.stdout);
        let mut paths = output.lines().map(PathBuf::from);
        let prefix = paths.next()?;
        let (site_directories, mut project_directories): (Vec<_>, Vec<_>) = paths
            .partition(|path| path.ends_with("site-packages") || path.ends_with("dist-packages"));
        let is_in_project = prefix.starts_with(project);
        project_directories.retain(|path| {
            path.starts_with(project) && !(is_in_project && path.starts_with(&prefix))
        });
        Some(Self {
            prefix,
            project_directories,
            site_directories,
        })
    }

    /// Finds the environments outside the project that a run may use: that of `python3`, and any
    /// that the project links to.
    pub fn find_outside(project: &Path) -> Vec<Self> {
        let is_activated = ["VIRTUAL_ENV", "CONDA_PREFIX"].map(std::env::var_os) != [None, None];
        let is_python_project = PROJECT_FILES.iter().any(|file| project.join(file).exists());
        let links = VENV_NAMES
            .iter()
            .map(|name| project.join(name))
            .filter(|path| path.is_symlink());
        links
            .map(|link| link.join("bin/python"))
            .chain((is_activated || is_python_project).then(|| "python3".into()))
            .filter_map(|python| Self::inspect(&python, project))
            .filter(|environment| !environment.prefix.starts_with(project))
            .collect()
    }
}
