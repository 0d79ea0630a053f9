//! Removes the images that this server made and no longer uses.
//!
//! Docker does not know when an image was last used. So each has a file in `images/`, whose time
//! says that, and whose lines are the runs that may still need it.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bollard::query_parameters::PruneImagesOptionsBuilder;
use zeroshot_protocol::ids::RunId;

use super::image::RUN_IMAGES;
use super::{Docker, explain};
use zeroshot_host::folders;

/// Longer than a build that is still under way can have taken.
const LEFTOVER_AGE: &str = "24h";

impl Docker {
    pub async fn note_use(&self, image: &str, run: &RunId) -> anyhow::Result<()> {
        let _expiring = self.expiring.lock().await;
        folders::create_private(&self.notes())?;
        let note = self.notes().join(image);
        Ok(fs::write(
            &note,
            format!("{}{run}\n", self.live_users(&note)),
        )?)
    }

    pub async fn expire_images(&self, age: Duration) -> anyhow::Result<()> {
        let mut outcome = Ok(());
        for note in fs::read_dir(self.notes()).into_iter().flatten().flatten() {
            let (image, note) = (note.file_name().display().to_string(), note.path());
            let _expiring = self.expiring.lock().await;
            if !folders::is_older(&note, age)
                || !self.live_users(&note).is_empty()
                || image == self.run_image().await?.0
            {
                continue;
            }
            // It refuses while a container has the image, which should not hold up the others.
            if let Err(error) = self.remove_image(&image).await {
                outcome = Err(error.context(format!("cannot remove the image {image}")));
                continue;
            }
            if image.starts_with(RUN_IMAGES) {
                self.prune_build_stages().await?;
            }
            fs::remove_file(note)?;
        }
        outcome
    }

    async fn prune_build_stages(&self) -> anyhow::Result<()> {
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
            .map_err(explain)
    }

    fn live_users(&self, note: &Path) -> String {
        let is_live = |run: &&str| self.settings.storage.join("runs").join(run.trim()).exists();
        fs::read_to_string(note)
            .unwrap_or_default()
            .split_inclusive('\n')
            .filter(is_live)
            .collect()
    }

    fn notes(&self) -> PathBuf {
        self.settings.storage.join("images")
    }
}
