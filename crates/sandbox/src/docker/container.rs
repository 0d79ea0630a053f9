//! Configures a job's container: its user, mounts, limits and entry script.
//!
//! Secrets come from a mounted file, since `Env` shows in `docker inspect`. The job's files are
//! mounted one by one, so the container can write to them and cannot replace them.

use std::fmt::Write;
use std::path::Path;

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountType,
};
use rustix::process::{getegid, geteuid};
use zeroshot_protocol::plan::Size;

use super::forwarder_files::ForwarderFiles;
use super::host_paths::HostPaths;
use super::network_variables::export_variables;
use super::{DockerSandbox, bundle, network};
use crate::JobPaths;
use crate::forwarder::READY;
use crate::job::around_inherited_path;
use crate::job::{CommandSpec, EXIT, INPUT_FILE, Job, Role, STARTED, STDERR, STDIN, STDOUT};

/// The names of the account files, both in `/etc` and in a job's directory.
pub const ACCOUNT_FILES: [&str; 2] = ["passwd", "group"];
const WORKSPACE: &str = "/workspace";
pub const HOME: &str = "/home/agent";
const TOOLS: &str = "/zeroshot/tools";
const JOB: &str = "/zeroshot/job";
const ATTACHMENTS: &str = "/zeroshot/attachments";
/// Where `setup` leaves its tools for `startup`, whose own tools directory is mounted over them.
const TOOLS_SEED: &str = "/zeroshot/tools-seed";
/// Marks a tools directory that has the seed already, because it comes from the cache.
const SEEDED: &str = ".seeded";
const ENVIRONMENT: &str = "environment";
/// This variable makes Docker's init pass signals to its child's whole process group.
const SIGNAL_ALL: &str = "TINI_KILL_PROCESS_GROUP";

/// The conventional "nonroot" user.
const UNPRIVILEGED: u32 = 65_532;
const MAX_PROCESSES: i64 = 4096;
/// What apt, dnf and apk need to unpack files, and to run and stop their helpers as other users.
const SETUP_CAPABILITIES: [&str; 8] = [
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "SETFCAP",
    "SETGID",
    "SETUID",
];
const CPU_PERIOD: i64 = 100_000;

/// Returns the containers' user, unless it is the server's. Containers run as the server's user, so
/// that it can remove their files, but never as root.
pub fn job_user() -> Option<u32> {
    geteuid().is_root().then_some(UNPRIVILEGED)
}

pub fn user() -> (u32, u32) {
    job_user().map_or((geteuid().as_raw(), getegid().as_raw()), |user| {
        (user, user)
    })
}

pub fn paths(job: &Job) -> JobPaths {
    JobPaths {
        uses_users_home: false,
        workspace: WORKSPACE.into(),
        home: HOME.into(),
        input_file: Path::new(JOB).join(INPUT_FILE),
        attachments: job.attachments.as_ref().map(|_| ATTACHMENTS.into()),
        is_root: false,
    }
}

pub fn write_environment(
    job: &Job,
    command: &CommandSpec,
    forwarder: &ForwarderFiles,
) -> std::io::Result<()> {
    let mut script = String::new();
    for (name, value) in &command.environment {
        let word = match name.as_str() {
            "PATH" => Vec::from_iter(around_inherited_path(value).map(quoted)).join(r#""$PATH""#),
            _ => quoted(value),
        };
        let _ = writeln!(script, "export {name}={word}");
    }
    let (user, home) = if job.role == Role::Setup {
        ("root", "/root")
    } else {
        ("agent", HOME)
    };
    let _ = writeln!(
        script,
        r#"export USER={user} HOME={home} ZEROSHOT_TOOLS={TOOLS} PATH="{TOOLS}/bin:$PATH""#
    );
    script += &export_variables(job.forwarder_address, &job.host_names, forwarder);
    if job.bundle.is_some() {
        let _ = writeln!(script, ". {}/environment", bundle::PATH);
    }
    for directory in &command.search_last {
        let _ = writeln!(script, r#"PATH="$PATH":{}"#, quoted(directory));
    }
    std::fs::write(job.file(ENVIRONMENT), script)
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Returns the limits that every container of a run has.
pub fn limits(size: Size) -> HostConfig {
    let (cpus, gibibytes) = match size {
        Size::Small => (2, 4),
        Size::Medium => (4, 8),
        Size::Large => (8, 16),
    };
    HostConfig {
        security_opt: Some(vec!["no-new-privileges".into()]),
        cpu_period: Some(CPU_PERIOD),
        cpu_quota: Some(cpus * CPU_PERIOD),
        memory: Some(gibibytes << 30),
        memory_swap: Some(gibibytes << 30),
        pids_limit: Some(MAX_PROCESSES),
        ..Default::default()
    }
}

pub fn no_health_check() -> HealthConfig {
    HealthConfig {
        test: Some(vec!["NONE".into()]),
        ..Default::default()
    }
}

impl DockerSandbox {
    pub(super) fn container_config(
        &self,
        job: &Job,
        command: Vec<String>,
        host: &HostPaths,
        forwarder: &ForwarderFiles,
    ) -> ContainerCreateBody {
        let is_setup = job.role == Role::Setup;
        let (uid, gid) = if is_setup { (0, 0) } else { user() };
        let has_own_network = job.network_owner.is_none();
        let mut mounts = mounts(job, host);
        mounts.extend(network::forwarder_mounts(
            &job.proxy_directory,
            forwarder,
            host,
        ));
        mounts.push(network::hosts_mount(&job.directory, host, is_setup));
        let host_config = HostConfig {
            mounts: Some(mounts),
            network_mode: Some(match &job.network_owner {
                Some(owner) => self.network_of(&job.run, owner),
                None => "none".into(),
            }),
            cap_drop: Some(vec!["ALL".into()]),
            cap_add: is_setup.then(|| SETUP_CAPABILITIES.map(String::from).into()),
            init: Some(true),
            log_config: Some(HostConfigLogConfig {
                typ: Some("none".into()),
                config: None,
            }),
            ..limits(job.size)
        };
        ContainerCreateBody {
            image: job.image.clone(),
            entrypoint: Some(
                ["/bin/sh", "-c", &entry_script(job, forwarder), "sh"]
                    .map(Into::into)
                    .into(),
            ),
            cmd: Some(command),
            hostname: has_own_network.then(|| network::HOST_NAME.into()),
            // With the mode `none` alone, Docker takes twice as long to start the container.
            network_disabled: Some(has_own_network),
            // A stop must reach the command, so that an agent can save its conversation.
            env: Some(vec![format!("{SIGNAL_ALL}=1")]),
            user: Some(format!("{uid}:{gid}")),
            working_dir: Some(if is_setup { "/" } else { WORKSPACE }.into()),
            labels: Some(self.labels(&job.run)),
            healthcheck: Some(no_health_check()),
            host_config: Some(host_config),
            ..Default::default()
        }
    }
}

/// Returns a script that launches the command once, however often the container is started, and
/// records its status. On `TERM` it records none, so a stop from outside makes the job lost.
fn entry_script(job: &Job, forwarder: &ForwarderFiles) -> String {
    let seed = if job.has_startup_job {
        format!("rm -rf {TOOLS_SEED} && mv {TOOLS} {TOOLS_SEED}")
    } else {
        ":".into()
    };
    let (body, then) = match job.role {
        Role::Node => (r#"exec "$@""#.into(), "exit $status"),
        Role::Setup => (
            format!(r#"mkdir -p {TOOLS}/bin && "$@" && chmod -R a+rX {TOOLS} && {seed}"#),
            "exit $status",
        ),
        Role::Startup => (
            format!(
                r#"if [ -d {TOOLS_SEED} ] && [ ! -e {TOOLS}/{SEEDED} ]; then
                    cp -R {TOOLS_SEED}/. {TOOLS} && : > {TOOLS}/{SEEDED}
                fi && "$@""#
            ),
            "exec sleep 2147483647",
        ),
    };
    let listen = format!(
        "{} listen {}",
        forwarder.command().join(" "),
        job.forwarder_address
    );
    format!(
        "if [ -s {JOB}/{STARTED} ]; then read -r status < {JOB}/{EXIT}; exit ${{status:-1}}; fi
        echo > {JOB}/{STARTED} || exit
        exec < {JOB}/{STDIN} >> {JOB}/{STDOUT} 2>> {JOB}/{STDERR}
        unset {SIGNAL_ALL}; trap 'exit 143' TERM
        (said=$(unset LD_PRELOAD; {listen} 2>&1 &)
        [ \"$said\" = {READY} ] || {{ echo \"The forwarder did not start: $said\" >&2; exit 125; }}
        . {JOB}/{ENVIRONMENT}; {body})
        status=$?; echo $status > {JOB}/{EXIT}; {then}"
    )
}

pub fn bind_mount(host: &HostPaths, source: &Path, target: &Path, is_writable: bool) -> Mount {
    Mount {
        typ: Some(MountType::BIND),
        source: Some(host.of(source).display().to_string()),
        target: Some(target.display().to_string()),
        read_only: Some(!is_writable),
        ..Default::default()
    }
}

fn mounts(job: &Job, host: &HostPaths) -> Vec<Mount> {
    let mount =
        |source: &Path, target: &Path, is_writable| bind_mount(host, source, target, is_writable);
    let file = |name, is_writable| mount(&job.file(name), &Path::new(JOB).join(name), is_writable);
    let mut mounts = Vec::from([ENVIRONMENT, STDIN, INPUT_FILE].map(|name| file(name, false)));
    mounts.extend([STDOUT, STDERR, STARTED, EXIT].map(|name| file(name, true)));
    mounts.extend(job.bundle.as_deref().map(|name| bundle::mount(name, false)));
    if job.role == Role::Setup {
        return mounts;
    }
    if let Some(attachments) = job.attachments.as_ref().filter(|_| job.role == Role::Node) {
        mounts.push(mount(attachments, ATTACHMENTS.as_ref(), false));
    }
    mounts.extend(
        ACCOUNT_FILES.map(|name| mount(&job.file(name), &Path::new("/etc").join(name), false)),
    );
    mounts.push(mount(&job.workspace, WORKSPACE.as_ref(), true));
    mounts.push(mount(&job.home, HOME.as_ref(), true));
    // The object stores keep their own paths, because the workspace's `.git` names those.
    mounts.extend(
        job.objects
            .iter()
            .map(|objects| mount(objects, objects, false)),
    );
    if job.has_startup_job {
        mounts.push(mount(&job.tools, TOOLS.as_ref(), job.role == Role::Startup));
    }

    mounts
}
