//! `zeroshot doctor`.

use std::time::Duration;

use anyhow::{Context, ensure};
use serde::Serialize;
use serde_json::json;
use zeroshot_protocol::api::{KeyCurrent, Nothing};
use zeroshot_protocol::time::Timestamp;
use zeroshot_sandbox::{DockerDiagnostics, DockerSettings};
use zeroshot_server::{AdminTool, Place, RunnerKind};

use crate::failure::Coded;
use crate::output::{self, Output};
use crate::registry::LOCAL;
use crate::serve;
use crate::targets::{Target, TargetArg};

/// For `git merge-tree --write-tree`.
const MIN_GIT: (u32, u32) = (2, 38);
const AGENTS: [&str; 3] = ["claude", "codex", "copilot"];
const TIMEOUT: Duration = Duration::from_secs(30);
const EXPIRY_WARNING: Duration = Duration::from_secs(7 * 24 * 3600);
const LOW_DISK_BYTES: u64 = 5 << 30;

/// Give it the settings that the target is served with. On a machine that serves none, `--target`
/// checks only what a client needs.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArg,
    #[command(flatten)]
    place: serve::Place,
    #[command(flatten)]
    sandbox: serve::Sandbox,
    #[command(flatten)]
    tls: serve::Tls,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    state: &'static str,
    /// What was found, and for a fault how to mend it.
    message: String,
}

enum Found {
    Good(String),
    Doubtful(String),
}

use Found::{Doubtful, Good};

impl Check {
    fn new(name: &'static str, found: anyhow::Result<Found>) -> Self {
        let (state, message) = match found {
            Ok(Good(message)) => ("ok", message),
            Ok(Doubtful(message)) => ("warning", message),
            Err(error) => ("failed", format!("{error:#}")),
        };
        Self {
            name,
            state,
            message,
        }
    }
}

impl Args {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let place = self.place.resolve()?;
        let mut checks = vec![Check::new("git", git().await)];
        if place.is_used() || self.target.name().is_none() {
            checks.extend(server(&place, self.sandbox).await);
        }
        if let Some(files) = self.tls.files()? {
            let good = || Good(files.certificate.display().to_string());
            checks.push(Check::new(
                "certificate",
                files
                    .examine()
                    .map(|doubt| doubt.map_or_else(good, Doubtful)),
            ));
        }
        if let Some(name) = self.target.name().or(place.is_used().then_some(LOCAL)) {
            checks.push(Check::new("key", key(name).await));
        }
        output.show(&json!({"checks": checks}), |_| {
            let row =
                |check: &Check| [check.name.into(), check.state.into(), check.message.clone()];
            output::table(["CHECK", "STATE", "FOUND"], checks.iter().map(row))
        })?;
        let failed = checks
            .iter()
            .filter(|check| check.state == "failed")
            .map(|check| check.name);
        let failed = failed.collect::<Vec<_>>().join(", ");
        ensure!(
            failed.is_empty(),
            Coded("doctor.failed", format!("these checks failed: {failed}"))
        );
        Ok(())
    }
}

async fn git() -> anyhow::Result<Found> {
    let (major, minor) = MIN_GIT;
    let mend = || format!("install Git {major}.{minor} or later");
    let version = version_of("git").await.with_context(mend)?;
    let mut numbers = version
        .split([' ', '.'])
        .filter_map(|part| part.parse().ok());
    ensure!(
        numbers.next().zip(numbers.next()) >= Some(MIN_GIT),
        "{version} is too old; {}",
        mend()
    );
    Ok(Good(version))
}

async fn server(place: &Place, sandbox: serve::Sandbox) -> Vec<Check> {
    let mut checks = Vec::new();
    if place.is_used() {
        checks.extend([
            Check::new("store", store(place).await),
            Check::new("disk", disk(place)),
        ]);
    } else {
        let unused = format!(
            "no target has used {}; start one with `zeroshot target serve`, or give its `--storage`",
            place.storage.display()
        );
        checks.push(Check::new("store", Ok(Doubtful(unused))));
    }
    if sandbox.runner.or(place.earlier_runner().ok().flatten()) == Some(RunnerKind::Process) {
        let uncontained = "not used, so agents are not contained; serve with `--runner docker`";
        checks.push(Check::new("docker", Ok(Doubtful(uncontained.into()))));
        for program in AGENTS {
            checks.push(agent(
                program,
                version_of(program).await,
                "on the server's PATH",
            ));
        }
    } else {
        checks.extend(docker(place, sandbox).await);
    }
    checks
}

async fn store(place: &Place) -> anyhow::Result<Found> {
    AdminTool::open(place).await?.check_master_key().await?;
    let kind = if place.database.is_some() {
        "Postgres"
    } else {
        "SQLite"
    };
    Ok(Good(format!(
        "{kind} is at this version, and the master key fits"
    )))
}

fn disk(place: &Place) -> anyhow::Result<Found> {
    let disk = rustix::fs::statvfs(&place.storage)?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    let found = format!("{} MiB are free in {}", free >> 20, place.storage.display());
    Ok(match free < LOW_DISK_BYTES {
        true => Doubtful(format!(
            "{found}; make room, or shorten the `--keep-*` settings"
        )),
        false => Good(found),
    })
}

async fn docker(place: &Place, sandbox: serve::Sandbox) -> Vec<Check> {
    let is_own_image = sandbox.image.is_some();
    let examination = DockerDiagnostics::new(DockerSettings {
        server_id: String::new(),
        storage: place
            .storage
            .canonicalize()
            .unwrap_or_else(|_| place.storage.clone()),
        image: sandbox.image,
        image_base: sandbox.image_base,
    });
    let found = async { anyhow::Ok((examination.engine().await?, examination.image().await?)) };
    let (version, (image, is_present)) = match found.await {
        Ok(found) => found,
        Err(error) => return vec![Check::new("docker", Err(error))],
    };
    let mut checks = vec![Check::new("docker", Ok(Good(format!("Docker {version}"))))];
    if !is_present {
        let mend = match is_own_image {
            true => "the first run pulls it if it is public; otherwise `docker pull` or build it",
            false => {
                "the first run builds it; with no image registry, first run `deploy/base-image.sh`"
            }
        };
        checks.push(Check::new(
            "image",
            Ok(Doubtful(format!("{image} is not here yet; {mend}"))),
        ));
        return checks;
    }
    let usable = async {
        examination.version_of(&image, "git").await?;
        examination.version_of(&image, "bash").await
    };
    let usable = usable
        .await
        .with_context(|| format!("{image} needs Git and Bash; add them to it"));
    checks.push(Check::new("image", usable.map(|_| Good(image.clone()))));
    for program in AGENTS {
        checks.push(agent(
            program,
            examination.version_of(&image, program).await,
            "in the image",
        ));
    }
    checks
}

/// A team may well use only one of them.
fn agent(program: &'static str, version: anyhow::Result<String>, place: &str) -> Check {
    let found = match version {
        Ok(version) => Good(version.trim().into()),
        Err(error) => Doubtful(format!(
            "install it {place} if your plans use it: {error:#}"
        )),
    };
    Check::new(program, Ok(found))
}

async fn key(name: &str) -> anyhow::Result<Found> {
    let target = match Target::named(name) {
        // A server that is stopped, or that leaves the admin key to another.
        Err(error) if name == LOCAL => return Ok(Doubtful(format!("{error:#}"))),
        named => named?,
    };
    let origin = if let Target::Served { origin, .. } = &target {
        origin.to_string()
    } else {
        name.into()
    };
    let Some(key) = target.call::<KeyCurrent>(&Nothing {}).await? else {
        return Ok(Good(format!("{origin} asks for no key")));
    };
    let scopes: Vec<_> = key.scopes.iter().map(|scope| scope.name()).collect();
    let found = format!(
        "{} takes the key `{}` of the team `{}` ({}) until {}",
        origin,
        key.name,
        key.team,
        scopes.join(","),
        key.expires_at
    );
    Ok(
        match (
            key.replaced_by,
            key.expires_at.since(Timestamp::now()) < EXPIRY_WARNING,
        ) {
            (Some(new), _) => Doubtful(format!("{found}; switch to {new}, which replaces it")),
            (None, true) => Doubtful(format!(
                "{found}; have an admin run `zeroshot key rotate {}`",
                key.id
            )),
            (None, false) => Good(found),
        },
    )
}

async fn version_of(program: &str) -> anyhow::Result<String> {
    // Some agent CLIs write to their home whenever they start.
    let home = tempfile::tempdir()?;
    let mut command = tokio::process::Command::new(program);
    command
        .arg("--version")
        .env("HOME", home.path())
        .kill_on_drop(true);
    let output = tokio::time::timeout(TIMEOUT, command.output()).await?;
    let output = output.with_context(|| format!("cannot run `{program}`"))?;
    ensure!(
        output.status.success(),
        "`{program} --version` ended with {}",
        output.status
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}
