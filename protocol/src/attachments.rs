//! Files that come with a task. They are uploaded in parts before the run is submitted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ids::{ObjectId, RunId};
use crate::text::{checked_text, is_printable};

pub const MAX_ATTACHMENTS: usize = 100;
/// The limit on all attachments of a run together.
pub const MAX_TOTAL_BYTES: u64 = 100 << 20;
pub const MAX_PART_BYTES: usize = 1 << 20;

checked_text!(
    /// The name under which nodes find an attachment.
    FileName,
    "a file name of 1 to 255 bytes, with no `/` and no control characters",
    |text| {
        is_printable(text, 255) && text.len() <= 255 && !text.contains('/') && text != "." && text != ".."
    }
);

/// A file that every node of a run can read, under `$ZEROSHOT_ATTACHMENTS`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Attachment {
    pub name: FileName,
    /// The ids that `attachment/upload` returned for the file's parts, in order.
    pub parts: Vec<ObjectId>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct UploadPart {
    /// The id that the run is about to be submitted with.
    pub run_id: RunId,
    /// From 1 byte to 1 MiB of a file, in base64.
    pub data: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct UploadedPart {
    pub id: ObjectId,
}
