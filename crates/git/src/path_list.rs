//! Lists of paths that are kept in files beside a workspace's index.

use std::collections::HashSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::layout::copy_index;
use crate::lists::{nul_terminated_paths, paths};

#[derive(Clone, Copy)]
pub enum PathList {
    /// The user's ignored files. No snapshot has them, whatever a step does to `.gitignore`.
    UserIgnored,
    /// Those private files that `.gitignore` no longer covers.
    NoLongerIgnored,
    /// The files that were both tracked and ignored when the workspace was checked out.
    TrackedIgnored,
    /// The attribute files that the workspace had when it was checked out. The user's own are
    /// listed as `.git/info/attributes`.
    Attributes,
    /// The edits inside the submodules of the user's own directory, which checks get too.
    SubmoduleEdits,
}

impl PathList {
    /// Copies an index with all of its lists.
    pub fn copy_all(index: &Path, copy: &Path) -> io::Result<()> {
        use PathList::*;
        for list in [
            UserIgnored,
            NoLongerIgnored,
            TrackedIgnored,
            Attributes,
            SubmoduleEdits,
        ] {
            list.write(copy, list.read(index)?)?;
        }
        copy_index(index, copy)
    }

    pub fn file(self, index: &Path) -> PathBuf {
        index.with_extension(match self {
            Self::UserIgnored => "ignored",
            Self::NoLongerIgnored => "exposed",
            Self::TrackedIgnored => "tracked-ignored",
            Self::Attributes => "attributes",
            Self::SubmoduleEdits => "submodule-edits",
        })
    }

    pub fn read(self, index: &Path) -> io::Result<HashSet<PathBuf>> {
        read_paths(&self.file(index))
    }

    pub fn write(
        self,
        index: &Path,
        paths: impl IntoIterator<Item: AsRef<Path>>,
    ) -> io::Result<()> {
        fs::write(self.file(index), nul_terminated_paths(paths))
    }
}

/// Reads paths that each end with a NUL. A missing file is an empty list.
pub fn read_paths(file: &Path) -> io::Result<HashSet<PathBuf>> {
    match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(HashSet::new()),
        bytes => Ok(paths(&bytes?).map(Path::to_owned).collect()),
    }
}
