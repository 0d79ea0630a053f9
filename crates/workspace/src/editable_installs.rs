//! Repairs a Python environment of the user's into which a node has installed the project.
//!
//! `pip install -e .` records the directory in which it runs. For a node that is a workspace or a
//! copy which goes with the run, and the user's own imports would then fail.

use std::fs;
use std::path::{Path, PathBuf};

use regex::{NoExpand, Regex};
use walkdir::WalkDir;

use crate::relocation::may_hold_paths;
use zeroshot_error::{Context, Error, Result};

/// Points the installs in `site_folders` that lead into `run_folder` at `project` instead.
pub fn point_back(
    site_directories: &[PathBuf],
    run_directory: &Path,
    project: &Path,
) -> Result<()> {
    let run_directory = regex::escape(&run_directory.to_string_lossy());
    let copies = Regex::new(&format!("{run_directory}/(workspace|copies/[^/]+/files)"))
        .map_err(Error::permanent)?;
    let project = project.to_string_lossy();
    for site_directory in site_directories {
        let entries = WalkDir::new(site_directory)
            .min_depth(1)
            .max_depth(2)
            .into_iter();
        let entries = entries.filter_entry(|entry| {
            entry.file_type().is_file()
                || entry
                    .path()
                    .extension()
                    .is_some_and(|end| end == "dist-info")
        });
        for entry in entries
            .flatten()
            .filter(|entry| may_hold_paths(entry.path(), false))
        {
            let text = fs::read_to_string(entry.path()).unwrap_or_default();
            if copies.is_match(&text) {
                fs::write(
                    entry.path(),
                    &*copies.replace_all(&text, NoExpand(&project)),
                )
                .with_context(|| format!("cannot repair {}", entry.path().display()))?;
            }
        }
    }
    Ok(())
}
