//! The user's own Git, with their configuration and credentials.

use std::path::Path;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, ensure};
use zeroshot_protocol::ids::ObjectId;

pub fn command(folder: Option<&Path>, arguments: &[&str]) -> Command {
    let mut git = Command::new("git");
    git.arg("-C")
        .arg(folder.unwrap_or(Path::new(".")))
        .args(arguments)
        .stdin(Stdio::null());
    git
}

pub fn run(folder: Option<&Path>, arguments: &[&str]) -> anyhow::Result<String> {
    stdout(command(folder, arguments).output())
}

pub fn stdout(output: std::io::Result<Output>) -> anyhow::Result<String> {
    let output = output.context("cannot run `git`")?;
    let stderr = String::from_utf8_lossy(&output.stderr).trim().to_owned();
    ensure!(
        output.status.success(),
        if stderr.is_empty() {
            format!("Git ended with {}", output.status)
        } else {
            stderr
        }
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// The `commit` or the `tree` of a revision.
pub fn resolve(folder: Option<&Path>, revision: &str, kind: &str) -> anyhow::Result<ObjectId> {
    let object = format!("{revision}^{{{kind}}}");
    let id = run(
        folder,
        &[
            "--no-replace-objects",
            "rev-parse",
            "--verify",
            "--end-of-options",
            &object,
        ],
    );
    Ok(id
        .with_context(|| format!("cannot find `{revision}` in this repository; fetch it"))?
        .parse()?)
}

/// Where `commit` left the history of `base`.
pub fn fork_point(
    folder: Option<&Path>,
    base: &str,
    commit: &ObjectId,
) -> anyhow::Result<ObjectId> {
    let tip = resolve(folder, base, "commit")?;
    let id = run(
        folder,
        &[
            "--no-replace-objects",
            "merge-base",
            tip.as_str(),
            commit.as_str(),
        ],
    );
    let advice = "in a shallow clone, run `git fetch --unshallow`";
    Ok(id
        .with_context(|| format!("`{base}` and {commit} have no history in common; {advice}"))?
        .parse()?)
}
