//! Builds what a verifier is told about the work: where it started, and what it changed.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use zeroshot_agents::ReviewContext;
use zeroshot_error::Result;
use zeroshot_git::Repository;
use zeroshot_ledger::Turn;
use zeroshot_protocol::plan::Workspace as WorkspaceMode;
use zeroshot_protocol::review::Change;

use super::workspaces::workspace_mode;
use crate::context::RunContext;
use crate::ignored_files::IgnoredFilesTracker;

/// Files with guidance for agents, which count in any directory on the way to a changed file.
const GUIDES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
const ROOT_GUIDES: [&str; 3] = [
    ".claude/CLAUDE.md",
    ".claude/rules",
    ".github/copilot-instructions.md",
];
const MAX_DIRECTORIES: usize = 200;
const MAX_IMPORTS: usize = 200;

/// A file's path and its text.
type Guide = (String, String);

/// Returns the context of a verifier that is a script.
pub async fn for_script(run: &RunContext, turn: &Turn) -> Result<ReviewContext> {
    Ok(ReviewContext {
        base: run.repository.base(),
        tree: turn.tree.clone(),
        workspace: workspace_mode(run, &turn.node),
        changes: run.repository.changes(&turn.tree).await?,
        reproductions: turn.reproductions.clone(),
        ignored: Vec::new(),
        in_lfs: Vec::new(),
        guidance: Vec::new(),
    })
}

/// Returns the context of an agent, which also has the repository's guidance and the ignored files.
pub async fn for_agent(
    run: &RunContext,
    ignored_files: &IgnoredFilesTracker,
    turn: &Turn,
) -> Result<ReviewContext> {
    let mut context = for_script(run, turn).await?;
    context.guidance = guidance(&run.repository, &context.changes).await?;
    let pointers = run.repository.own_lfs_pointers(&turn.tree).await?;
    context.in_lfs = Vec::from_iter(pointers.iter().map(|file| file.path.display().to_string()));
    if context.workspace == WorkspaceMode::Clean {
        return Ok(context);
    }
    let directory = run.workspace();
    let index = run.paths.index();
    let ignored = run.repository.ignored(&directory, &index);
    let ignored = run.ending.run_until_cancelled(ignored).await;
    let mut ignored = ignored.transpose()?.unwrap_or_default();
    if context.workspace == WorkspaceMode::Copy {
        let withheld = ignored_files.withheld().await?.paths;
        ignored.retain(|path| !withheld.contains(path));
    }
    context.ignored = Vec::from_iter(ignored.iter().map(|path| path.display().to_string()));
    Ok(context)
}

/// Reads the repository's guidance for agents from the base, so that the writer cannot change it.
async fn guidance(repository: &Repository, changes: &[Change]) -> Result<Vec<Guide>> {
    let directories_by_depth: BTreeSet<_> = changes
        .iter()
        .flat_map(|change| Path::new(&change.path).ancestors().skip(1))
        .chain([Path::new("")])
        .map(|directory| (directory.iter().count(), directory))
        .collect();
    let candidates: Vec<_> = directories_by_depth
        .into_iter()
        .take(MAX_DIRECTORIES)
        .flat_map(|(_, directory)| GUIDES.map(|guide| directory.join(guide)))
        .collect();
    let candidates = candidates.iter().flat_map(|guide| guide.to_str());
    let candidates: Vec<_> = candidates.chain(ROOT_GUIDES).collect();
    let mut paths = repository.files(&repository.base(), &candidates).await?;
    paths.sort_by_key(|path| path.matches('/').count());
    let mut guides = read_from_base(repository, paths).await?;
    let imports = guides.iter().flat_map(imports_of).take(MAX_IMPORTS);
    guides.extend(read_from_base(repository, imports.collect()).await?);
    // Duplicates are dropped, because `CLAUDE.md` is often a link to `AGENTS.md`.
    let mut seen = HashSet::from([String::new()]);
    guides.retain(|(_, text)| seen.insert(text.trim().into()));
    Ok(guides)
}

/// Returns the paths of the files that a guide includes with `@path`.
fn imports_of((path, text): &Guide) -> Vec<String> {
    // Git would resolve such a path against a working copy, or outside the repository.
    let is_plain = |path: &String| {
        !path.starts_with('/') && !path.split('/').any(|part| matches!(part, "." | ".."))
    };
    text.split_whitespace()
        .filter_map(|word| word.strip_prefix('@'))
        .map(|file| {
            file.trim_start_matches("./")
                .trim_end_matches(['.', ',', ')'])
        })
        .map(|file| Path::new(path).with_file_name(file).display().to_string())
        .filter(is_plain)
        .collect()
}

async fn read_from_base(repository: &Repository, paths: Vec<String>) -> Result<Vec<Guide>> {
    let names: Vec<_> = paths.iter().map(String::as_str).collect();
    let texts = repository.read(&repository.base(), &names).await?;
    Ok(paths.into_iter().zip(texts).collect())
}
