//! `zeroshot profile`: manages stored graphs and plans.

use anyhow::{bail, ensure};
use serde_json::json;
use zeroshot_engine::process::{PlanSource, Process};
use zeroshot_protocol::api::{ProfileDefault, ProfileDelete, ProfileList, ProfileSet};
use zeroshot_protocol::profiles::{
    DefaultProfile, ProfileInfo, ProfileInfos, ProfileName, ProfileRef, SetProfile,
};
use zeroshot_protocol::teams::Owner;

use crate::args::{EnvironmentArgs, OwnerScopeArgs, ProcessArgs, print_warnings};
use crate::output::{self, Output};
use crate::profiles::{self, DEFAULT_NAME, FoundProfile, ProfileScope, ProfileSelector};
use crate::{files, format, git};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a graph and its plan, and store them under a name
    Set(Box<SetArgs>),
    /// List the profiles
    List(OwnerScopeArgs),
    /// Print a profile
    Show {
        /// The profile. Its scope may be repo, local, user or org
        #[arg(value_name = "[SCOPE:]NAME")]
        name: ProfileSelector,
        #[command(flatten)]
        owner: OwnerScopeArgs,
    },
    /// Delete a profile
    Remove {
        /// The profile. Its scope may be local, user or org
        #[arg(value_name = "[SCOPE:]NAME")]
        name: ProfileSelector,
        #[command(flatten)]
        owner: OwnerScopeArgs,
    },
    /// Set the default profile, or clear it if no name is given
    Default {
        /// The profile. Its scope may be local, user or org
        #[arg(value_name = "[SCOPE:]NAME")]
        name: Option<ProfileSelector>,
        #[command(flatten)]
        owner: OwnerScopeArgs,
    },
}

#[derive(clap::Args)]
pub struct SetArgs {
    /// The name to store the profile under
    name: ProfileName,
    #[command(flatten)]
    process: ProcessArgs,
    #[command(flatten)]
    environment: EnvironmentArgs,
    /// Use this profile for runs that name no graph or profile
    #[arg(long)]
    default: bool,
    /// Fail if the profile no longer has this `revision`, from `profile show --json`
    #[arg(long, value_name = "REVISION")]
    expected_revision: Option<String>,
    /// Fail if a profile already has this name
    #[arg(long, conflicts_with = "expected_revision")]
    create_only: bool,
    #[command(flatten)]
    owner: OwnerScopeArgs,
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Set(args) => set(*args, output).await,
            Self::List(owner) => list(owner, output).await,
            Self::Show { name, owner } => show(name, owner, output).await,
            Self::Remove { name, owner } => remove(name, owner, output).await,
            Self::Default { name, owner } => set_default(name, owner, output).await,
        }
    }
}

async fn set(args: SetArgs, output: Output) -> anyhow::Result<()> {
    args.owner.target.refuse_key_without_target()?;
    let graph_file = args.process.graph.as_deref();
    let text = graph_file.and_then(|file| files::read_text(file).ok());
    let process = args.process.load(PlanSource::Absent)?;
    print_warnings(&process.check()?);
    let environment = args.environment.read()?.or(process.environment);
    // The file's text is stored for later editing, unless a flag or a plan has added to it.
    let text = text.filter(|text| {
        Process::from_text(text)
            .is_ok_and(|alone| alone.describes(&process.graph, &process.plan, environment.as_ref()))
    });
    let params = SetProfile {
        name: args.name,
        scope: args.owner.owner_to_change(),
        graph: process.graph,
        runtime: process.plan,
        environment,
        text,
        set_default: args.default,
        expected_revision: args.expected_revision,
        create_only: args.create_only,
    };
    let target = args.owner.resolve_target()?;
    let saved = target.call::<ProfileSet>(&params).await?;
    output.show(&saved, |saved| {
        table(std::slice::from_ref(&saved.profile.info), &[])
    })
}

async fn list(owner: OwnerScopeArgs, output: Output) -> anyhow::Result<()> {
    let lists = owner.list::<ProfileList>().await?;
    let stored = ProfileInfos {
        profiles: lists.into_iter().flat_map(|list| list.profiles).collect(),
    };
    let in_repository = if owner.target.name().is_none() && owner.scope.is_none() {
        profiles::names_in_repository(&git::project_root(None)?)
    } else {
        Vec::new()
    };
    let mut json = json!(stored);
    if !in_repository.is_empty() {
        json["repository"] = json!(in_repository);
    }
    output.show(&json, |_| table(&stored.profiles, &in_repository))
}

async fn show(
    selector: ProfileSelector,
    owner: OwnerScopeArgs,
    output: Output,
) -> anyhow::Result<()> {
    let selector = selector.or_owner(owner.scope);
    let target = owner.resolve_target()?;
    match profiles::find(Some(&selector), &target, None).await? {
        FoundProfile::File(file) => output::print_line(files::read_text(&file)?.trim_end()),
        FoundProfile::Local(profile) | FoundProfile::OnServer(profile) => {
            output.show(&profile, |profile| format!("{:#}", json!(profile)))
        }
    }
}

async fn remove(
    selector: ProfileSelector,
    owner: OwnerScopeArgs,
    output: Output,
) -> anyhow::Result<()> {
    let profile = ProfileRef {
        scope: owner_to_change(selector.scope, &owner)?,
        name: selector.name,
    };
    let target = owner.resolve_target()?;
    let result = target.call::<ProfileDelete>(&profile).await?;
    if !result.deleted && target.is_local() {
        let root = git::project_root(None)?;
        ensure!(
            !profiles::names_in_repository(&root).contains(&profile.name.to_string()),
            "that profile is a file in {}; delete it there",
            profiles::repository_directory(&root).display()
        );
    }
    output.show(&result, format::deletion)
}

async fn set_default(
    selector: Option<ProfileSelector>,
    owner: OwnerScopeArgs,
    output: Output,
) -> anyhow::Result<()> {
    let scope = selector.as_ref().and_then(|selector| selector.scope);
    let params = DefaultProfile {
        scope: owner_to_change(scope, &owner)?,
        name: selector.map(|selector| selector.name),
    };
    let target = owner.resolve_target()?;
    let default = target.call::<ProfileDefault>(&params).await?;
    output.show(&default, |default| match &default.name {
        Some(name) => format!("The default is {}:{name}.", default.scope.name()),
        None => format!("The scope `{}` has no default.", default.scope.name()),
    })
}

/// Returns the owner of a profile to change, from the scope in its name or else from the flags.
fn owner_to_change(scope: Option<ProfileScope>, flags: &OwnerScopeArgs) -> anyhow::Result<Owner> {
    match scope {
        Some(ProfileScope::Repo) => bail!(
            "a repository's profiles are the files in .zeroshot/, \
             and {DEFAULT_NAME}.yaml is its default"
        ),
        Some(ProfileScope::Local) if flags.target.name().is_some() => {
            bail!("a local profile is not stored on a target; leave `--target` out")
        }
        Some(ProfileScope::Stored(Some(owner))) => Ok(owner),
        _ => Ok(flags.owner_to_change()),
    }
}

fn table(stored: &[ProfileInfo], in_repository: &[String]) -> String {
    let mut rows = Vec::new();
    for name in in_repository {
        let default = if name == DEFAULT_NAME { "yes" } else { "" };
        rows.push([name.clone(), "repo".into(), default.into()]);
    }
    // A repository's default takes precedence, so a stored default then applies only elsewhere.
    let has_repository_default = in_repository.iter().any(|name| name == DEFAULT_NAME);
    let stored_default = if has_repository_default {
        "elsewhere"
    } else {
        "yes"
    };
    for profile in stored {
        let default = if profile.is_default {
            stored_default
        } else {
            ""
        };
        rows.push([
            profile.name.to_string(),
            profile.scope.name().into(),
            default.into(),
        ]);
    }
    format::table(["PROFILE", "SCOPE", "DEFAULT"], rows.into_iter())
}
