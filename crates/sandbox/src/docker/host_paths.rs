//! Translates the server's paths into those of the Docker engine's host.
//!
//! A server in a container starts its runs' containers beside itself, so the paths that it mounts
//! into them must be the host's.

use std::path::{Path, PathBuf};

use super::engine::none_if_missing;
use super::{DockerSandbox, user_mapping};
use zeroshot_error::{Result, ensure};

/// The server's own mounts: where it sees each, and where that is on the host.
#[derive(Default)]
pub struct HostPaths(Vec<(PathBuf, PathBuf)>);

impl HostPaths {
    pub fn of(&self, path: &Path) -> PathBuf {
        self.find(path).unwrap_or_else(|| path.into())
    }

    fn find(&self, path: &Path) -> Option<PathBuf> {
        let covering = self.0.iter().filter(|(inside, _)| path.starts_with(inside));
        let (inside, outside) = covering.max_by_key(|(inside, _)| inside.as_os_str().len())?;
        Some(outside.join(path.strip_prefix(inside).ok()?))
    }
}

impl DockerSandbox {
    /// Fails if containers could not use the files that are mounted into them.
    pub(super) async fn host_paths(&self) -> Result<&HostPaths> {
        self.host_paths
            .get_or_try_init(|| self.find_host_paths())
            .await
    }

    async fn find_host_paths(&self) -> Result<HostPaths> {
        let mounts = zeroshot_host::platform::mounts()?;
        let mounts = String::from_utf8_lossy(&mounts);
        let own = match container_id(&mounts) {
            Some(id) => none_if_missing(self.client().await?.inspect_container(id, None).await)?,
            None => None,
        };
        user_mapping::check(self.client().await?, own.as_ref()).await?;
        // An engine that does not know this container runs inside it, and sees the same paths.
        let Some(own) = own else {
            return Ok(HostPaths::default());
        };
        let mounts = own.mounts.into_iter().flatten().filter_map(|mount| {
            Some((
                mount.destination?.into(),
                mount.source.filter(|source| !source.is_empty())?.into(),
            ))
        });
        let paths = HostPaths(mounts.collect());
        let storage = &self.settings.storage;
        ensure!(
            paths.find(storage).is_some(),
            "{} is inside this server's container, where runs' containers cannot reach it; mount a \
             volume there",
            storage.display()
        );
        Ok(paths)
    }
}

/// Finds the id of the server's own container. Docker mounts `/etc/hostname` from a directory
/// that is named after the container.
fn container_id(mounts: &str) -> Option<&str> {
    let source = mounts.lines().find_map(|line| {
        let mut fields = line.split(' ').skip(3);
        fields
            .next()
            .filter(|_| fields.next() == Some("/etc/hostname"))
    })?;
    source
        .split('/')
        .rfind(|part| part.len() == 64 && part.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
