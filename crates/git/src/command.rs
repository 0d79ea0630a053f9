//! One run of `git`, cut off from the host's configuration.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;

use anyhow::{Context, anyhow};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdout, Command};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::submission::Secret;

const MAX_ERROR_LINES: usize = 6;
const INHERITED: [&str; 5] = ["PATH", "https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"];
const CONFIGURATION: [&str; 6] = [
    // Packs are synced to disk and loose objects are not, and a mirror outlasts a power cut.
    "fetch.unpackLimit=1",
    // Runs borrow a mirror's objects, so none may ever be pruned.
    "gc.auto=0",
    "maintenance.auto=false",
    // Containers read the object stores as another user.
    "core.sharedRepository=0644",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=300",
];

/// Without a whole path it could not be started by `posix_spawn`, and forking a server is slow.
static PROGRAM: LazyLock<PathBuf> =
    LazyLock::new(|| which::which_global("git").unwrap_or("git".into()));

pub struct Git {
    command: Command,
    repository: PathBuf,
    input: Vec<u8>,
    /// Whether the exit status 1 is an answer, and no error.
    may_say_no: bool,
}

impl Git {
    pub fn new(repository: &Path) -> Self {
        let mut command = Command::new(&*PROGRAM);
        command
            .env_clear()
            .envs(
                INHERITED
                    .into_iter()
                    .filter_map(|name| Some((name, std::env::var_os(name)?))),
            )
            .env("GIT_DIR", repository)
            .env(zeroshot_host::orphans::GIT, repository)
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
            may_say_no: false,
        }
    }

    /// With the user's helpers, keys and rewritten addresses, and none of their other settings.
    pub fn for_user(mut self, settings: &[(String, Secret)]) -> Self {
        self.command.envs(std::env::vars_os());
        let git = self
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_ALLOW_PROTOCOL", "https:ssh:file");
        settings.iter().enumerate().fold(
            git.env("GIT_CONFIG_COUNT", settings.len().to_string()),
            |git, (place, (name, value))| {
                git.env(&format!("GIT_CONFIG_KEY_{place}"), name)
                    .env(&format!("GIT_CONFIG_VALUE_{place}"), value.expose())
            },
        )
    }

    pub fn work_tree(mut self, folder: &Path, index: &Path) -> Self {
        self.command
            .current_dir(folder)
            .env("GIT_WORK_TREE", folder)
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

    pub fn may_say_no(self) -> Self {
        Self {
            may_say_no: true,
            ..self
        }
    }

    /// Returns stdout.
    pub async fn run(self, arguments: &[&str]) -> anyhow::Result<Vec<u8>> {
        Ok(self.run_with_warnings(arguments).await?.0)
    }

    /// Returns stdout and stderr.
    pub async fn run_with_warnings(self, arguments: &[&str]) -> anyhow::Result<(Vec<u8>, String)> {
        let read = |mut stdout: ChildStdout| async move {
            let mut bytes = Vec::new();
            stdout.read_to_end(&mut bytes).await?;
            Ok(bytes)
        };
        self.execute(arguments, read).await
    }

    /// Gives stdout to `read`.
    pub async fn stream<T, Reading: Future<Output = anyhow::Result<T>>>(
        self,
        arguments: &[&str],
        read: impl FnOnce(ChildStdout) -> Reading,
    ) -> anyhow::Result<T> {
        Ok(self.execute(arguments, read).await?.0)
    }

    /// Returns what `read` made of stdout, and stderr. Dropping the future kills Git and its helpers.
    async fn execute<T, Reading: Future<Output = anyhow::Result<T>>>(
        mut self,
        arguments: &[&str],
        read: impl FnOnce(ChildStdout) -> Reading,
    ) -> anyhow::Result<(T, String)> {
        let command = self.command.args(arguments).process_group(0);
        let command = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command
            .spawn()
            .context("cannot run `git`; install it on the target")?;
        let mut group = KillOnDrop(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
        let mut stdin = child.stdin.take().context("Git has no stdin")?;
        // If Git stops reading, its exit status says why.
        let writing = async move { stdin.write_all(&self.input).await };
        let reading = read(child.stdout.take().context("Git has no stdout")?);
        let (_, read, output) = tokio::join!(writing, reading, child.wait_with_output());
        group.0 = None;
        let output = output?;
        let is_answer =
            output.status.success() || self.may_say_no && output.status.code() == Some(1);
        let stderr = String::from_utf8_lossy(&output.stderr);
        if !is_answer {
            // The cause comes last, after any banners.
            let lines: Vec<_> = stderr
                .lines()
                .map(str::trim)
                .filter(|line| !line.is_empty())
                .collect();
            let last = lines[lines.len().saturating_sub(MAX_ERROR_LINES)..].join(" ");
            let error = anyhow!(
                "git {}: {}",
                arguments[0],
                if last.is_empty() {
                    output.status.to_string()
                } else {
                    last
                }
            );
            return Err(zeroshot_host::disk::blame_if_full(&self.repository, error));
        }
        Ok((read?, stderr.into_owned()))
    }

    pub async fn object_id(self, arguments: &[&str]) -> anyhow::Result<ObjectId> {
        Ok(String::from_utf8(self.run(arguments).await?)?
            .trim()
            .parse()?)
    }
}

struct KillOnDrop(Option<Pid>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// The items of `-z` output.
pub fn items(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output
        .split(|byte| *byte == 0)
        .filter(|item| !item.is_empty())
}

/// Lays out an empty repository, which is quicker than `git init` and brings no templates.
pub fn create_repository(folder: &Path, branch: &str, borrowed: &[&Path]) -> std::io::Result<()> {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;
    for inner in ["objects/info", "objects/pack", "refs/heads", "info"] {
        fs::create_dir_all(folder.join(inner))?;
    }
    let alternates: String = borrowed
        .iter()
        .map(|objects| format!("{}\n", objects.display()))
        .collect();
    fs::write(folder.join("objects/info/alternates"), alternates)?;
    for readable in [
        "objects",
        "objects/info",
        "objects/pack",
        "objects/info/alternates",
    ] {
        fs::set_permissions(folder.join(readable), fs::Permissions::from_mode(0o755))?;
    }
    fs::write(folder.join("HEAD"), format!("ref: refs/heads/{branch}\n"))
}

/// Keeps the index's time, which Git compares with its files' to know which it must read again.
pub fn copy_index(index: &Path, copy: &Path) -> std::io::Result<()> {
    let modified = index.metadata()?.modified()?;
    std::fs::copy(index, copy)?;
    std::fs::File::open(copy)?.set_modified(modified)
}

/// Sets a ref by renaming a file into place, which leaves no lock behind if the server is killed.
pub fn set_ref(repository: &Path, name: &str, target: &ObjectId) -> std::io::Result<()> {
    let (draft, file) = (repository.join("ref.draft"), repository.join(name));
    std::fs::create_dir_all(file.parent().unwrap_or(repository))?;
    std::fs::write(&draft, format!("{target}\n"))?;
    std::fs::rename(draft, file)
}

/// The input of a command with `-z`.
pub fn terminated(items: impl IntoIterator<Item: AsRef<[u8]>>) -> Vec<u8> {
    items
        .into_iter()
        .flat_map(|item| [item.as_ref(), b"\0"].concat())
        .collect()
}

pub fn paths(output: &[u8]) -> impl Iterator<Item = &Path> {
    items(output).map(|path| Path::new(OsStr::from_bytes(path)))
}

pub fn terminated_paths(paths: impl IntoIterator<Item: AsRef<Path>>) -> Vec<u8> {
    terminated(
        paths
            .into_iter()
            .map(|path| path.as_ref().as_os_str().as_bytes().to_vec()),
    )
}
