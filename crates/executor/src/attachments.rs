//! Fetches the files that came with the task.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use tokio::io::AsyncWriteExt;
use zeroshot_error::{Context, Result};
use zeroshot_host::directories;
use zeroshot_test_gate::HeldOut;

use crate::context::RunContext;

/// Returns the run's held-out tests, which are kept out of its directory until a gate runs them.
pub async fn held_out_tests(run: &RunContext) -> Result<Option<HeldOut>> {
    if run.spec.held_out.is_empty() {
        return Ok(None);
    }
    let mut archive = Vec::new();
    for part in &run.spec.held_out {
        let bytes = run.driver.get_pack_part(part.clone(), 0).await?;
        archive.extend(bytes.context("the held-out tests are no longer stored")?);
    }
    let held_out = HeldOut::from_archive(&archive);
    held_out
        .map(Some)
        .context("cannot read the held-out tests as a tar archive")
}

/// Writes the attachments into the run's directory.
pub async fn download(run: &RunContext) -> Result<()> {
    if run.spec.attachments.is_empty() {
        return Ok(());
    }
    let directory = run.paths.attachments();
    directories::create_private(&directory)?;
    for attachment in &run.spec.attachments {
        let name = &attachment.name;
        let path = directory.join(name.as_str());
        let mut file = tokio::fs::File::create(&path).await?;
        for part in &attachment.parts {
            let bytes = run.driver.get_pack_part(part.clone(), 0).await?;
            let bytes =
                bytes.with_context(|| format!("the attachment {name} is no longer stored"))?;
            file.write_all(&bytes).await?;
        }
        file.flush().await?;
        fs::set_permissions(path, Permissions::from_mode(0o444))?;
    }
    Ok(fs::set_permissions(
        directory,
        Permissions::from_mode(0o555),
    )?)
}
