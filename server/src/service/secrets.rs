//! Picks from a submission's secrets those that the run declares. The rest are not kept.

use std::collections::BTreeSet;

use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::plan::{Binding, ConnectionKey, RuntimePlan};
use zeroshot_protocol::source::Address;
use zeroshot_protocol::submission::{ConnectionValues, GitCredentials, Secret, Secrets, Submit};

pub fn gather(
    submit: &Submit,
    plan: &RuntimePlan,
    source: Option<&Address>,
) -> Result<Secrets, Error> {
    let hooks = submit.submission.environment.iter().map(|environment| &environment.connections);
    let declared = plan.nodes.values().map(Binding::connections).chain(hooks);
    let (mut connections, mut missing) = (ConnectionValues::new(), BTreeSet::new());
    for (key, name) in declared.flat_map(|connections| connections.fields()) {
        match field(submit, key, name.as_str()) {
            Some(value) => {
                drop(connections.entry(key.clone()).or_default().insert(name.clone(), value))
            }
            None => drop(missing.insert(format!("{name} (connection `{key}`)"))),
        }
    }
    if !missing.is_empty() {
        return Err(no_value(&Vec::from_iter(missing).join(", ")));
    }
    let git = source.map(|address| git_credentials(submit, address)).transpose()?.flatten();
    Ok(Secrets { connections, git })
}

fn git_credentials(submit: &Submit, address: &Address) -> Result<Option<GitCredentials>, Error> {
    let remote = submit.submission.source.as_ref().and_then(|source| source.remote.as_ref());
    let connection = remote.and_then(|remote| remote.connection.as_ref());
    let pair = |names: [&str; 2]| {
        let both = connection
            .and_then(|key| field(submit, key, names[0]).zip(field(submit, key, names[1])));
        both.ok_or_else(|| {
            no_value(&format!("{}, which `--source-connection` sends", names.join(" and ")))
        })
    };
    match (address, submit.git_credentials.clone()) {
        (Address::Folder(_), _) => Ok(None),
        (Address::Https(_), given @ Some(GitCredentials::Https { .. }))
        | (Address::Ssh(_), given @ Some(GitCredentials::Ssh { .. })) => Ok(given),
        (Address::Https(_), _) if connection.is_some() => {
            let (username, password) = pair(GitCredentials::HTTPS_FIELDS)?;
            Ok(Some(GitCredentials::Https { username, password }))
        }
        // A GitHub token goes to GitHub and nowhere else.
        (Address::Https(_), _) => Ok(submit
            .github_token
            .clone()
            .filter(|_| address.is_github())
            .map(GitCredentials::for_github)),
        (Address::Ssh(_), _) => {
            let (private_key, known_hosts) = pair(GitCredentials::SSH_FIELDS)?;
            Ok(Some(GitCredentials::Ssh { private_key, known_hosts }))
        }
    }
}

/// CI systems give an empty string for a secret that is not set.
fn field(submit: &Submit, key: &ConnectionKey, name: &str) -> Option<Secret> {
    submit.connections.get(key)?.get(name).filter(|value| !value.expose().is_empty()).cloned()
}

fn no_value(fields: &str) -> Error {
    let message =
        format!("no value was given for {fields}; set each in the environment of `zeroshot run`");
    Error::new(Code::ConnectionMissing, message)
}
