//! Writes the files that came with the task into the run's directory.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use tokio::io::AsyncWriteExt;
use zeroshot_error::{Context, Result};
use zeroshot_host::directories;

use crate::context::RunContext;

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
