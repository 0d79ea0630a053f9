//! Gives a container's user a name. Without one, `ssh`, `whoami` and many test suites fail.

use std::io::Read;

use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{CreateContainerOptions, DownloadFromContainerOptionsBuilder};
use futures_util::TryStreamExt;

use super::DockerSandbox;
use super::container::{ACCOUNT_FILES, HOME, user};
use super::engine::{classify, none_if_missing};
use crate::job::Job;
use zeroshot_error::{Context, Result, ensure};

const MAX_BYTES: u64 = 1 << 20;
const MAX_CACHED_IMAGES: usize = 256;

impl DockerSandbox {
    /// Writes the image's own account files into the job's directory, with our user added.
    pub(super) async fn write_accounts(&self, job: &Job) -> Result<()> {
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
        for ((name, theirs), ours) in ACCOUNT_FILES.into_iter().zip(contents).zip(ours) {
            // Our entry comes first, so that it wins over one of the image's with the same id.
            std::fs::write(job.file(name), format!("{ours}\n{theirs}"))?;
        }
        Ok(())
    }

    async fn read_accounts(&self, job: &Job, image: &str) -> Result<[String; 2]> {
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
        let id = created.await.map_err(classify)?.id;
        let contents = [
            self.read_file(&id, ACCOUNT_FILES[0]).await?,
            self.read_file(&id, ACCOUNT_FILES[1]).await?,
        ];
        self.remove_container(&id).await?;
        let mut known = self.accounts.lock();
        if known.len() == MAX_CACHED_IMAGES {
            known.clear();
        }
        known.insert(image.into(), contents.clone());
        Ok(contents)
    }

    /// Returns the text of a file in `/etc`, which is empty if the image has no such file.
    async fn read_file(&self, container: &str, name: &str) -> Result<String> {
        let options = DownloadFromContainerOptionsBuilder::new()
            .path(&format!("/etc/{name}"))
            .build();
        let mut chunks = self
            .client()
            .await?
            .download_from_container(container, Some(options));
        let mut archive = Vec::new();
        let mut text = String::new();
        while let Some(chunk) = none_if_missing(chunks.try_next().await)?.flatten() {
            archive.extend(chunk);
            ensure!(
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
