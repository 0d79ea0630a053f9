//! Runs the user's own Git, with their configuration and credentials.
//!
//! Each function takes the directory to run in, where `None` means the current directory.

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::{Context, bail};
use zeroshot_protocol::ids::ObjectId;

pub fn command(directory: Option<&Path>, arguments: &[&str]) -> Command {
    let mut git = Command::new("git");
    git.arg("-C")
        .arg(directory.unwrap_or(Path::new(".")))
        .args(arguments)
        .stdin(Stdio::null());
    git
}

/// Runs Git, and returns its trimmed stdout.
pub fn run(directory: Option<&Path>, arguments: &[&str]) -> anyhow::Result<String> {
    stdout(command(directory, arguments).output())
}

/// Returns the trimmed stdout of a Git command, or its stderr as the error if it failed.
pub fn stdout(output: std::io::Result<Output>) -> anyhow::Result<String> {
    let output = output.context("cannot run `git`")?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned());
    }
    match String::from_utf8_lossy(&output.stderr).trim() {
        "" => bail!("Git ended with {}", output.status),
        stderr => bail!("{stderr}"),
    }
}

/// Returns the names and values that `git config` lists for a query such as `--list`.
pub fn settings(directory: Option<&Path>, query: &[&str]) -> Vec<(String, String)> {
    let listing = run(directory, &[&["config", "-z"], query].concat()).unwrap_or_default();
    let entries = listing.split_terminator('\0').map(|entry| {
        // In Git's configuration, a name with no value means `true`.
        let (name, value) = entry.split_once('\n').unwrap_or((entry, "true"));
        (name.into(), value.into())
    });
    entries.collect()
}

/// Returns the value of a Boolean setting, if it is set.
pub fn flag(directory: Option<&Path>, name: &str) -> Option<bool> {
    run(directory, &["config", "--type=bool", name])
        .ok()?
        .parse()
        .ok()
}

/// Returns the root of the working copy that contains `directory`, if there is one.
pub fn working_copy_root(directory: Option<&Path>) -> Option<PathBuf> {
    let root = run(directory, &["rev-parse", "--show-toplevel"]).ok()?;
    Some(root.into())
}

/// Returns the canonical root of the working copy that contains `directory`. Outside a working
/// copy, it returns the directory itself.
pub fn project_root(directory: Option<&Path>) -> anyhow::Result<PathBuf> {
    let root =
        working_copy_root(directory).unwrap_or_else(|| directory.unwrap_or(Path::new(".")).into());
    match root.canonicalize() {
        Ok(root) if root.is_dir() => Ok(root),
        _ => bail!("there is no directory {}", root.display()),
    }
}

/// Returns the absolute path that `git rev-parse` prints for a query such as `--git-dir`.
pub fn absolute_path(directory: Option<&Path>, query: &[&str]) -> anyhow::Result<PathBuf> {
    let arguments = [&["rev-parse", "--path-format=absolute"], query].concat();
    run(directory, &arguments).map(PathBuf::from)
}

/// Returns true if the working copy has uncommitted changes or untracked files.
pub fn is_dirty(directory: Option<&Path>) -> anyhow::Result<bool> {
    let changes = run(directory, &["--no-optional-locks", "status", "--porcelain"])?;
    Ok(!changes.is_empty())
}

/// Resolves a revision to the id of an object. `kind` is `commit` or `tree`.
pub fn resolve(directory: Option<&Path>, revision: &str, kind: &str) -> anyhow::Result<ObjectId> {
    let object = format!("{revision}^{{{kind}}}");
    let arguments = [
        "--no-replace-objects",
        "rev-parse",
        "--verify",
        "--end-of-options",
        &object,
    ];
    let id = run(directory, &arguments)
        .with_context(|| format!("cannot find `{revision}` in this repository; fetch it"))?;
    Ok(id.parse()?)
}

/// Returns the commit at which `commit` branched off from the revision `base`.
pub fn merge_base(
    directory: Option<&Path>,
    base: &str,
    commit: &ObjectId,
) -> anyhow::Result<ObjectId> {
    let tip = resolve(directory, base, "commit")?;
    let arguments = [
        "--no-replace-objects",
        "merge-base",
        tip.as_str(),
        commit.as_str(),
    ];
    let id = run(directory, &arguments).with_context(|| {
        format!(
            "`{base}` and {commit} have no history in common; \
             in a shallow clone, run `git fetch --unshallow`"
        )
    })?;
    Ok(id.parse()?)
}
