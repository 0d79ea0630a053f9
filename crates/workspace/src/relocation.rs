//! Rewrites the absolute paths that tools leave in a project, so that a copy refers to itself.
//!
//! Without this, a copied virtual environment would import, test and change the original's files.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use aho_corasick::{AhoCorasick, MatchKind};
use ignore::gitignore::Gitignore;
use zeroshot_error::{Error, Result};

/// Larger files are programs or data, and are copied as they are.
pub const MAX_REWRITTEN_BYTES: u64 = 8 << 20;

// Only the files that tools are known to generate are rewritten. In any other file, a project
// path as short as `/app` could just as well be part of a URL.
const GENERATED_DIRECTORIES: [&str; 3] = ["bin", ".bin", "CMakeFiles"];
const GENERATED_EXTENSIONS: [&str; 6] = ["pth", "egg-link", "pc", "cmake", "make", "ninja"];
const GENERATED_NAMES: [&str; 9] = [
    "pyvenv.cfg",
    "direct_url.json",
    ".modules.yaml",
    "package_config.json",
    "CMakeCache.txt",
    "compile_commands.json",
    "link.txt",
    "Makefile",
    ".env",
];
const GENERATED_NAME_PREFIXES: [&str; 2] = [".env.", ".pnpm-workspace-state"];

/// The ways in which shells and Python escape a path's characters, starting with none.
const ESCAPES: [(&str, &str); 6] = [
    ("'", "'"),
    ("'", r#"'"'"'"#),
    ("'", r"'\''"),
    ("'", r"\'"),
    (" ", r"\ "),
    (" ", "%20"),
];
/// The longest `#!` line that Linux reads in full.
const MAX_SHEBANG_BYTES: usize = 255;

/// Rewrites the paths of an original directory to the path of its copy.
#[derive(Clone)]
pub struct Relocation {
    /// Finds each path of the original, with each style of escaping.
    originals: AhoCorasick,
    /// For each pattern in `originals`, the copy's path with the same style of escaping.
    replacements: Vec<String>,
    copy: String,
    exempt: Gitignore,
}

impl Relocation {
    /// Creates a relocation to `copy`. `originals` are all the paths of the copied directory.
    pub fn new(originals: &[PathBuf], copy: &Path) -> Result<Self> {
        let copy = copy.display().to_string();
        let mut spellings = BTreeMap::new();
        for original in originals.iter().filter_map(|path| path.to_str()) {
            for (plain, escaped) in ESCAPES {
                let spelling = original.replace(plain, escaped);
                spellings
                    .entry(spelling)
                    .or_insert_with(|| copy.replace(plain, escaped));
            }
        }
        Ok(Self {
            originals: AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .build(spellings.keys())
                .map_err(Error::permanent)?,
            replacements: spellings.into_values().collect(),
            copy,
            exempt: Gitignore::empty(),
        })
    }

    /// Exempts the matching files from being rewritten.
    pub fn except(self, exempt: Gitignore) -> Self {
        Self { exempt, ..self }
    }

    pub fn applies_to(&self, file: &Path) -> bool {
        let matched = self.exempt.matched_path_or_any_parents(file, false);
        !matched.is_ignore()
    }

    /// Returns the text with the copy's path in place of the original's, or `None` if the text
    /// does not mention the original.
    pub fn rewrite(&self, text: &str) -> Option<String> {
        let mut rewritten = String::new();
        let mut copied_up_to = 0;
        for found in self.originals.find_iter(text) {
            let continues_name = text[found.end()..].starts_with(is_name_character);
            if can_precede_path(&text[..found.start()]) && !continues_name {
                rewritten += &text[copied_up_to..found.start()];
                rewritten += &self.replacements[found.pattern()];
                copied_up_to = found.end();
            }
        }
        (copied_up_to > 0).then(|| rewritten + &text[copied_up_to..])
    }

    /// Rewrites a file's text as `rewrite` does, and keeps its `#!` line working.
    ///
    /// The path of the copy's Python may be too long for that line, or contain a space. The script
    /// then starts with `/bin/sh`, and runs Python with a command that Python reads as a string.
    pub fn rewrite_file(&self, text: &str) -> Option<String> {
        let text = self.rewrite(text)?;
        let (first_line, body) = text.split_once('\n').unwrap_or((&text, ""));
        let fits = first_line.len() <= MAX_SHEBANG_BYTES && !self.copy.contains([' ', '\t']);
        let interpreter = first_line
            .strip_prefix("#!")
            .and_then(|line| line.strip_prefix(&self.copy));
        let Some(python) = interpreter.filter(|python| !fits && python.contains("/python")) else {
            return Some(text);
        };
        let copy = self.copy.replace('\'', r#"'"'"'"#);
        Some(format!(
            "#!/bin/sh\n'''exec' '{copy}'{python} \"$0\" \"$@\"\n' '''\n{body}"
        ))
    }
}

/// Returns true if a file is of a kind in which tools record the project's path.
pub fn may_hold_paths(file: &Path, is_executable: bool) -> bool {
    let is_one_of = |name: Option<&OsStr>, names: &[&str]| {
        name.and_then(OsStr::to_str)
            .is_some_and(|name| names.contains(&name))
    };
    let name = file.file_name().and_then(OsStr::to_str).unwrap_or_default();
    // Each Python build backend has its own name for the module of an editable install.
    let is_editable_loader = name.contains("editable") && name.ends_with(".py");
    is_executable
        || is_editable_loader
        || GENERATED_NAMES.contains(&name)
        || GENERATED_NAME_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
        || is_one_of(file.extension(), &GENERATED_EXTENSIONS)
        || is_one_of(
            file.parent().and_then(Path::file_name),
            &GENERATED_DIRECTORIES,
        )
}

/// Returns true if an absolute path can begin after this text, as it can after an option like `-I`.
fn can_precede_path(before: &str) -> bool {
    let before_word = before.trim_end_matches(is_name_character);
    let word = &before[before_word.len()..];
    let follows_variable = before.ends_with(['}', ')']);
    let is_option = word.starts_with('-') && !before_word.ends_with('/');
    !follows_variable && (word.is_empty() || is_option)
}

fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || "._-~+@".contains(character)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_are_rewritten() {
        let originals = ["/app".into(), "/link/to app".into(), "/it's".into()];
        let relocation = Relocation::new(&originals, Path::new("/copy")).unwrap();
        for (text, expected) in [
            ("#!/app/.venv/bin/python", "#!/copy/.venv/bin/python"),
            (
                r#"exec '/it'"'"'s/bin' /link/to\ app"#,
                "exec '/copy/bin' /copy",
            ),
            ("/app\n/app/src", "/copy\n/copy/src"),
            (
                "MAPPING = {'é': '/link/to app/é'}",
                "MAPPING = {'é': '/copy/é'}",
            ),
            ("PATH=/app/bin:/bin:/app", "PATH=/copy/bin:/bin:/copy"),
            (
                "\"file:///app\" -I/app/include",
                "\"file:///copy\" -I/copy/include",
            ),
        ] {
            assert_eq!(relocation.rewrite(text).as_deref(), Some(expected));
        }
        for text in [
            "/app2 /app.git /app-old",
            "/srv/app ../app /a/-b/app",
            "${ROOT}/app $ROOT/app",
        ] {
            assert_eq!(relocation.rewrite(text), None, "{text}");
        }
    }
}
