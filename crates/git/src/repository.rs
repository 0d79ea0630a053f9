//! A run's own repository: its snapshots, the directories checked out from them, and what it
//! pushes.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use parking_lot::Mutex;
use zeroshot_error::Result;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::{Address, Source};

use crate::command::Git;
use crate::config::DiffMode;
use crate::layout::{
    alternates, borrowed_stores, create_repository, remove_partial_objects, set_ref,
};
use crate::{FileSettings, Refs, lfs};

pub(crate) const EMPTY_TREE: &str = "4b825dc642cb6eb9a060e54bf8d69288fbee4904";
pub(crate) const AUTHOR_NAME: &str = "Zeroshot";
pub(crate) const AUTHOR_EMAIL: &str = "zeroshot@localhost";
/// The file with the address that a workspace knows as `origin`.
const ORIGIN_URL: &str = "origin-url";

pub struct Repository {
    pub directory: PathBuf,
    /// The source, and the mirror or the user's clone that holds it.
    pub source: Option<(Source, PathBuf)>,
    /// Only a local run has these.
    pub user_settings: Option<FileSettings>,
    /// Whether the run's steps work in the user's own directory.
    pub is_in_users_directory: bool,
    /// Whether files in Git LFS are checked out as pointers.
    pub skips_lfs_content: bool,
    pub(crate) is_submodule: bool,
    /// A later commit of the source's branch, once one has been merged in.
    moved_base: Mutex<Option<ObjectId>>,
}

impl Repository {
    pub fn new(directory: PathBuf, source: Option<(Source, PathBuf)>) -> Self {
        Self {
            directory,
            source,
            user_settings: None,
            is_in_users_directory: false,
            skips_lfs_content: false,
            is_submodule: false,
            moved_base: Mutex::default(),
        }
    }

    /// Returns the commit that the work is compared with, or the empty tree if there is no source.
    pub fn base(&self) -> ObjectId {
        let first = self
            .source
            .as_ref()
            .map(|(source, _)| source.revision.clone());
        self.moved_base
            .lock()
            .clone()
            .or(first)
            .unwrap_or(ObjectId::known(EMPTY_TREE))
    }

    pub fn move_base(&self, base: Option<ObjectId>) {
        *self.moved_base.lock() = base;
    }

    /// Creates the repository, with the source's objects and `refs`.
    pub fn create(&self, refs: &Refs) -> Result<()> {
        let Some((source, clone)) = &self.source else {
            return self.borrow(&[], refs, None);
        };
        let stores = [clone.join("objects")];
        self.borrow(&stores, refs, source.address().ok().as_ref())?;
        Ok(set_ref(
            &self.directory,
            "refs/heads/main",
            &source.revision,
        )?)
    }

    /// Creates or updates the repository, so that it reads the objects in `stores`.
    pub(crate) fn borrow(
        &self,
        stores: &[PathBuf],
        refs: &Refs,
        origin: Option<&Address>,
    ) -> Result<()> {
        create_repository(&self.directory, stores)?;
        self.write_config(&self.directory, &lfs::config(self))?;
        // One NUL byte would otherwise hide a file's lines from a size limit.
        self.write_attributes(&self.directory, DiffMode::AsText)?;
        self.copy_shallow_list(&self.directory)?;
        refs.write(&self.directory)?;
        if let Some(origin) = origin {
            fs::write(self.directory.join(ORIGIN_URL), origin.to_string())?;
        }
        Ok(())
    }

    pub(crate) fn origin_url(&self) -> Option<String> {
        fs::read_to_string(self.directory.join(ORIGIN_URL)).ok()
    }

    /// Returns the repository's own object store, and then those that it borrows.
    pub(crate) fn object_stores(&self) -> Vec<PathBuf> {
        let mut stores = vec![self.directory.join("objects")];
        stores.extend(alternates(&self.directory));
        stores
    }

    /// Returns the directories that Git reads when it runs in a workspace or one of its submodules.
    pub fn shared_directories(&self) -> Vec<PathBuf> {
        let mut directories = borrowed_stores(&self.directory);
        directories.push(self.directory.join("objects"));
        let lfs_stores = Vec::from_iter(directories.iter().map(|store| lfs::store_beside(store)));
        directories.extend(lfs_stores.into_iter().filter(|store| store.is_dir()));
        // Two submodules may have the same mirror.
        directories.sort();
        directories.dedup();
        directories
    }

    /// Returns true if the objects come from a clone that leaves old ones to be fetched on demand.
    pub(crate) fn is_partial_clone(&self) -> bool {
        let stores = alternates(&self.directory);
        let packs = stores
            .iter()
            .flat_map(|store| store.join("pack").read_dir());
        let mut files = packs.flatten().flatten();
        files.any(|file| file.path().extension() == Some("promisor".as_ref()))
    }

    /// Writes a pack of the objects that `new` has and `known` lacks. Returns the pack's id and
    /// file.
    pub async fn pack(
        &self,
        new: &[&ObjectId],
        known: &[&ObjectId],
        directory: &Path,
    ) -> Result<(ObjectId, PathBuf)> {
        write_pack(Git::new(&self.directory), new, known, directory).await
    }

    /// Returns the path at which `index_pack` expects a pack.
    pub fn pack_file(&self, pack: &ObjectId) -> PathBuf {
        self.directory
            .join(format!("objects/pack/pack-{pack}.pack"))
    }

    pub async fn index_pack(&self, pack: &ObjectId) -> Result<()> {
        let file = self.pack_file(pack);
        fs::set_permissions(&file, fs::Permissions::from_mode(0o644))?;
        Git::new(&self.directory)
            .run(&["index-pack", &file.display().to_string()])
            .await
            .map(drop)
    }

    /// Returns true if the history comes from a user's shallow clone, and so is cut off.
    pub fn is_shallow(&self) -> bool {
        self.directory.join("shallow").exists()
    }

    /// Copies the list of commits at which a user's shallow clone ends, if there is one.
    pub(crate) fn copy_shallow_list(&self, to: &Path) -> io::Result<()> {
        let stores = alternates(&self.directory);
        let mut lists = stores.iter().map(|store| store.with_file_name("shallow"));
        match lists.find(|list| list.exists()) {
            Some(list) => fs::copy(list, to.join("shallow")).map(drop),
            None => Ok(()),
        }
    }

    /// Gives a snapshot a ref under `refs/checkpoints/`.
    pub fn set_checkpoint_ref(&self, name: &str, tree: &ObjectId) -> Result<()> {
        Ok(set_ref(
            &self.directory,
            &format!("refs/checkpoints/{name}"),
            tree,
        )?)
    }

    /// Removes the partial objects and packs that a failed command has left.
    pub fn remove_partial_objects(&self) {
        remove_partial_objects(&self.directory);
    }

    pub async fn tree_of(&self, commit: &ObjectId) -> Result<ObjectId> {
        Git::new(&self.directory)
            .object_id(&["rev-parse", &format!("{commit}^{{tree}}")])
            .await
    }
}

pub(crate) async fn write_pack(
    git: Git,
    new: &[&ObjectId],
    known: &[&ObjectId],
    directory: &Path,
) -> Result<(ObjectId, PathBuf)> {
    let revisions: String = new
        .iter()
        .map(|new| format!("{new}\n"))
        .chain(known.iter().map(|known| format!("^{known}\n")))
        .collect();
    let base = directory.join("new").display().to_string();
    let pack = [
        "pack-objects",
        "--quiet",
        "--revs",
        "--window=0",
        "--",
        &base,
    ];
    // The pack need not be synced, because the database keeps a durable copy.
    let id = git
        .setting("core.fsync=none")
        .input(revisions.into_bytes())
        .object_id(&pack)
        .await?;
    Ok((id.clone(), format!("{base}-{id}.pack").into()))
}
