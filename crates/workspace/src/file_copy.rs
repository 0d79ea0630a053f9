//! Copies files that Git does not track, such as installed dependencies, into another directory.
//!
//! An earlier copy is reused, apart from the files that have changed on either side. No program can
//! set a file's ctime back, so neither a writer nor a reviewer can hide an edit.
//!
//! Another process may change the source during the copy. Every path is therefore resolved beneath
//! its root, and no link is followed out of it.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use cap_std::ambient_authority;
use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use rustix::fs::{AtFlags, FileType, Gid, OFlags, Uid};
use tokio_util::sync::CancellationToken;
use zeroshot_error::{Context, Result};

use crate::relocation::{MAX_REWRITTEN_BYTES, Relocation, may_hold_paths};

/// The limit on a copy's size. It does not apply if the file system supports reflinks.
const MAX_BYTES: u64 = 10 << 30;
const MAX_FILES: usize = 1_000_000;

/// Metadata that stays equal only while a file is unchanged. A directory's fingerprint says nothing
/// about its contents.
#[derive(Clone, Copy, PartialEq)]
struct FileFingerprint {
    mode: u32,
    inode: u64,
    bytes: u64,
    times: [i64; 4],
}

/// The fingerprints of a file's source and of its copy, at the time of copying.
#[derive(Clone, Copy, PartialEq)]
struct CopiedFile {
    source: FileFingerprint,
    copy: FileFingerprint,
}

type CopiedFiles = HashMap<OsString, CopiedFile>;

/// A file, or a directory and all that it contains. Each directory comes before its contents.
type Listing = Vec<(PathBuf, FileFingerprint)>;

/// A finished copy, which a later one can reuse.
pub struct IgnoredFilesCopy {
    pub directory: PathBuf,
    files: CopiedFiles,
    /// The requested paths that were left out because of their size, smallest first.
    pub too_large: Vec<PathBuf>,
}

pub struct CopyRequest {
    pub from: PathBuf,
    pub to: PathBuf,
    /// The files and directories to copy, relative to `from`. Those that `to` has are skipped.
    pub paths: Vec<PathBuf>,
    /// Files and directories to leave out. A directory is still made if anything in it is copied.
    pub withheld: HashSet<PathBuf>,
    /// How to rewrite absolute paths, which is needed unless the copy is mounted at `from`.
    pub relocation: Option<Relocation>,
    /// An earlier copy that is no longer in use. Its unchanged files are moved into the new copy.
    pub reusable: Option<IgnoredFilesCopy>,
    /// The user id that is to own the copied files.
    pub owner: Option<u32>,
    /// Stops the copy, and leaves it incomplete.
    pub cancel: CancellationToken,
}

impl CopyRequest {
    /// Returns a request for a plain copy, which this process's user owns.
    pub fn new(from: &Path, to: &Path, paths: Vec<PathBuf>) -> Self {
        Self {
            from: from.into(),
            to: to.into(),
            paths,
            withheld: HashSet::new(),
            relocation: None,
            reusable: None,
            owner: None,
            cancel: CancellationToken::new(),
        }
    }
}

/// A copy in progress.
struct Copier {
    from_path: PathBuf,
    from: Dir,
    to: Dir,
    owner: Option<u32>,
    relocation: Option<Relocation>,
    copied: CopiedFiles,
}

impl IgnoredFilesCopy {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Copies the requested files. This blocks.
    pub fn create(request: CopyRequest) -> Result<Self> {
        let mut copier = Copier {
            from: Dir::open_ambient_dir(&request.from, ambient_authority())?,
            to: Dir::open_ambient_dir(&request.to, ambient_authority())?,
            from_path: request.from,
            owner: request.owner,
            relocation: request.relocation,
            copied: CopiedFiles::new(),
        };
        let mut listings = Vec::new();
        for path in &request.paths {
            if copier.to.symlink_metadata(path).is_err() {
                let mut listing = list(&copier.from, path);
                remove_withheld(&mut listing, &request.withheld);
                listings.push(listing);
            }
        }
        listings.retain(|listing| !listing.is_empty());
        let too_large = remove_oversized(&mut listings, &request.to);
        let reusable = request.reusable.and_then(|copy| {
            let root = Dir::open_ambient_dir(&copy.directory, ambient_authority()).ok()?;
            Some((root, copy.files))
        });
        for listing in listings {
            let (top, _) = &listing[0];
            // This fails if the tree has a file or a link where the source has a directory.
            if copier.create_parents(top).is_err() {
                continue;
            }
            if let Some((root, files)) = &reusable {
                // Whatever a reviewer did to the earlier copy, at worst everything is copied again.
                let _ = copier.reuse(&listing, root, files);
            }
            for (path, fingerprint) in &listing {
                if request.cancel.is_cancelled() {
                    break;
                }
                match copier.copy_entry(path, *fingerprint) {
                    Err(error) if is_skippable(&error) => {}
                    result => result.with_context(|| format!("cannot copy {}", path.display()))?,
                }
            }
        }
        Ok(Self {
            directory: request.to,
            files: copier.copied,
            too_large,
        })
    }
}

impl Copier {
    /// Removes everything from an earlier copy of `listing` that has changed on either side, and
    /// moves the rest into the new copy.
    fn reuse(
        &mut self,
        listing: &Listing,
        earlier_root: &Dir,
        earlier_files: &CopiedFiles,
    ) -> io::Result<()> {
        let (top, _) = &listing[0];
        let sources: HashMap<_, _> = listing
            .iter()
            .map(|(path, fingerprint)| (path.as_os_str(), *fingerprint))
            .collect();
        let mut kept = CopiedFiles::with_capacity(sources.len());
        for (path, copy) in list(earlier_root, top) {
            let is_parent_kept = path
                .parent()
                .is_some_and(|parent| kept.contains_key(parent.as_os_str()));
            if path != *top && !is_parent_kept {
                continue;
            }
            let current = sources
                .get(path.as_os_str())
                .map(|&source| CopiedFile { source, copy });
            match current {
                Some(file) if earlier_files.get(path.as_os_str()) == Some(&file) => {
                    kept.insert(path.into(), file);
                }
                _ if copy.file_type() == FileType::Directory => {
                    earlier_root.remove_dir_all(path)?
                }
                _ => earlier_root.remove_file(path)?,
            }
        }
        if let Some(file) = kept.get_mut(top.as_os_str()) {
            earlier_root.rename(top, &self.to, top)?;
            // Renaming a file changes its ctime.
            file.copy = FileFingerprint::of(&self.to.symlink_metadata(top)?);
            self.copied.extend(kept);
        }
        Ok(())
    }

    /// Copies one file, link or empty directory, unless it was reused.
    fn copy_entry(&mut self, path: &Path, source: FileFingerprint) -> io::Result<()> {
        if self.copied.contains_key(path.as_os_str()) {
            return Ok(());
        }
        match source.file_type() {
            FileType::Directory => self.create_directory(path)?,
            FileType::Symlink => {
                self.to.symlink_contents(self.link_target(path)?, path)?;
                self.set_owner(path)?;
            }
            FileType::RegularFile => {
                let is_rewritten = self.copy_file(path, source)?;
                self.set_owner(path)?;
                // A rewritten file names this copy, so it is not recorded for a later one to reuse.
                if is_rewritten {
                    return Ok(());
                }
            }
            _ => return Ok(()),
        }
        let copy = FileFingerprint::of(&self.to.symlink_metadata(path)?);
        self.copied.insert(path.into(), CopiedFile { source, copy });
        Ok(())
    }

    /// Copies a regular file. Returns true if paths in it were rewritten.
    fn copy_file(&self, path: &Path, fingerprint: FileFingerprint) -> io::Result<bool> {
        let mut source = open_regular(&self.from, path)?;
        let mut options = OpenOptions::new();
        options
            .write(true)
            .create_new(true)
            .mode(fingerprint.mode & 0o777);
        let mut copy = self.to.open_with(path, &options)?.into_std();
        let mut modified = source.metadata()?.modified()?;
        // Build output that is dated in the future would look newer than the fresh checkout.
        if modified > SystemTime::now() {
            modified = SystemTime::now() - Duration::from_secs(3600);
        }
        let rewritten = self.rewritten_text(&mut source, path, fingerprint)?;
        if let Some(text) = &rewritten {
            copy.write_all(text.as_bytes())?;
            // Python would go on using the cached bytecode of a file whose time is unchanged.
            modified = modified
                .checked_sub(Duration::from_secs(1))
                .unwrap_or(modified);
        } else {
            // The kernel makes this a reflink where the file system can.
            io::copy(&mut source, &mut copy)?;
        }
        copy.set_modified(modified)?;
        Ok(rewritten.is_some())
    }

    /// Returns a file's text with its paths rewritten, or `None` if the file is to be copied as it
    /// is. The position in `source` is left at the start.
    fn rewritten_text(
        &self,
        source: &mut File,
        path: &Path,
        fingerprint: FileFingerprint,
    ) -> io::Result<Option<String>> {
        let Some(relocation) = self.relocation_for(path) else {
            return Ok(None);
        };
        let is_executable = fingerprint.mode & 0o111 != 0;
        if fingerprint.bytes > MAX_REWRITTEN_BYTES || !may_hold_paths(path, is_executable) {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        source.take(MAX_REWRITTEN_BYTES).read_to_end(&mut bytes)?;
        source.rewind()?;
        let text = str::from_utf8(&bytes)
            .ok()
            .filter(|text| !text.contains('\0'));
        Ok(text.and_then(|text| relocation.rewrite_file(text)))
    }

    fn relocation_for(&self, path: &Path) -> Option<&Relocation> {
        self.relocation
            .as_ref()
            .filter(|relocation| relocation.applies_to(path))
    }

    /// Returns the target for the copy of a symbolic link.
    ///
    /// A link into the source must lead into the copy, or a reviewer's edits would reach the work.
    /// A link out of the source must lead where it did before.
    fn link_target(&self, link: &Path) -> io::Result<PathBuf> {
        let target = self.from.read_link_contents(link)?;
        let up_to_root: PathBuf = link.iter().skip(1).map(|_| "..").collect();
        if let Ok(inside) = target.strip_prefix(&self.from_path) {
            let relative = up_to_root.join(inside);
            if relative.as_os_str().is_empty() {
                return Ok(".".into());
            }
            return Ok(relative);
        }
        let Some(relocation) = self.relocation_for(link) else {
            return Ok(target);
        };
        let levels_up = target
            .components()
            .take_while(|component| *component == Component::ParentDir)
            .count();
        if levels_up > up_to_root.iter().count()
            && let Some(ancestor) = self.from_path.join(link).ancestors().nth(levels_up + 1)
        {
            let rest: PathBuf = target.components().skip(levels_up).collect();
            return Ok(ancestor.join(rest));
        }
        let rewritten = target.to_str().and_then(|text| relocation.rewrite(text));
        Ok(rewritten.map_or(target, PathBuf::from))
    }

    fn create_parents(&self, path: &Path) -> io::Result<()> {
        let missing: Vec<_> = path
            .ancestors()
            .skip(1)
            .filter(|parent| !parent.as_os_str().is_empty() && !self.to.is_dir(parent))
            .collect();
        for parent in missing.into_iter().rev() {
            self.create_directory(parent)?;
        }
        Ok(())
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        self.to.create_dir(path)?;
        self.set_owner(path)
    }

    fn set_owner(&self, path: &Path) -> io::Result<()> {
        if let Some(owner) = self.owner {
            let user = Some(Uid::from_raw(owner));
            let group = Some(Gid::from_raw(owner));
            rustix::fs::chownat(&self.to, path, user, group, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(())
    }
}

impl FileFingerprint {
    fn of(metadata: &Metadata) -> Self {
        if metadata.is_dir() {
            return Self {
                mode: metadata.mode(),
                inode: 0,
                bytes: 0,
                times: [0; 4],
            };
        }
        Self {
            mode: metadata.mode(),
            inode: metadata.ino(),
            bytes: metadata.len(),
            times: [
                metadata.ctime(),
                metadata.ctime_nsec(),
                metadata.mtime(),
                metadata.mtime_nsec(),
            ],
        }
    }

    fn file_type(self) -> FileType {
        FileType::from_raw_mode(self.mode as _)
    }
}

/// Lists `top` and everything under it, skipping what cannot be read. The listing stops once it has
/// more than `MAX_FILES` entries.
fn list(root: &Dir, top: &Path) -> Listing {
    let mut listing = Listing::new();
    if let Ok(metadata) = root.symlink_metadata(top) {
        listing.push((top.into(), FileFingerprint::of(&metadata)));
    }
    let mut next = 0;
    while next < listing.len() && listing.len() <= MAX_FILES {
        let (path, fingerprint) = &listing[next];
        next += 1;
        if fingerprint.file_type() != FileType::Directory {
            continue;
        }
        let directory = path.clone();
        let Ok(entries) = root.read_dir(&directory) else {
            continue;
        };
        for entry in entries.flatten() {
            if let Ok(metadata) = entry.metadata() {
                let path = directory.join(entry.file_name());
                listing.push((path, FileFingerprint::of(&metadata)));
            }
        }
    }
    listing
}

/// Removes the withheld paths, apart from directories that contain something to copy.
fn remove_withheld(listing: &mut Listing, withheld: &HashSet<PathBuf>) {
    if withheld.is_empty() {
        return;
    }
    let wanted = listing.iter().filter(|(path, _)| !withheld.contains(path));
    let needed_parents: HashSet<_> = wanted
        .flat_map(|(path, _)| path.ancestors().skip(1))
        .filter(|parent| withheld.contains(*parent))
        .map(Path::to_owned)
        .collect();
    listing.retain(|(path, _)| !withheld.contains(path) || needed_parents.contains(path));
}

/// Keeps the listings that fit the limits, smallest first. Returns the top paths of the others.
fn remove_oversized(listings: &mut Vec<Listing>, destination: &Path) -> Vec<PathBuf> {
    let has_reflinks = LazyCell::new(|| supports_reflinks(destination));
    let mut kept_files = 0;
    let mut kept_bytes = 0_u64;
    listings.sort_by_cached_key(total_bytes);
    let oversized = listings.extract_if(.., |listing| {
        let files = kept_files + listing.len();
        let bytes = kept_bytes.saturating_add(total_bytes(listing));
        let fits = files <= MAX_FILES && (bytes <= MAX_BYTES || *has_reflinks);
        if fits {
            kept_files = files;
            kept_bytes = bytes;
        }
        !fits
    });
    oversized
        .map(|mut listing| listing.swap_remove(0).0)
        .collect()
}

fn total_bytes(listing: &Listing) -> u64 {
    let sizes = listing.iter().map(|(_, fingerprint)| fingerprint.bytes);
    sizes.fold(0, u64::saturating_add)
}

fn supports_reflinks(directory: &Path) -> bool {
    let probe = || {
        let mut source = tempfile::tempfile_in(directory)?;
        let copy = tempfile::tempfile_in(directory)?;
        source.write_all(b"probe")?;
        zeroshot_host::platform::reflink(&copy, &source)
    };
    probe().is_ok()
}

/// Returns true if the error concerns only one file, which has vanished, is unreadable, already
/// exists or has too long a path.
fn is_skippable(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound
            | ErrorKind::PermissionDenied
            | ErrorKind::AlreadyExists
            | ErrorKind::InvalidFilename
            | ErrorKind::NotADirectory
    )
}

/// Opens a regular file for reading, without blocking if it has just been replaced by a pipe.
pub(crate) fn open_regular(root: &Dir, path: &Path) -> io::Result<File> {
    let non_blocking = OFlags::NONBLOCK.bits().cast_signed();
    let mut options = OpenOptions::new();
    options.read(true).custom_flags(non_blocking);
    let file = root.open_with(path, &options)?.into_std();
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(ErrorKind::NotFound.into())
    }
}
