//! Lists submodules, and checks them out.
//!
//! Each submodule has a `Repository` of its own inside its parent's, which borrows the objects of a
//! mirror or of the user's clone. A commit is checked out only once it has been marked as fetched.
//! An agent may have written the `.git` in a submodule's directory, so Git is never run with that.

mod edits;

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use zeroshot_error::{Context, Result};
use zeroshot_host::dependencies::NAMES as DEPENDENCY_NAMES;
use zeroshot_host::directories;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::Address;

use crate::command::Git;
use crate::config::Entry;
use crate::layout::{MODULES, NO_SUBMODULES, alternates, is_pinned, is_real_directory, pin};
use crate::lists::{items, split_once};
use crate::{Refs, Repository};

/// A submodule that a tree records and its `.gitmodules` names.
#[derive(PartialEq)]
pub struct Submodule {
    /// The path, relative to the parent repository.
    pub path: PathBuf,
    pub commit: ObjectId,
    /// The address as `.gitmodules` has it, which may be relative to the parent's.
    pub url: String,
    /// Whether `update = none` keeps the submodule out of a clone.
    pub is_optional: bool,
}

/// A tree's or an index's entry for a submodule.
struct Gitlink {
    path: PathBuf,
    commit: ObjectId,
}

/// What `.gitmodules` says about one submodule.
#[derive(Default)]
struct Declaration {
    path: PathBuf,
    url: String,
    is_optional: bool,
}

impl Repository {
    /// Lists the submodules that lie directly in `tree`.
    pub async fn submodules(&self, tree: &ObjectId) -> Result<Vec<Submodule>> {
        let entries = self.read_config(tree, ".gitmodules").await;
        let mut declared = declarations(entries.context("cannot read .gitmodules")?);
        if declared.is_empty() {
            return Ok(Vec::new());
        }
        let list = ["ls-tree", "-r", "-d", "-z", tree.as_str()];
        let listing = Git::new(&self.directory).run(&list).await?;
        let submodules = gitlinks(&listing).filter_map(|Gitlink { path, commit }| {
            let declaration = declared.remove(&path)?;
            Some(Submodule {
                path,
                commit,
                url: declaration.url,
                is_optional: declaration.is_optional,
            })
        });
        Ok(submodules.collect())
    }

    /// Returns the repository of the submodule at `path`, which exists after `add_objects_of`.
    pub fn submodule(&self, path: &Path) -> Self {
        let mut submodule = Self::new(self.directory.join(MODULES).join(name_of(path)), None);
        submodule.user_settings = self.user_settings.clone();
        submodule.skips_lfs_content = self.skips_lfs_content;
        submodule.is_submodule = true;
        submodule
    }

    /// Lets a submodule's repository read the objects of a mirror or a clone, and gives it `refs`.
    /// `excludes` has the patterns that the user's Git ignores.
    pub fn add_objects_of(
        &self,
        git_directory: &Path,
        refs: &Refs,
        origin: Option<&Address>,
        excludes: &str,
    ) -> Result<()> {
        let mut stores = alternates(&self.directory);
        let store = git_directory.join("objects");
        if !stores.contains(&store) {
            stores.push(store);
        }
        self.borrow(&stores, refs, origin)?;
        // Running a submodule's code leaves caches that its own `.gitignore` may not cover.
        let excludes = format!("{}\n{excludes}", DEPENDENCY_NAMES.join("\n"));
        Ok(fs::write(self.directory.join("info/exclude"), excludes)?)
    }

    pub async fn has_commit(&self, commit: &ObjectId) -> bool {
        self.tree_of(commit).await.is_ok()
    }

    /// Returns true if one of the remote's tags or branches has `commit` in its history.
    pub async fn is_published(&self, commit: &ObjectId) -> bool {
        let list_unpublished = [
            "rev-list",
            "-1",
            commit.as_str(),
            "--not",
            "--remotes",
            "--tags",
        ];
        let unpublished = Git::new(&self.directory).run(&list_unpublished).await;
        unpublished.is_ok_and(|list| list.is_empty())
    }

    /// Records that a submodule's commit may be checked out and delivered.
    pub fn mark_fetched(&self, commit: &ObjectId) -> Result<()> {
        Ok(pin(&self.directory, commit)?)
    }

    pub fn is_fetched(&self, commit: &ObjectId) -> bool {
        is_pinned(&self.directory, commit)
    }

    /// Follows a working copy's `.git`, which may be a file that names the real directory.
    pub async fn git_directory_in(&self, working_copy: &Path) -> Option<PathBuf> {
        let dot_git = working_copy.join(".git");
        dot_git.symlink_metadata().ok()?;
        let resolve = ["rev-parse", "--resolve-git-dir", dot_git.to_str()?];
        let output = Git::new(&self.directory).run(&resolve).await.ok()?;
        Some(OsStr::from_bytes(output.trim_ascii_end()).into())
    }

    /// Sets each fetched submodule in `directory` to the commit that `index` records, recursively.
    pub async fn check_out_submodules(&self, directory: &Path, index: &Path) -> Result<()> {
        if !self.directory.join(MODULES).exists() {
            return Ok(());
        }
        for Gitlink { path, commit } in self.gitlinks(directory, index).await? {
            let submodule = self.submodule(&path);
            if submodule.is_fetched(&commit) && is_real_directory(directory, &path) {
                let index = submodule_index(index, &path)?;
                Box::pin(submodule.reset(&commit, &directory.join(&path), &index))
                    .await
                    .with_context(|| format!("cannot check out {}", path.display()))?;
            }
        }
        Ok(())
    }

    /// Lists the ignored files inside the submodules that `index` has been used for. `directory`
    /// may be the user's working copy, which need not have those submodules.
    pub(crate) async fn ignored_in_submodules(
        &self,
        directory: &Path,
        index: &Path,
    ) -> Result<Vec<PathBuf>> {
        let mut ignored = Vec::new();
        if !self.directory.join(MODULES).exists() {
            return Ok(ignored);
        }
        for Gitlink { path, .. } in self.gitlinks(directory, index).await? {
            let index = submodule_index(index, &path)?;
            if index.exists() && is_real_directory(directory, &path) {
                let submodule = self.submodule(&path);
                let inner = Box::pin(submodule.ignored(&directory.join(&path), &index)).await?;
                ignored.extend(inner.iter().map(|file| path.join(file)));
            }
        }
        Ok(ignored)
    }

    /// Returns true if `index` has an entry for a submodule.
    pub async fn has_submodules(&self, directory: &Path, index: &Path) -> Result<bool> {
        Ok(!self.gitlinks(directory, index).await?.is_empty())
    }

    async fn gitlinks(&self, directory: &Path, index: &Path) -> Result<Vec<Gitlink>> {
        let marker = index.with_extension(NO_SUBMODULES);
        if marker.exists() {
            return Ok(Vec::new());
        }
        let git = Git::new(&self.directory).work_tree(directory, index);
        let listing = git.run(&["ls-files", "-z", "--stage"]).await?;
        let gitlinks = Vec::from_iter(gitlinks(&listing));
        if gitlinks.is_empty() {
            fs::write(marker, "")?;
        }
        Ok(gitlinks)
    }
}

/// Returns the engine's index for a submodule of the directory that has `index`.
fn submodule_index(index: &Path, submodule: &Path) -> Result<PathBuf> {
    let directory = index.with_extension("modules").join(name_of(submodule));
    directories::create_private(&directory)?;
    Ok(directory.join("index"))
}

/// Returns a file name for a submodule. Its own path or name could lead out of a directory.
fn name_of(path: &Path) -> String {
    hex::encode(&Sha256::digest(path.as_os_str().as_bytes())[..8])
}

/// Parses the entries `160000 commit ID` of `ls-tree` or `160000 ID STAGE` of `ls-files`, each of
/// which is followed by a tab and the path.
fn gitlinks(listing: &[u8]) -> impl Iterator<Item = Gitlink> {
    items(listing).filter_map(|entry| {
        let (fields, path) = split_once(entry.strip_prefix(b"160000 ")?, b'\t')?;
        let mut fields = str::from_utf8(fields).ok()?.split(' ');
        Some(Gitlink {
            path: OsStr::from_bytes(path).into(),
            commit: fields.find_map(|field| field.parse().ok())?,
        })
    })
}

/// Groups the entries of a `.gitmodules` by the submodules' paths.
fn declarations(entries: Vec<Entry>) -> HashMap<PathBuf, Declaration> {
    let mut by_name = BTreeMap::<String, Declaration>::new();
    for Entry { key, value } in entries {
        let key = key.strip_prefix("submodule.");
        let Some((name, setting)) = key.and_then(|key| key.rsplit_once('.')) else {
            continue;
        };
        let declaration = by_name.entry(name.into()).or_default();
        match setting {
            "path" => declaration.path = value.into(),
            "url" => declaration.url = value.to_string_lossy().into(),
            "update" => declaration.is_optional = value == "none",
            _ => {}
        }
    }
    let declarations = by_name.into_values();
    declarations.map(|one| (one.path.clone(), one)).collect()
}
