//! The images of runs: the operator's or the default one, and what `setup` makes of it.

use std::collections::HashMap;

use anyhow::Context;
use bollard::models::ContainerConfig;
use bollard::query_parameters::{
    BuildImageOptionsBuilder, CommitContainerOptionsBuilder, CreateImageOptionsBuilder,
    InspectImageOptions, RemoveImageOptions,
};
use futures_util::StreamExt;
use sha2::{Digest, Sha256};
use zeroshot_protocol::ids::RunId;

use super::{Docker, explain, found};

use crate::BuildProgress;
use crate::job::Job;

const DOCKERFILE: &str = include_str!("../../../../deploy/run.Dockerfile");
const PUBLIC_BASE: &str = "debian:bookworm-slim";
/// What `deploy/base-image.sh` makes.
const LOCAL_BASE: &str = "zeroshot-base";
pub const RUN_IMAGES: &str = "zeroshot-run";
const SETUP_IMAGES: &str = "zeroshot-setup";

impl Docker {
    /// The name of the image that runs start from, and its base if it is ours to build.
    pub(super) async fn run_image(&self) -> anyhow::Result<(String, Option<&str>)> {
        let base = match (&self.settings.image, &self.settings.image_base) {
            (Some(image), _) => return Ok((image.clone(), None)),
            (None, Some(base)) => base,
            (None, None) if self.image_id(LOCAL_BASE).await?.is_some() => LOCAL_BASE,
            (None, None) => PUBLIC_BASE,
        };
        let recipe = hex::encode(&Sha256::digest(format!("{base}\n{DOCKERFILE}"))[..6]);
        Ok((format!("{RUN_IMAGES}:{recipe}"), Some(base)))
    }

    /// The id of the image that runs start from, which is fetched or built if it is missing.
    pub async fn ensure_image(
        &self,
        run: &RunId,
        progress: &dyn BuildProgress,
    ) -> anyhow::Result<String> {
        let (name, base) = self.run_image().await?;
        if base.is_some() {
            self.note_use(&name, run).await?;
        }
        if let Some(id) = self.image_id(&name).await? {
            return Ok(id);
        }
        progress
            .report(&format!(
                "The image {name} is missing. Making it can take minutes."
            ))
            .await;
        let _making = self.making.lock().await;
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

    pub async fn image_id(&self, name: &str) -> anyhow::Result<Option<String>> {
        let options = None::<InspectImageOptions>;
        Ok(
            found(self.client().await?.inspect_image(name, options).await)?
                .and_then(|image| image.id),
        )
    }

    /// The name for what a `setup` hook makes. This server's runs with one `recipe` share it; an
    /// image with none is private to its run, and goes with it.
    pub fn setup_image(&self, run: &RunId, recipe: Option<&str>) -> String {
        let recipe = recipe.map(|recipe| hex::encode(Sha256::digest(recipe)));
        format!(
            "{SETUP_IMAGES}:{}-{}",
            self.settings.server_id,
            recipe.as_deref().unwrap_or(run.as_str())
        )
    }

    /// Saves an ended job's container as the image `name`, and returns its id.
    pub async fn commit(&self, job: &Job, name: &str) -> anyhow::Result<String> {
        let container = self.name(&job.run, &job.name);
        let options = CommitContainerOptionsBuilder::new()
            .container(&container)
            .repo(name)
            .build();
        // A large image takes minutes, and the engine is silent meanwhile.
        let client = self
            .client()
            .await?
            .clone()
            .with_timeout(std::time::Duration::from_secs(1800));
        let committed = client
            .commit_container(options, ContainerConfig::default())
            .await;
        Ok(committed
            .map_err(explain)
            .context("cannot save the result of `setup`")?
            .id)
    }

    pub(super) async fn remove_private_image(&self, run: &RunId) -> anyhow::Result<()> {
        self.remove_image(&self.setup_image(run, None)).await
    }

    pub(super) async fn remove_image(&self, name: &str) -> anyhow::Result<()> {
        let options = None::<RemoveImageOptions>;
        found(self.client().await?.remove_image(name, options, None).await).map(drop)
    }

    async fn pull(&self, name: &str) -> anyhow::Result<()> {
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
            step.map_err(explain)?;
        }
        Ok(())
    }

    async fn build(
        &self,
        name: &str,
        base: &str,
        progress: &dyn BuildProgress,
    ) -> anyhow::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(DOCKERFILE.len() as u64);
        header.set_mode(0o644);
        let mut context = tar::Builder::new(Vec::new());
        context.append_data(&mut header, "Dockerfile", DOCKERFILE.as_bytes())?;
        let context = bollard::body_full(context.into_inner()?.into());
        let arguments = HashMap::from([("BASE", base)]);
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
                .report(&step.map_err(explain)?.stream.unwrap_or_default())
                .await;
        }
        Ok(())
    }
}
