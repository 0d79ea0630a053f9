//! Which findings are new. One is known by its file, its message and the text of its line, and each
//! old one accounts for one present one at most.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use regex::Regex;
use zeroshot_error::Result;
use zeroshot_protocol::ids::ObjectId;

use super::findings::Finding;
use zeroshot_git::Repository;
use zeroshot_protocol::review::Change;

const MAX_DIRECTORIES: usize = 16;

/// A tree, and what a linter found in it.
type Side<'a> = (&'a ObjectId, &'a [Finding]);

struct Sighting {
    /// The file by its present name, and the message without its numbers.
    subject: u64,
    /// Those, such as a function's complexity.
    measures: Vec<u64>,
    line: u64,
    /// They tell the old one of two copies from the new.
    neighbours: u64,
    /// Linters put what concerns a whole file on its first line.
    is_at_the_top: bool,
}

pub async fn new_findings(
    repository: &Repository,
    changes: &[Change],
    before: Side<'_>,
    now: Side<'_>,
) -> Result<Vec<Finding>> {
    let old_names = changes.iter().map(|change| {
        (
            change.from.as_deref().unwrap_or(&change.path),
            &*change.path,
        )
    });
    let old_names: HashMap<_, _> = old_names.collect();
    let new_names: HashMap<_, _> = changes
        .iter()
        .map(|change| (&*change.path, &*change.path))
        .collect();
    let mut fewest: Option<Vec<Finding>> = None;
    // Under a wrong directory, lines are read from the wrong files, so old findings look new.
    for directory in directories(&repository.files(now.0, &[]).await?, now.1, &new_names) {
        let old = sightings(repository, before, &directory, &old_names).await?;
        let present = sightings(repository, now, &directory, &new_names).await?;
        let new = unmatched(&old, &present);
        if fewest
            .as_ref()
            .is_none_or(|fewest| new.len() < fewest.len())
        {
            let in_directory = |finding: &Finding| Finding {
                path: format!("{directory}{}", finding.path),
                ..finding.clone()
            };
            fewest = Some(
                new.into_iter()
                    .map(|index| in_directory(&now.1[index]))
                    .collect(),
            );
        }
    }
    Ok(fewest.unwrap_or_else(|| now.1.into()))
}

/// The indexes of the present ones for which no old one is left, with the closest likenesses paired first.
fn unmatched(old: &[Sighting], present: &[Sighting]) -> Vec<usize> {
    let likenesses: [fn(&Sighting) -> Option<u64>; 3] = [
        |one| {
            Some(digest((
                one.subject,
                one.line,
                one.neighbours,
                &one.measures,
            )))
        },
        |one| Some(digest((one.subject, one.line))),
        |one| one.is_at_the_top.then_some(one.subject),
    ];
    let (mut old, mut new): (Vec<_>, Vec<_>) = (old.iter().collect(), (0..present.len()).collect());
    for likeness in likenesses {
        let mut alike = HashMap::<_, Vec<_>>::new();
        old.into_iter()
            .for_each(|one| alike.entry(likeness(one)).or_default().push(one));
        new.retain(|&index| {
            let one = &present[index];
            let is_no_better = |old: &&Sighting| {
                old.measures
                    .iter()
                    .zip(&one.measures)
                    .all(|(old, new)| old >= new)
            };
            let candidates = likeness(one).and_then(|likeness| alike.get_mut(&Some(likeness)));
            candidates
                .and_then(|all| Some(all.swap_remove(all.iter().rposition(is_no_better)?)))
                .is_none()
        });
        old = alike.into_values().flatten().collect();
    }
    new
}

/// `changed` has the files of the tree that the change touches, each with its present name.
async fn sightings(
    repository: &Repository,
    (tree, findings): Side<'_>,
    directory: &str,
    changed: &HashMap<&str, &str>,
) -> Result<Vec<Sighting>> {
    static LINE_NUMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(\b[Ll]ines? |:)[0-9]+").expect("the pattern is valid"));
    static NUMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\b[0-9]+\b").expect("the pattern is valid"));
    let in_tree = |finding: &Finding| format!("{directory}{}", finding.path);
    let paths = findings
        .iter()
        .filter_map(|finding| Some(*changed.get_key_value(&*in_tree(finding))?.0));
    let paths = Vec::from_iter(paths.collect::<BTreeSet<_>>());
    let texts = repository.read(tree, &paths).await?;
    // By their words, so that indenting a line changes nothing.
    let lines = texts.iter().map(|text| {
        text.lines()
            .map(|line| digest(Vec::from_iter(line.split_whitespace())))
    });
    let lines: HashMap<_, Vec<_>> = paths
        .into_iter()
        .zip(lines.map(Iterator::collect))
        .collect();
    let sighting = |finding: &Finding| {
        let (path, line) = (in_tree(finding), finding.line);
        let at = |number: usize| lines.get(&*path)?.get(number.checked_sub(1)?).copied();
        let message = finding.message.replace(&finding.path, "");
        let message = LINE_NUMBER.replace_all(&message, "$1");
        Sighting {
            subject: digest((
                changed.get(&*path).copied().unwrap_or(&path),
                NUMBER.replace_all(&message, ""),
            )),
            measures: NUMBER
                .find_iter(&message)
                .flat_map(|digits| digits.as_str().parse())
                .collect(),
            // A file that did not change has its lines where they were.
            line: at(line).unwrap_or(line as u64),
            neighbours: digest((at(line.saturating_sub(1)), at(line.saturating_add(1)))),
            is_at_the_top: line <= 1 && finding.column <= 1,
        }
    };
    Ok(findings.iter().map(sighting).collect())
}

fn digest(value: impl Hash) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(value)
}

/// Where the linter may have run, each with its final `/`: the directories that have the most of the files
/// that it names. Those in which none of them changed are alike, so one stands for all.
fn directories(
    files: &[String],
    findings: &[Finding],
    changed: &HashMap<&str, &str>,
) -> Vec<String> {
    let named: HashSet<_> = findings.iter().map(|finding| &*finding.path).collect();
    let mut scores = BTreeMap::from([("", (0, false))]);
    for file in files {
        let starts = [0]
            .into_iter()
            .chain(file.match_indices('/').map(|(slash, _)| slash + 1));
        for start in starts.filter(|start| named.contains(&file[*start..])) {
            let (count, has_changes) = scores.entry(&file[..start]).or_default();
            (*count, *has_changes) = (*count + 1, *has_changes || changed.contains_key(&**file));
        }
    }
    let most = scores.values().map(|(count, _)| *count).max();
    let best = scores
        .into_iter()
        .filter(|(_, (count, _))| Some(*count) == most);
    let (with_changes, without): (Vec<_>, Vec<_>) =
        best.partition(|(_, (_, has_changes))| *has_changes);
    let likely = with_changes
        .into_iter()
        .take(MAX_DIRECTORIES)
        .chain(without.into_iter().take(1));
    likely.map(|(directory, _)| directory.into()).collect()
}
