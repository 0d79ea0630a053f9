//! Lists a workspace's ignored files one by one.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ignore::gitignore::Gitignore;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;
use zeroshot_host::dependencies::is_dependency_or_cache;

/// Metadata that changes when a file is written, but not when its owner or mode changes.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Fingerprint {
    #[serde(rename = "Folder")]
    Directory,
    File {
        inode: u64,
        bytes: u64,
        modified: (i64, i64),
    },
}

impl Fingerprint {
    fn of(metadata: &Metadata) -> Self {
        if metadata.is_dir() {
            return Self::Directory;
        }
        let modified = (metadata.mtime(), metadata.mtime_nsec());
        Self::File {
            inode: metadata.ino(),
            bytes: metadata.len(),
            modified,
        }
    }
}

#[derive(Default)]
pub struct Scan {
    /// Dependencies, caches and the paths in `keepIgnored`. The scan does not look inside these.
    pub kept: Vec<PathBuf>,
    /// Every other file and directory.
    pub entries: BTreeMap<PathBuf, Fingerprint>,
}

impl Scan {
    /// Scans the paths that Git lists as `ignored` in `root`, skipping what cannot be read.
    pub fn of(root: &Path, ignored: &[PathBuf], keep: &Gitignore) -> Self {
        let is_kept = |path: &Path, is_directory: bool| {
            keep.matched(path, is_directory).is_ignore()
                || is_dependency_or_cache(root, path, is_directory)
        };
        let mut scan = Self::default();
        for top in ignored {
            let mut parents = top
                .ancestors()
                .skip(1)
                .filter(|parent| *parent != Path::new(""));
            if parents.any(|parent| is_kept(parent, true)) {
                scan.kept.push(top.clone());
                continue;
            }
            let mut walk = WalkDir::new(root.join(top))
                .follow_root_links(false)
                .into_iter();
            while let Some(entry) = walk.next() {
                let Ok(entry) = entry else { continue };
                let Ok(path) = entry.path().strip_prefix(root) else {
                    continue;
                };
                let is_directory = entry.file_type().is_dir();
                if is_kept(path, is_directory) {
                    scan.kept.push(path.into());
                    if is_directory {
                        walk.skip_current_dir();
                    }
                } else if let Ok(metadata) = entry.metadata() {
                    scan.entries.insert(path.into(), Fingerprint::of(&metadata));
                }
            }
        }
        scan
    }

    /// Returns the kept paths and all other files, without the directories around them.
    pub fn into_paths(self) -> Vec<PathBuf> {
        let files = self
            .entries
            .into_iter()
            .filter(|(_, fingerprint)| *fingerprint != Fingerprint::Directory);
        files.map(|(path, _)| path).chain(self.kept).collect()
    }
}
