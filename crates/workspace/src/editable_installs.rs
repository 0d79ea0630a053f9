//! Repairs the user's Python environment after a node has installed the project into it.
//!
//! `pip install -e .` records the directory in which it runs. For a node, that is a workspace or a
//! copy that is removed with the run, after which the user's own imports would fail.

use std::fs;
use std::path::{Path, PathBuf};

use regex::{NoExpand, Regex};
use walkdir::{DirEntry, WalkDir};
use zeroshot_error::{Context, Error, Result};

use crate::relocation::may_hold_paths;

/// Finds the editable installs in `site_directories` that point into `run_directory`, and points
/// them at `project` instead.
pub fn repair(site_directories: &[PathBuf], run_directory: &Path, project: &Path) -> Result<()> {
    let run_directory = regex::escape(&run_directory.to_string_lossy());
    let run_paths = Regex::new(&format!("{run_directory}/(workspace|copies/[^/]+/files)"))
        .map_err(Error::permanent)?;
    let project = project.to_string_lossy();
    for site_directory in site_directories {
        let walk = WalkDir::new(site_directory).min_depth(1).max_depth(2);
        let entries = walk.into_iter().filter_entry(is_file_or_dist_info);
        for entry in entries.flatten() {
            let path = entry.path();
            if !may_hold_paths(path, false) {
                continue;
            }
            let text = fs::read_to_string(path).unwrap_or_default();
            if run_paths.is_match(&text) {
                let repaired = run_paths.replace_all(&text, NoExpand(&project));
                fs::write(path, &*repaired)
                    .with_context(|| format!("cannot repair {}", path.display()))?;
            }
        }
    }
    Ok(())
}

fn is_file_or_dist_info(entry: &DirEntry) -> bool {
    entry.file_type().is_file() || entry.path().extension() == Some("dist-info".as_ref())
}
