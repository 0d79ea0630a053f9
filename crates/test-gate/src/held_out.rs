//! Held-out tests: files that are laid over the tree for the gate alone. Of their run, only the
//! names of the failed tests leave this module.

use std::collections::HashSet;
use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use walkdir::WalkDir;
use zeroshot_error::{Context, Error, Result, ensure};
use zeroshot_protocol::test_gate::function_name;

use crate::baseline::Baseline;
use crate::definition;
use crate::launcher::AddedFile;
use crate::report::{Kind, Outcome, Report, TestResult};
use crate::suite::{RunPlan, RunPurpose, Suite, SuiteRun, SuiteRunner};

const MAX_BYTES: u64 = 100 << 20;
const MAX_FILES: usize = 10_000;
const SKIPPED_NAMES: [&str; 4] = [".git", "__pycache__", ".pytest_cache", ".DS_Store"];

#[derive(Default)]
pub struct HeldOut {
    pub(crate) files: Vec<AddedFile>,
    paths: HashSet<String>,
    /// The functions that the files define. Not every runner says which file a test is in.
    functions: HashSet<String>,
}

/// What may be said about a run of the held-out tests.
#[derive(Default)]
pub struct HeldOutResult {
    pub passed: usize,
    pub failed: Vec<String>,
    /// Whether the run ended early, or its results cannot be trusted.
    pub is_incomplete: bool,
}

impl HeldOut {
    /// Reads a directory whose layout is that of the repository.
    pub fn read_directory(directory: &Path) -> Result<Self> {
        ensure!(directory.is_dir(), "it is not a folder");
        let walk = WalkDir::new(directory).follow_links(true).min_depth(1);
        let entries = walk
            .sort_by_file_name()
            .into_iter()
            .filter_entry(|entry| !SKIPPED_NAMES.iter().any(|name| entry.file_name() == *name));
        let mut held_out = Self::default();
        let mut bytes = 0;
        for entry in entries {
            let entry = entry.map_err(Error::permanent)?;
            let metadata = entry.metadata().map_err(Error::permanent)?;
            if metadata.is_file() {
                bytes += metadata.len();
                ensure!(bytes <= MAX_BYTES, "it is over 100 MiB; hold out less");
                let path = entry.path().strip_prefix(directory).unwrap_or(entry.path());
                held_out.add(path, fs::read(entry.path())?, metadata.permissions().mode())?;
            }
        }
        ensure!(!held_out.files.is_empty(), "it has no files");
        Ok(held_out)
    }

    /// Reads a tar archive. Only its regular files count.
    pub fn from_archive(archive: &[u8]) -> Result<Self> {
        let mut held_out = Self::default();
        for entry in tar::Archive::new(archive).entries()? {
            let mut entry = entry?;
            if entry.header().entry_type().is_file() {
                let mut content = Vec::new();
                entry.read_to_end(&mut content)?;
                held_out.add(&entry.path()?, content, entry.header().mode()?)?;
            }
        }
        Ok(held_out)
    }

    /// Returns a tar archive, which is the same for the same files.
    pub fn to_archive(&self) -> Result<Vec<u8>> {
        let mut archive = tar::Builder::new(Vec::new());
        for file in &self.files {
            let mut header = tar::Header::new_gnu();
            header.set_size(file.content.len() as u64);
            header.set_mode(if file.is_executable { 0o755 } else { 0o644 });
            archive.append_data(&mut header, &file.path, &file.content[..])?;
        }
        Ok(archive.into_inner()?)
    }

    fn add(&mut self, path: &Path, content: Vec<u8>, mode: u32) -> Result<()> {
        let path = path.strip_prefix(".").unwrap_or(path);
        let is_plain = |part: Component| matches!(part, Component::Normal(name) if name != ".git");
        let text = path.to_str().filter(|_| path.components().all(is_plain));
        let text = text.with_context(|| format!("{path:?} is no path in a repository"))?;
        ensure!(
            self.files.len() < MAX_FILES,
            "it has over 10,000 files; hold out less"
        );
        self.paths.insert(text.into());
        let source = String::from_utf8_lossy(&content);
        self.functions
            .extend(definition::functions(&source).map(String::from));
        self.files.push(AddedFile {
            path: text.into(),
            content,
            is_executable: mode & 0o100 != 0,
        });
        Ok(())
    }

    /// Returns the results of the base with these tests, unless they make no difference to it.
    pub(crate) async fn try_on_base<R: SuiteRunner>(
        &self,
        suite: &mut Suite<'_, R>,
        baseline: &Baseline,
    ) -> Result<Option<Report>, R::Error> {
        let plan = RunPlan {
            name: "base-held-out",
            purpose: RunPurpose::HeldOut,
            tree: &baseline.tree,
            has_canary: false,
            time_limit: None,
        };
        let mut report = suite.run(plan).await?.report;
        let is_broken = !report.has_tests();
        report
            .tests
            .retain(|id, test| self.owns(id, test, &baseline.report));
        Ok((is_broken || !report.tests.is_empty()).then_some(report))
    }

    /// Returns true if a test is held out. `without` has the results without the held-out files.
    fn owns(&self, id: &str, test: &TestResult, without: &Report) -> bool {
        let is_defined_here = match &test.file {
            Some(file) => self.paths.contains(file),
            None => self.functions.contains(function_name(id)),
        };
        is_defined_here || without.outcome_of(id) != Some(test.outcome)
    }

    /// Judges a run with these tests. `without` has the results of the same tree without them.
    pub(crate) fn judge(&self, run: &SuiteRun, without: &Report, base: &Baseline) -> HeldOutResult {
        let report = &run.report;
        let on_base = base.with_held_out.as_ref().unwrap_or(&base.report);
        let mut result = HeldOutResult {
            is_incomplete: !report.has_tests()
                || run.ended.status.is_none()
                || report.gap_beyond(without).is_some()
                || base.broken_check(report).is_some(),
            ..HeldOutResult::default()
        };
        for (id, test) in &report.tests {
            if base.flaky.contains(id) || !self.owns(id, test, without) {
                continue;
            }
            match test.outcome {
                Outcome::Passed => result.passed += 1,
                Outcome::Skipped if on_base.outcome_of(id) == Some(Outcome::Skipped) => {}
                _ => result.failed.push(id.clone()),
            }
        }
        let expected = on_base.tests.iter();
        let missing = expected.filter(|(id, test)| {
            let is_known = test.kind != Kind::LoadError && !base.report.tests.contains_key(*id);
            is_known && !report.tests.contains_key(*id)
        });
        result.failed.extend(missing.map(|(id, _)| id.clone()));
        result.is_incomplete |= result.passed == 0 && !on_base.tests.is_empty();
        result
    }
}

impl HeldOutResult {
    pub fn is_success(&self) -> bool {
        self.failed.is_empty() && !self.is_incomplete
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_archive_keeps_the_files_and_cannot_name_a_path_outside_the_tree() {
        let directory = tempfile::tempdir().unwrap();
        for path in ["tests/test_a.py", "tests/__pycache__/a.pyc"] {
            let file = directory.path().join(path);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "text").unwrap();
        }
        let archive = HeldOut::read_directory(directory.path()).unwrap();
        let mut copy = HeldOut::from_archive(&archive.to_archive().unwrap()).unwrap();
        assert_eq!(copy.files.len(), 1);
        assert_eq!(copy.files[0].path, "tests/test_a.py");
        assert_eq!(copy.files[0].content, b"text");
        for path in ["../a", "/a", "a/../../b", ".git/config"] {
            assert!(copy.add(path.as_ref(), Vec::new(), 0).is_err(), "{path}");
        }
    }
}
