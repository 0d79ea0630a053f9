//! Reading trees and folders: what differs, what a file holds, what is ignored.

use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::process::ChildStdout;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::review::{Change, Status};

use super::command::{Git, create_repository, items, paths};
use super::{PathList, Repository};

/// A file that keeps a third of its lines is the same file.
const DIFF: [&str; 4] = [
    "diff-tree",
    "-r",
    "--find-renames=30%",
    "--ignore-submodules=none",
];

impl Repository {
    /// From the base to `tree`.
    pub async fn changes(&self, tree: &ObjectId) -> anyhow::Result<Vec<Change>> {
        let listing = self.diff(tree, &["-z", "--name-status"]).await?;
        let mut items = items(&listing).map(|item| String::from_utf8_lossy(item).into_owned());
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

    /// Added and removed, from the base to `tree`.
    pub async fn changed_lines(&self, tree: &ObjectId) -> anyhow::Result<u64> {
        let counts = self.diff(tree, &["--numstat"]).await?;
        let counts = String::from_utf8_lossy(&counts);
        Ok(counts
            .lines()
            .flat_map(|line| line.split('\t').take(2))
            .flat_map(str::parse::<u64>)
            .sum())
    }

    /// Writes the change from the base to `tree` as a patch that `git apply` takes.
    pub async fn write_patch(&self, tree: &ObjectId, file: &Path) -> anyhow::Result<()> {
        // This repository calls every file text, and a patch with raw bytes in it is not safe to show.
        let (scratch, base) = (self.borrower()?, self.base());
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
    pub async fn read_patch(&self, file: &Path) -> anyhow::Result<ObjectId> {
        let scratch = tempfile::tempdir_in(&self.folder)?;
        let index = scratch.path().join("index");
        let git = || Git::new(&self.folder).work_tree(scratch.path(), &index);
        git().run(&["read-tree", self.base().as_str()]).await?;
        let apply = ["apply", "--cached", "--whitespace=nowarn", "--allow-empty"];
        git().input(std::fs::read(file)?).run(&apply).await?;
        git().object_id(&["write-tree"]).await
    }

    /// For reading, so binary files are only named.
    pub async fn start_of_patch(
        &self,
        [from, to]: [&ObjectId; 2],
        max_bytes: usize,
    ) -> anyhow::Result<String> {
        let scratch = self.borrower()?;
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

    /// A repository with this one's objects, and without its attributes.
    pub(super) fn borrower(&self) -> anyhow::Result<TempDir> {
        let (scratch, stores) = (tempfile::tempdir_in(&self.folder)?, self.object_stores());
        create_repository(
            scratch.path(),
            "main",
            &stores.iter().map(PathBuf::as_path).collect::<Vec<_>>(),
        )?;
        Ok(scratch)
    }

    async fn diff(&self, tree: &ObjectId, format: &[&str]) -> anyhow::Result<Vec<u8>> {
        let base = self.base();
        Git::new(&self.folder)
            .run(&[&DIFF, format, &[base.as_str(), tree.as_str()]].concat())
            .await
    }

    /// The files at or under `paths`, or with none all.
    pub async fn files(&self, tree: &ObjectId, paths: &[&str]) -> anyhow::Result<Vec<String>> {
        let list = [
            &["ls-tree", "-r", "-z", "--name-only", tree.as_str(), "--"],
            paths,
        ]
        .concat();
        let listing = Git::new(&self.folder)
            .env("GIT_LITERAL_PATHSPECS", "1")
            .run(&list)
            .await?;
        Ok(items(&listing)
            .map(|path| String::from_utf8_lossy(path).into_owned())
            .collect())
    }

    /// The text of each file, through links that stay in the tree. It is empty if there is no such file.
    pub async fn read(&self, tree: &ObjectId, paths: &[&str]) -> anyhow::Result<Vec<String>> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let requests = paths
            .iter()
            .map(|path| format!("{tree}:{}\n", path.replace('\n', "//")));
        let git = Git::new(&self.folder).input(requests.collect::<String>().into_bytes());
        let output = git
            .run(&[
                "cat-file",
                "--batch=%(objecttype) %(objectsize)",
                "--follow-symlinks",
            ])
            .await?;
        let mut rest = &output[..];
        let texts = paths.iter().map(|_| {
            let (head, after) = rest.split_at(memchr::memchr(b'\n', rest)? + 1);
            rest = after;
            let (kind, bytes) = str::from_utf8(head).ok()?.trim_end().rsplit_once(' ')?;
            let (content, after) = rest.split_at_checked(bytes.parse().ok()?)?;
            rest = after.get(1..)?;
            (kind == "blob").then(|| String::from_utf8_lossy(content).into_owned())
        });
        Ok(texts.map(Option::unwrap_or_default).collect())
    }

    /// Lists the ignored files and folders, none inside another. The user's private files count as
    /// ignored even if `.gitignore` no longer covers them.
    pub async fn ignored(&self, folder: &Path, index: &Path) -> anyhow::Result<Vec<PathBuf>> {
        let list = [
            "ls-files",
            "-z",
            "--others",
            "--ignored",
            "--exclude-standard",
            "--directory",
        ];
        let listing = Git::new(&self.folder)
            .work_tree(folder, index)
            .run(&list)
            .await?;
        let mut paths: Vec<PathBuf> = paths(&listing).map(|path| path.iter().collect()).collect();
        paths.extend(PathList::Exposed.read(index)?);
        paths.sort();
        paths.dedup_by(|inner, outer| inner.starts_with(outer));
        Ok(paths)
    }

    /// Lists the files that were added since the last snapshot, apart from ignored ones.
    pub async fn untracked(&self, folder: &Path, index: &Path) -> anyhow::Result<Vec<PathBuf>> {
        let list = ["ls-files", "-z", "--others", "--exclude-standard"];
        let listing = Git::new(&self.folder)
            .work_tree(folder, index)
            .run(&list)
            .await?;
        Ok(paths(&listing).map(Path::to_owned).collect())
    }

    /// What was added, changed or deleted since `check_out`, ignored files aside.
    pub async fn edits(&self, folder: &Path, index: &Path) -> anyhow::Result<Vec<String>> {
        // Handing the files to their user has changed all else that Git would compare.
        let git = Git::new(&self.folder)
            .work_tree(folder, index)
            .setting("core.checkStat=minimal");
        let list = [
            "ls-files",
            "-z",
            "--modified",
            "--others",
            "--exclude-standard",
        ];
        let listing = git.setting("core.trustctime=false").run(&list).await?;
        Ok(items(&listing)
            .map(|path| String::from_utf8_lossy(path).into_owned())
            .collect())
    }
}
