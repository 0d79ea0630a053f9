//! Records a folder as a tree, hashing only what changed.
//!
//! `git add` and `git status` would run a nested repository's filters, which an agent can plant.
//! So the changed paths are listed by commands that run nothing, and given to `update-index`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use zeroshot_protocol::ids::ObjectId;

use super::Repository;
use super::command::{Git, items};

const EMPTY_BLOB: &str = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391";
const PLACEHOLDER: &[u8] = b".zeroshot-placeholder";

struct Index<'a> {
    repository: &'a Path,
    folder: &'a Path,
    file: &'a Path,
}

impl Repository {
    /// `index` is the one that `check_out` made for the folder.
    pub async fn snapshot(&self, folder: &Path, index: &Path) -> anyhow::Result<ObjectId> {
        // Left by a Git that was killed. The caller takes one snapshot at a time.
        let _ = std::fs::remove_file(index.with_extension("lock"));
        let index = Index { repository: &self.folder, folder, file: index };
        index.update_tracked().await?;
        index.add_untracked().await?;
        index.git().object_id(&["write-tree"]).await
    }
}

impl Index<'_> {
    async fn update_tracked(&self) -> anyhow::Result<()> {
        let changes = ["diff-files", "-z", "--name-status", "--ignore-submodules=all"];
        let changes = self.git().run(&changes).await?;
        let changes: Vec<_> = items(&changes).collect();
        let changes = changes.chunks_exact(2).map(|pair| (pair[0], pair[1]));
        // A path that changed its type leaves the index, and comes back as whatever it is now.
        let (modified, gone): (Vec<_>, Vec<_>) =
            changes.partition(|(status, path)| *status == b"M" && self.is_storable(path));
        self.update("--force-remove", gone.into_iter().map(|(_, path)| path)).await?;
        self.update("--remove", modified.into_iter().map(|(_, path)| path)).await
    }

    /// Git calls a pipe or a socket in a file's place modified, and then refuses to read it.
    fn is_storable(&self, path: &[u8]) -> bool {
        let metadata = self.folder.join(OsStr::from_bytes(path)).symlink_metadata();
        !metadata.is_ok_and(|metadata| !metadata.is_file() && !metadata.is_symlink())
    }

    /// Git lists a nested repository as `name/` and does not look inside, unless the index has
    /// something there. A placeholder makes it an ordinary folder.
    async fn add_untracked(&self) -> anyhow::Result<()> {
        let mut placeholders = Vec::new();
        loop {
            let listing =
                self.git().run(&["ls-files", "-z", "--others", "--exclude-standard"]).await?;
            let (nested, files): (Vec<_>, Vec<_>) =
                items(&listing).partition(|path| path.ends_with(b"/"));
            let new: Vec<_> = nested.iter().map(|folder| [folder, PLACEHOLDER].concat()).collect();
            if new.iter().all(|placeholder| placeholders.contains(placeholder)) {
                self.update("--add", files.iter()).await?;
                return self.update("--force-remove", placeholders.iter()).await;
            }
            let entries =
                new.iter().map(|path| [format!("100644 {EMPTY_BLOB}\t").as_bytes(), path].concat());
            self.git()
                .input(terminated(entries))
                .run(&["update-index", "-z", "--index-info"])
                .await?;
            placeholders.extend(new);
        }
    }

    async fn update(
        &self,
        how: &str,
        paths: impl Iterator<Item: AsRef<[u8]>>,
    ) -> anyhow::Result<()> {
        let paths = terminated(paths);
        if !paths.is_empty() {
            let update = ["update-index", "-z", "--remove", "--replace", how, "--stdin"];
            self.git().input(paths).run(&update).await?;
        }
        Ok(())
    }

    fn git(&self) -> Git {
        Git::new(self.repository).work_tree(self.folder, self.file)
    }
}

fn terminated(items: impl Iterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    items.flat_map(|item| [item.as_ref(), b"\0"].concat()).collect()
}
