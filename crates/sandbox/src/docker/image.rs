//! Pulls or builds the image that runs start from, and saves what `setup` adds to it.

use std::collections::HashMap;
use std::time::Duration;

use bollard::models::ContainerConfig;
use bollard::query_parameters::{
    BuildImageOptionsBuilder, CommitContainerOptionsBuilder, CreateImageOptionsBuilder,
    InspectImageOptions, RemoveImageOptions,
};
use futures_util::StreamExt;
use sha2::{Digest, Sha256};
use zeroshot_error::{Context, Result};
use zeroshot_protocol::ids::RunId;

use super::DockerSandbox;
use super::engine::{classify, none_if_missing};

use crate::BuildProgress;
use crate::job::Job;

const DOCKERFILE: &str = include_str!("../../../../deploy/run.Dockerfile");
const PUBLIC_BASE: &str = "debian:bookworm-slim";
/// The image that `deploy/base-image.sh` creates.
const LOCAL_BASE: &str = "zeroshot-base";
pub const RUN_IMAGES: &str = "zeroshot-run";
const SETUP_IMAGES: &str = "zeroshot-setup";
/// Docker predefines these build arguments, and keeps them out of an image's history. Only its CLI
/// fills them in.
const PROXY_ARGUMENTS: [&str; 8] = [
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
];
/// Saving a large image takes minutes, and the engine sends nothing meanwhile.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(1800);

impl DockerSandbox {
    /// Returns the name of the image that runs start from, and its base if it is built here.
    pub(super) async fn run_image(&self) -> Result<(String, Option<&str>)> {
        let base = match (&self.settings.image, &self.settings.image_base) {
            (Some(image), _) => return Ok((image.clone(), None)),
            (None, Some(base)) => base,
            (None, None) if self.image_id(LOCAL_BASE).await?.is_some() => LOCAL_BASE,
            (None, None) => PUBLIC_BASE,
        };
        let cache_key = hex::encode(&Sha256::digest(format!("{base}\n{DOCKERFILE}"))[..6]);
        Ok((format!("{RUN_IMAGES}:{cache_key}"), Some(base)))
    }

    /// Returns the id of the image that runs start from, which is pulled or built if it is missing.
    pub(super) async fn ensure_image(
        &self,
        run: &RunId,
        progress: &dyn BuildProgress,
    ) -> Result<String> {
        let (name, base) = self.run_image().await?;
        if base.is_some() {
            self.record_use(&name, run).await?;
        }
        if let Some(id) = self.image_id(&name).await? {
            return Ok(id);
        }
        progress
            .report(&format!(
                "The image {name} is missing. Making it can take minutes."
            ))
            .await;
        let _guard = self.creation_lock.lock().await;
        match (self.image_id(&name).await?, base) {
            (Some(id), _) => return Ok(id),
            (None, None) => self.pull(&name).await.with_context(|| {
                format!("cannot pull {name}; pull or build it on the target, or change `--image`")
            })?,
            (None, Some(base)) => self.build(&name, base, progress).await.with_context(|| {
                format!(
                    "cannot build the run image on {base}. With no image registry in reach, run \
                     `deploy/base-image.sh` on the target and submit again"
                )
            })?,
        }
        self.image_id(&name)
            .await?
            .with_context(|| format!("the image {name} has vanished"))
    }

    pub(super) async fn image_id(&self, name: &str) -> Result<Option<String>> {
        let options = None::<InspectImageOptions>;
        Ok(
            none_if_missing(self.client().await?.inspect_image(name, options).await)?
                .and_then(|image| image.id),
        )
    }

    /// Returns the name for the result of a `setup` hook. Runs with the same key share the image.
    pub(super) fn setup_image_name(&self, run: &RunId, cache_key: Option<&str>) -> String {
        let cache_key = cache_key.map(|cache_key| hex::encode(Sha256::digest(cache_key)));
        format!(
            "{SETUP_IMAGES}:{}-{}",
            self.settings.server_id,
            cache_key.as_deref().unwrap_or(run.as_str())
        )
    }

    /// Saves an ended job's container as the image `name`, and returns its id.
    pub(super) async fn commit(&self, job: &Job, name: &str) -> Result<String> {
        let container = self.container_name(&job.run, &job.name);
        let options = CommitContainerOptionsBuilder::new()
            .container(&container)
            .repo(name)
            .build();

        let client = self.client().await?.clone().with_timeout(COMMIT_TIMEOUT);
        let committed = client
            .commit_container(options, ContainerConfig::default())
            .await;
        Ok(committed
            .map_err(classify)
            .context("cannot save the result of `setup`")?
            .id)
    }

    pub(super) async fn remove_image(&self, name: &str) -> Result<()> {
        let options = None::<RemoveImageOptions>;
        none_if_missing(self.client().await?.remove_image(name, options, None).await).map(drop)
    }

    async fn pull(&self, name: &str) -> Result<()> {
        // Without a tag, the engine would pull every tag there is.
        let has_tag = name
            .rsplit('/')
            .next()
            .is_some_and(|last| last.contains([':', '@']));
        let name = if has_tag {
            name.to_owned()
        } else {
            format!("{name}:latest")
        };
        let options = CreateImageOptionsBuilder::new().from_image(&name).build();
        let mut steps = self.client().await?.create_image(Some(options), None, None);
        while let Some(step) = steps.next().await {
            step.map_err(classify)?;
        }
        Ok(())
    }

    async fn build(&self, name: &str, base: &str, progress: &dyn BuildProgress) -> Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(DOCKERFILE.len() as u64);
        header.set_mode(0o644);
        let mut context = tar::Builder::new(Vec::new());
        context.append_data(&mut header, "Dockerfile", DOCKERFILE.as_bytes())?;
        let context = bollard::body_full(context.into_inner()?.into());
        let mut arguments = HashMap::from([("BASE", base.to_owned())]);
        arguments.extend(
            PROXY_ARGUMENTS
                .into_iter()
                .filter_map(|name| Some((name, std::env::var(name).ok()?))),
        );
        let options = BuildImageOptionsBuilder::new()
            .t(name)
            .buildargs(&arguments)
            .forcerm(true);
        let mut steps = self
            .client()
            .await?
            .build_image(options.build(), None, Some(context));
        while let Some(step) = steps.next().await {
            progress
                .report(&step.map_err(classify)?.stream.unwrap_or_default())
                .await;
        }
        Ok(())
    }
}
