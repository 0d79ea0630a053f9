//! Picks from a request's secrets those that the run declares. The rest are not kept.

use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::plan::{Binding, ConnectionKey, Harness, RuntimePlan};
use zeroshot_protocol::source::{Address, Source};
use zeroshot_protocol::submission::{
    ConnectionValues, GitCredentials, Secret, Secrets, requirements,
};

use crate::store::Definition;

/// The secrets that came with a request.
pub struct Offer {
    pub connections: ConnectionValues,
    pub git: Option<GitCredentials>,
    pub github_token: Option<Secret>,
}

impl Offer {
    /// `earlier` are those of the run that this one continues.
    pub fn gather(
        &self,
        run: &Definition,
        source: Option<&Source>,
        earlier: Option<Secrets>,
    ) -> Result<Secrets, Error> {
        let (earlier_connections, earlier_git) =
            earlier.map(|earlier| (earlier.connections, earlier.git)).unzip();
        let (mut connections, mut missing) = (ConnectionValues::new(), Vec::new());
        for (key, names) in requirements(run.admitted.plan(), Some(&run.environment), None) {
            for name in names {
                match self.field(&key, name.as_str()) {
                    Some(value) => {
                        drop(connections.entry(key.clone()).or_default().insert(name, value))
                    }
                    None => missing.push(format!("{name} (connection `{key}`)")),
                }
            }
        }
        // Never some new and some earlier, or a new base URL could be sent an earlier key.
        let connections = match earlier_connections {
            Some(earlier) if connections.is_empty() => earlier,
            _ if missing.is_empty() => connections,
            _ => return Err(no_value(&missing.join(", "))),
        };
        refuse_credentials_in_urls(run.admitted.plan(), &connections)?;
        let git = match (
            source.map(|source| self.git_credentials(source)).transpose(),
            earlier_git.flatten(),
        ) {
            (Ok(Some(Some(given))), _) => Some(given),
            (Err(missing), None) => return Err(missing),
            (_, earlier) => earlier,
        };
        Ok(Secrets { connections, git })
    }

    fn git_credentials(&self, source: &Source) -> Result<Option<GitCredentials>, Error> {
        let connection = source.remote.as_ref().and_then(|remote| remote.connection.as_ref());
        let pair = |names: [&str; 2]| {
            let both =
                connection.and_then(|key| self.field(key, names[0]).zip(self.field(key, names[1])));
            both.ok_or_else(|| {
                no_value(&format!("{}, which `--source-connection` sends", names.join(" and ")))
            })
        };
        let address = source.address().map_err(|cause| Error::new(Code::SourceRefused, cause))?;
        match (&address, self.git.clone()) {
            (Address::Folder(_), _) => Ok(None),
            (Address::Https(_), given @ Some(GitCredentials::Https { .. }))
            | (Address::Ssh(_), given @ Some(GitCredentials::Ssh { .. })) => Ok(given),
            (Address::Https(_), _) if connection.is_some() => {
                let (username, password) = pair(GitCredentials::HTTPS_FIELDS)?;
                Ok(Some(GitCredentials::Https { username, password }))
            }
            // A GitHub token goes to GitHub and nowhere else.
            (Address::Https(_), _) => Ok(self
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
    fn field(&self, key: &ConnectionKey, name: &str) -> Option<Secret> {
        self.connections.get(key)?.get(name).filter(|value| !value.expose().is_empty()).cloned()
    }
}

/// Codex takes its base URL on the command line, which every user of the machine can read.
fn refuse_credentials_in_urls(plan: &RuntimePlan, values: &ConnectionValues) -> Result<(), Error> {
    let is_codex = |binding: &&Binding| matches!(binding, Binding::Agent(agent) if plan.lane_of(agent).harness == Harness::Codex);
    for (key, name) in
        plan.nodes.values().filter(is_codex).flat_map(|binding| binding.connections().fields())
    {
        let value = values.get(key).and_then(|fields| fields.get(name));
        if matches!(name.as_str(), "GATEWAY_BASE_URL" | "OPENAI_BASE_URL")
            && value.is_some_and(|url| url.expose().contains(['@', '?']))
        {
            let message = format!(
                "{name} holds a login or a query, which Codex would show; pass the key on its own"
            );
            return Err(Error::new(Code::RequestInvalid, message));
        }
    }
    Ok(())
}

fn no_value(fields: &str) -> Error {
    let message =
        format!("no value was given for {fields}; set each in the environment of `zeroshot`");
    Error::new(Code::ConnectionMissing, message)
}
