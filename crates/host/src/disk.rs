//! Watches the storage's free space.
//!
//! Many programs ignore a failed write, so the result of a job that ran while the disk was full
//! cannot be trusted.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tokio::sync::Notify;
use zeroshot_error::{Classified, ErrorKind};

/// With less free space, the disk counts as full.
const FULL_BYTES: u64 = 1 << 20;
const MIN_BYTES_TO_START: u64 = 8 << 20;
/// The size of a file that is deleted when the disk is full, so that the store can still record a
/// lost job or a stop.
const RESERVE_BYTES: u64 = 4 << 20;
/// With fewer free inodes, a disk counts as full whatever space it has.
const MIN_FREE_INODES: u64 = 16;
pub const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);
/// The reserve is released only after jobs have had this time to stop, or they would fill it too.
const RESERVE_DELAY: Duration = Duration::from_secs(1);

/// The storage has too little free space for some work.
#[derive(Debug, thiserror::Error)]
#[error("the target's storage is full")]
pub struct StorageFull;

impl Classified for StorageFull {
    fn error_kind(&self) -> ErrorKind {
        ErrorKind::DiskFull
    }
}

/// Returns true if the disk that holds `path` has too little free space to start any work.
pub fn is_nearly_full(path: &Path) -> bool {
    free_bytes(path) < MIN_BYTES_TO_START
}

/// The size of a disk, and how much of it is free. Both are 0 if that is unknown.
#[derive(Default)]
pub struct DiskSpace {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

impl DiskSpace {
    pub fn of(path: &Path) -> Self {
        let space = rustix::fs::statvfs(path).map(|disk| Self {
            total_bytes: disk.f_blocks.saturating_mul(disk.f_frsize),
            free_bytes: disk.f_bavail.saturating_mul(disk.f_frsize),
        });
        space.unwrap_or_default()
    }
}

pub struct DiskMonitor {
    /// An empty file whose modification time is when the disk was last seen full. Setting that time
    /// needs no space.
    last_full: PathBuf,
    reserve: PathBuf,
    /// Wakes its waiters whenever a sample finds the disk full.
    pub filled: Notify,
}

impl DiskMonitor {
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

    /// Fails unless there is space to start some work, in addition to the reserve.
    pub fn check_space(&self) -> Result<(), StorageFull> {
        let has_space = self.create_reserve() && self.free_bytes() >= MIN_BYTES_TO_START;
        has_space.then_some(()).ok_or(StorageFull)
    }

    /// Fails unless `bytes` can be written without filling the disk.
    pub fn check_space_for(&self, bytes: u64) -> Result<(), StorageFull> {
        let has_space = self.free_bytes() >= bytes.saturating_add(FULL_BYTES);
        has_space.then_some(()).ok_or(StorageFull)
    }

    /// Returns true if there is too little space to start any work. This also records a full disk,
    /// so call it before deleting anything.
    pub fn is_low(&self) -> bool {
        self.sample() || self.check_space().is_err()
    }

    /// Returns the free space with the reserve added, so that releasing the reserve is no gain.
    pub fn available_bytes(&self) -> u64 {
        let reserved = self.reserve.metadata().map_or(0, |file| file.len());
        self.free_bytes().saturating_add(reserved)
    }

    pub fn was_full_since(&self, moment: SystemTime) -> bool {
        self.sample()
            || self
                .last_full
                .metadata()
                .and_then(|metadata| metadata.modified())
                .is_ok_and(|at| at >= moment)
    }

    /// Samples the free space for ever.
    pub async fn monitor(&self) -> Infallible {
        let mut full_since = None;
        loop {
            if self.sample() {
                self.filled.notify_waiters();
                if full_since.get_or_insert_with(Instant::now).elapsed() >= RESERVE_DELAY {
                    self.release_reserve();
                }
            } else {
                full_since = None;
                self.create_reserve();
            }
            tokio::time::sleep(SAMPLE_INTERVAL).await;
        }
    }

    /// Creates the reserve file if there is space for it, and returns whether the file exists.
    fn create_reserve(&self) -> bool {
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

    pub fn release_reserve(&self) {
        let _ = fs::remove_file(&self.reserve);
    }

    /// Returns true if the disk is full now, and records that.
    fn sample(&self) -> bool {
        let is_full = self.free_bytes() < FULL_BYTES;
        if is_full {
            let _ = File::open(&self.last_full)
                .and_then(|marker| marker.set_modified(SystemTime::now()));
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
