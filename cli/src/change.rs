//! `zeroshot diff` and `zeroshot apply`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;
use zeroshot_protocol::api::RunDiff;
use zeroshot_protocol::delivery::{Diff, DiffParams};
use zeroshot_protocol::ids::{ObjectId, RunId};

use crate::failure::Coded;
use crate::git;
use crate::observe::RunOn;
use crate::output::{self, Closed, Output};
use crate::targets::Target;

const MAX_NAMED: usize = 10;
const APPLY: [&str; 2] = ["apply", "--whitespace=nowarn"];

#[derive(clap::Args)]
pub struct Apply {
    #[command(flatten)]
    run: RunOn,
    /// The working copy [default: the current folder]
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<PathBuf>,
}

/// The patch itself, even into a pipe.
pub async fn diff(run: RunOn, output: Output) -> anyhow::Result<()> {
    let (target, id) = run.resolve().await?;
    let (last, patch) = fetch(&target, &id).await?;
    if output.is_json_asked {
        return output::line(json!(Diff {
            bytes: STANDARD.encode(patch),
            ..last
        }));
    }
    // A file's content must not steer the terminal.
    let is_unsafe = |character: char| character.is_control() && !"\n\t".contains(character);
    let patch = match io::stdout().is_terminal() {
        true => String::from_utf8_lossy(&patch)
            .replace("\r\n", "\n")
            .replace(is_unsafe, "\u{fffd}")
            .into_bytes(),
        false => patch,
    };
    match io::stdout().write_all(&patch) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        written => Ok(written?),
    }
}

impl Apply {
    /// It changes files, and neither the index nor HEAD.
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let ((target, id), folder) = (self.run.resolve().await?, self.cwd.unwrap_or(".".into()));
        let (Diff { base, .. }, patch) = fetch(&target, &id).await?;
        let top = git::run(Some(&folder), &["rev-parse", "--show-toplevel"])
            .ok()
            .map(PathBuf::from);
        let folder = top.as_ref().unwrap_or(&folder);
        let seed = target.local().and_then(|local| local.seed_patch(&id));
        let remainder = seed.and_then(|seed| without_seed(folder, &base, &seed, &patch).ok());
        let change = remainder.as_ref().unwrap_or(&patch);
        let paths = changed_paths(change)?;
        let try_apply = || {
            if top.is_some() && remainder.is_none() {
                refuse_local_edits(folder, &paths)?;
            }
            refuse_obstacles(folder, &paths)?;
            apply(git::command(Some(folder), &APPLY), change).with_context(|| {
                let advice = format!("the change is to {base}, and does not fit these files; check that out, or pipe `zeroshot diff {id}` to `git apply --3way`");
                Coded("apply.refused", advice)
            })
        };
        if !change.is_empty()
            && let Err(refusal) = try_apply()
        {
            ensure!(
                !is_applied(folder, &patch),
                Coded(
                    "apply.refused",
                    "these files have the run's change already".into()
                )
            );
            return Err(refusal);
        }
        output.show(&json!({"runId": id, "files": paths}), |_| {
            match paths.len() {
                0 => "The run changed nothing.".into(),
                _ => paths
                    .iter()
                    .map(|path| format!("changed  {}", path.escape_debug()))
                    .collect::<Vec<_>>()
                    .join("\n"),
            }
        })
    }
}

fn apply(mut git: Command, patch: &[u8]) -> anyhow::Result<()> {
    let mut file = tempfile::tempfile()?;
    file.write_all(patch)?;
    file.rewind()?;
    git::stdout(git.stdin(file).output()).map(drop)
}

fn is_applied(folder: &Path, patch: &[u8]) -> bool {
    apply(
        git::command(Some(folder), &["apply", "--check", "--reverse"]),
        patch,
    )
    .is_ok()
}

/// Returns what the run added to `seed`, the files of the user's that it started from. It fails
/// unless the working copy still has those.
fn without_seed(top: &Path, base: &ObjectId, seed: &Path, patch: &[u8]) -> anyhow::Result<Vec<u8>> {
    let seed = std::fs::read(seed)?;
    ensure!(
        is_applied(top, &seed),
        "the working copy no longer has the run's first files"
    );
    // The user's index and objects are left alone.
    let scratch = tempfile::tempdir()?;
    let objects = git::run(
        Some(top),
        &[
            "rev-parse",
            "--path-format=absolute",
            "--git-path",
            "objects",
        ],
    )?;
    let git = |arguments: &[&str]| {
        let mut git = git::command(Some(top), arguments);
        git.env("GIT_INDEX_FILE", scratch.path().join("index"))
            .env("GIT_OBJECT_DIRECTORY", scratch.path())
            .env("GIT_ALTERNATE_OBJECT_DIRECTORIES", &objects);
        git
    };
    let tree_after = |patch: &[u8]| {
        git::stdout(git(&["read-tree", base.as_str()]).output())?;
        apply(
            git(&[&APPLY[..], &["--cached", "--allow-empty"]].concat()),
            patch,
        )?;
        git::stdout(git(&["write-tree"]).output())
    };
    let start = tree_after(&seed)?;
    let end = tree_after(patch)?;
    let remainder = git(&["diff-tree", "-r", "--binary", &start, &end]).output()?;
    ensure!(
        remainder.status.success(),
        "Git cannot compare {start} and {end}"
    );
    Ok(remainder.stdout)
}

fn changed_paths(patch: &[u8]) -> anyhow::Result<BTreeSet<String>> {
    Ok(counts(patch)?.into_iter().map(|[.., path]| path).collect())
}

/// Git itself refuses to write over a file that it does not track.
fn refuse_local_edits(top: &Path, paths: &BTreeSet<String>) -> anyhow::Result<()> {
    let status = [
        "--no-optional-locks",
        "status",
        "--porcelain=v2",
        "-z",
        "--no-renames",
        "--untracked-files=no",
    ];
    let status = git::run(Some(top), &status)?;
    let edited = status.split('\0').filter_map(|line| {
        line.splitn(if line.starts_with('u') { 11 } else { 9 }, ' ')
            .last()
    });
    let edited: Vec<_> = edited
        .filter(|path| paths.contains(*path))
        .take(MAX_NAMED)
        .collect();
    ensure!(
        edited.is_empty(),
        Coded(
            "apply.refused",
            format!(
                "you have edits in {}, which the run changes too; commit or stash them first",
                edited.join(", ")
            )
        )
    );
    Ok(())
}

/// Git would stop half-way at a file where a folder must go, or the other way round.
fn refuse_obstacles(top: &Path, paths: &BTreeSet<String>) -> anyhow::Result<()> {
    let is_folder = |path: &Path| {
        top.join(path)
            .symlink_metadata()
            .ok()
            .map(|found| found.is_dir())
    };
    let mut unseen: Vec<_> = paths.iter().map(PathBuf::from).collect();
    while let Some(path) = unseen.pop() {
        if is_folder(&path) == Some(true) {
            unseen.extend(
                top.join(&path)
                    .read_dir()?
                    .flatten()
                    .map(|entry| path.join(entry.file_name())),
            );
        }
        let is_ours = |path: &Path| path.to_str().is_some_and(|path| paths.contains(path));
        if let Some(file) = path
            .ancestors()
            .find(|path| is_folder(path) == Some(false) && !is_ours(path))
        {
            bail!(Coded(
                "apply.refused",
                format!("your {} is in the way; move it first", file.display())
            ));
        }
    }
    Ok(())
}

/// The lines added to each file and removed from it, which are `-` for a binary one, and its path.
pub fn counts(patch: &[u8]) -> anyhow::Result<Vec<[String; 3]>> {
    if patch.is_empty() {
        return Ok(Vec::new());
    }
    // Inside a working copy, Git would leave out what is not under the current folder.
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("patch"), patch)?;
    let mut git = git::command(Some(folder.path()), &["apply", "--numstat", "-z", "patch"]);
    let listing = git::stdout(git.env("GIT_DIR", "none").output())?;
    Ok(listing
        .split('\0')
        .flat_map(|line| {
            line.splitn(3, '\t')
                .map(String::from)
                .collect::<Vec<_>>()
                .try_into()
        })
        .collect())
}

pub async fn fetch(target: &Target, run: &RunId) -> anyhow::Result<(Diff, Vec<u8>)> {
    let (mut asked, mut patch) = (
        DiffParams {
            run_id: run.clone(),
            part: 0,
        },
        Vec::new(),
    );
    loop {
        let diff = target.call::<RunDiff>(&asked).await?;
        if diff.bytes.is_empty() {
            return Ok((diff, patch));
        }
        STANDARD.decode_vec(&diff.bytes, &mut patch)?;
        asked.part += 1;
    }
}
