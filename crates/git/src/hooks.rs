//! Saves the user's Git hooks when a local run starts, so that its work cannot change them.
//!
//! Hooks find their helpers relative to their own path. So each file is saved under its path in the
//! working copy, and is later put at the same path in a copy of the work.
//!
//! ```text
//! names      the hooks that exist, one on each line
//! directory  the relative path of their directory
//! settings   the names and values of Git settings, each ended by a NUL
//! files/     the files
//! ```

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::Access;
use walkdir::WalkDir;

use crate::lists::nul_terminated;

pub const PRE_COMMIT: &str = "pre-commit";
pub const PRE_PUSH: &str = "pre-push";
const HOOKS: [&str; 4] = [PRE_COMMIT, "prepare-commit-msg", "commit-msg", PRE_PUSH];
const DIRECTORY: &str = "git-hooks";
/// Where hooks from outside the working copy go.
const EXTERNAL: &str = ".git/external-hooks";

/// Where the user's hooks are. All paths are canonical.
pub struct HookSource {
    pub root: PathBuf,
    /// The Git directory that all worktrees of the repository share.
    pub common_directory: PathBuf,
    pub hooks_directory: PathBuf,
    /// The repository's own settings that hooks may read.
    pub settings: Vec<(String, String)>,
}

/// The saved hooks of a local run.
pub struct SavedHooks {
    directory: PathBuf,
}

impl SavedHooks {
    pub fn in_storage(storage: &Path) -> Self {
        Self {
            directory: storage.join(DIRECTORY),
        }
    }

    /// Replaces the saved hooks with those of `source`, if there is one.
    pub fn replace(&self, source: Option<&HookSource>) -> io::Result<()> {
        if self.directory.exists() {
            fs::remove_dir_all(&self.directory)?;
        }
        let Some(source) = source else {
            return Ok(());
        };
        let is_active = |name: &&str| {
            let hook = source.hooks_directory.join(name);
            hook.is_file() && rustix::fs::access(&hook, Access::EXEC_OK).is_ok()
        };
        let names = Vec::from_iter(HOOKS.into_iter().filter(is_active));
        if names.is_empty() {
            return Ok(());
        }
        for file in source.files() {
            source.save(&file, &self.directory.join("files"))?;
        }
        let place = source.place_of(&source.hooks_directory).unwrap_or_default();
        let place = Path::new(".").join(place).display().to_string();
        fs::write(self.directory.join("directory"), &place)?;
        // Lefthook complains about this setting, even if it has the default value.
        let hooks_path = (place != "./.git/hooks").then(|| ("core.hooksPath".into(), place));
        let settings = source.settings.iter().chain(&hooks_path);
        let settings = nul_terminated(settings.flat_map(|(name, value)| [name, value]));
        fs::write(self.directory.join("settings"), settings)?;
        fs::write(self.directory.join("names"), names.join("\n"))
    }

    /// Returns the names of the saved hooks.
    pub fn names(&self) -> io::Result<Vec<String>> {
        match fs::read_to_string(self.directory.join("names")) {
            Ok(names) => Ok(names.lines().map(Into::into).collect()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    /// Copies everything that was saved to a new directory.
    pub fn copy_to(&self, destination: &Path) -> io::Result<()> {
        for entry in WalkDir::new(&self.directory) {
            let entry = entry?;
            let relative = entry.path().strip_prefix(&self.directory);
            let copy = destination.join(relative.map_err(io::Error::other)?);
            if entry.file_type().is_dir() {
                fs::create_dir_all(copy)?;
            } else if entry.path_is_symlink() {
                symlink(entry.path().read_link()?, copy)?;
            } else {
                fs::copy(entry.path(), copy)?;
            }
        }
        Ok(())
    }
}

impl HookSource {
    /// Lists the hooks, with the files beside them.
    fn files(&self) -> Vec<PathBuf> {
        let hooks = &self.hooks_directory;
        // A hook under `core.hooksPath` often goes on to run the one in `.git/hooks`.
        let mut directories = vec![hooks.as_path()];
        let default = self.common_directory.join("hooks");
        directories.push(&default);
        // Husky's hooks in `.husky/_` only run the scripts in `.husky`.
        directories.extend(hooks.parent().filter(|_| hooks.ends_with("_")));
        let mut files = Vec::from(HOOKS.map(|name| hooks.join(name)));
        for directory in directories {
            if !self.root.starts_with(directory) {
                let entries = WalkDir::new(directory)
                    .follow_root_links(false)
                    .min_depth(1);
                let entries = entries
                    .into_iter()
                    .filter_entry(|entry| entry.file_name() != ".git");
                files.extend(entries.flatten().map(walkdir::DirEntry::into_path));
            }
        }
        files.retain(|file| {
            file.extension()
                .is_none_or(|extension| extension != "sample")
        });
        files
    }

    /// Saves one file under `files`. A link stays a link, since a script may look for its helpers
    /// beside its real path. What it leads to is saved too, if that belongs to the project.
    fn save(&self, file: &Path, files: &Path) -> io::Result<()> {
        let (Some(place), Ok(real)) = (self.place_of(file), file.canonicalize()) else {
            return Ok(());
        };
        let copy = files.join(&place);
        let is_link = file.is_symlink();
        if copy.symlink_metadata().is_ok() || !(is_link || file.is_file()) {
            return Ok(());
        }
        fs::create_dir_all(copy.parent().unwrap_or(files))?;
        if !is_link {
            return fs::copy(file, copy).map(drop);
        }
        let Some(real_place) = self.place_of(&real) else {
            return symlink(real, copy);
        };
        let to_root = PathBuf::from_iter(place.iter().skip(1).map(|_| ".."));
        symlink(to_root.join(real_place), copy)?;
        self.save(&real, files)
    }

    /// Returns the relative path that a file gets in a copy of the work, if it gets one.
    fn place_of(&self, path: &Path) -> Option<PathBuf> {
        let places = [
            (&self.common_directory, ".git"),
            (&self.root, ""),
            (&self.hooks_directory, EXTERNAL),
        ];
        places.into_iter().find_map(|(directory, place)| {
            Some(Path::new(place).join(path.strip_prefix(directory).ok()?))
        })
    }
}
