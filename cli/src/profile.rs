//! `zeroshot profile`.

use std::path::PathBuf;

use serde_json::json;
use zeroshot_protocol::api::{ProfileDefault, ProfileDelete, ProfileList, ProfileSet, ProfileShow};
use zeroshot_protocol::profiles::{
    DefaultProfile, FindProfile, ProfileInfo, ProfileInfos, ProfileName, ProfileRef, SetProfile,
};

use crate::definition::Process;
use crate::files;
use crate::output::{self, Output};
use crate::shelf::Shelf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a graph and its plan, and store them under a name
    Set {
        name: ProfileName,
        #[command(flatten)]
        process: Process,
        /// The `setup` and `startup` hooks, `variables`, and the hooks' `connections`
        #[arg(long, value_name = "FILE")]
        environment: Option<PathBuf>,
        /// Use it for runs that name no graph or profile
        #[arg(long)]
        default: bool,
        #[command(flatten)]
        shelf: Shelf,
    },
    /// List the profiles
    List(Shelf),
    /// Print a profile
    Show {
        name: ProfileName,
        #[command(flatten)]
        shelf: Shelf,
    },
    /// Delete a profile
    Remove {
        name: ProfileName,
        #[command(flatten)]
        shelf: Shelf,
    },
    /// Set the default profile, or with no name clear it
    Default {
        name: Option<ProfileName>,
        #[command(flatten)]
        shelf: Shelf,
    },
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Set { name, process, environment, default: set_default, shelf } => {
                let (graph, runtime) = process.load()?;
                zeroshot_engine::check::without_input(&graph, &runtime)?;
                let environment =
                    environment.map(|file| files::read("environment", &file)).transpose()?;
                let set = SetProfile {
                    name,
                    scope: shelf.scope(),
                    graph,
                    runtime,
                    environment,
                    set_default,
                };
                output.show(&shelf.target.resolve()?.call::<ProfileSet>(&set).await?, |saved| {
                    table(std::slice::from_ref(&saved.profile.info))
                })
            }
            Self::List(shelf) => {
                let lists = shelf.list::<ProfileList>().await?;
                let profiles = lists.into_iter().flat_map(|list| list.profiles).collect();
                output.show(&ProfileInfos { profiles }, |list| table(&list.profiles))
            }
            Self::Show { name, shelf } => {
                let find = FindProfile { scope: shelf.scope, name: Some(name) };
                let profile = shelf.target.resolve()?.call::<ProfileShow>(&find).await?;
                output.show(&profile, |profile| format!("{:#}", json!(profile)))
            }
            Self::Remove { name, shelf } => {
                let profile = ProfileRef { scope: shelf.scope(), name };
                output.show(
                    &shelf.target.resolve()?.call::<ProfileDelete>(&profile).await?,
                    output::deleted,
                )
            }
            Self::Default { name, shelf } => {
                let default = DefaultProfile { scope: shelf.scope(), name };
                output.show(
                    &shelf.target.resolve()?.call::<ProfileDefault>(&default).await?,
                    |set| match &set.name {
                        Some(name) => format!("The default is {}:{name}.", set.scope.name()),
                        None => format!("The scope `{}` has no default.", set.scope.name()),
                    },
                )
            }
        }
    }
}

/// Reads `NAME`, `user:NAME` or `org:NAME`.
pub fn reference(text: &str) -> anyhow::Result<FindProfile> {
    let (scope, name) = match text.split_once(':') {
        Some((scope, name)) => (Some(scope.parse()?), name),
        None => (None, text),
    };
    Ok(FindProfile { scope, name: Some(name.parse()?) })
}

fn table(profiles: &[ProfileInfo]) -> String {
    let row = |ProfileInfo { name, scope, is_default, .. }: &ProfileInfo| {
        [name.to_string(), scope.name().into(), if *is_default { "yes" } else { "" }.into()]
    };
    output::table(["PROFILE", "SCOPE", "DEFAULT"], profiles.iter().map(row))
}
