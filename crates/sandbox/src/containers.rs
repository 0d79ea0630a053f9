//! What a sandbox with containers can do beyond running jobs: use a run's own image, and run
//! services.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use async_trait::async_trait;
use zeroshot_error::Result;
use zeroshot_protocol::environment::Service;
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::image::ImageName;
use zeroshot_protocol::plan::Size;
use zeroshot_protocol::text::Name;

use crate::BuildProgress;
use crate::job::Job;

#[async_trait]
pub trait Containers: Send + Sync {
    /// Returns the address at which the server reaches the machine that runs the containers.
    async fn host_address(&self) -> Result<Option<IpAddr>>;

    /// Returns how many bytes a run's containers have written outside the run's own directory.
    async fn disk_usage(&self, run: &RunId) -> Result<u64>;

    /// Returns the image for a run that names none, which is pulled or built if it is missing.
    async fn run_image(&self, run: &RunId, progress: &dyn BuildProgress) -> Result<Image>;

    /// Returns an image, which is pulled if it is missing. It refuses an image that was made for a
    /// run, since that may hold another team's files or secrets.
    async fn pull_image(&self, name: &ImageName, progress: &dyn BuildProgress) -> Result<Image>;

    /// Returns the image that `build_image` made for the same `cache_key`, if it still exists.
    async fn find_built_image(&self, run: &RunId, cache_key: &str) -> Result<Option<Image>>;

    async fn build_image(&self, build: Build<'_>, progress: &dyn BuildProgress) -> Result<Image>;

    /// Returns those of Git, Bash and the agent CLIs that are not on the image's `PATH`. Fails if
    /// no job could run in the image.
    async fn missing_programs(&self, run: &RunId, image: &str) -> Result<Vec<String>>;

    /// Returns the value for `Job::bundle`, with which a job gets those programs in any image.
    async fn prepare_bundle(
        &self,
        run: &RunId,
        image: &str,
        progress: &dyn BuildProgress,
    ) -> Result<String>;

    /// Starts a service in the network of a running `startup` job. It is removed with that job.
    async fn start_service(&self, startup: &Job, name: &Name, service: &Service) -> Result<()>;

    async fn is_service_running(&self, startup: &Job, name: &Name) -> Result<bool>;

    /// Waits until the service has ended.
    async fn wait_for_service(&self, startup: &Job, name: &Name) -> Result<()>;

    /// Returns the last lines that the service has written.
    async fn service_output(&self, startup: &Job, name: &Name) -> Result<String>;
}

pub struct Image {
    pub id: String,
    /// The environment variables that the image sets.
    pub variables: BTreeMap<String, String>,
    /// The image's `ONBUILD` instructions.
    pub triggers: Vec<String>,
}

/// A request to build an image from a Dockerfile.
pub struct Build<'a> {
    pub run: &'a RunId,
    pub dockerfile: &'a str,
    /// The directory whose files the Dockerfile may copy, if it copies any.
    pub context: Option<&'a Path>,
    pub arguments: &'a BTreeMap<String, String>,
    /// The stage to build, if that is not the last one.
    pub target: Option<&'a str>,
    /// Covers all of the above, and names the image.
    pub cache_key: &'a str,
    /// Docker reuses earlier layers only if it has built an image with the same value before.
    pub layer_scope: &'a str,
    pub size: Size,
    /// One of the images that the Dockerfile builds on. Without any, the build has no network.
    pub base_image: Option<&'a str>,
    /// The directory of the socket that is the build's only way out.
    pub proxy_directory: &'a Path,
}
