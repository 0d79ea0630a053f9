//! Looks up the Git attributes of files, from a tree's `.gitattributes` and from the user's own
//! attribute files.

use std::path::Path;

use zeroshot_error::Result;
use zeroshot_protocol::ids::ObjectId;

use crate::Repository;
use crate::command::Git;
use crate::lists::{as_path, nul_terminated_paths};

const ATTRIBUTE_FILES: &str = ":(glob)**/.gitattributes";
pub(crate) const LIST_ATTRIBUTE_FILES: [&str; 3] = ["ls-files", "-z", ATTRIBUTE_FILES];

/// The value that a file has for one attribute.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Attribute<'a> {
    pub path: &'a Path,
    pub name: &'a [u8],
    pub value: &'a [u8],
}

impl Repository {
    /// Returns true if `text` is anywhere in the attribute files that apply to `tree`, even in a
    /// comment. This is much quicker than looking up every file's attributes.
    pub(crate) async fn attributes_mention(&self, tree: &ObjectId, text: &str) -> Result<bool> {
        let search = [
            "grep",
            "-l",
            "-F",
            text,
            tree.as_str(),
            "--",
            ATTRIBUTE_FILES,
        ];
        let git = Git::new(&self.directory).allow_exit_one();
        let (files, users) = tokio::try_join!(git.run(&search), self.user_attributes())?;
        Ok(!files.is_empty() || users.contains(text))
    }

    /// Returns the text of the user's `info/attributes` and `core.attributesFile`, for a local run.
    pub(crate) async fn user_attributes(&self) -> Result<String> {
        let Some(settings) = &self.user_settings else {
            return Ok(String::new());
        };
        let git = Git::new(&self.directory).allow_exit_one();
        let file = git
            .run(&["config", "--path", "core.attributesFile"])
            .await?;
        // Git also ignores a file that it cannot read.
        let global = std::fs::read(as_path(file.trim_ascii_end())).unwrap_or_default();
        Ok(settings.attributes.clone() + &String::from_utf8_lossy(&global))
    }

    /// Looks up the attributes `names` that `paths` have in `tree`. `parse` reads the result.
    pub(crate) async fn check_attributes(
        &self,
        tree: &ObjectId,
        names: &[&str],
        paths: impl IntoIterator<Item: AsRef<Path>>,
    ) -> Result<Vec<u8>> {
        let paths = nul_terminated_paths(paths);
        let scratch = tempfile::tempdir_in(&self.directory)?;
        let index = scratch.path().join("index");
        let git = || Git::new(&self.directory).work_tree(scratch.path(), &index);
        git().run(&["read-tree", tree.as_str()]).await?;
        check_in_index(git(), names, paths).await
    }
}

/// Looks up the attributes `names` in the index of `git`. Each of the `paths` ends with a NUL.
pub(crate) async fn check_in_index(git: Git, names: &[&str], paths: Vec<u8>) -> Result<Vec<u8>> {
    let check = [&["check-attr", "--cached", "--stdin", "-z"], names].concat();
    git.input(paths).run(&check).await
}

/// Returns the attributes for which `git check-attr -z` has found a value.
pub(crate) fn parse(output: &[u8]) -> impl Iterator<Item = Attribute<'_>> {
    let mut fields = output.split(|byte| *byte == 0);
    let attributes = std::iter::from_fn(move || {
        Some(Attribute {
            path: as_path(fields.next()?),
            name: fields.next()?,
            value: fields.next()?,
        })
    });
    attributes.filter(|attribute| !matches!(attribute.value, b"unspecified" | b"unset"))
}
