//! `zeroshot target`: manages the targets that this machine knows, and administers its own server.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde_json::json;
use zeroshot_client::Client;
use zeroshot_protocol::error::Code;
use zeroshot_protocol::origin::Origin;
use zeroshot_protocol::text::InvalidValue;

use super::{login, serve};
use crate::args::TargetArgs;
use crate::format;
use crate::output::{self, Output};
use crate::settings::{ServerArgs, StorageArgs};
use crate::target_registry::{Access, Entry, TargetRegistry};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Serve a target on this machine, and register it under the name `local`
    Serve(Box<ServerArgs>),
    /// Register a target on this machine under a name
    Add {
        /// The name to use with `--target`
        #[arg(value_parser = parse_name)]
        name: String,
        /// The target's URL, such as https://zeroshot.example
        #[arg(long)]
        url: Origin,
        /// Confirm that the target needs no API key, because it is served with `--no-auth`
        #[arg(long)]
        direct: bool,
    },
    /// Sign in to a target with your company's account
    Login(login::LoginArgs),
    /// End this machine's login to a target
    Logout(login::TargetNameArg),
    /// Print the key that commands send to a target, for use with `curl`
    Token(TargetArgs),
    /// List the targets that this machine knows
    List,
    /// Remove a target from this machine's list. Its runs are not affected
    Remove {
        /// The target's name
        name: String,
    },
    /// Replace a lost or expired admin key. Run this on the target's machine; the server may keep
    /// running
    ResetAdminKey(StorageArgs),
    /// Stop this machine's server from starting runs until it is restarted, and wait for its
    /// current runs
    Drain(StorageArgs),
    /// Back up the database of this machine's target to one file, even while it is in use. The
    /// master key is not included
    Backup {
        /// The file to write
        file: PathBuf,
        #[command(flatten)]
        storage: StorageArgs,
    },
    /// Restore a backup into a new SQLite or Postgres database
    Restore {
        /// The backup to read
        file: PathBuf,
        #[command(flatten)]
        storage: StorageArgs,
    },
    /// Encrypt all secrets with a new master key. Stop every server first
    RotateMasterKey(StorageArgs),
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Serve(args) => serve::execute(*args).await,
            Self::Add { name, url, direct } => add(&name, url, direct).await,
            Self::Login(args) => login::log_in(args, output).await,
            Self::Logout(target) => login::log_out(target, output).await,
            Self::Token(target) => login::print_token(target).await,
            Self::List => list(output),
            Self::Remove { name } => remove(&name),
            Self::ResetAdminKey(storage) => reset_admin_key(storage, output).await,
            Self::Drain(storage) => drain(storage, output).await,
            Self::Backup { file, storage } => back_up(&file, storage, output).await,
            Self::Restore { file, storage } => restore(&file, storage, output).await,
            Self::RotateMasterKey(storage) => rotate_master_key(storage, output).await,
        }
    }
}

async fn add(name: &str, origin: Origin, is_direct: bool) -> anyhow::Result<()> {
    let needs_key = match Client::connect(&origin, None).await {
        Ok(_) => false,
        Err(error) if error.has_code(Code::KeyMissing) => true,
        Err(error) => return Err(error).context(format!("no target answers at {origin}")),
    };
    if needs_key && is_direct {
        bail!("the target at {origin} needs a key; leave out `--direct`");
    }
    if !needs_key && !is_direct {
        bail!("the target at {origin} takes no keys; add it with `--direct`");
    }
    TargetRegistry::update(|registry| {
        ensure!(
            !registry.targets.contains_key(name),
            "there is a target `{name}` already; \
             remove it first with `zeroshot target remove {name}`"
        );
        registry.insert(Entry::new(name, origin, needs_key), None);
        Ok(())
    })
}

fn list(output: Output) -> anyhow::Result<()> {
    let mut objects = Vec::new();
    let mut rows = Vec::new();
    for target in TargetRegistry::load()?.targets.into_values() {
        let mode = match target.access {
            Access::Direct => "direct",
            Access::Hosted { .. } => "hosted",
        };
        objects.push(json!({"name": target.name, "origin": target.origin, "mode": mode}));
        rows.push([target.name, target.origin.to_string(), mode.into()]);
    }
    output.show(&json!({"targets": objects}), |_| {
        format::table(["NAME", "ORIGIN", "MODE"], rows.into_iter())
    })
}

fn remove(name: &str) -> anyhow::Result<()> {
    TargetRegistry::update(|registry| {
        // The look-up gives the error for an unknown name.
        registry.get(name)?;
        registry.targets.remove(name);
        Ok(())
    })
}

async fn reset_admin_key(storage: StorageArgs, output: Output) -> anyhow::Result<()> {
    let file = storage.open_admin_tool().await?.reset_admin_key().await?;
    let file = file.to_string_lossy();
    output.show(&json!({"keyFile": file}), |_| {
        format!("The old admin key is revoked. The new one is in {file}")
    })
}

async fn drain(storage: StorageArgs, output: Output) -> anyhow::Result<()> {
    let admin_tool = storage.open_admin_tool().await?;
    admin_tool
        .drain(|remaining| output::note(format_args!("Runs still going: {remaining}")))
        .await?;
    output.show(&json!({"drained": true}), |_| {
        "The target has no runs, and starts no new ones.".into()
    })
}

async fn back_up(file: &Path, storage: StorageArgs, output: Output) -> anyhow::Result<()> {
    storage.open_admin_tool().await?.back_up(file).await?;
    let file = file.to_string_lossy();
    output.show(&json!({"backup": file}), |_| {
        format!("Wrote {file}. To restore its secrets, you also need the master key.")
    })
}

async fn restore(file: &Path, storage: StorageArgs, output: Output) -> anyhow::Result<()> {
    let has_master_key = zeroshot_server::restore(&storage.resolve()?, file).await?;
    let mut text = format!("Restored {}.", file.display());
    if !has_master_key {
        text += " Put the backup's master key in place before you serve.";
    }
    let json = json!({"restored": true, "hasMasterKey": has_master_key});
    output.show(&json, |_| text)
}

async fn rotate_master_key(storage: StorageArgs, output: Output) -> anyhow::Result<()> {
    let rotated = storage.open_admin_tool().await?.rotate_master_key().await?;
    let new_file = rotated.new_key.to_string_lossy();
    let old_file = rotated.old_key.to_string_lossy();
    let json = json!({"keyFile": new_file, "oldKeyFile": old_file});
    output.show(&json, |_| {
        format!(
            "The new key is in {new_file}; give it to every server.\n\
             Earlier backups need the old one, in {old_file}; move that off this machine."
        )
    })
}

/// Checks a target's name by the rule of Zeroshot 10, whose CLI shares the list of targets and
/// would reject the whole list over one invalid name.
fn parse_name(text: &str) -> Result<String, InvalidValue> {
    let is_valid = (1..=64).contains(&text.len())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        && !text.starts_with('-')
        && !text.ends_with('-');
    is_valid
        .then(|| text.into())
        .ok_or_else(|| InvalidValue::new(text, "1 to 64 letters, digits and inner hyphens"))
}
