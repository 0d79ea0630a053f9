//! Runs a service's container in the network of a `startup` job, which the nodes join too.

use bollard::models::{ContainerCreateBody, HostConfig};
use futures_util::future::try_join_all;
use zeroshot_error::Result;
use zeroshot_protocol::environment::Service;
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::text::Name;

use super::DockerSandbox;
use super::container::{limits, no_health_check};
use super::network::hosts_mount;
use super::network_variables::proxy_variables;
use super::one_shot::short_log;
use crate::job::Job;

/// The label that names the `startup` job to which a service belongs.
const OWNER_LABEL: &str = "zeroshot.owner";
/// Docker's default of 64 MiB is too little for Postgres's parallel queries and for browsers.
const SHARED_MEMORY_BYTES: i64 = 1 << 30;

impl DockerSandbox {
    pub(super) fn service_container(&self, startup: &Job, name: &Name) -> String {
        self.container_name(&startup.run, &format!("{}.{name}", startup.name))
    }

    /// A service runs as its image says, since many start as root and then change their user.
    pub(super) async fn create_service(
        &self,
        startup: &Job,
        name: &Name,
        service: &Service,
    ) -> Result<()> {
        let mut labels = self.labels(&startup.run);
        labels.insert(OWNER_LABEL.into(), startup.name.clone());
        // A service reaches out through the forwarder of the `startup` job.
        let proxies = proxy_variables(startup.forwarder_address, &startup.host_names);
        let proxies = proxies.iter().map(|(name, value)| (*name, value.as_str()));
        let own = service.variables.iter();
        let variables = proxies.chain(own.map(|(name, value)| (name.as_str(), value.as_str())));
        let hosts = hosts_mount(&startup.directory, self.host_paths().await?, false);
        let command = service.command.as_ref();
        let config = ContainerCreateBody {
            image: Some(service.image.with_tag()),
            cmd: command.map(|command| command.iter().map(ToString::to_string).collect()),
            env: Some(Vec::from_iter(
                variables.map(|(name, value)| format!("{name}={value}")),
            )),
            labels: Some(labels),
            healthcheck: Some(no_health_check()),
            host_config: Some(HostConfig {
                mounts: Some(vec![hosts]),
                network_mode: Some(self.network_of(&startup.run, &startup.name)),
                cap_drop: Some(vec!["NET_RAW".into(), "MKNOD".into()]),
                shm_size: Some(SHARED_MEMORY_BYTES),
                log_config: Some(short_log()),
                ..limits(startup.size)
            }),
            ..Default::default()
        };
        let container = self.service_container(startup, name);
        self.create_container(&container, config).await?;
        self.start_container(&container).await
    }

    pub(super) async fn remove_services(&self, run: &RunId, startup: &str) -> Result<()> {
        let containers = self.list_containers(Some(run)).await?;
        let owned = containers.iter().filter(|container| {
            let labels = container.labels.as_ref();
            labels
                .and_then(|labels| labels.get(OWNER_LABEL))
                .is_some_and(|owner| owner == startup)
        });
        let ids = owned.filter_map(|container| container.id.as_deref());
        try_join_all(ids.map(|id| self.remove_container(id))).await?;
        Ok(())
    }
}
