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
use crate::lfs::{self, Pointer};
use crate::repository::write_pack;

pub struct Quarantine<'a> {
    pub repository: &'a Repository,
    /// The directory that is being recorded.
    pub directory: &'a Path,
    /// The directory's permanent index, which only `accept` changes.
    pub index: &'a Path,
    scratch: TempDir,
}

/// What a snapshot has added to the repository.
#[derive(Default)]
pub struct NewObjects {
    pub pack: Option<ObjectId>,
    pub lfs_files: Vec<Pointer>,
}

impl<'a> Quarantine<'a> {
    pub fn new(repository: &'a Repository, directory: &'a Path, index: &'a Path) -> Result<Self> {
        // If the server is killed, what is left beside the index is removed with the workspace.
        let scratch = tempfile::tempdir_in(index.parent().unwrap_or(index))?;
        create_repository(scratch.path(), &[repository.directory.join("objects")])?;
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
            .env(lfs::STORE_VARIABLE, self.scratch.path())
            .work_tree(self.directory, &self.draft_index())
    }

    /// Returns the file in which the LFS filter has put new content, if it has.
    pub fn lfs_content(&self, oid: &str) -> PathBuf {
        lfs::content_file(&self.scratch.path().join("objects"), oid)
    }

    /// Moves the objects of `tree` that `earlier` lacks into the repository.
    pub async fn accept(self, tree: &ObjectId, earlier: &ObjectId) -> Result<NewObjects> {
        let mut new = NewObjects::default();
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
            new.pack = Some(id);
            new.lfs_files = self.accept_lfs_content(tree, earlier).await?;
        }
        fs::rename(self.draft_index(), self.index)?;
        Ok(new)
    }

    async fn accept_lfs_content(
        &self,
        tree: &ObjectId,
        earlier: &ObjectId,
    ) -> Result<Vec<Pointer>> {
        let repository = self.repository;
        // The repository has the content already if an earlier attempt could not be stored.
        if !self.scratch.path().join("lfs").exists() && !repository.has_own_lfs_store() {
            return Ok(Vec::new());
        }
        let mut pointers = repository.find_lfs_pointers(tree, earlier).await?;
        pointers.retain(|pointer| !repository.source_has_lfs_content(pointer));
        for pointer in &pointers {
            let content = self.lfs_content(&pointer.oid);
            if content.exists() {
                let destination = repository.own_lfs_content(pointer);
                fs::create_dir_all(destination.parent().unwrap_or(&destination))?;
                fs::rename(content, destination)?;
            }
        }
        pointers.retain(|pointer| repository.has_lfs_content(pointer));
        Ok(pointers)
    }

    fn draft_index(&self) -> PathBuf {
        self.scratch.path().join("index")
    }
}
