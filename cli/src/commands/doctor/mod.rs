//! `zeroshot doctor`: checks Git, a server's storage, Docker, the agent CLIs, a certificate, an API
//! key, and a repository's environment and gates.

mod gates;

use std::time::Duration;

use anyhow::{Context, ensure};
use serde::Serialize;
use serde_json::json;
use zeroshot_protocol::api::{EmptyParams, KeyCurrent};
use zeroshot_protocol::time::Timestamp;
use zeroshot_sandbox::{DockerDiagnostics, DockerSettings};
use zeroshot_server::{AdminTool, RunnerKind, StorageConfig, TlsFiles};

use crate::args::TargetArgs;
use crate::error::CodedError;
use crate::format;
use crate::output::Output;
use crate::settings::{SandboxArgs, StorageArgs, TlsArgs};
use crate::target::Target;
use crate::target_registry::LOCAL_SERVER;

/// The first version that has `git merge-tree --write-tree`.
const MIN_GIT_VERSION: (u32, u32) = (2, 38);
const AGENT_PROGRAMS: [&str; 3] = ["claude", "codex", "copilot"];
const VERSION_TIMEOUT: Duration = Duration::from_secs(30);
/// An API key gets a warning if it expires sooner than this.
const MIN_KEY_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
const MIN_FREE_DISK_BYTES: u64 = 5 << 30;

/// The command takes the same settings as the server that it checks. On a machine with no server,
/// `--target` limits it to what a client needs.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    storage: StorageArgs,
    #[command(flatten)]
    sandbox: SandboxArgs,
    #[command(flatten)]
    tls: TlsArgs,
    /// Do not prepare this repository's environment and run its gates
    #[arg(long, help_heading = None)]
    no_gates: bool,
}

/// One row of the report.
#[derive(Serialize)]
struct Check {
    name: String,
    state: CheckState,
    /// What was found and, for a problem, how to fix it.
    message: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum CheckState {
    Ok,
    Warning,
    Failed,
}

/// The result of a check that did not fail.
enum Finding {
    Good(String),
    Warning(String),
}

impl Check {
    fn new(name: &str, result: anyhow::Result<Finding>) -> Self {
        let (state, message) = match result {
            Ok(Finding::Good(message)) => (CheckState::Ok, message),
            Ok(Finding::Warning(message)) => (CheckState::Warning, message),
            Err(error) => (CheckState::Failed, format!("{error:#}")),
        };
        Self {
            name: name.into(),
            state,
            message,
        }
    }

    fn warning(name: &str, message: String) -> Self {
        Self::new(name, Ok(Finding::Warning(message)))
    }

    fn row(&self) -> [String; 3] {
        let state = match self.state {
            CheckState::Ok => "ok",
            CheckState::Warning => "warning",
            CheckState::Failed => "failed",
        };
        [self.name.clone(), state.into(), self.message.clone()]
    }
}

impl Args {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let storage = self.storage.resolve()?;
        let runner = self.sandbox.runner;
        let mut checks = vec![Check::new("git", check_git().await)];
        if storage.is_used() || self.target.name().is_none() {
            checks.extend(check_server(&storage, self.sandbox).await);
        }
        if let Some(files) = self.tls.files()? {
            checks.push(Check::new("certificate", check_certificate(&files)));
        }
        let own_server = storage.is_used().then_some(LOCAL_SERVER);
        if let Some(name) = self.target.name().or(own_server) {
            checks.push(Check::new("key", check_api_key(name).await));
        }
        if !self.no_gates {
            checks.extend(gates::check(&self.target, runner, output).await);
        }
        output.show(&json!({"checks": checks}), |_| {
            format::table(["CHECK", "STATE", "FOUND"], checks.iter().map(Check::row))
        })?;
        let failed = checks
            .iter()
            .filter(|check| check.state == CheckState::Failed);
        let failed = format::join(failed.map(|check| &check.name), ", ");
        ensure!(
            failed.is_empty(),
            CodedError::new("doctor.failed", format!("these checks failed: {failed}"))
        );
        Ok(())
    }
}

async fn check_git() -> anyhow::Result<Finding> {
    let (major, minor) = MIN_GIT_VERSION;
    let advice = format!("install Git {major}.{minor} or later");
    let version = version_of("git").await.context(advice.clone())?;
    let mut numbers = version
        .split([' ', '.'])
        .filter_map(|part| part.parse().ok());
    let major_and_minor = numbers.next().zip(numbers.next());
    ensure!(
        major_and_minor >= Some(MIN_GIT_VERSION),
        "{version} is too old; {advice}"
    );
    Ok(Finding::Good(version))
}

async fn check_server(storage: &StorageConfig, sandbox: SandboxArgs) -> Vec<Check> {
    let mut checks = Vec::new();
    if storage.is_used() {
        checks.push(Check::new("store", check_store(storage).await));
        checks.push(Check::new("disk", check_disk(storage)));
    } else {
        let message = format!(
            "no target has used {}; start one with `zeroshot target serve`, \
             or give its `--storage`",
            storage.storage.display()
        );
        checks.push(Check::warning("store", message));
    }
    let previous_runner = storage.previous_runner().ok().flatten();
    if sandbox.runner.or(previous_runner) == Some(RunnerKind::Process) {
        let message = "not used, so agents are not contained; serve with `--runner docker`";
        checks.push(Check::warning("docker", message.into()));
        for program in AGENT_PROGRAMS {
            let version = version_of(program).await;
            checks.push(agent_check(program, version));
        }
    } else {
        checks.extend(check_docker(storage, sandbox).await);
    }
    checks
}

async fn check_store(storage: &StorageConfig) -> anyhow::Result<Finding> {
    AdminTool::open(storage).await?.check_master_key().await?;
    let database = if storage.database.is_some() {
        "Postgres"
    } else {
        "SQLite"
    };
    Ok(Finding::Good(format!(
        "{database} is at this version, and the master key fits"
    )))
}

fn check_disk(storage: &StorageConfig) -> anyhow::Result<Finding> {
    let directory = &storage.storage;
    let disk = rustix::fs::statvfs(directory)?;
    let free_bytes = disk.f_bavail.saturating_mul(disk.f_frsize);
    let found = format!(
        "{} MiB are free in {}",
        free_bytes >> 20,
        directory.display()
    );
    if free_bytes < MIN_FREE_DISK_BYTES {
        let advice = "make room, or shorten the `--keep-*` settings";
        return Ok(Finding::Warning(format!("{found}; {advice}")));
    }
    Ok(Finding::Good(found))
}

fn check_certificate(files: &TlsFiles) -> anyhow::Result<Finding> {
    Ok(match files.check_certificate()? {
        Some(warning) => Finding::Warning(warning),
        None => Finding::Good(files.certificate.display().to_string()),
    })
}

/// Checks the Docker engine, the image of the runs' containers, and the programs in that image.
async fn check_docker(storage: &StorageConfig, sandbox: SandboxArgs) -> Vec<Check> {
    let is_custom_image = sandbox.images.image.is_some();
    let directory = &storage.storage;
    let docker = DockerDiagnostics::new(DockerSettings {
        server_id: String::new(),
        storage: directory.canonicalize().unwrap_or(directory.clone()),
        cache_directory: directory.clone(),
        cache_id: String::new(),
        image: sandbox.images.image,
        image_base: sandbox.images.image_base,
    });
    let version = match docker.engine().await {
        Ok(version) => version,
        Err(error) => return vec![Check::new("docker", Err(error.into()))],
    };
    let (image, is_present) = match docker.image().await {
        Ok(image) => image,
        Err(error) => return vec![Check::new("docker", Err(error.into()))],
    };
    let engine = Finding::Good(format!("Docker {version}"));
    let mut checks = vec![Check::new("docker", Ok(engine))];
    if !is_present {
        let advice = if is_custom_image {
            "the first run pulls it if it is public; otherwise `docker pull` or build it"
        } else {
            "the first run builds it; with no image registry, first run `deploy/base-image.sh`"
        };
        checks.push(Check::warning(
            "image",
            format!("{image} is not here yet; {advice}"),
        ));
        return checks;
    }
    checks.push(Check::new("image", check_image(&docker, &image).await));
    if storage.is_used() {
        checks.push(Check::new("mounts", check_mounts(&docker, &image).await));
    }
    for program in AGENT_PROGRAMS {
        let found = match docker.version_of(&image, program).await {
            Ok(version) => first_line(&version),
            Err(_) => "not in the image, so a run that needs it is given Zeroshot's own".into(),
        };
        checks.push(Check::new(program, Ok(Finding::Good(found))));
    }
    checks
}

async fn check_image(docker: &DockerDiagnostics, image: &str) -> anyhow::Result<Finding> {
    let started = docker.run_shell(image).await;
    started
        .with_context(|| format!("`/bin/sh` does not run in {image}; use an image that has it"))?;
    Ok(Finding::Good(image.into()))
}

async fn check_mounts(docker: &DockerDiagnostics, image: &str) -> anyhow::Result<Finding> {
    docker.check_mount(image).await.context(
        "a container cannot write to the storage; put it where Docker may mount it, and check the \
         engine's SELinux and user namespace settings",
    )?;
    Ok(Finding::Good("containers can write to the storage".into()))
}

/// Reports on one agent CLI. A missing one is only a warning, because a team may not use it.
fn agent_check(program: &'static str, version: anyhow::Result<String>) -> Check {
    let finding = match version {
        Ok(version) => Finding::Good(first_line(&version)),
        Err(error) => Finding::Warning(format!(
            "install it on the server's PATH if your plans use it: {error:#}"
        )),
    };
    Check::new(program, Ok(finding))
}

async fn check_api_key(target_name: &str) -> anyhow::Result<Finding> {
    let target = match Target::server(target_name) {
        // This machine's server may not be registered for this user, or its admin key may be held
        // by someone else.
        Err(error) if target_name == LOCAL_SERVER => {
            return Ok(Finding::Warning(format!("{error:#}")));
        }
        result => result?,
    };
    let origin = match &target {
        Target::Server { origin, .. } => origin.to_string(),
        Target::Local(_) => target_name.into(),
    };
    let Some(key) = target.call::<KeyCurrent>(&EmptyParams {}).await? else {
        return Ok(Finding::Good(format!("{origin} asks for no key")));
    };
    let scopes = format::scopes(&key.scopes);
    let found = format!(
        "{origin} takes the key `{}` of the team `{}` ({scopes}) until {}",
        key.name,
        key.team,
        key.ends_at()
    );
    let advice = if key.renewable_until.is_some() {
        return Ok(Finding::Good(found));
    } else if let Some(replacement) = key.replaced_by {
        format!("switch to {replacement}, which replaces it")
    } else if key.expires_at.since(Timestamp::now()) < MIN_KEY_LIFETIME {
        format!("have an admin run `zeroshot key rotate {}`", key.id)
    } else {
        return Ok(Finding::Good(found));
    };
    Ok(Finding::Warning(format!("{found}; {advice}")))
}

fn first_line(text: &str) -> String {
    text.trim().lines().next().unwrap_or_default().into()
}

/// Returns what `program --version` prints on this machine.
async fn version_of(program: &str) -> anyhow::Result<String> {
    // Some agent CLIs write to their home directory whenever they start.
    let home = tempfile::tempdir()?;
    let mut command = tokio::process::Command::new(program);
    command
        .arg("--version")
        .env("HOME", home.path())
        .kill_on_drop(true);
    let output = tokio::time::timeout(VERSION_TIMEOUT, command.output()).await?;
    let output = output.with_context(|| format!("cannot run `{program}`"))?;
    ensure!(
        output.status.success(),
        "`{program} --version` ended with {}",
        output.status
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}
