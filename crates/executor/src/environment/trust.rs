//! Decides what a hook is given, by the files that it runs on.
//!
//! A hook runs the repository's own code, such as an install script. On the default branch that code
//! is the team's. On a fork's commit, or after an agent has worked, it could be anyone's.

use zeroshot_error::{Error, Result};
use zeroshot_protocol::plan::Connections;

use super::RunEnvironment;

#[derive(Clone, Copy, PartialEq)]
pub enum Trust {
    /// The hook gets all its connections, and may reach any public host.
    Trusted,
    /// The hook has a node's network, and only the connections in `reinstallWith`.
    Untrusted,
}

impl RunEnvironment {
    /// Returns the trust in the files that the run starts from. A local run's are the user's own.
    pub async fn trust_in_source(&self) -> Result<Trust> {
        let run = &self.run;
        let has_preparation = !run.spec.environment.keys_beyond_variables().is_empty();
        let is_trusted = match &run.spec.source {
            Some(source) if has_preparation && run.machine.has_containers() => {
                let is_own = run.machine.checkout().is_some();
                source.change.is_none()
                    && (is_own
                        || run
                            .repository
                            .is_on_default_branch(&source.revision)
                            .await?)
            }
            _ => true,
        };
        Ok(if is_trusted {
            Trust::Trusted
        } else {
            Trust::Untrusted
        })
    }

    /// Without containers a hook could read every secret anyway, so none is withheld.
    pub(super) fn hook_connections(&self, trust: Trust) -> Connections {
        let environment = &self.run.spec.environment;
        let gets_all = trust == Trust::Trusted || !self.run.machine.has_containers();
        let connections = &environment.connections;
        connections.only(|key| gets_all || environment.reinstall_with.contains(key))
    }

    pub fn withholds_connections(&self, trust: Trust) -> bool {
        self.hook_connections(trust) != self.run.spec.environment.connections
    }

    /// Adds the line with which a failed hook would have got all its connections.
    pub fn explain_withheld(&self, cause: Error, trust: Trust) -> Error {
        if !self.withholds_connections(trust) {
            return cause;
        }
        let declared = self.run.spec.environment.connections.variables();
        let mut keys = Vec::from_iter(declared.map(|(key, _)| key.as_str()));
        keys.dedup();
        cause.context(format!(
            "a hook does not get its `connections` on files that a step has changed, or that are \
             not from the default branch; if such code may read them, add `reinstallWith: [{}]` \
             under `environment`",
            keys.join(", ")
        ))
    }
}
