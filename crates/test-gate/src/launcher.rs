//! Prepares the support directory of one run of a test command, and reads the reports from it.
//!
//! ```text
//! launch.sh        runs the command
//! runners/NAME/    each runner's support files
//! shims/PROGRAM/   a script that stands in for a program on the PATH
//! added/           files to lay over the tree
//! stale            the paths to delete first
//! collected        the report directories to copy out of the tree afterwards
//! reports/NAME/    each runner's reports
//! directory        the path at which the command saw the tree
//! ```

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use zeroshot_error::{Context, Result};

use crate::report::Report;
use crate::runners::{RUNNERS, Runner};

const LAUNCH_SCRIPT: &str = "launch.sh";
const SHIM_START: &str = include_str!("shim.sh");
/// A copy may have these although Git ignores them, and they would change the tests unseen.
const SELF_LOADING_FILES: [&str; 3] = ["conftest.py", "pytest.ini", "sitecustomize.py"];
/// The limit on all reports of one run together.
const MAX_REPORT_BYTES: u64 = 256 << 20;
const MAX_REPORT_DEPTH: usize = 8;
const MAX_PATH_BYTES: u64 = 4096;

/// A file that is laid over the tree, and is in no Git object.
#[derive(Clone)]
pub struct AddedFile {
    pub path: String,
    pub content: Vec<u8>,
    pub is_executable: bool,
}

pub struct Launcher {
    added: Vec<AddedFile>,
    stale: BTreeSet<String>,
    /// Each line has a runner's name and a directory.
    collected: BTreeSet<String>,
}

impl Launcher {
    /// `files` are those of the tree.
    pub(crate) fn new(files: &[String], added: Vec<AddedFile>) -> Self {
        let mut stale = BTreeSet::from_iter(added.iter().map(|file| file.path.clone()));
        let mut collected = BTreeSet::new();
        let mut python_directories = BTreeSet::new();
        for file in files {
            let (directory, name) = split_path(file);
            // A copy has the caches that the worker left, and Python may run those unchecked.
            if name.ends_with(".py") {
                stale.insert(format!("{directory}__pycache__"));
                let ends = directory.match_indices('/').map(|(at, _)| at + 1);
                python_directories.extend(ends.chain([0]).map(|end| &directory[..end]));
            }
            for runner in RUNNERS {
                for reports in runner.report_directories(name) {
                    stale.insert(format!("{directory}{reports}"));
                    collected.insert(format!("{} ./{directory}{reports}", runner.name()));
                }
            }
        }
        let tracked = HashSet::<&String>::from_iter(files);
        for directory in python_directories {
            let settings = SELF_LOADING_FILES.map(|name| format!("{directory}{name}"));
            stale.extend(settings.into_iter().filter(|path| !tracked.contains(path)));
        }
        Self {
            added,
            stale,
            collected,
        }
    }

    /// Returns the command that runs `test_command`. It sees the support directory at `support`.
    pub fn command(support: &Path, test_command: Vec<String>) -> Vec<String> {
        let paths = [support.join(LAUNCH_SCRIPT), support.into()];
        let mut command = vec!["sh".into()];
        command.extend(paths.map(|path| path.display().to_string()));
        command.extend(test_command);
        command
    }

    /// Writes the support directory, which must not exist yet.
    pub fn install(&self, support: &Path) -> Result<()> {
        self.write_files(support)
            .context("cannot write the test gate's files")
    }

    fn write_files(&self, support: &Path) -> io::Result<()> {
        let write = |path: &str, content: &[u8], is_executable: bool| {
            let path = support.join(path);
            fs::create_dir_all(path.parent().unwrap_or(support))?;
            fs::write(&path, content)?;
            let mode = if is_executable { 0o755 } else { 0o644 };
            fs::set_permissions(path, Permissions::from_mode(mode))
        };
        write(LAUNCH_SCRIPT, include_bytes!("launch.sh"), false)?;
        for (name, lines) in [("stale", &self.stale), ("collected", &self.collected)] {
            let lines = lines.iter().filter(|line| !line.contains('\n'));
            let text = String::from_iter(lines.map(|line| format!("{line}\n")));
            write(name, text.as_bytes(), false)?;
        }
        for file in &self.added {
            let path = format!("added/{}", file.path);
            write(&path, &file.content, file.is_executable)?;
        }
        for runner in RUNNERS {
            let name = runner.name();
            fs::create_dir_all(support.join("reports").join(name))?;
            for (file, text) in runner.support_files() {
                write(&format!("runners/{name}/{file}"), text.as_bytes(), false)?;
            }
            for (program, text) in runner.shims() {
                let script = [SHIM_START, text].concat();
                let path = format!("shims/{program}/{program}");
                write(&path, script.as_bytes(), true)?;
            }
        }
        Ok(())
    }
}

/// Reads what a finished command has left in `home/support`. The command controlled everything
/// below `home`, so no link may lead out of it. `output` is the end of what the command printed.
pub fn read_reports(home: &Path, support: &str, output: &str) -> Result<Report> {
    let home = Dir::open_ambient_dir(home, ambient_authority());
    let home = home.context("cannot read the tests' reports")?;
    let mut reader = ReportReader {
        report: Report::default(),
        tree_prefix: None,
        bytes_left: MAX_REPORT_BYTES,
    };
    if let Err(cause) = reader.read_all(&home, support) {
        reader.report.read_error = Some(format!("the reports cannot be read: {cause}"));
    }
    let mut report = reader.report;
    report.has_runner |= RUNNERS.iter().any(|one| one.has_stopped_early(output));
    Ok(report)
}

struct ReportReader {
    report: Report,
    /// The path of the copy, which differs between runs and so must be no part of an id.
    tree_prefix: Option<String>,
    bytes_left: u64,
}

impl ReportReader {
    fn read_all(&mut self, home: &Dir, support: &str) -> io::Result<()> {
        let support = home.open_dir(support)?;
        if support.is_file("directory") {
            let mut path = String::new();
            let file = support.open("directory")?;
            file.take(MAX_PATH_BYTES).read_to_string(&mut path)?;
            self.tree_prefix = path.strip_suffix('\n').map(|path| format!("{path}/"));
        }
        for runner in RUNNERS {
            let reports = support.open_dir(format!("reports/{}", runner.name()))?;
            self.read_directory(runner, &reports, 0)?;
        }
        Ok(())
    }

    fn read_directory(&mut self, runner: &dyn Runner, at: &Dir, depth: usize) -> io::Result<()> {
        for entry in at.entries()? {
            let entry = entry?;
            let file_type = entry.file_type()?;
            if file_type.is_dir() && depth < MAX_REPORT_DEPTH {
                self.read_directory(runner, &entry.open_dir()?, depth + 1)?;
            } else if file_type.is_file() && runner.is_report(&entry.file_name().to_string_lossy())
            {
                self.read_file(runner, entry.open()?)?;
            }
        }
        Ok(())
    }

    fn read_file(&mut self, runner: &dyn Runner, file: cap_std::fs::File) -> io::Result<()> {
        self.report.has_runner = true;
        let length = file.metadata()?.len();
        let too_large = || io::Error::other("they are over 256 MiB; have the tests print less");
        self.bytes_left = self.bytes_left.checked_sub(length).ok_or_else(too_large)?;
        let mut bytes = Vec::new();
        file.take(length).read_to_end(&mut bytes)?;
        let mut text = String::from_utf8_lossy(&bytes);
        if let Some(prefix) = self
            .tree_prefix
            .as_ref()
            .filter(|path| text.contains(*path))
        {
            text = text.replace(prefix, "").into();
        }
        runner.read_report(&text, &mut self.report);
        Ok(())
    }
}

/// Splits a path of a tree into its directory, with the final slash, and its name.
pub(crate) fn split_path(path: &str) -> (&str, &str) {
    path.split_at(path.rfind('/').map_or(0, |at| at + 1))
}
