//! Docker's implementation of `Containers`.

use std::net::IpAddr;

use async_trait::async_trait;
use tracing::instrument;
use zeroshot_error::Result;
use zeroshot_protocol::environment::Service;
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::image::ImageName;
use zeroshot_protocol::text::Name;

use super::DockerSandbox;
use crate::job::Job;
use crate::{Build, BuildProgress, Containers, Image};

#[async_trait]
impl Containers for DockerSandbox {
    async fn host_address(&self) -> Result<Option<IpAddr>> {
        self.bridge_gateway().await
    }

    async fn disk_usage(&self, run: &RunId) -> Result<u64> {
        self.measure_containers(run).await
    }

    #[instrument(name = "docker_image", level = "debug", skip_all)]
    async fn run_image(&self, run: &RunId, progress: &dyn BuildProgress) -> Result<Image> {
        self.ensure_run_image(run, progress).await
    }

    #[instrument(name = "docker_pull", level = "debug", skip_all)]
    async fn pull_image(&self, name: &ImageName, progress: &dyn BuildProgress) -> Result<Image> {
        self.ensure_named_image(name, progress).await
    }

    async fn find_built_image(&self, run: &RunId, cache_key: &str) -> Result<Option<Image>> {
        let name = self.built_image_name(cache_key);
        self.record_use(&name, run).await?;
        self.find_image(&name).await
    }

    #[instrument(name = "docker_build", level = "debug", skip_all)]
    async fn build_image(&self, build: Build<'_>, progress: &dyn BuildProgress) -> Result<Image> {
        let name = self.built_image_name(build.cache_key);
        self.record_use(&name, build.run).await?;
        self.build_for_run(&name, &build, progress).await?;
        self.existing_image(&name).await
    }

    async fn missing_programs(&self, run: &RunId, image: &str) -> Result<Vec<String>> {
        self.list_missing(run, image).await
    }

    #[instrument(name = "docker_bundle", level = "debug", skip_all)]
    async fn prepare_bundle(
        &self,
        run: &RunId,
        image: &str,
        progress: &dyn BuildProgress,
    ) -> Result<String> {
        self.ensure_bundle(run, image, progress).await
    }

    async fn start_service(&self, startup: &Job, name: &Name, service: &Service) -> Result<()> {
        self.create_service(startup, name, service).await
    }

    async fn is_service_running(&self, startup: &Job, name: &Name) -> Result<bool> {
        let container = self.service_container(startup, name);
        let state = self.container_state(&container).await?;
        Ok(state.is_some_and(|state| state.running == Some(true)))
    }

    async fn wait_for_service(&self, startup: &Job, name: &Name) -> Result<()> {
        self.wait_for_container(&self.service_container(startup, name))
            .await
    }

    async fn service_output(&self, startup: &Job, name: &Name) -> Result<String> {
        self.last_output(&self.service_container(startup, name), true)
            .await
    }
}
