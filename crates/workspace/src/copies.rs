//! Creates and retires disposable copies of a tree. A retired copy is kept for a while, so that the
//! next copy can reuse its ignored files.
//!
//! ```text
//! NAME/files/   the tree, checked out afresh each time
//! NAME/index    the engine's Git index of that tree
//! spare/        retired copies
//! ```

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use ignore::gitignore::Gitignore;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use zeroshot_error::Result;
use zeroshot_git::{PathList, Repository};
use zeroshot_host::directories;
use zeroshot_protocol::ids::ObjectId;

use crate::file_copy::{CopyRequest, IgnoredFilesCopy};
use crate::ignored::Withheld;
use crate::relocation::Relocation;

const MAX_REUSABLE_COPIES: usize = 8;
const FILES: &str = "files";

/// A directory of named copies.
pub struct Copies {
    directory: PathBuf,
    /// The user id that is to own the copied files, or `None` for this process's user.
    owner: Option<u32>,
    in_use: Mutex<HashMap<String, IgnoredFilesCopy>>,
    reusable: Mutex<Vec<IgnoredFilesCopy>>,
}

/// The directory whose ignored files a copy gets.
pub struct CopySource<'a> {
    pub directory: &'a Path,
    pub index: &'a Path,
    /// The protected paths, if the copy is for a linter. A linter gets only whole ignored
    /// directories that are not protected, because an ignored settings file could disable it.
    pub protected: Option<&'a Gitignore>,
    pub withheld: Withheld,
    /// The source's paths, which are rewritten to the copy's path in the copied files. This is
    /// empty if the copy is mounted at the source's path.
    pub paths_to_relocate: Vec<PathBuf>,
}

impl<'a> CopySource<'a> {
    /// Returns a source that provides all of its ignored files, and has only one path.
    pub fn new(directory: &'a Path, index: &'a Path) -> Self {
        Self {
            directory,
            index,
            protected: None,
            withheld: Withheld::default(),
            paths_to_relocate: vec![directory.into()],
        }
    }

    /// Returns the paths that `copy`, a checkout of the tree, lacks: ignored files, and the user's
    /// edits in submodules.
    async fn paths_to_copy(&self, repository: &Repository, copy: &Path) -> Result<Vec<PathBuf>> {
        let mut paths = repository.ignored(self.directory, self.index).await?;
        if let Some(protected) = self.protected {
            paths.retain(|path| {
                let metadata = self.directory.join(path).symlink_metadata();
                let is_directory = metadata.is_ok_and(|metadata| metadata.is_dir());
                let matched = protected.matched_path_or_any_parents(path, true);
                is_directory && !matched.is_ignore()
            });
            return Ok(paths);
        }
        let copy = Dir::open_ambient_dir(copy, ambient_authority())?;
        for edit in PathList::SubmoduleEdits.read(self.index)? {
            // The checkout has the committed version, unless the file is new.
            let _ = copy.remove_file(&edit).or_else(|_| copy.remove_dir(&edit));
            paths.push(edit);
        }
        Ok(paths)
    }
}

impl Copies {
    pub fn new(directory: PathBuf, owner: Option<u32>) -> Self {
        Self {
            directory,
            owner,
            in_use: Mutex::default(),
            reusable: Mutex::default(),
        }
    }

    /// Returns the path of a file or directory that lies beside a copy, and is removed with it.
    pub fn sibling_path(&self, name: &str, entry: &str) -> PathBuf {
        self.directory.join(name).join(entry)
    }

    /// Returns the directory that holds a copy's files.
    pub fn files(&self, name: &str) -> PathBuf {
        self.sibling_path(name, FILES)
    }

    pub fn index(&self, name: &str) -> PathBuf {
        self.sibling_path(name, "index")
    }

    /// Checks out `tree` as the copy `name`, and adds the ignored files of `source`. Returns the
    /// ignored paths that were too large to copy. Cancelling leaves the copy incomplete.
    pub async fn create(
        &self,
        name: &str,
        repository: &Repository,
        tree: &ObjectId,
        source: Option<CopySource<'_>>,
        cancel: &CancellationToken,
    ) -> Result<Vec<PathBuf>> {
        let files = self.files(name);
        let index = self.index(name);
        directories::remove(self.directory.join(name)).await?;
        let check_out = async {
            repository.check_out(tree, &files, &index).await?;
            match &source {
                Some(source) => source.paths_to_copy(repository, &files).await,
                None => Ok(Vec::new()),
            }
        };
        let Some(paths) = cancel.run_until_cancelled(check_out).await.transpose()? else {
            return Ok(Vec::new());
        };
        directories::chown_recursive(files.clone(), self.owner).await?;
        let Some(source) = source.filter(|_| !paths.is_empty()) else {
            return Ok(Vec::new());
        };
        let mut copy = self
            .copy_ignored_files(source, paths, &files, cancel)
            .await?;
        let too_large = std::mem::take(&mut copy.too_large);
        self.in_use.lock().insert(name.into(), copy);
        Ok(too_large)
    }

    async fn copy_ignored_files(
        &self,
        source: CopySource<'_>,
        paths: Vec<PathBuf>,
        destination: &Path,
        cancel: &CancellationToken,
    ) -> Result<IgnoredFilesCopy> {
        let reusable = self.reusable.lock().pop();
        let leftover = reusable
            .as_ref()
            .and_then(|copy| Some(copy.directory.parent()?.to_owned()));
        let relocation = if source.paths_to_relocate.is_empty() {
            None
        } else {
            Some(Relocation::new(&source.paths_to_relocate, destination)?)
        };
        let request = |from: &Path, paths| CopyRequest {
            relocation: relocation.clone(),
            owner: self.owner,
            cancel: cancel.clone(),
            ..CopyRequest::new(from, destination, paths)
        };

        // A withheld file is replaced by the version from before an agent changed it, if any.
        let wanted: HashSet<_> = paths.iter().map(PathBuf::as_path).collect();
        let mut replaced = source.withheld.files;
        replaced.retain(|file| file.ancestors().any(|path| wanted.contains(path)));
        let originals_request =
            (!replaced.is_empty()).then(|| request(&source.withheld.originals, replaced));
        let main_request = CopyRequest {
            withheld: source.withheld.paths,
            reusable,
            ..request(source.directory, paths)
        };
        let copy = zeroshot_host::run_blocking(|| {
            let copy = IgnoredFilesCopy::create(main_request)?;
            if let Some(request) = originals_request {
                IgnoredFilesCopy::create(request)?;
            }
            Ok(copy)
        })
        .await?;
        if let Some(leftover) = leftover {
            // Anything that cannot be removed now is removed later, with the run's directory.
            let _ = directories::remove(leftover).await;
        }
        Ok(copy)
    }

    /// Keeps later copies from getting any file of this one.
    pub fn prevent_reuse(&self, name: &str) {
        self.in_use.lock().remove(name);
    }

    /// Moves a copy aside, which frees its name at once. No process may be running in the copy.
    /// Returns the directory that the caller must remove, unless the copy is kept for reuse.
    pub fn retire(&self, name: &str) -> Option<PathBuf> {
        let copy = self.in_use.lock().remove(name);
        let directory = self.directory.join(name);
        if !directory.exists() {
            return None;
        }
        directories::create_private(&self.retired_directory()).ok()?;
        let unique_name = uuid::Uuid::new_v4().to_string();
        let retired = self.retired_directory().join(unique_name);
        std::fs::rename(directory, &retired).ok()?;
        let mut reusable = self.reusable.lock();
        match copy {
            Some(mut copy) if !copy.is_empty() && reusable.len() < MAX_REUSABLE_COPIES => {
                copy.directory = retired.join(FILES);
                reusable.push(copy);
                None
            }
            _ => Some(retired),
        }
    }

    /// Returns the directory of retired copies. Those from before a restart cannot be reused,
    /// because their files' fingerprints are kept only in memory.
    pub fn retired_directory(&self) -> PathBuf {
        self.directory.join("spare")
    }
}
