//! Finds, pulls and names the images that runs use, and saves what `setup` adds to one.

use std::time::Duration;

use bollard::models::{ContainerConfig, ImageInspect};
use bollard::query_parameters::{
    CommitContainerOptionsBuilder, CreateImageOptionsBuilder, InspectImageOptions,
    RemoveImageOptions,
};
use futures_util::StreamExt;
use sha2::{Digest, Sha256};
use zeroshot_error::{Context, Error, Result, ensure};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::image::ImageName;

use super::engine::{classify, none_if_missing};
use super::{DockerSandbox, RUN_LABEL};
use crate::job::Job;
use crate::{BuildProgress, Image};

const DOCKERFILE: &str = include_str!("../../../../deploy/run.Dockerfile");
const PUBLIC_BASE: &str = "debian:bookworm-slim";
/// The image that `deploy/base-image.sh` creates.
const LOCAL_BASE: &str = "zeroshot-base";
pub const RUN_IMAGES: &str = "zeroshot-run";
const SETUP_IMAGES: &str = "zeroshot-setup";
const BUILT_IMAGES: &str = "zeroshot-build";
/// Saving a large image takes minutes, and the engine sends nothing meanwhile.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(1800);

impl DockerSandbox {
    /// Returns the name of the default run image, and the image that it is built on.
    pub(super) async fn default_image(&self) -> Result<(String, &str)> {
        let base = match &self.settings.image_base {
            Some(base) => base,
            None if self.image_id(LOCAL_BASE).await?.is_some() => LOCAL_BASE,
            None => PUBLIC_BASE,
        };
        let cache_key = short_digest(&format!("{base}\n{DOCKERFILE}"));
        Ok((format!("{RUN_IMAGES}:{cache_key}"), base))
    }

    /// Returns the name of the image for runs that name none.
    pub(super) async fn run_image_name(&self) -> Result<String> {
        match &self.settings.image {
            Some(image) => Ok(image.clone()),
            None => Ok(self.default_image().await?.0),
        }
    }

    /// Returns the image for runs that name none.
    pub(super) async fn ensure_run_image(
        &self,
        run: &RunId,
        progress: &dyn BuildProgress,
    ) -> Result<Image> {
        let Some(name) = &self.settings.image else {
            return self.ensure_default_image(run, progress).await;
        };
        let pulled = self.ensure_pulled(name, progress).await.with_context(|| {
            format!("cannot pull {name}; pull or build it on the target, or change `--image`")
        })?;
        Ok(to_image(pulled))
    }

    /// Returns the default run image, which is built if it is missing.
    pub(super) async fn ensure_default_image(
        &self,
        run: &RunId,
        progress: &dyn BuildProgress,
    ) -> Result<Image> {
        let (name, base) = self.default_image().await?;
        self.record_use(&name, run).await?;
        if self.image_id(&name).await?.is_none() {
            progress.report(&missing_message(&name)).await;
            let _guard = self.creation_lock.lock().await;
            if self.image_id(&name).await?.is_none() {
                let built = self.build_own(&name, DOCKERFILE, base, progress).await;
                built.with_context(|| {
                    format!(
                        "cannot build the run image on {base}. With no image registry in reach, \
                         run `deploy/base-image.sh` on the target and submit again"
                    )
                })?;
            }
        }
        let image = self.existing_image(&name).await?;
        let missing = vec!["pi".into()];
        self.missing_programs
            .lock()
            .insert(image.id.clone(), missing);
        Ok(image)
    }

    /// Returns an image that a run's environment names.
    pub(super) async fn ensure_named_image(
        &self,
        name: &ImageName,
        progress: &dyn BuildProgress,
    ) -> Result<Image> {
        // Docker takes a bare name for the start of an image's id too, but not one with a tag.
        let tagged = name.with_tag();
        ensure!(
            !tagged.starts_with("sha256:"),
            "{name} is an image's id; give its name instead"
        );
        let pulled = self.ensure_pulled(&tagged, progress).await.with_context(|| {
            format!(
                "cannot pull {name}; check its name, or `docker pull` it where the run executes if \
                 it needs a login"
            )
        })?;
        let labels = pulled
            .config
            .as_ref()
            .and_then(|config| config.labels.as_ref());
        ensure!(
            !labels.is_some_and(|labels| labels.contains_key(RUN_LABEL)),
            "{name} was made for another run; name the image that it was made from"
        );
        Ok(to_image(pulled))
    }

    async fn ensure_pulled(
        &self,
        name: &str,
        progress: &dyn BuildProgress,
    ) -> Result<ImageInspect> {
        if let Some(found) = self.inspect_image(name).await? {
            return Ok(found);
        }
        progress.report(&missing_message(name)).await;
        self.pull(name).await?;
        let pulled = self.inspect_image(name).await?;
        pulled.context("the image has vanished")
    }

    async fn inspect_image(&self, name: &str) -> Result<Option<ImageInspect>> {
        let options = None::<InspectImageOptions>;
        none_if_missing(self.client().await?.inspect_image(name, options).await)
    }

    pub(super) async fn find_image(&self, name: &str) -> Result<Option<Image>> {
        Ok(self.inspect_image(name).await?.map(to_image))
    }

    pub(super) async fn existing_image(&self, name: &str) -> Result<Image> {
        let found = self.find_image(name).await?;
        found.with_context(|| format!("the image {name} has vanished"))
    }

    pub(super) async fn image_id(&self, name: &str) -> Result<Option<String>> {
        Ok(self.find_image(name).await?.map(|image| image.id))
    }

    /// Returns the name for the result of a `setup` hook. Runs with the same key share the image.
    pub(super) fn setup_image_name(&self, run: &RunId, cache_key: Option<&str>) -> String {
        let suffix = cache_key.map_or(run.to_string(), digest);
        format!("{SETUP_IMAGES}:{}-{suffix}", self.settings.cache_id)
    }

    pub(super) fn built_image_name(&self, cache_key: &str) -> String {
        format!(
            "{BUILT_IMAGES}:{}-{}",
            self.settings.cache_id,
            digest(cache_key)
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
        let name = name
            .parse::<ImageName>()
            .map_err(Error::permanent)?
            .with_tag();
        let options = CreateImageOptionsBuilder::new().from_image(&name).build();
        let mut steps = self.client().await?.create_image(Some(options), None, None);
        while let Some(step) = steps.next().await {
            step.map_err(classify)?;
        }
        Ok(())
    }
}

fn to_image(inspected: ImageInspect) -> Image {
    let config = inspected.config.unwrap_or_default();
    let variables = config
        .env
        .iter()
        .flatten()
        .filter_map(|line| line.split_once('='));
    Image {
        id: inspected.id.unwrap_or_default(),
        triggers: config.on_build.unwrap_or_default(),
        variables: variables
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
    }
}

pub fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

pub fn short_digest(text: &str) -> String {
    digest(text)[..12].into()
}

fn missing_message(name: &str) -> String {
    format!("The image {name} is missing. Making it can take minutes.")
}
