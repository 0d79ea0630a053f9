//! Files that Git passes through a program, such as those of LFS, which are only pointers here.

use zeroshot_protocol::ids::ObjectId;

use super::Repository;
use super::command::{Git, items};

#[derive(PartialEq, Eq, Hash)]
pub struct Filtered {
    pub path: String,
    pub is_in_lfs: bool,
}

impl Repository {
    /// The files of `tree` that it says are kept in LFS, or in a user's folder that have any filter:
    /// all, or those written `since` another tree.
    pub async fn filtered_files(
        &self,
        tree: &ObjectId,
        since: Option<&ObjectId>,
    ) -> anyhow::Result<Vec<Filtered>> {
        let search = [
            "grep",
            "-l",
            "-F",
            "filter=",
            tree.as_str(),
            "--",
            ":(glob)**/.gitattributes",
        ];
        if Git::new(&self.folder)
            .may_say_no()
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
        let (paths, scratch) = (
            Git::new(&self.folder).run(&listing).await?,
            self.borrower()?,
        );
        let git =
            || Git::new(scratch.path()).work_tree(scratch.path(), &scratch.path().join("index"));
        git().run(&["read-tree", tree.as_str()]).await?;
        let answers = git()
            .input(paths)
            .run(&["check-attr", "--cached", "--stdin", "-z", "filter"])
            .await?;
        let answers: Vec<_> = items(&answers).collect();
        let has_filter = |value: &[u8]| match self.users_settings {
            Some(_) => !matches!(value, b"unspecified" | b"unset"),
            None => value == b"lfs",
        };
        let filtered = answers
            .chunks_exact(3)
            .filter(|answer| has_filter(answer[2]));
        Ok(filtered
            .map(|answer| Filtered {
                path: String::from_utf8_lossy(answer[0]).into(),
                is_in_lfs: answer[2] == b"lfs",
            })
            .collect())
    }
}
