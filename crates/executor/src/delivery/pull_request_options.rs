//! Applies a delivery's `draft`, `labels` and `reviewers` to its new pull request.

use zeroshot_error::{Context, Result, ensure};
use zeroshot_forge::{Forge, PullRequest};
use zeroshot_protocol::plan::Binding;

use super::delivery_turn::DeliveryTurn;

#[derive(Default)]
pub struct PullRequestOptions<'a> {
    pub is_draft: bool,
    labels: Vec<&'a str>,
    reviewers: Vec<&'a str>,
}

impl<'a> PullRequestOptions<'a> {
    pub fn of(binding: Option<&'a Binding>) -> Self {
        let Some(Binding::GitDelivery {
            draft,
            labels,
            reviewers,
            ..
        }) = binding
        else {
            return Self::default();
        };
        let reviewers = reviewers
            .iter()
            .map(|name| name.as_str().trim_start_matches('@'));
        Self {
            is_draft: *draft,
            labels: labels.iter().map(|name| name.as_str()).collect(),
            reviewers: reviewers.collect(),
        }
    }

    /// Fails if the forge lacks a label or a reviewer. GitHub and GitLab would create a misspelled
    /// label without a word.
    pub async fn check(&self, forge: &dyn Forge) -> Result<()> {
        let mut problems = Vec::new();
        for name in &self.labels {
            if !forge.has_label(name).await? {
                problems.push(format!(
                    "the repository has no label `{name}`; create it, or remove it from `labels`"
                ));
            }
        }
        for name in &self.reviewers {
            if !forge.has_reviewer(name).await? {
                problems.push(format!(
                    "`{name}` cannot review in the repository; give them access, or remove them \
                     from `reviewers`"
                ));
            }
        }
        ensure!(problems.is_empty(), "{}", problems.join(". Also, "));
        Ok(())
    }

    /// Adds the labels and requests the reviews. Repeating it changes nothing.
    pub async fn apply(
        &self,
        delivery_turn: &DeliveryTurn<'_>,
        forge: &dyn Forge,
        pull: &PullRequest,
    ) -> Result<()> {
        if !self.labels.is_empty() {
            let intent = format!("Labelling {} with {}.", pull.url, self.labels.join(", "));
            let added = delivery_turn.write(intent, forge.add_labels(pull, &self.labels));
            added
                .await
                .context("cannot label the pull request; fix this, then resume")?;
        }
        // A forge refuses to ask the author, who may be among a team's usual reviewers.
        let author = pull.author.as_deref().unwrap_or_default();
        let mut reviewers = self.reviewers.clone();
        reviewers.retain(|name| !name.eq_ignore_ascii_case(author));
        if reviewers.len() < self.reviewers.len() {
            let message =
                format!("{author} is the pull request's author, and is not asked for a review.");
            delivery_turn.log(message).await;
        }
        if !reviewers.is_empty() {
            let intent = format!("Asking {} to review {}.", reviewers.join(", "), pull.url);
            let requested = delivery_turn.write(intent, forge.request_reviews(pull, &reviewers));
            requested
                .await
                .context("cannot request the reviews; fix this, then resume")?;
        }
        Ok(())
    }
}
