//! Wraps this machine's file system and processes.

mod blocking;
pub mod dependencies;
pub mod directories;
pub mod disk;
pub mod files;
pub mod orphans;
pub mod platform;

pub use blocking::run_blocking;
