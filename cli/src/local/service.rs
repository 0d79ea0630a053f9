//! Opens the server's code as a library, on the database of a local run.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use zeroshot_git::LocalCheckout;
use zeroshot_server::local::{LocalService, Settings};

use crate::directories;
use crate::settings::{self, RunSettingsArgs};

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
}

/// Opens the service on the database in `directory`. Only a controller passes a `checkout`,
/// because only a controller executes the run.
pub async fn open(
    directory: &Path,
    checkout: Option<LocalCheckout>,
) -> anyhow::Result<LocalService> {
    LocalService::open(load_settings(directory, checkout)?).await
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

fn load_settings(directory: &Path, checkout: Option<LocalCheckout>) -> anyhow::Result<Settings> {
    let file = directories::config()?.join(SETTINGS_FILE);
    let mut arguments = vec![OsString::from("zeroshot")];
    if file.exists() {
        arguments.extend(["--config".into(), file.into()]);
    }
    let LocalRunSettings { runs, .. } = settings::parse(&arguments)?;
    Ok(Settings {
        config_directory: config_store_directory()?,
        keys: directories::data()?.join("local"),
        max_log_bytes: runs.max_log_bytes(),
        executor: zeroshot_executor::Settings {
            source_directories: None,
            storage: directory.into(),
            docker: None,
            limits: runs.limits(),
            agent_registry: runs.agent_registry()?,
            git_ca: runs.git_ca,
            local: Some(zeroshot_executor::Local { checkout }),
        },
        is_copy: false,
    })
}
