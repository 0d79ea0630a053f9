//! Watches the storage's free space. Many programs take no notice of a failed write, so no job
//! that ran while the disk was full can be believed.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tokio::sync::Notify;
use walkdir::WalkDir;

const FULL_BYTES: u64 = 1 << 20;
const MIN_BYTES_TO_START: u64 = 8 << 20;
/// Given up when the disk is full, so that the store can still record a loss or a stop.
const RESERVE_BYTES: u64 = 4 << 20;
/// With fewer free inodes, a disk counts as full whatever space it has.
const MIN_FREE_INODES: u64 = 16;
pub const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);
/// Time for the jobs to be stopped, which would otherwise take the reserve too.
const RESERVE_DELAY: Duration = Duration::from_secs(1);

/// The storage has too little room for some work.
#[derive(Debug, thiserror::Error)]
#[error("the target's storage is full")]
pub struct StorageFull;

/// Whether a write failed for lack of space, here or in the database.
pub fn is_out_of_space(error: &anyhow::Error) -> bool {
    let mut causes = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>());
    error.is::<StorageFull>()
        || causes.any(|cause| {
            matches!(
                cause.kind(),
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
            )
        })
}

/// Blames a program's failure on the disk, if `folder` has little room left. Git often says only
/// that it was unable to write a file.
pub fn blame_if_full(folder: &Path, error: anyhow::Error) -> anyhow::Error {
    if free_bytes(folder) < MIN_BYTES_TO_START {
        error.context(StorageFull)
    } else {
        error
    }
}

/// Removes the partial objects and packs that Git leaves in a repository when it fails.
pub fn remove_partial_objects(repository: &Path) {
    for entry in WalkDir::new(repository.join("objects"))
        .max_depth(2)
        .into_iter()
        .flatten()
    {
        if entry.file_name().as_encoded_bytes().starts_with(b"tmp_") {
            // What cannot be removed now goes with the repository.
            let _ = fs::remove_file(entry.path());
        }
    }
}

pub struct Disk {
    /// Its time is when the disk was last seen full. Setting that needs no space.
    last_full: PathBuf,
    reserve: PathBuf,
    pub filled: Notify,
}

impl Disk {
    pub fn new(storage: &Path) -> io::Result<Self> {
        let last_full = storage.join("last-full");
        if !last_full.exists() {
            File::create(&last_full)?.set_modified(UNIX_EPOCH)?;
        }
        Ok(Self {
            last_full,
            reserve: storage.join("reserve"),
            filled: Notify::new(),
        })
    }

    /// Fails unless there is room to start something, beside the reserve.
    pub fn check_room(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.take_reserve() && self.free_bytes() >= MIN_BYTES_TO_START,
            StorageFull
        );
        Ok(())
    }

    /// Fails unless so much can be written without filling the disk.
    pub fn check_room_for(&self, bytes: u64) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.free_bytes() >= bytes.saturating_add(FULL_BYTES),
            StorageFull
        );
        Ok(())
    }

    /// Whether there is too little room to start anything. A full disk is noted, so ask before cleaning up.
    pub fn is_short(&self) -> bool {
        self.sample() || self.check_room().is_err()
    }

    /// The free space, counting the reserve, so that giving that up does not look like a gain.
    pub fn room(&self) -> u64 {
        self.free_bytes()
            .saturating_add(self.reserve.metadata().map_or(0, |file| file.len()))
    }

    pub fn was_full_since(&self, moment: SystemTime) -> bool {
        self.sample()
            || self
                .last_full
                .metadata()
                .and_then(|metadata| metadata.modified())
                .is_ok_and(|at| at >= moment)
    }

    pub async fn keep_watch(&self) -> Infallible {
        let mut full_since = None;
        loop {
            if self.sample() {
                self.filled.notify_waiters();
                if full_since.get_or_insert_with(Instant::now).elapsed() >= RESERVE_DELAY {
                    self.give_up_reserve();
                }
            } else {
                full_since = None;
                self.take_reserve();
            }
            tokio::time::sleep(SAMPLE_INTERVAL).await;
        }
    }

    /// Sets the reserve aside if there is room for it, and returns whether it is in place.
    fn take_reserve(&self) -> bool {
        if !self.reserve.exists()
            && self.free_bytes() >= MIN_BYTES_TO_START + RESERVE_BYTES
            && let Ok(file) = File::create(&self.reserve)
        {
            // Some file systems cannot allocate in advance, and runs must still start on them.
            let _ =
                rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, RESERVE_BYTES);
        }
        self.reserve.exists()
    }

    pub fn give_up_reserve(&self) {
        let _ = fs::remove_file(&self.reserve);
    }

    fn sample(&self) -> bool {
        let is_full = self.free_bytes() < FULL_BYTES;
        if is_full {
            let _ =
                File::open(&self.last_full).and_then(|mark| mark.set_modified(SystemTime::now()));
        }
        is_full
    }

    fn free_bytes(&self) -> u64 {
        free_bytes(&self.last_full)
    }
}

fn free_bytes(path: &Path) -> u64 {
    match rustix::fs::statvfs(path) {
        // A file system that sets no limit gives 0 for its total.
        Ok(disk) if disk.f_files > 0 && disk.f_favail < MIN_FREE_INODES => 0,
        Ok(disk) if disk.f_blocks > 0 => disk.f_bavail.saturating_mul(disk.f_frsize),
        _ => u64::MAX,
    }
}
