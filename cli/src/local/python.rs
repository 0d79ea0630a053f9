//! Finds the project's folders that the user's Python imports through an editable install.
//!
//! An environment inside the project is copied with it, and the copy's paths are rewritten. One
//! outside it, such as Conda's, is not. Its editable installs are therefore put on `PYTHONPATH`,
//! which comes first and is rewritten for each copy.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const PROJECT_FILES: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];
/// Prints the environment's folder, and then each folder that packages are imported from.
const LIST_IMPORT_PATHS: &str = "\
import os, sys
finders = [module for name, module in sys.modules.items() if name.startswith('__editable__')]
packages = [path for finder in finders for path in getattr(finder, 'MAPPING', {}).values()]
for path in [sys.prefix, *filter(None, sys.path), *map(os.path.dirname, packages)]:
    print(os.path.realpath(path))
";

/// Returns a value for `PYTHONPATH`, if the project needs one.
pub fn editable_paths(project: &Path) -> Option<String> {
    let has_environment = ["VIRTUAL_ENV", "CONDA_PREFIX"].map(std::env::var_os) != [None, None];
    if !has_environment && !PROJECT_FILES.iter().any(|file| project.join(file).exists()) {
        return None;
    }
    let (environment, folders) = project_imports(project, Path::new("python3"))?;
    if environment.starts_with(project) || folders.is_empty() {
        return None;
    }
    std::env::join_paths(folders).ok()?.into_string().ok()
}

/// Whether the environment of `python` has the project installed as editable.
pub fn imports_project(project: &Path, python: &Path) -> bool {
    project_imports(project, python).is_some_and(|(_, folders)| !folders.is_empty())
}

/// Returns the environment's own folder, and the project's folders that it imports from.
fn project_imports(project: &Path, python: &Path) -> Option<(PathBuf, Vec<PathBuf>)> {
    let mut command = Command::new(python);
    command.args(["-B", "-c", LIST_IMPORT_PATHS]).current_dir(project).env_remove("PYTHONPATH");
    let output = command.stdin(Stdio::null()).output().ok()?;
    let output = String::from_utf8_lossy(&output.stdout);
    let mut paths = output.lines().map(PathBuf::from);
    let environment = paths.next()?;
    let is_own = |path: &PathBuf| {
        let is_in_environment = environment.starts_with(project) && path.starts_with(&environment);
        path.starts_with(project) && !is_in_environment
    };
    let folders = paths.filter(is_own).collect();
    Some((environment, folders))
}
