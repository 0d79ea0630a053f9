//! Reads the files with which a project describes its environment. Nothing here does I/O.

pub mod devcontainer;
pub mod dockerfile;
pub mod lock_files;
