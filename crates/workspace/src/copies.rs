//! Throw-away copies of a tree. The ignored files of one that is done with serve the next.
//!
//! ```text
//! NAME/files/   the tree, checked out afresh each time
//! NAME/index    the engine's index of it
//! ```

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use ignore::gitignore::Gitignore;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use zeroshot_error::Result;
use zeroshot_protocol::ids::ObjectId;

use crate::ignored::Withheld;
use crate::relocation::Relocation;
use crate::replica::{CopyRequest, IgnoredFilesCopy};
use zeroshot_git::Repository;
use zeroshot_host::directories;

const MAX_SPARES: usize = 8;
const FILES: &str = "files";

pub struct Copies {
    directory: PathBuf,
    owner: Option<u32>,
    in_use: Mutex<HashMap<String, IgnoredFilesCopy>>,
    spares: Mutex<Vec<IgnoredFilesCopy>>,
}

/// The directory whose ignored files a copy gets.
pub struct CopySource<'a> {
    pub directory: &'a Path,
    pub index: &'a Path,
    /// For a linter, which gets only whole directories, and none of these. An ignored file of settings
    /// would turn it off, unseen.
    pub protected: Option<&'a Gitignore>,
    pub withheld: Withheld,
    /// The paths that are rewritten to the copy's, unless it is mounted in the original's place.
    pub known_as: Vec<PathBuf>,
}

impl<'a> CopySource<'a> {
    /// With all of its ignored files, and known only by its own path.
    pub fn new(directory: &'a Path, index: &'a Path) -> Self {
        let known_as = vec![directory.into()];
        Self {
            directory,
            index,
            protected: None,
            withheld: Withheld::default(),
            known_as,
        }
    }

    async fn paths(&self, repository: &Repository) -> Result<Vec<PathBuf>> {
        let mut paths = repository.ignored(self.directory, self.index).await?;
        paths.extend(
            repository
                .submodule_files(self.directory, self.index)
                .await?,
        );
        if let Some(protected) = self.protected {
            paths.retain(|path| {
                self.directory
                    .join(path)
                    .symlink_metadata()
                    .is_ok_and(|found| found.is_dir())
                    && !protected
                        .matched_path_or_any_parents(path, true)
                        .is_ignore()
            });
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
            spares: Mutex::default(),
        }
    }

    /// A file or directory that goes when the copy does.
    pub fn beside(&self, name: &str, file: &str) -> PathBuf {
        self.directory.join(name).join(file)
    }

    pub fn files(&self, name: &str) -> PathBuf {
        self.beside(name, FILES)
    }

    pub fn index(&self, name: &str) -> PathBuf {
        self.beside(name, "index")
    }

    /// Returns the ignored paths that were too large to copy. A cancel leaves the copy incomplete.
    pub async fn create(
        &self,
        name: &str,
        repository: &Repository,
        tree: &ObjectId,
        original: Option<CopySource<'_>>,
        cancel: &CancellationToken,
    ) -> Result<Vec<PathBuf>> {
        let (files, index) = (self.files(name), self.index(name));
        directories::remove(self.directory.join(name)).await?;
        let ignored = async {
            repository.check_out(tree, &files, &index).await?;
            match &original {
                Some(original) => original.paths(repository).await,
                None => Ok(Vec::new()),
            }
        };
        let Some(paths) = cancel.run_until_cancelled(ignored).await.transpose()? else {
            return Ok(Vec::new());
        };
        directories::chown_recursive(files.clone(), self.owner).await?;
        let Some(original) = original.filter(|_| !paths.is_empty()) else {
            return Ok(Vec::new());
        };
        let spare = self.spares.lock().pop();
        let remains = spare
            .as_ref()
            .and_then(|spare| Some(spare.directory.parent()?.to_owned()));
        let relocation = (!original.known_as.is_empty())
            .then(|| Relocation::new(&original.known_as, &files))
            .transpose()?;
        let order = |from: &Path, paths| CopyRequest {
            relocation: relocation.clone(),
            owner: self.owner,
            cancel: cancel.clone(),
            ..CopyRequest::new(from, &files, paths)
        };
        let Withheld {
            paths: withheld,
            files: mut replaced,
            originals,
        } = original.withheld;
        let wanted: HashSet<_> = paths.iter().map(PathBuf::as_path).collect();
        replaced.retain(|file| file.ancestors().any(|path| wanted.contains(path)));
        let saved_files = (!replaced.is_empty()).then(|| order(&originals, replaced));
        let current_files = CopyRequest {
            withheld,
            spare,
            ..order(original.directory, paths)
        };
        let mut replica = zeroshot_host::run_blocking(|| {
            let replica = IgnoredFilesCopy::create(current_files)?;
            saved_files.map(IgnoredFilesCopy::create).transpose()?;
            Ok(replica)
        })
        .await?;
        if let Some(remains) = remains {
            // What cannot be removed now goes with the run's directory.
            let _ = directories::remove(remains).await;
        }
        let left_out = std::mem::take(&mut replica.left_out);
        self.in_use.lock().insert(name.into(), replica);
        Ok(left_out)
    }

    /// Frees the name at once, of a copy in which nothing runs. Returns what is left to remove.
    pub fn retire(&self, name: &str) -> Option<PathBuf> {
        let (replica, retired) = (self.in_use.lock().remove(name), self.directory.join(name));
        let spare = self
            .spare_directory()
            .join(uuid::Uuid::new_v4().to_string());
        retired
            .exists()
            .then(|| directories::create_private(&self.spare_directory()))?
            .ok()?;
        std::fs::rename(retired, &spare).ok()?;
        let mut spares = self.spares.lock();
        let Some(mut replica) =
            replica.filter(|replica| !replica.is_empty() && spares.len() < MAX_SPARES)
        else {
            return Some(spare);
        };
        replica.directory = spare.join(FILES);
        spares.push(replica);
        None
    }

    /// Those of an earlier server are of no use, since their stamps are not kept.
    pub fn spare_directory(&self) -> PathBuf {
        self.directory.join("spare")
    }
}
