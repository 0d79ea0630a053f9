//! Reads an issue as it was when it was labelled or mentioned.
//!
//! Whoever starts a run vouches for the text that they saw. Someone else can write or edit between
//! that moment and the poll, and none of that may reach the agents.

use zeroshot_error::{Error, Result, ensure};
use zeroshot_executor::{add_comments, issue_task, pull_request_task, visible_text};
use zeroshot_forge::{Comment, Issue, LastEdit, TimelineEvent};
use zeroshot_protocol::issue_url::Task;
use zeroshot_protocol::time::Timestamp;

use super::poll::{Cause, Poll};
use crate::service::errors::classify;

impl Poll<'_> {
    /// Returns the task for a cause at the time `moment`. `before` is the timeline up to the cause.
    pub async fn task_at(
        &self,
        listed: &Issue,
        cause: Cause<'_>,
        moment: Timestamp,
        before: &[TimelineEvent],
    ) -> Result<Task> {
        // The text is read after the cause and before the check for edits, so no edit slips between.
        let issue = self.forge.read_issue(&listed.url).await?;
        let last_edit = self.forge.last_edit(&issue).await?;
        let is_by_writer = match self
            .forge
            .may_write(&issue.author)
            .await
            .map_err(Error::from)
        {
            Err(error) if error.kind().is_retryable() => return Err(error),
            result => result.unwrap_or(false),
        };
        check_unedited(&last_edit, issue.updated_at, moment, is_by_writer)?;
        let mut task = self.new_task(issue).await?;
        let comments = before.iter().filter_map(|event| match event {
            TimelineEvent::Commented(comment) if is_unedited(comment, moment) => {
                Some(comment.clone())
            }
            _ => None,
        });
        add_comments(&mut task, self.forge, comments.collect()).await;
        if let Cause::Mention(comment) = cause {
            let location = comment.location.as_ref().map(|at| format!(", on {at}"));
            task.input["task"] = format!(
                "{}\n\nThis run was started by a maintainer's comment{}, which says what to do:\n\n{}",
                task.input["task"].as_str().unwrap_or_default(),
                location.unwrap_or_default(),
                visible_text(&comment.body)
            )
            .into();
        }
        Ok(task)
    }

    async fn new_task(&self, issue: Issue) -> Result<Task> {
        let source = self
            .service
            .source_of_trigger(self.owner, &self.trigger.definition);
        let source = source.await.map_err(classify)?;
        let number = issue.url.number;
        let Some(remote) = source.remote.clone().filter(|_| issue.url.is_pull_request) else {
            return Ok(issue_task(&issue.page, number, issue.text, source));
        };
        let mut pull = self.forge.pull(number).await?;
        ensure!(
            !pull.is_from_fork,
            "the pull request comes from a fork, whose code can change at any moment; read it, and \
             use `zeroshot run --task-from`"
        );
        pull.text = issue.text;
        pull_request_task(self.forge, &issue.page, pull, remote).await
    }
}

/// Forges give whole seconds, so an edit in the same second may have come after `moment`.
fn is_unedited(comment: &Comment, moment: Timestamp) -> bool {
    comment
        .edited_at
        .is_none_or(|time| time < moment.whole_seconds())
}

/// Fails if an issue's title or body was edited after `moment`, or may have been.
///
/// Apart from its author, only people whom the repository trusts with its issues can edit one. If the
/// author has write access, a mere doubt is therefore no danger, and the run may start.
fn check_unedited(
    last_edit: &LastEdit,
    updated_at: Timestamp,
    moment: Timestamp,
    is_by_writer: bool,
) -> Result<()> {
    let moment = moment.whole_seconds();
    let is_after = |time: Timestamp| {
        let time = time.whole_seconds();
        time > moment || time == moment && !is_by_writer
    };
    let problem = match *last_edit {
        LastEdit::At(time)
        | LastEdit::Unknown {
            renamed_at: Some(time),
            ..
        } if is_after(time) => "the title or the description was edited afterwards",
        LastEdit::Unknown {
            last_recorded_at, ..
        } if updated_at > moment => {
            let is_explained = updated_at <= last_recorded_at;
            if is_explained && is_by_writer {
                return Ok(());
            }
            "the issue has changed since, and the forge does not say whether its description was edited"
        }
        _ => return Ok(()),
    };
    Err(Error::permanent(format!(
        "{problem}; read it again, and then add the label or write the mention anew"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_that_may_have_come_later_passes_only_if_a_writer_must_have_made_it() {
        let second = |second: i64| Timestamp(second * 1000);
        let unknown = |renamed_at: Option<i64>, recorded| LastEdit::Unknown {
            renamed_at: renamed_at.map(second),
            last_recorded_at: second(recorded),
        };
        // The label is added in second 10. Each row ends with the result for an outsider's issue,
        // and for a writer's.
        for (row, (edit, updated, passes)) in [
            (LastEdit::Never, 20, [true, true]),
            (LastEdit::At(second(9)), 20, [true, true]),
            (LastEdit::At(second(10)), 10, [false, true]),
            (LastEdit::At(second(11)), 11, [false, false]),
            (unknown(Some(9), 10), 10, [true, true]),
            (unknown(Some(11), 11), 11, [false, false]),
            (unknown(None, 15), 15, [false, true]),
            (unknown(None, 10), 11, [false, false]),
            (unknown(None, 12), 15, [false, false]),
        ]
        .into_iter()
        .enumerate()
        {
            let check =
                |is_by_writer| check_unedited(&edit, second(updated), second(10), is_by_writer);
            assert_eq!(
                [false, true].map(|writer| check(writer).is_ok()),
                passes,
                "row {row}"
            );
        }
    }
}
