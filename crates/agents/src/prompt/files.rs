//! Writes the sections of a prompt that name files. Others chose those names, so they are quoted as
//! JSON and cannot pass for instructions.

use std::path::{Path, PathBuf};

use zeroshot_protocol::attachments::Attachment;
use zeroshot_protocol::json;

const WITHHELD: &str = "\
Git ignores these files, which you or another agent wrote. They are not delivered, and checks do \
not get them. If the work needs one, move it to a path that is not ignored, change `.gitignore`, or \
have the build make it. Build output and scratch files can stay as they are.";
const MAX_WITHHELD_NAMES: usize = 50;

/// The variable that names the directory of a run's attachments.
pub const ATTACHMENTS_VARIABLE: &str = "ZEROSHOT_ATTACHMENTS";

/// Returns the section about a run's attachments, which the agent finds in `directory`.
pub fn attachments_section(attachments: &[Attachment], directory: &Path) -> String {
    let names = Vec::from_iter(attachments.iter().map(|attachment| &attachment.name));
    format!(
        "# Attachments\n\nThese files came with the task. They are read-only, are no part of the \
         work, and are in {} (`${ATTACHMENTS_VARIABLE}`).\n\n{}\n\n",
        directory.display(),
        json::to_string(&names)
    )
}

pub fn withheld_section(files: &[PathBuf]) -> String {
    if files.is_empty() {
        return String::new();
    }
    let names: Vec<_> = files
        .iter()
        .take(MAX_WITHHELD_NAMES)
        .map(|file| file.to_string_lossy())
        .collect();
    let more = match files.len() - names.len() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    format!(
        "# Ignored files\n\n{WITHHELD}\n\n{}{more}\n\n",
        json::to_string(&names)
    )
}
