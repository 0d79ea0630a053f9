//! Calls GitHub's GraphQL API, for what its REST API does not have.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::GitHub;
use crate::api::decode;
use crate::error::{Error, Result};
use crate::replies::github_graphql::{Answer, Problem, PullData};

/// The data of an answer, or the messages of its errors.
pub type DataOrErrors<T> = Result<T, String>;

impl GitHub {
    pub(super) async fn graphql(
        &self,
        query: &str,
        variables: Value,
    ) -> Result<DataOrErrors<Value>> {
        let api = &self.common.api;
        let request = json!({"query": query, "variables": variables});
        let (answer, headers) = api
            .post_with_headers::<Answer>(&self.graphql_url, request)
            .await?;
        // GraphQL reports a rate limit with the status 200.
        if answer.errors.iter().any(is_rate_limit) {
            return Err(api.reach_rate_limit(&headers));
        }
        let errors = Vec::from_iter(answer.errors.into_iter().map(|error| error.message));
        match answer.data {
            _ if !errors.is_empty() => Ok(Err(errors.join("; "))),
            data @ Value::Object(_) => Ok(Ok(data)),
            _ => Err(Error::unexpected_reply(
                &self.graphql_url,
                "it has neither data nor errors",
            )),
        }
    }

    /// Reads `fields` of a pull request. A paginated field may use `$after`.
    pub(super) async fn query_pull<T: DeserializeOwned>(
        &self,
        number: u64,
        fields: &str,
        after: Option<&str>,
    ) -> Result<DataOrErrors<T>> {
        // A variable that is declared must be used.
        let cursor = if fields.contains("$after") {
            ", $after: String"
        } else {
            ""
        };
        let query = format!(
            "query($owner: String!, $name: String!, $number: Int!{cursor}) \
             {{ repository(owner: $owner, name: $name) \
             {{ pullRequest(number: $number) {{ {fields} }} }} }}"
        );
        let repository = &self.common.repository;
        let mut variables =
            json!({"owner": repository.owner.login, "name": repository.name, "number": number});
        if let Some(after) = after {
            variables["after"] = json!(after);
        }
        Ok(match self.graphql(&query, variables).await? {
            Ok(data) => Ok(decode::<PullData<T>>(&self.graphql_url, &data)?
                .repository
                .pull_request),
            Err(errors) => Err(errors),
        })
    }
}

/// Returns the error for a query that was answered with errors. `what` is what it asked.
pub fn unanswered(what: &str, errors: &str) -> Error {
    Error::unavailable(format!("the forge does not say {what}: {errors}"))
}

fn is_rate_limit(problem: &Problem) -> bool {
    let kind = problem.kind.as_deref().unwrap_or_default();
    kind.starts_with("RATE_LIMIT") || problem.message.to_lowercase().contains("rate limit")
}
