//! Deals with the conversions that `.gitattributes` asks for: line ends, encodings and LFS.
//!
//! Git itself converts each file. This module keeps that from changing a file that nobody touched,
//! and from failing a whole snapshot.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use zeroshot_error::Result;
use zeroshot_protocol::ids::ObjectId;

use crate::PathList;
use crate::changed_files::changed_files;
use crate::command::Git;
use crate::filters::attribute_values;
use crate::lists::nul_terminated_paths;
use crate::quarantine::Quarantine;

pub(crate) const LIST_ATTRIBUTE_FILES: [&str; 3] = ["ls-files", "-z", ":(glob)**/.gitattributes"];
const MAX_PATHS_PER_COMMAND: usize = 200;

impl Quarantine<'_> {
    /// Returns `tree` without the changes that only a conversion has made.
    ///
    /// A file that was committed before its attributes were set, such as one with CRLF line ends
    /// under `text`, differs from itself whenever Git reads it again. The run must not deliver
    /// that, unless the step has changed the attributes.
    pub async fn keep_untouched_files(
        &self,
        earlier: &ObjectId,
        tree: ObjectId,
    ) -> Result<ObjectId> {
        if *earlier == tree || PathList::Attributes.read(self.index)?.is_empty() {
            return Ok(tree);
        }
        let changed = changed_files(self.git(), earlier, &tree, &[]).await?;
        if changed
            .iter()
            .any(|file| file.path.ends_with(".gitattributes"))
        {
            return Ok(tree);
        }
        let mut modified = Vec::from_iter(changed.iter().filter(|file| file.mode == file.old_mode));
        let stored = modified
            .iter()
            .map(|file| (file.path.as_path(), file.old_id.as_str()));
        let untouched = untouched_files(|| self.git(), self.directory, stored.collect()).await?;
        modified.retain(|file| untouched.contains(&file.path));
        self.revert(&tree, &modified).await
    }

    /// Removes from `files` those that Git cannot convert, such as one in the wrong encoding.
    /// Returns a line for each, with the reason.
    pub async fn remove_unconvertible(&self, files: &mut BTreeSet<PathBuf>) -> Result<Vec<String>> {
        let check = ["check-attr", "-z", "--stdin", "working-tree-encoding"];
        let git = self.git().input(nul_terminated_paths(&*files));
        let encodings = git.run(&check).await?;
        let mut reasons = Vec::new();
        for (path, encoding) in attribute_values(&encodings) {
            if let Err(error) = self.git().paths([path]).run(&["hash-object", "-w"]).await {
                if error.is_disk_full() {
                    return Err(error);
                }
                files.remove(path);
                reasons.push(format!(
                    "{}: it is not in the encoding {}, which .gitattributes asks for",
                    path.display(),
                    String::from_utf8_lossy(encoding)
                ));
            }
        }
        Ok(reasons)
    }
}

/// Returns those files in `directory` whose bytes are exactly the blob that is given with them.
pub(crate) async fn untouched_files(
    git: impl Fn() -> Git,
    directory: &Path,
    mut stored: Vec<(&Path, &str)>,
) -> Result<HashSet<PathBuf>> {
    stored.retain(|(path, _)| {
        let metadata = directory.join(path).symlink_metadata();
        metadata.is_ok_and(|metadata| metadata.is_file())
    });
    let mut untouched = HashSet::new();
    for batch in stored.chunks(MAX_PATHS_PER_COMMAND) {
        let git = git().paths(batch.iter().map(|(path, _)| *path));
        let ids = git.run(&["hash-object", "--no-filters"]).await?;
        for ((path, stored_id), id) in batch.iter().zip(String::from_utf8_lossy(&ids).lines()) {
            untouched.extend((*stored_id == id).then(|| path.to_path_buf()));
        }
    }
    Ok(untouched)
}
