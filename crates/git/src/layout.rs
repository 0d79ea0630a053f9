//! Writes the files of a Git directory directly, where that is quicker or safer than running Git.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use walkdir::WalkDir;
use zeroshot_protocol::ids::ObjectId;

/// The extension of a marker beside an index, which spares later snapshots a listing.
pub(crate) const NO_SUBMODULES: &str = "no-submodules";

/// The directory in a repository that holds the repositories of its submodules.
pub(crate) const MODULES: &str = "modules";

/// Creates an empty repository that also reads the object stores in `alternates`. This is quicker
/// than `git init`, and copies no templates.
///
/// Its `HEAD` names a branch that never exists, so that Git LFS finds no `.lfsconfig` there.
pub fn create_repository(directory: &Path, alternates: &[PathBuf]) -> io::Result<()> {
    for inner in ["objects/info", "objects/pack", "refs/heads", "info"] {
        fs::create_dir_all(directory.join(inner))?;
    }
    let alternates: String = alternates
        .iter()
        .map(|objects| format!("{}\n", objects.display()))
        .collect();
    fs::write(directory.join("objects/info/alternates"), alternates)?;
    for readable in [
        "objects",
        "objects/info",
        "objects/pack",
        "objects/info/alternates",
    ] {
        fs::set_permissions(directory.join(readable), fs::Permissions::from_mode(0o755))?;
    }
    fs::write(directory.join("HEAD"), "ref: refs/heads/unborn\n")
}

/// Returns the other object stores that a repository reads.
pub fn alternates(repository: &Path) -> Vec<PathBuf> {
    let list = fs::read_to_string(repository.join("objects/info/alternates"));
    list.unwrap_or_default().lines().map(Into::into).collect()
}

/// Returns the object stores that a repository and its submodules' repositories borrow.
pub fn borrowed_stores(repository: &Path) -> Vec<PathBuf> {
    let modules = repository.join(MODULES).read_dir().into_iter().flatten();
    let mut stores = alternates(repository);
    for module in modules.flatten() {
        stores.extend(borrowed_stores(&module.path()));
    }
    stores
}

/// Copies an index with its modification time. Git compares that time with each file's, to decide
/// which files it must read again.
pub fn copy_index(index: &Path, copy: &Path) -> io::Result<()> {
    let modified = index.metadata()?.modified()?;
    fs::copy(index, copy)?;
    fs::File::open(copy)?.set_modified(modified)
}

pub fn set_ref(repository: &Path, name: &str, target: &ObjectId) -> io::Result<()> {
    replace_file(repository, name, &format!("{target}\n"))
}

/// Writes a file by renaming it into place, which leaves no lock behind if the server is killed.
pub fn replace_file(repository: &Path, name: &str, text: &str) -> io::Result<()> {
    let draft = repository.join("ref.draft");
    let file = repository.join(name);
    fs::create_dir_all(file.parent().unwrap_or(repository))?;
    fs::write(&draft, text)?;
    fs::rename(draft, file)
}

/// Records that a repository has `commit` with everything that it needs. Such refs also let a fetch
/// tell the remote what it need not send.
pub fn pin(repository: &Path, commit: &ObjectId) -> io::Result<()> {
    set_ref(repository, &format!("refs/pinned/{commit}"), commit)
}

pub fn is_pinned(repository: &Path, commit: &ObjectId) -> bool {
    let pinned = fs::read_to_string(repository.join(format!("refs/pinned/{commit}")));
    pinned.is_ok_and(|pinned| pinned.trim() == commit.as_str())
}

/// Where a workspace keeps the directories of its environment's `caches`. They count as ignored
/// files. Inside `.git`, no snapshot takes them and no linter reads them.
pub const CACHES_DIRECTORY: &str = ".git/zeroshot-caches";

/// Returns true if `path` is a directory inside `root`, and no part of the path is a link.
pub fn is_real_directory(root: &Path, path: &Path) -> bool {
    path.ancestors().all(|ancestor| {
        let metadata = root.join(ancestor).symlink_metadata();
        metadata.is_ok_and(|metadata| metadata.is_dir())
    })
}

pub fn is_empty_directory(directory: &Path) -> bool {
    let entries = directory.read_dir();
    entries.is_ok_and(|mut entries| entries.next().is_none())
}

/// Removes the partial objects and packs that Git leaves in a repository when it fails.
pub fn remove_partial_objects(repository: &Path) {
    let entries = WalkDir::new(repository.join("objects")).max_depth(2);
    for entry in entries.into_iter().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(b"tmp_") {
            // A file that cannot be removed now is removed with the repository.
            let _ = fs::remove_file(entry.path());
        }
    }
}
