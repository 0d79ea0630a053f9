//! Finds the files that Git would pass through a filter program, such as Git LFS.
//!
//! No filter is ever run here, so a run sees these files as Git stores them.

use zeroshot_error::Result;
use zeroshot_protocol::ids::ObjectId;

use crate::Repository;
use crate::command::Git;
use crate::lists::items;

#[derive(PartialEq, Eq, Hash)]
pub struct FilteredFile {
    pub path: String,
    pub is_in_lfs: bool,
}

impl Repository {
    /// Lists the files of `tree` that are kept in LFS. For a local run, any filter counts.
    ///
    /// With `since`, only the files that were written after that tree are listed.
    pub async fn filtered_files(
        &self,
        tree: &ObjectId,
        since: Option<&ObjectId>,
    ) -> Result<Vec<FilteredFile>> {
        let search = [
            "grep",
            "-l",
            "-F",
            "filter=",
            tree.as_str(),
            "--",
            ":(glob)**/.gitattributes",
        ];
        if Git::new(&self.directory)
            .allow_exit_one()
            .run(&search)
            .await?
            .is_empty()
        {
            return Ok(Vec::new());
        }
        let listing = match since {
            // A pointer that is only moved still points to its file.
            Some(since) => vec![
                "diff-tree",
                "-r",
                "-z",
                "--name-only",
                "-M100%",
                "--diff-filter=AMT",
                since.as_str(),
                tree.as_str(),
            ],
            None => vec!["ls-tree", "-r", "-z", "--name-only", tree.as_str()],
        };
        let paths = Git::new(&self.directory).run(&listing).await?;
        let scratch = self.scratch_repository()?;
        let git =
            || Git::new(scratch.path()).work_tree(scratch.path(), &scratch.path().join("index"));
        git().run(&["read-tree", tree.as_str()]).await?;
        let answers = git()
            .input(paths)
            .run(&["check-attr", "--cached", "--stdin", "-z", "filter"])
            .await?;
        let answers: Vec<_> = items(&answers).collect();
        let has_filter = |value: &[u8]| match self.local_settings {
            Some(_) => !matches!(value, b"unspecified" | b"unset"),
            None => value == b"lfs",
        };
        let filtered = answers
            .chunks_exact(3)
            .filter(|answer| has_filter(answer[2]));
        Ok(filtered
            .map(|answer| FilteredFile {
                path: String::from_utf8_lossy(answer[0]).into(),
                is_in_lfs: answer[2] == b"lfs",
            })
            .collect())
    }
}
