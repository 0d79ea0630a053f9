//! Keeps large files in Git LFS, using the `git-lfs` program.
//!
//! A tree holds only a pointer to such a file. The content lies in an LFS store beside one of the
//! repository's object stores: what was fetched is in the mirror's, and what a step wrote is in the
//! run's own.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use zeroshot_error::Result;
use zeroshot_protocol::ids::ObjectId;

use crate::command::Git;
use crate::config::quoted;
use crate::layout::alternates;
pub use crate::lfs_transfer::fetch;
use crate::lfs_transfer::transfer;
use crate::lists::nul_terminated_paths;
use crate::{Remote, Repository};

pub(crate) const FILTER: &str = "lfs";
pub(crate) const MAX_POINTER_BYTES: u64 = 1024;
/// How many objects one `git lfs push` names, so that its arguments fit on a command line.
const UPLOAD_BATCH_SIZE: usize = 500;

/// The settings for an agent's own Git. The filter is optional, since an image may lack `git-lfs`.
pub(crate) const WORKSPACE_CONFIG: &str =
    "[filter \"lfs\"]\nclean = git-lfs clean -- %f\nsmudge = git-lfs smudge -- %f\n";

/// Names the repository whose LFS store receives new content, if that is not Git's own.
pub(crate) const STORE_VARIABLE: &str = "ZEROSHOT_LFS_REPOSITORY";

static IS_INSTALLED: LazyLock<bool> = LazyLock::new(|| which::which_global("git-lfs").is_ok());

pub fn is_installed() -> bool {
    *IS_INSTALLED
}

/// A file whose content is in LFS.
pub struct Pointer {
    pub path: PathBuf,
    /// The SHA-256 of the content, in hex.
    pub oid: String,
    pub size: u64,
}

/// The direction of a transfer. A repository may have another LFS server for each.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Download,
    Upload,
}

/// What a repository's `.lfsconfig` says about transfers in one direction.
pub struct LfsSettings {
    /// The address of the LFS server, if it is not the repository's own.
    pub url: Option<String>,
    /// The settings that choose which files are fetched, each as `KEY=VALUE`.
    pub(crate) selection: Vec<String>,
}

/// Returns the sections that let the engine's Git convert between pointers and content.
pub(crate) fn config(repository: &Repository) -> String {
    if !is_installed() {
        return String::new();
    }
    let skip = if repository.skips_lfs_content {
        "--skip"
    } else {
        ""
    };
    // The filter runs outside the workspace, so that it reads no `.lfsconfig` that the work wrote.
    // It has no remote there, and leaves a pointer in place of content that was not fetched.
    let filter = format!(
        "unset GIT_WORK_TREE GIT_INDEX_FILE; export GIT_DIR=\"${{{STORE_VARIABLE}:-$GIT_DIR}}\"; \
         mkdir -p \"$GIT_DIR/lfs/empty\" && cd \"$GIT_DIR/lfs/empty\" && \
         exec git-lfs filter-process {skip}"
    );
    // Pointers cannot be merged line by line, so two changes to one file are always a conflict.
    format!(
        "[filter \"lfs\"]\nprocess = {}\nrequired = true\n\
         [lfs]\nskipdownloaderrors = true\n[merge \"lfs\"]\ndriver = false\n",
        quoted(&filter)
    )
}

/// Returns the LFS store that belongs to a Git object store.
pub(crate) fn store_beside(objects: &Path) -> PathBuf {
    objects.with_file_name("lfs").join("objects")
}

/// Returns the file that the LFS store beside `objects` has, or would have, for `oid`.
pub(crate) fn content_file(objects: &Path, oid: &str) -> PathBuf {
    store_beside(objects).join(format!("{}/{}/{oid}", &oid[..2], &oid[2..4]))
}

/// Returns the id of the content that `text` points to, if it is a pointer.
pub(crate) fn parse_pointer(text: &str) -> Option<&str> {
    let oid = text
        .strip_prefix("version https://")?
        .lines()
        .find_map(|line| line.strip_prefix("oid sha256:"))?;
    let is_valid = oid.len() == 64
        && oid
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    is_valid.then_some(oid)
}

impl Repository {
    pub async fn lfs_settings(
        &self,
        commit: &ObjectId,
        direction: Direction,
    ) -> Result<LfsSettings> {
        let entries = self.read_config(commit, ".lfsconfig").await?;
        let value_of = |key: &str| {
            let entry = entries.iter().rfind(|entry| entry.key == key)?;
            Some(entry.value.to_string_lossy().into_owned())
        };
        let push_url = value_of("lfs.pushurl").filter(|_| direction == Direction::Upload);
        let url = push_url
            .or(value_of("lfs.url"))
            .or(value_of("remote.origin.lfsurl"));
        let selection = ["lfs.fetchinclude", "lfs.fetchexclude"]
            .into_iter()
            .filter_map(|key| Some(format!("{key}={}", value_of(key)?)))
            .collect();
        Ok(LfsSettings { url, selection })
    }

    /// Lists the pointers that were written between the tree `since` and `tree`.
    pub async fn new_lfs_pointers(
        &self,
        tree: &ObjectId,
        since: &ObjectId,
    ) -> Result<Vec<Pointer>> {
        if !self.has_own_lfs_store() && !self.uses_lfs(tree).await? {
            return Ok(Vec::new());
        }
        self.find_lfs_pointers(tree, since).await
    }

    /// Recognises pointers by their text, as Git LFS does, since attributes outside the tree may
    /// have made them.
    pub(crate) async fn find_lfs_pointers(
        &self,
        tree: &ObjectId,
        since: &ObjectId,
    ) -> Result<Vec<Pointer>> {
        let mut files = self.written_files(tree, since).await?;
        let ids: String = files.iter().map(|file| format!("{}\n", file.id)).collect();
        let git = Git::new(&self.directory).input(ids.into_bytes());
        let sizes = git
            .run(&["cat-file", "--batch-check=%(objectsize)"])
            .await?;
        let sizes = String::from_utf8_lossy(&sizes);
        let mut sizes = sizes.lines().map(str::parse::<u64>);
        files.retain(|_| matches!(sizes.next(), Some(Ok(..=MAX_POINTER_BYTES))));
        let blobs = files.iter().map(|file| file.id.clone());
        let texts = self.read_blobs(blobs.collect()).await?;
        let pointers = files.into_iter().zip(&texts).filter_map(|(file, text)| {
            Some(Pointer {
                path: file.path,
                oid: parse_pointer(text)?.into(),
                size: text
                    .lines()
                    .find_map(|line| line.strip_prefix("size ")?.parse().ok())?,
            })
        });
        Ok(pointers.collect())
    }

    /// Returns the file that the run's own LFS store has, or would have, for a pointer.
    pub fn own_lfs_content(&self, pointer: &Pointer) -> PathBuf {
        content_file(&self.directory.join("objects"), &pointer.oid)
    }

    /// Returns true if the mirror or the user's clone has the content of a pointer.
    pub fn source_has_lfs_content(&self, pointer: &Pointer) -> bool {
        let stores = alternates(&self.directory);
        let mut files = stores.iter().map(|store| content_file(store, &pointer.oid));
        files.any(|file| file.exists())
    }

    pub fn has_lfs_content(&self, pointer: &Pointer) -> bool {
        self.own_lfs_content(pointer).exists() || self.source_has_lfs_content(pointer)
    }

    /// Returns a tree in which the LFS files that the run wrote have their content. `git apply`
    /// could not follow a pointer to content that was never uploaded.
    pub async fn with_lfs_content(&self, tree: &ObjectId) -> Result<ObjectId> {
        let pointers = self.own_lfs_pointers(tree).await?;
        self.replace_pointers(tree, &pointers).await
    }

    /// Returns a tree in which the files that the work itself has put into LFS have their content.
    /// The work could otherwise hide any amount of code behind a pointer.
    pub(crate) async fn without_new_lfs_tracking(&self, tree: &ObjectId) -> Result<ObjectId> {
        let mut pointers = self.own_lfs_pointers(tree).await?;
        if !pointers.is_empty() {
            let paths = Vec::from_iter(pointers.iter().map(|pointer| pointer.path.clone()));
            let filters = self.filters(&self.base(), paths).await?;
            pointers.retain(|pointer| filters.get(&pointer.path).is_none_or(|name| name != FILTER));
        }
        self.replace_pointers(tree, &pointers).await
    }

    pub(crate) fn has_own_lfs_store(&self) -> bool {
        store_beside(&self.directory.join("objects")).exists()
    }

    /// Lists the pointers that `tree` adds to the base, and whose content the run's own store has.
    pub async fn own_lfs_pointers(&self, tree: &ObjectId) -> Result<Vec<Pointer>> {
        if !self.has_own_lfs_store() {
            return Ok(Vec::new());
        }
        let mut pointers = self.find_lfs_pointers(tree, &self.base()).await?;
        pointers.retain(|pointer| self.own_lfs_content(pointer).exists());
        Ok(pointers)
    }

    async fn replace_pointers(&self, tree: &ObjectId, pointers: &[Pointer]) -> Result<ObjectId> {
        if pointers.is_empty() {
            return Ok(tree.clone());
        }
        // A scratch repository has no filter.
        let scratch = self.scratch_repository()?;
        let files = scratch.path().join("files");
        fs::create_dir(&files)?;
        let git = || {
            Git::new(scratch.path())
                .setting("core.fileMode=false")
                .env("GIT_OBJECT_DIRECTORY", self.directory.join("objects"))
                .work_tree(&files, &scratch.path().join("index"))
        };
        git().run(&["read-tree", tree.as_str()]).await?;
        for pointer in pointers {
            let file = files.join(&pointer.path);
            fs::create_dir_all(file.parent().unwrap_or(&files))?;
            fs::copy(self.own_lfs_content(pointer), file)?;
        }
        let paths = nul_terminated_paths(pointers.iter().map(|pointer| &pointer.path));
        git()
            .input(paths)
            .run(&["update-index", "-z", "--stdin"])
            .await?;
        git().object_id(&["write-tree"]).await
    }

    /// Uploads the content of pointers, apart from that which the server has already.
    pub async fn upload_lfs_content(
        &self,
        remote: &Remote,
        settings: &LfsSettings,
        pointers: &[Pointer],
    ) -> Result<()> {
        for batch in pointers.chunks(UPLOAD_BATCH_SIZE) {
            let mut push = vec!["lfs", "push", "--object-id", "origin"];
            for pointer in batch {
                self.link_lfs_content(pointer)?;
                push.push(&pointer.oid);
            }
            transfer(&self.directory, remote, settings, &push).await?;
        }
        Ok(())
    }

    /// Puts borrowed content into the run's own store, which is the only one that a push reads.
    fn link_lfs_content(&self, pointer: &Pointer) -> Result<()> {
        let own = self.own_lfs_content(pointer);
        for store in alternates(&self.directory) {
            let borrowed = content_file(&store, &pointer.oid);
            if !own.exists() && borrowed.exists() {
                fs::create_dir_all(own.parent().unwrap_or(&own))?;
                std::os::unix::fs::symlink(borrowed, &own)?;
            }
        }
        Ok(())
    }
}
