//! The user's project directory, and the way in which a local run uses it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use zeroshot_git::{LocalCheckout, check_object_format, quoted};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_server::RunnerKind;

use crate::files::BYTE_ORDER_MARK;
use crate::{directories, git};

/// Matches the Git settings that affect how files in a working copy are stored as objects.
const FILE_SETTINGS_PATTERN: &str =
    r"^core\.(autocrlf|eol|filemode|symlinks|ignorecase|precomposeunicode|sparsecheckout)$";

#[derive(clap::Args)]
#[command(next_help_heading = "Local runs")]
pub struct LocalRunArgs {
    /// Work in a new Git worktree at HEAD, and leave this directory untouched. The worktree is kept
    /// after the run
    #[arg(long, conflicts_with_all = ["no_source", "repository", "task_from"])]
    worktree: bool,
    /// Review and deliver your uncommitted edits as part of the change
    #[arg(long, conflicts_with_all = ["worktree", "no_source", "repository", "task_from"])]
    include_uncommitted: bool,
    /// Where nodes run: `docker` for the same containers as on a target, in a workspace of the run's
    /// own, or `process` [default: process]
    #[arg(long, value_name = "KIND")]
    runner: Option<RunnerKind>,
}

/// The working copy or plain directory that a local run starts from.
pub struct Project {
    pub root: PathBuf,
    /// The commit to start from. A plain directory or a repository with no commit has none.
    pub head: Option<ObjectId>,
    pub mode: WorkspaceMode,
    pub includes_uncommitted: bool,
}

/// Where a local run's steps work.
#[derive(Clone, Copy, PartialEq)]
pub enum WorkspaceMode {
    /// In the project's own directory.
    InPlace,
    /// In a new Git worktree, which the user removes afterwards.
    Worktree,
    /// In a workspace that is deleted with the run. A run that delivers files, or that uses
    /// Docker, works there.
    OwnWorkspace,
}

impl LocalRunArgs {
    pub fn is_given(&self) -> bool {
        self.worktree || self.include_uncommitted || self.runner.is_some()
    }

    pub fn uses_docker(&self) -> bool {
        self.runner == Some(RunnerKind::Docker)
    }

    /// Finds the project that contains `directory`, and decides where the run will work.
    pub fn project(
        &self,
        directory: Option<&Path>,
        revision: Option<&ObjectId>,
        delivers_files: bool,
    ) -> anyhow::Result<Project> {
        let root = git::project_root(directory)?;
        check_object_format(&git::run(Some(&root), &["rev-parse", "HEAD"]).unwrap_or_default())?;
        let head = git::resolve(Some(&root), "HEAD", "commit").ok();
        ensure!(
            head.is_some() || !self.worktree,
            "`--worktree` needs a Git repository with a commit"
        );
        if self.uses_docker() {
            ensure!(
                !self.worktree,
                "a run in Docker has a workspace of its own; leave out `--worktree`"
            );
            ensure!(
                head.is_some(),
                "a run in Docker starts from a commit; make one, or pass `--no-source`"
            );
        }
        let mode = if self.worktree {
            WorkspaceMode::Worktree
        } else if delivers_files || self.uses_docker() {
            WorkspaceMode::OwnWorkspace
        } else {
            WorkspaceMode::InPlace
        };
        let starts_from_current_files = mode == WorkspaceMode::InPlace || self.include_uncommitted;
        if starts_from_current_files {
            ensure!(
                revision.is_none() || revision == head.as_ref(),
                "a local run starts from the files as they are; \
                 add `--worktree` to start from `--revision`"
            );
            ensure!(
                head.is_none() || git::run(Some(&root), &["ls-files", "--unmerged"])?.is_empty(),
                "this working copy has conflicts; resolve them, or add `--worktree`"
            );
        }
        Ok(Project {
            root,
            head: revision.cloned().or(head),
            mode,
            includes_uncommitted: self.include_uncommitted,
        })
    }
}

impl Project {
    /// Describes the project for the executor. In worktree mode, it first creates the worktree.
    pub fn prepare_checkout(&self, worktree: &Path) -> anyhow::Result<LocalCheckout> {
        let is_worktree = self.mode == WorkspaceMode::Worktree;
        let mut path = self.root.clone();
        if is_worktree && let Some(head) = &self.head {
            let destination = worktree.to_string_lossy();
            let add = [
                "worktree",
                "add",
                "--quiet",
                "--detach",
                &destination,
                head.as_str(),
            ];
            git::run(Some(&self.root), &add).context("cannot create the worktree")?;
            path = worktree.into();
        }
        let mut git_directories = None;
        if let Some(head) = &self.head {
            fetch_missing_files(&self.root, head)?;
            git_directories = Some([
                git::absolute_path(Some(&path), &["--git-dir"])?,
                git::absolute_path(Some(&path), &["--git-common-dir"])?,
            ]);
        }
        Ok(LocalCheckout {
            git: git_directories,
            excludes: exclude_patterns(&path),
            settings: file_settings(&path),
            attributes: repository_attributes(&path),
            path,
            original: is_worktree.then(|| self.root.clone()),
            alias: self.symlinked_path(),
            python_sites: Vec::new(),
            includes_uncommitted: self.includes_uncommitted,
        })
    }

    /// Removes the worktree that `prepare_checkout` created, if it created one.
    pub fn remove_worktree(&self, worktree: &Path) {
        if self.mode == WorkspaceMode::Worktree {
            let _ = git::run(
                Some(&self.root),
                &["worktree", "remove", &worktree.to_string_lossy()],
            );
        }
    }

    /// Returns true if the user has uncommitted edits that the run will not see.
    pub fn leaves_out_edits(&self) -> bool {
        self.mode != WorkspaceMode::InPlace
            && !self.includes_uncommitted
            && git::is_dirty(Some(&self.root)).unwrap_or(false)
    }

    /// Returns the path by which the user's shell knows the project, if it goes through a symlink.
    fn symlinked_path(&self) -> Option<PathBuf> {
        let leads_to_root = |path: &&Path| {
            path.is_absolute()
                && *path != self.root
                && path.canonicalize().is_ok_and(|real| real == self.root)
        };
        ["VIRTUAL_ENV", "PWD"]
            .into_iter()
            .filter_map(std::env::var_os)
            .find_map(|path| Some(Path::new(&path).ancestors().find(leads_to_root)?.into()))
    }
}

/// Has the user's Git fetch the files of `commit` that their partial clone has left out so far.
fn fetch_missing_files(root: &Path, commit: &ObjectId) -> anyhow::Result<()> {
    let run = |arguments: &[&str]| git::run(Some(root), arguments);
    let promisors = r"^(remote\..*\.promisor|extensions\.partialclone)$";
    if run(&["config", "--get-regexp", promisors]).is_err() {
        return Ok(());
    }
    let commit = commit.as_str();
    let objects = run(&[
        "rev-list",
        "--objects",
        "--no-walk",
        "--missing=print",
        commit,
    ])?;
    if objects.lines().any(|line| line.starts_with('?')) {
        // A diff fetches the files that it lacks, all at once.
        let empty_tree = run(&["hash-object", "-t", "tree", "/dev/null"])?;
        run(&["diff-tree", "-r", "--shortstat", &empty_tree, commit]).context(
            "cannot fetch the files that your partial clone lacks; check your access to its remote",
        )?;
    }
    Ok(())
}

/// Returns one of the user's global files, which the setting `key` may move from its `usual` place.
fn global_file(root: &Path, key: &str, usual: &str) -> anyhow::Result<PathBuf> {
    match git::run(Some(root), &["config", "--path", key]) {
        Ok(file) => Ok(root.join(file)),
        Err(_) => Ok(directories::config_home()?.join(usual)),
    }
}

fn repository_attributes(root: &Path) -> String {
    let file = git::absolute_path(Some(root), &["--git-path", "info/attributes"]);
    let bytes = file.ok().and_then(|file| fs::read(file).ok());
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into()
}

/// Returns the ignore patterns that are not in the project's `.gitignore` files: the user's global
/// ones, and those in `info/exclude`.
fn exclude_patterns(root: &Path) -> String {
    let global_file = global_file(root, "core.excludesFile", "git/ignore");
    let repository_file = git::absolute_path(Some(root), &["--git-path", "info/exclude"]);
    let mut patterns = String::new();
    for file in [global_file, repository_file].into_iter().flatten() {
        if let Ok(bytes) = fs::read(file) {
            patterns += String::from_utf8_lossy(&bytes).trim_start_matches(BYTE_ORDER_MARK);
            patterns.push('\n');
        }
    }
    patterns
}

/// Returns the user's settings that say how files are stored, as lines of a `[core]` section.
fn file_settings(root: &Path) -> String {
    let listing = git::run(
        Some(root),
        &["config", "--get-regexp", FILE_SETTINGS_PATTERN],
    );
    let mut settings: String = listing
        .unwrap_or_default()
        .lines()
        .map(|line| line.trim_start_matches("core.").replacen(' ', " = ", 1) + "\n")
        .collect();
    if let Ok(file) = global_file(root, "core.attributesFile", "git/attributes") {
        settings += &format!("attributesFile = {}\n", quoted(&file.to_string_lossy()));
    }
    settings
}
