//! Measures what a run's containers have written to Docker's own disk.

use std::path::PathBuf;

use bollard::models::{ContainerInspectResponse, ContainerSummary};
use bollard::query_parameters::InspectContainerOptionsBuilder;
use zeroshot_error::Result;
use zeroshot_host::directories;
use zeroshot_protocol::ids::RunId;

use super::engine::none_if_missing;
use super::{DockerSandbox, bundle};

impl DockerSandbox {
    /// Adds up the containers' writable layers, and their volumes if this process can read those.
    pub(super) async fn measure_containers(&self, run: &RunId) -> Result<u64> {
        let mut bytes = 0;
        for ContainerSummary { id, .. } in self.list_containers(Some(run)).await? {
            let id = id.unwrap_or_default();
            let Some(container) = self.inspect(&id, false).await? else {
                continue;
            };
            let mut paths = volumes_of(&container);
            match writable_layer(&container).filter(|layer| layer.read_dir().is_ok()) {
                Some(layer) => paths.push(layer),
                // Some storage drivers compare the whole image for this, which takes seconds.
                None => {
                    let measured = self.inspect(&id, true).await?;
                    let size = measured.and_then(|container| container.size_rw);
                    bytes += size.unwrap_or_default().max(0).cast_unsigned();
                }
            }
            bytes += directories::disk_usage(paths).await?;
        }
        Ok(bytes)
    }

    async fn inspect(&self, id: &str, with_size: bool) -> Result<Option<ContainerInspectResponse>> {
        let options = InspectContainerOptionsBuilder::new()
            .size(with_size)
            .build();
        none_if_missing(
            self.client()
                .await?
                .inspect_container(id, Some(options))
                .await,
        )
    }
}

fn writable_layer(container: &ContainerInspectResponse) -> Option<PathBuf> {
    Some(
        container
            .graph_driver
            .as_ref()?
            .data
            .get("UpperDir")?
            .into(),
    )
}

fn volumes_of(container: &ContainerInspectResponse) -> Vec<PathBuf> {
    let mounts = container.mounts.iter().flatten();
    let own = mounts.filter(|mount| {
        let name = mount.name.as_ref();
        name.is_some_and(|name| !name.starts_with(bundle::NAME_PREFIX))
    });
    own.filter_map(|mount| Some(mount.source.as_ref()?.into()))
        .collect()
}
