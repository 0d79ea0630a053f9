//! Lists the files that differ between two trees, and takes some of a snapshot's changes back.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use zeroshot_error::{Context, Result};
use zeroshot_protocol::ids::ObjectId;

use crate::Repository;
use crate::command::Git;
use crate::lists::{as_path, items, nul_terminated, paths};
use crate::quarantine::Quarantine;

const SUBMODULE_MODE: &str = "160000";

/// A file that was added or changed. The old mode and id of a new file are zeros.
pub struct ChangedFile {
    pub path: PathBuf,
    pub mode: String,
    pub id: String,
    pub old_mode: String,
    pub old_id: String,
}

impl ChangedFile {
    /// Returns the id of the file's content. A submodule has none.
    pub fn blob(&self) -> Option<&str> {
        (self.mode != SUBMODULE_MODE).then_some(&self.id)
    }

    /// Parses one entry of `diff-tree`, whose `fields` are `:MODE MODE ID ID STATUS`.
    fn parse(fields: &[u8], path: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(fields).ok()?.strip_prefix(':')?.split(' ');
        Some(Self {
            path: as_path(path).into(),
            old_mode: fields.next()?.into(),
            mode: fields.next()?.into(),
            old_id: fields.next()?.into(),
            id: fields.next()?.into(),
        })
    }
}

/// Lists the files that were added or changed between two trees. `options` go to `git diff-tree`,
/// and must filter out any renames that they ask for.
pub async fn changed_files(
    git: Git,
    earlier: &ObjectId,
    tree: &ObjectId,
    options: &[&str],
) -> Result<Vec<ChangedFile>> {
    let diff = ["diff-tree", "-r", "-z", "--diff-filter=AMT"];
    let arguments = [&diff, options, &[earlier.as_str(), tree.as_str()]].concat();
    let listing = git.run(&arguments).await?;
    let items = Vec::from_iter(items(&listing));
    let pairs = items.chunks_exact(2);
    let files: Option<_> = pairs
        .map(|pair| ChangedFile::parse(pair[0], pair[1]))
        .collect();
    files.context("cannot read Git's list of changes")
}

impl Repository {
    /// Lists the paths that differ between two trees. `options` go to `git diff-tree`.
    pub async fn changed_paths(
        &self,
        from: &ObjectId,
        to: &ObjectId,
        options: &[&str],
    ) -> Result<Vec<PathBuf>> {
        let diff = ["diff-tree", "-r", "-z", "--name-only"];
        let arguments = [&diff, options, &[from.as_str(), to.as_str()]].concat();
        let listing = Git::new(&self.directory).run(&arguments).await?;
        Ok(paths(&listing).map(Path::to_owned).collect())
    }
}

impl Quarantine<'_> {
    /// Gives files their old content in the index, which holds `tree`, and returns the new tree.
    /// The workspace itself is not changed.
    pub async fn revert(&self, tree: &ObjectId, files: &[&ChangedFile]) -> Result<ObjectId> {
        if files.is_empty() {
            return Ok(tree.clone());
        }
        let entries = files
            .iter()
            .map(|file| (&*file.old_mode, &*file.old_id, &*file.path));
        let entries = Vec::from_iter(entries);
        set_index_entries(self.git(), &entries).await?;
        self.git().object_id(&["write-tree"]).await
    }
}

/// Puts entries, each a mode, an id and a path, into the index of `git`.
pub async fn set_index_entries(git: Git, entries: &[(&str, &str, &Path)]) -> Result<()> {
    let lines = nul_terminated(entries.iter().map(|(mode, id, path)| {
        let mode_and_id = format!("{mode} {id}\t");
        [mode_and_id.as_bytes(), path.as_os_str().as_bytes()].concat()
    }));
    let update = ["update-index", "-z", "--index-info"];
    git.input(lines).run(&update).await.map(drop)
}
