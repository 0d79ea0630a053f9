//! Opens the server's code as a library, on the database of a local run.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use zeroshot_sandbox::DockerSettings;
use zeroshot_server::local::{LocalService, Settings};

use super::controller::ControllerConfig;
use crate::directories;
use crate::settings::{self, ImageArgs, RunSettingsArgs};

/// The file in the configuration directory that holds the settings for local runs.
const SETTINGS_FILE: &str = "local.toml";

/// The server settings that also apply to local runs. They come from `SETTINGS_FILE` and from
/// environment variables.
#[derive(clap::Parser)]
struct LocalRunSettings {
    #[arg(long)]
    config: Option<PathBuf>,
    #[command(flatten)]
    runs: RunSettingsArgs,
    #[command(flatten)]
    images: ImageArgs,
}

/// Opens the service on the database in `directory`. Only a controller passes its `config`,
/// because only a controller executes the run.
pub async fn open(
    directory: &Path,
    config: Option<ControllerConfig>,
) -> anyhow::Result<LocalService> {
    LocalService::open(load_settings(directory, config)?).await
}

/// Opens the service on a copied database, whose runs must never be executed.
pub async fn open_copy(directory: &Path) -> anyhow::Result<LocalService> {
    let mut settings = load_settings(directory, None)?;
    settings.is_copy = true;
    LocalService::open(settings).await
}

/// Returns the directory with the connections and profiles that are stored on this machine.
pub fn config_store_directory() -> anyhow::Result<PathBuf> {
    Ok(directories::config()?.join("local"))
}

/// Reports a mistake in the settings directly, and not as the crash of a controller.
pub fn check_settings() -> anyhow::Result<()> {
    read_settings_file().map(drop)
}

fn read_settings_file() -> anyhow::Result<LocalRunSettings> {
    let file = directories::config()?.join(SETTINGS_FILE);
    let mut arguments = vec![OsString::from("zeroshot")];
    if file.exists() {
        arguments.extend(["--config".into(), file.into()]);
    }
    settings::parse(&arguments)
}

fn load_settings(directory: &Path, config: Option<ControllerConfig>) -> anyhow::Result<Settings> {
    let LocalRunSettings { runs, images, .. } = read_settings_file()?;
    let cache_directory = directories::cache()?;
    let uses_docker = config.as_ref().is_some_and(|config| config.uses_docker);
    let docker = uses_docker.then(|| DockerSettings {
        // Each controller removes those of its containers that it does not know.
        server_id: id_of(directory),
        storage: directory.into(),
        cache_id: id_of(&cache_directory),
        cache_directory: cache_directory.clone(),
        image: images.image,
        image_base: images.image_base,
    });
    let checkout = config.and_then(|config| config.checkout);
    Ok(Settings {
        config_directory: config_store_directory()?,
        keys: directories::data()?.join("local"),
        max_log_bytes: runs.max_log_bytes(),
        executor: zeroshot_executor::Settings {
            source_directories: None,
            storage: directory.into(),
            cache_directory,
            docker,
            allowed_hosts: runs.allowed_hosts(),
            limits: runs.limits(),
            agent_registry: runs.agent_registry()?,
            git_ca: runs.git_ca,
            local: Some(zeroshot_executor::Local { checkout }),
        },
        is_copy: false,
    })
}

/// Returns a short name for a directory, for use in the names of containers and images.
fn id_of(directory: &Path) -> String {
    let digest = Sha256::digest(directory.as_os_str().as_encoded_bytes());
    format!("local{}", hex::encode(&digest[..6]))
}
