//! Wraps this machine's file system and processes.

pub mod dependencies;
pub mod disk;
pub mod folders;
pub mod orphans;
pub mod platform;
