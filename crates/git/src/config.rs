//! Writes and reads Git configuration files.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

use zeroshot_error::Result;
use zeroshot_protocol::ids::ObjectId;

use crate::Repository;
use crate::command::Git;
use crate::lists::{items, split_once};
use crate::repository::{AUTHOR_EMAIL, AUTHOR_NAME};

/// The user's own settings that say how files are stored, for a local run.
#[derive(Clone, Default)]
pub struct FileSettings {
    /// Lines of a `[core]` section.
    pub core: String,
    /// The text of their `info/attributes`.
    pub attributes: String,
}

/// How a repository diffs its files.
#[derive(Clone, Copy)]
pub(crate) enum DiffMode {
    /// Every file is text.
    AsText,
    /// Git tells text from binary files by their content.
    ByContent,
}

/// One entry of a configuration file, such as `submodule.lib.path`.
pub(crate) struct Entry {
    pub key: String,
    pub value: OsString,
}

impl Repository {
    /// Writes the configuration of the Git directory `git`. `sections` are added to the settings
    /// that all have.
    pub(crate) fn write_config(&self, git: &Path, sections: &str) -> io::Result<()> {
        let core = self.user_settings.as_ref().map_or("", |user| &user.core);
        let config = format!(
            "[core]\nrepositoryformatversion = 0\n{core}\
             [user]\nname = {AUTHOR_NAME}\nemail = {AUTHOR_EMAIL}\n{sections}"
        );
        fs::write(git.join("config"), config)
    }

    /// Writes the `info/attributes` of the Git directory `git`, which overrule any `.gitattributes`.
    pub(crate) fn write_attributes(&self, git: &Path, mode: DiffMode) -> io::Result<()> {
        let users = self
            .user_settings
            .as_ref()
            .map_or("", |user| &user.attributes);
        let diff = match mode {
            DiffMode::AsText => "diff",
            DiffMode::ByContent => "!diff",
        };
        fs::write(git.join("info/attributes"), format!("{users}\n* {diff}\n"))
    }

    /// Reads a file such as `.gitmodules` from a tree. A missing file has no entries.
    pub(crate) async fn read_config(&self, tree: &ObjectId, name: &str) -> Result<Vec<Entry>> {
        let file = self.read(tree, &[name]).await?.concat();
        self.parse_config(file.into_bytes()).await
    }

    pub(crate) async fn parse_config(&self, text: Vec<u8>) -> Result<Vec<Entry>> {
        if text.is_empty() {
            return Ok(Vec::new());
        }
        let list = ["config", "--no-includes", "--file", "-", "-z", "--list"];
        let listing = Git::new(&self.directory).input(text).run(&list).await?;
        let entries = items(&listing).filter_map(|entry| split_once(entry, b'\n'));
        let entries = entries.map(|(key, value)| Entry {
            key: String::from_utf8_lossy(key).into(),
            value: OsStr::from_bytes(value).into(),
        });
        Ok(entries.collect())
    }
}

/// Quotes a value or the name of a subsection. The text must have no line break.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}
