//! Reads and writes the NUL-separated lists of Git's `-z` option.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Splits the output of a command into its items.
pub fn items(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output
        .split(|byte| *byte == 0)
        .filter(|item| !item.is_empty())
}

pub fn paths(output: &[u8]) -> impl Iterator<Item = &Path> {
    items(output).map(as_path)
}

pub fn as_path(item: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(item))
}

/// Returns the items as text, for showing.
pub fn texts(output: &[u8]) -> impl Iterator<Item = String> {
    items(output).map(|item| String::from_utf8_lossy(item).into_owned())
}

/// Joins items into the input of a command.
pub fn nul_terminated(items: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    items
        .into_iter()
        .flat_map(|item| [item.as_ref(), b"\0"].concat())
        .collect()
}

pub fn nul_terminated_paths(paths: impl IntoIterator<Item: AsRef<Path>>) -> Vec<u8> {
    let paths = paths.into_iter();
    nul_terminated(paths.map(|path| path.as_ref().as_os_str().as_bytes().to_vec()))
}

pub fn split_once(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    memchr::memchr(separator, bytes).map(|at| (&bytes[..at], &bytes[at + 1..]))
}
