//! Reads trees and workspaces: their differences, their files, and what Git ignores in them.

use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::process::ChildStdout;
use zeroshot_error::Result;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::review::{Change, Status};

use crate::command::Git;
use crate::layout::create_repository;
use crate::layout::{CACHES_DIRECTORY, is_real_directory};
use crate::lists::{paths, texts};
use crate::{PathList, Repository};

/// A file counts as renamed if it keeps about a third of its content.
const DIFF: [&str; 4] = [
    "diff-tree",
    "-r",
    "--find-renames=30%",
    "--ignore-submodules=none",
];

pub(crate) const LIST_EDITS: [&str; 5] = [
    "ls-files",
    "-z",
    "--modified",
    "--others",
    "--exclude-standard",
];

impl Repository {
    /// Lists the files that differ between the base and `tree`.
    pub async fn changes(&self, tree: &ObjectId) -> Result<Vec<Change>> {
        let listing = self.diff(tree, &["-z", "--name-status"]).await?;
        let mut items = texts(&listing);
        let changes = std::iter::from_fn(|| {
            let (status, from) = match items.next()?.chars().next()? {
                'A' => (Status::Added, None),
                'D' => (Status::Deleted, None),
                'R' => (Status::Renamed, items.next()),
                _ => (Status::Modified, None),
            };
            Some(Change {
                status,
                from,
                path: items.next()?,
            })
        });
        Ok(changes.collect())
    }

    /// Counts the lines that are added or removed between the base and `tree`.
    pub async fn changed_lines(&self, tree: &ObjectId) -> Result<u64> {
        let tree = self.without_new_lfs_tracking(tree).await?;
        let counts = self.diff(&tree, &["--numstat"]).await?;
        let counts = String::from_utf8_lossy(&counts);
        Ok(counts
            .lines()
            .flat_map(|line| line.split('\t').take(2))
            .flat_map(str::parse::<u64>)
            .sum())
    }

    /// Writes the change from the base to `tree` as a patch that `git apply` takes.
    pub async fn write_patch(&self, tree: &ObjectId, file: &Path) -> Result<()> {
        // This repository's attributes treat every file as text, and raw bytes are unsafe to show.
        let scratch = self.scratch_repository()?;
        let base = self.base();
        // With `--output`, Git ignores a failed write, and a full disk would cut the patch short.
        let mut file = tokio::fs::File::create(file).await?;
        let write = |mut stdout: ChildStdout| async move {
            tokio::io::copy(&mut stdout, &mut file).await?;
            Ok(())
        };
        let diff = ["diff-tree", "-r", "--binary", base.as_str(), tree.as_str()];
        Git::new(scratch.path()).stream(&diff, write).await
    }

    /// Returns the tree that a patch from `write_patch` makes of the base.
    pub async fn read_patch(&self, file: &Path) -> Result<ObjectId> {
        let scratch = tempfile::tempdir_in(&self.directory)?;
        let index = scratch.path().join("index");
        let git = || Git::new(&self.directory).work_tree(scratch.path(), &index);
        git().run(&["read-tree", self.base().as_str()]).await?;
        let apply = ["apply", "--cached", "--whitespace=nowarn", "--allow-empty"];
        git().input(std::fs::read(file)?).run(&apply).await?;
        git().object_id(&["write-tree"]).await
    }

    /// Returns the first `max_bytes` of a patch for people to read. Binary files are only named.
    pub async fn patch_preview(
        &self,
        from: &ObjectId,
        to: &ObjectId,
        max_bytes: usize,
    ) -> Result<String> {
        let scratch = self.scratch_repository()?;
        let read = |mut stdout: ChildStdout| async move {
            let mut start = Vec::new();
            (&mut stdout)
                .take(max_bytes as u64)
                .read_to_end(&mut start)
                .await?;
            tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await?;
            Ok(String::from_utf8_lossy(&start).into_owned())
        };
        let git = Git::new(scratch.path())
            .setting("core.quotePath=false")
            .setting("core.bigFileThreshold=8m");
        git.stream(
            &["diff-tree", "-r", "-p", "-M", from.as_str(), to.as_str()],
            read,
        )
        .await
    }

    /// Creates a temporary repository that has this one's objects, but not its attributes.
    pub(crate) fn scratch_repository(&self) -> Result<TempDir> {
        let scratch = tempfile::tempdir_in(&self.directory)?;
        create_repository(scratch.path(), &self.object_stores())?;
        Ok(scratch)
    }

    async fn diff(&self, tree: &ObjectId, format: &[&str]) -> Result<Vec<u8>> {
        let base = self.base();
        Git::new(&self.directory)
            .run(&[&DIFF, format, &[base.as_str(), tree.as_str()]].concat())
            .await
    }

    /// Lists the files of `tree` at or under `paths`. With no paths, it lists all files.
    pub async fn files(&self, tree: &ObjectId, paths: &[&str]) -> Result<Vec<String>> {
        let list = [
            &["ls-tree", "-r", "-z", "--name-only", tree.as_str(), "--"],
            paths,
        ]
        .concat();
        let listing = Git::new(&self.directory)
            .env("GIT_LITERAL_PATHSPECS", "1")
            .run(&list)
            .await?;
        Ok(texts(&listing).collect())
    }

    /// Returns a line for each path, with the id of what `tree` has there. The empty path stands
    /// for the tree itself.
    pub async fn object_ids(&self, tree: &ObjectId, paths: &[&str]) -> Result<String> {
        let names = paths
            .iter()
            .map(|path| format!("{tree}:{}\n", path.replace('\n', "//")));
        let git = Git::new(&self.directory).input(String::from_iter(names).into_bytes());
        let listing = git
            .run(&["cat-file", "--batch-check=%(objectname)"])
            .await?;
        Ok(String::from_utf8_lossy(&listing).into_owned())
    }

    /// Returns the text of each file, which is empty if the file does not exist. Symbolic links are
    /// followed if they stay inside the tree.
    pub async fn read(&self, tree: &ObjectId, paths: &[&str]) -> Result<Vec<String>> {
        let names = paths.iter();
        let names = names.map(|path| format!("{tree}:{}", path.replace('\n', "//")));
        self.read_blobs(names.collect()).await
    }

    /// Returns the text of each named object, which is empty if that is no blob.
    pub(crate) async fn read_blobs(&self, names: Vec<String>) -> Result<Vec<String>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let git = Git::new(&self.directory).input((names.join("\n") + "\n").into_bytes());
        let output = git
            .run(&[
                "cat-file",
                "--batch=%(objecttype) %(objectsize)",
                "--follow-symlinks",
            ])
            .await?;
        let mut rest = &output[..];
        let contents = names.iter().map(|_| {
            let (head, after) = rest.split_at(memchr::memchr(b'\n', rest)? + 1);
            rest = after;
            let (kind, bytes) = str::from_utf8(head).ok()?.trim_end().rsplit_once(' ')?;
            let (content, after) = rest.split_at_checked(bytes.parse().ok()?)?;
            rest = after.get(1..)?;
            (kind == "blob").then(|| String::from_utf8_lossy(content).into_owned())
        });
        Ok(contents.map(Option::unwrap_or_default).collect())
    }

    /// Lists the ignored files and directories, also in submodules, with none inside another. The
    /// user's private files count as ignored even if `.gitignore` no longer covers them.
    pub async fn ignored(&self, directory: &Path, index: &Path) -> Result<Vec<PathBuf>> {
        let list = [
            "ls-files",
            "-z",
            "--others",
            "--ignored",
            "--exclude-standard",
            "--directory",
        ];
        let listing = Git::new(&self.directory)
            .work_tree(directory, index)
            .run(&list)
            .await?;
        let mut paths: Vec<PathBuf> = paths(&listing).map(|path| path.iter().collect()).collect();
        paths.extend(PathList::NoLongerIgnored.read(index)?);
        if is_real_directory(directory, CACHES_DIRECTORY.as_ref()) {
            paths.push(CACHES_DIRECTORY.into());
        }
        paths.extend(self.ignored_in_submodules(directory, index).await?);
        paths.sort();
        paths.dedup_by(|inner, outer| inner.starts_with(outer));
        Ok(paths)
    }

    /// Lists the files that were added since the last snapshot, apart from ignored ones.
    pub async fn untracked(&self, directory: &Path, index: &Path) -> Result<Vec<PathBuf>> {
        let list = ["ls-files", "-z", "--others", "--exclude-standard"];
        let listing = Git::new(&self.directory)
            .work_tree(directory, index)
            .run(&list)
            .await?;
        Ok(paths(&listing).map(Path::to_owned).collect())
    }

    /// Lists the files that were added, changed or deleted since `check_out`, except ignored ones.
    pub async fn edits(&self, directory: &Path, index: &Path) -> Result<Vec<String>> {
        // Changing the files' owner has changed everything that Git compares but size and mtime.
        let git = Git::new(&self.directory)
            .work_tree(directory, index)
            .setting("core.checkStat=minimal");
        let listing = git
            .setting("core.trustctime=false")
            .run(&LIST_EDITS)
            .await?;
        Ok(texts(&listing).collect())
    }
}
