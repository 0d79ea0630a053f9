//! A snapshot in the making, with an index and an object store of its own.
//!
//! A new file may hold a secret, and the run's repository outlasts the run. So nothing enters the
//! repository until the snapshot is complete and has been searched, whatever fails on the way.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use zeroshot_protocol::ids::ObjectId;

use super::Repository;
use super::command::{Git, copy_index, create_repository};
use super::repository::write_pack;

pub struct Quarantine<'a> {
    pub repository: &'a Repository,
    /// The folder that is being recorded.
    pub folder: &'a Path,
    /// The folder's lasting index, which only `accept` changes.
    pub index: &'a Path,
    scratch: TempDir,
}

impl<'a> Quarantine<'a> {
    pub fn new(
        repository: &'a Repository,
        folder: &'a Path,
        index: &'a Path,
    ) -> anyhow::Result<Self> {
        // If the server is killed, what is left beside the index goes with the workspace.
        let scratch = tempfile::tempdir_in(index.parent().unwrap_or(index))?;
        create_repository(
            scratch.path(),
            "main",
            &[&repository.folder.join("objects")],
        )?;
        let quarantine = Self {
            repository,
            folder,
            index,
            scratch,
        };
        if index.exists() {
            copy_index(index, &quarantine.draft_index())?;
        }
        Ok(quarantine)
    }

    pub fn git(&self) -> Git {
        Git::new(&self.repository.folder)
            .env("GIT_OBJECT_DIRECTORY", self.scratch.path().join("objects"))
            .work_tree(self.folder, &self.draft_index())
    }

    /// Moves the objects of `tree` that `earlier` lacks into the repository, and returns their pack.
    pub async fn accept(
        self,
        tree: &ObjectId,
        earlier: &ObjectId,
    ) -> anyhow::Result<Option<ObjectId>> {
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
