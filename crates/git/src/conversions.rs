//! Deals with the conversions that `.gitattributes` asks for: line ends, encodings and LFS.
//!
//! Git itself converts each file. This module keeps that from changing a file that nobody touched,
//! and from failing a whole snapshot.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use zeroshot_error::Result;
use zeroshot_protocol::ids::ObjectId;

use crate::changed_files::{changed_files, set_index_entries};
use crate::command::Git;
use crate::lists::nul_terminated_paths;
use crate::quarantine::Quarantine;
use crate::{PathList, Repository, attributes};

/// The attributes that decide how a file's content is stored.
const CONVERSIONS: [&str; 6] = [
    "text",
    "crlf",
    "eol",
    "ident",
    "working-tree-encoding",
    "filter",
];
const MAX_PATHS_PER_COMMAND: usize = 200;

/// A file, and the id of the blob that Git has for it.
pub(crate) struct StoredFile<'a> {
    pub path: &'a Path,
    pub id: &'a str,
}

impl Quarantine<'_> {
    /// Returns `tree` without the changes that only a conversion has made.
    ///
    /// A file that was committed before its attributes were set, such as one with CRLF line ends
    /// under `text`, differs from itself whenever Git reads it again. The run must not deliver
    /// that, unless the step has changed the attributes of that file.
    pub async fn keep_untouched_files(
        &self,
        earlier: &ObjectId,
        tree: ObjectId,
    ) -> Result<ObjectId> {
        if *earlier == tree || PathList::Attributes.read(self.index)?.is_empty() {
            return Ok(tree);
        }
        let changed = changed_files(self.git(), earlier, &tree, &[]).await?;
        let mut modified = Vec::from_iter(changed.iter().filter(|file| file.mode == file.old_mode));
        let stored = Vec::from_iter(modified.iter().map(|file| StoredFile {
            path: &file.path,
            id: &file.old_id,
        }));
        let mut untouched = self
            .repository
            .untouched_files(self.directory, stored)
            .await?;
        self.remove_with_changed_attributes(earlier, &mut untouched)
            .await?;
        modified.retain(|file| untouched.contains(&file.path));
        self.revert(&tree, &modified).await
    }

    /// Removes from `files` those that the index converts in another way than `earlier` does.
    async fn remove_with_changed_attributes(
        &self,
        earlier: &ObjectId,
        files: &mut HashSet<PathBuf>,
    ) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        let (before, after) = tokio::try_join!(
            self.repository
                .check_attributes(earlier, &CONVERSIONS, &*files),
            attributes::check_in_index(self.git(), &CONVERSIONS, nul_terminated_paths(&*files)),
        )?;
        let before: HashSet<_> = attributes::parse(&before).collect();
        let after: HashSet<_> = attributes::parse(&after).collect();
        for attribute in before.symmetric_difference(&after) {
            files.remove(attribute.path);
        }
        Ok(())
    }

    /// Removes from `files` those that are not in their declared encoding. Returns a line for each,
    /// with the reason.
    pub async fn remove_misencoded(&self, files: &mut BTreeSet<PathBuf>) -> Result<Vec<String>> {
        let check = ["check-attr", "-z", "--stdin", "working-tree-encoding"];
        let git = self.git().input(nul_terminated_paths(&*files));
        let encodings = git.run(&check).await?;
        let mut reasons = Vec::new();
        for encoding in attributes::parse(&encodings) {
            let path = encoding.path;
            if let Err(error) = self.git().paths([path]).run(&["hash-object", "-w"]).await {
                if error.is_disk_full() {
                    return Err(error);
                }
                files.remove(path);
                reasons.push(format!(
                    "{}: it is not in the encoding {}, which .gitattributes asks for",
                    path.display(),
                    String::from_utf8_lossy(encoding.value)
                ));
            }
        }
        Ok(reasons)
    }
}

impl Repository {
    /// Returns those files in `directory` whose bytes are exactly their blob, or exactly what a
    /// checkout makes of it.
    pub(crate) async fn untouched_files(
        &self,
        directory: &Path,
        mut files: Vec<StoredFile<'_>>,
    ) -> Result<HashSet<PathBuf>> {
        files.retain(|file| {
            let metadata = directory.join(file.path).symlink_metadata();
            metadata.is_ok_and(|metadata| metadata.is_file())
        });
        let mut untouched = HashSet::new();
        if files.is_empty() {
            return Ok(untouched);
        }
        let scratch = tempfile::tempdir_in(&self.directory)?;
        let copies = scratch.path().join("files");
        let git = || Git::new(&self.directory).work_tree(directory, &scratch.path().join("index"));
        check_out_copies(git, &files, &copies).await?;
        for batch in files.chunks(MAX_PATHS_PER_COMMAND) {
            let hash_in = |root: &Path| {
                let git = git().paths(batch.iter().map(|file| root.join(file.path)));
                git.run(&["hash-object", "--no-filters"])
            };
            let (ids, copy_ids) = tokio::try_join!(hash_in(directory), hash_in(&copies))?;
            let ids = String::from_utf8_lossy(&ids);
            let copy_ids = String::from_utf8_lossy(&copy_ids);
            for (file, (id, copy_id)) in batch.iter().zip(ids.lines().zip(copy_ids.lines())) {
                untouched.extend((id == file.id || id == copy_id).then(|| file.path.into()));
            }
        }
        Ok(untouched)
    }
}

/// Checks out the blobs of `files` into the directory `copies`. `git` must have an empty index, so
/// that it takes the attributes from its work tree.
async fn check_out_copies(
    git: impl Fn() -> Git,
    files: &[StoredFile<'_>],
    copies: &Path,
) -> Result<()> {
    let entries = Vec::from_iter(files.iter().map(|file| ("100644", file.id, file.path)));
    set_index_entries(git(), &entries).await?;
    let prefix = format!("--prefix={}/", copies.display());
    // Content in LFS may be large, and always gives the same pointer again.
    git()
        .setting("filter.lfs.process=")
        .setting("filter.lfs.required=false")
        .run(&["checkout-index", "--all", &prefix])
        .await
        .map(drop)
}
