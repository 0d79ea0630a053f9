//! Reads a project's files for `init`. A file that cannot be read counts as absent.

use std::fs;
use std::path::PathBuf;

use regex::Regex;

use crate::files::BYTE_ORDER_MARK;
use crate::git;

pub struct ProjectFiles {
    pub root: PathBuf,
}

impl ProjectFiles {
    pub fn has(&self, path: &str) -> bool {
        self.root.join(path).exists()
    }

    pub fn text(&self, path: &str) -> Option<String> {
        let bytes = fs::read(self.root.join(path)).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        Some(
            text.trim_start_matches(BYTE_ORDER_MARK)
                .replace("\r\n", "\n"),
        )
    }

    /// Returns the first group of the pattern's first match in a file, or else the whole match. In
    /// the pattern, `^` and `$` stand for the ends of a line.
    pub fn find(&self, path: &str, pattern: &str) -> Option<String> {
        let pattern = Regex::new(&format!("(?m){pattern}")).expect("the pattern is valid");
        let text = self.text(path)?;
        let found = pattern.captures(&text)?;
        Some(found.get(1).or(found.get(0))?.as_str().into())
    }

    pub fn toml(&self, path: &str) -> serde_json::Value {
        let parsed = self.text(path).and_then(|text| toml::from_str(&text).ok());
        parsed.unwrap_or_default()
    }

    /// Returns the names of the entries of a directory.
    pub fn names_in(&self, directory: &str) -> Vec<String> {
        let entries = self.root.join(directory).read_dir().into_iter().flatten();
        entries
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
            .collect()
    }

    pub fn is_ignored(&self, path: &str) -> bool {
        git::run(Some(&self.root), &["check-ignore", "--quiet", "--", path]).is_ok()
    }

    /// Returns the version of a language in one of its own `files`, or in `.tool-versions`.
    pub fn version(&self, files: &[&str], tool: &str) -> Option<String> {
        const VERSION: &str = r"(\d+(?:\.\d+){0,2})\b";
        let in_own_file = |file: &&str| self.find(file, &format!(r"^\s*(?:v|{tool}-)?{VERSION}"));
        let in_shared_file = || self.find(".tool-versions", &format!(r"^{tool}\s+{VERSION}"));
        files.iter().find_map(in_own_file).or_else(in_shared_file)
    }

    #[cfg(test)]
    pub fn with(files: &[(&str, &str)]) -> (tempfile::TempDir, Self) {
        let directory = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let file = directory.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        let root = directory.path().into();
        (directory, Self { root })
    }
}
