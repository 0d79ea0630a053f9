//! Builds a tree from the files of two others.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use zeroshot_error::Result;
use zeroshot_protocol::ids::ObjectId;

use crate::Repository;
use crate::changed_files::{changed_files, set_index_entries};
use crate::command::Git;

impl Repository {
    /// Returns `tree` with the files at `donated` as `donor` has them, or without them if it has
    /// none. Each of `texts` replaces the content of a file that differs between the two.
    pub async fn combine_trees(
        &self,
        tree: &ObjectId,
        donor: &ObjectId,
        donated: &[String],
        texts: HashMap<&str, String>,
    ) -> Result<ObjectId> {
        if donated.is_empty() && texts.is_empty() {
            return Ok(tree.clone());
        }
        let scratch = tempfile::tempdir_in(&self.directory)?;
        let index = scratch.path().join("index");
        let git = || Git::new(&self.directory).work_tree(scratch.path(), &index);
        let donated = HashSet::<&str>::from_iter(donated.iter().map(String::as_str));
        let mut entries = Vec::new();
        for file in changed_files(git(), tree, donor, &["--diff-filter=D"]).await? {
            let path = file.path.to_string_lossy();
            if let Some(text) = texts.get(&*path) {
                let hashing = git().input(text.clone().into_bytes());
                let id = hashing.object_id(&["hash-object", "-w", "--stdin"]).await?;
                entries.push((file.old_mode, id.to_string(), file.path));
            } else if donated.contains(&*path) {
                entries.push((file.mode, file.id, file.path));
            }
        }
        let entries = entries.iter();
        let entries = entries.map(|(mode, id, path)| (&**mode, &**id, Path::new(path)));
        git().run(&["read-tree", tree.as_str()]).await?;
        set_index_entries(git(), &Vec::from_iter(entries)).await?;
        git().object_id(&["write-tree"]).await
    }
}
