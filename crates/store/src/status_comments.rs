//! The comments through which a trigger reports on an issue. They also record which runs the issue has.

use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::json;
use zeroshot_protocol::keys::KeyId;
use zeroshot_protocol::plan::ConnectionKey;
use zeroshot_protocol::source::Repository;
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

use super::background_tasks::{TaskKind, wake_all};
use super::columns::{json_column, optional_text_column, text_column};
use super::conditions::HAS_REQUESTS;
use super::error::Error;
use super::store::Store;
use super::triggers::StoredTrigger;

#[derive(Clone)]
pub struct StatusComment {
    /// A random id, by which the comment is found on the forge.
    pub id: String,
    pub team: Name,
    /// The web page of the issue or pull request.
    pub url: String,
    /// The first of the runs that the comment follows. Without one, it only has a `refusal`.
    pub lineage: Option<RunId>,
    /// When the last of those runs was triggered, on the forge's clock.
    pub fired_at: Timestamp,
    pub origin: CommentOrigin,
    pub posted: Option<PostedComment>,
}

/// A status comment as it was last written to the forge.
#[derive(Clone, Serialize, Deserialize)]
pub struct PostedComment {
    /// The forge's id for it.
    pub id: String,
    pub body: String,
}

/// The firing that a status comment is for. It has all that is needed to reach the forge, so that
/// the comment follows its run even if the trigger is removed.
#[derive(Clone, Serialize, Deserialize)]
pub struct CommentOrigin {
    pub trigger_id: String,
    pub firing_key: String,
    pub key_id: Option<KeyId>,
    pub repository: Repository,
    pub connection: Option<ConnectionKey>,
    /// Why the firing has started no run.
    pub refusal: Option<String>,
}

impl Store {
    pub async fn status_comment(&self, id: &str) -> Result<Option<StatusComment>, Error> {
        let query = sqlx::query("SELECT * FROM status_comments WHERE id = $1").bind(id);
        let row = query.fetch_optional(&self.reader).await?;
        row.as_ref().map(status_comment).transpose()
    }

    /// Returns the comment that follows the issue's latest run.
    pub async fn latest_status_comment(
        &self,
        team: &Name,
        url: &str,
    ) -> Result<Option<StatusComment>, Error> {
        let query = sqlx::query(
            "SELECT * FROM status_comments WHERE team = $1 AND url = $2 AND lineage <> ''
             ORDER BY fired_at DESC, lineage DESC LIMIT 1",
        );
        let query = query.bind(team.as_str()).bind(url);
        let row = query.fetch_optional(&self.reader).await?;
        row.as_ref().map(status_comment).transpose()
    }

    pub async fn record_posted_comment(
        &self,
        id: &str,
        posted: &PostedComment,
    ) -> Result<(), Error> {
        let update = sqlx::query("UPDATE status_comments SET posted = $2 WHERE id = $1");
        let update = update.bind(id).bind(json::to_string(posted));
        Ok(update.execute(&self.writer).await.map(drop)?)
    }

    pub async fn delete_status_comment(&self, id: &str) -> Result<(), Error> {
        let delete = sqlx::query("DELETE FROM status_comments WHERE id = $1").bind(id);
        Ok(delete.execute(&self.writer).await.map(drop)?)
    }
}

pub(super) async fn upsert(
    transaction: &mut AnyConnection,
    comment: &StatusComment,
) -> Result<(), Error> {
    sqlx::query(
        "INSERT INTO status_comments (id, team, url, lineage, fired_at, body)
         VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (id) DO UPDATE SET fired_at = $5, body = $6",
    )
    .bind(&comment.id)
    .bind(comment.team.as_str())
    .bind(&comment.url)
    .bind(comment.lineage.as_ref().map_or("", RunId::as_str))
    .bind(comment.fired_at.0)
    .bind(json::to_string(&comment.origin))
    .execute(&mut *transaction)
    .await?;
    // An earlier comment on the issue may invite an answer, which it can no longer take.
    let on_issue = sqlx::query_scalar(
        "SELECT id FROM status_comments WHERE team = $1 AND url = $2 ORDER BY id",
    );
    let on_issue = on_issue.bind(comment.team.as_str()).bind(&comment.url);
    wake_all(transaction, TaskKind::StatusComment, on_issue)
        .await
        .map(drop)
}

/// Has the comments of the team's open questions checked. How to answer one depends on whether its
/// trigger is paused or was removed.
pub(super) async fn wake_questions(
    transaction: &mut AnyConnection,
    trigger: &StoredTrigger,
) -> Result<(), Error> {
    let sql = format!(
        "SELECT id FROM status_comments
         WHERE lineage IN (SELECT lineage FROM runs WHERE team = $1 AND {HAS_REQUESTS}) ORDER BY id"
    );
    let asking = sqlx::query_scalar(&sql).bind(trigger.team.as_str());
    wake_all(transaction, TaskKind::StatusComment, asking)
        .await
        .map(drop)
}

fn status_comment(row: &AnyRow) -> Result<StatusComment, Error> {
    Ok(StatusComment {
        id: row.try_get("id")?,
        team: text_column(row, "team")?,
        url: row.try_get("url")?,
        lineage: optional_text_column(row, "lineage")?,
        fired_at: Timestamp(row.try_get("fired_at")?),
        origin: json_column(row, "body")?,
        posted: json_column(row, "posted")?,
    })
}
