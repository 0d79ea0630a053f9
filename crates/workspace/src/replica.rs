//! Copies files that Git does not hold, such as installed dependencies, into a verifier's directory.
//!
//! An earlier copy is used again, all but the files that differ on either side. No program can set
//! a file's time of change back, so neither a writer nor a reviewer can hide an edit.
//!
//! Another process may be changing the source meanwhile, so every path is resolved beneath its
//! root, and no link is followed out of it.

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

use crate::relocation::{MAX_REWRITTEN_BYTES, Relocation, may_hold_paths};
use zeroshot_error::{Context, Result};

/// Where the file system has no reflinks.
const MAX_BYTES: u64 = 10 << 30;
const MAX_FILES: usize = 1_000_000;

/// Equal only if a file has not changed. That of a directory says nothing of what is in it.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    mode: u32,
    inode: u64,
    bytes: u64,
    times: [i64; 4],
}

/// A file or a directory with all in it, each directory before its files.
type Listing = Vec<(PathBuf, Stamp)>;

/// The stamps of each file's source and of its copy, when that was made.
type Stamps = HashMap<OsString, [Stamp; 2]>;

pub struct IgnoredFilesCopy {
    pub directory: PathBuf,
    stamps: Stamps,
    /// The paths that were too large.
    pub left_out: Vec<PathBuf>,
}

pub struct CopyRequest {
    pub from: PathBuf,
    pub to: PathBuf,
    /// Those that `to` has already are passed over.
    pub paths: Vec<PathBuf>,
    /// Files and directories among them to leave out. A directory is still made if anything in it is copied.
    pub withheld: HashSet<PathBuf>,
    /// Needed unless the copy is mounted at the original's path.
    pub relocation: Option<Relocation>,
    /// An earlier replica that nothing uses. What is still good is moved out of it.
    pub spare: Option<IgnoredFilesCopy>,
    pub owner: Option<u32>,
    /// Leaves the copy incomplete.
    pub cancel: CancellationToken,
}

impl CopyRequest {
    /// A plain copy, for the server's own user.
    pub fn new(from: &Path, to: &Path, paths: Vec<PathBuf>) -> Self {
        Self {
            from: from.into(),
            to: to.into(),
            paths,
            withheld: HashSet::new(),
            relocation: None,
            spare: None,
            owner: None,
            cancel: CancellationToken::new(),
        }
    }
}

struct Copier {
    source: PathBuf,
    from: Dir,
    to: Dir,
    owner: Option<u32>,
    relocation: Option<Relocation>,
    stamps: Stamps,
}

impl IgnoredFilesCopy {
    pub fn is_empty(&self) -> bool {
        self.stamps.is_empty()
    }

    pub fn create(order: CopyRequest) -> Result<Self> {
        let CopyRequest {
            from: source,
            to: directory,
            paths,
            withheld,
            relocation,
            spare,
            owner,
            cancel,
        } = order;
        let [from, to] =
            [&source, &directory].map(|path| Dir::open_ambient_dir(path, ambient_authority()));
        let mut copier = Copier {
            source,
            from: from?,
            to: to?,
            owner,
            relocation,
            stamps: Stamps::new(),
        };
        let paths = paths
            .iter()
            .filter(|path| copier.to.symlink_metadata(path).is_err());
        let mut listings: Vec<_> = paths.map(|path| list(&copier.from, path)).collect();
        listings
            .iter_mut()
            .for_each(|listing| withhold(listing, &withheld));
        listings.retain(|listing| !listing.is_empty());
        let left_out = leave_out_the_largest(&mut listings, &directory);
        let spare = spare.and_then(
            |Self {
                 directory, stamps, ..
             }| {
                Some((
                    Dir::open_ambient_dir(directory, ambient_authority()).ok()?,
                    stamps,
                ))
            },
        );
        for listing in listings {
            let mut parents: Vec<_> = listing[0].0.ancestors().skip(1).collect();
            parents.retain(|parent| !parent.as_os_str().is_empty() && !copier.to.is_dir(parent));
            // The tree has a file or a link where the source has a directory.
            if parents
                .iter()
                .rev()
                .try_for_each(|parent| copier.make_directory(parent))
                .is_err()
            {
                continue;
            }
            // Whatever a reviewer did to the spare, the worst is that all is copied again.
            spare
                .iter()
                .for_each(|(spare, stamps)| _ = copier.take_over(&listing, spare, stamps));
            for (path, stamp) in listing.iter().take_while(|_| !cancel.is_cancelled()) {
                match copier.copy(path, *stamp) {
                    Err(error) if is_out_of_reach(&error) => {}
                    copied => copied.with_context(|| format!("cannot copy {}", path.display()))?,
                }
            }
        }
        Ok(Self {
            directory,
            stamps: copier.stamps,
            left_out,
        })
    }
}

impl Copier {
    /// Removes from the spare all that is not as `wanted`, and moves the rest.
    fn take_over(&mut self, wanted: &Listing, spare: &Dir, earlier: &Stamps) -> io::Result<()> {
        let top = &wanted[0].0;
        let wanted: HashMap<_, _> = wanted
            .iter()
            .map(|(path, stamp)| (path.as_os_str(), *stamp))
            .collect();
        let mut kept = Stamps::with_capacity(wanted.len());
        for (path, found) in list(spare, top) {
            if path != *top
                && !path
                    .parent()
                    .is_some_and(|parent| kept.contains_key(parent.as_os_str()))
            {
                continue;
            }
            match wanted.get(path.as_os_str()).map(|source| [*source, found]) {
                Some(both) if earlier.get(path.as_os_str()) == Some(&both) => {
                    _ = kept.insert(path.into(), both)
                }
                _ if found.kind() == FileType::Directory => spare.remove_dir_all(path)?,
                _ => spare.remove_file(path)?,
            }
        }
        if let Some([_, copy]) = kept.get_mut(top.as_os_str()) {
            spare.rename(top, &self.to, top)?;
            // Moving a file counts as a change.
            *copy = Stamp::of(&self.to.symlink_metadata(top)?);
            self.stamps.extend(kept);
        }
        Ok(())
    }

    fn copy(&mut self, path: &Path, stamp: Stamp) -> io::Result<()> {
        match stamp.kind() {
            _ if self.stamps.contains_key(path.as_os_str()) => return Ok(()),
            FileType::Directory => self.make_directory(path)?,
            FileType::Symlink => {
                self.to.symlink_contents(self.target_of(path)?, path)?;
                self.chown_recursive(path)?;
            }
            FileType::RegularFile => {
                let is_rewritten = self.copy_file(path, stamp)?;
                self.chown_recursive(path)?;
                // Without a stamp it is not reused by a later copy, which has another path.
                if is_rewritten {
                    return Ok(());
                }
            }
            _ => return Ok(()),
        }
        self.stamps.insert(
            path.into(),
            [stamp, Stamp::of(&self.to.symlink_metadata(path)?)],
        );
        Ok(())
    }

    /// Returns whether paths in the file were rewritten.
    fn copy_file(&self, path: &Path, stamp: Stamp) -> io::Result<bool> {
        let mut source = open_regular(&self.from, path)?;
        let mut options = OpenOptions::new();
        options
            .write(true)
            .create_new(true)
            .mode(stamp.mode & 0o777);
        let mut copy = self.to.open_with(path, &options)?.into_std();
        let mut modified = source.metadata()?.modified()?;
        // Build output from the future would pass for that of the files just checked out.
        if modified > SystemTime::now() {
            modified = SystemTime::now() - Duration::from_secs(3600);
        }
        let rewritten = self.rewritten_text(&mut source, path, stamp)?;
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

    /// Returns the text for the copy of a file that names the original. It leaves `source` at its start.
    fn rewritten_text(
        &self,
        source: &mut File,
        path: &Path,
        stamp: Stamp,
    ) -> io::Result<Option<String>> {
        let is_executable = stamp.mode & 0o111 != 0;
        let Some(relocation) = self.relocation_of(path) else {
            return Ok(None);
        };
        if stamp.bytes > MAX_REWRITTEN_BYTES || !may_hold_paths(path, is_executable) {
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

    fn relocation_of(&self, path: &Path) -> Option<&Relocation> {
        self.relocation
            .as_ref()
            .filter(|relocation| relocation.applies_to(path))
    }

    /// A link into the source must lead into the copy, or a reviewer's edits would reach the work.
    /// A link out of the source must lead where it did.
    fn target_of(&self, link: &Path) -> io::Result<PathBuf> {
        let target = self.from.read_link_contents(link)?;
        let up: PathBuf = link.iter().skip(1).map(|_| "..").collect();
        if let Ok(inside) = target.strip_prefix(&self.source) {
            let relative = up.join(inside);
            return Ok(if relative.as_os_str().is_empty() {
                ".".into()
            } else {
                relative
            });
        }
        let Some(relocation) = self.relocation_of(link) else {
            return Ok(target);
        };
        let climbs = target
            .components()
            .take_while(|part| *part == Component::ParentDir)
            .count();
        if let Some(outside) = self.source.join(link).ancestors().nth(climbs + 1)
            && climbs > up.iter().count()
        {
            return Ok(outside.join(target.components().skip(climbs).collect::<PathBuf>()));
        }
        Ok(target
            .to_str()
            .and_then(|text| relocation.rewrite(text))
            .map_or(target, PathBuf::from))
    }

    fn make_directory(&self, path: &Path) -> io::Result<()> {
        self.to
            .create_dir(path)
            .and_then(|()| self.chown_recursive(path))
    }

    fn chown_recursive(&self, path: &Path) -> io::Result<()> {
        self.owner.map_or(Ok(()), |owner| {
            let (user, group) = (Some(Uid::from_raw(owner)), Some(Gid::from_raw(owner)));
            Ok(rustix::fs::chownat(
                &self.to,
                path,
                user,
                group,
                AtFlags::SYMLINK_NOFOLLOW,
            )?)
        })
    }
}

impl Stamp {
    fn of(file: &Metadata) -> Self {
        let times = [
            file.ctime(),
            file.ctime_nsec(),
            file.mtime(),
            file.mtime_nsec(),
        ];
        match file.is_dir() {
            true => Self {
                mode: file.mode(),
                inode: 0,
                bytes: 0,
                times: [0; 4],
            },
            false => Self {
                mode: file.mode(),
                inode: file.ino(),
                bytes: file.len(),
                times,
            },
        }
    }

    fn kind(self) -> FileType {
        FileType::from_raw_mode(self.mode as _)
    }
}

/// What cannot be read is left out. It stops once there are too many files.
fn list(root: &Dir, top: &Path) -> Listing {
    let mut listing = Vec::from_iter(
        root.symlink_metadata(top)
            .map(|file| (top.into(), Stamp::of(&file))),
    );
    let mut next = 0;
    while let Some((path, stamp)) = listing.get(next).filter(|_| listing.len() <= MAX_FILES) {
        if stamp.kind() == FileType::Directory {
            let directory: PathBuf = PathBuf::clone(path);
            let entries = root.read_dir(&directory).into_iter().flatten().flatten();
            listing.extend(entries.filter_map(|entry| {
                Some((
                    directory.join(entry.file_name()),
                    Stamp::of(&entry.metadata().ok()?),
                ))
            }));
        }
        next += 1;
    }
    listing
}

fn withhold(listing: &mut Listing, withheld: &HashSet<PathBuf>) {
    if withheld.is_empty() {
        return;
    }
    let wanted = listing.iter().filter(|(path, _)| !withheld.contains(path));
    let parents = wanted.flat_map(|(path, _)| path.ancestors().skip(1));
    let needed: HashSet<_> = parents
        .filter(|parent| withheld.contains(*parent))
        .map(Path::to_owned)
        .collect();
    listing.retain(|(path, _)| !withheld.contains(path) || needed.contains(path));
}

fn leave_out_the_largest(listings: &mut Vec<Listing>, to: &Path) -> Vec<PathBuf> {
    let bytes = |listing: &Listing| {
        listing
            .iter()
            .fold(0, |sum: u64, (_, stamp)| sum.saturating_add(stamp.bytes))
    };
    let (has_reflinks, mut files, mut sum) =
        (std::cell::LazyCell::new(|| has_reflinks(to)), 0, 0u64);
    listings.sort_by_cached_key(bytes);
    let too_large = listings.extract_if(.., |listing| {
        let with_it = (files + listing.len(), sum.saturating_add(bytes(listing)));
        let fits = with_it.0 <= MAX_FILES && (with_it.1 <= MAX_BYTES || *has_reflinks);
        (files, sum) = if fits { with_it } else { (files, sum) };
        !fits
    });
    too_large
        .map(|mut listing| listing.swap_remove(0).0)
        .collect()
}

fn has_reflinks(directory: &Path) -> bool {
    let probe = || {
        let (mut source, copy) = (
            tempfile::tempfile_in(directory)?,
            tempfile::tempfile_in(directory)?,
        );
        io::Write::write_all(&mut source, b"probe")?;
        zeroshot_host::platform::reflink(&copy, &source)
    };
    probe().is_ok()
}

/// It is gone, unreadable or too deep.
fn is_out_of_reach(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        NotFound | PermissionDenied | AlreadyExists | InvalidFilename | NotADirectory
    )
}

/// Opens it without blocking, in case it has just been replaced by a pipe.
pub fn open_regular(root: &Dir, path: &Path) -> io::Result<File> {
    let no_wait = OFlags::NONBLOCK.bits().cast_signed();
    let file = root
        .open_with(path, OpenOptions::new().read(true).custom_flags(no_wait))?
        .into_std();
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(ErrorKind::NotFound.into())
    }
}
