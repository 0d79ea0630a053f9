//! Finding a profile: in the repository, on this machine, or on a target.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use zeroshot_client as client;
use zeroshot_protocol::api::ProfileShow;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::profiles::{FindProfile, ProfileName, RunProfile};
use zeroshot_protocol::teams::Owner;

use crate::local::Local;
use crate::local::checkout::top_of;
use crate::shelf::OwnerScope;
use crate::targets::Target;

/// The name of a repository's default.
pub const DEFAULT: &str = "default";
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// `NAME`, or `SCOPE:NAME`.
#[derive(Clone)]
pub struct Reference {
    scope: Option<Scope>,
    pub name: ProfileName,
}

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Repo,
    Local,
    /// Without an owner, the user's and then the team's.
    Stored(Option<Owner>),
}

pub enum Found {
    File(PathBuf),
    Local(RunProfile),
    Served(RunProfile),
}

impl std::str::FromStr for Reference {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (scope, name) = text
            .split_once(':')
            .map_or((None, text), |(scope, name)| (Some(scope), name));
        let scope = match scope {
            None => None,
            Some("repo") => Some(Scope::Repo),
            Some("local") => Some(Scope::Local),
            Some(owner @ ("user" | "org")) => Some(Scope::Stored(Some(owner.parse()?))),
            Some(_) => bail!("the scope is `repo`, `local`, `user` or `org`"),
        };
        Ok(Self {
            scope,
            name: name.parse()?,
        })
    }
}

impl Reference {
    pub fn within(self, owner: Option<Owner>) -> Self {
        Self {
            scope: self.scope.or(owner.map(|owner| Scope::Stored(Some(owner)))),
            ..self
        }
    }

    /// For a command that changes it.
    pub fn owner(&self, shelf: &OwnerScope) -> anyhow::Result<Owner> {
        Ok(match self.scope {
            Some(Scope::Repo) => bail!(
                "a repository's profiles are the files in .zeroshot/, and {DEFAULT}.yaml is its default"
            ),
            Some(Scope::Stored(Some(owner))) => owner,
            scope => {
                ensure!(
                    scope.is_none() || shelf.target.name().is_none(),
                    "a local profile is on no target; leave `--target` out"
                );
                shelf.scope()
            }
        })
    }
}

/// With no reference, the default. On a target, a file that came with a checkout is used only when it is named.
pub async fn find(
    reference: Option<&Reference>,
    target: &Target,
    folder: Option<&Path>,
) -> anyhow::Result<Found> {
    let name = reference.map(|reference| &reference.name);
    let scopes = match (reference.and_then(|reference| reference.scope), target) {
        (Some(scope), _) => vec![scope],
        (None, Target::Local(_)) => vec![Scope::Repo, Scope::Local],
        (None, _) => vec![Scope::Stored(None), Scope::Local],
    };
    let mut refusal = None;
    for scope in scopes {
        let show = |scope| FindProfile {
            scope,
            name: name.cloned(),
        };
        let shown = match (scope, target) {
            (Scope::Repo, _) => {
                let (folder, name) = (
                    folder_in(&top_of(folder)?),
                    name.map_or(DEFAULT, ProfileName::as_str),
                );
                match EXTENSIONS
                    .iter()
                    .map(|extension| folder.join(format!("{name}.{extension}")))
                    .find(|file| file.exists())
                {
                    Some(file) => return Ok(Found::File(file)),
                    None => continue,
                }
            }
            (Scope::Stored(owner), Target::Served { .. }) => target
                .call::<ProfileShow>(&show(owner))
                .await
                .map(Found::Served),
            (Scope::Stored(Some(Owner::Org)), _) => {
                bail!("only a target has the scope `org`; name one with `--target`")
            }
            _ if refusal.is_some() && !Local::has_shelves() => continue,
            _ => Target::Local(Local::open()?)
                .call::<ProfileShow>(&show(None))
                .await
                .map(Found::Local),
        };
        match shown {
            Err(error) if matches!(error.downcast_ref(), Some(client::Error::Refused(refused)) if refused.code == Code::ProfileNotFound) =>
            {
                refusal = refusal.or(matches!(scope, Scope::Stored(_))
                    .then_some(error)
                    .filter(|_| target.local().is_none()));
            }
            shown => return shown,
        }
    }
    let message = name.map_or(
        "there is no default profile; `zeroshot init` writes one for this repository".into(),
        |name| format!("there is no profile `{name}`; `zeroshot profile list` shows them"),
    );
    Err(refusal.unwrap_or(client::Error::from(Error::new(Code::ProfileNotFound, message)).into()))
}

pub fn folder_in(top: &Path) -> PathBuf {
    top.join(".zeroshot")
}

pub fn files_in(top: &Path) -> Vec<String> {
    let files = folder_in(top)
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let profiles = files.filter(|file| {
        file.extension()
            .is_some_and(|found| EXTENSIONS.iter().any(|known| found == *known))
    });
    let mut names: Vec<_> = profiles
        .filter_map(|file| Some(file.file_stem()?.to_str()?.to_owned()))
        .collect();
    names.sort();
    names
}
