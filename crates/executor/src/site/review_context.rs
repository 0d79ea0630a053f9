//! What the engine tells a verifier about the work: where it started, and what it changed.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use zeroshot_ledger::Turn;
use zeroshot_protocol::plan::Workspace;

use super::RunExecutor;
use zeroshot_agents::ReviewContext;

/// In any folder on the way to a changed file.
const GUIDES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
const GUIDES_AT_THE_TOP: [&str; 3] = [
    ".claude/CLAUDE.md",
    ".claude/rules",
    ".github/copilot-instructions.md",
];
const MAX_FOLDERS: usize = 200;

impl RunExecutor {
    pub(super) async fn review_context(
        &self,
        turn: &Turn,
        workspace: Workspace,
    ) -> anyhow::Result<ReviewContext> {
        Ok(ReviewContext {
            base: self.repository.base(),
            tree: turn.tree.clone(),
            workspace,
            changes: self.repository.changes(&turn.tree).await?,
            claims: turn.claims.clone(),
            ignored: Vec::new(),
            guidance: Vec::new(),
        })
    }

    /// With what only an agent can make use of.
    pub(super) async fn agents_docket(
        &self,
        turn: &Turn,
        workspace: Workspace,
    ) -> anyhow::Result<ReviewContext> {
        let mut review_context = self.review_context(turn, workspace).await?;
        review_context.guidance = self.guidance(&review_context).await?;
        if workspace != Workspace::Clean {
            let (folder, index) = (self.workspace(), self.index());
            let ignored = self
                .ending
                .run_until_cancelled(self.repository.ignored(&folder, &index))
                .await;
            let mut ignored = ignored.transpose()?.unwrap_or_default();
            if workspace == Workspace::Copy {
                let withheld = self.withheld_files().await?.paths;
                ignored.retain(|path| !withheld.contains(path));
            }
            review_context.ignored = ignored
                .iter()
                .map(|path| path.display().to_string())
                .collect();
        }
        Ok(review_context)
    }

    /// The repository's guidance for agents, as the base has it.
    async fn guidance(
        &self,
        review_context: &ReviewContext,
    ) -> anyhow::Result<Vec<(String, String)>> {
        let changed = review_context
            .changes
            .iter()
            .map(|change| Path::new(&change.path));
        let folders = changed
            .flat_map(|path| path.ancestors().skip(1))
            .chain([Path::new("")]);
        let folders: BTreeSet<_> = folders
            .map(|folder| (folder.iter().count(), folder))
            .collect();
        let guides = folders
            .into_iter()
            .take(MAX_FOLDERS)
            .flat_map(|(_, folder)| GUIDES.map(|guide| folder.join(guide)));
        let guides: Vec<_> = guides.collect();
        let wanted: Vec<_> = guides
            .iter()
            .flat_map(|guide| guide.to_str())
            .chain(GUIDES_AT_THE_TOP)
            .collect();
        let mut paths = self.repository.files(&review_context.base, &wanted).await?;
        paths.sort_by_key(|path| path.matches('/').count());
        let mut guidance = self.read_base(paths).await?;
        let imports = guidance.iter().flat_map(|(path, text)| {
            let imported = text
                .split_whitespace()
                .filter_map(|word| word.strip_prefix('@'));
            let imported = imported.map(|file| {
                file.trim_start_matches("./")
                    .trim_end_matches(['.', ',', ')'])
            });
            imported.map(|file| Path::new(path).with_file_name(file).display().to_string())
        });
        // Git takes these for a way out of the repository, or for a place in a working copy.
        let imports = imports
            .filter(|path| {
                !path.starts_with('/') && !path.split('/').any(|part| matches!(part, "." | ".."))
            })
            .take(MAX_FOLDERS);
        guidance.extend(self.read_base(imports.collect()).await?);
        // One is often a link to the other.
        let mut seen = HashSet::from([String::new()]);
        guidance.retain(|(_, text)| seen.insert(text.trim().into()));
        Ok(guidance)
    }

    async fn read_base(&self, paths: Vec<String>) -> anyhow::Result<Vec<(String, String)>> {
        let names: Vec<_> = paths.iter().map(String::as_str).collect();
        let texts = self
            .repository
            .read(&self.repository.base(), &names)
            .await?;
        Ok(paths.into_iter().zip(texts).collect())
    }
}
