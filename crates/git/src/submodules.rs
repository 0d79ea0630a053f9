//! Checks submodules out, and finds edits in them.
//!
//! A tree holds only a submodule's commit, so an edit inside one can never be delivered.
//! An agent may have written a submodule's `.git`, so Git is never run with it. Each submodule
//! gets a repository of Zeroshot's own instead, which borrows the objects and the refs.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use zeroshot_error::{Result, ensure};
use zeroshot_protocol::ids::ObjectId;

use crate::Repository;
use crate::command::Git;
use crate::layout::NO_SUBMODULES;
use crate::layout::{copy_index, create_repository};
use crate::lists::{items, paths};
use crate::quarantine::Quarantine;
use zeroshot_host::dependencies::NAMES as DEPENDENCY_NAMES;
use zeroshot_host::directories;

struct Submodule {
    /// The path, relative to the workspace.
    path: PathBuf,
    commit: ObjectId,
}

/// What `check_out_submodules` did. All paths are relative to the workspace.
#[derive(Default)]
pub struct SubmoduleCheckout {
    /// The ignored files that the user has inside the submodules.
    pub ignored: Vec<PathBuf>,
    /// The submodules that stay empty, because the user's clone of them lacks the commit.
    pub missing: Vec<PathBuf>,
}

/// What `inspect_submodules` found. All paths are relative to the workspace.
#[derive(Default)]
pub struct SubmoduleReport {
    /// The edits that no snapshot can hold.
    pub edits: Vec<PathBuf>,
    pub ignored: Vec<PathBuf>,
}

impl Repository {
    /// Fills each submodule that is checked out in `project`, the user's working copy, with the
    /// files of the commit that `index` records.
    pub async fn check_out_submodules(
        &self,
        directory: &Path,
        index: &Path,
        project: &Path,
    ) -> Result<SubmoduleCheckout> {
        let mut checkout = SubmoduleCheckout::default();
        let mut pending = self.submodules(directory, index).await?;
        if !pending.is_empty() {
            let declared = self.declared_submodules(directory).await?;
            pending.retain(|submodule| declared.contains(&submodule.path));
        }
        while let Some(Submodule { path, commit }) = pending.pop() {
            let Some(clone) = self.git_directory_in(&project.join(&path)).await else {
                continue;
            };
            let view = SubmoduleView::new(self, index, &path, Some(&clone))?;
            let files = directory.join(&path);
            if view
                .git(&files)
                .run(&["cat-file", "-e", commit.as_str()])
                .await
                .is_err()
            {
                directories::remove(view.git_directory).await?;
                checkout.missing.push(path);
                continue;
            }
            view.git(&files)
                .run(&["read-tree", "--reset", "-u", commit.as_str()])
                .await?;
            view.create_dot_git(&files, &clone, &commit).await?;
            checkout.ignored.extend(view.ignored(project, &path).await?);
            pending.extend(list_submodules(view.git(&files), &path).await?);
        }
        Ok(checkout)
    }

    /// Compares each submodule with the commit that the latest snapshot has for it. Moving one to
    /// a commit that its remote does not have counts as an edit. `project` is the user's working
    /// copy, or `None` on a target.
    pub async fn inspect_submodules(
        &self,
        directory: &Path,
        index: &Path,
        project: Option<&Path>,
    ) -> Result<SubmoduleReport> {
        let mut report = SubmoduleReport::default();
        let mut pending = self.submodules(directory, index).await?;
        let outermost: HashSet<_> = pending.iter().map(|outer| outer.path.clone()).collect();
        while let Some(submodule) = pending.pop() {
            let Submodule { path, commit } = &submodule;
            let files = directory.join(path);
            let was_filled = SubmoduleView::git_directory_of(index, path)
                .join("index")
                .exists();
            let is_directory = files.symlink_metadata().is_ok_and(|found| found.is_dir());
            if !is_directory || is_empty(&files) && (project.is_none() || !was_filled) {
                continue;
            }
            let own_clone = self.git_directory_in(&files).await;
            let clone = match (&own_clone, project) {
                (None, Some(project)) => self.git_directory_in(&project.join(path)).await,
                _ => own_clone.clone(),
            };
            let view = SubmoduleView::new(self, index, path, clone.as_deref())?;
            // On a target, a `.git` may point to any of the server's files. So neither Git's error
            // nor the names that it lists are passed on.
            let Ok(changed) = view
                .changes(&files, clone.is_some().then_some(commit))
                .await
            else {
                report.edits.push(path.clone());
                continue;
            };
            let is_unpublished = outermost.contains(path)
                && own_clone.is_some()
                && !self.is_in_base(&submodule).await?
                && !view.is_published(commit).await;
            let may_name_files = project.is_some() || own_clone.is_none();
            if is_unpublished || !may_name_files && !changed.is_empty() {
                report.edits.push(path.clone());
            } else {
                report
                    .edits
                    .extend(changed.iter().map(|file| path.join(file)));
            }
            report.ignored.extend(view.ignored(directory, path).await?);
            pending.extend(list_submodules(view.git(&files), path).await?);
        }
        Ok(report)
    }

    /// Lists the entries directly inside each submodule of a local run, for the copies that checks
    /// work in.
    pub async fn submodule_files(&self, directory: &Path, index: &Path) -> Result<Vec<PathBuf>> {
        if self.local_settings.is_none() {
            return Ok(Vec::new());
        }
        let mut files = Vec::new();
        for Submodule { path, .. } in self.submodules(directory, index).await? {
            let entries = directory
                .join(&path)
                .read_dir()
                .into_iter()
                .flatten()
                .flatten();
            let names = entries
                .map(|entry| entry.file_name())
                .filter(|name| name != ".git");
            files.extend(names.map(|name| path.join(name)));
        }
        Ok(files)
    }

    async fn submodules(&self, directory: &Path, index: &Path) -> Result<Vec<Submodule>> {
        let marker = index.with_extension(NO_SUBMODULES);
        if marker.exists() {
            return Ok(Vec::new());
        }
        let git = Git::new(&self.directory).work_tree(directory, index);
        let submodules = list_submodules(git, Path::new("")).await?;
        if submodules.is_empty() {
            fs::write(marker, "")?;
        }
        Ok(submodules)
    }

    /// Returns the paths that the directory's `.gitmodules` names.
    async fn declared_submodules(&self, directory: &Path) -> Result<HashSet<PathBuf>> {
        let file = directory.join(".gitmodules");
        if !file.symlink_metadata().is_ok_and(|found| found.is_file()) {
            return Ok(HashSet::new());
        }
        let git = Git::new(&self.directory)
            .env("GIT_CONFIG", file)
            .allow_exit_one();
        let settings = git
            .run(&["config", "-z", "--get-regexp", r"^submodule\..*\.path$"])
            .await?;
        let values = items(&settings).filter_map(|entry| split_once(entry, b'\n'));
        Ok(values
            .map(|(_, path)| OsStr::from_bytes(path).into())
            .collect())
    }

    /// Follows a working copy's `.git`, which may be a file that names the real directory.
    async fn git_directory_in(&self, working_copy: &Path) -> Option<PathBuf> {
        let dot_git = working_copy.join(".git");
        dot_git.symlink_metadata().ok()?;
        let resolve = ["rev-parse", "--resolve-git-dir", dot_git.to_str()?];
        let output = Git::new(&self.directory).run(&resolve).await.ok()?;
        Some(OsStr::from_bytes(output.trim_ascii_end()).into())
    }

    async fn is_in_base(&self, submodule: &Submodule) -> Result<bool> {
        let Submodule { path, commit } = submodule;
        let entry = format!("{}:{}", self.base(), path.display());
        let git = Git::new(&self.directory).allow_exit_one();
        let recorded = git
            .run(&["rev-parse", "--quiet", "--verify", &entry])
            .await?;
        Ok(recorded.trim_ascii_end() == commit.as_str().as_bytes())
    }
}

impl Quarantine<'_> {
    /// Returns the submodules that were taken out of `.gitmodules` and replaced by ordinary files.
    pub async fn vendored_submodules(&self) -> Result<Vec<PathBuf>> {
        let submodules = self
            .repository
            .submodules(self.directory, self.index)
            .await?;
        let mut paths: Vec<_> = submodules
            .into_iter()
            .map(|submodule| submodule.path)
            .collect();
        paths.retain(|path| {
            let files = self.directory.join(path);
            !files.join(".git").exists() && !is_empty(&files)
        });
        if !paths.is_empty() {
            // A `.gitmodules` that Git cannot parse takes no submodule out.
            let declared = self.repository.declared_submodules(self.directory).await;
            paths.retain(|path| {
                declared
                    .as_ref()
                    .is_ok_and(|declared| !declared.contains(path))
            });
        }
        Ok(paths)
    }
}

/// The engine's own repository for one submodule. It lies beside the workspace's index.
struct SubmoduleView {
    git_directory: PathBuf,
}

impl SubmoduleView {
    fn git_directory_of(index: &Path, submodule: &Path) -> PathBuf {
        let name = hex::encode(Sha256::digest(submodule.as_os_str().as_bytes()));
        index.with_extension("submodules").join(name)
    }

    /// Creates the repository, which reads the objects and refs of the Git directory `clone`.
    fn new(
        repository: &Repository,
        index: &Path,
        submodule: &Path,
        clone: Option<&Path>,
    ) -> std::io::Result<Self> {
        let git_directory = Self::git_directory_of(index, submodule);
        let objects = clone.map(|clone| clone.join("objects"));
        create_repository(&git_directory, "main", objects.as_slice())?;
        fs::copy(
            repository.directory.join("config"),
            git_directory.join("config"),
        )?;
        let excludes = fs::read(repository.directory.join("info/exclude")).unwrap_or_default();
        let caches = DEPENDENCY_NAMES.join("\n") + "\n";
        fs::write(
            git_directory.join("info/exclude"),
            [caches.as_bytes(), &excludes].concat(),
        )?;
        // A Git that was killed may have left its lock.
        let _ = fs::remove_file(git_directory.join("index.lock"));
        for name in ["packed-refs", "refs/remotes", "refs/tags", "shallow"] {
            let _ = fs::remove_file(git_directory.join(name));
            if let Some(target) = clone.map(|clone| clone.join(name)).filter(|at| at.exists()) {
                symlink(target, git_directory.join(name))?;
            }
        }
        Ok(Self { git_directory })
    }

    fn git(&self, files: &Path) -> Git {
        Git::new(&self.git_directory).work_tree(files, &self.git_directory.join("index"))
    }

    /// Lists the files that differ from the commit, or without one all files.
    async fn changes(&self, files: &Path, commit: Option<&ObjectId>) -> Result<Vec<PathBuf>> {
        let tree = commit.map_or("--empty", ObjectId::as_str);
        self.git(files).run(&["read-tree", "--reset", tree]).await?;
        // This saves the files' times, so that the next snapshot need not read them again.
        let refresh = ["update-index", "-q", "--ignore-submodules", "--refresh"];
        self.git(files).allow_exit_one().run(&refresh).await?;
        let list = [
            "ls-files",
            "-z",
            "--modified",
            "--others",
            "--exclude-standard",
        ];
        let (listing, warnings) = self.git(files).run_with_warnings(&list).await?;
        ensure!(!warnings.contains("Permission denied"), "{warnings}");
        Ok(paths(&listing).map(Path::to_owned).collect())
    }

    /// Lists the ignored files in the submodule at `path` of `root`.
    async fn ignored(&self, root: &Path, path: &Path) -> Result<Vec<PathBuf>> {
        let list = [
            "ls-files",
            "-z",
            "--others",
            "--ignored",
            "--exclude-standard",
            "--directory",
        ];
        let listing = self.git(&root.join(path)).run(&list).await?;
        Ok(paths(&listing)
            .map(|inner| path.join(inner).iter().collect())
            .collect())
    }

    /// Gives the files a `.git` for the agent's own use, so that `git submodule update` accepts
    /// them.
    async fn create_dot_git(&self, files: &Path, clone: &Path, commit: &ObjectId) -> Result<()> {
        let dot_git = files.join(".git");
        let _ = fs::remove_file(&dot_git);
        directories::remove(dot_git.clone()).await?;
        create_repository(&dot_git, "main", &[clone.join("objects")])?;
        fs::write(dot_git.join("HEAD"), format!("{commit}\n"))?;
        for name in ["config", "shallow"]
            .into_iter()
            .filter(|name| self.git_directory.join(name).exists())
        {
            fs::copy(self.git_directory.join(name), dot_git.join(name))?;
        }
        Ok(copy_index(
            &self.git_directory.join("index"),
            &dot_git.join("index"),
        )?)
    }

    /// Returns true if the commit is in the history of a branch or a tag that was fetched.
    async fn is_published(&self, commit: &ObjectId) -> bool {
        let list_unpublished = [
            "rev-list",
            "-1",
            commit.as_str(),
            "--not",
            "--remotes",
            "--tags",
        ];
        Git::new(&self.git_directory)
            .run(&list_unpublished)
            .await
            .is_ok_and(|list| list.is_empty())
    }
}

/// Lists the submodules in the index of `git`, whose work tree is `parent`.
async fn list_submodules(git: Git, parent: &Path) -> Result<Vec<Submodule>> {
    let listing = git.run(&["ls-files", "-z", "--stage"]).await?;
    // Each entry is `MODE ID STAGE`, a tab and the path.
    let submodules = items(&listing).filter_map(|entry| {
        let (commit, rest) = split_once(entry.strip_prefix(b"160000 ")?, b' ')?;
        let (_, path) = split_once(rest, b'\t')?;
        Some(Submodule {
            path: parent.join(OsStr::from_bytes(path)),
            commit: str::from_utf8(commit).ok()?.parse().ok()?,
        })
    });
    Ok(submodules.collect())
}

fn split_once(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    memchr::memchr(separator, bytes).map(|at| (&bytes[..at], &bytes[at + 1..]))
}

fn is_empty(directory: &Path) -> bool {
    directory
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_none())
}
