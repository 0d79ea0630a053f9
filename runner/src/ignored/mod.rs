//! Tracks which of a workspace's ignored files an agent wrote.
//!
//! Ignored files are not delivered. A check that could use one which an agent wrote would pass
//! work that is broken everywhere else, so such files are withheld from checks. Dependencies and
//! caches are exempt, because they can be installed again from the delivered files.

mod dependencies;
mod scan;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Context;
use ignore::gitignore::Gitignore;
use serde::{Deserialize, Serialize};
use zeroshot_protocol::json;

pub use self::dependencies::NAMES as DEPENDENCY_NAMES;
use self::scan::Fingerprint;
pub use self::scan::Scan;
use crate::folders;
use crate::replica::{Order, Replica};

/// A copy of each small file is saved, so that checks still get a file such as `.env` as it was
/// before an agent changed it. Files nearer to the root come first.
const MAX_ORIGINALS: usize = 1000;
const MAX_ORIGINAL_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Author {
    Agent,
    /// The user, a hook or a script step.
    Trusted,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Entry(Author, Fingerprint);

type Record = BTreeMap<PathBuf, Entry>;

/// Its methods block. It holds no state but its files, so a restart loses nothing.
#[derive(Clone)]
pub struct IgnoredFiles {
    pub workspace: PathBuf,
    /// The file that lists the ignored files and their authors.
    pub record: PathBuf,
    /// The folder with the saved copies.
    pub originals: PathBuf,
    /// The plan's `keepIgnored`.
    pub keep: Gitignore,
}

/// The ignored paths that a check does not get from the workspace.
#[derive(Default)]
pub struct Withheld {
    /// Files and folders. A folder is still made if the check gets anything in it.
    pub paths: HashSet<PathBuf>,
    pub files: Vec<PathBuf>,
    /// A folder with earlier versions of some of the files, which the check gets instead.
    pub originals: PathBuf,
}

impl IgnoredFiles {
    /// Credits `author` with every change since the last update. The first update trusts all that
    /// it finds. `ignored` is Git's list of ignored paths. Returns the files that are newly withheld.
    pub fn update(&self, ignored: &[PathBuf], author: Author) -> anyhow::Result<Vec<PathBuf>> {
        let stored = self.read()?;
        let author = if stored.is_some() { author } else { Author::Trusted };
        let earlier = |path: &Path| stored.as_ref()?.get(path).copied();
        let mut record = Record::new();
        let mut newly_withheld = Vec::new();
        for (path, found) in Scan::of(&self.workspace, ignored, &self.keep).entries {
            let unchanged = earlier(&path).filter(|Entry(_, known)| *known == found);
            if unchanged.is_none() && found != Fingerprint::Folder {
                let was_withheld = matches!(earlier(&path), Some(Entry(Author::Agent, _)));
                match author {
                    Author::Trusted => self.forget_original(&path),
                    Author::Agent if !was_withheld => newly_withheld.push(path.clone()),
                    Author::Agent => {}
                }
            }
            record.insert(path, unchanged.unwrap_or(Entry(author, found)));
        }
        self.save_originals(&record).context("cannot save copies of the ignored files")?;
        if stored.as_ref() != Some(&record) {
            self.write(record).context("cannot record the ignored files")?;
        }
        Ok(lone_files_first(newly_withheld))
    }

    pub fn withheld(&self) -> anyhow::Result<Withheld> {
        let mut record = self.read()?.unwrap_or_default();
        record.retain(|_, Entry(author, _)| *author == Author::Agent);
        let files = record.iter().filter(|(_, Entry(_, found))| *found != Fingerprint::Folder);
        Ok(Withheld {
            files: lone_files_first(files.map(|(path, _)| path.clone()).collect()),
            paths: record.into_keys().collect(),
            originals: self.originals.clone(),
        })
    }

    fn forget_original(&self, path: &Path) {
        // Most files have none.
        let _ = fs::remove_file(self.originals.join(path));
    }

    fn save_originals(&self, record: &Record) -> anyhow::Result<()> {
        let small_files = record.iter().filter(|(_, entry)| {
            matches!(entry, Entry(Author::Trusted, Fingerprint::File { bytes, .. }) if *bytes <= MAX_ORIGINAL_BYTES)
        });
        let mut paths: Vec<_> = small_files.map(|(path, _)| path.clone()).collect();
        paths.sort_by_cached_key(|path| path.components().count());
        paths.truncate(MAX_ORIGINALS);
        folders::create_private(&self.originals)?;
        Replica::make(Order::new(&self.workspace, &self.originals, paths)).map(drop)
    }

    fn read(&self) -> anyhow::Result<Option<Record>> {
        let bytes = match fs::read(&self.record) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        let entries: Vec<(OsString, Entry)> = serde_json::from_slice(&bytes)
            .with_context(|| format!("{} is damaged; delete it", self.record.display()))?;
        Ok(Some(entries.into_iter().map(|(path, entry)| (path.into(), entry)).collect()))
    }

    fn write(&self, record: Record) -> std::io::Result<()> {
        // JSON takes an `OsString`, and no path that is not UTF-8.
        let entries = record.into_iter().map(|(path, entry)| (path.into_os_string(), entry));
        let draft = self.record.with_extension("draft");
        fs::write(&draft, json::to_string(&Vec::from_iter(entries)))?;
        fs::File::open(&draft)?.sync_data()?;
        fs::rename(draft, &self.record)
    }
}

/// Messages name only the first files, and a folder of build output must not hide a source file.
fn lone_files_first(mut files: Vec<PathBuf>) -> Vec<PathBuf> {
    let top_of = |file: &Path| file.iter().next().map(OsString::from);
    let mut counts = HashMap::<_, usize>::new();
    for file in &files {
        *counts.entry(top_of(file)).or_default() += 1;
    }
    files.sort_by_cached_key(|file| counts.get(&top_of(file)).copied());
    files
}
