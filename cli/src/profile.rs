//! `zeroshot profile`.

use std::path::PathBuf;

use serde_json::json;
use zeroshot_engine::process::Plan;
use zeroshot_protocol::api::{ProfileDefault, ProfileDelete, ProfileList, ProfileSet, ProfileShow};
use zeroshot_protocol::profiles::{
    DefaultProfile, FindProfile, ProfileInfo, ProfileInfos, ProfileName, ProfileRef, SetProfile,
};
use zeroshot_protocol::teams::Owner;
use zeroshot_protocol::text::Invalid;

use crate::definition::{self, ProcessArgs};
use crate::files;
use crate::output::{self, Output};
use crate::shelf::Shelf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a graph and its plan, and store them under a name
    Set {
        name: ProfileName,
        #[command(flatten)]
        process: ProcessArgs,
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
        #[arg(value_name = "[SCOPE:]NAME")]
        name: Reference,
        #[command(flatten)]
        shelf: Shelf,
    },
    /// Delete a profile
    Remove {
        #[arg(value_name = "[SCOPE:]NAME")]
        name: Reference,
        #[command(flatten)]
        shelf: Shelf,
    },
    /// Set the default profile, or with no name clear it
    Default {
        #[arg(value_name = "[SCOPE:]NAME")]
        name: Option<Reference>,
        #[command(flatten)]
        shelf: Shelf,
    },
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Set { name, process, environment, default: set_default, shelf } => {
                let process = process.load(Plan::Absent)?;
                definition::warn(&process.check()?);
                let (graph, runtime) = (process.graph, process.plan);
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
                let find = FindProfile { scope: name.scope.or(shelf.scope), name: Some(name.name) };
                let profile = shelf.target.resolve()?.call::<ProfileShow>(&find).await?;
                output.show(&profile, |profile| format!("{:#}", json!(profile)))
            }
            Self::Remove { name, shelf } => {
                let profile =
                    ProfileRef { scope: name.scope.unwrap_or(shelf.scope()), name: name.name };
                output.show(
                    &shelf.target.resolve()?.call::<ProfileDelete>(&profile).await?,
                    output::deleted,
                )
            }
            Self::Default { name, shelf } => {
                let scope = name.as_ref().and_then(|name| name.scope).unwrap_or(shelf.scope());
                let default = DefaultProfile { scope, name: name.map(|name| name.name) };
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

/// `NAME`, `user:NAME` or `org:NAME`.
#[derive(Clone)]
pub struct Reference {
    pub scope: Option<Owner>,
    pub name: ProfileName,
}

impl std::str::FromStr for Reference {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.split_once(':') {
            Some((scope, name)) => Ok(Self { scope: Some(scope.parse()?), name: name.parse()? }),
            None => Ok(Self { scope: None, name: text.parse()? }),
        }
    }
}

fn table(profiles: &[ProfileInfo]) -> String {
    let row = |ProfileInfo { name, scope, is_default, .. }: &ProfileInfo| {
        [name.to_string(), scope.name().into(), if *is_default { "yes" } else { "" }.into()]
    };
    output::table(["PROFILE", "SCOPE", "DEFAULT"], profiles.iter().map(row))
}
