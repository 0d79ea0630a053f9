//! Finds what a change has done to the tests, and builds trees that have one side's code and the
//! other side's tests.
//!
//! Most tests are whole files. Others are parts of a file, such as a table in `pyproject.toml`, a
//! Rust test module or a doctest. Only those parts are exchanged.

mod docstrings;
mod parts;
mod rust;
mod rust_modules;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use ignore::gitignore::Gitignore;
use zeroshot_error::Result;
use zeroshot_git::Repository;
use zeroshot_git::patterns::matcher;
use zeroshot_protocol::constraints::Pattern;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::test_gate::TestGate;

use crate::baseline::Baseline;
use crate::report::Kind;
use crate::runners::usual_test_files;

/// The files of each task runner. They are test settings if the command has its name.
const TASK_FILES: [(&str, &[&str]); 3] = [
    ("make", &["Makefile", "makefile", "GNUmakefile", "*.mk"]),
    ("just", &["[Jj]ustfile", ".justfile", "*.just"]),
    ("task", &["[Tt]askfile.y*ml"]),
];

const MAX_READ_FILES: usize = 200;

pub struct FileVersions {
    pub path: String,
    pub old: String,
    pub new: String,
}

/// Returns the first text, with the tests of the second.
type Exchange = fn(&str, &str) -> String;

/// The changed files that are or have tests.
pub struct TestChanges<'a> {
    repository: &'a Repository,
    base: ObjectId,
    work: ObjectId,
    whole_files: Vec<String>,
    mixed_files: Vec<MixedFile>,
}

/// A file of which only parts belong to the tests. A side that lacks the file has an empty text.
struct MixedFile {
    path: String,
    exchange: Exchange,
    in_base: String,
    in_work: String,
}

/// The names of the tests that are written beside the code in the changed files.
#[derive(Default)]
pub struct InlineTests {
    /// Those that the work still has in some file, with the same attributes, body and helpers.
    pub unchanged: BTreeSet<String>,
    /// The others, each with the file that the base has it in.
    pub changed: BTreeSet<(String, String)>,
}

impl<'a> TestChanges<'a> {
    pub async fn find(
        repository: &'a Repository,
        settings: &TestGate,
        baseline: &Baseline,
        work: &ObjectId,
    ) -> Result<Self> {
        let (base, collected) = (&baseline.tree, &baseline.report);
        let patterns = test_file_patterns(settings)?;
        let files_of = |kind| {
            let tests = collected.tests.values().filter(|test| test.kind == kind);
            HashSet::<&str>::from_iter(tests.filter_map(|test| test.file.as_deref()))
        };
        let (with_tests, with_doctests) = (files_of(Kind::Test), files_of(Kind::Embedded));
        let mut whole_files = Vec::new();
        let mut mixed = Vec::new();
        let changed = repository.changed_paths(base, work, &[]).await?;
        let test_modules = rust_modules::only_for_tests(repository, base, &changed).await?;
        for path in changed {
            let is_test_module = test_modules.contains(&path);
            let found = patterns.matched_path_or_any_parents(&path, true);
            let path = path.to_string_lossy().into_owned();
            if found.is_whitelist() {
                continue;
            }
            if found.is_ignore() || is_test_module || is_among(&path, &with_tests) {
                whole_files.push(path);
            } else if let Some(exchange) = exchange_for(&path, &with_doctests) {
                mixed.push((path, exchange));
            }
        }
        let paths = Vec::from_iter(mixed.iter().map(|(path, _)| path.as_str()));
        let in_base = repository.read(base, &paths).await?;
        let in_work = repository.read(work, &paths).await?;
        let mixed_files = mixed.into_iter().zip(in_base.into_iter().zip(in_work));
        let mixed_files = mixed_files.map(|((path, exchange), (in_base, in_work))| MixedFile {
            path,
            exchange,
            in_base,
            in_work,
        });
        Ok(Self {
            repository,
            base: base.clone(),
            work: work.clone(),
            whole_files,
            mixed_files: mixed_files.collect(),
        })
    }

    /// Returns the work's code with the base's tests. Rust's inline tests stay as the work has them
    /// unless `with_inline_tests` is set.
    pub async fn work_with_old_tests(&self, with_inline_tests: bool) -> Result<ObjectId> {
        let files = self.mixed_files.iter();
        let files = files.filter(|file| with_inline_tests || !file.is_rust());
        let texts = files.filter_map(|file| file.combine(&file.in_work, &file.in_base));
        self.repository
            .combine_trees(&self.work, &self.base, &self.whole_files, texts.collect())
            .await
    }

    pub async fn base_with_new_tests(&self) -> Result<ObjectId> {
        let files = self.mixed_files.iter();
        let texts = files.filter_map(|file| file.combine(&file.in_base, &file.in_work));
        self.repository
            .combine_trees(&self.base, &self.work, &self.whole_files, texts.collect())
            .await
    }

    /// Returns the files whose tests or settings have changed. Those that only have Rust's inline
    /// tests are left out unless `with_inline_tests` is set.
    pub fn paths(&self, with_inline_tests: bool) -> Vec<&str> {
        let mixed = self.mixed_files.iter().filter(|file| {
            (with_inline_tests || !file.is_rust())
                && file.combine(&file.in_work, &file.in_base).is_some()
        });
        let mixed = mixed.map(|file| file.path.as_str());
        let whole = self.whole_files.iter().map(String::as_str);
        whole.chain(mixed).collect()
    }

    pub fn inline_tests(&self) -> InlineTests {
        let files = &self.mixed_files;
        let in_work = files.iter().flat_map(|file| file.tests_in(&file.in_work));
        let in_work = HashSet::<_>::from_iter(in_work);
        let mut tests = InlineTests::default();
        for file in files {
            for test in file.tests_in(&file.in_base) {
                if in_work.contains(&test) {
                    tests.unchanged.insert(test.name);
                } else {
                    tests.changed.insert((test.name, file.path.clone()));
                }
            }
        }
        for (name, _) in &tests.changed {
            tests.unchanged.remove(name);
        }
        tests
    }

    /// Returns both versions of the changed files that may define tests.
    pub async fn versions(&self) -> Result<Vec<FileVersions>> {
        let whole = self.whole_files.iter().map(String::as_str);
        let paths = Vec::from_iter(whole.filter(|path| is_source(path)).take(MAX_READ_FILES));
        let in_base = self.repository.read(&self.base, &paths).await?;
        let in_work = self.repository.read(&self.work, &paths).await?;
        let whole = paths.into_iter().zip(in_base.into_iter().zip(in_work));
        let whole = whole.map(|(path, (old, new))| FileVersions {
            path: path.into(),
            old,
            new,
        });
        let mixed = self.mixed_files.iter();
        let mixed = mixed.map(|file| FileVersions {
            path: file.path.clone(),
            old: file.in_base.clone(),
            new: file.in_work.clone(),
        });
        Ok(whole.chain(mixed).collect())
    }
}

impl MixedFile {
    fn is_rust(&self) -> bool {
        self.path.ends_with(".rs")
    }

    fn tests_in(&self, text: &str) -> Vec<parts::InlineTest> {
        match self.path.rsplit('.').next() {
            Some("rs") => rust::tests(text),
            Some("py") => docstrings::tests(text),
            _ => Vec::new(),
        }
    }

    /// Returns the path and `code` with the tests of `donor`, unless that changes nothing.
    fn combine(&self, code: &str, donor: &str) -> Option<(&str, String)> {
        let text = (!code.is_empty()).then(|| (self.exchange)(code, donor))?;
        (text != code).then_some((&self.path, text))
    }
}

/// Returns false if none of the files could hold a test, as in a project that has yet to be written.
pub fn may_have_tests(settings: &TestGate, files: &[String]) -> Result<bool> {
    let patterns = test_file_patterns(settings)?;
    let is_test = |file| {
        patterns
            .matched_path_or_any_parents(file, false)
            .is_ignore()
    };
    Ok(files
        .iter()
        .any(|file| file.ends_with(".rs") || is_test(file)))
}

fn exchange_for(path: &str, with_doctests: &HashSet<&str>) -> Option<Exchange> {
    let has_doctests_in = |extension| with_doctests.iter().any(|file| file.ends_with(extension));
    Some(match path.rsplit('/').next()? {
        "pyproject.toml" => settings::exchange_pyproject,
        "Cargo.toml" => settings::exchange_cargo_manifest,
        "package.json" => settings::exchange_package_json,
        "setup.cfg" => settings::exchange_setup_cfg,
        name if name.ends_with(".py") && path.contains("settings") && !has_doctests_in(".py") => {
            settings::exchange_django_settings
        }
        name if name.ends_with(".rs") => rust::exchange,
        name if name.ends_with(".py") => {
            return has_doctests_in(".py").then_some(docstrings::exchange);
        }
        _ if is_among(path, with_doctests) => |_, donor| donor.into(),
        // Rust's documentation may include such a file.
        name if name.ends_with(".md") && (has_doctests_in(".rs") || has_doctests_in(".md")) => {
            rust::exchange_markdown
        }
        _ => return None,
    })
}

/// The user's patterns come last, so that they can take a usual place back.
fn test_file_patterns(settings: &TestGate) -> Result<Gitignore> {
    let is_separator = |next: char| next.is_whitespace() || ";&|()\"'".contains(next);
    let words = settings.command.iter();
    let words = Vec::from_iter(words.flat_map(|argument| argument.as_str().split(is_separator)));
    let mut patterns = Vec::from_iter(usual_test_files().map(Pattern::known));
    for (program, files) in TASK_FILES {
        if words.contains(&program) {
            patterns.extend(files.iter().copied().map(Pattern::known));
        }
    }
    let is_script = |word: &&&str| {
        let is_plain = !word.contains(['*', '?', '[', '{', '\\', '$', '=']);
        let has_no_extension = Path::new(word).extension().is_none();
        is_plain && (word.ends_with(".sh") || (has_no_extension && word.contains("/test")))
    };
    let scripts = words.iter().filter(is_script);
    patterns.extend(scripts.filter_map(|script| script.parse().ok()));
    patterns.extend_from_slice(&settings.files);
    matcher(&patterns)
}

/// A runner that is started in a subdirectory gives its paths from there.
fn is_among(path: &str, reported: &HashSet<&str>) -> bool {
    let mut starts = path.match_indices('/').map(|(at, _)| at + 1);
    reported.contains(path) || starts.any(|at| reported.contains(&path[at..]))
}

fn is_source(path: &str) -> bool {
    let extension = path.rsplit('.').next().unwrap_or_default();
    "py rs go js cjs mjs jsx ts cts mts tsx java kt rb"
        .split(' ')
        .any(|known| known == extension)
}
