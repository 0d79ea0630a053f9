//! Holds an unfinished snapshot in a temporary index and object store.
//!
//! A new file may hold a secret, and the run's repository outlasts the run. So nothing enters the
//! repository until the snapshot is complete and has been searched, whatever fails on the way.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use zeroshot_error::Result;
use zeroshot_protocol::ids::ObjectId;

use crate::Repository;
use crate::command::Git;
use crate::layout::{copy_index, create_repository};
use crate::repository::write_pack;

pub struct Quarantine<'a> {
    pub repository: &'a Repository,
    /// The directory that is being recorded.
    pub directory: &'a Path,
    /// The directory's permanent index, which only `accept` changes.
    pub index: &'a Path,
    scratch: TempDir,
}

impl<'a> Quarantine<'a> {
    pub fn new(repository: &'a Repository, directory: &'a Path, index: &'a Path) -> Result<Self> {
        // If the server is killed, what is left beside the index is removed with the workspace.
        let scratch = tempfile::tempdir_in(index.parent().unwrap_or(index))?;
        create_repository(
            scratch.path(),
            "main",
            &[repository.directory.join("objects")],
        )?;
        let quarantine = Self {
            repository,
            directory,
            index,
            scratch,
        };
        if index.exists() {
            copy_index(index, &quarantine.draft_index())?;
        }
        Ok(quarantine)
    }

    pub fn git(&self) -> Git {
        Git::new(&self.repository.directory)
            .env("GIT_OBJECT_DIRECTORY", self.scratch.path().join("objects"))
            .work_tree(self.directory, &self.draft_index())
    }

    /// Moves the objects of `tree` that `earlier` lacks into the repository, and returns their
    /// pack.
    pub async fn accept(self, tree: &ObjectId, earlier: &ObjectId) -> Result<Option<ObjectId>> {
        let mut pack = None;
        if tree != earlier {
            let (id, file) =
                write_pack(self.git(), &[tree], &[earlier], self.scratch.path()).await?;
            let destination = self.repository.pack_file(&id);
            // Git finds a pack by its `.idx`, so that is moved last.
            for extension in ["pack", "idx"] {
                fs::rename(
                    file.with_extension(extension),
                    destination.with_extension(extension),
                )?;
            }
            pack = Some(id);
        }
        fs::rename(self.draft_index(), self.index)?;
        Ok(pack)
    }

    fn draft_index(&self) -> PathBuf {
        self.scratch.path().join("index")
    }
}
