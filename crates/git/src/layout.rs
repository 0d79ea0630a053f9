//! Writes the files of a Git directory directly, where that is quicker or safer than running Git.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use walkdir::WalkDir;
use zeroshot_protocol::ids::ObjectId;

/// The extension of a marker beside an index, which spares later snapshots a listing.
pub(crate) const NO_SUBMODULES: &str = "no-submodules";

/// Creates an empty repository that also reads the object stores in `alternates`. This is quicker
/// than `git init`, and copies no templates.
pub fn create_repository(directory: &Path, branch: &str, alternates: &[PathBuf]) -> io::Result<()> {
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
    let head = format!("ref: refs/heads/{branch}\n");
    fs::write(directory.join("HEAD"), head)
}

/// Copies an index with its modification time. Git compares that time with each file's, to decide
/// which files it must read again.
pub fn copy_index(index: &Path, copy: &Path) -> io::Result<()> {
    let modified = index.metadata()?.modified()?;
    fs::copy(index, copy)?;
    fs::File::open(copy)?.set_modified(modified)
}

/// Sets a ref by renaming a file into place, which leaves no lock behind if the server is killed.
pub fn set_ref(repository: &Path, name: &str, target: &ObjectId) -> io::Result<()> {
    let draft = repository.join("ref.draft");
    let file = repository.join(name);
    fs::create_dir_all(file.parent().unwrap_or(repository))?;
    fs::write(&draft, format!("{target}\n"))?;
    fs::rename(draft, file)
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
