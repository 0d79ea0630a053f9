//! Gives a container's user a name. Without one, `ssh`, `whoami` and many test suites fail.

use std::io::Read;

use anyhow::Context;
use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{CreateContainerOptions, DownloadFromContainerOptionsBuilder};
use futures_util::TryStreamExt;

use super::container::{HOME, user};
use super::{Docker, explain, found};
use crate::job::Job;

/// In `/etc`, and in a job's folder.
pub const FILES: [&str; 2] = ["passwd", "group"];
const MAX_BYTES: u64 = 1 << 20;
const MAX_IMAGES_KNOWN: usize = 256;

impl Docker {
    /// Writes the image's own account files into the job's folder, with our user added.
    pub(super) async fn write_accounts(&self, job: &Job) -> anyhow::Result<()> {
        let image = job.image.as_ref().context("the run has no image")?;
        let known = self.accounts.lock().get(image).cloned();
        let contents = match known {
            Some(contents) => contents,
            None => self
                .read_accounts(job, image)
                .await
                .context("cannot read the image's accounts")?,
        };
        let (uid, gid) = user();
        let ours = [
            format!("agent:x:{uid}:{gid}::{HOME}:/bin/sh"),
            format!("agent:x:{gid}:"),
        ];
        for ((name, theirs), ours) in FILES.into_iter().zip(contents).zip(ours) {
            // First, so that it wins over an account of the image's with the same number.
            std::fs::write(job.file(name), format!("{ours}\n{theirs}"))?;
        }
        Ok(())
    }

    async fn read_accounts(&self, job: &Job, image: &str) -> anyhow::Result<[String; 2]> {
        let never_started = ContainerCreateBody {
            image: Some(image.into()),
            entrypoint: Some(vec!["true".into()]),
            labels: Some(self.labels(&job.run)),
            ..Default::default()
        };
        let created = self
            .client()
            .await?
            .create_container(None::<CreateContainerOptions>, never_started);
        let id = created.await.map_err(explain)?.id;
        let contents = [
            self.read_file(&id, FILES[0]).await?,
            self.read_file(&id, FILES[1]).await?,
        ];
        self.remove_container(&id).await?;
        let mut known = self.accounts.lock();
        if known.len() == MAX_IMAGES_KNOWN {
            known.clear();
        }
        known.insert(image.into(), contents.clone());
        Ok(contents)
    }

    /// Empty if the image has no such file.
    async fn read_file(&self, container: &str, name: &str) -> anyhow::Result<String> {
        let options = DownloadFromContainerOptionsBuilder::new()
            .path(&format!("/etc/{name}"))
            .build();
        let mut chunks = self
            .client()
            .await?
            .download_from_container(container, Some(options));
        let (mut archive, mut text) = (Vec::new(), String::new());
        while let Some(chunk) = found(chunks.try_next().await)?.flatten() {
            archive.extend(chunk);
            anyhow::ensure!(
                archive.len() as u64 <= MAX_BYTES,
                "/etc/{name} is over 1 MiB"
            );
        }
        if let Some(entry) = tar::Archive::new(&archive[..]).entries()?.next() {
            entry?.read_to_string(&mut text)?;
        }
        Ok(text)
    }
}
