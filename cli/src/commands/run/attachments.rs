//! Uploads the files that `--attach` names.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use zeroshot_protocol::api::AttachmentUpload;
use zeroshot_protocol::attachments::{
    Attachment, FileName, MAX_ATTACHMENTS, MAX_PART_BYTES, MAX_TOTAL_BYTES, UploadPart,
};
use zeroshot_protocol::ids::{ObjectId, RunId};

use crate::target::Target;

/// The files to attach. They are opened first, so that a mistake shows before anything is sent.
pub struct Attachments(Vec<(FileName, File)>);

impl Attachments {
    pub fn open(paths: &[PathBuf]) -> anyhow::Result<Self> {
        ensure!(
            paths.len() <= MAX_ATTACHMENTS,
            "a run may have {MAX_ATTACHMENTS} attachments; put them into an archive"
        );
        let mut files: Vec<(FileName, File)> = Vec::new();
        let mut total_bytes = 0;
        for path in paths {
            let opened = open(path).with_context(|| format!("cannot attach {}", path.display()));
            let (name, file) = opened?;
            ensure!(
                files.iter().all(|(other, _)| *other != name),
                "two attachments are named {name}; rename one"
            );
            total_bytes += file.metadata()?.len();
            files.push((name, file));
        }
        ensure!(
            total_bytes <= MAX_TOTAL_BYTES,
            "the attachments take {} MiB, and the limit is 100 MiB; attach less",
            total_bytes.div_ceil(1 << 20)
        );
        Ok(Self(files))
    }

    /// Uploads the files for the run that is about to be submitted with this id.
    pub async fn upload(self, target: &Target, run_id: &RunId) -> anyhow::Result<Vec<Attachment>> {
        let mut attachments = Vec::new();
        for (name, file) in self.0 {
            let parts = upload_parts(target, run_id, name.as_str(), file).await?;
            attachments.push(Attachment { name, parts });
        }
        Ok(attachments)
    }
}

/// Uploads one file, and returns the ids of its parts. `name` is what errors call it.
pub async fn upload_parts(
    target: &Target,
    run_id: &RunId,
    name: &str,
    mut content: impl Read,
) -> anyhow::Result<Vec<ObjectId>> {
    let mut parts = Vec::new();
    loop {
        let mut bytes = Vec::new();
        let read = (&mut content)
            .take(MAX_PART_BYTES as u64)
            .read_to_end(&mut bytes);
        if read.with_context(|| format!("cannot read {name}"))? == 0 {
            break;
        }
        ensure!(
            ((parts.len() * MAX_PART_BYTES) as u64) < MAX_TOTAL_BYTES,
            "{name} is over 100 MiB; attach less"
        );
        let part = UploadPart {
            run_id: run_id.clone(),
            data: STANDARD.encode(bytes),
        };
        parts.push(
            target
                .call_with_retries::<AttachmentUpload>(&part)
                .await?
                .id,
        );
    }
    Ok(parts)
}

fn open(path: &Path) -> anyhow::Result<(FileName, File)> {
    ensure!(!path.is_dir(), "it is a directory; put it into an archive");
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    Ok((name.parse()?, File::open(path)?))
}
