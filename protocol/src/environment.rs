//! The environment of a run: its image, hooks, variables and services.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::command::Argument;
use crate::graph::NonEmpty;
use crate::image::ImageName;
use crate::network::{MAX_HOSTS, Network};
use crate::secrets::{ConnectionKey, Connections, Variable};
use crate::text::{Name, checked_text, is_printable};

const MAX_SERVICES: usize = 16;

checked_text!(
    /// The path of a file, from the repository's root.
    RepositoryPath,
    "a relative path that stays inside the repository",
    |text| {
        is_printable(text, 1024) && !text.starts_with('/') && !text.split('/').any(|part| part == "..")
    }
);

/// The image, hooks, variables and services with which a run's nodes work.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Environment {
    /// The image of the run's containers. Git and the agent CLIs are supplied if it lacks them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageName>,
    /// A Dockerfile in the base commit to build the image from. Its context is the repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dockerfile: Option<RepositoryPath>,
    /// A `devcontainer.json` in the base commit that gives the image, variables and commands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub devcontainer: Option<RepositoryPath>,
    /// A Bash script that runs as root before the checkout. What it installs is available in every
    /// container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<Argument>,
    /// A Bash script that runs in the workspace before the first node. Programs that it starts keep
    /// running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub startup: Option<Argument>,
    /// Environment variables for both hooks and every node. They are not secret.
    #[serde(default)]
    pub variables: BTreeMap<Variable, Argument>,
    /// The secrets that only the hooks are given.
    #[serde(default)]
    pub connections: Connections,
    /// Those of `connections` that a hook also gets on files that are not trusted: a commit outside
    /// the default branch, or files that a step has changed.
    #[serde(
        rename = "reinstallWith",
        default,
        skip_serializing_if = "BTreeSet::is_empty"
    )]
    pub reinstall_with: BTreeSet<ConnectionKey>,
    /// Variables such as `CARGO_HOME`. Each is set to a directory that `startup` can fill, and that
    /// nodes get with the workspace.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub caches: BTreeSet<Variable>,
    /// Containers that run beside the nodes, which reach them on `localhost`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub services: BTreeMap<Name, Service>,
    /// The default allows the hosts that the hooks reached on the repository's default branch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
}

/// A container that runs beside a run's nodes, such as a database.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Service {
    pub image: ImageName,
    /// The TCP port on which the service listens. The service is ready when that port is open.
    pub port: NonZeroU16,
    /// The service's environment variables. They are not secret.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<Variable, Argument>,
    /// The program and arguments that replace the image's `CMD`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<NonEmpty<Argument>>,
}

/// Why the members of an environment do not fit together. The key at fault is quoted first.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum EnvironmentError {
    #[error("`{1}` gives an image, and so does `{0}`; keep one of them")]
    TwoImages(&'static str, &'static str),
    #[error("`services` has {0} entries; the limit is {MAX_SERVICES}")]
    TooManyServices(usize),
    #[error("`{1}` has the same port as `{0}`; all services share `localhost`, so change one")]
    SharedPort(Name, Name),
    #[error("`{0}` is under both `caches` and `variables`; keep one of them")]
    CacheHasValue(Variable),
    #[error("`network` has {0} hosts; the limit is {MAX_HOSTS}")]
    TooManyHosts(usize),
    #[error("`reinstallWith` names `{0}`, which is not a key of the environment's `connections`")]
    UnknownConnection(ConnectionKey),
}

impl Environment {
    pub fn check(&self) -> Result<(), EnvironmentError> {
        if let [first, second, ..] = self.image_keys()[..] {
            return Err(EnvironmentError::TwoImages(first, second));
        }
        if self.services.len() > MAX_SERVICES {
            return Err(EnvironmentError::TooManyServices(self.services.len()));
        }
        let mut ports = BTreeMap::new();
        for (name, service) in &self.services {
            if let Some(other) = ports.insert(service.port, name) {
                return Err(EnvironmentError::SharedPort(other.clone(), name.clone()));
            }
        }
        let host_count = self.network.as_ref().map_or(0, |list| list.hosts().len());
        if host_count > MAX_HOSTS {
            return Err(EnvironmentError::TooManyHosts(host_count));
        }
        let is_declared = |wanted| self.connections.variables().any(|(key, _)| key == wanted);
        if let Some(key) = self.reinstall_with.iter().find(|key| !is_declared(*key)) {
            return Err(EnvironmentError::UnknownConnection(key.clone()));
        }
        let mut caches = self.caches.iter();
        match caches.find(|name| self.variables.contains_key(*name)) {
            Some(name) => Err(EnvironmentError::CacheHasValue(name.clone())),
            None => Ok(()),
        }
    }

    /// Returns the keys that give the run's image. A valid environment has at most one.
    pub fn image_keys(&self) -> Vec<&'static str> {
        keys_in_use(&[
            ("image", self.image.is_some()),
            ("dockerfile", self.dockerfile.is_some()),
            ("devcontainer", self.devcontainer.is_some()),
        ])
    }

    /// Returns the keys in use that `only_variables` leaves out.
    pub fn keys_beyond_variables(&self) -> Vec<&'static str> {
        let others = keys_in_use(&[
            ("setup", self.setup.is_some()),
            ("startup", self.startup.is_some()),
            ("caches", !self.caches.is_empty()),
            ("services", !self.services.is_empty()),
            ("network", self.network.is_some()),
        ]);
        [self.image_keys(), others].concat()
    }

    /// Returns the part that applies to a run on the user's own machine, with no containers.
    pub fn only_variables(&self) -> Self {
        Self {
            variables: self.variables.clone(),
            ..Self::default()
        }
    }

    /// Returns the images that the environment itself names.
    pub fn named_images(&self) -> impl Iterator<Item = &ImageName> {
        let of_services = self.services.values().map(|service| &service.image);
        self.image.iter().chain(of_services)
    }
}

fn keys_in_use(keys: &[(&'static str, bool)]) -> Vec<&'static str> {
    let in_use = keys.iter().filter(|(_, is_in_use)| *is_in_use);
    in_use.map(|(key, _)| *key).collect()
}

impl RepositoryPath {
    /// Returns the path as Git writes it, with no `.` and no empty parts.
    pub fn normalized(&self) -> String {
        let parts = self.as_str().split('/');
        Vec::from_iter(parts.filter(|part| !["", "."].contains(part))).join("/")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn check(value: Value) -> Result<(), String> {
        let environment: Environment =
            serde_json::from_value(value).map_err(|error| error.to_string())?;
        environment.check().map_err(|error| error.to_string())
    }

    #[test]
    fn members_that_conflict_or_leave_the_repository_are_refused() {
        let service = json!({"image": "redis", "port": 6379});
        for (value, expected) in [
            (json!({"image": "a", "dockerfile": "D"}), "so does `image`"),
            (json!({"dockerfile": "a/../../D"}), "inside the repository"),
            (json!({"devcontainer": "/etc/x"}), "inside the repository"),
            (
                json!({"services": {"a": service, "b": service}}),
                "same port",
            ),
            (
                json!({"services": {"a": {"image": "a", "port": 0}}}),
                "nonzero",
            ),
            (json!({"caches": ["A"], "variables": {"A": "1"}}), "both"),
            (json!({"reinstallWith": ["npm"]}), "not a key"),
            (json!({"network": ["https://a.b"]}), "no scheme or path"),
        ] {
            let error = check(value).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
        assert_eq!(check(json!({"dockerfile": "./ci/Dockerfile"})), Ok(()));
    }

    #[test]
    fn unused_members_stay_out_of_the_json_that_a_receipts_digest_covers() {
        let expected = json!({"variables": {}, "connections": {}});
        assert_eq!(json!(Environment::default()), expected);
    }
}
