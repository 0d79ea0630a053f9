//! `zeroshot skills`: installs the files in `skills/` where coding agents look for them.

use std::fs;
use std::path::Path;

use anyhow::Context;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::output::Output;
use crate::{directories, format};

macro_rules! skill {
    ($name:literal) => {
        (
            $name,
            include_str!(concat!("../../../skills/", $name, "/SKILL.md")),
        )
    };
}

/// The name and the text of each skill.
const SKILLS: [(&str, &str); 3] = [
    skill!("zeroshot"),
    skill!("zeroshot-graph-design"),
    skill!("zeroshot-plan"),
];
const SKILL_FILE: &str = "SKILL.md";
/// The file beside a skill that holds the digest of the installed text, so that edits are detected.
const MARKER_FILE: &str = ".installed-by-zeroshot";

#[derive(clap::Subcommand, Clone, Copy, PartialEq)]
pub enum Command {
    /// Install or update the skills for Claude Code, Codex, Copilot CLI and Pi
    Install,
    /// Remove the skills
    Uninstall,
}

/// What happened to one skill's file.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Outcome {
    Installed,
    Removed,
    /// There was nothing to remove.
    Absent,
    /// The file was left alone, because the user wrote or edited it.
    Kept,
}

impl Outcome {
    fn name(self) -> &'static str {
        match self {
            Self::Installed => "installed",
            Self::Removed => "removed",
            Self::Absent => "absent",
            Self::Kept => "kept",
        }
    }
}

impl Command {
    pub fn execute(self, output: Output) -> anyhow::Result<()> {
        let home = directories::home()?;
        let claude_root =
            directories::from_variable("CLAUDE_CONFIG_DIR").unwrap_or(home.join(".claude"));
        // Codex, Copilot CLI and Pi all read this directory.
        let shared_root = home.join(".agents");
        let mut outcomes = Vec::new();
        for root in [claude_root, shared_root] {
            for (name, text) in SKILLS {
                let directory = root.join("skills").join(name);
                let outcome = self
                    .apply(&directory, text)
                    .with_context(|| format!("cannot change {}", directory.display()))?;
                outcomes.push((outcome, directory.join(SKILL_FILE).display().to_string()));
            }
        }
        let skills: Vec<_> = outcomes
            .iter()
            .map(|(outcome, file)| json!({"file": file, "result": outcome.name()}))
            .collect();
        output.show(&json!({"skills": skills}), |_| table(&outcomes))
    }

    /// Installs or removes the skill in one directory.
    fn apply(self, directory: &Path, text: &str) -> std::io::Result<Outcome> {
        let file = directory.join(SKILL_FILE);
        let marker = directory.join(MARKER_FILE);
        let exists = file.symlink_metadata().is_ok();
        let is_unedited = fs::read(&file).is_ok_and(|found| {
            found == text.as_bytes()
                || fs::read_to_string(&marker).is_ok_and(|installed| installed == digest(&found))
        });
        Ok(match self {
            _ if exists && !is_unedited => Outcome::Kept,
            Self::Install => {
                fs::create_dir_all(directory)?;
                fs::write(&file, text)?;
                fs::write(&marker, digest(text.as_bytes()))?;
                Outcome::Installed
            }
            Self::Uninstall if exists => {
                fs::remove_file(file)?;
                // The directory stays if the user has put other files in it.
                let _ = fs::remove_file(marker).and_then(|()| fs::remove_dir(directory));
                Outcome::Removed
            }
            Self::Uninstall => Outcome::Absent,
        })
    }
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn table(outcomes: &[(Outcome, String)]) -> String {
    let rows = outcomes
        .iter()
        .map(|(outcome, file)| [outcome.name().into(), file.clone()]);
    let mut text = format::table(["RESULT", "FILE"], rows);
    if outcomes
        .iter()
        .any(|(outcome, _)| *outcome == Outcome::Kept)
    {
        text += "\nA file that you wrote or edited is kept. Delete it to install Zeroshot's own.";
    }
    text
}
