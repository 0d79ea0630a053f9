//! Compares a linter's findings before and after a change, to tell which of them are new.
//!
//! Line numbers shift, so a finding is identified by its file, its message and the text of its
//! line. Each finding in the base accounts for at most one finding after the change.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use zeroshot_error::Result;
use zeroshot_git::Repository;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::review::Change;

use crate::findings::Finding;
use crate::pattern::{Pattern, pattern};

const MAX_CANDIDATE_DIRECTORIES: usize = 16;

/// A tree, and what a linter found in it.
#[derive(Clone, Copy)]
pub struct LintedTree<'a> {
    pub tree: &'a ObjectId,
    pub findings: &'a [Finding],
}

/// Maps the path that each changed file has in one tree to its path after the change.
type ChangedPaths<'a> = HashMap<&'a str, &'a str>;

/// A finding in a form that does not depend on line numbers or on renames.
struct ComparableFinding {
    /// A hash of the file's path after the change, and of the message without its numbers.
    subject: u64,
    /// The numbers in the message, such as a function's complexity.
    metrics: Vec<u64>,
    /// A hash of the line's text, or the line's number if the file did not change.
    line: u64,
    /// A hash of the adjacent lines, which tells a copied line from its original.
    neighbours: u64,
    /// Whether the finding is at the start of the file, where linters report whole-file problems.
    is_at_file_start: bool,
}

impl ComparableFinding {
    fn exact_key(&self) -> Option<u64> {
        let key = (self.subject, self.line, self.neighbours, &self.metrics);
        Some(hash(key))
    }

    fn line_key(&self) -> Option<u64> {
        Some(hash((self.subject, self.line)))
    }

    fn file_key(&self) -> Option<u64> {
        self.is_at_file_start.then_some(self.subject)
    }

    fn is_no_worse_than(&self, old: &Self) -> bool {
        let mut pairs = self.metrics.iter().zip(&old.metrics);
        pairs.all(|(new, old)| new <= old)
    }
}

/// Returns the findings that the change introduces, with paths that are relative to the root.
pub async fn new_findings(
    repository: &Repository,
    changes: &[Change],
    before: LintedTree<'_>,
    after: LintedTree<'_>,
) -> Result<Vec<Finding>> {
    let mut old_paths = ChangedPaths::new();
    let mut new_paths = ChangedPaths::new();
    for Change { path, from, .. } in changes {
        old_paths.insert(from.as_deref().unwrap_or(path), path);
        new_paths.insert(path, path);
    }
    // The linter's paths may be relative to a subdirectory. With the wrong directory, lines are
    // read from the wrong files and old findings look new, so the fewest new findings win.
    let files = repository.files(after.tree, &[]).await?;
    let mut fewest: Option<Vec<Finding>> = None;
    for directory in candidate_directories(&files, after.findings, &new_paths) {
        let old = make_comparable(repository, before, &directory, &old_paths).await?;
        let current = make_comparable(repository, after, &directory, &new_paths).await?;
        let mut new = Vec::new();
        for index in unmatched_indexes(&old, &current) {
            let mut finding = after.findings[index].clone();
            if !finding.path.is_empty() {
                finding.path.insert_str(0, &directory);
            }
            new.push(finding);
        }
        if fewest
            .as_ref()
            .is_none_or(|fewest| new.len() < fewest.len())
        {
            fewest = Some(new);
        }
    }
    Ok(fewest.unwrap_or_else(|| after.findings.into()))
}

/// Pairs current findings with old ones, closest matches first. Returns the indexes of the current
/// findings that are left without a partner.
fn unmatched_indexes(old: &[ComparableFinding], current: &[ComparableFinding]) -> Vec<usize> {
    let key_functions = [
        ComparableFinding::exact_key,
        ComparableFinding::line_key,
        ComparableFinding::file_key,
    ];
    let mut unpaired_old: Vec<_> = old.iter().collect();
    let mut unmatched: Vec<_> = (0..current.len()).collect();
    for key_of in key_functions {
        let mut old_by_key = HashMap::<_, Vec<_>>::new();
        for finding in unpaired_old {
            old_by_key.entry(key_of(finding)).or_default().push(finding);
        }
        unmatched.retain(|&index| {
            let finding = &current[index];
            if let Some(key) = key_of(finding)
                && let Some(candidates) = old_by_key.get_mut(&Some(key))
                && let Some(partner) = candidates
                    .iter()
                    .rposition(|old| finding.is_no_worse_than(old))
            {
                candidates.swap_remove(partner);
                return false;
            }
            true
        });
        unpaired_old = old_by_key.into_values().flatten().collect();
    }
    unmatched
}

/// Converts a tree's findings, assuming that their paths are relative to `directory`.
async fn make_comparable(
    repository: &Repository,
    linted: LintedTree<'_>,
    directory: &str,
    changed: &ChangedPaths<'_>,
) -> Result<Vec<ComparableFinding>> {
    static LINE_NUMBER: Pattern = pattern!(r"(\b[Ll]ines? |:)[0-9]+");
    static NUMBER: Pattern = pattern!(r"\b[0-9]+\b");
    let full_path = |finding: &Finding| format!("{directory}{}", finding.path);
    let paths_to_read: BTreeSet<_> = linted
        .findings
        .iter()
        .filter_map(|finding| changed.get_key_value(&*full_path(finding)))
        .map(|(path, _)| *path)
        .collect();
    let paths_to_read = Vec::from_iter(paths_to_read);
    let texts = repository.read(linted.tree, &paths_to_read).await?;
    let line_hashes: HashMap<_, _> = paths_to_read
        .into_iter()
        .zip(texts.iter().map(|text| hash_lines(text)))
        .collect();
    let convert = |finding: &Finding| {
        let path = full_path(finding);
        let path_after_change = changed.get(&*path).copied().unwrap_or(&path);
        let line_hash = |number: usize| {
            let hashes = line_hashes.get(&*path)?;
            hashes.get(number.checked_sub(1)?).copied()
        };
        let previous_line = line_hash(finding.line.saturating_sub(1));
        let next_line = line_hash(finding.line.saturating_add(1));
        let message = finding.message.replace(&finding.path, "");
        let message = LINE_NUMBER.replace_all(&message, "$1");
        ComparableFinding {
            subject: hash((path_after_change, NUMBER.replace_all(&message, ""))),
            metrics: NUMBER
                .find_iter(&message)
                .flat_map(|digits| digits.as_str().parse())
                .collect(),
            line: line_hash(finding.line).unwrap_or(finding.line as u64),
            neighbours: hash((previous_line, next_line)),
            is_at_file_start: finding.line <= 1 && finding.column <= 1,
        }
    };
    Ok(linted.findings.iter().map(convert).collect())
}

/// Hashes the words of each line, so that indenting a line does not change its hash.
fn hash_lines(text: &str) -> Vec<u64> {
    text.lines()
        .map(|line| hash(Vec::from_iter(line.split_whitespace())))
        .collect()
}

fn hash(value: impl Hash) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(value)
}

/// How well a directory fits the paths that a linter reported.
#[derive(Default)]
struct DirectoryScore {
    /// How many of the reported paths exist in the directory.
    matching_files: usize,
    /// Whether the change touches any of those files.
    has_changes: bool,
}

/// Returns the directories in which the linter may have run: those that contain the most of the
/// files that it names. Each ends with `/`, apart from the root, which is empty.
fn candidate_directories(
    files: &[String],
    findings: &[Finding],
    changed: &ChangedPaths,
) -> Vec<String> {
    let reported: HashSet<_> = findings.iter().map(|finding| &*finding.path).collect();
    let mut scores = BTreeMap::from([("", DirectoryScore::default())]);
    for file in files {
        let after_slashes = file.match_indices('/').map(|(slash, _)| slash + 1);
        for boundary in std::iter::once(0).chain(after_slashes) {
            let (directory, relative_path) = file.split_at(boundary);
            if reported.contains(relative_path) {
                let score = scores.entry(directory).or_default();
                score.matching_files += 1;
                score.has_changes |= changed.contains_key(file.as_str());
            }
        }
    }
    let best = scores.values().map(|score| score.matching_files).max();
    let (with_changes, without_changes): (Vec<_>, Vec<_>) = scores
        .into_iter()
        .filter(|(_, score)| Some(score.matching_files) == best)
        .partition(|(_, score)| score.has_changes);
    // All directories without changes give the same comparison, so one of them is enough.
    with_changes
        .into_iter()
        .take(MAX_CANDIDATE_DIRECTORIES)
        .chain(without_changes.into_iter().take(1))
        .map(|(directory, _)| directory.into())
        .collect()
}
