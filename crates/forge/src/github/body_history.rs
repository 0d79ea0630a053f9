//! Finds when an issue's body was last edited on GitHub. Only its GraphQL API tells.

use async_trait::async_trait;
use serde_json::json;
use zeroshot_protocol::issue_url::IssueUrl;

use super::GitHub;
use super::graphql::unanswered;
use crate::api::decode;
use crate::common_activity::{BodyEdit, BodyHistory};
use crate::error::Result;
use crate::replies::github_graphql::Edited;

const QUERY: &str = "query($owner: String!, $name: String!, $number: Int!) \
    { repository(owner: $owner, name: $name) \
    { issueOrPullRequest(number: $number) { ... on Comment { lastEditedAt } } } }";

#[async_trait]
impl BodyHistory for GitHub {
    async fn body_edited_at(&self, issue_url: &IssueUrl) -> Result<BodyEdit> {
        let repository = &self.common.repository;
        let variables = json!({
            "owner": repository.owner.login,
            "name": repository.name,
            "number": issue_url.number,
        });
        let data = self.graphql(QUERY, variables).await?;
        let data = data.map_err(|errors| unanswered("when the issue was edited", &errors))?;
        let issue: Edited = decode(&self.graphql_url, &data["repository"]["issueOrPullRequest"])?;
        Ok(issue
            .last_edited_at
            .map_or(BodyEdit::Never, |time| BodyEdit::At(time.0)))
    }
}
