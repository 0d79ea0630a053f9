//! The user's directories in which Zeroshot keeps its configuration, data and state.

use std::env;
use std::path::PathBuf;

use anyhow::Context;

/// Returns the directory for known targets, settings, and local connections and profiles.
pub fn config() -> anyhow::Result<PathBuf> {
    match from_variable("ZEROSHOT_CONFIG_DIR") {
        Some(directory) => Ok(directory),
        None => Ok(config_home()?.join("zeroshot")),
    }
}

/// Returns the directory for encryption keys and for a server's default storage.
pub fn data() -> anyhow::Result<PathBuf> {
    Ok(xdg_directory("XDG_DATA_HOME", ".local/share")?.join("zeroshot"))
}

/// Returns the directory for local runs.
pub fn state() -> anyhow::Result<PathBuf> {
    match from_variable("ZEROSHOT_STATE_DIR") {
        Some(directory) => Ok(directory),
        None => Ok(xdg_directory("XDG_STATE_HOME", ".local/state")?.join("zeroshot")),
    }
}

/// Returns the directory for the prepared environments of local runs.
pub fn cache() -> anyhow::Result<PathBuf> {
    Ok(xdg_directory("XDG_CACHE_HOME", ".cache")?.join("zeroshot"))
}

/// Returns the directory that holds the configuration of all programs, usually `~/.config`.
pub fn config_home() -> anyhow::Result<PathBuf> {
    xdg_directory("XDG_CONFIG_HOME", ".config")
}

pub fn home() -> anyhow::Result<PathBuf> {
    env::home_dir().context("cannot find the home directory; set HOME")
}

/// Returns the directory that an environment variable names, unless that is unset or empty.
pub fn from_variable(variable: &str) -> Option<PathBuf> {
    let value = env::var_os(variable).filter(|value| !value.is_empty())?;
    Some(value.into())
}

/// Returns the directory that an XDG variable names, or else `default` under the home directory.
/// The XDG specification says to ignore a relative path.
fn xdg_directory(variable: &str, default: &str) -> anyhow::Result<PathBuf> {
    match from_variable(variable) {
        Some(directory) if directory.is_absolute() => Ok(directory),
        _ => Ok(home()?.join(default)),
    }
}
