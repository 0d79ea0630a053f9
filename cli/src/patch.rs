//! Downloads a run's change as a Git patch, and lists the files and submodules in a patch.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use zeroshot_protocol::api::RunDiff;
use zeroshot_protocol::delivery::DiffParams;
use zeroshot_protocol::ids::{ObjectId, RunId};

use crate::git;
use crate::target::Target;

/// A run's whole change.
pub struct Patch {
    /// The commit that the patch applies to.
    pub base: ObjectId,
    /// The tree that results from applying it.
    pub tree: ObjectId,
    pub bytes: Vec<u8>,
}

/// One file of a patch.
#[derive(Debug, PartialEq)]
pub struct ChangedFile {
    pub path: String,
    /// The numbers of changed lines, or `None` for a binary file.
    pub lines: Option<LineCounts>,
}

#[derive(Debug, PartialEq)]
pub struct LineCounts {
    pub added: u64,
    pub removed: u64,
}

/// A patch's changes to files, which `git apply` takes, and those to submodules, which it skips.
#[derive(Default)]
pub struct SplitPatch {
    pub files: Vec<u8>,
    pub submodules: Vec<SubmoduleChange>,
}

/// A submodule's commit before and after a patch. `None` means that there is no submodule.
#[derive(Debug, PartialEq)]
pub struct SubmoduleChange {
    pub path: String,
    pub from: Option<ObjectId>,
    pub to: Option<ObjectId>,
}

impl SubmoduleChange {
    pub fn starts_or_ends_at(&self, commit: Option<&ObjectId>) -> bool {
        commit == self.from.as_ref() || commit == self.to.as_ref()
    }
}

impl Patch {
    /// Returns the patch without control characters, so that a file cannot control the terminal.
    pub fn to_safe_text(&self) -> String {
        let is_unsafe = |character: char| character.is_control() && !"\n\t".contains(character);
        String::from_utf8_lossy(&self.bytes)
            .replace("\r\n", "\n")
            .replace(is_unsafe, "\u{fffd}")
    }
}

/// Downloads all parts of a run's change: the latest, or else the one that leads to `tree`.
pub async fn fetch(
    target: &Target,
    run_id: &RunId,
    tree: Option<ObjectId>,
) -> anyhow::Result<Patch> {
    let mut params = DiffParams {
        run_id: run_id.clone(),
        part: 0,
        tree,
    };
    let mut bytes = Vec::new();
    loop {
        let part = target.call::<RunDiff>(&params).await?;
        if part.bytes.is_empty() {
            return Ok(Patch {
                base: part.base,
                tree: part.tree,
                bytes,
            });
        }
        STANDARD.decode_vec(&part.bytes, &mut bytes)?;
        params.part += 1;
        params.tree = Some(part.tree);
    }
}

pub fn changed_files(patch: &[u8]) -> anyhow::Result<Vec<ChangedFile>> {
    if patch.is_empty() {
        return Ok(Vec::new());
    }
    // Git runs outside any working copy. Inside one, it would leave out the files that are not
    // under the current directory.
    let directory = tempfile::tempdir()?;
    std::fs::write(directory.path().join("patch"), patch)?;
    let mut git = git::command(
        Some(directory.path()),
        &["apply", "--numstat", "-z", "patch"],
    );
    let listing = git::stdout(git.env("GIT_DIR", "none").output())?;
    Ok(listing.split('\0').filter_map(parse_numstat).collect())
}

/// Separates the submodules of a patch from its files. The patch must have no renames.
pub fn split(patch: &[u8]) -> anyhow::Result<SplitPatch> {
    let lines = Vec::from_iter(patch.split_inclusive(|byte| *byte == b'\n'));
    let mut split = SplitPatch::default();
    for section in lines.chunk_by(|_, next| !next.starts_with(b"diff --git ")) {
        // The line after `diff --git` has the mode of the file.
        let mode_line = section.get(1).copied().unwrap_or_default();
        if !mode_line.ends_with(b" 160000\n") {
            split.files.extend(section.concat());
            continue;
        }
        let commit_after = |prefix: &str| {
            let mut lines = section.iter().flat_map(|line| str::from_utf8(line));
            lines.find_map(|line| line.strip_prefix(prefix)?.trim_end().parse().ok())
        };
        let text = [section.concat().trim_ascii_end(), b"\n"].concat();
        for file in changed_files(&text)? {
            split.submodules.push(SubmoduleChange {
                path: file.path,
                from: commit_after("-Subproject commit "),
                to: commit_after("+Subproject commit "),
            });
        }
    }
    Ok(split)
}

/// Parses one entry of `git apply --numstat`, in which a binary file has `-` for both counts.
fn parse_numstat(entry: &str) -> Option<ChangedFile> {
    let (added, rest) = entry.split_once('\t')?;
    let (removed, path) = rest.split_once('\t')?;
    let lines = match (added.parse(), removed.parse()) {
        (Ok(added), Ok(removed)) => Some(LineCounts { added, removed }),
        _ => None,
    };
    Some(ChangedFile {
        path: path.into(),
        lines,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numstat_entries_may_be_binary_or_have_tabs_in_their_paths() {
        let text = parse_numstat("2\t0\ta\tb.txt").unwrap();
        assert_eq!(text.path, "a\tb.txt");
        assert_eq!(
            text.lines,
            Some(LineCounts {
                added: 2,
                removed: 0
            })
        );
        assert_eq!(parse_numstat("-\t-\tlogo.png").unwrap().lines, None);
        assert_eq!(parse_numstat(""), None);
    }
}
