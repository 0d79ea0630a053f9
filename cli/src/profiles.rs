//! Finds a profile: as a file in the repository, stored on this machine, or stored on a server.

use std::path::{Path, PathBuf};

use anyhow::bail;
use zeroshot_client as client;
use zeroshot_protocol::api::ProfileShow;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::profiles::{FindProfile, ProfileName, RunProfile};
use zeroshot_protocol::teams::Owner;

use crate::git;
use crate::local::LocalRuns;
use crate::target::Target;

/// The name of a repository's default profile.
pub const DEFAULT_NAME: &str = "default";
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// A profile as the user names it: `NAME` or `SCOPE:NAME`.
#[derive(Clone)]
pub struct ProfileSelector {
    pub scope: Option<ProfileScope>,
    pub name: ProfileName,
}

/// Where to look for a profile.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ProfileScope {
    /// The files in the repository's `.zeroshot` directory.
    Repo,
    /// The profiles stored on this machine.
    Local,
    /// The profiles stored on the target. With no owner, the user's come before the team's.
    Stored(Option<Owner>),
}

pub enum FoundProfile {
    File(PathBuf),
    Local(RunProfile),
    OnServer(RunProfile),
}

impl std::str::FromStr for ProfileSelector {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let Some((scope, name)) = text.split_once(':') else {
            return Ok(Self {
                scope: None,
                name: text.parse()?,
            });
        };
        let scope = match scope {
            "repo" => ProfileScope::Repo,
            "local" => ProfileScope::Local,
            "user" | "org" => ProfileScope::Stored(Some(scope.parse()?)),
            _ => bail!("unknown scope `{scope}`; expected `repo`, `local`, `user` or `org`"),
        };
        Ok(Self {
            scope: Some(scope),
            name: name.parse()?,
        })
    }
}

impl ProfileSelector {
    /// Uses the owner from `--scope`, unless the selector has a scope of its own.
    pub fn or_owner(mut self, owner: Option<Owner>) -> Self {
        if self.scope.is_none() && owner.is_some() {
            self.scope = Some(ProfileScope::Stored(owner));
        }
        self
    }
}

/// Finds the selected profile, or the default profile if there is no selector.
pub async fn find(
    selector: Option<&ProfileSelector>,
    target: &Target,
    directory: Option<&Path>,
) -> anyhow::Result<FoundProfile> {
    let name = selector.map(|selector| &selector.name);
    let scopes = match selector.and_then(|selector| selector.scope) {
        Some(scope) => vec![scope],
        None if target.is_local() => vec![ProfileScope::Repo, ProfileScope::Local],
        // A file that came with a checkout never takes the place of what the team has stored.
        None if name.is_none() => vec![
            ProfileScope::Stored(None),
            ProfileScope::Local,
            ProfileScope::Repo,
        ],
        None => vec![ProfileScope::Stored(None), ProfileScope::Local],
    };
    let params = |owner| FindProfile {
        scope: owner,
        name: name.cloned(),
    };
    let mut server_error = None;
    for scope in scopes {
        match scope {
            ProfileScope::Repo => {
                if let Some(file) = find_file(&git::project_root(directory)?, name) {
                    return Ok(FoundProfile::File(file));
                }
            }
            ProfileScope::Stored(owner) if !target.is_local() => {
                match target.call::<ProfileShow>(&params(owner)).await {
                    Err(error) if is_not_found(&error) => server_error = Some(error),
                    result => return result.map(FoundProfile::OnServer),
                }
            }
            ProfileScope::Stored(Some(Owner::Org)) => {
                bail!("only a target has the scope `org`; name one with `--target`")
            }
            // Do not create local state on a machine that only uses servers.
            _ if server_error.is_some() && !LocalRuns::has_config_store() => {}
            ProfileScope::Local | ProfileScope::Stored(_) => {
                let local = Target::Local(LocalRuns::open()?);
                match local.call::<ProfileShow>(&params(None)).await {
                    Err(error) if is_not_found(&error) => {}
                    result => return result.map(FoundProfile::Local),
                }
            }
        }
    }
    if name.is_none() && is_hidden_by_sparse_checkout(directory) {
        bail!(
            "your sparse checkout leaves the default profile out; run `git sparse-checkout add .zeroshot`"
        );
    }
    match server_error {
        Some(error) if name.is_some() => Err(error),
        _ => Err(not_found(name).into()),
    }
}

fn is_hidden_by_sparse_checkout(directory: Option<&Path>) -> bool {
    let pattern = format!(":(top).zeroshot/{DEFAULT_NAME}.*");
    // Git marks a file that it has not checked out with `S`.
    let listing = git::run(directory, &["ls-files", "-t", "--", &pattern]);
    listing.is_ok_and(|listing| listing.starts_with("S "))
}

fn is_not_found(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<client::Error>();
    error.is_some_and(|error| error.has_code(Code::ProfileNotFound))
}

fn not_found(name: Option<&ProfileName>) -> client::Error {
    let message = match name {
        Some(name) => format!("there is no profile `{name}`; `zeroshot profile list` shows them"),
        None => {
            "there is no default profile; `zeroshot init` writes one for this repository".into()
        }
    };
    Error::new(Code::ProfileNotFound, message).into()
}

/// Returns the directory in which a repository keeps its profiles.
pub fn repository_directory(root: &Path) -> PathBuf {
    root.join(".zeroshot")
}

pub fn find_file(root: &Path, name: Option<&ProfileName>) -> Option<PathBuf> {
    let name = name.map_or(DEFAULT_NAME, ProfileName::as_str);
    EXTENSIONS
        .iter()
        .map(|extension| repository_directory(root).join(format!("{name}.{extension}")))
        .find(|file| file.exists())
}

/// Returns the sorted names of a repository's profiles.
pub fn names_in_repository(root: &Path) -> Vec<String> {
    let Ok(entries) = repository_directory(root).read_dir() else {
        return Vec::new();
    };
    let mut names: Vec<_> = entries
        .flatten()
        .filter_map(|entry| profile_name(&entry.path()))
        .collect();
    names.sort();
    names
}

/// Returns the name of the profile in a file, or `None` if it is another kind of file.
fn profile_name(file: &Path) -> Option<String> {
    let is_profile = EXTENSIONS.contains(&file.extension()?.to_str()?);
    let name = file.file_stem()?.to_str()?;
    is_profile.then(|| name.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scope_of(text: &str, flag: Option<Owner>) -> Option<ProfileScope> {
        text.parse::<ProfileSelector>()
            .unwrap()
            .or_owner(flag)
            .scope
    }

    #[test]
    fn the_scope_in_a_name_takes_precedence_over_the_flag() {
        let stored = |owner| Some(ProfileScope::Stored(Some(owner)));
        assert_eq!(scope_of("review", None), None);
        assert_eq!(scope_of("review", Some(Owner::Org)), stored(Owner::Org));
        assert_eq!(
            scope_of("user:review", Some(Owner::Org)),
            stored(Owner::User)
        );
        assert_eq!(
            scope_of("repo:review", Some(Owner::Org)),
            Some(ProfileScope::Repo)
        );
    }

    #[test]
    fn an_unknown_scope_or_a_path_is_rejected() {
        for invalid in ["team:review", "repo:", "repo:../review"] {
            assert!(invalid.parse::<ProfileSelector>().is_err(), "{invalid}");
        }
    }
}
