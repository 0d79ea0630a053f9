//! Finds when an issue's body was last edited on Gitea.

use async_trait::async_trait;
use zeroshot_protocol::issue_url::IssueUrl;
use zeroshot_protocol::time::DateTime;

use super::Gitea;
use crate::common_activity::{BodyEdit, BodyHistory};
use crate::error::{Result, ignore_statuses};
use crate::replies::gitea::ContentHistory;

#[async_trait]
impl BodyHistory for Gitea {
    /// The API has no history. The web page's own route has, but takes no token, and so answers only
    /// for a public repository.
    async fn body_edited_at(&self, issue_url: &IssueUrl) -> Result<BodyEdit> {
        let url = format!(
            "{}/{}/issues/{}/content-history/list?comment_id=0",
            self.api_root.trim_end_matches("/api/v1"),
            self.common.repository.full_name,
            issue_url.number
        );
        let history = match self.common.api.get::<ContentHistory>(&url).await {
            Err(error) if error.is_unexpected_reply() => None,
            reply => ignore_statuses(&[401, 403, 404], reply)?,
        };
        let Some(history) = history else {
            return Ok(BodyEdit::Unknown);
        };
        // The newest version comes first, and the last one is the issue as it was opened.
        Ok(match history.results.as_deref().unwrap_or_default() {
            [] | [_] => BodyEdit::Never,
            [newest, ..] => {
                time_in(&newest.name).map_or(BodyEdit::Unknown, |time| BodyEdit::At(time.0))
            }
        })
    }
}

fn time_in(html: &str) -> Option<DateTime> {
    let (_, rest) = html.rsplit_once(" datetime=\"")?;
    rest.split_once('"')?.0.to_owned().try_into().ok()
}
