//! Records a directory as a tree, hashing only what changed.
//!
//! `git add` and `git status` would run a nested repository's filters, which an agent can plant.
//! So the changed paths are listed by commands that run nothing, and given to `update-index`.
//! The agent's own index is never read, so `git add --force` has no effect on a snapshot.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::Access;
use rustix::io::Errno;
use zeroshot_error::{Context, Result};
use zeroshot_protocol::constraints::Pattern;
use zeroshot_protocol::ids::ObjectId;

use crate::attributes::LIST_ATTRIBUTE_FILES;
use crate::command::Git;
use crate::layout::is_real_directory;
use crate::lfs::Pointer;
use crate::lists::{items, nul_terminated, nul_terminated_paths, paths};
use crate::path_list::PathList;
use crate::patterns;
use crate::quarantine::{NewObjects, Quarantine};
use crate::{Repository, SecretFinding};
use zeroshot_redact::SecretScanner;

const EMPTY_BLOB: &str = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391";
const PLACEHOLDER: &str = ".zeroshot-placeholder";
const LIST_TRACKED_IGNORED: [&str; 5] = [
    "ls-files",
    "-z",
    "--cached",
    "--ignored",
    "--exclude-standard",
];

pub struct SnapshotRequest<'a> {
    pub directory: &'a Path,
    /// The engine's index of the directory.
    pub index: &'a Path,
    /// The snapshot before this one.
    pub earlier: &'a ObjectId,
    pub scanner: &'a SecretScanner,
    pub deliver_ignored: &'a [Pattern],
}

/// A snapshot, and what was left out of it. A file that is left out keeps its earlier content.
pub struct Capture {
    pub tree: ObjectId,
    /// The repository's pack with the objects that the earlier tree lacks.
    pub pack: Option<ObjectId>,
    /// The LFS files whose content only the run's repository has.
    pub lfs_files: Vec<Pointer>,
    pub leaks: Vec<SecretFinding>,
    /// One line for each path that Git could not read or store, with the reason.
    pub unreadable: BTreeSet<String>,
    /// The user's private files that `.gitignore` has ceased to cover since the last snapshot.
    pub no_longer_ignored: Vec<PathBuf>,
}

impl Repository {
    /// Records what later snapshots must know about the directory as it is now. Call this whenever
    /// `index` has been created or reset, before any step changes the directory.
    pub async fn record_checkout(&self, directory: &Path, index: &Path) -> Result<()> {
        let git = || Git::new(&self.directory).work_tree(directory, index);
        let (ignored, attributes, user_attributes) = tokio::try_join!(
            git().run(&LIST_TRACKED_IGNORED),
            git().run(&LIST_ATTRIBUTE_FILES),
            self.user_attributes()
        )?;
        PathList::TrackedIgnored.write(index, paths(&ignored))?;
        let users_file = (!user_attributes.is_empty()).then_some(Path::new(".git/info/attributes"));
        Ok(PathList::Attributes.write(index, paths(&attributes).chain(users_file))?)
    }

    /// Records a directory as a tree. The caller must take one snapshot of a directory at a time.
    pub async fn snapshot(&self, request: &SnapshotRequest<'_>) -> Result<Capture> {
        let quarantine = Quarantine::new(self, request.directory, request.index)?;
        let staging = Staging {
            quarantine: &quarantine,
            deliver_ignored: request.deliver_ignored,
            unreadable: Mutex::default(),
        };
        let no_longer_ignored = staging.stage_changes().await?;
        let unreadable = staging.unreadable.into_inner();
        // `write-tree` also rewrites the index, and marks the files that were modified in the same
        // second, so that the next snapshot reads them again.
        let tree = quarantine.git().object_id(&["write-tree"]).await?;
        let tree = quarantine
            .keep_untouched_files(request.earlier, tree)
            .await?;
        let (tree, leaks) = quarantine
            .remove_leaks(request.earlier, &tree, request.scanner)
            .await
            .context("cannot search the workspace for secrets")?;
        let NewObjects { pack, lfs_files } = quarantine.accept(&tree, request.earlier).await?;
        let exposed_before = PathList::NoLongerIgnored.read(request.index)?;
        PathList::NoLongerIgnored.write(request.index, &no_longer_ignored)?;
        let no_longer_ignored = no_longer_ignored
            .difference(&exposed_before)
            .cloned()
            .collect();
        Ok(Capture {
            tree,
            pack,
            lfs_files,
            leaks,
            unreadable,
            no_longer_ignored,
        })
    }
}

/// Brings a quarantine's index up to date with its directory.
struct Staging<'a> {
    quarantine: &'a Quarantine<'a>,
    deliver_ignored: &'a [Pattern],
    unreadable: Mutex<BTreeSet<String>>,
}

/// The files that the index lacks.
#[derive(Default)]
struct NewFiles {
    files: BTreeSet<PathBuf>,
    /// Nested repositories, which Git does not look into.
    repositories: Vec<PathBuf>,
    no_longer_ignored: HashSet<PathBuf>,
}

impl Staging<'_> {
    /// Returns the user's ignored files that `.gitignore` no longer covers, which are not staged.
    async fn stage_changes(&self) -> Result<HashSet<PathBuf>> {
        let list_changes = [
            "diff-files",
            "-z",
            "--name-status",
            "--ignore-submodules=dirty",
        ];
        let (changes, ignored, mut new) = tokio::try_join!(
            self.run(self.git(), &list_changes),
            self.run(self.git(), &LIST_TRACKED_IGNORED),
            self.new_files(),
        )?;
        let mut modified = BTreeSet::new();
        let mut removed = HashSet::new();
        for change in Vec::from_iter(items(&changes)).chunks_exact(2) {
            let path = PathBuf::from(OsStr::from_bytes(change[1]));
            // A path that changed its type leaves the index, and comes back as whatever it is now.
            if change[0] == b"M" && self.is_storable(&path) {
                modified.insert(path);
            } else {
                removed.insert(path);
            }
        }
        let ignored: HashSet<_> = paths(&ignored).map(Path::to_owned).collect();
        let tracked_ignored = PathList::TrackedIgnored.read(self.quarantine.index)?;
        removed.extend(self.newly_ignored(&ignored - &tracked_ignored).await?);
        removed.extend(self.quarantine.vendored_submodules().await?);
        modified.retain(|path| !removed.contains(path));
        if !removed.is_empty() {
            self.update("--force-remove", &removed).await?;
            new = self.new_files().await?;
        }
        // Git does not list a tracked, ignored file that one step deleted and another made again.
        let recreated = tracked_ignored.into_iter().filter(|path| {
            (!ignored.contains(path) || removed.contains(path)) && self.is_file_in_directory(path)
        });
        modified.extend(recreated);
        self.add(modified, new).await
    }

    async fn new_files(&self) -> Result<NewFiles> {
        let (untracked, delivered) = tokio::try_join!(
            self.run(
                self.git(),
                &["ls-files", "-z", "--others", "--exclude-standard"]
            ),
            self.list_delivered("--others"),
        )?;
        let private = if untracked.is_empty() {
            HashSet::new()
        } else {
            PathList::UserIgnored.read(self.quarantine.index)?
        };
        let delivered: HashSet<_> = paths(&delivered).collect();
        let mut new = NewFiles::default();
        for path in paths(&untracked).chain(delivered.iter().copied()) {
            let private_path = path.ancestors().find(|path| private.contains(*path));
            if let Some(private_path) = private_path.filter(|_| !delivered.contains(path)) {
                new.no_longer_ignored.insert(private_path.into());
            } else if path.as_os_str().as_bytes().ends_with(b"/") {
                new.repositories.push(path.into());
            } else {
                new.files.insert(path.into());
            }
        }
        Ok(new)
    }

    /// Lists the files that `deliverIgnored` names, among the `--cached` or the `--others`.
    async fn list_delivered(&self, among: &str) -> Result<Vec<u8>> {
        if self.deliver_ignored.is_empty() {
            return Ok(Vec::new());
        }
        let mut arguments = vec!["ls-files", "-z", among, "--ignored"];
        for pattern in self.deliver_ignored {
            arguments.extend(["--exclude", patterns::as_line(pattern)]);
        }
        self.run(self.git(), &arguments).await
    }

    /// Returns those of the `ignored` files that the run itself added before `.gitignore` covered
    /// them. They leave the work, as they would if the whole change were added at once.
    async fn newly_ignored(&self, mut ignored: HashSet<PathBuf>) -> Result<Vec<PathBuf>> {
        if ignored.is_empty() {
            return Ok(Vec::new());
        }
        for path in paths(&self.list_delivered("--cached").await?) {
            ignored.remove(path);
        }
        let base = self.quarantine.repository.base();
        let list_added = [
            "diff-index",
            "--cached",
            "-z",
            "--name-only",
            "--diff-filter=A",
            base.as_str(),
        ];
        let added = self.git().run(&list_added).await?;
        Ok(paths(&added)
            .filter(|path| ignored.contains(*path))
            .map(Path::to_owned)
            .collect())
    }

    /// Adds files to the index. A nested repository is a new submodule if `.gitmodules` names it.
    /// Any other becomes an ordinary directory through a temporary placeholder, because Git looks
    /// into it only if the index has an entry there.
    async fn add(
        &self,
        mut files: BTreeSet<PathBuf>,
        mut new: NewFiles,
    ) -> Result<HashSet<PathBuf>> {
        let mut placeholders = HashSet::new();
        loop {
            let submodules = self.quarantine.take_new_submodules(&mut new.repositories);
            files.extend(submodules.await);
            let mut entries = Vec::new();
            for placeholder in new
                .repositories
                .iter()
                .map(|directory| directory.join(PLACEHOLDER))
            {
                let mode_and_id = format!("100644 {EMPTY_BLOB}\t");
                let entry = [mode_and_id.as_bytes(), placeholder.as_os_str().as_bytes()].concat();
                entries.extend(placeholders.insert(placeholder).then_some(entry));
            }
            if entries.is_empty() {
                break;
            }
            let git = self.git().input(nul_terminated(entries));
            self.run(git, &["update-index", "-z", "--index-info"])
                .await?;
            new = self.new_files().await?;
        }
        files.append(&mut new.files);
        // One unreadable file would make Git give up on all the others.
        files.retain(|path| self.check_readable(path));
        if self.update("--add", &files).await.is_err() {
            // So would one file in the wrong encoding.
            let reasons = self.quarantine.remove_misencoded(&mut files).await?;
            self.unreadable.lock().extend(reasons);
            self.update("--add", &files).await?;
        }
        self.update("--force-remove", placeholders).await?;
        Ok(new.no_longer_ignored)
    }

    async fn update(
        &self,
        action: &str,
        paths: impl IntoIterator<Item: AsRef<Path>>,
    ) -> Result<()> {
        let paths = nul_terminated_paths(paths);
        if !paths.is_empty() {
            let update = [
                "update-index",
                "-z",
                "--remove",
                "--replace",
                action,
                "--stdin",
            ];
            self.run(self.git().input(paths), &update).await?;
        }
        Ok(())
    }

    /// Runs Git, and records the paths that it skips with only a warning.
    async fn run(&self, git: Git, arguments: &[&str]) -> Result<Vec<u8>> {
        let (output, warnings) = git.run_with_warnings(arguments).await?;
        let skipped = warnings.lines().filter(|line| {
            let is_vanished = line.ends_with("No such file or directory");
            line.ends_with("Permission denied")
                || line.starts_with("Ignoring path")
                || line.contains("could not open directory") && !is_vanished
        });
        let skipped = skipped.map(|line| line.trim_start_matches("warning: ").to_owned());
        self.unreadable.lock().extend(skipped);
        Ok(output)
    }

    /// Returns false for a file that cannot be read, and records it.
    fn check_readable(&self, path: &Path) -> bool {
        let file = self.quarantine.directory.join(path);
        let is_denied = match file.symlink_metadata() {
            Ok(found) => {
                found.is_file() && rustix::fs::access(&file, Access::READ_OK) == Err(Errno::ACCESS)
            }
            Err(error) => error.kind() == ErrorKind::PermissionDenied,
        };
        if is_denied {
            self.unreadable
                .lock()
                .insert(format!("{}: Permission denied", path.display()));
        }
        !is_denied
    }

    /// Returns false for a pipe or a socket that has replaced a file. Git lists it as modified, and
    /// then refuses to read it.
    fn is_storable(&self, path: &Path) -> bool {
        let found = self.quarantine.directory.join(path).symlink_metadata();
        found.is_ok_and(|found| found.is_file() || found.is_symlink() || found.is_dir())
    }

    /// Returns true if the path is a file or a link, and none of its parents is a link.
    fn is_file_in_directory(&self, path: &Path) -> bool {
        let directory = self.quarantine.directory;
        let metadata = directory.join(path).symlink_metadata();
        metadata.is_ok_and(|found| found.is_file() || found.is_symlink())
            && path
                .parent()
                .is_some_and(|parent| is_real_directory(directory, parent))
    }

    fn git(&self) -> Git {
        self.quarantine.git()
    }
}
