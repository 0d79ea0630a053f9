//! The directory that gives every container the forwarder and the server's certificate authorities.
//!
//! The forwarder is a copy of this program, with its own loader and libraries, so that it runs in
//! any image. The directory is made once for each version of the program and of the authorities.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use zeroshot_error::{Context, Result};
use zeroshot_host::{directories, platform, run_blocking};

use super::DockerSandbox;
use super::image::short_digest;
use crate::forwarder::{FORWARD, PROGRAM_DIRECTORY};

const DIRECTORY: &str = "forwarder";
const PROGRAM: &str = "forwarder";
const LOADER: &str = "loader";
/// Local runs of two versions may share the parent directory, so an unused copy is kept this long.
const UNUSED_LIFETIME: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub struct ForwarderFiles {
    pub directory: PathBuf,
    pub has_authorities: bool,
    pub has_loader: bool,
}

impl ForwarderFiles {
    /// Returns the start of the command that runs the forwarder in a container.
    pub fn command(&self) -> Vec<String> {
        let mut words = Vec::new();
        if self.has_loader {
            let loader = format!("{PROGRAM_DIRECTORY}/{LOADER}");
            words.extend([loader, "--library-path".into(), PROGRAM_DIRECTORY.into()]);
        }
        words.extend([format!("{PROGRAM_DIRECTORY}/{PROGRAM}"), FORWARD.into()]);
        words
    }

    /// Marks the files as used. Returns false if they have been removed.
    fn touch(&self) -> bool {
        let directory = fs::File::open(&self.directory);
        directory.is_ok_and(|open| open.set_modified(SystemTime::now()).is_ok())
    }
}

impl DockerSandbox {
    pub(super) async fn forwarder_files(&self) -> Result<ForwarderFiles> {
        let mut known = self.forwarder_files.lock().await;
        if let Some(files) = known.as_ref().filter(|files| files.touch()) {
            return Ok(files.clone());
        }
        let parent = self.settings.cache_directory.join(DIRECTORY);
        let authorities = self.authorities.clone();
        let installed = run_blocking(move || install(&parent, &authorities)).await;
        let files = installed.context("cannot prepare the forwarder for containers")?;
        Ok(known.insert(files).clone())
    }
}

fn install(parent: &Path, authorities: &[Vec<u8>]) -> Result<ForwarderFiles> {
    let program = platform::own_program()?;
    let file = program.metadata()?;
    let version = (
        file.len(),
        file.mtime(),
        file.mtime_nsec(),
        hex::encode(authorities.concat()),
    );
    let directory = parent.join(short_digest(&format!("{version:?}")));
    if !directory.exists() {
        directories::create_private(parent)?;
        remove_unused(parent);
        let draft = tempfile::tempdir_in(parent)?;
        let path = draft.path();
        copy_program(&program, path)?;
        if !authorities.is_empty() {
            super::authorities::write(path, authorities)?;
        }
        for entry in path.read_dir()? {
            let file = fs::File::open(entry?.path())?;
            file.set_permissions(Permissions::from_mode(0o755))?;
            file.sync_all()?;
        }
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
        // Another local run may have been quicker.
        fs::rename(path, &directory)
            .or_else(|error| directory.metadata().map(drop).or(Err(error)))?;
    }
    let files = ForwarderFiles {
        has_authorities: !authorities.is_empty(),
        has_loader: directory.join(LOADER).exists(),
        directory,
    };
    files.touch();
    Ok(files)
}

/// Copies the program, and what `ldd` would list for it. A static program lists nothing.
fn copy_program(program: &Path, directory: &Path) -> Result<()> {
    fs::copy(program, directory.join(PROGRAM))?;
    let mut command = Command::new(program);
    let listed = command.arg("--version").env("LD_TRACE_LOADED_OBJECTS", "1");
    let listed = listed.env_remove("LD_PRELOAD").output()?.stdout;
    for line in String::from_utf8_lossy(&listed).lines() {
        let (library, _address) = line.trim().rsplit_once(" (").unwrap_or_default();
        let (name, path) = library.split_once(" => ").unwrap_or((library, library));
        if path.starts_with('/') {
            // Only the loader is named by its path.
            let name = if name.starts_with('/') { LOADER } else { name };
            fs::copy(path, directory.join(name))?;
        }
    }
    Ok(())
}

fn remove_unused(parent: &Path) {
    for entry in parent.read_dir().into_iter().flatten().flatten() {
        if directories::is_older_than(&entry.path(), UNUSED_LIFETIME) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
