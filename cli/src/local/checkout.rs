//! The user's working copy or folder, as a local run is to have it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use zeroshot_git::LocalCheckout;
use zeroshot_protocol::ids::ObjectId;

use crate::git;

const STORING: &str = r"^core\.(autocrlf|eol|filemode|symlinks|ignorecase|precomposeunicode)$";

#[derive(clap::Args)]
#[command(next_help_heading = "Local runs")]
pub struct LocalArgs {
    /// Work in a new Git worktree at HEAD, which stays after the run, and leave this folder alone
    #[arg(long, conflicts_with_all = ["no_source", "repository", "task_from"])]
    worktree: bool,
    /// Review and deliver your uncommitted edits as a part of the change
    #[arg(long, conflicts_with_all = ["worktree", "no_source", "repository", "task_from"])]
    include_uncommitted: bool,
}

pub struct Checkout {
    pub top: PathBuf,
    /// Unless it is a plain folder, or has no commit yet.
    pub head: Option<ObjectId>,
    pub mode: Mode,
    pub includes_uncommitted: bool,
}

/// Where a local run's steps work.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    InPlace,
    /// A Git worktree, which is the user's to remove.
    Worktree,
    /// A workspace that goes with the run.
    OwnWorkspace,
}

impl LocalArgs {
    pub fn is_given(&self) -> bool {
        self.worktree || self.include_uncommitted
    }

    pub fn checkout(
        &self,
        folder: Option<&Path>,
        revision: Option<&ObjectId>,
        delivers_files: bool,
    ) -> anyhow::Result<Checkout> {
        let top = top_of(folder)?;
        let head = git::resolve(Some(&top), "HEAD", "commit").ok();
        ensure!(
            head.is_some() || !self.worktree,
            "`--worktree` needs a Git repository with a commit"
        );
        let mode = match (self.worktree, delivers_files) {
            (true, _) => Mode::Worktree,
            (false, true) => Mode::OwnWorkspace,
            (false, false) => Mode::InPlace,
        };
        let starts_from_commit = mode != Mode::InPlace && !self.include_uncommitted;
        ensure!(
            starts_from_commit || revision.is_none_or(|revision| Some(revision) == head.as_ref()),
            "a local run starts from the files as they are; add `--worktree` to start from `--revision`"
        );
        ensure!(
            starts_from_commit
                || head.is_none()
                || git::run(Some(&top), &["ls-files", "--unmerged"])?.is_empty(),
            "this working copy has conflicts; resolve them, or add `--worktree`"
        );
        Ok(Checkout {
            top,
            head: revision.cloned().or(head),
            mode,
            includes_uncommitted: self.include_uncommitted,
        })
    }
}

/// The root of the working copy that the folder is in, or else the folder.
pub fn top_of(folder: Option<&Path>) -> anyhow::Result<PathBuf> {
    let top = git::run(folder, &["rev-parse", "--show-toplevel"])
        .map_or(folder.unwrap_or(Path::new(".")).into(), PathBuf::from);
    top.canonicalize()
        .ok()
        .filter(|top| top.is_dir())
        .with_context(|| format!("there is no folder {}", top.display()))
}

impl Checkout {
    /// Makes the worktree, if it is to have one.
    pub fn provide(&self, worktree: &Path) -> anyhow::Result<LocalCheckout> {
        let mut path = self.top.clone();
        if let Some(head) = self.head.as_ref().filter(|_| self.mode == Mode::Worktree) {
            let add = [
                "worktree",
                "add",
                "--quiet",
                "--detach",
                &worktree.to_string_lossy(),
                head.as_str(),
            ];
            git::run(Some(&self.top), &add).context("cannot make the worktree")?;
            path = worktree.into();
        }
        let ask = |what: &[&str]| {
            git::run(
                Some(&path),
                &[&["rev-parse", "--path-format=absolute"], what].concat(),
            )
            .map(PathBuf::from)
        };
        let git = self
            .head
            .as_ref()
            .map(|_| anyhow::Ok([ask(&["--git-dir"])?, ask(&["--git-common-dir"])?]))
            .transpose()?;
        let usual = || {
            Ok(crate::registry::user_folder("XDG_CONFIG_HOME", ".config")?
                .with_file_name("git/ignore"))
        };
        let global = git::run(Some(&path), &["config", "--path", "core.excludesFile"])
            .map_or_else(|_| usual(), |file| anyhow::Ok(path.join(file)));
        let lists = [global, ask(&["--git-path", "info/exclude"])]
            .into_iter()
            .flatten()
            .flat_map(fs::read);
        let excludes = lists
            .map(|list| {
                String::from_utf8_lossy(&list)
                    .trim_start_matches('\u{feff}')
                    .to_owned()
                    + "\n"
            })
            .collect();
        let settings =
            git::run(Some(&path), &["config", "--get-regexp", STORING]).unwrap_or_default();
        let settings = settings
            .lines()
            .map(|line| line.trim_start_matches("core.").replacen(' ', " = ", 1) + "\n")
            .collect();
        let original = (self.mode == Mode::Worktree).then(|| self.top.clone());
        Ok(LocalCheckout {
            path,
            git,
            excludes,
            settings,
            original,
            alias: self.alias(),
            python_sites: Vec::new(),
            includes_uncommitted: self.includes_uncommitted,
        })
    }

    /// Whether the run leaves out edits that the user has not committed.
    pub fn leaves_out_edits(&self) -> bool {
        let status = ["--no-optional-locks", "status", "--porcelain"];
        self.mode != Mode::InPlace
            && !self.includes_uncommitted
            && git::run(Some(&self.top), &status).is_ok_and(|changes| !changes.is_empty())
    }

    /// Finds the path by which the user's shell knows the working copy, if a link leads there.
    fn alias(&self) -> Option<PathBuf> {
        let mut known = ["VIRTUAL_ENV", "PWD"]
            .into_iter()
            .filter_map(std::env::var_os);
        let is_alias = |path: &&Path| {
            path.is_absolute()
                && *path != self.top
                && path.canonicalize().is_ok_and(|real| real == self.top)
        };
        known.find_map(|path| Some(Path::new(&path).ancestors().find(is_alias)?.into()))
    }

    pub fn withdraw(&self, worktree: &Path) {
        if self.mode == Mode::Worktree {
            let _ = git::run(
                Some(&self.top),
                &["worktree", "remove", &worktree.to_string_lossy()],
            );
        }
    }
}
