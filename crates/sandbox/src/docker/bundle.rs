//! The bundle: a volume with Git, Bash and the agent CLIs, for the images that lack them.
//!
//! All servers on an engine share the volume. It is filled once, from the default run image.

use std::time::Duration;

use bollard::models::{Mount, MountType, MountVolumeOptions};
use bollard::query_parameters::RemoveVolumeOptions;
use zeroshot_error::{Context, Result};
use zeroshot_protocol::ids::RunId;

use super::DockerSandbox;
use super::engine::none_if_missing;
use super::image::short_digest;
use super::one_shot::OneShot;
use crate::BuildProgress;

pub const PATH: &str = "/zeroshot/bundle";
pub const NAME_PREFIX: &str = "zeroshot-bundle-";
const FILL_SCRIPT: &str = include_str!("fill_bundle.sh");
const FILL_TIMEOUT: Duration = Duration::from_secs(600);
const LIST_MISSING: &str = "for program in bash git git-lfs claude codex copilot pi; do
    command -v $program >/dev/null || echo $program
done";
const MAX_CACHED_IMAGES: usize = 256;

pub fn mount(name: &str, is_writable: bool) -> Mount {
    Mount {
        typ: Some(MountType::VOLUME),
        source: Some(name.into()),
        target: Some(PATH.into()),
        read_only: Some(!is_writable),
        // Docker would otherwise fill an empty volume from whichever image mounts it first.
        volume_options: Some(MountVolumeOptions {
            no_copy: Some(true),
            ..Default::default()
        }),
        ..Default::default()
    }
}

impl DockerSandbox {
    pub(super) async fn list_missing(&self, run: &RunId, image: &str) -> Result<Vec<String>> {
        if let Some(known) = self.missing_programs.lock().get(image) {
            return Ok(known.clone());
        }
        let request = OneShot {
            run: Some(run),
            ..OneShot::new(image, &["/bin/sh", "-c", LIST_MISSING])
        };
        let listed = self.run_once(request).await.context(
            "`/bin/sh` does not run in the image; use one that has a shell, and is built for this \
             machine's processor",
        )?;
        let missing = Vec::from_iter(listed.lines().map(String::from));
        let mut known = self.missing_programs.lock();
        if known.len() == MAX_CACHED_IMAGES {
            known.clear();
        }
        known.insert(image.into(), missing.clone());
        Ok(missing)
    }

    pub(super) async fn bundle_name(&self) -> Result<String> {
        let (image, _) = self.default_image().await?;
        Ok(format!(
            "{NAME_PREFIX}{}",
            short_digest(&format!("{image}\n{FILL_SCRIPT}"))
        ))
    }

    /// Returns the bundle's name. `image` is any image that has a shell.
    pub(super) async fn ensure_bundle(
        &self,
        run: &RunId,
        image: &str,
        progress: &dyn BuildProgress,
    ) -> Result<String> {
        let name = self.bundle_name().await?;
        self.record_use(&name, run).await?;
        let mut checked = self.checked_bundle.lock().await;
        let created_at = self.creation_time(&name).await?;
        if created_at.is_some() && *checked == created_at {
            return Ok(name);
        }
        if created_at.is_none() || !self.is_complete(run, image, &name).await? {
            let source = self.ensure_default_image(run, progress).await?;
            progress
                .report("Copying Git and the agent CLIs, for the images that lack them.")
                .await;
            let request = OneShot {
                run: Some(run),
                mount: Some(mount(&name, true)),
                is_root: true,
                timeout: FILL_TIMEOUT,
                ..OneShot::new(&source.id, &["/bin/sh", "-c", FILL_SCRIPT, "sh", PATH])
            };
            let filled = self.run_once(request).await;
            filled.with_context(|| format!("cannot fill the volume {name}"))?;
        }
        *checked = self.creation_time(&name).await?;
        Ok(name)
    }

    pub(super) async fn remove_bundle(&self, name: &str) -> Result<()> {
        let options = None::<RemoveVolumeOptions>;
        none_if_missing(self.client().await?.remove_volume(name, options).await).map(drop)
    }

    async fn creation_time(&self, name: &str) -> Result<Option<String>> {
        let volume = none_if_missing(self.client().await?.inspect_volume(name).await)?;
        Ok(volume.map(|volume| format!("{:?}", volume.created_at)))
    }

    async fn is_complete(&self, run: &RunId, image: &str, name: &str) -> Result<bool> {
        let command = [
            "/bin/sh",
            "-c",
            r#"[ ! -e "$0/complete" ] || echo yes"#,
            PATH,
        ];
        let request = OneShot {
            run: Some(run),
            mount: Some(mount(name, false)),
            ..OneShot::new(image, &command)
        };
        Ok(self.run_once(request).await?.trim() == "yes")
    }
}
