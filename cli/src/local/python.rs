//! Asks the user's Python environments how they import the project.
//!
//! An environment inside the project is copied with it, and the copy's paths are rewritten. One
//! outside it, such as Conda's, is not. Its editable installs are therefore put on `PYTHONPATH`,
//! which comes first and is rewritten for each copy.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The usual names of a project's virtual environment.
pub const ENVIRONMENTS: [&str; 2] = [".venv", "venv"];
const PROJECT_FILES: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];
/// Prints the environment's folder, and then each folder that packages are imported from.
const LIST_IMPORT_PATHS: &str = "\
import os, sys
finders = [module for name, module in sys.modules.items() if name.startswith('__editable__')]
packages = [path for finder in finders for path in getattr(finder, 'MAPPING', {}).values()]
for path in [sys.prefix, *filter(None, sys.path), *map(os.path.dirname, packages)]:
    print(os.path.realpath(path))
";

pub struct Environment {
    folder: PathBuf,
    /// The folders of the project that it imports from, through editable installs.
    pub project_folders: Vec<PathBuf>,
    /// The folders that it installs packages into.
    pub site_folders: Vec<PathBuf>,
}

impl Environment {
    /// Returns `None` if that program cannot be run.
    pub fn of(python: &Path, project: &Path) -> Option<Self> {
        let mut command = Command::new(python);
        command
            .args(["-B", "-c", LIST_IMPORT_PATHS])
            .current_dir(project)
            .env_remove("PYTHONPATH");
        let output = command.stdin(Stdio::null()).output().ok()?;
        let output = String::from_utf8_lossy(&output.stdout);
        let mut paths = output.lines().map(PathBuf::from);
        let folder = paths.next()?;
        let (site_folders, mut project_folders): (Vec<_>, Vec<_>) = paths
            .partition(|path| path.ends_with("site-packages") || path.ends_with("dist-packages"));
        let is_in_project = folder.starts_with(project);
        project_folders.retain(|path| {
            path.starts_with(project) && !(is_in_project && path.starts_with(&folder))
        });
        Some(Self {
            folder,
            project_folders,
            site_folders,
        })
    }

    /// Finds the environments outside the project that a run may use: that of `python3`, and any
    /// that the project links to.
    pub fn outside(project: &Path) -> Vec<Self> {
        let is_activated = ["VIRTUAL_ENV", "CONDA_PREFIX"].map(std::env::var_os) != [None, None];
        let is_python = PROJECT_FILES.iter().any(|file| project.join(file).exists());
        let links = ENVIRONMENTS
            .iter()
            .map(|name| project.join(name))
            .filter(|it| it.is_symlink());
        links
            .map(|link| link.join("bin/python"))
            .chain((is_activated || is_python).then(|| "python3".into()))
            .filter_map(|python| Self::of(&python, project))
            .filter(|environment| !environment.folder.starts_with(project))
            .collect()
    }
}
