//! Tracks which of a workspace's ignored files an agent wrote.
//!
//! Ignored files are not delivered. A check that could use one which an agent wrote would pass
//! work that is broken everywhere else, so such files are withheld from checks. Dependencies and
//! caches are exempt, because they can be installed again from the delivered files.

mod digest;
mod scan;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use ignore::gitignore::Gitignore;
use serde::{Deserialize, Serialize};
use zeroshot_error::{Context, Error, Result};
use zeroshot_host::directories;
use zeroshot_protocol::json;

use self::digest::TextDigest;
use self::scan::Fingerprint;
pub use self::scan::Scan;
use crate::file_copy::{CopyRequest, IgnoredFilesCopy};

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
struct Entry {
    author: Author,
    fingerprint: Fingerprint,
    /// The digest of the text, if this is a text file that an agent wrote.
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<TextDigest>,
}

/// JSON has no form for a path that is not UTF-8, so such a path is stored as bytes.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredPath {
    Text(String),
    Bytes(OsString),
}

type Record = BTreeMap<PathBuf, Entry>;

/// The record of who wrote each ignored file of a workspace. All of its state is on disk, so a
/// restart loses nothing. Its methods block.
#[derive(Clone)]
pub struct IgnoredFiles {
    pub workspace: PathBuf,
    /// The file that lists the ignored files and their authors.
    pub record: PathBuf,
    /// The directory with the saved copies of trusted files.
    pub originals: PathBuf,
    /// The plan's `keepIgnored`.
    pub keep: Gitignore,
}

/// The ignored paths that a check does not get from the workspace.
#[derive(Default)]
pub struct Withheld {
    /// The withheld files and directories. A directory is still made if anything in it is copied.
    pub paths: HashSet<PathBuf>,
    /// The files among `paths`, in the order in which messages list them.
    pub files: Vec<PathBuf>,
    /// A directory with earlier versions of some of the files, which the check gets instead.
    pub originals: PathBuf,
}

impl IgnoredFiles {
    /// Attributes every change since the last update to `author`, and returns the files that are
    /// newly withheld. The first update trusts every file.
    ///
    /// `ignored` is Git's list of ignored paths.
    pub fn update(&self, ignored: &[PathBuf], author: Author) -> Result<Vec<PathBuf>> {
        let stored = self.read()?;
        let author = if stored.is_some() {
            author
        } else {
            Author::Trusted
        };
        let root = Dir::open_ambient_dir(&self.workspace, ambient_authority())?;
        let mut record = Record::new();
        let mut newly_withheld = Vec::new();
        for (path, fingerprint) in Scan::of(&self.workspace, ignored, &self.keep).entries {
            let earlier = stored
                .as_ref()
                .and_then(|stored| stored.get(&path))
                .copied();
            let entry = match earlier {
                Some(earlier) if earlier.fingerprint == fingerprint => earlier,
                _ if fingerprint == Fingerprint::Directory => Entry {
                    author,
                    fingerprint,
                    text: None,
                },
                _ => {
                    let entry = changed_entry(&root, &path, fingerprint, earlier, author);
                    if entry.author == Author::Trusted {
                        self.remove_original(&path);
                    } else if earlier.is_none_or(|earlier| earlier.author == Author::Trusted) {
                        newly_withheld.push(path.clone());
                    }
                    entry
                }
            };
            record.insert(path, entry);
        }
        self.save_originals(&record)
            .context("cannot save copies of the ignored files")?;
        if stored.as_ref() != Some(&record) {
            self.write(record)
                .context("cannot record the ignored files")?;
        }
        Ok(sort_for_display(newly_withheld))
    }

    pub fn withheld(&self) -> Result<Withheld> {
        let mut record = self.read()?.unwrap_or_default();
        record.retain(|_, entry| entry.author == Author::Agent);
        let files = record
            .iter()
            .filter(|(_, entry)| entry.fingerprint != Fingerprint::Directory);
        Ok(Withheld {
            files: sort_for_display(files.map(|(path, _)| path.clone()).collect()),
            paths: record.into_keys().collect(),
            originals: self.originals.clone(),
        })
    }

    fn remove_original(&self, path: &Path) {
        // Most files have no saved copy.
        let _ = fs::remove_file(self.originals.join(path));
    }

    fn save_originals(&self, record: &Record) -> Result<()> {
        let small_files = record.iter().filter(|(_, entry)| match entry.fingerprint {
            Fingerprint::File { bytes, .. } => {
                entry.author == Author::Trusted && bytes <= MAX_ORIGINAL_BYTES
            }
            Fingerprint::Directory => false,
        });
        let mut paths: Vec<_> = small_files.map(|(path, _)| path.clone()).collect();
        paths.sort_by_cached_key(|path| path.components().count());
        paths.truncate(MAX_ORIGINALS);
        directories::create_private(&self.originals)?;
        IgnoredFilesCopy::create(CopyRequest::new(&self.workspace, &self.originals, paths))?;
        Ok(())
    }

    fn read(&self) -> Result<Option<Record>> {
        let bytes = match fs::read(&self.record) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        let entries: Vec<(StoredPath, Entry)> = serde_json::from_slice(&bytes)
            .map_err(Error::permanent)
            .with_context(|| format!("{} is damaged; delete it", self.record.display()))?;
        let entries = entries.into_iter().map(|(path, entry)| match path {
            StoredPath::Text(path) => (path.into(), entry),
            StoredPath::Bytes(path) => (path.into(), entry),
        });
        Ok(Some(entries.collect()))
    }

    fn write(&self, record: Record) -> std::io::Result<()> {
        let entries = record.into_iter().map(|(path, entry)| {
            let text = path.into_os_string().into_string();
            (text.map_or_else(StoredPath::Bytes, StoredPath::Text), entry)
        });
        let temporary = self.record.with_extension("draft");
        fs::write(&temporary, json::to_string(&Vec::from_iter(entries)))?;
        fs::File::open(&temporary)?.sync_data()?;
        fs::rename(temporary, &self.record)
    }
}

/// Returns the entry for a file that `author` has written. An agent's file stays the agent's when a
/// formatter rewrites it, as `cargo fmt` does with an ignored module.
fn changed_entry(
    root: &Dir,
    path: &Path,
    fingerprint: Fingerprint,
    earlier: Option<Entry>,
    author: Author,
) -> Entry {
    let agents_text = earlier.and_then(|earlier| earlier.text);
    if author == Author::Agent || agents_text.is_some() {
        let text = TextDigest::of(root, path);
        let is_reformatted = text
            .zip(agents_text)
            .is_some_and(|(text, earlier)| text.is_reformatting_of(earlier));
        if author == Author::Agent || is_reformatted {
            return Entry {
                author: Author::Agent,
                fingerprint,
                text,
            };
        }
    }
    Entry {
        author,
        fingerprint,
        text: None,
    }
}

/// Sorts files by how many of them share their top-level directory, fewest first. Messages list
/// only the first files, and a directory of build output must not crowd out a source file.
fn sort_for_display(mut files: Vec<PathBuf>) -> Vec<PathBuf> {
    let top_directory = |file: &Path| file.iter().next().map(OsString::from);
    let mut counts = HashMap::<_, usize>::new();
    for file in &files {
        *counts.entry(top_directory(file)).or_default() += 1;
    }
    files.sort_by_cached_key(|file| counts.get(&top_directory(file)).copied());
    files
}
