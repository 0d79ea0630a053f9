//! Keeps the ignored files and the tools that a `startup` hook has left, for later workspaces.
//!
//! ```text
//! KEY/entry.json   what the entry is; its modification time is the last use
//! KEY/sources.json the names of the tracked files that the hook saw
//! KEY/files/       the workspace's ignored files
//! KEY/tools/       $ZEROSHOT_TOOLS
//! ```
//!
//! Several processes may share the directory. An entry appears and disappears by a rename, and a
//! reader holds a shared lock on `entry.json`. Everything here blocks.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use walkdir::WalkDir;
use zeroshot_error::{Result, ensure};
use zeroshot_host::dependencies::is_dependency_or_cache;
use zeroshot_host::directories;
use zeroshot_protocol::cache::CacheEntry;
use zeroshot_protocol::json;
use zeroshot_protocol::source::Repository;
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;
use zeroshot_redact::SecretScanner;

use crate::file_copy::{CopyRequest, IgnoredFilesCopy};

const ENTRY_FILE: &str = "entry.json";
const SOURCES_FILE: &str = "sources.json";
const FILES: &str = "files";
const TOOLS: &str = "tools";
/// Marks an entry from whose files the hook cannot start. Such an entry has no files.
const UNUSABLE: &str = "unusable";
/// The hook may have failed for another reason, so its files are soon given another chance.
const UNUSABLE_AGE: Duration = Duration::from_secs(3600);
/// No copy takes this long, so an older directory with no entry is left over from a crash.
const LEFTOVER_AGE: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct PreparedCache {
    pub directory: PathBuf,
    pub max_bytes: u64,
}

/// Where a `startup` hook works.
#[derive(Clone)]
pub struct HookFiles {
    pub workspace: PathBuf,
    pub tools: PathBuf,
    /// The workspace's tracked files.
    pub sources: Vec<String>,
    /// Whether some ignored files are part of the run's change.
    pub delivers_ignored: bool,
}

/// A copy of what a hook has left, which is not an entry yet. It is removed when it is dropped.
pub struct Draft {
    directory: tempfile::TempDir,
    description: Description,
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub team: Name,
    pub repository: Option<Repository>,
    /// The workspace's ignored files and directories.
    pub paths: Vec<PathBuf>,
    /// The size on disk, which `PreparedCache::draft` fills in.
    pub bytes: u64,
}

impl PreparedCache {
    /// Returns true if there is an entry, even an unusable one.
    pub fn contains(&self, key: &str) -> bool {
        self.directory.join(key).exists()
    }

    /// Copies an entry into a fresh checkout. Returns false if there is no usable one.
    pub fn restore(
        &self,
        key: &str,
        to: &HookFiles,
        owner: Option<u32>,
        cancel: &CancellationToken,
    ) -> Result<bool> {
        let entry = self.directory.join(key);
        let Ok(file) = File::open(entry.join(ENTRY_FILE)) else {
            return Ok(false);
        };
        file.lock_shared()?;
        let Some(mut description) = read_description(&entry).filter(|_| is_usable(&entry)) else {
            return Ok(false);
        };
        file.set_modified(SystemTime::now())?;
        // Building again does not remove what was built from a deleted file, or under an older name.
        if to.delivers_ignored || lacks_a_source(&entry, to)? {
            description.paths.retain(|path| {
                let files = entry.join(FILES);
                path.starts_with(".git") || is_dependency(&files, &to.workspace, path)
            });
        }
        // The copy skips what exists, and a new tools directory has an empty `bin`.
        let _ = fs::remove_dir(to.tools.join("bin"));
        copy(
            &entry.join(FILES),
            &to.workspace,
            description.paths,
            owner,
            cancel,
        )?;
        let tools = entry.join(TOOLS);
        copy(&tools, &to.tools, names_in(&tools)?, owner, cancel)?;
        Ok(true)
    }

    /// Copies what a hook has left. Nothing may be writing to its directories.
    pub fn draft(
        &self,
        from: &HookFiles,
        mut description: Description,
        cancel: &CancellationToken,
    ) -> Result<Draft> {
        directories::create_private(&self.directory)?;
        let directory = tempfile::tempdir_in(&self.directory)?;
        let sources = [
            (&from.workspace, FILES, description.paths.clone()),
            (&from.tools, TOOLS, names_in(&from.tools)?),
        ];
        for (source, name, paths) in sources {
            let destination = directory.path().join(name);
            fs::create_dir(&destination)?;
            copy(source, &destination, paths, None, cancel)?;
        }
        let sources_file = directory.path().join(SOURCES_FILE);
        fs::write(sources_file, json::to_string(&from.sources))?;
        let entries = WalkDir::new(&directory).into_iter().flatten();
        description.bytes = entries
            .flat_map(|entry| entry.metadata())
            .map(|file| file.len())
            .sum();
        Ok(Draft {
            directory,
            description,
        })
    }

    /// Makes a draft an entry, and removes the least recently used ones that no longer fit.
    pub fn publish(&self, key: &str, draft: Draft) -> Result<()> {
        directories::create_private(&self.directory)?;
        let path = draft.directory.path();
        let description = serde_json::to_vec(&draft.description).map_err(io::Error::from)?;
        fs::write(path.join(ENTRY_FILE), description)?;
        // The rename fails if another run has just saved the same entry, which is as good.
        if let Err(error) = fs::rename(path, self.directory.join(key))
            && !self.contains(key)
        {
            return Err(error.into());
        }
        let mut total_bytes = 0;
        self.remove_where(|entry| {
            total_bytes += entry.bytes;
            total_bytes > self.max_bytes
        })?;
        Ok(())
    }

    /// Keeps an entry from being restored or saved again, until it expires.
    pub fn mark_unusable(&self, key: &str) -> Result<()> {
        let entry = self.directory.join(key);
        let Ok(file) = File::open(entry.join(ENTRY_FILE)) else {
            return Ok(());
        };
        file.lock()?;
        fs::write(entry.join(UNUSABLE), "")?;
        fs::remove_dir_all(entry.join(FILES)).or_else(ignore_missing)?;
        Ok(fs::remove_dir_all(entry.join(TOOLS)).or_else(ignore_missing)?)
    }

    /// Lists the entries, the most recently used first.
    pub fn list(&self) -> Vec<CacheEntry> {
        let names = names_in(&self.directory).unwrap_or_default();
        let mut entries =
            Vec::from_iter(names.iter().filter_map(|name| self.entry(name.to_str()?)));
        entries.sort_by_key(|entry| Reverse(entry.last_used_at));
        entries
    }

    /// Removes the entries that `is_unwanted` picks, in the order of `list`, and returns them.
    pub fn remove_where(
        &self,
        mut is_unwanted: impl FnMut(&CacheEntry) -> bool,
    ) -> Result<Vec<CacheEntry>> {
        let mut entries = self.list();
        entries.retain(|entry| is_unwanted(entry));
        for entry in &entries {
            self.remove(&entry.key).or_else(ignore_missing)?;
        }
        Ok(entries)
    }

    /// Removes the entries that nothing has used for `age`, and what a crash has left.
    pub fn expire(&self, age: Duration) -> Result<()> {
        self.remove_where(|entry| {
            let unused_for = Timestamp::now().since(entry.last_used_at);
            unused_for > age
                || unused_for > UNUSABLE_AGE && !is_usable(&self.directory.join(&entry.key))
        })?;
        for name in names_in(&self.directory).unwrap_or_default() {
            let path = self.directory.join(name);
            if !path.join(ENTRY_FILE).exists() && directories::is_older_than(&path, LEFTOVER_AGE) {
                fs::remove_dir_all(path).or_else(ignore_missing)?;
            }
        }
        Ok(())
    }

    fn remove(&self, key: &str) -> io::Result<()> {
        let entry = self.directory.join(key);
        let file = File::open(entry.join(ENTRY_FILE))?;
        file.lock()?;
        let removed = tempfile::tempdir_in(&self.directory)?;
        fs::rename(entry, removed.path().join(key))?;
        removed.close()
    }

    fn entry(&self, key: &str) -> Option<CacheEntry> {
        let directory = self.directory.join(key);
        let description = read_description(&directory)?;
        let used_at = directory
            .join(ENTRY_FILE)
            .metadata()
            .ok()?
            .modified()
            .ok()?;
        Some(CacheEntry {
            key: key.into(),
            team: description.team,
            repository: description.repository,
            bytes: if is_usable(&directory) {
                description.bytes
            } else {
                0
            },
            last_used_at: Timestamp(0).plus(used_at.duration_since(SystemTime::UNIX_EPOCH).ok()?),
        })
    }
}

impl Draft {
    pub fn bytes(&self) -> u64 {
        self.description.bytes
    }

    /// Returns the name of a file that holds one of the scanner's secrets, if any does.
    pub fn file_with_secret(&self, scanner: &SecretScanner) -> Result<Option<PathBuf>> {
        let mut buffer = vec![0; 256 << 10];
        for entry in WalkDir::new(&self.directory).min_depth(2) {
            let entry = entry.map_err(io::Error::from)?;
            let mut scan = scanner.start_file();
            if entry.file_type().is_file() {
                let mut file = File::open(entry.path())?;
                while let length @ 1.. = file.read(&mut buffer)? {
                    scan.feed(&buffer[..length]);
                }
            }
            if !scan.found.is_empty() {
                let depth = self.directory.path().iter().count() + 1;
                return Ok(Some(entry.path().iter().skip(depth).collect()));
            }
        }
        Ok(None)
    }

    /// Writes the draft to the disk, so that a power failure cannot leave an entry of empty files.
    pub fn sync(&self) -> Result<()> {
        Ok(zeroshot_host::platform::sync_file_system(&File::open(
            &self.directory,
        )?)?)
    }
}

fn copy(
    from: &Path,
    to: &Path,
    paths: Vec<PathBuf>,
    owner: Option<u32>,
    cancel: &CancellationToken,
) -> Result<()> {
    let copy = IgnoredFilesCopy::create(CopyRequest {
        owner,
        cancel: cancel.clone(),
        ..CopyRequest::new(from, to, paths)
    })?;
    ensure!(
        copy.too_large.is_empty(),
        "the files are over 10 GiB or a million in number"
    );
    ensure!(!cancel.is_cancelled(), "the copy was cancelled");
    Ok(())
}

fn lacks_a_source(entry: &Path, files: &HookFiles) -> Result<bool> {
    let saved = fs::read(entry.join(SOURCES_FILE))?;
    let saved: Vec<String> = serde_json::from_slice(&saved).map_err(io::Error::from)?;
    let present = HashSet::<&String>::from_iter(&files.sources);
    Ok(saved.iter().any(|name| !present.contains(name)))
}

/// A directory is known by a marker among its `saved` files, or by a manifest in the workspace.
fn is_dependency(saved: &Path, workspace: &Path, path: &Path) -> bool {
    let is_directory = saved.join(path).is_dir();
    [saved, workspace]
        .iter()
        .any(|root| is_dependency_or_cache(root, path, is_directory))
}

fn read_description(entry: &Path) -> Option<Description> {
    json::parse(&fs::read(entry.join(ENTRY_FILE)).ok()?).ok()
}

fn is_usable(entry: &Path) -> bool {
    !entry.join(UNUSABLE).exists()
}

fn names_in(directory: &Path) -> io::Result<Vec<PathBuf>> {
    directory
        .read_dir()?
        .map(|entry| Ok(entry?.file_name().into()))
        .collect()
}

/// Another process may have removed the same files.
fn ignore_missing(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::NotFound {
        Ok(())
    } else {
        Err(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn directories(root: &Path) -> HookFiles {
        let [workspace, tools] = ["workspace", "tools"].map(|name| root.join(name));
        fs::create_dir_all(&workspace).unwrap();
        fs::create_dir_all(tools.join("bin")).unwrap();
        HookFiles {
            workspace,
            tools,
            sources: Vec::new(),
            delivers_ignored: false,
        }
    }

    #[test]
    fn the_least_recently_used_entry_makes_room() {
        let root = tempfile::tempdir().unwrap();
        let cache = PreparedCache {
            directory: root.path().join("cache"),
            max_bytes: 2_500_000,
        };
        let cancel = CancellationToken::new();
        let source = directories(&root.path().join("source"));
        fs::write(source.tools.join("bin/tool"), "tool").unwrap();
        let save = |key, bytes| {
            fs::write(source.workspace.join("deps"), vec![0; bytes]).unwrap();
            let description = Description {
                team: Name::known("team"),
                repository: None,
                paths: vec!["deps".into()],
                bytes: 0,
            };
            cache.publish(key, cache.draft(&source, description, &cancel).unwrap())
        };
        for (key, age) in [("old", 20), ("new", 10)] {
            save(key, 1_000_000).unwrap();
            let file = File::open(cache.directory.join(key).join(ENTRY_FILE)).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(age))
                .unwrap();
        }

        let copy = directories(&root.path().join("copy"));
        assert!(cache.restore("old", &copy, None, &cancel).unwrap());
        assert_eq!(fs::read(copy.tools.join("bin/tool")).unwrap(), b"tool");
        assert_eq!(
            copy.workspace.join("deps").metadata().unwrap().len(),
            1_000_000
        );

        save("third", 1_000_000).unwrap();
        let mut kept = names_in(&cache.directory).unwrap();
        kept.sort();
        assert_eq!(kept, [Path::new("old"), Path::new("third")]);

        cache.mark_unusable("old").unwrap();
        assert!(cache.contains("old") && !cache.restore("old", &copy, None, &cancel).unwrap());
    }
}
