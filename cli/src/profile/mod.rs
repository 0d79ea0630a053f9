//! `zeroshot profile`.

mod lookup;

use std::path::PathBuf;

use serde_json::json;
use zeroshot_engine::process::{Plan, Process};
use zeroshot_protocol::api::{ProfileDefault, ProfileDelete, ProfileList, ProfileSet};
use zeroshot_protocol::profiles::{
    DefaultProfile, ProfileInfo, ProfileInfos, ProfileName, ProfileRef, SetProfile,
};

pub use self::lookup::{DEFAULT, Found, Reference, files_in, find, folder_in};
use crate::definition::{self, ProcessArgs};
use crate::files;
use crate::local::checkout::top_of;
use crate::output::{self, Output};
use crate::shelf::OwnerScope;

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
        /// Fail if the profile no longer has this `revision`, from `profile show --json`
        #[arg(long, value_name = "REVISION")]
        expected_revision: Option<String>,
        /// Fail if a profile has this name already
        #[arg(long, conflicts_with = "expected_revision")]
        create_only: bool,
        #[command(flatten)]
        shelf: OwnerScope,
    },
    /// List the profiles
    List(OwnerScope),
    /// Print a profile
    Show {
        #[arg(value_name = "[SCOPE:]NAME")]
        name: Reference,
        #[command(flatten)]
        shelf: OwnerScope,
    },
    /// Delete a profile
    Remove {
        #[arg(value_name = "[SCOPE:]NAME")]
        name: Reference,
        #[command(flatten)]
        shelf: OwnerScope,
    },
    /// Set the default profile, or with no name clear it
    Default {
        #[arg(value_name = "[SCOPE:]NAME")]
        name: Option<Reference>,
        #[command(flatten)]
        shelf: OwnerScope,
    },
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Set {
                name,
                process,
                environment,
                default: set_default,
                expected_revision,
                create_only,
                shelf,
            } => {
                let written = process
                    .graph
                    .as_ref()
                    .and_then(|file| files::text(std::fs::File::open(file).ok()?).ok());
                let process = process.load(Plan::Absent)?;
                definition::warn(&process.check()?);
                let (graph, runtime) = (process.graph, process.plan);
                // Flags or a plan may have added to it.
                let text = written.filter(|text| {
                    Process::of_text(text)
                        .is_ok_and(|read| read.graph == graph && read.plan == runtime)
                });
                let environment = environment
                    .map(|file| files::read("environment", &file))
                    .transpose()?;
                let set = SetProfile {
                    name,
                    scope: shelf.scope(),
                    graph,
                    runtime,
                    environment,
                    text,
                    set_default,
                    expected_revision,
                    create_only,
                };
                output.show(&shelf.resolve()?.call::<ProfileSet>(&set).await?, |saved| {
                    table(std::slice::from_ref(&saved.profile.info), &[])
                })
            }
            Self::List(shelf) => {
                let lists = shelf.list::<ProfileList>().await?;
                let profiles: Vec<_> = lists.into_iter().flat_map(|list| list.profiles).collect();
                let files = if shelf.target.name().is_none() && shelf.scope.is_none() {
                    files_in(&top_of(None)?)
                } else {
                    Vec::new()
                };
                let mut list = json!(ProfileInfos {
                    profiles: profiles.clone()
                });
                if !files.is_empty() {
                    list["repository"] = json!(files);
                }
                output.show(&list, |_| table(&profiles, &files))
            }
            Self::Show { name, shelf } => {
                match find(Some(&name.within(shelf.scope)), &shelf.resolve()?, None).await? {
                    Found::File(file) => {
                        output::line(files::text(std::fs::File::open(file)?)?.trim_end())
                    }
                    Found::Local(profile) | Found::Served(profile) => {
                        output.show(&profile, |profile| format!("{:#}", json!(profile)))
                    }
                }
            }
            Self::Remove { name, shelf } => {
                let profile = ProfileRef {
                    scope: name.owner(&shelf)?,
                    name: name.name,
                };
                let (answer, top) = (
                    shelf.resolve()?.call::<ProfileDelete>(&profile).await?,
                    top_of(None)?,
                );
                anyhow::ensure!(
                    answer.deleted
                        || shelf.target.name().is_some()
                        || !files_in(&top).contains(&profile.name.to_string()),
                    "that profile is a file in {}; delete it there",
                    folder_in(&top).display()
                );
                output.show(&answer, output::deleted)
            }
            Self::Default { name, shelf } => {
                let scope = name
                    .as_ref()
                    .map_or(Ok(shelf.scope()), |name| name.owner(&shelf))?;
                let default = DefaultProfile {
                    scope,
                    name: name.map(|name| name.name),
                };
                output.show(
                    &shelf.resolve()?.call::<ProfileDefault>(&default).await?,
                    |set| match &set.name {
                        Some(name) => format!("The default is {}:{name}.", set.scope.name()),
                        None => format!("The scope `{}` has no default.", set.scope.name()),
                    },
                )
            }
        }
    }
}

fn table(profiles: &[ProfileInfo], files: &[String]) -> String {
    let default = if files.iter().any(|name| name == DEFAULT) {
        "elsewhere"
    } else {
        "yes"
    };
    let row = |ProfileInfo {
                   name,
                   scope,
                   is_default,
                   ..
               }: &ProfileInfo| {
        [
            name.to_string(),
            scope.name().into(),
            if *is_default { default } else { "" }.into(),
        ]
    };
    let files = files.iter().map(|name| {
        [
            name.clone(),
            "repo".into(),
            if name == DEFAULT { "yes" } else { "" }.into(),
        ]
    });
    output::table(
        ["PROFILE", "SCOPE", "DEFAULT"],
        files.chain(profiles.iter().map(row)),
    )
}
