//! Finds the author, committer and signing setup for the commits of a run.

use std::path::Path;

use zeroshot_protocol::commit_identity::{CommitIdentity, Person, Signing};
use zeroshot_protocol::plan::Variable;
use zeroshot_protocol::submission::Secret;

use crate::target::Target;
use crate::{git, secrets};

/// Matches the Git settings that say how to sign.
const SIGNING_SETTINGS_PATTERN: &str = r"^gpg\.|^user\.signingkey$";
/// The variables by which a signing program finds a key, or asks for its passphrase.
const SIGNING_VARIABLES: [&str; 8] = [
    "GNUPGHOME",
    "GPG_TTY",
    "SSH_AUTH_SOCK",
    "SSH_ASKPASS",
    "SSH_ASKPASS_REQUIRE",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
];

/// Returns the identity to send with a run. A local run has the one with which the user's Git would
/// commit in `directory`. A run on a server has the one in this command's environment, if any.
pub fn find(target: &Target, directory: Option<&Path>) -> anyhow::Result<Option<CommitIdentity>> {
    if !target.is_local() {
        return from_environment();
    }
    Ok(Some(CommitIdentity {
        author: configured_person(directory, "GIT_AUTHOR_IDENT").unwrap_or_default(),
        committer: configured_person(directory, "GIT_COMMITTER_IDENT"),
        signing: configured_signing(directory),
    }))
}

fn from_environment() -> anyhow::Result<Option<CommitIdentity>> {
    let is_set = |name: &&str| secrets::from_variable(name).is_some();
    // Git takes each variable by itself, so half of a pair is no mistake and is left out.
    let pairs = [
        CommitIdentity::AUTHOR_FIELDS,
        CommitIdentity::COMMITTER_FIELDS,
    ];
    let complete = pairs.into_iter().take_while(|pair| pair.iter().all(is_set));
    let values = complete
        .flatten()
        .chain([CommitIdentity::KEY_FIELD])
        .filter_map(|name| Some((Variable::known(name), secrets::from_variable(name)?)))
        .collect();
    Ok(CommitIdentity::from_values(&values)?)
}

/// Returns the person that `git var` names, unless Git would have to guess them from the host.
fn configured_person(directory: Option<&Path>, variable: &str) -> Option<Person> {
    let has_address = secrets::from_variable("EMAIL").is_some();
    let no_guessing = format!("user.useConfigOnly={}", !has_address);
    let line = git::run(directory, &["-c", &no_guessing, "var", variable]).ok()?;
    let (name, rest) = line.split_once(" <")?;
    let (email, _time) = rest.split_once('>')?;
    Some(Person {
        name: name.parse().ok()?,
        email: email.parse().ok()?,
    })
}

fn configured_signing(directory: Option<&Path>) -> Option<Signing> {
    if git::flag(directory, "commit.gpgSign") != Some(true) {
        return None;
    }
    let root = git::project_root(directory).ok()?;
    let settings = git::settings(directory, &["--get-regexp", SIGNING_SETTINGS_PATTERN]);
    let settings = settings.into_iter().map(|(name, mut value)| {
        // Git resolves a relative path against the working copy, and the run signs elsewhere.
        let may_be_path = name == "user.signingkey" || value.contains('/');
        let path = root.join(&value);
        if may_be_path && path.is_file() {
            value = path.display().to_string();
        }
        (name, Secret::new(value))
    });
    let variables = SIGNING_VARIABLES
        .into_iter()
        .filter_map(|name| Some((name.into(), std::env::var(name).ok()?)));
    Some(Signing::User {
        settings: settings.collect(),
        variables: variables.collect(),
    })
}
