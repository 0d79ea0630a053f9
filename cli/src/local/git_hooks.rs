//! Finds the user's Git hooks, and saves them for a local run's delivery.

use std::path::Path;

use anyhow::Context;
use zeroshot_git::hooks::{HookSource, SavedHooks};

use super::controller::ControllerConfig;
use crate::git;

/// The sections of a repository's configuration that describe the user's own clone, or that may
/// hold credentials. Hooks get all others, since some keep their rules there.
const PRIVATE_SECTIONS: [&str; 14] = [
    "branch",
    "core",
    "credential",
    "extensions",
    "filter",
    "http",
    "include",
    "includeif",
    "index",
    "lfs",
    "remote",
    "sendemail",
    "submodule",
    "url",
];
const SHARED_CORE_SETTINGS: [&str; 2] = ["core.whitespace", "core.commentchar"];

/// Saves the hooks of the run's project in `storage`, in place of any that were saved before.
pub fn save(config: &ControllerConfig, storage: &Path) -> anyhow::Result<()> {
    // A run that works in the user's own directory delivers no files.
    let checkout = config.checkout.as_ref();
    let checkout =
        checkout.filter(|checkout| config.has_own_workspace || checkout.original.is_some());
    let source = checkout.and_then(|checkout| find(checkout.project()));
    SavedHooks::in_storage(storage)
        .replace(source.as_ref())
        .context("cannot copy your Git hooks")
}

fn find(root: &Path) -> Option<HookSource> {
    if git::flag(Some(root), "zeroshot.hooks") == Some(false) {
        return None;
    }
    let path = |query: &[&str]| {
        git::absolute_path(Some(root), query)
            .ok()?
            .canonicalize()
            .ok()
    };
    let mut settings = git::settings(Some(root), &["--local", "--includes", "--list"]);
    settings.retain(|(name, _)| is_shared(name));
    Some(HookSource {
        root: root.into(),
        common_directory: path(&["--git-common-dir"])?,
        hooks_directory: path(&["--git-path", "hooks"])?,
        settings,
    })
}

fn is_shared(setting: &str) -> bool {
    let section = setting.split('.').next().unwrap_or_default();
    let is_secret = setting.ends_with("token") || setting.ends_with("password");
    SHARED_CORE_SETTINGS.contains(&setting) || !(PRIVATE_SECTIONS.contains(&section) || is_secret)
}
