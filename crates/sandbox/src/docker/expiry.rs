//! Removes the images that this server made and no longer uses.
//!
//! Docker does not know when an image was last used. So each image has a file in `images/`.
//! Its modification time is the last use, and its lines are the directories of the runs that may
//! still need the image. The bundle's volume is treated like an image.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bollard::query_parameters::PruneImagesOptionsBuilder;
use zeroshot_error::Result;
use zeroshot_protocol::ids::RunId;

use super::engine::classify;
use super::image::RUN_IMAGES;
use super::{DockerSandbox, RUN_LABEL, bundle};
use zeroshot_host::directories;

/// Build stages older than this are left over, since no build in progress takes that long.
const STAGE_AGE: &str = "24h";
/// When two runs make the same image at once, one copy loses its name. Its run ends in this time.
const UNNAMED_AGE: &str = "168h";

impl DockerSandbox {
    pub(super) async fn record_use(&self, image: &str, run: &RunId) -> Result<()> {
        let _guard = self.expiry_lock.lock().await;
        directories::create_private(&self.usage_directory())?;
        let usage_file = self.usage_directory().join(image);
        let run_directory = self.settings.storage.join("runs").join(run.as_str());
        let lines = format!(
            "{}{}\n",
            live_run_lines(&usage_file),
            run_directory.display()
        );
        Ok(fs::write(&usage_file, lines)?)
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
                || !live_run_lines(&usage_file).is_empty()
                || image == self.default_image().await?.0
                || image == self.bundle_name().await?
            {
                continue;
            }
            // Docker refuses while a container uses the image, which must not hold up the others.
            let removed = if image.starts_with(bundle::NAME_PREFIX) {
                self.remove_bundle(&image).await
            } else {
                self.remove_image(&image).await
            };
            if let Err(error) = removed {
                outcome = Err(error.context(format!("cannot remove the image {image}")));
                continue;
            }
            if image.starts_with(RUN_IMAGES) {
                self.prune("zeroshot.stage", STAGE_AGE).await?;
            } else {
                self.prune(RUN_LABEL, UNNAMED_AGE).await?;
            }
            fs::remove_file(usage_file)?;
        }
        outcome
    }

    /// Removes the images that have this label, no name and at least this age.
    async fn prune(&self, label: &str, age: &str) -> Result<()> {
        let filters = HashMap::from([("label", vec![label]), ("until", vec![age])]);
        let options = PruneImagesOptionsBuilder::new().filters(&filters).build();
        self.client()
            .await?
            .prune_images(Some(options))
            .await
            .map(drop)
            .map_err(classify)
    }

    fn usage_directory(&self) -> PathBuf {
        self.settings.cache_directory.join("images")
    }
}

fn live_run_lines(usage_file: &Path) -> String {
    let is_live = |line: &&str| Path::new(line.trim()).exists();
    fs::read_to_string(usage_file)
        .unwrap_or_default()
        .split_inclusive('\n')
        .filter(is_live)
        .collect()
}
