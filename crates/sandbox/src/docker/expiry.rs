//! Removes the images that this server made and no longer uses.
//!
//! Docker does not know when an image was last used. So each image has a file in `images/`.
//! Its modification time is the last use, and its lines are the runs that may still need the image.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bollard::query_parameters::PruneImagesOptionsBuilder;
use zeroshot_error::Result;
use zeroshot_protocol::ids::RunId;

use super::DockerSandbox;
use super::engine::classify;
use super::image::RUN_IMAGES;
use zeroshot_host::directories;

/// Build stages older than this are left over, since no build in progress takes that long.
const LEFTOVER_AGE: &str = "24h";

impl DockerSandbox {
    pub(super) async fn record_use(&self, image: &str, run: &RunId) -> Result<()> {
        let _guard = self.expiry_lock.lock().await;
        directories::create_private(&self.usage_directory())?;
        let usage_file = self.usage_directory().join(image);
        Ok(fs::write(
            &usage_file,
            format!("{}{run}\n", self.live_run_lines(&usage_file)),
        )?)
    }

    pub(super) async fn remove_unused_images(&self, age: Duration) -> Result<()> {
        let mut outcome = Ok(());
        for usage_file in fs::read_dir(self.usage_directory())
            .into_iter()
            .flatten()
            .flatten()
        {
            let image = usage_file.file_name().display().to_string();
            let usage_file = usage_file.path();
            let _guard = self.expiry_lock.lock().await;
            if !directories::is_older_than(&usage_file, age)
                || !self.live_run_lines(&usage_file).is_empty()
                || image == self.run_image().await?.0
            {
                continue;
            }
            // Docker refuses while a container uses the image, which must not hold up the others.
            if let Err(error) = self.remove_image(&image).await {
                outcome = Err(error.context(format!("cannot remove the image {image}")));
                continue;
            }
            if image.starts_with(RUN_IMAGES) {
                self.prune_build_stages().await?;
            }
            fs::remove_file(usage_file)?;
        }
        outcome
    }

    async fn prune_build_stages(&self) -> Result<()> {
        let filters = HashMap::from([
            ("label", vec!["zeroshot.stage"]),
            ("until", vec![LEFTOVER_AGE]),
        ]);
        let options = PruneImagesOptionsBuilder::new().filters(&filters).build();
        self.client()
            .await?
            .prune_images(Some(options))
            .await
            .map(drop)
            .map_err(classify)
    }

    fn live_run_lines(&self, usage_file: &Path) -> String {
        let is_live = |run: &&str| self.settings.storage.join("runs").join(run.trim()).exists();
        fs::read_to_string(usage_file)
            .unwrap_or_default()
            .split_inclusive('\n')
            .filter(is_live)
            .collect()
    }

    fn usage_directory(&self) -> PathBuf {
        self.settings.storage.join("images")
    }
}
