//! `zeroshot skills`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Context;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::output::{self, Output};

macro_rules! skill {
    ($name:literal) => {
        (
            $name,
            include_str!(concat!("../../skills/", $name, "/SKILL.md")),
        )
    };
}

const SKILLS: [(&str, &str); 3] = [
    skill!("zeroshot"),
    skill!("zeroshot-graph-design"),
    skill!("zeroshot-plan"),
];
const SKILL: &str = "SKILL.md";
/// Beside it, with the digest of what was installed.
const MARK: &str = ".installed-by-zeroshot";

#[derive(clap::Subcommand, Clone, Copy, PartialEq)]
pub enum Command {
    /// Add the skills for Claude Code, Codex, Copilot CLI and Pi, or bring them up to date
    Install,
    /// Remove them
    Uninstall,
}

impl Command {
    pub fn execute(self, output: Output) -> anyhow::Result<()> {
        let home = env::home_dir().context("there is no home folder; set HOME")?;
        let claude = env::var_os("CLAUDE_CONFIG_DIR")
            .filter(|folder| !folder.is_empty())
            .map_or(home.join(".claude"), PathBuf::from);
        let mut done = Vec::new();
        // The other three all read the second.
        for root in [claude, home.join(".agents")] {
            for (name, text) in SKILLS {
                let folder = root.join("skills").join(name);
                let result = self
                    .apply(&folder, text)
                    .with_context(|| format!("cannot change {}", folder.display()))?;
                done.push([result.to_owned(), folder.join(SKILL).display().to_string()]);
            }
        }
        let skills: Vec<_> = done
            .iter()
            .map(|[result, file]| json!({"file": file, "result": result}))
            .collect();
        output.show(&json!({"skills": skills}), |_| {
            let has_kept = done.iter().any(|[result, _]| result == "kept");
            output::table(["RESULT", "FILE"], done.into_iter())
                + if has_kept {
                    "\nA file is kept if it was edited, or is not ours. Delete it to have ours."
                } else {
                    ""
                }
        })
    }

    fn apply(self, folder: &Path, text: &str) -> std::io::Result<&'static str> {
        let (file, mark) = (folder.join(SKILL), folder.join(MARK));
        let digest = |bytes: &[u8]| hex::encode(Sha256::digest(bytes));
        let is_there = file.symlink_metadata().is_ok();
        let is_ours = fs::read(&file).is_ok_and(|found| {
            found == text.as_bytes()
                || fs::read_to_string(&mark).is_ok_and(|mark| mark == digest(&found))
        });
        Ok(match self {
            _ if is_there && !is_ours => "kept",
            Self::Install => {
                fs::create_dir_all(folder)?;
                fs::write(&file, text)?;
                fs::write(&mark, digest(text.as_bytes()))?;
                "installed"
            }
            Self::Uninstall if is_there => {
                fs::remove_file(file)?;
                // The folder stays if the user has put more in it.
                let _ = fs::remove_file(mark).and_then(|()| fs::remove_dir(folder));
                "removed"
            }
            Self::Uninstall => "absent",
        })
    }
}
