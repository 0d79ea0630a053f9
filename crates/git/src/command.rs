//! Runs one `git` command, isolated from the host's configuration.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdout, Command};
use zeroshot_error::{Context, Error, Result};
use zeroshot_host::disk::{self, StorageFull};
use zeroshot_host::orphans::GIT_MARKER;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::submission::Secret;
use zeroshot_redact::PROXY_VARIABLES;

use crate::failure;

const MAX_ERROR_LINES: usize = 6;
const CONFIGURATION: [&str; 7] = [
    // Packs are synced to disk and loose objects are not, and a mirror outlasts a power cut.
    "fetch.unpackLimit=1",
    // Runs borrow a mirror's objects, so none may ever be pruned.
    "gc.auto=0",
    "maintenance.auto=false",
    // Containers read the object stores as another user.
    "core.sharedRepository=0644",
    // Git LFS would install its hooks in any repository in which it runs.
    "core.hooksPath=/dev/null",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=300",
];

/// The absolute path of `git`. It lets Rust use `posix_spawn`, because forking a server is slow.
static PROGRAM: LazyLock<PathBuf> =
    LazyLock::new(|| which::which_global("git").unwrap_or("git".into()));

pub struct Git {
    command: Command,
    repository: PathBuf,
    input: Vec<u8>,
    /// The paths that follow the command's arguments.
    paths: Vec<PathBuf>,
    /// A directory with files that the command needs, which is removed when it has ended.
    temporary_files: Option<TempDir>,
    /// Whether exit status 1 means "no", as it does for `git grep`, and is not an error.
    allows_exit_one: bool,
    uses_network: bool,
}

impl Git {
    pub fn new(repository: &Path) -> Self {
        let mut command = Command::new(&*PROGRAM);
        command
            .env_clear()
            .envs(inherited_variables().filter_map(|name| Some((name, std::env::var_os(name)?))))
            .env("GIT_DIR", repository)
            .env(GIT_MARKER, repository)
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_ATTR_NOSYSTEM", "1")
            .env("GIT_TERMINAL_PROMPT", "0")
            .args(
                CONFIGURATION
                    .into_iter()
                    .flat_map(|setting| ["-c", setting]),
            )
            .current_dir(repository);
        Self {
            command,
            repository: repository.into(),
            input: Vec::new(),
            paths: Vec::new(),
            temporary_files: None,
            allows_exit_one: false,
            uses_network: false,
        }
    }

    /// Adds the user's credential helpers, keys and URL rewrites, and none of their other settings.
    pub fn with_user_settings(mut self, settings: &[(String, Secret)]) -> Self {
        self.command
            .envs(std::env::vars_os())
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_ALLOW_PROTOCOL", "https:ssh:file")
            .env("GIT_CONFIG_COUNT", settings.len().to_string());
        for (index, (name, value)) in settings.iter().enumerate() {
            self.command
                .env(format!("GIT_CONFIG_KEY_{index}"), name)
                .env(format!("GIT_CONFIG_VALUE_{index}"), value.expose());
        }
        self
    }

    /// Sends every HTTP request to this proxy, in place of the server's outbound one.
    pub fn through_proxy(mut self, url: &str) -> Self {
        self.command
            .envs(PROXY_VARIABLES.map(|name| (name, url)))
            .env_remove("no_proxy")
            .env_remove("NO_PROXY");
        self.setting("http.proxyAuthMethod=basic")
    }

    pub fn work_tree(mut self, directory: &Path, index: &Path) -> Self {
        self.command
            .current_dir(directory)
            .env("GIT_WORK_TREE", directory)
            .env("GIT_INDEX_FILE", index);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn setting(mut self, setting: &str) -> Self {
        self.command.args(["-c", setting]);
        self
    }

    pub fn input(self, input: Vec<u8>) -> Self {
        Self { input, ..self }
    }

    pub fn paths(mut self, paths: impl IntoIterator<Item: Into<PathBuf>>) -> Self {
        self.paths.extend(paths.into_iter().map(Into::into));
        self
    }

    pub fn with_temporary_files(mut self, directory: TempDir) -> Self {
        self.temporary_files = Some(directory);
        self
    }

    pub fn allow_exit_one(mut self) -> Self {
        self.allows_exit_one = true;
        self
    }

    /// Marks the command as one that talks to a remote, so that its failures may be transient.
    pub fn over_network(mut self) -> Self {
        self.uses_network = true;
        self
    }

    /// Returns stdout.
    pub async fn run(self, arguments: &[&str]) -> Result<Vec<u8>> {
        Ok(self.run_with_warnings(arguments).await?.0)
    }

    /// Returns stdout and stderr.
    pub async fn run_with_warnings(self, arguments: &[&str]) -> Result<(Vec<u8>, String)> {
        let read = |mut stdout: ChildStdout| async move {
            let mut bytes = Vec::new();
            stdout.read_to_end(&mut bytes).await?;
            Ok(bytes)
        };
        self.execute(arguments, read).await
    }

    /// Passes stdout to `read` while Git runs, and returns the result of `read`.
    pub async fn stream<T, Reading: Future<Output = Result<T>>>(
        self,
        arguments: &[&str],
        read: impl FnOnce(ChildStdout) -> Reading,
    ) -> Result<T> {
        Ok(self.execute(arguments, read).await?.0)
    }

    /// Returns the result of `read` and stderr. Dropping the future kills Git and its helpers.
    // Only the subcommand is traced, because other arguments may hold an address with a password.
    #[tracing::instrument(name = "git", level = "debug", skip_all, fields(command = arguments[0]))]
    async fn execute<T, Reading: Future<Output = Result<T>>>(
        mut self,
        arguments: &[&str],
        read: impl FnOnce(ChildStdout) -> Reading,
    ) -> Result<(T, String)> {
        if let Some(directory) = self.command.as_std().get_current_dir() {
            zeroshot_error::ensure!(
                directory.is_dir(),
                "cannot run Git in {}, which does not exist",
                directory.display()
            );
        }
        let mut child = self
            .command
            .args(arguments)
            .args((!self.paths.is_empty()).then_some("--"))
            .args(&self.paths)
            .env("LC_ALL", "C")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .context("cannot run `git`; install it on the machine that runs Zeroshot")?;
        let mut group = KillOnDrop(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
        let mut stdin = child.stdin.take().context("Git has no stdin")?;
        let input = std::mem::take(&mut self.input);
        let writing = async move { stdin.write_all(&input).await };
        let reading = read(child.stdout.take().context("Git has no stdout")?);
        // A failed write is ignored: if Git stops reading, its exit status says why.
        let (_, result, output) = tokio::join!(writing, reading, child.wait_with_output());
        group.0 = None;
        let output = output?;
        tracing::debug!(status = output.status.code(), "Git exited");
        let stderr = String::from_utf8_lossy(&output.stderr);
        let means_no = self.allows_exit_one && output.status.code() == Some(1);
        if !output.status.success() && !means_no {
            return Err(self.error(arguments[0], output.status, &stderr));
        }
        Ok((result?, stderr.into_owned()))
    }

    fn error(&self, subcommand: &str, status: ExitStatus, stderr: &str) -> Error {
        let lines: Vec<_> = stderr
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .collect();
        // The cause comes last, after any banners.
        let mut cause = lines[lines.len().saturating_sub(MAX_ERROR_LINES)..].join(" ");
        if cause.is_empty() {
            cause = status.to_string();
        }
        let message = format!("git {subcommand}: {cause}");
        // On a full disk, Git often says only that it was unable to write a file.
        if disk::is_nearly_full(&self.repository) {
            return Error::from(StorageFull).context(message);
        }
        failure::to_error(message, stderr, self.uses_network)
    }

    /// Runs a command that prints one object id.
    pub async fn object_id(self, arguments: &[&str]) -> Result<ObjectId> {
        let output = self.run(arguments).await?;
        let id = String::from_utf8_lossy(&output).trim().parse();
        id.map_err(Error::permanent)
    }
}

/// Returns the names of the variables that Git takes from this process.
fn inherited_variables() -> impl Iterator<Item = &'static str> {
    ["PATH", "no_proxy", "NO_PROXY"]
        .into_iter()
        .chain(PROXY_VARIABLES)
}

struct KillOnDrop(Option<Pid>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn git_gets_the_variables_that_choose_a_proxy() {
        for name in ["ALL_PROXY", "all_proxy", "HTTPS_PROXY", "NO_PROXY"] {
            assert!(inherited_variables().any(|inherited| inherited == name));
        }
    }
}
